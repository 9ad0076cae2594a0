//! Processes one merge queue: merges a batch, checks it, and advances the base to exactly the commit that was checked.

use std::sync::Arc;

use teamplane_model::executor::{BaseBranch, CheckWorkspace, RepositoryExecutor};
use teamplane_model::gate::{Check, CheckRun, Landing, Submission, SubmissionState};
use teamplane_model::id::{CommitId, SubmissionId};
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::run_blocking;

use super::authorization::reauthorize_submission;
use super::candidate::build_merge_commit;
use super::checks::{attach_check_runs, build_check_failed_error, open_check_workspace, select_checks};
use super::merge_queue::MergeQueue;
use super::start::get_task_branch;
use super::submission::decode_pack;
use crate::base::get_base;
use crate::record::{PackfileRecord, SubmissionRecord};
use crate::{ReadContext, RequestContext, Tx, task};

const MAX_BATCH_SIZE: usize = 64;
/// A submission is rejected once somebody else has advanced the base this many times during its checks.
const MAX_CONCURRENT_BASE_UPDATES: u32 = 5;

/// Processes one batch, with the project's settings as they were when the batch was selected.
struct BatchProcessor<'a> {
    system: &'a RequestContext,
    queue: &'a Arc<MergeQueue>,
    base: BaseBranch,
    uses_pull_requests: bool,
}

#[derive(Default)]
struct CheckResults {
    /// The runs up to and including the first that failed.
    runs: Vec<CheckRun>,
    /// `None` if no check ran.
    workspace: Option<Arc<dyn CheckWorkspace>>,
}

/// The state of the base after an attempt to advance it.
struct RefUpdateOutcome {
    has_landed: bool,
    /// True if the base is no longer at the commit that the batch was merged onto.
    has_base_moved: bool,
    /// One message for each checkout of the base that could not be updated.
    checkout_warnings: Vec<String>,
}

/// Processes batches until `queue` is empty. A batch that fails its checks is bisected.
pub(super) async fn process_queue(system: &RequestContext, queue: &Arc<MergeQueue>) -> Result<()> {
    // The halves of failed batches. The last is tried next.
    let mut bisection_stack: Vec<Vec<SubmissionId>> = Vec::new();
    loop {
        if bisection_stack.is_empty() {
            queue.wait_for_batch(system).await?;
        }
        let _workspace_guard = queue.workspace_lock.lock().await;
        let view = system.read_snapshot()?;
        let base = get_base(&view, &queue.base_branch)?;
        let uses_pull_requests = view.require_project()?.settings.gate.landing == Landing::PullRequest;
        let processor = BatchProcessor { system, queue, base, uses_pull_requests };
        let mut batch = queue.list_queued_submissions(&view);
        let Some(first_record) = batch.first() else {
            return if uses_pull_requests { processor.warm_caches().await } else { Ok(()) };
        };
        // A ref update that was interrupted, as by a crash, is reconciled before anything else.
        if batch.iter().any(|record| record.pending_ref_update.is_some()) {
            batch.retain(|record| record.pending_ref_update.is_some());
            processor.reconcile_ref_update(batch, None).await?;
            continue;
        }
        match bisection_stack.pop() {
            Some(half) => batch.retain(|record| half.contains(&record.submission.id)),
            // A submission that does not land directly is checked alone, because no other merge may build on it.
            None if uses_pull_requests || !first_record.submission.merge => batch.truncate(1),
            None => batch.retain(|record| record.submission.merge),
        }
        batch.truncate(MAX_BATCH_SIZE);
        let failed_ids = processor.process_batch(batch).await?;
        if !failed_ids.is_empty() {
            let (first_half, second_half) = failed_ids.split_at(failed_ids.len() / 2);
            bisection_stack.push(second_half.to_vec());
            bisection_stack.push(first_half.to_vec());
        }
    }
}

