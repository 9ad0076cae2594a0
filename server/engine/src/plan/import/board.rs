//! Converts a `plan.board.json`, written by the plan board or by an export, to rows.

use teamplane_model::plan::{Node, Status};
use teamplane_model::scope::Pattern;

use super::source::json::{BoardFile, BoardNode};
use super::source::{ImportWarnings, Source, StatusTable, append_note_section, format_node_location};

const STATUSES: StatusTable = &[
    ("planned", Status::Planned),
    ("ready", Status::Planned),
    ("doing", Status::Doing),
    ("blocked", Status::Blocked),
    ("done", Status::Done),
    ("canceled", Status::Canceled),
];
/// The cap on an imported plan version. No real plan reaches it, and incrementing from it cannot overflow.
const MAX_VERSION: u64 = 1 << 40;
/// The scope of a node whose entries are all invalid. An empty scope would allow writes to every path.
const PLACEHOLDER_SCOPE: &str = "scope-to-be-set";

pub fn convert_board(board: BoardFile) -> Source {
    let mut source = Source::new("plan.board.json", "imported", "Imported tasks");
    source.info = Some(board.info);
    source.version = board.version.min(MAX_VERSION);

    // The plan board saves a drift block without updating the digest, so a mismatch is then expected.
    if let Some(task_id) = &board.drift_block_task_id {
        source.warnings.add_warning(
            "driftBlock",
            format!("the block on {task_id} is not imported, because the task has no claim"),
        );
    } else if board.has_digest_mismatch {
        source
            .warnings
            .add_warning("digest", "does not match the content, so the file was edited manually; imported anyway");
    }
    for (BoardNode { mut node, status, scope }, node_number) in board.nodes.into_iter().zip(1..) {
        let location = format!("node {node_number}");
        if node.id.is_empty() && node.title.is_empty() {
            source.skip_row(&location, "the node has no id and no title");
            continue;
        }
        set_scope(&mut node, &scope, &location, &mut source.warnings);
        source.add_row(location, node, &status, STATUSES);
    }
    for proposal in board.proposals {
        match proposal.ops {
            Ok(ops) => source.proposals.push((proposal.reason, ops)),
            Err(cause) => source.skip_row(&format!("proposal {}", proposal.id), cause.to_string()),
        }
    }
    source
}

/// Sets the node's scope to the valid patterns in `entries`, and moves the invalid ones to its note.
fn set_scope(node: &mut Node, entries: &[String], location: &str, warnings: &mut ImportWarnings) {
    let node_location = format_node_location(location, &node.id);
    let mut patterns = Vec::new();
    for entry in entries {
        let glob = if matches!(entry.as_str(), "." | "./") { "**" } else { entry };
        match glob.parse::<Pattern>() {
            Ok(pattern) => patterns.push(pattern),
            Err(error) => {
                warnings.add_warning(&node_location, format!("{}; moved from the scope to the note", error.message));
                append_note_section(node, "Scope in the imported file", entry);
            }
        }
    }
    if patterns.is_empty() && !entries.is_empty() {
        patterns.extend(PLACEHOLDER_SCOPE.parse::<Pattern>());
    }
    node.scope = patterns.into_iter().collect();
}
