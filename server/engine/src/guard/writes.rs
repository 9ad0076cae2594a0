//! Decides the writes of one tool call: first the checkout, then policy, mandate and scope, then leases.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::approval::{Approval, ApprovalStatus};
use teamplane_model::constants::DEFAULT_WORKER;
use teamplane_model::error_details::{DenialDetails, LeaseConflict, OtherCheckoutDetails};
use teamplane_model::executor::RequiredLease;
use teamplane_model::guard::{CheckWrites, FileWrite};
use teamplane_model::id::ApprovalId;
use teamplane_model::identity::Kind;
use teamplane_model::lease::EndReason;
use teamplane_model::plan::Claim;
use teamplane_model::policy::Gate;
use teamplane_model::{Error, ErrorCode, EventType, RepoPath, Resource, Result, Scope};

use super::find_worker_claim;
use crate::authorization::leases::{describe_lease, find_overlapping_leases, is_caller_lease, is_shared_path};
use crate::authorization::{Request, WRITE_ACTION};
use crate::lease::{self, LeaseOwner};
use crate::record::AuthContext;
use crate::{ReadContext, Tx, approval, plan, task};

/// A denial is a value and not an `Err`, so that its side effects, such as an approval request, are committed.
pub(super) enum WriteDecision {
    Allowed,
    Denied(Error),
}

/// Selects the checks that apply to a write.
#[derive(Clone, Copy)]
enum EnforcementLevel {
    /// The write must be in scope, and acquires a lease.
    Full,
    /// The write is out of scope while enforcement is paused or observe-only. Other holders' leases still block it.
    ObserveOnly,
    /// Git ignores the path, so the write can never land. Only policy applies.
    PolicyOnly,
}

/// Allows all the writes of `input` or none. `required_leases` has one list for each write.
pub(super) fn decide_writes(
    tx: &mut Tx,
    input: &CheckWrites,
    required_leases: &[Vec<RequiredLease>],
) -> Result<WriteDecision> {
    if tx.caller.kind == Kind::User {
        let message = "the guard requires an agent's token, not a person's";
        return Err(
            Error::forbidden(ErrorCode::AgentRequired, message).with_hint("connect the agent's host to the project")
        );
    }
    if input.writes.iter().any(|write| write.path.is_root() && !write.folder) {
        return Err(Error::invalid(ErrorCode::InvalidPath, "`path` is the repository root, which is not a file")
            .with_hint("give the path of the file to write"));
    }
    let auth_context = match resolve_task_auth_context(tx, input) {
        Ok(auth_context) => auth_context,
        Err(denial) => return Ok(WriteDecision::Denied(denial)),
    };
    tx.with_auth_context(auth_context, |tx| {
        let mut with_approvals = AuthContext::clone(&tx.caller.auth_context);
        with_approvals.approvals.extend(list_granted_write_approvals(tx));
        match tx.with_savepoint(|tx| {
            tx.with_auth_context(with_approvals, |tx| authorize_writes(tx, input, required_leases))
        }) {
            Ok(()) => Ok(WriteDecision::Allowed),
            Err(denial) => handle_denial(tx, input, denial).map(WriteDecision::Denied),
        }
    })
}

/// A hook cannot present an approval, so every write approval that the caller was granted is presented implicitly.
fn list_granted_write_approvals(view: &ReadContext) -> Vec<ApprovalId> {
    view.get_table::<Approval>()
        .iter_by_key(view.caller.get_id())
        .filter(|approval| approval.status == ApprovalStatus::Approved && approval.action == WRITE_ACTION)
        .map(|approval| approval.id.clone())
        .collect()
}

/// Returns the caller's credentials under a task's mandate: the presented one, that of the worker's claim, or that of a
/// new unplanned claim. A call that writes only ignored paths needs no task.
fn resolve_task_auth_context(tx: &mut Tx, input: &CheckWrites) -> Result<AuthContext> {
    let auth_context = AuthContext::clone(&tx.caller.auth_context);
    if tx.caller.mandate.is_some() || input.writes.iter().all(is_ignored) {
        return Ok(auth_context);
    }
    let worker = auth_context.worker.as_deref();
    if let Some(end_notice) = worker.and_then(|worker| plan::take_end_notice(tx, worker)) {
        return Err(build_claim_ended_error(end_notice));
    }
    // A claim that was made without a worker name, as over plain HTTP, applies to every session of its principal.
    let existing_claim =
        find_worker_claim(tx).or_else(|| task::find_worker_claim(tx, tx.caller.get_id(), DEFAULT_WORKER));
    let claim = match existing_claim {
        Some(claim) => claim,
        None if input.strict => {
            return Err(task::build_no_claim_error("a strict guard allows writes only under a claim".into()));
        }
        None => tx.with_savepoint(|tx| plan::claim_unplanned_work(tx, worker, &input.checkout))?,
    };
    match plan::find_live_mandate(tx, &claim) {
        Some(mandate) => Ok(auth_context.with_mandate(&mandate.id)),
        None => Err(build_claim_ended_error(format!("your claim on {} has expired", claim.node_id))),
    }
}

