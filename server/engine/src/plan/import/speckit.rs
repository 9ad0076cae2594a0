//! Converts spec-kit's `tasks.md` to rows. Its tasks are numbered and grouped in phases, and their order implies
//! their dependencies.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use teamplane_model::Scope;
use teamplane_model::id::NodeId;
use teamplane_model::plan::{DEFAULT_PRIORITY, Node, NodeType};
use teamplane_model::scope::Pattern;

use super::markdown::{Block, Document};
use super::source::{Source, derive_id};

type LazyRegex = LazyLock<Option<Regex>>;

/// Captures the id, the markers such as `[P]`, and the title of a task.
static TASK_LINE: LazyRegex =
    LazyLock::new(|| Regex::new(r"^[*\[`]*([Tt][0-9]+[A-Za-z]?)[*\]`:.]*(?:\s+|$)((?:\[\w+\]\s*)*)(.*)").ok());
static PHASE_NUMBER: LazyRegex = LazyLock::new(|| Regex::new(r"(?i)^\W*phase\s+([0-9A-Z]+(?:\.[0-9]+)*)").ok());
static USER_STORY: LazyRegex = LazyLock::new(|| Regex::new(r"(?i)\buser story\b|\bUS[0-9]+\b").ok());
static PRIORITY: LazyRegex = LazyLock::new(|| Regex::new(r"(?i)priority:?\s*P([1-5])\b").ok());
static DEPENDENCY_LIST: LazyRegex = LazyLock::new(|| {
    Regex::new(r"(?i)\bdepends on:?((?:(?:[\s,&+]|and)*T[0-9]+[a-z]?(?:\s*[-–]\s*T[0-9]+[a-z]?)?)+)").ok()
});
/// Captures a task id and, for a range such as `T014-T016`, the last id.
static TASK_ID_RANGE: LazyRegex =
    LazyLock::new(|| Regex::new(r"(?i)(T[0-9]+[a-z]?)(?:\s*[-–]\s*(T[0-9]+[a-z]?))?\b").ok());
static FILE_NAME: LazyRegex = LazyLock::new(|| {
    Regex::new(r"^`([\w.-]+\.(?:md|json|toml|ya?ml|[cm]?[jt]sx?|py|rs|go|rb|java|css|html|sql|sh|txt|example)|\.\w+)`")
        .ok()
});

fn find_captures<'a>(pattern: &LazyRegex, text: &'a str) -> Option<Captures<'a>> {
    pattern.as_ref()?.captures(text)
}

/// The parts of a checklist item such as `T002 [P] Add the cart`.
struct TaskLine {
    id: String,
    is_parallel: bool,
    title: String,
}

/// Returns `None` unless `block` has a checkbox and its title starts with a task id.
fn parse_task_line(block: &Block) -> Option<TaskLine> {
    if !block.has_checkbox() {
        return None;
    }
    let captures = find_captures(&TASK_LINE, &block.title)?;
    Some(TaskLine {
        id: normalize_task_id(&captures[1]),
        is_parallel: captures[2].to_uppercase().contains("[P]"),
        title: captures[3].to_owned(),
    })
}

fn is_numbered_task(block: &Block) -> bool {
    parse_task_line(block).is_some()
}

fn is_phase_heading(block: &Block) -> bool {
    block.heading_level.is_some() && find_captures(&PHASE_NUMBER, &block.title).is_some()
}

/// Returns true if `document` has numbered tasks, and either a phase heading or ids on at least half of its checkboxes.
pub fn is_spec_kit(document: &Document) -> bool {
    let checkbox_count = document.blocks.iter().filter(|block| block.has_checkbox()).count();
    let task_count = document.blocks.iter().filter(|block| is_numbered_task(block)).count();
    task_count > 0 && (2 * task_count >= checkbox_count || document.blocks.iter().any(is_phase_heading))
}

/// Derives dependencies from the order of steps. A parallel step depends on the last sequential step. A sequential
/// step also depends on the parallel steps since then.
#[derive(Default)]
struct StepSequence {
    last_sequential_id: Option<String>,
    parallel_ids: Vec<String>,
}

