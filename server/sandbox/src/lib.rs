//! Process confinement: one policy of what a command may access, enforced by bubblewrap or Seatbelt.

mod bubblewrap;
pub mod capture;
mod check_runner;
mod host;
mod output;
mod policy;
pub mod process;
mod process_tree;
mod seatbelt;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use teamplane_model::{Error, ErrorCode, Result};

use capture::{CaptureError, capture_output};
use host::HostEnvironment;
pub use output::OutputBuffer;
use policy::build_grants;
pub use policy::{PathGrant, PathPermission, SandboxPolicy};
use process::Timeouts;

const PROBE_TIMEOUTS: Timeouts = Timeouts { total: Duration::from_secs(120), idle: Duration::from_secs(30) };

#[derive(Debug, Clone, Default)]
pub struct Sandbox {
    /// True if the operator chose to run commands unconfined.
    is_disabled: bool,
    /// The shell template of the operator's own wrapper for checks.
    check_runner: Option<String>,
    is_check_runner_required: bool,
    host: HostEnvironment,
    /// Why confinement fails on this machine, if it does. The probe runs at the first use.
    probe_error: OnceLock<Option<String>>,
}

impl Sandbox {
    /// Reads the operator's configuration from the `TEAMPLANE_*` environment variables.
    pub fn from_environment() -> Self {
        let read_variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        Self {
            is_disabled: read_variable("TEAMPLANE_SANDBOX").is_some_and(|value| value == "off"),
            check_runner: read_variable("TEAMPLANE_VERIFY_RUNNER"),
            is_check_runner_required: read_variable("TEAMPLANE_VERIFY_REQUIRE_RUNNER")
                .is_some_and(|value| value == "1"),
            host: HostEnvironment::from_environment(),
            probe_error: OnceLock::new(),
        }
    }

    /// Returns a sandbox that confines nothing, for Teamplane's own fixed commands.
    pub fn new_unconfined() -> Self {
        Self { is_disabled: true, host: HostEnvironment::from_environment(), ..Self::default() }
    }

    /// Hides `paths` from every command, even if they are inside a readable system directory.
    pub fn with_hidden_paths(mut self, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        self.host.grants.extend(build_grants(PathPermission::Hidden, paths));
        self
    }

    /// Fails, with the fix as the hint, if a check cannot run as the operator configured.
    pub fn require_ready_for_checks(&self) -> Result<()> {
        if self.has_check_runner() {
            return Ok(());
        }
        if self.is_check_runner_required {
            return Err(Error::unavailable(
                ErrorCode::VerifyRunnerRequired,
                "this server runs checks only in a runner",
            )
            .with_hint("start the server with TEAMPLANE_VERIFY_RUNNER set"));
        }
        self.require_ready()
    }

    /// Fails, with the fix as the hint, if confinement is enabled and does not work on this machine.
    pub fn require_ready(&self) -> Result<()> {
        if self.is_disabled {
            return Ok(());
        }
        let Some(cause) = self.probe_error.get_or_init(|| self.probe_confinement()) else { return Ok(()) };
        let message = format!("no sandbox works on this machine: {cause}");
        Err(Error::unavailable(ErrorCode::SandboxUnavailable, message).with_hint(
            "install bubblewrap and allow it user namespaces, or name a runner for checks in TEAMPLANE_VERIFY_RUNNER, \
             or accept unconfined commands with TEAMPLANE_SANDBOX=off; then restart Teamplane",
        ))
    }

    /// Returns the arguments that confine the command appended to them. Empty if confinement is disabled.
    pub fn build_command_prefix(&self, policy: &SandboxPolicy) -> Result<Vec<OsString>> {
        self.require_ready()?;
        Ok(if self.is_disabled { Vec::new() } else { self.render_policy(policy) })
    }

    /// Returns a confined command. `arguments` starts with the program. Its environment has only the variables that
    /// toolchains need.
    pub fn build_command(&self, policy: &SandboxPolicy, arguments: &[impl Into<OsString> + Clone]) -> Result<Command> {
        let mut command_line = self.build_command_prefix(policy)?;
        command_line.extend(arguments.iter().cloned().map(Into::into));
        Ok(self.build_raw_command(&policy.working_directory, command_line))
    }

