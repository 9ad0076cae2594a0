//! Which changes the gate allows to land.

use serde_json::json;

use super::{BLOCKING_CHECK, GateFixture, TaskFixture, get_outcome};
use crate::support::{build_rule, get_string, merge_json, run_shell};

#[tokio::test]
async fn landing_completes_task_once_and_releases_leases_and_token() {
    let gate = GateFixture::new(json!({ "checks": ["echo private; grep -q new src/ui.rs"] })).await;
    let task = gate.claim_new_task(&["src"]).await;
    let owner = &gate.team.owner;
    assert_eq!(task.submit_for_outcome().await, "nothing_to_land");
    let submission = task.commit_changes("echo new > src/ui.rs; echo é > src/café.rs").submit_commit().await;
    assert_eq!(submission["merged"], true);
    assert_eq!(submission["changedFiles"], json!(["src/café.rs", "src/ui.rs"]));
    assert_eq!(get_string(&submission["mergeCommit"]), gate.get_main_commit());
    assert_eq!(get_string(&submission["verify"][0]["output"]), "private\n");

    let node = owner.call_expect_ok("plan.node", json!({ "id": task.id })).await.to_string();
    assert!(node.contains(r#""status":"done""#), "{node}");
    assert!(node.contains(&gate.get_main_commit()), "{node}");
    assert_eq!(owner.call_expect_ok("lease.list", json!({ "live": true })).await["leases"], json!([]));
    assert_eq!(task.worker.call_expect_error("me", json!({})).await, "401 invalid_token");
    assert_eq!(task.submit_commit().await, submission);
    let other_commit_input = json!({ "id": task.id, "merge": true, "commit": gate.get_main_commit() });
    assert_eq!(owner.call_expect_error("task.submit", other_commit_input).await, "409 task_already_merged");
    assert_eq!(owner.call_expect_error("task.start", json!({ "id": task.id })).await, "409 task_already_merged");
    let merge_events = gate.team.list_events("submit.merged").await;
    assert_eq!(merge_events.len(), 1);
    assert_eq!(merge_events[0]["data"]["verify"][0]["output"], "");
}

#[tokio::test]
async fn rejects_every_kind_of_change_outside_scope() {
    let gate = GateFixture::new(json!({})).await;
    let task = gate.claim_new_task(&["docs"]).await;
    let initial_commit = gate.get_main_commit();
    let add_submodule = format!("mkdir vendor; git update-index --add --cacheinfo 160000,{initial_commit},vendor");
    for (script, path) in [
        ("git mv src/db.rs docs/db.rs", "src/db.rs"),
        ("rm src/ui.rs", "src/ui.rs"),
        ("chmod +x src/ui.rs", "src/ui.rs"),
        ("ln -s docs link", "link"),
        (&add_submodule, "vendor"),
        ("git add -f .teamplane/.gitignore", ".teamplane/.gitignore"),
        ("echo x > 'src\\..\\docs\\x'", "src\\..\\docs\\x"),
    ] {
        let submission = task.commit_changes(script).submit_commit().await;
        assert_eq!(submission["ok"], false, "{submission}");
        assert_eq!(submission["refused"][0]["path"], path, "{submission}");
        run_shell(&task.worktree, "git reset -q HEAD~; git checkout -q .; git clean -qfd");
    }
    assert_eq!(gate.get_main_commit(), initial_commit);
    let reply = gate.team.owner.call_expect_ok("approval.list", json!({ "pending": true })).await;
    assert!(reply.to_string().contains("scope: src/db.rs"));
    assert_eq!(task.commit_changes("git mv docs/a.md docs/b.md").submit_for_outcome().await, "merged");
}

#[tokio::test]
async fn lease_does_not_override_mandate_or_policy() {
    let gate = GateFixture::new(json!({})).await;
    gate.team.add_rules(json!([build_rule("deny", "*", "fs.write", "file:d/**")])).await;
    for (directory, terms, expected) in [
        ("a", json!({ "actions": ["lease.acquire", "task.submit", "git.push"] }), "out_of_scope"),
        ("b", json!({ "maxWrites": 0 }), "write_limit"),
        ("d", json!({}), "policy_denied"),
        ("e", json!({ "maxWrites": 1 }), "merged"),
    ] {
        let task = gate.start_manual_task(merge_json(terms, json!({ "paths": [directory] }))).await;
        task.commit_changes(&format!("mkdir {directory}; touch {directory}/x"))
            .acquire_lease(&format!("dir:{directory}"))
            .await;
        let owners_submission = gate.team.owner.call_expect_ok("task.submit", json!({ "id": task.id })).await;
        assert_eq!(owners_submission["ok"], expected == "merged");
        assert_eq!(task.submit_for_outcome().await, expected);
    }
}

#[tokio::test]
async fn manual_task_requires_own_exclusive_lease() {
    let gate = GateFixture::new(json!({ "sharedPaths": ["deps.lock"] })).await;
    let task = gate.start_manual_task(json!({ "paths": ["src", "deps.lock"] })).await;
    assert_eq!(task.commit_changes("echo x > src/ui.rs; touch deps.lock").submit_for_outcome().await, "lease_required");
    let shared_lease = task.worker.call_expect_ok("lease.acquire", json!({ "key": "dir:src", "mode": "shared" })).await;
    assert_eq!(task.submit_for_outcome().await, "lease_required");
    task.worker.call_expect_ok("lease.release", json!({ "id": shared_lease["id"] })).await;
    task.acquire_lease("file:src/ui.rs").await;
    assert_eq!(task.submit_for_outcome().await, "merged");
}

#[tokio::test]
async fn excludes_files_merged_from_base_from_changed_files() {
    let gate = GateFixture::new(json!({})).await;
    let first_task = gate.claim_new_task(&["src"]).await;
    let second_task = gate.claim_new_task(&["src"]).await;
    assert_eq!(first_task.commit_changes("echo 21 >> src/db.rs").submit_for_outcome().await, "merged");
    gate.claim_new_task(&["src"]).await.acquire_lease("file:src/db.rs").await;
    second_task
        .commit_changes("echo x > src/ui.rs")
        .commit_changes("git fetch -q; git merge -q --no-commit origin/main; echo 22 >> src/db.rs");
    assert_eq!(second_task.submit_for_outcome().await, "lease_conflict");
    run_shell(&second_task.worktree, "git reset -q --hard HEAD~; git merge -q --no-edit origin/main");
    assert_eq!(second_task.submit_commit().await["changedFiles"], json!(["src/ui.rs"]));
    assert_eq!(gate.read_file_on_main("src/ui.rs"), "x");
}

#[tokio::test]
async fn rejects_invalid_submissions_before_running_checks() {
    let gate = GateFixture::new(json!({ "checks": ["touch SCRATCH/ran"] })).await;
    let owner = &gate.team.owner;
    let unstarted_task_id = gate.create_task(json!({})).await;
    let error = owner.call_expect_error("task.submit", json!({ "id": unstarted_task_id, "verify": [] })).await;
    assert_eq!(error, "422 verify_task_bound");
    let error = owner.call_expect_error("task.submit", json!({ "id": unstarted_task_id })).await;
    assert_eq!(error, "409 task_not_started");
    let task = gate.start_manual_task(json!({ "paths": ["src"], "branches": ["other"] })).await;
    task.commit_changes("echo x > src/ui.rs").acquire_lease("dir:src").await;
    let error = task.worker.call_expect_error("task.submit", json!({ "id": task.id, "merge": true })).await;
    assert_eq!(error, "403 forbidden");
    assert_eq!(gate.assignee.call_expect_error("task.submit", json!({ "id": task.id })).await, "403 forbidden");
    let error = owner.call_expect_error("task.submit", json!({ "id": task.id, "commit": "--all" })).await;
    assert_eq!(error, "422 invalid_commit");

    let corrupt_pack_input = json!({ "id": task.id, "commit": "1".repeat(40), "pack": "UEFDSw==" });
    assert_eq!(get_outcome(&owner.call_expect_ok("task.submit", corrupt_pack_input).await), "git_failed");
    run_shell(&task.worktree, "git checkout -q --orphan unrelated; git commit -qm Unrelated");
    assert_eq!(get_outcome(&task.worker.call_expect_ok("task.submit", json!({ "id": task.id })).await), "git_failed");
    owner.call_expect_ok("mandate.revoke", json!({ "id": task.mandate_id })).await;
    assert_eq!(task.worker.call_expect_error("task.submit", json!({ "id": task.id })).await, "403 mandate_revoked");
    assert!(!gate.scratch_directory.join("ran").exists());
}

#[tokio::test]
async fn rejects_landing_when_lease_or_mandate_ends_during_checks() {
    for expected in ["lease_required", "stale_fencing", "mandate_revoked"] {
        let gate = GateFixture::new(json!({ "checks": [BLOCKING_CHECK] })).await;
        let task = gate.start_manual_task(json!({ "paths": ["src"] })).await;
        let initial_commit = gate.get_main_commit();
        let lease_id = task.commit_changes("echo x > src/ui.rs").acquire_lease("dir:src").await;
        task.enqueue_commit().await;
        gate.wait_for_blocked_check().await;
        task.worker.call_expect_ok("lease.release", json!({ "id": lease_id })).await;
        match expected {
            "stale_fencing" => drop(task.acquire_lease("dir:src").await),
            "mandate_revoked" => {
                gate.team.owner.call_expect_ok("mandate.revoke", json!({ "id": task.mandate_id })).await;
            }
            _ => {}
        }
        gate.resume_checks();
        assert_eq!(gate.wait_for_outcome(&task).await, expected);
        assert_eq!(gate.get_main_commit(), initial_commit);
    }
}

#[tokio::test]
async fn approval_lands_exactly_one_commit_once() {
    let mut gate = GateFixture::new(json!({})).await;
    let example_policy = include_str!("../../../../../examples/policies/approve-landings.json");
    gate.team.owner.call_expect_ok("policy.put", example_policy.parse().unwrap()).await;
    let mut task = gate.claim_new_task(&["src"]).await;
    let submit_for_approval = async |task: &TaskFixture| {
        let error =
            task.worker.call_operation("task.submit", json!({ "id": task.id, "merge": true })).await.unwrap_err();
        assert_eq!(error.status, 428, "{error:?}");
        get_string(&error.details["approvalId"])
    };
    let approval_id = submit_for_approval(task.commit_changes("echo approved > src/ui.rs")).await;
    assert_eq!(submit_for_approval(&task).await, approval_id);
    let input = json!({ "id": approval_id, "approve": true });
    let approval = gate.team.owner.call_expect_ok("approval.resolve", input).await;
    let diff = gate.team.owner.call_expect_ok("gate.diff", json!({ "id": approval["fields"]["submission"] })).await;
    assert!(get_string(&diff["patch"]).contains("+approved"));
    assert_eq!(diff["commit"], approval["fields"]["request"]["commit"]);

    assert_ne!(submit_for_approval(task.commit_changes("echo other > src/ui.rs")).await, approval_id);
    run_shell(&task.worktree, "git reset -q --hard HEAD~");
    let (first_submission, second_submission) = tokio::join!(task.submit_commit(), task.submit_commit());
    assert_eq!(first_submission, second_submission);
    assert_eq!(first_submission["approvalId"], approval_id);
    assert_eq!(gate.read_file_on_main("src/ui.rs"), "approved");
    gate.team.restart_engine().await;
    task.worker = task.worker.reconnect_to(&gate.team);
    assert_eq!(task.submit_commit().await, first_submission);
    assert_eq!(gate.team.list_events("submit.merged").await.len(), 1);
}

#[tokio::test]
async fn task_without_scope_or_checks_requires_approval() {
    let gate = GateFixture::new(json!({})).await;
    let task = gate.claim_new_task(&[]).await;
    task.commit_changes("touch new");
    let input = json!({ "id": task.id, "merge": true });
    assert_eq!(task.worker.call_expect_error("task.submit", input.clone()).await, "428 approval_required");
    assert_eq!(get_outcome(&gate.team.owner.call_expect_ok("task.submit", input).await), "merged");
}

#[tokio::test]
async fn viewer_sees_queue_without_check_output() {
    let gate = GateFixture::new(json!({ "checks": ["echo private; false"] })).await;
    let task = gate.claim_new_task(&["src"]).await;
    let viewer = gate.team.add_member("vera", "viewer").await;
    assert_eq!(task.commit_changes("touch src/new").submit_for_outcome().await, "check_failed");
    let queue = viewer.call_expect_ok("gate.queue", json!({})).await;
    assert_eq!(queue["settled"][0]["state"], "rejected", "{queue}");
    assert!(!queue.to_string().contains("private"), "{queue}");
    assert_eq!(viewer.call_expect_error("task.submission", json!({ "id": task.id })).await, "403 forbidden");
    assert!(gate.team.owner.call_expect_ok("gate.queue", json!({})).await.to_string().contains("private\\n"));
}

#[tokio::test]
async fn task_with_inherited_scope_needs_no_approval() {
    let gate = GateFixture::new(json!({})).await;
    let task = gate.claim_new_task(&[]).await;
    let set_scope_op = json!({ "op": "update_node", "id": "inbox", "fields": { "scope": ["src"] } });
    gate.team.owner.call_expect_ok("plan.edit", json!({ "ops": [set_scope_op] })).await;
    assert_eq!(task.commit_changes("touch src/new").submit_for_outcome().await, "merged");
}

#[tokio::test]
async fn maintainer_approves_own_unscoped_task() {
    let mut gate = GateFixture::new(json!({})).await;
    gate.assignee = gate.team.add_member("mia", "maintainer").await;
    let task = gate.claim_new_task(&[]).await;
    task.commit_changes("touch new");
    let input = json!({ "id": task.id, "merge": true });
    let error = gate.assignee.call_operation("task.submit", input.clone()).await.unwrap_err();
    let request = json!({ "id": error.details["approvalId"], "approve": true });
    gate.assignee.call_expect_ok("approval.resolve", request).await;
    assert_eq!(get_outcome(&gate.assignee.call_expect_ok("task.submit", input).await), "merged");
}

#[tokio::test]
async fn rejects_removing_task_while_its_submission_is_queued() {
    let gate = GateFixture::new(json!({ "checks": [BLOCKING_CHECK] })).await;
    let task = gate.claim_new_task(&["src"]).await;
    let owner = &gate.team.owner;
    task.commit_changes("touch src/new").enqueue_commit().await;
    gate.wait_for_blocked_check().await;
    let released_task = owner.call_expect_ok("plan.release", json!({ "id": task.id })).await;
    let removal = json!({ "ops": [{ "op": "remove_node", "id": released_task["id"] }] });
    assert_eq!(owner.call_expect_error("plan.edit", removal.clone()).await, "409 task_landing");
    gate.resume_checks();
    assert_ne!(gate.wait_for_outcome(&task).await, "merged");
    owner.call_expect_ok("plan.edit", removal).await;
}

#[tokio::test]
async fn omits_added_then_removed_file_from_landed_history() {
    let gate = GateFixture::new(json!({})).await;
    let read_history = || run_shell(&gate.repository, "git log --format=%p --name-only main");
    let plain_task = gate.claim_new_task(&["src"]).await;
    assert_eq!(plain_task.commit_changes("echo x > src/plain.rs").submit_for_outcome().await, "merged");
    let parent_count = read_history().lines().next().unwrap().split(' ').count();
    assert_eq!(parent_count, 2);
    let task = gate.claim_new_task(&["src"]).await;
    task.commit_changes("echo key > prod.env; echo y > src/kept.rs").commit_changes("git rm -q prod.env");
    assert_eq!(task.submit_for_outcome().await, "merged");
    assert!(read_history().contains("src/kept.rs"), "{}", read_history());
    assert!(!read_history().contains("prod.env"), "{}", read_history());
}

#[tokio::test]
async fn ended_mandate_reads_own_submission_but_not_successors() {
    let gate = GateFixture::new(json!({ "checks": ["false"] })).await;
    let task = gate.start_manual_task(json!({ "paths": ["src"] })).await;
    task.commit_changes("echo x > src/ui.rs").acquire_lease("dir:src").await;
    assert_eq!(task.submit_for_outcome().await, "check_failed");
    let owner = &gate.team.owner;
    let task_input = json!({ "id": task.id });
    owner.call_expect_ok("plan.release", task_input.clone()).await;
    task.worker.call_expect_ok("task.submission", task_input.clone()).await;
    let claim = owner.call_expect_ok("plan.next", json!({ "task": task.id, "worktree": true })).await;
    let successor = owner.with_token(&get_string(&claim["token"]));
    task.commit_changes("echo y > src/ui.rs");
    successor.call_expect_ok("task.submit", task_input.clone()).await;
    assert_eq!(task.worker.call_expect_error("task.submission", task_input).await, "403 forbidden");
}
