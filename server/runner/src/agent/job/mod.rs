//! Runs one claimed task: prepares its worktree, launches the agent, and evaluates each attempt.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use teamplane_client::Client;
use teamplane_client::hosts::build_headless_command;
use teamplane_git::worktree::Worktree;
use teamplane_model::error::IoContext;
use teamplane_model::gate::{LaunchTask, ShowSubmission, StartTask, Started, Submission, TaskContext};
use teamplane_model::id::TaskId;
use teamplane_model::plan::{CheckTask, Node, ShowTask, TaskStatus};
use teamplane_model::{Api, Result};
use teamplane_os::files::write_private_file;
use teamplane_os::run_blocking;
use teamplane_sandbox::Sandbox;
use teamplane_sandbox::process::ProcessGroup;

use super::brief::render_brief;
use super::pool::{AgentKind, JobOutcome, WorkerPool};
use super::progress::StatusLine;
use super::retry::retry_while_unavailable;
use super::{build_worktree_missing_error, format_submission, get_log_path, open_log_for_append, start_task};

mod gate;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);
/// A shell exits with 128 plus the signal number if its child is killed by a signal.
const SIGNAL_EXIT_CODES: Range<i32> = 129..160;
/// A command argument that is replaced with the text of the brief.
const BRIEF_PLACEHOLDER: &str = "{brief}";

pub struct Job {
    pub pool: Arc<WorkerPool>,
    pub node: Node,
    pub task_id: TaskId,
    /// Authenticates with the task's token.
    pub client: Client,
    pub context_pack: Option<String>,
    pub status_line: Box<dyn StatusLine>,
}

enum AttemptResult {
    Finished(JobOutcome),
    /// Contains the reason for the failure, which goes into the next brief.
    Retry(String),
}

enum AgentExit {
    /// The agent exited by itself, with any exit code.
    Completed,
    Killed,
    TimedOut,
}

impl From<ExitStatus> for AgentExit {
    fn from(status: ExitStatus) -> Self {
        if status.code().is_none_or(|code| SIGNAL_EXIT_CODES.contains(&code)) { Self::Killed } else { Self::Completed }
    }
}

impl Job {
    /// Runs attempts until the task has an outcome, and renews its claim meanwhile.
    pub async fn run_task(&self) -> Result<JobOutcome> {
        let heartbeat = async {
            loop {
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                // An error is ignored: if the claim has ended, the submission reports it.
                self.as_api().run(CheckTask { id: self.task_id.to_string(), ..CheckTask::default() }).await.ok();
            }
        };
        tokio::select! { outcome = self.run_attempts() => outcome, never = heartbeat => never }
    }

    pub fn get_log_path(&self) -> PathBuf {
        get_log_path(&Worktree::get_task_path(&self.pool.repository, &self.task_id))
    }

    pub fn as_api(&self) -> &dyn Api {
        &self.client
    }

    async fn start_task(&self) -> Result<Started> {
        let input = StartTask { id: self.task_id.to_string(), ..StartTask::default() };
        retry_while_unavailable(|| start_task(self.as_api(), Some(&self.pool.repository), input.clone())).await
    }

    async fn run_attempts(&self) -> Result<JobOutcome> {
        let mut previous_failure = None;
        let mut attempt = 1;
        loop {
            let reason = match self.run_attempt(attempt, previous_failure.as_deref()).await? {
                AttemptResult::Finished(outcome) => return Ok(outcome),
                AttemptResult::Retry(reason) => reason,
            };
            self.append_log(&reason)?;
            if attempt > self.pool.max_retries {
                return Ok(JobOutcome::Failed(reason));
            }
            let summary = reason.lines().next().unwrap_or_default();
            self.pool.print_task_message(&self.node, &format!("trying again: {summary}"));
            previous_failure = Some(reason);
            attempt += 1;
        }
    }

