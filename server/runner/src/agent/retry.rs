//! Retries requests while the server restarts.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use teamplane_model::{ErrorCode, Result};

const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RECONNECT_ATTEMPTS: usize = 60;

/// Repeats `request`, which must be idempotent, while the server is unreachable or shutting down.
pub async fn retry_while_unavailable<T, F: Future<Output = Result<T>>>(request: impl FnMut() -> F) -> Result<T> {
    let backoff = ConstantBuilder::new().with_delay(RECONNECT_INTERVAL).with_max_times(MAX_RECONNECT_ATTEMPTS);
    request
        .retry(backoff)
        .when(|error| error.has_code(ErrorCode::HttpError) || error.has_code(ErrorCode::ShuttingDown))
        .await
}
