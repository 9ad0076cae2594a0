//! Decides whether a change may land: on submission, before its checks run, and again just before the base advances.

use std::slice;
use std::sync::Arc;

use serde_json::json;
use teamplane_model::approval::{Approval, ApprovalKind, ApprovalStatus, TTL_BOUNDS};
use teamplane_model::error_details::RefusedPathsDetails;
use teamplane_model::executor::RequiredLease;
use teamplane_model::gate::{RefusedPath, Submission};
use teamplane_model::id::{CommitId, TaskId};
use teamplane_model::identity::Role;
use teamplane_model::lease::Lease;
use teamplane_model::mandate::Mandate;
use teamplane_model::plan::{Claim, ClaimOrigin};
use teamplane_model::policy::{Decision, Effect, Gate};
use teamplane_model::resource::BranchName;
use teamplane_model::symbol::is_between_definitions;
use teamplane_model::{Error, ErrorCode, RepoPath, Resource, Result};

use super::checks::select_checks;
use crate::authorization::leases::{describe_lease, is_shared_path};
use crate::authorization::mandates::list_caller_mandate_chain;
use crate::authorization::{Request, WRITE_ACTION};
use crate::kernel::approvals::mark_approval_consumed;
use crate::lease::{self, LeaseOwner};
use crate::record::{AuthContext, SubmissionRecord};
use crate::{ReadContext, Tx, approval, plan, task};

/// What the authorization of a submission depends on, given that nothing denies it.
#[derive(Default)]
struct SubmissionAuthorization {
    /// The decisions that require an approval which was not presented.
    ask_decisions: Vec<Decision>,
    /// True if a presented approval satisfied a decision.
    has_presented_approval: bool,
    /// The highest fencing number among the leases that cover the change.
    max_fencing: u64,
}

impl SubmissionAuthorization {
    fn add_decision(&mut self, decision: Decision) {
        match decision.gates.iter().find(|verdict| verdict.gate == Gate::Approval) {
            Some(verdict) if verdict.passed => self.has_presented_approval = true,
            Some(_) => self.ask_decisions.push(decision),
            None => {}
        }
    }
}

/// The result of [`admit_submission`].
#[derive(PartialEq)]
pub(super) enum Admission {
    Admitted,
    /// A person must first approve the approval in `Submission::approval_id`.
    AwaitingApproval,
}

/// Returns the claim on the open task `task_id`. Fails with `task_not_started` if it is missing or reserved.
pub(super) fn require_started_claim(view: &ReadContext, task_id: &TaskId) -> Result<Arc<Claim>> {
    let task = task::find_open_task(view, task_id)?;
    task::find_claim(view, &task).filter(|claim| !claim.reserved).ok_or_else(|| {
        Error::conflict(ErrorCode::TaskNotStarted, format!("task {task_id} is not started, or its claim has ended"))
            .with_hint("start or claim the task first")
    })
}

/// Returns the requests that a submission makes: `task.submit`, then `git.push` if it lands on `target_branch`. Fails
/// if one of them is denied. A request that only requires an approval passes.
pub(super) fn require_can_submit(
    view: &ReadContext,
    task_id: &TaskId,
    target_branch: Option<&BranchName>,
    commit: Option<&CommitId>,
) -> Result<Vec<Request>> {
    let add_facts = |request: Request| request.with_fact("task", task_id).with_fact("commit", commit);
    let mut requests = vec![add_facts(Request::new("task.submit", Resource::from_task_id(task_id)?))];
    if let Some(branch) = target_branch {
        requests.push(add_facts(Request::new("git.push", Resource::Branch(branch.clone())).with_fact("force", false)));
    }
    for request in &requests {
        let decision = view.evaluate_request(request)?;
        if decision.decision == Effect::Deny {
            request.enforce_decision(view, decision)?;
        }
    }
    Ok(requests)
}

fn check_submission_requests(view: &ReadContext, submission: &Submission) -> Result<Vec<Request>> {
    let target_branch = submission.merge.then_some(&submission.base_branch);
    require_can_submit(view, &submission.task_id, target_branch, Some(&submission.commit))
}

