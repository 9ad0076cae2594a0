//! Reads and updates stored notes, and keeps the catalog synchronized with them.
//!
//! Notes are too numerous for the state snapshot. The catalog instead follows their rows in the database, regardless
//! of which server wrote them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use teamplane_model::Result;
use teamplane_model::id::{NoteId, ProjectName};
use teamplane_model::memory::Note;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::catalog::Catalog;
use super::note_record::build_not_found_error;
use super::staleness::{self, NoteAtCommit};
use crate::record::{Counter, NoteRecord};
use crate::store::{Change, ChangeCursor, State};
use crate::{Engine, ReadContext, RequestContext, Tx};

const ROWS_PER_READ: usize = 256;
/// The stored id of the team-wide counter of updates to existing notes.
const NOTE_VERSION_COUNTER: &str = "note edition";

#[derive(Default)]
struct NoteStore {
    index_state: Arc<RwLock<IndexState>>,
    is_loaded: AtomicBool,
}

pub type CatalogGuard = OwnedRwLockReadGuard<IndexState, Catalog>;

#[derive(Default)]
pub struct IndexState {
    catalog: Catalog,
    cursor: ChangeCursor,
    /// The catalog includes every change up to this revision.
    indexed_revision: u64,
}

/// Loads the catalog in the background, so that neither startup nor a later search waits for it.
pub(crate) fn spawn_catalog_loader(engine: &Engine) {
    let task_engine = engine.clone();
    engine.spawn_task(async move {
        if let Err(error) = load_catalog(&task_engine).await {
            tracing::warn!(%error, "failed to index the notes; the next search will retry");
        }
    });
}

/// Returns the catalog, updated to include every note that was committed before this call.
pub async fn load_catalog(engine: &Engine) -> Result<CatalogGuard> {
    let store = engine.extensions.get_or_default::<NoteStore>();
    let required_revision = engine.load_state().head.externally_indexed_revision;
    let mut read_guard = store.index_state.clone().read_owned().await;
    if read_guard.indexed_revision < required_revision {
        drop(read_guard);
        let mut write_guard = store.index_state.clone().write_owned().await;
        if write_guard.indexed_revision < required_revision {
            write_guard.apply_pending_changes(engine).await?;
        }
        read_guard = write_guard.downgrade();
    }
    store.is_loaded.store(true, Ordering::Relaxed);
    Ok(OwnedRwLockReadGuard::map(read_guard, |state| &state.catalog))
}

/// Returns true if the initial load has finished. A caller that must not wait for that load checks this first.
pub fn is_catalog_loaded(engine: &Engine) -> bool {
    engine.extensions.get_or_default::<NoteStore>().is_loaded.load(Ordering::Relaxed)
}

impl IndexState {
    async fn apply_pending_changes(&mut self, engine: &Engine) -> Result<()> {
        let keys = engine.load_keys();
        let target_revision = engine.load_state().head.externally_indexed_revision;
        loop {
            let changes = engine.database().load_changes::<NoteRecord>(&self.cursor, ROWS_PER_READ).await?;
            let is_last_batch = changes.len() < ROWS_PER_READ;
            for Change { cursor, record } in changes {
                self.catalog.remove_note(&cursor.id);
                let result = record.and_then(|record| {
                    if record.is_current() {
                        self.catalog.add_note(&record, &record.decrypt_content(&keys)?);
                    }
                    Ok(())
                });
                if let Err(error) = result {
                    tracing::warn!(note = cursor.id, %error, "a corrupt note is excluded from the index");
                }
                self.cursor = cursor;
            }
            if is_last_batch {
                self.indexed_revision = target_revision;
                return Ok(());
            }
        }
    }
}

/// Returns the notes in `ids` that the caller may read, in the same order. Erased and corrupt notes are omitted.
pub async fn read_notes(call: &RequestContext, ids: &[NoteId]) -> Result<Vec<Note>> {
    let loaded = LoadedNotes::load_by_ids(call, ids).await?;
    let view = call.read_snapshot()?;
    let keys = call.engine.load_keys();
    let mut notes = Vec::new();
    for record in loaded.find_records(ids).filter(|record| record.is_readable(&view)) {
        let Ok(mut content) = record.decrypt_content(&keys) else { continue };
        let is_same_project = record.partition.project == *view.get_project_name();
        let commit = if is_same_project { content.commit.take() } else { None };
        notes.push(NoteAtCommit { note: record.to_note(&view, content), commit });
    }
    staleness::mark_stale_notes(&view, notes).await
}

/// Stored notes by id, loaded with no access check.
pub struct LoadedNotes {
    pub records: HashMap<NoteId, NoteRecord>,
}

impl LoadedNotes {
    pub async fn load_by_ids(call: &RequestContext, ids: &[NoteId]) -> Result<Self> {
        let records = call.load_records::<NoteRecord>(ids).await?;
        Ok(Self { records: records.into_iter().map(|record| (record.id.clone(), record)).collect() })
    }

    /// Returns the loaded records among `ids`, in the same order.
    pub fn find_records<'a>(&'a self, ids: &[NoteId]) -> impl Iterator<Item = &'a NoteRecord> {
        ids.iter().filter_map(|id| self.records.get(id))
    }

    /// Returns the note `id`, or a not-found error if it is missing or the caller may not read it.
    pub fn get_readable_record(&self, view: &ReadContext, id: &NoteId) -> Result<NoteRecord> {
        self.records.get(id).filter(|record| record.is_readable(view)).cloned().ok_or_else(|| build_not_found_error(id))
    }
}

fn get_note_version(state: &State) -> Option<u64> {
    state.get_table::<Counter>("").get(NOTE_VERSION_COUNTER).map(|counter| counter.value)
}

/// Runs `update` in a transaction with the notes `ids`. Every change to an existing note uses this function.
///
/// A transaction does no I/O, so the notes are loaded first, and reloaded if any note was updated in between.
pub async fn update_notes<T: Send + 'static>(
    call: &RequestContext,
    ids: Vec<NoteId>,
    update: impl Fn(&mut Tx, LoadedNotes) -> Result<T> + Send + Sync + 'static,
) -> Result<T> {
    let update = Arc::new(update);
    loop {
        let expected_version = get_note_version(&call.engine.load_state());
        let loaded = LoadedNotes::load_by_ids(call, &ids).await?;
        let update = update.clone();
        let try_update = move |tx: &mut Tx| {
            if !loaded.records.is_empty() {
                if get_note_version(&tx.state) != expected_version {
                    return Ok(None);
                }
                tx.with_project(&ProjectName::default(), |tx| Ok(tx.increment_counter(NOTE_VERSION_COUNTER)))?;
            }
            update(tx, loaded).map(Some)
        };
        if let Some(output) = call.run_transaction(try_update).await? {
            return Ok(output);
        }
    }
}
