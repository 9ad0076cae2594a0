//! The executors against a real repository in a temporary directory.

use std::fs;
use std::path::{Path, PathBuf};

use teamplane_git::Git;
use teamplane_model::executor::{BaseBranch, Executors, FileEdit, LandingDescription, MergeOutcome, TaskLanding};
use teamplane_model::gate::{Check, TaskContext};
use teamplane_model::id::{CommitId, TaskId};
use teamplane_model::{RepoPath, Timestamp};
use teamplane_sandbox::Sandbox;
use tempfile::TempDir;

use super::build_executors;

const SOURCE_FILE: &str = "app.py";
const ORIGINAL_SOURCE: &str = "def first():\n    return 1\n\n\ndef second():\n    return 2\n";

struct RepositoryFixture {
    directory: TempDir,
    executors: Executors,
    base: BaseBranch,
    initial_commit: CommitId,
    task_id: TaskId,
}

impl RepositoryFixture {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let repository = directory.path().canonicalize().unwrap().join("repository");
        fs::create_dir(&repository).unwrap();
        Git::new(&repository).run_command(&["init", "--quiet", "--initial-branch=main"]).unwrap();
        Self {
            directory,
            executors: build_executors(Sandbox::new_unconfined()),
            initial_commit: commit_source(&repository, ORIGINAL_SOURCE),
            base: BaseBranch { repository, branch: "main".parse().unwrap(), remote: None },
            task_id: "tsk_1".into(),
        }
    }

    fn create_worktree(&self) -> PathBuf {
        let context = TaskContext {
            version: 1,
            server: String::new(),
            project: "project".into(),
            task_id: self.task_id.clone(),
            branch: "tp/tsk_1".parse().unwrap(),
            base_branch: self.base.branch.clone(),
            mandate_id: None,
            mandate: None,
            task_token: None,
            paths: Default::default(),
            actions: Default::default(),
            branches: Vec::new(),
            generated_at: Timestamp::from_millis(0),
        };
        self.executors.worktrees.open_or_create_worktree(&self.base, &self.initial_commit, &context, "Agent").unwrap()
    }

    fn land_worktree(&self, worktree: &Path) -> Vec<String> {
        self.land_with_title(worktree, "Edit the source")
    }

    /// Merges the `HEAD` of `worktree` onto the base and advances the base. Returns the messages about checkouts.
    fn land_with_title(&self, worktree: &Path, title: &str) -> Vec<String> {
        let Executors { repositories, worktrees, .. } = &self.executors;
        let tip = repositories.fetch_tip(&self.base).unwrap();
        let packed = worktrees.pack_worktree_commit(worktree, None, &tip).unwrap().unwrap();
        assert!(!repositories.has_commit(&self.base, &packed.commit).unwrap());
        repositories.unpack_objects(&self.base, &packed.pack).unwrap();
        let description = LandingDescription { task_id: &self.task_id, title, agent_name: Some("bob\nthe agent") };
        let outcome = repositories.merge_commit(&self.base, &tip, &packed.commit, description).unwrap();
        let MergeOutcome::Merged { commit, changed_files } = outcome else { panic!("the merge conflicts") };
        assert_eq!(changed_files, [SOURCE_FILE]);
        repositories.advance_base(&self.base, &tip, &commit).unwrap();
        assert!(repositories.is_in_history(&self.base, &commit, &packed.commit).unwrap());
        repositories.update_checkouts(&self.base, &tip, &commit).unwrap()
    }

    fn get_source_path(&self) -> PathBuf {
        self.base.repository.join(SOURCE_FILE)
    }
}

fn commit_source(checkout: &Path, source: &str) -> CommitId {
    fs::write(checkout.join(SOURCE_FILE), source).unwrap();
    let git = Git::new(checkout).with_identity("Test", "test@example.com");
    git.commit_all_changes("Edit the source").unwrap();
    git.resolve_commit("HEAD").unwrap().unwrap()
}

#[test]
fn landing_preserves_uncommitted_edit_in_base_checkout() {
    let fixture = RepositoryFixture::new();
    let worktree = fixture.create_worktree();
    commit_source(&worktree, &ORIGINAL_SOURCE.replace('1', "10"));
    fs::write(fixture.get_source_path(), ORIGINAL_SOURCE.replace('2', "20")).unwrap();

    assert!(fixture.land_worktree(&worktree).is_empty());
    let expected = ORIGINAL_SOURCE.replace('1', "10").replace('2', "20");
    assert_eq!(fs::read_to_string(fixture.get_source_path()).unwrap(), expected);
}

#[test]
fn landing_moves_conflicting_checkout_to_fallback_branch() {
    let fixture = RepositoryFixture::new();
    let worktree = fixture.create_worktree();
    commit_source(&worktree, &ORIGINAL_SOURCE.replace('1', "10"));
    let uncommitted_source = ORIGINAL_SOURCE.replace('1', "11");
    fs::write(fixture.get_source_path(), &uncommitted_source).unwrap();

    assert_eq!(fixture.land_worktree(&worktree).len(), 1);
    assert_eq!(fs::read_to_string(fixture.get_source_path()).unwrap(), uncommitted_source);
    let branch = Git::new(&fixture.base.repository).get_current_branch().unwrap().unwrap();
    assert!(branch.starts_with("main-before-"), "{branch}");
}

