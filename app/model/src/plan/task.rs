//! A task of the plan in the shape that `/v1/tasks` gives it.

use macro_rules_attribute::apply;

use super::{Claim, Node, Status};
use crate::id::{MandateId, NodeId, PrincipalId, TaskId};
use crate::operation::Access;
use crate::resource::BranchName;
use crate::{Scope, Spec, Timestamp};

#[apply(unit_enum)]
pub enum TaskStatus {
    Open,
    Active,
    Submitted,
    Merged,
    Closed,
}

impl TaskStatus {
    pub fn from_node(node: &Node, claim: Option<&Claim>) -> Self {
        match node.status {
            Status::Done if node.landed.is_some() => Self::Merged,
            Status::Done | Status::Canceled => Self::Closed,
            _ if claim.is_some_and(|claim| claim.submitted) => Self::Submitted,
            Status::Doing => Self::Active,
            _ => Self::Open,
        }
    }
}

#[apply(wire)]
pub struct Task {
    /// The task id, `tsk_…`.
    pub id: TaskId,
    /// Its id in the plan.
    pub plan_id: NodeId,
    pub title: String,
    pub requester: PrincipalId,
    pub assignee: Option<PrincipalId>,
    pub repo_path: Option<String>,
    pub base_branch: BranchName,
    pub branch: Option<BranchName>,
    pub worktree: Option<String>,
    pub mandate_id: Option<MandateId>,
    pub scope: Scope,
    pub verify: Vec<String>,
    pub status: TaskStatus,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// Create a task in the plan's inbox.
#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct CreateTask {
    pub title: String,
    /// If given, it must be the project's repository.
    pub repo_path: Option<String>,
    pub base_branch: Option<String>,
    pub assignee: Option<String>,
    pub verify: Vec<String>,
    pub scope: Scope,
}

operation!(CreateTask => Task, Spec::new_post("task.create", "/v1/tasks").with_created_status());

/// List the project's tasks, oldest first.
#[apply(wire)]
#[derive(Default)]
pub struct ListTasks {
    pub status: Option<TaskStatus>,
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

operation!(ListTasks => Tasks, Spec::new_get("task.list", "/v1/tasks").access(Access::Lead));

#[apply(wire)]
pub struct Tasks {
    pub tasks: Vec<Task>,
    pub next_cursor: Option<String>,
}

/// Read one task, by its task id or its id in the plan.
#[apply(wire)]
pub struct ShowTask {
    pub id: String,
}

operation!(ShowTask => Task, Spec::new_get("task.show", "/v1/tasks/{id}").allow_task_tokens());

/// Replace a task's checks. Only a person may.
#[apply(wire)]
pub struct SetChecks {
    pub id: String,
    pub verify: Vec<String>,
}

operation!(SetChecks => Task, Spec::new_post("task.verify", "/v1/tasks/{id}/verify"));

/// Close a task without landing it. Its claim, mandates and leases end.
#[apply(wire)]
pub struct CloseTask {
    pub id: String,
    pub reason: Option<String>,
}

operation!(CloseTask => Task, Spec::new_post("task.close", "/v1/tasks/{id}/close"));
