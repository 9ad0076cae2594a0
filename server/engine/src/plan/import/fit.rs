//! Fits a file's rows to the existing plan. Every new row becomes a valid node, and no existing node is overwritten.

mod normalize;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use teamplane_model::id::NodeId;
use teamplane_model::plan::{Graph, MAX_NODES, Node, NodeType, ProblemKind, Schedule, Status};
use teamplane_model::{Error, ErrorCode, Result};

use self::normalize::{normalize_id, normalize_row};
use super::source::{ImportWarnings, Row, Source, to_slug};

const DEFAULT_EVIDENCE: &str = "imported as done";

/// The changes that an import makes to the plan.
pub struct FittedImport {
    pub added: Vec<Node>,
    /// The id of each existing planned node that gains dependencies, with the ids of the added nodes it depends on.
    pub links: Vec<(NodeId, Vec<NodeId>)>,
}

/// Consumes the rows of `source` and returns the changes to `plan`. Every repair adds a warning to `source`.
pub fn fit_to_plan(source: &mut Source, plan: &Graph) -> Result<FittedImport> {
    let mut rows = std::mem::take(&mut source.rows);
    // At this point `rows` may still repeat every node of the plan.
    if rows.len() + plan.nodes().len() > 2 * MAX_NODES {
        return Err(build_too_large_error());
    }
    for row in &mut rows {
        normalize_row(row, &mut source.warnings);
    }
    rename_duplicate_ids(&mut rows, &mut source.warnings);
    if source.has_local_ids {
        prefix_colliding_ids(&mut rows, plan, source);
    }

    let (existing_rows, mut new_rows): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| plan.get_node(&row.node.id).is_some());
    source.skipped_count += existing_rows.len();
    let new_ids: HashSet<_> = new_rows.iter().map(|row| row.node.id.clone()).collect();
    repair_parents(&mut new_rows, &new_ids, plan, &mut source.warnings);
    convert_parents_to_modules(&mut new_rows);
    assign_default_module(&mut new_rows, &new_ids, plan, source);
    if new_rows.len() + plan.nodes().len() > MAX_NODES {
        return Err(build_too_large_error());
    }

    let first_rank = plan.nodes().last().map_or(0, |last| last.rank + 1);
    for (row, rank) in new_rows.iter_mut().zip(first_rank..) {
        row.node.rank = rank;
    }
    let new_nodes = new_rows.iter().map(|row| Arc::new(row.node.clone()));
    let combined_graph = Graph::new(plan.nodes().iter().cloned().chain(new_nodes));
    remove_invalid_edges(&mut new_rows, &combined_graph, plan.nodes().len(), &mut source.warnings);
    let schedule = Schedule::from(combined_graph);
    for row in &mut new_rows {
        reconcile_status(row, &schedule, &mut source.warnings);
    }
    let added: Vec<_> = new_rows.into_iter().map(|row| row.node).collect();
    let links = reconcile_existing_rows(&existing_rows, &added, plan, &mut source.warnings);
    Ok(FittedImport { added, links })
}

fn build_too_large_error() -> Error {
    Error::invalid(ErrorCode::PlanTooLarge, format!("the plan would exceed the limit of {MAX_NODES} nodes"))
        .with_hint("import a part of the file")
}

fn add_id_suffix(id: &str, suffix: usize) -> NodeId {
    normalize_id(&format!("{id}~{suffix}"))
}

fn add_id_prefix(prefix: &str, id: &str) -> NodeId {
    normalize_id(&format!("{prefix}{id}"))
}

/// The most recent row that has a given id in the file.
struct Occurrence {
    /// Starts at 1, and skips the numbers whose suffixed id is already in use.
    number: usize,
    assigned_id: NodeId,
}

/// Adds a suffix to each repeated id. A parent reference resolves to the closest preceding row with that id.
fn rename_duplicate_ids(rows: &mut [Row], warnings: &mut ImportWarnings) {
    let mut used_ids: HashSet<_> = rows.iter().map(|row| row.node.id.clone()).collect();
    if used_ids.len() == rows.len() {
        return;
    }
    let mut occurrences: HashMap<NodeId, Occurrence> = HashMap::new();
    for row in rows {
        if let Some(parent) = row.node.parent.as_ref().and_then(|parent_id| occurrences.get(parent_id)) {
            row.node.parent = Some(parent.assigned_id.clone());
        }
        let Some(occurrence) = occurrences.get_mut(&row.node.id) else {
            occurrences.insert(row.node.id.clone(), Occurrence { number: 1, assigned_id: row.node.id.clone() });
            continue;
        };
        loop {
            occurrence.number += 1;
            occurrence.assigned_id = add_id_suffix(&row.node.id, occurrence.number);
            if used_ids.insert(occurrence.assigned_id.clone()) {
                break;
            }
        }
        warnings.add_for_row(row, format!("the id is a duplicate; imported as {}", occurrence.assigned_id));
        row.node.id = occurrence.assigned_id.clone();
    }
}

