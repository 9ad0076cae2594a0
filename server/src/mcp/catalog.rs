//! The tool definitions that clients see. The schemas are written by hand, because derived schemas are several times
//! larger, and use unions and references that some clients reject.

use std::sync::LazyLock;

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};

use super::tool_name::ToolName;

const NOTE_KINDS: &str = "decision|convention|pitfall|spec|handoff|preference|correction";

pub static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    vec![
        define_write_tool(
            ToolName::PlanNext,
            "Claim the next ready task, or the given one, and get its brief. Asking again gives the same claim. Over HTTP, windows that share a token each pass their own worker name, here and in later calls.",
            build_object_schema("task module worker worktree:boolean waitSeconds:integer project"),
        ),
        define_read_tool(
            ToolName::PlanMap,
            "Read the plan as an outline, a page at a time. open hides finished work.",
            build_object_schema("module open:boolean cursor:integer project"),
        ),
        define_write_tool(
            ToolName::PlanEdit,
            "Propose changes to the plan or to a scope. A person approves them. fields takes a node's keys.",
            build_plan_edit_schema(),
        ),
        define_write_tool(
            ToolName::TaskUpdate,
            &format!(
                "Set your task's status. A task that changed files is finished by {}; any other needs evidence to be done.",
                ToolName::Submit
            ),
            build_object_schema(
                "status!=planned|ready|doing|blocked|done|canceled taskId evidence:list note worker project",
            ),
        ),
        define_write_tool(
            ToolName::PlanLink,
            "Push a milestone into memory, or pull the memory about the plan.",
            build_object_schema("action!=push|pull note project"),
        ),
        define_write_tool(
            ToolName::Submit,
            "Send your task's changes through the merge gate, which runs its checks. With merge true they land and the task is done. If still queued, call again with its taskId.",
            build_object_schema("merge:boolean taskId waitSeconds:integer worker"),
        ),
        define_read_tool(
            ToolName::Context,
            "Read your task, the team's rules and the notes that matter to it. budget is in tokens.",
            build_object_schema("budget:integer query worker"),
        ),
        define_read_tool(
            ToolName::TaskShow,
            "Read the full text of your task or another, from offset.",
            build_object_schema("taskId offset:integer worker"),
        ),
        define_write_tool(
            ToolName::TaskStart,
            "Start a task under a mandate that was issued by hand, and get its worktree.",
            build_object_schema("taskId mandateId"),
        ),
        define_read_tool(
            ToolName::WhoAmI,
            "Show who you are, your roles and your mandate.",
            build_object_schema("worker"),
        ),
        define_write_tool(
            ToolName::LeaseAcquire,
            "Reserve file:PATH, dir:PATH or symbol:PATH#NAME. Use waitSeconds to queue for one that is held.",
            build_object_schema("key! task mode=exclusive|shared ttlSeconds:integer waitSeconds:integer worker"),
        ),
        define_write_tool(
            ToolName::LeaseRenew,
            "Extend a lease.",
            build_object_schema("leaseId! ttlSeconds:integer worker"),
        ),
        define_write_tool(ToolName::LeaseRelease, "Give a lease up.", build_object_schema("leaseId! worker")),
        define_write_tool(
            ToolName::MemoryPut,
            "Save what you learned. Whoever opens one of files is shown it. visibility: private, personal, team, role:ROLE or global.",
            build_object_schema(&format!(
                "topic! text! kind={NOTE_KINDS} files:list visibility namespace supersedes worker"
            )),
        ),
        define_read_tool(
            ToolName::MemorySearch,
            "Search the notes that you may read.",
            build_object_schema(&format!("query kind={NOTE_KINDS} limit:integer offset:integer worker")),
        ),
        define_write_tool(
            ToolName::BrainState,
            "Update the project's state, its to-do list, or a section of your own profile.",
            build_object_schema(
                "action!=set_project_state|upsert_todo|remove_todo|upsert_section stage summary activeTasks:list text done:boolean section items:list mode=replace|append",
            ),
        ),
        define_read_tool(
            ToolName::PolicyExplain,
            "Ask whether an action such as fs.write on a resource such as file:PATH would be allowed, and why.",
            build_object_schema("action! resource! fields:object worker"),
        ),
        define_write_tool(
            ToolName::ApprovalRequest,
            &format!("Ask a person to approve an action. Wait with {}.", ToolName::EventsPoll),
            build_object_schema("action! resource! fields:object ttlSeconds:integer worker"),
        ),
        define_write_tool(
            ToolName::Authorize,
            "Get the decision on an action that you are about to take, spending its approval.",
            build_object_schema("action! resource! fields:object approvalId worker"),
        ),
        define_read_tool(
            ToolName::EventsPoll,
            "Read the log after since; go on from nextSince. types is prefixes joined by commas. waitSeconds waits for one.",
            build_object_schema("since:integer types limit:integer waitSeconds:integer"),
        ),
    ]
});

