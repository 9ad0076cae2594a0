//! The plan's tasks as `/v1/tasks` presents them.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use teamplane_model::id::NodeId;
use teamplane_model::operation::clamp_page_size;
use teamplane_model::plan::*;
use teamplane_model::{Error, ErrorCode, EventType, Resource, Result};

use super::edit::{self, ChangeSet, build_addition};
use super::records::update_node;
use super::requests::build_node_request;
use super::status::{self, StatusChange};
use super::{oversight, read};
use crate::authorization::Request;
use crate::record::PlanHead;
use crate::task::{find_claim, find_open_task, find_scope_node, find_task, is_caller_claim, resolve_node_reference};
use crate::{ReadContext, Tx};

/// Returns `task` as the caller may see it. Only a lead or the task's worker gets server paths and the mandate's id.
pub fn describe_task(view: &ReadContext, task: &Node) -> Result<Task> {
    let project = view.require_project()?;
    let claim = find_claim(view, task);
    let is_own = claim.as_ref().is_some_and(|claim| is_caller_claim(view, claim, None))
        || view.caller.get_task_id() == task.task_id.as_ref();
    let mut visible = Task {
        id: task.task_id.clone().unwrap_or_default(),
        plan_id: task.id.clone(),
        title: task.title.clone(),
        requester: task.by.clone(),
        assignee: task.assignee.clone(),
        repo_path: None,
        base_branch: task.base_branch.as_ref().unwrap_or(&project.base_branch).clone(),
        branch: task.get_branch(),
        worktree: None,
        mandate_id: None,
        scope: find_scope_node(view, task).scope.clone(),
        verify: task.verify.clone(),
        status: TaskStatus::from_node(task, claim.as_deref()),
        created_at: task.created_at,
        updated_at: task.updated_at,
    };
    if view.caller.is_lead() || is_own {
        visible.repo_path = project.repo_path.clone();
        visible.worktree = claim.as_ref().and_then(|claim| claim.worktree.clone());
        visible.mandate_id = claim.and_then(|claim| claim.mandate_id.clone());
    }
    Ok(visible)
}

/// Stores `task` in the inbox module under a generated node id, and creates that module if it is missing.
pub fn add_to_inbox(tx: &mut Tx, task: Node) -> Result<Arc<Node>> {
    let rank = PlanHead::from_view(tx).next_rank;
    let mut changes = Vec::new();
    match tx.get_record::<Node>(INBOX) {
        None => changes.push(build_addition(Node { rank, ..Node::new(NodeType::Module, INBOX, "Inbox") })),
        Some(inbox) if inbox.is_task() || inbox.status == Status::Canceled => {
            return Err(Error::conflict(ErrorCode::BadParent, "the plan's node `inbox` is not an open module")
                .with_hint("remove or reopen it"));
        }
        Some(_) => {}
    }
    if tx.get_table::<Node>().len() >= MAX_NODES {
        return Err(Error::invalid(ErrorCode::PlanTooLarge, format!("a plan may have at most {MAX_NODES} nodes")));
    }
    let node_id = allocate_inbox_id(tx);
    let task = Node { id: node_id.clone(), parent: Some(INBOX.into()), rank: rank + 1, ..task };
    task.validate_fields()?;
    changes.push(build_addition(task));
    edit::store_changes(tx, ChangeSet { changes, author: tx.caller.get_id().clone(), ..ChangeSet::default() })?;
    let task = find_task(tx, &node_id)?;
    let mut data = json!(describe_task(tx, &task)?);
    data["taskId"] = json!(task.task_id);
    tx.emit_event(EventType::TaskCreated, data)?;
    Ok(task)
}

fn allocate_inbox_id(tx: &mut Tx) -> NodeId {
    loop {
        let node_id = NodeId::from(format!("{INBOX}-{}", tx.increment_counter(INBOX)));
        if tx.get_record::<Node>(&node_id).is_none() {
            return node_id;
        }
    }
}

