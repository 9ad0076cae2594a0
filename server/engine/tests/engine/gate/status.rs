//! A task's status follows git: reopening a task that has landed, and finishing a task without a change.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{BLOCKING_CHECK, GateFixture, TaskFixture};
use crate::support::{Actor, CallResult, Team, get_string, run_shell};

const ADD_FEATURE: &str = "echo one > src/feature";
const REVERT_LANDING: &str = "git revert --no-edit -m 1 HEAD";

impl GateFixture {
    /// Lands [`ADD_FEATURE`] as a new task. An untracked file `draft` prevents the removal of its worktree.
    async fn land_task_and_keep_worktree(&self) -> TaskFixture {
        let task = self.claim_new_task(&["src", "draft"]).await;
        task.commit_changes(ADD_FEATURE);
        run_shell(&task.worktree, "echo unlanded > draft");
        assert_eq!(task.submit_for_outcome().await, "merged");
        task
    }

    async fn reopen_task(&self, task_id: &str) {
        for status in ["doing", "planned"] {
            self.team.owner.call_expect_ok("task.update", json!({ "id": task_id, "status": status })).await;
        }
    }

    /// Claims `task_id` as `assignee` without a worktree, and returns an actor that presents the task token.
    async fn claim_existing_task(&self, task_id: &str) -> Actor {
        let claim = self.assignee.call_expect_ok("plan.next", json!({ "task": task_id, "worker": task_id })).await;
        self.assignee.with_token(&get_string(&claim["token"]))
    }

    async fn start_existing_task(&self, task_id: &str) -> TaskFixture {
        let worker = self.claim_existing_task(task_id).await;
        let started = worker.call_expect_ok("task.start", json!({ "id": task_id })).await;
        let worktree = PathBuf::from(get_string(&started["worktree"]));
        TaskFixture { id: task_id.into(), mandate_id: get_string(&started["mandateId"]), worker, worktree }
    }

    /// Creates and starts a task with the checks `verify`, in which `SCRATCH` is replaced as in the settings.
    async fn start_task_with_checks(&self, verify: &[&str]) -> TaskFixture {
        let scratch_directory = self.scratch_directory.to_str().unwrap();
        let verify: Vec<_> = verify.iter().map(|command| command.replace("SCRATCH", scratch_directory)).collect();
        self.start_existing_task(&self.create_task(json!({ "scope": ["src"], "verify": verify })).await).await
    }

    async fn get_task_node(&self, task_id: &str) -> Value {
        self.team.owner.call_expect_ok("plan.node", json!({ "id": task_id })).await
    }
}

async fn request_done(actor: &Actor, task_id: &str) -> CallResult {
    actor.call_operation("task.update", json!({ "id": task_id, "status": "done", "evidence": ["It works"] })).await
}

#[tokio::test]
async fn reopened_task_does_not_report_earlier_submission() {
    let gate = GateFixture::new(json!({})).await;
    let owner = &gate.team.owner;
    let first_attempt = gate.land_task_and_keep_worktree().await;
    let id = &first_attempt.id;
    let submit_input = json!({ "id": id, "merge": true });
    assert_eq!(owner.call_expect_ok("task.submit", submit_input.clone()).await["state"], "merged");

    run_shell(&gate.repository, REVERT_LANDING);
    gate.reopen_task(id).await;
    assert_eq!(owner.call_expect_error("task.submit", submit_input.clone()).await, "409 task_not_started");
    assert_eq!(first_attempt.worker.call_operation("task.submit", submit_input).await.ok(), None);
    assert_eq!(owner.call_expect_error("task.submission", json!({ "id": id })).await, "404 submission_not_found");

    let second_attempt = gate.start_existing_task(id).await;
    assert_eq!(second_attempt.submit_for_outcome().await, "nothing_to_land");
    assert_eq!(gate.wait_for_outcome(&second_attempt).await, "nothing_to_land");
    let landing = second_attempt.commit_changes("echo two > src/feature").submit_commit().await;
    assert_eq!(gate.read_file_on_main("src/feature"), "two");
    assert_eq!(owner.call_expect_ok("task.submission", json!({ "id": id })).await["id"], landing["id"]);
}

#[tokio::test]
async fn task_reopened_after_cancellation_does_not_report_earlier_rejection() {
    let gate = GateFixture::new(json!({})).await;
    let owner = &gate.team.owner;
    let task = gate.claim_new_task(&["src"]).await;
    assert_eq!(task.submit_for_outcome().await, "nothing_to_land");
    let set_status =
        async |status| owner.call_expect_ok("task.update", json!({ "id": task.id, "status": status })).await;
    for status in ["planned", "canceled"] {
        set_status(status).await;
        assert_eq!(gate.wait_for_outcome(&task).await, "nothing_to_land", "{status}");
    }
    set_status("planned").await;
    assert_eq!(owner.call_expect_error("task.submission", json!({ "id": task.id })).await, "404 submission_not_found");
}

