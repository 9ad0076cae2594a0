//! A mandate's chain of ancestors, and the writes that are counted against that chain.

use std::iter;
use std::sync::Arc;

use serde_json::json;
use teamplane_model::mandate::Mandate;
use teamplane_model::plan::Claim;
use teamplane_model::{EventType, Resource, Result};

use crate::{ReadContext, Tx};

/// Returns the live mandate under `table_key`, followed by its ancestors. `table_key` is a mandate id or a lease's
/// holder id; for a holder that is a principal, the result is empty.
pub fn list_mandate_chain(view: &ReadContext, table_key: &str) -> Vec<Arc<Mandate>> {
    let get_parent = |mandate: &Arc<Mandate>| view.get_record(mandate.parent_id.as_ref()?).cloned();
    iter::successors(view.get_record(table_key).cloned(), get_parent).collect()
}

/// Returns the caller's mandate followed by its ancestors, or an empty list if the caller presents no mandate.
pub(crate) fn list_caller_mandate_chain(view: &ReadContext) -> Vec<Arc<Mandate>> {
    view.caller.auth_context.mandate.as_ref().map(|id| list_mandate_chain(view, id)).unwrap_or_default()
}

/// Counts an authorized write to `resource` against the caller's mandate and each of its ancestors.
pub(super) fn record_write(tx: &mut Tx, resource: &Resource) -> Result<()> {
    for mandate in list_caller_mandate_chain(tx) {
        tx.update_record(&*mandate, |mandate| mandate.writes += 1);
    }
    mark_claim_changed(tx, resource);
    let data = json!({ "mandateId": tx.caller.get_holder_id(), "taskId": tx.caller.get_task_id(), "resource": resource, "at": tx.now });
    tx.emit_event(EventType::WriteAuthorized, data)
}

/// Records the path of `resource` in the claim of the caller's task, if the claim has no changed path yet.
fn mark_claim_changed(tx: &mut Tx, resource: &Resource) {
    let claim = tx.caller.get_task_id().and_then(|task_id| tx.get_record::<Claim>(task_id)).cloned();
    if let Some(claim) = claim
        && claim.changed.is_empty()
        && let Some(path) = resource.get_path()
    {
        tx.update_record(&*claim, |claim| claim.changed.push(path.clone()));
    }
}
