//! The watchdog: rules that release lapsed claims and flag work that a person should look at.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::mandate::Mandate;
use teamplane_model::plan::*;
use teamplane_model::time::format_short_duration;
use teamplane_model::{EventType, Result};

use super::cache::get_schedule;
use super::read::{describe_claim, get_node_index};
use super::records::get_plan_settings;
use super::{claim, oversight, unplanned};
use crate::record::ClaimEndNotice;
use crate::{ReadContext, Tx};

/// A claim is flagged after this many denials in a row.
const DENIAL_THRESHOLD: u32 = 5;
const MAX_DEAD_DEPENDENCY_FLAGS: usize = 100;

/// Ends what has expired in the plan, extends active claims and emits new flags.
pub(crate) fn sweep_plan(tx: &mut Tx) -> Result<()> {
    let now = tx.now;
    oversight::end_pause_if(tx, |pause| pause.until <= now)?;
    unplanned::remove_expired_tasks(tx)?;
    for notice in tx.get_table::<ClaimEndNotice>().list_due_records(now) {
        tx.update_record(&*notice, |notice| notice.expires_at = None);
    }
    // Ending one claim can change another, so each is read again by its id.
    for task_id in tx.get_table::<Claim>().iter().map(|claim| claim.task_id.clone()).collect::<Vec<_>>() {
        let Some(mut claim) = tx.get_record::<Claim>(&task_id).cloned() else { continue };
        if let Some(mandate_id) = &claim.mandate_id
            && tx.get_record::<Mandate>(mandate_id).is_some()
            && let Some(last_active_at) = tx.engine.activity.get_last_use(mandate_id)
        {
            claim = claim::extend_claim(tx, claim, last_active_at.min(now));
        }
        if !claim.reserved && claim.mandate_id.is_some() && claim::find_live_mandate(tx, &claim).is_none() {
            expire_claim(tx, &claim)?;
        } else {
            emit_new_flags(tx, &claim)?;
        }
    }
    Ok(())
}

/// Releases a claim whose mandate has ended, or reserves it for its worker if it has unlanded work.
fn expire_claim(tx: &mut Tx, claim: &Claim) -> Result<()> {
    let reason = if tx.now < claim.expires_at {
        "its mandate was revoked".into()
    } else if claim.origin == ClaimOrigin::Hand {
        "its mandate expired".into()
    } else {
        format!("it was idle for {}", format_short_duration(claim::get_claim_ttl_seconds(tx)))
    };
    let has_unlanded_work = match claim.origin {
        ClaimOrigin::Unplanned => false,
        ClaimOrigin::Hand => claim.worktree.is_some() || claim.has_changes(),
        ClaimOrigin::Plan => claim.has_changes(),
    };
    if !has_unlanded_work {
        return claim::release_claim(tx, claim, &reason);
    }
    claim::end_mandate(tx, claim, &reason)?;
    tx.update_record(claim, |claim| {
        claim.reserved = true;
        claim.flagged = vec![FlagKind::Reserved];
    });
    claim::emit_claim_event(tx, EventType::TaskLapsed, claim, Some(&reason))
}

fn list_claim_flags(view: &ReadContext, claim: &Claim) -> Vec<Flag> {
    let node_id = &claim.node_id;
    let build_flag = |kind: FlagKind, message: String| Flag { node_id: node_id.clone(), kind, message };
    if claim.reserved {
        return vec![build_flag(FlagKind::Reserved, describe_claim(view, claim))];
    }
    let mut flags = Vec::new();
    let idle_seconds = view.now.count_seconds_since(claim.progress_at);
    // Nothing reports the progress of a manual claim.
    let reports_progress = claim.origin == ClaimOrigin::Plan && !claim.submitted;
    if reports_progress && idle_seconds >= get_plan_settings(view).stall_seconds.into() {
        let message = format!("{node_id} is alive but has changed nothing for {}", format_short_duration(idle_seconds));
        flags.push(build_flag(FlagKind::Stalled, message));
    }
    if claim.refusals >= DENIAL_THRESHOLD {
        flags.push(build_flag(FlagKind::Refused, format!("{node_id} was refused {} times in a row", claim.refusals)));
    }
    flags
}

fn build_dead_dependency_flag((node, dependency): (&Arc<Node>, &Arc<Node>)) -> Flag {
    let is_canceled = dependency.is_task() || dependency.status == Status::Canceled;
    let cause = if is_canceled { "is canceled" } else { "has no work to finish" };
    let message = format!("{} waits for {}, which {cause}", node.id, dependency.id);
    Flag { node_id: node.id.clone(), kind: FlagKind::DeadDependency, message }
}

/// Returns the current flags of all claims, then those of dependencies that can never finish.
pub fn list_flags(view: &ReadContext, schedule: &Schedule) -> Vec<Flag> {
    let claim_flags = view.get_table::<Claim>().iter().flat_map(|claim| list_claim_flags(view, claim));
    claim_flags
        .chain(
            schedule.iter_unsatisfiable_dependencies().take(MAX_DEAD_DEPENDENCY_FLAGS).map(build_dead_dependency_flag),
        )
        .collect()
}

fn emit_flag(tx: &mut Tx, flag: &Flag) -> Result<()> {
    let task_id = tx.get_record::<Node>(&flag.node_id).and_then(|node| node.task_id.clone());
    let data = json!({ "taskId": task_id, "id": flag.node_id, "kind": flag.kind, "reason": flag.message });
    tx.emit_event(EventType::PlanFlagged, data)
}

fn emit_new_flags(tx: &mut Tx, claim: &Claim) -> Result<()> {
    for flag in list_claim_flags(tx, claim).iter().filter(|flag| !claim.flagged.contains(&flag.kind)) {
        claim::update_claim(tx, &claim.task_id, |claim| claim.flagged.push(flag.kind));
        emit_flag(tx, flag)?;
    }
    Ok(())
}

/// Flags each node that depends on `canceled` or on one of its descendants.
pub fn flag_dead_dependencies(tx: &mut Tx, canceled: &Node) -> Result<()> {
    let schedule = get_schedule(tx);
    let graph = schedule.graph();
    let canceled_index = get_node_index(&schedule, canceled)?;
    let is_in_canceled_subtree = |dependency: &Node| {
        graph.find_index(&dependency.id).is_some_and(|index| graph.is_ancestor_or_self(canceled_index, index))
    };
    let affected =
        schedule.iter_unsatisfiable_dependencies().filter(|(_, dependency)| is_in_canceled_subtree(dependency));
    for flag in affected.take(MAX_DEAD_DEPENDENCY_FLAGS).map(build_dead_dependency_flag) {
        emit_flag(tx, &flag)?;
    }
    Ok(())
}
