//! A task's own checkout: a clone that shares the repository's objects and cannot modify the repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use teamplane_model::error::IoContext;
use teamplane_model::gate::{CONTEXT_FILE, TaskContext};
use teamplane_model::id::{CommitId, TaskId};
use teamplane_model::resource::BranchName;
use teamplane_model::{Error, ErrorCode, Result, canonical};
use teamplane_os::files::write_private_file;
use teamplane_os::random::generate_random_hex;
use teamplane_os::tree::remove_recursively;
use teamplane_sandbox::{PathPermission, Sandbox, SandboxPolicy};

use crate::objects::format_task_ref;
use crate::settings::{GitSettings, SettingsDirectory};
use crate::{Base, Git, TEAMPLANE_EMAIL};

/// The name of the directory, beside a repository, that holds its tasks' worktrees.
pub const WORKTREES_DIRECTORY: &str = ".teamplane-worktrees";

/// The entries of a git directory that a fetch reads. `config` stays hidden, since a remote URL can hold credentials.
const SHARED_GIT_ENTRIES: [&str; 5] = ["objects", "refs", "HEAD", "packed-refs", "shallow"];

/// The file, in the metadata directory, that holds the path of the source repository's git directory.
const REPOSITORY_FILE: &str = "repository";

#[derive(Debug, Clone)]
pub struct Worktree {
    pub path: PathBuf,
    /// The git directory of the repository whose objects this worktree shares.
    pub repository: PathBuf,
    /// Holds Teamplane's state for this worktree. The worker cannot write it, except for the `home` subdirectory.
    metadata_directory: PathBuf,
}

/// Returns a git for any checkout on this machine. In a task's worktree it is confined, because the task controls the
/// git configuration there, which can name programs to run.
pub fn open_checkout(directory: &Path) -> Git {
    static SANDBOX: LazyLock<Sandbox> = LazyLock::new(Sandbox::from_environment);
    match Worktree::discover(directory) {
        Some(worktree) => worktree.build_confined_git(&SANDBOX),
        None => Git::new(directory),
    }
}

impl Worktree {
    /// Returns the directory beside `repository` that holds its tasks' worktrees.
    pub fn get_worktrees_directory(repository: &Path) -> PathBuf {
        repository.parent().unwrap_or(repository).join(WORKTREES_DIRECTORY)
    }

    /// Returns the path of the task's worktree, whether or not it exists.
    pub fn get_task_path(repository: &Path, task_id: &TaskId) -> PathBuf {
        Self::get_worktrees_directory(repository).join(task_id.as_str())
    }

    pub fn open_for_task(repository: &Path, task_id: &TaskId) -> Option<Self> {
        Self::open(&Self::get_task_path(repository, task_id))
    }

    pub fn list_for_repository(repository: &Path) -> Vec<Self> {
        let Ok(entries) = fs::read_dir(Self::get_worktrees_directory(repository)) else { return Vec::new() };
        entries.flatten().filter_map(|entry| Self::open(&entry.path())).collect()
    }

    /// Returns the worktree that contains `directory`.
    pub fn discover(directory: &Path) -> Option<Self> {
        directory.ancestors().find_map(Self::open)
    }

    pub fn get_task_id(&self) -> TaskId {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned().into()
    }

    /// Returns `None` if `path` is not the root of a task worktree. A worktree that has no stored git settings, because
    /// an earlier version created it, gets them.
    pub fn open(path: &Path) -> Option<Self> {
        let metadata_directory = get_metadata_directory(path)?;
        if !path.is_dir() {
            return None;
        }
        let repository = fs::read_to_string(metadata_directory.join(REPOSITORY_FILE)).ok()?.into();
        let worktree = Self { path: path.into(), repository, metadata_directory };
        if !worktree.get_settings_directory().has_settings() {
            let mut repository_root = worktree.repository.clone();
            if repository_root.ends_with(".git") {
                repository_root.pop();
            }
            log_failure(worktree.refresh_settings(&Git::new(repository_root)));
        }
        Some(worktree)
    }

    /// Opens the task's worktree and writes `context` and the user's git settings into it. A missing worktree is
    /// created at `start`, with `author` as the commit author unless git has a configured name.
    pub fn open_or_create(base: &Base, start: &CommitId, context: &TaskContext, author: &str) -> Result<Self> {
        let open_existing = || Self::open_for_task(base.git.directory(), &context.task_id);
        let worktree = match open_existing() {
            Some(worktree) => {
                worktree.refresh_settings(&base.git)?;
                worktree
            }
            // Creation fails if a concurrent call created the worktree first.
            None => Self::create_clone(base, &context.task_id, &context.branch, start, author)
                .or_else(|error| open_existing().ok_or(error.with_code(ErrorCode::WorktreeFailed)))?,
        };
        worktree.write_context(context)?;
        Ok(worktree)
    }

