//! The interface between deciding and executing. The engine calls these traits and `teamplane-runner` implements them,
//! so the engine starts no process and links no grammar. Every method that returns no future blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::gate::{Check, CheckRun, Submission, TaskContext};
use crate::id::{CommitId, TaskId};
use crate::operation::BoxFuture;
use crate::plan::Claim;
use crate::resource::BranchName;
use crate::symbol::Lines;
use crate::{RepoPath, Resource, Result, Timestamp};

/// The timeout of a check that sets no `timeoutSeconds`.
pub const DEFAULT_CHECK_TIMEOUT_SECONDS: u64 = 30 * 60;

/// Everything that an engine may execute on its machine.
#[derive(Clone)]
pub struct Executors {
    pub repositories: Arc<dyn RepositoryExecutor>,
    pub worktrees: Arc<dyn WorktreeExecutor>,
    pub checks: Arc<dyn CheckExecutor>,
    pub symbols: Arc<dyn SymbolExecutor>,
}

/// A branch that work lands on.
#[derive(Debug, Clone)]
pub struct BaseBranch {
    /// The project's repository on this machine.
    pub repository: PathBuf,
    pub branch: BranchName,
    /// The remote whose copy of `branch` is authoritative. `None` means that `repository` is.
    pub remote: Option<String>,
}

pub enum MergeOutcome {
    Merged { commit: CommitId, changed_files: Vec<String> },
    Conflicts(Vec<String>),
}

/// What the message of a landing commit says.
#[derive(Debug, Clone, Copy)]
pub struct LandingDescription<'a> {
    pub task_id: &'a TaskId,
    pub title: &'a str,
    /// The display name of the task's worker, if that is an agent.
    pub agent_name: Option<&'a str>,
}

/// A commit that the gate wrote to land a task.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskLanding {
    pub task_id: TaskId,
    pub commit: CommitId,
    pub committed_at: Timestamp,
}

pub enum PullRequestStatus {
    Open,
    /// The change is on the base as of this commit.
    Merged(CommitId),
    Closed,
}

/// A commit, with a packfile of the objects that the base's tip lacks.
pub struct PackedCommit {
    pub commit: CommitId,
    pub pack: Vec<u8>,
}

/// A lease that a change requires. It is stored in submissions.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RequiredLease {
    pub key: Resource,
    /// The same lines as numbered at several commits, the base's tip first. Empty for a whole file or directory.
    pub lines: Vec<Lines>,
}

impl From<Resource> for RequiredLease {
    fn from(key: Resource) -> Self {
        Self { key, lines: Vec::new() }
    }
}

/// The text of one file before and after a change.
pub struct FileEdit<'a> {
    pub path: &'a RepoPath,
    pub before: &'a str,
    pub after: &'a str,
}

/// Returns true if `text` is a full object id, which git cannot parse as an option or a ref.
pub fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Reads and changes a project's repository, its remote and its forge.
pub trait RepositoryExecutor: Send + Sync {
    /// Returns the repository's common git directory. Fails if `repository` is not inside a git repository.
    fn find_git_directory(&self, repository: &Path) -> Result<PathBuf>;
    /// Returns the current tip of `base`, fetching it first if it has a remote.
    fn fetch_tip(&self, base: &BaseBranch) -> Result<CommitId>;
    /// Returns the last known tip of `base` without contacting its remote.
    fn read_known_tip(&self, base: &BaseBranch) -> Option<CommitId>;
    /// Returns up to `max_count` first-parent ancestors of `tip`, starting with `tip`.
    fn list_commits(&self, base: &BaseBranch, tip: &CommitId, max_count: usize) -> Result<Vec<CommitId>>;
    /// Returns the landings in the first-parent history of `tip`, newest first.
    fn find_task_landings(&self, base: &BaseBranch, tip: &CommitId) -> Result<Vec<TaskLanding>>;
    /// Returns true if the repository has a commit with exactly this id.
    fn has_commit(&self, base: &BaseBranch, commit: &CommitId) -> Result<bool>;
    /// Returns true if `commit`, which the repository may lack, is an ancestor of `tip`.
    fn is_in_history(&self, base: &BaseBranch, tip: &CommitId, commit: &CommitId) -> Result<bool>;
    /// Returns a packfile of the objects that `commit` has and `tip` lacks.
    fn pack_objects(&self, base: &BaseBranch, commit: &CommitId, tip: &CommitId) -> Result<Vec<u8>>;
    fn unpack_objects(&self, base: &BaseBranch, pack: &[u8]) -> Result<()>;
    /// Writes the merge of `commit` onto `onto`. If the history of `commit` touches a file that the merge does not
    /// change, the result has `onto` as its only parent, so that unauthorized content stays out of the base. Commits
    /// that the base has dropped stay out in the same way, with their changes. Fails if those cannot be separated, or
    /// if the merge adds conflict markers or a gitlink that is not a registered submodule.
    fn merge_commit(
        &self,
        base: &BaseBranch,
        onto: &CommitId,
        commit: &CommitId,
        description: LandingDescription<'_>,
    ) -> Result<MergeOutcome>;
    /// Returns the patch that merging `commit` applies to `onto`, or `None` if the merge conflicts.
    fn read_patch(&self, base: &BaseBranch, onto: &CommitId, commit: &CommitId) -> Result<Option<Vec<u8>>>;
    /// Returns the content of `file` at `commit`, or `None` if it is missing, not UTF-8 or too large to parse.
    fn read_text(&self, base: &BaseBranch, commit: &CommitId, file: &RepoPath) -> Option<Arc<str>>;
    /// Returns the larger of the added and removed line counts below `path` between two commits.
    fn count_changed_lines(
        &self,
        base: &BaseBranch,
        older: &CommitId,
        newer: &CommitId,
        path: &RepoPath,
    ) -> Result<usize>;
    /// Returns the line count below `path` at `commit`, or `None` if no text is there.
    fn count_lines(&self, base: &BaseBranch, commit: &CommitId, path: &RepoPath) -> Result<Option<usize>>;
    /// Moves `base` from `from` to its descendant `to`. Fails if `base` is no longer at `from`.
    fn advance_base(&self, base: &BaseBranch, from: &CommitId, to: &CommitId) -> Result<()>;
    /// Updates every checkout of `base` after it moved. Returns a message for each that could not be updated.
    fn update_checkouts(&self, base: &BaseBranch, from: &CommitId, to: &CommitId) -> Result<Vec<String>>;
    /// Pushes the submission to `branch`, creates or updates its pull request, and returns the URL.
    fn open_pull_request(&self, base: &BaseBranch, branch: &BranchName, submission: &Submission) -> Result<String>;
    /// Fetches `base`. A pull request counts as merged only once its change is on the base.
    fn get_pull_request_status(&self, base: &BaseBranch, submission: &Submission) -> Result<PullRequestStatus>;
}

