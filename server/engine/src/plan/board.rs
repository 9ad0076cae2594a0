//! Renders the files of `.plan-board/` and a Mermaid chart. The output is deterministic for a given plan.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use teamplane_model::plan::{DEFAULT_PRIORITY, Node, PlanInfo, Proposal, Schedule, Status, truncate_chars};
use teamplane_model::{Error, Result, canonical};

/// The keys of a node in output order. Those after the first `REQUIRED_KEY_COUNT` are omitted when empty.
pub const NODE_KEYS: [&str; 19] = [
    "id",
    "type",
    "parent",
    "title",
    "status",
    "deps",
    "priority",
    "acceptance",
    "scope",
    "evidence",
    "createdAt",
    "updatedAt",
    "startedAt",
    "by",
    "note",
    "pos",
    "verify",
    "baseBranch",
    "landed",
];
const REQUIRED_KEY_COUNT: usize = 14;
const MAX_HEADING_LEVEL: usize = 6;
const SHORT_DIGEST_CHARS: usize = 12;
const MAX_ROADMAP_NOTE_CHARS: usize = 300;
const MAX_MERMAID_LABEL_CHARS: usize = 80;
const MERMAID_FILL_COLORS: [(Status, &str); 6] = [
    (Status::Planned, "e2e8f0"),
    (Status::Ready, "bfdbfe"),
    (Status::Doing, "fde68a"),
    (Status::Blocked, "fecaca"),
    (Status::Done, "bbf7d0"),
    (Status::Canceled, "e5e5e5"),
];

/// A JSON object that is serialized in insertion order.
struct OrderedObject<'a>(Vec<(&'a str, Value)>);

impl Serialize for OrderedObject<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// The content of `plan.board.json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Board<'a> {
    version: u64,
    plan: &'a PlanInfo,
    #[serde(serialize_with = "serialize_nodes")]
    nodes: &'a [Arc<Node>],
    pending_approvals: Vec<Value>,
    #[serde(rename = "apSeq")]
    approval_count: usize,
    /// Always null, because drift blocks are not exported.
    drift_block: (),
    #[serde(skip_serializing_if = "String::is_empty")]
    pub digest: String,
    #[serde(skip)]
    schedule: &'a Schedule,
}

/// Computes the expected digest of a parsed board file, which covers every field except `digest`.
pub fn compute_board_digest(board: &Value) -> Result<String> {
    let fields: BTreeMap<_, _> = board.as_object().into_iter().flatten().filter(|(key, _)| *key != "digest").collect();
    canonical::compute_digest(&fields)
}

/// Builds the board file's object for `node`: the fields in `NODE_KEYS`, then the unknown fields from an import.
fn build_node_object(node: &Node) -> Result<OrderedObject<'_>> {
    let mut serialized_node = serde_json::to_value(node)?;
    let mut fields = Vec::new();
    for (index, key) in NODE_KEYS.into_iter().enumerate() {
        let value = serialized_node[key].take();
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        if index < REQUIRED_KEY_COUNT || !is_empty {
            fields.push((key, value));
        }
    }
    fields.extend(node.extra.iter().map(|(key, value)| (key.as_str(), value.clone())));
    Ok(OrderedObject(fields))
}

fn serialize_nodes<S: Serializer>(nodes: &[Arc<Node>], serializer: S) -> Result<S::Ok, S::Error> {
    let objects: Result<Vec<_>> = nodes.iter().map(|node| build_node_object(node)).collect();
    objects.map_err(serde::ser::Error::custom)?.serialize(serializer)
}

fn build_approval_object(proposal: &Proposal, approval_number: usize) -> Value {
    json!({
        "id": format!("ap-{approval_number}"),
        "reason": proposal.reason,
        "ops": proposal.ops,
        "by": proposal.by,
        "proposedAt": proposal.proposed_at,
    })
}

/// Caches the canonical JSON of each node by position, so that a digest serializes only the nodes that changed.
#[derive(Default)]
pub struct NodeJsonCache(Vec<CachedNode>);

