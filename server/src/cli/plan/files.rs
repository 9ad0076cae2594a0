//! `plan edit`, `plan import` and `plan export`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::Args;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use teamplane_client::text_file::read_text;
use teamplane_engine::plan::{BOARD_FILE, EVENTS_FILE, write_plan_files};
use teamplane_model::constants::PLAN_EXPORT_DIRECTORY;
use teamplane_model::plan::{EditPlan, ExportPlan, ImportPlan, MAX_IMPORT_BYTES, build_import_too_large_error};
use teamplane_model::{Error, ErrorCode, Result};

use super::format::{format_edit_outcome, format_import_report};
use crate::cli::context::Context;
use crate::cli::exit::{build_usage_error, to_local_failure};
use crate::output::{Outcome, start_spinner};

#[derive(Args)]
pub struct Edit {
    /// A JSON file with a list of ops, or with {ops, reason}. By default standard input
    #[arg(conflicts_with = "ops")]
    file: Option<PathBuf>,
    /// The ops as JSON, instead of a file
    #[arg(long, value_name = "JSON")]
    ops: Option<String>,
    /// The reason, for the log and for the person who reviews an agent's proposal
    #[arg(long)]
    reason: Option<String>,
    /// Fail if the plan was edited after this version
    #[arg(long)]
    version: Option<u64>,
}

impl Edit {
    pub fn run(self, context: &Context) -> Outcome {
        let text = match (self.ops, self.file) {
            (Some(ops), _) => ops,
            (None, Some(file)) => read_text(&file)?,
            (None, None) if std::io::stdin().is_terminal() => {
                return Err(build_usage_error("missing ops: pass FILE or --ops"));
            }
            (None, None) => read_text(Path::new("-"))?,
        };
        let mut request = parse_edit_request(&text)
            .map_err(|cause| Error::invalid(ErrorCode::BadOps, format!("invalid ops: {cause}")))?;
        request.reason = self.reason.unwrap_or(request.reason);
        request.version = self.version.or(request.version);
        context.print_result(&context.call_operation(request)?, format_edit_outcome)
    }
}

/// The accepted shapes of the input of `plan edit`. The ops are parsed in a second step, because an untagged enum
/// would discard the cause of an error in one of them.
#[derive(Deserialize)]
#[serde(untagged)]
enum EditInput {
    OpList(Vec<Value>),
    Request {
        ops: Value,
        #[serde(flatten)]
        other_fields: Map<String, Value>,
    },
    SingleOp(Value),
}

fn parse_edit_request(text: &str) -> serde_json::Result<EditPlan> {
    let request = match serde_json::from_str(text)? {
        EditInput::OpList(ops) => json!({ "ops": ops }),
        EditInput::Request { ops, mut other_fields } => {
            other_fields.insert("ops".into(), ops);
            Value::Object(other_fields)
        }
        EditInput::SingleOp(op) => json!({ "ops": [op] }),
    };
    serde_json::from_value(request)
}

#[derive(Args)]
pub struct Import {
    /// plan.board.json or its directory, Beads, Task Master, spec-kit, a Markdown checklist, or `gh issue list --json`.
    /// `-` is standard input
    file: PathBuf,
    /// Only report what would be done
    #[arg(long)]
    dry_run: bool,
    /// Accept the file's commands as checks, which the gate will run
    #[arg(long)]
    confirm_commands: bool,
}

impl Import {
    pub fn run(self, context: &Context) -> Outcome {
        let mut request = read_import_request(&self.file)?;
        request.dry_run = self.dry_run;
        request.confirm_commands = self.confirm_commands;
        let spinner = start_spinner("Importing");
        let report = context.call_operation(request)?;
        drop(spinner);
        context.print_result(&report, format_import_report)
    }
}

/// Reads the plan at `path`, which is a file or a directory that contains a board. For a board, the events file in the
/// same directory is included.
pub fn read_import_request(path: &Path) -> Result<ImportPlan> {
    let board_candidates = [path.join(BOARD_FILE), path.join(PLAN_EXPORT_DIRECTORY).join(BOARD_FILE)];
    let file = board_candidates.iter().find(|candidate| candidate.is_file()).map_or(path, PathBuf::as_path);
    if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_IMPORT_BYTES as u64) {
        return Err(build_import_too_large_error());
    }
    let events_file = file.with_file_name(EVENTS_FILE);
    let has_events = file.ends_with(BOARD_FILE) && events_file.is_file();
    Ok(ImportPlan {
        content: read_text(file)?,
        name: file.file_stem().filter(|stem| *stem != "-").map(|stem| stem.to_string_lossy().into()),
        events: if has_events { Some(read_text(&events_file)?) } else { None },
        ..ImportPlan::default()
    })
}

#[derive(Args)]
pub struct Export {
    /// By default .plan-board at the root of this checkout
    #[arg(long, value_name = "FOLDER", conflicts_with = "mermaid")]
    dir: Option<PathBuf>,
    /// Print a Mermaid chart, and write nothing
    #[arg(long)]
    mermaid: bool,
    /// Overwrite a board that has changes which are not in the plan
    #[arg(long)]
    force: bool,
}

impl Export {
    pub fn run(self, context: &Context) -> Outcome {
        let plan = context.call_operation(ExportPlan {})?;
        if self.mermaid {
            return context.print_result(&json!({ "mermaid": plan.mermaid }), |_| plan.mermaid.clone());
        }
        let root = context.find_workspace()?.map(|workspace| workspace.root.clone()).unwrap_or_default();
        let output_directory = self.dir.unwrap_or_else(|| root.join(PLAN_EXPORT_DIRECTORY));
        write_plan_files(&output_directory, &plan, self.force).map_err(to_local_failure)?;
        let result = json!({ "folder": output_directory, "version": plan.version, "digest": plan.digest });
        context.print_result(&result, |_| format!("Wrote version {} to {}", plan.version, output_directory.display()))
    }
}
