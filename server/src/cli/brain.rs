//! `brain`: shows and edits brain pages, and imports and exports them as a TeamBrain directory.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde_json::json;
use teamplane_client::text_file::read_text;
use teamplane_model::error::IoContext;
use teamplane_model::memory::{
    self, BrainAction, BrainFile, BrainUpdate, ExportBrain, GetBrain, ImportBrain, MAX_PAGE_BYTES, Page, Part,
    ProjectState, PutPage, Todo, UpdateBrain,
};
use teamplane_model::words::format_count;
use teamplane_model::{Error, ErrorCode, Operation, RepoPath, Result};
use teamplane_os::files::write_private_file;

use super::arguments::to_optional_list;
use super::context::Context;
use crate::hints::add_command_hint;
use crate::output::{Outcome, format_relative_time};

const BYTE_ORDER_MARK: char = '\u{feff}';
const MAX_IMPORT_BYTES: usize = ImportBrain::SPEC.max_body_bytes;
/// A TeamBrain team directory contains at least one of these.
const TEAM_SUBDIRECTORIES: [&str; 3] = ["config", "memory_global", "projects"];

#[derive(Args)]
pub struct Brain {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Print the pages that you may read (the default)
    Show {
        /// charter, rules, state, todo, profile, anchor, draft or other
        part: Option<Part>,
    },
    /// Replace one page. An empty text removes it
    #[command(group = clap::ArgGroup::new("source").required(true))]
    Set {
        /// charter, rules, state, todo, profile, anchor or draft
        part: Part,
        /// The agent for a profile, or the file name for a draft
        #[arg(long)]
        name: Option<String>,
        #[arg(long, group = "source", allow_hyphen_values = true)]
        text: Option<String>,
        /// Read the text from a file, or with - from standard input
        #[arg(long, value_name = "FILE", group = "source")]
        from: Option<PathBuf>,
        /// Fail if the page is no longer at this version
        #[arg(long, value_name = "VERSION")]
        if_version: Option<u64>,
    },
    /// Set the project's stage and summary. Omitted fields are unchanged
    State {
        #[arg(long)]
        stage: Option<String>,
        #[arg(long)]
        summary: Option<String>,
        /// Work that is not in the plan. Repeat it for several; the list replaces the old one
        #[arg(long, value_name = "TEXT")]
        active: Vec<String>,
        /// Clear all three fields first
        #[arg(long)]
        clear: bool,
    },
    /// Add a to-do, or complete, reopen or remove it
    Todo {
        text: String,
        #[arg(long, group = "change")]
        done: bool,
        #[arg(long, group = "change")]
        reopen: bool,
        #[arg(long, group = "change")]
        remove: bool,
    },
    /// Add, change or remove a team-wide rule (the team's owner)
    Rule {
        id: String,
        #[arg(required_unless_present = "remove")]
        text: Option<String>,
        #[arg(long, conflicts_with = "text")]
        remove: bool,
    },
    /// Read a TeamBrain team directory, atomically (owners)
    Import {
        /// The directory that contains config/, memory_global/ and projects/
        path: PathBuf,
        /// Which of its projects/ to read, if it has several
        #[arg(long, value_name = "NAME")]
        folder: Option<String>,
        /// Replace pages whose text differs
        #[arg(long)]
        overwrite: bool,
    },
    /// Write the pages that you may read as a TeamBrain team directory
    Export {
        path: PathBuf,
        /// The name under projects/; by default the project's
        #[arg(long, value_name = "NAME")]
        folder: Option<String>,
        /// Replace files whose text differs
        #[arg(long)]
        overwrite: bool,
    },
}

