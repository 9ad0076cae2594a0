//! The checks that limit which principals and roles a caller may manage.

use teamplane_model::identity::{Principal, Role};
use teamplane_model::{Resource, Result};

use crate::ReadContext;
use crate::authorization::Request;
use crate::kernel::iter_member_projects;

/// Returns the request to create a principal.
pub(super) fn build_create_request() -> Request {
    build_principal_request("principal.create")
}

/// Returns the request to disable, enable or remove a principal.
pub(super) fn build_disable_request() -> Request {
    build_principal_request("principal.disable")
}

fn build_principal_request(action: &str) -> Request {
    Request::new(action, Resource::from_static("principal:*"))
}

/// Fails unless the caller's role is at least the highest of `roles`, so that nobody grants or revokes a role above
/// their own. Unlike `Authority::check_role`, it accepts a caller with a mandate: the mandate gate limits that caller.
pub(super) fn require_highest_role(view: &ReadContext, roles: &[Role]) -> Result<()> {
    let highest_role = roles.iter().max().copied();
    let requirement = format!("the role {}", highest_role.unwrap_or(Role::Viewer));
    view.caller.check_allowed(view.caller.get_effective_role() >= highest_role, &requirement)
}

/// Fails unless `principal` belongs only to this project or the caller is the team's owner. This stops a project's
/// owner from affecting another project through a shared member.
pub(super) fn require_authority_over(view: &ReadContext, principal: &Principal) -> Result<()> {
    let has_other_project =
        iter_member_projects(&view.state, &principal.id).any(|project| project != view.get_project_name());
    let is_local = !has_other_project && !principal.team_owner && view.is_project_member(&principal.id);
    view.caller.check_allowed(
        is_local || view.caller.is_team_owner(),
        "the team's owner, because the change is not limited to this project",
    )
}

/// Returns true if the caller is a person and `principal` is one of their agents.
pub(super) fn is_callers_agent(view: &ReadContext, principal: &Principal) -> bool {
    principal.id != *view.caller.get_id() && view.is_self_or_own_agent(&principal.id)
}
