//! The `task` subcommands that act on a task's worktree.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use clap::{Args, Subcommand};
use serde::Serialize;
use teamplane_git::worktree::Worktree;
use teamplane_model::error::IoContext;
use teamplane_model::gate::{LaunchTask, ShowSubmission, StartTask};
use teamplane_model::id::{CommitId, MandateId, TaskId};
use teamplane_model::plan::{ShowTask, Task, TaskStatus};
use teamplane_model::{Error, ErrorCode, ErrorKind, Result};
use teamplane_runner::agent;
use teamplane_runner::agent::launcher::{Launcher, find_executable};
use teamplane_sandbox::Sandbox;

use super::arguments::{AllowanceFlags, WorktreeTask};
use super::context::Context;
use super::exit::to_exit_code;
use super::gate::wait_for_verdict;
use crate::output::{self, Outcome, start_spinner};
use crate::serving::build_runtime;

#[derive(Subcommand)]
pub enum WorktreeCommand {
    /// Start a task in a worktree of its own, and run the project's setup command there
    Start {
        #[command(flatten)]
        task: WorktreeTask,
        /// The mandate to work under
        #[arg(long = "id", visible_alias = "mandate", value_name = "MANDATE")]
        mandate: Option<MandateId>,
    },
    /// Run a command in a task's worktree, sandboxed, with the task's token
    Launch(Launch),
    /// Wait for the gate's verdict on a task's latest submission
    Wait(WorktreeTask),
    /// Remove the worktrees of finished tasks, except those that contain unlanded work
    Clean {
        /// Only report what would happen
        #[arg(long)]
        dry_run: bool,
    },
}

impl WorktreeCommand {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Start { task, mandate } => start_task(context, task, mandate),
            Self::Launch(command) => command.run(context),
            Self::Wait(task) => wait_for_verdict(context, task),
            Self::Clean { dry_run } => clean_worktrees(context, dry_run),
        }
    }
}

fn start_task(context: &Context, task: WorktreeTask, mandate_id: Option<MandateId>) -> Outcome {
    let request = StartTask { id: task.resolve_reference(context)?, mandate_id, clone: None };
    let client = context.get_client()?;
    let directory = context.get_current_directory()?;
    let spinner = start_spinner("Preparing the worktree");
    let response = build_runtime()?.block_on(agent::start_task(client, Some(&directory), request))?;
    drop(spinner);
    if let Some(setup) = &response.setup
        && !setup.ok
    {
        output::print_notice(&format!(
            "warning: the set-up `{}` failed, and runs again at the next start:\n{}",
            setup.command, setup.output
        ));
    }
    let Task { id, worktree, .. } = &response.task;
    context.print_result(&response, |_| format!("Started {id}\nWorktree: {}", worktree.as_deref().unwrap_or_default()))
}

#[derive(Args)]
pub struct Launch {
    #[command(flatten)]
    task: WorktreeTask,
    /// Return immediately, and send the command's output to a log
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    allowances: AllowanceFlags,
    #[arg(last = true, default_value = "dsh")]
    command: Vec<String>,
}

impl Launch {
    fn run(self, context: &Context) -> Outcome {
        let task = context.call_operation(ShowTask { id: self.task.resolve_reference(context)? })?;
        let launcher = Launcher::new(&context.get_client()?.url, self.allowances.into())?;
        let worktree = find_task_worktree(&context.get_current_directory()?, &task);
        // A missing sandbox or program is reported before the server records the launch.
        if let Some(worktree) = &worktree {
            launcher.sandbox.require_ready()?;
            find_executable(self.command.first().map_or("", String::as_str), &worktree.path)?;
        }
        let pid = if self.detach { None } else { Some(std::process::id()) };
        let response =
            context.call_operation(LaunchTask { id: task.id.into(), command: self.command.join(" "), pid })?;
        let worktree = worktree.ok_or_else(agent::build_worktree_missing_error)?;
        let mut command = launcher.build_command(&worktree, &response, &self.command)?;
        let describe_action = || format!("run {}", response.launch.command);
        if !self.detach {
            let status = command.status().io_context(describe_action)?;
            let exit_code = status.code().and_then(|code| u8::try_from(code).ok());
            return Ok(exit_code.map_or(ExitCode::FAILURE, ExitCode::from));
        }

        let log_path = agent::get_log_path(&worktree.path);
        let log_file = agent::open_log_for_append(&log_path)?;
        let process_group = spawn_detached(&command, &worktree.path, log_file).io_context(describe_action)?;
        context.print_result(&response.launch, |launch| {
            format!("Launched {} as process group {process_group}\nLog: {}", launch.id, log_path.display())
        })
    }
}