/// Manages the task worktrees on this machine.
pub trait WorktreeExecutor: Send + Sync {
    /// Returns the path of the task's worktree, whether or not it exists.
    fn get_worktree_path(&self, repository: &Path, task_id: &TaskId) -> PathBuf;
    /// Returns the task id of each worktree beside `repository`.
    fn list_worktree_tasks(&self, repository: &Path) -> Vec<TaskId>;
    /// Creates the task's worktree at `start` if it is missing, and writes `context` into it. `author` is the commit
    /// author if git has no configured name.
    fn open_or_create_worktree(
        &self,
        base: &BaseBranch,
        start: &CommitId,
        context: &TaskContext,
        author: &str,
    ) -> Result<PathBuf>;
    /// Runs the set-up `command`. Returns `None` if the same command has already passed in this worktree.
    fn run_setup<'a>(&'a self, worktree: &'a Path, command: &'a str) -> BoxFuture<'a, Result<Option<CheckRun>>>;
    /// Packs `commit`, or `HEAD` if it is `None`. Returns `None` if `worktree` is not a task worktree on this machine
    /// or has no commit.
    fn pack_worktree_commit(
        &self,
        worktree: &Path,
        commit: Option<&CommitId>,
        tip: &CommitId,
    ) -> Result<Option<PackedCommit>>;
    /// Returns the paths that the claim's worker changed, or `None` if the claim has no worktree on this machine.
    fn list_changed_paths(&self, claim: &Claim) -> Result<Option<Vec<RepoPath>>>;
    /// Deletes the task's worktree, unless a process uses it or it holds work beyond `landed_commits`.
    fn remove_idle_worktree(&self, repository: &Path, task_id: &TaskId, landed_commits: &[CommitId]) -> Result<()>;
}

pub trait CheckExecutor: Send + Sync {
    /// Fails, with the fix, if checks cannot run under the confinement that the operator configured.
    fn require_ready(&self) -> Result<()>;
    /// Opens the reusable workspace in `directory`, creating it if needed.
    fn open_workspace(
        &self,
        directory: &Path,
        base: &BaseBranch,
        cache_paths: Vec<RepoPath>,
    ) -> Result<Arc<dyn CheckWorkspace>>;
}

/// The gate's own checkout, in which the set-up and the checks run.
pub trait CheckWorkspace: Send + Sync {
    /// Makes the checkout exactly `commit`, with the trusted caches. Must precede `run_check`.
    fn prepare_commit(&self, commit: &CommitId) -> Result<()>;
    fn run_check<'a>(&'a self, check: &'a Check) -> BoxFuture<'a, Result<CheckRun>>;
    /// Returns the complete output lines of the check that is running, with secrets masked. Empty between checks.
    fn get_running_output(&self) -> String;
    /// Returns true if no caches were saved in the last day.
    fn has_cold_caches(&self) -> bool;
    /// Marks the caches of the last run as trusted. Call it only after that run's change has landed.
    fn save_caches(&self) -> Result<()>;
}

/// Maps a change to the definitions and lines that it touches.
pub trait SymbolExecutor: Send + Sync {
    fn is_supported(&self, file: &RepoPath) -> bool;
    /// Returns the leases that `edit` requires, with lines numbered at `tip` and then at each of `other_commits`.
    /// A file that `tip` lacks is required whole.
    fn find_required_leases(
        &self,
        base: &BaseBranch,
        tip: &CommitId,
        other_commits: &[CommitId],
        edit: FileEdit<'_>,
    ) -> Vec<RequiredLease>;
}
