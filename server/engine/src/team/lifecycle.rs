//! The operations that disable, enable or remove a principal or change its roles, and the revocations that follow.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::id::PrincipalId;
use teamplane_model::identity::{
    DisablePrincipal, EnablePrincipal, GrantRole, Principal, RemovePrincipal, RevokeRole, Role,
};
use teamplane_model::operation::{DONE, Done};
use teamplane_model::{Error, ErrorCode, EventType, Resource, Result};

use super::permissions::{build_disable_request, is_callers_agent, require_authority_over, require_highest_role};
use super::run_in_each_project;
use super::tokens::revoke_all_tokens;
use crate::authorization::Request;
use crate::identity::set_roles;
use crate::kernel::iter_member_projects;
use crate::policy::{POLICY_RESOURCE, require_policy_writer};
use crate::{Tx, approval, lease, revocation};

/// Returns the principal `id_or_name` if the caller may disable or remove it. A person may always do so to their agent.
fn authorize_deactivation(tx: &mut Tx, id_or_name: &str) -> Result<Arc<Principal>> {
    let lookup_result = tx.find_principal(id_or_name);
    if lookup_result.as_ref().is_ok_and(|principal| is_callers_agent(tx, principal)) {
        return lookup_result;
    }
    // A denial takes precedence over a lookup error, so that it does not reveal whether the principal exists.
    tx.authorize_request(&build_disable_request())?;
    let principal = lookup_result?;
    require_highest_role(tx, tx.get_member_roles(&principal.id))?;
    Ok(principal)
}

/// Ends the mandates, leases and approval requests of `principal` and of its agents in the project.
fn revoke_all_grants(tx: &mut Tx, principal: &PrincipalId, reason: &str) -> Result<()> {
    let agents = tx.list_agents(principal);
    for id in agents.iter().map(|agent| &agent.id).chain([principal]) {
        revocation::revoke_mandates_by_key(tx, id, reason)?;
        lease::revoke_holder_leases(tx, id)?;
        approval::cancel_open_approvals(tx, id)?;
    }
    Ok(())
}

pub(super) fn disable_principal(tx: &mut Tx, input: DisablePrincipal) -> Result<Done> {
    let principal = authorize_deactivation(tx, &input.id)?;
    if principal.id == *tx.caller.get_id() {
        return Err(
            Error::conflict(ErrorCode::SelfDisable, "you cannot disable yourself").with_hint("ask another owner")
        );
    }
    if !is_callers_agent(tx, &principal) {
        require_authority_over(tx, &principal)?;
    }
    if !principal.disabled {
        tx.update_record(&*principal, |principal| principal.disabled = true);
        let data = json!({ "principalId": principal.id, "at": tx.now, "reason": input.reason });
        run_in_each_project(tx, &principal.id, |tx| {
            tx.emit_event(EventType::PrincipalDisabled, &data)?;
            revoke_all_grants(tx, &principal.id, "its subject was disabled")?;
            require_policy_writer(tx)
        })?;
    }
    Ok(DONE)
}

pub(super) fn enable_principal(tx: &mut Tx, input: EnablePrincipal) -> Result<Done> {
    // The caller's own agent is not exempt from these checks, because an owner may have disabled it.
    tx.authorize_request(&build_disable_request())?;
    let principal = tx.find_principal(&input.id)?;
    require_highest_role(tx, tx.get_member_roles(&principal.id))?;
    require_authority_over(tx, &principal)?;
    if principal.disabled {
        tx.update_record(&*principal, |principal| principal.disabled = false);
        tx.emit_event(EventType::PrincipalEnabled, json!({ "principalId": principal.id, "at": tx.now }))?;
    }
    Ok(DONE)
}

/// Removes a principal from this project or from all. One that has no project left is removed from the team.
pub(super) fn remove_principal(tx: &mut Tx, input: RemovePrincipal) -> Result<Done> {
    let principal = authorize_deactivation(tx, &input.id)?;
    let is_own_agent = is_callers_agent(tx, &principal);
    if input.all || is_own_agent {
        tx.caller.check_allowed(tx.caller.is_team_owner() || is_own_agent, "the team's owner")?;
        remove_from_all_projects(tx, &principal.id)?;
    } else {
        tx.find_member(&principal.id)?;
        change_roles(tx, &principal.id, Vec::new())?;
    }
    let has_project = iter_member_projects(&tx.state, &principal.id).next().is_some();
    if !has_project && !principal.team_owner {
        for agent in tx.list_agents(&principal.id) {
            remove_from_team(tx, &agent)?;
        }
        remove_from_team(tx, &principal)?;
    }
    Ok(DONE)
}

fn remove_from_all_projects(tx: &mut Tx, principal: &PrincipalId) -> Result<()> {
    run_in_each_project(tx, principal, |tx| change_roles(tx, principal, Vec::new()))
}

fn remove_from_team(tx: &mut Tx, principal: &Principal) -> Result<()> {
    remove_from_all_projects(tx, &principal.id)?;
    revoke_all_tokens(tx, &principal.id)?;
    tx.update_record(principal, |principal| principal.removed = true);
    tx.emit_event(EventType::PrincipalRemoved, json!({ "principalId": principal.id, "at": tx.now }))
}

/// Replaces the roles of `principal`. If `roles` is empty, its grants in the project are revoked too.
fn change_roles(tx: &mut Tx, principal: &PrincipalId, roles: Vec<Role>) -> Result<()> {
    let is_leaving_project = roles.is_empty();
    set_roles(tx, principal, roles)?;
    if is_leaving_project {
        revoke_all_grants(tx, principal, "its subject left the project")?;
    }
    require_policy_writer(tx)
}

/// Returns the principal `id_or_name` if the caller may grant or revoke its `role`.
fn authorize_role_change(tx: &mut Tx, id_or_name: &str, role: Role) -> Result<Arc<Principal>> {
    tx.authorize_request(&Request::new("role.grant", Resource::from_static(POLICY_RESOURCE)).with_fact("role", role))?;
    let principal = tx.find_principal(id_or_name)?;
    require_highest_role(tx, &[tx.get_member_roles(&principal.id), &[role]].concat())?;
    Ok(principal)
}

pub(super) fn grant_role(tx: &mut Tx, input: GrantRole) -> Result<Done> {
    let role = Role::parse(&input.role)?;
    let principal = authorize_role_change(tx, &input.principal_id, role)?;
    let mut roles = if input.replace { Vec::new() } else { tx.get_member_roles(&principal.id).to_vec() };
    roles.push(role);
    change_roles(tx, &principal.id, roles)?;
    Ok(DONE)
}

pub(super) fn revoke_role(tx: &mut Tx, input: RevokeRole) -> Result<Done> {
    let revoked_role = Role::parse(&input.role)?;
    let principal = authorize_role_change(tx, &input.principal_id, revoked_role)?;
    let roles = tx.get_member_roles(&principal.id).iter().copied().filter(|role| *role != revoked_role).collect();
    change_roles(tx, &principal.id, roles)?;
    Ok(DONE)
}
