//! Starts `git` and decodes its output. Any exit status that the caller does not expect is an error.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use teamplane_model::error::IoContext;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_sandbox::capture::{CaptureError, TimeoutCause, capture_output};
use teamplane_sandbox::process::Timeouts;

/// The idle timeout allows for a passphrase prompt, and the total for a large fetch over a slow connection.
const DEFAULT_TIMEOUTS: Timeouts = Timeouts { total: Duration::from_hours(6), idle: Duration::from_mins(2) };
/// A confined git has no prompt and no remote to wait for, and runs programs that the task configures.
const CONFINED_TIMEOUTS: Timeouts = Timeouts { total: Duration::from_mins(30), idle: Duration::from_secs(30) };

/// The limits on the search for the FIFOs that an error names.
const MAX_SEARCHED_DIRECTORIES: usize = 50_000;
const MAX_LISTED_FIFOS: usize = 10;

/// A repository must not make git run its programs, or start work that outlives the call.
const CONFIG_OVERRIDES: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
];

const FIXED_VARIABLES: [(&str, &str); 4] =
    [("LC_ALL", "C"), ("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0"), ("GIT_NO_REPLACE_OBJECTS", "1")];

/// A process started by a git hook inherits these, and they would select the hook's repository.
const REMOVED_VARIABLES: [&str; 6] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE"];

/// Runs git commands in one directory.
#[derive(Debug, Clone)]
pub struct Git {
    directory: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    /// The command line to which git's is appended, such as a sandbox's.
    command_prefix: Vec<OsString>,
    /// A configuration file that overrides the repository's.
    config_file: Option<PathBuf>,
}

/// The result of a command whose exit code, 0 or 1, is part of its answer.
pub(crate) struct StatusOutput {
    pub is_success: bool,
    pub stdout: Vec<u8>,
}

