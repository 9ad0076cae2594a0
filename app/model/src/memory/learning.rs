//! Consolidation and sharing, which promote personal notes to team conventions and rules.

use macro_rules_attribute::apply;

use super::Note;
use crate::id::{ConsolidationId, NoteId};
use crate::operation::{Access, Done};
use crate::{Spec, Timestamp};

/// Lists what waits for the caller: proposed rules, and their own notes that they are asked to share.
#[apply(wire)]
#[derive(Default)]
pub struct ListProposals {}

#[apply(wire)]
pub struct Proposals {
    pub to_accept: Vec<Note>,
    pub to_share: Vec<Note>,
}

operation!(ListProposals => Proposals, Spec::new_get("memory.proposals", "/v1/memory/proposals"));

/// Says whether one's personal note may become a convention once somebody else has recorded the same.
#[apply(wire)]
pub struct ShareNote {
    pub id: NoteId,
    pub agree: bool,
}

operation!(ShareNote => Note, Spec::new_post("memory.share", "/v1/memory/{id}/share"));

/// Merges duplicates, and proposes what several people or projects recorded. It never reads private notes.
#[apply(wire)]
#[derive(Default)]
pub struct Consolidate {
    /// Report what would change, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

#[apply(wire)]
pub struct Merge {
    pub topic: String,
    pub kept: NoteId,
    pub duplicates: Vec<NoteId>,
}

#[apply(wire)]
pub struct Promotion {
    /// The proposed note. A dry run makes none.
    pub id: Option<NoteId>,
    pub topic: String,
    pub text: String,
    /// How many people, or projects, recorded it.
    pub sources: usize,
}

/// It names only notes that the caller may read.
#[apply(wire)]
pub struct Consolidation {
    /// What `memory.undo` takes. A dry run has none.
    pub id: Option<ConsolidationId>,
    pub at: Timestamp,
    pub merged: Vec<Merge>,
    pub conventions: Vec<Promotion>,
    pub rules: Vec<Promotion>,
}

operation!(Consolidate => Consolidation, Spec::new_post("memory.consolidate", "/v1/memory/consolidate").access(Access::Owner));

/// Undoes a consolidation: merged notes are restored, and its proposals are withdrawn.
#[apply(wire)]
pub struct UndoConsolidation {
    pub id: ConsolidationId,
}

operation!(UndoConsolidation => Done, Spec::new_post("memory.undo", "/v1/memory/consolidations/{id}/undo").access(Access::Owner));

/// Pages through the team's and the global notes, oldest first, for an outside trainer.
#[apply(wire)]
#[derive(Default)]
pub struct ExportDataset {
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[apply(wire)]
pub struct Dataset {
    pub notes: Vec<Note>,
    pub next: Option<String>,
}

operation!(ExportDataset => Dataset, Spec::new_get("memory.dataset", "/v1/memory/dataset").access(Access::Owner));
