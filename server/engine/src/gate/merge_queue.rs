//! The merge queue of one base branch. One processor runs at a time: a mutex excludes the others in this server, and an
//! expiring leader record excludes the other servers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use teamplane_model::executor::CheckWorkspace;
use teamplane_model::id::{ProjectName, ServerId};
use teamplane_model::resource::BranchName;
use teamplane_model::{Error, ErrorCode, Result, Timestamp};
use tokio::sync::{Mutex as AsyncMutex, watch};
use tokio::time::{sleep, timeout};

use super::queue_processor::process_queue;
use super::submission::list_open_submissions;
use crate::record::{QueueLeaderLease, SubmissionRecord};
use crate::{Engine, ReadContext, RequestContext, Tx, ids};

const LEADERSHIP_TTL_SECONDS: u64 = 15;
const LEADERSHIP_RENEWAL_INTERVAL: Duration = Duration::from_secs(4);
/// The longest time that a batch waits for pending submissions.
const BATCH_TIMEOUT: Duration = Duration::from_secs(3);
/// A burst of submissions is complete once none has been pending for this long.
const BATCH_DEBOUNCE: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// An engine's queues, by project and base branch.
#[derive(Default)]
struct MergeQueues(Mutex<HashMap<(ProjectName, BranchName), Arc<MergeQueue>>>);

/// This server's in-memory state for one queue. The queued submissions themselves are records.
pub(super) struct MergeQueue {
    project: ProjectName,
    pub base_branch: BranchName,
    /// The workspace of the most recent checks, which has the output of the running check.
    pub workspace: watch::Sender<Option<Arc<dyn CheckWorkspace>>>,
    /// Held while the check workspace is in use: for one batch, or for one task's checks on the base.
    pub workspace_lock: Arc<AsyncMutex<()>>,
    /// This server's id in the leader record.
    server_id: ServerId,
    processor_lock: AsyncMutex<()>,
    /// The number of submissions that are being prepared and are not enqueued yet.
    pending_count: watch::Sender<usize>,
}

/// Counts one submission as pending until it is dropped.
pub(super) struct PendingSubmissionGuard(Arc<MergeQueue>);

impl Drop for PendingSubmissionGuard {
    fn drop(&mut self) {
        self.0.pending_count.send_modify(|count| *count -= 1);
    }
}

impl MergeQueue {
    pub fn get_or_create(engine: &Engine, project: &ProjectName, base_branch: &BranchName) -> Arc<Self> {
        let all_queues = engine.extensions.get_or_default::<MergeQueues>();
        let mut queues = all_queues.0.lock().unwrap_or_else(PoisonError::into_inner);
        let queue = queues.entry((project.clone(), base_branch.clone())).or_insert_with(|| {
            Arc::new(Self {
                project: project.clone(),
                base_branch: base_branch.clone(),
                workspace: watch::Sender::new(None),
                workspace_lock: Arc::default(),
                server_id: ids::new_id(Timestamp::default()),
                processor_lock: AsyncMutex::new(()),
                pending_count: watch::Sender::new(0),
            })
        });
        queue.clone()
    }

    pub fn register_pending_submission(self: &Arc<Self>) -> PendingSubmissionGuard {
        self.pending_count.send_modify(|count| *count += 1);
        PendingSubmissionGuard(self.clone())
    }

    /// Returns the submissions in this queue, oldest first.
    pub fn list_queued_submissions(&self, view: &ReadContext) -> Vec<SubmissionRecord> {
        view.get_table::<SubmissionRecord>()
            .iter()
            .filter(|record| record.submission.base_branch == self.base_branch && record.submission.state.is_in_queue())
            .map(|record| SubmissionRecord::clone(record))
            .collect()
    }

    /// Returns the output of the check that this server is running for this queue, or an empty string.
    pub fn get_running_output(&self) -> String {
        self.workspace.borrow().as_ref().map(|workspace| workspace.get_running_output()).unwrap_or_default()
    }

