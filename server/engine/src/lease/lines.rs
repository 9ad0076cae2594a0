//! Line leases, which record the lines that they change. Only the guard and the gate acquire them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use teamplane_model::executor::RequiredLease;
use teamplane_model::id::{CommitId, PrincipalId, TaskId};
use teamplane_model::lease::{Lease, Mode, Waiter};
use teamplane_model::symbol::{LeasedLines, Lines, Span, merge_spans};
use teamplane_model::{EventType, RepoPath, Resource, Result};

use super::acquire::acquire_immediately;
use super::contains_key;
use super::request::{LeaseRequest, require_no_conflicts};
use crate::authorization::leases::{find_overlapping_leases, is_caller_lease};
use crate::{ReadContext, Tx};

/// Selects the leases that a change may rely on.
#[derive(Clone, Copy)]
pub enum LeaseOwner<'a> {
    /// The leases that the caller may rely on. The guard uses this.
    Caller,
    /// The leases of a task, whoever holds them. The gate uses this.
    Task(&'a TaskId),
}

impl LeaseOwner<'_> {
    pub(super) fn has_lease(self, view: &ReadContext, lease: &Lease) -> bool {
        match self {
            Self::Caller => is_caller_lease(view, lease),
            Self::Task(task_id) => lease.task.as_ref() == Some(task_id),
        }
    }
}

/// Returns the leases that overlap `key`. For a symbol, returns those that overlap its whole file.
fn find_leases_in_file(view: &ReadContext, key: &Resource) -> Vec<Arc<Lease>> {
    match key {
        Resource::Symbol(file, _) => find_overlapping_leases(view, &Resource::File(file.clone())),
        _ => find_overlapping_leases(view, key),
    }
}

fn find_spans_at_commit<'a>(lines: &'a [Lines], commit: &CommitId) -> Option<&'a [Span]> {
    lines.iter().find(|lines| lines.base == *commit).map(|lines| lines.spans.as_slice())
}

/// Returns the leases of other owners that conflict with a change to `lines` under `key`.
pub fn find_line_conflicts(
    view: &ReadContext,
    key: &Resource,
    lines: &[Lines],
    owner: LeaseOwner<'_>,
) -> Vec<Arc<Lease>> {
    let mut leases = find_leases_in_file(view, key);
    leases.retain(|lease| !owner.has_lease(view, lease) && has_line_conflict(lease, key, lines));
    leases
}

fn has_line_conflict(lease: &Lease, key: &Resource, lines: &[Lines]) -> bool {
    let Some(leased_lines) = &lease.lines else {
        return LeasedLines { key, spans: &[] }.conflicts_with(LeasedLines { key: &lease.key, spans: &[] });
    };
    // Lines that are numbered at different commits cannot be compared, so they count as conflicting.
    let Some(spans) = find_spans_at_commit(lines, &leased_lines.base) else { return true };
    LeasedLines { key, spans }.conflicts_with(LeasedLines { key: &lease.key, spans: &leased_lines.spans })
}

/// Returns the exclusive leases of `owner` that overlap the file of `required`.
pub fn find_own_leases_in_file(view: &ReadContext, required: &RequiredLease, owner: LeaseOwner<'_>) -> Vec<Arc<Lease>> {
    let mut leases = find_leases_in_file(view, &required.key);
    leases.retain(|lease| lease.mode == Mode::Exclusive && owner.has_lease(view, lease));
    leases
}

/// Returns an exclusive lease of `owner` that covers both the key and the lines of `required`.
pub fn find_covering_lease(view: &ReadContext, required: &RequiredLease, owner: LeaseOwner<'_>) -> Option<Arc<Lease>> {
    let mut own_leases = find_own_leases_in_file(view, required, owner).into_iter();
    own_leases.find(|lease| contains_key(&lease.key, &required.key) && has_required_lines(lease, required))
}

