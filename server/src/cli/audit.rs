//! `audit`: verifies, signs, exports and lists the log.
//!
//! On the machine that stores the team, the first three read the database directly, without a server or a token.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use teamplane_client::home::read_variable;
use teamplane_client::text_file::read_text;
use teamplane_client::workspace::{WORKSPACE_DIRECTORY, Workspace};
use teamplane_engine::audit::{self, TrustAnchors};
use teamplane_engine::keys::Keys;
use teamplane_engine::store::Database;
use teamplane_model::audit::{Event, ExportEvents, ListEvents, SignCheckpoint, Verdict, VerifyAudit};
use teamplane_model::error::IoContext;
use teamplane_model::{Error, ErrorCode, Result, canonical};
use teamplane_os::files::write_private_file;

use super::context::{Context, DisplayNames};
use super::engine_options::build_engine_options;
use super::events::fetch_events;
use super::exit::{build_usage_error, to_exit_code};
use super::mandate::load_public_keys;
use crate::output::{self, Outcome, format_table, start_spinner};
use crate::serving::build_runtime;

const DEFAULT_EVENT_LIMIT: usize = 50;
/// The fields of an event's data that the ABOUT column shows, if they are strings.
const SUMMARY_FIELDS: [&str; 7] = ["key", "resource", "title", "display", "role", "topic", "reason"];

#[derive(Args)]
pub struct Audit {
    #[command(subcommand)]
    command: Option<Command>,
    /// A checkpoint from `audit sign`, which the log must contain
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Instead of verifying, list what this person or agent did, newest first
    #[arg(long, alias = "userId", value_name = "NAME", conflicts_with = "checkpoint")]
    user: Option<String>,
    /// Instead of verifying, list this many events, newest first. So does --project
    #[arg(long, value_name = "N", conflicts_with = "checkpoint")]
    limit: Option<usize>,
}

#[derive(Subcommand)]
enum Command {
    /// Check every stored event against the chain, the authenticated head and the checkpoints (the default)
    Verify(Verify),
    /// Sign the head of the log. Store the file elsewhere, to prove later that the log was not truncated or rewritten
    Sign {
        /// By default .teamplane/checkpoint.json
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Print the whole team's log, unredacted, one event per line
    Export,
}

#[derive(Args, Default)]
struct Verify {
    /// A checkpoint from `audit sign`, which the log must contain
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Check a file from `audit export` instead, with no server
    #[arg(long)]
    file: Option<PathBuf>,
    /// The public key that signed the checkpoint; by default the team's
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl Audit {
    pub fn run(self, context: &Context) -> Outcome {
        let has_list_flags = self.user.is_some() || self.limit.is_some() || context.globals.project.is_some();
        match self.command {
            Some(Command::Verify(verify)) => {
                Verify { checkpoint: verify.checkpoint.or(self.checkpoint), ..verify }.run(context)
            }
            Some(Command::Sign { out }) => sign_checkpoint(context, out),
            Some(Command::Export) => export_log(context),
            None if has_list_flags => print_recent_events(context, self.user, self.limit),
            None => Verify { checkpoint: self.checkpoint, ..Verify::default() }.run(context),
        }
    }
}

impl Verify {
    fn run(self, context: &Context) -> Outcome {
        let verdict = self.verify_log(context)?;
        context.print_value(&verdict, |verdict| match &verdict.reason {
            None => format!("audit ok: {} events", verdict.events),
            Some(reason) => format!("audit FAILED: {reason}"),
        })?;
        Ok(to_exit_code(verdict.ok))
    }

    /// Loads the checkpoint in `--checkpoint`, and the public keys that verify it.
    fn load_trust(&self, context: &Context) -> Result<TrustAnchors> {
        let Some(path) = &self.checkpoint else {
            if self.key.is_some() {
                return Err(build_usage_error("--key requires --checkpoint: it verifies the checkpoint's signature"));
            }
            return Ok(TrustAnchors::default());
        };
        require_existing_file(path)?;
        let checkpoint = serde_json::from_str(&read_text(path)?).map_err(|cause| {
            Error::invalid(ErrorCode::InvalidCheckpoint, format!("{} is not a checkpoint: {cause}", path.display()))
        })?;
        Ok(TrustAnchors { keys: Some(load_public_keys(context, self.key.clone())?), checkpoints: vec![checkpoint] })
    }

