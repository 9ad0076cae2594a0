//! The snapshot: all live records and the most recent events. A decision reads nothing else.

use std::sync::{Arc, LazyLock};

use serde::de::Error as _;
use serde::{Deserialize, Serialize};
use teamplane_model::approval::Approval;
use teamplane_model::audit::Event;
use teamplane_model::identity::Principal;
use teamplane_model::lease::{Lease, Waiter};
use teamplane_model::mandate::Mandate;
use teamplane_model::plan::{Claim, Node};
use teamplane_model::policy::Policy;
use teamplane_model::project::Project;
use teamplane_model::{Error, ErrorCode, Result, Timestamp};

use super::Table;
use crate::record::{
    ClaimEndNotice, ConsolidationRecord, Counter, DriftRecord, Launches, Membership, NoteRecord, PackfileRecord,
    PageRecord, PlanHead, QueueLeaderLease, Record, RecordScope, Session, SubmissionRecord, Team, Token,
};

/// The number of events that stay in memory, so that a live stream runs no SQL.
pub(super) const MAX_RECENT_EVENTS: usize = 1024;

/// A record type that has a table. `define_tables!` implements this trait.
pub trait Stored: Record {
    /// The value of the SQL column `kind`.
    const KIND: &'static str;
    fn get_table(tables: &Tables) -> &Table<Self>;
    fn get_table_mut(tables: &mut Tables) -> &mut Table<Self>;
}

/// Defines one table for each `kind: RecordType`. Each row stores its `kind`, so changing one needs a migration.
macro_rules! define_tables {
    ($($kind:ident: $record:ty,)*) => {
        /// The tables of one project, or of the team.
        #[derive(Clone, Default)]
        pub struct Tables {
            $($kind: Table<$record>,)*
        }

        $(impl Stored for $record {
            const KIND: &'static str = stringify!($kind);

            fn get_table(tables: &Tables) -> &Table<Self> {
                &tables.$kind
            }

            fn get_table_mut(tables: &mut Tables) -> &mut Table<Self> {
                &mut tables.$kind
            }
        })*

        impl State {
            fn apply_json(&mut self, project: &str, kind: &str, body: &str) -> serde_json::Result<()> {
                match kind {
                    Head::KIND => self.head = serde_json::from_str(body)?,
                    $(stringify!($kind) => self.apply_record::<$record>(project, &serde_json::from_str(body)?),)*
                    _ => return Err(serde_json::Error::custom("this version does not know the record kind")),
                }
                Ok(())
            }
        }
    };
}

define_tables! {
    counter: Counter,
    team: Team,
    project: Project,
    principal: Principal,
    membership: Membership,
    token: Token,
    session: Session,
    policy: Policy,
    mandate: Mandate,
    lease: Lease,
    waiter: Waiter,
    approval: Approval,

    note: NoteRecord,
    page: PageRecord,
    consolidation: ConsolidationRecord,

    node: Node,
    plan: PlanHead,
    claim: Claim,
    drift: DriftRecord,
    parting: ClaimEndNotice,

    submission: SubmissionRecord,
    parcel: PackfileRecord,
    lander: QueueLeaderLease,
    launches: Launches,
}

/// The last event of the audit log, and the revision of the store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    pub seq: u64,
    pub hash: String,
    pub at: Timestamp,
    /// The number of commits, including those without events. Each row stores the revision of its last change.
    pub revision: u64,
    /// The last revision that changed an externally indexed record.
    #[serde(rename = "followedRevision")]
    pub externally_indexed_revision: u64,
    /// An HMAC of `seq` and `hash`, so that extending or rewriting the hash chain requires the team's keys.
    #[serde(rename = "seal")]
    pub mac: String,
}

impl Head {
    pub(super) const KIND: &str = "head";
}

impl Default for Head {
    fn default() -> Self {
        let hash = "0".repeat(64);
        Self { seq: 0, hash, at: Timestamp::default(), revision: 0, externally_indexed_revision: 0, mac: String::new() }
    }
}

#[derive(Clone, Default)]
pub struct State {
    pub head: Head,
    /// The most recent events, oldest first. Unless it is empty, it ends with the head's event.
    pub(crate) recent_events: imbl::Vector<Arc<Event>>,
    /// Keyed by [`get_namespace`].
    tables_by_namespace: imbl::HashMap<Arc<str>, Arc<Tables>>,
}

/// Returns the value of the SQL column `project` for records of type `T` in `project`. It is empty for team scope.
pub(super) fn get_namespace<T: Record>(project: &str) -> &str {
    match T::SCOPE {
        RecordScope::Project => project,
        RecordScope::Team => "",
    }
}

impl State {
    /// Returns the live records of type `T` in `project`. For a type with team scope, `project` is ignored.
    pub fn get_table<T: Stored>(&self, project: &str) -> &Table<T> {
        T::get_table(self.get_tables(get_namespace::<T>(project)))
    }

    fn get_tables(&self, namespace: &str) -> &Tables {
        static EMPTY_TABLES: LazyLock<Tables> = LazyLock::new(Tables::default);
        self.tables_by_namespace.get(namespace).map_or(&EMPTY_TABLES, |tables| tables)
    }

    pub(crate) fn apply_record<T: Stored>(&mut self, project: &str, record: &Arc<T>) {
        T::get_table_mut(self.get_tables_mut(get_namespace::<T>(project))).apply_record(record);
    }

    fn get_tables_mut(&mut self, namespace: &str) -> &mut Tables {
        Arc::make_mut(self.tables_by_namespace.entry(namespace.into()).or_default())
    }

    /// Advances the head to `event`.
    pub(crate) fn append_event(&mut self, event: &Arc<Event>) {
        self.head.seq = event.seq;
        self.head.at = event.at;
        self.head.hash.clone_from(&event.hash);
        self.push_recent_event(event.clone());
    }

    pub(super) fn push_recent_event(&mut self, event: Arc<Event>) {
        self.recent_events.push_back(event);
        if self.recent_events.len() > MAX_RECENT_EVENTS {
            self.recent_events.pop_front();
        }
    }

    /// Applies one row of the SQL table `records`.
    pub(super) fn apply_row(&mut self, project: &str, kind: &str, id: &str, body: &str) -> Result<()> {
        self.apply_json(project, kind, body)
            .map_err(|cause| build_damaged_error(&format!("cannot deserialize the {kind} record {id:?}: {cause}")))
    }
}

pub(super) fn build_damaged_error(cause: &str) -> Error {
    Error::unavailable(ErrorCode::DatabaseDamaged, format!("the database is damaged: {cause}"))
        .with_hint("keep the file as it is, and restore the latest backup")
}
