//! Reading and changing the policy, and asking for a decision.

use macro_rules_attribute::apply;
use serde_json::{Map, Value};

use super::{Effect, Obligations, Policy};
use crate::Spec;
use crate::id::{ApprovalId, RuleId};

/// Shows the policy in force.
#[apply(wire)]
pub struct ShowPolicy {}

operation!(ShowPolicy => Policy, Spec::new_get("policy.show", "/v1/policy"));

/// Replaces the policy. The body is the policy itself.
#[apply(wire)]
pub struct PutPolicy {
    /// Refuse with `version_conflict` unless this is the version in force.
    pub if_version: Option<u64>,
    #[serde(flatten)]
    pub policy: Map<String, Value>,
}

operation!(PutPolicy => Policy, Spec::new_put("policy.put", "/v1/policy"));

#[apply(unit_enum)]
pub enum Gate {
    Policy,
    Mandate,
    Lease,
    WriteLimit,
    Approval,
}

#[apply(wire)]
pub struct GateVerdict {
    pub gate: Gate,
    pub passed: bool,
    pub detail: String,
    /// What would make it pass.
    pub fix: Option<String>,
}

#[apply(wire)]
pub struct Decision {
    pub decision: Effect,
    /// Null when the default decided.
    pub rule_id: Option<RuleId>,
    pub reason: String,
    pub policy_version: u64,
    pub obligations: Obligations,
    pub mandate_ok: bool,
    pub matched_rules: Vec<RuleId>,
    /// `explain` lists every gate that applies; `authorize` lists those that failed.
    pub gates: Vec<GateVerdict>,
    /// Nothing was spent or counted, so an allow is no licence to act.
    pub dry_run: bool,
}

#[apply(wire)]
#[derive(Default)]
pub struct Attempt {
    pub action: String,
    pub resource: String,
    /// Facts for conditions, such as `{"request": {"force": true}}`.
    pub fields: Option<Map<String, Value>>,
    pub approval_id: Option<ApprovalId>,
    /// For a write: refuse unless the caller's lease still has this fencing number.
    pub fencing: Option<u64>,
}

/// Decides an action. An allow spends its approval and counts against the mandate's writes.
#[apply(wire)]
#[derive(Default)]
pub struct Authorize {
    #[serde(flatten)]
    pub attempt: Attempt,
    /// False makes it a dry run.
    pub consume: Option<bool>,
}

operation!(Authorize => Decision, Spec::new_post("authorize", "/v1/authorize").allow_task_tokens());

/// Shows each gate's verdict on an action and what would make it pass. It changes nothing.
#[apply(wire)]
#[derive(Default)]
pub struct Explain {
    #[serde(flatten)]
    pub attempt: Attempt,
    /// A draft to use instead of the policy in force.
    pub policy: Option<Value>,
    /// Whose request to explain, by id or name. For owners and maintainers.
    pub principal: Option<String>,
}

operation!(Explain => Decision, Spec::new_post("policy.explain", "/v1/policy/explain").allow_task_tokens());
