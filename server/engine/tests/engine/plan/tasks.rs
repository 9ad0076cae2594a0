//! The `task.*` operations, and how tasks map to plan nodes.

use serde_json::json;

use super::{build_update_ops, create_team_with_plan};
use crate::support::get_string;

#[tokio::test]
async fn created_task_is_plan_node_addressable_by_either_id() {
    let (team, agent) = create_team_with_plan(&[]).await;
    let input = json!({ "title": "Rotate tokens", "verify": ["true"], "assignee": "bot" });
    let task = team.owner.call_expect_ok("task.create", input).await;
    assert_eq!(task["status"], "open");
    assert_eq!(task["baseBranch"], "main");
    assert_eq!(task["assignee"], agent.id);
    assert_eq!(agent.get_node(&get_string(&task["id"])).await["id"], task["planId"]);
    let worker = agent.claim_task(&get_string(&task["planId"])).await;
    let claimed_task = worker.call_expect_ok("task.show", json!({ "id": task["id"] })).await;
    assert_eq!(claimed_task["status"], "active");
    assert_eq!(get_string(&claimed_task["branch"]), format!("tp/{}", get_string(&task["id"])));
    assert!(claimed_task["mandateId"].is_string());
    let reply = team.add_member("vic", "viewer").await.call_expect_ok("task.show", json!({ "id": task["id"] })).await;
    assert!(reply["mandateId"].is_null());

    assert_eq!(agent.call_expect_error("task.close", json!({ "id": task["id"] })).await, "403 forbidden");
    for _ in 0..2 {
        assert_eq!(team.owner.call_expect_ok("task.close", json!({ "id": task["id"] })).await["status"], "closed");
    }
    assert_eq!(worker.call_expect_error("plan.show", json!({})).await, "401 invalid_token");
}

#[tokio::test]
async fn rejects_invalid_task_with_specific_error_code() {
    let (team, agent) = create_team_with_plan(&[]).await;
    for (input, expected) in [
        (json!({ "title": " " }), "422 invalid_title"),
        (json!({ "title": "x", "baseBranch": "a..b" }), "422 invalid_branch"),
        (json!({ "title": "x", "verify": [""] }), "422 invalid_verify_command"),
        (json!({ "title": "x", "verify": vec!["true"; 11] }), "422 too_many_verify_commands"),
        (json!({ "title": "x", "assignee": "nobody" }), "404 principal_not_found"),
        (json!({ "title": "x", "repoPath": "/elsewhere" }), "403 repo_not_allowed"),
    ] {
        assert_eq!(team.owner.call_expect_error("task.create", input).await, expected);
    }
    assert_eq!(agent.call_expect_error("task.create", json!({ "title": "x" })).await, "403 forbidden");
    assert_eq!(agent.call_expect_error("task.show", json!({ "id": "tsk_x" })).await, "404 task_not_found");
}

#[tokio::test]
async fn maintainer_agent_creates_tasks_but_cannot_set_checks() {
    let (team, agent) = create_team_with_plan(&[("a", json!({}))]).await;
    team.owner.call_expect_ok("role.grant", json!({ "principalId": agent.id, "role": "maintainer" })).await;
    agent.call_expect_ok("task.create", json!({ "title": "x" })).await;
    let error = agent.call_expect_error("task.create", json!({ "title": "x", "verify": ["true"] })).await;
    assert_eq!(error, "403 forbidden");
    let verify_input = json!({ "id": "a", "verify": ["true"] });
    assert_eq!(agent.call_expect_error("task.verify", verify_input.clone()).await, "403 forbidden");
    assert_eq!(
        agent.edit_plan(build_update_ops("a", json!({ "priority": 1 }))).await["status"],
        "submitted_for_approval"
    );
    assert_eq!(team.owner.call_expect_ok("task.verify", verify_input).await["verify"], json!(["true"]));
}

#[tokio::test]
async fn paginates_tasks_by_age_and_filters_state_by_caller() {
    let (team, agent) = create_team_with_plan(&[("z", json!({})), ("y", json!({})), ("x", json!({}))]).await;
    let first_page = team.owner.call_expect_ok("task.list", json!({ "limit": 2 })).await;
    let input = json!({ "limit": 2, "cursor": first_page["nextCursor"] });
    let second_page = team.owner.call_expect_ok("task.list", input).await;
    assert_eq!(first_page["tasks"][1]["planId"], "y");
    assert_eq!(second_page["tasks"][0]["planId"], "x");
    assert!(second_page["nextCursor"].is_null());
    agent.claim_task("y").await;
    for (actor, expected_count) in [(&team.owner, 3), (&agent, 1)] {
        let state = actor.call_expect_ok("state", json!({})).await;
        assert_eq!(state["tasks"].as_array().unwrap().len(), expected_count);
        assert_eq!(state["next"]["key"], "start-task");
    }
}
