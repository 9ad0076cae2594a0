//! In-memory metadata of every current note. It is sufficient to rank and group notes, and excludes their text.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};

use sha2::{Digest, Sha256};
use teamplane_model::id::{NoteId, TaskId};
use teamplane_model::memory::{Audience, NoteKind, Sharing};
use teamplane_model::{RepoPath, path};

use super::index::{DocumentId, Index, PartitionMask};
use super::note_record::NoteContent;
use super::terms;
use crate::ReadContext;
use crate::record::{NotePartition, NoteRecord};

/// A hash that is equal for texts that differ only in case and whitespace.
pub type TextHash = [u8; 16];

pub fn hash_text(text: &str) -> TextHash {
    Sha256::digest(terms::normalize_for_deduplication(text)).first_chunk().copied().unwrap_or_default()
}

/// Hashes a subject, which is a topic within one namespace.
pub fn hash_subject(namespace: &RepoPath, topic: &str) -> TextHash {
    hash_text(&format!("{namespace}\0{topic}"))
}

// Tags are synthetic index terms. They start with NUL, so they cannot collide with a term from a note's text.

fn format_path_tag(path: &str) -> String {
    format!("\0at {path}")
}

fn format_ancestor_tag(directory: &str) -> String {
    format!("\0under {directory}")
}

fn format_handoff_tag(task_id: &TaskId) -> String {
    format!("\0handoff {task_id}")
}

/// Returns the terms and tags under which a note is indexed.
fn collect_index_terms(kind: NoteKind, content: &NoteContent) -> Vec<String> {
    let files: Vec<String> = content.provenance.files.iter().map(RepoPath::to_lowercase).collect();
    // The topic is indexed twice to double its weight.
    let texts = [&content.topic, &content.topic, &content.text].into_iter().chain(&files);
    let mut index_terms: Vec<String> = texts.flat_map(|text| terms::tokenize_document(text)).collect();
    index_terms.extend(files.iter().map(|file| format_path_tag(file)));
    index_terms.extend(files.iter().flat_map(|file| path::iter_ancestors(file).skip(1)).map(format_ancestor_tag));
    if kind == NoteKind::Handoff {
        index_terms.extend(content.provenance.task.as_ref().map(format_handoff_tag));
    }
    index_terms
}

pub struct CatalogEntry {
    pub id: NoteId,
    pub document_id: DocumentId,
    pub partition_index: u32,
    pub kind: NoteKind,
    pub subject_hash: TextHash,
    pub text_hash: TextHash,
    /// True if an agent wrote the note and no person has accepted it.
    pub by_agent: bool,
    pub proposed: bool,
    pub sharing: Option<Sharing>,
    /// Older notes on the same subject that were resolved as not contradicting this one.
    pub compatible_notes: Box<[NoteId]>,
}

#[derive(Default)]
pub struct Catalog {
    pub index: Index,
    /// Indexed by document id. An updated note gets a new document id, and its old element becomes `None`.
    entries: Vec<Option<CatalogEntry>>,
    /// Note ids sort by creation time, so iteration is oldest first.
    document_ids: BTreeMap<NoteId, DocumentId>,
    documents_by_subject: HashMap<TextHash, Vec<DocumentId>>,
    partitions: Vec<NotePartition>,
    partition_indexes: HashMap<NotePartition, u32>,
}

impl Catalog {
    pub fn add_note(&mut self, record: &NoteRecord, content: &NoteContent) {
        let partition_index = *self.partition_indexes.entry(record.partition.clone()).or_insert_with(|| {
            self.partitions.push(record.partition.clone());
            self.partitions.len() as u32 - 1
        });
        let document_id = self.index.add_document(partition_index, collect_index_terms(record.kind, content));
        let entry = CatalogEntry {
            id: record.id.clone(),
            document_id,
            partition_index,
            kind: record.kind,
            subject_hash: hash_subject(&record.partition.namespace, &content.topic),
            text_hash: hash_text(&content.text),
            by_agent: record.by_agent && record.accepted_by.is_none(),
            proposed: record.proposed,
            sharing: record.sharing,
            compatible_notes: record.compatible_notes.clone().into(),
        };
        self.document_ids.insert(entry.id.clone(), document_id);
        self.documents_by_subject.entry(entry.subject_hash).or_default().push(document_id);
        self.entries.push(Some(entry));
    }