fn define_read_tool(name: ToolName, description: &str, schema: Value) -> Tool {
    define_tool(name, description, schema).annotate(ToolAnnotations::new().read_only(true))
}

/// Without these annotations, Codex cancels a call when no user is present to approve it.
fn define_write_tool(name: ToolName, description: &str, schema: Value) -> Tool {
    define_tool(name, description, schema).annotate(ToolAnnotations::new().destructive(false).open_world(false))
}

fn define_tool(name: ToolName, description: &str, schema: Value) -> Tool {
    Tool::new(name.to_string(), description.to_owned(), schema.as_object().cloned().unwrap_or_default())
}

fn build_plan_edit_schema() -> Value {
    let mut op_schema = build_object_schema(
        "op!=init_board|add_node|update_node|set_deps|remove_node id name goal deps:list fields:object",
    );
    op_schema["properties"]["node"] = build_object_schema(
        "id title parent note priority:integer deps:list acceptance:list scope:list verify:list type=task|module",
    );
    let mut schema = build_object_schema("reason! ops! project");
    schema["properties"]["ops"] = json!({ "type": "array", "items": op_schema });
    schema
}

/// Builds the schema of an object from space-separated `fields`. A field is `name` for a string, `name:list` for a
/// list of strings, `name:type` for another JSON type, or `name=a|b` for an enum. A `!` after the name makes the
/// field required.
fn build_object_schema(fields: &str) -> Value {
    let mut properties = JsonObject::new();
    let mut required = Vec::new();
    for field in fields.split(' ') {
        let (mut name, schema) = match (field.split_once(':'), field.split_once('=')) {
            (Some((name, "list")), _) => (name, json!({ "type": "array", "items": { "type": "string" } })),
            (Some((name, json_type)), _) => (name, json!({ "type": json_type })),
            (_, Some((name, variants))) => {
                (name, json!({ "type": "string", "enum": variants.split('|').collect::<Vec<_>>() }))
            }
            _ => (field, json!({ "type": "string" })),
        };
        if let Some(required_name) = name.strip_suffix('!') {
            name = required_name;
            required.push(name);
        }
        properties.insert(name.into(), schema);
    }
    let mut schema = json!({ "type": "object", "properties": properties });
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    schema
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asserts that `schema` and its subschemas use only the keywords and types that every client supports.
    fn assert_portable_schema(schema: &Value) {
        for keyword in schema.as_object().unwrap().keys() {
            assert!(["type", "properties", "required", "items", "enum"].contains(&keyword.as_str()), "{keyword}");
        }
        match schema["type"].as_str().unwrap() {
            "array" => assert_portable_schema(&schema["items"]),
            "object" => {
                for (_, property) in schema["properties"].as_object().into_iter().flatten() {
                    assert_portable_schema(property);
                }
            }
            json_type => assert!(["string", "integer", "boolean"].contains(&json_type), "{json_type}"),
        }
    }

    #[test]
    fn limits_tool_count_and_catalog_size() {
        assert!(TOOLS.len() <= 20);
        let byte_count = serde_json::to_string(&*TOOLS).unwrap().len();
        assert!(byte_count <= 10_000, "{byte_count}");
    }

    #[test]
    fn uses_only_portable_schema_keywords() {
        for schema in TOOLS.iter().map(Tool::schema_as_json_value) {
            assert!(schema["properties"].is_object());
            assert_portable_schema(&schema);
        }
    }
}
