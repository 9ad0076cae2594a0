//! Editing the plan, proposing edits, and reading summaries of it.

use insta::assert_snapshot;
use serde_json::json;

use super::{build_add_ops, build_update_ops, create_team_with_plan};
use crate::support::{as_array, get_string};

#[tokio::test]
async fn applies_edit_batch_atomically_as_one_version_and_event() {
    let (team, _) = create_team_with_plan(&[("a", json!({})), ("b", json!({ "deps": ["a"] }))]).await;
    let plan_before = team.owner.get_plan().await;
    let mut ops = build_add_ops(&[("c", json!({}))]);
    ops.push(json!({ "op": "set_deps", "id": "a", "deps": ["b"] }));
    let error = team.owner.call_operation("plan.edit", json!({ "ops": ops })).await.unwrap_err();
    assert_eq!(error.status, 422);
    assert_eq!(error.code, "plan_invalid");
    assert_eq!(error.details["problems"][0]["path"], json!(["b", "a", "b"]));
    assert_eq!(team.owner.get_plan().await, plan_before);

    ops[1] = json!({ "op": "set_deps", "id": "a", "deps": ["c"] });
    assert_eq!(team.owner.edit_plan(json!(ops)).await["version"], plan_before["version"].as_u64().unwrap() + 1);
    assert_eq!(team.list_events("plan.edited").await.len(), 2);
    assert_eq!(team.owner.call_expect_error("plan.edit", json!({ "ops": [] })).await, "422 bad_ops");
}

#[tokio::test]
async fn stale_edit_conflicts_with_edit_but_not_with_claim() {
    let (team, agent) = create_team_with_plan(&[("a", json!({}))]).await;
    let read_version = team.owner.get_plan().await["version"].clone();
    agent.request_next_task("w").await;
    let build_edit =
        |title: &str| json!({ "ops": build_update_ops("a", json!({ "title": title })), "version": read_version });
    team.owner.call_expect_ok("plan.edit", build_edit("First")).await;
    assert_eq!(team.owner.call_expect_error("plan.edit", build_edit("Second")).await, "409 version_conflict");
}

