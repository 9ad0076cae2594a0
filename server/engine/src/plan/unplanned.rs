//! Unplanned work. It gets an inbox task, so that policy, leases and the log apply to it.

use std::collections::HashSet;
use std::sync::Arc;

use teamplane_model::id::NodeId;
use teamplane_model::identity::Kind;
use teamplane_model::plan::{Baseline, Claim, ClaimOrigin, EditOp, MAX_TITLE_CHARS, Node, NodeType, truncate_chars};
use teamplane_model::{Result, Timestamp};

use super::records::get_plan_settings;
use super::requests::build_plan_request;
use super::{claim, edit, tasks};
use crate::Tx;
use crate::task::{build_no_claim_error, resolve_worker_name};

const RETENTION_DAYS: u64 = 30;
const DAY_MILLIS: u64 = 86_400_000;

/// Creates and claims an unscoped inbox task for a worker of the caller's that writes in `checkout` with no claim.
pub fn claim_unplanned_work(tx: &mut Tx, worker: Option<&str>, checkout: &str) -> Result<Arc<Claim>> {
    if !get_plan_settings(tx).unplanned_work {
        return Err(build_no_claim_error("this project allows writes only under a claimed task".into()));
    }
    if tx.caller.mandate.is_some() || (tx.caller.kind != Kind::User && tx.caller.person.is_none()) {
        return Err(build_no_claim_error("an agent that works for no person writes only under a claimed task".into()));
    }
    tx.authorize_request(&build_plan_request("plan.claim"))?;
    let title =
        truncate_chars(&format!("Unplanned work by {}", tx.get_display_name(tx.caller.get_id())), MAX_TITLE_CHARS);
    let task = tasks::add_to_inbox(tx, Node::new(NodeType::Task, "", title))?;
    let baseline = Baseline { root: checkout.into(), ..Baseline::default() };
    let requested =
        claim::build_caller_claim(tx, resolve_worker_name(tx, worker)?, ClaimOrigin::Unplanned, Some(baseline));
    claim::begin_claim(tx, &task, requested)
}

/// Returns when a task that closed at `closed_at` leaves the plan. It is always a midnight, so that one edit removes
/// a whole day's tasks.
pub fn compute_removal_time(closed_at: Timestamp) -> Timestamp {
    Timestamp::from_millis((closed_at.as_millis().div_ceil(DAY_MILLIS) + RETENTION_DAYS) * DAY_MILLIS)
}

/// Removes old unplanned tasks from the plan, except those with a dependant or an open submission. Their events stay.
pub fn remove_expired_tasks(tx: &mut Tx) -> Result<()> {
    let expired = tx.get_table::<Node>().list_due_records(tx.now);
    if expired.is_empty() {
        return Ok(());
    }
    let dependencies: HashSet<&NodeId> = tx.get_table::<Node>().iter().flat_map(|node| &node.deps).collect();
    let (retained, removable): (Vec<_>, Vec<_>) =
        expired.into_iter().partition(|task| dependencies.contains(&task.id) || edit::has_open_submission(tx, task));
    for task in retained {
        tx.update_record(&*task, |task| task.kept_until = None);
    }
    if removable.is_empty() {
        return Ok(());
    }
    let ops: Vec<_> = removable.iter().map(|task| EditOp::RemoveNode { id: task.id.to_string() }).collect();
    let reason = format!("unplanned work that closed {RETENTION_DAYS} days ago");
    edit::commit_edit(tx, edit::preview_ops(tx, &ops)?, &reason, None)
}
