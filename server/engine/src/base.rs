//! Resolves the repository and the base branch that a task or a project lands on.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use teamplane_model::executor::BaseBranch;
use teamplane_model::gate::{GateSettings, Landing};
use teamplane_model::plan::Node;
use teamplane_model::resource::BranchName;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::run_blocking;

use crate::{Engine, ReadContext, task};

const DEFAULT_REMOTE: &str = "origin";

/// Returns `branch` in the project's repository. Fails with `repo_required` if the project has none.
pub fn get_base(view: &ReadContext, branch: &BranchName) -> Result<BaseBranch> {
    let project = view.require_project()?;
    let Some(repository) = &project.repo_path else {
        return Err(Error::invalid(ErrorCode::RepoRequired, format!("project {} has no repository", project.name))
            .with_hint("the team's owner can set the project's repository path"));
    };
    Ok(build_base(repository.into(), branch.clone(), &project.settings.gate))
}

/// Returns `branch` as the gate uses it under `settings`: the local branch, or the remote's.
pub fn build_base(repository: PathBuf, branch: BranchName, settings: &GateSettings) -> BaseBranch {
    let remote = match settings.landing {
        Landing::Local => None,
        Landing::Push | Landing::PullRequest => {
            Some(settings.remote.as_ref().map_or(DEFAULT_REMOTE, BranchName::as_str).into())
        }
    };
    BaseBranch { repository, branch, remote }
}

/// Returns the base that `task` sets, or else the project's.
pub fn get_task_base(view: &ReadContext, task: &Node) -> Result<BaseBranch> {
    get_base(view, task.base_branch.as_ref().unwrap_or(&view.require_project()?.base_branch))
}

/// Returns the project's own base, or `None` if the project has no repository.
pub fn find_project_base(view: &ReadContext) -> Result<Option<BaseBranch>> {
    let project = view.require_project()?;
    if project.repo_path.is_none() {
        return Ok(None);
    }
    get_base(view, &project.base_branch).map(Some)
}

/// Returns the base of the caller's task, or else the project's.
pub fn find_caller_base(view: &ReadContext) -> Result<Option<BaseBranch>> {
    match view.caller.get_task_id().and_then(|task_id| task::find_task(view, task_id).ok()) {
        Some(task) => Ok(get_task_base(view, &task).ok()),
        None => find_project_base(view),
    }
}

/// Returns the canonical form of `path`. Fails unless it is a git repository under one of the allowed roots.
pub(crate) async fn resolve_repository(engine: &Engine, path: Option<String>) -> Result<Option<String>> {
    let Some(path) = path else { return Ok(None) };
    let allowed_roots = engine.options.repo_roots.clone();
    let repositories = engine.get_executors().repositories.clone();
    run_blocking(move || {
        let build_not_found_error = || {
            Error::invalid(ErrorCode::RepoNotFound, format!("{path} is not a git repository on the server's machine"))
                .with_hint("run `git init` there, or give the path of an existing repository")
        };
        let canonical_path = fs::canonicalize(&path).map_err(|_| build_not_found_error())?;
        if !is_under_allowed_root(&canonical_path, &allowed_roots) {
            return Err(Error::forbidden(ErrorCode::RepoNotAllowed, format!("{path} is outside TEAMPLANE_REPO_ROOTS"))
                .with_details(json!({ "allowed": allowed_roots })));
        }
        repositories.find_git_directory(&canonical_path).map_err(|_| build_not_found_error())?;
        Ok(Some(canonical_path.to_string_lossy().into_owned()))
    })
    .await
}

/// An empty `allowed_roots` allows every path.
fn is_under_allowed_root(canonical_path: &Path, allowed_roots: &[PathBuf]) -> bool {
    let mut canonical_roots = allowed_roots.iter().filter_map(|root| root.canonicalize().ok());
    allowed_roots.is_empty() || canonical_roots.any(|root| canonical_path.starts_with(root))
}
