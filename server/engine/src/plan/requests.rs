//! The authorization requests of the plan's operations.

use teamplane_model::plan::Node;
use teamplane_model::{Resource, Result};

use crate::authorization::Request;

/// Returns the request for `action` on the plan as a whole.
pub fn build_plan_request(action: &str) -> Request {
    Request::new(action, Resource::from_static("plan"))
}

/// Returns the request for `action` on a task, or on the plan if `node` is a module.
pub fn build_node_request(action: &str, node: &Node) -> Result<Request> {
    match &node.task_id {
        Some(task_id) => Ok(Request::new(action, Resource::from_task_id(task_id)?)),
        None => Ok(build_plan_request(action)),
    }
}
