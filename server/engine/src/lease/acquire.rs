//! Acquires leases atomically, and queues conflicting requests in FIFO order.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::id::{TaskId, WaiterId};
use teamplane_model::lease::{AcquireLease, AcquireLeases, Lease, Leases, Mode, TTL_BOUNDS, Waiter, parse_key};
use teamplane_model::limits::MAX_WAIT_SECONDS;
use teamplane_model::{Error, ErrorCode, EventType, Resource, Result, Timestamp};

use super::request::LeaseRequest;
use super::{
    FENCING_COUNTER, build_acquire_request, compute_expiry, end_expired_leases, find_review_warning, record_renewal,
};
use crate::{ReadContext, RequestContext, Tx};

const MAX_WAITERS_PER_PRINCIPAL: usize = 100;
const QUEUE_POSITION_COUNTER: &str = "lease queue";

pub(super) async fn acquire_lease(call: RequestContext, AcquireLease { key, terms }: AcquireLease) -> Result<Lease> {
    let mut acquired = acquire_leases(call, AcquireLeases { keys: vec![key], terms }).await?;
    acquired.leases.pop().ok_or_else(|| Error::internal("acquiring one key returned no lease"))
}

/// Acquires all the keys or none, waiting for up to `terms.wait_seconds`. Logs `lease.denied` if a conflict remains.
pub(super) async fn acquire_leases(
    call: RequestContext,
    AcquireLeases { keys, terms }: AcquireLeases,
) -> Result<Leases> {
    let keys: Vec<Resource> = keys.iter().map(|key| parse_key(key)).collect::<Result<_>>()?;
    if keys.is_empty() {
        return Err(Error::invalid(ErrorCode::InvalidLeaseKey, "`keys` must contain at least one key"));
    }
    let request = Arc::new(LeaseRequest {
        keys,
        task_reference: terms.task,
        mode: terms.mode,
        ttl_seconds: terms.ttl_seconds,
        wait_seconds: terms.wait_seconds.unwrap_or(0).min(MAX_WAIT_SECONDS),
        lines: Vec::new(),
    });
    let first_request = request.clone();
    let mut outcome = call.run_transaction(move |tx| acquire_immediately(tx, &first_request)).await;
    if request.wait_seconds > 0 && is_lease_conflict(&outcome) {
        let guard = WaiterGuard::enqueue_request(&call, request.clone()).await?;
        while is_lease_conflict(&outcome) && !guard.is_expired(&call.read_snapshot()?) {
            guard.wait_until_available().await?;
            outcome = guard.retry_acquisition().await;
        }
    }
    if let Err(error) = &outcome
        && error.has_code(ErrorCode::LeaseConflict)
    {
        log_conflict(&call, &request, error).await?;
    }
    Ok(Leases { leases: outcome?, ..Leases::default() })
}

fn is_lease_conflict(outcome: &Result<Vec<Lease>>) -> bool {
    outcome.as_ref().is_err_and(|error| error.has_code(ErrorCode::LeaseConflict))
}

async fn log_conflict(call: &RequestContext, request: &LeaseRequest, conflict: &Error) -> Result<()> {
    let task_id = request.resolve_task(&call.read_snapshot()?)?;
    let event_data = json!({
        "key": request.keys.first(),
        "keys": request.keys,
        "mode": request.mode,
        "task": task_id,
        "holders": conflict.details,
    });
    call.log_denial(EventType::LeaseDenied, event_data).await
}

/// Acquires all the keys for a caller that is not queued, and so comes after every waiter.
pub(super) fn acquire_immediately(tx: &mut Tx, request: &LeaseRequest) -> Result<Vec<Lease>> {
    acquire_at_queue_position(tx, request, u64::MAX)
}

/// Returns the leases in the order of the requested keys. A reused lease that covers several keys appears once.
fn acquire_at_queue_position(tx: &mut Tx, request: &LeaseRequest, queue_position: u64) -> Result<Vec<Lease>> {
    let mut ttl_seconds = TTL_BOUNDS.clamp_seconds(request.ttl_seconds);
    for key in &request.keys {
        let obligations = tx.authorize_request(&build_acquire_request(key, request.mode))?;
        ttl_seconds = obligations.cap_seconds(ttl_seconds);
    }
    let task_id = request.resolve_task(tx)?;
    let task_id = task_id.as_ref();
    request.require_available(tx, task_id, queue_position)?;
    request.require_disjoint_keys()?;
    // Expired leases end first, so that the log never shows two holders of one key.
    end_expired_leases(tx)?;

    let expires_at = compute_expiry(tx, &tx.caller.get_holder_id(), ttl_seconds);
    let mut leases: Vec<Lease> = Vec::new();
    for key in &request.keys {
        let lease = match request.find_reusable_lease(tx, task_id, key) {
            Some(held) if leases.iter().any(|lease| lease.id == held.id) => continue,
            // Only this key and mode were authorized, so a wider lease, or another holder's, keeps its expiry.
            Some(held) if is_renewed_by(tx, &held, key, request.mode) && held.expires_at < expires_at => {
                record_renewal(tx, &held, expires_at)?
            }
            Some(held) => Lease::clone(&held),
            None => create_lease(tx, request, key, task_id, expires_at)?,
        };
        leases.push(lease);
    }
    Ok(leases)
}

