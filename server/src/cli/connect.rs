//! `connect`: configures a host with MCP, the write guard and the context pack, or removes that configuration.

use clap::Args;
use serde_json::json;
use teamplane_client::workspace::{Workspace, build_not_initialized_error};
use teamplane_client::{daemon, identity};
use teamplane_model::Result;
use teamplane_model::guard::Host;
use teamplane_os::files::write_private_file;

use super::arguments::build_host_parser;
use super::context::Context;
use crate::connect::doctor;
use crate::connect::manifest::{FileChange, InstallManifest, get_manifest_path};
use crate::connect::setup::HostSetup;
use crate::output::{self, Outcome};

#[derive(Args)]
pub struct Connect {
    #[arg(value_parser = build_host_parser())]
    host: Host,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Restore the host's original settings, and retire its agent
    #[arg(long)]
    remove: bool,
}

impl Connect {
    pub fn run(self, context: &Context) -> Outcome {
        let host = self.host;
        let workspace = context.find_workspace()?;
        let checkout = match workspace {
            Some(workspace) => workspace.root.clone(),
            None => context.get_current_directory()?,
        };
        let patches =
            HostSetup { host, program: &daemon::get_executable_path()?, checkout: &checkout }.build_patches()?;
        let mut manifest = InstallManifest::from_file(&get_manifest_path(host)?)?;
        if self.remove {
            let changes = manifest.plan_removal(&patches)?;
            if !self.dry_run {
                disconnect_host(context, workspace, host, &changes, manifest)?;
            }
            let summary = format!("{} is disconnected, in every project.", host.get_display_name());
            return self.print_changes(context, &changes, &summary, &[]);
        }

        let workspace = workspace.ok_or_else(build_not_initialized_error)?;
        let changes = manifest.plan_installation(&patches)?;
        let mut summary = format!("{} is connected.", host.get_display_name());
        if !self.dry_run {
            // In a task's worktree the host uses the task's token, so it needs no agent principal.
            if workspace.get_task_context().is_none() {
                let agent = identity::ensure_agent(context.get_client()?, workspace, host)?;
                summary =
                    format!("{} is connected, and acts as the agent {:?}.", host.get_display_name(), agent.display);
            }
            write_private_file(&get_manifest_path(host)?, serde_json::to_string(&manifest)?)?;
            changes.iter().try_for_each(FileChange::write_to_disk)?;
        }
        self.print_changes(context, &changes, &summary, &doctor::list_manual_steps(host))
    }

    fn print_changes(
        &self,
        context: &Context,
        changes: &[FileChange],
        summary: &str,
        manual_steps: &[String],
    ) -> Outcome {
        let change_list: Vec<_> =
            changes.iter().map(|change| json!({ "path": change.path, "change": change.describe_action() })).collect();
        let result =
            json!({ "host": self.host, "dryRun": self.dry_run, "changes": change_list, "byHand": manual_steps });
        context.print_result(&result, |_| {
            let mut text = String::new();
            for change in changes {
                text += &format!("{:7}{}\n", change.describe_action(), change.path.display());
                if self.dry_run {
                    text += &change.format_diff();
                }
            }
            text += if self.dry_run { "Nothing was changed." } else { summary };
            for step in manual_steps {
                text += &format!("\nLeft to do: {step}");
            }
            text
        })
    }
}

/// Restores the settings of `host`, then retires its agent. In this order, an unreachable server cannot prevent the
/// removal of the hooks.
fn disconnect_host(
    context: &Context,
    workspace: Option<&Workspace>,
    host: Host,
    changes: &[FileChange],
    manifest: InstallManifest,
) -> Result<()> {
    changes.iter().try_for_each(FileChange::write_to_disk)?;
    manifest.remove_empty_directories();
    std::fs::remove_file(get_manifest_path(host)?).ok();
    let Some(workspace) = workspace else { return Ok(()) };
    if let Err(error) = context.get_client().and_then(|client| identity::disable_agent(client, workspace, host)) {
        output::print_notice(&format!("Its agent is still enabled ({}). Run this again to retire it.", error.message));
    }
    Ok(())
}
