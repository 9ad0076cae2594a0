//! The patches that `connect` applies to each host's settings. They go into the user's settings and not the
//! repository's, so that they apply in every worktree and change no tracked file.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use teamplane_client::hosts::{get_hook_config_path, get_mcp_config_path, get_plugin_directory};
use teamplane_model::Result;
use teamplane_model::guard::Host;
use toml_edit::{Array, Table, value};

use super::json_patch::JsonEntry;
use super::patch::Patch;

/// Longer than the guard's own timeout, because some hosts allow a tool call when its hook times out.
const HOOK_TIMEOUT_SECONDS: u32 = 20;
/// Long enough for a submission to wait for its checks.
const TOOL_TIMEOUT_SECONDS: i64 = 900;
const TOOL_TIMEOUT_MS: i64 = TOOL_TIMEOUT_SECONDS * 1000;
/// The environment variables to forward in a host that clears an MCP server's environment.
const FORWARDED_VARIABLES: [&str; 7] = [
    "TEAMPLANE_URL",
    "TEAMPLANE_TOKEN",
    "TEAMPLANE_MANDATE",
    "TEAMPLANE_PROJECT",
    "TEAMPLANE_TASK",
    "TEAMPLANE_WORKER",
    "TEAMPLANE_HOME",
];
const PLUGIN_ENTRY_FILE: &str = "index.ts";

pub struct HostSetup<'a> {
    pub host: Host,
    /// The absolute path of this program.
    pub program: &'a str,
    /// The root of the checkout, for a host that starts its MCP servers in another directory.
    pub checkout: &'a Path,
}

