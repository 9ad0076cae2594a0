//! Determines which paths a tool call reads or writes, for the tools of every host.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use teamplane_model::guard::Host;
use teamplane_model::{Error, ErrorCode, Result};

use crate::change::{Change, Target};
use crate::hook::{Hook, ToolInput};
use crate::patch;
use crate::shell::{self, Effects};

/// An unknown tool counts as writing its path arguments if its name contains one of these verbs.
const WRITE_VERBS: [&str; 9] = ["write", "edit", "create", "delete", "remove", "move", "rename", "patch", "replace"];

/// Returns the effects of the tool call in `hook`. Every target has an absolute path.
pub fn analyze_call(hook: &Hook) -> Result<Effects> {
    if hook.is_shell() {
        let cwd = hook.cwd.join(hook.input.working_directory.as_deref().unwrap_or_default());
        return Ok(shell::analyze_script(hook.get_shell_command().unwrap_or_default(), &cwd));
    }
    let mut targets = find_targets(&hook.tool.to_ascii_lowercase(), &hook.input).ok_or_else(|| {
        let message = format!("the guard cannot determine which file the tool {:?} writes", hook.tool);
        Error::invalid(ErrorCode::UnreadableCall, message).with_hint("include the file's path in the call")
    })?;
    for target in &mut targets {
        target.path = resolve_host_path(hook, target)?;
    }
    Ok(Effects { targets, ..Effects::default() })
}

/// Returns `None` if `tool`, a lowercase name, is empty, or writes a file that `input` does not identify.
fn find_targets(tool: &str, input: &ToolInput) -> Option<Vec<Target>> {
    let change = match (tool, input.command.as_deref()) {
        ("", _) => return None,
        ("apply_patch" | "applypatch" | "patch", _) => {
            return input.patch.as_deref().map(patch::parse_targets).filter(|targets| !targets.is_empty());
        }
        ("str_replace_editor", Some("view")) => Change::Read,
        ("write" | "write_file" | "create_file" | "fs_write", _) | ("str_replace_editor", Some("create")) => {
            input.content.clone().map_or(Change::Opaque, Change::Overwrite)
        }
        ("edit" | "multiedit" | "replace" | "strreplace" | "str_replace_editor", _) => {
            input.replacements.clone().map_or(Change::Opaque, Change::Replace)
        }
        ("notebookedit" | "editnotebook", _) => Change::Opaque,
        ("delete", _) => Change::Unlink,
        _ => return Some(infer_unknown_tool_targets(tool, input)),
    };
    Some(vec![Target::new(input.path.as_ref()?, change)])
}

fn infer_unknown_tool_targets(tool: &str, input: &ToolInput) -> Vec<Target> {
    let is_write = WRITE_VERBS.iter().any(|verb| tool.contains(verb)) && !tool.contains("director");
    // A relative path that is passed to an MCP server need not be on this machine.
    let local_paths = input.all_paths.iter().filter(|path| path.starts_with('/') || !tool.starts_with("mcp"));
    local_paths.map(|path| Target::new(path, if is_write { Change::Opaque } else { Change::Read })).collect()
}

/// Returns the absolute path that the host will access for `target`, after the host's own expansions.
fn resolve_host_path(hook: &Hook, target: &Target) -> Result<PathBuf> {
    let raw_path = target.path.to_string_lossy();
    let expanded_path = std::env::home_dir().zip(raw_path.strip_prefix("~/")).map(|(home, rest)| home.join(rest));
    Ok(match (hook.host, expanded_path) {
        (Host::Gemini, _) => resolve_gemini_path(hook, &raw_path, &target.change)?,
        (Host::Claude | Host::Cursor | Host::Openclaw, Some(expanded_path)) => expanded_path,
        (Host::Openclaw, None) => hook.cwd.join(raw_path.trim_prefix('@')),
        _ => hook.cwd.join(&target.path),
    })
}

