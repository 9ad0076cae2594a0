//! The user's git settings in the sandbox, and git commands that block.

use std::io::Write;

use insta::assert_snapshot;

use crate::support::{
    BINARY, DEFAULT_TIMEOUT, TestEnvironment, TestServer, assert_contains, read_file, wait_until, write_file,
};

const CREATE_FILES: &str = "mkdir -p src/__pycache__; echo key > src/.env; touch src/__pycache__/a.pyc src/work";
const CONFIGURE_EXCLUDES: &str =
    "mkdir -p ~/.config/git; printf .env > ~/.config/git/ignore; echo __pycache__/ > .git/info/exclude";

/// Runs one task in `src` with `script` as its agent, asserts `exit_code`, and returns the stderr of `run`.
#[track_caller]
fn run_agent_script(team: &TestServer, retry_count: u32, script: &str, exit_code: i32) -> String {
    let task = team.create_task("src");
    let command = team.build_cli(&format!("run --task {task} --retries {retry_count} -- sh -ec"));
    command.with_argument(script).expect_exit_code(exit_code).stderr
}

fn list_landed_files(team: &TestServer) -> String {
    team.run_shell(&team.repo, "git ls-tree -r --name-only main src")
}

#[test]
fn global_autocrlf_leaves_untouched_files_unchanged() {
    let team = TestServer::default();
    team.run_git("config --global core.autocrlf true");
    team.run_cli("project set checks 'test $(wc -c < README.md) = 8'");
    let script = "touch -d 2001-01-01 README.md; test -z \"$(git status --short)\"; \
        git config --unset include.path; git config core.autocrlf false; echo '* -text' > .git/info/attributes; \
        touch README.md; mkdir src; printf 'new\\r\\n' > src/work";
    run_agent_script(&team, 0, script, 0);
    assert_eq!(team.run_shell(&team.repo, "git diff --name-only main~ main"), "src/work");
    assert_eq!(team.run_shell(&team.repo, "git cat-file -s main:src/work"), "4");
}

#[test]
fn run_omits_files_in_each_kind_of_ignore_list() {
    for configure in [
        CONFIGURE_EXCLUDES,
        "printf '\\357\\273\\277.env\\r\\n__pycache__\\r\\n' > ~/'my list'; git config --global core.excludesFile '~/my list'",
        "printf '.env\\nwork\\n' > ~/list; git config -f ~/included core.excludesFile ~/list; \
         git config --global includeIf.gitdir:shop/.path included; printf '!work\\n*.pyc' > .git/info/exclude",
    ] {
        let team = TestServer::default();
        team.run_shell(&team.repo, configure);
        run_agent_script(&team, 0, &format!("{CREATE_FILES}; git add -A; git commit -qm Work"), 0);
        assert_eq!(list_landed_files(&team), "src/work", "{configure}");
    }
}

#[test]
fn run_omits_ignored_files_after_agent_changes_its_git_directory() {
    for change in [
        "rm -r .git/info",
        "printf '!.env\\n!__pycache__/\\n' >> .git/info/exclude",
        "rm .git/info/exclude; printf '[core]\\nexcludesFile = /dev/null\\n' > .git/config",
        "rm .git/config .git/info/exclude; mkfifo .git/info/exclude",
    ] {
        let team = TestServer::default();
        team.run_shell(&team.repo, CONFIGURE_EXCLUDES);
        run_agent_script(&team, 0, &format!("{CREATE_FILES}; {change}"), 0);
        assert_eq!(list_landed_files(&team), "src/work", "{change}");
        assert_eq!(team.run_shell(&team.repo, "git log -1 --format=%an main^2"), "Tester", "{change}");
    }
}

#[test]
fn run_rejects_ignored_file_that_agent_committed_until_it_is_untracked() {
    for stage in ["git add --force src", "rm -r .git/info; git config --unset include.path; git add -A"] {
        let team = TestServer::default();
        team.run_shell(&team.repo, CONFIGURE_EXCLUDES);
        let script = format!(
            "if [ $TEAMPLANE_ATTEMPT = 1 ]; then {CREATE_FILES}; {stage}; git commit -qm Work; \
             else grep -q src/.env $TEAMPLANE_BRIEF; git rm -qr --cached src/.env src/__pycache__; fi"
        );
        assert_contains(run_agent_script(&team, 1, &script, 0), "ignore lists exclude");
        assert_eq!(list_landed_files(&team), "src/work", "{stage}");
        assert_eq!(team.run_shell(&team.repo, "git log --full-history --oneline main -- src/.env"), "", "{stage}");
    }
}

