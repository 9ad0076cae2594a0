//! The repository's own git settings in worktrees and checks. Global settings are tested through the built executable.

use serde_json::json;

use super::{GateFixture, TaskFixture};
use crate::support::run_shell;

/// Lists the changed paths after invalidating git's cached file metadata.
const LIST_CHANGES: &str = "git ls-files -z | xargs -0 touch -h -d 2001-01-01; git status --short";

async fn restart_task(task: &TaskFixture) {
    task.worker.call_expect_ok("task.start", json!({ "id": task.id })).await;
}

#[tokio::test]
async fn applies_line_endings_alike_in_worktree_commit_and_check() {
    for configure in [
        "git config core.autocrlf true",
        "printf '[core]\\nautocrlf\\n' >> .git/config",
        "git config core.eol crlf; echo '* text' > .git/info/attributes",
        "echo '* eol=crlf' > ../attributes; git config core.attributesFile ../attributes",
        "git config -f ../included core.autocrlf true; git config include.path ../../included",
    ] {
        let check = "cat src/ui.rs src/new; git status --short";
        let gate = GateFixture::new(json!({ "checks": [check] })).await;
        run_shell(&gate.repository, configure);
        let task = gate.claim_new_task(&["src/new"]).await;
        assert_eq!(run_shell(&task.worktree, "wc -c < src/ui.rs"), "4", "{configure}");
        assert_eq!(run_shell(&task.worktree, LIST_CHANGES), "", "{configure}");
        let submission = task.commit_changes("printf 'new\\r\\n' > src/new").submit_commit().await;
        assert_eq!(submission["changedFiles"], json!(["src/new"]), "{configure}");
        assert_eq!(submission["verify"][0]["output"], "ui\r\nnew\r\n", "{configure}");
        assert_eq!(run_shell(&gate.repository, "git cat-file -s main:src/new"), "4", "{configure}");
    }
}

#[tokio::test]
async fn applies_symlink_and_file_mode_settings() {
    let gate = GateFixture::new(json!({ "checks": ["test -f link -a ! -L link"] })).await;
    run_shell(&gate.repository, "ln -s docs link; git add link; git commit -qm Link");
    run_shell(&gate.repository, "git config core.symlinks false; git config core.fileMode false");
    let task = gate.claim_new_task(&["src/new"]).await;
    assert_eq!(run_shell(&task.worktree, "cat link"), "docs");
    task.commit_changes("chmod +x docs/a.md; touch src/new");
    assert_eq!(task.submit_for_outcome().await, "merged");
}

#[tokio::test]
async fn existing_worktree_keeps_line_endings_and_gets_new_ignore_patterns() {
    let gate = GateFixture::new(json!({})).await;
    run_shell(&gate.repository, "git config core.autocrlf true; echo old > .git/info/exclude");
    let task = gate.claim_new_task(&["src"]).await;
    run_shell(&task.worktree, "touch old new own; echo own >> .git/info/exclude");
    run_shell(&gate.repository, "git config core.autocrlf false; echo new > .git/info/exclude");
    restart_task(&task).await;
    assert_eq!(run_shell(&task.worktree, LIST_CHANGES), "?? old");
}

#[tokio::test]
async fn check_checkout_follows_changed_settings_and_attributes() {
    let gate = GateFixture::new(json!({ "checks": ["cat docs/a.md"] })).await;
    for (configure, change, expected) in [
        ("true", "touch first", "read\n"),
        ("git config core.autocrlf true", "touch second", "read\r\n"),
        ("true", "echo '*.md eol=lf' > docs/.gitattributes", "read\n"),
    ] {
        run_shell(&gate.repository, configure);
        let task = gate.claim_new_task(&["first", "second", "docs"]).await;
        assert_eq!(task.commit_changes(change).submit_commit().await["verify"][0]["output"], expected, "{change}");
    }
}

#[tokio::test]
async fn restores_settings_without_following_symlinks() {
    let gate = GateFixture::new(json!({})).await;
    run_shell(&gate.repository, "echo secret > .git/info/exclude; mkdir ../outside; echo kept > ../outside/exclude");
    let task = gate.claim_new_task(&["src"]).await;
    for damage in [
        "rm -r .git/info; ln -s ../../../outside .git/info",
        "ln -sf ../../../../outside/exclude .git/info/exclude",
        "rm .git/info/*; mkfifo .git/info/exclude .git/info/attributes",
        "ln -sf ../../../outside/exclude .git/config",
    ] {
        run_shell(&task.worktree, &format!("touch secret; {damage}"));
        restart_task(&task).await;
        assert_eq!(run_shell(&task.worktree, "git status --short"), "", "{damage}");
        assert_eq!(run_shell(&gate.scratch_directory, "cat outside/*"), "kept", "{damage}");
        assert_eq!(run_shell(&task.worktree, "grep -rl kept .git/info .git/config || true"), "", "{damage}");
    }
}

#[tokio::test]
async fn fifo_left_by_check_does_not_block_next_check() {
    let gate = GateFixture::new(json!({ "checks": ["mkfifo .gitattributes src/.gitignore"] })).await;
    for path in ["src/first", "src/second"] {
        let task = gate.claim_new_task(&[path]).await;
        assert_eq!(task.commit_changes(&format!("echo text > {path}")).submit_for_outcome().await, "merged");
    }
}
