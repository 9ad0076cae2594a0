//! Removes the worktrees of finished tasks on the server's machine, unless they are in use or hold unlanded work.

use std::path::Path;

use teamplane_model::Result;
use teamplane_model::id::TaskId;
use teamplane_model::project::Project;
use teamplane_os::run_blocking;

use super::submission::load_task_submissions;
use crate::{Engine, RequestContext, task};

/// How long after a task finishes its removal is retried. A worktree that outlasts this is left for manual cleanup.
const CLEANUP_WINDOW_SECONDS: u64 = 3600;

pub(super) async fn remove_finished_worktrees(engine: Engine) -> Result<()> {
    let projects: Vec<_> = engine.load_state().get_table::<Project>("").iter().cloned().collect();
    for project in projects {
        let Some(repository) = &project.repo_path else { continue };
        let system = engine.create_system_context(&project.name);
        let view = system.read_snapshot()?;
        for task_id in engine.get_executors().worktrees.list_worktree_tasks(Path::new(repository)) {
            if let Ok(task) = task::find_task(&view, &task_id)
                && task.is_finished()
                && view.now.count_seconds_since(task.updated_at) < CLEANUP_WINDOW_SECONDS
                && let Some(task_id) = &task.task_id
            {
                remove_worktree(&system, task_id).await;
            }
        }
    }
    Ok(())
}

/// Removes the worktree of `task_id` if that is safe. A failure is only logged.
pub(super) async fn remove_worktree(system: &RequestContext, task_id: &TaskId) {
    if let Err(error) = try_remove_worktree(system, task_id.clone()).await {
        tracing::warn!(%error, %task_id, "the worktree of a finished task was not removed");
    }
}

async fn try_remove_worktree(system: &RequestContext, task_id: TaskId) -> Result<()> {
    let Some(repository) = system.read_snapshot()?.require_project()?.repo_path.clone() else { return Ok(()) };
    let worktrees = system.engine.get_executors().worktrees.clone();
    if !worktrees.get_worktree_path(Path::new(&repository), &task_id).exists() {
        return Ok(());
    }
    let landed_commits: Vec<_> = load_task_submissions(system, &task_id)
        .await?
        .into_iter()
        .filter(|record| record.submission.merged)
        .map(|record| record.submission.commit)
        .collect();
    run_blocking(move || worktrees.remove_idle_worktree(Path::new(&repository), &task_id, &landed_commits)).await
}
