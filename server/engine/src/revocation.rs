//! Ends a mandate together with everything that depends on it: derived mandates, leases, approvals and task tokens.

use serde_json::json;
use teamplane_model::id::MandateId;
use teamplane_model::mandate::{Mandate, RevokeMandate};
use teamplane_model::operation::{DONE, Done};
use teamplane_model::{EventType, Resource, Result};

use crate::authorization::Request;
use crate::authorization::mandates::list_mandate_chain;
use crate::identity::schedule_task_token_expiry;
use crate::mandate::is_held_by_caller;
use crate::{Registry, RequestContext, Tx, approval, lease};

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_async(handle_revoke_request);
}

/// Ends the mandate `root_id` and its descendants, with their leases, approval requests, task tokens and streams.
pub fn revoke_mandate(tx: &mut Tx, root_id: &MandateId, reason: Option<&str>) -> Result<()> {
    let mut pending_ids = vec![root_id.clone()];
    while let Some(id) = pending_ids.pop() {
        let Some(mandate) = tx.get_record::<Mandate>(&id).cloned() else { continue };
        pending_ids.extend(tx.get_table::<Mandate>().iter_by_key(&id).map(|child| child.id.clone()));
        end_mandate(tx, &mandate, reason)?;
    }
    Ok(())
}

/// Ends one mandate and what it holds. A mandate that is past its expiry is recorded as expired, not as revoked.
fn end_mandate(tx: &mut Tx, mandate: &Mandate, reason: Option<&str>) -> Result<()> {
    let Mandate { id, claims, .. } = mandate;
    let now = tx.now;
    let is_expired = claims.exp <= now;
    tx.update_record(mandate, |mandate| {
        mandate.ended_at = Some(now);
        mandate.revoked_at = if is_expired { None } else { Some(now) };
    });
    let event_type = if is_expired { EventType::MandateExpired } else { EventType::MandateRevoked };
    let data = json!({ "id": id, "subject": claims.subject, "taskId": claims.task, "at": now, "reason": reason });
    tx.emit_event(event_type, data)?;
    lease::revoke_holder_leases(tx, id)?;
    approval::cancel_open_approvals(tx, id)?;
    schedule_task_token_expiry(tx, id);
    Ok(())
}

/// Revokes every mandate under `index_key`, which is the id of its subject or of its task.
pub fn revoke_mandates_by_key(tx: &mut Tx, index_key: &str, reason: &str) -> Result<()> {
    let mandates: Vec<_> = tx.get_table::<Mandate>().iter_by_key(index_key).cloned().collect();
    mandates.iter().try_for_each(|mandate| revoke_mandate(tx, &mandate.id, Some(reason)))
}

/// Ends the mandates that have expired.
pub(crate) fn expire_mandates(tx: &mut Tx) -> Result<()> {
    tx.get_table::<Mandate>()
        .list_due_records(tx.now)
        .iter()
        .try_for_each(|mandate| revoke_mandate(tx, &mandate.id, None))
}

async fn handle_revoke_request(call: RequestContext, input: RevokeMandate) -> Result<Done> {
    let mandate = call.require_record::<Mandate>(&input.id).await?;
    call.run_transaction(move |tx| {
        // The holder of an ancestor delegated this mandate, and may revoke it without a policy check.
        let is_delegator =
            list_mandate_chain(tx, &mandate.id).iter().skip(1).any(|ancestor| is_held_by_caller(tx, ancestor));
        if !is_delegator {
            let request = Request::new("mandate.revoke", Resource::from_task_id(&mandate.claims.task)?)
                .with_fact("mandateId", &mandate.id)
                .with_fact("issuedBySelf", tx.is_self_or_own_agent(&mandate.claims.issuer));
            tx.authorize_request(&request)?;
        }
        revoke_mandate(tx, &mandate.id, input.reason.as_deref())?;
        Ok(DONE)
    })
    .await
}