impl HostSetup<'_> {
    /// Returns each file to change with its patch, in the order in which to apply them.
    pub fn build_patches(&self) -> Result<Vec<(PathBuf, Patch)>> {
        let plugin_directory = get_plugin_directory(self.host)?;
        // A plugin's files come first, so that no setting ever refers to a missing file.
        let mut patches = Vec::new();
        for (name, content) in self.build_plugin_files() {
            patches.push((plugin_directory.join(name), Patch::WholeFile(content)));
        }
        patches.push((get_hook_config_path(self.host)?, self.build_hook_file_patch(&plugin_directory)));
        if let Some(patch) = self.build_mcp_file_patch() {
            patches.push((get_mcp_config_path(self.host)?, patch));
        }
        Ok(patches)
    }

    /// Returns the patch that installs the hooks. It also adds the MCP server if the host has one file for both.
    fn build_hook_file_patch(&self, plugin_directory: &Path) -> Patch {
        match self.host {
            Host::Claude => self.build_claude_hooks("*"),
            Host::Codex => self.build_claude_hooks(".*"),
            Host::Gemini => self.build_gemini_settings(),
            Host::Cursor => self.build_cursor_hooks(),
            Host::Opencode => self.build_opencode_settings(plugin_directory),
            Host::Dsh => self.build_dsh_settings(plugin_directory),
            Host::Openclaw => self.build_openclaw_settings(plugin_directory),
        }
    }

    /// Returns the patch that adds the MCP server, if the host has a separate file for it.
    fn build_mcp_file_patch(&self) -> Option<Patch> {
        let mut server = self.build_server_config();
        match self.host {
            Host::Claude => {
                server["type"] = json!("stdio");
                Some(Patch::Json(vec![build_server_entry(server)]))
            }
            Host::Cursor => Some(Patch::Json(vec![build_server_entry(server)])),
            Host::Codex => Some(self.build_codex_server()),
            Host::Gemini | Host::Opencode | Host::Dsh | Host::Openclaw => None,
        }
    }

    fn build_mcp_arguments(&self) -> Vec<String> {
        let mut arguments = vec!["mcp".into(), "--host".into(), self.host.to_string()];
        match self.host {
            Host::Cursor => arguments.extend(["--dir".into(), "${workspaceFolder}".into()]),
            Host::Openclaw => arguments.extend(["--dir".into(), self.checkout.display().to_string()]),
            _ => {}
        }
        arguments
    }

    fn build_server_config(&self) -> Value {
        json!({ "command": self.program, "args": self.build_mcp_arguments() })
    }

    fn format_guard_command(&self) -> String {
        format!("{} guard --host {}", shlex::try_quote(self.program).unwrap_or_default(), self.host)
    }

    /// Returns a guard command that fails closed. Every host blocks the tool call on exit code 2 with a reason, whereas
    /// some hosts allow it if the program is missing or is killed.
    pub fn format_blocking_command(&self) -> String {
        let reason = format!("teamplane: the guard could not run. Run: teamplane connect {}", self.host);
        format!("{} || {{ echo '{reason}' >&2; exit 2; }}", self.format_guard_command())
    }

    /// Returns hooks in Claude Code's format. `all_tools_matcher` is the host's pattern that matches every tool.
    fn build_claude_hooks(&self, all_tools_matcher: &str) -> Patch {
        let guard_hook = json!({
            "type": "command",
            "command": self.format_blocking_command(),
            "timeout": HOOK_TIMEOUT_SECONDS,
            "onFailure": "block",
        });
        let context_hook =
            json!({ "type": "command", "command": self.format_guard_command(), "timeout": HOOK_TIMEOUT_SECONDS });
        Patch::Json(vec![
            build_hook_entry("PreToolUse", json!({ "matcher": all_tools_matcher, "hooks": [guard_hook] })),
            build_hook_entry("SessionStart", json!({ "hooks": [context_hook] })),
        ])
    }

    fn build_gemini_settings(&self) -> Patch {
        let build_entry = |event: &str, command: String| {
            let timeout_ms = HOOK_TIMEOUT_SECONDS * 1000;
            let hook = json!({ "name": "teamplane", "type": "command", "command": command, "timeout": timeout_ms });
            build_hook_entry(event, json!({ "hooks": [hook] }))
        };
        let mut server = self.build_server_config();
        server["env"] = FORWARDED_VARIABLES.into_iter().map(|name| (name, format!("${{{name}:-}}"))).collect();
        Patch::Json(vec![
            build_entry("BeforeTool", self.format_blocking_command()),
            build_entry("AfterTool", self.format_guard_command()),
            // Gemini CLI has no hook after compaction, so the context pack is sent with each prompt.
            build_entry("BeforeAgent", self.format_guard_command()),
            build_server_entry(server),
        ])
    }

    fn build_cursor_hooks(&self) -> Patch {
        let guard_hook =
            json!({ "command": self.format_blocking_command(), "timeout": HOOK_TIMEOUT_SECONDS, "failClosed": true });
        let context_hook = json!({ "command": self.format_guard_command(), "timeout": HOOK_TIMEOUT_SECONDS });
        Patch::Json(vec![
            JsonEntry::Default("version".into(), json!(1)),
            build_hook_entry("preToolUse", guard_hook),
            build_hook_entry("sessionStart", context_hook.clone()),
            build_hook_entry("preCompact", context_hook.clone()),
            build_hook_entry("postToolUse", context_hook),
        ])
    }

    fn build_codex_server(&self) -> Patch {
        Patch::TomlServer(Table::from_iter([
            ("command", value(self.program)),
            ("args", value(Array::from_iter(self.build_mcp_arguments()))),
            ("env_vars", value(Array::from_iter(FORWARDED_VARIABLES))),
            ("tool_timeout_sec", value(TOOL_TIMEOUT_SECONDS)),
        ]))
    }

    fn build_opencode_settings(&self, plugin_directory: &Path) -> Patch {
        let mut command = vec![self.program.to_owned()];
        command.extend(self.build_mcp_arguments());
        let server = json!({ "type": "local", "command": command, "timeout": TOOL_TIMEOUT_MS });
        Patch::Json(vec![
            JsonEntry::ListItem("plugin".into(), json!(plugin_directory.join(PLUGIN_ENTRY_FILE))),
            JsonEntry::Set("mcp.teamplane".into(), server),
        ])
    }

    fn build_dsh_settings(&self, plugin_directory: &Path) -> Patch {
        let server_entry = format_dsh_server_entry(self.program, &self.build_mcp_arguments(), None);
        let plugin_path = json!(plugin_directory.join(PLUGIN_ENTRY_FILE));
        Patch::YamlEntries(format!("{server_entry}    - id: teamplane-guard\n      name: {plugin_path}\n"))
    }

    fn build_openclaw_settings(&self, plugin_directory: &Path) -> Patch {
        let plugin_config = json!({ "enabled": true, "hooks": { "allowConversationAccess": true } });
        Patch::Json(vec![
            JsonEntry::ListItem("plugins.load.paths".into(), json!(plugin_directory)),
            JsonEntry::Set("plugins.entries.teamplane".into(), plugin_config),
            JsonEntry::Set("mcp.servers.teamplane".into(), self.build_server_config()),
        ])
    }

    /// Returns the name and the content of each file of the host's plugin. A host with command hooks has none.
    fn build_plugin_files(&self) -> Vec<(&'static str, String)> {
        let entry_source = match self.host {
            Host::Opencode => include_str!("shims/opencode.ts"),
            Host::Dsh => include_str!("shims/dsh.ts"),
            Host::Openclaw => include_str!("shims/openclaw.ts"),
            Host::Claude | Host::Codex | Host::Gemini | Host::Cursor => return Vec::new(),
        };
        let mut package =
            json!({ "name": "teamplane-guard", "private": true, "type": "module", "teamplane": self.program });
        let mut files = Vec::new();
        if self.host == Host::Openclaw {
            package["openclaw"] = json!({ "extensions": [format!("./{PLUGIN_ENTRY_FILE}")] });
            let manifest = json!({
                "id": "teamplane",
                "name": "Teamplane",
                "activation": { "onStartup": true },
                "configSchema": { "type": "object", "additionalProperties": false },
            });
            files.push(("openclaw.plugin.json", format!("{manifest:#}\n")));
        }
        files.extend([
            ("package.json", format!("{package:#}\n")),
            ("guard.ts", include_str!("shims/guard.ts").into()),
            (PLUGIN_ENTRY_FILE, entry_source.into()),
        ]);
        files
    }
}

fn build_hook_entry(event: &str, hook: Value) -> JsonEntry {
    JsonEntry::ListItem(format!("hooks.{event}"), hook)
}

fn build_server_entry(server: Value) -> JsonEntry {
    JsonEntry::Set("mcpServers.teamplane".into(), server)
}

/// Returns the MCP entry for DeepSeek Harness's `cordis.patch.yml`. Values are quoted as JSON, which is valid YAML.
pub fn format_dsh_server_entry(program: &str, arguments: &[String], url: Option<&str>) -> String {
    let program = json!(program);
    let arguments = json!(arguments);
    let url_line = url.map(|url| format!("          TEAMPLANE_URL: {}\n", json!(url))).unwrap_or_default();
    format!(
        "\
- insert:
    - id: mcp-teamplane
      name: '@deepseek-ai/dsh-mcp-client'
      config:
        serverName: teamplane
        transport: stdio
        command: {program}
        args: {arguments}
        failOnStartupError: false
        toolCallTimeoutMs: {TOOL_TIMEOUT_MS}
        env:
{url_line}          TEAMPLANE_TOKEN: !!js process.env.TEAMPLANE_TOKEN ?? ''
"
    )
}
