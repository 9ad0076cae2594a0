//! Host-specific data: the paths of settings and state, environment variables, and non-interactive commands.

use std::env;
use std::path::PathBuf;

use teamplane_model::Result;
use teamplane_model::guard::Host;

use crate::home::get_user_home;

/// The plugins set this for the shells that their host starts. The other hosts set a variable of their own.
const HOST_VARIABLE: &str = "TEAMPLANE_AGENT_HOST";
const MARKER_VARIABLES: [(&str, Host); 4] = [
    ("CLAUDECODE", Host::Claude),
    ("CODEX_THREAD_ID", Host::Codex),
    ("GEMINI_CLI", Host::Gemini),
    ("CURSOR_AGENT", Host::Cursor),
];

/// Returns the host whose agent started this process, according to the environment.
pub fn detect_enclosing_host() -> Option<Host> {
    let declared_host = env::var(HOST_VARIABLE).ok().and_then(|name| name.parse().ok());
    declared_host.or_else(|| {
        MARKER_VARIABLES.into_iter().find(|(variable, _)| env::var_os(variable).is_some()).map(|(_, host)| host)
    })
}

/// Returns the names of the environment variables that identify an enclosing host.
pub(crate) fn iter_marker_variables() -> impl Iterator<Item = &'static str> {
    MARKER_VARIABLES.into_iter().map(|(variable, _)| variable).chain([HOST_VARIABLE])
}

/// Returns the directory in the environment variable `variable`, or `default` relative to the home directory.
fn resolve_directory(variable: &str, default: &str) -> Result<PathBuf> {
    match env::var_os(variable) {
        Some(value) if !value.is_empty() => Ok(value.into()),
        _ => Ok(get_user_home()?.join(default)),
    }
}

/// Returns the directory of the user's settings for `host`.
pub fn get_settings_directory(host: Host) -> Result<PathBuf> {
    match host {
        Host::Claude => resolve_directory("CLAUDE_CONFIG_DIR", ".claude"),
        Host::Codex => resolve_directory("CODEX_HOME", ".codex"),
        Host::Gemini => Ok(resolve_directory("GEMINI_CLI_HOME", "")?.join(".gemini")),
        Host::Cursor => Ok(get_user_home()?.join(".cursor")),
        Host::Opencode => Ok(resolve_directory("XDG_CONFIG_HOME", ".config")?.join("opencode")),
        Host::Dsh => resolve_directory("DSH_HOME", ".dsh"),
        Host::Openclaw => resolve_directory("OPENCLAW_STATE_DIR", ".openclaw"),
    }
}

/// Returns the file in which `host` configures hooks or plugins.
pub fn get_hook_config_path(host: Host) -> Result<PathBuf> {
    let directory = get_settings_directory(host)?;
    Ok(directory.join(match host {
        Host::Claude | Host::Gemini => "settings.json",
        Host::Codex | Host::Cursor => "hooks.json",
        Host::Opencode if directory.join("opencode.jsonc").exists() => "opencode.jsonc",
        Host::Opencode => "opencode.json",
        Host::Dsh => "cordis.patch.yml",
        Host::Openclaw => "openclaw.json",
    }))
}

/// Returns the file in which `host` configures MCP servers.
pub fn get_mcp_config_path(host: Host) -> Result<PathBuf> {
    match host {
        Host::Claude => Ok(resolve_directory("CLAUDE_CONFIG_DIR", "")?.join(".claude.json")),
        Host::Codex => Ok(get_settings_directory(host)?.join("config.toml")),
        Host::Cursor => Ok(get_settings_directory(host)?.join("mcp.json")),
        Host::Gemini | Host::Opencode | Host::Dsh | Host::Openclaw => get_hook_config_path(host),
    }
}

pub fn get_plugin_directory(host: Host) -> Result<PathBuf> {
    Ok(get_settings_directory(host)?.join("teamplane"))
}

/// Returns the paths through which an agent of `host` could disable its guard.
pub fn list_protected_settings(host: Host) -> Result<Vec<PathBuf>> {
    Ok(vec![get_hook_config_path(host)?, get_mcp_config_path(host)?, get_plugin_directory(host)?])
}

/// Returns the paths that `host` must be able to write: its credentials, history and notes.
pub fn list_state_paths(host: Host) -> Result<Vec<PathBuf>> {
    let mut paths = vec![get_settings_directory(host)?];
    match host {
        Host::Claude => paths.push(get_mcp_config_path(host)?),
        Host::Opencode => {
            for (variable, default) in
                [("XDG_DATA_HOME", ".local/share"), ("XDG_STATE_HOME", ".local/state"), ("XDG_CACHE_HOME", ".cache")]
            {
                paths.push(resolve_directory(variable, default)?.join("opencode"));
            }
        }
        _ => {}
    }
    Ok(paths)
}

/// Returns the name prefixes of the environment variables that contain the credentials and settings of `host`.
pub fn list_inherited_variable_prefixes(host: Host) -> &'static [&'static str] {
    match host {
        Host::Claude => &["ANTHROPIC_", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_", "DISABLE_"],
        Host::Codex => &["OPENAI_", "CODEX_HOME", "CODEX_API_KEY"],
        Host::Gemini => &["GEMINI_", "GOOGLE_"],
        Host::Cursor => &["CURSOR_API_KEY"],
        Host::Opencode => &[
            "OPENCODE_",
            "ANTHROPIC_",
            "OPENAI_",
            "XDG_CONFIG_HOME",
            "XDG_DATA_HOME",
            "XDG_STATE_HOME",
            "XDG_CACHE_HOME",
        ],
        Host::Dsh => &["DSH_", "DEEPSEEK_"],
        Host::Openclaw => &["OPENCLAW_", "ANTHROPIC_", "OPENAI_"],
    }
}

/// Returns the command that runs `host` on `prompt` non-interactively. The command lets the agent edit files and run
/// programs, so the caller must sandbox it.
pub fn build_headless_command(host: Host, prompt: &str) -> Vec<String> {
    let arguments: &[&str] = match host {
        Host::Claude => {
            &["claude", "--allowedTools", "Bash,mcp__teamplane", "--permission-mode", "acceptEdits", "-p", "--"]
        }
        // Codex's own sandbox does not always start inside another sandbox, and it forbids commits.
        Host::Codex => &["codex", "exec", "--sandbox", "danger-full-access", "--"],
        Host::Gemini => &["gemini", "--skip-trust", "--approval-mode", "yolo", "--prompt"],
        Host::Cursor => &["cursor-agent", "--print", "--force", "--approve-mcps", "--"],
        Host::Opencode => &["opencode", "run", "--"],
        Host::Dsh => &["dsh", "--profile", "headless"],
        Host::Openclaw => &["openclaw", "agent", "--local", "--agent", "main", "--message"],
    };
    arguments.iter().copied().chain([prompt]).map(String::from).collect()
}
