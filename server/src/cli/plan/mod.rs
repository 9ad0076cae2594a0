//! `plan`: shows and edits the plan, and manages claims on its tasks.

mod files;
mod format;

use clap::{Args, Subcommand};
use serde_json::json;
use teamplane_model::id::NodeId;
use teamplane_model::plan::*;
use teamplane_model::{Operation, Result, Scope};
use teamplane_runner::agent::reporting;

pub use self::files::read_import_request;
pub use self::format::describe_drift_verdict;
use self::format::{
    format_claim_result, format_claims, format_edit_outcome, format_enforcement, format_node, format_scope_check,
    format_task_table,
};
use super::arguments::{ClaimedTask, Target, parse_optional_seconds, to_optional_list};
use super::context::{Context, run_without_runtime};
use super::exit::to_exit_code;
use crate::output::{self, Outcome, start_spinner};
use crate::serving::build_runtime;

#[derive(Args)]
pub struct Plan {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Args, Default)]
struct Show {
    /// Show one task or module in full
    id: Option<String>,
    /// Only this module
    #[arg(long, value_name = "ID", conflicts_with = "id")]
    module: Option<String>,
    /// Omit nodes that are done or canceled
    #[arg(long, conflicts_with = "id")]
    open: bool,
}

#[derive(Args)]
struct Add {
    /// The new task's or module's id
    id: NodeId,
    title: String,
    /// The module that contains it. Without this, a module is added
    #[arg(long, value_name = "ID")]
    module: Option<NodeId>,
    #[command(flatten)]
    flags: NodeFlags,
}

#[derive(Args)]
struct Set {
    id: String,
    #[arg(long)]
    title: Option<String>,
    /// Move it into this module
    #[arg(long, value_name = "ID")]
    module: Option<NodeId>,
    #[command(flatten)]
    flags: NodeFlags,
}

#[derive(Args)]
struct NodeFlags {
    /// A dependency. Repeat it for more
    #[arg(long, value_name = "ID")]
    after: Vec<String>,
    /// Paths that it may write. Repeat it for more
    #[arg(long, value_name = "PATTERN")]
    scope: Vec<String>,
    /// What must be true when it is done. Repeat it for more
    #[arg(long, value_name = "TEXT")]
    acceptance: Vec<String>,
    /// A check that the gate runs. Repeat it for more
    #[arg(long, value_name = "COMMAND")]
    verify: Vec<String>,
    /// From 1, the most urgent, to 5
    #[arg(long)]
    priority: Option<u8>,
    /// The reason, for the person who reviews an agent's proposal
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
}