struct CachedNode {
    node: Arc<Node>,
    json: Box<str>,
}

impl NodeJsonCache {
    /// Computes the digest of a board with `nodes`, and updates the cache. `empty_board_json` is the canonical JSON of
    /// the same board with an empty node list.
    fn compute_digest(&mut self, empty_board_json: &str, nodes: &[Arc<Node>]) -> Result<String> {
        const NODE_LIST_START: &str = r#""nodes":["#;
        let (prefix, suffix) = empty_board_json
            .split_once(NODE_LIST_START)
            .ok_or_else(|| Error::internal("the board's JSON has no `nodes` array"))?;
        let mut hasher = Sha256::new().chain_update(prefix).chain_update(NODE_LIST_START);
        let mut previous_entries = std::mem::take(&mut self.0).into_iter();
        for (index, node) in nodes.iter().enumerate() {
            let json = match previous_entries.next() {
                Some(cached) if Arc::ptr_eq(&cached.node, node) => cached.json,
                _ => canonical::serialize_value(&serde_json::to_value(build_node_object(node)?)?)?.into(),
            };
            if index > 0 {
                hasher.update(",");
            }
            hasher.update(&*json);
            self.0.push(CachedNode { node: node.clone(), json });
        }
        Ok(hex::encode(hasher.chain_update(suffix).finalize()))
    }
}

