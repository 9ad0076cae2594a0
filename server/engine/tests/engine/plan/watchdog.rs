//! The periodic sweep: claim expiry, plan flags and cleanup of unplanned tasks.

use serde_json::json;

use super::{build_add_ops, build_status_input, create_team_with_plan, get_issued_id};
use crate::support::Team;

async fn advance_and_sweep(team: &Team, seconds: u64) {
    team.advance_clock(seconds);
    team.run_sweep().await;
}

#[tokio::test]
async fn expires_idle_claim_and_notifies_worker_once() {
    let (team, agent) = create_team_with_plan(&[("a", json!({}))]).await;
    let worker = agent.claim_task("a").await;
    worker.acquire_file_lease("x").await.unwrap();
    advance_and_sweep(&team, 2000).await;
    assert_eq!(worker.call_expect_error("plan.show", json!({})).await, "401 invalid_token");
    team.add_member("ben", "agent").await.claim_task("a").await.acquire_file_lease("x").await.unwrap();

    assert_eq!(
        agent.take_claim_end_notice("a").await.as_deref(),
        Some("your claim on a has ended: it was idle for 30m")
    );
    assert_eq!(agent.take_claim_end_notice("a").await, None);
}

#[tokio::test]
async fn any_call_renews_claim_and_leases_but_lack_of_progress_is_flagged() {
    let (team, agent) = create_team_with_plan(&[("a", json!({}))]).await;
    let worker = agent.claim_task("a").await;
    worker.acquire_file_lease("x").await.unwrap();
    for _ in 0..6 {
        advance_and_sweep(&team, 600).await;
        worker.get_node("a").await;
        team.run_sweep().await;
    }
    assert_eq!(team.owner.acquire_file_lease("x").await.unwrap_err().status, 409);
    assert_eq!(worker.get_plan().await["flags"][0]["kind"], "stalled");
    assert_eq!(team.list_events("plan.flagged").await.len(), 1);
    worker.call_expect_ok("plan.check", json!({ "id": "a", "changed": ["x"] })).await;
    assert_eq!(worker.get_plan().await["flags"], json!([]));
}

#[tokio::test]
async fn reserves_expired_claim_with_changes_for_its_worker() {
    let (team, agent) = create_team_with_plan(&[("a", json!({}))]).await;
    let worker = agent.claim_task("a").await;
    worker.acquire_file_lease("x").await.unwrap();
    worker.call_expect_ok("authorize", json!({ "action": "fs.write", "resource": "file:x" })).await;
    advance_and_sweep(&team, 2000).await;
    assert_eq!(get_issued_id(&team.owner.request_next_task("w").await), None);
    assert_eq!(team.owner.get_plan().await["flags"][0]["kind"], "reserved");
    team.owner.acquire_file_lease("x").await.unwrap();
    let resumed_worker = agent.claim_task("a").await;
    resumed_worker.acquire_file_lease("y").await.unwrap();
    let error = resumed_worker.call_expect_error("task.update", build_status_input("a", "done")).await;
    assert_eq!(error, "409 landing_required");
}

#[tokio::test]
async fn revoked_mandate_releases_its_task() {
    let (team, agent) = create_team_with_plan(&[("a", json!({}))]).await;
    agent.claim_task("a").await;
    team.owner.call_expect_ok("principal.disable", json!({ "id": agent.id })).await;
    advance_and_sweep(&team, 0).await;
    assert_eq!(get_issued_id(&team.owner.request_next_task("w").await), Some("a"));
}

#[tokio::test]
async fn flags_task_after_five_denials() {
    let (team, agent) = create_team_with_plan(&[("a", json!({}))]).await;
    agent.claim_task("a").await;
    for denial_count in 1..=5 {
        agent.record_denial("a").await;
        let is_flagged = team.owner.get_plan().await["flags"][0]["kind"] == "refused";
        assert_eq!(is_flagged, denial_count == 5);
    }
}

#[tokio::test]
async fn unplanned_task_requires_users_agent_and_closes_when_idle_or_replaced() {
    let (team, standalone_agent) = create_team_with_plan(&[("a", json!({}))]).await;
    let owners_agent = team.owner.create_agent("mine").await;

    assert_eq!(standalone_agent.open_unplanned_task("w").await.unwrap_err().code, "no_claim");
    let idle_task = owners_agent.open_unplanned_task("w").await.unwrap();
    assert_eq!(owners_agent.get_node(&idle_task.node_id).await["parent"], "inbox");
    advance_and_sweep(&team, 2000).await;
    let replaced_task = owners_agent.open_unplanned_task("w").await.unwrap();
    assert_eq!(get_issued_id(&owners_agent.request_next_task("w").await), Some("a"));
    for closed_task in [idle_task, replaced_task] {
        let reply = owners_agent.call_expect_ok("task.show", json!({ "id": closed_task.task_id })).await;
        assert_eq!(reply["status"], "closed");
    }
    team.owner.edit_plan(json!(build_add_ops(&[("b", json!({ "deps": ["inbox-2"] }))]))).await;
    for (days, expected_count) in [(29, 4), (3, 3)] {
        advance_and_sweep(&team, days * 86_400).await;
        let reply = team.owner.call_expect_ok("task.list", json!({})).await;
        assert_eq!(reply["tasks"].as_array().unwrap().len(), expected_count);
    }
    assert_eq!(owners_agent.call_expect_error("plan.node", json!({ "id": "inbox-1" })).await, "404 no_node");
    team.owner.set_plan_settings(json!({ "unplannedWork": false })).await;
    assert_eq!(team.owner.open_unplanned_task("w").await.unwrap_err().code, "no_claim");
}
