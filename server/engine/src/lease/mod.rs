//! The lease lifecycle: renewal, release and expiry. Acquisition is in `acquire`.

mod acquire;
mod lines;
mod request;
mod required;

use std::sync::Arc;

use serde_json::json;
use teamplane_model::id::{HolderId, MandateId, TaskId};
use teamplane_model::lease::{
    EndReason, Lease, Leases, ListLeases, Mode, ReleaseLease, RenewLease, TTL_BOUNDS, Waiter, to_index_key,
};
use teamplane_model::operation::{DONE, Done};
use teamplane_model::{Error, ErrorCode, EventType, Resource, Result, Timestamp, path};

pub use self::lines::{
    LeaseOwner, ensure_lease, extend_lease_lines, find_covering_lease, find_line_conflicts, find_own_leases_in_file,
    mark_leases_outdated,
};
pub use self::required::{find_required_leases, is_worth_parsing};
use crate::authorization::{Request, mandates};
use crate::record::{AuthContext, Counter, SubmissionRecord};
use crate::store::Paged;
use crate::{ReadContext, Registry, RequestContext, Tx};

const FENCING_COUNTER: &str = "fencing";

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_async(acquire::acquire_lease);
    registry.register_async(acquire::acquire_leases);
    registry.register_async(renew_lease);
    registry.register_async(release_lease);
    registry.register_async(list_leases);
}

/// Returns true if `inner` equals `outer` or lies within it.
pub fn contains_key(outer: &Resource, inner: &Resource) -> bool {
    path::contains_path(&to_index_key(outer), &to_index_key(inner))
}

/// Ends `lease` for `reason`. A lease that is already past its expiry ends as `Expired` instead.
pub fn end_lease(tx: &mut Tx, lease: &Lease, reason: EndReason) -> Result<()> {
    let now = tx.now;
    let reason = if lease.expires_at <= now { EndReason::Expired } else { reason };
    tx.update_record(lease, |lease| {
        lease.ended_at = Some(now);
        lease.ended_reason = Some(reason);
    });
    let event_type = if reason == EndReason::Expired { EventType::LeaseExpired } else { EventType::LeaseReleased };
    let event_data = json!({
        "id": lease.id,
        "key": lease.key,
        "task": lease.task,
        "principal": lease.principal,
        "at": now,
        "reason": reason,
    });
    tx.emit_event(event_type, event_data)
}

/// Ends every lease of the task `task_id`.
pub fn end_task_leases(tx: &mut Tx, task_id: &TaskId, reason: EndReason) -> Result<()> {
    end_indexed_leases(tx, task_id, reason)
}

/// Revokes every lease of `holder`, which is a principal or a mandate.
pub(crate) fn revoke_holder_leases(tx: &mut Tx, holder: impl Into<HolderId>) -> Result<()> {
    end_indexed_leases(tx, &holder.into(), EndReason::Revoked)
}

fn end_indexed_leases(tx: &mut Tx, index_key: &str, reason: EndReason) -> Result<()> {
    let leases: Vec<_> = tx.get_table::<Lease>().iter_by_key(index_key).cloned().collect();
    leases.iter().try_for_each(|lease| end_lease(tx, lease, reason))
}

/// Extends the unexpired leases of `mandate_id` to `expires_at`. It emits no event, because claim activity is frequent.
pub fn extend_mandate_leases(tx: &mut Tx, mandate_id: &MandateId, expires_at: Timestamp) {
    let now = tx.now;
    let needs_extension = |lease: &&Arc<Lease>| now < lease.expires_at && lease.expires_at < expires_at;
    let leases: Vec<_> = tx.get_table::<Lease>().iter_by_key(mandate_id).filter(needs_extension).cloned().collect();
    for lease in leases {
        store_expiry(tx, &lease, expires_at);
    }
}

/// Removes the waiters that have timed out, and ends the leases that have expired.
pub(crate) fn expire_leases_and_waiters(tx: &mut Tx) -> Result<()> {
    acquire::remove_expired_waiters(tx)?;
    end_expired_leases(tx)
}

fn end_expired_leases(tx: &mut Tx) -> Result<()> {
    let expired_leases = tx.get_table::<Lease>().list_due_records(tx.now);
    expired_leases.iter().try_for_each(|lease| end_lease(tx, lease, EndReason::Expired))
}

/// Advances the fencing counter to the current time in milliseconds. After a restore, clients may hold numbers above
/// the backup's counter, but no project sustains one acquisition per millisecond.
pub(crate) fn skip_fencing_numbers(tx: &mut Tx) {
    let value = tx.increment_counter(FENCING_COUNTER).max(tx.now.as_millis());
    tx.put_record(Counter { id: FENCING_COUNTER.into(), value });
}

