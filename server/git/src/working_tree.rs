//! Commands that read or commit a checkout's files and index.

use std::collections::BTreeSet;
use std::path::PathBuf;

use teamplane_model::error::IoContext;
use teamplane_model::executor::is_object_id;
use teamplane_model::id::CommitId;
use teamplane_model::{Error, ErrorCode, Result};

use crate::settings::SettingsDirectory;
use crate::{Git, run_concurrently};

/// The limit on the ignored files that an error names.
const MAX_LISTED_PATHS: usize = 20;

#[derive(Debug, Clone, PartialEq)]
pub struct CheckoutDirectories {
    /// The checkout's root directory.
    pub root: PathBuf,
    /// The `.git` directory, which a repository's linked worktrees share.
    pub common_directory: PathBuf,
}

#[derive(Default)]
pub(crate) struct CheckoutStatus {
    /// `None` before the first commit.
    pub head: Option<CommitId>,
    /// The paths that differ from `head` or are untracked, relative to the checkout's root.
    pub dirty_paths: Vec<String>,
}

impl Git {
    pub fn find_directories(&self) -> Result<CheckoutDirectories> {
        let output =
            self.run_command(&["rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir"])?;
        let (root, common_directory) = output
            .split_once('\n')
            .ok_or_else(|| Error::internal("git rev-parse printed fewer than two directories"))?;
        Ok(CheckoutDirectories { root: root.into(), common_directory: common_directory.into() })
    }

    /// Returns the checked-out branch without `refs/heads/`, or `None` if `HEAD` is detached.
    pub fn get_current_branch(&self) -> Result<Option<String>> {
        let full_ref = self.run_optional(&["symbolic-ref", "--quiet", "HEAD"])?;
        Ok(full_ref.and_then(|name| name.strip_prefix("refs/heads/").map(Into::into)))
    }

    /// Returns every path in which the checkout differs from `revision`: committed, uncommitted or untracked, but not
    /// ignored. A rename yields both paths. The paths are sorted, and relative to the checkout's root.
    ///
    /// Git runs the checkout's own filters for this, so in a task's worktree it must be confined.
    pub fn list_paths_changed_since(&self, revision: &str) -> Result<Vec<String>> {
        let options = ["--name-only", "-z", "--no-renames", "--no-relative", "--ignore-submodules=dirty"];
        let (tracked, untracked) = run_concurrently(
            || self.run_nul_separated(&[&["diff"], &options[..], &["--end-of-options", revision, "--"]].concat()),
            || self.run_nul_separated(&["ls-files", "-z", "--others", "--exclude-standard", "--full-name", ":/"]),
        )?;
        let sorted_paths: BTreeSet<_> = tracked.into_iter().chain(untracked).collect();
        Ok(sorted_paths.into_iter().collect())
    }

    /// Returns `HEAD` and the paths that differ from it, with one git process.
    pub(crate) fn read_status(&self) -> Result<CheckoutStatus> {
        let command = ["status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"];
        let entries =
            self.run_nul_separated(&[&command[..], &["--untracked-files=all", "--ignore-submodules=dirty"]].concat())?;
        let mut status = CheckoutStatus::default();
        for entry in entries {
            let skip_fields = |count: usize| entry.splitn(count + 1, ' ').nth(count).map(String::from);
            // The first field marks a changed, an unmerged or an untracked path.
            match entry.split_once(' ') {
                Some(("1", _)) => status.dirty_paths.extend(skip_fields(8)),
                Some(("u", _)) => status.dirty_paths.extend(skip_fields(10)),
                Some(("?", _)) => status.dirty_paths.extend(skip_fields(1)),
                _ if entry.starts_with("# branch.oid ") => {
                    status.head = skip_fields(2).filter(|id| is_object_id(id)).map(Into::into);
                }
                _ => {}
            }
        }
        Ok(status)
    }