fn build_claim_ended_error(message: String) -> Error {
    Error::conflict(ErrorCode::ClaimEnded, message).with_hint("claim a task again, then reread its files")
}

fn find_mandate_claim(view: &ReadContext) -> Option<Arc<Claim>> {
    view.get_record(view.caller.get_task_id()?).cloned()
}

pub(super) fn build_resource(write: &FileWrite) -> Resource {
    if write.folder { Resource::Dir(write.path.clone()) } else { Resource::File(write.path.clone()) }
}

/// Returns true if git ignores the path and the path is not protected. A host's local settings are often ignored, and
/// writing them could disable its guard.
fn is_ignored(write: &FileWrite) -> bool {
    write.ignored && Scope::new_unrestricted().contains_file(&write.path)
}

pub(super) fn is_out_of_scope(view: &ReadContext, write: &FileWrite) -> bool {
    let Some(mandate) = &view.caller.mandate else { return false };
    !is_ignored(write) && !mandate.claims.contains_resource(&build_resource(write))
}

fn get_enforcement_level(view: &ReadContext, write: &FileWrite) -> EnforcementLevel {
    let is_read_only =
        view.caller.mandate.as_ref().is_some_and(|mandate| !mandate.claims.scope.contains_action(WRITE_ACTION));
    if is_read_only {
        EnforcementLevel::Full
    } else if is_ignored(write) {
        EnforcementLevel::PolicyOnly
    } else if is_out_of_scope(view, write) && !write.path.is_control() && !plan::get_enforcement(view).is_enabled() {
        EnforcementLevel::ObserveOnly
    } else {
        EnforcementLevel::Full
    }
}

/// The request always waives the lease gate, because leases are acquired only after every path is authorized.
fn build_write_request(view: &ReadContext, write: &FileWrite) -> Request {
    let waived: &[Gate] = match get_enforcement_level(view, write) {
        EnforcementLevel::Full => &[Gate::Lease],
        EnforcementLevel::ObserveOnly => &[Gate::Lease, Gate::Mandate],
        EnforcementLevel::PolicyOnly => &[Gate::Lease, Gate::Mandate, Gate::WriteLimit],
    };
    let request = Request { skipped_gates: waived, ..Request::new(WRITE_ACTION, build_resource(write)) };
    match write.bytes {
        Some(byte_count) => request.with_fact("bytes", byte_count),
        None => request,
    }
}

/// Authorizes every write, acquires their leases, and records the changed files in the claim.
fn authorize_writes(tx: &mut Tx, input: &CheckWrites, required_leases: &[Vec<RequiredLease>]) -> Result<()> {
    for write in &input.writes {
        require_own_checkout(tx, input, write)?;
        tx.authorize_request(&build_write_request(tx, write))?;
    }
    for (write, write_leases) in input.writes.iter().zip(required_leases) {
        match get_enforcement_level(tx, write) {
            EnforcementLevel::Full => write_leases.iter().try_for_each(|required| acquire_write_lease(tx, required))?,
            EnforcementLevel::ObserveOnly => {
                require_no_foreign_lease(tx, &build_resource(write))?;
                let event_data = json!({ "taskId": tx.caller.get_task_id(), "path": write.path, "reason": "outside the task's scope" });
                tx.emit_event(EventType::GuardAlert, event_data)?;
            }
            EnforcementLevel::PolicyOnly => {}
        }
    }
    if let Some(claim) = find_mandate_claim(tx) {
        let file_writes = input.writes.iter().filter(|write| !is_ignored(write) && !write.folder);
        let paths: Vec<_> = file_writes.map(|write| write.path.clone()).collect();
        plan::record_writes(tx, &claim.task_id, &paths);
    }
    Ok(())
}

/// A task that has a worktree may write only there. Any other task may write only in the checkout where its agent runs,
/// unless that checkout is another task's worktree.
fn require_own_checkout(view: &ReadContext, input: &CheckWrites, write: &FileWrite) -> Result<()> {
    let is_in_worktree = input.checkout_task.is_some();
    let is_in_own_worktree = is_in_worktree && input.checkout_task.as_ref() == view.caller.get_task_id();
    let claim_worktree = find_mandate_claim(view).and_then(|claim| claim.worktree.clone());
    let allowed_checkout = match &claim_worktree {
        _ if is_in_own_worktree => Some(&input.checkout),
        Some(worktree) => Some(worktree),
        None if is_in_worktree => None,
        None => Some(&input.checkout),
    };
    let hint = match allowed_checkout {
        Some(checkout) if *checkout == write.checkout => return Ok(()),
        Some(checkout) => format!("write below {checkout}"),
        None => "work in your own task's checkout".into(),
    };
    let message = format!("{} is in another checkout, {}", write.path, write.checkout);
    let details = OtherCheckoutDetails {
        action: WRITE_ACTION.into(),
        resource: build_resource(write),
        task_id: view.caller.get_task_id().cloned(),
    };
    Err(Error::forbidden(ErrorCode::OtherCheckout, message).with_details(details).with_hint(hint))
}

