//! Locates `~/.teamplane`, which contains databases, keys and stored tokens. These files are kept out of
//! repositories, where `git clean` would delete them and `git add` could publish them.

use std::env;
use std::path::PathBuf;

use teamplane_model::{Error, ErrorCode, Result};

/// Returns `TEAMPLANE_HOME`, or `~/.teamplane` if it is unset.
pub fn get_directory() -> Result<PathBuf> {
    match read_variable("TEAMPLANE_HOME") {
        Some(directory) => Ok(directory.into()),
        None => Ok(get_user_home().map_err(|error| error.with_hint("set TEAMPLANE_HOME"))?.join(".teamplane")),
    }
}

pub(crate) fn get_user_home() -> Result<PathBuf> {
    env::home_dir()
        .ok_or_else(|| Error::invalid(ErrorCode::NoHome, "this account has no home directory").with_hint("set HOME"))
}

/// Returns the trimmed value of the environment variable `name`, or `None` if it is unset or blank.
pub fn read_variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