/// Gemini CLI rewrites a path after the hook has run: it removes a leading `@`, decodes percent escapes, and searches
/// for a missing file. The result of that search is unknown, so such a call fails with `ambiguous_path`.
fn resolve_gemini_path(hook: &Hook, raw_path: &str, change: &Change) -> Result<PathBuf> {
    let is_literal = raw_path.split('/').next().is_some_and(|segment| hook.cwd.join(segment).exists());
    let unprefixed_path = match raw_path.strip_prefix('@') {
        Some(rest) if !is_literal => rest.trim_start_matches('/'),
        _ => raw_path,
    };
    let decoded_path = percent_decode_str(unprefixed_path).decode_utf8().unwrap_or(unprefixed_path.into());
    let path = hook.cwd.join(&*decoded_path);
    let edits_existing_file = matches!(change, Change::Replace(edits) if edits.iter().any(|edit| !edit.old.is_empty()));
    let would_search = hook.tool == "replace" && Path::new(raw_path).is_relative() && !path.exists();
    if would_search && (edits_existing_file || !raw_path.contains('/')) {
        let message = format!("{raw_path:?} does not exist in {}", hook.cwd.display());
        return Err(Error::invalid(ErrorCode::AmbiguousPath, message).with_hint("give the file's absolute path"));
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn analyze_payload(host: Host, payload: Value) -> Result<Vec<Target>> {
        analyze_call(&Hook::parse(host, format!("\u{feff}{payload}").as_bytes())).map(|effects| effects.targets)
    }

    fn build_payload(tool: &str, input: Value) -> Value {
        json!({"cwd": "/repo", "tool_name": tool, "tool_input": input})
    }

    #[test]
    fn parses_write_payload_of_every_host() {
        let patch = "*** Begin Patch\n*** Add File: a.txt\n+x\n*** End Patch";
        let dsh = json!({"name": "str_replace_editor", "agent": {"session": {"header": {"cwd": "/repo"}}},
            "arguments": {"command": "create", "path": "a.txt", "file_text": "x\n"}});
        let cursor = json!({"cwd": "", "workspace_roots": ["/repo"], "tool_name": "Write",
            "tool_input": {"path": "a.txt", "contents": "x\n"}});
        for (host, payload) in [
            (Host::Claude, build_payload("Write", json!({"file_path": "/repo/a.txt", "content": "x\n"}))),
            (Host::Codex, build_payload("apply_patch", json!({"command": patch}))),
            (Host::Gemini, build_payload("write_file", json!({"file_path": "@a%2Etxt", "content": "x\n"}))),
            (Host::Cursor, cursor),
            (Host::Dsh, dsh),
            (
                Host::Opencode,
                json!({"cwd": "/repo", "input": {"tool": "apply_patch"}, "output": {"args": {"patchText": patch}}}),
            ),
            (Host::Openclaw, json!({"cwd": "/repo", "toolName": "apply_patch", "params": {"input": patch}})),
        ] {
            let expected = [Target::new("/repo/a.txt", Change::Overwrite("x\n".into()))];
            assert_eq!(analyze_payload(host, payload).unwrap(), expected, "{host}");
        }
    }

    #[test]
    fn applies_multiple_edits_in_order() {
        let edits =
            json!([{"oldText": "a", "newText": "b b"}, {"old_string": "b", "new_string": "c", "replace_all": true}]);
        let targets =
            analyze_payload(Host::Claude, build_payload("MultiEdit", json!({"file_path": "a", "edits": edits})))
                .unwrap();
        assert_eq!(targets[0].change.apply_to_text("a").as_deref(), Some("c c"));
    }

    #[test]
    fn rejects_write_without_identifiable_file() {
        let bare_name_edit = json!({"file_path": "only.txt", "old_string": "a", "new_string": "b"});
        assert!(
            analyze_payload(Host::Gemini, build_payload("replace", bare_name_edit))
                .unwrap_err()
                .has_code(ErrorCode::AmbiguousPath)
        );
        for payload in [
            build_payload("Write", json!({"content": "x"})),
            build_payload("apply_patch", json!({"command": "x"})),
            json!([]),
        ] {
            assert!(analyze_payload(Host::Codex, payload).unwrap_err().has_code(ErrorCode::UnreadableCall));
        }
    }

    #[test]
    fn classifies_unknown_tool_by_name() {
        let analyze_tool =
            |tool, path| analyze_payload(Host::Claude, build_payload(tool, json!({"path": path}))).unwrap();
        assert_eq!(analyze_tool("mcp__files__write_file", "/repo/a"), [Target::new("/repo/a", Change::Opaque)]);
        assert_eq!(analyze_tool("Grep", "src"), [Target::new("/repo/src", Change::Read)]);
        assert_eq!(analyze_tool("mcp__forge__create_file", "src/a"), []);
    }
}
