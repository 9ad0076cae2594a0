//! The write guard, invoked as a host's hook invokes it.

use std::net::TcpListener;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::agents::{ALLOWED, AgentSession, call_as_owner, list_events, run_hook, start_team_with_plan};
use crate::support::{
    BINARY, TestEnvironment, TestServer, assert_contains, collect_strings, expect_string, write_file,
};

fn list_live_lease_keys(team: &TestServer) -> Vec<String> {
    let response = call_as_owner(team, "GET /v1/leases?live=true", Value::Null);
    collect_strings(&response["leases"], "key")
}

fn add_rule(team: &TestServer, effect: &str, resource: &str) {
    let mut policy = call_as_owner(team, "GET /v1/policy", Value::Null);
    let rule = json!({
        "id": format!("{effect}-rule"),
        "effect": effect,
        "principals": ["role:agent"],
        "actions": ["fs.write"],
        "resources": [resource],
    });
    policy["rules"].as_array_mut().unwrap().push(rule);
    call_as_owner(team, "PUT /v1/policy", policy);
}

fn approve_pending_request(team: &TestServer) {
    let pending = call_as_owner(team, "GET /v1/approvals?pending=true", Value::Null);
    assert_eq!(pending["approvals"].as_array().unwrap().len(), 1, "{pending}");
    team.run_cli(&format!("approve {}", expect_string(&pending["approvals"][0]["id"])));
}

#[test]
fn write_in_scope_acquires_lease_and_conflict_names_holder() {
    let team = start_team_with_plan();
    let api = AgentSession::new(&team, "a").claim_task("api");
    let ui = AgentSession::new(&team, "b").claim_task("ui");
    assert_contains(team.run_cli("status").stdout, "unguarded");

    assert_eq!(api.check_write("src/api/types.rs"), ALLOWED);
    assert_eq!(api.check_write("src/api/types.rs"), ALLOWED);
    assert_eq!(list_live_lease_keys(&team), ["file:src/api/types.rs"]);
    for path in ["src/api/types.rs", "./src//api/x/../types.rs"] {
        assert_contains(ui.check_write(path), "is leased to alice's Claude Code for \"Build the api\"");
    }
    assert_eq!(list_events(&team, "lease.denied").len(), 1);
    assert!(!team.run_cli("status").stdout.contains("unguarded"));
}

#[test]
fn write_outside_scope_requests_scope_extension() {
    let team = start_team_with_plan();
    let api = AgentSession::new(&team, "a").claim_task("api");
    for _ in 0..2 {
        assert_contains(api.check_write("docs/api.md"), "docs/api.md is outside the scope of api (src/api)");
    }
    assert_eq!(list_events(&team, "decision.denied")[0]["data"]["resource"], "file:docs/api.md");
    approve_pending_request(&team);
    assert_eq!(api.check_write("docs/api.md"), ALLOWED);
}

#[test]
fn patch_acquires_leases_atomically() {
    let team = start_team_with_plan();
    let api = AgentSession::new(&team, "a").claim_task("api");
    let ui = AgentSession::new(&team, "b").claim_task("ui");
    assert_eq!(api.check_write("src/api/types.rs"), ALLOWED);
    let check_patch = |extra_hunks: &str| {
        let patch = format!("*** Begin Patch\n*** Add File: src/ui/a.rs\n+x\n{extra_hunks}*** End Patch\n");
        ui.check_tool_call("apply_patch", json!({ "command": patch }))
    };

    assert_contains(check_patch("*** Delete File: src/api/types.rs\n"), "file:src/api/types.rs is leased");
    assert_contains(check_patch("*** Update File: README.md\n*** Move to: src/ui/README.md\n"), "README.md is outside");
    assert_eq!(list_live_lease_keys(&team), ["file:src/api/types.rs"]);
    assert_eq!(check_patch("*** Add File: src/ui/b.rs\n+y\n"), ALLOWED);
    assert_eq!(list_live_lease_keys(&team).len(), 3);
}

