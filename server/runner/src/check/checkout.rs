//! The gate's own checkout, in which the set-up and the checks run. It is reused, since creating one is slow.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use teamplane_git::Git;
use teamplane_git::settings::{GitSettings, SettingsDirectory};
use teamplane_model::error::IoContext;
use teamplane_model::id::CommitId;
use teamplane_model::{RepoPath, Result};
use teamplane_os::tree::remove_recursively;
use teamplane_sandbox::{PathPermission, SandboxPolicy};

use super::caches::BuildCaches;

/// Some test suites fail below a directory whose name starts with a dot, as Teamplane's state directory does.
const MOUNT_POINT: &str = "/checkout";
const MAX_WARM_CACHE_AGE: Duration = Duration::from_secs(24 * 60 * 60);

pub struct GateCheckout {
    /// The project's repository, whose objects the checkout shares.
    repository: Git,
    root: PathBuf,
    /// Outside `root` and read-only to checks, which could otherwise hide their edits from the next reset.
    git_directory: PathBuf,
    caches: BuildCaches,
}

impl GateCheckout {
    /// Creates `directory` if it is missing. `cache_paths` are the paths in the checkout that persist between runs.
    pub fn open(directory: &Path, repository: Git, cache_paths: Vec<RepoPath>) -> Result<Self> {
        let describe_action = || format!("create {directory:?}");
        fs::create_dir_all(directory).io_context(describe_action)?;
        let directory = directory.canonicalize().io_context(describe_action)?;
        let root = directory.join("checkout");
        let caches = BuildCaches::new(&directory, root.clone(), cache_paths);
        Ok(Self { repository, root, git_directory: directory.join("git"), caches })
    }

    /// Makes the checkout exactly `commit`, with the trusted caches. Returns the sandbox policy for checks in it.
    pub fn prepare_commit(&self, commit: &CommitId) -> Result<SandboxPolicy> {
        let common_directory = self.repository.find_common_directory()?;
        let settings = GitSettings::resolve(&self.repository, &common_directory)?;
        // If this fails, the reset deletes the caches and they are restored from the snapshot.
        self.caches.move_out_of_checkout().ok();
        // A check or a crash may have left the checkout in any state.
        if !self.is_reusable(commit, &settings) || self.reset_to_commit(commit, &settings).is_err() {
            self.recreate_repository(&common_directory)?;
            self.reset_to_commit(commit, &settings)?;
        }
        self.caches.restore_into_checkout().io_context(|| "restore the build caches".into())?;
        let policy = SandboxPolicy { mount_point: Some(MOUNT_POINT.into()), ..SandboxPolicy::new(&self.root) };
        Ok(policy
            .with_permission(PathPermission::Write, [self.get_home_directory()])
            .with_permission(PathPermission::Read, [self.git_directory.clone(), common_directory.join("objects")]))
    }

    pub fn get_home_directory(&self) -> PathBuf {
        self.caches.get_home_directory()
    }

    /// Returns true if no caches were saved within `MAX_WARM_CACHE_AGE`.
    pub fn has_cold_caches(&self) -> bool {
        self.caches.get_snapshot_age().is_none_or(|age| age > MAX_WARM_CACHE_AGE)
    }

    /// Marks the caches of the last run as trusted. Call it only after that run's change has landed.
    pub fn save_caches(&self) -> Result<()> {
        self.caches.commit_snapshot().io_context(|| "save the build caches".into())
    }

    /// Returns false if `commit` or `settings` may convert a file differently, since a reset skips unchanged files.
    fn is_reusable(&self, commit: &CommitId, settings: &GitSettings) -> bool {
        let command = ["diff-tree", "-r", "--quiet", "HEAD", commit, "--", ":(glob)**/.gitattributes"];
        self.get_settings_directory().has_same_conversion(settings) && self.build_git().run_command(&command).is_ok()
    }

    fn get_settings_directory(&self) -> SettingsDirectory {
        SettingsDirectory::new(self.git_directory.join("git-settings"))
    }

    /// Of the operator's git configuration only `GitSettings` applies. The rest could define filters that a change
    /// would then run.
    fn build_git(&self) -> Git {
        Git::new(&self.root)
            .with_variable("GIT_DIR", &self.git_directory)
            .with_variable("GIT_WORK_TREE", &self.root)
            .with_variable("GIT_CONFIG_GLOBAL", "/dev/null")
            .with_variable("GIT_CONFIG_NOSYSTEM", "1")
    }

    /// Replaces the checkout with an empty repository that shares the objects of `common_directory`.
    fn recreate_repository(&self, common_directory: &Path) -> Result<()> {
        let describe_action = || format!("create {:?}", self.root);
        remove_recursively(&self.root).io_context(describe_action)?;
        remove_recursively(&self.git_directory).io_context(describe_action)?;
        fs::create_dir(&self.root).io_context(describe_action)?;
        let object_format = self.repository.run_command(&["rev-parse", "--show-object-format"])?;
        let git = self.build_git();
        git.run_command(&["init", "--quiet", "--template=", "--object-format", &object_format])?;
        git.run_command(&["config", "--unset", "core.worktree"])?;
        let shared_objects = common_directory.join("objects").into_os_string().into_encoded_bytes();
        fs::write(self.git_directory.join("objects/info/alternates"), shared_objects).io_context(describe_action)?;
        match fs::copy(common_directory.join("shallow"), self.git_directory.join("shallow")) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause).io_context(describe_action),
            _ => Ok(()),
        }
    }

    fn reset_to_commit(&self, commit: &CommitId, settings: &GitSettings) -> Result<()> {
        let settings_directory = self.get_settings_directory();
        settings_directory.refresh_settings(settings)?;
        settings_directory.install_settings(&self.git_directory)?;
        let git = self.build_git();
        git.run_command(&["checkout", "--quiet", "--force", "--detach", commit])?;
        git.run_command(&["clean", "--quiet", "-ffdx"])?;
        let describe_action = || format!("clean {:?}", self.root);
        // `git clean` skips submodule directories and `.git` itself.
        if self.root.join(".gitmodules").exists() {
            let entries = git.run_nul_separated(&["ls-files", "-z", "--format=%(objectmode) %(path)"])?;
            for submodule in entries.iter().filter_map(|entry| entry.strip_prefix("160000 ")) {
                let directory = self.root.join(submodule);
                remove_recursively(&directory).io_context(describe_action)?;
                fs::create_dir(directory).io_context(describe_action)?;
            }
        }
        let git_file = self.root.join(".git");
        remove_recursively(&git_file).io_context(describe_action)?;
        fs::write(git_file, format!("gitdir: {}\n", self.git_directory.display())).io_context(describe_action)
    }
}
