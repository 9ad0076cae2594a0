//! Renders the brief: the prompt that describes a task to its agent.

use teamplane_model::gate::TaskContext;
use teamplane_model::plan::{Node, truncate_chars};

/// A brief may be passed as one command-line argument, which Linux limits to 128 KiB.
const MAX_SECTION_CHARS: usize = 6000;

/// Renders the brief for `task`. `previous_failure` is the reason why the previous attempt did not land.
pub fn render_brief(
    task: &Node,
    context: &TaskContext,
    context_pack: Option<&str>,
    previous_failure: Option<&str>,
) -> String {
    let format_list = |items: &[String]| items.iter().map(|item| format!("- {item}\n")).collect::<String>();
    let instructions = format!(
        "The task is claimed for you, and this directory is its own checkout, on the branch {}.\n\
         You may change only: {}\n\
         Do this task alone, commit it, and stop. Teamplane then checks it and lands it on {}.",
        context.branch, context.paths, context.base_branch
    );
    let sections = [
        ("Your last attempt did not land", previous_failure.unwrap_or_default().into()),
        ("Notes", task.note.clone().unwrap_or_default()),
        ("It is done when", format_list(&task.acceptance)),
        ("These commands must pass", format_list(&task.verify)),
        ("How to work", instructions),
        ("What the team knows", context_pack.unwrap_or_default().into()),
    ];
    let non_empty_sections = sections.iter().filter(|(_, text): &&(_, String)| !text.trim().is_empty());
    let body: String = non_empty_sections
        .map(|(heading, text)| format!("\n## {heading}\n{}\n", truncate_chars(text.trim_end(), MAX_SECTION_CHARS)))
        .collect();
    format!("# Task {}: {}\n{body}", task.id, task.title)
}
