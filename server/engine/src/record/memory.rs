//! Notes, brain pages and consolidation runs as records. Their content is encrypted.

use serde::{Deserialize, Serialize};
use teamplane_model::id::{ConsolidationId, NoteId, PrincipalId, ProjectName};
use teamplane_model::memory::{Audience, NoteKind, Part, Sharing};
use teamplane_model::{RepoPath, Timestamp};

use super::{Record, RecordScope};

/// The unit of access control for notes: a reader of one note in a partition may read all of them.
///
/// The serialized field names are part of the AEAD associated data. Changing one makes every note undecryptable.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NotePartition {
    pub project: ProjectName,
    pub audience: Audience,
    pub namespace: RepoPath,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NoteRecord {
    pub(crate) id: NoteId,
    #[serde(rename = "shelf")]
    pub(crate) partition: NotePartition,
    pub(crate) kind: NoteKind,
    pub(crate) owner: PrincipalId,
    pub(crate) by_agent: bool,
    pub(crate) created_at: Timestamp,
    pub(crate) supersedes: Option<NoteId>,
    pub(crate) superseded_by: Option<NoteId>,
    pub(crate) proposed: bool,
    pub(crate) accepted_by: Option<PrincipalId>,
    pub(crate) sharing: Option<Sharing>,
    /// Older notes on the same topic that someone has marked as not contradicting this one.
    #[serde(rename = "standsBeside")]
    pub(crate) compatible_notes: Vec<NoteId>,
    /// The encrypted content, or `None` once the note is erased.
    #[serde(rename = "sealed")]
    pub(crate) ciphertext: Option<String>,
}

/// Notes have team scope, because every project reads an accepted note.
impl Record for NoteRecord {
    const SCOPE: RecordScope = RecordScope::Team;
    const EXTERNALLY_INDEXED: bool = true;

    fn get_id(&self) -> &str {
        &self.id
    }
}

/// The identity of a page, including its audience.
///
/// The serialized field names are hashed into the page id, so they must not change.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PageKey {
    /// Empty for a page that every project reads.
    pub(crate) project: ProjectName,
    pub part: Part,
    pub name: String,
    pub(crate) audience: Audience,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PageRecord {
    pub(crate) id: String,
    #[serde(rename = "address")]
    pub(crate) key: PageKey,
    /// The agent whose working note this page was before its import. That agent may also read the page.
    pub(crate) imported_for: Option<PrincipalId>,
    pub(crate) writer: PrincipalId,
    pub(crate) by_agent: bool,
    pub(crate) version: u64,
    pub(crate) updated_at: Timestamp,
    /// The encrypted text, or `None` once the page is removed.
    #[serde(rename = "sealed")]
    pub(crate) ciphertext: Option<String>,
}

/// Indexed by `<project>/<part>` and by last writer.
impl Record for PageRecord {
    const SCOPE: RecordScope = RecordScope::Team;

    fn get_id(&self) -> &str {
        &self.id
    }

    fn is_live(&self) -> bool {
        self.ciphertext.is_some()
    }

    fn list_index_keys(&self) -> Vec<String> {
        vec![format!("{}/{}", self.key.project, self.key.part), String::from(&self.writer)]
    }
}

/// The changes of one consolidation run, stored so that the run can be undone.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ConsolidationRecord {
    pub(crate) id: ConsolidationId,
    /// Each duplicate, with the note that it was merged into.
    pub(crate) merged: Vec<(NoteId, NoteId)>,
    /// The notes for which the run requested sharing.
    #[serde(rename = "asked")]
    pub(crate) sharing_requested: Vec<NoteId>,
    /// The notes that the run created as proposals.
    pub(crate) proposed: Vec<NoteId>,
    pub(crate) undone: bool,
}

impl Record for ConsolidationRecord {
    fn get_id(&self) -> &str {
        &self.id
    }

    fn is_live(&self) -> bool {
        false
    }
}
