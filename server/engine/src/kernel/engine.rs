//! The engine of one team: its store, keys and clock, and each domain's in-memory state.

use std::fs::File;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use teamplane_model::executor::Executors;
use teamplane_model::id::ProjectName;
use teamplane_model::operation::BoxFuture;
use teamplane_model::{Error, ErrorCode, Result};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::RequestContext;
use super::denials::DenialCounter;
use super::extensions::Extensions;
use crate::activity::Activity;
use crate::clock::Clock;
use crate::keys::Keys;
use crate::metrics::Metrics;
use crate::rate::{Limiter, Rate};
use crate::record::AuthContext;
use crate::store::{Command, Database, DatabaseLocation, LoadedStore, PublishedState, State, Writer};

const COMMAND_QUEUE_CAPACITY: usize = 4096;

#[derive(Clone)]
pub struct Options {
    pub database: DatabaseLocation,
    pub keys_directory: PathBuf,
    /// This server's own directory, outside every repository.
    pub state_directory: PathBuf,
    /// If this is not empty, each project's repository must be under one of these directories.
    pub repo_roots: Vec<PathBuf>,
    pub rate: Rate,
    pub executors: Executors,
}

impl Options {
    /// Returns options that put an SQLite database, the keys and all other state in `directory`.
    pub fn from_directory(directory: impl Into<PathBuf>, executors: Executors) -> Self {
        let state_directory = directory.into();
        Self {
            database: DatabaseLocation::Sqlite(state_directory.join("teamplane.db")),
            keys_directory: state_directory.join("keys"),
            state_directory,
            repo_roots: Vec::new(),
            rate: Rate::default(),
            executors,
        }
    }
}

/// A handle to a running engine. Clones refer to the same engine.
#[derive(Clone)]
pub struct Engine(Arc<EngineInner>);

pub struct EngineInner {
    pub options: Options,
    pub clock: Clock,
    pub activity: Activity,
    /// The URL at which clients reach this server. It is set once the server listens.
    pub url: OnceLock<String>,
    /// The same URL, set only if the operator configured it.
    pub public_url: OnceLock<String>,
    pub(crate) database: Database,
    pub(crate) keys: ArcSwap<Keys>,
    pub(crate) limiter: Limiter,
    pub(crate) metrics: Metrics,
    pub(crate) extensions: Extensions,
    pub(super) denial_counter: DenialCounter,
    pub(super) command_sender: mpsc::Sender<Command>,
    published: Arc<PublishedState>,
    shutdown_token: CancellationToken,
    writer_handle: Mutex<Option<WriterHandle>>,
}

/// The writer task, and the lock that keeps other processes out of an SQLite database.
pub(crate) struct WriterHandle {
    stop_sender: oneshot::Sender<()>,
    task: JoinHandle<()>,
    database_lock: Option<File>,
}

impl WriterHandle {
    /// Waits for the writer to finish, then closes `database` and releases its lock.
    pub(crate) async fn stop_writer(self, database: &Database) -> Result<()> {
        let _ = self.stop_sender.send(());
        self.task.await.map_err(Error::internal)?;
        database.close_pool().await;
        // Closing the file may not release the lock: a child process holds a copy of the descriptor until it execs.
        if let Some(lock) = self.database_lock {
            let _ = lock.unlock();
        }
        Ok(())
    }
}

impl Deref for Engine {
    type Target = EngineInner;

    fn deref(&self) -> &EngineInner {
        &self.0
    }
}

impl Engine {
    /// Creates the engine and spawns its writer task.
    pub(crate) fn new(keys: Keys, options: Options, store: LoadedStore) -> Self {
        let LoadedStore { database, lock, state } = store;
        let clock = Clock::new();
        clock.advance_to(state.head.at);
        let keys = Arc::new(keys);
        let published = Arc::new(PublishedState::new(state));
        let (command_sender, command_receiver) = mpsc::channel(COMMAND_QUEUE_CAPACITY);
        let (stop_sender, stop_receiver) = oneshot::channel();
        let writer = Writer { database: database.clone(), published: published.clone(), keys: keys.clone() };
        let task = spawn_boxed(Box::pin(writer.process_commands(command_receiver, stop_receiver)));
        Self(Arc::new(EngineInner {
            limiter: Limiter::new(options.rate),
            metrics: Metrics::default(),
            options,
            clock,
            activity: Activity::default(),
            url: OnceLock::new(),
            public_url: OnceLock::new(),
            database,
            keys: ArcSwap::new(keys),
            extensions: Extensions::default(),
            denial_counter: DenialCounter::default(),
            command_sender,
            published,
            shutdown_token: CancellationToken::new(),
            writer_handle: Mutex::new(Some(WriterHandle { stop_sender, task, database_lock: lock })),
        }))
    }

    /// Returns the writer's handle to the first caller, and `None` to every later one.
    pub(crate) fn take_writer_handle(&self) -> Option<WriterHandle> {
        self.writer_handle.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Cancels every wait, stream and background task, so that a server can drain its connections.
    pub fn begin_shutdown(&self) {
        self.shutdown_token.cancel();
    }

    /// Completes once shutdown has begun.
    pub async fn wait_for_shutdown(&self) {
        self.shutdown_token.cancelled().await;
    }

    /// Runs `task` in the background until it completes or shutdown begins.
    pub fn spawn_task(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_cancellable(Box::pin(task));
    }

    fn spawn_cancellable(&self, task: BoxFuture<'static, ()>) {
        let shutdown_token = self.shutdown_token.clone();
        spawn_boxed(Box::pin(async move {
            shutdown_token.run_until_cancelled(task).await;
        }));
    }

    /// Returns a request context for work that the server starts by itself in `project`, or with `""` in no project.
    pub fn create_system_context(&self, project: impl Into<ProjectName>) -> RequestContext {
        self.create_context(AuthContext::new_system(project))
    }

    /// Returns a request context for `presented`. Its token, roles and mandate are checked again at each use.
    pub fn create_context(&self, presented: AuthContext) -> RequestContext {
        RequestContext::new(self.clone(), presented)
    }

    /// Returns the latest published snapshot.
    pub fn load_state(&self) -> Arc<State> {
        self.published.load_state()
    }

    pub fn load_keys(&self) -> Arc<Keys> {
        self.keys.load_full()
    }

    pub fn get_executors(&self) -> &Executors {
        &self.options.executors
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Returns a receiver that gets the new revision after each commit.
    pub fn subscribe_to_commits(&self) -> watch::Receiver<u64> {
        self.published.subscribe_to_revisions()
    }
}

/// Tokio's task machinery is compiled once for each future type, so every task is spawned as the same boxed type.
fn spawn_boxed(task: BoxFuture<'static, ()>) -> JoinHandle<()> {
    tokio::spawn(task)
}

type PeriodicJob = Box<dyn Fn(Engine) -> BoxFuture<'static, Result<()>> + Send>;

/// Runs `job` in the background until shutdown, sleeping for `interval` before each run.
pub fn spawn_periodic_job<F>(engine: &Engine, interval: Duration, job: fn(Engine) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    engine.spawn_task(run_periodic_job(engine.clone(), interval, Box::new(move |engine| Box::pin(job(engine)))));
}

async fn run_periodic_job(engine: Engine, interval: Duration, job: PeriodicJob) {
    loop {
        tokio::time::sleep(interval).await;
        // The writer has already logged a storage failure.
        if let Err(error) = job(engine.clone()).await
            && !error.has_code(ErrorCode::StorageUnavailable)
        {
            tracing::warn!(%error, "a background job failed and will be retried");
        }
    }
}
