//! The `run` command.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::{CommandOutput, DEFAULT_TIMEOUT, TestEnvironment, TestServer, assert_contains, wait_until};

const CHECK_COMMAND: &str = "! grep -rqs broken work";

/// Returns the number of tasks in the parallel test. `scripts/test-long` raises it to 100.
fn get_task_count() -> usize {
    std::env::var("TEAMPLANE_TEST_PLAN_SIZE").map_or(12, |task_count| task_count.parse().unwrap())
}

#[test]
fn parallel_jobs_land_plan_despite_conflicts_crashes_and_drift() {
    let team = TestServer::default();
    let task_count = get_task_count();
    team.run_shell(&team.repo, "touch shared; git add shared; git commit -qm Shared");
    team.build_cli("project set checks").with_argument(CHECK_COMMAND).expect_success();
    let add_task = |index: usize| {
        let mut scope = vec![format!("work/{index}")];
        if index.is_multiple_of(4) {
            scope.push("shared".into());
        }
        let dependencies = if index >= 9 { vec![format!("t{}", index - 9)] } else { Vec::new() };
        let node =
            json!({ "id": format!("t{index}"), "parent": "m", "title": "Work", "scope": scope, "deps": dependencies });
        json!({ "op": "add_node", "node": node })
    };
    let add_module = json!({ "op": "add_node", "node": { "id": "m", "type": "module", "title": "All" } });
    let operations: Vec<_> = [add_module].into_iter().chain((0..task_count).map(add_task)).collect();
    let response =
        team.server.call_api(&team.token, "POST /v1/plan/edit", json!({ "ops": operations, "reason": "Plan" }));
    assert_eq!(response.status, 200, "{response:?}");

    let search_path = team.install_stub("worker", include_str!("worker"));
    let run = team.build_cli("run --json --jobs 8 -- worker").with_env("PATH", search_path).expect_success();
    assert_eq!(run.stdout.parse::<Value>().unwrap()["landed"].as_array().unwrap().len(), task_count, "{}", run.stderr);
    for retry_reason in ["killed", "may not change stray", "exited with 1"] {
        assert_contains(&run.stderr, retry_reason);
    }
    assert_eq!(team.run_shell(&team.repo, "cat work/*"), vec!["finished"; task_count].join("\n"));
    let expected_shared_lines: Vec<_> = (0..task_count).step_by(4).map(|index| index.to_string()).collect();
    assert_eq!(team.run_shell(&team.repo, "sort -n shared"), expected_shared_lines.join("\n"));
    team.run_shell(
        &team.repo,
        "for tip in $(git log -g --format=%H main); do if git grep -q -e broken -e half $tip; then exit 1; fi; done",
    );
    let remaining_entries = team.run_shell(&team.repo, "cd ../.teamplane-worktrees; ls; ls .logs | wc -l");
    assert_eq!(remaining_entries.trim(), task_count.to_string());
}

#[test]
fn task_fails_after_last_retry_and_keeps_its_worktree() {
    let team = TestServer::default();
    team.run_cli("project set checks 'echo the reason; false'");
    let task = team.create_task("a");
    team.build_cli("run -- no-such-agent").expect_error(1, "invalid_command");
    let run = team.build_cli("run --retries 1 -- sh -c 'echo \"$0\" >> a' {brief}").expect_exit_code(1);
    assert!(run.stdout.contains("0 landed, 1 failed"), "{run:?}");
    let briefs = team.run_shell(&team.repo, &format!("cat ../.teamplane-worktrees/{task}/a"));
    assert_eq!(briefs.matches("# Task inbox").count(), 2, "{briefs}");
    assert!(briefs.contains("\nthe reason"), "{briefs}");
    assert!(team.run_cli("run -- true").stdout.starts_with("0 landed."));
}

#[test]
fn interrupt_releases_claim_and_next_run_resumes_work() {
    let team = TestServer::default();
    let task = team.create_task("a");
    let run = team.build_cli("run -- sh -c 'echo kept > a; sleep 600'").spawn_process();
    let work_file = team.repo.with_file_name(".teamplane-worktrees").join(&task).join("a");
    wait_until(DEFAULT_TIMEOUT, "the agent writes its file", || work_file.metadata().is_ok_and(|file| file.len() > 0));
    team.run_shell(&team.repo, &format!("kill -INT {}", run.id()));
    assert_eq!(CommandOutput::from_child(run).exit_code, 130);
    assert_eq!(team.get_task_status(&task), "open");
    team.run_cli("run -- true");
    assert_eq!(team.run_shell(&team.repo, "cat a"), "kept");
}

