//! Selects and ranks the notes of a context pack.

use std::sync::Arc;

use teamplane_model::id::{NoteId, TaskId};
use teamplane_model::memory::{Audience, NoteKind};
use teamplane_model::plan::Node;

use super::catalog::{Catalog, CatalogEntry, collect_ids, select_top};
use super::index::{DocumentId, PartitionMask};
use super::terms;

const MAX_QUERY_TERMS: usize = 24;

/// The notes of one section.
#[derive(Default)]
pub struct RankedNotes {
    /// The most relevant note is first.
    pub ids: Vec<NoteId>,
    /// The number of candidates that exceeded the section's limit.
    pub excluded_count: usize,
}

pub struct NoteSelection {
    pub handoffs: RankedNotes,
    pub personal: RankedNotes,
    pub team: RankedNotes,
    pub global: RankedNotes,
}

/// The sort key of a note. Fields are compared in declaration order, and greater is more relevant.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Relevance {
    is_in_task_scope: bool,
    /// The bit pattern of the search score. Non-negative floats have the same order as their bit patterns.
    score_bits: u32,
    /// True for a convention, preference or correction that is not a pending proposal.
    is_guideline: bool,
    creation_order: usize,
}

struct Candidate<'a> {
    entry: &'a CatalogEntry,
    relevance: Relevance,
}

/// Returns a constant-time lookup of `values` by document id, which gives `T::default()` for any other document.
fn build_document_lookup<T: Copy + Default>(
    document_count: usize,
    values: impl Iterator<Item = (DocumentId, T)>,
) -> impl Fn(DocumentId) -> T {
    let mut table = vec![T::default(); document_count];
    for (document_id, value) in values {
        if let Some(element) = table.get_mut(document_id as usize) {
            *element = value;
        }
    }
    move |document_id| table.get(document_id as usize).copied().unwrap_or_default()
}

fn build_query_terms(query: &str, task: Option<&Node>) -> Vec<String> {
    let task_text = task.map(|task| format!("{} {} {}", task.title, task.acceptance.join(" "), task.scope));
    terms::tokenize_query(&format!("{query} {}", task_text.unwrap_or_default()))
        .into_iter()
        .take(MAX_QUERY_TERMS)
        .collect()
}

fn rank_candidates(candidates: Vec<Candidate>, limit: usize) -> RankedNotes {
    let excluded_count = candidates.len().saturating_sub(limit);
    let top_candidates = select_top(candidates, limit, |left, right| left.relevance.cmp(&right.relevance));
    RankedNotes { ids: collect_ids(top_candidates.iter().map(|candidate| candidate.entry)), excluded_count }
}

/// Selects up to `limit` notes per section from `mask`. The hand-offs are those of `task`, then of its `predecessors`.
pub fn select_notes(
    catalog: &Catalog,
    mask: &PartitionMask,
    task: Option<&Node>,
    predecessors: &[Arc<Node>],
    query: &str,
    limit: usize,
) -> NoteSelection {
    let find_newest_handoffs = |task_id: &TaskId| {
        select_top(catalog.find_handoffs(task_id, mask), limit, |left, right| left.id.cmp(&right.id))
    };
    let tasks = task.into_iter().chain(predecessors.iter().map(|task| &**task));
    let handoffs: Vec<&CatalogEntry> =
        tasks.filter_map(|task| task.task_id.as_ref()).flat_map(find_newest_handoffs).take(limit).collect();

    let document_count = catalog.index.count_document_ids();
    let scores = catalog.index.score_documents(&build_query_terms(query, task), mask).into_iter();
    let get_score_bits = build_document_lookup(document_count, scores.map(|(id, score)| (id, score.to_bits())));
    let entries_in_scope = task.iter().flat_map(|task| task.scope.as_patterns()).flat_map(|pattern| {
        let literal_prefix: Vec<&str> =
            pattern.as_str().split('/').take_while(|segment| !segment.contains('*')).collect();
        catalog.find_by_path(&literal_prefix.join("/").to_lowercase(), mask)
    });
    let is_in_scope = build_document_lookup(document_count, entries_in_scope.map(|entry| (entry.document_id, true)));
    let is_handoff = build_document_lookup(document_count, handoffs.iter().map(|entry| (entry.document_id, true)));

    let mut personal = Vec::new();
    let mut team = Vec::new();
    let mut global = Vec::new();
    let remaining_entries = catalog.iter_oldest_first(mask).filter(|entry| !is_handoff(entry.document_id));
    for (creation_order, entry) in remaining_entries.enumerate() {
        let has_guideline_kind =
            matches!(entry.kind, NoteKind::Convention | NoteKind::Preference | NoteKind::Correction);
        let relevance = Relevance {
            is_in_task_scope: is_in_scope(entry.document_id),
            score_bits: get_score_bits(entry.document_id),
            is_guideline: has_guideline_kind && !entry.proposed,
            creation_order,
        };
        let candidates = match catalog.get_audience(entry) {
            Some(Audience::Private { .. } | Audience::Personal { .. }) => &mut personal,
            Some(Audience::Global) => &mut global,
            _ => &mut team,
        };
        candidates.push(Candidate { entry, relevance });
    }
    NoteSelection {
        handoffs: RankedNotes { ids: collect_ids(handoffs.iter().copied()), excluded_count: 0 },
        personal: rank_candidates(personal, limit),
        team: rank_candidates(team, limit),
        global: rank_candidates(global, limit),
    }
}
