//! Accepts a submission: authorizes it, fetches its commit, builds a trial merge, and enqueues it.

use std::path::Path;
use std::slice;
use std::sync::Arc;

use teamplane_model::error_details::SubmissionApprovalDetails;
use teamplane_model::executor::{BaseBranch, is_object_id};
use teamplane_model::gate::{Submission, SubmissionState, Submit};
use teamplane_model::id::{CommitId, TaskId};
use teamplane_model::plan::{Claim, ClaimOrigin, Node};
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::run_blocking;

use super::authorization::{Admission, admit_submission, require_can_submit, require_started_claim};
use super::candidate::{build_merge_commit, find_required_symbol_leases};
use super::checks::select_checks;
use super::merge_queue::MergeQueue;
use super::queries::{find_latest_submission, wait_for_verdict};
use super::submission::{decode_pack, encode_pack};
use super::worktree_cleanup::remove_worktree;
use crate::base::get_task_base;
use crate::record::{AuthContext, PackfileRecord, SubmissionRecord};
use crate::{ReadContext, RequestContext, Tx, ids, task};

/// A submission after its git work, before it is stored.
struct PreparedSubmission {
    record: SubmissionRecord,
    /// The packfile to store for other servers, if the database is shared. An error rejects the submission.
    shared_pack: Result<Option<Vec<u8>>>,
}

pub(super) async fn submit_task(call: RequestContext, input: Submit) -> Result<Submission> {
    validate_input(&input)?;
    let task = task::find_task(&call.read_snapshot()?, &input.id)?;
    let task_id = task.task_id.clone().unwrap_or_default();
    let record = match accept_submission(&call, &task, &task_id, &input).await {
        Ok(record) => record,
        Err(error) => return find_idempotent_result(&call, &task_id, input.commit.as_ref()).await.ok_or(error),
    };
    let timeout_seconds = input.wait_seconds.unwrap_or(u64::MAX);
    // The wait can be long, so the uploaded packfile is freed first.
    drop(input);
    let submission = wait_for_verdict(&call, &record.submission.id, timeout_seconds).await?;
    if submission.state == SubmissionState::AwaitingApproval
        && let Some(approval_id) = submission.approval_id
    {
        let message = format!("a person must approve the commit {}", submission.commit);
        let hint = format!("once a person has approved {approval_id}, submit the same commit again");
        let details = SubmissionApprovalDetails { approval_id, commit: submission.commit, task_id };
        return Err(Error::approval_required(ErrorCode::ApprovalRequired, message)
            .with_details(details)
            .with_hint(hint));
    }
    if submission.merged {
        remove_worktree(&call.engine.create_system_context(&call.auth_context.project), &task_id).await;
    }
    Ok(submission)
}

fn validate_input(input: &Submit) -> Result<()> {
    if input.verify.is_some() {
        return Err(Error::invalid(ErrorCode::VerifyTaskBound, "`verify` is not allowed: checks belong to the task")
            .with_hint("ask a person to set the task's checks"));
    }
    let is_commit_valid = match &input.commit {
        Some(commit) => is_object_id(commit),
        None => input.pack.is_none(),
    };
    if !is_commit_valid {
        return Err(Error::invalid(ErrorCode::InvalidCommit, "`commit` must be the full id of the commit to submit"));
    }
    Ok(())
}

/// Returns the task's landed submission if it is for `commit`, so that a retry after a lost reply gets the same reply.
async fn find_idempotent_result(
    call: &RequestContext,
    task_id: &TaskId,
    commit: Option<&CommitId>,
) -> Option<Submission> {
    let latest = find_latest_submission(call, task_id).await.ok().flatten();
    latest.filter(|submission| submission.merged && commit.is_none_or(|commit| *commit == submission.commit))
}

