//! Conflicts between notes. They are derived from the current notes, so each is listed until it is resolved.

use std::collections::HashSet;

use serde_json::json;
use teamplane_model::id::NoteId;
use teamplane_model::memory::*;
use teamplane_model::operation::{DONE, Done, clamp_page_size};
use teamplane_model::{Error, ErrorCode, EventType, Result};

use super::access::build_write_request;
use super::catalog::{CatalogEntry, collect_ids, hash_subject, hash_text, select_top};
use super::note_record::NoteContent;
use super::note_store::{LoadedNotes, load_catalog, update_notes};
use super::notes::{require_authority_over_note, supersede_note};
use crate::RequestContext;
use crate::record::NotePartition;

struct ConflictingPair<'a> {
    older: &'a CatalogEntry,
    newer: &'a CatalogEntry,
}

/// Returns false for hand-offs, which report on different work and therefore never conflict.
fn can_conflict(kind: NoteKind) -> bool {
    kind != NoteKind::Handoff
}

/// Pairs each note of one subject with the newest note that it conflicts with, so n notes yield fewer than n pairs.
fn find_conflicting_pairs<'a>(entries: impl Iterator<Item = &'a CatalogEntry>) -> Vec<ConflictingPair<'a>> {
    let mut newest_first = Vec::from_iter(entries);
    newest_first.sort_unstable_by(|left, right| right.id.cmp(&left.id));
    let mut seen_texts = HashSet::new();
    newest_first.retain(|entry| can_conflict(entry.kind) && seen_texts.insert(entry.text_hash));
    let pairs = newest_first.iter().enumerate().filter_map(|(index, older)| {
        let newer = newest_first.iter().take(index).find(|newer| !newer.compatible_notes.contains(&older.id))?;
        Some(ConflictingPair { older, newer })
    });
    pairs.collect()
}

/// Finds a note other than `superseded_id` that conflicts with the new note `content`. Only `partition` is searched,
/// so both notes have the same readers.
pub async fn find_conflicting_note(
    call: &RequestContext,
    partition: &NotePartition,
    kind: NoteKind,
    content: &NoteContent,
    superseded_id: Option<&NoteId>,
) -> Result<Option<NoteId>> {
    let catalog = load_catalog(&call.engine).await?;
    let mask = catalog.select_readable_partitions(&call.read_snapshot()?, |candidate| candidate == partition);
    let text_hash = hash_text(&content.text);
    let subject_hash = hash_subject(&partition.namespace, &content.topic);
    let conflicting_entry = catalog.find_by_subject(&subject_hash, &mask).find(|entry| {
        can_conflict(kind)
            && can_conflict(entry.kind)
            && entry.text_hash != text_hash
            && Some(&entry.id) != superseded_id
    });
    Ok(conflicting_entry.map(|entry| entry.id.clone()))
}

pub async fn list_conflicts(call: RequestContext, ListConflicts { limit, offset }: ListConflicts) -> Result<Conflicts> {
    let offset = offset.unwrap_or(0) as usize;
    let catalog = load_catalog(&call.engine).await?;
    let mask = catalog.select_readable_partitions(&call.read_snapshot()?, |_| true);
    let pairs: Vec<ConflictingPair> = catalog
        .list_subjects_with_multiple_notes()
        .flat_map(|subject_hash| find_conflicting_pairs(catalog.find_by_subject(subject_hash, &mask)))
        .collect();
    let total = pairs.len();
    let newest_pairs = select_top(pairs, offset.saturating_add(clamp_page_size(limit)), |left, right| {
        (&left.newer.id, &left.older.id).cmp(&(&right.newer.id, &right.older.id))
    });
    let older_ids = collect_ids(newest_pairs.iter().skip(offset).map(|pair| pair.older));
    let newer_ids = collect_ids(newest_pairs.iter().skip(offset).map(|pair| pair.newer));
    drop(catalog);

    let loaded = LoadedNotes::load_by_ids(&call, &newer_ids).await?;
    let keys = call.engine.load_keys();
    let conflicts = older_ids.into_iter().zip(newer_ids).filter_map(|(left, right)| {
        let newer = loaded.records.get(&right)?;
        Some(Conflict { topic: newer.decrypt_content(&keys).ok()?.topic, at: newer.created_at, left, right })
    });
    Ok(Conflicts { conflicts: conflicts.collect(), total })
}

pub async fn resolve_conflict(
    call: RequestContext,
    ResolveConflict { left, right, keep }: ResolveConflict,
) -> Result<Done> {
    let mut ids = [left, right];
    ids.sort();
    update_notes(&call, ids.to_vec(), move |tx, loaded| {
        let [older_id, newer_id] = &ids;
        let older = loaded.get_readable_record(tx, older_id)?;
        let mut newer = loaded.get_readable_record(tx, newer_id)?;
        let keys = tx.engine.load_keys();
        let older_subject = hash_subject(&older.partition.namespace, &older.decrypt_content(&keys)?.topic);
        let newer_subject = hash_subject(&newer.partition.namespace, &newer.decrypt_content(&keys)?.topic);
        if older_subject != newer_subject || older_id == newer_id || !older.is_current() || !newer.is_current() {
            let message = format!("{older_id} and {newer_id} are not two current notes on the same topic");
            return Err(
                Error::conflict(ErrorCode::NoConflict, message).with_hint("list the conflicts to see the open ones")
            );
        }
        tx.authorize_request(&build_write_request(&newer.partition.namespace))?;
        // The event gets the narrower audience, so that only readers of both notes see it.
        let narrower =
            if newer.partition.audience.includes_audience(&older.partition.audience) { &older } else { &newer };
        let data = narrower.build_event_data(json!({ "stays": keep.as_ref().is_none_or(|id| *id == narrower.id) }));
        match &keep {
            Some(id) if id == newer_id => supersede_note(tx, older, &newer)?,
            Some(id) if id == older_id => supersede_note(tx, newer, &older)?,
            Some(_) => {
                let message = format!("invalid `keep`: expected {older_id} or {newer_id}");
                return Err(Error::invalid(ErrorCode::InvalidInput, message));
            }
            None => {
                require_authority_over_note(tx, narrower)?;
                if !newer.compatible_notes.contains(older_id) {
                    newer.compatible_notes.push(older.id);
                }
                tx.put_record(newer);
            }
        }
        tx.emit_event(EventType::MemoryResolved, data)?;
        Ok(DONE)
    })
    .await
}