impl Git {
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), variables: Vec::new(), command_prefix: Vec::new(), config_file: None }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Sets an environment variable for every command.
    pub fn with_variable(mut self, variable: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    pub(crate) fn with_command_prefix(self, command_prefix: Vec<OsString>) -> Self {
        Self { command_prefix, ..self }
    }

    pub(crate) fn with_config_file(self, config_file: PathBuf) -> Self {
        Self { config_file: Some(config_file), ..self }
    }

    pub(crate) fn config_file(&self) -> Option<&Path> {
        self.config_file.as_deref()
    }

    /// Returns stdout without its trailing newline.
    pub fn run_command(&self, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        decode_trimmed(self.run_binary(arguments)?)
    }

    /// Returns stdout without its trailing newline, or `None` if git exits with 1.
    pub fn run_optional(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Option<String>> {
        let output = self.run_with_status(arguments)?;
        if output.is_success { decode_trimmed(output.stdout).map(Some) } else { Ok(None) }
    }

    /// Returns the NUL-separated entries of stdout. `arguments` must include `-z`.
    pub fn run_nul_separated(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<String>> {
        split_nul_separated(&self.run_binary(arguments)?)
    }

    /// Returns stdout as raw bytes.
    pub fn run_binary(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        self.run_with_stdin(arguments, &[])
    }

    /// Writes `input` to git's stdin, and returns stdout as raw bytes.
    pub fn run_with_stdin(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let output = self.capture_output(arguments, input)?;
        if output.status.success() { Ok(output.stdout) } else { Err(build_exit_error(arguments, &output)) }
    }

    /// Accepts the exit codes 0 and 1. Any other exit status is an error.
    pub(crate) fn run_with_status(&self, arguments: &[impl AsRef<OsStr>]) -> Result<StatusOutput> {
        let output = self.capture_output(arguments, &[])?;
        match output.status.code() {
            Some(code @ (0 | 1)) => Ok(StatusOutput { is_success: code == 0, stdout: output.stdout }),
            _ => Err(build_exit_error(arguments, &output)),
        }
    }

    fn capture_output(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Output> {
        let timeouts = if self.command_prefix.is_empty() { DEFAULT_TIMEOUTS } else { CONFINED_TIMEOUTS };
        match capture_output(self.build_command(arguments), input, timeouts) {
            Ok(output) => Ok(output),
            Err(CaptureError::Spawn(cause)) => Err(cause)
                .io_context(|| "start git".into())
                .map_err(|error| error.with_hint("install git 2.38 or later")),
            Err(CaptureError::Io(cause)) => Err(cause).io_context(|| "wait for git".into()),
            Err(CaptureError::TimedOut(cause)) => {
                Err(build_timeout_error(&format!("git {}", find_subcommand(arguments)), cause, &self.directory))
            }
        }
    }

    fn build_command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command_line = self.command_prefix.iter().map(OsString::as_os_str).chain([OsStr::new("git")]);
        let mut command = Command::new(command_line.next().unwrap_or_default());
        command.args(command_line).arg("-C").arg(&self.directory);
        if let Some(config_file) = &self.config_file {
            let mut setting = OsString::from("include.path=");
            setting.push(config_file);
            command.arg("-c").arg(setting);
        }
        command.args(CONFIG_OVERRIDES.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        for variable in REMOVED_VARIABLES {
            command.env_remove(variable);
        }
        if !self.command_prefix.is_empty() {
            // A program that the repository makes a confined git run must not see this process's environment.
            command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        }
        command.envs(FIXED_VARIABLES).envs(self.variables.iter().cloned());
        command
    }
}

/// Runs `first` and `second` on two threads, since process startup dominates the cost of a small git command.
pub fn run_concurrently<A, B: Send>(
    first: impl FnOnce() -> Result<A>,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let second_thread = scope.spawn(second);
        let first_value = first()?;
        let second_value = second_thread.join().map_err(|_| Error::internal("a thread that ran git panicked"))??;
        Ok((first_value, second_value))
    })
}

/// Splits NUL-separated output, dropping empty entries. Fails if an entry is not UTF-8.
pub fn split_nul_separated(bytes: &[u8]) -> Result<Vec<String>> {
    bytes.split(|byte| *byte == 0).filter(|entry| !entry.is_empty()).map(|entry| decode_utf8(entry.to_vec())).collect()
}

/// Returns the error for the command `command_name`, which was killed in `directory`.
pub(crate) fn build_timeout_error(command_name: &str, cause: TimeoutCause, directory: &Path) -> Error {
    let message = format!("{command_name} timed out: {cause}");
    if cause != TimeoutCause::BlockedOnFifo {
        return Error::unavailable(ErrorCode::GitTimedOut, message).with_hint(
            "check that the remote responds without a prompt, and that no git filter or helper hangs; then try again",
        );
    }
    let fifos = list_fifos(directory);
    let location = if fifos.is_empty() { String::new() } else { format!(". The checkout has these FIFOs: {fifos:?}") };
    Error::conflict(ErrorCode::GitTimedOut, message + &location)
        .with_hint("delete the FIFO, or replace it with a regular file")
}

/// Returns the relative paths of FIFOs below `root`, shallowest first. Symlinks are not followed.
fn list_fifos(root: &Path) -> Vec<PathBuf> {
    let mut fifos = Vec::new();
    let mut pending_directories = VecDeque::from([PathBuf::new()]);
    for _ in 0..MAX_SEARCHED_DIRECTORIES {
        let Some(directory) = pending_directories.pop_front() else { break };
        for entry in root.join(&directory).read_dir().into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(file_type) if file_type.is_dir() => pending_directories.push_back(directory.join(entry.file_name())),
                Ok(file_type) if file_type.is_fifo() => fifos.push(directory.join(entry.file_name())),
                _ => {}
            }
        }
    }
    fifos.truncate(MAX_LISTED_FIFOS);
    fifos
}

fn find_subcommand(arguments: &[impl AsRef<OsStr>]) -> String {
    let mut arguments = arguments.iter().map(|argument| argument.as_ref().to_string_lossy());
    arguments.find(|argument| !argument.starts_with('-') && !argument.contains('=')).unwrap_or_default().into()
}

fn build_exit_error(arguments: &[impl AsRef<OsStr>], output: &Output) -> Error {
    let subcommand = find_subcommand(arguments);
    let stderr = String::from_utf8_lossy(&output.stderr);
    Error::conflict(ErrorCode::GitFailed, format!("git {subcommand} failed ({}): {}", output.status, stderr.trim()))
}

fn decode_utf8(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|error| {
        let excerpt: String = String::from_utf8_lossy(error.as_bytes()).chars().take(200).collect();
        Error::invalid(ErrorCode::InvalidPath, format!("the name {excerpt:?} is not UTF-8"))
            .with_hint("rename the file")
    })
}

/// Decodes `bytes` without one trailing newline.
fn decode_trimmed(mut bytes: Vec<u8>) -> Result<String> {
    bytes.pop_if(|last| *last == b'\n');
    decode_utf8(bytes)
}
