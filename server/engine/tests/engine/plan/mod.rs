//! The plan, its claims and drift detection.

mod claims;
mod drift;
mod edits;
mod simulation;
mod statuses;
mod tasks;
mod transfer;
mod watchdog;

use serde_json::{Value, json};

use crate::support::{Actor, CallResult, Team, get_string, merge_json};

/// Builds one `add_node` operation for each `(id, fields)` in `nodes`.
///
/// An id that starts with an uppercase character is a module. Any other is a task, whose parent defaults to `M`.
fn build_add_ops(nodes: &[(&str, Value)]) -> Vec<Value> {
    let build_op = |(id, fields): &(&str, Value)| {
        let defaults = if id.starts_with(char::is_uppercase) {
            json!({ "id": id, "title": id, "type": "module" })
        } else {
            json!({ "id": id, "title": id, "type": "task", "parent": "M" })
        };
        json!({ "op": "add_node", "node": merge_json(defaults, fields.clone()) })
    };
    nodes.iter().map(build_op).collect()
}

/// Creates a team whose plan has the module `M` and `nodes`, and an agent `bot` that belongs to no user.
async fn create_team_with_plan(nodes: &[(&str, Value)]) -> (Team, Actor) {
    let team = Team::new().await;
    let ops = [build_add_ops(&[("M", json!({}))]), build_add_ops(nodes)].concat();
    team.owner.edit_plan(json!(ops)).await;
    let agent = team.add_member("bot", "agent").await;
    (team, agent)
}

/// Builds the input of `task.update` that sets the node `id` to `status`, with evidence.
fn build_status_input(id: &str, status: &str) -> Value {
    json!({ "id": id, "status": status, "evidence": ["it works"] })
}

/// Builds the operations of `plan.edit` that set `fields` on the node `id`.
fn build_update_ops(id: &str, fields: Value) -> Value {
    json!([{ "op": "update_node", "id": id, "fields": fields }])
}

/// Returns the id of the task that a `reply` of `plan.next` issued, if any.
fn get_issued_id(reply: &Value) -> Option<&str> {
    reply["issued"]["id"].as_str()
}

impl Actor {
    async fn edit_plan(&self, ops: Value) -> Value {
        self.call_expect_ok("plan.edit", json!({ "ops": ops, "reason": "it is needed" })).await
    }

    async fn get_node(&self, id: &str) -> Value {
        self.call_expect_ok("plan.node", json!({ "id": id })).await
    }

    async fn get_plan(&self) -> Value {
        self.call_expect_ok("plan.show", json!({})).await
    }

    async fn request_next_task(&self, worker: &str) -> Value {
        self.call_expect_ok("plan.next", json!({ "worker": worker })).await
    }

    /// Claims `task_id` for a worker of the same name, and returns an actor that presents the task token.
    async fn claim_task(&self, task_id: &str) -> Self {
        let reply = self.call_expect_ok("plan.next", json!({ "task": task_id, "worker": task_id })).await;
        self.with_token(&get_string(&reply["token"]))
    }

    async fn set_status(&self, id: &str, status: &str) -> Value {
        self.call_expect_ok("task.update", build_status_input(id, status)).await
    }

    async fn approve_proposal(&self, proposal: &Value) {
        self.call_expect_ok("approval.resolve", json!({ "id": proposal["approvalId"], "approve": true })).await;
    }

    async fn acquire_file_lease(&self, path: &str) -> CallResult {
        self.call_operation("lease.acquire", json!({ "key": format!("file:{path}") })).await
    }

    async fn set_plan_settings(&self, settings: Value) {
        self.call_expect_ok("project.set", json!({ "settings": { "plan": settings } })).await;
    }
}
