//! `/api/users` and `/api/audit-log` in the formats of the-brain's team mode, implemented with the regular operations.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use teamplane_engine::{Engine, registry};
use teamplane_model::audit::{CheckHealth, Event, ListEvents};
use teamplane_model::id::{PrincipalId, ProjectName, TokenId};
use teamplane_model::identity::{
    AddPrincipal, CreateToken, Grant, GrantRole, Kind, ListPrincipals, ListTokens, Member, RemovePrincipal,
    RevokeToken, Role, TokenInfo, WhoAmI,
};
use teamplane_model::operation::Credentials;
use teamplane_model::project::ListProjects;
use teamplane_model::{Api, Error, ErrorKind, Operation, Result};

use crate::http::{build_json_response, parse_credentials, read_json_object};

const DEFAULT_AUDIT_LIMIT: u32 = 100;
const MAX_AUDIT_LIMIT: u32 = 500;

pub fn build_routes() -> Router<Engine> {
    Router::new()
        .route("/api/health", get(check_health))
        .route("/api/users", get(list_users).post(add_user))
        .route("/api/users/{id}", delete(remove_user))
        .route("/api/users/{id}/tokens", get(list_tokens).post(create_token))
        .route("/api/users/{id}/tokens/{token}", delete(revoke_token))
        .route("/api/audit-log", get(list_audit_entries))
}

type AdminResult = Result<Response, AdminError>;

/// An error that responds in the-brain's envelope, which has status 400 for invalid input.
struct AdminError(Error);

impl From<Error> for AdminError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for AdminError {
    fn into_response(self) -> Response {
        let Error { kind, code, message, .. } = self.0;
        let status = if kind == ErrorKind::Invalid { 400 } else { kind.to_http_status() };
        build_json_response(status, json!({ "error": message, "detail": code, "status": "error" }).to_string())
    }
}

/// Returns the object `body` with `status: "ok"` added.
fn build_success_response(mut body: Value) -> Response {
    if let Value::Object(fields) = &mut body {
        fields.insert("status".into(), "ok".into());
    }
    build_json_response(200, body.to_string())
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct User {
    id: PrincipalId,
    name: String,
    display_name: String,
    role: Option<&'static str>,
    permissions: Vec<UserPermission>,
    created_at: u64,
    last_active: Option<u64>,
}

#[derive(Serialize)]
struct UserPermission {
    project: ProjectName,
    role: Option<&'static str>,
}

/// The sender of a request, who may call operations in several projects.
struct Caller {
    engine: Engine,
    credentials: Credentials,
}

impl FromRequestParts<Engine> for Caller {
    type Rejection = AdminError;

    async fn from_request_parts(parts: &mut Parts, engine: &Engine) -> Result<Self, AdminError> {
        Ok(Self { engine: engine.clone(), credentials: parse_credentials(&parts.headers) })
    }
}

impl Caller {
    fn build_client(&self) -> Arc<dyn Api> {
        self.engine.create_client(self.credentials.clone())
    }

    fn build_project_client(&self, project: &ProjectName) -> Arc<dyn Api> {
        self.engine.create_client(Credentials { project: Some(project.clone()), ..self.credentials.clone() })
    }

    /// Returns a client for the project that the request names, or else for the caller's first project.
    async fn build_default_project_client(&self) -> Result<Arc<dyn Api>> {
        let me = self.build_client().run(WhoAmI {}).await?;
        let first_project = me.projects.first().map(|grant| &grant.project);
        Ok(match me.project.as_ref().or(first_project) {
            Some(project) => self.build_project_client(project),
            None => self.build_client(),
        })
    }

    /// Returns every principal of the team, with its role in each project that the caller leads.
    async fn fetch_users(&self) -> Result<Vec<User>> {
        let whole_team = ListPrincipals { all: true, ..ListPrincipals::default() };
        let members = fetch_members(&*self.build_default_project_client().await?, whole_team).await?;
        let mut permissions: HashMap<PrincipalId, Vec<UserPermission>> = HashMap::new();
        for project in self.build_client().run(ListProjects {}).await?.projects {
            let client = self.build_project_client(&project.name);
            for member in fetch_members(&*client, ListPrincipals::default()).await.unwrap_or_default() {
                let permission = UserPermission { project: project.name.clone(), role: format_role(&member.roles) };
                permissions.entry(member.principal.id).or_default().push(permission);
            }
        }
        let to_user = |Member { principal, roles, last_active_at }: Member| User {
            permissions: permissions.remove(&principal.id).unwrap_or_default(),
            id: principal.id,
            name: principal.display.clone(),
            display_name: principal.display,
            role: format_role(&roles),
            created_at: principal.created_at.as_millis(),
            last_active: last_active_at.map(|time| time.as_millis()),
        };
        Ok(members.into_iter().map(to_user).collect())
    }
}

/// Returns the members on every page of `request`.
async fn fetch_members(api: &dyn Api, request: ListPrincipals) -> Result<Vec<Member>> {
    let build_request = |cursor| ListPrincipals { cursor, ..request.clone() };
    api.fetch_all_pages(build_request, |page| (page.principals, page.next_cursor)).await
}

/// Fails unless the engine allows the caller to list the whole team, which is the permission that these routes require.
async fn require_team_access(api: &dyn Api) -> Result<()> {
    api.run(ListPrincipals { all: true, limit: Some(1), cursor: None }).await?;
    Ok(())
}

/// Returns the-brain's name for the highest of `roles`.
fn format_role(roles: &[Role]) -> Option<&'static str> {
    roles.iter().max().map(|role| match role {
        Role::Owner => "admin",
        Role::Maintainer => "contributor",
        Role::Agent => "agent",
        Role::Viewer => "observer",
    })
}

