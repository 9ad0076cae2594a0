//! The operations that show, replace and query a project's policy.

use std::sync::Arc;

use serde_json::{Map, Value};
use teamplane_model::identity::{Kind, Principal, Role};
use teamplane_model::policy::{
    Actor, Authorize, Decision, Effect, Explain, Policy, PolicyRequest, PutPolicy, ShowPolicy,
};
use teamplane_model::{Error, ErrorCode, EventType, Resource, Result, canonical};

use crate::authorization::{Request, evaluate_gates};
use crate::record::{AuthContext, Membership};
use crate::{ReadContext, Registry, RequestContext, Tx};

const POLICY_WRITE_ACTION: &str = "policy.write";
pub(crate) const POLICY_RESOURCE: &str = "policy";

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_read(show_policy);
    registry.register_write(replace_policy);
    registry.register_async(authorize_attempt);
    registry.register_read(explain_attempt);
}

/// Stores `policy` as the project's policy, without an authorization check.
pub(crate) fn store_policy(tx: &mut Tx, policy: Policy) -> Result<Arc<Policy>> {
    let policy = Policy { updated_at: Some(tx.now), updated_by: Some(tx.caller.get_id().clone()), ..policy };
    tx.emit_event(EventType::PolicyUpdated, &policy)?;
    Ok(tx.put_record(policy))
}

/// Fails unless the project has an enabled owner who is a person and can change the policy. Call it after changing
/// the policy or a role, so that the transaction cannot lock every owner out.
pub(crate) fn require_policy_writer(view: &ReadContext) -> Result<()> {
    let owners: Vec<_> = view
        .get_table::<Membership>()
        .iter_by_key(&Role::Owner.to_string())
        .filter_map(|membership| view.get_record::<Principal>(&membership.principal))
        .filter(|owner| owner.kind == Kind::User && !owner.disabled)
        .collect();
    if owners.is_empty() {
        let message = format!("the project {:?} would have no owner", view.get_project_name());
        return Err(Error::conflict(ErrorCode::LastOwner, message).with_hint("make another person its owner first"));
    }
    let policy = view.get_policy()?;
    let has_other_approver = owners.len() > 1;
    if !owners.iter().any(|owner| can_write_policy(view, policy, owner, has_other_approver)) {
        let problem = "no owner could change the policy again";
        return Err(Error::invalid(ErrorCode::InvalidPolicy, problem).with_details([problem]).with_hint(
            "keep policy.write on policy allowed for an owner, with no mandate and no approval that nobody can give",
        ));
    }
    Ok(())
}

/// Returns true if `policy` allows `owner` to replace it without a mandate, directly or with another owner's approval.
fn can_write_policy(view: &ReadContext, policy: &Policy, owner: &Principal, has_other_approver: bool) -> bool {
    let result = policy.evaluate_request(&PolicyRequest {
        actor: Actor { id: &owner.id, kind: owner.kind, roles: view.get_member_roles(&owner.id), has_person: true },
        action: POLICY_WRITE_ACTION,
        resource: &Resource::from_static(POLICY_RESOURCE),
        fields: &Map::new(),
        mandate: None,
        now: view.now,
    });
    let is_allowed = match result.effect {
        Effect::Allow => true,
        Effect::Ask => has_other_approver,
        Effect::Deny => false,
    };
    is_allowed && !result.obligations.require_mandate
}

fn show_policy(view: &ReadContext, _: ShowPolicy) -> Result<Policy> {
    Ok(Policy::clone(view.get_policy()?))
}

fn replace_policy(tx: &mut Tx, mut input: PutPolicy) -> Result<Policy> {
    // The request body is the document itself, so it also holds the id of an approval for this request.
    input.policy.remove("approvalId");
    let document = Value::Object(input.policy);
    let digest = canonical::compute_digest(&document)?;
    tx.authorize_request(
        &Request::new(POLICY_WRITE_ACTION, Resource::from_static(POLICY_RESOURCE)).with_fact("digest", digest),
    )?;
    let current_version = tx.get_policy()?.version;
    if let Some(expected_version) = input.if_version
        && expected_version != current_version
    {
        let message = format!("the policy has changed: its version is {current_version}, expected {expected_version}");
        return Err(Error::conflict(ErrorCode::VersionConflict, message)
            .with_hint("read the policy again, and reapply your change"));
    }
    let policy = store_policy(tx, Policy { version: current_version + 1, ..Policy::parse(&document)? })?;
    require_policy_writer(tx)?;
    Ok(Policy::clone(&policy))
}

/// Decides an attempt, and logs a denial unless it is a dry run. Only a decision with side effects uses the writer.
async fn authorize_attempt(call: RequestContext, input: Authorize) -> Result<Decision> {
    let request = Request::from_attempt(input.attempt)?;
    let view = call.read_snapshot()?;
    let mut decision = if input.consume == Some(false) {
        Decision { dry_run: true, ..view.evaluate_request(&request)? }
    } else if request.is_counted_write(&view) || !call.auth_context.approvals.is_empty() {
        let request = request.clone();
        call.run_transaction(move |tx| tx.decide_request(&request)).await?
    } else {
        view.evaluate_request(&request)?
    };
    decision.gates.retain(|verdict| !verdict.passed);
    if decision.decision == Effect::Deny && !decision.dry_run {
        call.log_denial(EventType::DecisionDenied, request.build_denial_data(&view, &decision)).await?;
    }
    Ok(decision)
}

/// Returns every gate's verdict on an attempt, optionally under a draft policy or for another principal.
fn explain_attempt(view: &ReadContext, input: Explain) -> Result<Decision> {
    let request = Request::from_attempt(input.attempt)?;
    let policy = match input.policy {
        Some(draft) => Arc::new(Policy::parse(&draft)?),
        None => view.get_policy()?.clone(),
    };
    let auth_context = match input.principal {
        Some(id_or_name) => {
            view.caller.check_allowed(view.caller.is_lead(), "an owner or maintainer")?;
            AuthContext::from_principal(view.get_project_name(), &view.find_member(&id_or_name)?.id)
        }
        None => AuthContext::clone(&view.caller.auth_context),
    };
    let evaluation = evaluate_gates(&view.to_context_for(auth_context)?, &policy, &request)?;
    Ok(Decision { dry_run: true, ..evaluation.decision })
}
