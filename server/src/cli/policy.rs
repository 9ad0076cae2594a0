//! `policy` and `authorize`: the project's policy, and decisions under it.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde_json::Value;
use teamplane_client::text_file::read_text;
use teamplane_client::workspace::Workspace;
use teamplane_model::error::IoContext;
use teamplane_model::policy::{Attempt, Authorize, Decision, Effect, Explain, Lint, Policy, PutPolicy, ShowPolicy};
use teamplane_model::words::format_count;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::clock::get_wall_time;
use teamplane_os::files::write_private_file;

use super::arguments::ActionFlags;
use super::context::Context;
use super::exit::to_exit_code;
use crate::hints::find_gate_hint;
use crate::output::{self, Outcome};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show, check, apply and explain the policy
    Policy {
        #[command(subcommand)]
        command: Option<PolicyCommand>,
    },
    /// Request a binding decision. It exits with 1 unless the decision is allow
    Authorize {
        #[command(flatten)]
        action: ActionFlags,
        /// Deny a write unless your lease has this fencing number
        #[arg(long, value_name = "N")]
        fencing: Option<u64>,
    },
}

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Print the active policy (the default)
    Show,
    /// Check a policy file, with no server
    Lint(PolicyFileFlag),
    /// Make a policy file the active policy
    Apply {
        #[command(flatten)]
        file: PolicyFileFlag,
        /// Fail unless this is the active version
        #[arg(long, value_name = "N")]
        if_version: Option<u64>,
    },
    /// Show each gate's verdict on an action, and what would make it pass. It changes nothing
    Explain {
        #[command(flatten)]
        action: ActionFlags,
        /// Explain it for another person or agent
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// Use this draft instead of the active policy
        #[arg(long)]
        file: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct PolicyFileFlag {
    /// By default the workspace's .teamplane/policy.json
    #[arg(long)]
    file: Option<PathBuf>,
}

impl PolicyFileFlag {
    fn read_document(self, context: &Context) -> Result<Value> {
        let path = match self.file {
            Some(path) => path,
            None => {
                context.find_workspace()?.map_or_else(|| ".teamplane/policy.json".into(), Workspace::get_policy_path)
            }
        };
        read_policy_document(&path)
    }
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Policy { command } => command.unwrap_or(PolicyCommand::Show).run(context),
            Self::Authorize { action, fencing } => {
                let resource = action.resource.clone();
                let decision =
                    context.call_operation(Authorize { attempt: build_attempt(action, fencing)?, consume: None })?;
                context.print_value(&decision, |decision| format_decision(decision, &resource))?;
                Ok(to_exit_code(decision.decision == Effect::Allow))
            }
        }
    }
}

impl PolicyCommand {
    fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Show => output::print_json(&context.call_operation(ShowPolicy {})?),
            Self::Lint(file) => lint_policy(context, &file.read_document(context)?),
            Self::Apply { file, if_version } => apply_policy(context, &file.read_document(context)?, if_version),
            Self::Explain { action, user, file } => {
                let policy = file.as_deref().map(read_policy_document).transpose()?;
                let request = Explain { attempt: build_attempt(action, None)?, policy, principal: user };
                output::print_json(&context.call_operation(request)?)
            }
        }
    }
}

fn lint_policy(context: &Context, document: &Value) -> Outcome {
    let (policy, lint) = Policy::lint_document(document);
    for problem in &lint.problems {
        output::print_notice(&format!("- {problem}"));
    }
    print_lint_notes(&lint);
    context.print_value(&lint, |lint| match &policy {
        Some(policy) => format!("policy ok: {}", format_count(policy.rules.len(), "rule")),
        None => format!("problems in the policy: {}", lint.problems.len()),
    })?;
    Ok(to_exit_code(policy.is_some()))
}

/// Applies `document`, and updates the workspace's policy file unless the command targets another project.
fn apply_policy(context: &Context, document: &Value, if_version: Option<u64>) -> Outcome {
    let members = document.as_object().cloned().unwrap_or_default();
    let policy = context.call_operation(PutPolicy { if_version, policy: members })?;
    let (_, lint) = Policy::lint_document(document);
    print_lint_notes(&lint);
    let target_project = context.get_client()?.credentials.project.as_ref();
    if let Some(workspace) = context.find_workspace()?
        && (target_project.is_none() || target_project == workspace.get_project())
    {
        write_policy_file(workspace, &policy)?;
    }
    context.print_result(&policy, |policy| {
        format!("Applied policy version {}, with {}", policy.version, format_count(policy.rules.len(), "rule"))
    })
}

fn print_lint_notes(lint: &Lint) {
    for note in &lint.notes {
        output::print_notice(&format!("note: {note}"));
    }
}

/// Reads the JSON document at `path`. The path `-` is standard input.
fn read_policy_document(path: &Path) -> Result<Value> {
    if !path.exists() && path.as_os_str() != "-" {
        return Err(Error::invalid(ErrorCode::PolicyMissing, format!("the file {} does not exist", path.display()))
            .with_hint("`teamplane policy show` prints the active policy, to start from"));
    }
    read_text(path)?
        .parse()
        .map_err(|cause| Error::invalid(ErrorCode::InvalidPolicy, format!("{} is not JSON: {cause}", path.display())))
}

fn write_policy_file(workspace: &Workspace, policy: &Policy) -> Result<()> {
    write_private_file(&workspace.get_policy_path(), serde_json::to_string_pretty(policy)? + "\n")
}

/// Writes the editable policy file of a new team. An existing file may contain unapplied edits, so it is renamed first.
pub fn write_initial_policy_file(workspace: &Workspace, policy: &Policy) -> Result<()> {
    let path = workspace.get_policy_path();
    if path.exists() {
        let backup_path = path.with_file_name(format!("policy.{}.json", get_wall_time().as_millis()));
        std::fs::rename(&path, &backup_path).io_context(|| format!("rename {}", path.display()))?;
        output::print_notice(&format!("The earlier policy file is now {}", backup_path.display()));
    }
    write_policy_file(workspace, policy)
}

fn build_attempt(flags: ActionFlags, fencing: Option<u64>) -> Result<Attempt> {
    let fields = Some(flags.parse_fields()?);
    Ok(Attempt { action: flags.action, resource: flags.resource, fields, approval_id: None, fencing })
}

fn format_decision(decision: &Decision, resource: &str) -> String {
    let mut text = format!("{}: {}", decision.decision, decision.reason);
    for verdict in &decision.gates {
        let Some(fix) = &verdict.fix else { continue };
        text += &format!("\nhint: {fix}");
        // The reply does not say whether the caller has a mandate, so the hint assumes one unless one is required.
        if let Some(command_hint) = find_gate_hint(verdict.gate, resource, !decision.obligations.require_mandate) {
            text += &format!("; {command_hint}");
        }
    }
    text
}
