//! Attributes changes in a shared checkout by time. The guard sees every write of a worker except those of its shell,
//! so a change made while no shell command ran is the person's. The result is advisory: the gate enforces the scope.

use std::ops::Range;
use std::path::Path;

use teamplane_client::call_log::read_calls;
use teamplane_git::changes::read_change_time;
use teamplane_model::plan::Claim;
use teamplane_model::{RepoPath, Timestamp};

/// A shell command counts as running until the worker's next call, and for at most this duration.
const MAX_COMMAND_SECONDS: u64 = 600;
/// File timestamps come from a clock with this resolution, so they can precede the logged time of a call.
const CLOCK_TICK_MILLIS: u64 = 10;

/// Returns the intervals in which the worker of `claim` ran a shell, or `None` if the guard has seen no call since the
/// claim.
fn list_shell_intervals(claim: &Claim) -> Option<Vec<Range<Timestamp>>> {
    let calls = read_calls(&claim.worker)?;
    if calls.last()?.time < claim.claimed_at && !claim.guarded {
        return None;
    }
    let mut intervals = Vec::new();
    for (index, call) in calls.iter().enumerate().filter(|(_, call)| call.is_shell) {
        let start = Timestamp::from_millis(call.time.as_millis().saturating_sub(CLOCK_TICK_MILLIS));
        let latest_end = call.time.add_seconds(MAX_COMMAND_SECONDS);
        let end = calls.get(index + 1).map_or(latest_end, |next_call| next_call.time.min(latest_end));
        intervals.push(start..end);
    }
    Some(intervals)
}

/// Removes from `changed` the paths that a person changed in the checkout that they share with a guarded worker.
pub fn exclude_person_changes(claim: &Claim, directory: Option<&Path>, mut changed: Vec<RepoPath>) -> Vec<RepoPath> {
    if claim.worktree.is_none()
        && let Some(root) = claim.baseline.as_ref().map(|baseline| Path::new(&baseline.root))
        && directory.is_none_or(|directory| directory.starts_with(root))
        && let Some(intervals) = list_shell_intervals(claim)
    {
        let is_shell_change = |path: &RepoPath| {
            let change_time = read_change_time(&root.join(path.as_str()));
            change_time.is_none_or(|time| intervals.iter().any(|interval| interval.contains(&time)))
        };
        changed.retain(|path| claim.changed.contains(path) || is_shell_change(path));
    }
    changed
}
