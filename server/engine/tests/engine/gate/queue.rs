//! The merge queue: which commits are checked, and how they are batched.

use futures_util::future::join_all;
use serde_json::json;

use super::{BLOCKING_CHECK, GateFixture, TaskFixture, get_outcome};
use crate::support::{get_string, run_shell, wait_until};

/// A check that appends a line to `runs` each time it runs, and fails if the file `bad` exists.
const COUNTING_CHECK: &str = "echo run >> SCRATCH/runs; ! test -e bad";

/// Claims one task for each of `paths`, and commits an empty file at that path in its worktree.
async fn commit_one_file_per_task(gate: &GateFixture, paths: &[impl AsRef<str>]) -> Vec<TaskFixture> {
    let mut tasks = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let task = gate.claim_new_task(&[path]).await;
        task.commit_changes(&format!("touch {path}"));
        tasks.push(task);
    }
    tasks
}

#[tokio::test]
async fn lands_only_one_of_two_changes_that_fail_together() {
    let gate = GateFixture::new(json!({ "checks": ["! (test -e a && test -e b)"] })).await;
    let tasks = commit_one_file_per_task(&gate, &["a", "b"]).await;
    let mut outcomes = join_all(tasks.iter().map(TaskFixture::submit_for_outcome)).await;
    outcomes.sort();
    assert_eq!(outcomes, ["check_failed", "merged"]);
    assert_eq!(
        run_shell(&gate.repository, "git log --first-parent --format= --name-only --diff-filter=A main -- a b | wc -l")
            .trim(),
        "1"
    );
}

#[tokio::test]
async fn batches_sixteen_passing_submissions_into_few_check_runs() {
    let gate = GateFixture::new(json!({ "checks": [COUNTING_CHECK] })).await;
    let paths: Vec<_> = (0..16).map(|index| format!("file{index}")).collect();
    let tasks = commit_one_file_per_task(&gate, &paths).await;
    assert_eq!(join_all(tasks.iter().map(TaskFixture::submit_for_outcome)).await, ["merged"; 16]);
    assert!(run_shell(&gate.scratch_directory, "cat runs").lines().count() <= 4);
    assert_eq!(run_shell(&gate.repository, "git ls-tree --name-only main").matches("file").count(), 16);
}

#[tokio::test]
async fn isolates_one_failing_submission_among_sixteen() {
    let gate = GateFixture::new(json!({ "checks": [COUNTING_CHECK] })).await;
    let mut paths: Vec<_> = (0..16).map(|index| format!("file{index}")).collect();
    paths[9] = "bad".into();
    let tasks = commit_one_file_per_task(&gate, &paths).await;
    let mut expected = ["merged"; 16];
    expected[9] = "check_failed";
    assert_eq!(join_all(tasks.iter().map(TaskFixture::submit_for_outcome)).await, expected);
    let files = run_shell(&gate.repository, "git ls-tree --name-only main");
    assert_eq!(files.matches("file").count(), 15, "{files}");
    assert!(!files.contains("bad"), "{files}");
}

#[tokio::test]
async fn checks_and_lands_exactly_the_submitted_commit() {
    let gate = GateFixture::new(
        json!({ "setup": "touch installed", "checks": ["test -e installed -a -e src/needed", BLOCKING_CHECK] }),
    )
    .await;
    let task = gate.claim_new_task(&["src"]).await;
    task.commit_changes("echo first > src/ui.rs");
    run_shell(&task.worktree, "rm installed; git commit -qa --amend -m Work; touch src/needed");
    assert_eq!(task.submit_for_outcome().await, "check_failed");
    task.commit_changes("true").enqueue_commit().await;
    gate.wait_for_blocked_check().await;
    wait_until("the queue shows the running check's output", async || {
        let queue = gate.team.owner.call_expect_ok("gate.queue", json!({})).await;
        queue["waiting"][0]["verify"][2]["output"] == "waiting\n"
    })
    .await;
    task.commit_changes("echo late > src/ui.rs");
    gate.resume_checks();
    assert_eq!(gate.wait_for_outcome(&task).await, "merged");
    assert_eq!(gate.read_file_on_main("src/ui.rs"), "first");
}

#[tokio::test]
async fn reruns_checks_when_base_advances() {
    let gate = GateFixture::new(json!({ "checks": [COUNTING_CHECK, BLOCKING_CHECK] })).await;
    let task = gate.claim_new_task(&["src"]).await;
    task.commit_changes("touch src/new").enqueue_commit().await;
    gate.wait_for_blocked_check().await;
    run_shell(&gate.repository, "echo theirs > docs/a.md; git commit -qam Theirs; git tag main HEAD~");
    gate.resume_checks();
    assert_eq!(gate.wait_for_outcome(&task).await, "merged");
    assert_eq!(run_shell(&gate.scratch_directory, "cat runs"), "run\nrun");
    assert_eq!(gate.read_file_on_main("docs/a.md"), "theirs");
}

