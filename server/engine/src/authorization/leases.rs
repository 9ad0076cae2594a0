//! Queries over the active leases.

use std::sync::Arc;

use teamplane_model::lease::{Lease, Mode, to_index_key};
use teamplane_model::{Resource, path};

use super::mandates;
use crate::ReadContext;
use crate::task::find_task;

/// Returns the unexpired leases on `key`, on its ancestors and on its descendants.
pub fn find_overlapping_leases(view: &ReadContext, key: &Resource) -> Vec<Arc<Lease>> {
    let leases = view.get_table::<Lease>();
    let index_key = to_index_key(key);
    let enclosing_keys = path::iter_ancestors(&index_key).skip(1).chain([index_key.as_str()]);
    let enclosing_leases = enclosing_keys.flat_map(|enclosing_key| leases.iter_by_key(enclosing_key));
    let nested_leases = leases.iter_by_key_prefix(format!("{index_key}/"));
    enclosing_leases.chain(nested_leases).filter(|lease| view.now < lease.expires_at).cloned().collect()
}

/// Returns true if the caller may rely on `lease`. That holds if it was acquired under the caller's mandate or an
/// ancestor of it, or by the caller's principal without a mandate. In the latter case, a caller with a mandate must
/// be working on the lease's task.
pub fn is_caller_lease(view: &ReadContext, lease: &Lease) -> bool {
    let is_held_without_mandate = lease.principal == *view.caller.get_id() && lease.holder == lease.principal;
    let is_same_task = view.caller.get_task_id().is_none_or(|task_id| lease.task.as_ref() == Some(task_id));
    view.caller.is_holder(&lease.holder)
        || (is_held_without_mandate && is_same_task)
        || mandates::list_caller_mandate_chain(view).iter().any(|mandate| mandate.id == lease.holder)
}

/// Returns an exclusive lease of the caller's that contains all of `key`. A task can hold several, and the one with
/// the fencing number `preferred_fencing` comes first.
pub(super) fn find_covering_lease(
    view: &ReadContext,
    key: &Resource,
    preferred_fencing: Option<u64>,
) -> Option<Arc<Lease>> {
    let index_key = to_index_key(key);
    let covering_leases = find_overlapping_leases(view, key).into_iter().filter(|lease| {
        lease.mode == Mode::Exclusive
            && path::contains_path(&to_index_key(&lease.key), &index_key)
            && is_caller_lease(view, lease)
    });
    covering_leases.min_by_key(|lease| Some(lease.fencing) != preferred_fencing)
}

/// Returns true if `key` is in the project's `sharedPaths`, which need no lease.
pub fn is_shared_path(view: &ReadContext, key: &Resource) -> bool {
    let (Resource::File(file) | Resource::Symbol(file, _)) = key else { return false };
    view.require_project().is_ok_and(|project| project.settings.shared_paths.contains_file(file))
}

/// Formats the key, principal, task and expiry of `lease` as a sentence.
pub fn describe_lease(view: &ReadContext, lease: &Lease) -> String {
    let task = lease.task.as_ref().and_then(|task_id| find_task(view, task_id).ok());
    let task_clause = task.map(|task| format!(" for {:?}", task.title)).unwrap_or_default();
    format!(
        "{} is leased to {}{task_clause} until {}",
        lease.key,
        view.get_display_name(&lease.principal),
        lease.expires_at
    )
}
