//! Authorizes and records the launch of a command in a task's worktree.

use teamplane_model::gate::{Launch, LaunchTask, Launched};
use teamplane_model::plan::{Claim, truncate_chars};
use teamplane_model::{Error, ErrorCode, EventType, Resource, Result};

use super::authorization::require_started_claim;
use super::start::{find_effective_mandate, is_own_claim, issue_task_credentials};
use crate::authorization::Request;
use crate::record::Launches;
use crate::{ReadContext, Tx, task};

const MAX_STORED_LAUNCHES: usize = 20;
const MAX_COMMAND_CHARS: usize = 500;

/// Returns the project's recent launches that the caller may read, oldest first.
pub fn list_recent_launches(view: &ReadContext) -> Vec<Launch> {
    let is_visible = |launch: &&Launch| view.caller.is_lead() || view.caller.get_task_id() == Some(&launch.task);
    list_stored_launches(view).filter(is_visible).cloned().collect()
}

fn list_stored_launches(view: &ReadContext) -> impl Iterator<Item = &Launch> {
    view.get_table::<Launches>().iter().flat_map(|launches| &launches.0)
}

pub(super) fn launch_task(tx: &mut Tx, input: LaunchTask) -> Result<Launched> {
    if input.command.trim().is_empty() {
        return Err(Error::invalid(ErrorCode::InvalidCommand, "`command` must not be empty"));
    }
    let task_id = task::find_task(tx, &input.id)?.task_id.clone().unwrap_or_default();
    let command = truncate_chars(&input.command, MAX_COMMAND_CHARS);
    let request = Request::new("task.launch", Resource::from_task_id(&task_id)?).with_fact("command", &command);
    // A worker needs no allow rule to launch under its own claim, but a rule that matches the request still applies.
    let is_worker = tx.get_record::<Claim>(&task_id).is_some_and(|claim| is_own_claim(tx, claim));
    if !is_worker || tx.evaluate_policy(&request)?.rule_id.is_some() {
        tx.authorize_request(&request)?;
    }
    let claim = require_started_claim(tx, &task_id)?;
    let mandate = find_effective_mandate(tx, &claim);
    let credentials = issue_task_credentials(tx, mandate.as_deref())?;
    let launch = Launch {
        id: tx.generate_id(),
        task: task_id,
        command,
        pid: input.pid,
        actor: tx.caller.get_id().clone(),
        started_at: tx.now,
    };
    tx.emit_event(EventType::TaskLaunched, &launch)?;
    store_launch(tx, launch.clone());
    Ok(Launched { launch, token: credentials.task_token, mandate: credentials.signed_mandate })
}

/// Appends `launch`, and drops the oldest launches beyond `MAX_STORED_LAUNCHES`.
fn store_launch(tx: &mut Tx, launch: Launch) {
    let mut launches: Vec<_> = list_stored_launches(tx).cloned().collect();
    launches.push(launch);
    let excess_count = launches.len().saturating_sub(MAX_STORED_LAUNCHES);
    launches.drain(..excess_count);
    tx.put_record(Launches(launches));
}
