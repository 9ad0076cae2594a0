//! Credentials are resolved to ids once per request. Token validity, roles and the mandate are checked again for every
//! snapshot that the request reads.

use std::sync::Arc;

use teamplane_model::id::{HolderId, MandateId, PrincipalId, ProjectName, TaskId, TokenId};
use teamplane_model::identity::{Kind, Principal, Role};
use teamplane_model::mandate::Mandate;
use teamplane_model::permissions::{Authority, check_task_token_access, compute_effective_role};
use teamplane_model::policy::Actor;
use teamplane_model::project::Project;
use teamplane_model::{Error, ErrorCode, Result, Spec, Timestamp};

use crate::record::{AuthContext, Membership, Token};
use crate::store::State;

/// The person for whom an agent or a task token acts.
#[derive(Debug, Clone)]
pub struct Person {
    pub id: PrincipalId,
    pub roles: Vec<Role>,
}

/// A request's principal with its permissions in one snapshot.
#[derive(Debug, Clone)]
pub struct Caller {
    pub auth_context: Arc<AuthContext>,
    /// The kind as which the caller acts. A task token always acts as an agent.
    pub kind: Kind,
    pub roles: Vec<Role>,
    pub person: Option<Person>,
    /// The presented mandate, which is live and was issued to the caller.
    pub mandate: Option<Arc<Mandate>>,
    team_owner: bool,
}

impl Caller {
    /// Returns a caller that has no role, and only supplies the project and the actor of events.
    pub(super) fn new_unprivileged(presented: Arc<AuthContext>) -> Self {
        Self {
            auth_context: presented,
            kind: Kind::Service,
            roles: Vec::new(),
            person: None,
            mandate: None,
            team_owner: false,
        }
    }

    /// Validates the token, principal, membership and mandate of `presented` against `state` at the time `now`.
    pub(super) fn from_auth_context(state: &State, now: Timestamp, presented: Arc<AuthContext>) -> Result<Self> {
        if presented.principal.is_system() {
            return Ok(Self::new_unprivileged(presented));
        }
        if let Some(token_id) = &presented.token
            && !is_token_valid(state, now, token_id)
        {
            return Err(build_invalid_token_error());
        }
        let principal = require_enabled_principal(state, &presented.principal)?;
        let person = resolve_person(state, &presented, principal)?;
        let roles = require_roles(state, &presented.project, principal)?;
        let mandate = match &presented.mandate {
            Some(mandate_id) => Some(require_live_mandate(state, now, &presented, mandate_id)?),
            None => None,
        };
        let caller = Self {
            auth_context: presented,
            kind: principal.kind,
            roles,
            person,
            mandate,
            team_owner: principal.team_owner,
        };
        Ok(caller.with_credential_limits())
    }

    /// Limits a task token to at most the role of an agent, and the holder of an ended mandate to no role.
    fn with_credential_limits(self) -> Self {
        let role = if self.auth_context.ended_task.is_some() {
            None
        } else if self.auth_context.task_token {
            compute_effective_role(&self.roles, Some(&[Role::Agent]))
        } else {
            return self;
        };
        Self { kind: Kind::Agent, roles: Vec::from_iter(role), team_owner: false, ..self }
    }

    /// Returns the facts on which the model's role checks depend.
    pub fn to_authority(&self) -> Authority<'_> {
        Authority {
            principal: self.get_id(),
            acting_kind: self.kind,
            role: self.get_effective_role(),
            team_owner: self.team_owner,
            mandate: self.mandate.as_ref().map(|mandate| &mandate.claims),
        }
    }

    /// Checks that the caller has the access level of the operation `spec`.
    pub(crate) fn check_access(&self, spec: &Spec) -> Result<()> {
        if self.auth_context.task_token {
            check_task_token_access(spec)?;
        }
        self.to_authority().check_access(spec.access)
    }

    /// Fails with `forbidden` unless `is_allowed`. `required` names who is allowed, such as "an owner".
    pub fn check_allowed(&self, is_allowed: bool, required: &str) -> Result<()> {
        self.to_authority().check_allowed(is_allowed, required)
    }

    pub fn get_id(&self) -> &PrincipalId {
        &self.auth_context.principal
    }

    /// Returns the holder of the leases that the caller acquires: its mandate, or else its principal.
    pub fn get_holder_id(&self) -> HolderId {
        match &self.auth_context.mandate {
            Some(mandate_id) => mandate_id.into(),
            None => self.get_id().into(),
        }
    }

    /// Returns true if `holder` is the result of `get_holder_id`, without allocating it.
    pub fn is_holder(&self, holder: &HolderId) -> bool {
        match &self.auth_context.mandate {
            Some(mandate_id) => holder == mandate_id,
            None => holder == self.get_id(),
        }
    }

    /// Returns the task of the caller's mandate.
    pub fn get_task_id(&self) -> Option<&TaskId> {
        self.mandate.as_ref().map(|mandate| &mandate.claims.task)
    }

    /// Returns the caller's highest role, capped for an agent at the highest role of its person.
    pub fn get_effective_role(&self) -> Option<Role> {
        compute_effective_role(&self.roles, self.person.as_ref().map(|person| person.roles.as_slice()))
    }

    /// Returns true if the caller has `role` or a higher one, and presents no mandate.
    pub fn has_role(&self, role: Role) -> bool {
        self.to_authority().has_role(role)
    }

    pub fn is_lead(&self) -> bool {
        self.to_authority().is_lead()
    }

    pub fn is_owner(&self) -> bool {
        self.to_authority().is_owner()
    }

    pub fn is_team_owner(&self) -> bool {
        self.to_authority().is_team_owner()
    }

    /// Returns true for a person who uses neither a task token nor a mandate.
    pub fn is_person(&self) -> bool {
        self.to_authority().is_person()
    }

    /// Returns the caller as the policy evaluates it.
    pub(crate) fn to_actor(&self) -> Actor<'_> {
        let has_person = self.kind == Kind::User || self.person.is_some();
        Actor { id: self.get_id(), kind: self.kind, roles: &self.roles, has_person }
    }
}