/// Finds the worktree of `task` that belongs to the repository around `directory`, or else at its recorded path.
fn find_task_worktree(directory: &Path, task: &Task) -> Option<Worktree> {
    agent::find_main_checkout(directory)
        .and_then(|repository| Worktree::open_for_task(&repository, &task.id))
        .or_else(|| Worktree::open(Path::new(task.worktree.as_ref()?)))
}

/// Spawns `command` in a new process group, with its output in `log_file`, and returns the group's id. A sandbox exits
/// with its parent process, so a shell remains as the parent after this process exits.
fn spawn_detached(command: &Command, working_directory: &Path, log_file: File) -> io::Result<u32> {
    let environment = command.get_envs().filter_map(|(name, value)| Some((name, value?)));
    let shell = Command::new("/bin/sh")
        .args(["-c", "\"$@\" & wait", "sh"])
        .arg(command.get_program())
        .args(command.get_args())
        .env_clear()
        .envs(environment)
        .current_dir(working_directory)
        .stdin(Stdio::null())
        .stdout(log_file.try_clone()?)
        .stderr(log_file)
        .process_group(0)
        .spawn()?;
    Ok(shell.id())
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CleanupResult {
    worktree: String,
    /// The unlanded work that removal would lose. The worktree is kept unless this is empty.
    at_risk: Vec<String>,
}

/// Removes the worktrees of finished tasks. Exits with 1 if one is kept because it contains unlanded work.
fn clean_worktrees(context: &Context, dry_run: bool) -> Outcome {
    let repository = agent::find_main_checkout(&context.get_current_directory()?)
        .ok_or_else(|| Error::invalid(ErrorCode::RepoNotFound, "the current directory is not in a git repository"))?;
    let sandbox = Sandbox::from_environment();
    let mut results = Vec::new();
    for worktree in Worktree::list_for_repository(&repository) {
        let task_id = worktree.get_task_id();
        if !is_task_finished(context, &task_id)? {
            continue;
        }
        let landed_commits = Vec::from_iter(fetch_landed_commit(context, &task_id));
        let unlanded_work = if dry_run {
            worktree.list_unlanded_work(&sandbox, &landed_commits)
        } else {
            worktree.remove_if_landed(&sandbox, &landed_commits)
        };
        let at_risk = unlanded_work
            .unwrap_or_else(|error| vec![format!("everything, as it could not be examined: {}", error.message)]);
        results.push(CleanupResult { worktree: worktree.path.display().to_string(), at_risk });
    }
    context.print_value(&results, |results| {
        if results.is_empty() {
            return "No finished task has a worktree here.".into();
        }
        results.iter().map(|result| format_cleanup_result(result, dry_run)).collect()
    })?;
    Ok(to_exit_code(results.iter().all(|result| result.at_risk.is_empty())))
}

fn is_task_finished(context: &Context, task_id: &TaskId) -> Result<bool> {
    match context.call_operation(ShowTask { id: task_id.into() }) {
        Ok(task) => Ok(matches!(task.status, TaskStatus::Merged | TaskStatus::Closed)),
        // The repository of another project may use the same directory for its worktrees.
        Err(error) if matches!(error.kind, ErrorKind::Forbidden | ErrorKind::NotFound) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Returns the commit of the task's latest submission, if that submission was merged.
fn fetch_landed_commit(context: &Context, task_id: &TaskId) -> Option<CommitId> {
    let submission = context.call_operation(ShowSubmission { id: task_id.into(), wait_seconds: None }).ok()?;
    if submission.merged { Some(submission.commit) } else { None }
}

fn format_cleanup_result(CleanupResult { worktree, at_risk }: &CleanupResult, dry_run: bool) -> String {
    if !at_risk.is_empty() {
        format!("Kept {worktree}, which holds work that has not landed:\n  {}\n", at_risk.join("\n  "))
    } else if dry_run {
        format!("Would remove {worktree}\n")
    } else {
        format!("Removed {worktree}\n")
    }
}