/// Authorizes a new submission, and stores in `record` the fencing number and the approval that it relies on.
pub(super) fn admit_submission(tx: &mut Tx, record: &mut SubmissionRecord) -> Result<Admission> {
    let claim = require_started_claim(tx, &record.submission.task_id)?;
    tx.with_auth_context(resolve_author_auth_context(tx, &claim)?, |tx| {
        acquire_available_leases(tx, record, claim.origin);
        Ok(())
    })?;
    let SubmissionAuthorization { ask_decisions, has_presented_approval, max_fencing } =
        authorize_submission(tx, record)?;
    record.max_fencing_number = max_fencing;
    record.approved = has_presented_approval;
    let needs_review = is_review_required(tx, record, &claim)?;

    let requests = check_submission_requests(tx, &record.submission)?;
    if ask_decisions.is_empty() && !needs_review {
        for request in &requests {
            tx.authorize_request(request)?;
        }
        return Ok(Admission::Admitted);
    }
    let request = requests.last().ok_or_else(|| Error::internal("a submission has no authorization request"))?;
    let approval = match approval::find_open_approval(tx, request)? {
        Some(open_approval) => Approval::clone(&open_approval),
        None => create_submission_approval(tx, request, &ask_decisions, &record.submission)?,
    };
    record.submission.approval_id = Some(approval.id.clone());
    let has_sufficient_role =
        ask_decisions.iter().all(|decision| get_approver_role(decision) <= approval.required_role);
    if approval.status != ApprovalStatus::Approved || !has_sufficient_role {
        return Ok(Admission::AwaitingApproval);
    }
    record.approved = true;
    mark_approval_consumed(tx, &approval.id)?;
    Ok(Admission::Admitted)
}

/// Returns true if an agent asks to land work that no person has constrained: an unplanned task, or a planned task
/// with neither a scope nor a check.
fn is_review_required(view: &ReadContext, record: &SubmissionRecord, claim: &Claim) -> Result<bool> {
    let task = task::find_task(view, &claim.task_id)?;
    let has_no_scope_or_checks =
        task::find_scope_node(view, &task).scope.is_empty() && select_checks(view, slice::from_ref(record))?.is_empty();
    let is_unconstrained =
        claim.origin == ClaimOrigin::Unplanned || (claim.origin == ClaimOrigin::Plan && has_no_scope_or_checks);
    Ok(is_unconstrained && record.submission.merge && !view.caller.is_person())
}

/// Fails unless every condition under which `record` was admitted still holds for its submitter.
pub(super) fn reauthorize_submission(view: &ReadContext, record: &SubmissionRecord) -> Result<()> {
    let authorization = authorize_submission(&view.to_context_for(record.submitter.clone())?, record)?;
    if authorization.max_fencing > record.max_fencing_number {
        let message = format!(
            "a lease was reacquired after submission: fencing number is {}, expected at most {}",
            authorization.max_fencing, record.max_fencing_number
        );
        return Err(Error::conflict(ErrorCode::StaleFencing, message)
            .with_hint("another holder may have written meanwhile; merge the base and submit again"));
    }
    match authorization.ask_decisions.first() {
        Some(decision) if !record.approved => Err(Error::conflict(ErrorCode::ApprovalRequired, &decision.reason)
            .with_hint("submit again to request approval")),
        _ => Ok(()),
    }
}

fn get_approver_role(decision: &Decision) -> Role {
    decision.obligations.approval_role.unwrap_or(Role::Owner)
}

/// Creates one approval, bound to the commit, that satisfies all of `ask_decisions`.
fn create_submission_approval(
    tx: &mut Tx,
    request: &Request,
    ask_decisions: &[Decision],
    submission: &Submission,
) -> Result<Approval> {
    let strictest = ask_decisions.iter().max_by_key(|decision| get_approver_role(decision));
    let ttl_seconds = strictest.and_then(|decision| decision.obligations.ttl_seconds).unwrap_or(TTL_BOUNDS.max_seconds);
    let mut approval = Approval {
        rule_id: strictest.and_then(|decision| decision.rule_id.clone()),
        required_role: strictest.map_or(Role::Maintainer, get_approver_role),
        task: Some(submission.task_id.clone()),
        expires_at: tx.now.add_seconds(TTL_BOUNDS.clamp_seconds(Some(ttl_seconds))),
        ..approval::build_approval(tx, ApprovalKind::Action, request)?
    };
    // If no rule requires the approval, the person who holds the claim may also resolve it.
    if ask_decisions.is_empty() {
        approval.by_agent = true;
    }
    approval.fields.insert("submission".into(), json!(submission.id));
    approval::create_approval(tx, approval)
}

