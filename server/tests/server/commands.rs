//! General CLI behavior: exit codes, users, projects, policy, approvals, audit verification and recovery.

use std::io::{BufRead, BufReader};

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{
    CommandOutput, TestEnvironment, TestServer, assert_contains, collect_strings, expect_string, read_file, write_file,
};

const FORCED_PUSH: &str = "--action git.push --resource branch:main --field request.force=true";

struct MandatedAgent {
    token: String,
    signed_mandate: String,
}

/// Adds the agent `carol`, and issues it a mandate on `src`.
fn add_mandated_agent(team: &TestServer) -> MandatedAgent {
    let token = team.add_user("carol", "agent");
    let task = expect_string(&team.run_cli_json("task create --title Work")["id"]);
    let output = team.run_cli(&format!("mandate issue --subject carol --task {task} --paths src --ttl 1.5h"));
    MandatedAgent { token, signed_mandate: output.get_labeled_value("Token:") }
}

#[test]
fn exit_codes_distinguish_usage_errors_conflicts_and_failures() {
    let team = TestServer::default();
    for arguments in [
        "nonsense",
        "lease nonsense",
        "lease acquire --key file:a --tll 1m",
        "join",
        "mandate verify",
        "audit verify --checkpoint none",
    ] {
        team.build_cli(arguments).expect_exit_code(2);
    }
    team.run_cli("lease acquire --key file:a --help");
    team.build_cli("lease acquire --key file:a --ttl soon").expect_error(1, "invalid_duration");
    team.run_cli(&format!("lease acquire --key file:{}/a", team.repo.display()));
    assert!(team.build_cli("lease acquire --key file:a").expect_error(3, "lease_conflict").stderr.contains("hint:"));
    team.build_cli("lease list").with_token("tp_wrong").expect_error(1, "invalid_token");
    assert!(team.run_cli("version").stdout.starts_with("teamplane 0."));
    assert!(team.run_cli("").stdout.contains("Usage:"));
    assert!(team.run_cli("completions zsh").stdout.contains("mandate"));
}

#[test]
fn role_determines_principal_kind_and_user_list_strips_control_characters() {
    let team = TestServer::default();
    for flags in ["--name bob --role contributor", "--name 'ci\u{202e}' --role viewer --kind service", ""] {
        team.run_cli(&format!("user add {flags}"));
    }
    team.run_cli("user set-role --name bob --role observer --project shop");
    let users = team.run_cli_json("user");
    assert_eq!(collect_strings(&users, "kind"), ["user", "user", "service", "agent"]);
    let first_roles: Vec<_> = users.as_array().unwrap().iter().map(|user| expect_string(&user["roles"][0])).collect();
    assert_eq!(first_roles, ["owner", "viewer", "viewer", "agent"]);
    let table = team.run_cli("user list").stdout;
    assert!(table.starts_with("ID"));
    assert!(!table.contains('\u{202e}'));
    team.run_cli("user remove --name bob");
    assert!(team.run_cli("audit --user alice --limit 1").stdout.contains("principal.removed"));
}

#[test]
fn resolves_second_project_from_its_checkout() {
    let team = TestServer::default();
    team.run_git("init -q -b trunk ../blog");
    team.run_cli("project add blog --repo ../blog");
    let blog = team.repo.join("../blog");
    team.build_cli("project set shared-paths a.lock b.lock").with_directory(&blog).expect_success();
    let project = team.run_cli_json("project show --project blog");
    assert_eq!(project["baseBranch"], "trunk");
    assert_eq!(project["settings"]["sharedPaths"], json!(["a.lock", "b.lock"]));
    assert_eq!(team.run_cli_json("project show")["settings"]["sharedPaths"], json!([]));
    let outside_checkout = team
        .build_cli("lease list")
        .with_directory(&team.home)
        .with_env("TEAMPLANE_URL", &team.server.url)
        .with_token(&team.token);
    assert!(outside_checkout.expect_error(1, "project_required").stderr.contains("blog, shop"));
}

