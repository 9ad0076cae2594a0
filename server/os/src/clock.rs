//! The system's wall clock.

use std::time::{SystemTime, UNIX_EPOCH};

use teamplane_model::Timestamp;

/// Returns the system time, which can move backwards.
pub fn get_wall_time() -> Timestamp {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Timestamp::from_millis(u64::try_from(since_epoch.as_millis()).unwrap_or(u64::MAX))
}
