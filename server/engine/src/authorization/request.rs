//! The input of an authorization, and the error and the event that report its denial.

use serde::Serialize;
use serde_json::{Map, Value, json};
use teamplane_model::error_details::DecisionDetails;
use teamplane_model::policy::{Attempt, Decision, Effect, Gate, Obligations, PolicyRequest};
use teamplane_model::{Error, ErrorCode, Resource, Result};

use crate::ReadContext;

pub(crate) const WRITE_ACTION: &str = "fs.write";

/// An action on a resource, with the facts that policy conditions may read.
#[derive(Debug, Clone)]
pub struct Request {
    pub action: String,
    pub resource: Resource,
    pub fields: Map<String, Value>,
    /// For a write: the fencing number that the caller's lease must have.
    pub fencing: Option<u64>,
    /// The gates to skip, such as the lease gate for a write whose lease is about to be acquired.
    pub skipped_gates: &'static [Gate],
}

impl Request {
    pub fn new(action: &str, resource: Resource) -> Self {
        Self { action: action.into(), resource, fields: Map::new(), fencing: None, skipped_gates: &[] }
    }

    /// Validates an `action` and a `resource` that a client sent.
    pub fn parse(action: &str, resource: &str, fields: Option<Map<String, Value>>) -> Result<Self> {
        if action.is_empty() || !action.bytes().all(|byte| byte.is_ascii_graphic()) {
            let message = format!("invalid `action` {action:?}: expected a name such as fs.write");
            return Err(Error::invalid(ErrorCode::InvalidAction, message));
        }
        Ok(Self { fields: fields.unwrap_or_default(), ..Self::new(action, resource.parse()?) })
    }

    pub(crate) fn from_attempt(attempt: Attempt) -> Result<Self> {
        Ok(Self { fencing: attempt.fencing, ..Self::parse(&attempt.action, &attempt.resource, attempt.fields)? })
    }

    /// Adds the fact `request.<name>`. The facts are part of the hash that an approval is bound to.
    pub fn with_fact(mut self, name: &str, value: impl Serialize) -> Self {
        if let Value::Object(facts) = self.fields.entry("request").or_insert_with(|| json!({})) {
            facts.insert(name.into(), json!(value));
        }
        self
    }

    /// Returns true if allowing this request counts against the `maxWrites` of the caller's mandate.
    pub(crate) fn is_counted_write(&self, view: &ReadContext) -> bool {
        self.action == WRITE_ACTION && view.caller.mandate.is_some() && !self.skipped_gates.contains(&Gate::WriteLimit)
    }

    /// Returns the policy evaluator's input for this request by the caller of `view`.
    pub(super) fn to_policy_request<'a>(&'a self, view: &'a ReadContext) -> PolicyRequest<'a> {
        PolicyRequest {
            actor: view.caller.to_actor(),
            action: &self.action,
            resource: &self.resource,
            fields: &self.fields,
            mandate: view.caller.mandate.as_ref().map(|mandate| &mandate.claims),
            now: view.now,
        }
    }

    /// Returns the data of the `decision.denied` event for `decision`.
    pub fn build_denial_data(&self, view: &ReadContext, decision: &Decision) -> Value {
        json!({
            "action": self.action,
            "resource": self.resource,
            "ruleId": decision.rule_id,
            "reason": decision.reason,
            "mandateId": view.caller.auth_context.mandate,
            "taskId": view.caller.get_task_id(),
        })
    }

    /// Returns the obligations of `decision` if every gate passed. Otherwise fails with `forbidden` or
    /// `approval_required`, with [`DecisionDetails`] that name the first gate that failed.
    pub fn enforce_decision(&self, view: &ReadContext, decision: Decision) -> Result<Obligations> {
        let Some(failed_verdict) = decision.gates.into_iter().find(|verdict| !verdict.passed) else {
            return Ok(decision.obligations);
        };
        let error = if decision.decision == Effect::Ask {
            Error::approval_required(ErrorCode::ApprovalRequired, decision.reason)
        } else {
            Error::forbidden(ErrorCode::Forbidden, decision.reason)
        };
        let details = DecisionDetails {
            rule_id: decision.rule_id,
            policy_version: decision.policy_version,
            obligations: decision.obligations,
            gate: failed_verdict.gate,
            action: self.action.clone(),
            resource: self.resource.clone(),
            fields: self.fields.clone(),
            task_id: view.caller.get_task_id().cloned(),
        };
        Err(Error { hint: failed_verdict.fix, ..error.with_details(details) })
    }
}
