//! The plan as it is saved on the server, kept current by deltas.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use leptos::prelude::*;
use teamplane_model::id::NodeId;
use teamplane_model::plan::{Drift, Enforcement, Flag, Holder, Node, PlanDelta, PlanInfo, Schedule, SummarizePlan};

use super::board::{Board, NodeKey};
use crate::data::{Query, topics, use_query};
use crate::{browser, ui};

const VERSION_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_VERSION_POLLS: usize = 200;

/// A snapshot of the saved plan.
pub struct SavedPlan {
    pub version: u64,
    pub info: PlanInfo,
    pub board: Arc<Board>,
    pub holders: Vec<Holder>,
    pub drift: Vec<Drift>,
    pub flags: Vec<Flag>,
    pub enforcement: Enforcement,
}

impl SavedPlan {
    /// Applies `delta` to `previous`. If no node changed, the result shares the board of `previous`.
    pub fn from_delta(previous: Option<&Self>, delta: &PlanDelta) -> Self {
        let base = if delta.full { None } else { previous };
        let board = match base {
            Some(base) if delta.nodes.is_empty() && delta.removed.is_empty() => base.board.clone(),
            _ => {
                let changed_ids: HashSet<_> = delta.nodes.iter().map(|node| &node.id).chain(&delta.removed).collect();
                let base_nodes = base.iter().flat_map(|base| base.board.get_nodes());
                let unchanged_nodes = base_nodes.filter(|node| !changed_ids.contains(&node.id)).cloned();
                Arc::new(Board::new(Schedule::new(unchanged_nodes.chain(delta.nodes.iter().map(Into::into)))))
            }
        };
        Self {
            version: delta.version,
            info: delta.plan.clone(),
            board,
            holders: delta.holders.clone(),
            drift: delta.drift.clone(),
            flags: delta.flags.clone(),
            enforcement: delta.enforcement.clone(),
        }
    }

    pub fn find_holder(&self, node_id: &NodeId) -> Option<&Holder> {
        self.holders.iter().find(|holder| holder.node_id == *node_id)
    }
}

/// The reactive saved plan. It fetches the whole plan once, and after that only deltas.
#[derive(Clone, Copy)]
pub struct LivePlan {
    delta: Query<PlanDelta>,
    snapshot: Memo<Option<Arc<SavedPlan>>>,
}

impl LivePlan {
    pub(super) fn new() -> Self {
        let known_version = RwSignal::new(None);
        let delta = use_query(topics::PLAN, move || SummarizePlan { since: known_version.get(), claims_only: false });
        let apply_delta = move |previous: Option<&Option<Arc<SavedPlan>>>| {
            let previous = previous.cloned().flatten();
            match delta.get_value() {
                Some(delta) => Some(Arc::new(SavedPlan::from_delta(previous.as_deref(), &delta))),
                None => previous,
            }
        };
        let snapshot = Memo::new_with_compare(apply_delta, |_, _| true);
        Effect::new(move || {
            let version = snapshot.get().map(|plan| plan.version);
            if version != known_version.get_untracked() {
                known_version.set(version);
            }
        });
        Self { delta, snapshot }
    }

    /// Returns `None` until the plan has loaded.
    pub fn get_snapshot(self) -> Option<Arc<SavedPlan>> {
        self.snapshot.get()
    }

    pub fn find_node(self, id: &impl NodeKey) -> Option<Arc<Node>> {
        self.get_snapshot()?.board.find_node(id).cloned()
    }

    /// Returns the patterns of the node's own scope, or else those of the nearest ancestor that has a scope.
    pub fn get_effective_scope(self, id: &NodeId) -> Vec<String> {
        let Some(plan) = self.get_snapshot() else { return vec![] };
        let Some(index) = plan.board.find_index(id) else { return vec![] };
        let lineage = plan.board.schedule.graph().iter_self_and_ancestors(index);
        let scope = lineage.map(|index| &plan.board.get_nodes()[index].scope).find(|scope| !scope.is_empty());
        scope.iter().flat_map(|scope| scope.as_patterns()).map(ToString::to_string).collect()
    }

    /// Waits until the snapshot has reached `version`, with a timeout of about two seconds.
    pub async fn wait_for_version(self, version: u64) {
        for _ in 0..MAX_VERSION_POLLS {
            if self.snapshot.get_untracked().is_some_and(|plan| plan.version >= version) {
                break;
            }
            browser::sleep(VERSION_POLL_INTERVAL).await;
        }
    }

    /// Renders the snapshot with `render`, or the fallback until it has loaded.
    pub fn render_snapshot(self, render: impl Fn(&SavedPlan) -> AnyView + Send + 'static) -> AnyView {
        ui::render_reactive(move || match self.get_snapshot() {
            Some(plan) => render(&plan),
            None => self.render_fallback(),
        })
    }

    /// Renders a skeleton, or the error that prevents the plan from loading.
    pub fn render_fallback(self) -> AnyView {
        ui::render_query(self.delta, |_| ui::render_skeleton())
    }
}