#[test]
fn run_with_title_creates_task_and_forwards_stdin_to_agent() {
    let team = TestServer::default();
    let run = team.build_cli("run --title 'Fix a typo' --paths README.md -- tee README.md").run_with_input("typed\n");
    assert_eq!(run.exit_code, 0, "{run:?}");
    assert!(run.stdout.starts_with("typed\n1 landed"), "{run:?}");
    assert_eq!(team.run_shell(&team.repo, "cat README.md"), "typed");
}

#[test]
fn landing_that_requires_approval_resumes_once_approved() {
    let team = TestServer::default();
    let mut run = team.build_cli("run --title Anything -- touch new").spawn_process();
    let mut stderr_lines = BufReader::new(run.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let command =
        stderr_lines.find_map(|line| Some(line.split_once("waits for a person: teamplane ")?.1.to_owned())).unwrap();
    team.run_cli(&command);
    assert_eq!(CommandOutput::from_child(run).exit_code, 0);
    assert!(team.repo.join("new").exists());
}

#[test]
fn live_playground_lands_scripted_work_and_exits_cleanly() {
    let environment = TestEnvironment::default();
    let mut playground = environment.build_cli("playground --live").spawn_process();
    let mut stderr_lines = BufReader::new(playground.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    assert!(stderr_lines.any(|line| line.ends_with(": landed")));
    environment.run_shell(&environment.repo, &format!("kill -INT {}", playground.id()));
    let output = CommandOutput::from_child(playground);
    assert_eq!(output.exit_code, 0, "{output:?}");
    assert!(output.stderr.contains("The scripted workers landed"), "{output:?}");
}

#[test]
fn reverted_and_reopened_task_lands_again() {
    let team = TestServer::default();
    let task = team.create_committed_task("a", "echo one > a");
    team.run_shell(&task.worktree, "echo unlanded > draft");
    task.submit_for_merge(&team, 0);
    // The first run finds the leftover worktree, and the second finds the one that the stash has kept.
    for content in ["one", "two"] {
        revert_and_reopen(&team, &task.id);
        team.run_cli(&format!("task update {} --status planned", task.id));
        team.build_cli(&format!("task wait {}", task.id)).expect_error(1, "submission_not_found");
        let run = team.run_cli(&format!("run -- sh -c 'test -e a || echo {content} > a'"));
        assert!(run.stdout.starts_with("1 landed"), "{run:?}");
        assert_eq!(team.run_shell(&team.repo, "git show main:a"), content);
    }
    assert_eq!(team.run_shell(&task.worktree, "git stash pop -q > /dev/null; cat draft"), "unlanded");
}

#[test]
fn reopened_task_submits_own_checkout_instead_of_leftover_worktree() {
    let team = TestServer::default();
    let task = team.create_committed_task("a", "echo one > a");
    team.run_shell(&task.worktree, "touch draft");
    task.submit_for_merge(&team, 0);
    revert_and_reopen(&team, &task.id);
    team.run_shell(&team.repo, "echo two > a");
    task.submit_for_merge(&team, 0);
    assert_eq!(team.run_shell(&team.repo, "git show main:a"), "two");
}

/// Reverts the newest landing, and claims `task_id` again in the main checkout.
fn revert_and_reopen(team: &TestServer, task_id: &str) {
    team.run_git("revert --no-edit -m 1 HEAD");
    team.run_cli(&format!("task update {task_id} --status doing"));
}

#[test]
fn agent_cannot_finish_unchanged_task_whose_check_fails() {
    let team = TestServer::default();
    let task = team.run_cli("task create --title Add --scope a --verify 'cat a'").get_labeled_value("Created task");
    let run_command = "run --retries 0 -- teamplane task update --status done --evidence Works";
    let run = team.build_cli(run_command).expect_exit_code(1);
    assert_contains(&run.stdout, "1 failed");
    let log = team.run_shell(&team.repo, &format!("cat ../.teamplane-worktrees/.logs/{task}.log"));
    assert_contains(&log, "`cat a` exited with 1");
    assert!(!log.contains("cancel the task"), "{log}");

    team.run_cli(&format!("task update {task} --status doing"));
    let done_command = format!("task update {task} --status done --evidence Works");
    let stderr = team.build_cli(&done_command).expect_error(3, "check_failed").stderr;
    assert_contains(&stderr, "No such file");
    assert_contains(&stderr, "change the task's checks, or cancel the task");

    team.run_cli(&format!("task update {task} --status planned"));
    team.run_shell(&team.repo, "touch a; git add a; git commit -qm Add");
    team.run_cli(run_command);
    assert_eq!(team.get_task_status(&task), "closed");
}