#[test]
fn run_lands_ignored_pattern_that_base_tracks_or_gitignore_negates() {
    let team = TestServer::default();
    team.run_shell(&team.repo, "mkdir src; echo one > src/edited.log; echo two > src/old.log");
    team.commit_all("Logs");
    team.run_shell(&team.repo, "echo '*.log' > .git/info/exclude");
    let script = "cd src; echo more >> edited.log; git mv old.log moved.log; echo '!new.log' > .gitignore; \
        touch new.log other.log";
    run_agent_script(&team, 0, script, 0);
    assert_snapshot!(list_landed_files(&team), @r"
    src/.gitignore
    src/edited.log
    src/moved.log
    src/new.log
    ");
}

#[test]
fn sandbox_reads_identity_but_no_other_configuration() {
    let team = TestServer::default();
    team.build_command("git", "config user.name").with_argument(r#"Zoë "Z" \ #1"#).expect_success();
    team.run_git("config --global credential.helper '!echo private-helper'");
    team.run_git("config remote.backup.url https://user:private-token@example.invalid/shop");
    team.run_shell(&team.repo, "echo '# private-comment' > .git/info/exclude");
    let probe = "git config user.name; git config --list | grep private- || true; \
        grep -rs private- \"$(dirname \"$(git config core.excludesFile)\")\" .git/info || true; \
        if touch \"$(git config core.excludesFile)\" 2> /dev/null; then echo writable; fi";
    team.build_cli("project set checks").with_argument(probe).expect_success();
    let task = team.create_committed_task("a", "touch a");
    let launch = team.build_cli(&format!("task launch {} -- sh -c", task.id)).with_argument(probe).expect_success();
    assert_eq!(launch.stdout, "Zoë \"Z\" \\ #1\n");
    assert_eq!(task.submit_for_merge(&team, 0)["verify"][0]["output"], launch.stdout);
}

#[test]
fn worktree_without_stored_settings_gets_them_when_opened() {
    let team = TestServer::default();
    let task = team.create_committed_task("src", "mkdir src; touch src/first");
    let remove_settings =
        format!("rm -r .git/info ../.notes/{}/git-settings; git config --unset include.path", task.id);
    team.run_shell(&task.worktree, &remove_settings);
    team.run_shell(&team.repo, CONFIGURE_EXCLUDES);
    let script = format!("{CREATE_FILES}; git add -A; git commit -qm Work");
    team.build_cli(&format!("task launch {} -- sh -ec", task.id)).with_argument(&script).expect_success();
    task.submit_for_merge(&team, 0);
    assert_eq!(list_landed_files(&team), "src/first\nsrc/work");
}

#[test]
fn run_reports_fifo_to_agent_and_lands_once_it_is_deleted() {
    for fifo in [".gitignore", "src/.gitattributes", ".git/config", ".git/packed-refs"] {
        let team = TestServer::default();
        let script = format!(
            "if [ $TEAMPLANE_ATTEMPT = 1 ]; then mkdir src; echo text > src/work; cp .git/config .git/saved; \
             rm -f {fifo}; mkfifo {fifo}; \
             else grep -qF {fifo} $TEAMPLANE_BRIEF; rm {fifo}; mv .git/saved .git/config; fi"
        );
        assert_contains(run_agent_script(&team, 1, &script, 0), "timed out: it blocked while opening a FIFO");
        assert_eq!(list_landed_files(&team), "src/work", "{fifo}");
    }
}

#[test]
fn fifo_fails_drift_check_and_keeps_worktree_after_landing() {
    let team = TestServer::default();
    let task = team.create_committed_task("a", "touch a");
    let check_command = format!("plan check {0} --worker {0}", task.id);
    team.run_shell(&task.worktree, "mkfifo unrelated");
    team.run_cli(&check_command);
    team.run_shell(&task.worktree, "mkfifo .gitignore");
    assert_contains(team.build_cli(&check_command).expect_error(3, "git_timed_out").stderr, "\".gitignore\"");
    task.submit_for_merge(&team, 0);
    assert_contains(team.build_cli("task clean").expect_exit_code(1).stdout, "could not be examined");
    assert!(task.worktree.exists());
}

#[test]
fn blocked_gh_times_out() {
    let environment = TestEnvironment::default();
    environment.run_shell(
        &environment.repo,
        "mkfifo ~/fifo; git clone -q --bare . ../remote; git remote add origin ../remote",
    );
    let search_path = environment.install_stub("gh", "#!/bin/sh\ncat ~/fifo");
    let token = environment.init_team();
    let server = environment.build_cli("serve").with_env("PATH", search_path).spawn_server();
    let team = TestServer { server, environment, token };
    team.run_cli("project set landing pull_request");
    let task = team.create_committed_task("a", "touch a");
    let output = team.build_cli(&format!("submit {} --merge", task.id)).expect_exit_code(1);
    assert_contains(output.stdout + &output.stderr, "gh pr list timed out");
}

#[test]
fn git_reads_from_terminal_and_ends_on_ctrl_c() {
    let environment = TestEnvironment::default();
    let answer_file = environment.home.join("answer");
    write_file(&answer_file, "");
    let stub = "#!/bin/sh\nread answer < /dev/tty\nexec flock ~/lock sh -c \"echo $answer > ~/answer; sleep 600\"";
    let mut terminal = environment
        .build_command("script", &format!("-qec 'exec env --default-signal {BINARY} doctor' /dev/null"))
        .with_env("PATH", environment.install_stub("git", stub))
        .with_piped_stdin()
        .spawn_process();
    let mut keyboard = terminal.stdin.take().unwrap();
    keyboard.write_all(b"passphrase\n").unwrap();
    wait_until(DEFAULT_TIMEOUT, "git reads the passphrase", || read_file(&answer_file) == "passphrase\n");
    keyboard.write_all(b"\x03").unwrap();
    environment.run_shell(&environment.home, "flock -w 60 lock true");
    terminal.wait().unwrap();
}
