//! Converts Task Master's `tasks.json`, tagged or untagged, to rows.

use std::collections::HashSet;

use teamplane_model::id::NodeId;
use teamplane_model::plan::{DEFAULT_PRIORITY, Node, NodeType, PlanInfo, Status};

use super::source::json::{DEFAULT_TASK_MASTER_TAG, TaskMasterTag, TaskMasterTask};
use super::source::{Source, StatusTable, append_note_section, derive_id};

const STATUSES: StatusTable = &[
    ("pending", Status::Planned),
    ("in_progress", Status::Doing),
    ("review", Status::Doing),
    ("blocked", Status::Blocked),
    ("deferred", Status::Blocked),
    ("done", Status::Done),
    ("cancelled", Status::Canceled),
    ("canceled", Status::Canceled),
];

/// Converts each tag to a module. Task ids are prefixed with the tag's name, except in the default tag.
pub fn convert_tags(tags: &[TaskMasterTag]) -> Source {
    let mut source = Source { has_local_ids: true, ..Source::new("Task Master", DEFAULT_TASK_MASTER_TAG, "Tasks") };
    for tag in tags {
        let location = format!("tag {}", tag.name);
        let title = tag.project_name.as_ref().unwrap_or(&tag.name);
        source.add_module(&location, &tag.name, title, &tag.description);
        if let Some(project_name) = &tag.project_name {
            source.info = Some(PlanInfo { name: project_name.clone(), goal: String::new() });
        }
        let id_prefix = if tag.name == DEFAULT_TASK_MASTER_TAG { String::new() } else { format!("{}:", tag.name) };
        let parent = ParentContext {
            id_prefix: &id_prefix,
            location_prefix: format!("{location}, task "),
            node_id: tag.name.clone(),
            task_id: None,
            priority: DEFAULT_PRIORITY,
        };
        convert_tasks(&mut source, &tag.tasks, &parent);
    }
    source
}

/// The values that a list of tasks inherits from its tag or its parent task.
struct ParentContext<'a> {
    /// The tag's prefix for node ids.
    id_prefix: &'a str,
    location_prefix: String,
    node_id: String,
    /// The parent task's id without `id_prefix`, or `None` at the top level.
    task_id: Option<&'a str>,
    priority: u8,
}

impl ParentContext<'_> {
    /// Prefixes a subtask's `id` with the parent task's id, unless it already has that prefix.
    fn qualify_id(&self, id: &str) -> String {
        match self.task_id {
            Some(task_id) if !id.starts_with(&format!("{task_id}.")) => format!("{task_id}.{id}"),
            _ => id.into(),
        }
    }

    /// Returns the node id of a `dependency` of the task `dependent_id`. An id without a dot refers to a sibling if
    /// one has that id, and otherwise to a top-level task.
    fn resolve_dependency(&self, dependency: &str, dependent_id: &str, sibling_ids: &HashSet<String>) -> String {
        let qualified_id = self.qualify_id(dependency);
        let is_sibling =
            !dependency.contains('.') && sibling_ids.contains(&qualified_id) && qualified_id != dependent_id;
        let task_id = if is_sibling { qualified_id.as_str() } else { dependency };
        format!("{}{task_id}", self.id_prefix)
    }
}

/// Adds `tasks` and, recursively, their subtasks to `source`.
fn convert_tasks(source: &mut Source, tasks: &[TaskMasterTask], parent: &ParentContext) {
    let sibling_ids: HashSet<_> = tasks.iter().map(|task| parent.qualify_id(&task.id)).collect();
    for (task, task_number) in tasks.iter().zip(1..) {
        let location = format!("{}{task_number}", parent.location_prefix);
        if task.id.is_empty() && task.title.is_empty() {
            source.skip_row(&location, "the task has no id and no title");
            continue;
        }
        let task_id = if task.id.is_empty() {
            derive_id(Some(&parent.node_id), &task.title)
        } else {
            parent.qualify_id(&task.id)
        };
        let mut node = Node::new(NodeType::Task, format!("{}{task_id}", parent.id_prefix), &task.title);
        node.parent = Some(NodeId::from(&parent.node_id));
        node.priority = source.parse_priority_or_warn(&location, &task.priority).unwrap_or(parent.priority);
        node.acceptance = task.acceptance_criteria.iter().chain(&task.test_strategy).cloned().collect();
        node.deps =
            task.dependencies.iter().map(|id| parent.resolve_dependency(id, &task_id, &sibling_ids).into()).collect();
        append_note_section(&mut node, "", &task.description);
        append_note_section(&mut node, "Details", &task.details);

        let subtask_parent = ParentContext {
            id_prefix: parent.id_prefix,
            location_prefix: format!("{location}, subtask "),
            node_id: node.id.to_string(),
            task_id: Some(&task_id),
            priority: node.priority,
        };
        source.add_row(location, node, &task.status, STATUSES);
        convert_tasks(source, &task.subtasks, &subtask_parent);
    }
}