#[test]
fn lints_policy_offline_and_applies_file_with_bom_and_crlf() {
    let team = TestServer::default();
    let offline = TestEnvironment::default();
    let strict_policy = read_file(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/policies/strict.json"));
    write_file(
        &offline.repo.join("typo.json"),
        &strict_policy.replace("\"effect\": \"deny\"", "\"effect\": \"denny\""),
    );
    assert!(offline.build_cli("policy lint --file typo.json").expect_exit_code(1).stderr.starts_with("- rules["));
    offline.build_cli("policy lint").expect_error(1, "policy_missing");

    write_file(&team.repo.join("strict.json"), &format!("\u{feff}{}", strict_policy.replace('\n', "\r\n")));
    team.run_cli("policy apply --file strict.json");
    assert!(read_file(team.repo.join(".teamplane/policy.json")).contains("secrets-never"));
    assert_eq!(
        team.run_cli_json("policy explain --action fs.read --resource file:secrets/k")["ruleId"],
        "secrets-never"
    );
}

#[test]
fn approval_is_requested_awaited_and_consumed_once() {
    let team = TestServer::default();
    let carol = add_mandated_agent(&team);
    let build_agent_cli = |command: &str| {
        team.build_cli(command).with_token(&carol.token).with_env("TEAMPLANE_MANDATE", &carol.signed_mandate)
    };
    build_agent_cli(&format!("authorize {FORCED_PUSH}")).expect_exit_code(1);
    let id = expect_string(&build_agent_cli(&format!("approval request {FORCED_PUSH}")).expect_json()["id"]);
    assert_eq!(build_agent_cli("approval list").expect_json()[0]["id"], id);
    build_agent_cli(&format!("approval wait {id} --timeout 0")).expect_exit_code(1);

    let waiter = build_agent_cli(&format!("approval wait {id}")).spawn_process();
    assert!(team.run_cli(&format!("approve {id} --reason fine")).stdout.contains("\"force\":true"));
    assert_eq!(CommandOutput::from_child(waiter).exit_code, 0);
    build_agent_cli(&format!("authorize {FORCED_PUSH} --approval {id}")).expect_success();
    build_agent_cli(&format!("authorize {FORCED_PUSH} --approval {id}")).expect_exit_code(1);
    build_agent_cli(&format!("approval cancel {id}")).expect_error(3, "approval_not_pending");
}

#[test]
fn verifies_mandate_and_audit_log_with_only_the_public_key() {
    let team = TestServer::default();
    let auditor = TestEnvironment::default();
    let mandate = add_mandated_agent(&team).signed_mandate;
    team.run_cli(&format!("audit sign --out {}/checkpoint.json", auditor.repo.display()));
    team.run_cli("key rotate");
    write_file(&auditor.repo.join("team.pub"), &team.run_cli("key show").stdout.replace('\n', "\r\n"));
    let log = team.run_cli("audit export").stdout;

    let output = auditor.run_cli(&format!("mandate verify --token {mandate} --key team.pub"));
    assert!(output.stdout.contains("\"src\""));
    assert!(output.stderr.contains("Revocation was not checked"));
    auditor
        .build_cli(&format!("mandate verify --token {mandate}x --key team.pub"))
        .expect_error(1, "invalid_mandate_signature");
    let verify = "audit verify --key team.pub --checkpoint checkpoint.json";
    write_file(&auditor.repo.join("complete"), &format!("\u{feff}{}\r\n", log.replace('\n', "\r\n")));
    assert!(auditor.run_cli(&format!("{verify} --file complete")).stdout.starts_with("audit ok: "));
    write_file(&auditor.repo.join("truncated"), &log.lines().take(6).collect::<Vec<_>>().join("\n"));
    assert!(auditor.build_cli(&format!("{verify} --file truncated")).expect_exit_code(1).stdout.contains("event 7"));
    auditor.build_cli(verify).with_env("TEAMPLANE_URL", &team.server.url).with_token(&team.token).expect_success();
}

#[test]
fn audit_export_prefers_named_server_to_local_database() {
    let remote_team = TestServer::default();
    remote_team.run_cli("task create --title RemoteOnly");
    let environment = TestEnvironment::default();
    environment.init_team();
    let build_export = || environment.build_cli("audit export").with_env("TEAMPLANE_URL", &remote_team.server.url);

    assert_contains(build_export().with_token(&remote_team.token).expect_success().stdout, "RemoteOnly");
    build_export().with_token("bad").expect_error(1, "invalid_token");
    assert!(!environment.run_cli("audit export").stdout.contains("RemoteOnly"));
}

fn tamper_with_third_event(environment: &TestEnvironment) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let options =
            sqlx::sqlite::SqliteConnectOptions::new().filename(environment.get_team_directory().join("teamplane.db"));
        let pool = sqlx::SqlitePool::connect_with(options).await.unwrap();
        sqlx::query("UPDATE events SET actor = 'mallory' WHERE seq = 3").execute(&pool).await.unwrap();
        pool.close().await;
    });
}