/// Returns the credentials under which the changed files are authorized: the submitter's if it presents a mandate or
/// `claim` has none, and otherwise those of the claim's mandate.
fn resolve_author_auth_context(view: &ReadContext, claim: &Claim) -> Result<AuthContext> {
    let (None, Some(mandate_id)) = (&view.caller.mandate, &claim.mandate_id) else {
        return Ok(AuthContext::clone(&view.caller.auth_context));
    };
    let mandate = view.get_record::<Mandate>(mandate_id).ok_or_else(|| {
        Error::forbidden(ErrorCode::MandateRevoked, format!("the task's mandate {mandate_id} has ended"))
            .with_hint("start the task again under a new mandate")
    })?;
    let subject =
        AuthContext::from_principal(view.get_project_name(), &mandate.claims.subject).with_mandate(mandate_id);
    Ok(AuthContext { task_token: claim.origin != ClaimOrigin::Hand, ..subject })
}

/// Checks the claim, the submitter's requests, every changed path and the write limit. It changes no state.
fn authorize_submission(view: &ReadContext, record: &SubmissionRecord) -> Result<SubmissionAuthorization> {
    let submission = &record.submission;
    let claim = require_started_claim(view, &submission.task_id)?;
    let task = task::find_task(view, &claim.task_id)?;
    plan::require_finishable(view, &task)?;
    let mut authorization = SubmissionAuthorization::default();
    for request in check_submission_requests(view, submission)? {
        authorization.add_decision(view.evaluate_request(&request)?);
    }
    let author_view = view.to_context_for(resolve_author_auth_context(view, &claim)?)?;
    let mut denied_paths = Vec::new();
    for path in &submission.changed_files {
        if let Err(error) = authorize_path(&author_view, record, path, &mut authorization) {
            denied_paths.push(RefusedPath { path: path.clone(), code: error.code, reason: error.message });
        }
    }
    require_no_denied_paths(submission, denied_paths)?;
    require_within_write_limit(&author_view, submission)?;
    Ok(authorization)
}

/// Fails, with the code of the first denial and all the denials as details, unless `denied_paths` is empty.
fn require_no_denied_paths(submission: &Submission, mut denied_paths: Vec<RefusedPath>) -> Result<()> {
    // Lease denials sort last, because waiting can resolve them but cannot resolve the others.
    denied_paths.sort_by_key(|denied| matches!(denied.code, ErrorCode::LeaseConflict | ErrorCode::LeaseRequired));
    let Some(first_denied) = denied_paths.first() else { return Ok(()) };
    let hint = match first_denied.code {
        ErrorCode::LeaseConflict => "wait until that lease ends, then submit again".into(),
        ErrorCode::LeaseRequired => {
            format!("acquire a lease on each of those files for task {}, then submit again", submission.task_id)
        }
        _ => format!(
            "restore those paths as they are on {}, commit and submit again; or ask a person for a wider scope",
            submission.base_branch
        ),
    };
    let path_list = plan::format_truncated_list(denied_paths.iter().map(|denied| denied.path.clone()));
    let message = format!("the task may not change {path_list}: {}", first_denied.reason);
    let error = Error::forbidden(first_denied.code.clone(), message).with_hint(hint);
    Err(error.with_details(RefusedPathsDetails { refused: denied_paths }))
}

