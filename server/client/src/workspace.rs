//! Finds the team and project of a directory. It rarely runs git, because the guard calls it before every tool call.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use teamplane_git::worktree::{Worktree, open_checkout};
use teamplane_model::error::IoContext;
use teamplane_model::gate::TaskContext;
use teamplane_model::id::ProjectName;
use teamplane_model::{Error, ErrorCode, Result, Timestamp};
use teamplane_os::clock::get_wall_time;
use teamplane_os::files::{read_optional_file, write_private_file};

use crate::credentials::StoredToken;
use crate::local_team::LocalTeam;

pub const WORKSPACE_DIRECTORY: &str = ".teamplane";
/// A subdirectory of the git directory with a copy of the workspace files. The copy survives `git clean`, and is shared
/// by all linked worktrees.
const GIT_COPY_DIRECTORY: &str = "teamplane";
const CONFIG_FILE: &str = "config.json";
const JOIN_FILE: &str = "join.json";
const CONTEXT_FILE: &str = "context.json";

/// `config.json`: the team is on this machine.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub version: u8,
    pub name: String,
    /// The name of the team's directory under `~/.teamplane`.
    pub team: String,
    pub project: ProjectName,
    pub host: String,
    pub port: u16,
    pub repo_path: PathBuf,
    pub keys_dir: PathBuf,
    pub created_at: Timestamp,
}

impl Config {
    pub const DEFAULT_HOST: &str = "127.0.0.1";
    pub const DEFAULT_PORT: u16 = 7317;

    /// Creates a configuration that is named after `project` and has the default address.
    pub fn new(team: String, project: &ProjectName, repository: &Path, keys_directory: &Path) -> Self {
        Self {
            version: 1,
            name: project.to_string(),
            team,
            project: project.clone(),
            host: Self::DEFAULT_HOST.into(),
            port: Self::DEFAULT_PORT,
            repo_path: repository.into(),
            keys_dir: keys_directory.into(),
            created_at: get_wall_time(),
        }
    }

    pub fn to_local_team(&self) -> Result<LocalTeam> {
        LocalTeam::from_id(&self.team, Some(self.keys_dir.clone()))
    }
}

/// `join.json`: the team is on a server.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinConfig {
    pub version: u8,
    pub server: String,
    pub name: Option<String>,
    pub project: Option<ProjectName>,
    pub joined_at: Option<Timestamp>,
}

#[derive(Debug, Clone)]
pub enum WorkspaceLink {
    Local(Config),
    Joined(JoinConfig),
    /// `context.json`: this is a task's worktree.
    Task(Box<TaskContext>),
}

#[derive(Debug, Clone)]
pub struct Workspace {
    /// The root of this checkout, which may be a linked worktree.
    pub root: PathBuf,
    pub link: WorkspaceLink,
}

impl Workspace {
    /// Returns the workspace that contains `directory`. A nested repository, other than a submodule, is not part of the
    /// enclosing workspace.
    pub fn find_enclosing(directory: &Path) -> Result<Option<Self>> {
        let mut has_left_repository = false;
        for root in directory.ancestors() {
            let git_directory = find_common_git_directory(root);
            if has_left_repository && git_directory.is_some() {
                break;
            }
            for config_directory in iter_config_directories(root, git_directory.as_deref()) {
                if let Some(link) = WorkspaceLink::from_directory(&config_directory)? {
                    return Ok(Some(Self { root: root.into(), link }));
                }
            }
            let is_submodule = |path: &Path| path.components().any(|component| component.as_os_str() == "modules");
            has_left_repository |= git_directory.is_some_and(|path| !is_submodule(&path));
        }
        Ok(None)
    }

    /// Writes `link` to `.teamplane`, which git ignores, and to the copy in the git directory.
    pub fn save_link(&self) -> Result<()> {
        let (file_name, text) = match &self.link {
            WorkspaceLink::Local(config) => (CONFIG_FILE, serde_json::to_string_pretty(config)?),
            WorkspaceLink::Joined(joined) => (JOIN_FILE, serde_json::to_string_pretty(joined)?),
            WorkspaceLink::Task(_) => {
                return Err(Error::internal("a task's context is written only when the task starts"));
            }
        };
        let directory = self.root.join(WORKSPACE_DIRECTORY);
        if directory.is_symlink() {
            return Err(build_invalid_workspace_error(&directory, "is a symbolic link").with_hint("remove it"));
        }
        write_private_file(&directory.join(".gitignore"), "*\n")?;
        for config_directory in iter_config_directories(&self.root, find_common_git_directory(&self.root).as_deref()) {
            write_private_file(&config_directory.join(file_name), format!("{text}\n"))?;
            let join_path = config_directory.join(JOIN_FILE);
            if file_name == CONFIG_FILE && join_path.exists() {
                fs::remove_file(join_path).io_context(|| format!("remove {JOIN_FILE}"))?;
            }
        }
        Ok(())
    }

    pub fn get_project(&self) -> Option<&ProjectName> {
        match &self.link {
            WorkspaceLink::Local(config) => Some(&config.project),
            WorkspaceLink::Joined(joined) => joined.project.as_ref(),
            WorkspaceLink::Task(context) => Some(&context.project),
        }
    }

    pub fn get_local_config(&self) -> Option<&Config> {
        if let WorkspaceLink::Local(config) = &self.link { Some(config) } else { None }
    }

    pub fn get_task_context(&self) -> Option<&TaskContext> {
        if let WorkspaceLink::Task(context) = &self.link { Some(context) } else { None }
    }