/// The gate runs checks on the server, so an agent cannot set one without a person's approval.
fn require_person_for_checks(view: &ReadContext) -> Result<()> {
    let permission =
        view.caller.check_allowed(view.caller.is_person(), "a person, since the gate runs a task's checks");
    permission.map_err(|error| error.with_hint("propose the checks as a plan edit"))
}

pub fn create_task(tx: &mut Tx, input: CreateTask) -> Result<Task> {
    tx.authorize_request(&Request::new("task.create", Resource::from_static("task:*")))?;
    if !input.verify.is_empty() {
        require_person_for_checks(tx)?;
    }
    let repository = tx.require_project()?.repo_path.clone();
    if let Some(requested_path) = input.repo_path
        && requested_path != "."
        && Some(Path::new(&requested_path)) != repository.as_deref().map(Path::new)
    {
        let message = format!("{requested_path} is not the project's repository");
        return Err(Error::forbidden(ErrorCode::RepoNotAllowed, message)
            .with_details(json!({ "allowed": Vec::from_iter(repository) }))
            .with_hint("leave the repository out, or add a project for it"));
    }
    let task = Node {
        base_branch: input.base_branch.map(|branch| branch.parse()).transpose()?,
        assignee: oversight::resolve_assignee(tx, input.assignee.as_deref())?,
        verify: input.verify,
        scope: input.scope,
        ..Node::new(NodeType::Task, "", input.title.trim())
    };
    let task = add_to_inbox(tx, task)?;
    describe_task(tx, &task)
}

/// Returns the tasks, oldest first. Task ids sort by age, and they are the node table's only index keys.
pub fn list_tasks_by_age(view: &ReadContext) -> impl DoubleEndedIterator<Item = &Arc<Node>> {
    view.get_table::<Node>().iter_after_key(None)
}

pub fn list_tasks(view: &ReadContext, input: ListTasks) -> Result<Tasks> {
    let has_status = |task: &&Arc<Node>| {
        input.status.is_none_or(|status| status == TaskStatus::from_node(task, find_claim(view, task).as_deref()))
    };
    let mut matching = view.get_table::<Node>().iter_after_key(input.cursor.as_deref()).filter(has_status);
    let page = matching.by_ref().take(clamp_page_size(input.limit));
    let tasks: Vec<_> = page.map(|task| describe_task(view, task)).collect::<Result<_>>()?;
    let has_more = matching.next().is_some();
    let next_cursor = if has_more { tasks.last().map(|last| last.id.to_string()) } else { None };
    Ok(Tasks { tasks, next_cursor })
}

pub fn show_task(view: &ReadContext, input: ShowTask) -> Result<Task> {
    read::require_plan_read(view)?;
    let reference = resolve_node_reference(view, &input.id, None).map_or(input.id, |node| node.id.to_string());
    describe_task(view, &*find_task(view, &reference)?)
}

pub fn set_checks(tx: &mut Tx, input: SetChecks) -> Result<Task> {
    let task = find_task(tx, &input.id)?;
    tx.authorize_request(&build_node_request("task.verify", &task)?)?;
    require_person_for_checks(tx)?;
    check_commands(&input.verify)?;
    let task = update_node(tx, &*find_open_task(tx, &input.id)?, |task| task.verify = input.verify);
    tx.update_record(&*PlanHead::from_view(tx), |head| head.last_edit_version = task.version);
    let data = json!({ "taskId": task.task_id, "id": task.id, "verify": task.verify, "at": tx.now });
    tx.emit_event(EventType::TaskVerify, data)?;
    describe_task(tx, &task)
}

pub fn close_task(tx: &mut Tx, input: CloseTask) -> Result<Task> {
    let task = find_task(tx, &input.id)?;
    tx.authorize_request(&build_node_request("task.close", &task)?)?;
    tx.caller.to_authority().check_person().map_err(|error| error.with_hint("propose the status canceled instead"))?;
    if task.status != Status::Canceled {
        let task = find_open_task(tx, &input.id)?;
        let change = StatusChange { note: input.reason, ..StatusChange::new(&task, Status::Canceled) };
        status::apply_change(tx, &task, change, None)?;
    }
    describe_task(tx, &*find_task(tx, &input.id)?)
}
