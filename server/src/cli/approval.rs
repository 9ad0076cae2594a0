//! `approve`, `reject` and `approval`: requests for approval, and their resolution.

use clap::{Args, Subcommand};
use serde::Deserialize;
use serde_json::Value;
use teamplane_model::approval::{
    Approval, ApprovalKind, ApprovalStatus, CancelApproval, ListApprovals, RequestApproval, ResolveApproval,
    ShowApproval,
};
use teamplane_model::id::ApprovalId;
use teamplane_model::identity::WhoAmI;
use teamplane_model::plan::truncate_chars;
use teamplane_os::clock::get_wall_time;

use super::arguments::{ActionFlags, Target, parse_optional_seconds};
use super::context::{Context, DisplayNames};
use super::exit::to_exit_code;
use crate::output::{self, Outcome, format_relative_time, format_table, start_spinner};

const LONG_POLL_SECONDS: u64 = 60;
const MAX_REASON_COLUMN_CHARS: usize = 60;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Approve a request
    Approve(Resolution),
    /// Reject a request
    Reject(Resolution),
    /// Request, list, await and cancel approvals
    Approval {
        #[command(subcommand)]
        command: Option<ApprovalCommand>,
    },
}

#[derive(Args)]
pub struct Resolution {
    #[command(flatten)]
    target: Target,
    #[arg(long)]
    reason: Option<String>,
}

#[derive(Subcommand)]
pub enum ApprovalCommand {
    /// Request approval of an action for which the policy requires it
    Request {
        #[command(flatten)]
        action: ActionFlags,
        /// From 1m to 1d
        #[arg(long, value_name = "DURATION")]
        ttl: Option<String>,
        /// Wait until the request is resolved, and exit with 1 unless it is approved
        #[arg(long)]
        wait: bool,
    },
    /// List the pending requests that you may see (the default)
    List {
        /// Include resolved requests
        #[arg(long)]
        all: bool,
    },
    /// Show exactly what a request asks
    Show(Target),
    /// Wait until the request is resolved, and exit with 1 unless it is approved
    Wait {
        #[command(flatten)]
        target: Target,
        /// Time out after this duration; by default when the request expires
        #[arg(long, value_name = "DURATION")]
        timeout: Option<String>,
    },
    /// Cancel your own request
    Cancel(Target),
}

impl Resolution {
    fn into_request(self, approve: bool) -> ResolveApproval {
        ResolveApproval { id: self.target.into_id(), approve, reason: self.reason }
    }
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Approve(resolution) => {
                print_approval(context, &context.call_operation(resolution.into_request(true))?)
            }
            Self::Reject(resolution) => {
                print_approval(context, &context.call_operation(resolution.into_request(false))?)
            }
            Self::Approval { command } => command.unwrap_or(ApprovalCommand::List { all: false }).run(context),
        }
    }
}

impl ApprovalCommand {
    fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Request { action, ttl, wait } => {
                let fields = Some(action.parse_fields()?);
                let ttl_seconds = parse_optional_seconds(ttl.as_deref())?;
                let request = RequestApproval { action: action.action, resource: action.resource, fields, ttl_seconds };
                let approval = context.call_operation(request)?;
                if wait {
                    output::print_notice(&format!("Requested {}", approval.id));
                    return wait_for_resolution(context, &approval.id, None);
                }
                print_approval(context, &approval)
            }
            Self::List { all } => list_approvals(context, all),
            Self::Show(target) => print_approval(
                context,
                &context.call_operation(ShowApproval { id: target.into_id(), wait_seconds: None })?,
            ),
            Self::Wait { target, timeout } => {
                wait_for_resolution(context, &target.into_id(), parse_optional_seconds(timeout.as_deref())?)
            }
            Self::Cancel(target) => {
                print_approval(context, &context.call_operation(CancelApproval { id: target.into_id() })?)
            }
        }
    }
}

