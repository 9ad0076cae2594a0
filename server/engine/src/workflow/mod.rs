//! The operations that span several domains.

mod completion;
mod overview;

use teamplane_model::Result;
use teamplane_model::approval::{Approval, ApprovalKind, ResolveApproval};
use teamplane_model::plan::{Issued, NextTask, TaskUpdated, UpdateTask};

use self::completion::run_with_required_checks;
use crate::{Registry, RequestContext, approval, gate, memory, plan};

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_async(resolve_approval);
    registry.register_async(update_status);
    registry.register_async(claim_next_task);
    registry.register_async(overview::show_state);
}

/// Resolves an approval request and applies a plan proposal in one transaction. An error leaves the request pending.
async fn resolve_approval(call: RequestContext, input: ResolveApproval) -> Result<Approval> {
    let stored_approval = call.require_record::<Approval>(&input.id).await?;
    let attempt = |passed_checks| {
        let stored_approval = stored_approval.clone();
        let input = input.clone();
        call.run_transaction(move |tx| {
            let resolved = approval::record_resolution(tx, &stored_approval, input)?;
            match resolved.kind {
                ApprovalKind::Action => {}
                ApprovalKind::PlanEdit => plan::apply_resolution(tx, &resolved, passed_checks)?,
            }
            Ok(resolved)
        })
    };
    run_with_required_checks(&call, attempt).await
}

/// Changes a node's status. A task that becomes done must first pass its checks on the base.
async fn update_status(call: RequestContext, input: UpdateTask) -> Result<TaskUpdated> {
    run_with_required_checks(&call, |passed_checks| plan::update_status(&call, input.clone(), passed_checks)).await
}

/// Claims a task, and adds its context pack and, if requested, its worktree.
async fn claim_next_task(call: RequestContext, input: NextTask) -> Result<Issued> {
    let needs_worktree = input.worktree;
    let issued = plan::claim_next_task(&call, input).await?;
    if issued.issued.is_none() {
        return Ok(issued);
    }
    let issued = memory::attach_context_pack(&call, issued).await;
    if needs_worktree { gate::start_issued_task(&call, issued).await } else { Ok(issued) }
}
