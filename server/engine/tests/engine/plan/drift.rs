//! Drift: changes outside a claim's scope, what they block, and how they are cleared.

use serde_json::{Value, json};

use super::{build_status_input, create_team_with_plan, get_issued_id};
use crate::support::{Actor, PROJECT, Team, get_string};

/// Creates a plan with the tasks `a` (scope `src`), `b` (scope `docs`) and `c` (no scope).
async fn create_scoped_plan() -> (Team, Actor) {
    create_team_with_plan(&[("a", json!({ "scope": ["src"] })), ("b", json!({ "scope": ["docs"] })), ("c", json!({}))])
        .await
}

/// Reports `changed_paths` as the complete list of changed paths for the task of `worker`.
async fn report_changes(worker: &Actor, changed_paths: &[&str]) -> Value {
    worker.call_expect_ok("plan.check", json!({ "id": "@", "changed": changed_paths })).await
}

#[tokio::test]
async fn drift_blocks_principal_under_any_worker_name_until_reverted() {
    let (team, agent) = create_scoped_plan().await;
    let worker = agent.claim_task("a").await;
    let other_worker = agent.claim_task("b").await;
    assert_eq!(report_changes(&worker, &["src/ok", "src2/x", "README"]).await["stray"], json!(["README", "src2/x"]));
    assert_eq!(worker.call_expect_error("task.update", build_status_input("a", "done")).await, "409 drift_blocked");
    assert_eq!(worker.call_expect_error("plan.release", json!({ "id": "a" })).await, "409 drift_blocked");
    assert_eq!(agent.call_expect_error("plan.next", json!({ "worker": "renamed" })).await, "409 drift_blocked");
    let error = agent.call_expect_error("task.update", json!({ "id": "c", "status": "doing", "worker": "x" })).await;
    assert_eq!(error, "409 drift_blocked");
    other_worker.set_status("b", "done").await;
    team.add_member("other", "agent").await.claim_task("c").await;

    assert_eq!(report_changes(&worker, &[]).await["drift"], "ok");
    worker.set_status("a", "done").await;
}

#[tokio::test]
async fn drift_reported_on_completion_persists_until_user_clears_it() {
    let (team, agent) = create_scoped_plan().await;
    let worker = agent.claim_task("a").await;
    let done_input = json!({ "id": "a", "status": "done", "evidence": ["x"], "changed": ["notes.txt"] });
    assert_eq!(worker.call_expect_error("task.update", done_input.clone()).await, "409 drift_blocked");
    assert_eq!(team.owner.get_plan().await["drift"][0]["paths"], json!(["notes.txt"]));
    let error = team.owner.create_agent("mine").await.call_expect_error("plan.clear_drift", json!({ "id": "a" })).await;
    assert_eq!(error, "403 forbidden");
    for expected in [true, false] {
        assert_eq!(team.owner.call_expect_ok("plan.clear_drift", json!({ "id": "a" })).await["unblocked"], expected);
    }
    assert_eq!(worker.call_expect_ok("task.update", done_input).await["drift"], "ok");
}

#[tokio::test]
async fn drift_persists_after_release() {
    let (team, agent) = create_scoped_plan().await;
    report_changes(&agent.claim_task("a").await, &["x"]).await;
    team.owner.call_expect_ok("plan.release", json!({ "id": "a" })).await;
    assert_eq!(agent.call_expect_error("plan.next", json!({})).await, "409 drift_blocked");
    team.owner.call_expect_ok("plan.clear_drift", json!({ "id": "a" })).await;
    assert!(get_issued_id(&agent.request_next_task("w").await).is_some());
}

#[tokio::test]
async fn workers_sharing_checkout_get_no_drift_from_each_others_changes() {
    let (_team, agent) = create_scoped_plan().await;
    let mut workers = Vec::new();
    for task_id in ["a", "b"] {
        let input = json!({ "task": task_id, "worker": task_id, "baseline": { "root": "/shop" } });
        let reply = agent.call_expect_ok("plan.next", input).await;
        workers.push(agent.with_token(&get_string(&reply["token"])));
    }
    for worker in &workers {
        assert_eq!(report_changes(worker, &["src/a", "docs/b"]).await["drift"], "ok");
    }
    workers[1].set_status("b", "blocked").await;
    assert_eq!(report_changes(&workers[0], &["src/a", "docs/b", "docs/c"]).await["stray"], json!(["docs/c"]));
}

#[tokio::test]
async fn pause_requires_user_expires_and_applies_to_one_project() {
    let (mut team, agent) = create_scoped_plan().await;
    let worker = agent.claim_task("a").await;
    assert_eq!(agent.call_expect_error("plan.pause", json!({})).await, "403 forbidden");
    team.owner.call_expect_ok("plan.pause", json!({ "ttlSeconds": 600, "reason": "a rename" })).await;
    team.restart_engine().await;
    let worker = worker.reconnect_to(&team);
    assert_eq!(report_changes(&worker, &["x"]).await["drift"], "alert");
    team.owner.call_expect_ok("project.add", json!({ "name": "blog" })).await;
    assert_eq!(team.owner.with_project("blog").get_plan().await["enforcement"]["pause"], Value::Null);

    team.advance_clock(601);
    assert_eq!(report_changes(&worker, &["x"]).await["drift"], "block");
    team.run_sweep().await;
    team.owner = team.owner.with_project(PROJECT);
    assert_eq!(team.list_events("plan.paused,plan.resumed").await.len(), 2);
}

#[tokio::test]
async fn observe_only_mode_logs_drift_once_without_blocking() {
    let (team, agent) = create_scoped_plan().await;
    team.owner.set_plan_settings(json!({ "observeOnly": true })).await;
    let worker = agent.claim_task("a").await;
    for _ in 0..2 {
        assert_eq!(report_changes(&worker, &["x"]).await["drift"], "alert");
    }
    assert_eq!(team.list_events("plan.drift").await.len(), 1);
    assert!(get_issued_id(&agent.request_next_task("w").await).is_some());
}

#[tokio::test]
async fn approved_scope_requests_accumulate_and_clear_drift() {
    let (team, agent) = create_scoped_plan().await;
    let worker = agent.claim_task("a").await;
    let first_approval_id = agent.request_wider_scope("a", "x").await;
    let second_approval_id = agent.request_wider_scope("a", "y").await;
    assert_eq!(agent.request_wider_scope("a", "x").await, first_approval_id);
    assert_eq!(agent.request_wider_scope("a", ".git/config").await, None);
    report_changes(&worker, &["x", "y"]).await;
    team.owner.approve_proposal(&json!({ "approvalId": second_approval_id })).await;
    team.owner.approve_proposal(&json!({ "approvalId": first_approval_id })).await;
    assert_eq!(worker.get_node("a").await["scope"], json!(["src", "y", "x"]));
    assert_eq!(worker.get_plan().await["drift"], json!([]));
    worker.acquire_file_lease("x").await.unwrap();
}