#[test]
#[cfg(target_os = "linux")]
fn removes_worktree_only_after_its_work_lands() {
    let fixture = RepositoryFixture::new();
    let worktrees = &fixture.executors.worktrees;
    let repository = &fixture.base.repository;
    let worktree = fixture.create_worktree();
    commit_source(&worktree, "");

    worktrees.remove_idle_worktree(repository, &fixture.task_id, &[]).unwrap();
    assert_eq!(worktrees.list_worktree_tasks(repository), ["tsk_1"]);
    fixture.land_worktree(&worktree);
    worktrees.remove_idle_worktree(repository, &fixture.task_id, &[]).unwrap();
    assert!(!worktree.exists());
}

#[test]
fn title_cannot_forge_or_hide_trailers() {
    let fixture = RepositoryFixture::new();
    let repositories = &fixture.executors.repositories;
    let worktree = fixture.create_worktree();
    let git = Git::new(&fixture.base.repository);
    let scissors_line = "# ------------------------ >8 ------------------------";
    let cases = [
        ("Rotate tokens", "Rotate tokens"),
        ("#12: -m is an option", "#12: -m is an option"),
        ("Fix\n\nTeamplane-Task: tsk_2", "Fix  Teamplane-Task: tsk_2"),
        ("teamplane-agent : eve", "\"teamplane-agent : eve\""),
        ("teamplane: merge tsk_2", "\"teamplane: merge tsk_2\""),
        (scissors_line, &format!("\"{scissors_line}\"")),
    ];
    for (index, (title, expected_subject)) in cases.into_iter().enumerate() {
        commit_source(&worktree, &format!("version = {index}\n"));
        fixture.land_with_title(&worktree, title);
        let message = git.run_command(&["log", "-1", "--format=%s%n%(trailers)", "main"]).unwrap();
        assert_eq!(message, format!("{expected_subject}\nTeamplane-Task: tsk_1\nTeamplane-Agent: bob the agent\n"));
        let tip = repositories.fetch_tip(&fixture.base).unwrap();
        assert_eq!(repositories.find_task_landings(&fixture.base, &tip).unwrap()[0].task_id, "tsk_1");
    }
}

#[test]
fn finds_current_and_legacy_landings_on_first_parents_only() {
    let fixture = RepositoryFixture::new();
    let git = Git::new(&fixture.base.repository)
        .with_identity("Test", "test@example.com")
        .with_variable("GIT_COMMITTER_DATE", "1800000000 +0000");
    let create_commit = |parents: &[&CommitId], message| git.commit_tree("HEAD^{tree}", parents, message).unwrap();
    let legacy = create_commit(&[&fixture.initial_commit], "teamplane: merge tsk_old\n\nTeamplane-Task: tsk_title");
    let second_parent = create_commit(&[&legacy], "Work\n\nTeamplane-Task: tsk_side");
    let current = create_commit(&[&legacy, &second_parent], "Title\n\nTeamplane-Task: tsk_new");
    let tip = create_commit(&[&current], "Revert \"teamplane: merge tsk_old\"\n\nSee Teamplane-Task: tsk_prose");

    let committed_at = Timestamp::from_millis(1_800_000_000_000);
    let expected = [
        TaskLanding { task_id: "tsk_new".into(), commit: current, committed_at },
        TaskLanding { task_id: "tsk_old".into(), commit: legacy, committed_at },
    ];
    assert_eq!(fixture.executors.repositories.find_task_landings(&fixture.base, &tip).unwrap(), expected);
}

#[tokio::test]
async fn skips_setup_command_that_already_passed() {
    let fixture = RepositoryFixture::new();
    let worktree = fixture.create_worktree();
    let worktrees = &fixture.executors.worktrees;
    assert!(worktrees.run_setup(&worktree, "true").await.unwrap().unwrap().ok);
    assert!(worktrees.run_setup(&worktree, "true").await.unwrap().is_none());
}

#[tokio::test]
async fn runs_check_on_prepared_commit() {
    let fixture = RepositoryFixture::new();
    let directory = fixture.directory.path().join("gate");
    let workspace = fixture.executors.checks.open_workspace(&directory, &fixture.base, Vec::new()).unwrap();
    workspace.prepare_commit(&fixture.initial_commit).unwrap();

    let run = workspace.run_check(&Check::from("cat app.py")).await.unwrap();
    assert_eq!(run.output, ORIGINAL_SOURCE);
    assert_eq!(workspace.get_running_output(), "");
    assert!(workspace.has_cold_caches());
    workspace.save_caches().unwrap();
    assert!(!workspace.has_cold_caches());
}

#[test]
fn numbers_required_lines_at_tip_and_other_commits() {
    let fixture = RepositoryFixture::new();
    let tip = commit_source(&fixture.base.repository, &format!("import os\n{ORIGINAL_SOURCE}"));
    let path: RepoPath = SOURCE_FILE.parse().unwrap();
    let edit = FileEdit { path: &path, before: ORIGINAL_SOURCE, after: &ORIGINAL_SOURCE.replace('2', "20") };
    let other_commits = [fixture.initial_commit.clone(), tip.clone()];

    let leases = fixture.executors.symbols.find_required_leases(&fixture.base, &tip, &other_commits, edit);
    assert_eq!(leases.len(), 1);
    assert_eq!(leases[0].key.to_string(), "symbol:app.py#second");
    let first_lines: Vec<_> = leases[0].lines.iter().map(|lines| (&lines.base, lines.spans[0].start)).collect();
    assert_eq!(first_lines, [(&tip, 6), (&fixture.initial_commit, 5)]);
}
