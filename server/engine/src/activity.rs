//! The time of last use of each token and mandate. It is held in memory, so that a read causes no database write.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use teamplane_model::Timestamp;

#[derive(Default)]
pub struct Activity(Mutex<HashMap<String, Timestamp>>);

impl Activity {
    fn lock_times(&self) -> MutexGuard<'_, HashMap<String, Timestamp>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records that the token or mandate `id` was used at `now`.
    pub fn record_use(&self, id: &str, now: Timestamp) {
        let mut times = self.lock_times();
        match times.get_mut(id) {
            Some(time) => *time = now,
            None => drop(times.insert(id.into(), now)),
        }
    }

    /// Returns the last use of `id` on this server, unless that entry has been evicted.
    pub fn get_last_use(&self, id: &str) -> Option<Timestamp> {
        self.lock_times().get(id).copied()
    }

    pub(crate) fn evict_before(&self, cutoff: Timestamp) {
        self.lock_times().retain(|_, last_use| *last_use >= cutoff);
    }
}
