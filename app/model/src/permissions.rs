//! The role checks that the engine, the console and the CLI share.
//!
//! The engine's result is authoritative. A client runs the same checks on [`Me`] to predict a denial.

use crate::approval::Approval;
use crate::id::{MandateId, PrincipalId};
use crate::identity::{Kind, Me, Role};
use crate::lease::Lease;
use crate::mandate::Claims;
use crate::operation::Access;
use crate::{Error, ErrorCode, Result, Spec};

/// The facts about a caller that role checks depend on.
#[derive(Debug, Clone, Copy)]
pub struct Authority<'a> {
    pub principal: &'a PrincipalId,
    /// The kind as which the caller acts. A task token always acts as an agent.
    pub acting_kind: Kind,
    /// The result of [`compute_effective_role`].
    pub role: Option<Role>,
    pub team_owner: bool,
    /// The mandate that the caller presents. It suspends `role` and `team_owner`.
    pub mandate: Option<&'a Claims>,
}

/// Returns the highest of `own_roles`, capped for an agent at the highest of its person's roles.
pub fn compute_effective_role(own_roles: &[Role], person_roles: Option<&[Role]>) -> Option<Role> {
    let own_role = own_roles.iter().max().copied();
    match person_roles {
        Some(person_roles) => own_role.min(person_roles.iter().max().copied()),
        None => own_role,
    }
}

/// Fails unless a task token may call the operation `spec`.
pub fn check_task_token_access(spec: &Spec) -> Result<()> {
    if spec.task_tokens {
        return Ok(());
    }
    let message = format!("permission denied: a task token may not call {}", spec.name);
    Err(Error::forbidden(ErrorCode::Forbidden, message)
        .with_hint("a task token is limited to its own task; ask a person to do this"))
}

impl Authority<'_> {
    /// Returns true if the caller has `role` or a higher one, and presents no mandate.
    pub fn has_role(&self, role: Role) -> bool {
        self.mandate.is_none() && self.role >= Some(role)
    }

    pub fn is_lead(&self) -> bool {
        self.has_role(Role::Maintainer)
    }

    pub fn is_owner(&self) -> bool {
        self.has_role(Role::Owner)
    }

    pub fn is_team_owner(&self) -> bool {
        self.team_owner && self.mandate.is_none()
    }

    /// Returns true for a person who uses neither a task token nor a mandate.
    pub fn is_person(&self) -> bool {
        self.acting_kind == Kind::User && self.mandate.is_none()
    }

    /// Returns true if `principal` is the caller, or if the caller is a person and `is_own_agent(principal)` holds.
    pub fn is_self_or_own_agent(
        &self,
        principal: &PrincipalId,
        is_own_agent: impl FnOnce(&PrincipalId) -> bool,
    ) -> bool {
        principal == self.principal || (self.is_person() && is_own_agent(principal))
    }

    /// Fails with `forbidden` unless `is_allowed`. `required` names who is allowed, such as "an owner".
    pub fn check_allowed(&self, is_allowed: bool, required: &str) -> Result<()> {
        if is_allowed {
            return Ok(());
        }
        let error = Error::forbidden(ErrorCode::Forbidden, format!("permission denied: requires {required}"));
        Err(match self.mandate {
            Some(_) => error.with_hint("a mandate limits its holder to its task; call without it"),
            None => error.with_hint(format!("ask {required}")),
        })
    }

    pub fn check_role(&self, role: Role) -> Result<()> {
        self.check_allowed(self.has_role(role), &format!("the role {role}"))
    }

    pub fn check_person(&self) -> Result<()> {
        self.check_allowed(self.is_person(), "a person, not an agent")
    }

    /// Checks an operation's access level. Authentication and project membership are checked before this.
    pub fn check_access(&self, access: Access) -> Result<()> {
        match access {
            Access::Public | Access::SignedIn | Access::Member => Ok(()),
            Access::Lead => self.check_allowed(self.is_lead(), "an owner or maintainer"),
            Access::Owner => self.check_allowed(self.is_owner(), "an owner"),
            Access::TeamOwner => self.check_allowed(self.is_team_owner(), "the team's owner"),
        }
    }

    /// Checks that the caller may approve or reject `approval`. A person may resolve a request that was made under
    /// their id only if it was made with a task token.
    pub fn check_can_resolve(&self, approval: &Approval) -> Result<()> {
        let is_requester = approval.requested_by == *self.principal;
        let is_request_of_own_agent = approval.by_agent && self.is_person();
        if is_requester && !is_request_of_own_agent {
            return Err(Error::forbidden(ErrorCode::SelfApproval, "a requester cannot resolve their own approval")
                .with_hint("ask another person; if you work alone, let your agent make the request"));
        }
        self.check_person()?;
        self.check_role(approval.required_role)
    }

    /// Checks that the caller may renew or release `lease`. `holder_chain` is the mandate that holds the lease and its
    /// ancestors; it is read only if the caller presents a mandate.
    pub fn check_can_manage_lease(
        &self,
        lease: &Lease,
        holder_chain: &[MandateId],
        is_own_agent: impl FnOnce(&PrincipalId) -> bool,
    ) -> Result<()> {
        let is_allowed = match self.mandate {
            None => self.is_self_or_own_agent(&lease.principal, is_own_agent) || self.is_owner(),
            Some(mandate) => {
                let is_same_task = lease.principal == *self.principal && lease.task.as_ref() == Some(&mandate.task);
                holder_chain.contains(&mandate.id) || (is_same_task && mandate.contains_resource(&lease.key))
            }
        };
        self.check_allowed(is_allowed, "the lease's holder or an owner")
    }
}

