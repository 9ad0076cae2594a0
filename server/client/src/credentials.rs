//! Tokens stored in the home directory.

use std::path::PathBuf;

use teamplane_model::Result;
use teamplane_model::canonical::compute_sha256_hex;
use teamplane_model::error::IoContext;
use teamplane_os::files::{read_optional_file, write_private_file};

use crate::home;

/// The file that stores one token. Its path is derived from a local team id or a server URL, and a token name.
pub struct StoredToken(PathBuf);

impl StoredToken {
    /// The name of the person's own token.
    pub const PERSON: &str = "person";

    pub fn new(team_or_url: &str, name: &str) -> Result<Self> {
        let server_hash: String = compute_sha256_hex(team_or_url).chars().take(16).collect();
        Ok(Self(home::get_directory()?.join("credentials").join(server_hash).join(name)))
    }

    pub fn read_token(&self) -> Result<Option<String>> {
        Ok(read_optional_file(&self.0)?.map(|token| token.trim().into()))
    }

    pub fn write_token(&self, token: &str) -> Result<()> {
        write_private_file(&self.0, token)
    }

    pub fn delete_token(&self) -> Result<()> {
        std::fs::remove_file(&self.0).io_context(|| format!("remove {}", self.0.display()))
    }
}