    fn create_clone(
        base: &Base,
        task_id: &TaskId,
        branch: &BranchName,
        start: &CommitId,
        author: &str,
    ) -> Result<Self> {
        let path = Self::get_task_path(base.git.directory(), task_id);
        let metadata_directory = match get_metadata_directory(&path) {
            Some(directory) if !task_id.starts_with('.') => directory,
            _ => return Err(Error::invalid(ErrorCode::InvalidId, format!("{task_id:?} is not a task id"))),
        };
        let worktree = Self { path, repository: base.git.find_common_directory()?, metadata_directory };
        let staging_path = worktree.metadata_directory.join(generate_random_hex::<4>()?);
        let describe_action = || format!("create the worktree {:?}", worktree.path);
        fs::create_dir_all(worktree.get_home_directory()).io_context(describe_action)?;
        base.git.set_ref(&format_task_ref(task_id, "start"), start)?;

        let settings = GitSettings::resolve(&base.git, &worktree.repository)?;
        worktree.clone_repository(&staging_path, author)?;
        let settings_directory = worktree.get_settings_directory();
        settings_directory.write_settings(&settings)?;
        settings_directory.install_settings(&staging_path.join(".git"))?;
        let git = settings_directory.configure_git(Git::new(&staging_path));
        if base.remote.is_some() {
            let tracking_ref = format!("refs/remotes/origin/{}", base.branch);
            git.run_command(&["config", "remote.origin.fetch", &format!("+{}:{tracking_ref}", base.get_ref_name())])?;
            git.set_ref(&tracking_ref, start)?;
        }
        git.run_command(&["checkout", "--quiet", "-B", branch.as_str(), start])?;

        let repository_path = worktree.repository.as_os_str().as_encoded_bytes();
        fs::write(worktree.metadata_directory.join(REPOSITORY_FILE), repository_path).io_context(describe_action)?;
        // The rename makes the worktree appear atomically.
        fs::rename(&staging_path, &worktree.path).io_context(describe_action)?;
        Ok(worktree)
    }

    /// Clones the repository to `destination` without a checkout. The user's settings override the identity set here.
    fn clone_repository(&self, destination: &Path, default_author: &str) -> Result<()> {
        let name_setting = format!("user.name={default_author}");
        let email_setting = format!("user.email={TEAMPLANE_EMAIL}");
        let command = ["clone", "--quiet", "--shared", "--no-checkout", "--template=", "--origin=origin"];
        let settings = ["-c", &name_setting, "-c", &email_setting];
        let paths = ["--", &self.repository.to_string_lossy(), &destination.to_string_lossy()];
        Git::new(&self.metadata_directory).run_command(&[&command[..], &settings, &paths].concat()).map(drop)
    }

    /// Stores the git settings of `repository` for this worktree, and makes the task's own git apply them.
    fn refresh_settings(&self, repository: &Git) -> Result<()> {
        let settings_directory = self.get_settings_directory();
        settings_directory
            .refresh_settings(&GitSettings::resolve(repository, &repository.find_common_directory()?)?)?;
        // A task that has damaged its git directory must still start, so that it can repair it.
        log_failure(settings_directory.install_settings(&self.path.join(".git")));
        Ok(())
    }

    fn get_settings_directory(&self) -> SettingsDirectory {
        SettingsDirectory::new(self.metadata_directory.join("git-settings"))
    }

    /// Returns the private home directory, in which the worktree's commands keep their caches.
    pub fn get_home_directory(&self) -> PathBuf {
        self.metadata_directory.join("home")
    }

    /// Returns the directory in which the agent's host keeps its state. The sandbox mounts it over the user's own.
    pub fn get_host_state_directory(&self) -> PathBuf {
        self.metadata_directory.join("host")
    }

    /// Returns the file that holds the last set-up command that passed in this worktree.
    pub fn get_setup_marker_path(&self) -> PathBuf {
        self.metadata_directory.join("setup")
    }

    /// Returns the sandbox policy for commands that run in this worktree.
    pub fn build_sandbox_policy(&self) -> SandboxPolicy {
        let policy = SandboxPolicy::new(&self.path)
            .with_permission(PathPermission::Write, [self.get_home_directory()])
            .with_permission(PathPermission::Read, [self.get_settings_directory().path()])
            .with_permission(PathPermission::Read, SHARED_GIT_ENTRIES.map(|name| self.repository.join(name)));
        let context_directory = self.get_context_directory();
        // A worker can replace the directory with a symlink, which a grant would follow.
        if context_directory.is_symlink() {
            policy
        } else {
            policy.with_permission(PathPermission::Read, [context_directory])
        }
    }