#[tokio::test]
async fn reopened_task_lands_identical_change_after_each_revert() {
    let gate = GateFixture::new(json!({})).await;
    let id = gate.land_task_and_keep_worktree().await.id;
    for _ in 0..2 {
        run_shell(&gate.repository, REVERT_LANDING);
        gate.reopen_task(&id).await;
        let task = gate.start_existing_task(&id).await;
        assert_eq!(run_shell(&task.worktree, "git rev-parse HEAD"), gate.get_main_commit());
        assert_eq!(task.commit_changes(ADD_FEATURE).submit_for_outcome().await, "merged");
        assert_eq!(gate.read_file_on_main("src/feature"), "one");
    }
}

#[tokio::test]
async fn resets_leftover_worktree_once_and_keeps_unlanded_work() {
    let gate = GateFixture::new(json!({ "setup": "echo ran >> SCRATCH/setups" })).await;
    let first_attempt = gate.land_task_and_keep_worktree().await;
    let worktree = &first_attempt.worktree;
    // The worktree has the landing but not its revert, and commits both on its branch and on a detached `HEAD`.
    run_shell(worktree, "git pull -q --ff-only origin main; git commit -q --allow-empty -m OnBranch");
    run_shell(worktree, "git checkout -q --detach HEAD~; git commit -q --allow-empty -m Detached");
    run_shell(worktree, "echo edited > src/ui.rs; echo ignored > .env");
    run_shell(&gate.repository, &format!("{REVERT_LANDING}; echo newer > docs/a.md; git commit -qam Newer"));
    gate.reopen_task(&first_attempt.id).await;

    let task = gate.start_existing_task(&first_attempt.id).await;
    assert_eq!(run_shell(worktree, "git rev-parse HEAD"), gate.get_main_commit());
    assert_eq!(run_shell(worktree, "git status --short --branch"), format!("## tp/{}", task.id));
    assert_eq!(run_shell(&gate.scratch_directory, "cat setups"), "ran\nran");

    task.commit_changes("echo two > src/feature");
    run_shell(&gate.repository, "git commit -q --allow-empty -m Later");
    task.worker.call_expect_ok("task.start", json!({ "id": task.id })).await;
    assert_eq!(task.submit_commit().await["changedFiles"], json!(["src/feature"]));
    assert_eq!(gate.read_file_on_main("src/feature"), "two");
    let kept_subjects = run_shell(worktree, "git for-each-ref --sort=subject --format='%(subject)' refs/heads/earlier");
    assert_eq!(kept_subjects, "Detached\nOnBranch");
    assert_eq!(
        run_shell(worktree, "git stash pop -q > /dev/null; cat draft src/ui.rs .env"),
        "unlanded\nedited\nignored"
    );
}

#[tokio::test]
async fn does_not_reset_leftover_worktree_that_has_newest_base() {
    let gate = GateFixture::new(json!({})).await;
    let first_attempt = gate.land_task_and_keep_worktree().await;
    run_shell(&gate.repository, REVERT_LANDING);
    gate.reopen_task(&first_attempt.id).await;
    run_shell(&first_attempt.worktree, "git pull -q --ff-only origin main");
    first_attempt.commit_changes("echo two > src/feature");
    assert_eq!(gate.start_existing_task(&first_attempt.id).await.submit_for_outcome().await, "merged");
    assert_eq!(gate.read_file_on_main("src/feature"), "two");
}

#[tokio::test]
async fn does_not_reset_leftover_worktree_during_rebase() {
    let gate = GateFixture::new(json!({})).await;
    let TaskFixture { id, worktree, .. } = gate.land_task_and_keep_worktree().await;
    run_shell(&worktree, "! git rebase -q --exec false HEAD~");
    run_shell(&gate.repository, REVERT_LANDING);
    gate.reopen_task(&id).await;
    let worker = gate.claim_existing_task(&id).await;
    assert_eq!(worker.call_expect_error("task.start", json!({ "id": id })).await, "409 worktree_failed");

    run_shell(&worktree, "git rebase --abort");
    worker.call_expect_ok("task.start", json!({ "id": id })).await;
    assert_eq!(run_shell(&worktree, "git rev-parse HEAD"), gate.get_main_commit());
    assert_eq!(run_shell(&worktree, "git stash pop -q > /dev/null; cat draft"), "unlanded");
}

#[tokio::test]
async fn unchanged_task_is_done_only_if_its_checks_pass_on_base() {
    let gate = GateFixture::new(json!({ "setup": "echo ready > .env", "checks": ["false"] })).await;
    let task = gate.start_task_with_checks(&["grep -q ready .env", "cat src/feature"]).await;
    // Neither the user's uncommitted file nor the evidence satisfies the check.
    run_shell(&gate.repository, ADD_FEATURE);
    for actor in [&task.worker, &gate.team.owner] {
        let error = request_done(actor, &task.id).await.unwrap_err();
        assert_eq!(error.to_string(), "409 check_failed");
        assert!(error.message.contains("`cat src/feature` exited with 1"), "{error:?}");
        assert!(error.message.contains("No such file"), "{error:?}");
        assert_eq!(gate.get_task_node(&task.id).await["status"], "doing");
    }

    run_shell(&gate.repository, "git add -A; git commit -qm Feature");
    assert_eq!(request_done(&task.worker, &task.id).await.unwrap()["status"], "done");
    let expected_evidence = format!("passed on main at {}: cat src/feature", gate.get_main_commit());
    assert_eq!(gate.get_task_node(&task.id).await["evidence"][2], expected_evidence);
}

