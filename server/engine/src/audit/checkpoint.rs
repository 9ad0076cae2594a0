//! Signed checkpoints of the log's head. The latest is stored in the key directory, outside the database, so that a
//! log that was truncated to an earlier head is detected.

use serde_json::json;
use teamplane_model::audit::{Checkpoint, SignCheckpoint};
use teamplane_model::{Error, ErrorCode, Result, Timestamp, canonical};
use teamplane_os::clock::get_wall_time;
use teamplane_os::files::{read_optional_file, write_private_file};

use super::verify::{TrustAnchors, build_corrupt_log_error, verify_stored_log};
use crate::keys::{Keys, PublicKeys};
use crate::store::{Database, Head, compute_head_mac};
use crate::{Engine, ReadContext};

pub const CHECKPOINT_FILE: &str = "checkpoint.json";

fn build_signing_input(seq: u64, hash: &str, at: Timestamp) -> Result<String> {
    canonical::to_json(&json!({ "v": 1, "seq": seq, "hash": hash, "at": at }))
}

fn sign_head(keys: &Keys, head: &Head, at: Timestamp) -> Result<Checkpoint> {
    let signature = keys.sign_message(build_signing_input(head.seq, &head.hash, at)?.as_bytes());
    Ok(Checkpoint { v: 1, seq: head.seq, hash: head.hash.clone(), at, sig: signature })
}

pub(super) fn is_signed_by(checkpoint: &Checkpoint, keys: &PublicKeys) -> bool {
    let Ok(signing_input) = build_signing_input(checkpoint.seq, &checkpoint.hash, checkpoint.at) else { return false };
    checkpoint.v == 1 && keys.iter().any(|key| key.is_valid_signature(signing_input.as_bytes(), &checkpoint.sig))
}

/// Reads the checkpoint file in the key directory, if it exists. The signature is not verified.
pub(super) fn read_latest_checkpoint(keys: &Keys) -> Result<Option<Checkpoint>> {
    let path = keys.directory.join(CHECKPOINT_FILE);
    let Some(text) = read_optional_file(&path)? else { return Ok(None) };
    let checkpoint = serde_json::from_str(&text)
        .map_err(|_| build_corrupt_log_error(format!("{} is not a checkpoint", path.display())))?;
    Ok(Some(checkpoint))
}

pub(super) fn sign_current_head(view: &ReadContext, _: SignCheckpoint) -> Result<Checkpoint> {
    sign_head(&view.engine.load_keys(), &view.state.head, view.now)
}

/// Verifies the stored log and signs its head, without a running engine.
pub async fn sign_stored_log(database: &Database, keys: &Keys) -> Result<Checkpoint> {
    let head = database.load_head().await?.unwrap_or_default();
    let checkpoint = sign_head(keys, &head, get_wall_time())?;
    let mut trust = TrustAnchors::from_keys(keys)?;
    trust.checkpoints.push(checkpoint.clone());
    let verdict = verify_stored_log(database, keys, trust, |_, _| {}).await?;
    match verdict.reason {
        Some(reason) => Err(build_corrupt_log_error(reason)),
        None => Ok(checkpoint),
    }
}

/// Rewrites the checkpoint file if the head has advanced. It signs the published state, which is always committed.
pub(crate) fn update_checkpoint_file(engine: &Engine) -> Result<()> {
    let keys = engine.load_keys();
    let state = engine.load_state();
    if read_latest_checkpoint(&keys)?.is_some_and(|checkpoint| checkpoint.seq >= state.head.seq) {
        return Ok(());
    }
    let checkpoint = sign_head(&keys, &state.head, engine.clock.get_time())?;
    write_private_file(&keys.directory.join(CHECKPOINT_FILE), serde_json::to_string(&checkpoint)?)
}

/// Fails unless `head` has a valid MAC and the log contains the events that `head` and the latest checkpoint name.
/// Its cost does not depend on the length of the log.
pub(crate) async fn verify_log_head(database: &Database, keys: &Keys, head: &Head) -> Result<()> {
    if head.revision == 0 {
        return Err(Error::unavailable(ErrorCode::NotInitialized, "this database contains no team")
            .with_hint("initialize a team, or restore a backup"));
    }
    if head.mac != compute_head_mac(keys, head) {
        let reason = "the log was rewritten or extended without the keys, or these keys are another team's";
        return Err(build_corrupt_log_error(reason.into()));
    }
    if let Some(checkpoint) = read_latest_checkpoint(keys)? {
        require_stored_event(database, checkpoint.seq, &checkpoint.hash).await?;
    }
    require_stored_event(database, head.seq, &head.hash).await
}

async fn require_stored_event(database: &Database, seq: u64, expected_hash: &str) -> Result<()> {
    let rows = database.load_event_rows(seq.saturating_sub(1), seq).await?;
    if rows.first().is_none_or(|row| row.hash != expected_hash) {
        return Err(build_corrupt_log_error(format!(
            "event {seq}, which the keys authenticate, is missing or changed"
        )));
    }
    Ok(())
}