/// Returns the stored record, which is queued, awaiting approval or rejected.
async fn accept_submission(
    call: &RequestContext,
    task: &Node,
    task_id: &TaskId,
    input: &Submit,
) -> Result<Arc<SubmissionRecord>> {
    if call.auth_context.ended_task.is_some() {
        let message = "the mandate has expired, was revoked or ended with its task";
        return Err(Error::forbidden(ErrorCode::MandateRevoked, message)
            .with_hint("claim the task again, or ask for a new mandate"));
    }
    let claim = require_started_claim(&call.read_snapshot()?, task_id)?;
    let call = apply_claim_mandate(call, &claim)?;
    let view = call.read_snapshot()?;
    let base = get_task_base(&view, task)?;
    require_can_submit(&view, task_id, input.merge.then_some(&base.branch), input.commit.as_ref())?;

    let queue = MergeQueue::get_or_create(&call.engine, &call.auth_context.project, &base.branch);
    let pending_guard = queue.register_pending_submission();
    let record = build_submission_record(&view, task, &claim, &base, input);
    let pack = input.pack.as_deref().map(decode_pack).transpose()?;
    let prepared = run_blocking(move || prepare_submission(&view, &base, &claim, pack, record)).await?;
    let record = call.run_transaction(move |tx| enqueue_submission(tx, prepared)).await?;
    drop(pending_guard);
    queue.spawn_processor(&call.engine);
    Ok(record)
}

/// Returns `call` under the mandate of `claim` if the caller is the claim's worker, who need not present that mandate.
fn apply_claim_mandate(call: &RequestContext, claim: &Claim) -> Result<RequestContext> {
    let caller = call.read_snapshot()?.caller;
    let is_worker = claim.principal == *caller.get_id() && claim.origin != ClaimOrigin::Hand;
    if is_worker
        && caller.mandate.is_none()
        && !caller.is_owner()
        && let Some(mandate_id) = &claim.mandate_id
    {
        return Ok(call.engine.create_context(call.auth_context.with_mandate(mandate_id)));
    }
    Ok(call.clone())
}

/// `Submission::commit` is empty if `input` names no commit, until [`import_commit`] resolves it.
fn build_submission_record(
    view: &ReadContext,
    task: &Node,
    claim: &Claim,
    base: &BaseBranch,
    input: &Submit,
) -> SubmissionRecord {
    let submission = Submission {
        id: ids::new_id(view.now),
        task_id: claim.task_id.clone(),
        title: task.title.clone(),
        state: SubmissionState::Queued,
        ok: false,
        merged: false,
        merge: input.merge,
        base_branch: base.branch.clone(),
        commit: input.commit.clone().unwrap_or_default(),
        onto: None,
        merge_commit: None,
        changed_files: Vec::new(),
        conflicts: Vec::new(),
        refused: Vec::new(),
        verify: Vec::new(),
        code: None,
        reason: None,
        next: None,
        approval_id: None,
        pull_request: None,
        submitted_by: view.caller.get_id().clone(),
        submitted_at: view.now,
        updated_at: view.now,
    };
    SubmissionRecord {
        submission,
        submitter: AuthContext { approvals: Vec::new(), ..AuthContext::clone(&view.caller.auth_context) },
        timeout_ms: input.timeout_ms.filter(|timeout_ms| *timeout_ms > 0),
        max_fencing_number: 0,
        required_leases: Vec::new(),
        approved: false,
        pending_ref_update: None,
        base_advance_count: 0,
    }
}

/// Does all the blocking work for a submission. Fails, so that nothing is stored, if its checks cannot run here.
fn prepare_submission(
    view: &ReadContext,
    base: &BaseBranch,
    claim: &Claim,
    pack: Option<Vec<u8>>,
    mut record: SubmissionRecord,
) -> Result<PreparedSubmission> {
    let executors = view.engine.get_executors();
    let import_result = import_commit(view, base, claim, pack, &mut record.submission);
    if import_result.is_ok() && !select_checks(view, slice::from_ref(&record))?.is_empty() {
        executors.checks.require_ready()?;
    }
    record.required_leases = find_required_symbol_leases(view, base, &record.submission);
    let shared_pack = import_result.and_then(|tip| {
        // With a shared database, another server may be the one that lands the commit.
        if view.engine.database().is_shared() {
            executors.repositories.pack_objects(base, &record.submission.commit, &tip).map(Some)
        } else {
            Ok(None)
        }
    });
    Ok(PreparedSubmission { record, shared_pack })
}

