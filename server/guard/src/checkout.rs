//! Finds the checkout that an agent works in, and classifies the paths of a tool call relative to it.

use std::fs;
use std::path::{Path, PathBuf};

use teamplane_client::home::{self, read_variable};
use teamplane_client::workspace::{Workspace, find_common_git_directory};
use teamplane_client::{hosts, identity, worker};
use teamplane_git::worktree;
use teamplane_model::guard::{FileWrite, Host, MAX_TEXT_BYTES, Revision};
use teamplane_model::id::TaskId;
use teamplane_model::{Error, ErrorCode, RepoPath, Result};

use crate::change::{Change, Target};
use crate::hook::Hook;
use crate::{gitignore, paths};

/// The limit on the file contents in one request to the server.
const MAX_TOTAL_TEXT_BYTES: usize = 8 * MAX_TEXT_BYTES;
/// The limit on the files of one tool call whose notes are requested.
const MAX_NOTE_FILES: usize = 20;

pub struct GuardedCheckout {
    host: Host,
    pub root: PathBuf,
    /// Set if the checkout is a task's worktree.
    pub task_id: Option<TaskId>,
}

/// A path inside a checkout, which need not be the guarded one.
struct CheckoutPath {
    root: PathBuf,
    path: RepoPath,
}

impl GuardedCheckout {
    fn new(host: Host, workspace: Workspace) -> Self {
        Self { host, task_id: workspace.get_task_context().map(|task| task.task_id.clone()), root: workspace.root }
    }

    /// Returns the project checkout that contains the working directory of `hook`, if any.
    pub fn find_enclosing(hook: &Hook) -> Result<Option<Self>> {
        let cwd = paths::resolve_symlinks(&hook.cwd);
        if let Some(workspace) = Workspace::find_enclosing(&cwd)? {
            return Ok(Some(Self::new(hook.host, workspace)));
        }
        let Some(root) = paths::find_checkout_root(&cwd) else { return Ok(None) };
        if read_variable("TEAMPLANE_TOKEN").is_some_and(|token| identity::is_task_token(&token)) {
            return Ok(Some(Self { host: hook.host, root: root.into(), task_id: None }));
        }
        if root.parent().is_some_and(|parent| parent.ends_with(worktree::WORKTREES_DIRECTORY)) {
            let message = "this task's worktree has no .teamplane/context.json";
            return Err(Error::invalid(ErrorCode::InvalidWorkspace, message)
                .with_hint("run `teamplane task start` to write it again"));
        }
        Ok(None)
    }

    /// Returns the checkout against which a tool call is checked. Entering or leaving a task's worktree does not
    /// change the agent's task, and leaving a project does not hide a write into it.
    pub fn find_for_call(hook: &Hook, targets: &[Target]) -> Result<Option<Self>> {
        let initial_root = hook.session.as_deref().and_then(worker::find_session_checkout);
        let initial_workspace = initial_root.and_then(|root| Workspace::find_enclosing(&root).ok()?);
        let initial = initial_workspace.map(|workspace| Self::new(hook.host, workspace));
        match (initial, Self::find_enclosing(hook)?) {
            (Some(initial), Some(current)) if initial.task_id.is_none() && current.task_id.is_none() => {
                Ok(Some(current))
            }
            (Some(checkout), _) | (None, Some(checkout)) => Ok(Some(checkout)),
            (None, None) => Self::find_from_writes(hook.host, targets),
        }
    }

    /// Returns the first project checkout that `targets` write into. A write into a task's worktree is denied.
    fn find_from_writes(host: Host, targets: &[Target]) -> Result<Option<Self>> {
        let mut written_paths = targets.iter().filter(|target| target.is_write()).flat_map(resolve_target);
        let Some(workspace) = written_paths.find_map(|path| Workspace::find_enclosing(&path).ok()?) else {
            return Ok(None);
        };
        if workspace.get_task_context().is_some() {
            let message = format!("{} is a task's worktree", workspace.root.display());
            return Err(Error::forbidden(ErrorCode::OtherCheckout, message)
                .with_hint("start the agent in that directory to work on its task"));
        }
        Ok(Some(Self::new(host, workspace)))
    }

    /// Denies any access to Teamplane's home directory, and any write to a protected path. This applies to every
    /// task, even while the guard is off.
    pub fn check_protected_paths(&self, targets: &[Target]) -> Result<()> {
        let teamplane_home = paths::resolve_symlinks(&home::get_directory()?);
        for target in targets {
            for path in resolve_target(target) {
                if path.starts_with(&teamplane_home)
                    || (target.is_write() && self.is_write_protected(&path, &teamplane_home)?)
                {
                    let message = format!("{} belongs to Teamplane, git or the guard", path.display());
                    return Err(Error::forbidden(ErrorCode::ProtectedPath, message)
                        .with_hint("do not access it; if it must change, ask your person"));
                }
            }
        }
        Ok(())
    }