    /// Returns the URL of the running server, or the configured URL if no local server is running.
    pub fn get_server_url(&self) -> Result<String> {
        Ok(match &self.link {
            WorkspaceLink::Local(config) => match config.to_local_team()?.find_running_server() {
                Some(server) => server.url,
                None => format_local_url(&config.host, config.port),
            },
            WorkspaceLink::Joined(JoinConfig { server, .. }) => server.clone(),
            WorkspaceLink::Task(context) => context.server.clone(),
        })
    }

    /// Locates the token `name` of this workspace's team.
    pub fn locate_token(&self, name: &str) -> Result<StoredToken> {
        match &self.link {
            WorkspaceLink::Local(config) => StoredToken::new(&config.team, name),
            _ => StoredToken::new(&self.get_server_url()?, name),
        }
    }

    pub fn get_policy_path(&self) -> PathBuf {
        self.root.join(WORKSPACE_DIRECTORY).join("policy.json")
    }
}

impl WorkspaceLink {
    fn from_directory(directory: &Path) -> Result<Option<Self>> {
        if !directory.is_dir() {
            return Ok(None);
        }
        if let Some(context) = read_private_json(&directory.join(CONTEXT_FILE))? {
            return Ok(Some(Self::Task(context)));
        }
        if let Some(joined) = read_private_json(&directory.join(JOIN_FILE))? {
            return Ok(Some(Self::Joined(joined)));
        }
        match read_private_json(&directory.join(CONFIG_FILE)) {
            Err(error) if directory.join("events.jsonl").exists() => Err(error.with_hint(
                "the original Teamplane created it: keep a copy of that directory, run `teamplane init --force`, and then \
                 `teamplane policy apply --file` with the earlier policy",
            )),
            config => Ok(config?.map(Self::Local)),
        }
    }
}

/// Returns the directories that may contain the workspace files of `root`, in order of precedence.
fn iter_config_directories(root: &Path, git_directory: Option<&Path>) -> impl Iterator<Item = PathBuf> + use<> {
    [root.join(WORKSPACE_DIRECTORY)]
        .into_iter()
        .chain(git_directory.map(|directory| directory.join(GIT_COPY_DIRECTORY)))
}

/// Returns true if git tracks `path`, whose content is `text`. Git is not run if the file matches its copy in the git
/// directory or is the context of a task worktree, because Teamplane wrote those.
fn is_tracked(path: &Path, text: &str) -> bool {
    let root = path.parent().filter(|directory| directory.ends_with(WORKSPACE_DIRECTORY)).and_then(Path::parent);
    let Some((root, file_name)) = root.zip(path.file_name()) else { return false };
    let copy_path = find_common_git_directory(root).map(|directory| directory.join(GIT_COPY_DIRECTORY).join(file_name));
    let matches_copy = copy_path.is_some_and(|path| fs::read_to_string(path).is_ok_and(|copy| copy == text));
    if matches_copy || (file_name == CONTEXT_FILE && Worktree::open(root).is_some()) {
        return false;
    }
    let tracked_paths =
        open_checkout(root).run_nul_separated(&["ls-files", "-z", "--", ":(icase).teamplane"]).unwrap_or_default();
    let directory = Path::new(WORKSPACE_DIRECTORY);
    let mut lowercase_paths = tracked_paths.iter().map(|tracked| PathBuf::from(tracked.to_lowercase()));
    lowercase_paths.any(|tracked| tracked == directory || tracked == directory.join(file_name))
}

/// Reads a workspace file. These files determine where tokens are sent, so one that came with a clone is rejected.
fn read_private_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(text) = read_optional_file(path)? else { return Ok(None) };
    let mode = path.metadata().io_context(|| format!("read {}", path.display()))?.permissions().mode();
    if mode & 0o077 != 0 {
        let reason = "is accessible to other users, so it may have come with the repository";
        return Err(build_invalid_workspace_error(path, reason)
            .with_hint("if it is yours, run `chmod 600` on it; otherwise delete it"));
    }
    if is_tracked(path, &text) {
        return Err(build_invalid_workspace_error(path, "is tracked by git, so it came with the repository")
            .with_hint("remove it with `git rm`, then run `teamplane join`"));
    }
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map(Some).map_err(|cause| {
        build_invalid_workspace_error(path, &format!("cannot be parsed: {cause}"))
            .with_hint("fix it, or rename it and run `teamplane init` or `teamplane join`")
    })
}

fn build_invalid_workspace_error(path: &Path, reason: &str) -> Error {
    Error::invalid(ErrorCode::InvalidWorkspace, format!("{} {reason}", path.display()))
}

/// Returns the git directory that all worktrees of the checkout at `root` share.
pub fn find_common_git_directory(root: &Path) -> Option<PathBuf> {
    let dot_git = root.join(".git");
    if dot_git.is_dir() {
        return Some(dot_git);
    }
    let git_directory = root.join(fs::read_to_string(dot_git).ok()?.strip_prefix("gitdir:")?.trim());
    match fs::read_to_string(git_directory.join("commondir")) {
        Ok(common_directory) => Some(git_directory.join(common_directory.trim())),
        Err(_) => Some(git_directory),
    }
}

/// Returns the URL at which this machine reaches a server that listens on `host` and `port`.
pub fn format_local_url(host: &str, port: u16) -> String {
    match host.trim_matches(['[', ']']) {
        "0.0.0.0" => format!("http://127.0.0.1:{port}"),
        "::" => format!("http://[::1]:{port}"),
        host if host.contains(':') => format!("http://[{host}]:{port}"),
        host => format!("http://{host}:{port}"),
    }
}

pub fn build_not_initialized_error() -> Error {
    Error::invalid(ErrorCode::NotInitialized, "the current directory is not in a Teamplane workspace")
        .with_hint("run `teamplane init` in your repository, or `teamplane join`, or set TEAMPLANE_URL")
}