/// Resolves the commit, copies its objects into the repository from `pack` or from the claim's worktree, and merges it
/// onto the base. Returns the base's tip.
fn import_commit(
    view: &ReadContext,
    base: &BaseBranch,
    claim: &Claim,
    mut pack: Option<Vec<u8>>,
    submission: &mut Submission,
) -> Result<CommitId> {
    let executors = view.engine.get_executors();
    let repositories = &*executors.repositories;
    let tip = repositories.fetch_tip(base)?;
    if pack.is_none()
        && let Some(worktree) = &claim.worktree
    {
        let requested_commit = if submission.commit.is_empty() { None } else { Some(&submission.commit) };
        if let Some(packed) = executors.worktrees.pack_worktree_commit(Path::new(worktree), requested_commit, &tip)? {
            submission.commit = packed.commit;
            pack = Some(packed.pack);
        }
    }
    if let Some(pack) = pack {
        repositories.unpack_objects(base, &pack)?;
    }
    if submission.commit.is_empty() || !repositories.has_commit(base, &submission.commit)? {
        let message = format!("the server has no commit for task {}", submission.task_id);
        return Err(Error::conflict(ErrorCode::CommitNotFound, message)
            .with_hint("commit the work, then submit from the checkout that contains the commit"));
    }
    build_merge_commit(view, base, &tip, submission)?;
    if submission.merge && submission.changed_files.is_empty() {
        let message = format!("commit {} changes nothing on {}", submission.commit, base.branch);
        let hint = "commit the work and submit again; work that landed and was reverted needs a new commit on the \
                    newest base; if the task needs no change, set its status to done";
        return Err(Error::conflict(ErrorCode::NothingToLand, message).with_hint(hint));
    }
    Ok(tip)
}

/// Stores the submission. If the present claim has an open submission of the same commit, returns that one instead.
fn enqueue_submission(tx: &mut Tx, prepared: PreparedSubmission) -> Result<Arc<SubmissionRecord>> {
    let PreparedSubmission { mut record, shared_pack } = prepared;
    let Submission { task_id, commit, merge, .. } = &record.submission;
    let claim = require_started_claim(tx, task_id)?;
    for open_record in tx.get_table::<SubmissionRecord>().iter_by_key(task_id) {
        // A check-only submission does not satisfy a request to land.
        let is_same_request = open_record.submission.commit == *commit && (open_record.submission.merge || !merge);
        if is_same_request && open_record.submission.submitted_at >= claim.claimed_at {
            return Ok(open_record.clone());
        }
        if open_record.pending_ref_update.is_some() {
            let message = format!("the task's commit {} is landing", open_record.submission.commit);
            return Err(
                Error::conflict(ErrorCode::TaskLanding, message).with_hint("wait for that submission's verdict")
            );
        }
    }
    let shared_pack = match shared_pack {
        Ok(shared_pack) => shared_pack,
        Err(error) => return record.with_rejection(error).store_record(tx),
    };
    let admission = match tx.with_savepoint(|tx| admit_submission(tx, &mut record)) {
        Ok(admission) => admission,
        Err(error) => return record.with_rejection(error).store_record(tx),
    };
    if let Some(pack) = shared_pack {
        tx.put_record(PackfileRecord { id: record.submission.id.clone(), pack: encode_pack(&pack) });
    }
    if admission == Admission::AwaitingApproval {
        return record.with_state(SubmissionState::AwaitingApproval).store_record(tx);
    }
    record.supersede_submissions(tx, SubmissionState::is_in_queue)?;
    record.submission.next = Some(format!("wait for the verdict on task {}", record.submission.task_id));
    record.store_record(tx)
}
