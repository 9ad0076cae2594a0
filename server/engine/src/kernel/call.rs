//! The context of a request in progress, for operations of several steps: reads, writes, waits and SQL queries.
//!
//! The methods that take a closure are compiled once for each call site, so they box it and delegate to a non-generic
//! function.

use std::sync::Arc;
use std::time::Duration;

use teamplane_model::limits::MAX_WAIT_SECONDS;
use teamplane_model::operation::BoxFuture;
use teamplane_model::{Error, ErrorCode, Result};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::approvals::has_consumable_approval;
use super::tx::{AnyOutput, TxBody};
use super::{Engine, ReadContext, Tx};
use crate::record::AuthContext;
use crate::store::{Command, CommandBody, PageQuery, Paged, PendingCommit, Stored};

/// A wait polls at this interval even without a commit, because records also expire with time.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

type ReadBody = Box<dyn FnOnce(&ReadContext) -> Result<AnyOutput> + Send>;

#[derive(Clone)]
pub struct RequestContext {
    pub engine: Engine,
    pub auth_context: Arc<AuthContext>,
}

impl RequestContext {
    pub(crate) fn new(engine: Engine, presented: AuthContext) -> Self {
        Self { engine, auth_context: Arc::new(presented) }
    }

    /// Returns the latest snapshot. It fails if the caller's token, role or mandate has ended since admission.
    pub fn read_snapshot(&self) -> Result<ReadContext> {
        ReadContext::new(self.engine.clone(), self.engine.load_state(), self.auth_context.clone())
    }

    /// Runs `body` on the latest snapshot. An approval that the request presents applies, and is consumed if used.
    pub fn run_read<T: Send + 'static>(
        &self,
        body: impl FnOnce(&ReadContext) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> + Send {
        downcast_output(self.read_erased(Box::new(move |view| erase_output(body(view)))))
    }

    fn read_erased(&self, body: ReadBody) -> BoxFuture<'_, Result<AnyOutput>> {
        Box::pin(async move {
            let view = self.read_snapshot()?;
            // The writer serializes all writes, so an arbitrary approval id must not be able to move a read onto it.
            if has_consumable_approval(&view) { self.write_erased(Box::new(|tx| body(tx))).await } else { body(&view) }
        })
    }

    /// Runs `body` as a transaction on the writer, and returns once its changes are durable. If `body` fails, none of
    /// its changes is stored. `body` blocks every other write, so it must do no I/O.
    pub fn run_transaction<T: Send + 'static>(
        &self,
        body: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> + Send {
        downcast_output(self.write_erased(Box::new(move |tx| erase_output(body(tx)))))
    }

    fn write_erased(&self, body: TxBody) -> BoxFuture<'_, Result<AnyOutput>> {
        Box::pin(async move {
            let Self { engine, auth_context: presented } = self.clone();
            let (output_sender, output_receiver) = oneshot::channel();
            let command_body = move |pending: &mut PendingCommit| {
                let view = ReadContext::new(engine, pending.state.clone(), presented);
                let _ = output_sender.send(view.and_then(|view| Tx::execute_body(view, pending, body)));
            };
            self.engine.submit_command(Some(Box::new(command_body))).await?;
            output_receiver.await.map_err(|_| build_shutdown_error())?
        })
    }

    /// Calls `find` now and after every commit until it returns `Some`. Returns `None` after `timeout_seconds`, capped
    /// at `MAX_WAIT_SECONDS`.
    pub async fn wait_until<T>(
        &self,
        timeout_seconds: u64,
        mut find: impl FnMut(&ReadContext) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut watcher = CommitWatcher::new(&self.engine, timeout_seconds);
        loop {
            let found = find(&self.read_snapshot()?)?;
            if found.is_some() || watcher.is_timed_out() {
                return Ok(found);
            }
            watcher.wait_for_change().await?;
        }
    }

    /// Returns the record `id`, live or ended.
    pub async fn find_record<T: Stored>(&self, id: &str) -> Result<Option<Arc<T>>> {
        if let Some(live_record) = self.engine.load_state().get_table::<T>(&self.auth_context.project).get(id) {
            return Ok(Some(live_record.clone()));
        }
        let mut records = self.engine.database.load_records(&self.auth_context.project, &[id]).await?;
        Ok(records.pop().map(Arc::new))
    }

    /// Returns the record `id`, live or ended, or fails with `<kind>_not_found`.
    pub async fn require_record<T: Stored>(&self, id: &str) -> Result<Arc<T>> {
        self.find_record(id).await?.ok_or_else(|| Error::not_found(ErrorCode::from_missing_record(T::KIND), id))
    }

    /// Loads the records with `ids` from SQL, in no particular order.
    pub async fn load_records<T: Stored>(&self, ids: &[impl AsRef<str>]) -> Result<Vec<T>> {
        let ids: Vec<&str> = ids.iter().map(AsRef::as_ref).collect();
        self.engine.database.load_records(&self.auth_context.project, &ids).await
    }

    /// Loads one page of the records of type `T` from SQL, live and ended.
    pub async fn load_record_page<T: Stored>(&self, query: PageQuery) -> Result<Paged<T>> {
        self.engine.database.load_record_page(&self.auth_context.project, query).await
    }

    /// Returns one page of the records of type `T`. It includes ended records unless `is_live_only`.
    pub async fn list_records<T: Stored>(
        &self,
        is_live_only: bool,
        cursor: Option<String>,
        limit: Option<u32>,
    ) -> Result<Paged<T>> {
        if is_live_only {
            let view = self.read_snapshot()?;
            let records = view.get_table::<T>().iter_after_id(cursor.as_deref()).map(|record| T::clone(record));
            return Ok(Paged::from_sorted(records, limit));
        }
        self.load_record_page(PageQuery { cursor, limit, ..PageQuery::default() }).await
    }
}

