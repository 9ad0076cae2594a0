//! Serializes the guard's response in each host's format. Where the host permits, an allowed call produces no output,
//! because an explicit "allow" would skip the host's own permission prompts.

use serde_json::{Value, json};
use teamplane_model::guard::Host;

use crate::hook::Event;

pub enum HookResponse {
    None,
    /// Text to inject into the context of the model.
    Context(String),
    Deny(String),
}

impl HookResponse {
    /// Returns the JSON for standard output, if any. Codex ignores a denial that has any additional key.
    pub fn to_host_json(&self, host: Host, event: Event) -> Option<Value> {
        Some(match (self, host) {
            // Cursor treats a response without `permission` as a failed hook.
            (Self::None, Host::Cursor) if matches!(event, Event::BeforeTool | Event::Other) => {
                json!({"permission": "allow"})
            }
            (Self::None, Host::Cursor) => json!({}),
            (Self::None, _) => return None,
            (Self::Deny(reason), Host::Claude | Host::Codex) => json!({"hookSpecificOutput": {
                "hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason,
            }}),
            (Self::Deny(reason), Host::Gemini | Host::Opencode) => json!({"decision": "deny", "reason": reason}),
            (Self::Deny(reason), Host::Cursor) => {
                json!({"permission": "deny", "user_message": reason, "agent_message": reason})
            }
            (Self::Deny(reason), Host::Dsh) => json!({"kind": "deny", "reason": reason}),
            (Self::Deny(reason), Host::Openclaw) => json!({"block": true, "blockReason": reason}),
            (Self::Context(text), Host::Claude | Host::Codex | Host::Gemini) => {
                json!({"hookSpecificOutput": {"hookEventName": get_event_name(host, event), "additionalContext": text}})
            }
            (Self::Context(text), Host::Cursor) => json!({"additional_context": text}),
            (Self::Context(text), Host::Opencode | Host::Dsh | Host::Openclaw) => json!({"context": text}),
        })
    }
}

fn get_event_name(host: Host, event: Event) -> &'static str {
    match (event, host) {
        (Event::Start, _) => "SessionStart",
        (Event::Prompt, _) => "BeforeAgent",
        (Event::BeforeTool, _) => "PreToolUse",
        (_, Host::Gemini) => "AfterTool",
        _ => "PostToolUse",
    }
}

/// Returns the event at which `host` passes file notes to the model.
pub fn get_notes_event(host: Host) -> Option<Event> {
    match host {
        Host::Claude | Host::Codex | Host::Opencode | Host::Dsh => Some(Event::BeforeTool),
        Host::Gemini | Host::Cursor => Some(Event::AfterTool),
        Host::Openclaw => None,
    }
}
