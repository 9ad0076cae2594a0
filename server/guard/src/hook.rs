//! Parses the hook payload of every host into one set of types. No other module of the guard reads payload JSON.
//!
//! Each field is read from the first of several keys that has the expected type. Serde aliases cannot express that:
//! they reject a payload with two of the keys, or with a key of another type, which an MCP tool may well send.

use std::path::PathBuf;

use serde_json::Value;
use teamplane_model::guard::Host;

use crate::change::Replacement;

const SHELL_TOOLS: [&str; 7] = ["bash", "shell", "run_shell_command", "exec", "exec_command", "pwsh", "terminal"];
const INPUT_POINTERS: [&str; 5] = ["/tool_input", "/arguments", "/output/args", "/params", "/args"];
const PATH_KEYS: [&str; 8] =
    ["file_path", "filePath", "path", "notebook_path", "target_file", "target_notebook", "filename", "dir_path"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Event {
    /// A conversation starts, resumes or was compacted.
    Start,
    /// A prompt is about to be sent to the model, in a host that does not report compaction.
    Prompt,
    /// The conversation is about to be compacted, in a host that accepts no context at that point.
    Compacting,
    BeforeTool,
    AfterTool,
    /// An event that the guard ignores.
    Other,
}

pub struct Hook {
    pub host: Host,
    pub event: Event,
    pub cwd: PathBuf,
    pub session: Option<String>,
    /// The tool's name, or an empty string if the payload has none.
    pub tool: String,
    pub input: ToolInput,
}

/// The arguments of a tool call. Which of them are meaningful depends on the tool.
pub struct ToolInput {
    /// The script of a shell tool, or the subcommand of `str_replace_editor`.
    pub command: Option<String>,
    /// The directory in which a shell tool runs, relative to `Hook::cwd`.
    pub working_directory: Option<String>,
    /// The file that a single-file tool accesses.
    pub path: Option<String>,
    /// Every path argument, including the source and destination of a move.
    pub all_paths: Vec<String>,
    /// The complete new content of the file.
    pub content: Option<String>,
    pub patch: Option<String>,
    /// `None` unless every edit has both an old and a new text.
    pub replacements: Option<Vec<Replacement>>,
}

impl Hook {
    /// Never fails: an invalid `payload` becomes a call without a tool name, which is denied inside a project.
    pub fn parse(host: Host, payload: &[u8]) -> Self {
        let payload: Value = serde_json::from_slice(payload.trim_prefix("\u{feff}".as_bytes())).unwrap_or_default();
        let find_text = |pointers: &[&str]| {
            pointers.iter().filter_map(|pointer| payload.pointer(pointer)?.as_str()).find(|text| !text.is_empty())
        };
        let input = INPUT_POINTERS.into_iter().find_map(|pointer| payload.pointer(pointer));
        // Cursor also runs the hooks in Claude Code's settings. Its own hook decides, so this duplicate is ignored.
        let is_cursor_duplicate = host == Host::Claude && payload.get("cursor_version").is_some();
        let cwd = find_text(&["/cwd", "/agent/session/header/cwd", "/workspace_roots/0"]).unwrap_or(".");
        Self {
            host: if is_cursor_duplicate { Host::Cursor } else { host },
            event: if is_cursor_duplicate { Event::Other } else { Event::from_name(find_text(&["/hook_event_name"])) },
            cwd: std::path::absolute(cwd).unwrap_or_else(|_| cwd.into()),
            session: find_text(&["/session_id", "/conversation_id", "/input/sessionID"]).map(String::from),
            tool: find_text(&["/tool_name", "/name", "/input/tool", "/toolName"]).unwrap_or_default().into(),
            input: ToolInput::from_json(input.unwrap_or(&Value::Null)),
        }
    }

    pub fn is_shell(&self) -> bool {
        SHELL_TOOLS.iter().any(|name| self.tool.eq_ignore_ascii_case(name))
    }

    pub fn get_shell_command(&self) -> Option<&str> {
        if self.is_shell() { self.input.command.as_deref() } else { None }
    }
}

impl Event {
    fn from_name(name: Option<&str>) -> Self {
        match name.map(str::to_ascii_lowercase).as_deref() {
            None | Some("pretooluse" | "beforetool") => Self::BeforeTool,
            Some("posttooluse" | "aftertool") => Self::AfterTool,
            Some("sessionstart") => Self::Start,
            Some("beforeagent") => Self::Prompt,
            Some("precompact") => Self::Compacting,
            Some(_) => Self::Other,
        }
    }
}

impl ToolInput {
    fn from_json(input: &Value) -> Self {
        let all_path_keys = PATH_KEYS.into_iter().chain(["source", "destination"]);
        let patch_keys = ["command", "patchText", "input", "patch"];
        let edits = input.get("edits").and_then(Value::as_array).map_or(std::slice::from_ref(input), Vec::as_slice);
        Self {
            command: find_string(input, &["command", "cmd"]),
            working_directory: find_string(input, &["workdir", "dir_path", "cwd", "working_directory"]),
            path: find_string(input, &PATH_KEYS).filter(|path| !path.is_empty()),
            all_paths: all_path_keys
                .filter_map(|key| find_string(input, &[key]))
                .filter(|path| !path.is_empty())
                .collect(),
            content: find_string(input, &["content", "contents", "file_text"]),
            patch: input.as_str().map(String::from).or_else(|| find_string(input, &patch_keys)),
            replacements: edits.iter().map(parse_replacement).collect(),
        }
    }
}

fn parse_replacement(edit: &Value) -> Option<Replacement> {
    Some(Replacement {
        old: find_string(edit, &["old_string", "oldString", "old_str", "oldText"])?,
        new: find_string(edit, &["new_string", "newString", "new_str", "newText"])?,
        replace_all: ["replace_all", "replaceAll", "allow_multiple"].iter().any(|key| edit[key] == true),
    })
}

/// Returns the value of the first of `keys` that is a string in `object`.
fn find_string(object: &Value, keys: &[&str]) -> Option<String> {
    keys.iter().find_map(|key| object.get(key)?.as_str()).map(String::from)
}