impl Brain {
    pub fn run(self, context: &Context) -> Outcome {
        let defaults = UpdateBrain::default();
        match self.command.unwrap_or(Command::Show { part: None }) {
            Command::Show { part } => context.print_result(&context.call_operation(GetBrain { part })?, format_brain),
            Command::Set { part, name, text, from, if_version } => {
                let text = match from {
                    Some(file) => read_text(&file)?,
                    None => text.unwrap_or_default(),
                };
                let page = context
                    .call_operation(PutPage { part, name, text, version: if_version })
                    .map_err(add_proposal_hint)?;
                let action = if page.text.is_empty() { "Removed" } else { "Saved" };
                context.print_result(&page, |_| format!("{action} the {part} page"))
            }
            Command::State { stage, summary, active, clear } => {
                let active_tasks = if clear { Some(active) } else { to_optional_list(active) };
                update_brain(context, UpdateBrain { stage, summary, active_tasks, clear: Some(clear), ..defaults })
            }
            Command::Todo { text, done, reopen, remove } => {
                let action = if remove { BrainAction::RemoveTodo } else { BrainAction::UpsertTodo };
                let done = if done || reopen { Some(done) } else { None };
                update_brain(context, UpdateBrain { action, text: Some(text), done, ..defaults })
            }
            Command::Rule { id, text, remove } => {
                let action = if remove { BrainAction::RemoveRule } else { BrainAction::UpsertRule };
                update_brain(context, UpdateBrain { action, rule_id: Some(id), text, ..defaults })
            }
            Command::Import { path, folder, overwrite } => import_brain(context, &path, folder, overwrite),
            Command::Export { path, folder, overwrite } => export_brain(context, &path, folder, overwrite),
        }
    }
}

fn add_proposal_hint(error: Error) -> Error {
    add_command_hint(error, "memory put --kind convention --visibility global")
}

fn update_brain(context: &Context, request: UpdateBrain) -> Outcome {
    context.print_result(&context.call_operation(request).map_err(add_proposal_hint)?, format_update)
}

fn format_brain(brain: &memory::Brain) -> String {
    let mut text: String = brain.pages.iter().map(format_page).collect();
    if !brain.active_tasks.is_empty() {
        text += &format!("== active tasks\n{}", brain.active_tasks.join("\n"));
    }
    if text.is_empty() { "There is no page yet. `teamplane brain set` writes one.".into() } else { text }
}

fn format_page(page: &Page) -> String {
    let title = format!("{} {}", page.part, page.name);
    let revision =
        format!("version {}, by {}, {}", page.version, page.author.name, format_relative_time(page.updated_at));
    let body = page.text.trim_start_matches(BYTE_ORDER_MARK).trim_end();
    format!("== {} ({revision})\n{body}\n\n", title.trim())
}

fn format_update(update: &BrainUpdate) -> String {
    if let Some(ProjectState { stage, active_tasks, summary }) = &update.snapshot {
        format!("Stage: {stage}\nActive: {}\nSummary: {summary}", active_tasks.join("; "))
    } else if let Some(todos) = &update.items {
        todos.iter().map(format_todo).collect()
    } else {
        "Updated".into()
    }
}

fn format_todo(todo: &Todo) -> String {
    let marker = if todo.done { 'x' } else { ' ' };
    format!("[{marker}] {}\n", todo.text)
}

/// Imports the team directory at `root`. `project_directory` selects a subdirectory of its `projects/`.
fn import_brain(context: &Context, root: &Path, project_directory: Option<String>, overwrite: bool) -> Outcome {
    if root.is_dir() && !TEAM_SUBDIRECTORIES.iter().any(|name| root.join(name).is_dir()) {
        let message = format!("{} has no config/, memory_global/ or projects/", root.display());
        return Err(
            Error::invalid(ErrorCode::NotABrain, message).with_hint("pass the team's directory, <brainRoot>/<teamId>")
        );
    }
    let DirectoryContents { files, warnings } = read_team_directory(root)?;
    let mut report = context.call_operation(ImportBrain { files, folder: project_directory, overwrite })?;
    report.notes.extend(warnings);
    context.print_result(&report, |report| {
        let imported_files = format_count(report.imported, "file");
        format!("Imported {imported_files}; {} already here.\n{}", report.unchanged, report.notes.join("\n"))
    })
}

