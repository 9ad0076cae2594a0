//! Finds a task's work on this machine, and sends it to the gate.

use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use teamplane_client::workspace::Workspace;
use teamplane_git::worktree::{Worktree, open_checkout};
use teamplane_git::{Git, changes};
use teamplane_model::gate::{CONTEXT_FILE, ShowBase, Submission, SubmissionState, Submit};
use teamplane_model::id::CommitId;
use teamplane_model::lease::{Lease, ListLeases, to_index_key};
use teamplane_model::plan::{Claim, ListClaims, ShowTask, Task, TaskStatus};
use teamplane_model::project::ShowProject;
use teamplane_model::words::format_count;
use teamplane_model::{Api, Error, ErrorCode, RepoPath, Resource, Result, path};
use teamplane_os::run_blocking;

use super::find_main_checkout;
use super::reporting::recheck_drift;
use super::start::find_latest_base_commit;
use super::task_worktree::has_landed_since_start;

/// The limit on each list of paths in a formatted submission.
const MAX_LISTED_PATHS: usize = 50;

/// A commit to submit, and the checkout that contains it.
struct LocalCommit {
    git: Git,
    commit: CommitId,
}

/// Submits a task with its commit from this machine. If `directory` is `None` or the work is not on this machine, the
/// server reads the commit from the task's worktree.
pub async fn submit_task(api: &dyn Api, directory: Option<&Path>, mut input: Submit) -> Result<Submission> {
    let Some(directory) = directory else { return api.run(input).await };
    let Some(LocalCommit { git, commit }) = find_local_commit(api, directory, &input.id).await? else {
        return api.run(input).await;
    };
    // An error is ignored, because the submission reports the same cause.
    recheck_drift(api, directory, &input.id).await.ok();
    let base_commits = api.run(ShowBase { id: input.id.clone() }).await?.commits;
    input.commit = Some(commit.clone());
    let pack_git = git.clone();
    let pack = run_blocking(move || {
        Ok(STANDARD.encode(pack_git.pack_objects(&commit, &pack_git.filter_existing_commits(&base_commits)?)?))
    });
    input.pack = Some(pack.await?);

    // Uncommitted files are reported only for a task's worktree. In any other checkout they are the person's.
    let is_worktree = git.directory().join(CONTEXT_FILE).exists();
    let status_git = git.clone();
    let uncommitted =
        run_blocking(move || if is_worktree { status_git.list_paths_changed_since("HEAD") } else { Ok(Vec::new()) });
    let (submission, uncommitted) = tokio::join!(api.run(input), uncommitted);
    let mut submission = submission?;
    let uncommitted = uncommitted.unwrap_or_default();

    let mut hints = Vec::from_iter(submission.next.take());
    if let Some(example) = uncommitted.first() {
        let file_count = format_count(uncommitted.len(), "uncommitted file");
        hints.push(format!("the submission leaves out {file_count}, such as {example}"));
    }
    if submission.merged
        && !is_worktree
        && let Some(merge_commit) = submission.merge_commit.clone()
        && !run_blocking(move || Ok(is_ancestor_of_head(&git, &merge_commit))).await?
    {
        hints
            .push("This checkout is now behind the base: `git add` any new files, then `git pull --autostash`.".into());
    }
    submission.next = Some(hints.join("\n")).filter(|next| !next.is_empty());
    Ok(submission)
}

fn is_ancestor_of_head(git: &Git, commit: &CommitId) -> bool {
    let Ok(Some(head)) = git.resolve_commit("HEAD") else { return false };
    git.is_in_history(&head, commit).unwrap_or(false)
}

