//! Worktrees, submissions and the queue that lands them.

use macro_rules_attribute::apply;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::id::{ApprovalId, CommitId, LaunchId, MandateId, PrincipalId, ProjectName, SubmissionId, TaskId};
use crate::operation::Access;
use crate::plan::Task;
use crate::resource::BranchName;
use crate::{ErrorCode, EventType, Scope, Spec, Timestamp};

/// The path of the task context file, relative to the worktree's root.
pub const CONTEXT_FILE: &str = ".teamplane/context.json";

/// A command that must pass before a change lands.
#[apply(wire)]
#[derive(Default)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub command: String,
    /// It runs only when one of these changes. With none it always runs.
    #[serde(default)]
    pub paths: Scope,
    /// Variables that it is given. The server reads `NAME` from its own `TEAMPLANE_SECRET_NAME`.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// Unless it is set, the check may take 30 minutes, and do nothing at all for 3.
    pub timeout_seconds: Option<u64>,
}

impl From<&str> for Check {
    fn from(command: &str) -> Self {
        Self { command: command.into(), ..Self::default() }
    }
}

impl GateSettings {
    pub fn build_setup_check(&self) -> Option<Check> {
        Some(Check { secrets: self.setup_secrets.clone(), ..self.setup.as_deref()?.into() })
    }
}

fn deserialize_checks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Check>, D::Error> {
    let parse_check = |value: Value| {
        let check: Check = match &value {
            Value::String(command) => command.as_str().into(),
            // The CLI parses values as JSON, so the programs `true` and `false` arrive as booleans.
            Value::Bool(_) => value.to_string().as_str().into(),
            _ => Check::deserialize(&value).map_err(D::Error::custom)?,
        };
        match check.secrets.iter().find(|name| !is_secret_name(name)) {
            Some(name) => Err(D::Error::custom(format!("{name:?} cannot name a secret; write it as NPM_TOKEN is"))),
            None if check.command.trim().is_empty() => Err(D::Error::custom("a check needs a command")),
            None => Ok(check),
        }
    };
    Vec::deserialize(deserializer)?.into_iter().map(parse_check).collect()
}

/// Returns true if `name` may be used for a secret. Variables of the dynamic loader are excluded, because it reads them
/// before the sandbox is applied.
pub fn is_secret_name(name: &str) -> bool {
    let is_loader_variable = ["LD_", "DYLD_", "GCONV_", "GLIBC_"].iter().any(|prefix| name.starts_with(prefix));
    let is_identifier = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_identifier && !is_loader_variable && !["", "PATH"].contains(&name)
}

/// How a change that passed reaches the base.
#[apply(unit_enum)]
#[derive(Default)]
pub enum Landing {
    /// Move the branch in the server's repository.
    #[default]
    Local,
    /// Push to the remote, without force.
    Push,
    /// Push the task's branch, and open a pull request.
    PullRequest,
}

/// The gate's part of a project's settings.
#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct GateSettings {
    /// Installs what the checks need. It runs in each new worktree, and before the checks.
    pub setup: Option<String>,
    /// Secrets for the set-up at the gate, named as a check's are.
    pub setup_secrets: Vec<String>,
    /// A plain text stands for a check with only a command.
    #[serde(deserialize_with = "deserialize_checks")]
    pub checks: Vec<Check>,
    /// Untracked directories of the checkout, such as `target`, that are cached between runs of the checks.
    pub cache_paths: Vec<crate::RepoPath>,
    pub landing: Landing,
    /// `origin` unless set.
    pub remote: Option<BranchName>,
}

/// What `.teamplane/context.json` holds.
#[apply(wire)]
pub struct TaskContext {
    pub version: u8,
    pub server: String,
    pub project: ProjectName,
    pub task_id: TaskId,
    pub branch: BranchName,
    pub base_branch: BranchName,
    pub mandate_id: Option<MandateId>,
    /// The signed mandate.
    pub mandate: Option<String>,
    /// It carries the mandate and nothing more. A principal's own token is never written here.
    pub task_token: Option<String>,
    pub paths: Scope,
    pub actions: Vec<String>,
    pub branches: Vec<String>,
    pub generated_at: Timestamp,
}

/// Start a task, make its worktree and run the project's set-up there. A worktree that exists is reused.
#[apply(wire)]
#[derive(Default)]
pub struct StartTask {
    pub id: String,
    pub mandate_id: Option<MandateId>,
    /// The git directory of the caller's clone. Unless that is the server's own, the caller creates the worktree.
    pub clone: Option<String>,
}
operation!(StartTask => Started, Spec::new_post("task.start", "/v1/tasks/{id}/start").allow_task_tokens());

#[apply(wire)]
pub struct Started {
    #[serde(flatten)]
    pub task: Task,
    pub context: TaskContext,
    /// The set-up's run, if there was one. The task is started even if it failed.
    pub setup: Option<CheckRun>,
}

/// List the latest commits of a task's base, so that a clone can tell what the server has.
#[apply(wire)]
pub struct ShowBase {
    pub id: String,
}
operation!(ShowBase => BaseCommits, Spec::new_get("task.base", "/v1/tasks/{id}/base").allow_task_tokens().allow_ended_mandates());

#[apply(wire)]
pub struct BaseCommits {
    /// Newest first.
    pub commits: Vec<CommitId>,
}

/// A record that a command was started for a task.
#[apply(wire)]
pub struct Launch {
    pub id: LaunchId,
    pub task: TaskId,
    pub command: String,
    pub pid: Option<u32>,
    pub actor: PrincipalId,
    pub started_at: Timestamp,
}

