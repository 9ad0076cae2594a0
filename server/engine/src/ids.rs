//! Id generation and base64url encoding.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use teamplane_model::Timestamp;
use teamplane_model::id::GeneratedId;

/// Returns `<prefix>_`, the time in base 36 and 12 hex digits. One server's ids sort in creation order.
pub fn new_id<I: GeneratedId>(now: Timestamp) -> I {
    generate_id(I::PREFIX, now).into()
}

fn generate_id(prefix: &str, now: Timestamp) -> String {
    /// Milliseconds in the high 48 bits, and a sequence number in the low 16 bits.
    static NEXT_TICK: AtomicU64 = AtomicU64::new(0);
    NEXT_TICK.fetch_max(now.as_millis() << 16, Ordering::Relaxed);
    let tick = NEXT_TICK.fetch_add(1, Ordering::Relaxed);
    let get_digit = |position: u32| char::from_digit(((tick >> 16) / 36u64.pow(position) % 36) as u32, 36);
    let time: String = (0..8).rev().filter_map(get_digit).collect();
    let sequence_number = tick as u16;
    let random_suffix = RandomState::new().hash_one(tick) as u32;
    format!("{prefix}_{time}{sequence_number:04x}{random_suffix:08x}")
}

/// Returns true if `id` was generated before `other_id`. Their prefixes may differ.
pub(crate) fn is_generated_before(id: &str, other_id: &str) -> bool {
    let [suffix, other_suffix] = [id, other_id].map(|id| id.split_once('_').map(|(_, suffix)| suffix));
    suffix < other_suffix
}

pub fn to_base64url(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

pub fn from_base64url(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text).ok()
}
