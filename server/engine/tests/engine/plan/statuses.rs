//! Status transitions of tasks and modules.

use serde_json::{Value, json};

use super::{build_status_input, build_update_ops, create_team_with_plan, get_issued_id};
use crate::support::get_string;

#[tokio::test]
async fn rejects_invalid_status_transitions() {
    let (team, agent) =
        create_team_with_plan(&[("a", json!({})), ("b", json!({ "deps": ["a"] })), ("c", json!({}))]).await;
    for actor in [&agent, &team.owner] {
        let error = actor.call_expect_error("task.update", build_status_input("b", "doing")).await;
        assert_eq!(error, "409 task_not_ready");
        assert_eq!(actor.call_expect_error("task.update", build_status_input("b", "done")).await, "409 bad_transition");
    }
    agent.set_status("a", "doing").await;
    assert_eq!(agent.get_node("a").await["holder"]["display"], "bot");
    assert_eq!(agent.call_expect_error("task.update", build_status_input("a", "doing")).await, "409 bad_transition");
    assert_eq!(agent.call_expect_error("task.update", build_status_input("c", "doing")).await, "409 single_issue");
    assert_eq!(team.owner.call_expect_error("task.update", build_status_input("a", "doing")).await, "409 task_claimed");
    assert_eq!(agent.call_expect_error("task.update", build_status_input("a", "finished")).await, "422 bad_status");
    assert_eq!(agent.call_expect_error("task.update", build_status_input("x", "done")).await, "404 no_node");
}

#[tokio::test]
async fn done_requires_evidence_and_keeps_earlier_evidence() {
    let (team, agent) = create_team_with_plan(&[("a", json!({ "note": "The brief" }))]).await;
    agent.request_next_task("w").await;
    for evidence in [json!([]), json!([""]), json!([" \n", "\u{200b}"])] {
        let input = json!({ "id": "a", "status": "done", "evidence": evidence });
        assert_eq!(agent.call_expect_error("task.update", input).await, "422 evidence_required");
    }
    let request = json!({ "id": "a", "status": "done", "evidence": ["first", ""], "note": "Mind the cache" });
    agent.call_expect_ok("task.update", request).await;
    team.owner.call_expect_ok("task.update", json!({ "id": "a", "status": "doing" })).await;
    team.owner.set_status("a", "done").await;
    let node = agent.get_node("a").await;
    assert_eq!(node["evidence"], json!(["first", "it works"]));
    assert_eq!(node["note"], "The brief\n\nMind the cache");
    assert_eq!(team.list_events("task.status").await[0]["data"]["evidence"], json!(["first"]));
}

#[tokio::test]
async fn task_with_changed_files_completes_only_by_landing() {
    let (team, agent) =
        create_team_with_plan(&[("a", json!({ "scope": ["src"] })), ("b", json!({ "deps": ["a"] }))]).await;
    let worker = agent.claim_task("a").await;
    worker.acquire_file_lease("src/a").await.unwrap();
    worker.call_expect_ok("authorize", json!({ "action": "fs.write", "resource": "file:src/a" })).await;
    assert_eq!(worker.call_expect_error("task.update", build_status_input("a", "done")).await, "409 landing_required");
    let error = team.owner.call_expect_error("task.update", build_status_input("a", "done")).await;
    assert_eq!(error, "409 landing_required");
    team.mark_landed("a").await;
    assert_eq!(team.owner.call_expect_ok("task.show", json!({ "id": "a" })).await["status"], "merged");
    agent.claim_task("b").await.acquire_file_lease("src/a").await.unwrap();
}

#[tokio::test]
async fn rejects_done_until_added_dependency_is_done() {
    let (team, agent) = create_team_with_plan(&[("a", json!({})), ("b", json!({}))]).await;
    let worker = agent.claim_task("a").await;
    team.owner.edit_plan(build_update_ops("a", json!({ "deps": ["b"] }))).await;
    assert_eq!(worker.call_expect_error("task.update", build_status_input("a", "done")).await, "409 task_not_ready");
    agent.claim_task("b").await.set_status("b", "done").await;
    worker.set_status("a", "done").await;
}

#[tokio::test]
async fn agent_cancellation_requires_approval_and_flags_dependents() {
    let (team, agent) = create_team_with_plan(&[("a", json!({})), ("b", json!({ "deps": ["a"] }))]).await;
    let proposal = agent.claim_task("a").await.set_status("a", "canceled").await;
    assert_eq!(proposal["status"], "doing");
    team.owner.approve_proposal(&proposal).await;
    let plan = agent.get_plan().await;
    assert_eq!(plan["nodes"][1]["status"], "canceled");
    assert_eq!(plan["nodes"][1]["holder"], Value::Null);
    assert_eq!(plan["flags"][0]["message"], "b waits for a, which is canceled");
    assert_eq!(team.list_events("plan.flagged").await.len(), 1);
    assert!(get_string(&agent.request_next_task("w").await["reason"]).contains("which is canceled"));
}

#[tokio::test]
async fn module_with_open_tasks_rejects_done_and_cancellation_ends_claims() {
    let (team, agent) =
        create_team_with_plan(&[("N", json!({ "parent": "M" })), ("a", json!({ "parent": "N" })), ("b", json!({}))])
            .await;
    let worker = agent.claim_task("a").await;
    for actor in [&agent, &team.owner] {
        assert_eq!(actor.call_expect_error("task.update", build_status_input("M", "done")).await, "409 open_work");
    }
    team.owner.set_status("M", "canceled").await;
    assert_eq!(worker.call_expect_error("plan.show", json!({})).await, "401 invalid_token");
    assert_eq!(get_issued_id(&agent.request_next_task("w").await), None);
    assert_eq!(agent.call_expect_error("plan.next", json!({ "task": "b" })).await, "409 task_not_ready");
    team.owner.set_status("M", "planned").await;
    assert_eq!(get_issued_id(&agent.request_next_task("w").await), Some("a"));
}

#[tokio::test]
async fn agent_unblocks_own_task_but_not_task_blocked_by_user() {
    let (team, agent) = create_team_with_plan(&[("a", json!({})), ("b", json!({}))]).await;
    team.owner.set_status("b", "blocked").await;
    agent.claim_task("a").await.set_status("a", "blocked").await;
    assert_eq!(get_issued_id(&agent.request_next_task("w").await), None);
    assert_eq!(agent.call_expect_error("task.update", build_status_input("b", "doing")).await, "409 task_blocked");
    assert!(agent.set_status("b", "planned").await["approvalId"].is_string());
    assert_eq!(agent.set_status("a", "doing").await["status"], "doing");
}
