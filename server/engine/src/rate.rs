//! A rate limit for each caller.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use teamplane_model::error_details::RateLimitDetails;
use teamplane_model::{Error, ErrorCode, Result};

/// Callers are chosen by clients, so only the most recent ones are tracked.
const MAX_TRACKED_CALLERS: usize = 100_000;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3600);
/// `governor` counts nanoseconds in 64 bits, so a whole burst must refill within a fraction of that range.
const MAX_REFILL_TIME: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Debug, Clone, Copy)]
pub struct Rate {
    pub burst: f64,
    /// The refill rate. With zero, the burst takes `MAX_REFILL_TIME` to refill.
    pub per_second: f64,
}

/// The default is far above what a working agent reaches.
impl Default for Rate {
    fn default() -> Self {
        Self { burst: 20_000.0, per_second: 5_000.0 }
    }
}

impl Rate {
    /// Returns `None` if `burst` is below one request.
    fn to_quota(self) -> Option<Quota> {
        let burst = NonZeroU32::new(self.burst as u32)?;
        let period = Duration::try_from_secs_f64(self.per_second.recip()).unwrap_or(Duration::MAX);
        let period = period.clamp(Duration::from_nanos(1), MAX_REFILL_TIME / burst.get());
        Some(Quota::with_period(period)?.allow_burst(burst))
    }
}

pub struct Limiter {
    quota: Option<Quota>,
    by_caller: quick_cache::sync::Cache<String, Arc<DefaultDirectRateLimiter>>,
}

impl Limiter {
    pub fn new(rate: Rate) -> Self {
        Self { quota: rate.to_quota(), by_caller: quick_cache::sync::Cache::new(MAX_TRACKED_CALLERS) }
    }

    /// Counts one request by `caller`. Fails with `rate_limited` if that exceeds the caller's quota.
    pub fn charge_request(&self, caller: &str) -> Result<()> {
        let quota = self.quota.ok_or_else(|| build_rate_limited_error(MAX_RETRY_DELAY))?;
        let limiter =
            self.by_caller.get_or_insert_with(caller, || Ok::<_, Error>(Arc::new(RateLimiter::direct(quota))))?;
        limiter.check().map_err(|denial| build_rate_limited_error(denial.wait_time_from(limiter.clock().now())))
    }
}

fn build_rate_limited_error(retry_delay: Duration) -> Error {
    let delay_millis = retry_delay.min(MAX_RETRY_DELAY).as_micros().div_ceil(1000).max(1) as u64;
    Error::rate_limited(ErrorCode::RateLimited, "too many requests")
        .with_details(RateLimitDetails { retry_after_ms: delay_millis, remaining: 0 })
        .with_hint(format!("try again in {delay_millis} ms"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_allowed_requests(burst: f64, per_second: f64) -> usize {
        let limiter = Limiter::new(Rate { burst, per_second });
        (0..100).take_while(|_| limiter.charge_request("alice").is_ok()).count()
    }

    #[test]
    fn allows_exactly_the_burst_at_extreme_rates() {
        assert_eq!(count_allowed_requests(0.0, 5.0), 0);
        assert_eq!(count_allowed_requests(1.0, 0.0), 1);
        assert_eq!(count_allowed_requests(3.0, 0.0), 3);
        assert_eq!(count_allowed_requests(1e12, 0.0), 100);
        assert_eq!(count_allowed_requests(1e12, 1e12), 100);
    }
}