fn require_no_foreign_lease(view: &ReadContext, key: &Resource) -> Result<()> {
    match find_overlapping_leases(view, key).iter().find(|lease| !is_caller_lease(view, lease)) {
        Some(lease) => Err(Error::conflict(ErrorCode::LeaseConflict, describe_lease(view, lease))),
        None => Ok(()),
    }
}

fn acquire_write_lease(tx: &mut Tx, required: &RequiredLease) -> Result<()> {
    if is_shared_path(tx, &required.key) || lease::find_covering_lease(tx, required, LeaseOwner::Caller).is_some() {
        return Ok(());
    }
    // A lease on a whole file or directory replaces the caller's narrower leases within it.
    if required.lines.is_empty() {
        for held in find_overlapping_leases(tx, &required.key) {
            if is_caller_lease(tx, &held) && lease::contains_key(&required.key, &held.key) {
                lease::end_lease(tx, &held, EndReason::Released)?;
            }
        }
    }
    lease::ensure_lease(tx, required, LeaseOwner::Caller)
}

/// Counts `denial` against the claim, and requests any approval that would resolve it. Returns the error for the agent.
fn handle_denial(tx: &mut Tx, input: &CheckWrites, denial: Error) -> Result<Error> {
    let claim = find_mandate_claim(tx);
    if let Some(claim) = &claim {
        plan::update_claim(tx, &claim.task_id, |claim| claim.guarded = true);
        plan::count_denial(tx, &claim.task_id);
    }
    if denial.has_code(ErrorCode::LeaseConflict) {
        return Ok(add_lease_wait_hint(denial));
    }
    let details: DenialDetails = denial.parse_details().unwrap_or_default();
    let Some(denied_write) = input.writes.iter().find(|write| details.resource == Some(build_resource(write))) else {
        return Ok(denial);
    };
    if denial.has_code(ErrorCode::ApprovalRequired) {
        let approval_id = ensure_write_approval(tx, denied_write)?;
        let hint = format!("a person has been asked ({approval_id}); once they approve, make the same edit again");
        return Ok(denial.with_hint(hint));
    }
    if let Some(claim) = claim
        && details.gate == Some(Gate::Mandate)
        && is_out_of_scope(tx, denied_write)
    {
        let scope = plan::get_claim_scope(tx, &claim);
        let message = format!("{} is outside the scope of {} ({scope})", denied_write.path, claim.node_id);
        let hint = request_wider_scope(tx, input, &claim)?;
        return Ok(Error { message, ..denial.with_code(ErrorCode::OutOfScope).with_hint(hint) });
    }
    Ok(denial)
}

fn add_lease_wait_hint(denial: Error) -> Error {
    let conflicts: Vec<LeaseConflict> = denial.parse_details().unwrap_or_default();
    let lease_description = match conflicts.first() {
        Some(LeaseConflict::Held(lease)) => format!("a lease on {}", lease.key),
        Some(LeaseConflict::Queued(_)) | None => "the lease".into(),
    };
    denial.with_hint(format!("work on something else meanwhile, or wait in the queue for {lease_description}"))
}

/// Returns the id of the caller's open approval for `write`, creating the approval if there is none.
fn ensure_write_approval(tx: &mut Tx, write: &FileWrite) -> Result<ApprovalId> {
    let request = build_write_request(tx, write);
    match approval::find_open_approval(tx, &request)? {
        Some(open_approval) => Ok(open_approval.id.clone()),
        None => Ok(approval::create_action_approval(tx, &request, None)?.id),
    }
}

/// Proposes adding the out-of-scope paths of `input` to the scope of `claim`. Returns the hint for the agent.
fn request_wider_scope(tx: &mut Tx, input: &CheckWrites, claim: &Claim) -> Result<String> {
    let out_of_scope_writes = input.writes.iter().filter(|write| is_out_of_scope(tx, write));
    let paths: Vec<RepoPath> = out_of_scope_writes.map(|write| write.path.clone()).collect();
    let widening_step = match plan::propose_wider_scope(tx, &claim.task_id, &paths)? {
        Some(approval_id) => format!("wait for a person to approve the wider scope requested for you ({approval_id})"),
        None => "propose a plan edit that widens it".into(),
    };
    Ok(format!(
        "stay inside the scope, or {widening_step}; \
         a person can also pause enforcement, or you can finish this task first"
    ))
}
