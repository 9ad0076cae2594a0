//! Caches derived from the plan. Each is keyed by the snapshot, so it also follows other servers' commits.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use teamplane_model::Result;
use teamplane_model::id::{ApprovalId, ProjectName};
use teamplane_model::plan::{Node, Proposal, Schedule};

use super::board::{Board, NodeJsonCache};
use super::records::{get_plan_info, get_plan_version};
use crate::ReadContext;
use crate::store::Table;

/// Beyond this many changed nodes, rebuilding the schedule is faster than updating it.
const MAX_INCREMENTAL_UPDATES: usize = 500;

#[derive(Default)]
struct PlanCaches(Mutex<HashMap<CacheKey, Arc<PlanCache>>>);

#[derive(PartialEq, Eq, Hash)]
struct CacheKey {
    project: ProjectName,
    /// The writer is ahead of the readers and must not wait for them, so it has a cache of its own.
    is_writer: bool,
}

#[derive(Default)]
struct PlanCache {
    schedule: Mutex<CachedSchedule>,
    digest: Mutex<CachedDigest>,
    node_json: Mutex<NodeJsonCache>,
    /// The plan version of the last export attempt.
    exported_version: Mutex<u64>,
}

#[derive(Default)]
struct CachedSchedule {
    /// The table from which `schedule` was computed.
    nodes: Table<Node>,
    schedule: Arc<Schedule>,
}

#[derive(Default)]
struct CachedDigest {
    plan_version: u64,
    proposal_ids: Vec<ApprovalId>,
    digest: String,
}

fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn get_plan_cache(view: &ReadContext) -> Arc<PlanCache> {
    let key = CacheKey { project: view.get_project_name().clone(), is_writer: view.pending_approval_uses.is_some() };
    lock_mutex(&view.engine.extensions.get_or_default::<PlanCaches>().0).entry(key).or_default().clone()
}

/// Returns the schedule of the view's plan. Claims, completions and inbox tasks update it incrementally, and any
/// other change rebuilds it. Drop the result before changing a node, or the next update copies it.
pub fn get_schedule(view: &ReadContext) -> Arc<Schedule> {
    let cache = get_plan_cache(view);
    let nodes = view.get_table::<Node>();
    let mut cached = lock_mutex(&cache.schedule);
    if cached.nodes.get_generation() != nodes.get_generation() {
        if !cached.update_incrementally(nodes) {
            cached.schedule = Arc::new(Schedule::new(nodes.iter().cloned()));
        }
        cached.nodes = nodes.clone();
    }
    cached.schedule.clone()
}

impl CachedSchedule {
    /// Applies the changes that lead to `nodes`. Returns false if the schedule must be rebuilt instead.
    fn update_incrementally(&mut self, nodes: &Table<Node>) -> bool {
        // A removed node has no new value, which makes the whole list `None`.
        let updates: Option<Vec<_>> = nodes.iter_changes_since(&self.nodes).map(|(_, after)| after).collect();
        let Some(mut updates) = updates else { return false };
        if updates.len() > MAX_INCREMENTAL_UPDATES {
            return false;
        }
        updates.sort_by_key(|node| (node.version, node.rank));
        updates.into_iter().all(|node| Arc::make_mut(&mut self.schedule).try_update_node(node))
    }
}

/// Returns the digest of the board that the plan and `proposals` would export as.
pub fn get_plan_digest(view: &ReadContext, proposals: &[Proposal]) -> Result<String> {
    let plan_version = get_plan_version(view);
    let proposal_ids: Vec<_> = proposals.iter().map(|proposal| proposal.id.clone()).collect();
    let cache = get_plan_cache(view);
    let mut cached = lock_mutex(&cache.digest);
    if cached.plan_version != plan_version || cached.proposal_ids != proposal_ids {
        let schedule = get_schedule(view);
        let info = get_plan_info(view);
        let board = Board::new(plan_version, &info, &schedule, proposals, &mut lock_mutex(&cache.node_json))?;
        *cached = CachedDigest { plan_version, proposal_ids, digest: board.digest };
    }
    Ok(cached.digest.clone())
}

/// Stores the plan's version as exported. Returns true if it differs from the version that was stored before.
pub fn mark_version_exported(view: &ReadContext) -> bool {
    let plan_version = get_plan_version(view);
    std::mem::replace(&mut *lock_mutex(&get_plan_cache(view).exported_version), plan_version) != plan_version
}
