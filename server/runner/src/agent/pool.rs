//! Claims ready tasks from the plan, and runs several agents on them concurrently.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::Serialize;
use teamplane_client::Client;
use teamplane_model::guard::Host;
use teamplane_model::id::{NodeId, TaskId};
use teamplane_model::operation::Credentials;
use teamplane_model::plan::{NextTask, Node, ReleaseTask, Status, UpdateTask, truncate_chars};
use teamplane_model::{Api, Result};
use teamplane_os::random::generate_random_hex;
use tokio::task::JoinSet;

use super::job::Job;
use super::launcher::Launcher;
use super::progress::{HiddenStatusLine, ProgressDisplay};

/// The interval between claim attempts while a slot is free. Work outside this pool also makes tasks ready.
const POLL_INTERVAL: Duration = Duration::from_secs(3);
/// After this many failures without a success, the pool assumes that the agent is broken and stops claiming.
const MAX_INITIAL_FAILURES: usize = 5;
const MAX_TITLE_CHARS: usize = 50;
const MAX_NOTE_CHARS: usize = 1000;

pub enum AgentKind {
    Host(Host),
    Command(Vec<String>),
    /// A command that inherits the terminal.
    Interactive(Vec<String>),
}

pub struct WorkerPool {
    pub client: Client,
    pub repository: PathBuf,
    pub launcher: Launcher,
    pub worker: AgentKind,
    /// The prefix of each worker's name.
    pub worker_name_prefix: &'static str,
    /// Selects the tasks to claim.
    pub task_filter: NextTask,
    pub max_concurrent_jobs: usize,
    pub max_retries: u32,
    /// The timeout of one attempt.
    pub attempt_timeout: Duration,
    pub display: Box<dyn ProgressDisplay>,
}

pub(super) enum JobOutcome {
    Landed,
    /// Contains the URL of the pull request.
    InReview(String),
    /// The agent finished the task without a change, or someone else closed it.
    Closed,
    Failed(String),
}

/// The plan node ids of the finished tasks, grouped by outcome.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunReport {
    pub landed: Vec<NodeId>,
    pub in_review: Vec<NodeId>,
    pub closed: Vec<NodeId>,
    pub failed: Vec<NodeId>,
    pub interrupted: bool,
    /// The reason why no more tasks were claimed.
    pub reason: Option<String>,
}

impl RunReport {
    /// Returns true if `MAX_INITIAL_FAILURES` tasks have failed and none has succeeded.
    fn has_only_failures(&self) -> bool {
        let success_count = self.landed.len() + self.in_review.len() + self.closed.len();
        self.failed.len() >= MAX_INITIAL_FAILURES && success_count == 0
    }
}

enum ClaimResult {
    Claimed(Box<Job>),
    NoTask { reason: Option<String> },
}

impl WorkerPool {
    pub(super) fn as_api(&self) -> &dyn Api {
        &self.client
    }

    pub(super) fn print_task_message(&self, node: &Node, message: &str) {
        self.display.print_message(&format!("{} {}: {message}", node.id, truncate_chars(&node.title, MAX_TITLE_CHARS)));
    }

