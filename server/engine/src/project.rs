//! Creation of the team, and the operations on its projects.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Map, Value};
use teamplane_model::id::{PrincipalId, ProjectName};
use teamplane_model::identity::{Kind, Principal, Role};
use teamplane_model::policy::Policy;
use teamplane_model::project::{AddProject, ListProjects, Project, Projects, SetProject, Settings, ShowProject};
use teamplane_model::{Error, ErrorCode, EventType, Resource, Result};

use crate::authorization::Request;
use crate::base::resolve_repository;
use crate::identity::{create_api_token, create_principal, set_roles};
use crate::kernel::get_project_roles;
use crate::policy::store_policy;
use crate::record::Team;
use crate::{Engine, ReadContext, Registry, RequestContext, Tx, plan};

const MAX_NAME_BYTES: usize = 64;
const DEFAULT_BASE_BRANCH: &str = "main";

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_async(add_project);
    registry.register_read(list_projects);
    registry.register_read(show_project);
    registry.register_async(update_project);
}

pub struct NewTeam {
    pub name: String,
    /// The display name of the team's owner.
    pub owner: String,
    pub project: AddProject,
    pub demo: bool,
}

/// The records of a newly created team.
pub struct CreatedTeam {
    pub owner: Principal,
    /// The secret of the owner's first API token.
    pub token: String,
    pub project: Project,
}

/// Creates the team, its owner and its first project in an empty database.
pub(crate) async fn create_team(engine: &Engine, team: NewTeam) -> Result<CreatedTeam> {
    let project = build_project(engine, team.project).await?;
    let call = engine.create_system_context(&project.name);
    call.run_transaction(move |tx| {
        tx.put_record(Team { name: team.name, demo: team.demo, signing_kid: tx.engine.load_keys().kid.clone() });
        store_policy(tx, Policy::from_base_branch(&project.base_branch)?)?;
        let owner = Arc::unwrap_or_clone(create_principal(tx, &team.owner, Kind::User, None)?);
        store_new_project(tx, &project, &owner.id)?;
        let token = create_api_token(tx, &owner.id, Some("init".into()), None)?.token;
        Ok(CreatedTeam { owner, token, project })
    })
    .await
}

/// Validates `input`, and returns the project without storing it.
async fn build_project(engine: &Engine, input: AddProject) -> Result<Project> {
    Ok(Project {
        name: parse_project_name(&input.name)?,
        repo_path: resolve_repository(engine, input.repo_path).await?,
        base_branch: input.base_branch.as_deref().unwrap_or(DEFAULT_BASE_BRANCH).parse()?,
        settings: patch_settings(&Settings::default(), input.settings)?,
        created_at: engine.clock.get_time(),
    })
}

/// Returns `text` trimmed and in lower case, if it is a valid project name.
fn parse_project_name(text: &str) -> Result<ProjectName> {
    let name = text.trim().to_lowercase();
    let is_valid = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|character: char| character.is_ascii_alphanumeric())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "._-".contains(character));
    if !is_valid {
        return Err(Error::invalid(ErrorCode::InvalidProject, format!("invalid project name {text:?}")).with_hint(
            format!("use up to {MAX_NAME_BYTES} letters, digits and . _ -, starting with a letter or digit"),
        ));
    }
    Ok(name.into())
}

fn store_new_project(tx: &mut Tx, project: &Project, owner: &PrincipalId) -> Result<()> {
    set_roles(tx, owner, vec![Role::Owner])?;
    tx.put_record(project.clone());
    tx.emit_event(EventType::ProjectCreated, project)
}

/// Returns `settings` with the JSON merge patch `patch` applied.
fn patch_settings(settings: &Settings, patch: Map<String, Value>) -> Result<Settings> {
    let build_error = |message: String| {
        Error::invalid(ErrorCode::InvalidSetting, message).with_hint("show the project to list its settings")
    };
    let mut document = serde_json::to_value(settings)?;
    apply_merge_patch(&mut document, patch).map_err(|path| build_error(format!("unknown setting {path:?}")))?;
    serde_path_to_error::deserialize(document).map_err(|error| build_error(error.to_string()))
}

