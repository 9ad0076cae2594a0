//! The operations that read the plan.

use std::sync::Arc;

use macro_rules_attribute::apply;

use super::{Drift, EditOp, Enforcement, Flag, Holder, Node, NodeType, Obstacle, PlanInfo, Position, Status};
use crate::id::{ApprovalId, NodeId, PrincipalId, TaskId};
use crate::{Scope, Spec, Timestamp};

/// Read the whole plan.
#[apply(wire)]
pub struct ShowPlan {}

operation!(ShowPlan => PlanView, Spec::new_get("plan.show", "/v1/plan").allow_workers());

#[apply(wire)]
pub struct PlanView {
    pub version: u64,
    /// The digest that an export of this version carries.
    pub digest: String,
    pub plan: PlanInfo,
    pub nodes: Vec<NodeView>,
    pub pending_approvals: Vec<Proposal>,
    pub drift: Vec<Drift>,
    pub flags: Vec<Flag>,
    pub enforcement: Enforcement,
}

/// A node with its derived status.
#[apply(wire)]
pub struct NodeView {
    #[serde(flatten)]
    pub node: Node,
    /// Where it may write: its own scope, else its nearest module's, else everywhere.
    pub effective_scope: crate::Scope,
    /// The `#N` badge.
    pub order: Option<u32>,
    pub holder: Option<Holder>,
}

/// A change to the plan that waits for a person. Its `id` is that of its approval.
#[apply(wire)]
pub struct Proposal {
    pub id: ApprovalId,
    pub reason: String,
    pub ops: Vec<EditOp>,
    pub by: PrincipalId,
    pub proposed_at: Timestamp,
    /// What approving it would change, as of when it was proposed.
    pub diff: Vec<String>,
}

/// Read one node in full, by its id or its task id.
#[apply(wire)]
pub struct ShowNode {
    pub id: String,
}

operation!(ShowNode => NodeView, Spec::new_get("plan.node", "/v1/plan/nodes/{id}").allow_workers());

/// Read the plan without its long text, or only what changed after a version.
#[apply(wire)]
#[derive(Default)]
pub struct SummarizePlan {
    /// Leave the nodes out.
    #[serde(default)]
    pub claims_only: bool,
    pub since: Option<u64>,
}

operation!(SummarizePlan => PlanDelta, Spec::new_get("plan.summary", "/v1/plan/summary").allow_workers());

/// `nodes` and `removed` are a delta; the other fields are always whole.
#[apply(wire)]
pub struct PlanDelta {
    pub version: u64,
    /// Whether `nodes` is the whole plan, to replace what the reader has.
    pub full: bool,
    pub plan: PlanInfo,
    pub nodes: Vec<NodeSummary>,
    pub removed: Vec<NodeId>,
    pub holders: Vec<Holder>,
    pub drift: Vec<Drift>,
    pub flags: Vec<Flag>,
    pub enforcement: Enforcement,
}

/// What the plan's rules need of a node. Its status is the stored one; a `Schedule` derives the rest.
#[apply(wire)]
pub struct NodeSummary {
    pub id: NodeId,
    pub task_id: Option<TaskId>,
    #[serde(rename = "type")]
    pub node_type: NodeType,
    pub parent: Option<NodeId>,
    pub title: String,
    pub status: Status,
    pub deps: Vec<NodeId>,
    pub priority: u8,
    pub scope: Scope,
    pub pos: Option<Position>,
    pub rank: u64,
    pub assignee: Option<PrincipalId>,
    pub started_at: Option<Timestamp>,
    /// It increases with any change, including one to a field that the summary omits.
    pub version: u64,
}

/// Copies the fields of a summary between the two types.
macro_rules! summary_fields {
    ($source:expr => $target:ident $(, ..$rest:expr)?) => {
        summary_fields!(@ $source, $target, [
            id task_id node_type parent title status deps priority scope pos rank assignee started_at version
        ] $($rest)?)
    };
    (@ $source:expr, $target:ident, [$($field:ident)*] $($rest:expr)?) => {
        $target { $($field: $source.$field.to_owned(),)* $(..$rest)? }
    };
}

impl From<&Node> for NodeSummary {
    fn from(node: &Node) -> Self {
        summary_fields!(node => Self)
    }
}

impl From<&NodeSummary> for Arc<Node> {
    fn from(summary: &NodeSummary) -> Self {
        Self::new(summary_fields!(summary => Node, ..Node::default()))
    }
}

/// Read the plan as an outline in text, a page at a time.
#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct MapPlan {
    /// Only this module.
    pub module: Option<String>,
    /// Leave out what is done or canceled.
    pub open: bool,
    pub cursor: Option<usize>,
    /// The maximum size of a page in bytes: 8,000 by default.
    pub max_bytes: Option<usize>,
}

operation!(MapPlan => PlanMap, Spec::new_get("plan.map", "/v1/plan/map").allow_workers());

#[apply(wire)]
pub struct PlanMap {
    pub text: String,
    pub version: u64,
    pub digest: String,
    /// The caller's task in progress.
    pub station: Option<NodeId>,
    /// The drift that stops the caller.
    pub drift_block: Option<Drift>,
    /// How many proposals wait.
    pub approvals: usize,
    /// How many nodes all pages hold.
    pub total: usize,
    pub next_cursor: Option<usize>,
}

/// List the tasks that can be claimed now, the most urgent first.
#[apply(wire)]
#[derive(Default)]
pub struct ListReady {
    pub module: Option<String>,
    pub limit: Option<u32>,
    pub cursor: Option<usize>,
}

operation!(ListReady => TaskLines, Spec::new_get("plan.ready", "/v1/plan/ready").allow_workers());

/// List the longest chain of unfinished tasks.
#[apply(wire)]
#[derive(Default)]
pub struct CriticalPath {
    pub limit: Option<u32>,
    pub cursor: Option<usize>,
}

operation!(CriticalPath => TaskLines, Spec::new_get("plan.critical_path", "/v1/plan/critical-path").allow_workers());

#[apply(wire)]
pub struct TaskLines {
    pub tasks: Vec<TaskLine>,
    pub total: usize,
    pub next_cursor: Option<usize>,
    /// Why the list is empty.
    pub reason: Option<String>,
}

#[apply(wire)]
pub struct TaskLine {
    #[serde(flatten)]
    pub node: NodeSummary,
    pub order: Option<u32>,
}

/// Say why a task is or is not ready.
#[apply(wire)]
pub struct ExplainTask {
    pub id: String,
}

operation!(ExplainTask => Why, Spec::new_get("plan.why", "/v1/plan/why/{id}").allow_workers());

#[apply(wire)]
pub struct Why {
    pub id: NodeId,
    pub status: Status,
    pub reason: String,
    pub waiting_on: Vec<Obstacle>,
}
