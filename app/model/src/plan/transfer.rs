//! Import and export of plans.

use macro_rules_attribute::apply;

use super::EditStatus;
use crate::id::{ApprovalId, NodeId};
use crate::{Error, ErrorCode, Spec};

pub const MAX_IMPORT_BYTES: usize = 64 << 20;

pub fn build_import_too_large_error() -> Error {
    let message = format!("a plan's file may have {} MiB", MAX_IMPORT_BYTES >> 20);
    Error::too_large(ErrorCode::BodyTooLarge, message).with_hint("split it and import each part")
}

/// Add the work in another tool's file to the plan. What the plan already has is left as it is.
#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct ImportPlan {
    /// The file's text. Its format is recognised by shape.
    pub content: String,
    /// The file's name, for a plan that has no title of its own.
    pub name: Option<String>,
    /// The `events.jsonl` beside a `plan.board.json`.
    pub events: Option<String>,
    /// Only report.
    pub dry_run: bool,
    /// Take the file's commands as checks, which the gate will run.
    pub confirm_commands: bool,
}

// Escaping a file as a JSON string can double it.
operation!(ImportPlan => ImportReport, Spec::new_post("plan.import", "/v1/plan/import").with_max_body_mib(130));

#[apply(wire)]
#[derive(Default)]
pub struct ImportReport {
    /// Tasks added.
    pub tasks: usize,
    /// Modules added.
    pub modules: usize,
    /// Rows that are not work, or that the plan already has.
    pub skipped: usize,
    /// One warning for each irregularity in the input, with how it was handled.
    pub notes: Vec<String>,
    /// The commands in the file that the gate would run as checks.
    pub commands: Vec<String>,
    pub format: String,
    /// Null for a dry run.
    pub status: Option<EditStatus>,
    pub approval_id: Option<ApprovalId>,
    pub version: u64,
}

/// Write the plan as the files of `.plan-board/`, and as a Mermaid chart.
#[apply(wire)]
pub struct ExportPlan {}

operation!(ExportPlan => PlanFiles, Spec::new_get("plan.export", "/v1/plan/export"));

#[apply(wire)]
pub struct PlanFiles {
    pub version: u64,
    pub digest: String,
    /// `plan.board.json`
    pub board: String,
    /// `events.jsonl`
    pub events: String,
    /// `ROADMAP.md`
    pub roadmap: String,
    pub mermaid: String,
    /// Recently removed ids, so that an older export that lists them is not mistaken for one with unimported nodes.
    pub removed: Vec<NodeId>,
}
