//! The hash-chained log.

use macro_rules_attribute::apply;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::id::{EventId, PrincipalId, ProjectName, TaskId};
use crate::operation::Access;
use crate::{EventType, Spec, Timestamp};

pub const STREAM_PATH: &str = "/v1/stream";

#[apply(wire)]
pub struct Event {
    /// From 1, across the whole team.
    pub seq: u64,
    pub id: EventId,
    pub at: Timestamp,
    #[serde(rename = "type")]
    pub event_type: EventType,
    /// A principal's id, or `system`.
    pub actor: PrincipalId,
    pub project: Option<ProjectName>,
    /// The task that it concerns.
    pub task: Option<TaskId>,
    /// Has `redacted: true` when the reader may not see all of it.
    pub data: Value,
    pub prev_hash: String,
    /// SHA-256 of the canonical JSON of all the other members.
    pub hash: String,
}

impl Event {
    /// Returns `None` if `data` does not have the shape of `T`, which includes a redacted event that lacks a field.
    pub fn parse_data<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&self.data).ok()
    }
}

/// Lists the project's events, oldest first.
#[apply(wire)]
#[derive(Default)]
pub struct ListEvents {
    /// Only events after this `seq`.
    pub since: Option<u64>,
    /// Only events before this `seq`.
    pub before: Option<u64>,
    #[serde(default)]
    pub newest_first: bool,
    /// Prefixes of types, separated by commas.
    pub types: Option<String>,
    /// An id or a name.
    pub actor: Option<String>,
    pub task: Option<String>,
    pub limit: Option<u32>,
    /// If there is none yet, wait up to this long, at most 300.
    pub wait_seconds: Option<u64>,
}

#[apply(wire)]
pub struct Events {
    pub events: Vec<Event>,
    /// Whether the page was full, so that more may follow.
    pub more: bool,
    /// The newest `seq` in the log.
    pub head: u64,
}

operation!(ListEvents => Events, Spec::new_get("event.list", "/v1/events").allow_task_tokens());

/// Returns the whole team's log, unredacted, a page at a time.
#[apply(wire)]
pub struct ExportEvents {
    pub since: Option<u64>,
    pub limit: Option<u32>,
}

operation!(ExportEvents => Events, Spec::new_get("audit.export", "/v1/audit/export").access(Access::TeamOwner));

/// Reads every stored event and checks the chain against the signed head and the latest checkpoint.
#[apply(wire)]
pub struct VerifyAudit {}

#[apply(wire)]
pub struct Verdict {
    pub ok: bool,
    /// How many events passed verification.
    pub events: u64,
    pub broken_at: Option<u64>,
    pub reason: Option<String>,
}

operation!(VerifyAudit => Verdict, Spec::new_get("audit.verify", "/v1/audit/verify").access(Access::SignedIn));

/// The server's signed statement that event `seq` had this hash.
#[apply(wire)]
pub struct Checkpoint {
    pub v: u8,
    pub seq: u64,
    pub hash: String,
    pub at: Timestamp,
    /// Ed25519 over the canonical JSON of the other four, in base64url.
    pub sig: String,
}

/// Signs the head of the log.
#[apply(wire)]
pub struct SignCheckpoint {}

operation!(SignCheckpoint => Checkpoint, Spec::new_post("audit.sign", "/v1/audit/checkpoint").access(Access::TeamOwner));

/// Reports that the server is running.
#[apply(wire)]
pub struct CheckHealth {}

#[apply(wire)]
pub struct Health {
    pub ok: bool,
    pub name: String,
    pub at: Timestamp,
    pub version: String,
    /// The server's public URL, if one is configured.
    pub public_url: Option<String>,
}

operation!(CheckHealth => Health, Spec::new_get("health", "/healthz").access(Access::Public));