    /// Verifies the export in `--file`, else the local database, else the server's log.
    fn verify_log(&self, context: &Context) -> Result<Verdict> {
        let trust = self.load_trust(context)?;
        let spinner = start_spinner("Verifying");
        if let Some(path) = &self.file {
            if self.checkpoint.is_none() {
                output::print_notice("Without --checkpoint, a cut tail or a full rewrite cannot be noticed.");
            }
            require_existing_file(path)?;
            let file = File::open(path).io_context(|| format!("read {}", path.display()))?;
            return audit::verify_exported_log(BufReader::new(file).lines(), trust);
        }

        let explicit_trust = trust.clone();
        let verify_database = async |database: &Database, keys: &Keys| {
            let team_trust = TrustAnchors::from_keys(keys)?;
            let combined_trust = TrustAnchors {
                keys: explicit_trust.keys.or(team_trust.keys),
                checkpoints: [explicit_trust.checkpoints, team_trust.checkpoints].concat(),
            };
            let report_progress =
                |verified_count, total_count| spinner.set_message(format!("{verified_count} of {total_count} events"));
            audit::verify_stored_log(database, keys, combined_trust, report_progress).await
        };
        if let Some(verdict) = run_on_local_database(context, verify_database)? {
            return Ok(verdict);
        }
        if trust.checkpoints.is_empty() {
            return context.call_operation(VerifyAudit {});
        }
        // A user who passes a checkpoint does not trust the server's verdict, so the log is verified on this machine.
        let lines = stream_server_log(context).map(|line| line.map_err(io::Error::other));
        audit::verify_exported_log(lines, trust)
    }
}

fn require_existing_file(path: &Path) -> Result<()> {
    if path.exists() { Ok(()) } else { Err(build_usage_error(format!("the file {} does not exist", path.display()))) }
}

/// Runs `operation` on the team's database. Returns `None` if the team is not on this machine, or if
/// `TEAMPLANE_URL` names a different server.
fn run_on_local_database<T>(
    context: &Context,
    operation: impl AsyncFnOnce(&Database, &Keys) -> Result<T>,
) -> Result<Option<T>> {
    let workspace_url = context.find_workspace()?.map(Workspace::get_server_url).transpose()?.unwrap_or_default();
    let Some(team) = context.find_local_team()? else { return Ok(None) };
    let targets_other_server = read_variable("TEAMPLANE_URL").is_some_and(|url| normalize_url(&url) != workspace_url);
    if targets_other_server {
        return Ok(None);
    }
    let options = build_engine_options(&team, None)?;
    build_runtime()?.block_on(async {
        let database = Database::connect(&options.database).await?;
        let result = operation(&database, &Keys::load_from_directory(&options.keys_directory)?).await;
        database.close_pool().await;
        result.map(Some)
    })
}

fn normalize_url(url: &str) -> String {
    url.trim_end_matches('/').replace("//localhost:", "//127.0.0.1:")
}

/// Yields the server's whole log as canonical JSON lines, fetching pages on demand. It ends after a failed request.
fn stream_server_log(context: &Context) -> impl Iterator<Item = Result<String>> {
    let mut cursor = Some(0);
    let fetch_next_page = move || {
        let since = cursor.take()?;
        let page = match context.call_operation(ExportEvents { since: Some(since), limit: None }) {
            Ok(page) => page,
            Err(error) => return Some(vec![Err(error)]),
        };
        if page.more {
            cursor = page.events.last().map(|event| event.seq);
        }
        Some(page.events.iter().map(canonical::to_json).collect())
    };
    std::iter::from_fn(fetch_next_page).flatten()
}

fn export_log(context: &Context) -> Outcome {
    let mut stdout = BufWriter::new(io::stdout().lock());
    let mut print_line = |line: String| writeln!(stdout, "{line}").map_err(output::map_stdout_error);
    let export_database =
        async |database: &Database, _: &Keys| audit::export_stored_log(database, &mut print_line).await;
    let is_exported = run_on_local_database(context, export_database)?.is_some();
    if !is_exported {
        for line in stream_server_log(context) {
            print_line(line?)?;
        }
    }
    stdout.flush().map_err(output::map_stdout_error)?;
    Ok(ExitCode::SUCCESS)
}

fn sign_checkpoint(context: &Context, output_file: Option<PathBuf>) -> Outcome {
    let checkpoint = match run_on_local_database(context, audit::sign_stored_log)? {
        Some(checkpoint) => checkpoint,
        None => context.call_operation(SignCheckpoint {})?,
    };
    let default_directory =
        context.find_workspace()?.map(|workspace| workspace.root.join(WORKSPACE_DIRECTORY)).unwrap_or_default();
    let path = output_file.unwrap_or_else(|| default_directory.join(audit::CHECKPOINT_FILE));
    write_private_file(&path, serde_json::to_string_pretty(&checkpoint)? + "\n")?;
    context.print_result(&checkpoint, |checkpoint| format!("Signed event {} into {}", checkpoint.seq, path.display()))
}

fn print_recent_events(context: &Context, actor: Option<String>, limit: Option<usize>) -> Outcome {
    let query = ListEvents { actor, newest_first: true, ..ListEvents::default() };
    let events = fetch_events(context, query, limit.unwrap_or(DEFAULT_EVENT_LIMIT))?;
    context.print_result(&events, |events| {
        let names = context.fetch_display_names();
        format_table(
            ["SEQ", "TIME", "WHO", "WHAT", "ABOUT"],
            events.iter().map(|event| format_event_row(event, &names)),
        )
    })
}

fn format_event_row(event: &Event, names: &DisplayNames) -> [String; 5] {
    let summary_values = SUMMARY_FIELDS.iter().filter_map(|field| event.data.get(field)?.as_str());
    [
        event.seq.to_string(),
        event.at.to_string(),
        names.get_name(&event.actor),
        event.event_type.to_string(),
        output::format_list(summary_values),
    ]
}