#[test]
fn resolves_symlinks_and_denies_other_checkouts_and_protected_paths() {
    let team = start_team_with_plan();
    let api = AgentSession::new(&team, "a").claim_task("api");
    symlink("../../README.md", team.repo.join("src/api/link")).unwrap();
    team.run_git("worktree add -q ../linked");
    team.run_git("worktree add -q build/nested");

    assert_contains(api.check_write("src/api/link"), "README.md is outside the scope");
    assert_eq!(api.check_shell_command("rm src/api/link"), ALLOWED);
    for path in ["../linked/src/api/a.rs", "build/nested/src/api/a.rs"] {
        assert_contains(api.check_write(path), "other_checkout");
    }
    for path in
        [".teamplane/config.json", ".git/hooks/pre-commit", "../home/.teamplane/x", "../home/.claude/settings.json"]
    {
        assert_contains(api.check_write(path), "protected_path");
    }
    assert_contains(api.check_shell_command("cat ~/.teamplane/credentials/x/person"), "protected_path");
    assert_contains(api.check_shell_command("teamplane --json approve apr_1"), "person_required");
    assert_contains(api.check_shell_command("teamplane --project shop backup /tmp/all"), "person_required");
    assert!(list_events(&team, "decision.denied").iter().any(|event| event.to_string().contains("pre-commit")));

    // The home directory can itself be a git checkout.
    team.build_command("git", "init -q").with_directory(&team.home).expect_success();
    for path in ["../scratch.txt", "../home/.claude/plans/idea.md"] {
        assert_eq!(api.check_write(path), ALLOWED, "{path}");
    }
}

#[test]
fn ignored_files_skip_scope_and_lease_checks_but_not_policy() {
    let team = start_team_with_plan();
    write_file(&team.repo.join("kept.log"), "");
    team.run_git("add -f kept.log");
    add_rule(&team, "deny", "file:build/secrets/**");
    let api = AgentSession::new(&team, "a").claim_task("api");

    assert_eq!(api.check_write("build/out.js"), ALLOWED);
    assert_eq!(api.check_shell_command("make > make.log 2>&1; rm -rf build"), ALLOWED);
    assert_eq!(list_live_lease_keys(&team), [""; 0]);
    assert_contains(api.check_write("build/secrets/key"), "deny-rule");
    for path in ["kept.log", ".claude/settings.local.json"] {
        assert_contains(api.check_write(path), "out_of_scope");
    }
}

#[test]
fn ask_rule_allows_one_write_after_approval() {
    let team = start_team_with_plan();
    add_rule(&team, "ask", "file:src/api/billing.rs");
    let api = AgentSession::new(&team, "a").claim_task("api");

    assert_contains(api.check_write("src/api/billing.rs"), "a person has been asked");
    approve_pending_request(&team);
    assert_eq!(api.check_write("src/api/billing.rs"), ALLOWED);
    assert_contains(api.check_write("src/api/billing.rs"), "approval_required");
}

#[test]
fn enforces_scope_on_shell_commands_and_notebook_edits() {
    let team = start_team_with_plan();
    let api = AgentSession::new(&team, "a").claim_task("api");
    for command in
        ["echo x | tee README.md", "sed -i s/a/b/ README.md", "cd src && rm -r ../src", "mv src/api/types.rs ."]
    {
        assert_contains(api.check_shell_command(command), "out_of_scope");
    }
    assert_contains(
        api.check_tool_call("NotebookEdit", json!({ "notebook_path": team.repo.join("a.ipynb") })),
        "out_of_scope",
    );
    for command in ["cargo test 2>&1", "sed -i s/a/b/ src/api/types.rs", "rm -r src/api", "rm -rf ../scratch"] {
        assert_eq!(api.check_shell_command(command), ALLOWED, "{command}");
    }
    assert_eq!(list_live_lease_keys(&team), ["dir:src/api"]);
}

#[test]
fn paused_plan_logs_out_of_scope_writes_and_still_enforces_leases() {
    let team = start_team_with_plan();
    let api = AgentSession::new(&team, "a").claim_task("api");
    let ui = AgentSession::new(&team, "b").claim_task("ui");
    assert_eq!(ui.check_write("src/ui/a.rs"), ALLOWED);
    call_as_owner(&team, "POST /v1/plan/pause", json!({}));

    assert_eq!(api.check_write("README.md"), ALLOWED);
    assert_eq!(list_events(&team, "guard.alert")[0]["data"]["path"], "README.md");
    assert_contains(api.check_write("src/ui/a.rs"), "lease_conflict");
}

#[test]
fn unclaimed_writes_require_connected_agent_and_never_use_user_token() {
    let team = start_team_with_plan();
    let payload = json!({ "cwd": team.repo, "tool_name": "Write", "tool_input": { "file_path": "README.md" } });
    let run_guard = |host: &str, token: &str| {
        run_hook(team.build_cli(&format!("guard --host {host}")).with_token(token), &payload).to_string()
    };
    let bob = team.add_user("bob", "owner");
    let robot = team.add_user("robot", "agent");

    assert_contains(run_guard("claude", &robot), "no_claim");
    assert_contains(run_guard("codex", &team.token), "not_connected");
    assert_eq!(run_guard("claude", &team.token), "null");
    assert_eq!(run_guard("claude", &bob), "null");
    let workers = team.run_cli_json("status")["workers"].take();
    assert_eq!(workers[0]["display"], "alice's Claude Code");
    assert_eq!(workers.get(1), None);
    let rejection =
        team.server.call_api(&team.token, "POST /v1/guard/check", json!({ "checkout": "/", "writes": [] })).body;
    assert_eq!(rejection["error"]["code"], "agent_required");
}

