//! Starts a local team's server in the background when a client first needs it, and stops it on request.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use rustix::process::{Pid, Signal, kill_process, setsid};
use teamplane_git::worktree::Worktree;
use teamplane_model::error::IoContext;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::files::read_optional_file;

use crate::hosts;
use crate::local_team::{LocalTeam, RunningServer};
use crate::workspace::Workspace;

/// The polling schedule while a server starts or stops: 60 seconds in total.
const POLL_BACKOFF: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(6000);
/// A server outlives the command that started it, so it must not inherit that command's credentials.
const CREDENTIAL_VARIABLES: [&str; 4] = ["TEAMPLANE_TOKEN", "TEAMPLANE_MANDATE", "TEAMPLANE_TASK", "TEAMPLANE_WORKER"];
const START_FAILURE_PREFIX: &str = "the server did not start: ";

/// A team on this machine, and the checkout in which its server is started.
pub struct LocalDaemon {
    pub team: LocalTeam,
    checkout: PathBuf,
}

impl LocalDaemon {
    /// Returns `None` if the team of `workspace` is on another machine, or if a sandbox hides its directory.
    pub fn from_workspace(workspace: &Workspace) -> Result<Option<Self>> {
        if workspace.get_task_context().is_some() {
            return find_source_workspace(workspace)?.map_or(Ok(None), |source| Self::from_workspace(&source));
        }
        let Some(config) = workspace.get_local_config() else { return Ok(None) };
        let team = config.to_local_team()?;
        if !team.directory.is_dir() {
            return Ok(None);
        }
        Ok(Some(Self { team, checkout: workspace.root.clone() }))
    }

    /// Returns the running server, starting it if necessary. `teamplane start` runs as an intermediate process, so
    /// that a host that kills its descendants does not kill the server.
    fn ensure_server(&self) -> Result<RunningServer> {
        if let Some(server) = self.team.find_running_server() {
            return Ok(server);
        }
        let output = self.build_command("start")?.output().io_context(|| "start the server".into())?;
        self.team.find_running_server().ok_or_else(|| self.build_start_error(&String::from_utf8_lossy(&output.stderr)))
    }

    /// Starts the server as a child of this process, unless it is already running.
    pub fn start_server(&self) -> Result<RunningServer> {
        let _startup_lock = acquire_startup_lock(&self.team)?;
        if let Some(server) = self.team.find_running_server() {
            return Ok(server);
        }
        // Detach from the terminal's session. This fails for a process group leader, which a shell would have started.
        setsid().ok();
        let log_path = self.get_log_path();
        let log_file = File::create(&log_path).io_context(|| format!("create {}", log_path.display()))?;
        let mut command = self.build_command("serve")?;
        command.arg("--background").stdout(Stdio::null()).stderr(log_file).process_group(0);
        let mut child = command.spawn().io_context(|| "start the server".into())?;
        wait_until(|| self.team.find_running_server().is_some() || !matches!(child.try_wait(), Ok(None)));
        self.team
            .find_running_server()
            .ok_or_else(|| self.build_start_error(&fs::read_to_string(&log_path).unwrap_or_default()))
    }

    fn get_log_path(&self) -> PathBuf {
        self.team.directory.join("server.log")
    }

    fn build_command(&self, subcommand: &str) -> Result<Command> {
        let mut command = Command::new(get_executable_path()?);
        command.arg(subcommand).current_dir(&self.checkout).stdin(Stdio::null());
        for name in CREDENTIAL_VARIABLES.into_iter().chain(hosts::iter_marker_variables()) {
            command.env_remove(name);
        }
        Ok(command)
    }

    /// Builds `start_failed` from the last error line in `stderr`, which may itself be a `start_failed` error.
    fn build_start_error(&self, stderr: &str) -> Error {
        let cause = stderr.lines().rev().find_map(|line| line.strip_prefix("error: ")).unwrap_or("it printed no error");
        let cause = cause.trim_start_matches(&format!("{}: {START_FAILURE_PREFIX}", ErrorCode::StartFailed));
        Error::unavailable(ErrorCode::StartFailed, format!("{START_FAILURE_PREFIX}{cause}"))
            .with_hint(format!("run `teamplane serve` to see the cause, or read {}", self.get_log_path().display()))
    }
}

