//! Recovery from SIGKILL at every step of a landing.

use crate::support::{TestEnvironment, TestServer};

/// A `git` wrapper that decrements the counter in `~/steps` before each call and after each call that writes.
/// It kills the server when the counter is zero.
const CRASHING_GIT_STUB: &str = r#"#!/bin/sh
PATH=${PATH#*:}
count_step() {
    # The gate runs some git commands concurrently.
    flock 9
    remaining=$(cat ~/steps 2> /dev/null) || return 0
    echo $((remaining - 1)) > ~/steps
    if [ "$remaining" -eq 0 ]; then rm ~/steps; kill -9 $PPID; exit 1; fi
} 9> ~/steps.lock
count_step
git "$@"
status=$?
case "$*" in *update-ref* | *read-tree* | *push*) count_step ;; esac
exit $status
"#;

fn crash_at_every_step(landing_mode: &str) {
    let environment = TestEnvironment::default();
    environment.run_shell(&environment.repo, "git clone -q --bare . ../remote; git remote add origin ../remote");
    let token = environment.init_team();
    let search_path = environment.install_stub("git", CRASHING_GIT_STUB);
    let start_with_stub = |environment: &TestEnvironment| {
        environment
            .build_cli("serve")
            .with_env("PATH", &search_path)
            .with_env("TEAMPLANE_SANDBOX", "off")
            .spawn_server()
    };
    let mut team = TestServer { server: start_with_stub(&environment), environment, token };
    team.run_cli("project set checks true");
    team.run_cli(&format!("project set landing {landing_mode}"));
    let base_repository = if landing_mode == "local" { team.repo.clone() } else { team.repo.with_file_name("remote") };

    for step in 0.. {
        let task = team.create_committed_task(&format!("f{step}"), &format!("touch f{step}"));
        let list_merge_commits = |team: &TestServer| {
            team.run_shell(&base_repository, &format!("git log --format=%H --grep {} main", task.id))
        };
        team.run_shell(&team.home, &format!("echo {step} > steps"));
        let has_succeeded = team.build_cli(&format!("submit {} --merge", task.id)).capture_output().exit_code == 0;
        if has_succeeded {
            assert!(step > 10, "expected more than 10 steps in a landing, found {step}");
            return;
        }
        team.server.kill_process();
        team.server = start_with_stub(&team.environment);
        team.build_cli(&format!("task wait {}", task.id)).capture_output();
        let is_recorded_as_merged = team.get_task_status(&task.id) == "merged";
        let is_on_base = !list_merge_commits(&team).is_empty();
        assert_eq!(is_recorded_as_merged, is_on_base, "step {step}");

        assert_eq!(task.submit_for_merge(&team, 0)["mergeCommit"], list_merge_commits(&team), "step {step}");
        assert_eq!(team.run_cli_json("events --types submit.merged").as_array().unwrap().len(), step + 1);
        assert_eq!(team.run_shell(&team.repo, "git status --short; git branch --show-current"), "main", "step {step}");
        team.run_cli("audit verify");
    }
}

#[test]
fn local_base_matches_audit_log_after_crash_at_any_step() {
    crash_at_every_step("local");
}

#[test]
fn remote_base_matches_audit_log_after_crash_at_any_step() {
    crash_at_every_step("push");
}
