//! Matches a presented approval to a request.

use std::sync::Arc;

use teamplane_model::Result;
use teamplane_model::approval::{Approval, compute_action_hash};

use super::Request;
use crate::ReadContext;
use crate::kernel::approvals::is_consumable;

/// Returns the hash that binds an approval to `request` and to the caller's mandate.
pub(crate) fn compute_request_hash(view: &ReadContext, request: &Request) -> Result<String> {
    compute_action_hash(&request.action, &request.resource, &request.fields, view.caller.auth_context.mandate.as_ref())
}

/// Returns the presented approval that the caller can consume now for exactly this `request`.
pub(crate) fn find_presented_approval(view: &ReadContext, request: &Request) -> Result<Option<Arc<Approval>>> {
    let hash = compute_request_hash(view, request)?;
    let mut approvals = view.caller.auth_context.approvals.iter().filter_map(|id| view.get_record::<Approval>(id));
    Ok(approvals.find(|approval| is_consumable(view, approval, &hash)).cloned())
}