    /// Commits all uncommitted changes, or a pending merge. Does nothing if there is neither.
    pub fn commit_all_changes(&self, message: &str) -> Result<()> {
        if !self.run_nul_separated(&["ls-files", "-z", "--unmerged"])?.is_empty() {
            return Err(Error::conflict(
                ErrorCode::MergeConflict,
                "conflicts are still unresolved: resolve them and `git add` the files",
            ));
        }
        self.run_command(&["add", "--all"])?;
        self.require_no_ignored_additions()?;
        let has_staged_changes = self.run_optional(&["diff", "--cached", "--quiet"])?.is_none();
        if has_staged_changes || self.resolve_commit("MERGE_HEAD")?.is_some() {
            self.run_command(&["commit", "--quiet", "--no-gpg-sign", "--message", message])?;
        }
        Ok(())
    }

    /// In a task's worktree, fails if the index adds a file that the user's own ignore lists exclude. The task can
    /// stage or commit one with `git add --force`, or after it has changed its git configuration.
    fn require_no_ignored_additions(&self) -> Result<()> {
        let Some(settings) = SettingsDirectory::from_git(self) else { return Ok(()) };
        let excludes_option = format!("--exclude-from={}", settings.get_excludes_path().display());
        let command = ["ls-files", "-z", "--cached", "--ignored", &excludes_option];
        let mut paths: BTreeSet<_> = self.run_nul_separated(&command)?.into_iter().collect();
        if paths.is_empty() {
            return Ok(());
        }
        // A negation in `.gitignore` overrides the user's lists.
        let ignored_paths =
            self.run_nul_separated(&[&command[..], &["--exclude-per-directory=.gitignore"]].concat())?;
        paths = &paths & &ignored_paths.into_iter().collect();
        for commit in self.list_upstream_ancestors()? {
            // The content of a file that was only moved is already in the base.
            let command = ["diff-index", "--cached", "-z", "--name-only", "--find-renames=100%", "--diff-filter=A"];
            let added_paths = self.run_nul_separated(&[&command[..], &[&commit, "--"]].concat())?;
            paths = &paths & &added_paths.into_iter().collect();
        }
        if paths.is_empty() {
            return Ok(());
        }
        let listed_paths: Vec<_> = paths.iter().take(MAX_LISTED_PATHS).collect();
        let message = format!(
            "git tracks new files that the user's ignore lists exclude: {listed_paths:?}. Untrack them with \
             `git rm --cached`, or add a `!` pattern to .gitignore for a file that belongs in the repository"
        );
        Err(Error::conflict(ErrorCode::GitFailed, message))
    }

    /// Returns the newest commits of `origin` in the history of `HEAD` and of a pending merge, or else `HEAD`.
    fn list_upstream_ancestors(&self) -> Result<Vec<String>> {
        let upstream_tips = self.run_command(&["rev-parse", "--remotes=origin"])?;
        let mut ancestors = Vec::new();
        for revision in ["HEAD", "MERGE_HEAD"] {
            if !upstream_tips.is_empty() && self.resolve_commit(revision)?.is_some() {
                let arguments: Vec<_> =
                    ["merge-base", "--all", revision].into_iter().chain(upstream_tips.lines()).collect();
                ancestors.extend(self.run_optional(&arguments)?.unwrap_or_default().lines().map(String::from));
            }
        }
        Ok(if ancestors.is_empty() { vec!["HEAD".into()] } else { ancestors })
    }

    /// Updates the index with `paths` as they are on disk, removing those that no longer exist.
    pub(crate) fn stage_paths<'a>(&self, paths: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let input: String = paths.into_iter().map(|path| format!("{}\0", path.trim_end_matches('/'))).collect();
        self.run_with_stdin(&["update-index", "--add", "--remove", "--replace", "-z", "--stdin"], input.as_bytes())?;
        Ok(())
    }

    /// Writes the tree of `commit` with `paths` as they are on disk, and returns its id. The index is not modified.
    pub fn write_snapshot_tree(&self, commit: &CommitId, paths: &[String]) -> Result<String> {
        self.with_temporary_index(commit, |git| {
            git.stage_paths(paths)?;
            git.run_command(&["write-tree"])
        })
    }

    /// Calls `operation` with a git that uses a temporary index, initialized from `commit`.
    pub(crate) fn with_temporary_index<T>(
        &self,
        commit: &CommitId,
        operation: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let directory = tempfile::tempdir().io_context(|| "create a temporary directory".into())?;
        let git = self.clone().with_variable("GIT_INDEX_FILE", directory.path().join("index"));
        git.run_command(&["read-tree", commit])?;
        operation(&git)
    }
}