#[test]
fn tampered_event_fails_audit_verify_and_verify_log_script() {
    let mut team = TestServer::default();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/verify-log");
    let build_script = |team: &TestServer, token: &str| {
        team.build_command(script, "").with_env("TEAMPLANE_URL", &team.server.url).with_token(token)
    };
    assert_snapshot!(build_script(&team, &team.token).expect_success().to_stdout_snapshot(), @r"
    events=5 ok=true brokenAt=null
    [EOF]
    ");
    build_script(&team, "tp_wrong").expect_exit_code(1);

    tamper_with_third_event(&team);
    assert!(build_script(&team, &team.token).expect_exit_code(1).stdout.contains("ok=false brokenAt=3"));
    team.server.kill_process();
    build_script(&team, &team.token).expect_exit_code(1);
    assert!(team.build_cli("audit verify").expect_exit_code(1).stdout.contains("event 3 was changed"));
    team.build_cli("audit sign").expect_error(1, "corrupt_event_log");
}

#[test]
fn event_tail_resumes_after_sigterm_and_restart() {
    let mut team = TestServer::default();
    let mut tail = team.build_cli("events tail --types lease.").spawn_process();
    let mut lines = BufReader::new(tail.stdout.take().unwrap()).lines().map(Result::unwrap);
    team.run_cli("lease acquire --key file:before");
    assert!(lines.next().unwrap().contains("file:before"));

    team.build_command("kill", &team.server.process.id().to_string()).expect_success();
    assert!(team.server.process.wait().unwrap().success());
    let port = team.server.url.rsplit(':').next().unwrap();
    team.server = team.build_cli(&format!("serve --port {port}")).spawn_server();
    team.run_cli("lease acquire --key file:after");
    assert!(lines.next().unwrap().contains("file:after"));
    tail.kill().unwrap();
    tail.wait().unwrap();
}

#[test]
fn recover_requires_terminal_and_stopped_server() {
    let mut team = TestServer::default();
    let build_recover_in_terminal =
        |team: &TestServer| team.build_command("script", "--quiet --return --command 'teamplane recover' /dev/null");
    assert!(build_recover_in_terminal(&team).expect_exit_code(1).stdout.contains("database_in_use"));
    team.server.kill_process();
    team.build_cli("recover").expect_error(1, "terminal_required");
    let new_token = build_recover_in_terminal(&team).expect_success().get_labeled_value("Token:");

    team.server = team.start_server();
    team.build_cli("whoami").with_token(&team.token).expect_error(1, "invalid_token");
    assert_eq!(
        team.build_cli("events --types token.reset").with_token(&new_token).expect_json().as_array().unwrap().len(),
        1
    );
    team.run_cli("whoami");
}
