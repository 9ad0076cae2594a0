//! The operations on a team's principals, roles and tokens.

mod lifecycle;
mod members;
mod permissions;
mod restore;
mod sign_in;
mod tokens;

use teamplane_model::Result;
use teamplane_model::id::PrincipalId;

pub(crate) use self::restore::reapply_revocations;
pub(crate) use self::sign_in::redeem_ticket;
use crate::kernel::iter_member_projects;
use crate::{Registry, Tx};

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_read(members::show_caller);
    registry.register_read(members::list_principals);
    registry.register_read(members::list_own_agents);
    registry.register_read(members::list_names);
    registry.register_write(members::add_principal);
    registry.register_write(members::add_agent);
    registry.register_write(lifecycle::disable_principal);
    registry.register_write(lifecycle::enable_principal);
    registry.register_write(lifecycle::remove_principal);
    registry.register_write(lifecycle::grant_role);
    registry.register_write(lifecycle::revoke_role);
    registry.register_write(tokens::create_token);
    registry.register_async(tokens::list_tokens);
    registry.register_async(tokens::handle_revoke_request);
    registry.register_write(sign_in::create_invitation);
    registry.register_write(sign_in::accept_invitation);
    registry.register_write(sign_in::create_sign_in_code);
    registry.register_write(sign_in::redeem_sign_in_code);
    registry.register_write(sign_in::create_ticket);
}

/// Runs `change` once in each project in which `principal` has a role.
fn run_in_each_project(tx: &mut Tx, principal: &PrincipalId, change: impl Fn(&mut Tx) -> Result<()>) -> Result<()> {
    let projects: Vec<_> = iter_member_projects(&tx.state, principal).cloned().collect();
    projects.iter().try_for_each(|project| tx.with_project(project, &change))
}
