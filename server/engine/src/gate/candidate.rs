//! The merge commit that a submission would land as, and the leases that this merge requires.

use teamplane_model::error_details::MergeConflictDetails;
use teamplane_model::executor::{BaseBranch, FileEdit, LandingDescription, MergeOutcome, RequiredLease};
use teamplane_model::gate::Submission;
use teamplane_model::id::{CommitId, TaskId};
use teamplane_model::identity::{Kind, Principal};
use teamplane_model::plan::Claim;
use teamplane_model::{Error, ErrorCode, RepoPath, Result};

use crate::lease::{self, LeaseOwner};
use crate::{ReadContext, plan};

/// The files of a submission beyond this count are not parsed, and each requires a lease on the whole file.
const MAX_PARSED_FILES: usize = 500;

/// Merges the submitted commit onto `onto`, and sets `merge_commit`, `onto` and `changed_files` of `submission`.
/// A file that the task only merged in from the base does not count as changed.
pub(super) fn build_merge_commit(
    view: &ReadContext,
    base: &BaseBranch,
    onto: &CommitId,
    submission: &mut Submission,
) -> Result<()> {
    let repositories = &view.engine.get_executors().repositories;
    let agent_name = find_agent_name(view, &submission.task_id);
    let description = LandingDescription {
        task_id: &submission.task_id,
        title: &submission.title,
        agent_name: agent_name.as_deref(),
    };
    match repositories.merge_commit(base, onto, &submission.commit, description)? {
        MergeOutcome::Merged { commit, changed_files } => {
            submission.changed_files = changed_files;
            submission.merge_commit = Some(commit);
            submission.onto = Some(onto.clone());
            Ok(())
        }
        MergeOutcome::Conflicts(conflicts) => {
            let branch = &base.branch;
            let message = format!(
                "the commit conflicts with {branch} in {}",
                plan::format_truncated_list(conflicts.iter().cloned())
            );
            Err(Error::conflict(ErrorCode::MergeConflict, message)
                .with_details(MergeConflictDetails { conflicts })
                .with_hint(format!(
                    "run `git fetch origin && git merge origin/{branch}`, resolve, commit and submit again"
                )))
        }
    }
}

/// Returns the display name of the task's worker if that is an agent, whoever submits.
fn find_agent_name(view: &ReadContext, task_id: &TaskId) -> Option<String> {
    let claim = view.get_record::<Claim>(task_id)?;
    let worker = view.get_record::<Principal>(&claim.principal)?;
    (worker.kind == Kind::Agent).then(|| worker.display.clone())
}

/// Returns the leases for the definitions and lines that the merge changes, by the same rule as the guard uses.
pub(super) fn find_required_symbol_leases(
    view: &ReadContext,
    base: &BaseBranch,
    submission: &Submission,
) -> Vec<RequiredLease> {
    let (Some(onto), Some(merge_commit)) = (&submission.onto, &submission.merge_commit) else { return Vec::new() };
    let repositories = &view.engine.get_executors().repositories;
    let files_to_parse = submission
        .changed_files
        .iter()
        .filter_map(|path| path.parse::<RepoPath>().ok())
        .filter(|file| lease::is_worth_parsing(view, file, LeaseOwner::Task(&submission.task_id)))
        .take(MAX_PARSED_FILES);
    let mut required_leases = Vec::new();
    for file in files_to_parse {
        if let Some(before) = repositories.read_text(base, onto, &file)
            && let Some(after) = repositories.read_text(base, merge_commit, &file)
        {
            let edit = FileEdit { path: &file, before: &before, after: &after };
            required_leases.extend(lease::find_required_leases(view, base, onto, edit));
        }
    }
    required_leases
}
