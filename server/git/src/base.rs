//! A base branch: reading its tip and advancing it.

use teamplane_model::executor::{BaseBranch, is_object_id};
use teamplane_model::id::CommitId;
use teamplane_model::resource::BranchName;
use teamplane_model::{Error, ErrorCode, Result};

use crate::Git;

/// The gate finds dropped commits in the tracking ref's reflog, which a bare repository does not keep by default.
const REFLOG_OPTIONS: [&str; 2] = ["-c", "core.logAllRefUpdates=true"];

#[derive(Debug, Clone)]
pub struct Base {
    pub git: Git,
    pub branch: BranchName,
    /// The remote whose copy of `branch` is authoritative. `None` means that the local repository's is.
    pub remote: Option<String>,
}

impl From<&BaseBranch> for Base {
    fn from(base: &BaseBranch) -> Self {
        Self {
            git: Git::new(&base.repository).with_teamplane_identity(),
            branch: base.branch.clone(),
            remote: base.remote.clone(),
        }
    }
}

impl Base {
    /// Returns the local ref of the branch, or its remote-tracking ref if it has a remote.
    pub(crate) fn get_ref_name(&self) -> String {
        match &self.remote {
            Some(remote) => format!("refs/remotes/{remote}/{}", self.branch),
            None => self.branch.to_full_ref(),
        }
    }

    /// Returns the last known tip without contacting the remote. It starts git only if the ref is not a loose file.
    pub fn read_known_tip(&self) -> Option<CommitId> {
        let ref_name = self.get_ref_name();
        let loose_ref = std::fs::read_to_string(self.git.directory().join(".git").join(&ref_name)).unwrap_or_default();
        if is_object_id(loose_ref.trim()) {
            return Some(loose_ref.trim().into());
        }
        self.git.resolve_commit(&ref_name).ok()?
    }

    /// Returns the current tip, fetching it first if the branch has a remote.
    pub fn fetch_tip(&self) -> Result<CommitId> {
        let ref_name = self.get_ref_name();
        if let Some(remote) = &self.remote {
            let refspec = format!("+{}:{ref_name}", self.branch.to_full_ref());
            let command = ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"];
            let run_fetch = || self.git.run_command(&[&REFLOG_OPTIONS[..], &command, &[remote, &refspec]].concat());
            // A fetch can fail to lock the ref while another fetch runs, so it is retried twice.
            let retry_fetch =
                |error: Error| if error.has_code(ErrorCode::GitTimedOut) { Err(error) } else { run_fetch() };
            run_fetch().or_else(retry_fetch).or_else(retry_fetch)?;
        }
        self.git.resolve_commit(&ref_name)?.ok_or_else(|| {
            let message = format!("the repository has no commit on the base branch {}", self.branch);
            Error::conflict(ErrorCode::BaseNotFound, message)
                .with_hint("make a first commit on that branch, or set another base branch for the project")
        })
    }

    /// Moves the branch from `from` to its descendant `to`. Fails if the branch is no longer at `from`.
    pub fn advance_tip(&self, from: &CommitId, to: &CommitId) -> Result<()> {
        match &self.remote {
            None => self.git.compare_and_swap_ref(&self.get_ref_name(), from, to),
            Some(remote) => {
                // A plain push would also succeed after a reset to an ancestor of `from`, and restore the dropped
                // commits. Since `to` descends from `from`, this option never permits a non-fast-forward update.
                let expected_tip_option = format!("--force-with-lease={}:{from}", self.branch.to_full_ref());
                self.push_commit(remote, to, &self.branch, &[&expected_tip_option])
            }
        }
    }

    pub(crate) fn push_commit(
        &self,
        remote: &str,
        commit: &CommitId,
        branch: &BranchName,
        options: &[&str],
    ) -> Result<()> {
        let refspec = format!("{commit}:{}", branch.to_full_ref());
        let command = ["push", "--quiet", "--no-follow-tags", "--no-recurse-submodules"];
        self.git.run_command(&[&command, options, &[remote, &refspec]].concat()).map(drop)
    }
}