#[derive(Args)]
struct Next {
    /// Only this task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// A task of this module
    #[arg(long, value_name = "ID", conflicts_with = "task")]
    module: Option<String>,
    /// A name for this worker, if you run several
    #[arg(long, env = "TEAMPLANE_WORKER", value_name = "NAME")]
    worker: Option<String>,
    /// Work in a separate worktree for the task
    #[arg(long)]
    worktree: bool,
    /// Wait until a task is ready, or for at most this long
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "365d")]
    wait: Option<String>,
    /// Take the task from whoever holds it. Only a person may
    #[arg(long, requires = "task")]
    take_over: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show the plan, or one of its nodes (the default)
    Show(Show),
    /// Add a task or a module
    Add(Add),
    /// Change a task or a module. A list that you pass replaces the existing one
    Set(Set),
    /// Apply a batch of edits. An agent's edits require a person's approval
    Edit(files::Edit),
    /// Import tasks from another tool's file
    Import(files::Import),
    /// Write .plan-board/, or print a Mermaid chart
    Export(files::Export),
    /// Claim the next task
    Next(Next),
    /// List the tasks that can be claimed now
    Ready {
        #[arg(long, value_name = "ID")]
        module: Option<String>,
    },
    /// Explain why a task is or is not ready
    Why(Target),
    /// List the longest chain of unfinished tasks
    CriticalPath,
    /// List who holds which task, and what the watchdog has flagged
    Claims,
    /// Check your changes against your task's scope. Drift exits with 1
    Check(ClaimedTask),
    /// Assign a task to a person or agent. With no name, remove the assignment
    Assign { task: String, name: Option<String> },
    /// End a claim, and return its task to the plan
    Release {
        #[command(flatten)]
        task: ClaimedTask,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Accept a task's drift, so that its worker can continue
    Unblock {
        #[command(flatten)]
        task: Target,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Temporarily log writes outside a scope instead of denying them
    Pause {
        /// At most 8h; 15m by default
        #[arg(long = "for", value_name = "DURATION")]
        duration: Option<String>,
        #[arg(long)]
        reason: Option<String>,
    },
    /// End a pause early
    Resume,
}

impl Plan {
    pub fn run(self, context: &Context) -> Outcome {
        match self.command.unwrap_or(Command::Show(Show::default())) {
            Command::Show(command) => command.run(context),
            Command::Add(command) => command.run(context),
            Command::Set(command) => command.run(context),
            Command::Edit(command) => command.run(context),
            Command::Import(command) => command.run(context),
            Command::Export(command) => command.run(context),
            Command::Next(command) => context.print_result(&command.claim_task(context)?, format_claim_result),
            Command::Ready { module } => {
                print_task_pages(context, |cursor| ListReady { module: module.clone(), cursor, limit: Some(u32::MAX) })
            }
            Command::CriticalPath => print_task_pages(context, |cursor| CriticalPath { cursor, limit: Some(u32::MAX) }),
            Command::Why(task) => {
                let explanation = context.call_operation(ExplainTask { id: task.into_id() })?;
                context.print_result(&explanation, |explanation| explanation.reason.clone())
            }
            Command::Claims => print_claims(context),
            Command::Check(task) => check_scope(context, task),
            Command::Assign { task, name } => {
                let view = context.call_operation(AssignTask { id: task, assignee: name.clone() })?;
                let assignee = name.as_deref().unwrap_or("anybody");
                context.print_result(&view, |view| format!("{} is for {assignee}", view.node.id))
            }
            Command::Release { task: ClaimedTask { id, worker }, reason } => {
                let view = context.call_operation(ReleaseTask { id, worker, reason })?;
                context
                    .print_result(&view, |view| format!("Released {}, which is now {}", view.node.id, view.node.status))
            }
            Command::Unblock { task, reason } => {
                let response = context.call_operation(ClearDrift { id: task.into_id(), reason })?;
                let message = if response.unblocked { "Cleared the drift" } else { "That task has no drift" };
                context.print_result(&response, |_| message.into())
            }
            Command::Pause { duration, reason } => {
                let request = PauseEnforcement { ttl_seconds: parse_optional_seconds(duration.as_deref())?, reason };
                context.print_result(&context.call_operation(request)?, format_enforcement)
            }
            Command::Resume => context.print_result(&context.call_operation(ResumeEnforcement {})?, format_enforcement),
        }
    }
}

/// Fetches every page of tasks and prints them as one result. `build_request` takes the cursor of a page.
fn print_task_pages<O: Operation<Output = TaskLines>>(
    context: &Context,
    build_request: impl Fn(Option<usize>) -> O,
) -> Outcome {
    let mut lines = context.call_operation(build_request(None))?;
    while lines.next_cursor.is_some() {
        let page = context.call_operation(build_request(lines.next_cursor))?;
        lines.tasks.extend(page.tasks);
        lines.next_cursor = page.next_cursor;
    }
    context.print_result(&lines, format_task_table)
}

fn print_claims(context: &Context) -> Outcome {
    let PlanDelta { holders, drift, flags, .. } =
        context.call_operation(SummarizePlan { claims_only: true, since: None })?;
    let result = json!({ "claims": holders, "drift": drift, "flags": flags });
    context.print_result(&result, |_| format_claims(&holders, &drift, &flags))
}

/// Checks the changes in the current checkout against the task's scope. Exits with 1 if drift blocks the task.
fn check_scope(context: &Context, ClaimedTask { id, worker }: ClaimedTask) -> Outcome {
    let client = context.get_client()?;
    let directory = context.get_current_directory()?;
    let request = CheckTask { id, worker, changed: None };
    let check = run_without_runtime(reporting::check_task(client, Some(&directory), request))?;
    context.print_value(&check, format_scope_check)?;
    Ok(to_exit_code(check.drift != DriftVerdict::Block))
}

impl Show {
    fn run(self, context: &Context) -> Outcome {
        let Self { id, module, open } = self;
        if let Some(id) = id {
            return context.print_result(&context.call_operation(ShowNode { id })?, format_node);
        }
        let is_filtered = module.is_some() || open;
        if context.globals.json && !is_filtered {
            return output::print_json(&context.call_operation(ShowPlan {})?);
        }
        let map = context.call_operation(MapPlan { module, open, cursor: None, max_bytes: Some(u32::MAX as usize) })?;
        context.print_result(&map, |map| map.text.clone())
    }
}

impl Add {
    fn run(self, context: &Context) -> Outcome {
        let NodeFlags { after, scope, acceptance, verify, priority, reason } = self.flags;
        let node = NewNode {
            id: self.id,
            node_type: if self.module.is_some() { NodeType::Task } else { NodeType::Module },
            title: self.title,
            parent: self.module,
            deps: after,
            priority,
            acceptance,
            scope: Scope::parse(&scope)?,
            verify,
            ..NewNode::default()
        };
        submit_edit(context, EditOp::AddNode { node }, reason)
    }
}

impl Set {
    fn run(self, context: &Context) -> Outcome {
        let NodeFlags { after, scope, acceptance, verify, priority, reason } = self.flags;
        let fields = NodeFields {
            title: self.title,
            parent: self.module.map(Some),
            deps: to_optional_list(after),
            scope: if scope.is_empty() { None } else { Some(Scope::parse(&scope)?) },
            acceptance: to_optional_list(acceptance),
            verify: to_optional_list(verify),
            priority,
            ..NodeFields::default()
        };
        submit_edit(context, EditOp::UpdateNode { id: self.id, fields }, reason)
    }
}

fn submit_edit(context: &Context, op: EditOp, reason: String) -> Outcome {
    let outcome = context.call_operation(EditPlan { ops: vec![op], reason, version: None })?;
    context.print_result(&outcome, format_edit_outcome)
}

impl Next {
    fn claim_task(self, context: &Context) -> Result<Issued> {
        let Self { task, module, worker, worktree, wait, take_over } = self;
        let _spinner = if wait.is_some() { Some(start_spinner("Waiting for a task")) } else { None };
        let wait_seconds = parse_optional_seconds(wait.as_deref())?;
        let client = context.get_client()?;
        let worker = worker.or_else(|| client.credentials.worker.clone());
        let request = NextTask { task, module, worker, worktree, wait_seconds, take_over, baseline: None };
        let directory = context.get_current_directory()?;
        let claim = reporting::claim_next_task(client, Some(&directory), request);
        // Only the setup of a worktree, which runs a child process, requires an async runtime.
        if worktree { build_runtime()?.block_on(claim) } else { run_without_runtime(claim) }
    }
}