#[test]
fn denies_write_after_claim_is_released() {
    let team = start_team_with_plan();
    let api = AgentSession::new(&team, "a").claim_task("api");
    call_as_owner(&team, "POST /v1/plan/tasks/api/release", json!({}));
    assert_contains(api.check_write("src/api/a.rs"), "your claim on api has ended");
}

#[test]
fn denies_writes_in_each_host_format_when_server_is_down() {
    let mut team = start_team_with_plan();
    team.server.kill_process();
    let run_guard = |host: &str, tool: &str| {
        let guard = team
            .build_cli(&format!("guard --host {host}"))
            .with_env("TEAMPLANE_URL", &team.server.url)
            .with_token("tp_task_x");
        run_hook(guard, &json!({ "cwd": team.repo, "tool_name": tool, "tool_input": { "file_path": "README.md" } }))
    };
    for (host, decision_pointer, expected_decision, reason_pointer) in [
        (
            "claude",
            "/hookSpecificOutput/permissionDecision",
            json!("deny"),
            "/hookSpecificOutput/permissionDecisionReason",
        ),
        (
            "codex",
            "/hookSpecificOutput/permissionDecision",
            json!("deny"),
            "/hookSpecificOutput/permissionDecisionReason",
        ),
        ("gemini", "/decision", json!("deny"), "/reason"),
        ("cursor", "/permission", json!("deny"), "/agent_message"),
        ("opencode", "/decision", json!("deny"), "/reason"),
        ("dsh", "/kind", json!("deny"), "/reason"),
        ("openclaw", "/block", json!(true), "/blockReason"),
    ] {
        let response = run_guard(host, "write");
        assert_eq!(response.pointer(decision_pointer), Some(&expected_decision), "{host}");
        assert_contains(expect_string(response.pointer(reason_pointer).unwrap()), "no answer from");
        let expected_for_read = if host == "cursor" { json!({ "permission": "allow" }) } else { Value::Null };
        assert_eq!(run_guard(host, "read"), expected_for_read, "{host}");
    }
}

#[test]
fn denies_write_when_server_does_not_respond() {
    let environment = TestEnvironment::default();
    let unresponsive_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", unresponsive_listener.local_addr().unwrap());
    let guard = environment.build_cli("guard --host gemini").with_env("TEAMPLANE_URL", url).with_token("tp_task_x");
    let response = run_hook(
        guard,
        &json!({ "cwd": environment.repo, "tool_name": "write_file", "tool_input": { "file_path": "a" } }),
    );
    assert_contains(expect_string(&response["reason"]), "no_decision");
}

#[test]
fn ignores_calls_outside_project_and_denies_unparsable_input_inside() {
    let team = start_team_with_plan();
    let api = AgentSession::new(&team, "a").claim_task("api");
    let build_payload_from_home =
        |path| json!({ "cwd": team.home, "tool_name": "Write", "tool_input": { "file_path": path } });
    assert_eq!(run_hook(api.build_host_cli("guard"), &build_payload_from_home("a.txt")), Value::Null);
    assert_eq!(
        run_hook(api.build_host_cli("guard"), &json!({ "cwd": team.home, "hook_event_name": "SessionStart" })),
        Value::Null
    );
    assert_eq!(api.build_host_cli("guard").with_directory(&team.home).run_with_input("{").stdout, "");
    assert_contains(
        run_hook(api.build_host_cli("guard"), &build_payload_from_home("../shop/README.md")).to_string(),
        "out_of_scope",
    );

    assert_contains(api.build_host_cli("guard").run_with_input("{").stdout, "unreadable_call");
    std::fs::write(team.repo.join(".teamplane/config.json"), "{").unwrap();
    assert_contains(api.check_write("src/api/a.rs"), "invalid_workspace");
}

#[test]
fn guard_off_requires_terminal_and_is_logged_later() {
    let team = start_team_with_plan();
    let api = AgentSession::new(&team, "a").claim_task("api");
    team.build_cli("guard off").expect_error(1, "person_required");
    let pty_arguments =
        format!("-c 'import pty, sys; pty.spawn(sys.argv[1:])' {BINARY} guard off --for 1h --reason outage");
    assert_contains(team.build_command("python3", &pty_arguments).expect_success().stdout, "The guard is off");

    assert_eq!(api.check_write("README.md"), ALLOWED);
    assert_contains(api.check_write("../home/.teamplane/guard/x"), "protected_path");
    team.run_cli("guard on");
    assert_contains(api.check_write("README.md"), "out_of_scope");
    assert_eq!(api.check_write("src/api/a.rs"), ALLOWED);
    let logged_events = list_events(&team, "guard.switched_off");
    assert_eq!(logged_events.len(), 1);
    assert_eq!(logged_events[0]["data"]["reason"], "outage");
}

