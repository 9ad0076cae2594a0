//! Symbol leases: which ones the guard and the gate acquire, and which ones conflict.

use serde_json::json;

use crate::gate::{GateFixture, TaskFixture};
use crate::support::{CallResult, get_string, run_shell};

const SOURCE_PATH: &str = "src/app.py";
const SOURCE: &str = "import a\nimport b\nimport c\nimport d\n\n\nclass S:\n    def one(self):\n        return 1\n    \
    def two(self):\n        return 2\n\n\ndef three():\n    return 3\n";

/// Commits `SOURCE` to `main`, and claims two tasks whose scopes include it.
async fn create_two_tasks() -> (GateFixture, TaskFixture, TaskFixture) {
    let gate = GateFixture::new(json!({})).await;
    std::fs::write(gate.repository.join(SOURCE_PATH), SOURCE).unwrap();
    run_shell(&gate.repository, "git add -A; git commit -qm App");
    let first_task = gate.claim_new_task(&["src"]).await;
    let second_task = gate.claim_new_task(&["src"]).await;
    (gate, first_task, second_task)
}

/// Checks the replacement of `from` by `to` with the guard, and writes it to the file if the guard allows it.
async fn apply_guarded_edit(task: &TaskFixture, from: &str, to: &str) -> CallResult {
    let path = task.worktree.join(SOURCE_PATH);
    let before = std::fs::read_to_string(&path).unwrap();
    let after = before.replacen(from, to, 1);
    let write = json!({ "checkout": task.worktree, "path": SOURCE_PATH, "text": { "before": before, "after": after } });
    let input = json!({ "checkout": task.worktree, "checkoutTask": task.id, "writes": [write] });
    let reply = task.worker.call_operation("guard.check", input).await?;
    std::fs::write(path, after).unwrap();
    Ok(reply)
}

/// Attempts an edit that must be denied, and returns the conflicting lease's symbol, or its key if it has no symbol.
async fn find_edit_conflict(task: &TaskFixture, from: &str, to: &str) -> String {
    get_string(&apply_guarded_edit(task, from, to).await.unwrap_err().details[0]["key"])
        .replace("symbol:src/app.py#", "")
}

#[tokio::test]
async fn top_level_edits_conflict_only_on_adjacent_lines() {
    let (_gate, first_task, second_task) = create_two_tasks().await;
    apply_guarded_edit(&first_task, "import a\n", "import x\nimport y\nimport z\n").await.unwrap();
    assert_eq!(find_edit_conflict(&second_task, "import b", "import q").await, "(top)");
    apply_guarded_edit(&second_task, "import d", "import q").await.unwrap();
    assert_eq!(
        find_edit_conflict(&first_task, "import c", "import w").await,
        "(top)",
        "a task's own insertions must not shift line numbers"
    );

    apply_guarded_edit(&first_task, "return 1", "return 10").await.unwrap();
    assert_eq!(find_edit_conflict(&second_task, "def two(self)", "def two(self, x)").await, "S.one");
    apply_guarded_edit(&second_task, "return 2", "return 20").await.unwrap();
    assert_eq!(first_task.commit_changes("true").submit_for_outcome().await, "merged");
    assert_eq!(second_task.commit_changes("true").submit_for_outcome().await, "merged");
}

#[tokio::test]
async fn landing_notifies_other_lease_holders_and_keeps_their_line_ranges() {
    let (gate, first_task, second_task) = create_two_tasks().await;
    let outdated_task = gate.claim_new_task(&["src"]).await;
    apply_guarded_edit(&first_task, "import a\n", "import v\nimport w\nimport x\n").await.unwrap();
    apply_guarded_edit(&second_task, "import d", "import q").await.unwrap();
    assert_eq!(first_task.commit_changes("true").submit_for_outcome().await, "merged");
    assert_eq!(gate.team.list_events("lease.outdated").await[0]["task"], second_task.id);
    assert!(
        apply_guarded_edit(&second_task, "return 2", "return 20")
            .await
            .unwrap()
            .to_string()
            .contains("Update from main")
    );
    assert!(
        apply_guarded_edit(&outdated_task, "return 3", "return 30")
            .await
            .unwrap()
            .to_string()
            .contains("differs from the file on main")
    );

    let new_task = gate.claim_new_task(&["src"]).await;
    assert_eq!(find_edit_conflict(&new_task, "import c", "import r").await, "(top)");
    assert_eq!(apply_guarded_edit(&new_task, "import x", "import r").await.unwrap()["notes"], json!([]));
}

#[tokio::test]
async fn nested_symbols_conflict_and_unparsable_file_needs_file_lease() {
    let (_gate, first_task, second_task) = create_two_tasks().await;
    let class_lease_id = first_task.acquire_lease("symbol:src/app.py#S").await;
    assert_eq!(find_edit_conflict(&second_task, "return 2", "return 20").await, "S");
    apply_guarded_edit(&second_task, "return 3", "return 30").await.unwrap();
    let error = first_task.worker.call_expect_error("lease.acquire", json!({ "key": "dir:src" })).await;
    assert_eq!(error, "409 lease_conflict");
    assert_eq!(find_edit_conflict(&second_task, "return 30", "return ((").await, "S");

    let input = json!({ "key": "symbol:src/app.py#S", "waitSeconds": 300 });
    let pending_lease = second_task.worker.call_expect_ok("lease.acquire", input);
    tokio::join!(pending_lease, first_task.worker.call_expect_ok("lease.release", json!({ "id": class_lease_id })));
    apply_guarded_edit(&second_task, "return 30", "return ((").await.unwrap();
    assert_eq!(find_edit_conflict(&first_task, "import a", "import x").await, "file:src/app.py");
}

#[tokio::test]
async fn gate_rejects_conflicting_changes_that_bypassed_guard() {
    let (_gate, first_task, second_task) = create_two_tasks().await;
    apply_guarded_edit(&first_task, "return 1", "return 10").await.unwrap();
    for (script, expected) in [
        ("sed -i.old 's/def one(self)/def one(self, x)/' src/app.py", "lease_conflict"),
        ("sed -i.old 's/def two(self)/def two(self, x)/' src/app.py", "lease_conflict"),
        ("git mv src/app.py src/moved.py", "lease_conflict"),
        ("sed -i.old 's/return 3/return 30/' src/app.py", "merged"),
    ] {
        let script = format!("git reset -q --hard origin/main; {script}; rm -f src/*.old");
        assert_eq!(second_task.commit_changes(&script).submit_for_outcome().await, expected, "{script}");
    }
    assert_eq!(first_task.commit_changes("true").submit_for_outcome().await, "merged");
}

#[tokio::test]
async fn manual_task_lands_only_leased_symbols() {
    let (gate, ..) = create_two_tasks().await;
    let task = gate.start_manual_task(json!({ "paths": ["src"] })).await;
    task.acquire_lease("symbol:src/app.py#S.one").await;
    task.commit_changes("sed -i.old 's/return/yield/; s/import a/import x/' src/app.py; rm src/*.old");
    assert_eq!(task.submit_for_outcome().await, "lease_required");
    task.acquire_lease("symbol:src/app.py#S.two").await;
    task.acquire_lease("symbol:src/app.py#three").await;
    assert_eq!(task.submit_for_outcome().await, "merged");
}
