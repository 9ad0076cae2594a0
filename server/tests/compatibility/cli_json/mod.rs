//! The `--json` output of every command that has one, in one scenario from `init` to a landed task and a backup.

mod recorder;

use std::path::PathBuf;

use serde_json::{Value, json};

use self::recorder::Recorder;
use crate::shape::Shape;
use crate::support::{TestEnvironment, get_string, run_expect_success, write_file};

const FORCE_PUSH: &str = "--action git.push --resource branch:main --field request.force=true";

#[test]
fn scenario_output_matches_snapshots() {
    let mut recorder = Recorder::new();
    record_setup(&mut recorder);
    record_identity(&mut recorder);
    record_plan(&mut recorder);
    record_authority(&mut recorder);
    record_approvals(&mut recorder);
    record_memory(&mut recorder);
    record_brain(&mut recorder);
    record_claims(&mut recorder);
    record_landing(&mut recorder);
    record_failures(&mut recorder);
    record_audit(&mut recorder);
    assert_event_shapes(&recorder.environment);
    record_maintenance(&mut recorder);
}

#[test]
fn demo_output_matches_snapshot() {
    let mut recorder = Recorder::new();
    recorder.record_success("demo");
    recorder.record_first_value("playground");
    recorder.assert_transcript("demo");
}

fn record_setup(recorder: &mut Recorder) {
    recorder.record_success("version");
    recorder.record_exit("whoami", 1);
    recorder.record_success("init --name acme --owner alice --port 0");
    recorder.record_success("status");
    let server = recorder.record_success("start");
    recorder.set_variable("url", &server["url"]);
    recorder.record_success("open --print");
    recorder.record_success("doctor --checks");
    recorder.record_success("project set checks true");
    recorder.record_success("project show");
    recorder.record_success("project list");
    recorder.record_success("key rotate");
    recorder.record_success("key show");
    recorder.record_success("dsh print-config");
    recorder.record_success("connect claude --dry-run");
    recorder.record_success("connect claude");
    recorder.record_in_terminal("guard off --for 1h --reason Maintenance");
    recorder.record_success("guard on");
    recorder.record_success("connect claude --remove");
    recorder.assert_transcript("setup");
}

fn record_identity(recorder: &mut Recorder) {
    recorder.record_success("whoami");
    let bob = recorder.record_success("user add --name bob --role maintainer");
    recorder.set_variable("bob", &bob["token"]);
    let robin = recorder.record_success("user add --name robin --role agent");
    recorder.set_variable("robin", &robin["token"]);

    let invitation = recorder.record_success("invite carol");
    recorder.set_variable("code", &invitation["code"]);
    let other_environment = TestEnvironment::new();
    let join_arguments = "join --server $url --code $code";
    let mut join_command = recorder.build_command(join_arguments);
    join_command.current_dir(&other_environment.repository).env("HOME", &other_environment.home);
    recorder.record_command(join_arguments, join_command, 0);

    recorder.record_success("role grant carol --role viewer");
    recorder.record_success("role revoke carol --role viewer");
    recorder.record_success("user set-role carol --role viewer");
    recorder.record_success("user disable carol --reason Leave");
    recorder.record_success("user enable carol");
    recorder.record_success("user list");
    recorder.record_success("user remove carol");
    let token = recorder.record_success("user token --label laptop --ttl 1d");
    recorder.set_variable("token_id", &token["id"]);
    recorder.record_success("user token --revoke $token_id");
    recorder.record_success("user token --list");
    recorder.record_success("agent add assistant");
    recorder.record_success("agent list");
    recorder.record_success("agent revoke assistant");
    recorder.assert_transcript("identity");
}

fn record_plan(recorder: &mut Recorder) {
    recorder.record_success("plan add store Storefront");
    recorder
        .record_success("plan add cart Cart --module store --scope cart --verify 'test -s cart/ok' --acceptance Works");
    recorder.record_success("plan add checkout Checkout --module store --scope checkout --after cart");
    recorder.record_success("plan add search Search --module store --scope search");
    recorder.record_success("plan set cart --priority 1");
    let operations = json!([{ "op": "update_node", "id": "search", "fields": { "note": "Use the index" } }]);
    write_file(&recorder.environment.root.join("edit.json"), operations.to_string());
    recorder.record_success("plan edit ../edit.json");
    recorder.record_success_as("$robin", "plan set search --priority 2 --reason Urgent");
    write_file(&recorder.environment.root.join("plan.md"), "# Welcome\n\n- [ ] Add a greeting\n");
    recorder.record_success("plan import ../plan.md --dry-run");
    recorder.record_success("plan import ../plan.md");
    recorder.record_success("plan show");
    recorder.record_success("plan show checkout");
    recorder.record_success("plan show --open");
    recorder.record_success("plan ready");
    recorder.record_success("plan why checkout");
    recorder.record_success("plan critical-path");
    recorder.record_success("plan export --mermaid");
    recorder.record_success("plan export --dir ../board");
    recorder.record_success("plan pause --for 1h --reason Refactoring");
    recorder.record_success("plan resume");
    recorder.assert_transcript("plan");
}

