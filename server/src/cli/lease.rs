//! `lease`: acquires, renews, releases and lists leases, and replays a repository's merges against them.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use teamplane_git::Git;
use teamplane_model::id::LeaseId;
use teamplane_model::lease::{self, AcquireLeases, LeaseTerms, ListLeases, Mode, ReleaseLease, RenewLease};
use teamplane_model::symbol::Replay;
use teamplane_model::{Result, Scope};
use teamplane_runner::replay;

use super::arguments::{Target, parse_optional_seconds};
use super::context::{Context, DisplayNames};
use super::exit::to_local_failure;
use crate::output::{Outcome, format_relative_time, format_table, start_spinner};

#[derive(Args)]
pub struct Lease {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Acquire a lease. A conflict exits with 3
    Acquire {
        /// file:PATH, dir:PATH, symbol:PATH#NAME, branch:NAME or memory:NAMESPACE. Repeat it for several, all or none
        #[arg(long, required = true)]
        key: Vec<String>,
        /// By default the task of your mandate
        #[arg(long)]
        task: Option<String>,
        /// exclusive or shared
        #[arg(long, default_value = "exclusive")]
        mode: Mode,
        /// From 30s to 2h; 15m by default
        #[arg(long, value_name = "DURATION")]
        ttl: Option<String>,
        /// Queue for it, for at most 5m
        #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "5m")]
        wait: Option<String>,
    },
    /// Extend a lease from now
    Renew {
        #[command(flatten)]
        target: Target,
        #[arg(long, value_name = "DURATION")]
        ttl: Option<String>,
    },
    /// Release a lease
    Release(Target),
    /// List leases, including ended ones (the default)
    List {
        /// Only active leases
        #[arg(long)]
        live: bool,
    },
    /// Report what leases on symbols would have done to the merges in a repository's history. It needs no server
    Replay {
        #[arg(long, value_name = "PATH", default_value = ".")]
        repo: PathBuf,
        /// Only these files: a directory, or a pattern such as '*.py' or 'src/**/*.ts'. Repeat it for several
        #[arg(long, value_name = "GLOB")]
        only: Vec<String>,
    },
}

impl Lease {
    pub fn run(self, context: &Context) -> Outcome {
        match self.command.unwrap_or(Command::List { live: false }) {
            Command::Acquire { key, task, mode, ttl, wait } => {
                let keys = key.into_iter().map(|key| to_relative_key(context, key)).collect::<Result<_>>()?;
                let ttl_seconds = parse_optional_seconds(ttl.as_deref())?;
                let wait_seconds = parse_optional_seconds(wait.as_deref())?;
                let terms = LeaseTerms { task, mode, ttl_seconds, wait_seconds };
                acquire_leases(context, AcquireLeases { keys, terms })
            }
            Command::Renew { target, ttl } => {
                let request = RenewLease { id: target.into_id(), ttl_seconds: parse_optional_seconds(ttl.as_deref())? };
                context.print_result(&context.call_operation(request)?, |lease| {
                    format!("Renewed {}", describe_lease(lease))
                })
            }
            Command::Release(target) => {
                let id: LeaseId = target.into_id();
                let response = context.call_operation(ReleaseLease { id: id.clone() })?;
                context.print_result(&response, |_| format!("Released {id}"))
            }
            Command::List { live } => list_leases(context, live),
            Command::Replay { repo, only } => replay_merges(context, repo, &only).map_err(to_local_failure),
        }
    }
}

/// If `key` has an absolute path inside the workspace, makes that path relative to the workspace's root.
fn to_relative_key(context: &Context, key: String) -> Result<String> {
    if let Some(workspace) = context.find_workspace()?
        && let Some((kind, path)) = key.split_once(':')
        && let Ok(relative_path) = Path::new(path).strip_prefix(&workspace.root)
    {
        return Ok(format!("{kind}:{}", relative_path.display()));
    }
    Ok(key)
}

/// Acquires the leases of `request`. The JSON output is an object for a single lease, and an array otherwise.
fn acquire_leases(context: &Context, request: AcquireLeases) -> Outcome {
    let spinner =
        if request.terms.wait_seconds.is_some() { Some(start_spinner("Waiting for the lease")) } else { None };
    let leases = context.call_operation(request)?.leases;
    drop(spinner);
    let text: String = leases.iter().map(|lease| format!("Leased {}\n", describe_lease(lease))).collect();
    match leases.as_slice() {
        [lease] => context.print_result(lease, |_| text),
        _ => context.print_result(&leases, |_| text),
    }
}

fn list_leases(context: &Context, live: bool) -> Outcome {
    let build_request = |cursor| ListLeases { live, cursor, limit: None };
    let leases = context.fetch_all_pages(build_request, |page| (page.leases, page.next_cursor))?;
    context.print_result(&leases, |leases| {
        let names = context.fetch_display_names();
        let rows = leases.iter().map(|lease| format_lease_row(lease, &names));
        format_table(["ID", "KEY", "MODE", "HOLDER", "FENCING", "EXPIRES"], rows)
    })
}

fn describe_lease(lease: &lease::Lease) -> String {
    format!("{} ({}), fencing {}, expires {}", lease.key, lease.id, lease.fencing, lease.expires_at)
}

fn format_lease_row(lease: &lease::Lease, names: &DisplayNames) -> [String; 6] {
    let expiry = match lease.ended_reason {
        Some(reason) => reason.to_string(),
        None => format_relative_time(lease.expires_at),
    };
    [
        lease.id.to_string(),
        lease.key.to_string(),
        lease.mode.to_string(),
        names.get_name(&lease.principal),
        lease.fencing.to_string(),
        expiry,
    ]
}

/// Replays the merges of `repository`, for the files that match `globs`, or for all files if `globs` is empty.
fn replay_merges(context: &Context, repository: PathBuf, globs: &[String]) -> Outcome {
    let patterns: Vec<String> = globs.iter().map(|glob| to_scope_pattern(glob)).collect();
    let scope = Scope::parse(&patterns)?;
    let path_filter = if scope.is_empty() { None } else { Some(&scope) };
    let git = Git::new(repository);
    let spinner = start_spinner("Replaying merge");
    let merges = replay::list_merges(&git)?;
    let mut totals = Replay::default();
    for (index, parents) in merges.iter().enumerate() {
        spinner.set_message(format!("{} of {}", index + 1, merges.len()));
        replay::replay_merge(&git, parents, path_filter, &mut totals)?;
    }
    drop(spinner);
    context.print_result(&totals, |totals| format_replay_totals(totals, merges.len()))
}

/// Makes a wildcard `glob` without a slash match at any depth, as in `.gitignore`.
fn to_scope_pattern(glob: &str) -> String {
    if glob.contains('*') && !glob.contains('/') { format!("**/{glob}") } else { glob.into() }
}

fn format_replay_totals(totals: &Replay, merge_count: usize) -> String {
    let pair_count = totals.conflicting + totals.clean;
    let mut text = format!("{merge_count} merges joined {pair_count} pairs of changes to one file.");
    if totals.conflicting > 0 {
        let ratio = format_ratio(totals.caught, totals.conflicting);
        text += &format!("\nConflicts that leases would have caught: {ratio}");
    }
    if totals.clean > 0 {
        let ratio = format_ratio(totals.blocked, totals.clean);
        text += &format!("\nClean pairs that they would have blocked: {ratio}");
    }
    if pair_count == 0 {
        text += "\nA history that is squashed, rebased or shallow has none to replay.";
    }
    text
}

fn format_ratio(count: usize, total: usize) -> String {
    format!("{count} of {total} ({:.1}%)", 100.0 * count as f64 / total as f64)
}