/// Authorize and record the launch of a command for a task, and get the token that it runs with.
#[apply(wire)]
pub struct LaunchTask {
    pub id: String,
    pub command: String,
    pub pid: Option<u32>,
}
operation!(LaunchTask => Launched, Spec::new_post("task.launch", "/v1/tasks/{id}/launched").with_created_status());

#[apply(wire)]
pub struct Launched {
    #[serde(flatten)]
    pub launch: Launch,
    /// The task token. A task without a mandate has none.
    pub token: Option<String>,
    /// The signed mandate.
    pub mandate: Option<String>,
}

/// Send a task's commits through the gate.
#[apply(wire)]
#[derive(Default)]
pub struct Submit {
    pub id: String,
    /// Land the change if it passes. Otherwise it is only checked.
    #[serde(default)]
    pub merge: bool,
    /// How long to wait for the verdict. With 0 the reply is "queued". Unless set, it waits to the end.
    pub wait_seconds: Option<u64>,
    /// A shorter time limit for each command than the project's.
    pub timeout_ms: Option<u64>,
    /// The commit to submit. Unless set, it is the tip of the task's branch in its worktree on the server.
    pub commit: Option<CommitId>,
    /// A git pack, in base64, with the objects of `commit` that the server lacks.
    pub pack: Option<String>,
    /// Refused: checks belong to the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Value>,
}
operation!(Submit => Submission, Spec::new_post("task.submit", "/v1/tasks/{id}/submit").allow_task_tokens().allow_ended_mandates().with_max_body_mib(128));

#[apply(unit_enum)]
pub enum SubmissionState {
    /// A person must approve this commit; then it is submitted again.
    AwaitingApproval,
    Queued,
    Checking,
    /// It passed, and the base is being moved.
    Landing,
    /// Its pull request is open.
    InReview,
    /// It passed, and no merge was asked for.
    Verified,
    Merged,
    Rejected,
}

impl SubmissionState {
    /// Returns true if the gate has not yet accepted or rejected the submission.
    pub fn is_in_queue(self) -> bool {
        matches!(self, Self::Queued | Self::Checking | Self::Landing)
    }

    /// Returns the type of the event that is logged when a submission enters this state.
    pub fn to_event_type(self) -> EventType {
        match self {
            Self::AwaitingApproval => EventType::SubmitAwaitingApproval,
            Self::Queued => EventType::SubmitQueued,
            Self::Checking => EventType::SubmitChecking,
            Self::Landing | Self::Verified => EventType::SubmitVerified,
            Self::InReview => EventType::SubmitInReview,
            Self::Merged => EventType::SubmitMerged,
            Self::Rejected => EventType::SubmitRejected,
        }
    }
}

/// The result of running one command.
#[apply(wire)]
#[derive(Default)]
pub struct CheckRun {
    pub command: String,
    pub ok: bool,
    /// The exit code. Null if the command was killed or is still running.
    pub code: Option<i32>,
    /// The last 4,000 characters.
    pub output: String,
    pub duration_ms: u64,
}

/// A changed path that the task may not change.
#[apply(wire)]
pub struct RefusedPath {
    pub path: String,
    pub code: ErrorCode,
    pub reason: String,
}

/// A commit submitted to the gate, with its state and results.
#[apply(wire)]
pub struct Submission {
    pub id: SubmissionId,
    pub task_id: TaskId,
    pub title: String,
    pub state: SubmissionState,
    /// Whether it passed. It is false while the verdict is open.
    pub ok: bool,
    pub merged: bool,
    /// Whether landing was asked for.
    pub merge: bool,
    pub base_branch: BranchName,
    /// The commit that was submitted.
    pub commit: CommitId,
    /// The commit that it was merged onto.
    pub onto: Option<CommitId>,
    pub merge_commit: Option<CommitId>,
    pub changed_files: Vec<String>,
    pub conflicts: Vec<String>,
    pub refused: Vec<RefusedPath>,
    /// The set-up and the checks, up to the first that failed.
    pub verify: Vec<CheckRun>,
    /// The error code of a rejection.
    pub code: Option<ErrorCode>,
    pub reason: Option<String>,
    /// What to do next, or what a person should know.
    pub next: Option<String>,
    pub approval_id: Option<ApprovalId>,
    /// The URL of its pull request.
    pub pull_request: Option<String>,
    pub submitted_by: PrincipalId,
    pub submitted_at: Timestamp,
    pub updated_at: Timestamp,
}

/// Show a task's latest submission, and wait for its verdict if asked.
#[apply(wire)]
pub struct ShowSubmission {
    pub id: String,
    pub wait_seconds: Option<u64>,
}
operation!(ShowSubmission => Submission, Spec::new_get("task.submission", "/v1/tasks/{id}/submission").allow_task_tokens().allow_ended_mandates());

/// List what waits at the gate, oldest first, and the latest verdicts, newest first.
#[apply(wire)]
#[derive(Default)]
pub struct ShowQueue {
    /// Only this task's submissions.
    pub task: Option<String>,
    /// How many verdicts: 20 unless set.
    pub limit: Option<u32>,
}
operation!(ShowQueue => Queue, Spec::new_get("gate.queue", "/v1/queue"));

#[apply(wire)]
pub struct Queue {
    pub waiting: Vec<Submission>,
    pub settled: Vec<Submission>,
}

/// Show what a submission changes. The approval of a landing names its submission in the field `submission`.
#[apply(wire)]
pub struct ShowDiff {
    pub id: SubmissionId,
}
operation!(ShowDiff => Diff, Spec::new_get("gate.diff", "/v1/submissions/{id}/diff").access(Access::Lead));

#[apply(wire)]
pub struct Diff {
    pub commit: CommitId,
    pub changed_files: Vec<String>,
    /// A unified diff of at most 512 KiB.
    pub patch: String,
    pub truncated: bool,
}
