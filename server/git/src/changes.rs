//! Finds the paths that a worker has changed in its checkout. It runs on the machine that has the checkout.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use teamplane_model::canonical::compute_sha256_hex;
use teamplane_model::constants::PLAN_EXPORT_DIRECTORY;
use teamplane_model::id::CommitId;
use teamplane_model::plan::{Baseline, Claim, ClaimOrigin};
use teamplane_model::{ErrorCode, RepoPath, Result, Timestamp, path};

use crate::Git;
use crate::worktree::open_checkout;

/// The fingerprint of a larger file covers its size and modification time instead of its content.
const MAX_HASHED_BYTES: u64 = 8 << 20;

/// Records the current state of the checkout that contains `directory`. Returns `None` outside a repository.
pub fn capture_baseline(directory: &Path) -> Result<Option<Baseline>> {
    let git = open_checkout(directory);
    let canonical_directory = directory.canonicalize().unwrap_or_else(|_| directory.into());
    let Some(root) = canonical_directory.ancestors().find(|ancestor| ancestor.join(".git").exists()) else {
        return Ok(None);
    };
    let status = match git.read_status() {
        Err(error) if !error.has_code(ErrorCode::GitTimedOut) && git.find_directories().is_err() => return Ok(None),
        result => result?,
    };
    let fingerprints = status.dirty_paths.into_iter().map(|path| {
        let fingerprint = compute_fingerprint(&root.join(&path));
        (path, fingerprint)
    });
    Ok(Some(Baseline { root: root.to_string_lossy().into(), commit: status.head, dirty: fingerprints.collect() }))
}

/// Returns every path that the claim's worker has changed: committed, uncommitted or untracked. Changes that predate
/// the claim or came from the base are excluded. Returns `None` if the claim has no checkout on this machine.
pub fn list_changed_paths(claim: &Claim, current_directory: Option<&Path>) -> Result<Option<Vec<RepoPath>>> {
    let roots = list_candidate_checkouts(claim, current_directory);
    for root in &roots {
        let paths = list_changes_in_checkout(root, claim)?;
        if !paths.is_empty() {
            return Ok(Some(paths));
        }
    }
    Ok(if roots.is_empty() { None } else { Some(Vec::new()) })
}

/// A worker without a worktree may have moved to another checkout, so the checkout that contains `current_directory`
/// precedes the one that `claim` records.
fn list_candidate_checkouts(claim: &Claim, current_directory: Option<&Path>) -> Vec<PathBuf> {
    let baseline_root = claim.baseline.as_ref().map(|baseline| &baseline.root);
    let recorded_root = claim.worktree.as_ref().or(baseline_root).map(PathBuf::from).filter(|root| root.is_dir());
    let has_local_worktree = claim.worktree.is_some() && recorded_root.is_some();
    let mut roots = Vec::new();
    if !has_local_worktree
        && let Some(directory) = current_directory
        && let Ok(directories) = open_checkout(directory).find_directories()
    {
        roots.push(directories.root);
    }
    roots.extend(recorded_root);
    roots.dedup();
    roots
}

/// If the claim has no baseline for `root`, commit and file timestamps determine what predates it.
fn list_changes_in_checkout(root: &Path, claim: &Claim) -> Result<Vec<RepoPath>> {
    let git = open_checkout(root);
    let baseline = claim
        .baseline
        .as_ref()
        .filter(|baseline| Path::new(&baseline.root) == root && claim.origin != ClaimOrigin::Unplanned);
    let start_commit = find_start_commit(&git, claim, baseline)?;
    let base_branch = claim.base_branch.as_ref().map_or("main", |branch| branch.as_str());

    let predates_claim = |path: &str| match baseline {
        Some(baseline) => {
            baseline.dirty.get(path).is_some_and(|fingerprint| *fingerprint == compute_fingerprint(&root.join(path)))
        }
        None => claim.worktree.is_none() && read_change_time(&root.join(path)) < Some(claim.claimed_at),
    };
    let mut changed_paths = Vec::new();
    for path in list_paths_not_from_base(&git, base_branch, start_commit.as_ref())? {
        if path::contains_path(PLAN_EXPORT_DIRECTORY, &path) || predates_claim(&path) {
            continue;
        }
        let path: RepoPath = path.replace(char::is_control, "?").parse()?;
        if !path.is_control() {
            changed_paths.push(path);
        }
    }
    Ok(changed_paths)
}