    /// Returns true if checks run in the operator's runner, where their CPU usage cannot be observed.
    pub fn has_check_runner(&self) -> bool {
        self.check_runner.is_some()
    }

    /// Returns the command that runs `script` in the operator's runner if there is one, and otherwise confined.
    pub fn build_check_command(&self, policy: &SandboxPolicy, script: &str) -> Result<Command> {
        self.require_ready_for_checks()?;
        let Some(template) = &self.check_runner else { return self.build_command(policy, &["sh", "-c", script]) };
        let command_line = ["sh".into(), "-c".into(), check_runner::expand_template(template).into()];
        let mut command = self.build_raw_command(&policy.working_directory, command_line);
        command.env(check_runner::WORKTREE_VARIABLE, &policy.working_directory);
        command.env(check_runner::COMMAND_VARIABLE, script);
        command.envs(
            std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(check_runner::is_forwarded_variable)),
        );
        Ok(command)
    }

    /// Returns the variables that make toolchains cache their downloads below `home`, regardless of `HOME`.
    pub fn build_cache_variables(home: &Path) -> [(&'static str, PathBuf); 4] {
        [("CARGO_HOME", ".cargo"), ("npm_config_cache", ".npm"), ("GOPATH", "go"), ("XDG_CACHE_HOME", ".cache")]
            .map(|(variable, directory)| (variable, home.join(directory)))
    }

    /// Returns `TMPDIR` set to `writable_directory` on macOS, which cannot give a command a private `/tmp`.
    pub fn build_tmpdir_variable(writable_directory: &Path) -> Option<(&'static str, &Path)> {
        cfg!(target_os = "macos").then_some(("TMPDIR", writable_directory))
    }

    /// Returns `command_line` as it is, with the filtered host environment.
    fn build_raw_command(&self, working_directory: &Path, command_line: impl IntoIterator<Item = OsString>) -> Command {
        let mut arguments = command_line.into_iter();
        let mut command = Command::new(arguments.next().unwrap_or_default());
        command.args(arguments).current_dir(working_directory).env_clear().envs(self.host.variables.iter().cloned());
        command
    }

    fn render_policy(&self, policy: &SandboxPolicy) -> Vec<OsString> {
        let mut grants: Vec<_> = self.host.grants.iter().chain(&policy.grants).cloned().collect();
        grants.retain(|grant| grant.path.is_absolute() && grant.path.exists());
        // A grant on a symlink must also apply to its target.
        let target_grants: Vec<_> = grants
            .iter()
            .filter(|grant| !policy.bind_overrides.contains_key(&grant.path))
            .filter_map(|grant| Some(PathGrant { path: grant.path.canonicalize().ok()?, permission: grant.permission }))
            .collect();
        grants.extend(target_grants);
        grants.sort();
        grants.dedup();
        if cfg!(target_os = "macos") {
            seatbelt::build_arguments(policy, &grants)
        } else {
            bubblewrap::build_arguments(policy, &grants)
        }
    }

    /// Runs `true` confined, and returns the error text if that fails.
    fn probe_confinement(&self) -> Option<String> {
        let policy = SandboxPolicy { working_directory: "/".into(), ..SandboxPolicy::default() };
        let mut command_line = self.render_policy(&policy);
        command_line.push("true".into());
        let command = self.build_raw_command(&policy.working_directory, command_line);
        let program = command.get_program().display().to_string();
        match capture_output(command, &[], PROBE_TIMEOUTS) {
            Ok(output) if output.status.success() => None,
            Ok(output) => Some(String::from_utf8_lossy(&output.stderr).trim().into()),
            Err(CaptureError::Spawn(cause) | CaptureError::Io(cause)) => {
                Some(format!("{program} did not start: {cause}"))
            }
            Err(CaptureError::TimedOut(cause)) => Some(format!("{program} timed out: {cause}")),
        }
    }
}
