//! Runs a project's set-up and checks in the sandbox.

mod caches;
mod checkout;
mod secrets;

use std::fs;
use std::path::Path;
use std::time::Duration;

use teamplane_git::Git;
use teamplane_git::worktree::Worktree;
use teamplane_model::Result;
use teamplane_model::error::IoContext;
use teamplane_model::executor::DEFAULT_CHECK_TIMEOUT_SECONDS;
use teamplane_model::gate::{Check, CheckRun, GateSettings};
use teamplane_model::id::CommitId;
use teamplane_os::tree::remove_recursively;
use teamplane_sandbox::process::{self, Timeouts};
use teamplane_sandbox::{OutputBuffer, PathPermission, Sandbox, SandboxPolicy};
use tempfile::TempDir;
use tokio::sync::watch::Sender;

pub(crate) use checkout::GateCheckout;

/// Some test runners never exit after a failure, which would block the whole queue.
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(3 * 60);

/// Runs `check` with `home` as its home and cache directory, and with only the secrets that it names.
pub(crate) async fn run_check(
    sandbox: &Sandbox,
    policy: &SandboxPolicy,
    home: &Path,
    check: &Check,
    output: &Sender<OutputBuffer>,
) -> Result<CheckRun> {
    let secret_values = check.secrets.iter().map(|name| secrets::read_secret(name)).collect::<Result<Vec<_>>>()?;
    // Tools store credentials in the home directory, where later checks could read them.
    let temporary_home = if secret_values.is_empty() { None } else { Some(create_temporary_directory()?) };
    let check_home = temporary_home.as_ref().map_or(home, TempDir::path);

    let mut command = sandbox
        .build_check_command(&policy.clone().with_permission(PathPermission::Write, [check_home]), &check.command)?;
    command.envs(check.secrets.iter().zip(&secret_values)).env("HOME", check_home).env("CI", "true");
    command.envs(Sandbox::build_cache_variables(home)).envs(Sandbox::build_tmpdir_variable(check_home));
    output.send_replace(OutputBuffer::with_secrets(secrets::list_masked_values(&secret_values)));
    process::run_command(&check.command, command, select_timeouts(sandbox, check), output).await
}

/// Runs the set-up and then each check on `commit` as the gate would, without caches. Stops at the first failure.
pub async fn run_checks_uncached(
    sandbox: &Sandbox,
    repository: Git,
    commit: &CommitId,
    settings: &GateSettings,
) -> Result<Vec<CheckRun>> {
    let directory = create_temporary_directory()?;
    let checkout = GateCheckout::open(directory.path(), repository, Vec::new())?;
    let policy = checkout.prepare_commit(commit)?;
    let mut runs = Vec::new();
    for check in settings.build_setup_check().iter().chain(&settings.checks) {
        let run = run_check(sandbox, &policy, &checkout.get_home_directory(), check, &Sender::default()).await?;
        let has_passed = run.ok;
        runs.push(run);
        if !has_passed {
            break;
        }
    }
    // Dropping a `TempDir` does not remove the read-only directories that a check may have created.
    remove_recursively(directory.path()).io_context(|| "remove a temporary directory".into())?;
    Ok(runs)
}

/// Runs the project's set-up `command`. Returns `None` if there is none, or it has already passed in `worktree`.
pub async fn run_setup(worktree: &Worktree, sandbox: &Sandbox, command: Option<&str>) -> Result<Option<CheckRun>> {
    let Some(command) = command else { return Ok(None) };
    let marker = worktree.get_setup_marker_path();
    if fs::read_to_string(&marker).is_ok_and(|passed_command| passed_command == command) {
        return Ok(None);
    }
    let check = Check::from(command);
    let run = run_check(
        sandbox,
        &worktree.build_sandbox_policy(),
        &worktree.get_home_directory(),
        &check,
        &Sender::default(),
    )
    .await?;
    if run.ok {
        fs::write(&marker, command).io_context(|| format!("write {marker:?}"))?;
    }
    Ok(Some(run))
}

/// The idle timeout does not apply to a check that sets its own timeout, or in the operator's runner, whose CPU usage
/// cannot be observed.
fn select_timeouts(sandbox: &Sandbox, check: &Check) -> Timeouts {
    let total = Duration::from_secs(check.timeout_seconds.unwrap_or(DEFAULT_CHECK_TIMEOUT_SECONDS));
    let has_idle_timeout = check.timeout_seconds.is_none() && !sandbox.has_check_runner();
    Timeouts { total, idle: if has_idle_timeout { DEFAULT_IDLE_TIMEOUT } else { total } }
}

fn create_temporary_directory() -> Result<TempDir> {
    tempfile::tempdir().io_context(|| "create a temporary directory".into())
}