/// Returns the workspace of the repository with which the task worktree `worktree` shares its git objects.
fn find_source_workspace(worktree: &Workspace) -> Result<Option<Workspace>> {
    let alternates = read_optional_file(&worktree.root.join(".git/objects/info/alternates"))?;
    let Some(repository) = alternates.as_deref().and_then(|objects| Path::new(objects.trim()).ancestors().nth(2))
    else {
        return Ok(None);
    };
    // The task can rewrite `alternates` but nothing outside its worktree, so the worktree's location is verified.
    if worktree.root.parent() != Some(&Worktree::get_worktrees_directory(repository)) {
        return Ok(None);
    }
    let source = Workspace::find_enclosing(repository).ok().flatten();
    Ok(source.filter(|source| source.get_local_config().is_some() && source.get_project() == worktree.get_project()))
}

/// Returns the server URL of `workspace`. A server on this machine is started if necessary.
pub(crate) fn ensure_server_url(workspace: &Workspace) -> Result<String> {
    match LocalDaemon::from_workspace(workspace)? {
        Some(daemon) => Ok(daemon.ensure_server()?.url),
        None => workspace.get_server_url(),
    }
}

/// Returns the path of this executable. After an upgrade, Linux appends " (deleted)" to it; the path without that
/// suffix is the new executable.
pub fn get_executable_path() -> Result<String> {
    let path = std::env::current_exe().io_context(|| "find the current executable".into())?;
    Ok(path.to_string_lossy().trim_end_matches(" (deleted)").into())
}

/// Blocks until no other process is starting a server for `team`. Dropping the file releases the lock.
fn acquire_startup_lock(team: &LocalTeam) -> Result<File> {
    let path = team.directory.join("start.lock");
    File::create(&path).and_then(|file| file.lock().map(|()| file)).io_context(|| format!("lock {}", path.display()))
}

/// Stops the server of `team` if it was started on demand. No other starts while the returned lock is held.
pub fn stop_background_server(team: &LocalTeam) -> Result<Option<File>> {
    let startup_lock = if team.directory.is_dir() { Some(acquire_startup_lock(team)?) } else { None };
    if team.find_running_server().is_some_and(|server| server.background) {
        stop_server(team)?;
    }
    Ok(startup_lock)
}

/// Stops a background server and returns the startup lock, for direct access to the database. Fails with
/// `database_in_use` if a server that a person started is running.
pub fn lock_stopped_server(team: &LocalTeam) -> Result<Option<File>> {
    let startup_lock = stop_background_server(team)?;
    if team.find_running_server().is_some() {
        return Err(Error::conflict(ErrorCode::DatabaseInUse, "the server is running")
            .with_hint("stop it first, with `teamplane stop`"));
    }
    Ok(startup_lock)
}

/// Stops the server of `team` and waits until it has exited. Returns the server that was running, if any.
pub fn stop_server(team: &LocalTeam) -> Result<Option<RunningServer>> {
    let Some(server) = team.find_running_server() else { return Ok(None) };
    let build_error =
        |reason: &str| Error::unavailable(ErrorCode::StopFailed, format!("server process {} {reason}", server.pid));
    let pid = i32::try_from(server.pid).ok().and_then(Pid::from_raw).ok_or_else(|| build_error("has an invalid id"))?;
    kill_process(pid, Signal::TERM).map_err(|cause| build_error(&format!("cannot be signalled: {cause}")))?;
    if !wait_until(|| team.find_running_server().is_none_or(|current| current.pid != server.pid)) {
        return Err(
            build_error("is still running").with_hint("terminate it with `kill -9`; no acknowledged write is lost")
        );
    }
    Ok(Some(server))
}

/// Polls `condition` until it is true. Returns false on timeout.
fn wait_until(mut condition: impl FnMut() -> bool) -> bool {
    let check_condition = || if condition() { Ok(()) } else { Err(()) };
    check_condition.retry(POLL_BACKOFF).call().is_ok()
}
