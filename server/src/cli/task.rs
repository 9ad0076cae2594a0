//! `task`: creates, lists, updates and closes tasks.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use teamplane_model::error::IoContext;
use teamplane_model::plan::{
    self, CloseTask, CreateTask, DriftVerdict, ListTasks, SetChecks, ShowTask, Status, TaskStatus, TaskUpdated,
    UpdateTask, truncate_chars,
};
use teamplane_model::{ErrorCode, Result, Scope};
use teamplane_runner::agent::reporting;

use super::arguments::{ClaimedTask, WorktreeTask};
use super::context::{Context, run_without_runtime};
use super::plan::describe_drift_verdict;
use super::worktree::WorktreeCommand;
use crate::hints::add_command_hint;
use crate::output::{Outcome, format_list, format_table};

const MAX_TITLE_COLUMN_CHARS: usize = 60;

#[derive(Args)]
pub struct Task {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Create a task in the plan's inbox
    Create {
        #[arg(long)]
        title: String,
        /// The project's repository, which is also the default
        #[arg(long, value_name = "FOLDER")]
        repo: Option<PathBuf>,
        /// The branch on which it lands; by default the project's
        #[arg(long, value_name = "BRANCH")]
        base: Option<String>,
        /// A check that the gate runs. Repeat it for more
        #[arg(long, value_name = "COMMAND")]
        verify: Vec<String>,
        /// Paths that it may write. With a scope, `plan next` can claim it
        #[arg(long, value_name = "PATTERN")]
        scope: Vec<String>,
        /// Assign it to this person or agent
        #[arg(long, value_name = "NAME")]
        assignee: Option<String>,
    },
    /// List tasks (the default)
    List {
        /// open, active, submitted, merged or closed
        #[arg(long)]
        status: Option<TaskStatus>,
    },
    /// Show a task
    Show {
        /// By default the task that you hold
        #[arg(value_name = "TASK", default_value = plan::OWN_TASK, hide_default_value = true)]
        id: String,
    },
    /// Replace a task's checks
    Verify {
        #[command(flatten)]
        task: WorktreeTask,
        /// Repeat it for more. With none, the task has no checks of its own
        #[arg(long, value_name = "COMMAND")]
        verify: Vec<String>,
    },
    /// Change a task's status. Done requires evidence
    Update {
        #[command(flatten)]
        task: ClaimedTask,
        /// planned, doing, blocked, done or canceled
        #[arg(long)]
        status: String,
        /// Evidence that it is done. Repeat it for more
        #[arg(long, value_name = "TEXT")]
        evidence: Vec<String>,
        /// Added to the task's note
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    #[command(flatten)]
    Worktree(WorktreeCommand),
    /// Close a task without landing it
    Close {
        #[command(flatten)]
        task: WorktreeTask,
        #[arg(long)]
        reason: Option<String>,
    },
}

impl Task {
    pub fn run(self, context: &Context) -> Outcome {
        match self.command.unwrap_or(Command::List { status: None }) {
            Command::Create { title, repo, base, verify, scope, assignee } => {
                let repo_path = match repo {
                    Some(directory) => resolve_repository_path(context, &directory)?,
                    None => None,
                };
                let scope = Scope::parse(&scope)?;
                let task = context.call_operation(CreateTask {
                    title,
                    repo_path,
                    base_branch: base,
                    assignee,
                    verify,
                    scope,
                })?;
                context.print_result(&task, |task| format!("Created task {}", task.id))
            }
            Command::List { status } => {
                let build_request = |cursor| ListTasks { status, cursor, limit: Some(u32::MAX) };
                let tasks = context.fetch_all_pages(build_request, |page| (page.tasks, page.next_cursor))?;
                context.print_result(&tasks, |tasks| {
                    format_table(["ID", "STATUS", "TITLE", "MANDATE", "WORKTREE"], tasks.iter().map(format_task_row))
                })
            }
            Command::Show { id } => {
                context.print_json_unless_terminal(&context.call_operation(ShowTask { id })?, format_task)
            }
            Command::Verify { task, verify } => {
                let request = SetChecks { id: task.resolve_reference(context)?, verify };
                let task = context.call_operation(request).map_err(|error| add_command_hint(error, "plan edit"))?;
                context.print_result(&task, format_task)
            }
            Command::Update { task: ClaimedTask { id, worker }, status, evidence, note } => {
                let client = context.get_client()?;
                let directory = context.get_current_directory()?;
                let request = UpdateTask { id, worker, status, evidence, note, ..UpdateTask::default() };
                let response = run_without_runtime(reporting::update_task(client, Some(&directory), request))?;
                context.print_result(&response, format_status_update)
            }
            Command::Worktree(command) => command.run(context),
            Command::Close { task, reason } => {
                let task = context
                    .call_operation(CloseTask { id: task.resolve_reference(context)?, reason })
                    .map_err(|error| add_command_hint(error, "task update ID --status canceled"))?;
                context.print_result(&task, |task| format!("Closed task {}", task.id))
            }
        }
    }
}

/// Returns the canonical path of `directory`. The workspace's root gives `None`, which selects the project's
/// repository, because the server may have that repository at a different path.
fn resolve_repository_path(context: &Context, directory: &Path) -> Result<Option<String>> {
    let canonical_path = directory
        .canonicalize()
        .io_context(|| format!("find {}", directory.display()))
        .map_err(|error| error.with_code(ErrorCode::RepoNotFound))?;
    let workspace_root = context.find_workspace()?.and_then(|workspace| workspace.root.canonicalize().ok());
    if workspace_root.as_ref() == Some(&canonical_path) {
        return Ok(None);
    }
    Ok(Some(canonical_path.to_string_lossy().into()))
}

fn format_task(task: &plan::Task) -> String {
    let mut fields = vec![
        ("Status", task.status.to_string()),
        ("In the plan", task.plan_id.to_string()),
        ("Lands on", task.base_branch.to_string()),
        ("Branch", format_list(&task.branch)),
        ("Scope", task.scope.to_string()),
        ("Mandate", format_list(&task.mandate_id)),
        ("Worktree", format_list(&task.worktree)),
    ];
    fields.extend(task.verify.iter().map(|command| ("Check", command.clone())));
    let field_lines: String = fields
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(label, value)| format!("\n{label}: {value}"))
        .collect();
    format!("{}: {}{field_lines}", task.id, task.title)
}

fn format_task_row(task: &plan::Task) -> [String; 5] {
    [
        task.id.to_string(),
        task.status.to_string(),
        truncate_chars(&task.title, MAX_TITLE_COLUMN_CHARS),
        format_list(&task.mandate_id),
        format_list(&task.worktree),
    ]
}

fn format_status_update(TaskUpdated { id, status, drift, approval_id, .. }: &TaskUpdated) -> String {
    if let Some(approval_id) = approval_id {
        format!("Proposed as {approval_id}. {id} is {status} until a person approves it")
    } else if *drift == DriftVerdict::Skip && *status != Status::Done {
        format!("{id} is {status}")
    } else {
        format!("{id} is {status}; {}", describe_drift_verdict(*drift))
    }
}
