//! The pack that an agent starts a run with, its settings, and the link between plan and memory.

use macro_rules_attribute::apply;

use super::Found;
use crate::{Error, ErrorCode, Result, Spec};

/// The line of a pack's write-back protocol that names the MCP tool for saving notes.
pub const SAVE_NOTES_INSTRUCTION: &str = "Save decisions and pitfalls with the paths they concern (tp_memory_put), and your person's corrections as kind correction.";
/// The line of a pack's write-back protocol that names the MCP tool for updating the brain.
pub const UPDATE_STATE_INSTRUCTION: &str =
    "Keep the shared state true with teambrain-state: set_project_state, upsert_todo and remove_todo.";

/// Builds what an agent should know before it starts: its task, and the memory that it may read.
#[apply(wire)]
#[derive(Default)]
pub struct GetContext {
    /// The maximum size of the pack in tokens. The project's setting applies if it is lower.
    pub budget: Option<u32>,
    /// The maximum size of the pack in bytes, for a host that truncates longer text.
    pub max_bytes: Option<u32>,
    /// Defaults to the credential's task, or the one that the caller has claimed.
    pub task: Option<String>,
    /// Which of the caller's workers holds the claim.
    pub worker: Option<String>,
    /// Whose profile, drafts and write-back protocol to give. Defaults to the caller's name.
    pub agent: Option<String>,
    /// More words by which to rank the notes.
    pub query: Option<String>,
}

#[apply(wire)]
#[derive(Default)]
pub struct ContextPack {
    pub text: String,
    /// An upper estimate of the token count.
    pub tokens: usize,
    /// What did not fit, such as `team notes: 12 of 20`.
    pub omitted: Vec<String>,
}

operation!(GetContext => ContextPack, Spec::new_get("context.get", "/v1/context").allow_task_tokens());

/// TeamBrain's layer switches and budget settings, under their own names. A character is a quarter of a token.
#[apply(wire)]
#[serde(default)]
pub struct ContextSettings {
    pub include_team_charter: bool,
    pub include_global_rules: bool,
    pub include_project_state: bool,
    pub include_todo: bool,
    pub include_profiles: bool,
    pub include_private_workspace: bool,
    pub max_chars_per_section: usize,
    pub max_total_chars: usize,
    pub max_workspace_files: usize,
    pub max_workspace_file_chars: usize,
}

impl Default for ContextSettings {
    fn default() -> Self {
        Self {
            include_team_charter: true,
            include_global_rules: true,
            include_project_state: true,
            include_todo: true,
            include_profiles: true,
            include_private_workspace: false,
            max_chars_per_section: 3000,
            max_total_chars: 12_000,
            max_workspace_files: 3,
            max_workspace_file_chars: 1200,
        }
    }
}

/// Pushes a summary of the plan's progress into memory, or pulls the memory that concerns the plan.
#[apply(wire)]
pub struct LinkPlan {
    /// push or pull.
    pub action: String,
    /// For push: what to say beside the figures. For pull: more words to look for.
    pub note: Option<String>,
}

#[apply(string_enum)]
pub enum LinkAction {
    Push,
    Pull,
}

impl LinkAction {
    pub fn parse(text: &str) -> Result<Self> {
        text.parse().map_err(|_| Error::invalid(ErrorCode::BadAction, "invalid `action`: expected push or pull"))
    }
}

#[apply(wire)]
pub struct PlanLink {
    pub action: LinkAction,
    /// The start of the plan's digest.
    pub digest: String,
    /// The milestone that was pushed, or the latest one.
    pub summary: Option<String>,
    /// What was pulled.
    pub notes: Vec<Found>,
}

operation!(LinkPlan => PlanLink, Spec::new_post("plan.link", "/v1/plan/link").allow_workers());
