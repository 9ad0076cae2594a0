//! The state transitions of a submission record, and their side effects.

use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde_json::json;
use teamplane_model::error_details::{MergeConflictDetails, RefusedPathsDetails};
use teamplane_model::gate::{Submission, SubmissionState};
use teamplane_model::id::{CommitId, ProjectName, TaskId};
use teamplane_model::lease::EndReason;
use teamplane_model::plan::truncate_chars;
use teamplane_model::project::Project;
use teamplane_model::resource::BranchName;
use teamplane_model::{Error, ErrorCode, RepoPath, Result, Timestamp};

use crate::record::{PackfileRecord, SubmissionRecord};
use crate::store::PageQuery;
use crate::{Engine, RequestContext, Tx, lease, plan};

const MAX_REASON_CHARS: usize = 4000;

/// Renews the claim of every task that is queued or in review, because its worker is idle meanwhile.
pub(crate) fn renew_submitted_claims(tx: &mut Tx) -> Result<()> {
    let task_ids: Vec<_> =
        tx.get_table::<SubmissionRecord>().iter().map(|record| record.submission.task_id.clone()).collect();
    for task_id in &task_ids {
        plan::renew_claim(tx, task_id);
    }
    Ok(())
}

/// Returns the queued and in-review submissions of every project, each with its project's name.
pub(super) fn list_open_submissions(engine: &Engine) -> Vec<(ProjectName, Arc<SubmissionRecord>)> {
    let state = engine.load_state();
    let mut submissions = Vec::new();
    for project in state.get_table::<Project>("").iter() {
        let records = state.get_table::<SubmissionRecord>(&project.name).iter();
        submissions.extend(records.map(|record| (project.name.clone(), record.clone())));
    }
    submissions
}

/// Returns one page of the submissions of `task_id`, newest first.
pub(super) async fn load_task_submissions(call: &RequestContext, task_id: &TaskId) -> Result<Vec<SubmissionRecord>> {
    let page = PageQuery { partition_key: Some(task_id.into()), newest_first: true, ..PageQuery::default() };
    Ok(call.load_record_page(page).await?.items)
}

pub(super) fn encode_pack(pack: &[u8]) -> String {
    STANDARD.encode(pack)
}

pub(super) fn decode_pack(encoded_pack: &str) -> Result<Vec<u8>> {
    STANDARD
        .decode(encoded_pack)
        .map_err(|cause| Error::invalid(ErrorCode::InvalidPack, format!("`pack` is not base64: {cause}")))
}

/// The data of the `submit.*` events that carry a whole submission.
#[derive(Serialize)]
struct SubmissionEvent {
    #[serde(flatten)]
    submission: Submission,
    at: Timestamp,
    branch: BranchName,
}

impl SubmissionRecord {
    /// Returns the record in the state `Rejected`, with the code, message, hint and path lists of `error`.
    pub(super) fn with_rejection(mut self, error: Error) -> Self {
        let conflict_details = error.parse_details::<MergeConflictDetails>();
        let path_details = error.parse_details::<RefusedPathsDetails>();
        let submission = &mut self.submission;
        submission.conflicts = conflict_details.map(|details| details.conflicts).unwrap_or_default();
        submission.refused = path_details.map(|details| details.refused).unwrap_or_default();
        submission.code = Some(error.code);
        submission.reason = Some(truncate_chars(&error.message, MAX_REASON_CHARS));
        submission.next = Some(error.hint.unwrap_or_else(|| "fix the cause, then submit again".into()));
        self.with_state(SubmissionState::Rejected)
    }

    /// Returns the record in `state`, with the fields that derive from the state updated.
    pub(super) fn with_state(mut self, state: SubmissionState) -> Self {
        let submission = &mut self.submission;
        submission.state = state;
        submission.merged = state == SubmissionState::Merged;
        submission.ok =
            matches!(state, SubmissionState::Verified | SubmissionState::InReview | SubmissionState::Merged);
        if submission.ok {
            submission.next = None;
        }
        self
    }

    /// Stores the record. If its state changed, applies the transition with the submitter as the audit actor.
    pub(super) fn store_record(mut self, tx: &mut Tx) -> Result<Arc<Self>> {
        self.submission.updated_at = tx.now;
        let state = self.submission.state;
        let previous_state = tx.get_record::<Self>(&self.submission.id).map(|record| record.submission.state);
        let record = tx.put_record(self);
        let has_left_queue = previous_state.is_some_and(SubmissionState::is_in_queue) && !state.is_in_queue();
        if has_left_queue && tx.engine.database().is_shared() {
            // No other server needs the packfile any more.
            tx.put_record(PackfileRecord { id: record.submission.id.clone(), pack: String::new() });
        }
        if previous_state != Some(state) {
            tx.with_audit_actor(record.submitter.clone(), |tx| record.apply_transition(tx))?;
        }
        Ok(record)
    }

