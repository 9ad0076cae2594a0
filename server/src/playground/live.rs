//! `playground --live`: scripted workers execute the plan, with real commits, checks and rejections.

use std::time::Duration;

use serde_json::{Map, json};
use teamplane_client::Client;
use teamplane_model::Result;
use teamplane_model::identity::AddAgent;
use teamplane_model::operation::Credentials;
use teamplane_model::plan::{ListClaims, NextTask, ReleaseTask};
use teamplane_model::project::SetProject;
use teamplane_model::words::format_count;
use teamplane_runner::agent::launcher::{Allowances, Launcher};
use teamplane_runner::agent::pool::{AgentKind, WorkerPool};
use teamplane_sandbox::Sandbox;

use super::environment::DemoEnvironment;
use crate::output::{self, TerminalProgress};

const CHECK_COMMAND: &str = "sleep 1; ! git grep -n FIXME";
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(600);

/// Releases the scenario's claims, and runs scripted workers until the plan is done or `listen_for_stop_signal` completes.
pub async fn run_scripted_workers(environment: &DemoEnvironment, stop_signal: impl Future<Output = ()>) -> Result<()> {
    let owner = environment.server.engine.create_client(Credentials::from_token(&environment.team.token));
    let settings = Map::from_iter([("checks".into(), json!([CHECK_COMMAND]))]);
    owner.run(SetProject { settings, ..SetProject::default() }).await?;
    for claim in owner.run(ListClaims { all: true }).await?.claims {
        let reason = Some("the scripted workers take over".into());
        owner.run(ReleaseTask { id: claim.task_id.into(), worker: None, reason }).await?;
    }

    let agent = owner.run(AddAgent { display: "scripted worker".into() }).await?;
    let url = &environment.server.local_url;
    let pool = WorkerPool {
        client: Client::new(url, Credentials::from_token(agent.token))?,
        repository: environment.repository.clone(),
        launcher: Launcher {
            sandbox: Sandbox::new_unconfined(),
            allowances: Allowances::default(),
            server_url: url.clone(),
        },
        worker: AgentKind::Command(["sh", "-c", include_str!("worker.sh")].map(Into::into).into()),
        worker_name_prefix: "scripted",
        task_filter: NextTask::default(),
        max_concurrent_jobs: 3,
        max_retries: 2,
        attempt_timeout: ATTEMPT_TIMEOUT,
        display: Box::new(TerminalProgress::default()),
    };
    output::print_notice("Three scripted workers now go through the plan. No model runs.");
    let report = pool.run_tasks(stop_signal).await?;
    output::print_notice(&format!("The scripted workers landed {}.", format_count(report.landed.len(), "task")));
    Ok(())
}
