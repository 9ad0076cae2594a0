//! The plan with the draft, or an agent's proposal, applied to it.

use std::collections::HashMap;
use std::sync::Arc;

use teamplane_model::Error;
use teamplane_model::id::NodeId;
use teamplane_model::plan::{self, EditOp, PlanInfo, Problem, ProblemKind};

use super::draft::{ChangeKind, Draft, ROOT_ID};
use crate::console::{Board, SavedPlan};
use crate::text::{format_error, to_sentence_case};

const MAX_CYCLE_TITLE_LENGTH: usize = 48;

/// The reason why a change is invalid, and the nodes that it concerns.
#[derive(Clone, PartialEq)]
pub struct ValidationError {
    pub message: String,
    pub node_ids: Vec<NodeId>,
}

impl ValidationError {
    /// Rewords the `error` of an op so that it names the node by its `title` and not by its `id`.
    fn from_op_error(id: &NodeId, title: &str, error: &Error) -> Self {
        let message = error.message.trim_prefix(&format!("{id}: "));
        // A JSON error ends with a position in text that the user never sees.
        let message = message.split(" at line ").next().unwrap_or_default();
        let message = match message.strip_prefix(&format!("{id} ")) {
            Some(predicate) => format!("“{title}”: it {predicate}"),
            None => format!("“{title}”: {message}"),
        };
        Self { message: format_error(&Error { message, ..error.clone() }), node_ids: vec![id.clone()] }
    }

    fn from_graph_problem(board: &Board, problem: &Problem) -> Self {
        // The path is reversed to match the direction of the map's arrows.
        let titles: Vec<_> = problem
            .path
            .iter()
            .rev()
            .map(|id| plan::truncate_chars(board.get_title(id), MAX_CYCLE_TITLE_LENGTH))
            .collect();
        let message = match problem.kind {
            ProblemKind::Cycle if !titles.is_empty() => format!("That makes a cycle: {}.", titles.join(" → ")),
            _ => to_sentence_case(&problem.message),
        };
        Self { message, node_ids: problem.path.clone() }
    }
}

#[derive(Default)]
pub struct Preview {
    pub info: PlanInfo,
    pub board: Arc<Board>,
    pub changes: HashMap<NodeId, ChangeKind>,
    pub errors: Vec<ValidationError>,
}

impl Preview {
    pub fn from_draft(saved_plan: &SavedPlan, draft: &Draft) -> Self {
        if draft.entries.is_empty() {
            return Self::from_saved_plan(saved_plan);
        }
        Self::from_edits(saved_plan, |edited_plan, preview| {
            for (entry, op) in draft.build_ops(saved_plan) {
                preview.changes.insert(entry.id.clone(), entry.kind);
                let Err(error) = op.and_then(|op| edited_plan.apply_op(&op)) else { continue };
                preview.errors.push(ValidationError::from_op_error(&entry.id, &entry.stub.title, &error));
                // A new node stays on the map while one of its fields is invalid.
                if entry.kind == ChangeKind::Added
                    && let Ok(op) = entry.stub.to_add_op()
                {
                    let _ = edited_plan.apply_op(&op);
                }
            }
        })
    }

    /// Removals are recorded in `changes` but not applied, so that those nodes stay on the map.
    pub fn from_proposal(saved_plan: &SavedPlan, ops: &[EditOp]) -> Self {
        Self::from_edits(saved_plan, |edited_plan, preview| {
            for op in ops {
                let (reference, kind) = classify_op(op);
                let id = saved_plan.board.find_node(&reference).map_or(&reference, |node| &node.id);
                if preview.changes.get(id) != Some(&ChangeKind::Added) {
                    preview.changes.insert(id.clone(), kind);
                }
                if kind != ChangeKind::Removed
                    && let Err(error) = edited_plan.apply_op(op)
                {
                    preview.errors.push(ValidationError::from_op_error(id, saved_plan.board.get_title(id), &error));
                }
            }
        })
    }

    fn from_saved_plan(saved_plan: &SavedPlan) -> Self {
        Self { info: saved_plan.info.clone(), board: saved_plan.board.clone(), ..Self::default() }
    }

    /// Calls `apply_edits` on a copy of `saved_plan`, then validates the resulting graph.
    fn from_edits(saved_plan: &SavedPlan, apply_edits: impl FnOnce(&mut plan::Draft, &mut Self)) -> Self {
        let mut preview = Self::from_saved_plan(saved_plan);
        let mut edited_plan = plan::Draft::new(saved_plan.board.get_nodes().iter().cloned());
        apply_edits(&mut edited_plan, &mut preview);
        let result = edited_plan.into_edited();
        let board = Arc::new(Board::new(result.graph.into()));
        let problems = board.schedule.graph().problems();
        preview.errors.extend(problems.iter().map(|problem| ValidationError::from_graph_problem(&board, problem)));
        Self { info: result.info.unwrap_or(preview.info), board, ..preview }
    }
}

/// Returns the id that `op` refers to, and the kind of change that it makes.
fn classify_op(op: &EditOp) -> (NodeId, ChangeKind) {
    match op {
        EditOp::AddNode { node } => (node.id.clone(), ChangeKind::Added),
        EditOp::UpdateNode { id, .. } | EditOp::SetDeps { id, .. } => (id.into(), ChangeKind::Changed),
        EditOp::RemoveNode { id } => (id.into(), ChangeKind::Removed),
        EditOp::InitBoard(_) | EditOp::Unknown => (ROOT_ID.into(), ChangeKind::Changed),
    }
}
