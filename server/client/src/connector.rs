//! Selects the server and the credentials for a process, from its environment and its workspace.

use std::cell::OnceCell;
use std::path::PathBuf;

use teamplane_model::error::IoContext;
use teamplane_model::id::ProjectName;
use teamplane_model::operation::Credentials;
use teamplane_model::{Operation, Result};

use crate::credentials::StoredToken;
use crate::home::read_variable;
use crate::http::{Client, parse_url};
use crate::local_team::LocalTeam;
use crate::worker::Origin;
use crate::workspace::{Workspace, build_not_initialized_error};
use crate::{daemon, identity};

/// Finds the workspace and connects to its server on first use, and caches both results.
pub struct Connector {
    /// The project that the caller selected. It overrides `TEAMPLANE_PROJECT`.
    project: Option<ProjectName>,
    /// The approval that each request presents.
    approval: Option<String>,
    /// Whether a server on this machine is started when it is needed.
    pub starts_server: bool,
    /// Set in a host's hook or MCP server.
    origin: Origin,
    directory: Option<PathBuf>,
    workspace: OnceCell<Result<Option<Workspace>>>,
    client: OnceCell<Result<Client>>,
}

struct Endpoint<'a> {
    url: String,
    /// Set only if `url` is this workspace's server, so that its credentials are never sent to another server.
    workspace: Option<&'a Workspace>,
}

impl Connector {
    pub fn new(project: Option<ProjectName>, approval: Option<String>) -> Self {
        Self {
            project,
            approval,
            starts_server: true,
            origin: Origin::default(),
            directory: None,
            workspace: OnceCell::new(),
            client: OnceCell::new(),
        }
    }

    /// Creates a connector for an agent that works in `directory`, regardless of the working directory of this process.
    pub fn from_agent_origin(origin: Origin, directory: PathBuf) -> Self {
        Self { origin, directory: Some(directory), ..Self::new(None, None) }
    }

    pub fn get_current_directory(&self) -> Result<PathBuf> {
        self.directory.clone().map_or_else(std::env::current_dir, Ok).io_context(|| "find the current directory".into())
    }

    /// Returns the workspace that contains the current directory, if any.
    pub fn find_workspace(&self) -> Result<Option<&Workspace>> {
        let workspace = self.workspace.get_or_init(|| Workspace::find_enclosing(&self.get_current_directory()?));
        workspace.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    /// Returns the workspace's team if its data is on this machine.
    pub fn find_local_team(&self) -> Result<Option<LocalTeam>> {
        self.find_workspace()?.and_then(Workspace::get_local_config).map(|config| config.to_local_team()).transpose()
    }

    pub fn get_client(&self) -> Result<&Client> {
        self.client.get_or_init(|| self.build_client()).as_ref().map_err(Clone::clone)
    }

    fn resolve_endpoint(&self) -> Result<Endpoint<'_>> {
        let url_override = read_variable("TEAMPLANE_URL").as_deref().map(parse_url).transpose()?;
        match (url_override, self.find_workspace()?) {
            (Some(url), Some(workspace)) if workspace.get_server_url()? == url => {
                Ok(Endpoint { url, workspace: Some(workspace) })
            }
            (Some(url), _) => Ok(Endpoint { url, workspace: None }),
            (None, Some(workspace)) => {
                let url = if self.starts_server {
                    daemon::ensure_server_url(workspace)?
                } else {
                    workspace.get_server_url()?
                };
                Ok(Endpoint { url, workspace: Some(workspace) })
            }
            (None, None) => Err(build_not_initialized_error()),
        }
    }

    /// Takes credentials from the environment, else from the task's context, else from the person's stored token.
    fn build_client(&self) -> Result<Client> {
        let Endpoint { url, workspace } = self.resolve_endpoint()?;
        let task = workspace.and_then(Workspace::get_task_context);
        let explicit_token = read_variable("TEAMPLANE_TOKEN");
        let explicit_mandate = read_variable("TEAMPLANE_MANDATE");
        let inferred_mandate = match task {
            Some(task) if explicit_token.is_some() && explicit_mandate.is_none() => task.mandate.clone(),
            _ => None,
        };
        let is_mandate_inferred = inferred_mandate.is_some();
        let token = match (explicit_token.or_else(|| task?.task_token.clone()), workspace) {
            (Some(token), _) => Some(token),
            (None, Some(workspace)) => workspace.locate_token(StoredToken::PERSON)?.read_token()?,
            (None, None) => StoredToken::new(&url, StoredToken::PERSON)?.read_token()?,
        };
        let credentials = Credentials {
            token,
            mandate: explicit_mandate.or(inferred_mandate),
            project: self.project.clone().or_else(|| read_variable("TEAMPLANE_PROJECT").map(Into::into)),
            workspace: workspace.and_then(Workspace::get_project).cloned(),
            worker: None,
            approval: self.approval.clone(),
        };
        let mut client = Client::new(&url, credentials)?;
        client.is_mandate_inferred = is_mandate_inferred;
        identity::apply_agent_identity(client, self.find_workspace()?, self.origin.clone())
    }

    pub fn call_operation<O: Operation>(&self, input: O) -> Result<O::Output> {
        self.get_client()?.call_operation(input)
    }
}
