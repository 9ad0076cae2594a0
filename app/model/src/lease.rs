//! Leases: expiring locks on files, directories, symbols, branches and memory namespaces.

use macro_rules_attribute::apply;

use crate::id::{HolderId, LeaseId, PrincipalId, TaskId, WaiterId};
use crate::operation::Done;
pub use crate::resource::to_index_key;
use crate::time::TtlBounds;
use crate::{Error, ErrorCode, Resource, Result, Spec, Timestamp};

pub const TTL_BOUNDS: TtlBounds = TtlBounds { min_seconds: 30, default_seconds: 900, max_seconds: 7200 };

#[apply(unit_enum)]
#[derive(Default)]
pub enum Mode {
    #[default]
    Exclusive,
    Shared,
}

impl Mode {
    pub fn conflicts_with(self, other: Self) -> bool {
        self == Self::Exclusive || other == Self::Exclusive
    }
}

#[apply(unit_enum)]
pub enum EndReason {
    Released,
    Expired,
    /// Its mandate or its principal ended.
    Revoked,
}

#[apply(wire)]
pub struct Lease {
    pub id: LeaseId,
    pub key: Resource,
    pub mode: Mode,
    /// The mandate under which it was taken, else the principal.
    pub holder: HolderId,
    pub principal: PrincipalId,
    pub task: Option<TaskId>,
    /// Increases monotonically across the project.
    pub fencing: u64,
    pub acquired_at: Timestamp,
    pub renewed_at: Timestamp,
    pub expires_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub ended_reason: Option<EndReason>,
    /// What has been changed under a lease on a symbol.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines: Option<crate::symbol::Lines>,
    /// A message, set if another task's change to the same file has landed since the lease was acquired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outdated: Option<String>,
    /// A message, set if an open pull request changed the same files when the lease was acquired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// A queued request for leases on `keys`.
#[apply(wire)]
pub struct Waiter {
    pub id: WaiterId,
    pub keys: Vec<Resource>,
    pub mode: Mode,
    pub holder: HolderId,
    pub principal: PrincipalId,
    pub task: Option<TaskId>,
    /// The queue position. The lowest is served first.
    pub turn: u64,
    pub expires_at: Timestamp,
    pub left: bool,
}

/// Parses a lease key from user input. `billing/**` denotes the directory; any other pattern is rejected.
pub fn parse_key(text: &str) -> Result<Resource> {
    let build_error = |message: String| {
        Error::invalid(ErrorCode::InvalidLeaseKey, message)
            .with_hint("use file:PATH, dir:PATH, symbol:PATH#NAME, branch:NAME or memory:NAMESPACE")
    };
    let normalized = match (text.split_once(':'), text.strip_suffix("/**")) {
        (Some(("file" | "dir", _)), Some(directory)) => {
            format!("dir:{}", directory.split_once(':').unwrap_or_default().1)
        }
        (None, Some(directory)) => format!("dir:{directory}"),
        _ => text.into(),
    };
    let key: Resource = normalized.parse().map_err(|error: Error| build_error(error.message))?;
    match key.get_path() {
        Some(path) if path.as_str().contains('*') => Err(build_error(format!("{text:?}: patterns cannot be leased"))),
        Some(path) if path.is_control() => Err(build_error(format!("{text:?}: .git and .teamplane cannot be leased"))),
        None if matches!(key, Resource::Task(_) | Resource::Other(_)) => {
            Err(build_error(format!("{text:?} is not a lease key")))
        }
        _ => Ok(key),
    }
}

#[apply(wire)]
#[derive(Default)]
pub struct LeaseTerms {
    /// The mandate's task by default.
    pub task: Option<String>,
    #[serde(default)]
    pub mode: Mode,
    pub ttl_seconds: Option<u64>,
    /// Queue for up to this long, at most 300, instead of being refused.
    pub wait_seconds: Option<u64>,
}

/// Acquires a lease on a file, directory, symbol, branch or memory namespace.
#[apply(wire)]
#[derive(Default)]
pub struct AcquireLease {
    pub key: String,
    #[serde(flatten)]
    pub terms: LeaseTerms,
}

operation!(AcquireLease => Lease, Spec::new_post("lease.acquire", "/v1/leases").with_created_status().allow_task_tokens());

/// Acquires several leases atomically.
#[apply(wire)]
#[derive(Default)]
pub struct AcquireLeases {
    pub keys: Vec<String>,
    #[serde(flatten)]
    pub terms: LeaseTerms,
}

operation!(AcquireLeases => Leases, Spec::new_post("lease.acquire_all", "/v1/leases/batch").with_created_status().allow_task_tokens());

/// Extends a lease from now, never beyond its mandate.
#[apply(wire)]
pub struct RenewLease {
    pub id: LeaseId,
    pub ttl_seconds: Option<u64>,
}

operation!(RenewLease => Lease, Spec::new_post("lease.renew", "/v1/leases/{id}/renew").allow_task_tokens());

/// Releases a lease. An owner may release any lease.
#[apply(wire)]
pub struct ReleaseLease {
    pub id: LeaseId,
}

operation!(ReleaseLease => Done, Spec::new_delete("lease.release", "/v1/leases/{id}").allow_task_tokens());

/// Lists leases, oldest first, and who is waiting.
#[apply(wire)]
#[derive(Default)]
pub struct ListLeases {
    /// Only those in force.
    #[serde(default)]
    pub live: bool,
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[apply(wire)]
#[derive(Default)]
pub struct Leases {
    pub leases: Vec<Lease>,
    pub waiters: Vec<Waiter>,
    pub next_cursor: Option<String>,
}

operation!(ListLeases => Leases, Spec::new_get("lease.list", "/v1/leases").allow_task_tokens());
