//! What a landing may contain: no conflict markers, nested repositories or dropped commits, and a readable message.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{BLOCKING_CHECK, GateFixture, TaskFixture, get_outcome};
use crate::support::{get_string, run_shell};

/// A shell command that prints a conflict of five lines.
const PRINT_CONFLICT: &str = r"printf '<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> main\n'";
const ADD_SECRET: &str = "sed -i s/^1$/SECRET/ src/db.rs; echo SECRET > docs/key";
const EDIT_LAST_LINE: &str = "sed -i s/^20$/twenty/ src/db.rs";

/// A gate, and the repository in which its base is authoritative.
struct BaseFixture {
    gate: GateFixture,
    /// The checkout in which the person edits the base.
    checkout: PathBuf,
    authority: PathBuf,
}

impl BaseFixture {
    /// With a remote, the person works in a clone of their own, so the server learns of changes only by fetching.
    async fn new(settings: Value) -> Self {
        let is_local = settings["landing"] == "local";
        let gate = GateFixture::new(settings).await;
        if is_local {
            return Self { checkout: gate.repository.clone(), authority: gate.repository.clone(), gate };
        }
        let directory = &gate.scratch_directory;
        run_shell(directory, "git clone -q --bare shop remote; git clone -q remote person");
        run_shell(&gate.repository, "git remote add origin ../remote");
        Self { checkout: directory.join("person"), authority: directory.join("remote"), gate }
    }

    /// Runs `script` in the person's checkout, publishes `main`, and returns its tip.
    fn update_base(&self, script: &str) -> String {
        run_shell(&self.checkout, script);
        if self.checkout != self.authority {
            run_shell(&self.checkout, "git push -qf origin main");
        }
        run_shell(&self.checkout, "git rev-parse main")
    }

    fn commit_secret(&self) -> String {
        self.update_base(&format!("{ADD_SECRET}; git add -A; git commit -qm Leak"))
    }

    fn drop_last_commit(&self) {
        self.update_base("git reset -q --hard HEAD~");
    }

    fn read_file(&self, path: &str) -> String {
        run_shell(&self.authority, &format!("git show main:{path}"))
    }

    #[track_caller]
    fn assert_no_secret_in_history(&self) {
        let history = run_shell(&self.authority, "git log --patch -m --branches");
        assert!(!history.contains("SECRET"), "{history}");
    }
}

fn commit_on_main(gate: &GateFixture, script: &str) {
    run_shell(&gate.repository, &format!("{script}; git add -A; git commit -qm Base"));
}

async fn claim_unrestricted_task(gate: &GateFixture) -> TaskFixture {
    gate.claim_new_task(&["src", "docs", ".gitattributes", ".gitmodules"]).await
}

/// Returns `path: reason` for each refused path of `submission`.
fn list_refusals(submission: &Value) -> Vec<String> {
    let refused = submission["refused"].as_array().unwrap();
    refused.iter().map(|entry| format!("{}: {}", get_string(&entry["path"]), get_string(&entry["reason"]))).collect()
}

/// Returns the first command that the hint of `submission` quotes.
fn get_hinted_command(submission: &Value) -> String {
    get_string(&submission["next"]).split('`').nth(1).unwrap().into()
}

#[tokio::test]
async fn rejects_unresolved_merge_until_markers_are_removed() {
    let gate = GateFixture::new(json!({})).await;
    let task = gate.claim_new_task(&["src"]).await;
    commit_on_main(&gate, "echo theirs > src/ui.rs");
    task.commit_changes("echo ours > src/ui.rs");
    task.commit_changes("git fetch -q origin; git -c merge.conflictStyle=diff3 merge origin/main || true");

    let submission = task.submit_commit().await;
    assert_eq!(get_outcome(&submission), "conflict_markers");
    assert_eq!(submission["reason"], "the commit adds conflict markers: src/ui.rs (lines 1, 3, 5, 7)");
    assert_eq!(gate.read_file_on_main("src/ui.rs"), "theirs");
    assert_eq!(task.commit_changes("echo both > src/ui.rs").submit_for_outcome().await, "merged");
}

