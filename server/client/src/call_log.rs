//! The log of a worker's tool calls. The guard appends to it, and drift detection reads it.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use teamplane_model::Timestamp;
use teamplane_os::clock::get_wall_time;
use teamplane_os::files::create_private_directory;

use crate::worker::{compute_short_hash, get_state_path};

pub struct LoggedCall {
    pub time: Timestamp,
    /// Whether the tool was a shell.
    pub is_shell: bool,
}

fn get_log_path(worker: &str) -> Option<PathBuf> {
    get_state_path(&compute_short_hash(worker), "calls")
}

/// Appends a tool call to the log of `worker`. Returns `None` on failure; without a log, drift detection attributes
/// every change to the worker.
pub fn log_call(worker: &str, is_shell: bool) -> Option<()> {
    let path = get_log_path(worker)?;
    create_private_directory(path.parent()?).ok()?;
    let line = format!("{} {is_shell}\n", get_wall_time());
    File::options().create(true).append(true).open(path).ok()?.write_all(line.as_bytes()).ok()
}

/// Returns the logged calls of `worker`, oldest first, or `None` if there is no log.
pub fn read_calls(worker: &str) -> Option<Vec<LoggedCall>> {
    let text = fs::read_to_string(get_log_path(worker)?).ok()?;
    Some(text.lines().filter_map(parse_line).collect())
}

fn parse_line(line: &str) -> Option<LoggedCall> {
    let (time, is_shell) = line.split_once(' ')?;
    Some(LoggedCall { time: time.parse().ok()?, is_shell: is_shell == "true" })
}