#[derive(Default)]
struct DirectoryContents {
    /// The text files, sorted by path.
    files: Vec<BrainFile>,
    /// One message for each entry that is not a text file.
    warnings: Vec<String>,
}

/// Reads the text files under `root` recursively, except control and lock files. Symbolic links are not followed.
fn read_team_directory(root: &Path) -> Result<DirectoryContents> {
    let mut contents = DirectoryContents::default();
    let mut pending_directories = vec![root.to_owned()];
    let mut total_bytes = 0;
    while let Some(directory) = pending_directories.pop() {
        let describe_action = || format!("read {}", directory.display());
        for entry in fs::read_dir(&directory).io_context(describe_action)? {
            let entry = entry.io_context(describe_action)?;
            let entry_path = entry.path();
            let metadata = entry.metadata().io_context(describe_action)?;
            let relative_path = entry_path.trim_prefix(root).to_string_lossy().into_owned();
            if relative_path.parse::<RepoPath>()?.is_control() || relative_path.ends_with(".lock") {
                continue;
            }
            if metadata.is_dir() {
                pending_directories.push(entry_path);
                continue;
            }
            let Some(text) = read_if_text_file(&entry_path, &metadata)? else {
                contents.warnings.push(format!("{relative_path} was not read: it is not a text file saved as UTF-8"));
                continue;
            };
            if text.len() > MAX_PAGE_BYTES || total_bytes > MAX_IMPORT_BYTES {
                return Err(build_size_limit_error(&relative_path));
            }
            total_bytes += text.len();
            contents.files.push(BrainFile { path: relative_path, text });
        }
    }
    contents.files.sort_by(|left, right| left.path.cmp(&right.path));
    contents.warnings.sort();
    Ok(contents)
}

/// Returns the content of `path` if it is a regular UTF-8 file of at most `MAX_IMPORT_BYTES`, without NUL characters.
fn read_if_text_file(path: &Path, metadata: &Metadata) -> Result<Option<String>> {
    if !metadata.is_file() || metadata.len() > MAX_IMPORT_BYTES as u64 {
        return Ok(None);
    }
    let bytes = fs::read(path).io_context(|| format!("read {}", path.display()))?;
    Ok(String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')))
}

fn build_size_limit_error(path: &str) -> Error {
    let max_mib = MAX_IMPORT_BYTES >> 20;
    let message = format!("{path} exceeds a size limit: {MAX_PAGE_BYTES} bytes per file, {max_mib} MiB in total");
    Error::invalid(ErrorCode::MemoryTooLarge, message).with_hint("split the file, or move it out of the directory")
}

/// Writes the pages under `root`. Unless `overwrite` is set, it writes nothing if any existing file differs.
fn export_brain(context: &Context, root: &Path, project_directory: Option<String>, overwrite: bool) -> Outcome {
    let files = context.call_operation(ExportBrain { folder: project_directory })?.files;
    let mut output_paths = Vec::new();
    for file in &files {
        let output_path = root.join(file.path.parse::<RepoPath>()?.as_str());
        if !overwrite && fs::read(&output_path).is_ok_and(|existing| existing != file.text.as_bytes()) {
            let message = format!("{} has different content, so nothing was written", output_path.display());
            return Err(Error::invalid(ErrorCode::FileDiffers, message)
                .with_hint("export to an empty directory, or pass --overwrite"));
        }
        output_paths.push(output_path);
    }
    for (file, output_path) in files.iter().zip(&output_paths) {
        write_private_file(output_path, &file.text)?;
    }
    context.print_result(&json!({ "files": output_paths }), |_| {
        format!("Wrote {} to {}", format_count(output_paths.len(), "file"), root.display())
    })
}