impl BatchProcessor<'_> {
    /// Merges, checks and lands `batch`. If several submissions fail together, requeues them and returns their ids.
    async fn process_batch(&self, batch: Vec<SubmissionRecord>) -> Result<Vec<SubmissionId>> {
        let merged_records = self.build_merge_commits(batch).await?;
        let batch: Vec<_> =
            merged_records.into_iter().map(|record| record.with_state(SubmissionState::Checking)).collect();
        let checks = select_checks(&self.system.read_snapshot()?, &batch)?;
        let Some(head_commit) = batch.last().and_then(|record| record.submission.merge_commit.clone()) else {
            return Ok(Vec::new());
        };
        if !self.revalidate_and_transition(&batch, SubmissionState::Checking, &checks).await? {
            return Ok(Vec::new());
        }
        let (results, failure) = match self.run_checks(&batch, &head_commit, &checks).await {
            Ok(results) => {
                let failure = results.runs.iter().find(|run| !run.ok).map(build_check_failed_error);
                (results, failure)
            }
            Err(error) => (CheckResults::default(), Some(error)),
        };
        if failure.is_some() && batch.len() > 1 {
            let failed_ids = batch.iter().map(|record| record.submission.id.clone()).collect();
            self.store_records(batch.into_iter().map(|record| record.with_state(SubmissionState::Queued))).await?;
            return Ok(failed_ids);
        }

        let batch = attach_check_runs(&self.system.read_snapshot()?, batch, &results.runs)?;
        if let Some(error) = failure {
            self.store_records(batch.into_iter().map(|record| record.with_rejection(error.clone()))).await?;
        } else if batch.iter().any(|record| !record.submission.merge) {
            self.revalidate_and_transition(&batch, SubmissionState::Verified, &checks).await?;
        } else if self.uses_pull_requests {
            self.open_pull_requests(batch, &checks).await?;
        } else {
            let has_landed = self.land_batch(batch, head_commit, &checks).await?;
            if has_landed && let Err(error) = save_caches(results.workspace).await {
                tracing::warn!(%error, "failed to save the caches; the next checks start without them");
            }
        }
        Ok(Vec::new())
    }

    /// Merges each record of `batch` onto the previous merge commit, and returns those that merged. A record that fails
    /// to merge is rejected if it is first, and otherwise stays queued.
    async fn build_merge_commits(&self, batch: Vec<SubmissionRecord>) -> Result<Vec<SubmissionRecord>> {
        let packfiles: Vec<PackfileRecord> = if self.system.engine.database().is_shared() {
            let ids: Vec<_> = batch.iter().map(|record| record.submission.id.clone()).collect();
            self.system.load_records(&ids).await?
        } else {
            Vec::new()
        };
        let view = self.system.read_snapshot()?;
        let merge_batch = move |repositories: &dyn RepositoryExecutor, base: &BaseBranch| {
            let mut merged_records = Vec::new();
            let mut rejected_records = Vec::new();
            // If the fetch fails, its error rejects every record.
            let mut head_commit = repositories.fetch_tip(base);
            for mut record in batch {
                record.submission.verify.clear();
                let packfile = packfiles.iter().find(|packfile| packfile.id == record.submission.id);
                let merge_result = head_commit
                    .clone()
                    .and_then(|onto| ensure_merge_commit(&view, base, &onto, packfile, &mut record.submission));
                match merge_result {
                    Ok(merge_commit) => {
                        head_commit = Ok(merge_commit);
                        merged_records.push(record);
                    }
                    Err(error) if merged_records.is_empty() => rejected_records.push(record.with_rejection(error)),
                    Err(_) => {}
                }
            }
            Ok((merged_records, rejected_records))
        };
        let (merged_records, rejected_records) = self.run_in_repository(merge_batch).await?;
        if !rejected_records.is_empty() {
            self.store_records(rejected_records).await?;
        }
        Ok(merged_records)
    }

    /// Moves every record of `batch` to `state` and returns true, if each is still open and authorized and `checks` are
    /// still the batch's checks. Otherwise rejects the unauthorized records, leaves the others, and returns false.
    async fn revalidate_and_transition(
        &self,
        batch: &[SubmissionRecord],
        state: SubmissionState,
        checks: &[Check],
    ) -> Result<bool> {
        let batch = batch.to_vec();
        let checks = checks.to_vec();
        self.write_as_leader(move |tx| {
            let mut is_valid = select_checks(tx, &batch)? == checks;
            for record in &batch {
                is_valid &= tx.get_record::<SubmissionRecord>(&record.submission.id).is_some();
                if let Err(error) = reauthorize_submission(tx, record) {
                    SubmissionRecord { pending_ref_update: None, ..record.clone() }
                        .with_rejection(error)
                        .store_if_open(tx)?;
                    is_valid = false;
                }
            }
            if is_valid {
                batch.into_iter().try_for_each(|record| record.with_state(state).store_if_open(tx))?;
            }
            Ok(is_valid)
        })
        .await
    }

    /// Runs `checks` in order on `commit`, and stops at the first that fails. Stores the progress in `batch`'s records.
    async fn run_checks(
        &self,
        batch: &[SubmissionRecord],
        commit: &CommitId,
        checks: &[Check],
    ) -> Result<CheckResults> {
        if checks.is_empty() {
            return Ok(CheckResults::default());
        }
        let workspace = open_check_workspace(&self.system.read_snapshot()?, &self.base)?;
        let prepared_workspace = workspace.clone();
        let commit = commit.clone();
        run_blocking(move || prepared_workspace.prepare_commit(&commit)).await?;
        self.queue.workspace.send_replace(Some(workspace.clone()));
        let mut runs = Vec::new();
        for check in checks {
            let mut progress = runs.clone();
            progress.push(CheckRun { command: check.command.clone(), ..CheckRun::default() });
            let records = attach_check_runs(&self.system.read_snapshot()?, batch.to_vec(), &progress)?;
            self.store_records(records).await?;

            let run = workspace.run_check(check).await?;
            let has_passed = run.ok;
            runs.push(run);
            if !has_passed {
                break;
            }
        }
        Ok(CheckResults { runs, workspace: Some(workspace) })
    }

    /// Builds cold caches by running the checks on the base's tip. A change in review is not trusted yet, so with pull
    /// requests the caches of its run are never saved.
    async fn warm_caches(&self) -> Result<()> {
        if !open_check_workspace(&self.system.read_snapshot()?, &self.base)?.has_cold_caches() {
            return Ok(());
        }
        let checks = select_checks(&self.system.read_snapshot()?, &[])?;
        let tip = self.run_in_repository(|repositories, base| repositories.fetch_tip(base)).await?;
        let results = self.run_checks(&[], &tip, &checks).await?;
        save_caches(results.workspace).await
    }

    async fn open_pull_requests(&self, batch: Vec<SubmissionRecord>, checks: &[Check]) -> Result<()> {
        if !self.revalidate_and_transition(&batch, SubmissionState::Landing, checks).await? {
            return Ok(());
        }
        for mut record in batch {
            let task = task::find_task(&self.system.read_snapshot()?, &record.submission.task_id)?;
            let branch = get_task_branch(&task)?;
            let submission = record.submission.clone();
            let open_result = self
                .run_in_repository(move |repositories, base| repositories.open_pull_request(base, &branch, &submission))
                .await;
            let updated_record = match open_result {
                Ok(url) => {
                    record.submission.pull_request = Some(url);
                    record.submission.merge_commit = None;
                    record.with_state(SubmissionState::InReview)
                }
                Err(error) => record.with_rejection(error),
            };
            self.store_records([updated_record]).await?;
        }
        Ok(())
    }

    /// Stores the intended ref update, then advances the base to `new_tip`. Returns true if the batch landed.
    async fn land_batch(&self, mut batch: Vec<SubmissionRecord>, new_tip: CommitId, checks: &[Check]) -> Result<bool> {
        let old_tip = batch.first().and_then(|record| record.submission.onto.clone()).unwrap_or_default();
        for record in &mut batch {
            record.pending_ref_update = Some((old_tip.clone(), new_tip.clone()));
        }
        if !self.revalidate_and_transition(&batch, SubmissionState::Landing, checks).await? {
            return Ok(false);
        }
        let update_result =
            self.run_in_repository(move |repositories, base| repositories.advance_base(base, &old_tip, &new_tip)).await;
        self.reconcile_ref_update(batch, update_result.err()).await
    }

    /// Reads the base to find out whether the batch's ref update took effect, and stores the result. `update_error` is
    /// the error that the update reported, if it is known. Returns true if the batch landed.
    async fn reconcile_ref_update(&self, batch: Vec<SubmissionRecord>, update_error: Option<Error>) -> Result<bool> {
        let Some((old_tip, new_tip)) = batch.first().and_then(|record| record.pending_ref_update.clone()) else {
            return Ok(false);
        };
        let outcome = self
            .run_in_repository(move |repositories, base| complete_ref_update(repositories, base, &old_tip, &new_tip))
            .await?;
        let records = batch.into_iter().map(|record| self.apply_outcome(record, &outcome, update_error.as_ref()));
        self.store_records(records).await?;
        Ok(outcome.has_landed)
    }

    /// Returns `record` as merged, rejected or queued again.
    fn apply_outcome(
        &self,
        mut record: SubmissionRecord,
        outcome: &RefUpdateOutcome,
        update_error: Option<&Error>,
    ) -> SubmissionRecord {
        let branch = &self.base.branch;
        record.pending_ref_update = None;
        if outcome.has_base_moved {
            record.base_advance_count += 1;
        }
        if outcome.has_landed {
            let mut merged_record = record.with_state(SubmissionState::Merged);
            if !outcome.checkout_warnings.is_empty() {
                merged_record.submission.next = Some(outcome.checkout_warnings.join("\n"));
            }
            return merged_record;
        }
        if let Some(error) = update_error
            && !outcome.has_base_moved
        {
            let message = format!("base branch {branch} rejected the update: {}", error.message);
            let hint = "nothing landed; if the branch is protected, an owner can set `landing` to pull_request";
            return record.with_rejection(Error::conflict(ErrorCode::BaseRefused, message).with_hint(hint));
        }
        if record.base_advance_count >= MAX_CONCURRENT_BASE_UPDATES {
            let message = format!("base branch {branch} advanced during checks {MAX_CONCURRENT_BASE_UPDATES} times");
            return record.with_rejection(Error::conflict(ErrorCode::BaseMoving, message).with_hint("submit again"));
        }
        record.with_state(SubmissionState::Queued)
    }

    /// Runs `operation` on the blocking thread pool.
    async fn run_in_repository<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&dyn RepositoryExecutor, &BaseBranch) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let repositories = self.system.engine.get_executors().repositories.clone();
        let base = self.base.clone();
        run_blocking(move || operation(&*repositories, &base)).await
    }

    async fn store_records(&self, records: impl IntoIterator<Item = SubmissionRecord>) -> Result<()> {
        let records: Vec<_> = records.into_iter().collect();
        self.write_as_leader(|tx| records.into_iter().try_for_each(|record| record.store_if_open(tx))).await
    }

    /// Runs `transaction` on the writer. Fails with `lane_taken` if another server has become the leader.
    async fn write_as_leader<T: Send + 'static>(
        &self,
        transaction: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let queue = self.queue.clone();
        let fenced_transaction = move |tx: &mut Tx| {
            queue.renew_leadership(tx)?;
            transaction(tx)
        };
        self.system.run_transaction(fenced_transaction).await
    }
}