/// Long-polls until the approval is no longer pending or `timeout_seconds` elapse. Exits with 1 unless it is approved.
fn wait_for_resolution(context: &Context, id: &ApprovalId, timeout_seconds: Option<u64>) -> Outcome {
    let deadline = get_wall_time().add_seconds(timeout_seconds.unwrap_or(u64::MAX));
    let spinner = start_spinner("Waiting for an answer");
    let approval = loop {
        let remaining_seconds = deadline.as_millis().saturating_sub(get_wall_time().as_millis()).div_ceil(1000);
        let wait_seconds = Some(remaining_seconds.min(LONG_POLL_SECONDS));
        let approval = context.call_operation(ShowApproval { id: id.clone(), wait_seconds })?;
        if approval.status != ApprovalStatus::Pending || remaining_seconds == 0 {
            break approval;
        }
    };
    drop(spinner);
    print_approval(context, &approval).map(drop)?;
    Ok(to_exit_code(approval.status == ApprovalStatus::Approved))
}

/// Lists the project's approvals for a lead, and only the caller's own for anybody else.
fn list_approvals(context: &Context, include_resolved: bool) -> Outcome {
    let is_lead = context.call_operation(WhoAmI {})?.to_authority().is_lead();
    let build_request =
        |cursor| ListApprovals { mine: !is_lead, pending: !include_resolved, cursor, ..ListApprovals::default() };
    let approvals = context.fetch_all_pages(build_request, |page| (page.approvals, page.next_cursor))?;
    context.print_result(&approvals, |approvals| {
        let names = context.fetch_display_names();
        let rows = approvals.iter().map(|approval| format_approval_row(approval, &names));
        format_table(["ID", "STATUS", "FROM", "ACTION", "ABOUT", "EXPIRES"], rows)
    })
}

fn print_approval(context: &Context, approval: &Approval) -> Outcome {
    context.print_result(approval, |approval| format_approval(approval, &context.fetch_display_names()))
}

fn format_approval(approval: &Approval, names: &DisplayNames) -> String {
    let Approval { id, status, action, resource, .. } = approval;
    let requester = names.get_name(&approval.requested_by);
    let mut lines = vec![format!("{id} is {status}: {action} on {resource}, asked by {requester}")];
    // The `ops` of a plan edit are omitted, because its other fields describe the same change as text.
    for (name, value) in approval.fields.iter().filter(|(name, _)| *name != "ops") {
        match value {
            Value::Array(items) => lines.extend(items.iter().map(format_list_item)),
            value => lines.push(format!("  {name}: {value}")),
        }
    }
    if let Some(rule_id) = &approval.rule_id {
        lines.push(format!("  rule: {rule_id}"));
    }
    if let Some(resolver) = &approval.resolved_by {
        let reason = approval.reason.as_deref().unwrap_or_default();
        lines.push(format!("  answered by {} {reason}", names.get_name(resolver)));
    }
    if *status == ApprovalStatus::Pending {
        lines.push(format!(
            "It expires {}. To answer: teamplane approve {id}",
            format_relative_time(approval.expires_at)
        ));
    } else if *status == ApprovalStatus::Approved && approval.kind == ApprovalKind::Action {
        lines.push(format!("It is spent by repeating the action with --approval {id}"));
    }
    lines.join("\n")
}

fn format_list_item(item: &Value) -> String {
    match item {
        Value::String(text) => format!("  {text}"),
        value => format!("  {value}"),
    }
}

fn format_approval_row(approval: &Approval, names: &DisplayNames) -> [String; 6] {
    let expiry = if approval.is_open() { format_relative_time(approval.expires_at) } else { String::new() };
    [
        approval.id.to_string(),
        approval.status.to_string(),
        names.get_name(&approval.requested_by),
        approval.action.clone(),
        describe_subject(approval),
        expiry,
    ]
}

/// The part of a plan edit's `fields` that the list shows.
#[derive(Deserialize)]
struct PlanEditFields {
    reason: String,
}

/// Returns the reason of a plan edit, and the resource of any other approval.
fn describe_subject(approval: &Approval) -> String {
    if approval.kind == ApprovalKind::PlanEdit
        && let Ok(fields) = PlanEditFields::deserialize(&approval.fields)
    {
        return truncate_chars(&fields.reason, MAX_REASON_COLUMN_CHARS);
    }
    approval.resource.to_string()
}