/// Prefixes every id in `rows` if the plan uses those ids for other tasks, as when two files each have a task 1.
fn prefix_colliding_ids(rows: &mut [Row], plan: &Graph, source: &mut Source) {
    if !has_id_collision(rows, plan, "") {
        return;
    }
    let slug = to_slug(source.info.as_ref().map_or(&source.default_module_id, |info| &info.name));
    let mut prefix = format!("{slug}:");
    let mut prefix_number = 1;
    while has_id_collision(rows, plan, &prefix) {
        prefix_number += 1;
        prefix = format!("{slug}-{prefix_number}:");
    }
    source
        .warnings
        .add_warning("ids", format!("the plan uses these ids for other tasks; imported with the prefix {prefix}"));
    source.default_module_id = add_id_prefix(&prefix, &source.default_module_id).into();
    for Row { node, .. } in rows {
        node.id = add_id_prefix(&prefix, &node.id);
        for id in node.parent.iter_mut().chain(&mut node.deps) {
            *id = add_id_prefix(&prefix, id);
        }
    }
}

/// Returns true if most of the rows whose id, with `prefix`, exists in `plan` have a different title there.
fn has_id_collision(rows: &[Row], plan: &Graph, prefix: &str) -> bool {
    let mut match_count = 0;
    let mut mismatch_count = 0;
    for row in rows {
        match plan.get_node(&add_id_prefix(prefix, &row.node.id)) {
            Some(existing) if existing.title == row.node.title => match_count += 1,
            Some(_) => mismatch_count += 1,
            None => {}
        }
    }
    mismatch_count > match_count
}

/// Replaces each parent that is an existing task, is unknown, or is the row itself. `row_ids` has the ids of `rows`.
fn repair_parents(rows: &mut [Row], row_ids: &HashSet<NodeId>, plan: &Graph, warnings: &mut ImportWarnings) {
    for row in rows {
        let Some(parent_id) = &row.node.parent else { continue };
        match plan.get_node(parent_id) {
            Some(parent) if parent.is_task() => {
                warnings
                    .add_for_row(row, format!("the parent {parent_id} is a task in the plan; imported as its sibling"));
                row.node.parent = parent.parent.clone();
            }
            None if *parent_id == row.node.id || !row_ids.contains(parent_id) => {
                let message = format!("the parent {parent_id} is missing or is the row itself; imported without it");
                warnings.add_for_row(row, message);
                row.node.parent = None;
            }
            _ => {}
        }
    }
}

fn convert_parents_to_modules(rows: &mut [Row]) {
    let parent_ids: HashSet<_> = rows.iter().filter_map(|row| row.node.parent.clone()).collect();
    for row in rows {
        if parent_ids.contains(&row.node.id) {
            row.node.node_type = NodeType::Module;
        }
    }
}

/// Moves each task without a parent into the source's default module, and adds that module if the plan lacks it.
fn assign_default_module(rows: &mut Vec<Row>, row_ids: &HashSet<NodeId>, plan: &Graph, source: &mut Source) {
    let is_orphan_task = |row: &Row| row.node.is_task() && row.node.parent.is_none();
    if !rows.iter().any(is_orphan_task) {
        return;
    }
    let mut module_id = NodeId::from(&source.default_module_id);
    let mut suffix = 1;
    while row_ids.contains(&module_id) || plan.get_node(&module_id).is_some_and(|node| node.is_task()) {
        suffix += 1;
        module_id = add_id_suffix(&source.default_module_id, suffix);
    }
    for row in rows.iter_mut().filter(|row| is_orphan_task(row)) {
        row.node.parent = Some(module_id.clone());
    }
    if plan.get_node(&module_id).is_none() {
        let node = Node::new(NodeType::Module, module_id, &source.default_module_title);
        let mut row = Row { location: "the file".into(), has_explicit_status: false, node };
        normalize_row(&mut row, &mut source.warnings);
        rows.push(row);
    }
}

