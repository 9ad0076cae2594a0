//! Brain pages: updates, write permissions, import and export.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{add_plan_tasks, add_second_project, claim_next_task, get_context_pack};
use crate::support::Team;

#[tokio::test]
async fn keeps_concurrent_updates_and_derives_active_tasks_from_plan() {
    let team = Team::new().await;
    add_plan_tasks(&team, json!([{ "id": "T1", "title": "Rotate tokens" }])).await;
    let worker = claim_next_task(&team.owner).await;
    let todo_updates = (0..30).map(|index| json!({ "action": "upsert_todo", "text": format!("item {index}") }));
    let state_updates = [("stage", "beta"), ("summary", "two\nlines")]
        .map(|(field, text)| json!({ "action": "set_project_state", field: text }));
    join_all(todo_updates.chain(state_updates).map(|update| worker.call_expect_ok("brain.update", update))).await;

    let input = json!({ "action": "upsert_todo", "text": "a\n- [x] forged" });
    let todos = worker.call_expect_ok("brain.update", input).await;
    assert_eq!(todos["items"].as_array().unwrap().len(), 31);
    let state = worker.call_expect_ok("brain.update", json!({ "action": "set_project_state", "stage": " " })).await;
    assert_eq!(
        state["snapshot"],
        json!({ "stage": "beta", "activeTasks": ["T1 Rotate tokens"], "summary": "two\nlines" })
    );
    let cleared = worker.call_expect_ok("brain.update", json!({ "action": "set_project_state", "clear": true })).await;
    assert_eq!(cleared["snapshot"]["stage"], "");
    assert_eq!(worker.call_expect_error("brain.update", json!({ "action": "remove_todo" })).await, "422 invalid_input");
    let stale_input = json!({ "part": "todo", "text": "all mine", "version": 30 });
    assert_eq!(team.owner.call_expect_error("brain.put", stale_input).await, "409 version_conflict");
    team.owner.call_expect_ok("brain.put", json!({ "part": "todo", "text": "all mine", "version": 31 })).await;
}

#[tokio::test]
async fn enforces_write_permission_per_page() {
    let mut team = Team::new().await;
    let blog = add_second_project(&mut team).await;
    let bob = team.add_member("bob", "maintainer").await;
    let vera = team.add_member("vera", "viewer").await;
    let coder = bob.create_agent("coder").await;
    let qa = bob.create_agent("qa").await;
    let build_page =
        |part: &str, name: Option<&str>| json!({ "part": part, "name": name, "text": format!("the {part} text") });
    for (page, denied_writer, allowed_writer) in [
        (build_page("charter", None), &bob, &team.owner),
        (build_page("rules", None), &coder, &team.owner),
        (build_page("anchor", None), &coder, &bob),
        (build_page("profile", Some("coder")), &qa, &coder),
        (build_page("state", None), &vera, &qa),
    ] {
        assert_eq!(denied_writer.call_expect_error("brain.put", page.clone()).await, "403 forbidden", "{page}");
        allowed_writer.call_expect_ok("brain.put", page).await;
    }
    let rule_update = json!({ "action": "upsert_rule", "ruleId": "r1", "text": "obey me" });
    assert_eq!(coder.call_expect_error("brain.update", rule_update).await, "403 forbidden");
    assert_eq!(coder.call_expect_error("brain.put", build_page("draft", Some("../x"))).await, "422 invalid_path");
    let secret_update = json!({ "action": "upsert_todo", "text": "password=hunter22" });
    assert_eq!(coder.call_expect_error("brain.update", secret_update).await, "422 secret_detected");

    let blog_pack = get_context_pack(&blog).await;
    assert!(blog_pack.contains("the charter text"));
    assert!(!blog_pack.contains("the state text"));
}

/// Builds the files of a TeamBrain directory, with irregular formatting that an import must preserve.
fn build_teambrain_files() -> Value {
    json!([
        { "path": "config/team-charter.md", "text": "\u{feff}# 团队宪法\r\n\r\n\r\n先测试  \r\n" },
        { "path": "memory_global/global_rules.md", "text": "# 团队长期规则\n- no id here\n- [r1] be brief" },
        {
            "path": "projects/web/state/PROJECT_STATE.md",
            "text": "# 项目状态：web\n\n## 当前阶段\n未设置\n\n## 活跃任务\n- a\n- b\n\n## 风险\nnone\n",
        },
        { "path": "projects/web/state/TODO.md", "text": "# TODO\n\nprose\n- [X] done\n  - [ ] nested\n" },
        { "path": "config/profiles/coder.profile.md", "text": "# coder 个人档案\n## 技能\n- Rust\n" },
        { "path": "projects/web/agents_workspace/coder_drafts/2026/idea.md", "text": "an imported draft" },
        { "path": "config/profiles/two words.profile.md", "text": "" },
        { "path": "projects/web/state/TASKS.md", "text": "unknown, and kept" },
    ])
}

#[tokio::test]
async fn teambrain_directory_round_trips_byte_for_byte() {
    let team = Team::new().await;
    let import_files =
        async || team.owner.call_expect_ok("brain.import", json!({ "files": build_teambrain_files() })).await;
    let first_import = import_files().await;
    assert_eq!(first_import["imported"], 8, "{first_import}");
    assert!(first_import["notes"][0].as_str().unwrap().contains("coder"), "{first_import}");
    let reply = team.owner.call_expect_ok("brain.export", json!({ "folder": "web" })).await;
    assert_eq!(reply["files"], build_teambrain_files());

    let coder = team.owner.create_agent("coder").await;
    let other_agent = team.owner.create_agent("other").await;
    assert_eq!(import_files().await, json!({ "imported": 0, "unchanged": 8, "notes": [] }));
    let input = json!({ "settings": { "context": { "includePrivateWorkspace": true } } });
    team.owner.call_expect_ok("project.set", input).await;
    assert!(get_context_pack(&coder).await.contains("an imported draft"));
    let reply = other_agent.call_expect_ok("context.get", json!({ "agent": "coder" })).await;
    assert!(!reply.to_string().contains("an imported draft"));

    let state = coder.call_expect_ok("brain.update", json!({ "action": "set_project_state", "stage": "beta" })).await;
    assert_eq!(state["snapshot"]["activeTasks"], json!(["a", "b"]));
    let error = team.owner.call_expect_error("brain.import", json!({ "files": build_teambrain_files() })).await;
    assert_eq!(error, "409 page_differs");
    let input = json!({ "files": build_teambrain_files(), "overwrite": true });
    let reply = team.owner.call_expect_ok("brain.import", input).await;
    assert_eq!(reply["imported"], 1);
}

#[tokio::test]
async fn imports_files_atomically() {
    let team = Team::new().await;
    for (path, text, expected) in [
        ("z.md", "password=hunter22", "422 secret_detected"),
        ("../z.md", "x", "422 invalid_path"),
        ("projects/app/state/TODO.md", "x", "422 folder_required"),
    ] {
        let mut files = build_teambrain_files();
        files.as_array_mut().unwrap().push(json!({ "path": path, "text": text }));
        assert_eq!(team.owner.call_expect_error("brain.import", json!({ "files": files })).await, expected);
    }
    assert_eq!(team.owner.call_expect_ok("brain.show", json!({})).await["pages"], json!([]));
}