#[tokio::test]
async fn agent_edit_requires_approval_and_shows_diff() {
    let (team, agent) = create_team_with_plan(&[("a", json!({ "scope": ["src"] }))]).await;
    let worker = agent.claim_task("a").await;
    let viewer = team.add_member("vic", "viewer").await;
    let ops = build_update_ops("a", json!({ "scope": ["**"], "verify": ["true"] }));
    assert_eq!(worker.call_expect_error("plan.edit", json!({ "ops": ops })).await, "422 reason_required");
    assert_eq!(viewer.call_expect_error("plan.edit", json!({ "ops": ops, "reason": "why" })).await, "403 forbidden");
    let proposal = worker.edit_plan(ops.clone()).await;
    assert_eq!(proposal["status"], "submitted_for_approval");
    assert_eq!(worker.edit_plan(ops).await["approvalId"], proposal["approvalId"]);
    let plan = viewer.get_plan().await;
    let diff_lines: Vec<_> = as_array(&plan["pendingApprovals"][0]["diff"]).iter().map(get_string).collect();
    assert_snapshot!(diff_lines.join("\n"), @r"
    ~ task a: a
      - scope: src
      + scope: **
      + check: true
    ");
    assert!(worker.acquire_file_lease("docs/x").await.is_err());

    let approve_input = json!({ "id": proposal["approvalId"], "approve": true });
    assert_eq!(agent.call_expect_error("approval.resolve", approve_input).await, "403 self_approval");
    team.add_member("max", "maintainer").await.approve_proposal(&proposal).await;
    assert_eq!(worker.get_node("a").await["verify"], json!(["true"]));
    worker.acquire_file_lease("docs/x").await.unwrap();
}

#[tokio::test]
async fn agent_edits_own_task_note_directly_and_proposes_others() {
    let (_team, agent) = create_team_with_plan(&[("a", json!({})), ("b", json!({}))]).await;
    let worker = agent.claim_task("a").await;
    assert_eq!(worker.edit_plan(build_update_ops("a", json!({ "note": "halfway" }))).await["status"], "applied");
    assert_eq!(worker.get_node("a").await["note"], "halfway");
    assert_eq!(
        worker.edit_plan(build_update_ops("b", json!({ "note": "mine now" }))).await["status"],
        "submitted_for_approval"
    );
}

#[tokio::test]
async fn validates_proposal_on_creation_and_on_approval() {
    let (team, agent) = create_team_with_plan(&[("a", json!({})), ("b", json!({}))]).await;
    let build_dependency_ops =
        |id: &str, dependency_id: &str| json!([{ "op": "set_deps", "id": id, "deps": [dependency_id] }]);
    let input = json!({ "ops": build_dependency_ops("M", "a"), "reason": "x" });
    let error = agent.call_expect_error("plan.edit", input).await;
    assert_eq!(error, "422 plan_invalid");
    let proposal = agent.edit_plan(build_dependency_ops("a", "b")).await;
    team.owner.edit_plan(build_dependency_ops("b", "a")).await;
    let build_resolution = |approve| json!({ "id": proposal["approvalId"], "approve": approve });
    assert_eq!(team.owner.call_expect_error("approval.resolve", build_resolution(true)).await, "422 plan_invalid");
    team.owner.call_expect_ok("approval.resolve", build_resolution(false)).await;
    assert_eq!(agent.get_node("a").await["deps"], json!([]));
    assert_eq!(agent.get_plan().await["pendingApprovals"], json!([]));
}

#[tokio::test]
async fn rejects_removing_claimed_task() {
    let (team, agent) = create_team_with_plan(&[("a", json!({}))]).await;
    agent.request_next_task("w").await;
    let remove_op = json!({ "op": "remove_node", "id": "a" });
    for ops in [json!([remove_op]), json!([remove_op, build_add_ops(&[("a", json!({}))])[0]])] {
        assert_eq!(team.owner.call_expect_error("plan.edit", json!({ "ops": ops })).await, "409 task_claimed");
    }
    team.owner.call_expect_ok("plan.release", json!({ "id": "a" })).await;
    team.owner.edit_plan(json!([remove_op])).await;
    assert_eq!(agent.call_expect_error("plan.node", json!({ "id": "a" })).await, "404 no_node");
}

#[tokio::test]
async fn summary_since_version_contains_only_changes() {
    let (mut team, agent) =
        create_team_with_plan(&[("a", json!({ "note": "long" })), ("b", json!({})), ("c", json!({}))]).await;
    let full_summary = agent.call_expect_ok("plan.summary", json!({})).await;
    assert_eq!(full_summary["full"], true);
    assert!(!full_summary.to_string().contains("long"));
    agent.claim_task("a").await;
    team.owner.edit_plan(json!([{ "op": "remove_node", "id": "b" }])).await;
    team.restart_engine().await;
    let delta = team.owner.call_expect_ok("plan.summary", json!({ "since": full_summary["version"] })).await;
    assert_eq!(delta["nodes"].as_array().unwrap().len(), 1);
    assert_eq!(delta["nodes"][0]["status"], "doing");
    assert_eq!(delta["removed"], json!(["b"]));
    assert_eq!(delta["holders"][0]["display"], "bot");
}

#[tokio::test]
async fn paginates_map_of_large_plan() {
    let ids: Vec<_> = (0..300).map(|index| format!("t{index}")).collect();
    let nodes: Vec<_> = ids.iter().map(|id| (id.as_str(), json!({ "title": "長".repeat(400) }))).collect();
    let (_team, agent) = create_team_with_plan(&nodes).await;
    let mut cursor = json!(0);
    let mut row_count = 0;
    while !cursor.is_null() {
        let page = agent.call_expect_ok("plan.map", json!({ "cursor": cursor })).await;
        assert!(get_string(&page["text"]).len() <= 8000);
        assert_eq!(page["total"], 301);
        row_count += get_string(&page["text"]).matches("… — ready").count();
        cursor = page["nextCursor"].clone();
    }
    assert_eq!(row_count, 300);
}

#[tokio::test]
async fn reports_inherited_scope_as_effective_scope() {
    let nodes = [("N", json!({ "scope": ["src"] })), ("a", json!({ "parent": "N" })), ("b", json!({}))];
    let (_team, agent) = create_team_with_plan(&nodes).await;
    assert_eq!(agent.get_node("a").await["effectiveScope"], json!(["src"]));
    assert_eq!(agent.get_node("b").await["effectiveScope"], json!(["**"]));
}
