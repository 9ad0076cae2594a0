//! Converts the records of a Beads export to rows.

use std::collections::{HashMap, HashSet};

use teamplane_model::id::NodeId;
use teamplane_model::plan::{Node, NodeType, Status, deduplicate_items};

use super::source::json::BeadsRow;
use super::source::{ImportWarnings, Source, StatusTable};
use super::source::{append_comments, append_labels, append_note_section, format_node_location};

const STATUSES: StatusTable = &[
    ("open", Status::Planned),
    ("in_progress", Status::Doing),
    ("hooked", Status::Doing),
    ("blocked", Status::Blocked),
    ("deferred", Status::Blocked),
    ("pinned", Status::Blocked),
    ("closed", Status::Done),
];
const NON_TASK_ISSUE_TYPES: [&str; 9] =
    ["event", "agent", "message", "merge-request", "molecule", "role", "rig", "gate", "convoy"];
const BLOCKING_DEPENDENCY_TYPES: [&str; 3] = ["blocks", "conditional-blocks", "waits-for"];
const PARENT_DEPENDENCY_TYPES: [&str; 1] = ["parent-child"];

pub fn convert_rows(rows: &[BeadsRow]) -> Source {
    let mut source = Source::new("Beads", "beads", "Beads issues");
    let newest_indices = find_newest_indices(rows);
    let mut issues = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        if let Some(reason) = find_skip_reason(row) {
            source.skip_row(&row.location, reason);
        } else if newest_indices.contains(&index) {
            issues.push(row);
        } else {
            source.skip_row(&row.location, format!("an older copy of {}", row.id));
        }
    }
    let issue_ids: HashSet<_> = issues.iter().map(|issue| issue.id.as_str()).collect();
    for issue in issues {
        let node_location = format_node_location(&issue.location, &issue.id);
        let mut node = build_node(issue);
        node.parent = select_parent(issue, &issue_ids, &node_location, &mut source.warnings).map(NodeId::from);
        node.priority = source.parse_priority_or_warn(&node_location, &issue.priority).unwrap_or(node.priority);
        source.add_row(issue.location.clone(), node, &issue.status, STATUSES);
    }
    source
}

/// Returns the index of the most recently updated row for each id and title, because a git merge can duplicate an
/// issue. The later row wins a tie.
fn find_newest_indices(rows: &[BeadsRow]) -> HashSet<usize> {
    let mut newest_indices = HashMap::new();
    for (index, row) in rows.iter().enumerate() {
        let newest_index = newest_indices.entry((&row.id, &row.title)).or_insert(index);
        if row.updated_at >= rows[*newest_index].updated_at {
            *newest_index = index;
        }
    }
    newest_indices.into_values().collect()
}

/// Returns the reason why `row` is not a task, or `None` if it is one.
fn find_skip_reason(row: &BeadsRow) -> Option<String> {
    if let Some(error) = &row.parse_error {
        Some(format!("not a JSON object: {error}"))
    } else if row.is_header {
        Some("a schema header".into())
    } else if !matches!(row.record_type.as_str(), "" | "issue") {
        Some(format!("the record type {:?} is not an issue", row.record_type))
    } else if row.status.eq_ignore_ascii_case("tombstone") {
        Some(format!("{} was deleted", row.id))
    } else if NON_TASK_ISSUE_TYPES.contains(&row.issue_type.as_str()) {
        Some(format!("{} has the issue type {:?}, which is not a task", row.id, row.issue_type))
    } else if row.is_ephemeral {
        Some(format!("{} is ephemeral", row.id))
    } else if row.id.is_empty() && row.title.is_empty() {
        Some("the row has no id and no title".into())
    } else {
        None
    }
}

/// Selects one of the issue's declared parents. The parent that its id implies (`a` for `a.1`) is preferred, then one
/// in `issue_ids`. An issue that declares no parent gets the implied one.
fn select_parent(
    issue: &BeadsRow,
    issue_ids: &HashSet<&str>,
    location: &str,
    warnings: &mut ImportWarnings,
) -> Option<String> {
    let implied_parent = issue.id.rsplit_once('.').map(|(prefix, _)| prefix).filter(|id| issue_ids.contains(id));
    let mut parents = list_dependency_targets(issue, &PARENT_DEPENDENCY_TYPES);
    parents.sort_by_key(|parent| (Some(parent.as_str()) != implied_parent, !issue_ids.contains(parent.as_str())));
    let Some(selected) = parents.first() else {
        let parent = implied_parent?;
        warnings.add_warning(location, format!("has no parent; imported under {parent}, the prefix of its id"));
        return Some(parent.into());
    };
    if parents.len() > 1 {
        warnings.add_warning(location, format!("has the parents {}; kept {selected}", parents.join(", ")));
    }
    Some(selected.clone())
}

fn build_node(issue: &BeadsRow) -> Node {
    let mut node = Node::new(NodeType::Task, &issue.id, &issue.title);
    node.deps = list_dependency_targets(issue, &BLOCKING_DEPENDENCY_TYPES).into_iter().map(NodeId::from).collect();
    node.acceptance = issue.acceptance_criteria.lines().map(|line| line.trim().to_owned()).collect();
    append_note_section(&mut node, "", &issue.description);
    append_note_section(&mut node, "Design", &issue.design);
    append_note_section(&mut node, "Notes", &issue.notes);
    append_note_section(&mut node, "Closed", &issue.close_reason);
    append_note_section(&mut node, "Reference", &issue.external_ref);
    append_labels(&mut node, &issue.labels);
    append_comments(&mut node, &issue.comments);
    node
}

/// Returns the distinct target ids of the issue's dependencies that have one of `types`.
fn list_dependency_targets(issue: &BeadsRow, types: &[&str]) -> Vec<String> {
    let matching = issue.dependencies.iter().filter(|dependency| types.contains(&dependency.dependency_type.as_str()));
    deduplicate_items(matching.map(|dependency| dependency.target_id.clone()))
}
