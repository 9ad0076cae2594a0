//! The operations that add and list principals.

use std::sync::Arc;

use teamplane_model::id::ProjectName;
use teamplane_model::identity::{
    AddAgent, AddPrincipal, Grant, Kind, ListAgents, ListNames, ListPrincipals, Me, Member, Members, Names,
    NewPrincipal, Principal, Role, WhoAmI,
};
use teamplane_model::{Error, ErrorCode, Result};

use super::permissions::{build_create_request, require_highest_role};
use crate::identity::{create_api_token, create_principal, set_roles};
use crate::kernel::{get_project_roles, iter_member_projects};
use crate::record::{Membership, Token};
use crate::store::Paged;
use crate::{ReadContext, Tx};

const MAX_AGENTS_PER_PERSON: usize = 1000;

/// The parsed form of [`AddPrincipal`].
pub(super) struct NewMember {
    pub display: String,
    pub kind: Kind,
    pub roles: Vec<Role>,
    /// Whether to fail if another principal has the same display name.
    pub requires_unique_name: bool,
}

impl NewMember {
    fn parse(input: AddPrincipal) -> Result<Self> {
        let kind = input.kind.as_deref().map_or(Ok(Kind::Agent), Kind::parse)?;
        let mut roles: Vec<Role> = input.roles.iter().flatten().map(|role| Role::parse(role)).collect::<Result<_>>()?;
        if roles.is_empty() {
            roles.push(Role::Agent);
        }
        Ok(Self { display: input.display, kind, roles, requires_unique_name: input.unique })
    }
}

/// Authorizes the caller, then creates the principal with its roles in the project. It creates no token.
pub(super) fn create_member(tx: &mut Tx, member: NewMember) -> Result<Arc<Principal>> {
    let NewMember { display, kind, roles, requires_unique_name } = member;
    tx.authorize_request(&build_create_request().with_fact("kind", kind).with_fact("roles", &roles))?;
    require_highest_role(tx, &roles)?;
    // An agent that could create a person could approve its own requests.
    tx.caller.check_allowed(
        kind != Kind::User || tx.caller.is_person(),
        "a person, because the new principal is a person",
    )?;
    if requires_unique_name && tx.iter_principals_named(&display).next().is_some() {
        return Err(Error::conflict(ErrorCode::NameTaken, format!("a principal named {display:?} already exists"))
            .with_hint("choose another name, or grant that principal a role in this project"));
    }
    let principal = create_principal(tx, &display, kind, None)?;
    set_roles(tx, &principal.id, roles)?;
    Ok(principal)
}

fn create_first_token(tx: &mut Tx, principal: &Principal) -> Result<NewPrincipal> {
    Ok(NewPrincipal { principal: principal.clone(), token: create_api_token(tx, &principal.id, None, None)?.token })
}

pub(super) fn add_principal(tx: &mut Tx, input: AddPrincipal) -> Result<NewPrincipal> {
    let principal = create_member(tx, NewMember::parse(input)?)?;
    create_first_token(tx, &principal)
}

pub(super) fn add_agent(tx: &mut Tx, input: AddAgent) -> Result<NewPrincipal> {
    tx.caller.check_allowed(tx.caller.is_person(), "a person")?;
    let person = tx.caller.get_id().clone();
    if tx.list_agents(&person).len() >= MAX_AGENTS_PER_PERSON {
        let message = format!("a person may have at most {MAX_AGENTS_PER_PERSON} agents");
        return Err(Error::conflict(ErrorCode::TooManyAgents, message).with_hint("remove an agent first"));
    }
    if tx.iter_principals_named(&input.display).any(|principal| principal.kind == Kind::User) {
        return Err(Error::conflict(
            ErrorCode::NameTaken,
            format!("a person named {:?} already exists", input.display),
        )
        .with_hint("give the agent a name that cannot be mistaken for that person"));
    }
    let agent = create_principal(tx, &input.display, Kind::Agent, Some(person))?;
    set_roles(tx, &agent.id, vec![Role::Agent])?;
    create_first_token(tx, &agent)
}

pub(super) fn show_caller(view: &ReadContext, _: WhoAmI) -> Result<Me> {
    let caller = &view.caller;
    let build_grant = |project: &ProjectName| Grant {
        project: project.clone(),
        roles: get_project_roles(&view.state, project, caller.get_id()).to_vec(),
    };
    let projects = if caller.auth_context.task_token {
        Vec::new()
    } else {
        iter_member_projects(&view.state, caller.get_id()).map(build_grant).collect()
    };
    let agents = if caller.is_person() { view.list_agents(caller.get_id()) } else { Vec::new() };
    Ok(Me {
        principal: Arc::unwrap_or_clone(view.find_principal(caller.get_id())?),
        roles: caller.roles.clone(),
        mandate: caller.mandate.as_ref().map(|mandate| mandate.claims.clone()),
        acting_kind: caller.kind,
        project: view.require_project().ok().map(|project| project.name.clone()),
        projects,
        agents: agents.iter().map(|agent| agent.id.clone()).collect(),
        team: view.get_team_name(),
    })
}

fn build_member(view: &ReadContext, principal: &Principal) -> Member {
    let tokens = Token::list_for_principal(view, &principal.id);
    let last_active_at = tokens.iter().filter_map(|token| token.get_current_info(view).last_used_at).max();
    Member { principal: principal.clone(), roles: view.get_member_roles(&principal.id).to_vec(), last_active_at }
}

pub(super) fn list_principals(view: &ReadContext, input: ListPrincipals) -> Result<Members> {
    view.caller.check_allowed(!input.all || view.caller.is_team_owner(), "the team's owner")?;
    let principals = view
        .get_table::<Principal>()
        .iter_after_id(input.cursor.as_deref())
        .filter(|principal| !principal.removed && (input.all || view.is_project_member(&principal.id)))
        .map(|principal| Principal::clone(principal));
    let Paged { items, next_cursor } = Paged::from_sorted(principals, input.limit);
    Ok(Members { principals: items.iter().map(|principal| build_member(view, principal)).collect(), next_cursor })
}

pub(super) fn list_own_agents(view: &ReadContext, _: ListAgents) -> Result<Members> {
    let principals = view.list_agents(view.caller.get_id()).iter().map(|agent| build_member(view, agent)).collect();
    Ok(Members { principals, next_cursor: None })
}

pub(super) fn list_names(view: &ReadContext, _: ListNames) -> Result<Names> {
    let ids = view.get_table::<Membership>().iter().map(|membership| &membership.principal);
    Ok(Names { names: ids.map(|id| (id.clone(), view.get_display_name(id).into())).collect() })
}
