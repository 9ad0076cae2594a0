//! Selects the principal that a host's agent acts as. It is never the person, whatever the environment contains.

use std::path::Path;

use teamplane_model::constants::TASK_TOKEN_PREFIX;
use teamplane_model::guard::Host;
use teamplane_model::id::TaskId;
use teamplane_model::identity::{AddAgent, DisablePrincipal, Kind, Principal, WhoAmI};
use teamplane_model::operation::Credentials;
use teamplane_model::{Error, ErrorCode, ErrorKind, Result};

use crate::credentials::StoredToken;
use crate::home::read_variable;
use crate::hosts;
use crate::http::Client;
use crate::worker::{Origin, Worker, compute_short_hash};
use crate::workspace::Workspace;

pub fn is_task_token(token: &str) -> bool {
    token.starts_with(TASK_TOKEN_PREFIX)
}

/// Locates the token `name` for the server of `client`. A token of the workspace's team is never used for another
/// server.
fn locate_token(client: &Client, workspace: Option<&Workspace>, name: &str) -> Result<StoredToken> {
    match workspace {
        Some(workspace) if workspace.get_server_url()? == client.url => workspace.locate_token(name),
        _ => StoredToken::new(&client.url, name),
    }
}

/// Locates the agent token of `host`. An agent has a role in one project only, so each project has its own token.
fn locate_agent_token(client: &Client, workspace: Option<&Workspace>, host: Host) -> Result<StoredToken> {
    let project = client.credentials.project.as_ref().or(workspace.and_then(Workspace::get_project));
    let project_hash = compute_short_hash(project.map_or("", |project| project.as_str()));
    locate_token(client, workspace, &format!("{host}.{project_hash}"))
}

/// Gives `client` an agent's token and worker name if this process is a host's hook or MCP server, or runs in the
/// shell of a connected host. Otherwise returns `client` unchanged.
pub(crate) fn apply_agent_identity(client: Client, workspace: Option<&Workspace>, origin: Origin) -> Result<Client> {
    let is_connected = |host: &Host| {
        locate_agent_token(&client, workspace, *host).is_ok_and(|stored| matches!(stored.read_token(), Ok(Some(_))))
    };
    let Some(host) = origin.host.or_else(|| hosts::detect_enclosing_host().filter(is_connected)) else {
        return Ok(client);
    };
    let mut client = apply_agent_token(client, workspace, host)?;
    let checkout = workspace.map_or(Path::new(""), |workspace| &workspace.root);
    client.credentials.worker = Some(Worker::new(Origin { host: Some(host), ..origin }, checkout).get_name());
    Ok(client)
}

fn build_no_mandate_error(task_id: &TaskId) -> Error {
    Error::invalid(ErrorCode::NoMandate, "this worktree's task was started without a mandate")
        .with_hint(format!("a person must issue a mandate and run `teamplane task start {task_id} --id MANDATE`"))
}

pub fn build_not_connected_error(host: Host) -> Error {
    Error::invalid(ErrorCode::NotConnected, format!("{} is not connected to this project", host.get_display_name()))
        .with_hint(format!("a person must run `teamplane connect {host}` in the repository"))
}

/// Gives `client` the first available token: a task or agent token from the environment, the token of this
/// worktree's task, or the token that `connect` created.
fn apply_agent_token(client: Client, workspace: Option<&Workspace>, host: Host) -> Result<Client> {
    let has_task_token = client.credentials.token.as_deref().is_some_and(is_task_token);
    if has_task_token || has_agent_token_in_environment(&client, workspace)? {
        return Ok(client);
    }
    let is_workspace_server = client.credentials.workspace.is_some();
    let task = if is_workspace_server { workspace.and_then(Workspace::get_task_context) } else { None };
    let task_token = task.and_then(|task| task.task_token.clone());
    let agent_token = locate_agent_token(&client, workspace, host)?.read_token()?;
    match (task_token.or(agent_token), task) {
        (Some(token), _) => {
            Ok(client.with_credentials(Credentials { token: Some(token), mandate: None, ..client.credentials.clone() }))
        }
        (None, Some(task)) => Err(build_no_mandate_error(&task.task_id)),
        (None, None) => Err(build_not_connected_error(host)),
    }
}

fn has_agent_token_in_environment(client: &Client, workspace: Option<&Workspace>) -> Result<bool> {
    let person_token = locate_token(client, workspace, StoredToken::PERSON)?.read_token()?;
    match read_variable("TEAMPLANE_TOKEN") {
        Some(token) if Some(&token) != person_token.as_ref() => {
            Ok(find_token_owner(client, &token)?.is_some_and(|principal| principal.kind != Kind::User))
        }
        _ => Ok(false),
    }
}

/// Returns the principal that `token` authenticates, or `None` if the server does not recognize it.
fn find_token_owner(client: &Client, token: &str) -> Result<Option<Principal>> {
    match client.with_credentials(Credentials::from_token(token)).call_operation(WhoAmI {}) {
        Ok(me) => Ok(Some(me.principal)),
        Err(error) if error.kind == ErrorKind::Unauthenticated => Ok(None),
        Err(error) => Err(error),
    }
}

/// Returns the caller's agent for `host`, creating it if there is none. A disabled agent is not replaced.
pub fn ensure_agent(person_client: &Client, workspace: &Workspace, host: Host) -> Result<Principal> {
    let stored_token = locate_agent_token(person_client, Some(workspace), host)?;
    if let Some(token) = stored_token.read_token()?
        && let Some(agent) = find_token_owner(person_client, &token)?
    {
        return Ok(agent);
    }
    let person_name = person_client.call_operation(WhoAmI {})?.principal.display;
    let created =
        person_client.call_operation(AddAgent { display: format!("{person_name}'s {}", host.get_display_name()) })?;
    stored_token.write_token(&created.token)?;
    Ok(created.principal)
}

/// Disables the caller's agent for `host`, which ends its claims, and deletes its stored token.
pub fn disable_agent(person_client: &Client, workspace: &Workspace, host: Host) -> Result<()> {
    let stored_token = locate_agent_token(person_client, Some(workspace), host)?;
    let Some(token) = stored_token.read_token()? else { return Ok(()) };
    match find_token_owner(person_client, &token) {
        Ok(Some(agent)) => {
            person_client
                .call_operation(DisablePrincipal { id: agent.id.into(), reason: Some("disconnected".into()) })?;
        }
        Err(error) if !error.has_code(ErrorCode::PrincipalDisabled) => return Err(error),
        Ok(None) | Err(_) => {}
    }
    stored_token.delete_token()
}
