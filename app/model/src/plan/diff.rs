//! The textual diff of an edit, which a person reviews before approving it.

use std::sync::Arc;

use super::{DEFAULT_PRIORITY, EditedPlan, Node};

/// One node before and after an edit. It was added if there is no `before`, and removed if there is no `after`.
#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub before: Option<Arc<Node>>,
    pub after: Option<Arc<Node>>,
}

impl Change {
    pub fn get_node(&self) -> Option<&Arc<Node>> {
        self.after.as_ref().or(self.before.as_ref())
    }

    /// Formats a heading that starts with `+`, `-` or `~`, then an indented `+` or `-` line for each changed value,
    /// untruncated.
    pub fn format_lines(&self) -> Vec<String> {
        let Some(node) = self.get_node() else { return Vec::new() };
        let format_heading = |sign: char| format!("{sign} {} {}: {}", node.node_type, node.id, node.title);
        let Some(after) = &self.after else { return vec![format_heading('-')] };
        let empty_node = Node::new(node.node_type, "", &node.title);
        let before = self.before.as_deref().unwrap_or(&empty_node);
        let is_update = self.before.is_some();
        let mut lines = vec![format_heading(if is_update { '~' } else { '+' })];
        for ((field, old), (_, new)) in list_field_values(before).into_iter().zip(list_field_values(after)) {
            if is_update {
                lines.extend(format_difference('-', field, &old, &new));
            }
            lines.extend(format_difference('+', field, &new, &old));
        }
        lines
    }
}

/// Formats the elements of `values` that `other_values` lacks, one output line for each line of text.
fn format_difference(sign: char, field: &str, values: &[String], other_values: &[String]) -> Vec<String> {
    // Checks run in order, so any change to them shows the whole list.
    let shows_all = field == "check" && values != other_values;
    let changed = values.iter().filter(|value| shows_all || !other_values.contains(value));
    changed.flat_map(|value| value.lines()).map(|line| format!("  {sign} {field}: {line}")).collect()
}

fn list_field_values(node: &Node) -> [(&'static str, Vec<String>); 12] {
    let scope = if node.is_task() && !node.id.is_empty() { node.get_writable_scope() } else { node.scope.clone() };
    let is_default_priority = node.priority == DEFAULT_PRIORITY;
    [
        ("title", vec![node.title.clone()]),
        ("module", node.parent.iter().map(String::from).collect()),
        ("status", vec![node.status.to_string()]),
        ("priority", vec![format!("{}{}", node.priority, if is_default_priority { " (usual)" } else { "" })]),
        ("depends on", node.deps.iter().map(String::from).collect()),
        ("scope", scope.as_patterns().iter().map(ToString::to_string).collect()),
        ("acceptance", node.acceptance.clone()),
        ("check", node.verify.clone()),
        ("lands on", node.base_branch.iter().map(ToString::to_string).collect()),
        ("evidence", node.evidence.clone()),
        ("note", node.note.iter().cloned().collect()),
        ("position", node.pos.iter().map(|pos| format!("{:.0}, {:.0}", pos.x, pos.y)).collect()),
    ]
}

impl EditedPlan {
    pub fn format_diff(&self) -> Vec<String> {
        let renamed = self.info.iter().flat_map(|info| {
            let goal = info.goal.lines().map(|row| format!("  + goal: {row}"));
            [format!("~ plan: {}", info.name)].into_iter().chain(goal)
        });
        renamed.chain(self.changes.iter().flat_map(Change::format_lines)).collect()
    }
}
