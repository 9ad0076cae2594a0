//! Finds the commits in a submitted history that were on the base and have been removed from it, as by a reset, a
//! rebase or a force push. Only the server's repository is consulted, because a worktree's refs are untrusted.

use std::collections::{BTreeSet, HashSet};
use std::fs;

use teamplane_model::executor::is_object_id;
use teamplane_model::id::{CommitId, TaskId};
use teamplane_model::{Error, ErrorCode, Result};

use crate::history::CommitSummary;
use crate::objects::{LANDING_REFLOG_MESSAGE, format_task_ref};
use crate::{Base, Git};

/// The prefixes of the reflog messages that always describe a fast-forward.
const FAST_FORWARD_MESSAGES: [&str; 3] = [LANDING_REFLOG_MESSAGE, "commit: ", "commit (merge): "];

/// The part of a submitted history that the base has dropped.
pub(crate) struct DroppedHistory {
    /// The dropped commits that no other dropped commit in this history has as a parent.
    pub fork_points: Vec<CommitId>,
    /// The task's own commits, oldest first, without merges.
    pub own_commits: Vec<CommitId>,
    /// False if a copy of a dropped commit descends from one of the task's own, so that no fork point separates them.
    pub is_separable: bool,
}

impl DroppedHistory {
    /// Returns the error for a history that cannot land. `problem` completes a sentence about the dropped commits.
    pub fn build_error(&self, base: &Base, problem: &str) -> Error {
        let branch = &base.branch;
        let fork_points = self.fork_points.join(", ");
        let own_commits = self.own_commits.join(" ");
        let message = format!("the commit builds on {fork_points}, which {branch} has dropped, and {problem}");
        Error::conflict(ErrorCode::MergeConflict, message).with_hint(format!(
            "run `git fetch origin && git reset --keep origin/{branch} && git cherry-pick {own_commits}`, resolve \
             without the dropped content, redo any edit that only a merge commit held, commit and submit again"
        ))
    }
}

impl Base {
    /// Returns the commits that were on the base, and that neither `onto` nor the base's tip contains.
    pub(crate) fn list_dropped_commits(&self, onto: &CommitId, task_id: Option<&TaskId>) -> Result<Vec<CommitSummary>> {
        let ref_name = self.get_ref_name();
        let mut revisions = list_former_tips(&self.git, &ref_name)?;
        // The pinned start outlasts the reflog, which a person who removes a secret is likely to expire.
        revisions.extend(task_id.map(|task_id| format_task_ref(task_id, "start")));
        revisions.extend([format!("^{onto}"), format!("^{ref_name}")]);
        self.git.list_commit_summaries(&revisions)
    }

    /// Returns `None` if `onto..commit` contains neither one of `dropped_commits` nor a rebased copy of one.
    pub(crate) fn find_dropped_history(
        &self,
        onto: &CommitId,
        commit: &CommitId,
        dropped_commits: &[CommitSummary],
    ) -> Result<Option<DroppedHistory>> {
        if dropped_commits.is_empty() {
            return Ok(None);
        }
        let mut inherited = Vec::new();
        let mut own = Vec::new();
        for submitted in self.git.list_commit_summaries(&[commit.to_string(), format!("^{onto}")])? {
            if is_dropped_or_copy(&self.git, &submitted, dropped_commits)? {
                inherited.push(submitted);
            } else {
                own.push(submitted);
            }
        }
        if inherited.is_empty() {
            return Ok(None);
        }
        let inherited_parents: HashSet<_> = inherited.iter().flat_map(|summary| &summary.parents).collect();
        let inherited_ids = inherited.iter().map(|summary| &summary.id);
        let own_non_merges = own.iter().filter(|summary| summary.parents.len() < 2);
        Ok(Some(DroppedHistory {
            fork_points: inherited_ids.filter(|id| !inherited_parents.contains(id)).cloned().collect(),
            own_commits: own_non_merges.map(|summary| summary.id.clone()).collect(),
            is_separable: !own.iter().any(|summary| inherited_parents.contains(&summary.id)),
        }))
    }

    /// Fails if pushing `commit` with its history would publish a commit that the base has dropped.
    pub fn require_no_dropped_commits(&self, onto: &CommitId, commit: &CommitId, task_id: &TaskId) -> Result<()> {
        let dropped_commits = self.list_dropped_commits(onto, Some(task_id))?;
        match self.find_dropped_history(onto, commit, &dropped_commits)? {
            Some(history) => Err(history.build_error(self, "a pull request would publish that commit again")),
            None => Ok(()),
        }
    }
}

/// A copy has the `rebase_key` of a dropped commit and changes one of its paths. The key alone is not enough, since two
/// agents can commit with one subject in the same second.
fn is_dropped_or_copy(git: &Git, commit: &CommitSummary, dropped_commits: &[CommitSummary]) -> Result<bool> {
    if dropped_commits.iter().any(|dropped| dropped.id == commit.id) {
        return Ok(true);
    }
    for dropped in dropped_commits.iter().filter(|dropped| dropped.rebase_key == commit.rebase_key) {
        let dropped_paths: HashSet<_> = git.list_paths_in_commit(&dropped.id)?.into_iter().collect();
        if git.list_paths_in_commit(&commit.id)?.iter().any(|path| dropped_paths.contains(path)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns revisions from which every value in the reflog of `ref_name` is reachable. It starts git only if the reflog
/// is not a file in `.git`.
fn list_former_tips(git: &Git, ref_name: &str) -> Result<Vec<String>> {
    if let Ok(reflog) = fs::read(git.directory().join(".git/logs").join(ref_name)) {
        return Ok(parse_former_tips(&String::from_utf8_lossy(&reflog)));
    }
    let new_values = git.run_command(&["rev-list", "--walk-reflogs", "--ignore-missing", ref_name, "--"])?;
    // A date before the first entry selects that entry's old value, which the walk omits.
    let oldest_value = format!("{ref_name}@{{1980-01-01 00:00:00}}");
    Ok(new_values.lines().map(String::from).chain([oldest_value]).collect())
}

/// Parses lines of `<old id> <new id> <identity>\t<message>`. A value that was fast-forwarded is omitted, since its
/// successor contains it, so that git need not read one commit for each landing.
fn parse_former_tips(reflog: &str) -> Vec<String> {
    let mut tips = BTreeSet::new();
    for entry in reflog.lines() {
        let mut object_ids = entry.split(' ').take(2).filter(|field| is_object_id(field));
        let (Some(old_value), Some(new_value)) = (object_ids.next(), object_ids.next()) else { continue };
        let message = entry.split_once('\t').map_or("", |(_, message)| message);
        if FAST_FORWARD_MESSAGES.iter().any(|prefix| message.starts_with(prefix)) {
            tips.remove(old_value);
        } else {
            tips.insert(old_value);
        }
        tips.insert(new_value);
    }
    tips.into_iter().map(String::from).collect()
}