fn record_authority(recorder: &mut Recorder) {
    let task = recorder.record_success("task create --title Manual --scope manual --verify true");
    recorder.set_variable("task", &task["id"]);
    recorder.record_success("task verify $task --verify 'test -d .'");
    let mandate = recorder.record_success("mandate issue --subject robin --task $task --paths manual");
    recorder.set_variable("mandate", &mandate["mandate"]["id"]);
    recorder.set_variable("signed_mandate", &mandate["token"]);
    recorder.record_success("mandate verify --token $signed_mandate");
    let derived = recorder.record_success("mandate derive $mandate --paths manual/a");
    recorder.set_variable("derived_mandate", &derived["mandate"]["id"]);
    recorder.record_success("mandate revoke $derived_mandate --reason Unused");
    recorder.record_success("mandate list");
    let started = recorder.record_success("task start $task --id $mandate");
    // Uncommitted work keeps the server's periodic cleanup from removing this worktree before `task clean` lists it.
    write_file(&PathBuf::from(get_string(&started["worktree"])).join("manual/draft"), "text\n");
    recorder.set_variable("task_token", &started["context"]["taskToken"]);
    recorder.record_success_as("$task_token", "whoami");

    let lease = recorder.record_success_as("$task_token", "lease acquire --key file:manual/a");
    recorder.set_variable("lease", &lease["id"]);
    recorder.record_success_as("$task_token", "lease acquire --key file:manual/b --key dir:manual/c");
    recorder.record_success_as("$task_token", "lease renew $lease --ttl 20m");
    recorder.record_success_as("$task_token", "authorize --action fs.write --resource file:manual/a");
    recorder.record_success_as("$task_token", "lease release $lease");
    recorder.record_exit_as("$task_token", "authorize --action fs.write --resource file:manual/a", 1);
    recorder.record_success("lease list");
    recorder.record_success("lease replay");

    recorder.record_success("policy show");
    recorder.record_success("policy lint");
    recorder.record_success("policy apply");
    recorder.record_success("policy explain --action fs.write --resource file:manual/a --user robin");
    recorder.assert_transcript("authority");
}

fn record_approvals(recorder: &mut Recorder) {
    let request_arguments = format!("approval request {FORCE_PUSH}");
    for resolution in ["reject $approval --reason Unsafe", "approve $approval --reason Reviewed"] {
        let approval = recorder.record_success_as("$task_token", &request_arguments);
        recorder.set_variable("approval", &approval["id"]);
        recorder.record_success(resolution);
    }
    recorder.record_success("approval show $approval");
    recorder.record_success_as("$task_token", "approval wait $approval");
    recorder.record_success_as("$task_token", &format!("authorize {FORCE_PUSH} --approval $approval"));
    let approval = recorder.record_success_as("$task_token", &request_arguments);
    recorder.set_variable("approval", &approval["id"]);
    recorder.record_success_as("$task_token", "approval cancel $approval");
    recorder.record_success("approval list --all");
    recorder.assert_transcript("approvals");
}

fn record_memory(recorder: &mut Recorder) {
    let left = recorder.record_success("memory put --topic cache --text 'Use Redis' --path README.md --task $task");
    recorder.set_variable("left", &left["id"]);
    let right = recorder.record_success("memory put --topic cache --text 'Use no cache'");
    recorder.set_variable("right", &right["id"]);
    recorder.record_success("memory conflicts");
    recorder.record_success("memory resolve $left $right --both");
    recorder.record_success("memory supersede $left --text 'Use Valkey'");
    recorder.record_success("memory get $left");
    recorder.record_success("memory search cache");
    recorder.record_success("memory forget $right");

    let proposal = recorder.record_success_as("$bob", "memory put --visibility global --topic dates --text 'Use UTC'");
    recorder.set_variable("proposal", &proposal["id"]);
    let preference_arguments = "memory put --kind preference --topic indentation --text 'Use spaces'";
    let preference = recorder.record_success(preference_arguments);
    recorder.set_variable("preference", &preference["id"]);
    recorder.record_success_as("$bob", preference_arguments);
    recorder.environment.run_json("memory put --topic retries --text 'Retry twice'");
    recorder.record_success_as("$bob", "memory put --topic retries --text 'retry twice.'");
    let consolidation = recorder.record_success("memory consolidate");
    recorder.set_variable("consolidation", &consolidation["id"]);
    recorder.record_success("memory proposals");
    recorder.record_success("memory accept $proposal");
    recorder.record_success("memory share $preference");
    recorder.record_success("memory consolidate --undo $consolidation");
    recorder.record_success("memory export --dataset");
    recorder.assert_transcript("memory");
}

