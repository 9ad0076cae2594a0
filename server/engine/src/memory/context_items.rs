//! Renders notes, tasks and pages as the items of a context pack.

use teamplane_model::RepoPath;
use teamplane_model::memory::{Author, Note, Page, SAVE_NOTES_INSTRUCTION, UPDATE_STATE_INSTRUCTION};
use teamplane_model::plan::Node;

use super::markdown::{MarkdownPage, parse_todo};
use super::pack::{self, format_block_quote, split_passages, to_single_line};

const MAX_FILES_PER_NOTE: usize = 3;
const WRITE_BACK_INSTRUCTION: &str = "Write back only on a real change, briefly and in one call. Never write a secret.";

pub fn render_write_back_protocol(agent: &str) -> Vec<String> {
    let role_instruction = match agent {
        "main" => "You own the stage, the assignment of work and the summary.",
        "coder" => {
            "Report when you finish, are blocked or find new work: the result and the next step, as a handoff note."
        }
        "writer" => "Report after a document or a requirement has changed.",
        "qa" => "Report verdicts and risks.",
        _ => "Report results only. Before you finish a task, leave a handoff note for those that follow it.",
    };
    [role_instruction, WRITE_BACK_INSTRUCTION, SAVE_NOTES_INSTRUCTION, UPDATE_STATE_INSTRUCTION]
        .map(String::from)
        .into()
}

fn format_author(author: &Author) -> String {
    format!("{}{}", to_single_line(&author.name), if author.agent { " (agent)" } else { "" })
}

fn format_last_writer(page: &Page) -> String {
    format!("last written by {}", format_author(&page.author))
}

pub fn render_note(note: &Note) -> String {
    let mut attributes = vec![format_author(&note.author), note.id.to_string()];
    if let Some(person) = &note.accepted_by {
        attributes.push(format!("accepted by {}", to_single_line(person)));
    }
    if note.proposed {
        attributes.push("proposed, not a rule".into());
    }
    if note.possibly_stale {
        attributes.push("possibly stale".into());
    }
    let files: Vec<&str> = note.provenance.files.iter().map(RepoPath::as_str).take(MAX_FILES_PER_NOTE).collect();
    let file_list = if files.is_empty() { String::new() } else { format!(" ({})", files.join(", ")) };
    let body = format_block_quote(&format!("{}{file_list}: {}", note.topic, note.text));
    format!("{} by {}\n{body}", note.kind, attributes.join(", "))
}

pub fn render_task(task: &Node) -> Vec<String> {
    let scope = if task.scope.is_empty() { "the whole repository".into() } else { task.scope.to_string() };
    let header = [to_single_line(&format!("{}: {}", task.id, task.title)), format!("Scope: {scope}")];
    let acceptance = task.acceptance.iter().map(|line| format!("Accept when: {}", to_single_line(line)));
    let checks = task.verify.iter().map(|command| format!("Check: {}", to_single_line(command)));
    let note = split_passages(task.note.as_deref().unwrap_or_default()).map(|passage| format_block_quote(&passage));
    header.into_iter().chain(acceptance).chain(checks).chain(note).collect()
}

pub fn render_predecessor(task: &Node) -> String {
    let mut lines = vec![format!("{} {}", task.id, task.title)];
    lines.extend_from_slice(&task.evidence);
    format!("finished before this task\n{}", format_block_quote(&lines.join("\n")))
}

/// Renders a page of instructions that a person wrote, unquoted. Its headings are nested below the pack's headings.
pub fn render_instructions(page: Option<Page>) -> Vec<String> {
    let nest_heading = |passage: String| if passage.starts_with('#') { format!("##{passage}") } else { passage };
    page.iter().flat_map(|page| split_passages(&page.text)).map(nest_heading).collect()
}

/// Quotes each of `lines`. The first item includes `attribution`, so that truncation cannot separate the two.
fn quote_with_attribution(attribution: &str, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut items: Vec<String> = lines.into_iter().map(|line| format_block_quote(&line)).collect();
    if let Some(first_item) = items.first_mut() {
        *first_item = format!("{attribution}\n{first_item}");
    }
    items
}

pub fn render_project_state(page: Option<Page>, active_tasks: Vec<String>) -> Vec<String> {
    let Some(page) = page else { return quote_with_attribution("active tasks, from the plan", active_tasks) };
    let mut state = MarkdownPage::new(&page.text);
    state.add_active_tasks(&active_tasks);
    quote_with_attribution(&format_last_writer(&page), split_passages(&state.to_text()))
}

/// Renders open items first, then other lines, then completed items.
pub fn render_todos(page: Option<Page>) -> Vec<String> {
    let Some(page) = page else { return Vec::new() };
    let mut lines: Vec<String> = pack::split_lines(&page.text).filter(|line| !line.starts_with("# ")).collect();
    lines.sort_by_key(|line| match parse_todo(line) {
        Some(item) if !item.done => 0,
        None => 1,
        Some(_) => 2,
    });
    quote_with_attribution(&format_last_writer(&page), lines)
}

pub fn render_profile(page: Option<Page>) -> Vec<String> {
    let Some(page) = page else { return Vec::new() };
    quote_with_attribution(&format_last_writer(&page), split_passages(&page.text))
}

/// Renders a draft with its name, truncated to `max_chars` UTF-16 code units.
pub fn render_draft(page: &Page, max_chars: usize) -> String {
    let mut char_count = 0;
    let (included, omitted): (Vec<_>, Vec<_>) = split_passages(&page.text).partition(|passage| {
        char_count += passage.encode_utf16().count() + 1;
        char_count <= max_chars
    });
    let truncation_notice =
        if omitted.is_empty() { String::new() } else { format!(", without its last {} lines", omitted.len()) };
    let body = format_block_quote(&format!("{}:\n{}", page.name, included.join("\n")));
    format!("{}{truncation_notice}\n{body}", format_last_writer(page))
}
