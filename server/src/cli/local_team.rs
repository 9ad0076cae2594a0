//! Locates the data and key directories of a team on this machine.

use teamplane_client::home::read_variable;
use teamplane_client::local_team::LocalTeam;
use teamplane_client::workspace::build_not_initialized_error;
use teamplane_engine::keys::Keys;
use teamplane_model::Result;
use teamplane_model::error::IoContext;

use super::context::Context;

/// Chooses the directories of a new team. If `TEAMPLANE_KEYS_DIR` already contains another team's keys, the new keys go
/// into a subdirectory named `team_id`.
pub fn choose_team_directories(team_id: &str) -> Result<LocalTeam> {
    let Some(configured_path) = read_variable("TEAMPLANE_KEYS_DIR") else { return LocalTeam::from_id(team_id, None) };
    let mut keys_directory = std::path::absolute(configured_path).io_context(|| "resolve TEAMPLANE_KEYS_DIR".into())?;
    if Keys::has_key_files(&keys_directory) {
        keys_directory.push(team_id);
    }
    LocalTeam::from_id(team_id, Some(keys_directory))
}

/// Returns the workspace's team, or else the team that `database_url` and `TEAMPLANE_KEYS_DIR` together identify.
pub fn find_local_team(context: &Context, database_url: Option<&str>) -> Result<LocalTeam> {
    if let Some(team) = context.find_local_team()? {
        return Ok(team);
    }
    if database_url.is_some()
        && let Some(keys_directory) = read_variable("TEAMPLANE_KEYS_DIR")
    {
        return LocalTeam::from_id("server", Some(keys_directory.into()));
    }
    Err(build_not_initialized_error().with_hint("run `teamplane init` here, or give --database and TEAMPLANE_KEYS_DIR"))
}
