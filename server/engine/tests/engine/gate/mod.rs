//! The merge gate, on real repositories. Sandboxing is tested through the built executable instead.

mod authorization;
mod checkouts;
mod content;
mod queue;
mod settings;
mod status;
mod worktrees;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Actor, IssuedMandate, Team, get_string, merge_json, run_shell, wait_until};

/// A check command that blocks on a FIFO until [`GateFixture::resume_checks`] is called.
pub const BLOCKING_CHECK: &str = "echo waiting; touch SCRATCH/blocked; read line < SCRATCH/resume";

/// How many runs of [`BLOCKING_CHECK`] may finish after [`GateFixture::resume_checks`]. Each reads one line.
const MAX_RESUMED_CHECKS: usize = 64;

/// A team whose project has a git repository and runs its checks without a sandbox.
pub struct GateFixture {
    pub team: Team,
    pub repository: PathBuf,
    /// The principal that works on tasks. By default it is the agent `bob`.
    pub assignee: Actor,
    /// The repository's parent directory, in which checks may write files for the test to read.
    pub scratch_directory: PathBuf,
    /// The FIFO that [`BLOCKING_CHECK`] reads. Dropping it ends every check that is still blocked.
    resume_fifo: File,
    _directory: TempDir,
}

/// A started task with its worker and worktree.
pub struct TaskFixture {
    pub id: String,
    pub mandate_id: String,
    pub worker: Actor,
    pub worktree: PathBuf,
}

impl GateFixture {
    /// Creates a project with `settings`, in which `SCRATCH` is replaced by the path of `scratch_directory`.
    pub async fn new(settings: Value) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let scratch_directory = directory.path().canonicalize().unwrap();
        let repository = scratch_directory.join("shop");
        run_shell(&scratch_directory, "mkfifo resume; git init -q -b main shop");
        run_shell(&repository, "mkdir src docs; seq 20 > src/db.rs; echo ui > src/ui.rs; echo read > docs/a.md");
        run_shell(&repository, "echo .env > .gitignore; git add -A; git commit -qm Start");
        // Opening a FIFO for writing only would block until a reader opens it.
        let resume_fifo = File::options().read(true).write(true).open(scratch_directory.join("resume")).unwrap();

        let team = Team::with_unconfined_checks(&repository).await;
        let settings = settings.to_string().replace("SCRATCH", scratch_directory.to_str().unwrap());
        let settings: Value = settings.parse().unwrap();
        team.owner.call_expect_ok("project.set", json!({ "settings": settings })).await;
        let assignee = team.add_member("bob", "agent").await;
        Self { team, repository, assignee, scratch_directory, resume_fifo, _directory: directory }
    }

    /// Creates a task with `fields`, and returns its id.
    pub async fn create_task(&self, fields: Value) -> String {
        let input = merge_json(json!({ "title": "Change something" }), fields);
        get_string(&self.team.owner.call_expect_ok("task.create", input).await["id"])
    }

    /// Creates a task with `scope`, and claims it as `assignee` with a worktree.
    pub async fn claim_new_task(&self, scope: &[&str]) -> TaskFixture {
        let id = self.create_task(json!({ "scope": scope })).await;
        let input = json!({ "task": id, "worker": id, "worktree": true });
        let claim = self.assignee.call_expect_ok("plan.next", input).await;
        let worker = self.assignee.with_token(&get_string(&claim["token"]));
        let mandate_id = get_string(&worker.call_expect_ok("me", json!({})).await["mandate"]["id"]);
        TaskFixture { id, mandate_id, worker, worktree: get_string(&claim["worktree"]).into() }
    }

    /// Creates a task, issues a mandate with `terms` to `assignee`, and starts the task with `task.start`.
    pub async fn start_manual_task(&self, terms: Value) -> TaskFixture {
        let owner = &self.team.owner;
        let id = self.create_task(json!({})).await;
        let terms = merge_json(terms, json!({ "subject": self.assignee.id, "task": id }));
        let mandate = IssuedMandate::from_reply(&self.assignee, &owner.call_expect_ok("mandate.issue", terms).await);
        let started = owner.call_expect_ok("task.start", json!({ "id": id, "mandateId": mandate.id })).await;
        let worktree = get_string(&started["worktree"]).into();
        TaskFixture { id, mandate_id: mandate.id, worker: mandate.holder, worktree }
    }

    pub fn get_main_commit(&self) -> String {
        run_shell(&self.repository, "git rev-parse refs/heads/main")
    }

    pub fn read_file_on_main(&self, path: &str) -> String {
        run_shell(&self.repository, &format!("git show refs/heads/main:{path}"))
    }

    /// Waits until a [`BLOCKING_CHECK`] has started.
    pub async fn wait_for_blocked_check(&self) {
        wait_until("the blocking check starts", async || self.scratch_directory.join("blocked").exists()).await;
    }

    /// Lets the current run of [`BLOCKING_CHECK`], and later runs, succeed.
    pub fn resume_checks(&self) {
        (&self.resume_fifo).write_all(&[b'\n'; MAX_RESUMED_CHECKS]).unwrap();
    }

    /// Waits until the last submission of `task` is settled, and returns its outcome.
    pub async fn wait_for_outcome(&self, task: &TaskFixture) -> String {
        let input = json!({ "id": task.id, "waitSeconds": 300 });
        get_outcome(&self.team.owner.call_expect_ok("task.submission", input).await)
    }
}

impl TaskFixture {
    /// Runs `script` in the worktree and commits every change.
    #[track_caller]
    pub fn commit_changes(&self, script: &str) -> &Self {
        run_shell(&self.worktree, &format!("{script}; git add -A; git commit -qm Work"));
        self
    }

    /// Acquires an exclusive lease on `key`, and returns its id.
    pub async fn acquire_lease(&self, key: &str) -> String {
        get_string(&self.worker.call_expect_ok("lease.acquire", json!({ "key": key })).await["id"])
    }

    /// Submits the worktree's `HEAD` for merging, and returns the settled submission.
    pub async fn submit_commit(&self) -> Value {
        self.worker.call_expect_ok("task.submit", json!({ "id": self.id, "merge": true })).await
    }

    /// Submits the worktree's `HEAD` for merging, and returns `merged` or the rejection code.
    pub async fn submit_for_outcome(&self) -> String {
        get_outcome(&self.submit_commit().await)
    }

    /// Submits the worktree's `HEAD` for merging, without waiting for the checks.
    pub async fn enqueue_commit(&self) {
        let input = json!({ "id": self.id, "merge": true, "waitSeconds": 0 });
        let submission = self.worker.call_expect_ok("task.submit", input).await;
        assert!(submission["code"].is_null(), "{submission}");
    }
}

/// Returns the rejection code of `submission`, or its state if it has no code.
pub fn get_outcome(submission: &Value) -> String {
    let field = if submission["code"].is_null() { "state" } else { "code" };
    get_string(&submission[field])
}
