//! Resolves a request's credentials to a token, a principal and a project.

use serde_json::json;
use teamplane_model::id::{PrincipalId, ProjectName};
use teamplane_model::operation::{Access, Credentials};
use teamplane_model::{Error, ErrorCode, Result, Timestamp};

use crate::kernel::{build_invalid_token_error, get_project_roles, iter_member_projects};
use crate::record::{AuthContext, Token, TokenPurpose};
use crate::store::State;

/// Finds the token of `credentials`, and selects the project of the request.
pub(crate) fn authenticate_credentials(
    state: &State,
    now: Timestamp,
    credentials: &Credentials,
    access: Access,
) -> Result<AuthContext> {
    let Some(secret) = credentials.token.as_deref().filter(|secret| !secret.is_empty()) else {
        return Err(Error::unauthenticated(ErrorCode::MissingToken, "this operation requires a token")
            .with_hint("send the header `Authorization: Bearer <token>`"));
    };
    let purposes = [TokenPurpose::Api, TokenPurpose::Session, TokenPurpose::Task];
    let token = Token::find_by_secret(state, now, secret, &purposes).ok_or_else(build_invalid_token_error)?;
    let project = select_project(state, credentials, &token, access)?;
    if token.project.as_ref().is_some_and(|token_project| *token_project != project) {
        return Err(Error::forbidden(ErrorCode::Forbidden, "a task token is valid only in its task's project"));
    }
    Ok(token.to_auth_context(project))
}

/// Returns the first of: the request's project, the token's, the workspace's, and the principal's only project.
fn select_project(state: &State, credentials: &Credentials, token: &Token, access: Access) -> Result<ProjectName> {
    let principal = &token.info.principal_id;
    let is_project_required = !matches!(access, Access::SignedIn | Access::TeamOwner);
    let workspace_project = match &credentials.workspace {
        // An operation that needs no project must not fail because the caller has no role in the workspace's project.
        Some(project) if !is_project_required && get_project_roles(state, project, principal).is_empty() => None,
        project => project.as_ref(),
    };
    match credentials.project.as_ref().or(token.project.as_ref()).or(workspace_project) {
        Some(project) if !project.is_empty() => Ok(project.clone()),
        _ => select_default_project(state, principal, is_project_required),
    }
}

/// Returns the only project of `principal`. If it has none or several, returns the empty name, or fails if
/// `is_project_required`.
fn select_default_project(state: &State, principal: &PrincipalId, is_project_required: bool) -> Result<ProjectName> {
    let projects: Vec<&str> = iter_member_projects(state, principal).map(ProjectName::as_str).collect();
    match projects.as_slice() {
        [project] => Ok(ProjectName::from(*project)),
        _ if !is_project_required => Ok(ProjectName::default()),
        [] => Err(Error::forbidden(ErrorCode::Forbidden, "you have no role in any project")
            .with_hint("ask an owner for a role")),
        _ => {
            let message = format!("a project is required: expected one of {}", projects.join(", "));
            Err(Error::invalid(ErrorCode::ProjectRequired, message)
                .with_details(json!({ "projects": projects }))
                .with_hint("name the project in the header `X-Teamplane-Project`"))
        }
    }
}
