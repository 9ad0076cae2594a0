//! A request for leases, and the leases and waiters that block it.

use std::sync::Arc;

use teamplane_model::error_details::LeaseConflict;
use teamplane_model::id::TaskId;
use teamplane_model::lease::{Lease, Mode, Waiter, to_index_key};
use teamplane_model::symbol::Lines;
use teamplane_model::{Error, ErrorCode, Resource, Result};

use super::{LeaseOwner, contains_key, find_line_conflicts};
use crate::authorization::leases::{describe_lease, find_overlapping_leases, is_caller_lease};
use crate::{ReadContext, task};

const MAX_REPORTED_CONFLICTS: usize = 20;

#[derive(Debug, Clone, Default)]
pub(super) struct LeaseRequest {
    pub keys: Vec<Resource>,
    /// A task id or a node id. The default is the task of the caller's mandate.
    pub task_reference: Option<String>,
    pub mode: Mode,
    pub ttl_seconds: Option<u64>,
    /// How long the request may stay queued. With 0 a conflict fails it immediately.
    pub wait_seconds: u64,
    /// The changed lines, if the request is for a single key that was derived from an edit.
    pub lines: Vec<Lines>,
}

impl LeaseRequest {
    /// Returns the task that the request belongs to. Fails if that task is finished, or is not the mandate's task.
    pub fn resolve_task(&self, view: &ReadContext) -> Result<Option<TaskId>> {
        let mandate_task = view.caller.get_task_id();
        let Some(reference) = self.task_reference.as_deref().or(mandate_task.map(TaskId::as_str)) else {
            return Ok(None);
        };
        let task_id = task::find_open_task(view, reference)?.task_id.clone();
        if let Some(mandate_task) = mandate_task
            && task_id.as_ref() != Some(mandate_task)
        {
            let message = format!("the mandate is for task {mandate_task}, not for {reference}");
            return Err(Error::forbidden(ErrorCode::MandateTaskMismatch, message)
                .with_hint("omit `task` to use the mandate's task"));
        }
        Ok(task_id)
    }

    /// Fails with `lease_conflict` if a lease conflicts with the request, or a waiter before `queue_position` does.
    /// `task_id` is the result of [`Self::resolve_task`].
    pub fn require_available(&self, view: &ReadContext, task_id: Option<&TaskId>, queue_position: u64) -> Result<()> {
        require_no_conflicts(view, &self.find_conflicting_leases(view, task_id))?;
        let Some(waiter) = self.find_earlier_waiter(view, task_id, queue_position) else { return Ok(()) };
        let message = format!("{} is already queued for a conflicting lease", view.get_display_name(&waiter.principal));
        Err(Error::conflict(ErrorCode::LeaseConflict, message)
            .with_details([LeaseConflict::from(&**waiter)])
            .with_hint("wait in the queue for the lease"))
    }

    /// Fails with `invalid_lease_key` if two of the requested keys conflict with each other.
    pub fn require_disjoint_keys(&self) -> Result<()> {
        if self.mode == Mode::Shared {
            return Ok(());
        }
        // Sorted by segment, each key is directly followed by the keys within it, so only adjacent keys are compared.
        let mut sorted_keys: Vec<_> = self.keys.iter().collect();
        sorted_keys.sort_by_cached_key(|key| to_index_key(key).split('/').map(String::from).collect::<Vec<_>>());
        for [outer_key, inner_key] in sorted_keys.array_windows() {
            if contains_key(outer_key, inner_key) {
                return Err(Error::invalid(ErrorCode::InvalidLeaseKey, format!("{inner_key} overlaps {outer_key}"))
                    .with_hint("request only the wider key"));
            }
        }
        Ok(())
    }

    /// Returns a lease of the request's own task that already grants all of `key` in a sufficient mode.
    pub fn find_reusable_lease(
        &self,
        view: &ReadContext,
        task_id: Option<&TaskId>,
        key: &Resource,
    ) -> Option<Arc<Lease>> {
        find_overlapping_leases(view, key).into_iter().find(|lease| {
            let has_sufficient_mode = lease.mode == Mode::Exclusive || self.mode == Mode::Shared;
            let covers_key = lease.lines.is_none() && contains_key(&lease.key, key);
            has_sufficient_mode && covers_key && self.is_exempt_task_lease(view, task_id, lease)
        })
    }