/// Returns true if the caller's request for `key` in `mode` is the same request that renewing `lease` would make.
fn is_renewed_by(view: &ReadContext, lease: &Lease, key: &Resource, mode: Mode) -> bool {
    view.caller.is_holder(&lease.holder) && lease.key == *key && lease.mode == mode
}

fn create_lease(
    tx: &mut Tx,
    request: &LeaseRequest,
    key: &Resource,
    task_id: Option<&TaskId>,
    expires_at: Timestamp,
) -> Result<Lease> {
    let lease = Lease {
        id: tx.generate_id(),
        key: key.clone(),
        mode: request.mode,
        holder: tx.caller.get_holder_id(),
        principal: tx.caller.get_id().clone(),
        task: task_id.cloned(),
        fencing: tx.increment_counter(FENCING_COUNTER),
        acquired_at: tx.now,
        renewed_at: tx.now,
        expires_at,
        ended_at: None,
        ended_reason: None,
        lines: request.lines.first().cloned(),
        outdated: None,
        warning: find_review_warning(tx, key),
    };
    tx.emit_event(EventType::LeaseAcquired, &lease)?;
    tx.put_record(lease.clone());
    Ok(lease)
}

/// A queued request. Dropping it removes the waiter, which also covers a client that disconnects.
struct WaiterGuard {
    call: RequestContext,
    request: Arc<LeaseRequest>,
    waiter: Arc<Waiter>,
}

impl WaiterGuard {
    async fn enqueue_request(call: &RequestContext, request: Arc<LeaseRequest>) -> Result<Self> {
        let queued_request = request.clone();
        let waiter = call.run_transaction(move |tx| add_waiter(tx, &queued_request)).await?;
        Ok(Self { call: call.clone(), request, waiter })
    }

    fn is_expired(&self, view: &ReadContext) -> bool {
        self.waiter.expires_at <= view.now
    }

    /// Returns once nothing blocks the request, or the waiter has expired.
    async fn wait_until_available(&self) -> Result<()> {
        let task_id = self.waiter.task.as_ref();
        let check_ready = |view: &ReadContext| {
            let is_ready =
                self.is_expired(view) || self.request.require_available(view, task_id, self.waiter.turn).is_ok();
            Ok(is_ready.then_some(()))
        };
        self.call.wait_until(MAX_WAIT_SECONDS, check_ready).await?;
        Ok(())
    }

    /// Removes the waiter and acquires its keys in one transaction, so a failed attempt keeps its queue position.
    async fn retry_acquisition(&self) -> Result<Vec<Lease>> {
        let request = self.request.clone();
        let waiter = self.waiter.clone();
        let acquire = move |tx: &mut Tx| {
            remove_waiter(tx, &waiter.id)?;
            acquire_at_queue_position(tx, &request, waiter.turn)
        };
        self.call.run_transaction(acquire).await
    }
}

impl Drop for WaiterGuard {
    fn drop(&mut self) {
        let system = self.call.engine.create_system_context(&self.call.auth_context.project);
        let waiter_id = self.waiter.id.clone();
        self.call.engine.spawn_task(async move {
            // If this write fails, the sweep removes the waiter when it expires.
            system.run_transaction(move |tx| remove_waiter(tx, &waiter_id)).await.ok();
        });
    }
}

fn add_waiter(tx: &mut Tx, request: &LeaseRequest) -> Result<Arc<Waiter>> {
    if tx.get_table::<Waiter>().iter_by_key(tx.caller.get_id()).count() >= MAX_WAITERS_PER_PRINCIPAL {
        let message = format!("a principal may have at most {MAX_WAITERS_PER_PRINCIPAL} queued lease requests");
        return Err(Error::conflict(ErrorCode::TooManyWaits, message));
    }
    let waiter = Waiter {
        id: tx.generate_id(),
        keys: request.keys.clone(),
        mode: request.mode,
        holder: tx.caller.get_holder_id(),
        principal: tx.caller.get_id().clone(),
        task: request.resolve_task(tx)?,
        turn: tx.increment_counter(QUEUE_POSITION_COUNTER),
        expires_at: tx.now.add_seconds(request.wait_seconds),
        left: false,
    };
    tx.emit_event(EventType::LeaseWaiting, &waiter)?;
    Ok(tx.put_record(waiter))
}

/// Does nothing if the waiter has already been removed.
fn remove_waiter(tx: &mut Tx, waiter_id: &WaiterId) -> Result<()> {
    let Some(waiter) = tx.get_record::<Waiter>(waiter_id).cloned() else { return Ok(()) };
    tx.update_record(&*waiter, |waiter| waiter.left = true);
    let event_data =
        json!({ "id": waiter_id, "keys": waiter.keys, "task": waiter.task, "principal": waiter.principal });
    tx.emit_event(EventType::LeaseWaitEnded, event_data)
}

pub(super) fn remove_expired_waiters(tx: &mut Tx) -> Result<()> {
    let expired_waiters = tx.get_table::<Waiter>().list_due_records(tx.now);
    expired_waiters.iter().try_for_each(|waiter| remove_waiter(tx, &waiter.id))
}