    /// Waits until a burst is enqueued, so that one run checks all its submissions. A single submission does not wait.
    pub async fn wait_for_batch(&self, system: &RequestContext) -> Result<()> {
        let mut pending_count = self.pending_count.subscribe();
        // The pending count is read first, so that a submission which is enqueued in between is not missed.
        let initial_pending_count = *pending_count.borrow();
        if initial_pending_count + self.list_queued_submissions(&system.read_snapshot()?).len() <= 1 {
            return Ok(());
        }
        let debounce = async {
            while pending_count.wait_for(|count| *count == 0).await.is_ok() {
                if timeout(BATCH_DEBOUNCE, pending_count.changed()).await.is_err() {
                    break;
                }
            }
        };
        timeout(BATCH_TIMEOUT, debounce).await.ok();
        Ok(())
    }

    /// Processes the queue in the background, after any processor that is already running in this server.
    pub fn spawn_processor(self: Arc<Self>, engine: &Engine) {
        let system = engine.create_system_context(&self.project);
        engine.spawn_task(async move {
            let _processor_guard = self.processor_lock.lock().await;
            if let Err(error) = self.process_queue_as_leader(&system).await
                && !error.has_code(ErrorCode::LaneTaken)
            {
                tracing::warn!(%error, base = %self.base_branch, "merge queue processing failed; it will be retried");
                sleep(RETRY_DELAY).await;
            }
        });
    }

    /// Acquires or renews this server's leadership. Every transaction of the processor starts with this.
    pub fn renew_leadership(&self, tx: &mut Tx) -> Result<()> {
        self.store_leadership(tx, LEADERSHIP_TTL_SECONDS)
    }

    /// Makes this server the leader for `ttl_seconds`. Fails with `lane_taken` if another server is the leader.
    fn store_leadership(&self, tx: &mut Tx, ttl_seconds: u64) -> Result<()> {
        if self.has_other_leader(tx) {
            let message = format!("another server is processing the merge queue of {}", self.base_branch);
            return Err(Error::conflict(ErrorCode::LaneTaken, message));
        }
        if tx.engine.database().is_shared() {
            let expires_at = tx.now.add_seconds(ttl_seconds);
            tx.put_record(QueueLeaderLease {
                base: self.base_branch.clone(),
                server: self.server_id.clone(),
                expires_at,
            });
        }
        Ok(())
    }

    fn has_other_leader(&self, view: &ReadContext) -> bool {
        let leader = view.get_record::<QueueLeaderLease>(self.base_branch.as_str());
        leader.is_some_and(|leader| leader.server != self.server_id && view.now < leader.expires_at)
    }

    /// Processes the queue until it is empty or the leadership is lost. Does nothing if another server is the leader.
    async fn process_queue_as_leader(self: &Arc<Self>, system: &RequestContext) -> Result<()> {
        let view = system.read_snapshot()?;
        if self.list_queued_submissions(&view).is_empty() || self.has_other_leader(&view) {
            return Ok(());
        }
        if !system.engine.database().is_shared() {
            return process_queue(system, self).await;
        }
        let write_leadership = |ttl_seconds| {
            let queue = self.clone();
            system.run_transaction(move |tx| queue.store_leadership(tx, ttl_seconds))
        };
        write_leadership(LEADERSHIP_TTL_SECONDS).await?;
        let renewal_loop = async {
            loop {
                sleep(LEADERSHIP_RENEWAL_INTERVAL).await;
                write_leadership(LEADERSHIP_TTL_SECONDS).await?;
            }
        };
        let outcome = tokio::select! {
            outcome = process_queue(system, self) => outcome,
            renewal_error = renewal_loop => renewal_error,
        };
        // A TTL of 0 releases the leadership.
        write_leadership(0).await?;
        outcome
    }
}

/// Starts a processor for each queue that has submissions but no processor, as after a crash or another server's exit.
/// An engine that is not serving processes only the submissions that it accepts itself.
pub(super) async fn resume_idle_queues(engine: Engine) -> Result<()> {
    if engine.url.get().is_none() {
        return Ok(());
    }
    for (project, record) in list_open_submissions(&engine) {
        let queue = MergeQueue::get_or_create(&engine, &project, &record.submission.base_branch);
        if record.submission.state.is_in_queue() && queue.processor_lock.try_lock().is_ok() {
            queue.spawn_processor(&engine);
        }
    }
    Ok(())
}
