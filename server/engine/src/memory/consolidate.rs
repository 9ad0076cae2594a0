//! Merges duplicate notes, and promotes notes that several people or projects recorded. Private notes are excluded.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use teamplane_model::id::NoteId;
use teamplane_model::identity::{Kind, Principal};
use teamplane_model::memory::*;
use teamplane_model::operation::{DONE, Done};
use teamplane_model::{EventType, Result};

use super::access::{TEAM_NAMESPACE, build_write_request};
use super::catalog::{Catalog, CatalogEntry, TextHash, collect_ids};
use super::index::{DocumentId, PartitionMask};
use super::note_record::NoteContent;
use super::note_store::{LoadedNotes, load_catalog, update_notes};
use super::notes::store_new_note;
use crate::record::{AuthContext, ConsolidationRecord, NotePartition, NoteRecord};
use crate::{ReadContext, RequestContext, Tx};

/// The limit on each type of change in one run, because the run's transaction blocks all other writes.
const MAX_CHANGES_PER_RUN: usize = 2000;

/// The changes that one run will make, computed from the catalog.
#[derive(Default)]
struct ConsolidationPlan {
    /// The first note of each group is kept.
    duplicate_groups: Vec<Vec<NoteId>>,
    /// Personal notes whose owners are asked to share them.
    sharing_requests: Vec<NoteId>,
    /// Each group has one note from each person who agreed to share it.
    convention_sources: Vec<Vec<NoteId>>,
    /// Each group has one note from each project, starting with the current project.
    rule_sources: Vec<Vec<NoteId>>,
}

fn group_entries<'a, K: Ord>(
    entries: impl IntoIterator<Item = &'a CatalogEntry>,
    get_key: impl Fn(&'a CatalogEntry) -> K,
) -> Vec<Vec<&'a CatalogEntry>> {
    let mut groups: BTreeMap<K, Vec<&CatalogEntry>> = BTreeMap::new();
    for entry in entries {
        groups.entry(get_key(entry)).or_default().push(entry);
    }
    groups.into_values().collect()
}

/// Iterates over the notes in `mask` except hand-offs, which are specific to their task even if their texts are equal.
fn iter_candidates<'a>(catalog: &'a Catalog, mask: &PartitionMask) -> impl Iterator<Item = &'a CatalogEntry> {
    catalog.iter_oldest_first(mask).filter(|entry| entry.kind != NoteKind::Handoff)
}

/// Returns the text hashes of the readable notes that have one of `audiences`.
fn collect_text_hashes(view: &ReadContext, catalog: &Catalog, audiences: &[Audience]) -> BTreeSet<TextHash> {
    let mask = catalog.select_readable_partitions(view, |partition| audiences.contains(&partition.audience));
    catalog.iter_oldest_first(&mask).map(|entry| entry.text_hash).collect()
}

/// Returns true if the caller owns the project of `partition` and may read its namespace there.
fn is_partition_owner(view: &ReadContext, partition: &NotePartition) -> bool {
    let auth_context =
        AuthContext { project: partition.project.clone(), ..AuthContext::clone(&view.caller.auth_context) };
    view.to_context_for(auth_context)
        .is_ok_and(|view| view.caller.is_owner() && view.can_read_namespace(&partition.namespace))
}

impl ConsolidationPlan {
    fn new(view: &ReadContext, catalog: &Catalog) -> Self {
        let project_mask = catalog.select_partitions_unchecked(|partition| {
            partition.project == *view.get_project_name()
                && !matches!(partition.audience, Audience::Private { .. } | Audience::Global)
                && view.is_request_allowed(&build_write_request(&partition.namespace))
        });
        let mut plan = Self::default();
        let merged_documents = plan.add_duplicates(catalog, &project_mask);
        plan.add_conventions(view, catalog, &project_mask, &merged_documents);
        plan.add_rules(view, catalog, &project_mask);
        plan.sharing_requests.truncate(MAX_CHANGES_PER_RUN);
        plan.convention_sources.truncate(MAX_CHANGES_PER_RUN);
        plan.rule_sources.truncate(MAX_CHANGES_PER_RUN);
        plan
    }

    /// Groups equal notes within each partition, and returns the documents that will be merged into another.
    fn add_duplicates(&mut self, catalog: &Catalog, project_mask: &PartitionMask) -> BTreeSet<DocumentId> {
        let mut merged_documents = BTreeSet::new();
        let candidates = iter_candidates(catalog, project_mask);
        for mut group in group_entries(candidates, |entry| (entry.partition_index, entry.kind, entry.text_hash)) {
            group.sort_by_key(|entry| (entry.sharing.is_none(), entry.proposed, entry.by_agent));
            if group.len() > 1 && merged_documents.len() < MAX_CHANGES_PER_RUN {
                group.truncate(MAX_CHANGES_PER_RUN);
                merged_documents.extend(group.iter().skip(1).map(|entry| entry.document_id));
                self.duplicate_groups.push(collect_ids(group));
            }
        }
        merged_documents
    }

