//! Claiming, assigning and releasing tasks, and the task tokens that claims issue.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::json;

use super::{build_status_input, build_update_ops, create_team_with_plan, get_issued_id};
use crate::support::get_string;

#[tokio::test]
async fn issues_each_task_to_exactly_one_concurrent_worker() {
    for task_count in [1, 8] {
        let ids: Vec<_> = (0..task_count).map(|index| format!("t{index}")).collect();
        let nodes: Vec<_> = ids.iter().map(|id| (id.as_str(), json!({}))).collect();
        let (_team, agent) = create_team_with_plan(&nodes).await;
        let workers: Vec<_> = (0..8).map(|index| format!("w{index}")).collect();
        let replies = join_all(workers.iter().map(|worker| agent.request_next_task(worker))).await;
        assert_eq!(replies.iter().filter_map(get_issued_id).count(), task_count);
        assert_eq!(replies.iter().filter_map(get_issued_id).collect::<BTreeSet<_>>().len(), task_count);
        for (worker, reply) in workers.iter().zip(&replies) {
            let repeated_reply = agent.request_next_task(worker).await;
            assert_eq!(get_issued_id(&repeated_reply), get_issued_id(reply));
            assert_eq!(repeated_reply["token"], reply["token"]);
            if get_issued_id(reply).is_none() {
                assert_eq!(reply["reason"], "nothing is ready: 1 in progress");
            }
        }
    }
}

#[tokio::test]
async fn prefers_non_overlapping_task_over_higher_priority() {
    let build_task = |scope: &str, priority: u8| json!({ "scope": [scope], "priority": priority });
    let (_team, agent) = create_team_with_plan(&[
        ("a", build_task("src", 1)),
        ("b", build_task("src/x/*.rs", 1)),
        ("c", build_task("docs", 5)),
    ])
    .await;
    for (worker, expected_id, expected_order) in [("1", "a", 1), ("2", "c", 2), ("3", "b", 3)] {
        let reply = agent.request_next_task(worker).await;
        assert_eq!(get_issued_id(&reply), Some(expected_id));
        assert_eq!(reply["issued"]["order"], expected_order);
    }
}

#[tokio::test]
async fn worker_claims_by_task_or_module_and_holds_at_most_one() {
    let (team, agent) = create_team_with_plan(&[
        ("a", json!({})),
        ("b", json!({ "deps": ["a"] })),
        ("N", json!({})),
        ("c", json!({ "parent": "N" })),
    ])
    .await;
    assert_eq!(agent.call_expect_error("plan.next", json!({ "task": "b" })).await, "409 task_not_ready");
    assert_eq!(get_issued_id(&agent.call_expect_ok("plan.next", json!({ "module": "N" })).await), Some("c"));
    assert_eq!(agent.call_expect_error("plan.next", json!({ "task": "a" })).await, "409 single_issue");
    assert_eq!(agent.call_expect_error("plan.next", json!({ "task": "c", "worker": "2" })).await, "409 task_claimed");
    team.owner.set_plan_settings(json!({ "claimsPerPrincipal": 1 })).await;
    assert_eq!(agent.call_expect_error("plan.next", json!({ "worker": "2" })).await, "409 too_many_claims");
    assert_eq!(team.add_member("vic", "viewer").await.call_expect_error("plan.next", json!({})).await, "403 forbidden");
}

#[tokio::test]
async fn task_token_is_limited_to_scope_and_ends_with_claim() {
    let (team, _) = create_team_with_plan(&[("a", json!({ "scope": ["src"] })), ("b", json!({}))]).await;
    team.owner.call_expect_ok("project.set", json!({ "settings": { "sharedPaths": ["Cargo.lock"] } })).await;
    let worker = team.owner.claim_task("a").await;
    assert_eq!(worker.call_expect_ok("me", json!({})).await["mandate"]["scope"]["paths"], json!(["src", "Cargo.lock"]));
    worker.acquire_file_lease("src/a.rs").await.unwrap();
    assert_eq!(worker.acquire_file_lease("docs/a").await.unwrap_err().status, 403);
    let error = worker.call_expect_error("plan.next", json!({ "task": "b", "worker": "other" })).await;
    assert_eq!(error, "409 single_issue");
    assert_eq!(worker.call_expect_error("task.update", build_status_input("b", "doing")).await, "403 forbidden");
    assert_eq!(
        worker.edit_plan(build_update_ops("b", json!({ "priority": 1 }))).await["status"],
        "submitted_for_approval"
    );
    worker.set_status("@", "done").await;
    assert_eq!(worker.call_expect_error("plan.show", json!({})).await, "401 invalid_token");
}

#[tokio::test]
async fn task_without_scope_inherits_module_scope() {
    let (team, agent) =
        create_team_with_plan(&[("N", json!({ "scope": ["src"] })), ("a", json!({ "parent": "N" }))]).await;
    assert_eq!(agent.request_next_task("a").await["issued"]["scope"], json!(["src"]));
    let worker = agent.claim_task("a").await;
    assert!(get_string(&worker.call_expect_ok("context.get", json!({})).await["text"]).contains("Scope: src"));
    assert_eq!(worker.acquire_file_lease("docs/a").await.unwrap_err().status, 403);
    team.owner.edit_plan(build_update_ops("N", json!({ "scope": ["docs"] }))).await;
    worker.acquire_file_lease("docs/a").await.unwrap();
    assert_eq!(worker.acquire_file_lease("src/a").await.unwrap_err().status, 403);
}

