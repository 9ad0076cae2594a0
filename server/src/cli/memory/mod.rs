//! `memory`: saves, searches and maintains notes.

mod format;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use teamplane_client::text_file::read_text;
use teamplane_model::id::{ConsolidationId, NoteId, TaskId};
use teamplane_model::memory::*;
use teamplane_model::{RepoPath, Result};

use self::format::{format_conflicts, format_consolidation, format_note, format_proposals, format_search_results};
use super::arguments::Target;
use super::context::Context;
use crate::output::{self, Outcome};

const EXPORT_PAGE_SIZE: u32 = 1000;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Memory {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    search: SearchFlags,
}

#[derive(Args)]
struct SearchFlags {
    /// Search terms; without any, the newest notes come first
    #[arg(long, short, allow_hyphen_values = true)]
    query: Option<String>,
    #[arg(long)]
    kind: Option<NoteKind>,
    /// Only this namespace and those below it
    #[arg(long)]
    namespace: Option<String>,
    /// From 1 to 100; 20 by default
    #[arg(long)]
    limit: Option<u32>,
    /// How many results to skip
    #[arg(long)]
    offset: Option<u32>,
}

#[derive(Args)]
struct NoteFlags {
    /// decision (the default), convention, pitfall, spec, handoff, preference or correction
    #[arg(long)]
    kind: Option<String>,
    /// A short name for the subject
    #[arg(long)]
    topic: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// Read the text from a file, or with - from standard input
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    from: Option<PathBuf>,
    /// private, personal, role:ROLE, team or global. By default personal for a preference or correction, else team
    #[arg(long)]
    visibility: Option<String>,
    /// team by default
    #[arg(long)]
    namespace: Option<String>,
    /// A file or directory that it concerns, from the repository's root. Repeat it for several
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<String>,
    /// The task in which it was learned; by default that of your mandate
    #[arg(long)]
    task: Option<TaskId>,
    /// The note that this one replaces
    #[arg(long, value_name = "ID")]
    supersedes: Option<NoteId>,
}

#[derive(Subcommand)]
enum Command {
    /// Save a note
    Put(NoteFlags),
    /// Find notes (the default)
    Search {
        /// The same as --query
        #[arg(conflicts_with = "query")]
        words: Vec<String>,
        #[command(flatten)]
        filter: SearchFlags,
    },
    /// Show one note in full
    Get(Target),
    /// Replace a note by a new one. Omitted fields are unchanged
    Supersede {
        id: NoteId,
        #[command(flatten)]
        flags: NoteFlags,
    },
    /// Erase a note permanently, or reject a proposal
    Forget(Target),
    /// List notes that contradict each other
    Conflicts {
        /// How many conflicts to skip
        #[arg(long)]
        offset: Option<u32>,
    },
    /// Resolve a contradiction
    #[command(group = clap::ArgGroup::new("outcome").required(true))]
    Resolve {
        left: NoteId,
        right: NoteId,
        /// The note that stays and replaces the other
        #[arg(long, value_name = "ID", group = "outcome")]
        keep: Option<NoteId>,
        /// Keep both notes
        #[arg(long, group = "outcome")]
        both: bool,
    },
    /// List proposed rules, and your own notes that you are asked to share
    Proposals,
    /// Accept a proposed rule
    Accept(Target),
    /// Let a personal note become a convention once somebody else agrees too
    Share {
        #[command(flatten)]
        target: Target,
        /// Keep it personal, and do not be asked again
        #[arg(long)]
        decline: bool,
    },
    /// Merge duplicates, and propose what several people or projects recorded (owners)
    Consolidate {
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Undo an earlier run
        #[arg(long, value_name = "ID", conflicts_with = "dry_run")]
        undo: Option<ConsolidationId>,
        /// No effect: a run always starts immediately. The-brain documents this flag
        #[arg(long, hide = true)]
        now: bool,
    },
    /// Print the shared notes as JSON lines, for an external trainer (owners)
    Export {
        /// The only supported format
        #[arg(long, required = true)]
        dataset: bool,
    },
}