#[tokio::test]
async fn conflict_reports_files_and_working_resolution_command() {
    let gate = GateFixture::new(json!({})).await;
    let first_task = gate.claim_new_task(&["src"]).await;
    let second_task = gate.claim_new_task(&["src"]).await;
    assert_eq!(first_task.commit_changes("echo one > src/ui.rs").submit_for_outcome().await, "merged");
    let submission = second_task.commit_changes("echo two > src/ui.rs").submit_commit().await;
    assert_eq!(submission["conflicts"], json!(["src/ui.rs"]));
    let hint = get_string(&submission["next"]);
    let resolution_script = format!("{} || echo both > src/ui.rs", hint.split('`').nth(1).unwrap());
    assert_eq!(second_task.commit_changes(&resolution_script).submit_for_outcome().await, "merged");
}

#[tokio::test]
async fn applies_path_filter_and_timeout_of_check() {
    let gate =
        GateFixture::new(json!({ "checks": [{ "command": "sleep 600", "paths": ["src"], "timeoutSeconds": 1 }] }))
            .await;
    assert_eq!(
        gate.claim_new_task(&["docs"]).await.commit_changes("touch docs/new").submit_for_outcome().await,
        "merged"
    );
    let submission = gate.claim_new_task(&["src"]).await.commit_changes("touch src/new").submit_commit().await;
    assert!(get_string(&submission["verify"][0]["output"]).contains("ran longer than 1s"), "{submission}");
}

#[tokio::test]
async fn keeps_cache_changes_after_landing_but_not_after_rejection() {
    let check = "mkdir -p target; cat target/seen ~/seen; ls junk; touch junk; \
        cat src/ui.rs | tee -a target/seen >> ~/seen; ! test -e bad";
    let gate =
        GateFixture::new(json!({ "checks": [format!("exec 2> /dev/null; {check}")], "cachePaths": ["target"] })).await;
    let mut check_outputs = Vec::new();
    for script in ["echo one > src/ui.rs", "echo poison > src/ui.rs; touch bad", "echo three > src/ui.rs"] {
        let submission = gate.claim_new_task(&["src", "bad"]).await.commit_changes(script).submit_commit().await;
        check_outputs.push(get_string(&submission["verify"][0]["output"]));
        for lease in
            gate.team.owner.call_expect_ok("lease.list", json!({ "live": true })).await["leases"].as_array().unwrap()
        {
            gate.team.owner.call_expect_ok("lease.release", json!({ "id": lease["id"] })).await;
        }
    }
    assert_eq!(check_outputs, ["", "one\none\n", "one\none\n"]);
}

#[tokio::test]
async fn does_not_record_rejected_push_as_merged() {
    let gate = GateFixture::new(json!({})).await;
    run_shell(&gate.scratch_directory, "git clone -q --bare shop remote; git -C shop remote add origin ../remote");
    run_shell(
        &gate.scratch_directory,
        "mkdir -p remote/hooks; printf '#!/bin/sh\\nexit 1' > remote/hooks/update; chmod +x remote/hooks/update",
    );
    gate.team.owner.call_expect_ok("project.set", json!({ "settings": { "landing": "push" } })).await;
    let task = gate.claim_new_task(&["src"]).await;
    assert_eq!(task.commit_changes("touch src/new").submit_for_outcome().await, "base_refused");
    let done_input = json!({ "id": task.id, "status": "done", "evidence": ["merged it"] });
    assert_eq!(task.worker.call_expect_error("task.update", done_input).await, "409 landing_required");
    run_shell(&gate.scratch_directory, "rm remote/hooks/update");
    assert_eq!(
        task.submit_commit().await["mergeCommit"],
        run_shell(&gate.scratch_directory, "git -C remote rev-parse main")
    );
}

#[tokio::test]
async fn second_server_lands_submission_accepted_by_stopped_server() {
    let mut gate = GateFixture::new(json!({ "checks": [BLOCKING_CHECK] })).await;
    let task = gate.claim_new_task(&["src"]).await;
    task.commit_changes("touch src/new").enqueue_commit().await;
    gate.wait_for_blocked_check().await;
    gate.team.fail_over_engine(&gate.scratch_directory.join("second")).await;
    // The first server's leadership of the queue must expire.
    gate.team.advance_clock(20);
    gate.resume_checks();
    let submission = task
        .worker
        .reconnect_to(&gate.team)
        .call_expect_ok("task.submission", json!({ "id": task.id, "waitSeconds": 300 }))
        .await;
    assert_eq!(get_outcome(&submission), "merged");
    assert_eq!(get_string(&submission["mergeCommit"]), gate.get_main_commit());
}

#[tokio::test]
async fn task_closed_during_checks_neither_lands_nor_blocks_queue() {
    let gate = GateFixture::new(json!({ "checks": [BLOCKING_CHECK] })).await;
    let tasks = commit_one_file_per_task(&gate, &["a", "b"]).await;
    tasks[0].enqueue_commit().await;
    gate.wait_for_blocked_check().await;
    gate.team.owner.call_expect_ok("task.close", json!({ "id": tasks[0].id })).await;
    gate.resume_checks();
    assert_eq!(tasks[1].submit_commit().await["changedFiles"], json!(["b"]));
    assert_eq!(run_shell(&gate.repository, "git ls-tree --name-only main a b"), "b");
}
