//! Exporting and importing plans.

use futures_util::future::join_all;
use serde_json::{Value, json};
use teamplane_model::plan::ExportPlan;

use super::{build_add_ops, create_team_with_plan};
use crate::support::{Team, create_repository, get_string, wait_until};

const CHECKLIST: &str = "# Launch\n- [ ] Write\n- [x] Think\n";

#[tokio::test]
async fn export_round_trips_plan_history_and_proposals() {
    let detailed_task = json!({
        "scope": ["src/**"], "acceptance": ["速い"], "note": " a\nb ", "pos": { "x": 1.5, "y": 2 },
    });
    let (team, agent) = create_team_with_plan(&[
        ("a", detailed_task),
        ("N", json!({ "deps": ["a"] })),
        ("b", json!({ "parent": "N", "priority": 1, "verify": ["make"] })),
    ])
    .await;
    agent.claim_task("a").await.set_status("a", "done").await;
    agent.edit_plan(json!(build_add_ops(&[("c", json!({}))]))).await;
    let first_export = team.owner.run_operation(ExportPlan {}).await;
    assert_eq!(first_export, team.owner.run_operation(ExportPlan {}).await);
    assert_eq!(first_export.digest, agent.get_plan().await["digest"]);

    let other_team = Team::new().await;
    let mut import_input =
        json!({ "content": first_export.board, "events": format!("{}{{\"ts\":\"torn", first_export.events) });
    let error = other_team.owner.call_expect_error("plan.import", import_input.clone()).await;
    assert_eq!(error, "422 commands_need_confirming");
    import_input["confirmCommands"] = json!(true);
    let reply = other_team.owner.call_expect_ok("plan.import", import_input.clone()).await;
    assert!(!reply["notes"].to_string().contains("digest"));
    assert_eq!(other_team.owner.call_expect_ok("plan.import", import_input).await["tasks"], 0);
    let second_export = other_team.owner.run_operation(ExportPlan {}).await;
    let original_board: Value = first_export.board.parse().unwrap();
    let imported_board: Value = second_export.board.parse().unwrap();
    for pointer in ["/version", "/plan", "/nodes", "/pendingApprovals/0/ops", "/pendingApprovals/0/reason"] {
        assert_eq!(original_board.pointer(pointer).unwrap(), imported_board.pointer(pointer).unwrap(), "{pointer}");
    }
    assert!(second_export.events.starts_with(&first_export.events));
    assert!(first_export.events.contains("\"kind\":\"task_issued\""));
    let approval_id = other_team.owner.get_plan().await["pendingApprovals"][0]["id"].clone();
    other_team.owner.approve_proposal(&json!({ "approvalId": approval_id })).await;
    other_team.owner.get_node("c").await;
}

#[tokio::test]
async fn dry_run_import_changes_nothing_and_agent_import_requires_approval() {
    let (team, agent) = create_team_with_plan(&[]).await;
    let plan_before = agent.get_plan().await;
    let reply = team.owner.call_expect_ok("plan.import", json!({ "content": CHECKLIST, "dryRun": true })).await;
    assert_eq!(reply["tasks"], 2);
    assert_eq!(agent.get_plan().await, plan_before);
    let import_input = json!({ "content": CHECKLIST });
    let error = team.add_member("vic", "viewer").await.call_expect_error("plan.import", import_input.clone()).await;
    assert_eq!(error, "403 forbidden");
    let proposal = agent.call_expect_ok("plan.import", import_input).await;
    let pending_plan = agent.get_plan().await;
    assert_eq!(pending_plan["nodes"], plan_before["nodes"]);
    assert!(pending_plan["pendingApprovals"][0]["diff"].to_string().contains("+ status: done"));
    team.owner.approve_proposal(&proposal).await;
    assert_eq!(agent.request_next_task("w").await["issued"]["title"], "Write");
}

#[tokio::test]
async fn export_does_not_overwrite_unimported_changes() {
    let (first_team, _) = create_team_with_plan(&[("hers", json!({}))]).await;
    let (second_team, _) = create_team_with_plan(&[("his", json!({}))]).await;
    let directory = tempfile::tempdir().unwrap();
    let board_path = directory.path().join("plan.board.json");
    let read_board = || std::fs::read_to_string(&board_path).unwrap();
    first_team.export_plan(directory.path()).await.unwrap();
    assert_eq!(second_team.export_plan(directory.path()).await.unwrap_err().code, "export_would_overwrite");
    second_team.owner.call_expect_ok("plan.import", json!({ "content": read_board() })).await;
    second_team.export_plan(directory.path()).await.unwrap();
    assert!(read_board().contains("\"hers\""));
    assert!(read_board().contains("\"his\""));

    second_team.owner.edit_plan(json!([{ "op": "remove_node", "id": "hers" }])).await;
    second_team.export_plan(directory.path()).await.unwrap();
    std::fs::write(&board_path, read_board().replace("\"title\": \"his\"", "\"title\": \"by hand\"")).unwrap();
    assert_eq!(second_team.export_plan(directory.path()).await.unwrap_err().code, "export_would_overwrite");
}

#[tokio::test]
async fn export_overwrites_imported_board_with_numeric_timestamps() {
    let team = Team::new().await;
    let module = json!({ "id": "m", "type": "module", "title": "M", "updatedAt": 1 });
    let board = json!({ "version": 1, "plan": { "name": "P" }, "nodes": [module], "digest": 7 }).to_string();
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("plan.board.json"), &board).unwrap();
    assert_eq!(team.export_plan(directory.path()).await.unwrap_err().code, "export_would_overwrite");
    team.owner.call_expect_ok("plan.import", json!({ "content": board })).await;
    team.export_plan(directory.path()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn large_import_keeps_concurrent_completions() {
    let ids: Vec<_> = (0..15).map(|index| format!("t{index}")).collect();
    let nodes: Vec<_> = ids.iter().map(|id| (id.as_str(), json!({}))).collect();
    let (team, agent) = create_team_with_plan(&nodes).await;
    let content: String = (0..2500).map(|index| format!("- [ ] Item {index}\n")).collect();
    let completions = ids.iter().map(async |id| agent.claim_task(id).await.set_status(id, "done").await);
    let import = team.owner.call_expect_ok("plan.import", json!({ "content": content }));
    tokio::join!(import, join_all(completions), agent.call_expect_ok("plan.summary", json!({})));
    let reply = agent.call_expect_ok("plan.map", json!({})).await;
    assert!(get_string(&reply["text"]).contains("2515 in all; 15 done, 0 doing, 2500 ready"));
}

#[tokio::test]
async fn export_setting_writes_roadmap_after_plan_change() {
    let repository = create_repository();
    let team = Team::with_repository(repository.path()).await;
    team.owner.set_plan_settings(json!({ "export": true })).await;
    team.owner.call_expect_ok("plan.import", json!({ "content": CHECKLIST })).await;
    let roadmap_path = repository.path().join(".plan-board/ROADMAP.md");
    wait_until("ROADMAP.md lists the imported task", async || {
        std::fs::read_to_string(&roadmap_path).is_ok_and(|content| content.contains("- [x] #1 Think (done)"))
    })
    .await;
}