impl StepSequence {
    /// Appends the step `id` and returns the ids of its dependencies.
    fn add_step(&mut self, id: &str, is_parallel: bool) -> Vec<String> {
        let mut dependencies: Vec<_> = self.last_sequential_id.iter().cloned().collect();
        if is_parallel {
            self.parallel_ids.push(id.into());
        } else {
            dependencies.append(&mut self.parallel_ids);
            self.last_sequential_id = Some(id.into());
        }
        dependencies
    }
}

/// Identifies the module that contains a task.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ModuleKey {
    Root,
    Phase { block_index: usize },
}

struct Module {
    id: String,
    /// The priority of the module's tasks.
    priority: u8,
    tasks: StepSequence,
}

/// Adds a root module, a module for each phase, and the tasks of `document` to `source`.
pub fn convert_document(document: &Document, source: &mut Source) {
    source.format = "spec-kit";
    source.has_local_ids = true;
    let root_id = source.default_module_id.clone();
    let root_title = source.default_module_title.clone();
    source.add_module("the title", &root_id, &root_title, "");

    let blocks = &document.blocks;
    let module_keys: Vec<_> = (0..blocks.len()).map(|index| find_task_module(document, index, source)).collect();
    let mut is_row: Vec<_> = module_keys.iter().map(Option::is_some).collect();
    for module_key in &module_keys {
        if let Some(ModuleKey::Phase { block_index }) = module_key {
            is_row[*block_index] = true;
        }
    }
    let task_ids: Vec<_> = blocks.iter().filter_map(parse_task_line).map(|task| task.id).collect();

    let mut phases = StepSequence::default();
    let root = Module { id: root_id, priority: DEFAULT_PRIORITY, tasks: StepSequence::default() };
    let mut modules = HashMap::from([(ModuleKey::Root, root)]);
    for (block_index, note) in document.extract_notes(&is_row).iter().enumerate() {
        let block = &blocks[block_index];
        if let Some(module) = module_keys[block_index].and_then(|key| modules.get_mut(&key)) {
            let node = build_task_node(block, note, module, &task_ids);
            block.add_as_row(source, node, note);
        } else if is_row[block_index] {
            modules.insert(ModuleKey::Phase { block_index }, add_phase_module(source, block, note, &mut phases));
        }
    }
}

/// Returns the module of the block at `block_index`, or `None` if the block is not a task.
/// A checkbox that has no task id and is outside every phase and task is reported to `source` as skipped.
fn find_task_module(document: &Document, block_index: usize, source: &mut Source) -> Option<ModuleKey> {
    let block = &document.blocks[block_index];
    if !block.has_checkbox() {
        return None;
    }
    let find_ancestor = |predicate: fn(&Block) -> bool| {
        document.iter_ancestors(block_index).find(|&ancestor| predicate(&document.blocks[ancestor]))
    };
    let phase_index = find_ancestor(is_phase_heading);
    if is_numbered_task(block) {
        let heading_index = phase_index.or_else(|| find_ancestor(|ancestor| ancestor.heading_level == Some(2)));
        return Some(heading_index.map_or(ModuleKey::Root, |block_index| ModuleKey::Phase { block_index }));
    }
    // A checkbox nested in a numbered task stays in that task's note.
    if find_ancestor(is_numbered_task).is_some() {
        return None;
    }
    if phase_index.is_none() {
        source.skip_row(&block.format_location(), format!("{:?} has no id and is in no phase", block.title));
    }
    phase_index.map(|block_index| ModuleKey::Phase { block_index })
}

