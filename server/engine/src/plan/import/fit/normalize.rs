//! Brings the fields of an imported row within the limits that `Node::validate_fields` enforces.

use teamplane_model::id::NodeId;
use teamplane_model::plan::{
    DEFAULT_PRIORITY, MAX_LIST_ITEMS, MAX_TEXT_BYTES, MAX_TITLE_CHARS, Node, Status, check_commands, deduplicate_items,
    is_valid_node_id, truncate_chars,
};

use super::super::source::{INVALID_PRIORITY, ImportWarnings, Row, append_note_section, derive_id};

/// Repairs one field of a node. Returns a warning if the repair must be reported.
type Repair = fn(&mut Node) -> Option<String>;

/// The order matters: an empty title is replaced by the id, and the other repairs may lengthen the note.
const REPAIRS: [Repair; 8] = [
    fill_missing_id,
    fill_missing_title,
    truncate_title,
    clamp_priority,
    move_oversized_acceptance,
    truncate_scope,
    move_invalid_checks,
    truncate_note,
];

/// Normalizes every field of the row's node. Content that exceeds a field's limit is kept in the node's note.
pub fn normalize_row(row: &mut Row, warnings: &mut ImportWarnings) {
    let node = &mut row.node;
    node.id = normalize_id(&node.id);
    node.title = to_single_line(&node.title);
    node.parent = node.parent.as_deref().map(normalize_id);
    node.deps = deduplicate_items(node.deps.iter().map(|id| normalize_id(id)).filter(|id| !id.is_empty()));
    node.acceptance.retain(|criterion| !criterion.trim().is_empty());
    node.evidence.retain(|evidence| !evidence.trim().is_empty());
    for repair in REPAIRS {
        if let Some(warning) = repair(&mut row.node) {
            warnings.add_for_row(row, warning);
        }
    }
}

/// Returns `id` as a single line, or an id derived from it if it is invalid. A blank `id` gives an empty string.
pub fn normalize_id(id: &str) -> NodeId {
    let id = to_single_line(id);
    if id.is_empty() || is_valid_node_id(&id) { id.into() } else { derive_id(None, &id).into() }
}

fn to_single_line(text: &str) -> String {
    text.split(char::is_control).map(str::trim).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

fn fill_missing_id(node: &mut Node) -> Option<String> {
    if !node.id.is_empty() {
        return None;
    }
    node.id = derive_id(node.parent.as_deref(), &node.title).into();
    Some("has no id; derived one from the title".into())
}

fn fill_missing_title(node: &mut Node) -> Option<String> {
    if !node.title.is_empty() {
        return None;
    }
    node.title = node.id.to_string();
    Some("has no title; the id is used as the title".into())
}

fn truncate_title(node: &mut Node) -> Option<String> {
    if node.title.chars().count() <= MAX_TITLE_CHARS {
        return None;
    }
    let full_title = std::mem::take(&mut node.title);
    node.title = truncate_chars(&full_title, MAX_TITLE_CHARS).trim().into();
    append_note_section(node, "Title", &full_title);
    Some(format!("the title exceeds {MAX_TITLE_CHARS} characters; truncated, and kept in full in the note"))
}

fn clamp_priority(node: &mut Node) -> Option<String> {
    node.priority = match node.priority {
        1..=5 => return None,
        INVALID_PRIORITY => DEFAULT_PRIORITY,
        priority => priority.clamp(1, 5),
    };
    Some(format!("the priority is not a number from 1 to 5; set to {}", node.priority))
}

fn move_oversized_acceptance(node: &mut Node) -> Option<String> {
    let byte_count: usize = node.acceptance.iter().map(String::len).sum();
    if node.acceptance.len() <= MAX_LIST_ITEMS && byte_count <= MAX_TEXT_BYTES {
        return None;
    }
    let criteria = std::mem::take(&mut node.acceptance).join("\n");
    append_note_section(node, "Acceptance", &criteria);
    Some(format!("the acceptance exceeds {MAX_LIST_ITEMS} entries or {MAX_TEXT_BYTES} bytes; moved to the note"))
}

fn truncate_scope(node: &mut Node) -> Option<String> {
    if node.scope.as_patterns().len() <= MAX_LIST_ITEMS {
        return None;
    }
    append_note_section(node, "Scope", &node.scope.to_string());
    node.scope = node.scope.as_patterns().iter().take(MAX_LIST_ITEMS).cloned().collect();
    Some(format!("the scope exceeds {MAX_LIST_ITEMS} entries; truncated, and kept in full in the note"))
}

/// Also blocks an unfinished task, which could otherwise land without its checks.
fn move_invalid_checks(node: &mut Node) -> Option<String> {
    let error = check_commands(&node.verify).err()?;
    let commands = std::mem::take(&mut node.verify).join("\n");
    append_note_section(node, "Checks", &commands);
    if !node.is_finished() {
        node.status = Status::Blocked;
    }
    Some(format!("{}; moved the checks to the note, and blocked the task unless it is finished", error.message))
}

fn truncate_note(node: &mut Node) -> Option<String> {
    let note = node.note.as_mut().filter(|note| note.len() > MAX_TEXT_BYTES)?;
    note.truncate(note.floor_char_boundary(MAX_TEXT_BYTES));
    Some(format!("the note exceeds {MAX_TEXT_BYTES} bytes; truncated"))
}