    /// Finds equal personal notes of several people. They become a convention if at least two people agreed to share
    /// them, and otherwise get sharing requests.
    fn add_conventions(
        &mut self,
        view: &ReadContext,
        catalog: &Catalog,
        project_mask: &PartitionMask,
        merged_documents: &BTreeSet<DocumentId>,
    ) {
        let shared_texts = collect_text_hashes(view, catalog, &[Audience::Team, Audience::Proposed, Audience::Global]);
        let find_person_id = |entry: &CatalogEntry| {
            let Some(Audience::Personal { person }) = catalog.get_audience(entry) else { return None };
            view.get_record::<Principal>(person)
                .filter(|principal| principal.kind == Kind::User)
                .map(|principal| &principal.id)
        };
        let candidates = iter_candidates(catalog, project_mask).filter(|entry| {
            find_person_id(entry).is_some()
                && !merged_documents.contains(&entry.document_id)
                && entry.sharing != Some(Sharing::Declined)
                && !shared_texts.contains(&entry.text_hash)
        });
        let get_namespace = |entry: &CatalogEntry| catalog.get_partition(entry).map(|partition| &partition.namespace);
        for group in group_entries(candidates, |entry| (get_namespace(entry), entry.text_hash)) {
            let notes_by_person = group_entries(group, find_person_id);
            let agreed_ids = collect_ids(
                notes_by_person
                    .iter()
                    .filter_map(|notes| notes.iter().copied().find(|note| note.sharing == Some(Sharing::Agreed))),
            );
            if agreed_ids.len() > 1 {
                self.convention_sources.push(agreed_ids);
            } else if notes_by_person.len() > 1 {
                let unrequested =
                    notes_by_person.iter().filter(|notes| notes.iter().all(|note| note.sharing.is_none()));
                self.sharing_requests.extend(collect_ids(unrequested.filter_map(|notes| notes.first().copied())));
            }
        }
    }

    /// Finds team notes that are equal in the current project and at least one other.
    fn add_rules(&mut self, view: &ReadContext, catalog: &Catalog, project_mask: &PartitionMask) {
        // A match reveals the text of another project's note, so the caller must also own that project.
        let team_mask = catalog.select_partitions_unchecked(|partition| {
            partition.audience == Audience::Team && is_partition_owner(view, partition)
        });
        let global_texts = collect_text_hashes(view, catalog, &[Audience::Proposed, Audience::Global]);
        let candidates = iter_candidates(catalog, &team_mask)
            .filter(|entry| !entry.proposed && !global_texts.contains(&entry.text_hash));
        // The current project sorts first.
        let get_project_key = |entry: &CatalogEntry| {
            catalog
                .get_partition(entry)
                .map(|partition| (partition.project != *view.get_project_name(), &partition.project))
        };
        for group in group_entries(candidates, |entry| entry.text_hash) {
            let sources: Vec<&CatalogEntry> =
                group_entries(group, get_project_key).iter().filter_map(|notes| notes.first().copied()).collect();
            if matches!(sources.as_slice(), [first, _, ..] if project_mask.has_partition(first.partition_index)) {
                self.rule_sources.push(collect_ids(sources));
            }
        }
    }

    fn list_note_ids(&self) -> Vec<NoteId> {
        let groups = self.duplicate_groups.iter().chain(&self.convention_sources).chain(&self.rule_sources);
        groups.flatten().chain(&self.sharing_requests).cloned().collect()
    }
}

pub async fn consolidate_notes(call: RequestContext, Consolidate { dry_run }: Consolidate) -> Result<Consolidation> {
    let plan = {
        let catalog = load_catalog(&call.engine).await?;
        ConsolidationPlan::new(&call.read_snapshot()?, &catalog)
    };
    update_notes(&call, plan.list_note_ids(), move |tx, mut loaded| {
        tx.authorize_request(&build_write_request(&TEAM_NAMESPACE))?;
        loaded.records.retain(|_, note| note.is_current());
        if !dry_run {
            return apply_plan(tx, &plan, &loaded);
        }
        let mut report = tx.dry_run(|tx| apply_plan(tx, &plan, &loaded))?;
        report.id = None;
        for promotion in report.conventions.iter_mut().chain(&mut report.rules) {
            promotion.id = None;
        }
        Ok(report)
    })
    .await
}

