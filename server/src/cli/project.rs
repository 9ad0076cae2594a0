//! `project`: adds and lists projects, and shows and changes their settings.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::{Map, Value, json};
use teamplane_client::workspace::{Config, Workspace, WorkspaceLink};
use teamplane_git::Git;
use teamplane_model::Result;
use teamplane_model::error::IoContext;
use teamplane_model::id::ProjectName;
use teamplane_model::project::{self, AddProject, ListProjects, SetProject, ShowProject};
use teamplane_runner::detect::detect_project_settings;

use super::arguments::{insert_at_dotted_path, parse_json_or_string};
use super::context::Context;
use super::exit::build_usage_error;
use crate::output::{Outcome, format_list, format_table};

const MAX_NAME_CHARS: usize = 64;
/// The settings that `init` and `project add` print for confirmation.
const DETECTED_SETTINGS: [&str; 4] = ["baseBranch", "setup", "checks", "sharedPaths"];

#[derive(Args)]
pub struct Project {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Add a project, with you as its owner
    Add {
        #[arg(required_unless_present = "named")]
        name: Option<ProjectName>,
        /// The same as the positional argument
        #[arg(long = "name", value_name = "NAME", conflicts_with = "name")]
        named: Option<ProjectName>,
        /// Its git repository, on the server's machine
        #[arg(long, value_name = "PATH")]
        repo: Option<PathBuf>,
        /// The branch that work lands on; by default the one that is checked out
        #[arg(long, value_name = "BRANCH")]
        base: Option<String>,
    },
    /// List your projects (the default)
    List,
    /// Show the project's settings
    Show,
    /// Change a setting. A list takes several values, and `null` restores the default
    Set {
        /// A name from `project show`, or NAME=VALUE
        name: String,
        /// Text or JSON
        values: Vec<String>,
    },
}

impl Project {
    pub fn run(self, context: &Context) -> Outcome {
        match self.command.unwrap_or(Command::List) {
            Command::Add { name, named, repo, base } => {
                add_project(context, name.or(named).unwrap_or_default(), repo, base)
            }
            Command::List => {
                let projects = context.call_operation(ListProjects {})?.projects;
                context.print_result(&projects, |projects| {
                    format_table(["NAME", "BASE", "REPOSITORY"], projects.iter().map(format_project_row))
                })
            }
            Command::Show => context.print_result(&context.call_operation(ShowProject {})?, format_settings_table),
            Command::Set { name, values } => {
                let before = context.call_operation(ShowProject {})?;
                let after = context.call_operation(build_set_request(&before, &name, values)?)?;
                context.print_result(&after, |after| describe_changed_settings(&before, after))
            }
        }
    }
}

fn add_project(
    context: &Context,
    name: ProjectName,
    repository: Option<PathBuf>,
    base_branch: Option<String>,
) -> Outcome {
    // `repository` is a path on the server's machine, so it may not exist on this one.
    let local_root = repository.as_deref().and_then(|path| find_checkout_root(path).ok());
    let detected = local_root.as_deref().map(detect_project).unwrap_or_default();
    let project = context.call_operation(AddProject {
        name,
        repo_path: local_root.as_ref().or(repository.as_ref()).map(|path| path.display().to_string()),
        base_branch: base_branch.or(detected.base_branch),
        settings: detected.settings,
    })?;
    // The added checkout is linked to the team, so that commands run there select the new project.
    let team_config = context.find_workspace()?.and_then(Workspace::get_local_config);
    if let Some(root) = local_root
        && let Some(team_config) = team_config
        && Workspace::find_enclosing(&root)?.is_none()
    {
        let config = Config { project: project.name.clone(), repo_path: root.clone(), ..team_config.clone() };
        Workspace { root, link: WorkspaceLink::Local(config) }.save_link()?;
    }
    context.print_result(&project, |project| format!("Added the project {}\n{}", project.name, describe_gate(project)))
}

/// Returns the root of the checkout that contains `directory`, or `directory` itself if it is not in a checkout.
pub fn find_checkout_root(directory: &Path) -> Result<PathBuf> {
    let directory = directory.canonicalize().io_context(|| format!("open {}", directory.display()))?;
    Ok(Git::new(&directory).find_directories().map_or(directory, |directories| directories.root))
}

/// Builds the request that adds the repository at `root`, with the base branch, checks and lock files detected there.
pub fn detect_project(root: &Path) -> AddProject {
    let git = Git::new(root);
    let detected = detect_project_settings(root);
    let mut settings = to_json_object(&detected.settings);
    settings.insert("sharedPaths".into(), json!(detected.shared_paths));
    let is_repository = git.find_directories().is_ok();
    AddProject {
        name: derive_project_name(root),
        repo_path: if is_repository { Some(root.display().to_string()) } else { None },
        base_branch: detect_base_branch(&git),
        settings,
    }
}

/// Derives a lowercase, hyphenated name from the last component of `root`.
fn derive_project_name(root: &Path) -> ProjectName {
    let directory_name = root.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let segments: Vec<&str> = directory_name
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|segment| !segment.is_empty())
        .collect();
    if segments.is_empty() {
        return "project".into();
    }
    segments.join("-").chars().take(MAX_NAME_CHARS).collect::<String>().into()
}

