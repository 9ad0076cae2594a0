//! `dsh`: manual configuration of DeepSeek Harness.

use clap::{Args, Subcommand};
use serde_json::json;
use teamplane_client::home;
use teamplane_client::workspace::{Config, Workspace, format_local_url};

use super::context::Context;
use crate::compat::dsh::format_dsh_config;
use crate::output::Outcome;

#[derive(Args)]
pub struct Dsh {
    #[command(subcommand)]
    command: DshCommand,
}

#[derive(Subcommand)]
enum DshCommand {
    /// Print the MCP row for cordis.patch.yml
    PrintConfig,
}

impl Dsh {
    pub fn run(self, context: &Context) -> Outcome {
        let DshCommand::PrintConfig = self.command;
        let workspace_url = context.find_workspace()?.map(Workspace::get_server_url).transpose()?;
        let configured_url = home::read_variable("TEAMPLANE_URL").or(workspace_url);
        let config = format_dsh_config(
            &configured_url.unwrap_or_else(|| format_local_url(Config::DEFAULT_HOST, Config::DEFAULT_PORT)),
        );
        context.print_result(&json!({ "config": config }), |_| config.clone())
    }
}
