//! Changes that have been applied to a snapshot, and are not yet stored in SQL.

use std::collections::BTreeMap;
use std::sync::Arc;

use teamplane_model::Result;
use teamplane_model::audit::Event;

use super::database::Transaction;
use super::rows::{RecordRow, StorageTier};
use super::state::get_namespace;
use super::{EventRow, Head, State, Stored};

/// A record of any type. It is serialized only at commit, when its last version in the batch is known.
trait PendingRecord: Send + Sync {
    fn to_row<'a>(&'a self, key: &'a RecordKey, revision: u64) -> Result<RecordRow<'a>>;
    fn apply_to_state(self: Arc<Self>, state: &mut State, project: &str);
}

impl<T: Stored> PendingRecord for T {
    fn to_row<'a>(&'a self, key: &'a RecordKey, revision: u64) -> Result<RecordRow<'a>> {
        let tier = if T::EXTERNALLY_INDEXED {
            StorageTier::ExternallyIndexed
        } else if self.is_live() {
            StorageTier::Snapshot
        } else {
            StorageTier::History
        };
        Ok(RecordRow {
            project: &key.namespace,
            kind: key.kind,
            id: &key.id,
            tier: tier as i64,
            revision,
            partition_key: self.get_partition_key(),
            body: serde_json::to_string(self)?,
        })
    }

    fn apply_to_state(self: Arc<Self>, state: &mut State, project: &str) {
        state.apply_record(project, &self);
    }
}

/// The primary key of the SQL table `records`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RecordKey {
    namespace: String,
    kind: &'static str,
    id: String,
}

/// Record changes and events that commit atomically.
#[derive(Default)]
pub struct Batch {
    records: BTreeMap<RecordKey, Arc<dyn PendingRecord>>,
    events: Vec<Arc<Event>>,
    event_rows: Vec<EventRow>,
    pub(super) has_externally_indexed_record: bool,
}

impl Batch {
    pub fn put_record<T: Stored>(&mut self, project: &str, record: Arc<T>) {
        self.has_externally_indexed_record |= T::EXTERNALLY_INDEXED;
        let key =
            RecordKey { namespace: get_namespace::<T>(project).into(), kind: T::KIND, id: record.get_id().into() };
        self.records.insert(key, record);
    }

    pub fn append_event(&mut self, event: Arc<Event>, row: EventRow) {
        self.events.push(event);
        self.event_rows.push(row);
    }

    /// Adds the changes of `later`. Its version of a record replaces this batch's.
    pub fn append_batch(&mut self, later: Self) {
        self.records.extend(later.records);
        self.events.extend(later.events);
        self.event_rows.extend(later.event_rows);
        self.has_externally_indexed_record |= later.has_externally_indexed_record;
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.events.is_empty()
    }

    /// Writes the batch and the new `head` in `transaction`. A running engine changes SQL rows only here.
    pub(super) async fn write_rows(&self, transaction: &mut Transaction<'_>, head: &Head) -> Result<()> {
        let mut rows = vec![RecordRow::from_head(head)?];
        for (key, record) in &self.records {
            rows.push(record.to_row(key, head.revision)?);
        }
        transaction.upsert_records(&rows).await?;
        transaction.insert_events(&self.event_rows).await
    }
}

/// The accumulated changes of the commands that will share one database commit.
pub struct PendingCommit {
    initial_state: Arc<State>,
    /// `initial_state` with `batch` applied.
    pub state: Arc<State>,
    pub(super) batch: Batch,
}

impl PendingCommit {
    pub(super) fn new(state: Arc<State>) -> Self {
        Self { initial_state: state.clone(), state, batch: Batch::default() }
    }

    /// Drops this reference to `state`, so that the running command owns it exclusively and mutates in place what
    /// earlier commands have already copied. The command must then call `accept_changes` or `rebuild_state`.
    pub fn release_state(&mut self) {
        self.state = self.initial_state.clone();
    }

    /// Adds a command's `changes`. `state` is the state with those changes applied.
    pub fn accept_changes(&mut self, state: Arc<State>, changes: Batch) {
        self.state = state;
        self.batch.append_batch(changes);
    }

    /// Recomputes `state` from the accepted changes. Only a command that fails after a change needs this.
    pub fn rebuild_state(&mut self) {
        let mut state = State::clone(&self.initial_state);
        for (key, record) in &self.batch.records {
            record.clone().apply_to_state(&mut state, &key.namespace);
        }
        for event in &self.batch.events {
            state.append_event(event);
        }
        self.state = Arc::new(state);
    }
}