#[tokio::test]
async fn names_file_and_line_of_each_added_marker() {
    let gate = GateFixture::new(json!({})).await;
    commit_on_main(&gate, &format!("{PRINT_CONFLICT} > src/fixture"));
    commit_on_main(&gate, r"printf 'src/lock -diff\nsrc/wide conflict-marker-size=9\n' > .gitattributes");
    let task = gate.claim_new_task(&["src"]).await;
    task.commit_changes(&format!(
        r"{PRINT_CONFLICT} | sed 's/$/\r/' > src/crlf
        {PRINT_CONFLICT} > src/lock
        {PRINT_CONFLICT} | sed -E 's/^([<=>])/\1\1\1/' > src/wide
        printf 'caf\351\n<<<<<<<\n' > 'src/latin 1'
        echo '>>>>>>> main' >> src/db.rs
        ({PRINT_CONFLICT} | sed s/rs/RS/; {PRINT_CONFLICT}) > src/fixture"
    ));
    let expected = [
        "src/crlf: lines 1, 3, 5",
        "src/db.rs: line 21",
        "src/fixture: lines 1, 3, 5",
        "src/latin 1: line 2",
        "src/lock: lines 1, 3, 5",
        "src/wide: lines 1, 3, 5",
    ];
    assert_eq!(list_refusals(&task.submit_commit().await), expected);
}

#[tokio::test]
async fn lands_existing_markers_underlines_binaries_and_exempt_files() {
    let gate = GateFixture::new(json!({})).await;
    commit_on_main(&gate, &format!("for name in edited converted; do {PRINT_CONFLICT} > src/$name; done"));
    commit_on_main(&gate, &format!("(seq 100 150; {PRINT_CONFLICT}) > src/moved"));
    commit_on_main(&gate, "echo 'docs/by-base conflict-marker-size=32' > .gitattributes");
    let task = claim_unrestricted_task(&gate).await;
    task.commit_changes(&format!(
        r"sed -i -e '1i first' -e s/ours/edited/ src/edited
        sed -i 's/$/\r/' src/converted
        git mv src/moved src/renamed
        printf 'Heading\n=======\n\n|||||||\n< input\n>>> 1 + 1\n<<<<<<<< eight\n <<<<<<< indented\n' > docs/a.md
        (printf '\0\n'; {PRINT_CONFLICT}) > src/binary
        {PRINT_CONFLICT} | tee docs/by-base > docs/by-task
        echo 'docs/by-task conflict-marker-size=32' > .gitattributes"
    ));
    let submission = task.submit_commit().await;
    assert_eq!(get_outcome(&submission), "merged", "{submission}");
}

#[tokio::test]
async fn rejects_nested_repository_and_keeps_its_work() {
    let gate = GateFixture::new(json!({})).await;
    let task = gate.claim_new_task(&["src"]).await;
    run_shell(&task.worktree, "git init -q src/app; cd src/app; echo work > main; git add -A; git commit -qm App");
    let submission = task.commit_changes("true").submit_commit().await;
    assert_eq!(get_outcome(&submission), "nested_repository");
    assert_eq!(list_refusals(&submission), ["src/app: no path and url in .gitmodules"]);

    let command = get_hinted_command(&submission).replace("DIRECTORY", "src/app");
    task.commit_changes(&format!("mv src/app/.git ../../app.git; {command}"));
    assert_eq!(task.submit_for_outcome().await, "merged");
    assert_eq!(gate.read_file_on_main("src/app/main"), "work");
}