/// Removes from `rows` each dependency and parent that `graph` reports as a problem.
/// `graph` contains the nodes of `rows`, starting at `first_row_position`.
fn remove_invalid_edges(rows: &mut [Row], graph: &Graph, first_row_position: usize, warnings: &mut ImportWarnings) {
    for problem in graph.problems() {
        let row_index = graph.find_index(&problem.id).and_then(|position| position.checked_sub(first_row_position));
        let Some(row) = row_index.and_then(|index| rows.get_mut(index)) else { continue };
        if let Some(dependency) = &problem.dependency {
            warnings.add_for_row(row, format!("{}; dropped its dependency on {dependency}", problem.message));
            row.node.deps.retain(|id| id != dependency);
        } else if matches!(problem.kind, ProblemKind::BadParent) {
            warnings.add_for_row(row, format!("{}; moved to the top level", problem.message));
            row.node.parent = None;
        }
    }
}

/// Resets a module's status if it contradicts the status that `schedule` derives from its tasks, and adds the default
/// evidence to a done node that has none.
fn reconcile_status(row: &mut Row, schedule: &Schedule, warnings: &mut ImportWarnings) {
    let Some(position) = schedule.graph().find_index(&row.node.id) else { return };
    let derived_status = schedule.get_status(position);
    let warning = match (row.node.node_type, row.node.status, derived_status) {
        (NodeType::Module, Status::Done, Status::Planned) => {
            "is closed, but contains unfinished tasks; it becomes done when they are finished"
        }
        (NodeType::Module, Status::Planned | Status::Blocked, Status::Done) if row.has_explicit_status => {
            "is open, but all of its tasks are finished; it counts as done until a task is added"
        }
        (NodeType::Module, Status::Blocked, _) => "is a module, which cannot be blocked; its tasks keep their statuses",
        (_, Status::Done, _) if row.node.evidence.is_empty() => {
            row.node.evidence.push(DEFAULT_EVIDENCE.into());
            return;
        }
        _ => return,
    };
    warnings.add_for_row(row, warning);
    row.node.status = Status::Planned;
}

/// Compares `rows` with the nodes that have the same ids in `plan`, and returns the dependencies on `added` nodes that
/// the planned ones gain. Returns none if they would make the graph invalid. Other differences are only reported.
fn reconcile_existing_rows(
    rows: &[Row],
    added: &[Node],
    plan: &Graph,
    warnings: &mut ImportWarnings,
) -> Vec<(NodeId, Vec<NodeId>)> {
    let added_ids: HashSet<_> = added.iter().map(|node| &node.id).collect();
    let mut updated_nodes = HashMap::new();
    let mut links = Vec::new();
    for row in rows {
        let Some(existing) = plan.get_node(&row.node.id) else { continue };
        report_differences(row, existing, warnings);
        let new_deps: Vec<_> = row.node.deps.iter().filter(|id| added_ids.contains(id)).cloned().collect();
        if existing.status == Status::Planned && !new_deps.is_empty() {
            warnings.add_for_row(row, format!("now also depends on {}", new_deps.join(", ")));
            let mut updated = Node::clone(existing);
            updated.deps.extend_from_slice(&new_deps);
            updated_nodes.insert(&existing.id, updated);
            links.push((existing.id.clone(), new_deps));
        }
    }
    if links.is_empty() {
        return links;
    }
    let unchanged_nodes = plan.nodes().iter().filter(|node| !updated_nodes.contains_key(&node.id)).cloned();
    let changed_nodes = updated_nodes.values().chain(added).cloned().map(Arc::new);
    if let Err(error) = Graph::new(unchanged_nodes.chain(changed_nodes)).check_problems() {
        warnings.add_warning("dependencies", format!("{}; no dependency was added to an existing task", error.message));
        return Vec::new();
    }
    links
}

fn report_differences(row: &Row, existing: &Node, warnings: &mut ImportWarnings) {
    if row.node.title != existing.title {
        warnings.add_for_row(row, format!("has the title {:?} in the plan; not changed", existing.title));
    } else if existing.is_task() && row.node.is_finished() && row.node.status != existing.status {
        let message = format!("is {} in the file but {} in the plan; not changed", row.node.status, existing.status);
        warnings.add_for_row(row, message);
    }
}
