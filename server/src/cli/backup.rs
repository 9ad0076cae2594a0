//! `backup` and `restore`. Both run on the machine that stores the team's keys.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use teamplane_client::local_team::LocalTeam;
use teamplane_client::workspace::{Config, Workspace, WorkspaceLink};
use teamplane_client::{daemon, home};
use teamplane_engine::backup::{self, Backup, ReconciledTask, Reconciliation, RestoreReport, UncheckedBase};
use teamplane_git::worktree::open_checkout;
use teamplane_model::error::IoContext;
use teamplane_model::project::Project;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::random::generate_random_hex;

use super::arguments::DatabaseFlag;
use super::context::Context;
use super::engine_options::build_engine_options;
use super::exit::build_usage_error;
use super::local_team::{choose_team_directories, find_local_team};
use super::project::find_checkout_root;
use crate::output::{Outcome, format_list, start_spinner};
use crate::serving::build_runtime;

#[derive(Args)]
pub struct CreateBackup {
    /// The file to write
    #[arg(required_unless_present = "out")]
    file: Option<PathBuf>,
    /// The same as the positional argument
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    out: Option<PathBuf>,
    /// Omit the keys. Keep the key directory safe yourself: without it the backup cannot be restored
    #[arg(long)]
    without_keys: bool,
    #[command(flatten)]
    database: DatabaseFlag,
}

impl CreateBackup {
    pub fn run(self, context: &Context) -> Outcome {
        let file = self.file.or(self.out).unwrap_or_default();
        let database_url = self.database.get_url();
        let options = build_engine_options(&find_local_team(context, database_url)?, database_url)?;
        reject_committable_path(&file)?;
        // The label carries the workspace's configuration, which `restore` reuses on another machine.
        let label = serde_json::to_string(&context.find_workspace()?.and_then(Workspace::get_local_config))?;
        let includes_keys = !self.without_keys;

        let spinner = start_spinner("Copying");
        let report_progress = |row_count| spinner.set_message(format!("{row_count} rows"));
        let event_count =
            build_runtime()?.block_on(backup::write_backup(&options, &file, includes_keys, &label, report_progress))?;
        spinner.finish_and_clear();

        context.print_result(&json!({ "file": file, "events": event_count, "keys": includes_keys }), |_| {
            let key_notice = if includes_keys {
                "It holds the team's keys, so keep it as secret as they are.".into()
            } else {
                format!("It has no keys. Restoring it needs {}.", options.keys_directory.display())
            };
            format!("Wrote and verified {}: {event_count} events.\n{key_notice}", file.display())
        })
    }
}

/// Fails if `file` is inside a checkout and git does not ignore it, because `git add` could then commit the backup.
fn reject_committable_path(file: &Path) -> Result<()> {
    let file = std::path::absolute(file).io_context(|| format!("resolve {}", file.display()))?;
    let directory = file.parent().unwrap_or(&file);
    let file_name = file.file_name().unwrap_or_default();
    let arguments = [OsStr::new("check-ignore"), OsStr::new("--quiet"), OsStr::new("--"), file_name];
    // `git check-ignore` exits with 1 for a path that is not ignored, and fails outside a checkout.
    let is_committable = matches!(open_checkout(directory).run_optional(&arguments), Ok(None));
    if is_committable {
        return Err(Error::invalid(ErrorCode::InsideCheckout, format!("{} would be committed", file.display()))
            .with_hint("a backup contains the whole team, so write it outside the repository, such as ~/team.backup"));
    }
    Ok(())
}

#[derive(Args)]
pub struct Restore {
    /// A file that `backup` wrote
    file: PathBuf,
    /// The team's key directory, for a backup without keys
    #[arg(long, value_name = "FOLDER")]
    keys: Option<PathBuf>,
    #[command(flatten)]
    database: DatabaseFlag,
}

/// The team that a backup is restored into.
struct RestoreTarget {
    team: LocalTeam,
    /// The workspace to save after the restore, if the team is new to this machine.
    new_workspace: Option<Workspace>,
}