/// Looks for the task's work in the enclosing task worktree, then in the task's worktree of the enclosing repository,
/// then in the checkout at `directory`.
async fn find_local_commit(api: &dyn Api, directory: &Path, task_reference: &str) -> Result<Option<LocalCommit>> {
    // An error is ignored, because the submission reports the same cause or repeats an earlier result.
    let task = api.run(ShowTask { id: task_reference.into() }).await.ok();
    let task_id = task.as_ref().map_or(task_reference, |task| &task.id);
    if let Some(workspace) = Workspace::find_enclosing(directory)?
        && workspace.get_task_context().is_some_and(|context| context.task_id == task_id)
    {
        return resolve_head(&workspace.root).map(Some);
    }
    let Some(task) = task else { return Ok(None) };
    if let Some(repository) = find_main_checkout(directory)
        && let Some(worktree) = Worktree::open_for_task(&repository, &task.id)
        && !is_worktree_outdated(api, &repository, &task).await?
    {
        return resolve_head(&worktree.path).map(Some);
    }
    let Ok(root) = Git::new(directory).find_directories().map(|directories| directories.root) else { return Ok(None) };
    let current_branch = open_checkout(&root).get_current_branch()?;
    let is_on_task_branch = current_branch.as_deref() == task.branch.as_ref().map(|branch| branch.as_str());
    let is_task_checkout = task.worktree.is_none() || is_on_task_branch;
    if !is_task_checkout || !matches!(task.status, TaskStatus::Active | TaskStatus::Submitted) {
        return Ok(None);
    }
    snapshot_task_changes(api, &root, &task).await.map(Some)
}

/// Returns true if `task` was reopened, and its worktree beside `repository` is left from the attempt that landed.
async fn is_worktree_outdated(api: &dyn Api, repository: &Path, task: &Task) -> Result<bool> {
    if task.status != TaskStatus::Active || task.worktree.is_some() {
        return Ok(false);
    }
    let base_commits = api.run(ShowBase { id: task.id.to_string() }).await?.commits;
    let git = Git::new(repository);
    let task_id = task.id.clone();
    run_blocking(move || match find_latest_base_commit(&git, &base_commits)? {
        Some(tip) => has_landed_since_start(&git, &task_id, &tip),
        None => Ok(false),
    })
    .await
}

fn resolve_head(checkout: &Path) -> Result<LocalCommit> {
    let git = open_checkout(checkout);
    let commit = git
        .resolve_commit("HEAD")?
        .ok_or_else(|| Error::invalid(ErrorCode::CommitNotFound, "this checkout has no commit"))?;
    Ok(LocalCommit { git, commit })
}

/// Returns `HEAD` of the checkout at `root`, with the uncommitted changes of `task` as one more commit. No branch or
/// file is modified.
async fn snapshot_task_changes(api: &dyn Api, root: &Path, task: &Task) -> Result<LocalCommit> {
    let LocalCommit { mut git, commit: head } = resolve_head(root)?;
    let claims = api.run(ListClaims::default()).await?.claims;
    let claim = claims.into_iter().find(|claim| claim.task_id == task.id);
    let uncommitted =
        filter_task_changes(api, task, claim.as_ref(), &git, git.list_paths_changed_since(&head)?).await?;
    if uncommitted.is_empty() {
        return Ok(LocalCommit { git, commit: head });
    }
    if git.run_command(&["var", "GIT_COMMITTER_IDENT"]).is_err() {
        git = git.with_identity("Teamplane", "teamplane@localhost");
    }
    // With a fixed date, equal files give an equal commit id, so an approval remains valid for the next submission.
    let date = format!("{} +0000", claim.map_or(task.created_at, |claim| claim.claimed_at).as_millis() / 1000);
    let git = git.with_variable("GIT_AUTHOR_DATE", &date).with_variable("GIT_COMMITTER_DATE", &date);
    let commit = git.commit_tree(&git.write_snapshot_tree(&head, &uncommitted)?, &[&head], &task.title)?;
    Ok(LocalCommit { git, commit })
}

