//! `run`: a pool of agents that claim the plan's tasks, work on them and submit them.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use teamplane_client::hosts::build_headless_command;
use teamplane_model::Scope;
use teamplane_model::guard::Host;
use teamplane_model::plan::{CreateTask, NextTask};
use teamplane_model::time::parse_seconds;
use teamplane_runner::agent::launcher::{Launcher, find_executable};
use teamplane_runner::agent::pool::{AgentKind, RunReport, WorkerPool};
use teamplane_runner::agent::{build_worktree_missing_error, find_main_checkout};

use super::arguments::{AllowanceFlags, build_host_parser};
use super::context::Context;
use super::exit::to_exit_code;
use crate::output::{Outcome, TerminalProgress};
use crate::serving::{build_runtime, listen_for_stop_signal};

/// 128 plus SIGINT, by shell convention.
const INTERRUPTED_EXIT_CODE: u8 = 130;

#[derive(Args)]
pub struct Run {
    /// How many tasks to work on concurrently
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u8).range(1..=64), conflicts_with = "title")]
    jobs: u8,
    /// Run this agent without a terminal
    #[arg(long, conflicts_with = "command", value_parser = build_host_parser())]
    host: Option<Host>,
    /// How many times the agent retries a task that did not land
    #[arg(long, default_value = "2")]
    retries: u32,
    /// The timeout for one attempt
    #[arg(long, default_value = "2h", value_name = "DURATION")]
    timeout: String,
    /// Only this task
    #[arg(long, conflicts_with = "title")]
    task: Option<String>,
    /// Only this module's tasks
    #[arg(long, conflicts_with = "title")]
    module: Option<String>,
    /// Create one task with this title, and work on it in this terminal
    #[arg(long)]
    title: Option<String>,
    /// Paths that the new task may write. Repeat it for more
    #[arg(long, requires = "title")]
    paths: Vec<String>,
    /// A check for the new task
    #[arg(long, requires = "title", value_name = "COMMAND")]
    verify: Vec<String>,
    #[command(flatten)]
    allowances: AllowanceFlags,
    /// The agent. It reads the brief on standard input, in the file $TEAMPLANE_BRIEF, or as the argument {brief}
    #[arg(last = true, required_unless_present = "host")]
    command: Vec<String>,
}

impl Run {
    pub fn run(self, context: &Context) -> Outcome {
        let client = context.get_client()?.clone();
        let repository =
            find_main_checkout(&context.get_current_directory()?).ok_or_else(build_worktree_missing_error)?;
        let launcher = Launcher::new(&client.url, self.allowances.into())?;
        let attempt_timeout = Duration::from_secs(parse_seconds(&self.timeout)?);
        // A missing sandbox or program would fail every task, so both are checked before the first claim.
        launcher.sandbox.require_ready()?;
        let arguments = self.host.map_or(self.command, |host| build_headless_command(host, ""));
        find_executable(arguments.first().map_or("", String::as_str), &repository)?;

        let worker = match self.host {
            Some(host) => AgentKind::Host(host),
            None if self.title.is_some() => AgentKind::Interactive(arguments),
            None => AgentKind::Command(arguments),
        };
        let retries = if matches!(worker, AgentKind::Interactive(_)) { 0 } else { self.retries };
        let scope = Scope::parse(&self.paths)?;
        let task = match self.title {
            Some(title) => {
                let task = context.call_operation(CreateTask {
                    title,
                    scope,
                    verify: self.verify,
                    ..CreateTask::default()
                })?;
                Some(task.id.into())
            }
            None => self.task,
        };
        let pool = WorkerPool {
            client,
            repository,
            launcher,
            worker,
            worker_name_prefix: "run",
            task_filter: NextTask { task, module: self.module, ..NextTask::default() },
            max_concurrent_jobs: self.jobs.into(),
            max_retries: retries,
            attempt_timeout,
            display: Box::new(TerminalProgress::default()),
        };
        let runtime = build_runtime()?;
        let result = runtime.block_on(async { pool.run_tasks(listen_for_stop_signal()?).await });
        // Dropping the runtime would block on a request that still waits for the gate.
        runtime.shutdown_background();
        let report = result?;
        context.print_value(&report, format_summary)?;
        if report.interrupted {
            return Ok(ExitCode::from(INTERRUPTED_EXIT_CODE));
        }
        Ok(to_exit_code(report.failed.is_empty()))
    }
}

fn format_summary(report: &RunReport) -> String {
    let mut counts = format!("{} landed", report.landed.len());
    let other_outcomes =
        [(&report.in_review, "in review"), (&report.closed, "ended without a change"), (&report.failed, "failed")];
    for (tasks, label) in other_outcomes {
        if !tasks.is_empty() {
            counts += &format!(", {} {label}", tasks.len());
        }
    }
    let stop_reason = if report.interrupted {
        "Stopped. The claims are released, and the worktrees keep their work."
    } else {
        report.reason.as_deref().unwrap_or_default()
    };
    format!("{counts}.\n{stop_reason}")
}
