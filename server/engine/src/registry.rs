//! The registry of all operations. HTTP routes, the OpenAPI document and dispatch are derived from it.

use std::sync::LazyLock;

use teamplane_model::{Error, ErrorCode, ErrorKind, Result};

pub use crate::kernel::{OperationHandler, parse_input};
use crate::{
    Registry, approval, audit, gate, guard, lease, mandate, memory, plan, policy, project, revocation, team, workflow,
};

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    policy::register_operations(&mut registry);
    mandate::register_operations(&mut registry);
    lease::register_operations(&mut registry);
    approval::register_operations(&mut registry);
    revocation::register_operations(&mut registry);
    team::register_operations(&mut registry);
    plan::register_operations(&mut registry);
    memory::register_operations(&mut registry);
    gate::register_operations(&mut registry);
    guard::register_operations(&mut registry);
    audit::register_operations(&mut registry);
    project::register_operations(&mut registry);
    workflow::register_operations(&mut registry);
    registry
});

/// Returns every operation, ordered by name.
pub fn list_operations() -> impl Iterator<Item = &'static OperationHandler> {
    REGISTRY.0.values()
}

/// Returns the operation `name`, or fails with `not_found`.
pub fn find_operation(name: &str) -> Result<&'static OperationHandler> {
    let entry = REGISTRY.0.get(name);
    entry.ok_or_else(|| Error::new(ErrorKind::NotFound, ErrorCode::NotFound, format!("there is no operation {name:?}")))
}
