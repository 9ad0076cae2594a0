//! The console's cookie sessions. Each is stored under the hash of its cookie id, with its content encrypted.

use teamplane_model::canonical::compute_sha256_hex;
use teamplane_model::{Result, Timestamp};

use crate::record::Session;
use crate::{Engine, Tx};

impl Engine {
    pub async fn save_session(&self, cookie_id: &str, content: &str, expires_at: Timestamp) -> Result<()> {
        let id = compute_sha256_hex(cookie_id);
        let ciphertext = self.load_keys().encrypt(&id, content)?;
        let session = Session { id, ciphertext: Some(ciphertext), expires_at };
        self.create_system_context("").run_transaction(move |tx| Ok(tx.put_record(session))).await?;
        Ok(())
    }

    /// Returns the session's content, or `None` if the session is unknown, has ended or cannot be decrypted.
    pub async fn load_session(&self, cookie_id: &str) -> Result<Option<String>> {
        self.refresh_snapshot().await?;
        let view = self.create_system_context("").read_snapshot()?;
        let session =
            view.get_record::<Session>(&compute_sha256_hex(cookie_id)).filter(|session| view.now < session.expires_at);
        Ok(session.and_then(|session| self.load_keys().decrypt(&session.id, session.ciphertext.as_ref()?)))
    }

    pub async fn delete_session(&self, cookie_id: &str) -> Result<()> {
        let id = compute_sha256_hex(cookie_id);
        let end_if_live = move |tx: &mut Tx| {
            if let Some(session) = tx.get_record::<Session>(&id).cloned() {
                end_session(tx, &session);
            }
            Ok(())
        };
        self.create_system_context("").run_transaction(end_if_live).await
    }
}

fn end_session(tx: &mut Tx, session: &Session) {
    tx.update_record(session, |session| session.ciphertext = None);
}

pub(super) fn expire_sessions(tx: &mut Tx) {
    for session in tx.get_table::<Session>().list_due_records(tx.now) {
        end_session(tx, &session);
    }
}
