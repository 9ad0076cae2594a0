//! Stores the periods during which the guard is off in a checkout. Starting a period needs no server; it is logged when
//! the server is next reachable.

use std::path::{Path, PathBuf};

use teamplane_client::worker::compute_short_hash;
use teamplane_client::{Client, home};
use teamplane_model::Result;
use teamplane_model::guard::{OffPeriod, ReportGuard};
use teamplane_os::clock::get_wall_time;
use teamplane_os::files::{read_optional_file, write_private_file};

fn get_periods_path(checkout: &Path) -> Result<PathBuf> {
    Ok(home::get_directory()?.join("guard").join(compute_short_hash(&checkout.to_string_lossy())))
}

/// Replaces the stored periods of `checkout`.
pub fn save_periods(checkout: &Path, periods: &[OffPeriod]) -> Result<()> {
    write_private_file(&get_periods_path(checkout)?, serde_json::to_string(periods)?)
}

/// Returns the periods of `checkout` that are not yet in the team's log.
pub fn read_unlogged_periods(checkout: &Path) -> Result<Vec<OffPeriod>> {
    Ok(read_optional_file(&get_periods_path(checkout)?)?
        .and_then(|text| serde_json::from_str(&text).ok())
        .unwrap_or_default())
}

/// Returns the period during which the guard of `checkout` is currently off, if any.
pub fn find_active_period(checkout: &Path) -> Result<Option<OffPeriod>> {
    Ok(read_unlogged_periods(checkout)?.pop().filter(|period| get_wall_time() < period.until))
}

/// Adds the ended periods of `checkout` to the team's log. No write is checked until this succeeds.
pub(crate) fn report_ended_periods(client: &Client, checkout: &Path) -> Result<()> {
    let periods = read_unlogged_periods(checkout)?;
    if periods.last().is_some_and(|last| last.until <= get_wall_time()) {
        for period in periods {
            client.call_operation(ReportGuard { switched_off: Some(period), ..ReportGuard::default() })?;
        }
        std::fs::remove_file(get_periods_path(checkout)?).ok();
    }
    Ok(())
}
