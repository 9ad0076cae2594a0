//! The `connect` command, the host checks of `doctor`, and on-demand server startup.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use insta::assert_json_snapshot;
use serde_json::{Value, json};

use crate::agents::{list_events, run_hook, start_team_with_plan};
use crate::support::{CommandOutput, TestEnvironment, TestServer, assert_contains, read_file, write_file};

const HOSTS: [&str; 7] = ["claude", "codex", "gemini", "cursor", "opencode", "dsh", "openclaw"];

/// Returns the mode and content of each entry below `directory`. It does not descend into `.teamplane` or `.git`.
fn read_directory_tree(directory: &Path) -> BTreeMap<PathBuf, String> {
    let mut entries = BTreeMap::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.ends_with(".teamplane") && !path.ends_with(".git") {
            entries.extend(read_directory_tree(&path));
        }
        let mode = path.symlink_metadata().unwrap().permissions().mode();
        entries.insert(path.clone(), format!("{mode:o} {}", fs::read_to_string(path).unwrap_or_default()));
    }
    entries
}

#[test]
fn connect_is_idempotent_and_remove_restores_original_files() {
    let team = TestServer::default();
    let lint_hook_settings = r#"{"hooks":{"PreToolUse":[{"hooks":[{"type":"command","command":"./lint"}]}]}}"#;
    write_file(&team.home.join("dotfiles/claude.json"), lint_hook_settings);
    fs::create_dir(team.home.join(".claude")).unwrap();
    symlink("../dotfiles/claude.json", team.home.join(".claude/settings.json")).unwrap();
    write_file(&team.home.join(".codex/config.toml"), "# mine\r\nmodel = 'm'");
    write_file(&team.home.join(".gemini/settings.json"), "\u{feff}{\n  // mine\n  \"ui\": {}\n}\n");
    write_file(&team.home.join(".openclaw/openclaw.json"), "{ plugins: { load: { paths: ['/mine'], }, }, }");
    let before = read_directory_tree(team.root.path());

    for host in HOSTS {
        assert_contains(team.run_cli(&format!("connect {host} --dry-run")).stdout, "  + ");
        assert_eq!(read_directory_tree(team.root.path()), before, "{host}");

        team.run_cli(&format!("connect {host}"));
        let connected = read_directory_tree(team.root.path());
        assert_ne!(connected, before, "{host}");
        assert!(connected.values().all(|content| !content.contains("tp_")), "{host} settings contain a token");
        assert_contains(&connected[&team.home.join("dotfiles/claude.json")], "./lint");
        assert_eq!(team.run_cli_json(&format!("connect {host}"))["changes"], json!([]));

        team.run_cli(&format!("connect {host} --remove"));
        assert_eq!(read_directory_tree(team.root.path()), before, "{host}");
    }
    assert_eq!(list_events(&team, "principal.created").len(), 8);
    assert_eq!(list_events(&team, "principal.disabled").len(), 7);
}

#[test]
fn remove_preserves_later_user_edits() {
    let team = start_team_with_plan();
    let file = team.home.join(".claude.json");
    write_file(&file, &read_file(&file).replacen('{', r#"{"theme": "dark","#, 1));
    team.run_cli("connect claude --remove");
    assert_eq!(read_file(file).parse::<Value>().unwrap(), json!({ "theme": "dark" }));
    assert_eq!(team.run_cli_json("connect claude")["changes"].as_array().unwrap().len(), 2);
}

#[test]
fn invalid_settings_file_aborts_connect_without_changes() {
    let team = TestServer::default();
    write_file(&team.home.join(".claude.json"), "{ \"a\": ");
    let before = read_directory_tree(&team.home);
    assert_contains(team.build_cli("connect claude").expect_error(1, "invalid_settings").stderr, ".claude.json");
    assert_eq!(read_directory_tree(&team.home), before);
    team.build_cli("connect emacs").expect_exit_code(2);
}

#[test]
fn shell_of_connected_host_authenticates_as_its_agent() {
    let team = start_team_with_plan();
    let get_display_name = |host_variable: &str| {
        let mut identity = team.build_cli("whoami").with_token(&team.token).with_env(host_variable, "1").expect_json();
        identity["principal"]["display"].take()
    };
    assert_eq!(get_display_name("CLAUDECODE"), "alice's Claude Code");
    assert_eq!(get_display_name("GEMINI_CLI"), "alice");
}

#[test]
fn doctor_verifies_guard_and_reports_remaining_steps() {
    let team = start_team_with_plan();
    assert_contains(team.run_cli("connect codex").stdout, "/hooks");
    let report = team.build_cli("doctor").expect_exit_code(1).stdout;
    assert_contains(&report, "ok    claude      the guard fires");
    assert_contains(&report, "FAIL  codex       Codex will skip the guard");
    assert_eq!(list_events(&team, "decision.denied"), [Value::Null; 0]);

    write_file(&team.home.join(".claude/settings.json"), "{}");
    assert_contains(team.build_cli("doctor").expect_exit_code(1).stdout, "run `teamplane connect claude`");
}

#[test]
fn prints_dsh_config_outside_workspace() {
    let config = TestEnvironment::default().run_cli("dsh print-config").stdout;
    for expected in [
        "id: mcp-teamplane\n",
        "command: teamplane\n",
        "TEAMPLANE_TOKEN: !!js",
        "#       url: http://127.0.0.1:7317/mcp",
    ] {
        assert_contains(&config, expected);
    }
}

#[test]
fn starts_server_on_demand_from_linked_worktree() {
    let environment = TestEnvironment::default();
    environment.init_team();
    assert_json_snapshot!(environment.run_cli_json("status"), @r#"
    {
      "running": false
    }
    "#);
    environment.run_cli("connect claude");
    assert_json_snapshot!(environment.run_cli_json("stop"), @r#"
    {
      "stopped": true
    }
    "#);
    assert_json_snapshot!(environment.run_cli_json("stop"), @r#"
    {
      "stopped": false
    }
    "#);

    environment.run_git("worktree add -q ../fix");
    let worktree = environment.repo.join("../fix");
    let payload = json!({ "cwd": worktree, "tool_name": "Write", "tool_input": { "file_path": "README.md" } });
    assert_eq!(run_hook(environment.build_cli("guard --host claude"), &payload), Value::Null);
    assert_eq!(environment.run_cli_json("status")["workers"][0]["guarded"], true);
}

#[test]
fn concurrent_commands_start_one_server_that_serve_replaces() {
    let environment = TestEnvironment::default();
    environment.init_team();
    let processes: Vec<_> = (0..6).map(|_| environment.build_cli("whoami").spawn_process()).collect();
    for output in processes.into_iter().map(CommandOutput::from_child) {
        assert_eq!(output.exit_code, 0, "{}", output.stderr);
    }
    let server = environment.start_server();
    assert_eq!(environment.run_cli_json("status")["pid"], server.process.id());
}

#[test]
fn reports_startup_failure_and_skips_autostart_for_explicit_url() {
    let environment = TestEnvironment::default();
    let occupying_listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = occupying_listener.local_addr().unwrap();
    environment.run_cli(&format!("init --port {}", address.port()));
    assert_contains(environment.build_cli("whoami").expect_error(1, "start_failed").stderr, "cannot listen");

    let mut team = TestServer::default();
    team.server.kill_process();
    team.build_cli("whoami").with_env("TEAMPLANE_URL", &team.server.url).expect_error(1, "http_error");
    assert_eq!(team.run_cli_json("status")["running"], false);
}