#[tokio::test]
async fn task_without_checks_is_done_without_running_setup_or_project_checks() {
    let gate = GateFixture::new(json!({ "setup": "false", "checks": ["false"] })).await;
    let task = gate.start_task_with_checks(&[]).await;
    assert_eq!(request_done(&task.worker, &task.id).await.unwrap()["status"], "done");
}

#[tokio::test]
async fn invalid_done_request_runs_no_check() {
    let gate = GateFixture::new(json!({})).await;
    let task = gate.start_task_with_checks(&["touch SCRATCH/ran"]).await;
    let viewer = gate.team.add_member("vic", "viewer").await;
    let other_agent = gate.team.add_member("eve", "agent").await;
    assert_eq!(request_done(&viewer, &task.id).await.unwrap_err().status, 403);
    assert_eq!(request_done(&other_agent, &task.id).await.unwrap_err().code, "task_claimed");
    let without_evidence = json!({ "id": task.id, "status": "done" });
    assert_eq!(task.worker.call_expect_error("task.update", without_evidence).await, "422 evidence_required");
    run_shell(&task.worktree, ADD_FEATURE);
    assert_eq!(request_done(&task.worker, &task.id).await.unwrap_err().code, "landing_required");
    assert!(!gate.scratch_directory.join("ran").exists());
}

#[tokio::test]
async fn task_with_checks_is_not_done_without_repository() {
    let team = Team::new().await;
    let id = team.create_task("Survey").await;
    team.owner.call_expect_ok("task.verify", json!({ "id": id, "verify": ["true"] })).await;
    team.owner.call_expect_ok("task.update", json!({ "id": id, "status": "doing" })).await;
    assert_eq!(request_done(&team.owner, &id).await.unwrap_err().code, "repo_required");
    team.owner.call_expect_ok("task.verify", json!({ "id": id, "verify": [] })).await;
    assert_eq!(request_done(&team.owner, &id).await.unwrap()["status"], "done");
}

#[tokio::test]
async fn done_request_fails_if_checks_change_while_they_run() {
    let gate = GateFixture::new(json!({})).await;
    let task = gate.start_task_with_checks(&[BLOCKING_CHECK]).await;
    let replace_checks = async {
        gate.wait_for_blocked_check().await;
        gate.team.owner.call_expect_ok("task.verify", json!({ "id": task.id, "verify": ["false"] })).await;
        gate.resume_checks();
    };
    let (result, ()) = tokio::join!(request_done(&task.worker, &task.id), replace_checks);
    assert_eq!(result.unwrap_err().code, "checks_required");
    assert_eq!(request_done(&task.worker, &task.id).await.unwrap_err().code, "check_failed");
}

#[tokio::test]
async fn checks_on_base_wait_for_running_batch() {
    let gate = GateFixture::new(json!({})).await;
    let queued_task = gate.start_task_with_checks(&[BLOCKING_CHECK, "test -e src/feature"]).await;
    let unchanged_task = gate.start_task_with_checks(&["test -e src/feature"]).await;
    queued_task.commit_changes(ADD_FEATURE).enqueue_commit().await;
    gate.wait_for_blocked_check().await;
    let resume_after_request = async {
        let input = json!({ "id": queued_task.id, "waitSeconds": 1 });
        assert_eq!(gate.team.owner.call_expect_ok("task.submission", input).await["state"], "checking");
        gate.resume_checks();
    };
    let (result, ()) = tokio::join!(request_done(&unchanged_task.worker, &unchanged_task.id), resume_after_request);
    assert_eq!(result.unwrap()["status"], "done");
    assert_eq!(gate.wait_for_outcome(&queued_task).await, "merged");
}

#[tokio::test]
async fn queue_waits_for_checks_on_base_after_client_disconnects() {
    let gate = GateFixture::new(json!({})).await;
    let unchanged_task = gate.start_task_with_checks(&[BLOCKING_CHECK, "ls src > SCRATCH/seen"]).await;
    let queued_task = gate.start_task_with_checks(&["true"]).await;
    tokio::select! {
        result = request_done(&unchanged_task.worker, &unchanged_task.id) => panic!("returned early: {result:?}"),
        () = gate.wait_for_blocked_check() => {}
    }
    queued_task.commit_changes(ADD_FEATURE).enqueue_commit().await;
    let input = json!({ "id": queued_task.id, "waitSeconds": 1 });
    assert_eq!(gate.team.owner.call_expect_ok("task.submission", input).await["state"], "queued");
    gate.resume_checks();
    assert_eq!(gate.wait_for_outcome(&queued_task).await, "merged");
    assert_eq!(run_shell(&gate.scratch_directory, "cat seen"), "db.rs\nui.rs");
    assert_eq!(gate.get_task_node(&unchanged_task.id).await["status"], "doing");
}