/// A lease on a file or a directory has every line. A lease on a symbol has only the lines that it records.
fn has_required_lines(lease: &Lease, required: &RequiredLease) -> bool {
    if !matches!(lease.key, Resource::Symbol(..)) {
        return true;
    }
    let Some(leased_lines) = &lease.lines else { return false };
    let Some(required_spans) = find_spans_at_commit(&required.lines, &leased_lines.base) else { return false };
    let is_leased = |span: &Span| leased_lines.spans.iter().any(|leased| leased.union(*span) == *leased);
    required_spans.iter().all(is_leased)
}

/// Adds the lines of `required` to the lease of `owner` that covers its key. Returns false if there is no such lease.
pub fn extend_lease_lines(tx: &mut Tx, required: &RequiredLease, owner: LeaseOwner<'_>) -> Result<bool> {
    if find_covering_lease(tx, required, owner).is_some() {
        return Ok(true);
    }
    for lease in find_own_leases_in_file(tx, required, owner) {
        if contains_key(&lease.key, &required.key)
            && let Some(merged_lines) = merge_lines(&lease, required)
        {
            require_no_conflicts(tx, &find_line_conflicts(tx, &required.key, &required.lines, owner))?;
            tx.update_record(&*lease, |lease| lease.lines = Some(merged_lines));
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the union of the lines of `lease` and `required`, or `None` if they are not numbered at a common commit.
fn merge_lines(lease: &Lease, required: &RequiredLease) -> Option<Lines> {
    let Some(Lines { base, spans }) = &lease.lines else { return required.lines.first().cloned() };
    let required_spans = find_spans_at_commit(&required.lines, base)?;
    Some(Lines { base: base.clone(), spans: merge_spans([spans, required_spans].concat()) })
}

/// Makes `owner` hold `required`, by extending an existing lease or by acquiring a new one.
pub fn ensure_lease(tx: &mut Tx, required: &RequiredLease, owner: LeaseOwner<'_>) -> Result<()> {
    if extend_lease_lines(tx, required, owner)? {
        return Ok(());
    }
    let task_reference = match owner {
        LeaseOwner::Caller => None,
        LeaseOwner::Task(task_id) => Some(task_id.into()),
    };
    let request = LeaseRequest {
        keys: vec![required.key.clone()],
        lines: required.lines.clone(),
        task_reference,
        ..LeaseRequest::default()
    };
    acquire_immediately(tx, &request)?;
    Ok(())
}

/// The addressee of a `lease.outdated` event.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Recipient {
    principal: PrincipalId,
    task: Option<TaskId>,
}

/// Marks other tasks' symbol leases in `changed_files` as outdated, and emits one `lease.outdated` event for each
/// worker that holds such a lease or waits for one of the files.
pub fn mark_leases_outdated(tx: &mut Tx, landed_task: &TaskId, changed_files: &[String], reason: &str) -> Result<()> {
    let mut files_by_recipient: BTreeMap<Recipient, Vec<RepoPath>> = BTreeMap::new();
    for file in changed_files.iter().filter_map(|file| file.parse::<RepoPath>().ok()) {
        let waiters = tx.get_table::<Waiter>().iter();
        let mut recipients: Vec<_> = waiters
            .filter(|waiter| waiter.keys.iter().any(|key| key.get_path() == Some(&file)))
            .map(|waiter| Recipient { principal: waiter.principal.clone(), task: waiter.task.clone() })
            .collect();
        for lease in find_overlapping_leases(tx, &Resource::File(file.clone())) {
            if matches!(lease.key, Resource::Symbol(..)) && lease.task.as_ref() != Some(landed_task) {
                tx.update_record(&*lease, |lease| lease.outdated = Some(format!("{file} has changed: {reason}")));
                recipients.push(Recipient { principal: lease.principal.clone(), task: lease.task.clone() });
            }
        }
        for recipient in recipients {
            let files = files_by_recipient.entry(recipient).or_default();
            if files.last() != Some(&file) {
                files.push(file.clone());
            }
        }
    }
    for (Recipient { principal, task }, files) in files_by_recipient {
        let event_data = json!({ "principal": principal, "task": task, "files": files, "reason": reason });
        tx.emit_event(EventType::LeaseOutdated, event_data)?;
    }
    Ok(())
}
