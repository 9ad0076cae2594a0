//! The single writer. It executes commands in order, commits all queued commands as one database transaction,
//! publishes the new snapshot, and only then replies.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use teamplane_model::{Error, ErrorCode, Result};
use tokio::sync::{mpsc, oneshot, watch};

use super::database::{CachedConnection, Transaction};
use super::{Batch, Database, Head, PendingCommit, State, compute_head_mac};
use crate::keys::Keys;

const MAX_COMMANDS_PER_COMMIT: usize = 512;
/// Makes requests fail instead of hanging when the database does not respond.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(10);

pub type CommandBody = Box<dyn FnOnce(&mut PendingCommit) + Send>;
type ReplySender = oneshot::Sender<Result<()>>;

pub struct Command {
    /// `None` only requests that the snapshot be refreshed.
    pub body: Option<CommandBody>,
    /// Receives the result once the command's changes are durable.
    pub reply_sender: ReplySender,
}

/// The latest durable snapshot, and a channel that announces its revision.
pub struct PublishedState {
    state: ArcSwap<State>,
    revision_sender: watch::Sender<u64>,
}

impl PublishedState {
    pub fn new(state: State) -> Self {
        Self { revision_sender: watch::Sender::new(state.head.revision), state: ArcSwap::from_pointee(state) }
    }

    pub fn load_state(&self) -> Arc<State> {
        self.state.load_full()
    }

    pub fn subscribe_to_revisions(&self) -> watch::Receiver<u64> {
        self.revision_sender.subscribe()
    }

    fn publish_state(&self, state: Arc<State>) {
        let revision = state.head.revision;
        self.state.store(state);
        self.revision_sender.send_if_modified(|published_revision| {
            let is_modified = *published_revision != revision;
            *published_revision = revision;
            is_modified
        });
    }
}

pub struct Writer {
    pub database: Database,
    pub published: Arc<PublishedState>,
    pub keys: Arc<Keys>,
}

/// The commands that share one database commit: their changes, and the channels for their replies.
struct CommitGroup {
    pending: PendingCommit,
    reply_senders: Vec<ReplySender>,
    /// The transaction that holds the write lock, if the lock had to be acquired before the commands ran.
    transaction: Option<Transaction<'static>>,
}

impl CommitGroup {
    fn new(state: Arc<State>) -> Self {
        Self { pending: PendingCommit::new(state), reply_senders: Vec::new(), transaction: None }
    }

    fn execute_command(&mut self, command: Command) {
        if let Some(body) = command.body {
            body(&mut self.pending);
        }
        self.reply_senders.push(command.reply_sender);
    }
}

impl Writer {
    /// Executes the commands from `queue` until it closes or `stop_signal` completes.
    pub async fn process_commands(self, mut queue: mpsc::Receiver<Command>, mut stop_signal: oneshot::Receiver<()>) {
        let mut connection = CachedConnection::default();
        let mut commands = Vec::new();
        // A commit that reports a failure may still have been applied, so the snapshot must then be refreshed.
        let mut has_failed = false;
        loop {
            tokio::select! {
                command_count = queue.recv_many(&mut commands, MAX_COMMANDS_PER_COMMIT) => {
                    if command_count == 0 {
                        break;
                    }
                }
                _ = &mut stop_signal => break,
            }
            let needs_write_lock = commands.iter().any(|command| command.body.is_some());
            let result = match self.begin_group(needs_write_lock, has_failed).await {
                Ok(mut group) => {
                    for command in commands.drain(..) {
                        group.execute_command(command);
                    }
                    self.commit_until_idle(&mut connection, group, &mut queue).await
                }
                Err(error) => {
                    let result = Err(error);
                    send_replies(commands.drain(..).map(|command| command.reply_sender), &result);
                    result
                }
            };
            match &result {
                Err(error) if !has_failed => tracing::error!(%error, "the store has failed, so requests are rejected"),
                Ok(()) if has_failed => tracing::info!("the store has recovered"),
                _ => {}
            }
            has_failed = result.is_err();
            if has_failed {
                connection = CachedConnection::default();
            }
        }
    }

    /// Starts a group on the latest state. It first refreshes the state from SQL if the database is shared or the
    /// previous commit `has_failed`.
    async fn begin_group(&self, needs_write_lock: bool, has_failed: bool) -> Result<CommitGroup> {
        let state = self.published.load_state();
        if !self.database.is_shared() && !has_failed {
            return Ok(CommitGroup::new(state));
        }
        let refresh = async {
            let mut transaction = if needs_write_lock { Some(self.database.begin_write().await?) } else { None };
            let state = self.database.refresh_state(state, transaction.as_mut()).await?;
            Ok(CommitGroup { transaction, ..CommitGroup::new(state) })
        };
        tokio::time::timeout(REFRESH_TIMEOUT, refresh).await.map_err(|_| {
            let message = format!("the database did not respond within {} seconds", REFRESH_TIMEOUT.as_secs());
            Error::unavailable(ErrorCode::StorageUnavailable, message)
        })?
    }

    /// Commits `group`. While a commit waits for the disk, the next group executes on top of its state, unless the
    /// database is shared and another server could commit in between. Returns when a group is empty.
    async fn commit_until_idle(
        &self,
        connection: &mut CachedConnection,
        mut group: CommitGroup,
        queue: &mut mpsc::Receiver<Command>,
    ) -> Result<()> {
        while !group.reply_senders.is_empty() {
            let CommitGroup { pending, reply_senders, transaction } = group;
            let (state, batch) = self.finalize_head(pending);
            let mut next_group = CommitGroup::new(state.clone());
            let mut commit = pin!(self.commit_batch(connection, transaction, batch, &state.head));
            let result = loop {
                let has_capacity = next_group.reply_senders.len() < MAX_COMMANDS_PER_COMMIT;
                tokio::select! {
                    biased;
                    result = &mut commit => break result,
                    Some(command) = queue.recv(), if has_capacity && !self.database.is_shared() => {
                        next_group.execute_command(command);
                    }
                }
            };
            if result.is_err() {
                // The next group has read the failed group's changes, so it fails too.
                send_replies(reply_senders.into_iter().chain(next_group.reply_senders), &result);
                return result;
            }
            self.published.publish_state(state.clone());
            send_replies(reply_senders, &result);
            group = next_group;
        }
        Ok(())
    }

    async fn commit_batch(
        &self,
        connection: &mut CachedConnection,
        transaction: Option<Transaction<'_>>,
        batch: Batch,
        head: &Head,
    ) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let mut transaction = match transaction {
            Some(transaction) => transaction,
            None => self.database.begin_write_cached(connection).await?,
        };
        batch.write_rows(&mut transaction, head).await?;
        transaction.commit().await
    }

    /// Returns the state and the changes of `pending`. If there are changes, it advances and authenticates the head.
    fn finalize_head(&self, pending: PendingCommit) -> (Arc<State>, Batch) {
        let PendingCommit { mut state, batch, .. } = pending;
        if !batch.is_empty() {
            let head = &mut Arc::make_mut(&mut state).head;
            head.revision += 1;
            head.mac = compute_head_mac(&self.keys, head);
            if batch.has_externally_indexed_record {
                head.externally_indexed_revision = head.revision;
            }
        }
        (state, batch)
    }
}

fn send_replies(reply_senders: impl IntoIterator<Item = ReplySender>, result: &Result<()>) {
    for reply_sender in reply_senders {
        let _ = reply_sender.send(result.clone());
    }
}