impl<'a> Board<'a> {
    pub fn new(
        version: u64,
        plan: &'a PlanInfo,
        schedule: &'a Schedule,
        proposals: &[Proposal],
        json_cache: &mut NodeJsonCache,
    ) -> Result<Self> {
        // A proposed status change or import has no operations, and the file format cannot represent it.
        let edit_proposals = proposals.iter().filter(|proposal| !proposal.ops.is_empty());
        let pending_approvals: Vec<_> =
            edit_proposals.zip(1..).map(|(proposal, number)| build_approval_object(proposal, number)).collect();
        let empty_board = Self {
            version,
            plan,
            nodes: &[],
            approval_count: pending_approvals.len(),
            pending_approvals,
            drift_block: (),
            digest: String::new(),
            schedule,
        };
        let nodes = schedule.graph().nodes();
        let digest = json_cache.compute_digest(&canonical::to_json(&empty_board)?, nodes)?;
        Ok(Self { digest, nodes, ..empty_board })
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)?)
    }

    /// Renders `ROADMAP.md`: a heading for each module, followed by a checklist of its tasks.
    pub fn render_roadmap(&self) -> String {
        let graph = self.schedule.graph();
        let outline = graph.list_outline();
        let mut tasks_by_module = vec![Vec::new(); outline.len()];
        for &(position, _) in &outline {
            if self.nodes[position].is_task()
                && let Some(module_position) = graph.iter_self_and_ancestors(position).nth(1)
            {
                tasks_by_module[module_position].push(position);
            }
        }

        let mut output = self.render_roadmap_header();
        for &(module_position, depth) in outline.iter().filter(|(position, _)| !self.nodes[*position].is_task()) {
            let heading_marker = "#".repeat((depth + 2).min(MAX_HEADING_LEVEL));
            let _ = writeln!(output, "\n{heading_marker} {}\n", self.format_summary(module_position));
            self.write_details(&mut output, module_position, "");
            for &task_position in &tasks_by_module[module_position] {
                let _ = writeln!(output, "- {}", self.format_summary(task_position));
                self.write_details(&mut output, task_position, "  ");
            }
        }
        if self.approval_count > 0 {
            let _ = writeln!(output, "\n> Proposals that wait for a person: {}", self.approval_count);
        }
        output
    }

    fn render_roadmap_header(&self) -> String {
        let mut output = format!("# ROADMAP — {}\n\n", escape_markdown(&self.plan.name));
        if !self.plan.goal.is_empty() {
            let _ = writeln!(output, "> Goal: {}\n>", escape_markdown(&self.plan.goal));
        }
        let short_digest: String = self.digest.chars().take(SHORT_DIGEST_CHARS).collect();
        let version = self.version;
        let _ =
            writeln!(output, "> v{version} · digest {short_digest} · written by Teamplane; edits here are not read");
        output
    }

    /// Formats the escaped title of the node at `position`, prefixed with its execution order if it has one.
    fn format_title(&self, position: usize) -> String {
        let title = escape_markdown(&self.nodes[position].title);
        match self.schedule.get_order()[position] {
            Some(order) => format!("#{order} {title}"),
            None => title,
        }
    }

    /// Formats the checkbox, title, status and non-default priority of the node at `position`.
    fn format_summary(&self, position: usize) -> String {
        let status = self.schedule.get_status(position);
        let mut summary = format!("[{}] {} ({status})", get_checkbox_mark(status), self.format_title(position));
        let priority = self.nodes[position].priority;
        if priority != DEFAULT_PRIORITY {
            let _ = write!(summary, " P{priority}");
        }
        summary
    }

    /// Writes a list item for each non-empty detail of the node at `position`.
    fn write_details(&self, output: &mut String, position: usize, indent: &str) {
        let mut write_detail = |label: &str, value: String| {
            if !value.is_empty() {
                let _ = writeln!(output, "{indent}- {label}: {value}");
            }
        };
        let node = &self.nodes[position];
        let dependency_positions = node.deps.iter().filter_map(|id| self.schedule.graph().find_index(id));
        let dependency_titles: Vec<_> = dependency_positions.map(|position| self.format_title(position)).collect();
        write_detail("Depends on", dependency_titles.join(", "));
        write_detail("Scope", escape_markdown(&node.scope.to_string()));
        for criterion in &node.acceptance {
            write_detail("Acceptance", escape_markdown(criterion));
        }
        for evidence in &node.evidence {
            write_detail("Evidence", escape_markdown(evidence));
        }
        if let Some(note) = &node.note {
            write_detail("Note", escape_markdown(&truncate_chars(note, MAX_ROADMAP_NOTE_CHARS)));
        }
    }

    /// Renders a Mermaid flowchart with a subgraph for each module and an edge for each dependency.
    pub fn render_mermaid(&self) -> String {
        let graph = self.schedule.graph();
        let mut output = String::from("flowchart LR\n");
        let mut open_subgraph_count = 0;
        for (position, depth) in graph.list_outline() {
            let node = &self.nodes[position];
            let label = escape_mermaid(&truncate_chars(&node.title, MAX_MERMAID_LABEL_CHARS));
            output += &"  end\n".repeat(open_subgraph_count - depth);
            open_subgraph_count = depth;
            if node.is_task() {
                let _ = writeln!(output, "  n{position}[\"{label}\"]:::{}", self.schedule.get_status(position));
            } else {
                let _ = writeln!(output, "  subgraph n{position}[\"{label}\"]");
                open_subgraph_count += 1;
            }
        }
        output += &"  end\n".repeat(open_subgraph_count);
        for (position, node) in self.nodes.iter().enumerate() {
            for dependency_position in node.deps.iter().filter_map(|id| graph.find_index(id)) {
                let _ = writeln!(output, "  n{dependency_position} --> n{position}");
            }
        }
        for (status, fill_color) in MERMAID_FILL_COLORS {
            let _ = writeln!(output, "  classDef {status} fill:#{fill_color},color:#111");
        }
        output
    }
}

fn get_checkbox_mark(status: Status) -> char {
    match status {
        Status::Done => 'x',
        Status::Doing => '~',
        Status::Blocked => '!',
        _ => ' ',
    }
}

/// Collapses `text` to one line, removes control characters, and escapes inline Markdown and HTML syntax.
fn escape_markdown(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut escaped = String::with_capacity(line.len());
    for character in line.chars().filter(|character| !character.is_control()) {
        if "\\`*[]<&".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Replaces the characters that are special in a Mermaid label with numeric entity codes.
fn escape_mermaid(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if "\"#&<>`%\\".contains(character) {
            let _ = write!(escaped, "#{};", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}
