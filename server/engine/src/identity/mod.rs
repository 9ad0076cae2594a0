//! Principals, roles, tokens and sessions. This module performs no authorization: the operations are in `team`.

mod authenticate;
mod members;
mod sessions;
mod tokens;

use teamplane_model::Result;

pub(crate) use self::authenticate::authenticate_credentials;
pub(crate) use self::members::{create_principal, set_roles};
pub use self::tokens::derive_task_token;
pub(crate) use self::tokens::{create_api_token, revoke_token, schedule_task_token_expiry, store_token_activity};
use crate::Tx;
pub use crate::record::AuthContext;

/// Ends the tokens and sessions that have expired.
pub(crate) fn expire_credentials(tx: &mut Tx) -> Result<()> {
    tokens::expire_tokens(tx);
    sessions::expire_sessions(tx);
    Ok(())
}
