//! Generates `docs/cli.md` and `docs/api.md` from the program's own definitions. The test compares them with the files,
//! or rewrites the files if `TEAMPLANE_UPDATE_DOCS` is set.

use clap::{Arg, Command, CommandFactory};
use serde::Deserialize;
use serde_json::{Map, Value};
use teamplane_engine::registry;
use teamplane_model::operation::Access;

use super::Cli;
use crate::http::openapi::build_input_schema;

const GENERATED_MARKER: &str = "<!-- What follows is generated. -->\n";
const GLOBAL_ARGUMENT_IDS: [&str; 4] = ["help", "json", "project", "approval"];
const MAX_HEADING_LEVEL: usize = 3;

/// The parts of an operation's JSON Schema that the route table shows.
#[derive(Deserialize)]
struct InputSchema {
    description: String,
    #[serde(default)]
    properties: Map<String, Value>,
    #[serde(default)]
    required: Vec<String>,
}

fn escape_table_cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|").replace('<', "&lt;")
}

fn render_argument_row(argument: &Arg) -> String {
    let mut syntax = Vec::new();
    let mut description = Vec::new();
    if let Some(long_name) = argument.get_long() {
        syntax.push(format!("--{long_name}"));
    }
    if argument.is_required_set() {
        description.push("Required".to_owned());
    }
    if let Some(help) = argument.get_help() {
        description.push(help.to_string());
    }
    if argument.get_action().takes_values() {
        if let Some(value_name) = argument.get_value_names().and_then(<[_]>::first) {
            syntax.push(value_name.to_string());
        }
        if let Some(default) = argument.get_default_values().first() {
            description.push(format!("Default: `{}`", default.display()));
        }
    }
    format!("| `{}` | {} |\n", syntax.join(" "), escape_table_cell(&description.join(". ")))
}

fn is_documented_argument(argument: &&Arg) -> bool {
    !argument.is_hide_set() && !GLOBAL_ARGUMENT_IDS.contains(&argument.get_id().as_str())
}

/// Appends a section to `page` for each visible subcommand of `parent`, recursively.
fn append_subcommand_sections(parent: &Command, parent_path: &str, page: &mut String) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set() && command.get_name() != "help") {
        let path = format!("{parent_path} {}", command.get_name());
        let heading_prefix = "#".repeat(path.split(' ').count().min(MAX_HEADING_LEVEL));
        let about = command.get_about().unwrap_or_else(|| panic!("{path} has no help"));
        *page += &format!("\n{heading_prefix} `{path}`\n\n{}.\n", escape_table_cell(&about.to_string()));
        let rows: String = command.get_arguments().filter(is_documented_argument).map(render_argument_row).collect();
        if !rows.is_empty() {
            *page += &format!("\n| Argument | |\n|---|---|\n{rows}");
        }
        append_subcommand_sections(command, &path, page);
    }
}

fn render_command_reference() -> String {
    let mut root = Cli::command();
    root.build();
    let mut page = String::new();
    append_subcommand_sections(&root, "teamplane", &mut page);
    page
}

fn describe_access(access: Access) -> &'static str {
    match access {
        Access::Public => "anybody",
        Access::SignedIn => "any token",
        Access::Member => "member",
        Access::Lead => "owner, maintainer",
        Access::Owner => "owner",
        Access::TeamOwner => "team's owner",
    }
}

fn render_route_row(handler: &registry::OperationHandler) -> String {
    let spec = handler.spec;
    let schema: InputSchema = serde_json::from_value(build_input_schema(handler)).unwrap();
    let fields: Vec<String> = schema
        .properties
        .keys()
        .filter(|name| !spec.iter_path_fields().any(|field| field == *name))
        .map(|name| if schema.required.contains(name) { format!("**{name}**") } else { name.clone() })
        .collect();
    let method = spec.method.to_string().to_uppercase();
    let description = escape_table_cell(&schema.description);
    let access = describe_access(spec.access);
    let task_token_suffix = if spec.task_tokens { ", task token" } else { "" };
    format!("| `{method} {}` | {description} | {} | {access}{task_token_suffix} |\n", spec.path, fields.join(", "))
}

fn render_route_reference() -> String {
    let mut handlers: Vec<_> = registry::list_operations().collect();
    handlers.sort_by_key(|handler| (handler.spec.path, handler.spec.method));
    let rows: String = handlers.into_iter().map(render_route_row).collect();
    format!("\n| Route | What it does | Input (**required**) | Who, before policy |\n|---|---|---|---|\n{rows}")
}

#[test]
fn reference_pages_match_generated_text() {
    for (name, generated) in [("cli", render_command_reference()), ("api", render_route_reference())] {
        let path = format!("{}/../docs/{name}.md", env!("CARGO_MANIFEST_DIR"));
        let actual = std::fs::read_to_string(&path).unwrap();
        let (introduction, _) = actual.split_once(GENERATED_MARKER).unwrap();
        let expected = format!("{introduction}{GENERATED_MARKER}{generated}");
        if std::env::var_os("TEAMPLANE_UPDATE_DOCS").is_some() {
            std::fs::write(&path, expected).unwrap();
        } else {
            assert!(actual == expected, "docs/{name}.md is out of date: run this test with TEAMPLANE_UPDATE_DOCS=1");
        }
    }
}
