//! The operations that the write guard calls before an agent's tool call runs.

use macro_rules_attribute::apply;

use crate::id::TaskId;
use crate::operation::Done;
use crate::{RepoPath, Spec, Timestamp};

/// A program in which a coding agent runs.
#[apply(unit_enum)]
pub enum Host {
    Claude,
    Codex,
    Gemini,
    Cursor,
    Opencode,
    Dsh,
    Openclaw,
}

impl Host {
    pub const ALL: [Self; 7] =
        [Self::Claude, Self::Codex, Self::Gemini, Self::Cursor, Self::Opencode, Self::Dsh, Self::Openclaw];

    pub fn get_display_name(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::Cursor => "Cursor",
            Self::Opencode => "OpenCode",
            Self::Dsh => "DeepSeek Harness",
            Self::Openclaw => "OpenClaw",
        }
    }
}

/// The maximum size of a file whose text is sent. A larger file is checked by path only.
pub const MAX_TEXT_BYTES: usize = 512 << 10;

/// Decides all the writes of one tool call, and leases them all or none.
#[apply(wire)]
pub struct CheckWrites {
    /// The root of the checkout that the agent works in.
    pub checkout: String,
    /// The task whose worktree that checkout is.
    pub checkout_task: Option<TaskId>,
    /// Refuse a worker that has no claim, instead of opening unplanned work for it.
    #[serde(default)]
    pub strict: bool,
    pub writes: Vec<FileWrite>,
}

operation!(CheckWrites => FileNotes, Spec::new_post("guard.check", "/v1/guard/check").allow_task_tokens().with_max_body_mib(16));

#[apply(wire)]
pub struct FileWrite {
    /// The root of the checkout that the path lies in.
    pub checkout: String,
    pub path: RepoPath,
    /// Whether the call changes everything below the path.
    #[serde(default)]
    pub folder: bool,
    /// Whether git ignores the path.
    #[serde(default)]
    pub ignored: bool,
    /// The size that the file would have, if the call shows it.
    pub bytes: Option<usize>,
    /// Absent for a new or ignored file, a deletion, a move, or an edit whose result the call does not show.
    pub text: Option<Revision>,
}

/// A file as it is on disk, and as the call would leave it.
#[apply(wire)]
pub struct Revision {
    pub before: String,
    pub after: String,
}

#[apply(wire)]
#[derive(Default)]
pub struct FileNotes {
    pub notes: Vec<FileNote>,
}

#[apply(wire)]
pub struct FileNote {
    pub id: String,
    pub text: String,
}

/// Gives the notes about files that an agent has opened.
#[apply(wire)]
pub struct TouchFiles {
    pub paths: Vec<RepoPath>,
}

operation!(TouchFiles => FileNotes, Spec::new_post("guard.touch", "/v1/guard/touch").allow_task_tokens());

/// Renews the worker's claim, as any call does, and has no other effect.
#[apply(wire)]
pub struct KeepAlive {}

operation!(KeepAlive => Done, Spec::new_post("guard.keep_alive", "/v1/guard/keep-alive").allow_task_tokens());

/// Logs what a guard decided on its own machine.
#[apply(wire)]
#[derive(Default)]
pub struct ReportGuard {
    /// Why the guard denied access to Teamplane's own files, or to a command that is reserved for people.
    pub refused: Option<String>,
    pub switched_off: Option<OffPeriod>,
}

operation!(ReportGuard => Done, Spec::new_post("guard.report", "/v1/guard/reports").allow_task_tokens());

/// A period during which a person disabled the guard in a checkout.
#[apply(wire)]
pub struct OffPeriod {
    pub from: Timestamp,
    pub until: Timestamp,
    pub reason: Option<String>,
}
