//! The host checks of `doctor`: whether each connected host runs the guard, and which manual steps remain.

use std::fs;
use std::io::{self, Write};
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use teamplane_client::worker::Origin;
use teamplane_client::workspace::{self, Workspace};
use teamplane_client::{Connector, daemon, hosts, identity};
use teamplane_guard::{PROBE_FILE, off_periods};
use teamplane_model::error::IoContext;
use teamplane_model::guard::Host;
use teamplane_model::identity::WhoAmI;
use teamplane_model::{Error, ErrorCode, ErrorKind, Result};
use toml_edit::{DocumentMut, Item};

use super::json_patch::parse_json_or_null;
use super::manifest::{InstallManifest, get_manifest_path};
use super::setup::HostSetup;

/// Returns the name and the check result of each host that is connected on this machine.
pub fn diagnose_hosts(connector: &Connector) -> Vec<(String, Result<String>)> {
    let Ok(Some(workspace)) = connector.find_workspace() else { return Vec::new() };
    let connected_hosts = Host::ALL.into_iter().filter(|host| get_manifest_path(*host).is_ok_and(|path| path.exists()));
    let mut results: Vec<_> = connected_hosts.map(|host| (host.to_string(), diagnose_host(workspace, host))).collect();
    if results.is_empty() {
        results.push(("hosts".into(), Ok("none is connected; `teamplane connect HOST` sets one up".into())));
    }
    results
}

/// Returns a summary if the guard works for `host`, or else the first problem.
fn diagnose_host(workspace: &Workspace, host: Host) -> Result<String> {
    let reconnect_hint = format!("run `teamplane connect {host}`");
    let setup = HostSetup { host, program: &daemon::get_executable_path()?, checkout: &workspace.root };
    if let Some(change) = InstallManifest::default().plan_installation(&setup.build_patches()?)?.first() {
        let message = format!("{} differs from what `connect` writes", change.path.display());
        return Err(Error::invalid(ErrorCode::StaleSettings, message).with_hint(reconnect_hint));
    }
    let connector = Connector::from_agent_origin(Origin { host: Some(host), session: None }, workspace.root.clone());
    let agent = match connector.call_operation(WhoAmI {}) {
        Err(error) if error.kind == ErrorKind::Unauthenticated => {
            return Err(identity::build_not_connected_error(host));
        }
        result => result?,
    };
    if !is_probe_write_denied(&setup, workspace)? {
        return Err(
            Error::invalid(ErrorCode::GuardSilent, "the guard allowed a forbidden write").with_hint(reconnect_hint)
        );
    }
    if let Some(period) = off_periods::find_active_period(&workspace.root)? {
        let message = format!("the guard is switched off until {}", period.until);
        return Err(Error::invalid(ErrorCode::GuardOff, message).with_hint("run `teamplane guard on`"));
    }
    if let Some(step) = find_hook_activation_step(host) {
        return Err(Error::invalid(ErrorCode::HookSkipped, format!("{} will skip the guard", host.get_display_name()))
            .with_hint(step));
    }
    let reminder = get_unverifiable_step(host).map(|step| format!("; {step}")).unwrap_or_default();
    Ok(format!("the guard fires, as {}{reminder}", agent.principal.display))
}

/// Runs the hook command as the host would, for a write to a protected path.
fn is_probe_write_denied(setup: &HostSetup, workspace: &Workspace) -> Result<bool> {
    let tool_input =
        json!({ "file_path": workspace.root.join(workspace::WORKSPACE_DIRECTORY).join(PROBE_FILE), "content": "" });
    let payload = json!({ "cwd": workspace.root, "tool_name": "write", "tool_input": tool_input });
    let output = run_hook(&setup.format_blocking_command(), &payload).io_context(|| "run the guard".into())?;
    Ok(String::from_utf8_lossy(&output.stdout).contains(ErrorCode::ProtectedPath.as_str()))
}

fn run_hook(command: &str, payload: &Value) -> io::Result<Output> {
    let mut child = Command::new("sh").args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(payload.to_string().as_bytes())?;
    }
    child.wait_with_output()
}

/// Returns the steps that the user must do by hand after `connect`.
pub fn list_manual_steps(host: Host) -> Vec<String> {
    let restart_step = format!("restart {} if it is running", host.get_display_name());
    let steps = [find_hook_activation_step(host), get_unverifiable_step(host).map(String::from), Some(restart_step)];
    steps.into_iter().flatten().collect()
}

/// Returns the step that enables the hook, if the settings of `host` show that it will not run the hook.
fn find_hook_activation_step(host: Host) -> Option<String> {
    let path = hosts::get_hook_config_path(host).ok()?;
    let settings = parse_json_or_null(&fs::read_to_string(&path).unwrap_or_default());
    let format_removal_step = |key: &str| format!("remove {key} from {}", path.display());
    match host {
        Host::Claude if settings["disableAllHooks"] == true => Some(format_removal_step("disableAllHooks")),
        Host::Gemini if settings["hooksConfig"]["enabled"] == false => Some(format_removal_step("hooksConfig.enabled")),
        Host::Codex if !read_codex_hook_state(&settings).is_some_and(|state| is_codex_hook_active(&state)) => Some(
            "start Codex, type /hooks, and trust the two teamplane hooks; until then it silently skips them".into(),
        ),
        _ => None,
    }
}

/// Returns Codex's state for the guard hook. Its key contains the index of the hook in `hook_settings`.
fn read_codex_hook_state(hook_settings: &Value) -> Option<Item> {
    let hook_groups = hook_settings["hooks"]["PreToolUse"].as_array()?;
    let group_index = hook_groups.iter().position(|group| group.to_string().contains(" guard --host codex"))?;
    let config_path = hosts::get_mcp_config_path(Host::Codex).ok()?;
    let config: DocumentMut = fs::read_to_string(config_path).ok()?.parse().ok()?;
    let states = config.get("hooks")?.get("state")?.as_table_like()?;
    let key = format!("{}:pre_tool_use:{group_index}:0", hosts::get_hook_config_path(Host::Codex).ok()?.display());
    states.get(&key).cloned()
}

fn is_codex_hook_active(state: &Item) -> bool {
    state.get("trusted_hash").is_some() && state.get("enabled").and_then(Item::as_bool) != Some(false)
}

/// Returns a manual step whose completion cannot be detected from the settings files.
fn get_unverifiable_step(host: Host) -> Option<&'static str> {
    match host {
        Host::Gemini => Some("trust this directory when Gemini CLI asks"),
        Host::Cursor => Some("enable the teamplane server in Cursor's MCP settings"),
        Host::Openclaw => {
            Some("make this checkout the agent's workspace, and add teamplane to plugins.allow if that is set")
        }
        Host::Claude | Host::Codex | Host::Opencode | Host::Dsh => None,
    }
}
