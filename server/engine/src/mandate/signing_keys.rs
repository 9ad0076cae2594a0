//! Listing and rotating the keys that sign mandates and checkpoints.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::mandate::{ListKeys, PublicKey, PublicKeys, RotateKey};
use teamplane_model::{Error, ErrorCode, EventType, Result};
use teamplane_os::run_blocking;
use tokio::sync::Mutex;

use crate::keys::Keys;
use crate::record::Team;
use crate::store::State;
use crate::{Engine, ReadContext, RequestContext};

pub(super) fn list_keys(view: &ReadContext, _: ListKeys) -> Result<PublicKeys> {
    let keys = view.engine.load_current_keys(&view.state)?;
    let public_keys = keys.public.iter().map(|key| PublicKey {
        kid: key.kid.clone(),
        pem: key.pem.clone(),
        current: key.kid == keys.kid,
    });
    Ok(PublicKeys { keys: public_keys.collect() })
}

pub(super) async fn rotate_key(call: RequestContext, _: RotateKey) -> Result<PublicKeys> {
    // Concurrent rotations would each rewrite the public key file without the other's new key.
    static ROTATION_LOCK: Mutex<()> = Mutex::const_new(());
    let _guard = ROTATION_LOCK.lock().await;
    let directory = call.engine.options.keys_directory.clone();
    let keys = run_blocking(move || {
        Keys::add_signing_key(&directory)?;
        Keys::load_from_directory(&directory)
    })
    .await?;
    call.run_transaction(move |tx| {
        if let Some(team) = tx.get_team().cloned() {
            tx.put_record(Team { signing_kid: keys.kid.clone(), ..team });
        }
        tx.emit_event(EventType::KeyRotated, json!({ "kid": keys.kid, "at": tx.now }))?;
        tx.engine.keys.store(Arc::new(keys));
        list_keys(tx, ListKeys {})
    })
    .await
}

impl Engine {
    /// Returns the keys. They are reloaded from disk if `state` shows that another server has rotated the signing key.
    pub(crate) fn load_current_keys(&self, state: &State) -> Result<Arc<Keys>> {
        if !has_current_signing_key(&self.keys.load(), state) {
            let keys = Keys::load_from_directory(&self.options.keys_directory)?;
            if !has_current_signing_key(&keys, state) {
                let message = "another server rotated the signing key, and this server does not have the new key";
                return Err(Error::unavailable(ErrorCode::KeysMissing, message)
                    .with_hint("copy that server's key directory to this server"));
            }
            self.keys.store(Arc::new(keys));
        }
        Ok(self.load_keys())
    }
}

fn has_current_signing_key(keys: &Keys, state: &State) -> bool {
    state.get_table::<Team>("").iter().all(|team| keys.public.iter().any(|key| key.kid == team.signing_kid))
}
