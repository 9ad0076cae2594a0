//! Claims on tasks, drift, and the watchdog's flags.

use std::collections::BTreeMap;

use macro_rules_attribute::apply;

use super::{NodeView, Status};
use crate::id::{ApprovalId, CommitId, MandateId, NodeId, PrincipalId, TaskId};
use crate::resource::BranchName;
use crate::{RepoPath, Spec, Timestamp};

/// The task reference that denotes the task of the caller's token or worker.
pub const OWN_TASK: &str = "@";

/// The project's settings for the plan.
#[apply(wire)]
#[serde(default, deny_unknown_fields)]
pub struct PlanSettings {
    /// A claim lapses after this long without activity.
    pub claim_seconds: u32,
    /// A live claim is flagged after this long without a change.
    pub stall_seconds: u32,
    pub claims_per_principal: u32,
    /// Log stray writes and changes, and refuse none.
    pub observe_only: bool,
    /// Open an inbox task when a person's agent writes with no claim.
    pub unplanned_work: bool,
    /// Keep `.plan-board/` in the server's repository current.
    pub export: bool,
}

impl Default for PlanSettings {
    fn default() -> Self {
        Self {
            claim_seconds: 1800,
            stall_seconds: 2700,
            claims_per_principal: 64,
            observe_only: false,
            unplanned_work: true,
            export: false,
        }
    }
}

/// A worker's claim on a task. A worker is identified by a principal and a name.
#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct Claim {
    pub task_id: TaskId,
    /// The task's id in the plan.
    pub node_id: NodeId,
    pub principal: PrincipalId,
    pub worker: String,
    /// Where its work will land.
    pub base_branch: Option<BranchName>,
    /// Null if an owner started the task manually without a mandate.
    pub mandate_id: Option<MandateId>,
    pub origin: ClaimOrigin,
    /// The task's own checkout, if it has one.
    pub worktree: Option<String>,
    /// The checkout that the worker uses, as it was at the claim.
    pub baseline: Option<Baseline>,
    /// What the worker last reported as changed.
    pub changed: Vec<RepoPath>,
    /// Paths that are exempt from drift: a person cleared them, or another worker left them in the checkout.
    pub excused: Vec<RepoPath>,
    /// Paths for which a wider scope has been asked. Each is asked for once.
    pub asked: Vec<RepoPath>,
    /// Whether a write guard has checked a write of this worker.
    pub guarded: bool,
    /// What the watchdog has already announced.
    pub flagged: Vec<FlagKind>,
    /// The gate has passed it, and it has not landed yet.
    pub submitted: bool,
    /// It lapsed with changes. It has no authority until its worker resumes, and nobody else gets the task.
    pub reserved: bool,
    /// Writes and submissions refused since the last progress.
    pub refusals: u32,
    pub claimed_at: Timestamp,
    pub progress_at: Timestamp,
    pub expires_at: Timestamp,
    pub ended: bool,
}

impl Claim {
    /// Returns true if the claim has a submission or reported changes.
    pub fn has_changes(&self) -> bool {
        self.submitted || !self.changed.is_empty()
    }
}

#[apply(unit_enum)]
#[derive(Default)]
pub enum ClaimOrigin {
    #[default]
    Plan,
    /// Started manually, under a mandate that somebody issued.
    Hand,
    /// A person's agent wrote with no claim.
    Unplanned,
}

/// The state of a checkout when the task was claimed. Changes that existed then are not attributed to the worker.
#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct Baseline {
    /// The checkout's root on the worker's machine.
    pub root: String,
    pub commit: Option<CommitId>,
    /// Each path that differed from the commit, with a fingerprint of its content.
    pub dirty: BTreeMap<String, String>,
}

/// The public fields of a claim.
#[apply(wire)]
pub struct Holder {
    pub node_id: NodeId,
    pub task_id: TaskId,
    pub principal: PrincipalId,
    pub display: String,
    pub worker: String,
    pub reserved: bool,
    pub guarded: bool,
    pub since: Timestamp,
    pub expires_at: Timestamp,
}

/// Changes outside a task's scope. They stop its principal from finishing it and from claiming another.
#[apply(wire)]
pub struct Drift {
    pub task_id: TaskId,
    pub node_id: NodeId,
    pub principal: PrincipalId,
    pub paths: Vec<RepoPath>,
    pub reason: String,
    pub at: Timestamp,
}

#[apply(unit_enum)]
pub enum DriftVerdict {
    Ok,
    /// No checkout was reported, so nothing is verified.
    Skip,
    /// There are stray changes, but enforcement is paused or only observes.
    Alert,
    Block,
}

#[apply(unit_enum)]
pub enum FlagKind {
    Stalled,
    Refused,
    DeadDependency,
    Reserved,
}

/// Something that the watchdog wants a person to look at.
#[apply(wire)]
pub struct Flag {
    pub node_id: NodeId,
    pub kind: FlagKind,
    pub message: String,
}

#[apply(wire)]
#[derive(Default)]
pub struct Enforcement {
    pub observe_only: bool,
    pub pause: Option<Pause>,
}

impl Enforcement {
    /// Returns true if an out-of-scope write is denied, and not only logged.
    pub fn is_enabled(&self) -> bool {
        !self.observe_only && self.pause.is_none()
    }
}