impl Restore {
    pub fn run(self, context: &Context) -> Outcome {
        let database_url = self.database.get_url();
        let runtime = build_runtime()?;
        let spinner = start_spinner("Restoring");
        let existing_team = find_local_team(context, database_url).ok();
        let _startup_lock = existing_team.as_ref().map(daemon::lock_stopped_server).transpose()?;
        let keys_directory = self.keys.or_else(|| existing_team.as_ref().map(|team| team.keys_directory.clone()));
        let mut backup =
            runtime.block_on(Backup::open(&self.file, keys_directory.as_deref(), &home::get_directory()?))?;
        let RestoreTarget { team, new_workspace } = match existing_team {
            Some(team) => RestoreTarget { team, new_workspace: None },
            None => prepare_new_target(context, &mut backup)?,
        };

        let event_count = backup.event_count;
        let projects = backup.projects.clone();
        let options = build_engine_options(&team, database_url)?;
        let report_progress = |row_count| spinner.set_message(format!("{row_count} rows"));
        let RestoreReport { kept_revocations, reconciliation } =
            runtime.block_on(backup.restore_team(options, report_progress))?;
        if let Some(database_url) = database_url {
            team.write_database_url(database_url)?;
        }
        if let Some(workspace) = new_workspace {
            workspace.save_link()?;
        }
        spinner.finish_and_clear();

        let result = json!({
            "events": event_count,
            "projects": projects,
            "keptRevocations": kept_revocations,
            "reconciliation": reconciliation,
        });
        context.print_result(&result, |_| {
            format_restore_summary(event_count, &projects, kept_revocations) + &format_reconciliation(&reconciliation)
        })
    }
}

/// Chooses directories for a team that is new to this machine, and links the current checkout to one project of
/// `backup`. If the checkout is a git repository, it becomes that project's repository.
fn prepare_new_target(context: &Context, backup: &mut Backup) -> Result<RestoreTarget> {
    let root = find_checkout_root(&context.get_current_directory()?)?;
    let team_id = generate_random_hex::<8>()?;
    let team = choose_team_directories(&team_id)?;
    let original_config: Option<Config> = serde_json::from_str(&backup.label).unwrap_or_default();
    let original_project = original_config.as_ref().map(|config| &config.project);
    let project = match context.globals.project.as_ref().or(original_project) {
        Some(name) => backup.projects.iter_mut().find(|project| project.name == *name),
        None => backup.projects.first_mut(),
    };
    let project = project.ok_or_else(|| build_usage_error("the backup has no such project"))?;
    if root.join(".git").exists() {
        project.repo_path = Some(root.to_string_lossy().into());
    }
    let mut config = Config::new(team_id, &project.name, &root, &team.keys_directory);
    if let Some(Config { name, host, port, .. }) = original_config {
        config = Config { name, host, port, ..config };
    }
    Ok(RestoreTarget { team, new_workspace: Some(Workspace { root, link: WorkspaceLink::Local(config) }) })
}

fn format_restore_summary(event_count: u64, projects: &[Project], kept_revocations: bool) -> String {
    let project_names = format_list(projects.iter().map(|project| &project.name));
    let revocation_notice = if kept_revocations {
        "The database that was here was renamed. What it had revoked or erased stays so."
    } else {
        "Tokens and notes are as they were at the backup: repeat any revocation or erasure since."
    };
    let mut text = format!(
        "Verified and restored {event_count} events, with the projects {project_names}.\n{revocation_notice}\n\
         If your own token no longer works, `teamplane recover` makes a new one."
    );
    for Project { name, repo_path, .. } in projects {
        if repo_path.as_ref().is_some_and(|path| !Path::new(path).exists()) {
            text += &format!(
                "\nThe repository of {name} is not here: teamplane project set repoPath PATH --project {name}"
            );
        }
    }
    text
}

/// Each line of the result starts with a newline.
fn format_reconciliation(Reconciliation { marked_done, unchecked }: &Reconciliation) -> String {
    let mut text = String::new();
    for ReconciledTask { project, id, title, base_branch, commit, .. } in marked_done {
        text += &format!("\nMarked done: {id} {title:?} in {project}, which landed on {base_branch} as {commit}.");
    }
    for UncheckedBase { project, base_branch, reason } in unchecked {
        text += &format!("\nCould not check {base_branch} of {project} for landings since the backup: {reason}");
    }
    if !unchecked.is_empty() {
        text += "\nAn open task there may have landed already. Fix the cause and restore again before you run it.";
    }
    text
}
