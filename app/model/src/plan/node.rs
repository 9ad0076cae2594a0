//! The record that represents both a plan node and a task.

use std::collections::BTreeMap;

use macro_rules_attribute::apply;

use crate::id::{CommitId, NodeId, PrincipalId, TaskId};
use crate::resource::BranchName;
use crate::{Error, ErrorCode, Result, Scope, Timestamp};

pub const DEFAULT_PRIORITY: u8 = 3;
/// The id of the module for manually created and unplanned tasks.
pub const INBOX: &str = "inbox";
pub const MAX_NODES: usize = 200_000;
pub const MAX_ID_CHARS: usize = 200;
pub const MAX_TITLE_CHARS: usize = 500;
pub const MAX_TEXT_BYTES: usize = 256 << 10;
pub const MAX_LIST_ITEMS: usize = 200;
const MAX_CHECKS: usize = 10;
const MAX_CHECK_CHARS: usize = 500;

#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct PlanInfo {
    pub name: String,
    pub goal: String,
}

#[apply(unit_enum)]
#[derive(Default)]
pub enum NodeType {
    Module,
    #[default]
    Task,
}

#[apply(unit_enum)]
#[derive(Default)]
pub enum Status {
    #[default]
    Planned,
    /// Never stored: a planned task is shown as ready once nothing holds it back.
    Ready,
    Doing,
    Blocked,
    Done,
    Canceled,
}

impl Status {
    /// Parses user input, ignoring case and surrounding whitespace. It also accepts the spelling `cancelled`.
    pub fn parse(text: &str) -> Result<Self> {
        text.trim().to_lowercase().replace("cancelled", "canceled").parse().map_err(|_| {
            Error::invalid(ErrorCode::BadStatus, format!("{:?} is not a status", truncate_chars(text, 40)))
                .with_hint("use planned, ready, doing, blocked, done or canceled")
        })
    }
}

#[apply(wire)]
#[derive(Copy)]
pub struct Position {
    pub x: f64,
    pub y: f64,
}

#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct Node {
    /// The author's or the importer's name for it.
    pub id: NodeId,
    /// Made by the server for a task. Mandates, leases, events and the branch use this one.
    pub task_id: Option<TaskId>,
    #[serde(rename = "type")]
    pub node_type: NodeType,
    pub parent: Option<NodeId>,
    pub title: String,
    pub status: Status,
    pub deps: Vec<NodeId>,
    /// From 1, the most urgent, to 5.
    pub priority: u8,
    pub acceptance: Vec<String>,
    pub scope: Scope,
    /// The commands that the gate runs before this task lands.
    pub verify: Vec<String>,
    pub evidence: Vec<String>,
    pub note: Option<String>,
    pub pos: Option<Position>,
    /// Its position in creation order.
    pub rank: u64,
    pub by: PrincipalId,
    pub assignee: Option<PrincipalId>,
    /// Where it lands, if not on the project's base.
    pub base_branch: Option<BranchName>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub started_at: Option<Timestamp>,
    /// The commit with which the gate landed it.
    pub landed: Option<CommitId>,
    /// The principal who marked it blocked while holding its claim, and who may therefore resume it.
    pub blocked_by: Option<PrincipalId>,
    /// When unplanned work that closed without landing leaves the plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_until: Option<Timestamp>,
    /// A removed node stays in history only.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
    /// The plan's version when it last changed.
    pub version: u64,
    /// Unrecognized keys of an imported `plan.board.json`. An export writes them back.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, serde_json::Value>,
}

impl Node {
    pub fn new(node_type: NodeType, id: impl Into<NodeId>, title: impl Into<String>) -> Self {
        Self { id: id.into(), node_type, title: title.into(), priority: DEFAULT_PRIORITY, ..Self::default() }
    }

    pub fn is_task(&self) -> bool {
        self.node_type == NodeType::Task
    }

