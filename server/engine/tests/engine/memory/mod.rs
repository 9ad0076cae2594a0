//! Notes, the brain and the context pack.

mod brain;
mod context;
mod learning;
mod notes;
mod privacy;

use serde_json::{Value, json};

use crate::support::{Actor, PROJECT, Team, as_array, get_string, merge_json};

/// Saves a note with `topic`, `text` and `extra_fields`, and returns its id.
async fn save_note(author: &Actor, topic: &str, text: &str, extra_fields: Value) -> String {
    let input = merge_json(extra_fields, json!({ "topic": topic, "text": text }));
    get_string(&author.call_expect_ok("memory.put", input).await["id"])
}

/// Returns the text of each note that matches `query`, in rank order.
async fn search_notes(reader: &Actor, query: &str) -> Vec<String> {
    let reply = reader.call_expect_ok("memory.search", json!({ "q": query, "limit": 100 })).await;
    as_array(&reply["results"]).iter().map(|note| get_string(&note["text"])).collect()
}

async fn get_context_pack(reader: &Actor) -> String {
    get_string(&reader.call_expect_ok("context.get", json!({})).await["text"])
}

/// Adds the project `blog`, and returns the owner acting in it. `team.owner` keeps acting in the first project.
async fn add_second_project(team: &mut Team) -> Actor {
    team.owner = team.owner.with_project(PROJECT);
    team.owner.call_expect_ok("project.add", json!({ "name": "blog" })).await;
    team.owner.with_project("blog")
}

/// Adds the module `m` to the plan, with the array `tasks` as its children.
async fn add_plan_tasks(team: &Team, tasks: Value) {
    let mut nodes = vec![json!({ "id": "m", "type": "module", "title": "Sessions" })];
    for task in as_array(&tasks) {
        nodes.push(merge_json(task.clone(), json!({ "type": "task", "parent": "m" })));
    }
    let ops: Vec<Value> = nodes.iter().map(|node| json!({ "op": "add_node", "node": node })).collect();
    team.owner.call_expect_ok("plan.edit", json!({ "ops": ops, "reason": "start" })).await;
}

/// Claims the next ready task, and returns an actor that presents its task token.
async fn claim_next_task(actor: &Actor) -> Actor {
    actor.with_token(&get_string(&actor.call_expect_ok("plan.next", json!({})).await["token"]))
}
