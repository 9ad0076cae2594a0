//! Sandbox permissions of checks and launched agents.

use insta::assert_snapshot;

use super::ClaimedTask;
use crate::support::{DEFAULT_TIMEOUT, TestEnvironment, TestServer, expect_string, wait_until, write_file};

/// Builds a script that runs each `(name, command)` probe, and prints the name of each one that succeeds.
fn build_probe_script(probes: &[(&str, String)]) -> String {
    probes.iter().map(|(name, command)| format!("if ({command}) > /dev/null 2>&1; then echo {name}; fi\n")).collect()
}

/// Returns the probes that must fail in both a check and an agent.
fn list_forbidden_probes(team: &TestServer) -> Vec<(&'static str, String)> {
    write_file(&team.home.join(".ssh/id_ed25519"), "a key of the test's own");
    let home = team.home.display();
    let repo = team.repo.display();
    assert!(team.run_shell(&team.home, "grep -rl 'PRIVATE KEY' .teamplane").contains("root.key"));
    vec![
        ("keys", format!("grep -r 'PRIVATE KEY' {home}/.teamplane --include root.key")),
        ("database", format!("ls {}/*.db", team.get_team_directory().display())),
        ("credentials", format!("cat {home}/.ssh/id_ed25519")),
        ("token", format!("cat /proc/*/environ | tr '\\0' '\\n' | grep -x 'TEAMPLANE_TOKEN={}'", team.token)),
        ("variable", "printenv CLOUD_KEY".into()),
        ("base", format!("git --git-dir {repo}/.git update-ref -d refs/heads/main")),
        ("objects", format!("touch {repo}/.git/objects/planted")),
        ("checkout", format!("cat {repo}/README.md")),
    ]
}

/// Starts a team whose server has `variables`, the owner's token and `CLOUD_KEY` in its environment.
fn start_team_with_variables(variables: &[(&str, &str)], environment: TestEnvironment) -> TestServer {
    let token = environment.init_team();
    let mut command = environment.build_cli("serve");
    for (name, value) in variables {
        command = command.with_env(name, value);
    }
    TestServer {
        server: command.with_token(&token).with_env("CLOUD_KEY", "the operator's").spawn_server(),
        environment,
        token,
    }
}

/// Submits `task`, and returns the output of its first check.
fn submit_and_get_check_output(team: &TestServer, task: &ClaimedTask, exit_code: i32) -> String {
    expect_string(&task.submit_for_merge(team, exit_code)["verify"][0]["output"])
}