/// Returns the commit that was checked out when the claim began, if it is known.
fn find_start_commit(git: &Git, claim: &Claim, baseline: Option<&Baseline>) -> Result<Option<CommitId>> {
    match baseline {
        Some(Baseline { commit: Some(commit), .. }) => git.resolve_commit(commit),
        Some(_) => Ok(None),
        None if claim.worktree.is_some() => Ok(None),
        None => {
            let age_option = format!("--min-age={}", claim.claimed_at.as_millis() / 1000);
            let output = git.run_command(&["rev-list", "-1", "--first-parent", &age_option, "HEAD", "--"]);
            Ok(output.ok().filter(|commit| !commit.is_empty()).map(Into::into))
        }
    }
}

/// Returns the paths that differ from all of: `start_commit`, each known tip of `base_branch`, and each such tip's
/// merge base with `HEAD`.
fn list_paths_not_from_base(git: &Git, base_branch: &str, start_commit: Option<&CommitId>) -> Result<BTreeSet<String>> {
    let is_on_base = git.get_current_branch()?.as_deref() == Some(base_branch);
    let remote_tips =
        git.run_command(&["for-each-ref", "--format=%(objectname)", &format!("refs/remotes/*/{base_branch}")])?;
    let mut base_tips: Vec<CommitId> = remote_tips.lines().map(Into::into).collect();
    if !is_on_base {
        base_tips.extend(git.resolve_commit(&format!("refs/heads/{base_branch}"))?);
    }
    let mut reference_commits: BTreeSet<CommitId> = start_commit.into_iter().cloned().collect();
    for tip in base_tips {
        reference_commits.extend(git.find_merge_base("HEAD", &tip).ok().flatten());
        reference_commits.insert(tip);
    }
    let mut path_sets =
        reference_commits.iter().map(|commit| diff_checkout(git, Some(commit))).collect::<Result<Vec<_>>>()?;
    if is_on_base || path_sets.is_empty() {
        path_sets.push(list_own_changes_on_base(git, start_commit)?);
    }
    Ok(path_sets.into_iter().reduce(|intersection, paths| &intersection & &paths).unwrap_or_default())
}

/// Returns the paths in which the checkout differs from `commit`, or from the empty tree if `commit` is `None`.
fn diff_checkout(git: &Git, commit: Option<&CommitId>) -> Result<BTreeSet<String>> {
    let revision = match commit {
        Some(commit) => commit.to_string(),
        None => git.run_command(&["hash-object", "-t", "tree", "--stdin"])?,
    };
    Ok(git.list_paths_changed_since(&revision)?.into_iter().collect())
}

/// Returns the uncommitted paths, and those of the user's own commits since `start_commit`. On the base branch,
/// landings are merge commits and teammates' commits have other authors, so both are excluded.
fn list_own_changes_on_base(git: &Git, start_commit: Option<&CommitId>) -> Result<BTreeSet<String>> {
    let head = git.resolve_commit("HEAD")?;
    let mut paths = diff_checkout(git, head.as_ref())?;
    if head.is_some()
        && let Some(start_commit) = start_commit
    {
        let author_option = format!("--author={}", git.run_optional(&["config", "user.email"])?.unwrap_or_default());
        let command = ["log", "--first-parent", "--no-merges", "--no-renames", "--name-only", "--format=", "-z", "-F"];
        let range = format!("{start_commit}..HEAD");
        paths.extend(git.run_nul_separated(&[&command[..], &[&author_option, &range, "--"]].concat())?);
    }
    Ok(paths)
}

/// Returns the ctime of `file`, or of its nearest existing ancestor if it was deleted.
pub fn read_change_time(file: &Path) -> Option<Timestamp> {
    let metadata = file.ancestors().find_map(|path| fs::symlink_metadata(path).ok())?;
    let millis = metadata.ctime().checked_mul(1000)?.checked_add(metadata.ctime_nsec() / 1_000_000)?;
    millis.try_into().ok().map(Timestamp::from_millis)
}

/// The result is stored in baselines, so its format must not change.
fn compute_fingerprint(file: &Path) -> String {
    let Ok(metadata) = fs::symlink_metadata(file) else { return "missing".into() };
    if let Ok(target) = fs::read_link(file) {
        format!("link {}", compute_sha256_hex(target.as_os_str().as_encoded_bytes()))
    } else if !metadata.is_file() {
        "folder".into()
    } else if metadata.len() <= MAX_HASHED_BYTES {
        compute_sha256_hex(fs::read(file).unwrap_or_default())
    } else {
        compute_sha256_hex(format!("{} {:?}", metadata.len(), metadata.modified().ok()))
    }
}
