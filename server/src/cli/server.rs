//! `start`, `status` and `stop`: the background server on this machine, and the workers that use it.

use clap::Subcommand;
use serde_json::json;
use teamplane_client::daemon::{self, LocalDaemon};
use teamplane_client::home::read_variable;
use teamplane_model::audit::CheckHealth;
use teamplane_model::plan::{Holder, SummarizePlan};
use teamplane_model::{Error, ErrorCode};

use super::context::Context;
use crate::output::{Outcome, format_relative_time, format_table};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Start the server in the background. Any command that needs it does this automatically
    Start,
    /// Show whether the server runs, who is working, and whether they are guarded
    Status,
    /// Stop the server on this machine. The next command that needs it starts it again
    Stop,
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        let local_daemon = match context.find_workspace()? {
            Some(workspace) => LocalDaemon::from_workspace(workspace)?,
            None => None,
        };
        match self {
            Self::Start => {
                let server = local_daemon.ok_or_else(build_no_local_team_error)?.start_server()?;
                context.print_result(&server, |server| format!("Running at {} (process {})", server.url, server.pid))
            }
            Self::Stop => {
                let team = local_daemon.ok_or_else(build_no_local_team_error)?.team;
                let was_running = daemon::stop_server(&team)?.is_some();
                let message = if was_running { "Stopped" } else { "Not running" };
                context.print_result(&json!({ "stopped": was_running }), |_| message.into())
            }
            Self::Status if read_variable("TEAMPLANE_URL").is_some() => print_status(context, None),
            Self::Status => print_status(context, local_daemon),
        }
    }
}

fn build_no_local_team_error() -> Error {
    Error::invalid(ErrorCode::NoLocalTeam, "this directory's team is not on this machine")
        .with_hint("run this in the repository where `teamplane init` was run")
}

/// Prints the server's status. If `local_daemon` is given and is not running, this does not start it.
fn print_status(context: &Context, local_daemon: Option<LocalDaemon>) -> Outcome {
    let pid = local_daemon.as_ref().and_then(|daemon| daemon.team.find_running_server()).map(|server| server.pid);
    if local_daemon.is_some() && pid.is_none() {
        let message = "Not running. The next command that needs it starts it.";
        return context.print_result(&json!({ "running": false }), |_| message.into());
    }
    let url = &context.get_client()?.url;
    let version = context.call_operation(CheckHealth {})?.version;
    let workers = context.call_operation(SummarizePlan { claims_only: true, since: None })?.holders;
    let result = json!({ "running": true, "url": url, "version": version, "pid": pid, "workers": workers });
    context.print_result(&result, |_| {
        let process = pid.map(|pid| format!(" (process {pid})")).unwrap_or_default();
        format!("Running at {url}{process}, version {version}\n{}", format_worker_table(&workers))
    })
}

fn format_worker_table(workers: &[Holder]) -> String {
    if workers.is_empty() {
        return "Nobody is working.".into();
    }
    format_table(["TASK", "WHO", "WORKER", "GUARD", "SINCE"], workers.iter().map(format_worker_row))
}

fn format_worker_row(holder: &Holder) -> [String; 5] {
    let guard_state = if holder.guarded { "guarded" } else { "unguarded" };
    [
        holder.node_id.to_string(),
        holder.display.clone(),
        holder.worker.clone(),
        guard_state.into(),
        format_relative_time(holder.since),
    ]
}
