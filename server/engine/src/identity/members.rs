//! Lookup and creation of principals, and storage of their roles.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::id::PrincipalId;
use teamplane_model::identity::{Kind, Principal, Role};
use teamplane_model::plan::is_single_line;
use teamplane_model::{Error, ErrorCode, EventType, Result};

use crate::kernel::get_project_roles;
use crate::record::{Membership, Team, build_agents_key, build_name_key};
use crate::{ReadContext, Tx};

const MAX_NAME_CHARS: usize = 100;

impl ReadContext {
    pub fn get_team(&self) -> Option<&Team> {
        self.get_table::<Team>().iter().next().map(Arc::as_ref)
    }

    pub fn get_team_name(&self) -> String {
        self.get_team().map(|team| team.name.clone()).unwrap_or_default()
    }

    /// Returns the roles of `principal` in the request's project.
    pub fn get_member_roles(&self, principal: &PrincipalId) -> &[Role] {
        get_project_roles(&self.state, self.get_project_name(), principal)
    }

    /// Returns true if `principal` has a role in the request's project.
    pub fn is_project_member(&self, principal: &PrincipalId) -> bool {
        !self.get_member_roles(principal).is_empty()
    }

    /// Returns the display name of `principal`, or its id if it has no record.
    pub fn get_display_name<'a>(&'a self, principal: &'a PrincipalId) -> &'a str {
        self.get_record::<Principal>(principal).map_or(principal.as_str(), |record| &record.display)
    }

    /// Returns the agents that work for `person`.
    pub fn list_agents(&self, person: &PrincipalId) -> Vec<Arc<Principal>> {
        self.get_table::<Principal>().iter_by_key(&build_agents_key(person)).cloned().collect()
    }

    /// Returns true if `principal` is the caller, or an agent of a caller who acts as a person.
    pub fn is_self_or_own_agent(&self, principal: &PrincipalId) -> bool {
        self.caller.to_authority().is_self_or_own_agent(principal, |id| {
            self.get_record::<Principal>(id).is_some_and(|agent| agent.person.as_ref() == Some(self.caller.get_id()))
        })
    }

    /// Finds a principal of the team by id or display name. If several have the name, project members take precedence.
    pub fn find_principal(&self, id_or_name: &str) -> Result<Arc<Principal>> {
        if let Some(principal) = self.get_record::<Principal>(id_or_name).filter(|principal| !principal.removed) {
            return Ok(principal.clone());
        }
        let (members, non_members): (Vec<_>, Vec<_>) =
            self.iter_principals_named(id_or_name).partition(|principal| self.is_project_member(&principal.id));
        let candidates = if members.is_empty() { non_members } else { members };
        match candidates.as_slice() {
            [principal] => Ok(Arc::clone(principal)),
            [] => Err(Error::not_found(ErrorCode::PrincipalNotFound, id_or_name)
                .with_hint("list the team's members to find the name")),
            _ => Err(Error::conflict(ErrorCode::AmbiguousName, format!("several principals are named {id_or_name:?}"))
                .with_hint("use the principal's id from the member list")),
        }
    }

    /// Like [`Self::find_principal`], but fails unless the principal has a role in the project.
    pub fn find_member(&self, id_or_name: &str) -> Result<Arc<Principal>> {
        let principal = self.find_principal(id_or_name)?;
        if !self.is_project_member(&principal.id) {
            return Err(Error::not_found(ErrorCode::PrincipalNotFound, id_or_name)
                .with_hint("this principal has no role in the project"));
        }
        Ok(principal)
    }

    /// Returns the id of the newest current or former member named `id_or_name`. Any other text is taken as an id.
    pub fn resolve_actor_id(&self, id_or_name: &str) -> PrincipalId {
        if let Some(principal) = self.get_record::<Principal>(id_or_name) {
            return principal.id.clone();
        }
        let mut member_ids = self.get_table::<Membership>().iter().rev().map(|membership| &membership.principal);
        let member_id = member_ids.find(|id| self.get_display_name(id).eq_ignore_ascii_case(id_or_name));
        member_id.cloned().unwrap_or_else(|| id_or_name.into())
    }

    /// Iterates over the principals whose display name is `name`, ignoring case.
    pub(crate) fn iter_principals_named(&self, name: &str) -> impl Iterator<Item = &Arc<Principal>> {
        self.get_table::<Principal>().iter_by_key(&build_name_key(name))
    }
}

/// Creates a principal with no roles. The team's first principal becomes its owner.
pub(crate) fn create_principal(
    tx: &mut Tx,
    display: &str,
    kind: Kind,
    person: Option<PrincipalId>,
) -> Result<Arc<Principal>> {
    let display = display.trim();
    if !is_single_line(display, MAX_NAME_CHARS) {
        let message = format!("invalid `display`: expected one line of 1 to {MAX_NAME_CHARS} characters");
        return Err(Error::invalid(ErrorCode::InvalidDisplay, message));
    }
    let principal = Principal {
        id: tx.generate_id(),
        kind,
        display: display.into(),
        created_at: tx.now,
        disabled: false,
        removed: false,
        person,
        team_owner: tx.get_table::<Principal>().is_empty(),
    };
    tx.emit_event(EventType::PrincipalCreated, &principal)?;
    Ok(tx.put_record(principal))
}

/// Replaces the roles of `principal` in the project, and emits an event for each role that is granted or revoked.
pub(crate) fn set_roles(tx: &mut Tx, principal: &PrincipalId, mut roles: Vec<Role>) -> Result<()> {
    roles.sort_unstable();
    roles.dedup();
    let old_roles = tx.get_member_roles(principal).to_vec();
    let granted = roles.iter().filter(|role| !old_roles.contains(role)).map(|role| (EventType::RoleGranted, role));
    let revoked = old_roles.iter().filter(|role| !roles.contains(role)).map(|role| (EventType::RoleRevoked, role));
    for (event_type, role) in granted.chain(revoked) {
        tx.emit_event(event_type, json!({ "principalId": principal, "role": role, "at": tx.now }))?;
    }
    if roles != old_roles {
        tx.put_record(Membership { principal: principal.clone(), roles });
    }
    Ok(())
}
