//! The context of every command: the global flags, the workspace, and a client for its server.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::ops::Deref;

use clap::Args;
use futures_util::FutureExt;
use serde::Serialize;
use teamplane_client::Connector;
use teamplane_model::id::{ApprovalId, PrincipalId, ProjectName};
use teamplane_model::identity::ListNames;
use teamplane_model::{Api, Error, Operation, Result};

use crate::output::{self, Outcome};

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalFlags {
    /// Print JSON, for programs
    #[arg(long, global = true)]
    pub json: bool,
    /// The project, if you have several [env: TEAMPLANE_PROJECT]
    #[arg(long, global = true, value_name = "NAME")]
    pub project: Option<ProjectName>,
    /// An approval for this command to consume
    #[arg(long, global = true, value_name = "ID")]
    pub approval: Option<ApprovalId>,
}

pub struct Context {
    pub globals: GlobalFlags,
    connector: Connector,
}

/// A command accesses the workspace and the server through the methods of `Connector`.
impl Deref for Context {
    type Target = Connector;

    fn deref(&self) -> &Connector {
        &self.connector
    }
}

impl Context {
    pub fn new(globals: GlobalFlags) -> Self {
        let connector = Connector::new(globals.project.clone(), globals.approval.as_ref().map(Into::into));
        Self { globals, connector }
    }

    /// Fetches every item of a paginated operation. `build_request` takes the cursor of a page, and `split_page`
    /// returns the items of a response and the next cursor.
    pub fn fetch_all_pages<O: Operation, T>(
        &self,
        build_request: impl Fn(Option<String>) -> O,
        split_page: impl Fn(O::Output) -> (Vec<T>, Option<String>),
    ) -> Result<Vec<T>> {
        let api: &dyn Api = self.get_client()?;
        run_without_runtime(api.fetch_all_pages(build_request, split_page))
    }

    /// Fetches the display names of principals. If the request fails, the result has no names.
    pub fn fetch_display_names(&self) -> DisplayNames {
        DisplayNames(self.call_operation(ListNames {}).map(|response| response.names).unwrap_or_default())
    }

    /// Prints `value` as JSON under `--json`, and otherwise as `format_text` formats it. Returns exit code 0.
    pub fn print_result<T: Serialize>(&self, value: &T, format_text: impl FnOnce(&T) -> String) -> Outcome {
        if self.globals.json { output::print_json(value) } else { output::print_line(&format_text(value)) }
    }

    /// Prints like `print_result`, for a command that continues afterwards or chooses its own exit code.
    pub fn print_value<T: Serialize>(&self, value: &T, format_text: impl FnOnce(&T) -> String) -> Result<()> {
        self.print_result(value, format_text).map(drop)
    }

    /// Prints like `print_result` to a terminal, and JSON to anything else. Scripts parse the output of some commands
    /// without passing `--json`.
    pub fn print_json_unless_terminal<T: Serialize>(
        &self,
        value: &T,
        format_text: impl FnOnce(&T) -> String,
    ) -> Outcome {
        if std::io::stdout().is_terminal() { self.print_result(value, format_text) } else { output::print_json(value) }
    }
}

pub struct DisplayNames(BTreeMap<PrincipalId, String>);

impl DisplayNames {
    /// Returns the display name of `principal`, or its id if the name is unknown.
    pub fn get_name(&self, principal: &PrincipalId) -> String {
        self.0.get(principal).cloned().unwrap_or_else(|| principal.to_string())
    }
}

/// Polls `future` once. That completes code that only awaits `Api` calls on the HTTP client, because the client blocks.
pub fn run_without_runtime<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    future.now_or_never().unwrap_or_else(|| Err(Error::internal("the future is pending: it requires an async runtime")))
}
