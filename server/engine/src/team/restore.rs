//! Reapplies the revocations that happened after a backup was made, so that a restore grants no lost access again.

use serde_json::json;
use teamplane_model::identity::Principal;
use teamplane_model::mandate::Mandate;
use teamplane_model::{EventType, Result};

use crate::identity::{revoke_token, set_roles};
use crate::kernel::get_project_roles;
use crate::record::{Membership, Token};
use crate::store::State;
use crate::{Tx, revocation};

/// Revokes, in the restored project of `tx`, whatever `newer_state` no longer grants. It never grants anything.
pub(crate) fn reapply_revocations(tx: &mut Tx, newer_state: &State) -> Result<()> {
    let tokens: Vec<_> = tx.get_table::<Token>().iter().cloned().collect();
    for token in tokens {
        if newer_state.get_table::<Token>("").get(&token.info.id).is_none() {
            revoke_token(tx, &token)?;
        }
    }
    let mandates: Vec<_> = tx.get_table::<Mandate>().iter().cloned().collect();
    for mandate in mandates {
        if newer_state.get_table::<Mandate>(tx.get_project_name()).get(&mandate.id).is_none() {
            revocation::revoke_mandate(tx, &mandate.id, Some("it had ended before the restore"))?;
        }
    }
    let memberships: Vec<_> = tx.get_table::<Membership>().iter().cloned().collect();
    memberships.iter().try_for_each(|membership| restrict_member(tx, membership, newer_state))
}

/// Caps a member's roles at their highest role in `newer_state`, and disables or removes them if that state does.
fn restrict_member(tx: &mut Tx, membership: &Membership, newer_state: &State) -> Result<()> {
    let id = &membership.principal;
    let Some(restored_principal) = tx.get_record::<Principal>(id).cloned() else { return Ok(()) };
    let Some(newer_principal) = newer_state.get_table::<Principal>("").get(id) else { return Ok(()) };
    let capped_roles = match get_project_roles(newer_state, tx.get_project_name(), id).iter().max() {
        Some(highest_role) => membership.roles.iter().map(|role| *role.min(highest_role)).collect(),
        None => Vec::new(),
    };
    set_roles(tx, id, capped_roles)?;
    if newer_principal.disabled && !restored_principal.disabled {
        tx.emit_event(EventType::PrincipalDisabled, json!({ "principalId": id, "at": tx.now }))?;
    }
    tx.update_record(&*restored_principal, |principal| {
        principal.disabled |= newer_principal.disabled;
        principal.removed |= newer_principal.removed;
    });
    Ok(())
}
