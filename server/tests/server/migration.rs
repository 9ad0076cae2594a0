//! Compatibility with scripts and files written for the tools that Teamplane replaces.

use std::os::unix::fs::PermissionsExt;

use insta::assert_json_snapshot;
use serde_json::{Value, json};

use crate::agents::{ALLOWED, AgentSession, run_hook, start_team_with_plan};
use crate::support::{BINARY, TestEnvironment, TestServer, assert_contains, read_file, write_file};

#[test]
fn scripted_commands_print_json_to_pipe_and_text_to_terminal() {
    let team = TestServer::default();
    team.add_user("robot", "agent");
    let task = team.run_cli("task create --title Cart").get_labeled_value("Created task");
    let run_piped = |command: &str| team.run_cli(command).stdout.parse::<Value>().unwrap();

    assert_eq!(run_piped(&format!("task show {task}"))["title"], "Cart");
    assert_eq!(run_piped("memory conflicts")["conflicts"], json!([]));
    assert_json_snapshot!(run_piped("user disable robot"), @r#"
    {
      "ok": true
    }
    "#);
    let pty_arguments = format!("-c 'import pty, sys; pty.spawn(sys.argv[1:])' {BINARY} task show {task}");
    assert_contains(team.build_command("python3", &pty_arguments).expect_success().stdout, "Status: open");
}

#[test]
fn legacy_workspace_gets_migration_hint_and_keeps_its_log() {
    let environment = TestEnvironment::default();
    let config = environment.repo.join(".teamplane/config.json");
    let log = environment.repo.join(".teamplane/events.jsonl");
    write_file(&config, &json!({ "version": 1, "name": "acme", "host": "127.0.0.1", "port": 0 }).to_string());
    std::fs::set_permissions(&config, PermissionsExt::from_mode(0o600)).unwrap();
    write_file(&log, "{\"seq\":1}\n");

    assert_contains(
        environment.build_cli("task list").expect_error(1, "invalid_workspace").stderr,
        "teamplane init --force",
    );
    environment.run_cli("init --force --port 0");
    environment.run_cli("task list");
    assert_eq!(read_file(log), "{\"seq\":1}\n");
}

#[test]
fn denies_commands_listed_in_checkout_guard_config() {
    let team = start_team_with_plan();
    let api = AgentSession::new(&team, "a").claim_task("api");
    let guard_config = team.repo.join(".teamplane/guard.json");
    assert_eq!(api.check_shell_command("npm publish"), ALLOWED);

    write_file(&guard_config, "\u{feff}{\"denyCommands\": [\"\", \"npm publish\"]}\r\n");
    assert_contains(api.check_shell_command("cd web && npm publish --tag next"), "command_denied");
    assert_eq!(api.check_shell_command("npm test"), ALLOWED);
    assert_eq!(api.check_write("src/api/a.rs"), ALLOWED);

    write_file(&guard_config, "{\"denyCommand\": [\"npm publish\"]}");
    assert_contains(api.check_shell_command("npm publish"), "unknown field `denyCommand`");
    assert_eq!(api.check_tool_call("Read", json!({ "file_path": "README.md" })), ALLOWED);
}

#[test]
fn strict_guard_allows_writes_only_under_claim() {
    let team = start_team_with_plan();
    let session = AgentSession::new(&team, "a");
    let build_payload_from_home =
        |tool| json!({ "cwd": team.home, "tool_name": tool, "tool_input": { "file_path": "a.txt" } });
    let run_strict_guard = |tool| {
        run_hook(session.build_host_cli("guard").with_env("TEAMPLANE_GUARD", "strict"), &build_payload_from_home(tool))
    };
    assert_contains(run_strict_guard("Write").to_string(), "no_claim");
    assert_eq!(run_strict_guard("Read"), Value::Null);

    write_file(&team.repo.join(".teamplane/guard.json"), "{\"strict\": true}");
    assert_contains(session.check_write("src/api/a.rs"), "no_claim");
    assert_eq!(session.claim_task("api").check_write("src/api/a.rs"), ALLOWED);
}

#[test]
fn agent_adds_section_to_its_own_profile() {
    let team = start_team_with_plan();
    let mut mcp = AgentSession::new(&team, "a").claim_task("api").start_mcp();
    mcp.call_expect_ok(
        "teambrain-state",
        json!({ "action": "upsert_section", "section": "Habits", "items": ["Tests first"] }),
    );
    assert_contains(mcp.call_expect_ok("tp_context", json!({}))["text"].to_string(), "Tests first");
}

#[test]
fn plan_export_preserves_unimported_history() {
    let team = start_team_with_plan();
    let export_directory = team.repo.join(".plan-board");
    let history = "{\"ts\":\"2026-11-03T04:42:36.645Z\",\"seq\":1,\"kind\":\"human_edit\",\"actor\":\"human:panel\"}\n";
    team.run_cli("plan export");
    team.run_cli("plan export");
    assert!(!export_directory.join("events.earlier.jsonl").exists());

    write_file(&export_directory.join("events.jsonl"), history);
    team.run_cli("plan export");
    assert_eq!(read_file(export_directory.join("events.earlier.jsonl")), history);
}
