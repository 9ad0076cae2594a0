//! A monotonic wall clock, so that an expired token or lease never becomes valid again.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use teamplane_model::Timestamp;
use teamplane_os::clock::get_wall_time;

pub struct Clock {
    started_at: Instant,
    /// The timestamp that corresponds to `started_at`. It only increases.
    origin_millis: AtomicU64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self { started_at: Instant::now(), origin_millis: AtomicU64::new(0) }
    }

    pub fn get_time(&self) -> Timestamp {
        self.advance_to(get_wall_time())
    }

    /// Advances the clock to `time` if it is behind, and returns the current time.
    pub fn advance_to(&self, time: Timestamp) -> Timestamp {
        let elapsed_millis = u64::try_from(self.started_at.elapsed().as_millis()).unwrap_or(u64::MAX);
        let requested_origin = time.as_millis().saturating_sub(elapsed_millis);
        let previous_origin = self.origin_millis.fetch_max(requested_origin, Ordering::Relaxed);
        Timestamp::from_millis(previous_origin.max(requested_origin) + elapsed_millis)
    }
}
