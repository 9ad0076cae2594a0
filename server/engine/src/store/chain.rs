//! The hash of an event in the audit log's hash chain, and the HMAC of the chain's head.

use serde::Serialize;
use teamplane_model::{Result, canonical};

use super::{EventRow, Head};
use crate::keys::Keys;

/// An estimate of the length of an event's JSON without its `data`.
const ENVELOPE_CAPACITY: usize = 320;

impl EventRow {
    /// Returns the SHA-256 of the event's canonical JSON without `hash`. It writes the members in sorted order around
    /// the stored `data` text, so that verification parses no JSON.
    pub(crate) fn compute_hash(&self) -> Result<String> {
        let mut json = Vec::with_capacity(self.data.len() + ENVELOPE_CAPACITY);
        write_member(&mut json, "{\"actor\":", &self.actor)?;
        write_member(&mut json, ",\"at\":", &self.at)?;
        json.extend_from_slice(b",\"data\":");
        json.extend_from_slice(self.data.as_bytes());
        write_member(&mut json, ",\"id\":", &self.id)?;
        write_member(&mut json, ",\"prevHash\":", &self.prev_hash)?;
        write_member(&mut json, ",\"project\":", &self.project)?;
        write_member(&mut json, ",\"seq\":", &self.seq)?;
        write_member(&mut json, ",\"task\":", &self.task)?;
        write_member(&mut json, ",\"type\":", &self.event_type)?;
        json.push(b'}');
        Ok(canonical::compute_sha256_hex(json))
    }
}

fn write_member(json: &mut Vec<u8>, prefix: &str, value: &impl Serialize) -> Result<()> {
    json.extend_from_slice(prefix.as_bytes());
    Ok(serde_json::to_writer(json, value)?)
}

/// Returns the HMAC of `head.seq` and `head.hash`.
pub(crate) fn compute_head_mac(keys: &Keys, head: &Head) -> String {
    keys.compute_mac("head", format!("{} {}", head.seq, head.hash).as_bytes())
}
