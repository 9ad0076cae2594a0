//! Merges commits without a checkout.

use std::collections::HashSet;
use std::iter;

use teamplane_model::error_details::RefusedPathsDetails;
use teamplane_model::executor::{LandingDescription, MergeOutcome, is_object_id};
use teamplane_model::gate::RefusedPath;
use teamplane_model::id::{CommitId, TaskId};
use teamplane_model::{Error, ErrorCode, Result};

use crate::dropped_commits::DroppedHistory;
use crate::landing_message::format_landing_message;
use crate::objects::FSYNC_OPTIONS;
use crate::{Base, Git, run_concurrently, split_nul_separated};

const MAX_PATHS_IN_MESSAGE: usize = 10;

pub(crate) enum TreeMerge {
    /// The id of the merged tree.
    Clean(String),
    /// The conflicting paths.
    Conflicts(Vec<String>),
}

/// The merge of only a task's own changes.
struct TaskMerge {
    result: TreeMerge,
    /// What was left out of `result`, if the task's history contains commits that the base has dropped.
    dropped_history: Option<DroppedHistory>,
}

impl Git {
    pub(crate) fn merge_trees(&self, ours: &CommitId, theirs: &CommitId) -> Result<TreeMerge> {
        let command = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs];
        let output = self.run_with_status(&[&FSYNC_OPTIONS[..], &command].concat())?;
        let mut entries = split_nul_separated(&output.stdout)?.into_iter();
        // Git also exits with 1, printing nothing, if it cannot read a commit.
        let Some(tree) = entries.next().filter(|tree| is_object_id(tree)) else {
            return Err(Error::conflict(ErrorCode::GitFailed, format!("git could not merge {theirs}")));
        };
        Ok(if output.is_success { TreeMerge::Clean(tree) } else { TreeMerge::Conflicts(entries.collect()) })
    }
}

impl Base {
    /// Writes the merge of `commit` onto `onto`. Files that `commit` only merged in from the base are not changed files.
    /// Fails if the merge adds conflict markers or a nested repository, or would restore a dropped commit.
    pub fn create_merge_commit(
        &self,
        onto: &CommitId,
        commit: &CommitId,
        description: LandingDescription<'_>,
    ) -> Result<MergeOutcome> {
        let git = &self.git;
        let (TaskMerge { result, dropped_history }, touched_files) = run_concurrently(
            || self.merge_task_changes(onto, commit, Some(description.task_id)),
            || git.list_paths_in_history(onto, commit),
        )?;
        let tree = match (result, &dropped_history) {
            (TreeMerge::Clean(tree), _) => tree,
            (TreeMerge::Conflicts(paths), None) => return Ok(MergeOutcome::Conflicts(paths)),
            (TreeMerge::Conflicts(paths), Some(history)) => return Err(self.build_dropped_conflict(history, paths)),
        };
        let (changes, marker_candidates) = run_concurrently(
            || git.list_tree_changes(onto, &tree, &["--no-renames"]),
            || git.list_marker_candidates(onto, &tree),
        )?;
        git.require_registered_gitlinks(&tree, &changes)?;
        let changed_files: Vec<_> = changes.into_iter().map(|change| change.path).collect();
        // Only `changed_files` are authorized. A file that was committed and then removed is not among them, so a
        // history that contains one must not become reachable from the base. Nor must a dropped commit.
        let authorized_files: HashSet<&String> = changed_files.iter().collect();
        let is_history_authorized = touched_files.iter().all(|path| authorized_files.contains(path));
        let parents = if is_history_authorized && dropped_history.is_none() { &[onto, commit][..] } else { &[onto] };
        let merge_commit = git.commit_tree(&tree, parents, &format_landing_message(description))?;
        git.require_no_added_markers(onto, &merge_commit, &marker_candidates)?;
        Ok(MergeOutcome::Merged { commit: merge_commit, changed_files })
    }

    /// Returns the patch that merging `commit` applies to `onto`, or `None` if the merge conflicts.
    pub fn read_merge_patch(&self, onto: &CommitId, commit: &CommitId) -> Result<Option<Vec<u8>>> {
        let TaskMerge { mut result, dropped_history } = self.merge_task_changes(onto, commit, None)?;
        // A commit that landed and was dropped later still shows the change that it made.
        if dropped_history.is_some_and(|history| history.own_commits.is_empty()) {
            result = self.git.merge_trees(onto, commit)?;
        }
        let TreeMerge::Clean(tree) = result else { return Ok(None) };
        self.git.run_binary(&["diff-tree", "-r", "--patch", "--no-ext-diff", "--no-textconv", onto, &tree]).map(Some)
    }

    /// Merges `commit` onto `onto`, without the changes of the commits that the base has dropped.
    fn merge_task_changes(&self, onto: &CommitId, commit: &CommitId, task_id: Option<&TaskId>) -> Result<TaskMerge> {
        // The plain merge fails if the base's root commit was rewritten, so its error counts only if its result is used.
        let (plain_merge, dropped_commits) =
            run_concurrently(|| Ok(self.git.merge_trees(onto, commit)), || self.list_dropped_commits(onto, task_id))?;
        let Some(history) = self.find_dropped_history(onto, commit, &dropped_commits)? else {
            return Ok(TaskMerge { result: plain_merge?, dropped_history: None });
        };
        if !history.is_separable {
            return Err(history.build_error(self, "that commit was applied again on top of the task's own commits"));
        }
        // This commit has the tree of `onto` and descends from the fork points, so git treats the dropped changes as
        // reverted on the base. Nothing refers to it afterwards.
        let parents: Vec<_> = iter::once(onto).chain(&history.fork_points).collect();
        let revert_commit = self.git.commit_tree(&format!("{onto}^{{tree}}"), &parents, "Revert dropped commits")?;
        Ok(TaskMerge { result: self.git.merge_trees(&revert_commit, commit)?, dropped_history: Some(history) })
    }

    /// The paths are reported as refused and not as conflicts, since merging the base again cannot resolve them.
    fn build_dropped_conflict(&self, history: &DroppedHistory, paths: Vec<String>) -> Error {
        let reason = format!("conflicts with {} without the dropped commits", self.branch);
        let build_refusal = |path| RefusedPath { path, code: ErrorCode::MergeConflict, reason: reason.clone() };
        let refused: Vec<_> = paths.into_iter().map(build_refusal).collect();
        let problem = format!("its own changes do not merge: {}", format_refused_paths(&refused));
        history.build_error(self, &problem).with_details(RefusedPathsDetails { refused })
    }
}

/// Returns an error that lists `refused` after `summary`, and in its details.
pub(crate) fn build_content_error(code: ErrorCode, summary: &str, refused: Vec<RefusedPath>) -> Error {
    let message = format!("{summary}: {}", format_refused_paths(&refused));
    Error::conflict(code, message).with_details(RefusedPathsDetails { refused })
}

fn format_refused_paths(refused: &[RefusedPath]) -> String {
    let mut listed: Vec<_> =
        refused.iter().take(MAX_PATHS_IN_MESSAGE).map(|entry| format!("{} ({})", entry.path, entry.reason)).collect();
    if refused.len() > MAX_PATHS_IN_MESSAGE {
        listed.push(format!("and {} more", refused.len() - MAX_PATHS_IN_MESSAGE));
    }
    listed.join(", ")
}