impl Me {
    /// `Me` does not list the roles of an agent's person, so the result can overestimate an agent's role.
    pub fn to_authority(&self) -> Authority<'_> {
        let is_acting_as_own_kind = self.acting_kind == self.principal.kind;
        Authority {
            principal: &self.principal.id,
            acting_kind: self.acting_kind,
            role: compute_effective_role(&self.roles, None),
            team_owner: self.principal.team_owner && is_acting_as_own_kind,
            mandate: self.mandate.as_ref(),
        }
    }

    pub fn is_own_agent(&self, principal: &PrincipalId) -> bool {
        self.agents.contains(principal)
    }

    pub fn is_self_or_own_agent(&self, principal: &PrincipalId) -> bool {
        self.to_authority().is_self_or_own_agent(principal, |id| self.is_own_agent(id))
    }

    /// Predicts whether the caller may revoke a mandate that `issuer` issued. The engine decides this by the project's
    /// policy, so the prediction assumes the default policy.
    pub fn check_can_revoke(&self, issuer: &PrincipalId) -> Result<()> {
        let authority = self.to_authority();
        let is_allowed = self.is_self_or_own_agent(issuer) || authority.is_owner();
        authority.check_allowed(is_allowed, "the mandate's issuer or an owner")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Timestamp;

    fn build_person(principal: &PrincipalId, role: Role) -> Authority<'_> {
        Authority { principal, acting_kind: Kind::User, role: Some(role), team_owner: false, mandate: None }
    }

    fn build_approval(requested_by: &str, by_agent: bool) -> Approval {
        let now = Timestamp::default();
        let approval = json!({
            "id": "apr_1", "kind": "action", "action": "git.push", "resource": "branch:main", "fields": {},
            "actionHash": "", "requestedBy": requested_by, "byAgent": by_agent, "requiredRole": "owner",
            "status": "pending", "createdAt": now, "expiresAt": now,
        });
        serde_json::from_value(approval).unwrap()
    }

    fn build_claims() -> Claims {
        let now = Timestamp::default();
        let claims = json!({
            "v": 1, "id": "mnd_1", "project": "shop", "issuer": "usr_1", "subject": "usr_1", "task": "tsk_1",
            "scope": { "paths": ["src"], "actions": [], "branches": [], "memory": [] },
            "limits": { "maxWrites": 1, "expiresAt": now }, "policyVersion": 1, "iat": now, "exp": now, "nonce": "",
        });
        serde_json::from_value(claims).unwrap()
    }

    fn build_lease(key: &str) -> Lease {
        let now = Timestamp::default();
        let lease = json!({
            "id": "les_1", "key": key, "mode": "exclusive", "holder": "mnd_2", "principal": "usr_1", "task": "tsk_1",
            "fencing": 1, "acquiredAt": now, "renewedAt": now, "expiresAt": now,
        });
        serde_json::from_value(lease).unwrap()
    }

    #[test]
    fn caps_agent_role_at_role_of_its_person() {
        assert_eq!(compute_effective_role(&[Role::Owner], Some(&[Role::Viewer])), Some(Role::Viewer));
        assert_eq!(compute_effective_role(&[Role::Viewer, Role::Owner], None), Some(Role::Owner));
    }

    #[test]
    fn suspends_roles_under_mandate() {
        let principal = "usr_1".into();
        let claims = build_claims();
        let owner = build_person(&principal, Role::Owner);
        assert!(owner.check_access(Access::Owner).is_ok());
        assert!(Authority { mandate: Some(&claims), ..owner }.check_access(Access::Lead).is_err());
    }

    #[test]
    fn rejects_self_approval_unless_agent_made_request() {
        let principal = "usr_1".into();
        let owner = build_person(&principal, Role::Owner);
        let error = owner.check_can_resolve(&build_approval("usr_1", false)).unwrap_err();
        assert_eq!(error.code, ErrorCode::SelfApproval);
        assert!(owner.check_can_resolve(&build_approval("usr_1", true)).is_ok());
    }

    #[test]
    fn rejects_approver_below_required_role() {
        let principal = "usr_1".into();
        let maintainer = build_person(&principal, Role::Maintainer);
        let error = maintainer.check_can_resolve(&build_approval("usr_2", false)).unwrap_err();
        assert_eq!(error.code, ErrorCode::Forbidden);
    }

    #[test]
    fn limits_mandate_holder_to_leases_in_scope_or_delegated() {
        let principal = "usr_1".into();
        let claims = build_claims();
        let holder = Authority { mandate: Some(&claims), ..build_person(&principal, Role::Owner) };
        let out_of_scope = build_lease("file:docs/a.md");
        assert!(holder.check_can_manage_lease(&build_lease("file:src/a.rs"), &[], |_| false).is_ok());
        assert!(holder.check_can_manage_lease(&out_of_scope, &[], |_| false).is_err());
        assert!(holder.check_can_manage_lease(&out_of_scope, &["mnd_2".into(), "mnd_1".into()], |_| false).is_ok());
    }
}
