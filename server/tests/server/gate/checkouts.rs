//! Landing from a user's own checkout, from another machine, and through pull requests.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{DEFAULT_TIMEOUT, TestEnvironment, TestServer, expect_string, wait_until, write_file};

#[test]
fn teammate_lands_from_clone_that_server_cannot_read() {
    let environment = TestEnvironment::default();
    let laptop = TestEnvironment::default();
    let token = environment.init_team();
    let bwrap_arguments =
        format!("--die-with-parent --dev-bind / / --tmpfs {} teamplane serve", laptop.root.path().display());
    let team =
        TestServer { server: environment.build_command("bwrap", &bwrap_arguments).spawn_server(), environment, token };
    team.run_cli("project set setup 'echo made > .git/set-up'");
    laptop.run_shell(&laptop.home, &format!("rm -rf ../shop; git clone -q {} ../shop", team.repo.display()));
    let ben = team.add_user("ben", "agent");
    let build_laptop_cli =
        |arguments: &str| laptop.build_cli(arguments).with_env("TEAMPLANE_URL", &team.server.url).with_token(&ben);

    let branch_task = team.create_task("a");
    build_laptop_cli("plan next").expect_success();
    laptop.run_shell(&laptop.repo, "git switch -qc mine; echo one > a; git add a; git commit -qm One");
    assert_eq!(build_laptop_cli(&format!("submit {branch_task} --merge")).expect_json()["changedFiles"], json!(["a"]));

    team.create_task("b");
    let worktree =
        std::path::PathBuf::from(expect_string(&build_laptop_cli("plan next --worktree").expect_json()["worktree"]));
    assert!(worktree.starts_with(laptop.repo.parent().unwrap()), "{worktree:?}");
    laptop.run_shell(
        &worktree,
        "test -e a -a -e .git/set-up; echo two > b; git add b; git commit -qm Two; teamplane submit --merge",
    );
    assert_snapshot!(team.run_shell(&team.repo, "cat a b"), @r"
    one
    two
    ");
}

#[test]
fn in_place_submission_lands_only_changes_in_task_scope() {
    let team = TestServer::default();
    team.run_shell(&team.repo, "mkdir src; echo before > src/draft");
    let task = team.create_task("src");
    team.run_cli("plan next");
    team.run_shell(&team.repo, "echo work > src/new; echo mine >> README.md");
    assert_eq!(team.run_cli_json(&format!("submit {task} --merge"))["changedFiles"], json!(["src/new"]));
    assert_snapshot!(team.run_shell(&team.repo, "git status --short --branch"), @r"
    ## main
     M README.md
    ?? src/draft
    ");
    assert_eq!(team.run_cli_json(&format!("submit {task} --merge"))["merged"], true);
}

#[test]
fn lands_on_protected_base_through_pull_request() {
    let environment = TestEnvironment::default();
    let remote = environment.repo.with_file_name("remote");
    environment.run_shell(
        &environment.repo,
        &format!(
            "git clone -q --bare . ../remote; git clone -q ../remote ../forge; git remote add origin {}",
            remote.display()
        ),
    );
    environment.run_shell(
        &remote,
        r#"printf '#!/bin/sh\ntest "$1" != refs/heads/main' > hooks/update; chmod +x hooks/update"#,
    );
    let token = environment.init_team();
    let search_path = environment.install_stub("gh", include_str!("gh"));
    let team = TestServer {
        server: environment.build_cli("serve").with_env("PATH", search_path).spawn_server(),
        environment,
        token,
    };
    let merge_on_forge = |script: &str| {
        let script =
            format!("git fetch -q; {script}; git -C ../remote fetch -q ../forge main:main; git rev-parse main");
        team.run_shell(&team.repo.with_file_name("forge"), &script)
    };
    let wait_for_submission =
        |task: &str| team.build_cli(&format!("task wait {task}")).capture_output().stdout.parse::<Value>().unwrap();

    let task = team.create_committed_task("a", "echo one > a");
    team.run_cli("project set landing push");
    assert_eq!(task.submit_for_merge(&team, 1)["code"], "base_refused");
    team.run_cli("project set landing pull_request");
    assert_eq!(task.submit_for_merge(&team, 0)["state"], "in_review");
    team.run_shell(&task.worktree, "echo two > a; git commit -qa --amend -m Again");
    assert_eq!(
        task.submit_for_merge(&team, 0)["commit"],
        team.run_shell(&remote, &format!("git rev-parse tp/{}", task.id))
    );
    assert_snapshot!(team.run_shell(&team.home, "grep -e create -e edit gh-calls"), @r"
    create
    edit
    ");
    let lease = team.run_cli_json("lease acquire --key file:a");
    assert!(expect_string(&lease["warning"]).contains("/pull/1"));
    assert_eq!(team.get_task_status(&task.id), "submitted");
    let squash_commit =
        merge_on_forge(&format!("git merge -q --squash origin/tp/{} > /dev/null; git commit -qm Squashed", task.id));
    assert_eq!(expect_string(&wait_for_submission(&task.id)["mergeCommit"]), squash_commit);
    assert_eq!(team.get_task_status(&task.id), "merged");

    let set_pull_request_state = |state: Value| write_file(&team.home.join("pull"), &state.to_string());
    set_pull_request_state(json!({ "state": "MERGED" }));
    team.run_cli("project set checks 'cat ~/seen; echo * >> ~/seen'");
    let task = team.create_committed_task("b", "echo one > b");
    task.submit_for_merge(&team, 0);
    set_pull_request_state(json!({ "state": "CLOSED", "mergeCommit": null }));
    assert_eq!(wait_for_submission(&task.id)["code"], "pull_request_closed");
    // The caches come from the base, and not from the change that was under review.
    let cache_marker = team.get_team_directory().join("gate/shop/main/accepted");
    wait_until(DEFAULT_TIMEOUT, "the gate rebuilds its caches", || cache_marker.exists());
    assert_eq!(task.submit_for_merge(&team, 0)["verify"][0]["output"], "README.md a\n");
    // A merge commit that the forge reports must be on the base. Once the change is rebased and edited again,
    // only that reported commit identifies it.
    set_pull_request_state(json!({ "state": "MERGED", "mergeCommit": { "oid": "1".repeat(40) } }));
    assert_eq!(wait_for_submission(&task.id)["state"], "in_review");
    let tip = merge_on_forge(&format!(
        "git cherry-pick -x origin/tp/{} > /dev/null; echo later > b; git commit -qam Later",
        task.id
    ));
    let rebased_commit = team.run_shell(&remote, &format!("git rev-parse {tip}~"));
    set_pull_request_state(json!({ "state": "MERGED", "mergeCommit": { "oid": rebased_commit } }));
    assert_eq!(wait_for_submission(&task.id)["merged"], true);
}

#[test]
fn worktrees_resolve_to_repository_project_but_same_name_repository_does_not() {
    let team = TestServer::default();
    team.run_cli("memory put --topic cart --text 'Totals are in cents'");
    let task = team.create_committed_task("src", "mkdir src; touch src/a");
    team.run_shell(
        &team.repo,
        "git worktree add -q ../fix-cart; mkdir -p ../fix-cart/src ../other; git init -q ../other/shop",
    );
    for directory in [team.repo.with_file_name("fix-cart/src"), task.worktree.join("src")] {
        assert!(
            team.build_cli("memory search --query cents")
                .with_directory(&directory)
                .expect_success()
                .stdout
                .contains("cart")
        );
        assert_eq!(
            team.build_cli(&format!("task show {}", task.id)).with_directory(&directory).expect_json()["status"],
            "active"
        );
    }
    team.build_cli("memory search")
        .with_directory(team.repo.with_file_name("other/shop"))
        .expect_error(1, "not_initialized");
}