/// Adds the module for a phase's `heading` to `source` and to `phases`. User story phases are parallel steps.
fn add_phase_module(source: &mut Source, heading: &Block, note: &str, phases: &mut StepSequence) -> Module {
    let id = match find_captures(&PHASE_NUMBER, &heading.title) {
        Some(captures) => format!("phase-{}", &captures[1]),
        None => derive_id(None, &heading.title),
    };
    let priority = find_captures(&PRIORITY, &heading.title).and_then(|captures| captures[1].parse().ok());
    let is_user_story = find_captures(&USER_STORY, &heading.title).is_some();
    let root_id = source.default_module_id.clone();
    let node = source.add_module(&heading.format_location(), &id, &heading.title, note);
    node.parent = Some(root_id.into());
    node.deps = phases.add_step(&id, is_user_story).into_iter().map(NodeId::from).collect();
    Module { id, priority: priority.unwrap_or(DEFAULT_PRIORITY), tasks: StepSequence::default() }
}

/// Builds the node for a task's `block`, and appends it to the sequence of `module`.
fn build_task_node(block: &Block, note: &str, module: &mut Module, task_ids: &[String]) -> Node {
    let task = parse_task_line(block).unwrap_or_else(|| TaskLine {
        id: derive_id(Some(&module.id), &block.title),
        is_parallel: false,
        title: block.title.clone(),
    });
    let mut deps = module.tasks.add_step(&task.id, task.is_parallel);
    deps.extend(parse_explicit_dependencies(&format!("{}\n{note}", task.title), task_ids));
    let scope: Scope = task.title.split_whitespace().filter_map(parse_path_pattern).collect();
    Node {
        parent: Some(NodeId::from(&module.id)),
        deps: deps.into_iter().map(NodeId::from).collect(),
        scope,
        priority: module.priority,
        ..Node::new(NodeType::Task, task.id, task.title)
    }
}

/// Converts `t002A` to `T002a`.
fn normalize_task_id(raw_id: &str) -> String {
    raw_id.to_lowercase().replacen('t', "T", 1)
}

/// Parses `depends on T012, T014-T016`. `task_ids` lists the document's tasks in order.
fn parse_explicit_dependencies(text: &str, task_ids: &[String]) -> Vec<String> {
    let Some(list) = find_captures(&DEPENDENCY_LIST, text) else { return Vec::new() };
    let mut dependencies = Vec::new();
    for range in TASK_ID_RANGE.iter().flat_map(|pattern| pattern.captures_iter(&list[1])) {
        let first_id = normalize_task_id(&range[1]);
        match range.get(2) {
            Some(last_id) => dependencies.extend(expand_range(first_id, normalize_task_id(last_id.as_str()), task_ids)),
            None => dependencies.push(first_id),
        }
    }
    dependencies
}

/// Returns the `task_ids` from `first_id` to `last_id`, or only those two if either is unknown or they are reversed.
fn expand_range(first_id: String, last_id: String, task_ids: &[String]) -> Vec<String> {
    let find_index = |id: &String| task_ids.iter().position(|task_id| task_id == id);
    match (find_index(&first_id), find_index(&last_id)) {
        (Some(first), Some(last)) if first <= last => task_ids[first..=last].to_vec(),
        _ => vec![first_id, last_id],
    }
}

/// Returns a scope pattern if `token` is unambiguously a path. A bare file name matches in every directory.
fn parse_path_pattern(token: &str) -> Option<Pattern> {
    let token = token.trim_start_matches(['(', '"', '\'']);
    if let Some(captures) = find_captures(&FILE_NAME, token) {
        return format!("**/{}", &captures[1]).parse().ok();
    }
    let path = token.trim_start_matches('`').trim_end_matches(['`', ')', ',', '.', ';', ':', '"', '\'']);
    let (first_segment, _) = path.split_once('/')?;
    let (_, last_segment) = path.rsplit_once('/')?;
    let starts_with_host_name = first_segment.trim_start_matches('.').contains('.');
    if starts_with_host_name || path.contains([':', '@', '$', '~', '<', '{', '`']) {
        return None;
    }
    let has_extension =
        last_segment.rsplit_once('.').is_some_and(|(_, extension)| extension.starts_with(char::is_alphabetic));
    let is_path = last_segment.is_empty() || has_extension || last_segment.contains('*') || token.starts_with('`');
    if is_path { path.parse().ok() } else { None }
}