#[test]
fn check_accesses_only_its_checkout_and_declared_secrets() {
    let team = start_team_with_variables(
        &[("TEAMPLANE_SECRET_NPM", "hunter22"), ("TEAMPLANE_SECRET_OTHER", "x")],
        TestEnvironment::default(),
    );
    team.run_cli(r#"project set checks '{"command": "sh probe", "secrets": ["NPM"]}'"#);
    let mut probes = list_forbidden_probes(&team);
    probes.extend([
        ("other-secret", "env | grep OTHER".into()),
        ("hide-edit", "git update-index --skip-worktree README.md".into()),
        ("allowed", "touch here ~/cache /tmp/scratch && git log -1".into()),
    ]);
    // The background process holds a lock on a cache file until it is killed, which the next check detects.
    write_file(
        &team.home.join("probe"),
        &(build_probe_script(&probes) + "mkdir -p $GOPATH; setsid flock $GOPATH/../held sleep 600 & echo $NPM"),
    );
    let task = team.create_committed_task("probe", "cp ~/probe .");
    assert_eq!(submit_and_get_check_output(&team, &task, 0), "allowed\n[secret]\n");
    team.run_cli("project set checks 'flock -w 60 ~/held true'");
    team.create_committed_task("next", "touch next").submit_for_merge(&team, 0);
}

#[test]
fn credentials_written_by_setup_are_hidden_from_checks() {
    let team = start_team_with_variables(&[("TEAMPLANE_SECRET_NPM", "hunter22")], TestEnvironment::default());
    let setup = "echo $NPM | tee ~/.npmrc > left; mkdir -p $npm_config_cache; echo cached > $npm_config_cache/a";
    team.build_cli("project set setup").with_argument(setup).expect_success();
    team.run_cli("project set setupSecrets NPM");
    team.run_cli("project set checks 'test ! -e ~/.npmrc && cat left ~/.npm/a'");
    let submission = team.create_committed_task("a", "rm left; touch a").submit_for_merge(&team, 0);
    assert_eq!(submission["verify"][1]["output"], "[secret]\ncached\n");
}

#[test]
fn launched_agent_accesses_only_its_git_directory_and_host_credentials() {
    let team = TestServer::default();
    let own_task = team.create_committed_task("a", "touch a");
    let other_task = team.create_committed_task("b", "touch b");
    let mut probes = list_forbidden_probes(&team);
    probes.extend([
        ("push", "git push origin HEAD:main".into()),
        ("neighbour", format!("touch {}/planted", other_task.worktree.display())),
        ("context", "rm .teamplane/context.json".into()),
        ("hooks", "echo {} > ~/.claude/settings.json".into()),
        ("script", "echo planted > ~/.claude/hooks/mine.sh".into()),
        ("transcript", "cat ~/.claude/projects/other.jsonl".into()),
        ("rules", "grep Mine ~/.claude/CLAUDE.md && echo planted | tee ~/.claude/CLAUDE.md ~/.claude/new.json".into()),
        ("renew", "echo renewed > ~/.claude/.credentials.json".into()),
        ("owner", "teamplane user add --name mine".into()),
        ("git", "git fetch origin && git checkout -b side && git commit --allow-empty -m Mine && git gc".into()),
        ("login", "cat ~/.claude/.credentials.json && touch ~/.claude/history && printenv ANTHROPIC_API_KEY".into()),
        ("task", "teamplane task show".into()),
    ]);
    team.run_shell(
        &team.home,
        "mkdir .claude; echo dummy > .claude/.credentials.json; echo {} > .claude/settings.json",
    );
    team.run_shell(
        &team.home.join(".claude"),
        "mkdir hooks projects; echo Mine | tee CLAUDE.md hooks/mine.sh projects/other.jsonl",
    );
    let search_path = team.install_stub("claude", &format!("#!/bin/sh\n{}", build_probe_script(&probes)));
    let launch = team
        .build_cli(&format!("task launch {} -- claude", own_task.id))
        .with_env("PATH", search_path)
        .with_token(&team.token);
    let output = launch.with_env("CLOUD_KEY", "x").with_env("ANTHROPIC_API_KEY", "dummy").expect_success();
    assert_snapshot!(output.to_stdout_snapshot(), @r"
    rules
    renew
    git
    login
    task
    [EOF]
    ");
    assert_snapshot!(team.run_shell(&team.home.join(".claude"), "ls; cat CLAUDE.md .credentials.json"), @r"
    CLAUDE.md
    hooks
    projects
    settings.json
    Mine
    renewed
    ");
}

#[test]
fn launch_is_authorized_before_execution_and_supports_detach() {
    let team = TestServer::default();
    let task = team.create_committed_task("a", "touch a");
    let build_launch =
        |options: &str| team.build_cli(&format!("task launch {} {options} -- sh -c 'sleep 0.2; touch ran'", task.id));
    build_launch("").with_token(&team.add_user("vera", "viewer")).expect_error(1, "forbidden");
    assert!(!task.worktree.join("ran").exists());
    build_launch("--detach").expect_success();
    wait_until(DEFAULT_TIMEOUT, "the detached command creates its file", || task.worktree.join("ran").exists());
}

#[test]
fn worktree_git_config_never_executes_outside_sandbox() {
    let team = TestServer::default();
    let task = team.create_committed_task("**", "echo '* filter=probe' > .gitattributes");
    let marker_file = team.home.join("marker");
    let configure_git = format!(
        "git config filter.probe.clean 'touch {0}; cat'; git config core.fsmonitor 'touch {0}'",
        marker_file.display()
    );
    team.run_shell(&task.worktree, &format!("{configure_git}; touch README.md"));
    task.submit_for_merge(&team, 0);
    assert!(!task.worktree.exists());
    assert!(!marker_file.exists());
}

#[test]
fn checks_are_rejected_without_sandbox_unless_operator_overrides() {
    let runner = "env WRAPPED=yes sh -c 'cd {worktree} && {command}'";
    for (variable, value, expected) in [
        ("UNRELATED", "", Err("sandbox_unavailable")),
        ("TEAMPLANE_VERIFY_REQUIRE_RUNNER", "1", Err("verify_runner_required")),
        ("TEAMPLANE_SANDBOX", "off", Ok("it's \n")),
        ("TEAMPLANE_VERIFY_RUNNER", runner, Ok("it's yes\n")),
    ] {
        let environment = TestEnvironment::default();
        let search_path = environment.install_stub("bwrap", "#!/bin/sh\necho no namespaces >&2; exit 1");
        let team = start_team_with_variables(&[("PATH", &search_path), (variable, value)], environment);
        team.build_cli("project set checks").with_argument(r#"echo "it's $WRAPPED$TEAMPLANE_TOKEN""#).expect_success();
        let task = team.create_committed_task("a", "touch a");
        match expected {
            Ok(output) => assert_eq!(submit_and_get_check_output(&team, &task, 0), output),
            Err(code) => {
                let stderr = team.build_cli(&format!("submit {} --merge", task.id)).expect_error(1, code).stderr;
                assert!(stderr.contains("TEAMPLANE_VERIFY_RUNNER"), "{stderr}");
            }
        }
    }
}

#[test]
fn checks_run_outside_hidden_directories_and_doctor_runs_them_on_base() {
    let team = TestServer::default();
    let check = r#"pwd -P | grep -v '/[.]' && test "$(git rev-parse --show-toplevel)" = "$PWD" && test -e a"#;
    team.build_cli("project set checks").with_argument(check).expect_success();
    assert!(team.build_cli("doctor --checks").expect_exit_code(1).stdout.contains("fails on main"));
    team.create_committed_task("a", "touch a").submit_for_merge(&team, 0);
    assert!(team.run_cli("doctor --checks").stdout.contains("main passes"));
}