fn format_token(info: &TokenInfo, secret: Option<&str>) -> Value {
    json!({
        "id": info.id,
        "userId": info.principal_id,
        "token": secret,
        "label": info.label,
        "revoked": info.revoked_at.is_some(),
        "createdAt": info.created_at.as_millis(),
        "lastUsed": info.last_used_at.map(|time| time.as_millis()),
    })
}

fn format_audit_entry(event: &Event) -> Value {
    json!({
        "id": event.id,
        "userId": event.actor,
        "action": event.event_type,
        "project": event.project,
        "detail": event.data.to_string(),
        "timestamp": event.at.as_millis(),
    })
}

async fn parse_body<T: DeserializeOwned>(body: Body) -> Result<T> {
    let fields = read_json_object(body, AddPrincipal::SPEC).await?;
    registry::parse_input(fields.into())
}

async fn check_health(caller: Caller) -> AdminResult {
    let health = caller.build_client().run(CheckHealth {}).await?;
    Ok(build_success_response(json!(health)))
}

async fn list_users(caller: Caller) -> AdminResult {
    let users = caller.fetch_users().await?;
    Ok(build_success_response(json!({ "users": users })))
}

#[derive(Deserialize)]
struct NewUser {
    name: String,
    role: Option<Role>,
    #[serde(default)]
    permissions: Vec<NewPermission>,
}

#[derive(Deserialize)]
struct NewPermission {
    project: ProjectName,
    role: Role,
}

async fn add_user(caller: Caller, body: Body) -> AdminResult {
    let default_client = caller.build_default_project_client().await?;
    let NewUser { name, role, permissions } = parse_body(body).await?;
    // Every project is checked first, so that an invalid one does not leave a partially created user.
    for permission in permissions.iter().rev() {
        require_team_access(&*caller.build_project_client(&permission.project)).await?;
    }

    // The first permission, if there is one, determines the project and the role with which the user is created.
    let first_permission = permissions.first();
    let client = first_permission.map_or(default_client, |first| caller.build_project_client(&first.project));
    let role = first_permission.map(|first| first.role).or(role).unwrap_or(Role::Maintainer);
    require_team_access(&*client).await?;
    let request = AddPrincipal {
        display: name,
        kind: Some(Kind::User.to_string()),
        roles: Some(vec![role.to_string()]),
        unique: true,
    };
    let user_id = client.run(request).await?.principal.id;

    for NewPermission { project, role } in permissions {
        let grant = GrantRole { principal_id: user_id.to_string(), role: role.to_string(), replace: true };
        caller.build_project_client(&project).run(grant).await?;
    }
    let user = caller.fetch_users().await?.into_iter().find(|user| user.id == user_id);
    Ok(build_success_response(json!({ "user": user })))
}

async fn remove_user(caller: Caller, Path(user_id): Path<String>) -> AdminResult {
    let client = caller.build_default_project_client().await?;
    client.run(RemovePrincipal { id: user_id.clone(), all: true }).await?;
    Ok(build_success_response(json!({ "removed": true, "userId": user_id })))
}

async fn list_tokens(caller: Caller, Path(user_id): Path<String>) -> AdminResult {
    let output = caller.build_client().run(ListTokens { principal_id: Some(user_id) }).await?;
    let tokens: Vec<Value> = output.tokens.iter().map(|info| format_token(info, None)).collect();
    Ok(build_success_response(json!({ "tokens": tokens })))
}

async fn create_token(caller: Caller, Path(user_id): Path<String>, body: Body) -> AdminResult {
    let request = CreateToken { principal_id: Some(user_id), ..parse_body(body).await? };
    let created = caller.build_client().run(request).await?;
    Ok(build_success_response(json!({ "token": format_token(&created.info, Some(&created.token)) })))
}

async fn revoke_token(caller: Caller, Path((user_id, token_id)): Path<(String, TokenId)>) -> AdminResult {
    caller.build_client().run(RevokeToken { id: token_id.clone(), principal_id: Some(user_id.clone()) }).await?;
    Ok(build_success_response(json!({ "revoked": true, "tokenId": token_id, "userId": user_id })))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AuditQuery {
    /// A string, because a value that is not an integer selects the default and is no error.
    limit: Option<String>,
    project: Option<ProjectName>,
    user_id: Option<String>,
}

impl AuditQuery {
    fn parse_limit(&self) -> u32 {
        match self.limit.as_deref().map(str::parse::<i64>) {
            Some(Ok(limit)) => limit.clamp(1, MAX_AUDIT_LIMIT.into()) as u32,
            _ => DEFAULT_AUDIT_LIMIT,
        }
    }
}

async fn list_audit_entries(caller: Caller, Query(parameters): Query<Map<String, Value>>) -> AdminResult {
    // Going through a map lets the last of a repeated parameter win.
    let query = AuditQuery::deserialize(parameters).map_err(Error::from)?;
    require_team_access(&*caller.build_default_project_client().await?).await?;
    let limit = query.parse_limit();
    let request = ListEvents { actor: query.user_id, newest_first: true, limit: Some(limit), ..ListEvents::default() };
    let mut events: Vec<Event> = Vec::new();
    for Grant { project, .. } in caller.build_client().run(WhoAmI {}).await?.projects {
        if query.project.as_ref().is_none_or(|requested| *requested == project) {
            events.extend(caller.build_project_client(&project).run(request.clone()).await?.events);
        }
    }
    events.sort_by_key(|event| Reverse(event.seq));
    let entries: Vec<Value> = events.iter().take(limit as usize).map(format_audit_entry).collect();
    Ok(build_success_response(json!({ "count": entries.len(), "entries": entries })))
}
