//! Opens a task's worktree. One that is left from an attempt that has landed is first reset to the newest base.
//!
//! Its branch holds commits that the base has already merged. After a revert they would merge as no change, and the
//! agent would see files that the base no longer has.

use std::path::Path;

use teamplane_git::worktree::Worktree;
use teamplane_git::{Base, Git};
use teamplane_model::error::IoContext;
use teamplane_model::gate::TaskContext;
use teamplane_model::id::{CommitId, TaskId};
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::tree::remove_recursively;
use teamplane_sandbox::Sandbox;

/// Like [`Worktree::open_or_create`], but resets an existing worktree to `start` if its task has landed since the
/// worktree was created or last reset.
pub(crate) fn open_task_worktree(
    base: &Base,
    start: &CommitId,
    context: &TaskContext,
    author: &str,
    sandbox: &Sandbox,
) -> Result<Worktree> {
    if let Some(worktree) = Worktree::open_for_task(base.git.directory(), &context.task_id)
        && has_landed_since_start(&base.git, &context.task_id, start)?
    {
        reset_worktree(&worktree, start, context, sandbox)
            .map_err(|cause| build_reset_error(&worktree.path, &cause))?;
        base.git.set_ref(&format_start_ref(&context.task_id), start)?;
    }
    Worktree::open_or_create(base, start, context, author)
}

/// Returns true if `tip` contains a landing of `task_id` that the start commit of the task's worktree does not.
pub(super) fn has_landed_since_start(repository: &Git, task_id: &TaskId, tip: &CommitId) -> Result<bool> {
    let Some(start) = repository.resolve_commit(&format_start_ref(task_id))? else { return Ok(false) };
    if start == *tip {
        return Ok(false);
    }
    // A forge writes its own message for the merge of a pull request, and names the task's branch in it.
    let branch_filter = format!("--grep=tp/{task_id}");
    let command = ["rev-list", "--first-parent", "--merges", "--max-count=1", "--fixed-strings", &branch_filter];
    let forge_merge = repository.run_command(&[&command[..], &[&format!("{start}..{tip}"), "--"]].concat())?;
    if !forge_merge.is_empty() {
        return Ok(true);
    }
    match repository.find_task_landings(tip)?.iter().find(|landing| landing.task_id == *task_id) {
        Some(landing) => Ok(!repository.is_in_history(&start, &landing.commit)?),
        None => Ok(false),
    }
}

/// Returns the name of the ref, in the source repository, of the commit at which the task's worktree started.
fn format_start_ref(task_id: &TaskId) -> String {
    format!("refs/teamplane/{task_id}/start")
}

/// Moves the task's branch to `start`. Commits that `start` lacks are kept on a branch `earlier/<commit id>`, and
/// uncommitted files in a stash.
fn reset_worktree(worktree: &Worktree, start: &CommitId, context: &TaskContext, sandbox: &Sandbox) -> Result<()> {
    let git = worktree.build_confined_git(sandbox);
    let head = git.resolve_commit("HEAD")?;
    git.set_ref(&format!("refs/remotes/origin/{}", context.base_branch), start)?;
    // Somebody who has merged the newest base in the worktree is already working on the new attempt.
    if let Some(head) = &head
        && git.is_in_history(head, start)?
    {
        return Ok(());
    }
    let branch_tip = git.resolve_commit(&context.branch.to_full_ref())?;
    for commit in head.iter().chain(&branch_tip) {
        if !git.is_in_history(start, commit)? {
            git.set_ref(&format!("refs/heads/earlier/{commit}"), commit)?;
        }
    }
    let stash_message = "Uncommitted before the task was reopened";
    git.run_command(&["stash", "push", "--quiet", "--include-untracked", "--message", stash_message])?;
    // Unlike `checkout`, `switch` fails during a rebase.
    let command = ["switch", "--quiet", "--no-track", "--no-overwrite-ignore", "--force-create"];
    git.run_command(&[&command[..], &[context.branch.as_str(), start]].concat())?;
    // The newer base can have other dependencies, so the set-up runs again.
    let setup_marker = worktree.get_setup_marker_path();
    remove_recursively(&setup_marker).io_context(|| format!("delete {setup_marker:?}"))
}

fn build_reset_error(worktree: &Path, cause: &Error) -> Error {
    let message = format!(
        "the worktree {} is left from an attempt that landed, and could not be reset to the base: {}",
        worktree.display(),
        cause.message
    );
    Error::conflict(ErrorCode::WorktreeFailed, message)
        .with_hint("finish or abort any merge or rebase there, or move the directory away; then start the task again")
}
