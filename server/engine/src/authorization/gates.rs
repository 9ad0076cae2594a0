//! One function for each gate. It returns the gate's verdict, or `None` if the gate does not apply to the request.

use teamplane_model::approval::Approval;
use teamplane_model::identity::Role;
use teamplane_model::mandate::Mandate;
use teamplane_model::policy::{Effect, Gate, GateVerdict, PolicyResult};

use super::{Request, WRITE_ACTION, leases, mandates};
use crate::ReadContext;

fn pass_gate(gate: Gate, detail: impl Into<String>) -> GateVerdict {
    GateVerdict { gate, passed: true, detail: detail.into(), fix: None }
}

fn fail_gate(gate: Gate, detail: impl Into<String>, fix: impl Into<String>) -> GateVerdict {
    GateVerdict { gate, passed: false, detail: detail.into(), fix: Some(fix.into()) }
}

/// Fails if the policy denies the request, or if `request.bytes` is present and not a number within `maxBytes`.
pub(super) fn check_policy(view: &ReadContext, request: &Request, policy_result: &PolicyResult) -> GateVerdict {
    if policy_result.effect == Effect::Deny {
        let fix = match &policy_result.rule_id {
            Some(rule_id) => format!("change the request, or have an owner change the rule {rule_id}"),
            None => "ask an owner for a role, or a rule, that allows it".into(),
        };
        return fail_gate(Gate::Policy, &policy_result.reason, fix);
    }
    if let Some(max_bytes) = policy_result.obligations.max_bytes {
        let bytes = request.to_policy_request(view).get_fact("request.bytes");
        let is_within_limit = bytes.is_null() || bytes.as_u64().is_some_and(|bytes| bytes <= max_bytes);
        if !is_within_limit {
            let detail = format!("policy allows at most {max_bytes} bytes here, not {bytes}");
            return fail_gate(Gate::Policy, detail, "write fewer bytes at a time");
        }
    }
    pass_gate(Gate::Policy, &policy_result.reason)
}

/// Fails if the caller's mandate does not cover the request, or if the policy requires a mandate and there is none.
pub(super) fn check_mandate(
    view: &ReadContext,
    request: &Request,
    policy_result: &PolicyResult,
) -> Option<GateVerdict> {
    match &view.caller.mandate {
        Some(mandate) => Some(match mandate.claims.find_denial_reason(&request.action, &request.resource) {
            Some(reason) => {
                fail_gate(Gate::Mandate, reason, "stay within the mandate, or ask a person for a wider one")
            }
            None => pass_gate(Gate::Mandate, "the mandate covers the request"),
        }),
        None if policy_result.obligations.require_mandate => {
            let detail = format!("{} needs a mandate", request.action);
            Some(fail_gate(Gate::Mandate, detail, "claim a task, or present a mandate"))
        }
        None => None,
    }
}

/// A memory write or a push fails if another holder's lease overlaps the resource. A file write needs the caller's own
/// exclusive lease if the policy requires one or the request has a fencing number.
pub(super) fn check_lease(view: &ReadContext, request: &Request, policy_result: &PolicyResult) -> Option<GateVerdict> {
    let resource = &request.resource;
    if matches!(request.action.as_str(), "memory.write" | "git.push") {
        let conflict = leases::find_overlapping_leases(view, resource)
            .into_iter()
            .find(|lease| !leases::is_caller_lease(view, lease))?;
        return Some(fail_gate(Gate::Lease, leases::describe_lease(view, &conflict), "wait until that lease ends"));
    }
    let is_lease_required = policy_result.obligations.require_lease || request.fencing.is_some();
    if request.action != WRITE_ACTION || !is_lease_required || leases::is_shared_path(view, resource) {
        return None;
    }
    let Some(lease) = leases::find_covering_lease(view, resource, request.fencing) else {
        let detail = format!("writing {resource} needs an exclusive lease on it");
        return Some(fail_gate(Gate::Lease, detail, format!("acquire a lease on {resource} first")));
    };
    if let Some(fencing) = request.fencing
        && fencing != lease.fencing
    {
        let detail = format!("the fencing number {fencing} is stale: the lease has {}", lease.fencing);
        return Some(fail_gate(Gate::Lease, detail, "another holder may have changed the file; read it again"));
    }
    Some(pass_gate(Gate::Lease, format!("covered by {} with fencing number {}", lease.key, lease.fencing)))
}

/// Fails if the caller's mandate or one of its ancestors has reached its `maxWrites`.
pub(super) fn check_write_limit(view: &ReadContext, request: &Request) -> Option<GateVerdict> {
    if !request.is_counted_write(view) {
        return None;
    }
    let mandate =
        mandates::list_caller_mandate_chain(view).into_iter().min_by_key(|mandate| count_remaining_writes(mandate))?;
    let remaining_writes = count_remaining_writes(&mandate);
    if remaining_writes == 0 {
        let detail = format!("the mandate's limit of {} writes is used up", mandate.claims.limits.max_writes);
        return Some(fail_gate(Gate::WriteLimit, detail, "ask a person for a new mandate"));
    }
    Some(pass_gate(Gate::WriteLimit, format!("{remaining_writes} writes are left")))
}

fn count_remaining_writes(mandate: &Mandate) -> u64 {
    mandate.claims.limits.max_writes.saturating_sub(mandate.writes)
}

/// Fails if the policy requires an approval and `approval` is `None`.
pub(super) fn check_approval(policy_result: &PolicyResult, approval: Option<&Approval>) -> Option<GateVerdict> {
    if policy_result.effect != Effect::Ask {
        return None;
    }
    if let Some(approval) = approval {
        return Some(pass_gate(Gate::Approval, format!("approved in {}", approval.id)));
    }
    let role = policy_result.obligations.approval_role.unwrap_or(Role::Owner);
    let fix = format!("request an approval; once a person with the role {role} approves, retry with the approval's id");
    Some(fail_gate(Gate::Approval, &policy_result.reason, fix))
}
