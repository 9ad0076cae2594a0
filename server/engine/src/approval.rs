//! The approval lifecycle: request, resolve, cancel, expire, and consume at most once.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::approval::{
    Approval, ApprovalKind, ApprovalStatus, Approvals, CancelApproval, ConsumeApproval, ListApprovals, RequestApproval,
    ResolveApproval, ShowApproval, TTL_BOUNDS,
};
use teamplane_model::id::{ApprovalId, PrincipalId};
use teamplane_model::identity::{Kind, Role};
use teamplane_model::operation::{DONE, Done};
use teamplane_model::policy::Effect;
use teamplane_model::{Error, ErrorCode, EventType, Result};

use crate::authorization::Request;
use crate::authorization::approvals::compute_request_hash;
use crate::kernel::approvals::{close_approval, emit_approval_event, is_consumable, mark_approval_consumed};
use crate::record::AuthContext;
use crate::store::{PageQuery, Paged};
use crate::{ReadContext, Registry, RequestContext, Tx, ids};

const MAX_OPEN_APPROVALS_PER_PRINCIPAL: usize = 200;
const MAX_LOGGED_FIELDS_BYTES: usize = 32 << 10;
const PROPOSAL_TTL_SECONDS: u64 = 30 * 86_400;

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_write(request_approval);
    registry.register_async(list_approvals);
    registry.register_async(show_approval);
    registry.register_async(cancel_own_approval);
    registry.register_async(consume_approval);
}

/// Returns the caller's unexpired approval, pending or approved, for exactly `request`.
pub fn find_open_approval(view: &ReadContext, request: &Request) -> Result<Option<Arc<Approval>>> {
    let mut matching = view.get_table::<Approval>().iter_by_key(&compute_request_hash(view, request)?);
    Ok(matching
        .find(|approval| approval.requested_by == *view.caller.get_id() && view.now < approval.expires_at)
        .cloned())
}

/// Builds, without storing it, a pending approval of `request` for the caller. The required role and the expiry are
/// those of a plan proposal: a maintainer, and 30 days.
pub fn build_approval(view: &ReadContext, kind: ApprovalKind, request: &Request) -> Result<Approval> {
    Ok(Approval {
        id: ids::new_id(view.now),
        kind,
        action: request.action.clone(),
        resource: request.resource.clone(),
        fields: request.fields.clone(),
        action_hash: compute_request_hash(view, request)?,
        rule_id: None,
        requested_by: view.caller.get_id().clone(),
        by_agent: view.caller.kind != Kind::User,
        required_role: Role::Maintainer,
        mandate_id: view.caller.auth_context.mandate.clone(),
        task: view.caller.get_task_id().cloned(),
        status: ApprovalStatus::Pending,
        created_at: view.now,
        expires_at: view.now.add_seconds(PROPOSAL_TTL_SECONDS),
        resolved_by: None,
        resolved_at: None,
        reason: None,
    })
}

/// Stores `approval`, and emits `approval.requested`.
pub fn create_approval(tx: &mut Tx, approval: Approval) -> Result<Approval> {
    if tx.get_table::<Approval>().iter_by_key(&approval.requested_by).count() >= MAX_OPEN_APPROVALS_PER_PRINCIPAL {
        let message = format!("a principal may have at most {MAX_OPEN_APPROVALS_PER_PRINCIPAL} open approvals");
        return Err(Error::conflict(ErrorCode::TooManyApprovals, message)
            .with_hint("wait until some are resolved, or cancel some"));
    }
    // A proposal can contain a whole plan. The record keeps large fields, and the event only `reason` and the hash.
    let mut logged_approval = approval.clone();
    if serde_json::to_string(&approval.fields)?.len() > MAX_LOGGED_FIELDS_BYTES {
        logged_approval.fields.retain(|name, _| name == "reason");
    }
    tx.emit_event(EventType::ApprovalRequested, logged_approval)?;
    tx.put_record(approval.clone());
    Ok(approval)
}

/// Creates an approval for a `request` whose decision is `ask`. The matching rule sets the role that must approve.
pub fn create_action_approval(tx: &mut Tx, request: &Request, ttl_seconds: Option<u64>) -> Result<Approval> {
    let decision = tx.evaluate_request(request)?;
    if decision.decision != Effect::Ask {
        let message = format!("the decision is {}, not ask: {}", decision.decision, decision.reason);
        return Err(Error::invalid(ErrorCode::ApprovalNotRequired, message)
            .with_details(json!({ "decision": decision.decision, "ruleId": decision.rule_id }))
            .with_hint("the policy explanation of this request shows each gate's verdict"));
    }
    let obligations = decision.obligations;
    let ttl_seconds = obligations.cap_seconds(TTL_BOUNDS.clamp_seconds(ttl_seconds.or(obligations.ttl_seconds)));
    let approval = Approval {
        rule_id: decision.rule_id,
        required_role: obligations.approval_role.unwrap_or(Role::Owner),
        expires_at: tx.now.add_seconds(ttl_seconds),
        ..build_approval(tx, ApprovalKind::Action, request)?
    };
    create_approval(tx, approval)
}