fn apply_plan(tx: &mut Tx, plan: &ConsolidationPlan, loaded: &LoadedNotes) -> Result<Consolidation> {
    let mut run = ConsolidationRecord { id: tx.generate_id(), ..ConsolidationRecord::default() };
    let mut merged = Vec::new();
    for ids in &plan.duplicate_groups {
        let mut notes = loaded.find_records(ids);
        let Some(kept_note) = notes.next() else { continue };
        let mut duplicates = Vec::new();
        for duplicate in notes {
            tx.update_record(duplicate, |duplicate| duplicate.superseded_by = Some(kept_note.id.clone()));
            run.merged.push((duplicate.id.clone(), kept_note.id.clone()));
            duplicates.push(duplicate.id.clone());
        }
        if kept_note.is_readable(tx) {
            let topic = kept_note.decrypt_content(&tx.engine.load_keys())?.topic;
            merged.push(Merge { topic, kept: kept_note.id.clone(), duplicates });
        }
    }
    for note in loaded.find_records(&plan.sharing_requests).filter(|note| note.sharing.is_none()) {
        tx.update_record(note, |note| note.sharing = Some(Sharing::Asked));
        run.sharing_requested.push(note.id.clone());
    }
    let mut conventions = Vec::new();
    for ids in &plan.convention_sources {
        let sources: Vec<_> = loaded.find_records(ids).filter(|note| note.sharing == Some(Sharing::Agreed)).collect();
        conventions.extend(propose_convention(tx, &sources, Audience::Team)?);
    }
    let mut rules = Vec::new();
    for ids in &plan.rule_sources {
        let sources: Vec<_> = loaded.find_records(ids).collect();
        rules.extend(propose_convention(tx, &sources, Audience::Proposed)?);
    }
    run.proposed = conventions.iter().chain(&rules).filter_map(|promotion| promotion.id.clone()).collect();
    let data = json!({ "id": run.id, "audience": Audience::Team, "proposed": run.proposed.len() });
    tx.emit_event(EventType::MemoryConsolidated, data)?;
    Ok(Consolidation { id: Some(tx.put_record(run).id.clone()), at: tx.now, merged, conventions, rules })
}

/// Stores a proposed convention with the text of `sources` and no reference to them. Returns `None` if there are fewer
/// than two sources.
fn propose_convention(tx: &mut Tx, sources: &[&NoteRecord], audience: Audience) -> Result<Option<Promotion>> {
    let [first, _, ..] = sources else { return Ok(None) };
    let NoteContent { topic, text, .. } = first.decrypt_content(&tx.engine.load_keys())?;
    let provenance = Provenance { source: Some("consolidate".into()), ..Provenance::default() };
    let content = NoteContent { topic, text, provenance, commit: None };
    let partition = NotePartition {
        project: tx.get_project_name().clone(),
        audience,
        namespace: first.partition.namespace.clone(),
    };
    let mut record = NoteRecord::new(tx, tx.generate_id(), NoteKind::Convention, partition, &content)?;
    record.proposed = true;
    store_new_note(tx, &record, &content)?;
    Ok(Some(Promotion { id: Some(record.id), topic: content.topic, text: content.text, sources: sources.len() }))
}

/// Reverts a run. Later decisions, such as an accepted proposal or an answered sharing request, are preserved.
pub async fn undo_consolidation(call: RequestContext, UndoConsolidation { id }: UndoConsolidation) -> Result<Done> {
    let run = call.require_record::<ConsolidationRecord>(&id).await?;
    if run.undone {
        return Ok(DONE);
    }
    let ids = run.merged.iter().map(|(id, _)| id).chain(&run.sharing_requested).chain(&run.proposed).cloned().collect();
    update_notes(&call, ids, move |tx, loaded| {
        tx.authorize_request(&build_write_request(&TEAM_NAMESPACE))?;
        for (duplicate_id, kept_id) in &run.merged {
            if let Some(note) = loaded.records.get(duplicate_id)
                && note.superseded_by.as_ref() == Some(kept_id)
            {
                tx.update_record(note, |note| note.superseded_by = None);
            }
        }
        for note in loaded.find_records(&run.sharing_requested).filter(|note| note.sharing == Some(Sharing::Asked)) {
            tx.update_record(note, |note| note.sharing = None);
        }
        for note in loaded.find_records(&run.proposed).filter(|note| note.proposed) {
            tx.update_record(note, |note| note.ciphertext = None);
        }
        tx.update_record(&*run, |run| run.undone = true);
        tx.emit_event(EventType::MemoryConsolidationUndone, json!({ "id": run.id, "audience": Audience::Team }))?;
        Ok(DONE)
    })
    .await
}
