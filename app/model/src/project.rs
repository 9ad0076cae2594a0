//! A project: one repository with its settings, policy, plan, leases and memory.

use macro_rules_attribute::apply;
use serde_json::{Map, Value};

use crate::gate::GateSettings;
use crate::id::ProjectName;
use crate::operation::Access;
use crate::resource::BranchName;
use crate::{Scope, Spec, Timestamp};

#[apply(wire)]
pub struct Project {
    /// Lower-case letters, digits, `.`, `_` and `-`. It is immutable.
    pub name: ProjectName,
    /// On the server's machine. Only owners and maintainers are shown it.
    pub repo_path: Option<String>,
    pub base_branch: BranchName,
    pub settings: Settings,
    pub created_at: Timestamp,
}

/// A project's settings.
#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct Settings {
    /// In every claim's scope, and written without a lease: lock files, for example.
    pub shared_paths: Scope,
    pub plan: crate::plan::PlanSettings,
    pub context: crate::memory::ContextSettings,
    #[serde(flatten)]
    pub gate: GateSettings,
}

/// Adds a project, with the caller as its owner.
#[apply(wire)]
#[derive(Default)]
pub struct AddProject {
    pub name: ProjectName,
    pub repo_path: Option<String>,
    /// `main` by default.
    pub base_branch: Option<String>,
    #[serde(default)]
    pub settings: Map<String, Value>,
}

operation!(AddProject => Project, Spec::new_post("project.add", "/v1/projects").with_created_status().access(Access::TeamOwner));

/// Lists the caller's projects. The team's owner sees all.
#[apply(wire)]
pub struct ListProjects {}

#[apply(wire)]
pub struct Projects {
    pub projects: Vec<Project>,
}

operation!(ListProjects => Projects, Spec::new_get("project.list", "/v1/projects").access(Access::SignedIn));

/// Shows the project and its settings.
#[apply(wire)]
pub struct ShowProject {}

operation!(ShowProject => Project, Spec::new_get("project.show", "/v1/project").allow_task_tokens());

/// Changes the project's settings.
#[apply(wire)]
#[derive(Default)]
pub struct SetProject {
    pub base_branch: Option<String>,
    /// For the team's owner.
    pub repo_path: Option<String>,
    /// A JSON merge patch: what it leaves out stays, and null restores a default.
    #[serde(default)]
    pub settings: Map<String, Value>,
}

operation!(SetProject => Project, Spec::new_post("project.set", "/v1/project").access(Access::Owner));
