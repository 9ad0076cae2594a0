//! Team initialization, invitations, and workspace discovery.

use std::net::TcpListener;

use serde_json::json;

use crate::support::{TestEnvironment, TestServer, expect_string, write_file};

#[test]
fn init_signs_in_owner_and_leaves_git_status_clean() {
    let team = TestServer::default();
    assert_eq!(team.run_cli_json("whoami")["principal"]["display"], "alice");
    assert_eq!(team.run_git("status --porcelain").stdout, "");
    team.build_cli("init").expect_error(1, "already_initialized");

    team.run_git("clean -fdx");
    assert_eq!(team.run_cli_json("project list")[0]["name"], "shop");
    for row in team.build_cli("doctor").capture_output().stdout.lines().take(6) {
        assert!(row.starts_with("ok"), "{row}");
    }
}

#[test]
fn forced_init_preserves_keys_in_shared_key_directory() {
    let environment = TestEnvironment::default();
    let keys_directory = environment.home.join("keys");
    environment.build_cli("init --port 0").with_env("TEAMPLANE_KEYS_DIR", &keys_directory).expect_success();
    let first_key = std::fs::read(keys_directory.join("root.key")).unwrap();
    let first_team_directory = environment.get_team_directory();

    environment.build_cli("init --force --port 0").with_env("TEAMPLANE_KEYS_DIR", &keys_directory).expect_success();
    assert_eq!(std::fs::read(keys_directory.join("root.key")).unwrap(), first_key);
    assert!(first_team_directory.join("teamplane.db").exists());
    assert_ne!(first_team_directory, environment.get_team_directory());
    environment.run_cli("audit verify");
}

#[test]
fn linked_worktree_shares_project_but_repository_with_same_name_does_not() {
    let team = TestServer::default();
    team.run_git("worktree add -q ../fix-cart");
    let subdirectory = team.repo.join("../fix-cart/src");
    std::fs::create_dir(&subdirectory).unwrap();
    team.run_cli("lease acquire --key file:a.rs");
    assert_eq!(team.build_cli("lease list").with_directory(&subdirectory).expect_json()[0]["key"], "file:a.rs");

    team.run_git("init -q vendor/shop");
    team.build_cli("lease list").with_directory(team.repo.join("vendor/shop")).expect_error(1, "not_initialized");
}

#[test]
fn invitation_code_is_single_use() {
    let team = TestServer::default();
    let laptop = TestEnvironment::default();
    let command = expect_string(&team.run_cli_json("invite bob")["command"]);
    let join = command.strip_prefix("teamplane ").unwrap();
    laptop.run_cli(join);
    let identity = laptop.run_cli_json("whoami");
    assert_eq!(identity["principal"]["kind"], "user");
    assert_eq!(identity["roles"], json!(["maintainer"]));
    laptop.run_cli("policy show");
    TestEnvironment::default().build_cli(join).expect_error(1, "invalid_code");
    team.build_cli("invite bob").expect_error(3, "name_taken");
}

#[test]
fn rejects_world_readable_join_file() {
    let environment = TestEnvironment::default();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let join = json!({ "version": 1, "server": format!("http://{}", listener.local_addr().unwrap()) });
    write_file(&environment.repo.join(".teamplane/join.json"), &join.to_string());
    environment.build_command("chmod", "644 .teamplane/join.json").expect_success();
    environment.build_cli("whoami").with_token("tp_secret").expect_error(1, "invalid_workspace");
}

#[test]
fn rejects_second_server_on_same_database() {
    let team = TestServer::default();
    team.build_cli("serve").expect_error(1, "database_in_use");
    team.run_cli("whoami");
}

#[test]
fn rejects_git_tracked_join_file_with_private_mode() {
    let team = TestServer::default();
    let clone = TestEnvironment::default();
    let join = json!({ "version": 1, "server": team.server.url });
    clone.run_shell(&clone.repo, &format!("umask 077; mkdir .teamplane; echo '{join}' > .teamplane/join.json"));
    clone.build_cli("whoami").with_token(&team.token).expect_success();
    clone.run_git("add .teamplane");
    clone.build_cli("whoami").with_token(&team.token).expect_error(1, "invalid_workspace");
}

#[test]
fn applying_policy_to_another_project_leaves_local_copy_unchanged() {
    let team = TestServer::default();
    team.run_shell(&team.home, "echo '{\"version\":1,\"default\":\"allow\",\"rules\":[]}' > open.json");
    assert_eq!(team.server.call_api(&team.token, "POST /v1/projects", json!({ "name": "blog" })).status, 201);
    let read_local_policy = || team.run_shell(&team.repo, "cat .teamplane/policy.json");
    let before = read_local_policy();
    team.run_cli("policy apply --project blog --file ../home/open.json");
    assert_eq!(read_local_policy(), before);
    team.run_cli("policy apply --file ../home/open.json");
    assert_ne!(read_local_policy(), before);
}
