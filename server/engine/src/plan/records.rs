//! The plan's head record and version, and how a change to one node is stored.

use std::sync::Arc;

use teamplane_model::id::NodeId;
use teamplane_model::plan::{Node, PlanInfo, PlanSettings};

use crate::record::{Counter, PLAN_RECORD_ID, PlanHead};
use crate::{ReadContext, Tx};

const MAX_TRACKED_REMOVALS: usize = 1000;

impl PlanHead {
    pub fn from_view(view: &ReadContext) -> Arc<Self> {
        view.get_record(PLAN_RECORD_ID).cloned().unwrap_or_default()
    }

    /// Records that `node_id` was removed in `version`, and evicts the oldest removal beyond the limit.
    pub fn record_removal(&mut self, version: u64, node_id: &NodeId) {
        self.removals.push_back((version, node_id.clone()));
        if self.removals.len() > MAX_TRACKED_REMOVALS
            && let Some((evicted_version, _)) = self.removals.pop_front()
        {
            self.evicted_removal_version = evicted_version;
        }
    }
}

/// Returns the plan's version, which starts at 1 and rises with every change to a node.
pub fn get_plan_version(view: &ReadContext) -> u64 {
    view.get_record::<Counter>(PLAN_RECORD_ID).map_or(1, |counter| counter.value)
}

/// Raises the plan's version by one, or to `min_version` if that is higher, and returns it.
pub fn increment_version(tx: &mut Tx, min_version: u64) -> u64 {
    let value = (get_plan_version(tx) + 1).max(min_version);
    tx.put_record(Counter { id: PLAN_RECORD_ID.into(), value }).value
}

/// Returns the plan's name and goal. An unnamed plan has its project's name.
pub fn get_plan_info(view: &ReadContext) -> PlanInfo {
    let stored = PlanHead::from_view(view).info.clone();
    stored.unwrap_or_else(|| PlanInfo { name: view.get_project_name().into(), goal: String::new() })
}

pub fn get_plan_settings(view: &ReadContext) -> PlanSettings {
    view.require_project().map(|project| project.settings.plan.clone()).unwrap_or_default()
}

/// Stores a changed copy of `node` as a new version of the plan.
pub fn update_node(tx: &mut Tx, node: &Node, change: impl FnOnce(&mut Node)) -> Arc<Node> {
    let mut updated = node.clone();
    change(&mut updated);
    updated.version = increment_version(tx, 0);
    updated.updated_at = tx.now;
    tx.put_record(updated)
}
