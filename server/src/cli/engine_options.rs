//! Builds the engine's `Options` for a local team, from its directories and the environment.

use teamplane_client::home::{self, read_variable};
use teamplane_client::local_team::LocalTeam;
use teamplane_engine::Options;
use teamplane_engine::rate::Rate;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_runner::build_executors;
use teamplane_sandbox::Sandbox;

/// Builds the options for `team`. The database is `database_url`, else `TEAMPLANE_DATABASE_URL`, else the URL stored
/// for the team, else the team's SQLite file.
pub fn build_engine_options(team: &LocalTeam, database_url: Option<&str>) -> Result<Options> {
    let sandbox = Sandbox::from_environment().with_hidden_paths([home::get_directory()?, team.keys_directory.clone()]);
    let mut options = Options::from_directory(&team.directory, build_executors(sandbox));
    let explicit_url = database_url.map(String::from).or_else(|| read_variable("TEAMPLANE_DATABASE_URL"));
    let stored_url = team.read_database_url()?;
    if let Some(url) = explicit_url.or(stored_url) {
        options.database = url.trim().parse()?;
    }
    options.keys_directory.clone_from(&team.keys_directory);
    options.repo_roots = read_variable("TEAMPLANE_REPO_ROOTS").iter().flat_map(std::env::split_paths).collect();
    options.rate = Rate {
        burst: read_rate_variable("TEAMPLANE_RATE_BURST", options.rate.burst)?,
        per_second: read_rate_variable("TEAMPLANE_RATE_PER_SECOND", options.rate.per_second)?,
    };
    Ok(options)
}

/// Reads the environment variable `name` as a non-negative number. Returns `default` if it is unset.
fn read_rate_variable(name: &str, default: f64) -> Result<f64> {
    let Some(text) = read_variable(name) else { return Ok(default) };
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
        _ => {
            let message = format!("{name} must be a number of 0 or more, not {text:?}");
            Err(Error::invalid(ErrorCode::InvalidSetting, message)
                .with_hint(format!("correct or unset {name}, then run `teamplane serve` again")))
        }
    }
}
