//! `WorktreeExecutor`, for the task worktrees on this machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use teamplane_git::worktree::Worktree;
use teamplane_git::{Base, changes};
use teamplane_model::executor::{BaseBranch, PackedCommit, WorktreeExecutor, is_object_id};
use teamplane_model::gate::{CheckRun, TaskContext};
use teamplane_model::id::{CommitId, TaskId};
use teamplane_model::operation::BoxFuture;
use teamplane_model::plan::Claim;
use teamplane_model::{Error, ErrorCode, RepoPath, Result};
use teamplane_sandbox::Sandbox;

use crate::agent::open_task_worktree;
use crate::check;

pub struct LocalWorktrees {
    pub sandbox: Arc<Sandbox>,
}

impl WorktreeExecutor for LocalWorktrees {
    fn get_worktree_path(&self, repository: &Path, task_id: &TaskId) -> PathBuf {
        Worktree::get_task_path(repository, task_id)
    }

    fn list_worktree_tasks(&self, repository: &Path) -> Vec<TaskId> {
        Worktree::list_for_repository(repository).iter().map(Worktree::get_task_id).collect()
    }

    fn open_or_create_worktree(
        &self,
        base: &BaseBranch,
        start: &CommitId,
        context: &TaskContext,
        author: &str,
    ) -> Result<PathBuf> {
        Ok(open_task_worktree(&Base::from(base), start, context, author, &self.sandbox)?.path)
    }

    fn run_setup<'a>(&'a self, worktree: &'a Path, command: &'a str) -> BoxFuture<'a, Result<Option<CheckRun>>> {
        Box::pin(async move {
            let opened = Worktree::open(worktree).ok_or_else(|| {
                Error::conflict(ErrorCode::WorktreeFailed, format!("{worktree:?} is not a task worktree"))
            })?;
            check::run_setup(&opened, &self.sandbox, Some(command)).await
        })
    }

    fn pack_worktree_commit(
        &self,
        worktree: &Path,
        commit: Option<&CommitId>,
        tip: &CommitId,
    ) -> Result<Option<PackedCommit>> {
        let Some(worktree) = Worktree::open(worktree) else { return Ok(None) };
        let git = worktree.build_confined_git(&self.sandbox);
        let commit = match commit {
            Some(commit) => Some(commit.clone()),
            None => git.resolve_commit("HEAD")?.filter(|head| is_object_id(head)),
        };
        let Some(commit) = commit else { return Ok(None) };
        let pack = git.pack_objects(&commit, std::slice::from_ref(tip))?;
        Ok(Some(PackedCommit { commit, pack }))
    }

    fn list_changed_paths(&self, claim: &Claim) -> Result<Option<Vec<RepoPath>>> {
        let is_local = claim.worktree.as_ref().is_some_and(|path| Worktree::open(Path::new(path)).is_some());
        if is_local { changes::list_changed_paths(claim, None) } else { Ok(None) }
    }

    fn remove_idle_worktree(&self, repository: &Path, task_id: &TaskId, landed_commits: &[CommitId]) -> Result<()> {
        if let Some(worktree) = Worktree::open_for_task(repository, task_id)
            && !worktree.is_in_use()
        {
            worktree.remove_if_landed(&self.sandbox, landed_commits)?;
        }
        Ok(())
    }
}