/// Cancels the open approvals that are indexed under `index_key`: the id of their requester or of their mandate.
pub(crate) fn cancel_open_approvals(tx: &mut Tx, index_key: &str) -> Result<()> {
    let open_approvals: Vec<_> = tx.get_table::<Approval>().iter_by_key(index_key).cloned().collect();
    open_approvals.iter().try_for_each(|approval| cancel_approval(tx, &approval.id))
}

/// Cancels the approval if it is still open, without checking the caller's permissions.
pub fn cancel_approval(tx: &mut Tx, approval_id: &ApprovalId) -> Result<()> {
    close_approval(tx, approval_id, ApprovalStatus::Canceled)
}

/// Closes the approvals that are past their expiry.
pub(crate) fn expire_approvals(tx: &mut Tx) -> Result<()> {
    let expired_approvals = tx.get_table::<Approval>().list_due_records(tx.now);
    expired_approvals.iter().try_for_each(|approval| close_approval(tx, &approval.id, ApprovalStatus::Expired))
}

/// Returns the unexpired pending approvals that the caller may read, oldest first.
pub fn list_pending_approvals(view: &ReadContext) -> impl DoubleEndedIterator<Item = &Arc<Approval>> {
    view.get_table::<Approval>().iter().filter(|approval| {
        approval.status == ApprovalStatus::Pending && view.now < approval.expires_at && view.can_read_approval(approval)
    })
}

/// Records the caller's decision on `stored_approval`. It does not apply an approved proposal.
pub(crate) fn record_resolution(tx: &mut Tx, stored_approval: &Approval, input: ResolveApproval) -> Result<Approval> {
    tx.caller.to_authority().check_can_resolve(stored_approval)?;
    let pending_approval = require_open_approval(tx, stored_approval, &[ApprovalStatus::Pending])?;
    let resolved_approval = Approval {
        status: if input.approve { ApprovalStatus::Approved } else { ApprovalStatus::Rejected },
        resolved_by: Some(tx.caller.get_id().clone()),
        resolved_at: Some(tx.now),
        reason: input.reason,
        ..Approval::clone(&pending_approval)
    };
    tx.put_record(resolved_approval.clone());
    emit_approval_event(tx, EventType::ApprovalResolved, &resolved_approval)?;
    Ok(resolved_approval)
}

/// Returns the current version of `stored_approval`. Fails if it has expired, or its status is not in `statuses`.
fn require_open_approval(
    view: &ReadContext,
    stored_approval: &Approval,
    statuses: &[ApprovalStatus],
) -> Result<Arc<Approval>> {
    let id = &stored_approval.id;
    let current_approval = view.get_record::<Approval>(id);
    let is_past_expiry = current_approval.is_some_and(|approval| approval.expires_at <= view.now);
    if stored_approval.status == ApprovalStatus::Expired || is_past_expiry {
        return Err(Error::gone(ErrorCode::ApprovalExpired, format!("approval {id} has expired"))
            .with_hint("request a new approval"));
    }
    match current_approval {
        Some(approval) if statuses.contains(&approval.status) => Ok(approval.clone()),
        _ => {
            let message = format!("approval {id} has already been resolved or canceled");
            Err(Error::conflict(ErrorCode::ApprovalNotPending, message)
                .with_hint("read the approval to see its status"))
        }
    }
}

fn request_approval(tx: &mut Tx, input: RequestApproval) -> Result<Approval> {
    let request = Request::parse(&input.action, &input.resource, input.fields)?;
    create_action_approval(tx, &request, input.ttl_seconds)
}

async fn list_approvals(call: RequestContext, input: ListApprovals) -> Result<Approvals> {
    let view = call.read_snapshot()?;
    let is_allowed = input.mine || view.caller.is_lead();
    view.caller.to_authority().check_allowed(is_allowed, "an owner or maintainer, or `mine` for your own")?;
    let Paged { mut items, next_cursor } = if input.pending {
        build_pending_page(&view, &input)
    } else {
        let ListApprovals { mine, newest_first, limit, cursor, .. } = input;
        let requester = if mine { Some(view.caller.get_id().into()) } else { None };
        call.load_record_page(PageQuery { partition_key: requester, cursor, newest_first, limit }).await?
    };
    items.retain(|approval| view.can_read_approval(approval));
    Ok(Approvals { approvals: items, next_cursor })
}

