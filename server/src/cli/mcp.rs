//! `mcp`: the MCP server on standard input and output.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use teamplane_client::home::read_variable;
use teamplane_client::workspace::Workspace;
use teamplane_model::guard::Host;

use super::arguments::build_host_parser;
use super::context::Context;
use super::exit::build_usage_error;
use crate::mcp::serve_stdio;
use crate::output::Outcome;

#[derive(Args)]
pub struct Mcp {
    /// Act as the agent that `connect` created for this host. Without it, TEAMPLANE_TOKEN is used
    #[arg(long, value_parser = build_host_parser())]
    host: Option<Host>,
    /// The checkout, if it is not the current directory
    #[arg(long, value_name = "PATH")]
    dir: Option<PathBuf>,
}

impl Mcp {
    pub fn run(self, context: &Context) -> Outcome {
        let directory = context.get_current_directory()?.join(self.dir.unwrap_or_default());
        let workspace = Workspace::find_enclosing(&directory);
        let is_in_project = read_variable("TEAMPLANE_URL").is_some() || !matches!(workspace, Ok(None));
        let is_task_worktree = matches!(&workspace, Ok(Some(workspace)) if workspace.get_task_context().is_some());
        let has_token = read_variable("TEAMPLANE_TOKEN").is_some() || is_task_worktree;
        if self.host.is_none() && !(is_in_project && has_token) {
            return Err(build_usage_error("MCP needs a server and a token").with_hint(
                "run `teamplane connect HOST` in the repository, or set TEAMPLANE_URL and TEAMPLANE_TOKEN",
            ));
        }
        serve_stdio(self.host, directory, context.globals.project.as_ref().map(Into::into), is_in_project)?;
        Ok(ExitCode::SUCCESS)
    }
}
