//! Arguments that several commands share.
//!
//! The `Args` structs have plain comments, because a doc comment would replace the help of a command that flattens one.

use std::path::PathBuf;
use std::sync::LazyLock;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::{Map, Value};
use teamplane_client::home::read_variable;
use teamplane_client::workspace::Workspace;
use teamplane_model::guard::Host;
use teamplane_model::plan::OWN_TASK;
use teamplane_model::time::parse_seconds;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_runner::agent::launcher::Allowances;

use super::context::Context;
use super::exit::build_usage_error;

// The record that a command acts on, given by position or as `--id`.
#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    #[arg(value_name = "ID")]
    positional: Option<String>,
    /// The same as the positional argument
    #[arg(long, alias = "name")]
    id: Option<String>,
}

impl Target {
    /// Returns the argument as an id newtype, or as a `String` for a reference that the server resolves.
    pub fn into_id<I: From<String>>(self) -> I {
        self.positional.or(self.id).unwrap_or_default().into()
    }
}

// A task, which defaults to the task of the current worktree.
#[derive(Args)]
pub struct WorktreeTask {
    /// By default the task of this worktree
    #[arg(value_name = "TASK")]
    positional: Option<String>,
    /// The same as the positional argument
    #[arg(long, conflicts_with = "positional")]
    task: Option<String>,
}

impl WorktreeTask {
    /// Returns the task reference from the arguments, else from the current worktree, else from `TEAMPLANE_TASK`.
    pub fn resolve_reference(self, context: &Context) -> Result<String> {
        let worktree_task =
            context.find_workspace()?.and_then(Workspace::get_task_context).map(|task| task.task_id.to_string());
        let reference = self.positional.or(self.task).or(worktree_task).or_else(|| read_variable("TEAMPLANE_TASK"));
        reference.ok_or_else(|| {
            build_usage_error("missing argument TASK: the current directory is not a task's worktree")
                .with_hint("`teamplane task list` shows the tasks")
        })
    }
}

// A task, which defaults to the task that the caller has claimed.
#[derive(Args)]
pub struct ClaimedTask {
    /// By default the task that you hold
    #[arg(value_name = "TASK", default_value = OWN_TASK, hide_default_value = true)]
    pub id: String,
    /// Which of your workers this is
    #[arg(long, env = "TEAMPLANE_WORKER", value_name = "NAME")]
    pub worker: Option<String>,
}

// An action on a resource, with the fields that policy conditions read.
#[derive(Args)]
pub struct ActionFlags {
    /// Such as fs.write or git.push
    #[arg(long)]
    pub action: String,
    /// Such as file:src/auth.ts or branch:main
    #[arg(long)]
    pub resource: String,
    /// Fields for policy conditions, as a JSON object
    #[arg(long, value_name = "JSON")]
    fields: Option<String>,
    /// One field, such as request.force=true. Repeat it for more
    #[arg(long, value_name = "NAME=VALUE")]
    field: Vec<String>,
}

impl ActionFlags {
    /// Parses the object in `--fields`, and applies each `--field` to it.
    pub fn parse_fields(&self) -> Result<Map<String, Value>> {
        let mut fields = match &self.fields {
            Some(text) => serde_json::from_str(text)
                .map_err(|cause| Error::invalid(ErrorCode::InvalidJson, format!("invalid --fields: {cause}")))?,
            None => Map::new(),
        };
        for assignment in &self.field {
            let Some((name, value)) = assignment.split_once('=') else {
                return Err(build_usage_error(format!("invalid --field {assignment:?}: expected NAME=VALUE")));
            };
            insert_at_dotted_path(&mut fields, name, parse_json_or_string(value));
        }
        Ok(fields)
    }
}

// The clap form of `Allowances`.
#[derive(Args)]
pub struct AllowanceFlags {
    /// Let the command read this file or directory. Repeat it for more
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the command write this file or directory
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Pass this environment variable to the command
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
}

impl From<AllowanceFlags> for Allowances {
    fn from(AllowanceFlags { read, write, env }: AllowanceFlags) -> Self {
        Self { read, write, env }
    }
}

#[derive(Args)]
pub struct DatabaseFlag {
    /// A PostgreSQL URL, instead of the team's SQLite file. `init` and `restore` store it
    #[arg(long, value_name = "URL", env = "TEAMPLANE_DATABASE_URL", hide_env_values = true)]
    database: Option<String>,
}

impl DatabaseFlag {
    /// Returns the URL. An empty value counts as absent.
    pub fn get_url(&self) -> Option<&str> {
        self.database.as_deref().filter(|url| !url.is_empty())
    }
}

/// Builds the parser for a host's name, which also lists the valid names in the help.
pub fn build_host_parser() -> impl TypedValueParser<Value = Host> {
    static NAMES: LazyLock<[String; 7]> = LazyLock::new(|| Host::ALL.map(|host| host.to_string()));
    PossibleValuesParser::new(NAMES.iter().map(String::as_str)).try_map(|name| name.parse())
}

/// Parses an optional `duration` such as `15m` into seconds.
pub fn parse_optional_seconds(duration: Option<&str>) -> Result<Option<u64>> {
    duration.map(parse_seconds).transpose()
}

/// Returns `None` for a repeatable flag that was not given, so that the server applies its default.
pub fn to_optional_list(values: Vec<String>) -> Option<Vec<String>> {
    if values.is_empty() { None } else { Some(values) }
}

/// Parses `text` as JSON, and falls back to a JSON string if it is not valid.
pub fn parse_json_or_string(text: &str) -> Value {
    text.parse().unwrap_or_else(|_| text.into())
}

/// Inserts `value` at a `path` such as `a.b.c`, creating missing objects. If a segment exists and is not an object,
/// the remaining path is used as a literal key.
pub fn insert_at_dotted_path(object: &mut Map<String, Value>, path: &str, value: Value) {
    if let Some((key, remaining_path)) = path.split_once('.')
        && let Value::Object(child) = object.entry(key).or_insert_with(|| Map::new().into())
    {
        insert_at_dotted_path(child, remaining_path, value);
    } else {
        object.insert(path.into(), value);
    }
}