    /// Runs tasks until none is ready or running. When `shutdown` completes, the claims are released and the
    /// worktrees are kept.
    pub async fn run_tasks(self, shutdown: impl Future<Output = ()>) -> Result<RunReport> {
        let pool = Arc::new(self);
        let mut shutdown = pin!(shutdown);
        let mut report = RunReport::default();
        let mut running_jobs = JoinSet::new();
        let mut claimed_tasks = BTreeSet::new();
        let mut may_claim = true;
        while !report.interrupted {
            if may_claim && running_jobs.len() < pool.max_concurrent_jobs {
                match pool.claim_task().await {
                    Ok(ClaimResult::Claimed(job)) => {
                        may_claim = pool.task_filter.task.is_none();
                        claimed_tasks.insert(job.task_id.clone());
                        running_jobs.spawn(async move { (job.run_task().await, job) });
                        report.interrupted = shutdown.as_mut().now_or_never().is_some();
                        continue;
                    }
                    Ok(ClaimResult::NoTask { reason }) => report.reason = reason,
                    Err(error) if running_jobs.is_empty() => return Err(error),
                    Err(error) => report.reason = Some(error.message),
                }
            }
            let (result, job) = tokio::select! {
                () = &mut shutdown => {
                    report.interrupted = true;
                    continue;
                }
                () = tokio::time::sleep(POLL_INTERVAL) => continue,
                joined = running_jobs.join_next() => match joined {
                    Some(Ok(finished)) => finished,
                    Some(Err(_)) => continue,
                    None => break,
                },
            };
            claimed_tasks.remove(&job.task_id);
            let outcome = result.unwrap_or_else(|error| JobOutcome::Failed(error.to_string()));
            pool.record_outcome(&job, outcome, &mut report).await;
            if report.has_only_failures() {
                may_claim = false;
                report.reason = Some("Every task failed, so no more were taken. Read their logs.".into());
            }
        }
        running_jobs.shutdown().await;
        for task_id in &claimed_tasks {
            pool.release_claim(task_id, "the run was stopped").await;
        }
        Ok(report)
    }

    async fn claim_task(self: &Arc<Self>) -> Result<ClaimResult> {
        let worker = Some(format!("{}-{}", self.worker_name_prefix, generate_random_hex::<3>()?));
        let response = self.as_api().run(NextTask { worker, ..self.task_filter.clone() }).await?;
        let (Some(issued), Some(token)) = (response.issued, response.token) else {
            return Ok(ClaimResult::NoTask { reason: response.reason });
        };
        let node = Node::clone(&issued.node);
        self.print_task_message(&node, "claimed");
        let status_line = match self.worker {
            AgentKind::Interactive(_) => Box::new(HiddenStatusLine),
            _ => self.display.add_status_line(&node.id),
        };
        Ok(ClaimResult::Claimed(Box::new(Job {
            pool: self.clone(),
            task_id: node.task_id.clone().unwrap_or_default(),
            node,
            client: self.client.with_credentials(Credentials::from_token(token)),
            context_pack: response.context,
            status_line,
        })))
    }

    async fn record_outcome(&self, job: &Job, outcome: JobOutcome, report: &mut RunReport) {
        let (node_ids, message) = match outcome {
            // The job has printed this outcome already.
            JobOutcome::Landed => return report.landed.push(job.node.id.clone()),
            JobOutcome::InReview(url) => (&mut report.in_review, format!("in review at {url}")),
            JobOutcome::Closed => (&mut report.closed, "ended without a change".into()),
            JobOutcome::Failed(reason) => (&mut report.failed, self.handle_failure(job, &reason).await),
        };
        node_ids.push(job.node.id.clone());
        self.print_task_message(&job.node, &message);
    }

    /// Blocks the task of a non-interactive `job`, so that it is not claimed again until a person has reviewed it.
    /// Returns the message to print.
    async fn handle_failure(&self, job: &Job, reason: &str) -> String {
        let task_id = &job.task_id;
        if matches!(self.worker, AgentKind::Interactive(_)) {
            return format!(
                "{reason}\nTo go on: teamplane task launch {task_id} -- COMMAND, then teamplane submit {task_id} --merge"
            );
        }
        let note = Some(format!("`teamplane run` gave up: {}", truncate_chars(reason, MAX_NOTE_CHARS)));
        let input =
            UpdateTask { id: task_id.into(), status: Status::Blocked.to_string(), note, ..UpdateTask::default() };
        if job.as_api().run(input).await.is_err() {
            self.release_claim(task_id, "the run failed").await;
        }
        let summary = reason.lines().next().unwrap_or_default();
        format!("gave up: {summary}\n  Its worktree is kept. Log: {}", job.get_log_path().display())
    }

    /// Ignores errors: a claim that cannot be released has already ended, or will expire.
    async fn release_claim(&self, task_id: &TaskId, reason: &str) {
        self.as_api().run(ReleaseTask { id: task_id.into(), worker: None, reason: Some(reason.into()) }).await.ok();
    }
}