/// Returns the paths in `changed` that belong to `task` and not to the person: those that the task has leased, and
/// those in its scope that changed after its claim and that no other holder has leased.
async fn filter_task_changes(
    api: &dyn Api,
    task: &Task,
    claim: Option<&Claim>,
    git: &Git,
    mut changed: Vec<String>,
) -> Result<Vec<String>> {
    let (task_leases, other_leases): (Vec<_>, Vec<_>) =
        list_live_leases(api).await?.into_iter().partition(|lease| lease.task.as_ref() == Some(&task.id));
    let shared_paths = api.run(ShowProject {}).await?.settings.shared_paths;
    let changed_since_claim =
        claim.map_or(Ok(None), |claim| changes::list_changed_paths(claim, Some(git.directory())))?;
    let is_unscoped = task.scope.is_empty() && task_leases.is_empty();
    changed.retain(|name| {
        // An invalid path is kept, so that the gate reports it.
        let Ok(file) = name.parse::<RepoPath>() else { return true };
        let is_in_scope = is_unscoped || task.scope.contains_file(&file) || shared_paths.contains_file(&file);
        let is_new = changed_since_claim.as_ref().is_none_or(|changed| changed.contains(&file))
            && claim.is_none_or(|claim| !claim.excused.contains(&file));
        is_leased(&file, &task_leases) || (is_in_scope && is_new && !is_leased(&file, &other_leases))
    });
    Ok(changed)
}

/// Returns true if one of `leases` is on `file`, on a directory that contains it, or on a symbol in it.
fn is_leased(file: &RepoPath, leases: &[Lease]) -> bool {
    let file_key = to_index_key(&Resource::File(file.clone()));
    let mut lease_keys = leases.iter().map(|lease| to_index_key(&lease.key));
    lease_keys.any(|lease_key| path::contains_path(&lease_key, &file_key) || path::contains_path(&file_key, &lease_key))
}

pub async fn list_live_leases(api: &dyn Api) -> Result<Vec<Lease>> {
    api.fetch_all_pages(|cursor| ListLeases { live: true, limit: None, cursor }, |page| (page.leases, page.next_cursor))
        .await
}

/// Formats the result of `submission` for a person or an agent.
pub fn format_submission(submission: &Submission) -> String {
    let Submission { title, base_branch, reason, refused, conflicts, verify, next, .. } = submission;
    let mut lines = vec![match submission.state {
        SubmissionState::Merged => format!("{title:?} landed on {base_branch}"),
        SubmissionState::Verified => format!("{title:?} passed; submit with --merge to land it"),
        SubmissionState::InReview => {
            format!("{title:?} is in review: {}", submission.pull_request.as_deref().unwrap_or_default())
        }
        SubmissionState::Rejected => format!("{title:?} was rejected: {}", reason.as_deref().unwrap_or_default()),
        SubmissionState::AwaitingApproval => format!("{title:?} waits for a person's approval"),
        SubmissionState::Queued | SubmissionState::Checking | SubmissionState::Landing => {
            format!("{title:?} is {}", submission.state)
        }
    }];
    lines.extend(refused.iter().take(MAX_LISTED_PATHS).map(|entry| format!("- {}: {}", entry.path, entry.reason)));
    lines.extend(conflicts.iter().take(MAX_LISTED_PATHS).map(|path| format!("- conflict: {path}")));
    let failed_checks = verify.iter().filter(|check| !check.ok);
    lines.extend(failed_checks.map(|check| format!("$ {}\n{}", check.command, check.output.trim_end())));
    if let Some(next) = next {
        lines.push(format!("Next: {next}"));
    }
    if let Some(hint) = build_command_hint(submission) {
        lines.push(hint);
    }
    lines.join("\n")
}

/// Returns the command for the step in `submission.next`, which names none.
fn build_command_hint(submission: &Submission) -> Option<String> {
    let task_id = &submission.task_id;
    if submission.state.is_in_queue() {
        return Some(format!("`teamplane task wait {task_id}` waits for the verdict"));
    }
    Some(match submission.code.as_ref()? {
        ErrorCode::LeaseRequired => {
            format!("`teamplane lease acquire --task {task_id} --key file:PATH` acquires a lease")
        }
        ErrorCode::CommitNotFound => "`teamplane submit` submits the commit of the current checkout".into(),
        ErrorCode::NothingToLand => "`teamplane task update --status done` ends a task that needs no change".into(),
        ErrorCode::CheckFailed => "`teamplane doctor --checks` runs the checks on the base alone".into(),
        _ => return None,
    })
}
