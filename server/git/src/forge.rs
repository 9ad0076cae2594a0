//! Landing through a pull request. This is the only module that runs `gh`.

use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use teamplane_model::executor::{PullRequestStatus, is_object_id};
use teamplane_model::gate::Submission;
use teamplane_model::id::CommitId;
use teamplane_model::resource::BranchName;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_sandbox::capture::{CaptureError, capture_output};
use teamplane_sandbox::process::Timeouts;

use crate::Base;
use crate::command::build_timeout_error;
use crate::merge::TreeMerge;
use crate::objects::format_task_ref;

/// Each `gh` command makes a few small API requests.
const GH_TIMEOUTS: Timeouts = Timeouts { total: Duration::from_mins(2), idle: Duration::from_secs(30) };

/// An element of the output of `gh pr list --json url`.
#[derive(Deserialize)]
struct ListedPullRequest {
    url: String,
}

/// The output of `gh pr view --json state,mergeCommit`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PullRequestView {
    state: Option<PullRequestState>,
    merge_commit: Option<MergeCommit>,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum PullRequestState {
    Closed,
    Merged,
    #[serde(other)]
    Open,
}

#[derive(Deserialize)]
struct MergeCommit {
    oid: CommitId,
}

/// Pushes the submission to `branch`, creates its pull request or updates the open one, and returns the URL.
pub fn open_pull_request(base: &Base, branch: &BranchName, submission: &Submission) -> Result<String> {
    push_submission(base, branch, submission)?;

    let body = format_description(submission);
    let text_options = ["--title", &submission.title, "--body", &body];
    let branch_options = ["--head", branch.as_str(), "--base", base.branch.as_str()];
    let list_arguments = [&["pr", "list", "--state", "open", "--json", "url"], &branch_options[..]].concat();
    let open_requests: Vec<ListedPullRequest> = run_gh_json(base, &list_arguments)?;
    if let Some(ListedPullRequest { url }) = open_requests.into_iter().next() {
        run_gh(base, &[&["pr", "edit", &url], &text_options[..]].concat())?;
        return Ok(url);
    }
    let output = run_gh(base, &[&["pr", "create"], &branch_options[..], &text_options].concat())?;
    let url = output.lines().rfind(|line| line.starts_with("http"));
    url.map(Into::into).ok_or_else(|| build_gh_error(format!("gh pr create printed no URL: {output}")))
}

/// Fetches `base`. Git is authoritative: a pull request counts as merged only once its change is on the base.
pub fn get_pull_request_status(base: &Base, submission: &Submission) -> Result<PullRequestStatus> {
    let tip = base.fetch_tip()?;
    // If merging the commit would change nothing, it was merged, squashed or rebased.
    if let TreeMerge::Clean(tree) = base.git.merge_trees(&tip, &submission.commit)?
        && base.git.diff_paths(&tip, &tree)?.is_empty()
    {
        return Ok(PullRequestStatus::Merged(tip));
    }
    let url = submission.pull_request.as_deref().unwrap_or_default();
    let view: PullRequestView = run_gh_json(base, &["pr", "view", url, "--json", "state,mergeCommit"])?;
    let merge_commit = view.merge_commit.map(|commit| commit.oid).filter(|oid| is_object_id(oid));
    Ok(match (view.state, merge_commit) {
        (Some(PullRequestState::Closed), _) => PullRequestStatus::Closed,
        (Some(PullRequestState::Merged), Some(commit)) if base.git.is_in_history(&tip, &commit)? => {
            PullRequestStatus::Merged(commit)
        }
        _ => PullRequestStatus::Open,
    })
}

/// Force-pushes only over the gate's own previous push, so that a reviewer's commits are never overwritten.
fn push_submission(base: &Base, branch: &BranchName, submission: &Submission) -> Result<()> {
    let pushed_ref = format_task_ref(&submission.task_id, "pushed");
    let previous_push = base.git.resolve_commit(&pushed_ref)?.unwrap_or_default();
    let force_option = format!("--force-with-lease={}:{previous_push}", branch.to_full_ref());
    let push = |options: &[&str]| base.push_commit(get_remote_name(base), &submission.commit, branch, options);
    push(&[]).or_else(|_| push(&[&force_option]))?;
    base.git.set_ref(&pushed_ref, &submission.commit)
}

fn format_description(submission: &Submission) -> String {
    let passed_checks: String =
        submission.verify.iter().map(|run| format!("\n    {}", run.command.replace('\n', " "))).collect();
    format!("Teamplane task {}. Commit {} passed the gate.\n{passed_checks}", submission.task_id, submission.commit)
}

fn get_remote_name(base: &Base) -> &str {
    base.remote.as_deref().unwrap_or_default()
}

fn run_gh(base: &Base, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("gh");
    command.args(arguments).current_dir(base.git.directory()).env("GH_PROMPT_DISABLED", "1");
    // Without `GH_REPO`, gh prefers a remote named `upstream`.
    command.env("GH_REPO", base.git.run_command(&["remote", "get-url", get_remote_name(base)])?);
    let output = capture_output(command, &[], GH_TIMEOUTS).map_err(|error| match error {
        CaptureError::Spawn(cause) | CaptureError::Io(cause) => build_gh_error(format!("could not run gh: {cause}")),
        CaptureError::TimedOut(cause) => {
            let command_name = format!("gh {}", arguments.get(..2).unwrap_or(arguments).join(" "));
            build_timeout_error(&command_name, cause, base.git.directory())
        }
    })?;
    if !output.status.success() {
        return Err(build_gh_error(format!("gh failed: {}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

fn run_gh_json<T: DeserializeOwned>(base: &Base, arguments: &[&str]) -> Result<T> {
    let output = run_gh(base, arguments)?;
    serde_json::from_str(&output).map_err(|cause| build_gh_error(format!("gh printed unexpected JSON: {cause}")))
}

fn build_gh_error(message: String) -> Error {
    Error::unavailable(ErrorCode::PullRequestFailed, message)
        .with_hint("install gh on the server's machine and run `gh auth login` there, then submit again")
}