/// Returns `main` or `master` if that branch exists, and otherwise the current branch.
fn detect_base_branch(git: &Git) -> Option<String> {
    let has_branch = |branch: &&str| matches!(git.resolve_commit(&format!("refs/heads/{branch}")), Ok(Some(_)));
    match ["main", "master"].into_iter().find(has_branch) {
        Some(branch) => Some(branch.into()),
        None => git.get_current_branch().ok().flatten(),
    }
}

/// A setting whose value is not an object. The name of a nested setting is its dotted path.
#[derive(PartialEq)]
struct Setting {
    name: String,
    value: Value,
}

fn to_json_object(value: &impl Serialize) -> Map<String, Value> {
    match json!(value) {
        Value::Object(object) => object,
        _ => Map::new(),
    }
}

fn list_settings(project: &project::Project) -> Vec<Setting> {
    let mut settings = to_json_object(&project.settings);
    settings.insert("baseBranch".into(), json!(project.base_branch));
    settings.insert("repoPath".into(), json!(project.repo_path));
    settings.into_iter().flat_map(|(name, value)| flatten_setting(name, value)).collect()
}

fn flatten_setting(name: String, value: Value) -> Vec<Setting> {
    match value {
        Value::Object(members) => {
            members.into_iter().flat_map(|(key, member)| flatten_setting(format!("{name}.{key}"), member)).collect()
        }
        value => vec![Setting { name, value }],
    }
}

/// Builds the request for `project set`. `argument` is `NAME` or `NAME=VALUE`, and `values` are the further arguments.
fn build_set_request(project: &project::Project, argument: &str, mut values: Vec<String>) -> Result<SetProject> {
    let requested_name = match argument.split_once('=') {
        Some((name, value)) => {
            values.insert(0, value.into());
            name
        }
        None => argument,
    };
    let current = list_settings(project)
        .into_iter()
        .find(|setting| normalize_setting_name(&setting.name) == normalize_setting_name(requested_name))
        .unwrap_or_else(|| Setting { name: requested_name.into(), value: Value::Null });
    let value = parse_setting_value(&current, &values)?;

    let mut request = SetProject::default();
    match current.name.as_str() {
        "baseBranch" => request.base_branch = value.as_str().map(String::from),
        "repoPath" => request.repo_path = value.as_str().map(resolve_repository_path),
        name => insert_at_dotted_path(&mut request.settings, name, value),
    }
    Ok(request)
}

/// Removes case and separators from `name`, so that `base-branch` and `base_branch` match `baseBranch`.
fn normalize_setting_name(name: &str) -> String {
    name.replace(['-', '_'], "").to_lowercase()
}

/// Parses `values` for the setting `current`. The type of its current value decides whether a single argument is a
/// list item, a string or JSON.
fn parse_setting_value(current: &Setting, values: &[String]) -> Result<Value> {
    match values {
        [] => Err(build_usage_error(format!("missing value for the setting {}", current.name))),
        [text] if text == "null" => Ok(Value::Null),
        [text] if current.value.is_string() => Ok(json!(text)),
        [text] => {
            let value = parse_json_or_string(text);
            let is_list_item = current.value.is_array() && !value.is_array();
            Ok(if is_list_item { json!([value]) } else { value })
        }
        texts => Ok(texts.iter().map(|text| parse_json_or_string(text)).collect()),
    }
}

/// Returns the checkout root for a `path` that exists on this machine, and any other `path` unchanged.
fn resolve_repository_path(path: &str) -> String {
    find_checkout_root(Path::new(path)).map_or_else(|_| path.into(), |root| root.display().to_string())
}

fn format_project_row(project: &project::Project) -> [String; 3] {
    [project.name.to_string(), project.base_branch.to_string(), project.repo_path.clone().unwrap_or_default()]
}

fn format_settings_table(project: &project::Project) -> String {
    let rows = list_settings(project).into_iter().map(|setting| [setting.name, setting.value.to_string()]);
    format_table(["SETTING", "VALUE"], rows)
}

/// Describes the detected settings that determine what the gate runs, so that the user can confirm them.
pub fn describe_gate(project: &project::Project) -> String {
    if project.repo_path.is_none() {
        return "\nThis directory is not a git repository, so nothing can land yet. \
                After `git init`: teamplane project set repoPath .\n"
            .into();
    }
    let check_commands = format_list(project.settings.gate.checks.iter().map(|check| &check.command));
    let mut text = String::from("\nFrom the repository (change with `teamplane project set`):\n");
    for Setting { name, value } in list_settings(project) {
        let is_unset = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        if DETECTED_SETTINGS.contains(&name.as_str()) && !is_unset {
            let displayed_value: &dyn Display = if name == "checks" { &check_commands } else { &value };
            text += &format!("  {name} = {displayed_value}\n");
        }
    }
    if !check_commands.is_empty() {
        text += "`teamplane doctor --checks` tries them.\n";
    }
    text
}

fn describe_changed_settings(before: &project::Project, after: &project::Project) -> String {
    let old_settings = list_settings(before);
    let lines: String = list_settings(after)
        .into_iter()
        .filter(|setting| !old_settings.contains(setting))
        .map(|Setting { name, value }| format!("{name} = {value}\n"))
        .collect();
    if lines.is_empty() { "It had that value already.".into() } else { lines }
}
