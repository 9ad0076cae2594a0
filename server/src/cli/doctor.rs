//! `doctor`: checks the setup, and reports each problem with a hint.

use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;
use teamplane_client::home;
use teamplane_client::workspace::build_not_initialized_error;
use teamplane_engine::base::build_base;
use teamplane_git::{Base, Git};
use teamplane_model::audit::{CheckHealth, VerifyAudit};
use teamplane_model::identity::WhoAmI;
use teamplane_model::project::{Project, ShowProject};
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_runner::agent::find_main_checkout;
use teamplane_runner::check;
use teamplane_sandbox::Sandbox;

use super::context::Context;
use super::exit::to_exit_code;
use crate::connect;
use crate::hints::format_hint;
use crate::output::{self, Outcome};
use crate::serving::build_runtime;

/// The major and minor version that added `git merge-tree --write-tree`, which the gate uses.
const MIN_GIT_VERSION: (u32, u32) = (2, 38);

#[derive(Args)]
pub struct Doctor {
    /// Also run the project's setup command and checks on the base branch, as the gate would
    #[arg(long)]
    checks: bool,
}

impl Doctor {
    pub fn run(self, context: &Context) -> Outcome {
        let mut findings = vec![
            Finding::new("runtime", Ok(format!("teamplane {}", env!("CARGO_PKG_VERSION")))),
            Finding::new("git", check_git_version()),
            Finding::new("workspace", check_workspace(context)),
            Finding::new("server", check_server(context)),
            Finding::new("token set", check_token(context)),
            Finding::new("log", check_audit_log(context)),
        ];
        if matches!(context.find_local_team(), Ok(Some(_))) {
            findings.push(Finding::new("sandbox", check_sandbox()));
        }
        for (name, result) in connect::doctor::diagnose_hosts(context) {
            findings.push(Finding::new(&name, result));
        }
        if self.checks {
            findings.push(Finding::new("checks", run_project_checks(context)));
        }
        context.print_value(&findings, |findings| findings.iter().map(format_finding).collect())?;
        Ok(to_exit_code(findings.iter().all(|finding| finding.ok)))
    }
}

#[derive(Serialize)]
struct Finding {
    name: String,
    ok: bool,
    detail: String,
    hint: Option<String>,
}

impl Finding {
    /// Builds a finding from the `result` of a check, whose success value is the detail to print.
    fn new(name: &str, result: Result<String>) -> Self {
        let name = name.into();
        match result {
            Ok(detail) => Self { name, ok: true, detail, hint: None },
            Err(error) => Self { name, ok: false, hint: format_hint(&error), detail: error.message },
        }
    }
}

fn format_finding(Finding { name, ok, detail, hint }: &Finding) -> String {
    let status = if *ok { "ok" } else { "FAIL" };
    let mut text = format!("{status:6}{name:12}{detail}\n");
    if let Some(hint) = hint {
        text += &format!("{:18}{hint}\n", "");
    }
    text
}

fn check_git_version() -> Result<String> {
    let version = Git::new(Path::new(".")).run_command(&["--version"])?;
    let mut numbers = version.split([' ', '.']).filter_map(|part| part.parse().ok());
    let major_and_minor = numbers.next().zip(numbers.next());
    if major_and_minor.is_none_or(|actual| actual < MIN_GIT_VERSION) {
        let (major, minor) = MIN_GIT_VERSION;
        return Err(
            Error::invalid(ErrorCode::OldGit, version).with_hint(format!("install git {major}.{minor} or newer"))
        );
    }
    Ok(version.trim().into())
}

fn check_workspace(context: &Context) -> Result<String> {
    match context.find_workspace()? {
        Some(workspace) => Ok(workspace.root.display().to_string()),
        None if context.get_client().is_ok() => Ok("none; using TEAMPLANE_URL".into()),
        None => Err(build_not_initialized_error()),
    }
}

fn check_server(context: &Context) -> Result<String> {
    let url = &context.get_client()?.url;
    let version = context.call_operation(CheckHealth {})?.version;
    Ok(format!("{url}, version {version}"))
}

fn check_token(context: &Context) -> Result<String> {
    let me = context.call_operation(WhoAmI {})?;
    Ok(format!("{} as {}", me.principal.display, output::format_list(&me.roles)))
}

fn check_audit_log(context: &Context) -> Result<String> {
    let verdict = context.call_operation(VerifyAudit {})?;
    match verdict.reason {
        None => Ok(format!("{} events, whole", verdict.events)),
        Some(reason) => {
            Err(Error::invalid(ErrorCode::CorruptEventLog, reason).with_hint("`teamplane restore` restores a backup"))
        }
    }
}

fn check_sandbox() -> Result<String> {
    Sandbox::from_environment().require_ready_for_checks()?;
    Ok("checks can run".into())
}

/// Returns the gate's repository if the server is on this machine, and otherwise this machine's clone.
fn find_repository(context: &Context, project: &Project) -> Result<PathBuf> {
    if let Some(repo_path) = &project.repo_path
        && matches!(context.find_local_team(), Ok(Some(_)))
    {
        return Ok(repo_path.into());
    }
    let root = &context.find_workspace()?.ok_or_else(build_not_initialized_error)?.root;
    Ok(find_main_checkout(root).unwrap_or_else(|| root.clone()))
}

/// Runs the project's setup command and checks on the tip of the base that the gate uses.
fn run_project_checks(context: &Context) -> Result<String> {
    let project = context.call_operation(ShowProject {})?;
    let _spinner = output::start_spinner("Running the checks");
    let repository = find_repository(context, &project)?;
    let base = Base::from(&build_base(repository, project.base_branch, &project.settings.gate));
    let sandbox = Sandbox::from_environment().with_hidden_paths([home::get_directory()?]);
    let base_branch = match &base.remote {
        Some(remote) => format!("{remote}/{}", base.branch),
        None => base.branch.to_string(),
    };
    let base_commit = base.fetch_tip()?;
    let runs = build_runtime()?.block_on(check::run_checks_uncached(
        &sandbox,
        base.git,
        &base_commit,
        &project.settings.gate,
    ))?;
    let Some(last_run) = runs.last() else {
        return Ok("there are none; add some with `teamplane project set checks`".into());
    };
    if !last_run.ok {
        let message =
            format!("`{}` fails on {base_branch} at {base_commit}:\n{}", last_run.command, last_run.output.trim_end());
        return Err(Error::conflict(ErrorCode::CheckFailed, message)
            .with_hint("nothing can land until it passes; fix it, or change it with `teamplane project set`"));
    }
    let commands = output::format_list(runs.iter().map(|run| format!("`{}`", run.command)));
    Ok(format!("{base_branch} passes {commands} at {base_commit}"))
}
