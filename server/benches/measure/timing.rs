//! Timing measurements, and the rows of the result table.

use std::time::{Duration, Instant};

/// Returns `full_size` in a release build, and a hundredth of it (at least 3) in a debug build.
pub fn scale_size(full_size: usize) -> usize {
    if cfg!(debug_assertions) { full_size.div_ceil(100).max(3) } else { full_size }
}

/// Runs `operation` once, and returns the elapsed time and its result.
pub fn measure_once<T>(operation: impl FnOnce() -> T) -> (Duration, T) {
    let start_time = Instant::now();
    let output = operation();
    (start_time.elapsed(), output)
}

/// `fraction` is between 0 and 1; 0.5 selects the median.
pub fn compute_percentile(mut durations: Vec<Duration>, fraction: f64) -> Duration {
    durations.sort_unstable();
    durations[((durations.len() - 1) as f64 * fraction).round() as usize]
}

/// Calls `operation` with each index below `run_count`, and returns the median elapsed time.
pub fn measure_median<T>(run_count: usize, mut operation: impl FnMut(usize) -> T) -> Duration {
    let durations = (0..run_count).map(|run_index| measure_once(|| std::hint::black_box(operation(run_index))).0);
    compute_percentile(durations.collect(), 0.5)
}

pub fn report_result(label: &str, measurement: impl std::fmt::Display, target: &str) {
    println!("| {label} | {measurement} | {target} |");
}

pub fn report_duration(label: &str, duration: Duration, target: &str) {
    report_result(label, format!("{duration:.1?}"), target);
}
