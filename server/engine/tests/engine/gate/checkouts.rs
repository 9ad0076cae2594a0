//! How a landing updates a user's checkout of the repository.

use insta::assert_snapshot;
use serde_json::json;

use super::GateFixture;
use crate::support::run_shell;

/// Runs `preparation` in the user's checkout, then lands a task that commits the result of the script `change`.
async fn land_change(preparation: &str, change: &str) -> GateFixture {
    let gate = GateFixture::new(json!({})).await;
    run_shell(&gate.repository, preparation);
    assert_eq!(gate.claim_new_task(&["**"]).await.commit_changes(change).submit_for_outcome().await, "merged");
    gate
}

fn get_checkout_status(gate: &GateFixture) -> String {
    run_shell(&gate.repository, "git status --short --branch")
}

#[tokio::test]
async fn updates_base_checkout_and_keeps_unrelated_changes() {
    let preparation = "echo mine > docs/a.md; touch notes src/ui.rs; \
        printf '#!/bin/sh\\ntouch hooked' > .git/hooks/reference-transaction; chmod +x .git/hooks/*";
    let gate = land_change(preparation, "echo new > src/ui.rs; rm src/db.rs; mkdir src/db.rs; touch src/db.rs/x").await;
    assert_snapshot!(get_checkout_status(&gate), @r"
    ## main
     M docs/a.md
    ?? notes
    ");
    assert_eq!(run_shell(&gate.repository, "cat src/ui.rs src/db.rs/x"), "new");
}

#[tokio::test]
async fn checkout_is_clean_after_identical_change_lands() {
    let change = "echo new > src/ui.rs; echo added > src/added; rm docs/a.md";
    let gate = land_change(change, change).await;
    assert_eq!(get_checkout_status(&gate), "## main");
}

#[tokio::test]
async fn moves_checkout_with_conflicting_changes_to_new_branch() {
    for file in ["src/ui.rs", "untracked", ".env"] {
        let gate =
            land_change(&format!("echo mine > {file}"), &format!("echo theirs > {file}; git add -f {file}")).await;
        let status = get_checkout_status(&gate);
        assert!(status.starts_with("## main-before-"), "{status}");
        assert_eq!(run_shell(&gate.repository, &format!("cat {file}; git diff --cached")), "mine");
        assert_eq!(gate.read_file_on_main(file), "theirs");
    }
}

#[tokio::test]
async fn leaves_checkout_of_other_branch_unchanged() {
    let gate = land_change("git checkout -qb other", "echo new > src/ui.rs").await;
    assert_eq!(get_checkout_status(&gate), "## other");
    assert_eq!(run_shell(&gate.repository, "cat src/ui.rs; git show other:src/ui.rs"), "ui\nui");
}

#[tokio::test]
async fn keeps_non_overlapping_edit_uncommitted_in_landed_file() {
    let preparation =
        "seq 9 > src/ui.rs; git commit -qam Lines; sed -i s/9/mine/ src/ui.rs; echo staged > docs/a.md; git add docs";
    let gate = land_change(preparation, "sed -i s/1/theirs/ src/ui.rs; touch src/new").await;
    assert_snapshot!(get_checkout_status(&gate), @r"
    ## main
    M  docs/a.md
     M src/ui.rs
    ");
    assert_eq!(run_shell(&gate.repository, "grep '[a-z]' src/ui.rs"), "theirs\nmine");
    assert_eq!(run_shell(&gate.repository, "git diff --numstat"), "1\t1\tsrc/ui.rs");
}
