//! The demo: sixteen steps against a real server and a real repository, each with its assertions.

mod actor;
mod report;
mod scenario;
mod steps;

use std::time::Instant;

use teamplane_model::Result;

pub use self::report::Report;
use self::scenario::run_scenario;
use crate::serving::build_runtime;

/// Runs the scenario, and returns the result of each step.
pub fn run_demo() -> Result<Report> {
    let start_time = Instant::now();
    let mut report = Report::default();
    // The report already contains the error of a failed step.
    let _ = build_runtime()?.block_on(run_scenario(&mut report));
    report.record_totals(start_time.elapsed());
    Ok(report)
}