impl Memory {
    pub fn run(self, context: &Context) -> Outcome {
        let Some(command) = self.command else { return search_notes(context, self.search) };
        match command {
            Command::Put(flags) => save_note(context, flags, None),
            Command::Search { words, filter } => {
                let query = filter.query.unwrap_or_else(|| words.join(" "));
                search_notes(context, SearchFlags { query: Some(query), ..filter })
            }
            Command::Get(target) => {
                context.print_result(&context.call_operation(GetNote { id: target.into_id() })?, format_note)
            }
            Command::Supersede { id, flags } => {
                let old_note = context.call_operation(GetNote { id })?;
                save_note(context, flags, Some(&old_note))
            }
            Command::Forget(target) => {
                let id: NoteId = target.into_id();
                let response = context.call_operation(ForgetNote { id: id.clone() })?;
                context.print_result(&response, |_| format!("Erased {id}"))
            }
            Command::Conflicts { offset } => {
                let conflicts = context.call_operation(ListConflicts { limit: None, offset })?;
                context.print_json_unless_terminal(&conflicts, format_conflicts)
            }
            Command::Resolve { left, right, keep, .. } => {
                let response = context.call_operation(ResolveConflict { left, right, keep })?;
                context.print_result(&response, |_| "Resolved".into())
            }
            Command::Proposals => context.print_result(&context.call_operation(ListProposals {})?, format_proposals),
            Command::Accept(target) => {
                let note = context.call_operation(AcceptNote { id: target.into_id() })?;
                context.print_result(&note, |note| format!("Accepted {}", note.id))
            }
            Command::Share { target, decline } => {
                let note = context.call_operation(ShareNote { id: target.into_id(), agree: !decline })?;
                let message = if decline {
                    "It stays yours alone"
                } else {
                    "It is proposed to the team once somebody else agrees too"
                };
                context.print_result(&note, |_| message.into())
            }
            Command::Consolidate { undo: Some(id), .. } => {
                let response = context.call_operation(UndoConsolidation { id: id.clone() })?;
                context.print_result(&response, |_| format!("Undid {id}"))
            }
            Command::Consolidate { dry_run, .. } => {
                context.print_result(&context.call_operation(Consolidate { dry_run })?, format_consolidation)
            }
            Command::Export { .. } => export_dataset(context),
        }
    }
}

fn search_notes(context: &Context, flags: SearchFlags) -> Outcome {
    let SearchFlags { query, kind, namespace, limit, offset } = flags;
    let response = context.call_operation(SearchNotes { q: query, kind, namespace, limit, offset })?;
    if let Some(hint) = &response.hint {
        output::print_notice(&format!("hint: {hint}"));
    }
    context.print_result(&response.results, |results| format_search_results(results))
}

/// Saves a note. If it supersedes `old_note`, each field that `flags` omits is copied from there.
fn save_note(context: &Context, flags: NoteFlags, old_note: Option<&Note>) -> Outcome {
    let files: Vec<RepoPath> = flags.paths.iter().map(|path| path.parse()).collect::<Result<_>>()?;
    let text = match &flags.from {
        Some(file) => Some(read_text(file)?),
        None => flags.text,
    };
    let old_provenance = old_note.map(|note| note.provenance.clone()).unwrap_or_default();
    let provenance = Provenance {
        task: flags.task.or(old_provenance.task),
        files: if files.is_empty() { old_provenance.files } else { files },
        events: old_provenance.events,
        source: Some("cli".into()),
    };
    let note = context.call_operation(PutNote {
        kind: flags.kind.or(old_note.map(|note| note.kind.to_string())),
        topic: flags.topic.or(old_note.map(|note| note.topic.clone())).unwrap_or_default(),
        text: text.or(old_note.map(|note| note.text.clone())).unwrap_or_default(),
        visibility: flags.visibility.or(old_note.map(|note| note.visibility.to_string())),
        namespace: flags.namespace.or(old_note.map(|note| note.namespace.clone())),
        provenance: Some(provenance),
        supersedes: old_note.map(|note| note.id.clone()).or(flags.supersedes),
    })?;
    let proposal_notice =
        if note.proposed { "\nIt is a proposal until a person runs `teamplane memory accept`." } else { "" };
    context.print_result(&note, |note| format!("Stored memory {}{proposal_notice}", note.id))
}

/// Prints the shared notes as JSON lines, page by page.
fn export_dataset(context: &Context) -> Outcome {
    let mut cursor = None;
    loop {
        let page = context.call_operation(ExportDataset { limit: Some(EXPORT_PAGE_SIZE), cursor })?;
        let mut lines = String::new();
        for note in &page.notes {
            lines += &serde_json::to_string(note)?;
            lines.push('\n');
        }
        output::write_stdout(lines.as_bytes()).map(drop)?;
        cursor = page.next;
        if cursor.is_none() {
            return Ok(ExitCode::SUCCESS);
        }
    }
}