fn require_enabled_principal<'a>(state: &'a State, id: &PrincipalId) -> Result<&'a Principal> {
    let stored_principal = state.get_table::<Principal>("").get(id);
    let principal = stored_principal.filter(|principal| !principal.removed).ok_or_else(build_invalid_token_error)?;
    if principal.disabled {
        let message = format!("{} is disabled", principal.display);
        return Err(
            Error::forbidden(ErrorCode::PrincipalDisabled, message).with_hint("ask an owner to enable this user")
        );
    }
    Ok(principal)
}

/// Returns the person for whom `principal` acts: an agent's person, or a user who presents their own task token.
fn resolve_person(state: &State, presented: &AuthContext, principal: &Principal) -> Result<Option<Person>> {
    let person = match &principal.person {
        Some(person_id) => require_enabled_principal(state, person_id)?,
        None if presented.task_token && principal.kind == Kind::User => principal,
        None => return Ok(None),
    };
    Ok(Some(Person { id: person.id.clone(), roles: require_roles(state, &presented.project, person)? }))
}

/// Returns the roles of `principal` in `project`. It fails if there are none, unless `project` is empty. A nonexistent
/// project gives the same error, so that project names cannot be probed.
fn require_roles(state: &State, project: &ProjectName, principal: &Principal) -> Result<Vec<Role>> {
    let roles = get_project_roles(state, project, &principal.id);
    if roles.is_empty() && !project.is_empty() {
        let own_projects: Vec<&str> = iter_member_projects(state, &principal.id).map(ProjectName::as_str).collect();
        let message = format!("{} has no role in the project {project:?}", principal.display);
        let hint = format!("ask its owner for a role, or select one of these projects: {}", own_projects.join(", "));
        return Err(Error::forbidden(ErrorCode::Forbidden, message).with_hint(hint));
    }
    Ok(roles.to_vec())
}

/// Returns the projects in which `principal` has a role.
pub(crate) fn iter_member_projects<'a>(
    state: &'a State,
    principal: &'a PrincipalId,
) -> impl Iterator<Item = &'a ProjectName> {
    let names = state.get_table::<Project>("").iter().map(|project| &project.name);
    names.filter(move |project| !get_project_roles(state, project, principal).is_empty())
}

/// Returns the roles of `principal` in `project`.
pub(crate) fn get_project_roles<'a>(state: &'a State, project: &ProjectName, principal: &PrincipalId) -> &'a [Role] {
    state.get_table::<Membership>(project).get(principal).map_or(&[], |membership| &membership.roles)
}

impl Token {
    /// Returns true if this token is unexpired at `now`, and each of its ancestors is live and unexpired.
    pub(crate) fn is_valid(&self, state: &State, now: Timestamp) -> bool {
        self.info.expires_at.is_none_or(|expires_at| now < expires_at)
            && self.parent.as_ref().is_none_or(|parent_id| is_token_valid(state, now, parent_id))
    }
}

fn is_token_valid(state: &State, now: Timestamp, id: &TokenId) -> bool {
    state.get_table::<Token>("").get(id).is_some_and(|token| token.is_valid(state, now))
}

fn require_live_mandate(
    state: &State,
    now: Timestamp,
    presented: &AuthContext,
    id: &MandateId,
) -> Result<Arc<Mandate>> {
    match state.get_table::<Mandate>(&presented.project).get(id) {
        Some(mandate) if mandate.claims.subject != presented.principal => Err(build_subject_mismatch_error()),
        Some(mandate) if now < mandate.claims.exp => Ok(mandate.clone()),
        _ if presented.task_token => {
            Err(Error::unauthenticated(ErrorCode::InvalidToken, "this task token's claim has ended")
                .with_hint("the task landed, or its claim expired or was released; claim a task again"))
        }
        Some(_) => Err(build_mandate_expired_error()),
        None => Err(build_mandate_revoked_error()),
    }
}

pub(crate) fn build_invalid_token_error() -> Error {
    Error::unauthenticated(ErrorCode::InvalidToken, "this token is unknown, expired or revoked")
        .with_hint("use another token, or ask the team's owner to reset yours")
}

/// Returns a `Forbidden` error for a mandate that cannot be used.
pub(crate) fn build_mandate_error(code: ErrorCode, message: &str) -> Error {
    Error::forbidden(code, message).with_hint("ask for a new mandate, or claim a task")
}

pub(crate) fn build_mandate_expired_error() -> Error {
    build_mandate_error(ErrorCode::MandateExpired, "the mandate has expired")
}

pub(crate) fn build_mandate_revoked_error() -> Error {
    build_mandate_error(ErrorCode::MandateRevoked, "the mandate was revoked, or ended with its task")
}

pub(crate) fn build_subject_mismatch_error() -> Error {
    build_mandate_error(ErrorCode::MandateSubjectMismatch, "the mandate was issued to another principal")
}