    /// Returns true if the request may wait, and `lease` is a lease of the same task that the caller may rely on.
    /// The task would not release that lease while it waits, so the lease must not block the request.
    fn is_exempt_task_lease(&self, view: &ReadContext, task_id: Option<&TaskId>, lease: &Lease) -> bool {
        self.wait_seconds > 0 && task_id.is_some() && lease.task.as_ref() == task_id && is_caller_lease(view, lease)
    }

    fn find_conflicting_leases(&self, view: &ReadContext, task_id: Option<&TaskId>) -> Vec<Arc<Lease>> {
        if let [key] = self.keys.as_slice()
            && !self.lines.is_empty()
        {
            let owner = match task_id {
                Some(task_id) if self.task_reference.is_some() => LeaseOwner::Task(task_id),
                _ => LeaseOwner::Caller,
            };
            return find_line_conflicts(view, key, &self.lines, owner);
        }
        let mut conflicts = find_incompatible_leases(view, &self.keys, self.mode);
        conflicts.retain(|lease| {
            // A line lease that the guard acquired for the caller never blocks the caller.
            let is_own_line_lease = lease.lines.is_some() && is_caller_lease(view, lease);
            !is_own_line_lease && !self.is_exempt_task_lease(view, task_id, lease)
        });
        conflicts
    }

    /// Returns the first waiter before `queue_position` that conflicts with the request. A waiter that one of the
    /// caller's leases blocks is skipped, because queueing behind it would deadlock.
    fn find_earlier_waiter<'a>(
        &self,
        view: &'a ReadContext,
        task_id: Option<&TaskId>,
        queue_position: u64,
    ) -> Option<&'a Arc<Waiter>> {
        let is_blocked_by_caller = |waiter: &Waiter| {
            find_incompatible_leases(view, &waiter.keys, waiter.mode)
                .iter()
                .any(|lease| view.caller.is_holder(&lease.holder) || self.is_exempt_task_lease(view, task_id, lease))
        };
        view.get_table::<Waiter>().iter().find(|waiter| {
            let is_earlier = waiter.turn < queue_position && view.now < waiter.expires_at;
            is_earlier && self.has_conflict_with_waiter(waiter) && !is_blocked_by_caller(waiter)
        })
    }

    fn has_conflict_with_waiter(&self, waiter: &Waiter) -> bool {
        let is_requested = |waiter_key| self.keys.iter().any(|key| is_overlapping(key, waiter_key));
        waiter.mode.conflicts_with(self.mode) && waiter.keys.iter().any(is_requested)
    }
}

/// Fails with `lease_conflict`, listing `conflicts` in the details, unless `conflicts` is empty.
pub(super) fn require_no_conflicts(view: &ReadContext, conflicts: &[Arc<Lease>]) -> Result<()> {
    let Some(first_conflict) = conflicts.first() else { return Ok(()) };
    let details: Vec<_> =
        conflicts.iter().take(MAX_REPORTED_CONFLICTS).map(|lease| LeaseConflict::from(&**lease)).collect();
    Err(Error::conflict(ErrorCode::LeaseConflict, describe_lease(view, first_conflict))
        .with_details(details)
        .with_hint("work on something else, or wait in the queue for the lease"))
}

fn is_overlapping(left: &Resource, right: &Resource) -> bool {
    contains_key(left, right) || contains_key(right, left)
}

/// Returns the leases, of any holder, that overlap one of `keys` in a mode that conflicts with `mode`.
fn find_incompatible_leases(view: &ReadContext, keys: &[Resource], mode: Mode) -> Vec<Arc<Lease>> {
    keys.iter()
        .flat_map(|key| find_overlapping_leases(view, key))
        .filter(|lease| lease.mode.conflicts_with(mode))
        .collect()
}