/// Applies a JSON merge patch that may name only existing members. The error is the dotted path of an unknown member.
fn apply_merge_patch(document: &mut Value, patch: Map<String, Value>) -> Result<(), String> {
    let Some(members) = document.as_object_mut() else { return Ok(()) };
    for (name, patch_value) in patch {
        match (members.get_mut(&name), patch_value) {
            (None, _) => return Err(name),
            (Some(_), Value::Null) => {
                members.remove(&name);
            }
            (Some(member @ Value::Object(_)), Value::Object(nested_patch)) => {
                apply_merge_patch(member, nested_patch).map_err(|nested_path| format!("{name}.{nested_path}"))?;
            }
            (Some(member), new_value) => *member = new_value,
        }
    }
    Ok(())
}

async fn add_project(call: RequestContext, input: AddProject) -> Result<Project> {
    let project = build_project(&call.engine, input).await?;
    call.run_transaction(move |tx| {
        if tx.get_record::<Project>(&project.name).is_some() {
            let message = format!("the project {:?} already exists", project.name);
            return Err(Error::conflict(ErrorCode::ProjectExists, message));
        }
        let owner = tx.caller.get_id().clone();
        tx.with_project(&project.name, |tx| {
            store_policy(tx, Policy::from_base_branch(&project.base_branch)?)?;
            store_new_project(tx, &project, &owner)
        })?;
        Ok(project)
    })
    .await
}

fn list_projects(view: &ReadContext, _: ListProjects) -> Result<Projects> {
    let is_member = |project: &Project| !get_project_roles(&view.state, &project.name, view.caller.get_id()).is_empty();
    let projects =
        view.get_table::<Project>().iter().filter(|project| view.caller.is_team_owner() || is_member(project));
    Ok(Projects { projects: projects.map(|project| redact_project(view, project)).collect() })
}

fn show_project(view: &ReadContext, _: ShowProject) -> Result<Project> {
    Ok(redact_project(view, view.require_project()?))
}

/// Returns `project` without `repo_path`, unless the caller is the team's owner or a lead of that project.
fn redact_project(view: &ReadContext, project: &Project) -> Project {
    let is_project_lead = view.caller.is_lead() && project.name == *view.get_project_name();
    if is_project_lead || view.caller.is_team_owner() {
        return project.clone();
    }
    Project { repo_path: None, ..project.clone() }
}

/// Returns the names of the server's secrets that the checks and the setup command receive.
fn list_secret_names(settings: &Settings) -> BTreeSet<&String> {
    settings.gate.checks.iter().flat_map(|check| &check.secrets).chain(&settings.gate.setup_secrets).collect()
}

/// Fails unless the caller may replace `old_settings` with `new_settings`.
fn authorize_settings_change(view: &ReadContext, old_settings: &Settings, new_settings: &Settings) -> Result<()> {
    let caller = &view.caller;
    // The server's secrets belong to the whole team, so a project's owner must not be able to add one.
    if !list_secret_names(new_settings).is_subset(&list_secret_names(old_settings)) {
        caller.check_allowed(caller.is_team_owner(), "the team's owner, because the settings name a new secret")?;
    }
    if new_settings != old_settings {
        caller.check_allowed(caller.is_person(), "a person, because the settings define the checks")?;
    }
    Ok(())
}

async fn update_project(call: RequestContext, input: SetProject) -> Result<Project> {
    let caller = call.read_snapshot()?.caller;
    caller.check_allowed(input.repo_path.is_none() || caller.is_team_owner(), "the team's owner")?;
    let repo_path = resolve_repository(&call.engine, input.repo_path).await?;
    call.run_transaction(move |tx| {
        tx.authorize_request(&Request::new("project.set", Resource::from_static("project")))?;
        let old_project = tx.require_project()?.clone();
        let mut project = Project::clone(&old_project);
        if repo_path.is_some() {
            project.repo_path = repo_path;
        }
        if let Some(base_branch) = input.base_branch {
            project.base_branch = base_branch.parse()?;
        }
        project.settings = patch_settings(&old_project.settings, input.settings)?;
        authorize_settings_change(tx, &old_project.settings, &project.settings)?;
        if project != *old_project {
            tx.put_record(project.clone());
            tx.emit_event(EventType::ProjectUpdated, &project)?;
            plan::sync_mandate_scopes(tx)?;
        }
        Ok(project)
    })
    .await
}