    fn is_write_protected(&self, path: &Path, teamplane_home: &Path) -> Result<bool> {
        let is_protected_ancestor = teamplane_home.starts_with(path) || self.root.starts_with(path);
        Ok(is_protected_ancestor
            || self.locate_path(path)?.is_some_and(|location| location.path.is_control())
            || is_host_setting(path)?)
    }

    /// Returns the checkout that contains `path`, or `None` for a file outside all checkouts or in the host's state.
    fn locate_path(&self, path: &Path) -> Result<Option<CheckoutPath>> {
        let guarded_root = Some(self.root.as_path()).filter(|root| path.starts_with(root));
        // Both candidates are ancestors of `path`, so the greater one is the innermost.
        let Some(root) = paths::find_checkout_root(path).max(guarded_root) else { return Ok(None) };
        let state_paths = hosts::list_state_paths(self.host)?;
        if state_paths.iter().any(|state_path| path.starts_with(state_path) && state_path.starts_with(root)) {
            return Ok(None);
        }
        Ok(Some(CheckoutPath { root: root.into(), path: path.trim_prefix(root).to_string_lossy().parse()? }))
    }

    /// Returns the writes among `targets` that the server must decide.
    pub fn list_writes(&self, targets: &[Target]) -> Result<Vec<FileWrite>> {
        let mut writes: Vec<FileWrite> = Vec::new();
        let mut remaining_bytes = MAX_TOTAL_TEXT_BYTES;
        for target in targets.iter().filter(|target| target.is_write()) {
            for file in resolve_target(target) {
                let Some(location) = self.locate_path(&file)? else { continue };
                let mut write = build_file_write(&file, location, &target.change);
                if let Some(Revision { before, after }) = &write.text {
                    remaining_bytes = remaining_bytes.saturating_sub(before.len() + after.len());
                    // A second edit of one file applies to text that is not on disk.
                    let is_repeated = writes.iter().any(|earlier| earlier.path == write.path);
                    let is_binary = before.contains('\0') || after.contains('\0');
                    let is_too_large = after.len() > MAX_TEXT_BYTES || remaining_bytes == 0;
                    if is_repeated || is_binary || is_too_large || write.ignored {
                        write.text = None;
                    }
                }
                writes.push(write);
            }
        }
        Ok(writes)
    }

    /// Returns the existing files among `targets`, each relative to the checkout that contains it.
    pub fn list_existing_files(&self, targets: &[Target]) -> Vec<RepoPath> {
        let files = targets.iter().flat_map(resolve_target).filter(|path| path.is_file());
        let locations = files.filter_map(|file| self.locate_path(&file).ok()?);
        locations.map(|location| location.path).take(MAX_NOTE_FILES).collect()
    }
}

/// Describes `change` to `file`, with the text before and after it if both are known.
fn build_file_write(file: &Path, CheckoutPath { root, path }: CheckoutPath, change: &Change) -> FileWrite {
    let metadata = file.symlink_metadata().ok();
    let may_be_directory = metadata.is_none() && *change == Change::Unlink;
    let ignored = find_common_git_directory(&root)
        .is_some_and(|git_directory| gitignore::is_ignored(&root, &git_directory, &path, may_be_directory));
    let is_small_file =
        metadata.as_ref().is_some_and(|metadata| metadata.is_file() && metadata.len() <= MAX_TEXT_BYTES as u64);
    let before = if is_small_file && change.has_predictable_result() { fs::read_to_string(file).ok() } else { None };
    let after = change.apply_to_text(before.as_deref().unwrap_or_default());
    FileWrite {
        checkout: root.to_string_lossy().into(),
        folder: metadata.is_some_and(|metadata| metadata.is_dir()),
        bytes: after.as_ref().map(String::len),
        text: before.zip(after).map(|(before, after)| Revision { before, after }),
        path,
        ignored,
    }
}

/// Returns the one or two real paths of `target`: hosts interpret `symlink/..` either physically or lexically.
fn resolve_target(target: &Target) -> Vec<PathBuf> {
    let resolve_path =
        if target.change == Change::Unlink { paths::resolve_parent_symlinks } else { paths::resolve_symlinks };
    let mut real_paths = vec![resolve_path(&target.path), resolve_path(&paths::normalize_lexically(&target.path))];
    real_paths.dedup();
    real_paths
}

/// Returns true if `path` is, contains, or is inside a setting that configures the guard of any host.
fn is_host_setting(path: &Path) -> Result<bool> {
    let settings = Host::ALL.into_iter().map(hosts::list_protected_settings).collect::<Result<Vec<_>>>()?;
    let overlaps_path = |setting: &Path| path.starts_with(setting) || setting.starts_with(path);
    Ok(settings.iter().flatten().any(|setting| {
        overlaps_path(&paths::resolve_symlinks(setting)) || overlaps_path(&paths::resolve_parent_symlinks(setting))
    }))
}
