//! Encryption and conversion of a stored note. Its access metadata is plaintext, and its content is encrypted.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use teamplane_model::id::{CommitId, NoteId};
use teamplane_model::memory::{Audience, Note, NoteKind, Provenance};
use teamplane_model::{Error, ErrorCode, Result};

use crate::ReadContext;
use crate::keys::Keys;
use crate::record::{NotePartition, NoteRecord};

/// The encrypted part of a note. Its field names are part of the storage format.
#[derive(Clone, Serialize, Deserialize)]
pub struct NoteContent {
    pub topic: String,
    pub text: String,
    pub provenance: Provenance,
    /// The tip of the base branch when the note was written, if the note refers to files.
    pub commit: Option<CommitId>,
}

impl NoteRecord {
    /// Creates a note owned by the caller. A shared convention written by an agent is only a proposal.
    pub(super) fn new(
        view: &ReadContext,
        id: NoteId,
        kind: NoteKind,
        partition: NotePartition,
        content: &NoteContent,
    ) -> Result<Self> {
        let by_agent = view.is_acting_as_agent();
        let is_agent_convention = by_agent && kind == NoteKind::Convention && partition.audience.is_shared();
        let mut record = Self {
            id,
            kind,
            owner: view.caller.get_id().clone(),
            by_agent,
            created_at: view.now,
            supersedes: None,
            superseded_by: None,
            proposed: partition.audience == Audience::Proposed || is_agent_convention,
            accepted_by: None,
            sharing: None,
            compatible_notes: Vec::new(),
            ciphertext: None,
            partition,
        };
        record.encrypt_content(&view.engine.load_keys(), content)?;
        Ok(record)
    }

    /// Returns the AEAD associated data, which is part of the storage format. It binds the content to its partition
    /// and author, so editing the database row cannot widen access.
    fn build_associated_data(&self) -> Result<String> {
        Ok(serde_json::to_string(&(&self.id, &self.partition, &self.owner, self.by_agent))?)
    }

    pub(super) fn encrypt_content(&mut self, keys: &Keys, content: &NoteContent) -> Result<()> {
        self.ciphertext = Some(keys.encrypt(&self.build_associated_data()?, &serde_json::to_string(content)?)?);
        Ok(())
    }

    pub(super) fn decrypt_content(&self, keys: &Keys) -> Result<NoteContent> {
        let ciphertext = self.ciphertext.as_ref().ok_or_else(|| build_not_found_error(&self.id))?;
        let plaintext =
            keys.decrypt(&self.build_associated_data()?, ciphertext).ok_or_else(|| build_corruption_error(&self.id))?;
        Ok(serde_json::from_str(&plaintext)?)
    }

    /// Returns true if the note is neither superseded nor erased.
    pub(super) fn is_current(&self) -> bool {
        self.ciphertext.is_some() && self.superseded_by.is_none()
    }

    pub(super) fn is_readable(&self, view: &ReadContext) -> bool {
        self.ciphertext.is_some()
            && view.to_reader().can_read(&self.partition.project, &self.partition.audience)
            && view.can_read_namespace(&self.partition.namespace)
    }

    pub(super) fn to_note(&self, view: &ReadContext, content: NoteContent) -> Note {
        Note {
            id: self.id.clone(),
            owner: self.owner.clone(),
            author: view.build_author(&self.owner, self.by_agent),
            kind: self.kind,
            topic: content.topic,
            namespace: self.partition.namespace.to_string(),
            text: content.text,
            visibility: self.partition.audience.to_visibility(),
            provenance: content.provenance,
            created_at: self.created_at,
            supersedes: self.supersedes.clone(),
            superseded_by: self.superseded_by.clone(),
            accepted_by: self.accepted_by.as_ref().map(|person| view.get_display_name(person).into()),
            proposed: self.proposed,
            sharing: self.sharing,
            possibly_stale: false,
        }
    }

    /// Returns the data of an audit event about this note, merged with `extra_fields`. Events cannot be erased, so the
    /// data omits the topic and text, and also the namespace if the note is not shared.
    pub(super) fn build_event_data(&self, extra_fields: Value) -> Value {
        let NotePartition { audience, namespace, .. } = &self.partition;
        let mut data = json!({
            "id": self.id,
            "owner": self.owner,
            "kind": self.kind,
            "visibility": audience.to_visibility(),
            "audience": audience,
            "namespace": audience.is_shared().then_some(namespace),
            "createdAt": self.created_at,
            "supersedes": self.supersedes,
        });
        if let (Some(fields), Value::Object(extra_fields)) = (data.as_object_mut(), extra_fields) {
            fields.extend(extra_fields);
        }
        data
    }
}

/// Returns the error for a missing note. An unreadable note gets the same error, so that its existence is not revealed.
pub fn build_not_found_error(id: &NoteId) -> Error {
    Error::not_found(ErrorCode::NoteNotFound, id).with_hint("search the memory to list the notes that you may read")
}

/// Returns the error for a note or page, identified by `label`, whose ciphertext fails authentication.
pub fn build_corruption_error(label: &str) -> Error {
    Error::conflict(ErrorCode::MemoryCorrupt, format!("{label} was modified in the database and cannot be decrypted"))
        .with_hint("restore a backup, or remove it and write it again")
}