/// Returns a warning if the open pull request of another task changes a file that `key` overlaps.
pub fn find_review_warning(view: &ReadContext, key: &Resource) -> Option<String> {
    let submissions = view.get_table::<SubmissionRecord>();
    let index_key = to_index_key(key);
    let file_index_key = index_key.split_once("/#/").map_or(index_key.as_str(), |(file, _symbol)| file);
    let mut in_review =
        submissions.iter_by_key(file_index_key).chain(submissions.iter_by_key_prefix(format!("{index_key}/")));
    let submission =
        &in_review.find(|record| Some(&record.submission.task_id) != view.caller.get_task_id())?.submission;
    let pull_request = submission.pull_request.as_ref()?;
    Some(format!("{key} is also changed by {:?}, which is in review: {pull_request}", submission.title))
}

fn build_acquire_request(key: &Resource, mode: Mode) -> Request {
    Request::new("lease.acquire", key.clone()).with_fact("mode", mode)
}

/// Returns the time `ttl_seconds` from now, capped at the expiry of every mandate in the chain of `holder`.
fn compute_expiry(view: &ReadContext, holder: &HolderId, ttl_seconds: u64) -> Timestamp {
    let mandate_expiries = mandates::list_mandate_chain(view, holder).into_iter().map(|mandate| mandate.claims.exp);
    mandate_expiries.fold(view.now.add_seconds(ttl_seconds), Timestamp::min)
}

fn store_expiry(tx: &mut Tx, lease: &Lease, expires_at: Timestamp) -> Arc<Lease> {
    let now = tx.now;
    tx.update_record(lease, |lease| {
        lease.renewed_at = now;
        lease.expires_at = expires_at;
    })
}

/// Stores the new expiry of `lease`, and emits `lease.renewed`.
fn record_renewal(tx: &mut Tx, lease: &Lease, expires_at: Timestamp) -> Result<Lease> {
    let event_data =
        json!({ "id": lease.id, "key": lease.key, "task": lease.task, "renewedAt": tx.now, "expiresAt": expires_at });
    tx.emit_event(EventType::LeaseRenewed, event_data)?;
    Ok(Lease::clone(&store_expiry(tx, lease, expires_at)))
}

/// Fails with `forbidden` unless the caller may renew or release `lease`.
fn require_can_manage(view: &ReadContext, lease: &Lease) -> Result<()> {
    let holder_chain: Vec<_> =
        mandates::list_mandate_chain(view, &lease.holder).iter().map(|mandate| mandate.id.clone()).collect();
    let is_own_agent = |principal: &_| view.is_self_or_own_agent(principal);
    view.caller.to_authority().check_can_manage_lease(lease, &holder_chain, is_own_agent)
}

/// Returns the caller's credentials, under the mandate that holds `lease` if the lease is the caller's own.
fn build_renewal_auth_context(view: &ReadContext, lease: &Lease) -> AuthContext {
    let auth_context = &view.caller.auth_context;
    let is_held_by_mandate = lease.holder != lease.principal;
    if is_held_by_mandate && lease.principal == auth_context.principal {
        auth_context.with_mandate(&MandateId::from(lease.holder.as_str()))
    } else {
        AuthContext::clone(auth_context)
    }
}

async fn renew_lease(call: RequestContext, input: RenewLease) -> Result<Lease> {
    const REACQUIRE_HINT: &str = "acquire the lease again, then reread the file";
    let stored_lease = call.require_record::<Lease>(&input.id).await?;
    call.run_transaction(move |tx| {
        require_can_manage(tx, &stored_lease)?;
        let Some(lease) = tx.get_record::<Lease>(&input.id).cloned() else {
            let message = format!("lease {} has ended", input.id);
            return Err(Error::conflict(ErrorCode::LeaseEnded, message).with_hint(REACQUIRE_HINT));
        };
        if lease.expires_at <= tx.now {
            let message = format!("lease {} expired at {}", lease.id, lease.expires_at);
            return Err(Error::gone(ErrorCode::LeaseExpired, message).with_hint(REACQUIRE_HINT));
        }
        let request = build_acquire_request(&lease.key, lease.mode);
        let obligations =
            tx.with_auth_context(build_renewal_auth_context(tx, &lease), |tx| tx.authorize_request(&request))?;
        let ttl_seconds = obligations.cap_seconds(TTL_BOUNDS.clamp_seconds(input.ttl_seconds));
        let expires_at = compute_expiry(tx, &lease.holder, ttl_seconds);
        record_renewal(tx, &lease, expires_at)
    })
    .await
}

/// Releasing a lease that has already ended succeeds and changes nothing.
async fn release_lease(call: RequestContext, input: ReleaseLease) -> Result<Done> {
    let stored_lease = call.require_record::<Lease>(&input.id).await?;
    call.run_transaction(move |tx| {
        require_can_manage(tx, &stored_lease)?;
        if let Some(lease) = tx.get_record::<Lease>(&input.id).cloned() {
            end_lease(tx, &lease, EndReason::Released)?;
        }
        Ok(DONE)
    })
    .await
}

async fn list_leases(call: RequestContext, input: ListLeases) -> Result<Leases> {
    let Paged { items, next_cursor } = call.list_records(input.live, input.cursor, input.limit).await?;
    let waiters = call.read_snapshot()?.get_table::<Waiter>().iter().map(|waiter| Waiter::clone(waiter)).collect();
    Ok(Leases { leases: items, waiters, next_cursor })
}