/// Returns the merge commit of `submission` onto `onto`. An existing merge is reused, unless the submission has a
/// `packfile`: then another server may have built that merge.
fn ensure_merge_commit(
    view: &ReadContext,
    base: &BaseBranch,
    onto: &CommitId,
    packfile: Option<&PackfileRecord>,
    submission: &mut Submission,
) -> Result<CommitId> {
    if let Some(packfile) = packfile {
        view.engine.get_executors().repositories.unpack_objects(base, &decode_pack(&packfile.pack)?)?;
    }
    if packfile.is_some() || submission.onto.as_ref() != Some(onto) {
        build_merge_commit(view, base, onto, submission)?;
    }
    Ok(submission.merge_commit.clone().unwrap_or_default())
}

/// Reads where the base is now. If it is a local branch at `new_tip`, also updates its checkouts.
fn complete_ref_update(
    repositories: &dyn RepositoryExecutor,
    base: &BaseBranch,
    old_tip: &CommitId,
    new_tip: &CommitId,
) -> Result<RefUpdateOutcome> {
    let tip = repositories.fetch_tip(base)?;
    let checkout_warnings = if tip == *new_tip && base.remote.is_none() {
        repositories
            .update_checkouts(base, old_tip, new_tip)
            .unwrap_or_else(|error| vec![format!("A checkout of the base was not updated: {error}")])
    } else {
        Vec::new()
    };
    let has_landed = tip == *new_tip || repositories.is_in_history(base, &tip, new_tip)?;
    Ok(RefUpdateOutcome { has_landed, has_base_moved: tip != *old_tip, checkout_warnings })
}

async fn save_caches(workspace: Option<Arc<dyn CheckWorkspace>>) -> Result<()> {
    let Some(workspace) = workspace else { return Ok(()) };
    run_blocking(move || workspace.save_caches()).await
}