fn erase_output<T: Send + 'static>(result: Result<T>) -> Result<AnyOutput> {
    Ok(Box::new(result?))
}

/// Reverses [`erase_output`].
async fn downcast_output<T: 'static>(output: BoxFuture<'_, Result<AnyOutput>>) -> Result<T> {
    match output.await?.downcast() {
        Ok(output) => Ok(*output),
        Err(_) => Err(Error::internal("the output of a read or a transaction has an unexpected type")),
    }
}

/// Waits for commits until a deadline.
struct CommitWatcher<'a> {
    engine: &'a Engine,
    revisions: watch::Receiver<u64>,
    deadline: Instant,
}

impl<'a> CommitWatcher<'a> {
    fn new(engine: &'a Engine, timeout_seconds: u64) -> Self {
        let deadline = Instant::now() + Duration::from_secs(timeout_seconds.min(MAX_WAIT_SECONDS));
        Self { engine, revisions: engine.subscribe_to_commits(), deadline }
    }

    fn is_timed_out(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Returns after the next commit, after `POLL_INTERVAL` or at the deadline. It fails once shutdown begins.
    fn wait_for_change(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let next_poll = self.deadline.min(Instant::now() + POLL_INTERVAL);
            tokio::select! {
                _ = self.revisions.changed() => Ok(()),
                () = tokio::time::sleep_until(next_poll) => Ok(()),
                () = self.engine.wait_for_shutdown() => Err(build_shutdown_error()),
            }
        })
    }
}

impl Engine {
    /// Queues a command for the writer, and waits until its commit is durable.
    async fn submit_command(&self, body: Option<CommandBody>) -> Result<()> {
        let (reply_sender, reply_receiver) = oneshot::channel();
        self.command_sender.send(Command { body, reply_sender }).await.map_err(|_| build_shutdown_error())?;
        reply_receiver.await.map_err(|_| build_shutdown_error())?
    }

    /// Loads into the snapshot everything that any server has committed. Concurrent callers share one query.
    pub async fn refresh_snapshot(&self) -> Result<()> {
        if !self.database.is_shared() {
            return Ok(());
        }
        self.submit_command(None).await
    }
}

fn build_shutdown_error() -> Error {
    Error::unavailable(ErrorCode::ShuttingDown, "the server is shutting down").with_hint("try again in a moment")
}
