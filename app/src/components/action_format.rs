//! Formats policy actions and resources as English phrases.

use teamplane_model::id::TaskId;

use crate::console::Console;
use crate::console::approval_fields::ActionOptions;

/// The verb phrase of each action. `{}` is the placeholder for the resource.
const ACTION_PHRASES: &[(&str, &str)] = &[
    ("fs.read", "read {}"),
    ("fs.write", "write {}"),
    ("git.push", "push to {}"),
    ("guard.check", "use a tool"),
    ("lease.acquire", "lease {}"),
    ("mandate.issue", "issue a mandate for {}"),
    ("mandate.revoke", "revoke a mandate for {}"),
    ("memory.read", "read {}"),
    ("memory.write", "write to {}"),
    ("plan.claim", "claim a task"),
    ("plan.edit", "change the plan"),
    ("plan.import", "import a plan"),
    ("plan.propose", "change the plan"),
    ("plan.read", "read the plan"),
    ("policy.write", "change the policy"),
    ("principal.create", "add a member"),
    ("principal.disable", "disable, enable or remove a member"),
    ("project.set", "change the project's settings"),
    ("role.grant", "change a role"),
    ("task.close", "close or release {}"),
    ("task.create", "create a task"),
    ("task.launch", "launch a command for {}"),
    ("task.start", "start {}"),
    ("task.submit", "submit {}"),
    ("task.update", "update {}"),
    ("task.verify", "set the checks of {}"),
];

/// Returns the quoted title of the task `task_id`, or "a task" if it is not in the plan.
pub fn format_task_title(console: Console, task_id: Option<&TaskId>) -> String {
    match task_id.and_then(|id| console.plan.find_node(id)) {
        Some(task) => format!("“{}”", task.title),
        None => "a task".into(),
    }
}

/// Formats `resource`, which is text because a denial can log a resource that does not parse.
pub fn format_resource(console: Console, resource: &str) -> String {
    match resource.split_once(':') {
        Some(("task", id)) => format_task_title(console, Some(&id.into())),
        Some(("dir", path)) => format!("{path}/"),
        Some(("memory", namespace)) => format!("the memory “{namespace}”"),
        Some(("file" | "symbol" | "branch", name)) => name.into(),
        _ => resource.into(),
    }
}

/// Formats `action` on `resource` as a verb phrase, such as `push to main`.
pub fn format_action(console: Console, action: &str, resource: &str, options: ActionOptions) -> String {
    let object = format_resource(console, resource);
    if options.is_force_push(action) {
        return format!("force-push to {object}");
    }
    match ACTION_PHRASES.iter().find(|(known_action, _)| *known_action == action) {
        Some((_, phrase)) if !object.is_empty() || !phrase.contains("{}") => phrase.replace("{}", &object),
        // Denials beyond a caller's logging limit are recorded as a count, without an action.
        _ if action.is_empty() => "act".into(),
        _ if object.is_empty() => format!("use {action}"),
        _ => format!("use {action} on {object}"),
    }
}
