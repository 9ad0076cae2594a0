//! The bytes that are hashed and signed: RFC 8785 JSON.

use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::Result;

pub fn to_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json_canonicalizer::to_string(value)?)
}

/// Returns the same text as `to_json`. The writer calls this for every event, so it uses the faster plain serializer
/// when `value` is already canonical.
pub fn serialize_value(value: &Value) -> Result<String> {
    if is_already_canonical(value) { Ok(serde_json::to_string(value)?) } else { to_json(value) }
}

fn is_already_canonical(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_i64().is_some_and(|integer| integer.unsigned_abs() < 1 << 53),
        Value::Array(items) => items.iter().all(is_already_canonical),
        Value::Object(members) => {
            members.keys().is_sorted()
                && members.iter().all(|(name, member)| name.is_ascii() && is_already_canonical(member))
        }
        Value::Null | Value::Bool(_) | Value::String(_) => true,
    }
}

pub fn compute_sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    let mut digits = [0; 64];
    let _ = hex::encode_to_slice(Sha256::digest(bytes), &mut digits);
    str::from_utf8(&digits).unwrap_or_default().into()
}

/// The SHA-256 of a value's canonical JSON.
pub fn compute_digest(value: &impl Serialize) -> Result<String> {
    to_json(value).map(compute_sha256_hex)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fast_path_matches_canonicalizer() {
        let texts = json!({ "b": "\u{1f}\u{7f}\"\n/é\u{2028}", "a": [null, true, -7], "10": {}, "9": 0 });
        for value in [texts, json!([1.0, 1e21]), json!(u64::MAX), json!({ "\u{ff5e}": 1, "\u{1f600}": 2 })] {
            assert_eq!(serialize_value(&value).unwrap(), to_json(&value).unwrap());
        }
    }
}