#[tokio::test]
async fn narrowed_token_cannot_fetch_wider_claim_token() {
    let (_team, agent) = create_team_with_plan(&[("a", json!({ "scope": ["src"] }))]).await;
    let worker = agent.claim_task("a").await;
    let mandate_id = worker.call_expect_ok("me", json!({})).await["mandate"]["id"].clone();
    let derived = worker.call_expect_ok("mandate.derive", json!({ "id": mandate_id, "paths": ["src/x"] })).await;
    let error = agent.with_token(&get_string(&derived["taskToken"])).call_expect_error("plan.next", json!({})).await;
    assert_eq!(error, "403 forbidden");
    assert_eq!(get_issued_id(&worker.call_expect_ok("plan.next", json!({})).await), Some("a"));
}

#[tokio::test]
async fn release_ends_claim_leases_and_mandate() {
    let (team, ana) = create_team_with_plan(&[("a", json!({}))]).await;
    let crashed_worker = ana.claim_task("a").await;
    let ben = team.add_member("ben", "agent").await;
    let old_lease = crashed_worker.acquire_file_lease("x").await.unwrap();
    assert_eq!(ben.call_expect_error("plan.release", json!({ "id": "a" })).await, "403 forbidden");
    assert_eq!(team.owner.call_expect_ok("plan.release", json!({ "id": "a" })).await["status"], "ready");
    let new_lease = ben.claim_task("a").await.acquire_file_lease("x").await.unwrap();
    assert!(new_lease["fencing"].as_u64() > old_lease["fencing"].as_u64());
    let error = crashed_worker.call_expect_error("task.update", build_status_input("a", "done")).await;
    assert_eq!(error, "401 invalid_token");
    assert_eq!(ana.call_expect_error("task.update", build_status_input("a", "done")).await, "409 task_claimed");
}

#[tokio::test]
async fn user_assigns_or_takes_over_task() {
    let (team, agent) = create_team_with_plan(&[("a", json!({}))]).await;
    let max = team.add_member("max", "maintainer").await;
    assert_eq!(agent.call_expect_error("plan.assign", json!({ "id": "a", "assignee": "bot" })).await, "403 forbidden");
    max.call_expect_ok("plan.assign", json!({ "id": "a", "assignee": "max" })).await;
    assert_eq!(agent.request_next_task("w").await["reason"], "nothing is ready: 1 kept for somebody else");
    assert_eq!(agent.call_expect_error("plan.next", json!({ "task": "a" })).await, "409 task_assigned");
    let worker = max.create_agent("maxs").await.claim_task("a").await;

    let takeover_input = json!({ "task": "a", "takeOver": true });
    assert_eq!(agent.call_expect_error("plan.next", takeover_input.clone()).await, "403 forbidden");
    assert_eq!(team.owner.call_expect_ok("plan.next", takeover_input).await["issued"]["holder"]["display"], "alice");
    assert_eq!(worker.call_expect_error("plan.show", json!({})).await, "401 invalid_token");
}

#[tokio::test]
async fn skips_tasks_mandated_to_others_and_unscoped_inbox_tasks() {
    let (team, agent) = create_team_with_plan(&[("a", json!({}))]).await;
    let other_agent = team.add_member("other", "agent").await;
    let input = json!({ "subject": other_agent.id, "task": "a", "paths": ["src"] });
    team.owner.call_expect_ok("mandate.issue", input).await;
    let inbox_task = team.owner.call_expect_ok("task.create", json!({ "title": "Some day" })).await;
    let expected_reason = "nothing is ready: 1 in the inbox with no scope, 1 kept for somebody else";
    assert_eq!(agent.request_next_task("w").await["reason"], expected_reason);
    assert_eq!(get_issued_id(&other_agent.request_next_task("w").await), Some("a"));
    agent.claim_task(&get_string(&inbox_task["id"])).await;
}

#[tokio::test]
async fn waiting_worker_receives_task_that_becomes_ready() {
    let (_team, agent) = create_team_with_plan(&[("a", json!({})), ("b", json!({ "deps": ["a"] }))]).await;
    let first_worker = agent.claim_task("a").await;
    assert_eq!(agent.request_next_task("w").await["waiting"], json!([{ "id": "b", "waitingOn": ["a"] }]));
    assert_eq!(agent.call_expect_ok("plan.why", json!({ "id": "b" })).await["reason"], "b waits for a (doing)");
    let long_poll = agent.call_expect_ok("plan.next", json!({ "worker": "w", "waitSeconds": 300 }));
    let (reply, _) = tokio::join!(long_poll, first_worker.set_status("a", "done"));
    assert_eq!(get_issued_id(&reply), Some("b"));
}

#[tokio::test]
async fn claims_and_task_tokens_persist_across_restart() {
    let (mut team, agent) = create_team_with_plan(&[("a", json!({}))]).await;
    let original_claim = agent.request_next_task("w").await;
    team.restart_engine().await;
    assert_eq!(agent.reconnect_to(&team).request_next_task("w").await["token"], original_claim["token"]);
}

#[tokio::test]
async fn claim_scope_tracks_shared_paths_setting() {
    let (team, agent) = create_team_with_plan(&[("a", json!({ "scope": ["src"] }))]).await;
    let worker = agent.claim_task("a").await;
    for (paths, expected) in [(json!(["Cargo.lock"]), "allow"), (json!([]), "deny")] {
        team.owner.call_expect_ok("project.set", json!({ "settings": { "sharedPaths": paths } })).await;
        assert_eq!(worker.get_decision("fs.read", "file:Cargo.lock").await, expected);
    }
}
