//! Searches and lists notes. Notes that the caller may not read are excluded before ranking, paging and counting.

use std::collections::HashMap;

use teamplane_model::id::NoteId;
use teamplane_model::memory::*;
use teamplane_model::operation::clamp_page_size;
use teamplane_model::policy::Effect;
use teamplane_model::{Result, path};

use super::access::{TEAM_NAMESPACE, build_read_request};
use super::catalog::{Catalog, CatalogEntry, collect_ids, select_top};
use super::index::{Index, PartitionMask};
use super::note_input::parse_namespace;
use super::note_store::{load_catalog, read_notes};
use super::notes::can_accept_proposal;
use super::terms;
use crate::RequestContext;

/// Terms beyond this count are ignored.
const MAX_QUERY_TERMS: usize = 64;
const DEFAULT_RESULT_LIMIT: u32 = 20;
const MAX_RESULT_LIMIT: u32 = 100;

struct ScoredEntry<'a> {
    entry: &'a CatalogEntry,
    score: f32,
}

struct Relevance {
    /// Rounded to four decimal places.
    score: f64,
    explanation: String,
}

pub async fn search_notes(call: RequestContext, input: SearchNotes) -> Result<SearchResults> {
    let view = call.read_snapshot()?;
    let limit = input.limit.unwrap_or(DEFAULT_RESULT_LIMIT).clamp(1, MAX_RESULT_LIMIT) as usize;
    let offset = input.offset.unwrap_or(0) as usize;
    let namespace = input.namespace.as_deref().map(parse_namespace).transpose()?;
    let query = input.q.filter(|query| !query.trim().is_empty());
    let query_terms =
        query.map(|query| terms::tokenize_query(&query).into_iter().take(MAX_QUERY_TERMS).collect::<Vec<_>>());

    let catalog = load_catalog(&call.engine).await?;
    let namespace_prefix = namespace.as_ref().map_or("", |namespace| namespace.as_str());
    let mask = catalog.select_readable_partitions(&view, |partition| {
        path::contains_path(namespace_prefix, partition.namespace.as_str())
    });
    let mut matches = find_matches(&catalog, query_terms.as_deref(), &mask);
    matches.retain(|scored| input.kind.is_none_or(|kind| kind == scored.entry.kind));
    let total = matches.len();
    let top_matches = select_top(matches, offset.saturating_add(limit), |left, right| {
        left.score.total_cmp(&right.score).then_with(|| left.entry.id.cmp(&right.entry.id))
    });
    let mut page_ids = Vec::new();
    let mut relevance_by_id: HashMap<NoteId, Relevance> = HashMap::new();
    for ScoredEntry { entry, score } in top_matches.into_iter().skip(offset) {
        let score = (f64::from(score) * 1e4).round() / 1e4;
        let explanation = explain_match(&catalog.index, query_terms.as_deref(), entry);
        page_ids.push(entry.id.clone());
        relevance_by_id.insert(entry.id.clone(), Relevance { score, explanation });
    }
    drop(catalog);

    let to_result = |note: Note| {
        let relevance = relevance_by_id.remove(&note.id)?;
        Some(Found { note, score: relevance.score, why: relevance.explanation })
    };
    let results = read_notes(&call, &page_ids).await?.into_iter().filter_map(to_result).collect();
    let access = view.evaluate_request(&build_read_request(namespace.as_ref().unwrap_or(&TEAM_NAMESPACE)))?;
    let hint = if total == 0 && access.decision != Effect::Allow { Some(access.reason) } else { None };
    Ok(SearchResults { results, total, hint })
}

/// Returns the entries that match `query_terms`. With no query, every entry in `mask` matches with a score of 0.
fn find_matches<'a>(
    catalog: &'a Catalog,
    query_terms: Option<&[String]>,
    mask: &PartitionMask,
) -> Vec<ScoredEntry<'a>> {
    let Some(query_terms) = query_terms else {
        return catalog.iter_oldest_first(mask).map(|entry| ScoredEntry { entry, score: 0.0 }).collect();
    };
    let scores = catalog.index.score_documents(query_terms, mask).into_iter();
    scores
        .filter_map(|(document_id, score)| Some(ScoredEntry { entry: catalog.get_entry(document_id)?, score }))
        .collect()
}

fn explain_match(index: &Index, query_terms: Option<&[String]>, entry: &CatalogEntry) -> String {
    let Some(query_terms) = query_terms else { return "newest first".into() };
    let matched_terms: Vec<&str> =
        query_terms.iter().map(String::as_str).filter(|term| index.has_term(entry.document_id, term)).collect();
    if matched_terms.is_empty() {
        "matches the start of a word".into()
    } else {
        format!("matches {}", matched_terms.join(", "))
    }
}

pub async fn list_proposals(call: RequestContext, _: ListProposals) -> Result<Proposals> {
    let view = call.read_snapshot()?;
    let catalog = load_catalog(&call.engine).await?;
    let reviewer_mask =
        catalog.select_readable_partitions(&view, |partition| can_accept_proposal(&view, &partition.audience));
    let personal_mask = catalog.select_readable_partitions(&view, |partition| {
        view.caller.is_person() && partition.audience.to_visibility() == Visibility::Personal
    });
    let limit = clamp_page_size(None);
    let to_accept = collect_ids(catalog.iter_oldest_first(&reviewer_mask).filter(|entry| entry.proposed).take(limit));
    let to_share = collect_ids(
        catalog.iter_oldest_first(&personal_mask).filter(|entry| entry.sharing == Some(Sharing::Asked)).take(limit),
    );
    drop(catalog);
    Ok(Proposals { to_accept: read_notes(&call, &to_accept).await?, to_share: read_notes(&call, &to_share).await? })
}

pub async fn export_dataset(call: RequestContext, ExportDataset { limit, cursor }: ExportDataset) -> Result<Dataset> {
    let limit = clamp_page_size(limit);
    let catalog = load_catalog(&call.engine).await?;
    let mask = catalog.select_readable_partitions(&call.read_snapshot()?, |partition| {
        matches!(partition.audience, Audience::Team | Audience::Global)
    });
    let is_remaining = |entry: &&CatalogEntry| !entry.proposed && Some(entry.id.as_str()) > cursor.as_deref();
    let page_ids = collect_ids(catalog.iter_oldest_first(&mask).filter(is_remaining).take(limit));
    drop(catalog);
    let next = if page_ids.len() == limit { page_ids.last().map(String::from) } else { None };
    Ok(Dataset { notes: read_notes(&call, &page_ids).await?, next })
}