fn build_pending_page(view: &ReadContext, input: &ListApprovals) -> Paged<Approval> {
    let is_after_cursor = |approval: &Approval| match input.cursor.as_deref() {
        None => true,
        Some(cursor) if input.newest_first => approval.id.as_str() < cursor,
        Some(cursor) => approval.id.as_str() > cursor,
    };
    let mut approvals: Vec<Approval> = list_pending_approvals(view)
        .filter(|approval| !input.mine || view.is_self_or_own_agent(&approval.requested_by))
        .filter(|approval| is_after_cursor(approval))
        .map(|approval| Approval::clone(approval))
        .collect();
    if input.newest_first {
        approvals.reverse();
    }
    Paged::from_sorted(approvals.into_iter(), input.limit)
}

async fn show_approval(call: RequestContext, input: ShowApproval) -> Result<Approval> {
    let stored_approval = call.require_record::<Approval>(&input.id).await?;
    let view = call.read_snapshot()?;
    let is_allowed = view.can_read_approval(&stored_approval);
    view.caller.to_authority().check_allowed(is_allowed, "the requester, an owner or a maintainer")?;
    let check_resolved = |view: &ReadContext| {
        let current_approval = view.get_record::<Approval>(&input.id);
        let is_resolved = current_approval.is_none_or(|approval| approval.status != ApprovalStatus::Pending);
        Ok(is_resolved.then_some(()))
    };
    call.wait_until(input.wait_seconds.unwrap_or(0), check_resolved).await?;
    Ok(Arc::unwrap_or_clone(call.require_record(&input.id).await?))
}

async fn cancel_own_approval(call: RequestContext, input: CancelApproval) -> Result<Approval> {
    let stored_approval = call.require_record::<Approval>(&input.id).await?;
    call.run_transaction(move |tx| {
        let is_requester =
            tx.is_self_or_own_agent(&stored_approval.requested_by) && tx.can_read_approval(&stored_approval);
        tx.caller.to_authority().check_allowed(is_requester, "the requester")?;
        let open_approval =
            require_open_approval(tx, &stored_approval, &[ApprovalStatus::Pending, ApprovalStatus::Approved])?;
        cancel_approval(tx, &open_approval.id)?;
        Ok(Approval { status: ApprovalStatus::Canceled, ..Approval::clone(&open_approval) })
    })
    .await
}

async fn consume_approval(call: RequestContext, input: ConsumeApproval) -> Result<Done> {
    let approval_id = call.require_record::<Approval>(&input.id).await?.id.clone();
    let request = Request::parse(&input.action, &input.resource, input.fields)?;
    call.run_transaction(move |tx| {
        let action_hash = compute_request_hash(tx, &request)?;
        if !tx.get_record::<Approval>(&approval_id).is_some_and(|approval| is_consumable(tx, approval, &action_hash)) {
            let message = format!("{approval_id} is not an unconsumed approval of the caller for exactly this action");
            return Err(Error::forbidden(ErrorCode::ApprovalInvalid, message).with_hint("request a new approval"));
        }
        // An approval satisfies only the approval gate. Every other gate must still pass.
        let auth_context =
            AuthContext { approvals: vec![approval_id.clone()], ..AuthContext::clone(&tx.caller.auth_context) };
        tx.with_auth_context(auth_context, |tx| tx.authorize_request(&request))?;
        mark_approval_consumed(tx, &approval_id)?;
        Ok(DONE)
    })
    .await
}

impl ReadContext {
    /// Returns true if `principal` is the caller or one of the caller's agents. It is false for a task token, which
    /// acts for its principal within one task only.
    pub(crate) fn is_acting_for_principal(&self, principal: &PrincipalId) -> bool {
        !self.caller.auth_context.task_token && self.is_self_or_own_agent(principal)
    }

    /// Returns true if the caller is a lead, requested `approval`, or has the role to resolve it.
    pub fn can_read_approval(&self, approval: &Approval) -> bool {
        let authority = self.caller.to_authority();
        let is_for_own_task = approval.task.is_some() && approval.task.as_ref() == self.caller.get_task_id();
        authority.is_lead()
            || self.is_acting_for_principal(&approval.requested_by)
            || (is_for_own_task && approval.requested_by == *self.caller.get_id())
            || (authority.is_person() && authority.has_role(approval.required_role))
    }
}
