//! Read-only queries of committed history.

use teamplane_model::id::CommitId;
use teamplane_model::{Error, RepoPath, Result};

use crate::Git;

pub(crate) struct CommitSummary {
    pub id: CommitId,
    pub parents: Vec<CommitId>,
    /// The author, the author date and the subject, which a rebase or a cherry-pick preserves.
    pub rebase_key: String,
}

/// A path that differs between two trees.
pub(crate) struct TreeChange {
    /// For a rename, the new path.
    pub path: String,
    pub old: TreeEntry,
    pub new: TreeEntry,
}

/// One side of a [`TreeChange`]. Both fields are all zeros if the path does not exist on that side.
pub(crate) struct TreeEntry {
    mode: String,
    pub object_id: String,
}

impl TreeEntry {
    pub fn is_regular_file(&self) -> bool {
        self.mode.starts_with("100")
    }

    pub fn is_gitlink(&self) -> bool {
        self.mode == "160000"
    }
}

impl Git {
    /// Returns up to `max_count` first-parent ancestors of `tip`, starting with `tip`.
    pub fn list_first_parents(&self, tip: &CommitId, max_count: usize) -> Result<Vec<CommitId>> {
        let output = self.run_command(&["rev-list", "--first-parent", &format!("--max-count={max_count}"), tip])?;
        Ok(output.lines().map(Into::into).collect())
    }

    /// Returns true if `commit`, which this repository may lack, is an ancestor of `tip`.
    pub fn is_in_history(&self, tip: &CommitId, commit: &CommitId) -> Result<bool> {
        if self.resolve_commit(commit)?.is_none() {
            return Ok(false);
        }
        Ok(self.run_optional(&["merge-base", "--is-ancestor", commit, tip])?.is_some())
    }

    /// Returns `None` if the two revisions have no common ancestor.
    pub fn find_merge_base(&self, first: &str, second: &str) -> Result<Option<CommitId>> {
        Ok(self.run_optional(&["merge-base", first, second])?.map(Into::into))
    }

    /// Returns every path whose content, mode or type differs between two tree-ishes, including submodules. A rename
    /// yields both paths.
    pub(crate) fn diff_paths(&self, older: &str, newer: &str) -> Result<Vec<String>> {
        Ok(self.list_tree_changes(older, newer, &["--no-renames"])?.into_iter().map(|change| change.path).collect())
    }

    /// Compares two tree-ishes, including submodules. `options` are passed to `git diff-tree`.
    pub(crate) fn list_tree_changes(&self, older: &str, newer: &str, options: &[&str]) -> Result<Vec<TreeChange>> {
        let command = ["diff-tree", "-r", "-z", "--raw", "--no-abbrev", "--ignore-submodules=none"];
        let mut entries = self.run_nul_separated(&[&command, options, &[older, newer]].concat())?.into_iter();
        let mut changes = Vec::new();
        while let Some(header) = entries.next() {
            let change = parse_tree_change(&header, &mut entries);
            changes.push(change.ok_or_else(|| Error::internal(format!("git diff-tree printed {header:?}")))?);
        }
        Ok(changes)
    }

    /// Returns the commits that `revisions` select, parents first. A revision that does not exist is ignored.
    pub(crate) fn list_commit_summaries(&self, revisions: &[String]) -> Result<Vec<CommitSummary>> {
        let command =
            ["rev-list", "--topo-order", "--reverse", "--no-commit-header", "--format=%H%x00%P%x00%ae %at %s"];
        let input = revisions.join("\n") + "\n";
        let output =
            self.run_with_stdin(&[&command[..], &["--ignore-missing", "--stdin"]].concat(), input.as_bytes())?;
        Ok(String::from_utf8_lossy(&output).lines().filter_map(parse_commit_summary).collect())
    }

    /// Returns every path that `commit` changes, or none if it is a merge.
    pub(crate) fn list_paths_in_commit(&self, commit: &CommitId) -> Result<Vec<String>> {
        self.run_nul_separated(&["diff-tree", "-r", "-z", "--root", "--no-commit-id", "--name-only", commit])
    }

    /// Returns every path that any commit in `older..newer` changes.
    pub(crate) fn list_paths_in_history(&self, older: &CommitId, newer: &CommitId) -> Result<Vec<String>> {
        let command = ["log", "--format=", "--name-only", "-z", "-c", "--no-renames", "--no-show-signature"];
        self.run_nul_separated(&[&command[..], &[&format!("{older}..{newer}"), "--"]].concat())
    }

    /// Returns the larger of the added and removed line counts below `path` between two commits.
    pub fn count_changed_lines(&self, older: &CommitId, newer: &CommitId, path: &RepoPath) -> Result<usize> {
        let arguments = ["diff-tree", "-r", "--numstat", "--no-renames", older, newer, "--", path.as_str()];
        let table = self.with_literal_pathspecs().run_command(&arguments)?;
        Ok(sum_column(&table, 0).max(sum_column(&table, 1)))
    }

    /// Returns the line count below `path` at `commit`, or `None` if no text is there.
    pub fn count_lines(&self, commit: &CommitId, path: &RepoPath) -> Result<Option<usize>> {
        let arguments = ["grep", "--no-color", "-h", "-c", "-e", "", commit, "--", path.as_str()];
        let table = self.with_literal_pathspecs().run_optional(&arguments)?;
        Ok(table.map(|table| sum_column(&table, 0)))
    }

    fn with_literal_pathspecs(&self) -> Self {
        self.clone().with_variable("GIT_LITERAL_PATHSPECS", "1")
    }
}

/// Parses `:<old mode> <new mode> <old id> <new id> <status>`, and consumes the one or two `paths` that follow it.
fn parse_tree_change(header: &str, paths: &mut impl Iterator<Item = String>) -> Option<TreeChange> {
    let fields: Vec<_> = header.strip_prefix(':')?.split(' ').collect();
    let [old_mode, new_mode, old_id, new_id, status] = fields[..] else { return None };
    Some(TreeChange {
        path: if status.starts_with('R') { paths.nth(1)? } else { paths.next()? },
        old: TreeEntry { mode: old_mode.into(), object_id: old_id.into() },
        new: TreeEntry { mode: new_mode.into(), object_id: new_id.into() },
    })
}

fn parse_commit_summary(line: &str) -> Option<CommitSummary> {
    let (id, rest) = line.split_once('\0')?;
    let (parents, rebase_key) = rest.split_once('\0')?;
    let parents = parents.split_whitespace().map(Into::into).collect();
    Some(CommitSummary { id: id.into(), parents, rebase_key: rebase_key.into() })
}

/// Sums one column of a tab-separated table, skipping cells that are not numbers.
fn sum_column(table: &str, column_index: usize) -> usize {
    table.lines().filter_map(|row| row.split('\t').nth(column_index)?.parse::<usize>().ok()).sum()
}