#[tokio::test]
async fn lands_gitlink_only_with_matching_path_and_url() {
    let gate = GateFixture::new(json!({})).await;
    commit_on_main(&gate, "git clone -q . src/unregistered");
    let task = claim_unrestricted_task(&gate).await;
    run_shell(&task.worktree, "git clone -q ../../shop src/lib");
    for content in [
        r#"[submodule "a.b"]\npath = src/other\nurl = ../lib"#,
        r#"[submodule "a.b"]\npath = src/lib\n[submodule "c"]\nurl = ../lib"#,
        "[malformed",
    ] {
        task.commit_changes(&format!(r"printf '{content}\n' > .gitmodules"));
        assert_eq!(task.submit_for_outcome().await, "nested_repository", "{content}");
    }
    task.commit_changes(r#"printf '[submodule "a.b"]\npath = src/lib\nurl = ../lib\n' > .gitmodules"#);
    assert_eq!(task.submit_for_outcome().await, "merged");

    let task = claim_unrestricted_task(&gate).await;
    assert_eq!(
        task.commit_changes("mv src/lib src/moved; git clone -q . src/moved").submit_for_outcome().await,
        "nested_repository"
    );
    assert_eq!(task.commit_changes("sed -i s,src/lib,src/moved, .gitmodules").submit_for_outcome().await, "merged");
}

#[tokio::test]
async fn lands_only_own_changes_after_base_drops_start_commit() {
    for landing in ["local", "push"] {
        for catch_up_command in ["true", "git merge -q origin/main", "git rebase -q origin/main"] {
            let base = BaseFixture::new(json!({ "landing": landing })).await;
            base.commit_secret();
            let task = base.gate.claim_new_task(&["src", "docs"]).await;
            task.commit_changes(EDIT_LAST_LINE);
            base.drop_last_commit();
            base.update_base("echo later > docs/a.md; git commit -qam Later");
            task.worker.call_expect_ok("task.start", json!({ "id": task.id })).await;
            run_shell(&task.worktree, &format!("git fetch -q origin; {catch_up_command}"));

            let submission = task.submit_commit().await;
            assert_eq!(submission["changedFiles"], json!(["src/db.rs"]), "{landing}, {catch_up_command}");
            assert!(base.read_file("src/db.rs").ends_with("twenty"));
            assert_eq!(base.read_file("docs/a.md"), "later");
            base.assert_no_secret_in_history();
            let diff = base.gate.team.owner.call_expect_ok("gate.diff", json!({ "id": submission["id"] })).await;
            let patch = get_string(&diff["patch"]);
            assert!(patch.contains("+twenty"), "{patch}");
            assert!(!patch.contains("SECRET"), "{patch}");
        }
    }
}

#[tokio::test]
async fn omits_dropped_commit_that_task_merged_after_its_start() {
    for landing in ["local", "push"] {
        let base = BaseFixture::new(json!({ "landing": landing })).await;
        let task = base.gate.claim_new_task(&["src", "docs"]).await;
        task.commit_changes(EDIT_LAST_LINE);
        base.commit_secret();
        task.worker.call_expect_ok("task.start", json!({ "id": task.id })).await;
        run_shell(&task.worktree, "git fetch -q origin; git merge -q origin/main; test -e docs/key");
        base.drop_last_commit();

        assert_eq!(task.submit_for_outcome().await, "merged");
        assert!(base.read_file("src/db.rs").ends_with("twenty"));
        base.assert_no_secret_in_history();
    }
}

#[tokio::test]
async fn omits_dropped_commit_given_only_pinned_start_or_only_reflog() {
    for script in [
        "git reflog expire --expire=now --all; git gc -q --prune=now",
        "rm -r .git/logs",
        "git for-each-ref --format='delete %(refname)' refs/teamplane | git update-ref --stdin",
    ] {
        let base = BaseFixture::new(json!({ "landing": "local" })).await;
        base.commit_secret();
        let task = base.gate.claim_new_task(&["src", "docs"]).await;
        base.drop_last_commit();
        run_shell(&base.checkout, script);
        assert_eq!(task.commit_changes(EDIT_LAST_LINE).submit_for_outcome().await, "merged", "{script}");
        base.assert_no_secret_in_history();
    }
}

#[tokio::test]
async fn omits_commit_that_base_drops_during_checks() {
    for landing in ["local", "push"] {
        let base = BaseFixture::new(json!({ "landing": landing, "checks": [BLOCKING_CHECK] })).await;
        base.commit_secret();
        let task = base.gate.claim_new_task(&["src", "docs"]).await;
        task.commit_changes(EDIT_LAST_LINE).enqueue_commit().await;
        base.gate.wait_for_blocked_check().await;
        base.drop_last_commit();
        base.gate.resume_checks();
        assert_eq!(base.gate.wait_for_outcome(&task).await, "merged");
        base.assert_no_secret_in_history();
    }
}

#[tokio::test]
async fn rejects_change_that_depends_on_dropped_commit_with_working_hint() {
    for script in ["echo more >> docs/key", "git mv docs/key docs/renamed", "sed -i s/^2$/two/ src/db.rs"] {
        let base = BaseFixture::new(json!({ "landing": "local" })).await;
        base.commit_secret();
        let task = base.gate.claim_new_task(&["src", "docs"]).await;
        task.commit_changes("echo own > src/ui.rs").commit_changes(script);
        base.drop_last_commit();
        let submission = task.submit_commit().await;
        assert_eq!(get_outcome(&submission), "merge_conflict", "{script}");
        assert_eq!(list_refusals(&submission).len(), 1);

        run_shell(&task.worktree, &format!("{} || git cherry-pick --skip", get_hinted_command(&submission)));
        assert_eq!(task.submit_for_outcome().await, "merged");
        assert_eq!(base.read_file("src/ui.rs"), "own");
        base.assert_no_secret_in_history();
    }
}

#[tokio::test]
async fn rejects_dropped_commit_cherry_picked_onto_own_commit() {
    let base = BaseFixture::new(json!({ "landing": "local" })).await;
    let task = base.gate.claim_new_task(&["src", "docs"]).await;
    task.commit_changes(EDIT_LAST_LINE);
    run_shell(&task.worktree, &format!("git cherry-pick {}", base.commit_secret()));
    base.drop_last_commit();
    let submission = task.submit_commit().await;
    assert_eq!(get_outcome(&submission), "merge_conflict");

    run_shell(&task.worktree, &get_hinted_command(&submission));
    assert_eq!(task.submit_for_outcome().await, "merged");
    base.assert_no_secret_in_history();
}

#[tokio::test]
async fn does_not_push_dropped_commit_for_pull_request() {
    let base = BaseFixture::new(json!({ "landing": "pull_request" })).await;
    base.commit_secret();
    let task = base.gate.claim_new_task(&["src"]).await;
    base.drop_last_commit();
    assert_eq!(task.commit_changes(EDIT_LAST_LINE).submit_for_outcome().await, "merge_conflict");
    base.assert_no_secret_in_history();
}

#[tokio::test]
async fn lands_on_amended_rebased_or_recreated_base() {
    for script in [
        "git commit -q --amend -m Reworded",
        "echo amended > docs/a.md; git commit -qa --amend --no-edit",
        "git checkout -qb side HEAD~; touch side; git add side; git commit -qm Side; git rebase -q side main",
        "git checkout -q --orphan root; git commit -qm Root; git branch -M main",
    ] {
        let gate = GateFixture::new(json!({})).await;
        commit_on_main(&gate, "echo feature > src/feature");
        let task = gate.claim_new_task(&["src"]).await;
        task.commit_changes("echo extended >> src/feature");
        run_shell(&gate.repository, script);

        assert_eq!(task.submit_commit().await["changedFiles"], json!(["src/feature"]), "{script}");
        assert_eq!(gate.read_file_on_main("src/feature"), "feature\nextended");
        assert!(!task.worktree.exists());
    }
}

#[tokio::test]
async fn keeps_task_commits_when_dropped_commit_is_not_in_their_history() {
    let base = BaseFixture::new(json!({ "landing": "local" })).await;
    let task = base.gate.claim_new_task(&["src"]).await;
    base.commit_secret();
    base.drop_last_commit();
    let submission = task.commit_changes(EDIT_LAST_LINE).submit_commit().await;
    assert_eq!(submission["commit"], run_shell(&base.authority, "git rev-parse main^2"));
}

#[tokio::test]
async fn lands_own_commit_with_author_date_and_subject_of_dropped_commit() {
    let base = BaseFixture::new(json!({ "landing": "local" })).await;
    let task = base.gate.claim_new_task(&["src"]).await;
    let commit_command = "git add -A; git commit -qm Work --date=2026-01-01T00:00:00Z";
    base.update_base(&format!("echo SECRET > docs/key; {commit_command}"));
    base.drop_last_commit();
    run_shell(&task.worktree, &format!("{EDIT_LAST_LINE}; {commit_command}"));
    assert_eq!(task.submit_for_outcome().await, "merged");
}

#[tokio::test]
async fn shows_diff_of_landing_that_base_dropped_later() {
    let base = BaseFixture::new(json!({ "landing": "local" })).await;
    let submission = base.gate.claim_new_task(&["src"]).await.commit_changes(EDIT_LAST_LINE).submit_commit().await;
    base.drop_last_commit();
    let diff = base.gate.team.owner.call_expect_ok("gate.diff", json!({ "id": submission["id"] })).await;
    assert!(get_string(&diff["patch"]).contains("+twenty"), "{diff}");
}

#[tokio::test]
async fn landing_message_has_title_and_trailers() {
    let gate = GateFixture::new(json!({})).await;
    let task = gate.claim_new_task(&["src"]).await;
    assert_eq!(task.commit_changes("touch src/new").submit_for_outcome().await, "merged");
    let message = run_shell(&gate.repository, "git log -1 --format=%B main");
    assert_eq!(message, format!("Change something\n\nTeamplane-Task: {}\nTeamplane-Agent: bob", task.id));
}