#[test]
fn injects_file_note_once_and_again_after_compaction() {
    let team = start_team_with_plan();
    let api = AgentSession::new(&team, "a").claim_task("api");
    let note =
        json!({ "topic": "orders", "text": "Never rename Order", "provenance": { "files": ["src/api/types.rs"] } });
    call_as_owner(&team, "POST /v1/memory", note);
    let get_injected_context =
        |tool| api.run_pre_tool_hook(tool, json!({ "file_path": "src/api/types.rs" }))["additionalContext"].to_string();

    assert_contains(get_injected_context("Read"), "Never rename Order");
    assert_eq!(get_injected_context("Write"), "null");
    let compaction_payload = json!({ "hook_event_name": "SessionStart", "source": "compact", "cwd": team.repo });
    assert_contains(
        expect_string(
            &run_hook(api.build_host_cli("guard"), &compaction_payload)["hookSpecificOutput"]["additionalContext"],
        ),
        "Build the api",
    );
    assert_contains(get_injected_context("Write"), "Never rename Order");
}

#[test]
fn cursor_receives_context_on_first_tool_call_after_compaction() {
    let team = start_team_with_plan();
    team.run_cli("connect cursor");
    let has_context = |event: &str| {
        let payload = json!({ "hook_event_name": event, "workspace_roots": [team.repo], "tool_name": "Shell" });
        run_hook(team.build_cli("guard --host cursor").with_directory(&team.home), &payload)["additional_context"]
            .is_string()
    };
    let hook_events = ["sessionStart", "postToolUse", "preCompact", "postToolUse", "postToolUse"];
    assert_eq!(hook_events.map(has_context), [true, false, false, true, false]);
}

#[test]
fn worktree_task_may_write_only_in_its_worktree() {
    let team = start_team_with_plan();
    let api = AgentSession::new(&team, "a");
    let own_worktree = expect_string(
        &api.start_mcp().call_expect_ok("plan_next", json!({ "task": "api", "worktree": true }))["worktree"],
    );
    let other_worktree = expect_string(
        &call_as_owner(&team, "POST /v1/plan/next", json!({ "task": "ui", "worktree": true }))["worktree"],
    );

    assert_eq!(api.check_write(&format!("{own_worktree}/src/api/a.rs")), ALLOWED);
    for path in ["src/api/a.rs", &format!("{other_worktree}/src/api/a.rs")] {
        assert_contains(api.check_write(path), "other_checkout");
    }

    let send_hook_event = |session: &str, cwd: &str, event: &str| {
        let input = json!({ "file_path": "src/ui/a.rs" });
        let payload = json!({
            "session_id": session,
            "cwd": cwd,
            "hook_event_name": event,
            "tool_name": "Write",
            "tool_input": input,
        });
        run_hook(api.build_host_cli("guard"), &payload).to_string()
    };
    let repo = team.repo.to_str().unwrap();
    send_hook_event("started in the repository", repo, "SessionStart");
    assert_contains(send_hook_event("started in the repository", &other_worktree, "PreToolUse"), "other_checkout");
    assert_contains(send_hook_event("started in the worktree", &other_worktree, "SessionStart"), "Build the ui");
    assert_eq!(send_hook_event("started in the worktree", &other_worktree, "PreToolUse"), "null");
    assert_contains(send_hook_event("started in the worktree", repo, "PreToolUse"), "other_checkout");

    team.run_cli("stop");
    assert_eq!(send_hook_event("started in the worktree", &other_worktree, "PreToolUse"), "null");
    std::fs::remove_dir_all(format!("{other_worktree}/.teamplane")).unwrap();
    assert_contains(send_hook_event("new", &other_worktree, "PreToolUse"), "invalid_workspace");
}

#[test]
fn closing_task_cancels_its_scope_extension_request() {
    let team = start_team_with_plan();
    assert_contains(AgentSession::new(&team, "a").claim_task("api").check_write("README.md"), "out_of_scope");
    let count_pending_approvals = || team.run_cli_json("approval list").as_array().unwrap().len();
    assert_eq!(count_pending_approvals(), 1);
    team.run_cli("task close api");
    assert_eq!(count_pending_approvals(), 0);
}
