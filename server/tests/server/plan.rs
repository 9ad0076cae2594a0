//! The plan through the CLI and over HTTP, with real checkouts.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{TestServer, expect_string, wait_until, write_file};

/// Starts a team with two tasks: `a`, which may write `src`, and `b`, which depends on `a`.
fn start_team_with_dependent_tasks() -> TestServer {
    let team = TestServer::default();
    write_file(&team.repo.join("src/old.rs"), "old\n");
    team.commit_all("Add a source file");
    for command in ["add M Shop", "add a First --module M --scope src", "add b Second --module M --after a"] {
        team.run_cli(&format!("plan {command}"));
    }
    team
}

/// Returns the changed paths that `plan check` reports as outside the claim's scope.
fn list_stray_paths(team: &TestServer) -> Value {
    team.build_cli("plan check --json").capture_output().stdout.parse::<Value>().unwrap()["stray"].clone()
}

#[test]
fn worker_completes_plan_across_server_crash() {
    let mut team = start_team_with_dependent_tasks();
    let bot = team.add_user("bot", "agent");
    assert!(team.run_cli("plan").stdout.contains("  #2 b Second — planned (deps #1)"));
    assert_snapshot!(team.run_cli("plan why b").to_stdout_snapshot(), @r"
    b waits for a (ready)
    [EOF]
    ");
    assert_eq!(team.run_cli_json("plan critical-path")["total"], 2);
    assert_eq!(team.run_cli_json("plan ready")["tasks"][0]["id"], "a");
    let token = team.build_cli("plan next").with_token(&bot).expect_success().get_labeled_value("Token:");
    team.crash_and_restart();
    assert!(team.run_cli("plan claims").stdout.contains("bot"));
    team.build_cli("task update a --status done").with_token(&token).expect_error(1, "evidence_required");
    assert_eq!(
        team.build_cli("task update --status done --evidence read").with_token(&token).expect_json()["drift"],
        "ok"
    );

    let operations = r#"'[{"op":"remove_node","id":"b"}]'"#;
    let proposal =
        team.build_cli(&format!("plan edit --ops {operations} --reason needless")).with_token(&bot).expect_json();
    team.run_cli(&format!("approve {}", expect_string(&proposal["approvalId"])));
    assert_snapshot!(team.build_cli("plan next").with_token(&bot).expect_success().to_stdout_snapshot(), @r"
    No task: every task is done or canceled
    [EOF]
    ");
}

#[test]
fn drift_check_covers_each_changed_path_but_not_preexisting_changes() {
    let team = start_team_with_dependent_tasks();
    write_file(&team.repo.join("mine.txt"), "the person's draft\n");
    team.run_cli("plan next");
    assert_eq!(list_stray_paths(&team), json!([]));

    write_file(&team.repo.join("src/日本語.rs"), "new\n");
    team.run_git("mv README.md src/README.md");
    team.run_git("commit -q -m Move");
    write_file(&team.repo.join("src2/é.rs"), "stray\n");
    write_file(&team.repo.join("mine.txt"), "overwritten\n");
    assert_eq!(list_stray_paths(&team), json!(["README.md", "mine.txt", "src2/é.rs"]));
    team.build_cli("task update --status done --evidence ok").expect_error(3, "drift_blocked");
    team.build_cli("plan next --worker other").expect_error(3, "drift_blocked");

    team.run_git("revert --no-edit HEAD");
    std::fs::remove_dir_all(team.repo.join("src2")).unwrap();
    write_file(&team.repo.join("mine.txt"), "the person's draft\n");
    team.run_cli("plan next --worker other");
    team.build_cli("task update --status done --evidence ok").expect_error(3, "landing_required");
}

#[test]
fn submit_succeeds_after_drift_is_reverted() {
    let team = start_team_with_dependent_tasks();
    let worktree = std::path::PathBuf::from(team.run_cli("plan next --worktree").get_labeled_value("Worktree:"));
    write_file(&worktree.join("src/old.rs"), "new\n");
    team.build_command("git", "commit -q -a -m Work").with_directory(&worktree).expect_success();
    write_file(&worktree.join("stray.txt"), "stray\n");
    team.build_cli("plan check").with_directory(&worktree).expect_exit_code(1);
    team.build_cli("submit --merge").with_directory(&worktree).expect_exit_code(1);
    std::fs::remove_file(worktree.join("stray.txt")).unwrap();
    assert_eq!(team.build_cli("submit --merge").with_directory(&worktree).expect_json()["merged"], true);
}

#[test]
fn changes_from_base_branch_are_not_drift() {
    let team = start_team_with_dependent_tasks();
    team.run_cli("plan next");
    write_file(&team.repo.join("theirs.txt"), "a teammate's\n");
    team.run_git("add -A");
    team.run_git("commit -q -m Theirs --author 'Ben <ben@example.com>'");
    assert_eq!(list_stray_paths(&team), json!([]));

    team.run_git("switch -q -c work HEAD~1");
    write_file(&team.repo.join("src/new.rs"), "new\n");
    team.commit_all("Work");
    team.run_git("merge -q --no-commit main");
    assert_eq!(list_stray_paths(&team), json!([]));
    team.commit_all("Merge");
    assert_eq!(list_stray_paths(&team), json!([]));
    write_file(&team.repo.join("theirs.txt"), "changed\n");
    assert_eq!(list_stray_paths(&team), json!(["theirs.txt"]));
}

#[test]
fn detects_drift_in_checkout_not_named_by_claim() {
    let team = start_team_with_dependent_tasks();
    write_file(&team.repo.join("before.txt"), "earlier\n");
    team.run_cli("plan ready");
    assert_eq!(team.server.call_api(&team.token, "POST /v1/plan/next", json!({})).status, 200);
    team.run_git("worktree add -q -b work ../linked");
    let linked_worktree = team.repo.with_file_name("linked");
    write_file(&linked_worktree.join("after.txt"), "later\n");
    assert_eq!(list_stray_paths(&team), json!([]));
    assert!(
        team.build_cli("plan check")
            .with_directory(linked_worktree.join("src"))
            .expect_exit_code(1)
            .stdout
            .ends_with("\n  after.txt\n")
    );
}

#[test]
fn script_output_is_drift_but_user_edit_beside_guarded_worker_is_not() {
    let team = start_team_with_dependent_tasks();
    let bot = team.add_user("bot", "agent");
    let build_worker_cli = |command: &str| team.build_cli(command).with_token(&bot).with_env("TEAMPLANE_WORKER", "w");
    let run_pre_tool_hook = |tool: &str, input: Value| {
        let payload =
            json!({ "hook_event_name": "PreToolUse", "cwd": team.repo, "tool_name": tool, "tool_input": input });
        build_worker_cli("guard --host claude").run_with_input(&payload.to_string());
    };
    build_worker_cli("plan next").expect_success();
    run_pre_tool_hook("Bash", json!({ "command": "python3 generate.py" }));
    write_file(&team.repo.join("generated.txt"), "by the script\n");
    build_worker_cli("plan ready").expect_success();
    run_pre_tool_hook("Read", json!({ "file_path": team.repo.join("README.md") }));
    build_worker_cli("plan ready").expect_success();
    write_file(&team.repo.join("README.md"), "by the person\n");
    assert!(build_worker_cli("plan check").expect_exit_code(1).stdout.ends_with("person\n  generated.txt\n"));
}

#[test]
fn plan_export_round_trips_into_another_team() {
    let team = start_team_with_dependent_tasks();
    let other_team = TestServer::default();
    let utf16 = "\u{feff}- [ ] Überall\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    std::fs::write(team.repo.join("todo.md"), utf16).unwrap();
    assert!(team.run_cli("plan import todo.md --dry-run").stdout.starts_with("Would import 1 task and 1 module "));
    team.run_cli("plan import todo.md");
    team.build_cli("plan import README.md").expect_error(1, "unknown_format");
    let digest = team.build_cli("plan export").with_directory(team.repo.join("src")).expect_json()["digest"].clone();
    assert!(team.run_cli("plan export --mermaid").stdout.contains("Überall"));
    other_team.run_cli(&format!("plan import {}", team.repo.join(".plan-board").display()));
    assert_eq!(other_team.run_cli_json("plan show")["digest"], digest);
}

#[test]
fn creates_lists_and_closes_tasks() {
    let team = TestServer::default();
    let id = team.run_cli("task create --title Rotate --repo . --verify true").get_labeled_value("Created task");
    team.build_cli("task create --title Elsewhere --repo ..").expect_error(1, "repo_not_allowed");
    assert_eq!(team.run_cli_json(&format!("task verify {id} --verify a --verify b"))["verify"], json!(["a", "b"]));
    team.run_cli(&format!("task close --task {id}"));
    assert_eq!(team.run_cli_json("task")[0]["status"], "closed");
    team.build_cli("task show tsk_none").expect_error(1, "task_not_found");
}

#[test]
fn sixty_four_workers_complete_plan_in_dependency_order() {
    const TASK_COUNT: usize = 2000;
    let team = TestServer::default();
    let mut random = fastrand::Rng::with_seed(2);
    let build_task = |index: usize| {
        let candidates = index.saturating_sub(400)..index;
        let dependencies: Vec<_> = (0..index.min(2)).map(|_| random.usize(candidates.clone()).to_string()).collect();
        json!({
            "id": index.to_string(),
            "title": "Work",
            "type": "task",
            "parent": "M",
            "deps": dependencies,
            "priority": random.u8(1..=5),
        })
    };
    let module = json!({ "id": "M", "title": "All", "type": "module" });
    let nodes = std::iter::once(module).chain((0..TASK_COUNT).map(build_task));
    let operations: Vec<_> = nodes.map(|node| json!({ "op": "add_node", "node": node })).collect();
    assert_eq!(team.server.call_api(&team.token, "POST /v1/plan/edit", json!({ "ops": operations })).status, 200);

    let token = team.add_user("bot", "agent");
    let issued_ids = Mutex::new(HashSet::new());
    let finishing_ids = Mutex::new(HashSet::new());
    // This returns `None` once every task has been issued.
    let claim_next_task = |worker_index: usize| {
        let request = json!({ "worker": worker_index.to_string(), "waitSeconds": 1 });
        let mut claim = None;
        wait_until(Duration::from_secs(600), "a task is ready or every task is issued", || {
            if issued_ids.lock().unwrap().len() >= TASK_COUNT {
                return true;
            }
            let response = team.server.call_api(&token, "POST /v1/plan/next", request.clone());
            assert_eq!(response.status, 200, "{response:?}");
            if response.body["issued"]["id"].is_string() {
                claim = Some(response.body);
            }
            claim.is_some()
        });
        claim
    };
    let run_worker = |worker_index: usize| {
        while let Some(claim) = claim_next_task(worker_index) {
            let id = expect_string(&claim["issued"]["id"]);
            assert!(issued_ids.lock().unwrap().insert(id.clone()), "task {id} was issued twice");
            for dependency in claim["issued"]["deps"].as_array().unwrap() {
                let is_finishing = finishing_ids.lock().unwrap().contains(&expect_string(dependency));
                assert!(is_finishing, "task {id} was issued before its dependency {dependency} finished");
            }
            finishing_ids.lock().unwrap().insert(id.clone());
            let update = json!({ "status": "done", "evidence": ["ok"] });
            let response = team.server.call_api(
                &expect_string(&claim["token"]),
                &format!("POST /v1/plan/tasks/{id}/status"),
                update,
            );
            assert_eq!(response.status, 200, "{response:?}");
        }
    };
    std::thread::scope(|scope| {
        for worker_index in 0..64 {
            scope.spawn(move || run_worker(worker_index));
        }
    });
    assert_eq!(team.run_cli_json("plan ready")["reason"], "every task is done or canceled");
}

#[test]
fn plan_set_updates_only_the_given_fields() {
    let team = TestServer::default();
    team.run_cli("plan add shop Shop");
    team.run_cli("plan add cart-totals Totals --module shop --scope lib --acceptance Adds");
    assert!(team.build_cli("plan show cart").expect_error(1, "no_node").stderr.contains("cart-totals?"));
    team.run_cli("plan set cart-totals --scope src --verify true");
    let task = team.run_cli_json("plan show cart-totals");
    assert_eq!(task["scope"][0], "src");
    assert_eq!(task["verify"][0], "true");
    assert_eq!(task["acceptance"][0], "Adds");
}
