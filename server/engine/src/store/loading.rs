//! Loading a snapshot from SQL, in full or incrementally.

use std::fs::File;
use std::sync::Arc;

use futures_util::TryStreamExt;
use teamplane_model::Result;

use super::database::{Transaction, map_sqlx_error, match_driver, to_sql_integer};
use super::state::MAX_RECENT_EVENTS;
use super::{Database, DatabaseLocation, State};

/// The columns `project`, `kind`, `id` and `body`.
type SnapshotColumns = (String, String, String, String);

/// A migrated database with its snapshot.
pub(crate) struct LoadedStore {
    pub database: Database,
    /// The result of [`DatabaseLocation::acquire_lock`].
    pub lock: Option<File>,
    pub state: State,
}

impl LoadedStore {
    /// Locks, migrates and loads the database at `location`.
    pub async fn from_location(location: &DatabaseLocation) -> Result<Self> {
        let lock = location.acquire_lock()?;
        let database = Database::connect(location).await?;
        database.migrate_schema().await?;
        let state = database.load_state().await?;
        Ok(Self { database, lock, state })
    }
}

impl Database {
    /// Builds a snapshot from the live records. The audit log is never replayed.
    pub(crate) async fn load_state(&self) -> Result<State> {
        // SQLite uses the partial index `records_resident` only if the query repeats its condition, `residence > 0`.
        const QUERY: &str = "SELECT project, kind, id, body FROM records WHERE residence > 0 AND residence = 1";
        let mut rows = match_driver!(Database, self, |pool| sqlx::query_as::<_, SnapshotColumns>(QUERY).fetch(pool));
        let mut state = State::default();
        while let Some((project, kind, id, body)) = rows.try_next().await.map_err(map_sqlx_error)? {
            state.apply_row(&project, &kind, &id, &body)?;
        }
        Ok(state)
    }

    /// Returns `state` with all later commits applied. It reads the records inside `transaction` if there is one.
    pub(super) async fn refresh_state(
        &self,
        state: Arc<State>,
        transaction: Option<&mut Transaction<'_>>,
    ) -> Result<Arc<State>> {
        const QUERY: &str = "SELECT project, kind, id, body FROM records WHERE revision > $1 AND residence < 2";
        let known_revision = to_sql_integer(state.head.revision);
        // The statement is not cached, because a generic query plan would scan the whole table.
        let rows: Vec<SnapshotColumns> = match transaction {
            Some(transaction) => match_driver!(Transaction, transaction, |transaction| {
                sqlx::query_as(QUERY).persistent(false).bind(known_revision).fetch_all(&mut **transaction).await
            }),
            None => match_driver!(Database, self, |pool| {
                sqlx::query_as(QUERY).persistent(false).bind(known_revision).fetch_all(pool).await
            }),
        }
        .map_err(map_sqlx_error)?;
        if rows.is_empty() {
            return Ok(state);
        }
        let known_seq = state.head.seq;
        let mut state = Arc::unwrap_or_clone(state);
        for (project, kind, id, body) in rows {
            state.apply_row(&project, &kind, &id, &body)?;
        }
        let after_seq = state.head.seq.saturating_sub(MAX_RECENT_EVENTS as u64).max(known_seq);
        for row in self.load_event_rows(after_seq, state.head.seq).await? {
            state.push_recent_event(Arc::new(row.parse()?));
        }
        Ok(Arc::new(state))
    }
}