    /// Stores the record, unless a newer submission or another server has closed it since it was read.
    pub(super) fn store_if_open(self, tx: &mut Tx) -> Result<()> {
        if tx.get_record::<Self>(&self.submission.id).is_some() {
            self.store_record(tx)?;
        }
        Ok(())
    }

    /// Rejects, as `superseded`, the task's other open submissions whose state satisfies `is_superseded`.
    pub(super) fn supersede_submissions(
        &self,
        tx: &mut Tx,
        is_superseded: impl Fn(SubmissionState) -> bool,
    ) -> Result<()> {
        let superseded_records: Vec<_> = tx
            .get_table::<Self>()
            .iter_by_key(&self.submission.task_id)
            .filter(|other| other.submission.id != self.submission.id && is_superseded(other.submission.state))
            .map(|other| Self::clone(other))
            .collect();
        for record in superseded_records {
            let message = format!("the submission was superseded by commit {}", self.submission.commit);
            let error = Error::conflict(ErrorCode::Superseded, message).with_hint("see the task's latest submission");
            record.with_rejection(error).store_record(tx)?;
        }
        Ok(())
    }

    /// Applies the side effects of entering the current state.
    fn apply_transition(&self, tx: &mut Tx) -> Result<()> {
        let Submission { task_id, state, .. } = &self.submission;
        let has_open_submission = tx.get_table::<Self>().iter_by_key(task_id).next().is_some();
        let is_submitted = *state != SubmissionState::Rejected || has_open_submission;
        plan::update_claim(tx, task_id, |claim| claim.submitted = is_submitted);
        self.emit_state_event(tx)?;
        match state {
            SubmissionState::Merged => self.record_landing(tx),
            SubmissionState::InReview => {
                self.supersede_submissions(tx, |other_state| other_state == SubmissionState::InReview)?;
                lease::end_task_leases(tx, task_id, EndReason::Released)
            }
            SubmissionState::Rejected if self.submission.code != Some(ErrorCode::Superseded) => {
                self.record_rejection(tx);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn emit_state_event(&self, tx: &mut Tx) -> Result<()> {
        let Submission { id, task_id, commit, state, base_branch, .. } = &self.submission;
        let event_type = state.to_event_type();
        if matches!(state, SubmissionState::Queued | SubmissionState::Checking) {
            return tx.emit_event(event_type, json!({ "id": id, "taskId": task_id, "commit": commit, "at": tx.now }));
        }
        // The log is permanent and widely readable, so check output is omitted.
        let mut submission = self.submission.clone();
        for run in &mut submission.verify {
            run.output.clear();
        }
        tx.emit_event(event_type, SubmissionEvent { submission, at: tx.now, branch: base_branch.clone() })
    }

    fn record_landing(&self, tx: &mut Tx) -> Result<()> {
        let Submission { task_id, title, base_branch, changed_files, .. } = &self.submission;
        self.supersede_submissions(tx, |_| true)?;
        let reason = format!("{title:?} landed. Update from {base_branch} before you go on.");
        lease::mark_leases_outdated(tx, task_id, changed_files, &reason)?;
        // The base has already moved, so the landing is recorded even if the task was removed from the plan.
        let outcome =
            tx.with_savepoint(|tx| plan::mark_landed(tx, task_id, self.get_landed_commit(), self.build_evidence()));
        if let Err(error) = outcome {
            tracing::error!(%error, %task_id, "failed to mark a landed task as done");
        }
        Ok(())
    }

    /// Counts the rejection against the claim, and proposes a scope that includes the out-of-scope paths.
    fn record_rejection(&self, tx: &mut Tx) {
        let Submission { task_id, refused, .. } = &self.submission;
        let out_of_scope_paths: Vec<RepoPath> = refused
            .iter()
            .filter(|denied| denied.code == ErrorCode::OutOfScope)
            .filter_map(|denied| denied.path.parse().ok())
            .collect();
        plan::count_denial(tx, task_id);
        let request_wider_scope = |tx: &mut Tx| plan::propose_wider_scope(tx, task_id, &out_of_scope_paths);
        // The rejection is stored even if the submitter is no longer authorized to make a proposal.
        tx.with_savepoint(|tx| tx.with_auth_context(self.submitter.clone(), request_wider_scope)).ok();
    }

    pub(super) fn get_landed_commit(&self) -> &CommitId {
        self.submission.merge_commit.as_ref().unwrap_or(&self.submission.commit)
    }

    /// Returns the task's evidence lines: the landed commit, each check that passed, and the pull request's URL.
    fn build_evidence(&self) -> Vec<String> {
        let Submission { id, base_branch, verify, pull_request, .. } = &self.submission;
        let mut evidence = vec![plan::format_landing_evidence(base_branch, self.get_landed_commit(), id)];
        evidence.extend(verify.iter().map(|run| format!("passed: {}", run.command)));
        evidence.extend(pull_request.clone());
        evidence
    }
}
