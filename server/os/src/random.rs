//! Cryptographically secure random values from the operating system.

use teamplane_model::{Error, Result};

/// Returns `N` random bytes.
pub fn generate_random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(Error::internal)?;
    Ok(bytes)
}

/// Returns `BYTES` random bytes as lowercase hexadecimal.
pub fn generate_random_hex<const BYTES: usize>() -> Result<String> {
    generate_random_bytes::<BYTES>().map(hex::encode)
}
