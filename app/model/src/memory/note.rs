//! Notes, and the operations that write, find and retire them.

use macro_rules_attribute::apply;

use super::Visibility;
use crate::id::{EventId, NoteId, PrincipalId, TaskId};
use crate::operation::Done;
use crate::{Error, ErrorCode, RepoPath, Result, Spec, Timestamp};

#[apply(unit_enum)]
#[derive(Default)]
pub enum NoteKind {
    #[default]
    Decision,
    Convention,
    Pitfall,
    Spec,
    Handoff,
    Preference,
    Correction,
}

impl NoteKind {
    /// Parses user input, ignoring case and surrounding whitespace. The error does not quote `text`, which has not
    /// been scanned for secrets.
    pub fn parse(text: &str) -> Result<Self> {
        text.trim().to_lowercase().parse().map_err(|_| {
            Error::invalid(ErrorCode::InvalidMemoryKind, "invalid `kind`: not a note kind")
                .with_hint("use decision, convention, pitfall, spec, handoff, preference or correction")
        })
    }

    pub fn get_default_visibility(self) -> Visibility {
        match self {
            Self::Preference | Self::Correction => Visibility::Personal,
            _ => Visibility::Team,
        }
    }
}

/// Who wrote something.
#[apply(wire)]
pub struct Author {
    pub name: String,
    /// True unless a person wrote it with their own credential.
    pub agent: bool,
}

#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct Provenance {
    /// The task in which it was learned. It defaults to the mandate's.
    pub task: Option<TaskId>,
    /// The files and directories that it concerns.
    pub files: Vec<RepoPath>,
    /// The ids of events that it rests on.
    pub events: Vec<EventId>,
    /// What wrote it, such as `api`, `cli` or `mcp`.
    pub source: Option<String>,
}

/// Where a personal note stands on being shared with the team.
#[apply(unit_enum)]
pub enum Sharing {
    Asked,
    Agreed,
    Declined,
}

#[apply(wire)]
pub struct Note {
    pub id: NoteId,
    /// The id of the principal who wrote it.
    pub owner: PrincipalId,
    pub author: Author,
    pub kind: NoteKind,
    pub topic: String,
    pub namespace: String,
    pub text: String,
    pub visibility: Visibility,
    pub provenance: Provenance,
    pub created_at: Timestamp,
    pub supersedes: Option<NoteId>,
    pub superseded_by: Option<NoteId>,
    /// The name of the person who accepted it.
    pub accepted_by: Option<String>,
    /// It would be a rule, and waits for a person to accept it.
    pub proposed: bool,
    pub sharing: Option<Sharing>,
    /// Its files have changed a lot since it was written.
    pub possibly_stale: bool,
}

/// Saves something that was learned, for later runs and for teammates.
#[apply(wire)]
#[derive(Default)]
pub struct PutNote {
    /// decision (the default), convention, pitfall, spec, handoff, preference or correction.
    pub kind: Option<String>,
    /// A short name for the subject. Notes that differ on one topic are listed as a conflict.
    #[serde(default)]
    pub topic: String,
    /// At most 4,096 bytes. Secrets are refused.
    #[serde(default)]
    pub text: String,
    /// private, personal, role:<role>, team or global. Preferences and corrections default to personal, the rest to team.
    pub visibility: Option<String>,
    /// Defaults to team. Namespaces nest like directories.
    pub namespace: Option<String>,
    pub provenance: Option<Provenance>,
    /// The id of the note that this one replaces.
    pub supersedes: Option<NoteId>,
}

operation!(PutNote => Note, Spec::new_post("memory.put", "/v1/memory").with_created_status().allow_task_tokens());

/// Reads one note, even a replaced one.
#[apply(wire)]
pub struct GetNote {
    pub id: NoteId,
}

operation!(GetNote => Note, Spec::new_get("memory.get", "/v1/memory/{id}").allow_task_tokens());

/// Finds the notes that the caller may read, best first. With no query, the newest come first.
#[apply(wire)]
#[derive(Default)]
pub struct SearchNotes {
    /// Plain words. No character has a special meaning.
    #[serde(alias = "query")]
    pub q: Option<String>,
    pub kind: Option<NoteKind>,
    /// Only this namespace and those below it.
    pub namespace: Option<String>,
    /// From 1 to 100; 20 unless given.
    pub limit: Option<u32>,
    /// How many results to skip.
    pub offset: Option<u32>,
}

#[apply(wire)]
pub struct Found {
    #[serde(flatten)]
    pub note: Note,
    pub score: f64,
    /// Why it was found, in words.
    pub why: String,
}

#[apply(wire)]
pub struct SearchResults {
    pub results: Vec<Found>,
    /// How many notes matched, before `limit` and `offset` were applied.
    pub total: usize,
    /// Why nothing was found, if policy or the mandate keeps the caller from the namespace.
    pub hint: Option<String>,
}

operation!(SearchNotes => SearchResults, Spec::new_get("memory.search", "/v1/memory/search").allow_task_tokens());

/// Permanently erases a note's topic, text and provenance. The log stays valid.
#[apply(wire)]
pub struct ForgetNote {
    pub id: NoteId,
}

operation!(ForgetNote => Done, Spec::new_delete("memory.forget", "/v1/memory/{id}"));

/// Accepts a proposed note as a rule. A global one needs the team owner.
#[apply(wire)]
pub struct AcceptNote {
    pub id: NoteId,
}

operation!(AcceptNote => Note, Spec::new_post("memory.accept", "/v1/memory/{id}/accept"));

/// Two notes that say different things on one topic.
#[apply(wire)]
pub struct Conflict {
    pub topic: String,
    /// The older note's id.
    pub left: NoteId,
    /// The newest note's id.
    pub right: NoteId,
    pub at: Timestamp,
}

/// Lists the open contradictions of which the caller may read both sides, newest first.
#[apply(wire)]
#[derive(Default)]
pub struct ListConflicts {
    pub limit: Option<u32>,
    /// How many conflicts to skip.
    pub offset: Option<u32>,
}

#[apply(wire)]
pub struct Conflicts {
    pub conflicts: Vec<Conflict>,
    pub total: usize,
}

operation!(ListConflicts => Conflicts, Spec::new_get("memory.conflicts", "/v1/memory/conflicts").allow_task_tokens());

/// Settles a contradiction: one note replaces the other, or both stand.
#[apply(wire)]
pub struct ResolveConflict {
    pub left: NoteId,
    pub right: NoteId,
    /// The id of the note that stays. Leave it out if both are right.
    pub keep: Option<NoteId>,
}

operation!(ResolveConflict => Done, Spec::new_post("memory.resolve", "/v1/memory/conflicts/resolve"));
