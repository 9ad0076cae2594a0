//! Starts a task, and creates its worktree on this machine if the server cannot.

use std::path::Path;

use teamplane_client::home::read_variable;
use teamplane_client::workspace::Workspace;
use teamplane_git::worktree::Worktree;
use teamplane_git::{Base, Git};
use teamplane_model::gate::{ShowBase, StartTask, Started};
use teamplane_model::id::CommitId;
use teamplane_model::identity::WhoAmI;
use teamplane_model::plan::Issued;
use teamplane_model::project::ShowProject;
use teamplane_model::{Api, Result};
use teamplane_os::run_blocking;
use teamplane_sandbox::Sandbox;

use super::{find_main_checkout, open_task_worktree};
use crate::check::run_setup;

/// Starts a task. If `directory` is in a clone of the project's repository, ensures that the task has a worktree there.
pub async fn start_task(api: &dyn Api, directory: Option<&Path>, mut input: StartTask) -> Result<Started> {
    let Some(git) = directory.and_then(find_main_checkout).map(Git::new) else { return api.run(input).await };
    let base_commits = api.run(ShowBase { id: input.id.clone() }).await?.commits;
    let search_git = git.clone();
    let Some(start_commit) = run_blocking(move || find_latest_base_commit(&search_git, &base_commits)).await? else {
        // A repository that shares no commit with the base belongs to another project.
        return api.run(input).await;
    };
    let git_directory = git.find_common_directory()?;
    input.clone = Some(git_directory.display().to_string());
    let mut started = api.run(input).await?;
    let server_worktree = started.task.worktree.as_deref().and_then(|path| Worktree::open(Path::new(path)));
    if server_worktree.is_some_and(|worktree| worktree.repository == git_directory) {
        return Ok(started);
    }

    // This machine may reach the server at another URL than the one that the server reports.
    let find_workspace_url = || Workspace::find_enclosing(git.directory()).ok()??.get_server_url().ok();
    started.context.server =
        read_variable("TEAMPLANE_URL").or_else(find_workspace_url).unwrap_or(started.context.server);
    let context = started.context.clone();
    let author = api.run(WhoAmI {}).await?.principal.display;
    let worktree = run_blocking(move || {
        let remote_tip = git.resolve_commit(&format!("refs/remotes/origin/{}", context.base_branch))?;
        let base = Base { git, branch: context.base_branch.clone(), remote: remote_tip.map(|_| "origin".into()) };
        open_task_worktree(&base, &start_commit, &context, &author, &Sandbox::from_environment())
    })
    .await?;
    let setup_command = api.run(ShowProject {}).await?.settings.gate.setup;
    started.setup = run_setup(&worktree, &Sandbox::from_environment(), setup_command.as_deref()).await?;
    started.task.worktree = Some(worktree.path.display().to_string());
    Ok(started)
}

/// Starts the task in `issued`, if there is one, and returns `issued` with the path of its worktree.
pub async fn attach_worktree(api: &dyn Api, directory: Option<&Path>, issued: Issued) -> Result<Issued> {
    let Some(task) = &issued.issued else { return Ok(issued) };
    let started =
        start_task(api, directory, StartTask { id: task.node.id.to_string(), ..StartTask::default() }).await?;
    Ok(Issued { worktree: started.task.worktree, ..issued })
}

/// Returns the first of `base_commits`, which are ordered newest first, that exists in the repository. Fetches from
/// `origin` if the repository has only an older one.
pub(super) fn find_latest_base_commit(git: &Git, base_commits: &[CommitId]) -> Result<Option<CommitId>> {
    let find_local_commit = || git.filter_existing_commits(base_commits).map(|commits| commits.into_iter().next());
    match find_local_commit()? {
        Some(commit) if Some(&commit) != base_commits.first() => {
            // If the fetch fails, an older commit is sufficient, because the gate merges.
            git.run_command(&["fetch", "--quiet", "origin"]).ok();
            find_local_commit()
        }
        commit => Ok(commit),
    }
}