    pub fn remove_note(&mut self, record_key: &str) {
        let Some(document_id) = self.document_ids.remove(record_key) else { return };
        let Some(entry) = self.entries.get_mut(document_id as usize).and_then(Option::take) else { return };
        self.index.remove_document(document_id);
        self.documents_by_subject.entry(entry.subject_hash).or_default().retain(|other| *other != document_id);
    }

    /// Selects the partitions that match `filter` and that the caller may read. Every query for a caller starts here.
    pub fn select_readable_partitions(
        &self,
        view: &ReadContext,
        filter: impl Fn(&NotePartition) -> bool,
    ) -> PartitionMask {
        let reader = view.to_reader();
        let mut namespace_access = HashMap::new();
        self.select_partitions_unchecked(|partition| {
            let namespace = &partition.namespace;
            filter(partition)
                && reader.can_read(&partition.project, &partition.audience)
                && *namespace_access.entry(namespace).or_insert_with(|| view.can_read_namespace(namespace))
        })
    }

    /// Selects the partitions that match `filter` with no access check. Their notes must not be returned to a caller.
    pub fn select_partitions_unchecked<'a>(&'a self, filter: impl FnMut(&'a NotePartition) -> bool) -> PartitionMask {
        PartitionMask(self.partitions.iter().map(filter).collect())
    }

    pub fn get_partition(&self, entry: &CatalogEntry) -> Option<&NotePartition> {
        self.partitions.get(entry.partition_index as usize)
    }

    pub fn get_audience(&self, entry: &CatalogEntry) -> Option<&Audience> {
        self.get_partition(entry).map(|partition| &partition.audience)
    }

    pub fn get_entry(&self, document_id: DocumentId) -> Option<&CatalogEntry> {
        self.entries.get(document_id as usize)?.as_ref()
    }

    pub fn iter_oldest_first<'a>(&'a self, mask: &PartitionMask) -> impl DoubleEndedIterator<Item = &'a CatalogEntry> {
        let entries = self.document_ids.values().filter_map(|document_id| self.get_entry(*document_id));
        entries.filter(|entry| mask.has_partition(entry.partition_index))
    }

    fn find_by_tag<'a>(&'a self, tag: &str, mask: &PartitionMask) -> Vec<&'a CatalogEntry> {
        self.index.find_documents_with_term(tag, mask).filter_map(|document_id| self.get_entry(document_id)).collect()
    }

    pub fn find_handoffs<'a>(&'a self, task_id: &TaskId, mask: &PartitionMask) -> Vec<&'a CatalogEntry> {
        self.find_by_tag(&format_handoff_tag(task_id), mask)
    }

    /// Returns the notes that refer to `folded_path`, to one of its ancestors, or to one of its descendants.
    pub fn find_by_path<'a>(&'a self, folded_path: &str, mask: &PartitionMask) -> Vec<&'a CatalogEntry> {
        let path_tags = path::iter_ancestors(folded_path).skip(1).chain([folded_path]).map(format_path_tag);
        path_tags.chain([format_ancestor_tag(folded_path)]).flat_map(|tag| self.find_by_tag(&tag, mask)).collect()
    }

    /// Returns the notes on one subject, the most recently written or updated first.
    pub fn find_by_subject<'a>(
        &'a self,
        subject_hash: &TextHash,
        mask: &PartitionMask,
    ) -> impl Iterator<Item = &'a CatalogEntry> {
        let document_ids = self.documents_by_subject.get(subject_hash).into_iter().flatten().rev();
        let entries = document_ids.filter_map(|document_id| self.get_entry(*document_id));
        entries.filter(|entry| mask.has_partition(entry.partition_index))
    }

    pub fn list_subjects_with_multiple_notes(&self) -> impl Iterator<Item = &TextHash> {
        self.documents_by_subject.iter().filter(|(_, documents)| documents.len() > 1).map(|(subject, _)| subject)
    }
}

pub fn collect_ids<'a>(entries: impl IntoIterator<Item = &'a CatalogEntry>) -> Vec<NoteId> {
    entries.into_iter().map(|entry| entry.id.clone()).collect()
}

/// Returns the `count` greatest `items` in descending order, without sorting the remainder.
pub fn select_top<T>(mut items: Vec<T>, count: usize, compare: impl Fn(&T, &T) -> Ordering) -> Vec<T> {
    if items.len() > count {
        items.select_nth_unstable_by(count, |left, right| compare(right, left));
        items.truncate(count);
    }
    items.sort_unstable_by(|left, right| compare(right, left));
    items
}
