//! Issuing, deriving and signing mandates. They are ended in `revocation`.

mod issue;
mod signing_keys;
mod token;

use teamplane_model::id::MandateId;
use teamplane_model::mandate::{ListMandates, Mandate, Mandates};
use teamplane_model::{Result, Timestamp};

pub(crate) use self::issue::is_held_by_caller;
pub use self::issue::{Grant, issue_preauthorized_mandate};
pub(crate) use self::token::attach_mandate;
pub use self::token::{VerifiedMandate, sign_claims};
use crate::store::Paged;
use crate::{Registry, RequestContext, Tx};

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_write(issue::issue_mandate);
    registry.register_async(issue::derive_mandate);
    registry.register_async(list_mandates);
    registry.register_read(signing_keys::list_keys);
    registry.register_async(signing_keys::rotate_key);
}

/// Sets the expiry of a live mandate, without an event. The server still accepts the token that was signed earlier.
pub fn set_mandate_expiry(tx: &mut Tx, id: &MandateId, expires_at: Timestamp) {
    if let Some(mandate) = tx.get_record::<Mandate>(id).cloned() {
        tx.update_record(&*mandate, |mandate| {
            mandate.claims.exp = expires_at;
            mandate.claims.limits.expires_at = expires_at;
        });
    }
}

async fn list_mandates(call: RequestContext, input: ListMandates) -> Result<Mandates> {
    let Paged { items, next_cursor } = call.list_records(input.live, input.cursor, input.limit).await?;
    Ok(Mandates { mandates: items, next_cursor })
}
