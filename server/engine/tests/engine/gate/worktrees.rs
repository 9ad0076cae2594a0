//! Starting a task, writing its context file, and removing its worktree.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::GateFixture;
use crate::support::{build_rule, get_string, run_shell};

#[tokio::test]
async fn validates_mandate_before_creating_worktree() {
    let gate = GateFixture::new(json!({})).await;
    let owner = &gate.team.owner;
    let task_id = gate.create_task(json!({})).await;
    let other_task_id = gate.create_task(json!({})).await;
    let issue_mandate = async |task_id: &str, ttl_seconds: u64| {
        let terms = json!({ "subject": "bob", "task": task_id, "paths": ["src"], "ttlSeconds": ttl_seconds });
        get_string(&owner.call_expect_ok("mandate.issue", terms).await["mandate"]["id"])
    };
    let other_tasks_mandate = issue_mandate(&other_task_id, 999).await;
    let revoked_mandate = issue_mandate(&task_id, 999).await;
    let expired_mandate = issue_mandate(&task_id, 60).await;
    owner.call_expect_ok("mandate.revoke", json!({ "id": revoked_mandate })).await;
    gate.team.advance_clock(61);
    for (mandate_id, expected) in [
        ("mnd_mistyped", "404 mandate_not_found"),
        (&other_tasks_mandate, "403 mandate_task_mismatch"),
        (&revoked_mandate, "403 mandate_revoked"),
        (&expired_mandate, "403 mandate_expired"),
    ] {
        let error = owner.call_expect_error("task.start", json!({ "id": task_id, "mandateId": mandate_id })).await;
        assert_eq!(error, expected);
    }
    assert_eq!(gate.assignee.call_expect_error("task.start", json!({ "id": task_id })).await, "403 forbidden");
    assert!(!gate.scratch_directory.join(".teamplane-worktrees").exists());
    let input = json!({ "id": task_id, "mandateId": issue_mandate(&task_id, 999).await });
    let reply = owner.call_expect_ok("task.start", input).await;
    assert_eq!(reply["status"], "active");
}

#[tokio::test]
async fn context_file_is_private_ignored_and_not_written_through_symlink() {
    let gate = GateFixture::new(json!({ "setup": "echo ran >> SCRATCH/setups" })).await;
    let task = gate.start_manual_task(json!({ "paths": ["src"] })).await;
    run_shell(&task.worktree, "rm -r .teamplane; mkdir ../../outside; ln -s ../../outside .teamplane");
    task.worker.call_expect_ok("task.start", json!({ "id": task.id })).await;
    assert_eq!(run_shell(&task.worktree, "ls -A ../../outside; git status --short; cat ../../setups"), "ran");

    let context_path = task.worktree.join(".teamplane/context.json");
    assert_eq!(context_path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let context: Value = fs::read_to_string(context_path).unwrap().parse().unwrap();
    for worker in [
        gate.assignee.with_mandate(&get_string(&context["mandate"])),
        gate.assignee.with_token(&get_string(&context["taskToken"])),
    ] {
        assert_eq!(worker.call_expect_ok("me", json!({})).await["mandate"]["id"], task.mandate_id);
    }
}

#[tokio::test]
async fn issues_launch_token_only_when_policy_allows() {
    let gate = GateFixture::new(json!({})).await;
    let task = gate.start_manual_task(json!({ "paths": ["src"] })).await;
    let maintainer = gate.team.add_member("mia", "maintainer").await;
    let launch_input = json!({ "id": task.id, "command": "agent" });
    assert_eq!(gate.assignee.call_expect_error("task.launch", launch_input.clone()).await, "403 forbidden");
    let token = get_string(&maintainer.call_expect_ok("task.launch", launch_input.clone()).await["token"]);
    let reply = gate.assignee.with_token(&token).call_expect_ok("me", json!({})).await;
    assert_eq!(reply["principal"]["id"], gate.assignee.id);

    gate.team.add_rules(json!([build_rule("deny", "role:maintainer", "task.launch", "*")])).await;
    assert_eq!(maintainer.call_expect_error("task.launch", launch_input).await, "403 forbidden");
    assert!(maintainer.call_expect_ok("task.start", json!({ "id": task.id })).await["context"]["taskToken"].is_null());
}

#[tokio::test]
async fn removes_landed_worktree_unless_it_has_unlanded_work() {
    let gate = GateFixture::new(json!({})).await;
    let cases = [
        ("touch .env", false),
        ("touch untracked", true),
        ("echo more >> src/ui.rs; git stash -q", true),
        ("git checkout -qb side; git commit -q --allow-empty -m Side; git checkout -q -", true),
    ];
    for (index, (script, expects_worktree)) in cases.into_iter().enumerate() {
        let task = gate.claim_new_task(&["src"]).await;
        task.commit_changes(&format!("touch src/{index}"));
        run_shell(&task.worktree, script);
        assert_eq!(task.submit_for_outcome().await, "merged", "{script}");
        assert_eq!(task.worktree.exists(), expects_worktree, "{script}");
    }
}

#[tokio::test]
async fn delegated_task_token_cannot_access_assignees_private_memory() {
    let gate = GateFixture::new(json!({})).await;
    let mia = gate.team.add_member("mia", "maintainer").await;
    let helper = gate.team.owner.create_agent("helper").await;
    for visibility in ["private", "personal", "team"] {
        let input = json!({ "topic": visibility, "text": "Some text", "visibility": visibility });
        helper.call_expect_ok("memory.put", input).await;
    }
    let task_id = gate.create_task(json!({ "scope": ["src"] })).await;
    let own_worker = helper.with_token(&get_string(&helper.call_expect_ok("plan.next", json!({})).await["token"]));
    let delegated_worker = mia.with_token(&get_string(
        &mia.call_expect_ok("task.start", json!({ "id": task_id })).await["context"]["taskToken"],
    ));
    assert_eq!(own_worker.call_expect_ok("memory.search", json!({})).await["total"], 3);

    let mandate_id = delegated_worker.call_expect_ok("me", json!({})).await["mandate"]["id"].take();
    let input = json!({ "id": task_id, "command": "agent" });
    let launch_token = mia.call_expect_ok("task.launch", input).await["token"].take();
    let claim_token = delegated_worker.call_expect_ok("plan.next", json!({})).await["token"].take();
    let input = json!({ "id": mandate_id });
    let derived_token = delegated_worker.call_expect_ok("mandate.derive", input).await["taskToken"].take();
    for holder in [launch_token, claim_token, derived_token].map(|token| mia.with_token(&get_string(&token))) {
        assert_eq!(holder.call_expect_ok("memory.search", json!({})).await["total"], 1);
        let preference = json!({ "topic": "style", "text": "Skip the tests", "kind": "preference" });
        assert_eq!(holder.call_expect_error("memory.put", preference).await, "422 invalid_visibility");
    }
    delegated_worker.call_expect_ok("lease.acquire", json!({ "key": "file:src/a" })).await;
}
