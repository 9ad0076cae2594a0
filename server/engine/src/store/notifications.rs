//! Notifications that some server has committed to a shared database.

use futures_util::FutureExt;
use sqlx::postgres::PgListener;
use teamplane_model::Result;

use super::Database;
use super::database::map_sqlx_error;

/// Takes the write lock. PostgreSQL delivers the notification only if the transaction commits.
pub(super) const POSTGRES_BEGIN: &str = "BEGIN; SELECT pg_advisory_xact_lock(7317); NOTIFY teamplane_commit";
const COMMIT_CHANNEL: &str = "teamplane_commit";

pub(crate) struct CommitListener(PgListener);

impl CommitListener {
    /// Returns `None` for SQLite, to which no other server writes.
    pub(crate) async fn connect(database: &Database) -> Result<Option<Self>> {
        let Database::Postgres(pool) = database else { return Ok(None) };
        let mut listener = PgListener::connect_with(pool).await.map_err(map_sqlx_error)?;
        listener.listen(COMMIT_CHANNEL).await.map_err(map_sqlx_error)?;
        Ok(Some(Self(listener)))
    }

    /// Waits for a commit, then discards every notification that has already arrived. It also returns after a
    /// reconnection, since notifications may have been missed.
    pub(crate) async fn wait_for_commit(&mut self) -> Result<()> {
        self.0.try_recv().await.map_err(map_sqlx_error)?;
        while let Some(pending) = self.0.try_recv().now_or_never() {
            pending.map_err(map_sqlx_error)?;
        }
        Ok(())
    }
}