#[apply(wire)]
pub struct Pause {
    pub by: PrincipalId,
    pub reason: String,
    pub until: Timestamp,
}

/// Pick the next task and claim it, in one step. A worker who asks again gets the same claim.
#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct NextTask {
    pub task: Option<String>,
    pub module: Option<String>,
    /// Distinguishes the workers of one principal.
    pub worker: Option<String>,
    /// Give the task a checkout of its own.
    pub worktree: bool,
    /// Wait this long, at most 300, for a task to become ready.
    pub wait_seconds: Option<u64>,
    /// A person takes `task` from whoever holds it.
    pub take_over: bool,
    /// The checkout in which the work will be done.
    pub baseline: Option<Baseline>,
}

operation!(NextTask => Issued, Spec::new_post("plan.next", "/v1/plan/next").allow_workers().with_max_body_mib(16));

#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct Issued {
    pub issued: Option<NodeView>,
    /// The signed mandate.
    pub mandate: Option<String>,
    /// The task token, which carries the mandate by itself.
    pub token: Option<String>,
    /// The handle with which to come back as this worker.
    pub worker: String,
    pub worktree: Option<String>,
    /// What the worker should know before it starts.
    pub context: Option<String>,
    /// Why nothing was issued.
    pub reason: Option<String>,
    pub waiting: Vec<Waiting>,
}

#[apply(wire)]
pub struct Waiting {
    pub id: NodeId,
    pub waiting_on: Vec<NodeId>,
}

/// Change a task's status. Done needs evidence, and an agent's cancellation waits for a person.
#[apply(wire)]
#[derive(Default)]
pub struct UpdateTask {
    pub id: String,
    #[serde(default)]
    pub status: String,
    #[serde(default)]
    pub evidence: Vec<String>,
    /// Added to the task's note.
    pub note: Option<String>,
    pub worker: Option<String>,
    /// Every path changed since the claim, if the client could tell.
    pub changed: Option<Vec<RepoPath>>,
    /// The checkout in which the work will be done, for a change to `doing`.
    pub baseline: Option<Baseline>,
}

operation!(UpdateTask => TaskUpdated, Spec::new_post("task.update", "/v1/plan/tasks/{id}/status").allow_workers().with_max_body_mib(16));

#[apply(wire)]
pub struct TaskUpdated {
    pub id: NodeId,
    pub task_id: Option<TaskId>,
    pub status: Status,
    pub drift: DriftVerdict,
    /// Set when the change waits for a person.
    pub approval_id: Option<ApprovalId>,
    pub version: u64,
}

/// Renew a claim, and check its worker's changes against the task's scope.
#[apply(wire)]
#[derive(Default)]
pub struct CheckTask {
    pub id: String,
    pub worker: Option<String>,
    /// Every path changed since the claim. Without it the claim is only renewed.
    pub changed: Option<Vec<RepoPath>>,
}

operation!(CheckTask => Checked, Spec::new_post("plan.check", "/v1/plan/tasks/{id}/check").allow_workers().with_max_body_mib(16));

#[apply(wire)]
pub struct Checked {
    pub id: NodeId,
    pub drift: DriftVerdict,
    pub stray: Vec<RepoPath>,
    pub expires_at: Timestamp,
}

/// List the caller's own claims; for an owner or maintainer who asks, everybody's.
#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct ListClaims {
    pub all: bool,
}

operation!(ListClaims => HeldClaims, Spec::new_get("plan.claims", "/v1/plan/claims").allow_workers());

#[apply(wire)]
pub struct HeldClaims {
    pub claims: Vec<Claim>,
}

/// Keep a task for one principal, or for anybody again.
#[apply(wire)]
pub struct AssignTask {
    pub id: String,
    pub assignee: Option<String>,
}

operation!(AssignTask => NodeView, Spec::new_post("plan.assign", "/v1/plan/tasks/{id}/assign"));

/// End a claim with its mandate and leases, and put the task back.
#[apply(wire)]
pub struct ReleaseTask {
    pub id: String,
    pub worker: Option<String>,
    pub reason: Option<String>,
}

operation!(ReleaseTask => NodeView, Spec::new_post("plan.release", "/v1/plan/tasks/{id}/release").allow_workers());

/// Accept a task's stray changes, so that its worker can go on. Only a person may.
#[apply(wire)]
pub struct ClearDrift {
    pub id: String,
    pub reason: Option<String>,
}

operation!(ClearDrift => DriftCleared, Spec::new_post("plan.clear_drift", "/v1/plan/tasks/{id}/clear-drift"));

#[apply(wire)]
pub struct DriftCleared {
    /// False if there was no drift.
    pub unblocked: bool,
}

/// Log writes outside a scope instead of refusing them, in this project and for a time. Only a person may.
#[apply(wire)]
#[derive(Default)]
pub struct PauseEnforcement {
    /// 15 minutes unless asked, at most 8 hours.
    pub ttl_seconds: Option<u64>,
    pub reason: Option<String>,
}

operation!(PauseEnforcement => Enforcement, Spec::new_post("plan.pause", "/v1/plan/pause"));

/// End a pause early.
#[apply(wire)]
pub struct ResumeEnforcement {}

operation!(ResumeEnforcement => Enforcement, Spec::new_post("plan.resume", "/v1/plan/resume"));
