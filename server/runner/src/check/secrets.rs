//! The secrets that checks may request, which the operator sets as `TEAMPLANE_SECRET_<NAME>`.

use teamplane_model::gate::is_secret_name;
use teamplane_model::{Error, ErrorCode, Result};

const VARIABLE_PREFIX: &str = "TEAMPLANE_SECRET_";
/// A shorter value would occur by chance in any output.
const MIN_ALWAYS_MASKED_BYTES: usize = 6;

pub fn read_secret(name: &str) -> Result<String> {
    if !is_secret_name(name) {
        return Err(Error::invalid(ErrorCode::InvalidSecret, format!("{name:?} is not a valid secret name")));
    }
    let variable = format!("{VARIABLE_PREFIX}{name}");
    std::env::var(&variable).map_err(|_| {
        let message = format!("a check requires the secret {name}, which is not set on the server");
        Error::unavailable(ErrorCode::SecretMissing, message).with_hint(format!("start the server with {variable} set"))
    })
}

/// Returns the values to mask in a check's output: its `requested_values`, and every other secret that is long enough.
pub fn list_masked_values(requested_values: &[String]) -> Vec<String> {
    std::env::vars_os()
        .filter(|(name, _)| name.as_encoded_bytes().starts_with(VARIABLE_PREFIX.as_bytes()))
        .filter_map(|(_, value)| value.into_string().ok())
        .filter(|value| value.len() >= MIN_ALWAYS_MASKED_BYTES || requested_values.contains(value))
        .collect()
}
