//! Commands that resolve and write objects and refs. They need no checkout.

use std::path::PathBuf;

use teamplane_model::Result;
use teamplane_model::executor::is_object_id;
use teamplane_model::id::{CommitId, TaskId};

use crate::{Git, TEAMPLANE_EMAIL, TEAMPLANE_NAME};

/// A ref must not point to objects that a power failure could lose.
pub(crate) const FSYNC_OPTIONS: [&str; 4] = ["-c", "core.fsync=committed,reference", "-c", "core.fsyncMethod=batch"];

pub(crate) const LANDING_REFLOG_MESSAGE: &str = "teamplane: land";

/// Returns the name of a ref that keeps one of a task's commits from being pruned.
pub(crate) fn format_task_ref(task_id: &TaskId, purpose: &str) -> String {
    format!("refs/teamplane/{task_id}/{purpose}")
}

impl Git {
    /// Sets the author and the committer of new commits, overriding git's configuration.
    pub fn with_identity(self, name: &str, email: &str) -> Self {
        self.with_variable("GIT_AUTHOR_NAME", name)
            .with_variable("GIT_AUTHOR_EMAIL", email)
            .with_variable("GIT_COMMITTER_NAME", name)
            .with_variable("GIT_COMMITTER_EMAIL", email)
    }

    pub(crate) fn with_teamplane_identity(self) -> Self {
        self.with_identity(TEAMPLANE_NAME, TEAMPLANE_EMAIL)
    }

    /// Returns the repository's common git directory: `.git`, or the root of a bare repository.
    pub fn find_common_directory(&self) -> Result<PathBuf> {
        self.run_command(&["rev-parse", "--path-format=absolute", "--git-common-dir"]).map(Into::into)
    }

    /// Returns the commit that `revision` names, if any. Pass a branch as a full ref, since a tag would shadow it.
    pub fn resolve_commit(&self, revision: &str) -> Result<Option<CommitId>> {
        let peeled_revision = format!("{revision}^{{commit}}");
        Ok(self
            .run_optional(&["rev-parse", "--quiet", "--verify", "--end-of-options", &peeled_revision])?
            .map(Into::into))
    }

    /// Returns the elements of `commits` that this repository has, in order.
    pub fn filter_existing_commits(&self, commits: &[CommitId]) -> Result<Vec<CommitId>> {
        let input: String = commits.iter().map(|commit| format!("{commit}^{{commit}}\n")).collect();
        let output = self.run_with_stdin(&["cat-file", "--batch-check=%(objectname)"], input.as_bytes())?;
        Ok(String::from_utf8_lossy(&output).lines().filter(|line| is_object_id(line)).map(Into::into).collect())
    }

    /// `object_name` is a blob id or `<commit>:<path>`.
    pub fn read_blob(&self, object_name: &str) -> Result<Vec<u8>> {
        self.run_binary(&["cat-file", "blob", object_name])
    }

    pub fn commit_tree(&self, tree: &str, parents: &[&CommitId], message: &str) -> Result<CommitId> {
        let mut arguments = [&FSYNC_OPTIONS[..], &["commit-tree", "--no-gpg-sign", "-m", message, tree]].concat();
        arguments.extend(parents.iter().flat_map(|parent| ["-p", parent.as_str()]));
        self.run_command(&arguments).map(Into::into)
    }

    pub fn set_ref(&self, name: &str, commit: &CommitId) -> Result<()> {
        self.run_command(&["update-ref", name, commit]).map(drop)
    }

    /// Moves the ref `name` to `to`. Fails if it is no longer at `from`.
    pub(crate) fn compare_and_swap_ref(&self, name: &str, from: &CommitId, to: &CommitId) -> Result<()> {
        let command = ["update-ref", "--create-reflog", "-m", LANDING_REFLOG_MESSAGE, name, to, from];
        self.run_command(&[&FSYNC_OPTIONS[..], &command].concat()).map(drop)
    }

    /// Returns a thin packfile of the objects that are reachable from `commit` and not from `known_commits`.
    pub fn pack_objects(&self, commit: &CommitId, known_commits: &[CommitId]) -> Result<Vec<u8>> {
        let exclusions: String = known_commits.iter().map(|known| format!("^{known}\n")).collect();
        let revisions = format!("{exclusions}{commit}\n");
        self.run_with_stdin(&["pack-objects", "--revs", "--stdout", "--thin", "--quiet"], revisions.as_bytes())
    }

    /// Stores the objects of `pack`. Fails if one is malformed or refers to a missing object.
    pub fn unpack_objects(&self, pack: &[u8]) -> Result<()> {
        self.run_with_stdin(&[&FSYNC_OPTIONS[..], &["unpack-objects", "-q", "--strict"]].concat(), pack).map(drop)
    }
}