fn record_brain(recorder: &mut Recorder) {
    recorder.record_success("brain set charter --text 'Sell things'");
    recorder.record_success("brain state --stage beta --summary Started --active Research");
    recorder.record_success("brain todo Release");
    recorder.record_success("brain rule tests 'Every change has a test'");
    recorder.record_success("brain show");
    recorder.record_success("brain export ../brain");
    recorder.record_success("brain import ../brain");
    recorder.record_success("context --task cart");
    recorder.assert_transcript("brain");
}

fn record_claims(recorder: &mut Recorder) {
    recorder.record_success("task launch $task --detach -- true");
    recorder.record_success("task close $task --reason Obsolete");
    recorder.record_success("plan assign search alice");
    recorder.record_success("plan next --task search");
    recorder.record_success("plan check");
    let out_of_scope_file = recorder.environment.repository.join("out-of-scope.txt");
    write_file(&out_of_scope_file, "text\n");
    recorder.record_exit("plan check", 1);
    recorder.record_success("plan claims");
    recorder.record_success("status");
    recorder.record_success("plan unblock search --reason Accepted");
    std::fs::remove_file(out_of_scope_file).unwrap();
    recorder.record_success("plan release search --reason Postponed");
    recorder.record_success("task update search --status blocked --note Waiting");
    recorder.assert_transcript("claims");
}

fn record_landing(recorder: &mut Recorder) {
    let claim = recorder.record_success("plan next --task cart --worktree");
    let worktree = PathBuf::from(get_string(&claim["worktree"]));
    recorder.environment.commit_file(&worktree, "cart/draft", "The check fails without cart/ok.\n");
    recorder.record_exit("submit cart --merge", 1);
    recorder.environment.commit_file(&worktree, "cart/ok", "ok\n");
    recorder.record_success("submit cart");
    recorder.record_exit("task clean --dry-run", 1);
    recorder.record_success("submit cart --merge");
    assert_eq!(recorder.environment.run_git(&recorder.environment.repository, "show main:cart/ok"), "ok\n");
    recorder.record_success("task wait cart");
    recorder.record_success("task show cart");
    recorder.record_success("run --task checkout -- sh -c 'mkdir checkout && echo ok > checkout/ok'");
    recorder.record_success("queue");
    recorder.record_success("task list");
    recorder.assert_transcript("landing");
}

fn record_failures(recorder: &mut Recorder) {
    recorder.record_exit("lease acquire --unknown-flag", 2);
    recorder.record_exit("submit", 2);
    recorder.record_exit("init", 1);
    recorder.record_exit("recover", 1);
    recorder.record_exit_as("tp_unknown", "whoami", 1);
    recorder.record_exit_as("$robin", "key rotate", 1);
    recorder.record_exit("lease acquire --key file:a --ttl soon", 1);
    recorder.environment.run_json("lease acquire --key file:a");
    recorder.record_exit("lease acquire --key file:a", 3);
    recorder.record_exit("task show unknown", 1);
    recorder.record_exit("memory put --topic empty", 1);
    recorder.record_exit("plan edit ../edit.json --version 1", 3);
    recorder.record_exit("approve $approval", 3);
    recorder.record_exit("mandate verify --token invalid", 1);
    recorder.assert_transcript("failures");
}

fn record_audit(recorder: &mut Recorder) {
    recorder.record_success("events --types lease.acquired");
    recorder.record_first_value("events tail --types lease.acquired");
    recorder.record_success("audit --user alice --limit 1");
    recorder.record_success("audit sign --out ../checkpoint.json");
    recorder.record_success("audit verify --checkpoint ../checkpoint.json");
    recorder.assert_transcript("audit");
}

/// Compares the output of `audit export` with a snapshot that has the shape of `data` for each event type.
fn assert_event_shapes(environment: &TestEnvironment) {
    let mut shape = Shape::default();
    for line in run_expect_success(&mut environment.build_command("audit export")).lines() {
        let mut event: Value = line.parse().unwrap();
        let data = event.as_object_mut().unwrap().remove("data").unwrap();
        shape.add_value(&format!("{} data", get_string(&event["type"])), &data);
        shape.add_value("", &event);
    }
    insta::with_settings!({ snapshot_path => "../snapshots" }, { insta::assert_snapshot!("events", shape) });
}

fn record_maintenance(recorder: &mut Recorder) {
    recorder.environment.run_git(&recorder.environment.root, "clone --quiet shop blog");
    recorder.record_success("project add blog --repo ../blog");
    recorder.record_success("backup ../team.backup");
    recorder.record_success("stop");
    recorder.record_success("restore ../team.backup");
    recorder.record_in_terminal("recover");
    recorder.record_first_value("serve");
    recorder.assert_transcript("maintenance");
}