    /// Returns true for an inbox node without a scope. It is issued only to a worker that requests it by id.
    pub fn is_unsorted(&self) -> bool {
        self.scope.is_empty() && self.parent.as_deref() == Some(INBOX)
    }

    /// Returns the node's scope, or `**` if that is empty.
    pub fn get_writable_scope(&self) -> Scope {
        if self.scope.is_empty() { Scope::new_unrestricted() } else { self.scope.clone() }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status, Status::Done | Status::Canceled)
    }

    /// Returns the task's branch, or `None` if the node has no task id.
    pub fn get_branch(&self) -> Option<BranchName> {
        format!("tp/{}", self.task_id.as_ref()?).parse().ok()
    }

    /// Validates each field against its limit.
    pub fn validate_fields(&self) -> Result<()> {
        let reject = |code: ErrorCode, reason: String| {
            Err(Error::invalid(code, format!("{}: {reason}", truncate_chars(&self.id, 60))))
        };
        if !is_valid_node_id(&self.id) {
            return reject(
                ErrorCode::InvalidId,
                format!("an id is one line of 1 to {MAX_ID_CHARS} characters, other than . .. and @"),
            );
        }
        if !is_single_line(&self.title, MAX_TITLE_CHARS) {
            return reject(
                ErrorCode::InvalidTitle,
                format!("a title is one line of 1 to {MAX_TITLE_CHARS} characters"),
            );
        }
        if !(1..=5).contains(&self.priority) {
            return reject(ErrorCode::InvalidPriority, "a priority is from 1, the most urgent, to 5".into());
        }
        let acceptance_bytes = self.acceptance.iter().map(String::len).sum::<usize>();
        if acceptance_bytes.max(self.note.as_ref().map_or(0, String::len)) > MAX_TEXT_BYTES {
            return reject(
                ErrorCode::TextTooLong,
                format!("the note and the acceptance may each have {MAX_TEXT_BYTES} bytes"),
            );
        }
        if self.acceptance.len().max(self.scope.as_patterns().len()) > MAX_LIST_ITEMS {
            return reject(
                ErrorCode::ListTooLong,
                format!("acceptance and scope may each have {MAX_LIST_ITEMS} entries"),
            );
        }
        check_commands(&self.verify).or_else(|error| reject(error.code, error.message))
    }
}

pub fn check_commands(commands: &[String]) -> Result<()> {
    if commands.len() > MAX_CHECKS {
        return Err(Error::invalid(ErrorCode::TooManyVerifyCommands, format!("a task may have {MAX_CHECKS} checks")));
    }
    let is_invalid = |command: &String| {
        command.trim().is_empty() || command.contains('\0') || command.chars().count() > MAX_CHECK_CHARS
    };
    if commands.iter().any(is_invalid) {
        let message = format!("a check is a command of 1 to {MAX_CHECK_CHARS} characters");
        return Err(Error::invalid(ErrorCode::InvalidVerifyCommand, message));
    }
    Ok(())
}

/// Returns true if `text` is a valid node id. Ids appear in URL paths, where `.`, `..` and `@` are reserved.
pub fn is_valid_node_id(text: &str) -> bool {
    is_single_line(text, MAX_ID_CHARS) && text.trim() == text && !matches!(text, "." | ".." | super::OWN_TASK)
}

/// Returns true if `text` is a single non-blank line of at most `max_chars` characters.
pub fn is_single_line(text: &str, max_chars: usize) -> bool {
    !text.trim().is_empty() && text.chars().count() <= max_chars && !text.chars().any(char::is_control)
}

/// Truncates `text` to `max_chars` characters, ending in `…` if it was truncated.
pub fn truncate_chars(text: &str, max_chars: usize) -> String {
    match text.chars().nth(max_chars) {
        None => text.into(),
        Some(_) => text.chars().take(max_chars.saturating_sub(1)).chain(['…']).collect(),
    }
}
