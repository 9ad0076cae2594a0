//! The one authorization path. The gates run in this order: policy, mandate, lease, write limit, approval.

pub(crate) mod approvals;
mod gates;
pub(crate) mod leases;
pub(crate) mod mandates;
mod request;

use std::sync::{Arc, PoisonError};

use teamplane_model::approval::Approval;
use teamplane_model::identity::{Kind, Role};
use teamplane_model::policy::{
    Actor, Decision, Effect, Gate, GateVerdict, Obligations, Policy, PolicyRequest, PolicyResult,
};
use teamplane_model::{Error, ErrorCode, Result};

pub use self::request::Request;
pub(crate) use self::request::WRITE_ACTION;
use crate::{ReadContext, Tx};

/// The result of running every gate on a request.
pub(crate) struct Evaluation {
    pub decision: Decision,
    /// The approval on which an allow depends. It must be consumed if the action is performed.
    approval: Option<Arc<Approval>>,
}

impl ReadContext {
    /// Returns the current policy of the request's project.
    pub fn get_policy(&self) -> Result<&Arc<Policy>> {
        self.get_record("policy").ok_or_else(|| Error::not_found(ErrorCode::ProjectNotFound, self.get_project_name()))
    }

    /// Evaluates only the policy, for the caller and for the person for whom the caller works.
    pub fn evaluate_policy(&self, request: &Request) -> Result<PolicyResult> {
        Ok(evaluate_rules(self, self.get_policy()?, request))
    }

    /// Runs every gate on `request`. No approval is consumed and no write is counted.
    pub fn evaluate_request(&self, request: &Request) -> Result<Decision> {
        Ok(evaluate_gates(self, self.get_policy()?, request)?.decision)
    }

    /// Fails unless `request` is allowed. An approval is accepted only inside a `Tx` or `RequestContext::run_read`, which consume it.
    pub fn require_allowed(&self, request: &Request) -> Result<Obligations> {
        request.enforce_decision(self, evaluate_and_use_approval(self, request)?)
    }
}

impl Tx {
    /// Fails unless `request` is allowed. A write is counted against the mandate, and an approval is consumed.
    pub fn authorize_request(&mut self, request: &Request) -> Result<Obligations> {
        let decision = self.decide_request(request)?;
        request.enforce_decision(self, decision)
    }

    /// Like [`Self::authorize_request`], but returns a deny or an ask as a decision instead of an error.
    pub fn decide_request(&mut self, request: &Request) -> Result<Decision> {
        let decision = evaluate_and_use_approval(self, request)?;
        if decision.decision == Effect::Allow && request.is_counted_write(self) {
            mandates::record_write(self, &request.resource)?;
        }
        Ok(decision)
    }
}

/// Evaluates `policy` for the caller and, if the caller is an agent, for its person. The stricter effect applies, with
/// the obligations of both.
fn evaluate_rules(view: &ReadContext, policy: &Policy, request: &Request) -> PolicyResult {
    let policy_request = request.to_policy_request(view);
    let caller_result = policy.evaluate_request(&policy_request);
    let person = match &view.caller.person {
        Some(person) if caller_result.effect != Effect::Deny => person,
        _ => return caller_result,
    };
    // Rules may allow the agent role actions that a person never needs, so any higher role includes it here.
    let mut roles = person.roles.clone();
    if roles.iter().any(|role| *role > Role::Agent) {
        roles.push(Role::Agent);
    }
    let actor = Actor { id: &person.id, kind: Kind::User, roles: &roles, has_person: true };
    let person_result = policy.evaluate_request(&PolicyRequest { actor, ..policy_request });
    let obligations = caller_result.obligations.union(person_result.obligations);
    if person_result.effect > caller_result.effect {
        let reason =
            format!("{}, for whom this agent works: {}", view.get_display_name(&person.id), person_result.reason);
        return PolicyResult { reason, obligations, ..person_result };
    }
    PolicyResult { obligations, ..caller_result }
}

/// Returns the presented approval that satisfies `policy_result`, if that result requires one.
fn find_sufficient_approval(
    view: &ReadContext,
    request: &Request,
    policy_result: &PolicyResult,
) -> Result<Option<Arc<Approval>>> {
    if policy_result.effect != Effect::Ask {
        return Ok(None);
    }
    // The policy may have raised the required role since the approval was granted.
    let required_role = policy_result.obligations.approval_role;
    Ok(approvals::find_presented_approval(view, request)?
        .filter(|approval| Some(approval.required_role) >= required_role))
}

/// Runs every gate on `request` under `policy`, without side effects. The first gate that fails decides.
pub(crate) fn evaluate_gates(view: &ReadContext, policy: &Policy, request: &Request) -> Result<Evaluation> {
    let policy_result = evaluate_rules(view, policy, request);
    let approval = find_sufficient_approval(view, request, &policy_result)?;
    let verdicts: Vec<GateVerdict> = [
        Some(gates::check_policy(view, request, &policy_result)),
        gates::check_mandate(view, request, &policy_result),
        gates::check_lease(view, request, &policy_result),
        gates::check_write_limit(view, request),
        gates::check_approval(&policy_result, approval.as_deref()),
    ]
    .into_iter()
    .flatten()
    .filter(|verdict| !request.skipped_gates.contains(&verdict.gate))
    .collect();
    let (effect, reason) = match (verdicts.iter().find(|verdict| !verdict.passed), &approval) {
        (Some(failed), _) if failed.gate == Gate::Approval => (Effect::Ask, failed.detail.clone()),
        (Some(failed), _) => (Effect::Deny, failed.detail.clone()),
        (None, Some(approval)) => (Effect::Allow, format!("approved in {}", approval.id)),
        (None, None) => (Effect::Allow, policy_result.reason),
    };
    let decision = Decision {
        decision: effect,
        rule_id: policy_result.rule_id,
        reason,
        policy_version: policy.version,
        obligations: policy_result.obligations,
        mandate_ok: verdicts.iter().all(|verdict| verdict.passed || verdict.gate != Gate::Mandate),
        matched_rules: policy_result.matched_rules,
        gates: verdicts,
        dry_run: false,
    };
    Ok(Evaluation { decision, approval: if effect == Effect::Allow { approval } else { None } })
}

/// Runs every gate on `request`. If an allow depends on an approval, the transaction will consume it as it commits.
fn evaluate_and_use_approval(view: &ReadContext, request: &Request) -> Result<Decision> {
    let Evaluation { decision, approval } = evaluate_gates(view, view.get_policy()?, request)?;
    if let Some(approval) = approval {
        let Some(pending_uses) = &view.pending_approval_uses else {
            let message = "this operation cannot consume an approval";
            return Err(Error::approval_required(ErrorCode::ApprovalRequired, message));
        };
        pending_uses.lock().unwrap_or_else(PoisonError::into_inner).push(approval);
    }
    Ok(decision)
}