fn require_within_write_limit(author_view: &ReadContext, submission: &Submission) -> Result<()> {
    let file_count = submission.changed_files.len() as u64;
    let write_limit =
        list_caller_mandate_chain(author_view).iter().map(|mandate| mandate.claims.limits.max_writes).min();
    if let Some(max_writes) = write_limit
        && file_count > max_writes
    {
        let message = format!("the submission changes {file_count} files, but the mandate allows {max_writes} writes");
        return Err(Error::forbidden(ErrorCode::WriteLimit, message)
            .with_hint("change fewer files, or ask a person for a higher maxWrites"));
    }
    Ok(())
}

/// Checks one changed path, and adds its decision and fencing numbers to `authorization`.
fn authorize_path(
    author_view: &ReadContext,
    record: &SubmissionRecord,
    path: &str,
    authorization: &mut SubmissionAuthorization,
) -> Result<()> {
    let file: RepoPath = path.parse()?;
    if file.is_control() || path.contains('\\') {
        let message = "a task may not change .git or .teamplane, or a path that contains a backslash";
        return Err(Error::forbidden(ErrorCode::ControlPath, message));
    }
    let decision = author_view.evaluate_request(&Request::new(WRITE_ACTION, Resource::File(file.clone())))?;
    // The other gates are skipped: leases are checked below by task, and the write limit over the whole change.
    for verdict in decision.gates.iter().filter(|verdict| !verdict.passed) {
        match verdict.gate {
            Gate::Policy => return Err(Error::forbidden(ErrorCode::PolicyDenied, &verdict.detail)),
            Gate::Mandate => return Err(Error::forbidden(ErrorCode::OutOfScope, &verdict.detail)),
            _ => {}
        }
    }
    authorization.add_decision(decision);
    for required in list_required_leases(author_view, record, &file) {
        let lease = require_covering_lease(author_view, &record.submission.task_id, &required)?;
        authorization.max_fencing = authorization.max_fencing.max(lease.fencing);
    }
    Ok(())
}

/// Returns the leases that the change to `file` requires: none for a shared path, else its symbols or the whole file.
fn list_required_leases(view: &ReadContext, record: &SubmissionRecord, file: &RepoPath) -> Vec<RequiredLease> {
    let file_key = Resource::File(file.clone());
    if is_shared_path(view, &file_key) {
        return Vec::new();
    }
    let symbol_leases: Vec<_> =
        record.required_leases.iter().filter(|required| required.key.get_path() == Some(file)).cloned().collect();
    if symbol_leases.is_empty() { vec![file_key.into()] } else { symbol_leases }
}

/// Returns the task's exclusive lease that covers `required`. Fails with `lease_conflict` or `lease_required`.
fn require_covering_lease(view: &ReadContext, task_id: &TaskId, required: &RequiredLease) -> Result<Arc<Lease>> {
    let owner = LeaseOwner::Task(task_id);
    if let Some(lease) = lease::find_covering_lease(view, required, owner) {
        return Ok(lease);
    }
    Err(match lease::find_line_conflicts(view, &required.key, &required.lines, owner).first() {
        Some(conflict) => Error::conflict(ErrorCode::LeaseConflict, describe_lease(view, conflict)),
        None => {
            Error::conflict(ErrorCode::LeaseRequired, format!("the task holds no exclusive lease on {}", required.key))
        }
    })
}

/// Acquires or extends the leases that the change requires. A manually started task must acquire its own leases,
/// except for the lines between definitions in a file where it already holds one.
fn acquire_available_leases(tx: &mut Tx, record: &SubmissionRecord, origin: ClaimOrigin) {
    let owner = LeaseOwner::Task(&record.submission.task_id);
    for file in record.submission.changed_files.iter().filter_map(|path| path.parse().ok()) {
        for required in list_required_leases(tx, record, &file) {
            let may_acquire = origin != ClaimOrigin::Hand
                || (is_between_definitions(&required.key)
                    && !lease::find_own_leases_in_file(tx, &required, owner).is_empty());
            // A failure is ignored here, because `authorize_submission` reports every missing lease.
            if may_acquire {
                tx.with_savepoint(|tx| lease::ensure_lease(tx, &required, owner)).ok();
            } else {
                tx.with_savepoint(|tx| lease::extend_lease_lines(tx, &required, owner)).ok();
            }
        }
    }
}