    async fn run_attempt(&self, attempt: u32, previous_failure: Option<&str>) -> Result<AttemptResult> {
        self.status_line.set_message("preparing".into());
        let started = self.start_task().await?;
        let worktree = started.task.worktree.as_deref().and_then(|path| Worktree::open(Path::new(path)));
        let worktree = worktree.ok_or_else(build_worktree_missing_error)?;
        if let Some(setup) = started.setup.filter(|setup| !setup.ok) {
            self.append_log(&format!("the setup command failed:\n{}", setup.output))?;
        }
        self.status_line.set_message(if attempt == 1 {
            "working".into()
        } else {
            format!("working, attempt {attempt}")
        });
        let brief = render_brief(&self.node, &started.context, self.context_pack.as_deref(), previous_failure);
        let exit = self.run_agent(&worktree, &brief, attempt).await?;
        self.evaluate_attempt(&worktree, &started.context, exit).await
    }

    /// Runs the agent on `brief` until it exits or times out.
    async fn run_agent(&self, worktree: &Worktree, brief: &str, attempt: u32) -> Result<AgentExit> {
        let brief_path = worktree.path.join(".teamplane/brief.md");
        write_private_file(&brief_path, brief)?;
        let (command_line, description) = match &self.pool.worker {
            AgentKind::Host(host) => (build_headless_command(*host, brief), host.to_string()),
            AgentKind::Command(template) | AgentKind::Interactive(template) => {
                (substitute_brief(template, brief), template.join(" "))
            }
        };
        let input =
            LaunchTask { id: self.task_id.to_string(), command: description.clone(), pid: Some(std::process::id()) };
        let launched = retry_while_unavailable(|| self.pool.as_api().run(input.clone())).await?;
        let mut command = self.pool.launcher.build_command(worktree, &launched, &command_line)?;
        command
            .env("TEAMPLANE_BRIEF", &brief_path)
            .env("TEAMPLANE_PLAN_ID", self.node.id.as_str())
            .env("TEAMPLANE_ATTEMPT", attempt.to_string());

        let describe_action = || format!("run {description}");
        let stdin = match &self.pool.worker {
            AgentKind::Interactive(_) => {
                let status = tokio::process::Command::from(command).kill_on_drop(true).status().await;
                return Ok(status.io_context(describe_action)?.into());
            }
            // A command without the placeholder receives the brief on standard input.
            AgentKind::Command(template) if *template == command_line => {
                File::open(&brief_path).io_context(describe_action)?.into()
            }
            AgentKind::Command(_) | AgentKind::Host(_) => Stdio::null(),
        };
        let log_file = self.append_log(&format!("attempt {attempt}: {description}"))?;
        command.stdin(stdin).stdout(log_file.try_clone().io_context(describe_action)?).stderr(log_file);
        let mut process_group = ProcessGroup::spawn(command)?;
        match tokio::time::timeout(self.pool.attempt_timeout, process_group.child.wait()).await {
            Ok(status) => Ok(status.io_context(describe_action)?.into()),
            Err(_) => Ok(AgentExit::TimedOut),
        }
    }

    /// Submits the agent's work, unless the agent was killed or timed out. The gate decides, not the exit code.
    async fn evaluate_attempt(
        &self,
        worktree: &Worktree,
        context: &TaskContext,
        exit: AgentExit,
    ) -> Result<AttemptResult> {
        // The agent may have submitted or closed the task itself.
        let agent_submission =
            self.as_api().run(ShowSubmission { id: self.task_id.to_string(), wait_seconds: None }).await;
        let task = self.pool.as_api().run(ShowTask { id: self.task_id.to_string() }).await;
        if task.is_ok_and(|task| task.status == TaskStatus::Closed) {
            return Ok(AttemptResult::Finished(JobOutcome::Closed));
        }
        let submission = match (agent_submission, exit) {
            (Ok(submission), _) if submission.merged => submission,
            (_, AgentExit::TimedOut) => {
                return Ok(AttemptResult::Retry("You ran out of time. Your work so far is here; finish it.".into()));
            }
            (_, AgentExit::Killed) => {
                let reason = "You were killed before the end. Your work so far is here; finish it.";
                return Ok(AttemptResult::Retry(reason.into()));
            }
            (_, AgentExit::Completed) => {
                let git = worktree.build_confined_git(&self.pool.launcher.sandbox);
                let title = self.node.title.clone();
                if let Err(error) = run_blocking(move || git.commit_all_changes(&title)).await {
                    return Ok(AttemptResult::Retry(format!("Your changes could not be committed: {}", error.message)));
                }
                self.submit_worktree(worktree).await?
            }
        };
        self.handle_submission(worktree.clone(), context.clone(), submission).await
    }

