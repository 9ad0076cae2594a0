//! Replays a repository's merges, to count the conflicts that leases would have prevented.

use std::collections::BTreeMap;

use teamplane_git::{Git, split_nul_separated};
use teamplane_model::error::IoContext;
use teamplane_model::id::CommitId;
use teamplane_model::symbol::Replay;
use teamplane_model::{RepoPath, Result, Scope};
use teamplane_symbols::{TouchedRegion, find_touched_regions, is_supported};

/// The two parents of a merge commit.
pub struct MergeParents {
    ours: CommitId,
    theirs: CommitId,
}

/// What one parent did to a file of the merge base. A blob id is `None` unless that version is a regular file.
struct FileChange {
    old_blob: Option<String>,
    new_blob: Option<String>,
    renamed_to: Option<String>,
}

/// Returns the parents of every two-parent merge in the history of `HEAD`.
pub fn list_merges(git: &Git) -> Result<Vec<MergeParents>> {
    let output =
        git.run_command(&["log", "--min-parents=2", "--max-parents=2", "--no-show-signature", "--format=%P"])?;
    let parent_pairs = output.lines().filter_map(|line| line.split_once(' '));
    Ok(parent_pairs.map(|(ours, theirs)| MergeParents { ours: ours.into(), theirs: theirs.into() }).collect())
}

/// Adds to `totals` each supported file in `scope` that the two parents changed differently. It does not write to the
/// repository.
pub fn replay_merge(git: &Git, parents: &MergeParents, scope: Option<&Scope>, totals: &mut Replay) -> Result<()> {
    let Some(merge_base) = git.find_merge_base(&parents.ours, &parents.theirs)? else { return Ok(()) };
    if merge_base == parents.ours || merge_base == parents.theirs {
        return Ok(());
    }
    let their_changes = list_file_changes(git, &merge_base, &parents.theirs)?;
    for (path, ours) in list_file_changes(git, &merge_base, &parents.ours)? {
        let Some(theirs) = their_changes.get(&path) else { continue };
        let is_identical = ours.new_blob == theirs.new_blob && ours.renamed_to == theirs.renamed_to;
        if !is_identical && is_supported(&path) && scope.is_none_or(|scope| scope.contains_file(&path)) {
            replay_file(git, &path, &ours, theirs, totals)?;
        }
    }
    Ok(())
}

/// Adds to `totals` whether git merges the two changes to `path` cleanly, and whether their leases conflict.
fn replay_file(git: &Git, path: &RepoPath, ours: &FileChange, theirs: &FileChange, totals: &mut Replay) -> Result<()> {
    let read_content = |blob: &Option<String>| blob.as_deref().map(|blob| git.read_blob(blob)).transpose();
    let base_content = read_content(&ours.old_blob)?;
    let our_content = read_content(&ours.new_blob)?;
    let their_content = read_content(&theirs.new_blob)?;

    let our_regions = find_changed_regions(path, ours, base_content.as_deref(), our_content.as_deref());
    let their_regions = find_changed_regions(path, theirs, base_content.as_deref(), their_content.as_deref());
    let has_lease_conflict =
        our_regions.iter().any(|region| their_regions.iter().any(|other| region.conflicts_with(other)));

    let has_rename_conflict =
        ours.renamed_to.is_some() && theirs.renamed_to.is_some() && ours.renamed_to != theirs.renamed_to;
    let is_clean = match (our_content, their_content) {
        (Some(our_content), Some(their_content)) if !has_rename_conflict => {
            is_clean_merge(git, &our_content, &base_content.unwrap_or_default(), &their_content)?
        }
        _ => false,
    };
    if is_clean {
        totals.clean += 1;
        totals.blocked += usize::from(has_lease_conflict);
    } else {
        totals.conflicting += 1;
        totals.caught += usize::from(has_lease_conflict);
    }
    Ok(())
}

/// A file that was renamed, added or deleted, or that is not UTF-8, is touched whole.
fn find_changed_regions(
    path: &RepoPath,
    change: &FileChange,
    before: Option<&[u8]>,
    after: Option<&[u8]>,
) -> Vec<TouchedRegion> {
    if change.renamed_to.is_some() {
        return find_touched_regions(path, None);
    }
    let before = before.and_then(|bytes| str::from_utf8(bytes).ok());
    let after = after.and_then(|bytes| str::from_utf8(bytes).ok());
    find_touched_regions(path, before.zip(after))
}

/// The key is the file's path at `merge_base`, or its new path if `parent` added it.
fn list_file_changes(git: &Git, merge_base: &CommitId, parent: &CommitId) -> Result<BTreeMap<RepoPath, FileChange>> {
    let output = git.run_binary(&["diff-tree", "-r", "-z", "--find-renames", merge_base, parent])?;
    let mut fields = split_nul_separated(String::from_utf8_lossy(&output).as_bytes())?.into_iter();
    let mut changes = BTreeMap::new();
    while let Some(header) = fields.next()
        && let Some(path) = fields.next()
    {
        let header_fields: Vec<_> = header.trim_start_matches(':').split(' ').collect();
        let [old_mode, new_mode, old_blob, new_blob, status] = header_fields[..] else { continue };
        let is_regular_file = |mode: &str| mode.starts_with("100");
        let change = FileChange {
            old_blob: is_regular_file(old_mode).then(|| old_blob.into()),
            new_blob: is_regular_file(new_mode).then(|| new_blob.into()),
            renamed_to: if status.starts_with('R') { fields.next() } else { None },
        };
        if let Ok(path) = path.parse() {
            changes.insert(path, change);
        }
    }
    Ok(changes)
}

/// Returns true if `git merge-file` merges the three versions without a conflict.
fn is_clean_merge(git: &Git, ours: &[u8], base: &[u8], theirs: &[u8]) -> Result<bool> {
    let directory = tempfile::tempdir().io_context(|| "create a temporary directory".into())?;
    let mut arguments = vec!["merge-file".into(), "--quiet".into()];
    for (name, content) in [("ours", ours), ("base", base), ("theirs", theirs)] {
        let file = directory.path().join(name);
        std::fs::write(&file, content).io_context(|| format!("write {file:?}"))?;
        arguments.push(file.into_os_string());
    }
    // The exit code is the number of conflicts. It also fails for binary files, which git does not merge either.
    Ok(git.run_binary(&arguments).is_ok())
}