    /// Returns a git confined to this worktree. If no sandbox works it is unconfined, like every command that ran here.
    /// It applies the user's git settings, whatever the task has configured.
    pub fn build_confined_git(&self, sandbox: &Sandbox) -> Git {
        let settings_directory = self.get_settings_directory();
        log_failure(settings_directory.restore_info_files(&self.path.join(".git")));
        let command_prefix = sandbox.build_command_prefix(&self.build_sandbox_policy()).unwrap_or_default();
        let git = Git::new(&self.path).with_variable("GIT_NO_LAZY_FETCH", "1").with_command_prefix(command_prefix);
        settings_directory.configure_git(git)
    }

    fn get_context_directory(&self) -> PathBuf {
        self.path.join(".teamplane")
    }

    /// Replaces the context file atomically, with mode 0600. Symlinks on its path are removed, not followed.
    fn write_context(&self, context: &TaskContext) -> Result<()> {
        let directory = self.get_context_directory();
        let json = canonical::to_json(context)?;
        if !directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            remove_recursively(&directory).io_context(|| format!("replace {directory:?}"))?;
        }
        let ignore_file = directory.join(".gitignore");
        if !ignore_file.is_file() {
            write_private_file(&ignore_file, "*\n")?;
        }
        write_private_file(&self.path.join(CONTEXT_FILE), json + "\n")
    }

    /// Describes what deleting the worktree would lose: each uncommitted file, and each commit that is reachable
    /// neither from a ref of the repository nor from `landed_commits`.
    pub fn list_unlanded_work(&self, sandbox: &Sandbox, landed_commits: &[CommitId]) -> Result<Vec<String>> {
        let git = self.build_confined_git(sandbox);
        let status_entries =
            git.run_nul_separated(&["status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal"])?;
        // The refs are read from the repository, because the worktree's copies of them are untrusted.
        let repository_tips =
            Git::new(&self.repository).run_command(&["rev-parse", "--branches", "--remotes", "--tags"])?;
        let preserved_commits = repository_tips.lines().chain(landed_commits.iter().map(CommitId::as_str));
        let exclusions: String = preserved_commits.map(|commit| format!("^{commit}\n")).collect();
        let command =
            ["log", "--format=commit %h %s", "--ignore-missing", "--exclude=refs/remotes/*", "--all", "--stdin"];
        let commit_log = git.run_with_stdin(&command, exclusions.as_bytes())?;

        let mut descriptions: Vec<_> =
            status_entries.iter().map(|entry| format!("file {}", entry.get(3..).unwrap_or(entry))).collect();
        descriptions.extend(String::from_utf8_lossy(&commit_log).lines().map(String::from));
        Ok(descriptions)
    }

    /// Returns true if a process has its working directory in the worktree, or if `/proc` cannot be read.
    pub fn is_in_use(&self) -> bool {
        let Ok(processes) = fs::read_dir("/proc") else { return true };
        processes.flatten().any(|process| {
            fs::read_link(process.path().join("cwd")).is_ok_and(|directory| directory.starts_with(&self.path))
        })
    }

    /// Deletes the worktree if it holds no unlanded work. Returns the descriptions of that work otherwise.
    pub fn remove_if_landed(&self, sandbox: &Sandbox, landed_commits: &[CommitId]) -> Result<Vec<String>> {
        let unlanded_work = self.list_unlanded_work(sandbox, landed_commits)?;
        if unlanded_work.is_empty() {
            Git::new(&self.repository).run_command(&[
                "update-ref",
                "-d",
                &format_task_ref(&self.get_task_id(), "start"),
            ])?;
            let describe_action = || format!("delete {:?}", self.path);
            fs::rename(&self.path, self.metadata_directory.join("removed")).io_context(describe_action)?;
            remove_recursively(&self.metadata_directory).io_context(describe_action)?;
        }
        Ok(unlanded_work)
    }
}

fn log_failure(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!("{}", error.message);
    }
}

/// Returns `None` if `worktree` is not directly inside a worktrees directory.
fn get_metadata_directory(worktree: &Path) -> Option<PathBuf> {
    let worktrees_directory = worktree.parent().filter(|parent| parent.ends_with(WORKTREES_DIRECTORY))?;
    Some(worktrees_directory.join(".notes").join(worktree.file_name()?))
}