    /// Removes the worktree if `submission` landed, and prepares the next attempt if it has conflicts.
    async fn handle_submission(
        &self,
        worktree: Worktree,
        context: TaskContext,
        submission: Submission,
    ) -> Result<AttemptResult> {
        self.append_log(&format_submission(&submission))?;
        if submission.merged {
            // This precedes the removal of the worktree, which takes seconds if it holds installed dependencies.
            self.pool.print_task_message(&self.node, "landed");
        }
        if !submission.conflicts.is_empty() {
            // While this task leases the files, no other task can conflict with the next attempt.
            self.wait_for_leases(&submission).await;
            // In a teammate's clone, starting the task fetches the latest base.
            self.start_task().await?;
        }
        let pool = self.pool.clone();
        run_blocking(move || {
            let sandbox = &pool.launcher.sandbox;
            if submission.merged {
                // An error is ignored: the server may have removed the worktree, and `task clean` lists leftovers.
                worktree.remove_if_landed(sandbox, std::slice::from_ref(&submission.commit)).ok();
                return Ok(AttemptResult::Finished(JobOutcome::Landed));
            }
            Ok(match &submission.pull_request {
                Some(url) if submission.ok => AttemptResult::Finished(JobOutcome::InReview(url.clone())),
                _ if submission.conflicts.is_empty() || pool.max_retries == 0 => {
                    AttemptResult::Retry(format_submission(&submission))
                }
                _ => AttemptResult::Retry(reset_branch_to_base(sandbox, &worktree, &context, &submission)?),
            })
        })
        .await
    }

    /// Appends `message` to the task's log, and returns the open file.
    fn append_log(&self, message: &str) -> Result<File> {
        let mut file = open_log_for_append(&self.get_log_path())?;
        writeln!(file, "teamplane: {message}").io_context(|| "write the task's log".into())?;
        Ok(file)
    }
}

fn substitute_brief(template: &[String], brief: &str) -> Vec<String> {
    template
        .iter()
        .map(|argument| if argument == BRIEF_PLACEHOLDER { brief.into() } else { argument.clone() })
        .collect()
}

/// Resets the task's branch to the latest base, and keeps the commit of `rejected` under a remote-tracking ref.
/// Returns the instructions for the agent's next attempt.
fn reset_branch_to_base(
    sandbox: &Sandbox,
    worktree: &Worktree,
    context: &TaskContext,
    rejected: &Submission,
) -> Result<String> {
    let git = worktree.build_confined_git(sandbox);
    let previous_ref = format!("earlier/{}", rejected.id);
    let base_ref = format!("refs/remotes/origin/{}", context.base_branch);
    git.set_ref(&format!("refs/remotes/{previous_ref}"), &rejected.commit)?;
    git.run_command(&["fetch", "--quiet", "origin"])?;
    git.run_command(&["checkout", "--quiet", "--no-track", "-B", context.branch.as_str(), &base_ref])?;
    Ok(format!(
        "It conflicted with newer work in {}.\nThis checkout now starts from the newest {}. \
         Run `git merge {previous_ref}` to bring your work back and resolve the conflicts, or do it again.",
        rejected.conflicts.join(", "),
        context.base_branch
    ))
}
