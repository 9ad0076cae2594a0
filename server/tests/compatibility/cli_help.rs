//! The help of every command, reduced to its usage line, subcommands, arguments and their annotations.

use crate::support::{TestEnvironment, run_expect_success};

/// Clap indents a description by at least this much when it puts it below its entry.
const DESCRIPTION_INDENT: &str = "          ";
const ANNOTATION_PREFIXES: [&str; 4] = ["default:", "possible values:", "env:", "alias"];

#[derive(Default)]
struct HelpStructure {
    lines: Vec<String>,
    subcommands: Vec<String>,
}

/// Returns the bracketed annotations in `description`, such as ` [default: 1]`.
fn extract_annotations(description: &str) -> String {
    let bracketed = description.split('[').skip(1).filter_map(|rest| Some(rest.split_once(']')?.0));
    bracketed
        .filter(|text| ANNOTATION_PREFIXES.iter().any(|prefix| text.starts_with(prefix)))
        .map(|annotation| format!(" [{annotation}]"))
        .collect()
}

fn parse_help(help: &str) -> HelpStructure {
    let mut structure = HelpStructure::default();
    let from_usage = help.split_once("Usage:").unwrap().1;
    let (usage, sections) = from_usage.split_once("\n\n").unwrap();
    structure.lines.extend(usage.lines().map(|line| format!("usage {}", line.trim())));

    let mut heading = "";
    for line in sections.lines().filter(|line| !line.trim().is_empty()) {
        if !line.starts_with(' ') {
            heading = line.trim_end_matches(':');
        } else if line.starts_with(DESCRIPTION_INDENT) {
            structure.lines.last_mut().unwrap().push_str(&extract_annotations(line));
        } else {
            let entry = line.trim();
            let (name, description) = entry.split_once("  ").unwrap_or((entry, ""));
            let kind = heading.trim_end_matches('s').to_lowercase();
            structure.lines.push(format!("{kind} {name}{}", extract_annotations(description)));
            if heading == "Commands" && name != "help" {
                structure.subcommands.push(name.into());
            }
        }
    }
    structure
}

/// Formats the help of `teamplane COMMAND_PATH` and, recursively, of its subcommands.
fn format_help_tree(environment: &TestEnvironment, command_path: &str) -> String {
    let help = run_expect_success(&mut environment.build_command(&format!("{command_path} -h")));
    let structure = parse_help(&help);
    let mut text: String = structure.lines.iter().map(|line| format!("teamplane{command_path}: {line}\n")).collect();
    for subcommand in structure.subcommands {
        text += "\n";
        text += &format_help_tree(environment, &format!("{command_path} {subcommand}"));
    }
    text
}

#[test]
fn help_structure_matches_snapshot() {
    insta::assert_snapshot!("commands", format_help_tree(&TestEnvironment::new(), ""));
}
