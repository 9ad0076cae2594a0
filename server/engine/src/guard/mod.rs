//! The operations that the write guard calls. One transaction decides a whole tool call, and leases all its paths or
//! none.

mod required_leases;
mod writes;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use teamplane_model::canonical::compute_sha256_hex;
use teamplane_model::guard::{CheckWrites, FileNote, FileNotes, KeepAlive, ReportGuard, TouchFiles};
use teamplane_model::lease::Lease;
use teamplane_model::operation::{DONE, Done};
use teamplane_model::plan::{Claim, ClaimOrigin, OWN_TASK};
use teamplane_model::{Error, ErrorCode, ErrorKind, EventType, Operation, RepoPath, Resource, Result, Spec};
use teamplane_os::run_blocking;

use self::required_leases::{WriteAnalysis, analyze_writes};
use self::writes::{WriteDecision, decide_writes};
use crate::authorization::WRITE_ACTION;
use crate::record::AuthContext;
use crate::{ReadContext, Registry, RequestContext, lease, memory, plan, task};

const MAX_LOGGED_PATHS: usize = 20;

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_async(check_writes);
    registry.register_async(touch_files);
    registry.register_async(record_guard_report);
    registry.register_read(|_, _: KeepAlive| Ok(DONE));
}

/// Returns the claim of the worker that the request names. The name `@` selects the default worker's claim, or else
/// the principal's only claim.
fn find_worker_claim(view: &ReadContext) -> Option<Arc<Claim>> {
    let worker = view.caller.auth_context.worker.as_deref()?;
    let worker = if worker == OWN_TASK { None } else { Some(worker) };
    task::find_caller_claim(view, worker)
}

/// Returns the caller's credentials under the mandate of the named worker's claim, so that a worker needs no token
/// other than its principal's. Plan operations are excluded: they begin and end claims, and find them themselves.
pub(crate) fn find_worker_auth_context(view: &ReadContext, spec: &Spec) -> Option<AuthContext> {
    let has_presented_mandate = view.caller.mandate.is_some() || view.caller.auth_context.ended_task.is_some();
    if has_presented_mandate || !spec.task_tokens || spec.finds_own_claim {
        return None;
    }
    let claim = find_worker_claim(view)?;
    // An unplanned claim must expire when its worker is idle, even if the agent's session keeps sending keep-alives.
    if claim.origin == ClaimOrigin::Unplanned && spec.name == KeepAlive::SPEC.name {
        return None;
    }
    let mandate = plan::find_live_mandate(view, &claim)?;
    Some(view.caller.auth_context.with_mandate(&mandate.id))
}

async fn check_writes(call: RequestContext, mut input: CheckWrites) -> Result<FileNotes> {
    let paths: Vec<RepoPath> = input.writes.iter().map(|write| write.path.clone()).collect();
    let view = call.read_snapshot()?;
    let (input, WriteAnalysis { required_leases, warnings }) = run_blocking(move || {
        let analysis = analyze_writes(&view, &mut input.writes)?;
        Ok((input, analysis))
    })
    .await?;
    match call.run_transaction(move |tx| decide_writes(tx, &input, &required_leases)).await? {
        WriteDecision::Allowed => collect_file_notes(&call, &paths, warnings).await,
        WriteDecision::Denied(denial) => {
            if denial.kind == ErrorKind::Conflict {
                log_write_conflict(&call, &paths, &denial).await?;
            }
            Err(denial)
        }
    }
}

async fn log_write_conflict(call: &RequestContext, paths: &[RepoPath], conflict: &Error) -> Result<()> {
    let logged_paths: Vec<_> = paths.iter().take(MAX_LOGGED_PATHS).collect();
    let event_data = json!({
        "action": WRITE_ACTION,
        "paths": logged_paths,
        "code": conflict.code,
        "reason": conflict.message,
        "holders": conflict.details,
        "task": call.read_snapshot()?.caller.get_task_id(),
    });
    let event_type =
        if conflict.has_code(ErrorCode::LeaseConflict) { EventType::LeaseDenied } else { EventType::DecisionDenied };
    call.log_denial(event_type, event_data).await
}

async fn touch_files(call: RequestContext, input: TouchFiles) -> Result<FileNotes> {
    collect_file_notes(&call, &input.paths, Vec::new()).await
}

/// Returns `warnings` and the other warnings about the agent's own work, followed by the memory notes about `paths`.
async fn collect_file_notes(call: &RequestContext, paths: &[RepoPath], mut warnings: Vec<String>) -> Result<FileNotes> {
    let view = call.read_snapshot()?;
    warnings.extend(paths.iter().filter_map(|path| lease::find_review_warning(&view, &Resource::File(path.clone()))));
    warnings.extend(list_outdated_warnings(&view));
    let mut notes: Vec<_> = warnings.into_iter().map(|text| FileNote { id: compute_sha256_hex(&text), text }).collect();
    // A failure to read memory must not deny a write that was allowed.
    notes.extend(memory::find_file_notes(call, paths).await.unwrap_or_default());
    Ok(FileNotes { notes })
}

/// Returns a warning for each change that has landed in a file in which the caller holds a symbol lease.
fn list_outdated_warnings(view: &ReadContext) -> BTreeSet<String> {
    let own_leases = view.get_table::<Lease>().iter_by_key(&view.caller.get_holder_id());
    own_leases.filter_map(|lease| lease.outdated.clone()).collect()
}

async fn record_guard_report(call: RequestContext, input: ReportGuard) -> Result<Done> {
    if let Some(reason) = input.refused {
        let event_data =
            json!({ "action": "guard.check", "reason": reason, "taskId": call.read_snapshot()?.caller.get_task_id() });
        call.log_denial(EventType::DecisionDenied, event_data).await?;
    }
    if let Some(period) = input.switched_off {
        if period.until < period.from {
            let message = format!("`switchedOff.until` {} is before `switchedOff.from` {}", period.until, period.from);
            return Err(Error::invalid(ErrorCode::InvalidInput, message));
        }
        call.run_transaction(move |tx| tx.emit_event(EventType::GuardSwitchedOff, period)).await?;
    }
    Ok(DONE)
}
