//! Worktrees, the gate and `run`, through the built binary and a real sandbox.

mod checkouts;
mod confinement;
mod crashes;
mod git_settings;
mod multi_server;
mod run;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{TestEnvironment, TestServer, assert_contains, expect_string, write_file};

/// A task that the owner has claimed, with its worktree.
pub struct ClaimedTask {
    pub id: String,
    pub worktree: PathBuf,
}

impl TestEnvironment {
    /// Creates and claims a task, runs `script` in its worktree, and commits the result.
    pub fn create_committed_task(&self, scope: &str, script: &str) -> ClaimedTask {
        let id = self.create_task(scope);
        let issued = self.run_cli_json(&format!("plan next --task {id} --worker {id} --worktree"));
        let worktree = PathBuf::from(expect_string(&issued["worktree"]));
        self.run_shell(&worktree, &format!("{script}; git add -A; git commit -qm Work"));
        ClaimedTask { id, worktree }
    }

    pub fn get_task_status(&self, task: &str) -> String {
        expect_string(&self.run_cli_json(&format!("task show {task}"))["status"])
    }
}

impl ClaimedTask {
    /// Runs `submit --merge`, asserts that it exits with `exit_code`, and parses its stdout.
    #[track_caller]
    pub fn submit_for_merge(&self, environment: &TestEnvironment, exit_code: i32) -> Value {
        environment
            .build_cli(&format!("submit {} --merge", self.id))
            .expect_exit_code(exit_code)
            .stdout
            .parse()
            .unwrap()
    }
}

#[test]
fn quick_start_lands_worker_commit() {
    let team = TestServer::default();
    let bob = team.run_cli_json("user add --name bob --role maintainer")["principal"]["id"].clone();
    let task = expect_string(
        &team.run_cli_json("task create --title Greet --repo . --verify 'grep -q hello src/greeting'")["id"],
    );
    let mandate = team
        .run_cli(&format!("mandate issue --subject {bob} --task {task} --paths src"))
        .get_labeled_value("Issued mandate");
    team.build_cli(&format!("task launch {task} -- true")).expect_error(3, "task_not_started");
    let worktree = team.run_cli(&format!("task start {task} --id {mandate}")).get_labeled_value("Worktree:");
    let worker_script =
        "mkdir src; echo hello > src/greeting; git add -A; git commit -qm Greet; teamplane whoami; exit 7";
    let output = team
        .build_cli(&format!("task launch {task} -- sh -c"))
        .with_argument(worker_script)
        .with_token(&team.token)
        .expect_exit_code(7);
    assert!(output.stdout.contains("bob"), "{output:?}");

    // Commands in the worktree need no configuration, not even the home directory.
    let build_cli_in_worktree =
        |arguments: &str| team.build_cli(arguments).with_directory(&worktree).with_env("HOME", team.home.join("empty"));
    write_file(&Path::new(&worktree).join("draft"), "");
    let stderr = build_cli_in_worktree("submit --merge").expect_exit_code(1).stderr;
    assert!(stderr.contains("lease acquire"), "{stderr}");
    assert!(stderr.contains("such as draft"), "{stderr}");
    team.run_cli(&format!("lease acquire --key file:src/greeting --task {task}"));
    team.build_cli(&format!("submit {task} --verify true")).expect_exit_code(2);
    assert_eq!(build_cli_in_worktree("submit --merge --no-wait").expect_json()["taskId"], task);
    assert_eq!(build_cli_in_worktree("task wait").expect_json()["merged"], true);
    assert_eq!(build_cli_in_worktree("submit --merge").expect_json()["merged"], true);
    assert_eq!(
        team.run_shell(&team.repo, "cat src/greeting; git status --short; git log --merges --format=%s"),
        "hello\nGreet"
    );
    assert!(team.run_cli("audit verify").stdout.starts_with("audit ok"));
    assert!(team.run_cli("queue").stdout.contains("merged"));
}

#[test]
fn task_clean_keeps_worktrees_with_unsaved_work() {
    let team = TestServer::default();
    let with_unsaved_work = team.create_committed_task("a", "touch a");
    let without_work = team.create_committed_task("b", "touch b");
    let still_open = team.create_committed_task("c", "touch c");
    team.run_shell(
        &with_unsaved_work.worktree,
        "git checkout -q --detach; git commit -q --allow-empty -m Detached; touch draft",
    );
    team.run_shell(&without_work.worktree, "git reset -q --hard HEAD~");
    for task in [&with_unsaved_work, &without_work] {
        team.run_cli(&format!("task close {}", task.id));
    }
    for (command, is_removed) in [("task clean --dry-run", false), ("task clean", true)] {
        let stdout = team.build_cli(command).expect_exit_code(1).stdout;
        for expected in ["file draft", "Detached", "Work", &without_work.id] {
            assert_contains(&stdout, expected);
        }
        assert!(with_unsaved_work.worktree.exists(), "{command}");
        assert_eq!(without_work.worktree.exists(), !is_removed, "{command}");
        assert!(still_open.worktree.exists(), "{command}");
    }
    team.run_shell(&with_unsaved_work.worktree, "rm draft; echo broken > .git/HEAD");
    assert!(team.build_cli("task clean").expect_exit_code(1).stdout.contains("could not be examined"));
    assert!(with_unsaved_work.worktree.exists());
}

#[test]
fn demo_passes_every_step() {
    let environment = TestEnvironment::default();
    let report = environment
        .build_cli("demo --ci")
        .with_env("PATH", environment.install_stub("bwrap", "#!/bin/sh\nexit 1"))
        .expect_success()
        .stdout;
    assert!(report.contains("16/16"), "{report}");
    assert_eq!(environment.run_shell(&environment.repo, "cat demo/out/report.md"), report.trim_end());
}
