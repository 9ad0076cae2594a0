//! `playground`: runs the whole product on a temporary repository, without setup.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use teamplane_client::workspace::Config;
use teamplane_model::operation::Credentials;
use teamplane_model::plan::ImportPlan;
use teamplane_model::words::format_count;
use teamplane_model::{Api, Result};
use teamplane_sandbox::Sandbox;
use tracing::level_filters::LevelFilter;

use super::context::Context;
use super::plan::read_import_request;
use super::serve::{create_sign_in_link, init_logging, open_browser};
use crate::output::{self, Outcome};
use crate::playground::environment::DemoEnvironment;
use crate::playground::{keep_claims_alive, live, scenario};
use crate::serving::{ListenOptions, build_runtime, listen_for_stop_signal};

#[derive(Args)]
pub struct Playground {
    /// Open the console in a browser, signed in
    #[arg(long)]
    open: bool,
    /// Show your own plan instead, from any file that `plan import` reads
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Let scripted workers work through the plan, with real commits, checks and denials
    #[arg(long, conflicts_with = "plan")]
    live: bool,
    /// Keep the temporary directory on exit
    #[arg(long)]
    keep: bool,
    #[arg(long, default_value = Config::DEFAULT_HOST)]
    host: String,
    /// By default any free port
    #[arg(long, default_value_t = 0)]
    port: u16,
}

impl Playground {
    pub fn run(self, context: &Context) -> Outcome {
        init_logging(LevelFilter::ERROR);
        build_runtime()?.block_on(async {
            let shutdown_signal = listen_for_stop_signal()?;
            // The built-in checks are trusted. Checks from a user's plan file require the sandbox.
            let sandbox = if self.plan.is_some() { Sandbox::from_environment() } else { Sandbox::new_unconfined() };
            let listen = ListenOptions { host: self.host.clone(), port: self.port, public_url: None };
            let mut environment = DemoEnvironment::start_server(&listen, sandbox).await?;
            let result = self.run_scenario(context, &environment).await;
            if result.is_ok() {
                shutdown_signal.await;
                environment.temporary_directory.disable_cleanup(self.keep);
            }
            environment.server.shut_down().await?;
            result?;
            if self.keep {
                let repository = environment.repository.display();
                let home = environment.home.display();
                output::print_notice(&format!(
                    "Kept. To serve it again: cd {repository} && TEAMPLANE_HOME={home} teamplane serve"
                ));
            }
            Ok(ExitCode::SUCCESS)
        })
    }

    /// Loads the plan, prints how to connect, and with `--live` runs the scripted workers.
    async fn run_scenario(&self, context: &Context, environment: &DemoEnvironment) -> Result<()> {
        let engine = &environment.server.engine;
        let token = &environment.team.token;
        let owner_client = engine.create_client(Credentials::from_token(token));
        match &self.plan {
            Some(file) => import_plan(&*owner_client, file).await?,
            None => engine.spawn_task(keep_claims_alive(scenario::seed_project(engine, token).await?)),
        }
        let link = create_sign_in_link(&*owner_client, &environment.server.url).await?;
        self.print_connection_details(context, environment, &link)?;
        if self.open {
            open_browser(&link);
        }
        if self.live {
            live::run_scripted_workers(environment, listen_for_stop_signal()?).await?;
        }
        Ok(())
    }

    fn print_connection_details(&self, context: &Context, environment: &DemoEnvironment, link: &str) -> Result<()> {
        let url = &environment.server.url;
        let owner = &environment.team.owner;
        let token = &environment.team.token;
        let repository = &environment.repository;
        let result = json!({ "console": link, "url": url, "owner": owner, "token": token, "repository": repository });
        context.print_value(&result, |_| {
            let cleanup_notice = if self.keep { "" } else { " and deletes everything" };
            format!(
                "Listening on {url}\nConsole: {link}\nOwner:   {} ({})\nToken:   {token}\nFolder:  {}\n\n\
                 The link signs you in once; after that, paste the token. For the command line:\n  \
                 export TEAMPLANE_URL={url} TEAMPLANE_TOKEN={token}\n\nCtrl-C stops it{cleanup_notice}.",
                owner.display,
                owner.id,
                repository.display(),
            )
        })
    }
}

async fn import_plan(api: &dyn Api, file: &Path) -> Result<()> {
    let report = api.run(ImportPlan { confirm_commands: true, ..read_import_request(file)? }).await?;
    output::print_notice(&format!(
        "Imported {} in {}, and skipped {}.",
        format_count(report.tasks, "task"),
        format_count(report.modules, "module"),
        format_count(report.skipped, "row")
    ));
    Ok(())
}
