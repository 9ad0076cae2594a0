//! `RepositoryExecutor`, on top of `git` and `gh`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use quick_cache::sync::Cache;
use teamplane_git::{Base, Git, base_checkouts, forge};
use teamplane_model::executor::{
    BaseBranch, LandingDescription, MergeOutcome, PullRequestStatus, RepositoryExecutor, TaskLanding,
};
use teamplane_model::gate::Submission;
use teamplane_model::id::CommitId;
use teamplane_model::resource::BranchName;
use teamplane_model::{RepoPath, Result};
use teamplane_symbols::MAX_SOURCE_BYTES;

/// A commit id determines its files in every repository, so the key needs no repository.
static TEXT_CACHE: LazyLock<Cache<(CommitId, RepoPath), Arc<str>>> = LazyLock::new(|| Cache::new(32));

pub struct LocalRepositories;

impl RepositoryExecutor for LocalRepositories {
    fn find_git_directory(&self, repository: &Path) -> Result<PathBuf> {
        Git::new(repository).find_common_directory()
    }

    fn fetch_tip(&self, base: &BaseBranch) -> Result<CommitId> {
        Base::from(base).fetch_tip()
    }

    fn read_known_tip(&self, base: &BaseBranch) -> Option<CommitId> {
        Base::from(base).read_known_tip()
    }

    fn list_commits(&self, base: &BaseBranch, tip: &CommitId, max_count: usize) -> Result<Vec<CommitId>> {
        Base::from(base).git.list_first_parents(tip, max_count)
    }

    fn find_task_landings(&self, base: &BaseBranch, tip: &CommitId) -> Result<Vec<TaskLanding>> {
        Base::from(base).git.find_task_landings(tip)
    }

    fn has_commit(&self, base: &BaseBranch, commit: &CommitId) -> Result<bool> {
        Ok(Base::from(base).git.resolve_commit(commit)?.as_ref() == Some(commit))
    }

    fn is_in_history(&self, base: &BaseBranch, tip: &CommitId, commit: &CommitId) -> Result<bool> {
        Base::from(base).git.is_in_history(tip, commit)
    }

    fn pack_objects(&self, base: &BaseBranch, commit: &CommitId, tip: &CommitId) -> Result<Vec<u8>> {
        Base::from(base).git.pack_objects(commit, std::slice::from_ref(tip))
    }

    fn unpack_objects(&self, base: &BaseBranch, pack: &[u8]) -> Result<()> {
        Base::from(base).git.unpack_objects(pack)
    }

    fn merge_commit(
        &self,
        base: &BaseBranch,
        onto: &CommitId,
        commit: &CommitId,
        description: LandingDescription<'_>,
    ) -> Result<MergeOutcome> {
        Base::from(base).create_merge_commit(onto, commit, description)
    }

    fn read_patch(&self, base: &BaseBranch, onto: &CommitId, commit: &CommitId) -> Result<Option<Vec<u8>>> {
        Base::from(base).read_merge_patch(onto, commit)
    }

    fn read_text(&self, base: &BaseBranch, commit: &CommitId, file: &RepoPath) -> Option<Arc<str>> {
        let load_text = || {
            let object_name = format!("{commit}:{file}");
            let bytes = Base::from(base).git.read_blob(&object_name).ok()?;
            String::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_SOURCE_BYTES).map(Arc::from)
        };
        TEXT_CACHE.get_or_insert_with(&(commit.clone(), file.clone()), || load_text().ok_or(())).ok()
    }

    fn count_changed_lines(
        &self,
        base: &BaseBranch,
        older: &CommitId,
        newer: &CommitId,
        path: &RepoPath,
    ) -> Result<usize> {
        Base::from(base).git.count_changed_lines(older, newer, path)
    }

    fn count_lines(&self, base: &BaseBranch, commit: &CommitId, path: &RepoPath) -> Result<Option<usize>> {
        Base::from(base).git.count_lines(commit, path)
    }

    fn advance_base(&self, base: &BaseBranch, from: &CommitId, to: &CommitId) -> Result<()> {
        Base::from(base).advance_tip(from, to)
    }

    fn update_checkouts(&self, base: &BaseBranch, from: &CommitId, to: &CommitId) -> Result<Vec<String>> {
        base_checkouts::update_checkouts(&Base::from(base), from, to)
    }

    fn open_pull_request(&self, base: &BaseBranch, branch: &BranchName, submission: &Submission) -> Result<String> {
        let base = Base::from(base);
        if let Some(onto) = &submission.onto {
            base.require_no_dropped_commits(onto, &submission.commit, &submission.task_id)?;
        }
        forge::open_pull_request(&base, branch, submission)
    }

    fn get_pull_request_status(&self, base: &BaseBranch, submission: &Submission) -> Result<PullRequestStatus> {
        forge::get_pull_request_status(&Base::from(base), submission)
    }
}
