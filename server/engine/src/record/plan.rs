//! The plan's nodes, claims and drift as records.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use teamplane_model::Timestamp;
use teamplane_model::id::{NodeId, PrincipalId};
use teamplane_model::plan::{Claim, Drift, Node, Pause, PlanInfo};

use super::Record;

/// The id of the `PlanHead`, and of the counter that holds the plan's version.
pub(crate) const PLAN_RECORD_ID: &str = "plan";

/// A task node is indexed by its task id.
impl Record for Node {
    fn get_id(&self) -> &str {
        &self.id
    }

    fn is_live(&self) -> bool {
        !self.removed
    }

    fn list_index_keys(&self) -> Vec<String> {
        self.task_id.iter().map(String::from).collect()
    }

    fn get_deadline(&self) -> Option<Timestamp> {
        self.kept_until
    }
}

/// A task has at most one claim. Indexed by principal and by [`build_worker_key`].
impl Record for Claim {
    fn get_id(&self) -> &str {
        &self.task_id
    }

    fn is_live(&self) -> bool {
        !self.ended
    }

    fn list_index_keys(&self) -> Vec<String> {
        vec![String::from(&self.principal), build_worker_key(&self.principal, &self.worker)]
    }
}

/// Returns the key that identifies `worker` among the workers of all principals.
pub fn build_worker_key(principal: &PrincipalId, worker: &str) -> String {
    format!("{principal}/{worker}")
}

/// The plan-wide state. Claiming a task does not change it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanHead {
    pub info: Option<PlanInfo>,
    /// The plan version of the last edit.
    #[serde(rename = "edited")]
    pub last_edit_version: u64,
    pub next_rank: u64,
    pub pause: Option<Pause>,
    /// The most recently removed nodes, each with the plan version of its removal.
    pub removals: VecDeque<(u64, NodeId)>,
    /// The plan version of the last entry that was evicted from `removals`.
    #[serde(rename = "forgotten")]
    pub evicted_removal_version: u64,
}

impl Record for PlanHead {
    fn get_id(&self) -> &str {
        PLAN_RECORD_ID
    }
}

/// Drift outlives its claim, so that neither releasing the claim nor changing the worker name clears it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DriftRecord {
    pub id: String,
    pub drift: Drift,
    pub cleared: bool,
}

/// Indexed by task and by principal.
impl Record for DriftRecord {
    fn get_id(&self) -> &str {
        &self.id
    }

    fn is_live(&self) -> bool {
        !self.cleared
    }

    fn list_index_keys(&self) -> Vec<String> {
        vec![String::from(&self.drift.task_id), String::from(&self.drift.principal)]
    }
}

/// The reason why a worker lost its claim, stored until it is delivered. `id` is the [`build_worker_key`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimEndNotice {
    pub id: String,
    pub message: String,
    /// `None` once the notice is delivered or has expired.
    #[serde(rename = "keptUntil")]
    pub expires_at: Option<Timestamp>,
}

impl Record for ClaimEndNotice {
    fn get_id(&self) -> &str {
        &self.id
    }

    fn is_live(&self) -> bool {
        self.expires_at.is_some()
    }

    fn get_deadline(&self) -> Option<Timestamp> {
        self.expires_at
    }
}
