//! Builds the sandboxed command in which an agent works on a task.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use teamplane_client::{home, hosts};
use teamplane_git::worktree::Worktree;
use teamplane_model::error::IoContext;
use teamplane_model::gate::Launched;
use teamplane_model::guard::Host;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_sandbox::{PathPermission, Sandbox, SandboxPolicy};
use which::which_in;

use super::host_state::grant_host_state;

const TERMINAL_VARIABLES: [&str; 5] = ["TERM", "COLORTERM", "TERM_PROGRAM", "NO_COLOR", "SHELL"];

/// The access that a person grants an agent, in addition to its worktree and its host's credentials.
#[derive(Clone, Default)]
pub struct Allowances {
    /// Files and directories that the agent may read.
    pub read: Vec<PathBuf>,
    /// Files and directories that the agent may write.
    pub write: Vec<PathBuf>,
    /// Names of the environment variables that are passed on to the agent.
    pub env: Vec<String>,
}

pub struct Launcher {
    pub sandbox: Sandbox,
    pub allowances: Allowances,
    /// The URL at which the agent reaches the server.
    pub server_url: String,
}

impl Launcher {
    pub fn new(server_url: &str, allowances: Allowances) -> Result<Self> {
        let sandbox = Sandbox::from_environment().with_hidden_paths([home::get_directory()?]);
        Ok(Self { sandbox, allowances, server_url: server_url.into() })
    }

    /// Builds the sandboxed command for `command_line`. It receives the task's token, and never the caller's.
    pub fn build_command(&self, worktree: &Worktree, launched: &Launched, command_line: &[String]) -> Result<Command> {
        let Some((program_name, arguments)) = command_line.split_first() else {
            return Err(Error::invalid(ErrorCode::InvalidCommand, "the command is empty"));
        };
        let program = find_executable(program_name, &worktree.path)?;
        let current_executable = env::current_exe().io_context(|| "find the current executable".into())?;
        let host = detect_host(program_name);
        // A file that is named on the command line, such as a script, must be readable.
        let argument_files = arguments.iter().map(PathBuf::from).filter(|path| path.is_absolute() && path.is_file());
        let program_paths = [program.clone(), find_installation_root(&program), current_executable.clone()];
        let required_paths = program_paths.into_iter().chain(argument_files);
        let mut policy = SandboxPolicy { is_agent: true, ..worktree.build_sandbox_policy() }
            .with_permission(PathPermission::Read, required_paths.filter(|path| !path.starts_with(&worktree.path)))
            .with_permission(PathPermission::Read, canonicalize_paths(&self.allowances.read)?)
            .with_permission(PathPermission::Write, canonicalize_paths(&self.allowances.write)?);
        if let Some(host) = host {
            policy = grant_host_state(policy, host, worktree)?;
        }

        let private_home = worktree.get_home_directory();
        let mut search_path = list_search_directories();
        search_path.extend(current_executable.parent().map(PathBuf::from));
        let mut command = self.sandbox.build_command(&policy, &[&program])?;
        command
            .args(arguments)
            .envs(Sandbox::build_cache_variables(&private_home))
            .envs(Sandbox::build_tmpdir_variable(&private_home))
            .env("HOME", env::home_dir().unwrap_or(private_home.clone()))
            .envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(|name| self.is_inherited(name, host))))
            .env("PATH", env::join_paths(search_path).map_err(Error::internal)?)
            .env("TEAMPLANE_URL", &self.server_url)
            .env("TEAMPLANE_TASK", launched.launch.task.as_str());
        if let Some(token) = &launched.token {
            command.env("TEAMPLANE_TOKEN", token);
        }
        if let Some(mandate) = &launched.mandate {
            command.env("TEAMPLANE_MANDATE", mandate);
        }
        Ok(command)
    }

    /// Returns true if the agent inherits the environment variable `name`.
    fn is_inherited(&self, name: &str, host: Option<Host>) -> bool {
        let host_prefixes = host.map(hosts::list_inherited_variable_prefixes).unwrap_or_default();
        let is_allowed = host_prefixes.iter().any(|prefix| name.starts_with(prefix))
            || TERMINAL_VARIABLES.contains(&name)
            || self.allowances.env.iter().any(|allowed| allowed == name);
        is_allowed && name != "TEAMPLANE_TOKEN"
    }
}

fn detect_host(program_name: &str) -> Option<Host> {
    Path::new(program_name).file_name()?.to_str()?.trim_end_matches("-agent").parse().ok()
}

fn canonicalize_paths(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    paths.iter().map(|path| path.canonicalize().io_context(|| format!("find {}", path.display()))).collect()
}

/// Returns the absolute directories in `PATH`. A relative one could resolve to a directory that an agent can write.
fn list_search_directories() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|directory| directory.is_absolute()).collect()
}

/// Finds the executable `name`. A bare name is searched in `PATH`; a relative path is resolved against `worktree`,
/// then against the current directory.
pub fn find_executable(name: &str, worktree: &Path) -> Result<PathBuf> {
    let search_path = env::join_paths(list_search_directories()).ok().filter(|path| !path.is_empty());
    let mut base_directories = [worktree.to_owned()].into_iter().chain(env::current_dir());
    base_directories.find_map(|directory| which_in(name, search_path.as_ref(), directory).ok()).ok_or_else(|| {
        Error::invalid(ErrorCode::InvalidCommand, format!("there is no program {name:?}"))
            .with_hint("install it, or give its path after --")
    })
}

/// Returns the outermost `node_modules` directory that contains `program`, because a Node.js program needs its
/// dependencies. For any other program, returns its canonical path.
fn find_installation_root(program: &Path) -> PathBuf {
    let real_path = program.canonicalize().unwrap_or_else(|_| program.into());
    real_path.ancestors().filter(|directory| directory.ends_with("node_modules")).last().unwrap_or(&real_path).into()
}
