//! `serve` and `open`: running the server, and opening its console.

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use teamplane_client::credentials::StoredToken;
use teamplane_client::daemon;
use teamplane_client::home::read_variable;
use teamplane_client::workspace::{Config, Workspace};
use teamplane_engine::Engine;
use teamplane_model::identity::CreateSignInCode;
use teamplane_model::operation::Credentials;
use teamplane_model::{Api, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::arguments::DatabaseFlag;
use super::context::{Context, run_without_runtime};
use super::engine_options::build_engine_options;
use super::local_team::find_local_team;
use crate::output::{self, Outcome};
use crate::serving::{ListenOptions, Server, build_runtime, listen_for_stop_signal};

#[derive(Args)]
pub struct Serve {
    /// The address to listen on; by default the one given to `init`
    #[arg(long)]
    host: Option<String>,
    /// 0 selects any free port
    #[arg(long)]
    port: Option<u16>,
    /// The server's external URL, such as https://teamplane.example.com behind a TLS proxy
    #[arg(long, value_name = "URL", env = "TEAMPLANE_PUBLIC_URL")]
    public_url: Option<String>,
    #[command(flatten)]
    database: DatabaseFlag,
    /// Log errors only
    #[arg(long)]
    quiet: bool,
    /// Open the console in a browser, signed in
    #[arg(long)]
    open: bool,
    /// Run as the background server. `start` passes this flag
    #[arg(long, hide = true)]
    background: bool,
}

impl Serve {
    pub fn run(self, context: &Context) -> Outcome {
        init_logging(if self.quiet { LevelFilter::ERROR } else { LevelFilter::INFO });
        let database_url = self.database.get_url();
        let team = find_local_team(context, database_url)?;
        let workspace = context.find_workspace()?;
        let config = workspace.and_then(Workspace::get_local_config);
        let default_host = config.map_or(Config::DEFAULT_HOST, |config| &config.host);
        let default_port = config.map_or(Config::DEFAULT_PORT, |config| config.port);
        let listen = ListenOptions {
            host: self.host.unwrap_or_else(|| default_host.into()),
            port: self.port.unwrap_or(default_port),
            public_url: self.public_url,
        };
        let stored_token = match workspace {
            Some(workspace) => workspace.locate_token(StoredToken::PERSON)?.read_token()?,
            None => None,
        };
        // A foreground server replaces a background server. The lock stops another from starting in the meantime.
        let startup_lock = if self.background { None } else { daemon::stop_background_server(&team)? };
        build_runtime()?.block_on(async {
            let shutdown_signal = listen_for_stop_signal()?;
            let engine = Engine::open(build_engine_options(&team, database_url)?).await?;
            let server = Server::start_listening(engine, &listen).await?;
            let _registration = team.register_server(&server.local_url, self.background)?;
            drop(startup_lock);
            let url = &server.url;
            context.print_value(&json!({ "address": server.address, "url": url }), |_| {
                format!("Listening on {}\nConsole: {url}\nMCP:     {url}/mcp", server.local_url)
            })?;
            tracing::info!(address = %server.address, "serving");
            if self.open {
                open_console(&server, read_variable("TEAMPLANE_TOKEN").or(stored_token)).await;
            }
            shutdown_signal.await;
            tracing::info!("stopping");
            server.shut_down().await?;
            Ok(ExitCode::SUCCESS)
        })
    }
}

/// Opens the console of `server` in a browser, signed in if `token` is valid.
async fn open_console(server: &Server, token: Option<String>) {
    let client = server.engine.create_client(Credentials { token, ..Credentials::default() });
    let link = create_sign_in_link(&*client, &server.url).await.unwrap_or_else(|_| server.url.clone());
    open_browser(&link);
}

/// Logs to standard error, as text to a terminal and as JSON otherwise. `TEAMPLANE_LOG` overrides `default_level`.
pub fn init_logging(default_level: LevelFilter) {
    let level = read_variable("TEAMPLANE_LOG").and_then(|level| level.parse().ok()).unwrap_or(default_level);
    let filter = Targets::new().with_target("teamplane", level).with_default(LevelFilter::ERROR);
    let builder = tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr);
    let _ = if std::io::stderr().is_terminal() {
        builder.finish().with(filter).try_init()
    } else {
        builder.json().finish().with(filter).try_init()
    };
}

/// Creates a single-use link that signs in as the principal of `api`. It expires after ten minutes.
pub async fn create_sign_in_link(api: &dyn Api, server_url: &str) -> Result<String> {
    let code = api.run(CreateSignInCode {}).await?.code;
    Ok(format!("{server_url}/sign-in?code={code}"))
}

pub fn open_browser(link: &str) {
    if open::that_detached(link).is_err() {
        output::print_notice("No browser could be started; open the link yourself.");
    }
}

#[derive(Args)]
pub struct Open {
    /// Only print the link
    #[arg(long)]
    print: bool,
}

impl Open {
    pub fn run(self, context: &Context) -> Outcome {
        let client = context.get_client()?;
        let link = run_without_runtime(create_sign_in_link(client, &client.url))?;
        if !self.print && !context.globals.json {
            open_browser(&link);
        }
        context.print_result(&json!({ "url": link }), |_| {
            format!("Console: {link}\nThe link works once, within ten minutes.")
        })
    }
}
