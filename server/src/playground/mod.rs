//! The playground: a temporary repository and server, seeded with a scenario.

pub mod environment;
pub mod live;
pub mod scenario;

use std::sync::Arc;
use std::time::Duration;

use teamplane_model::Api;
use teamplane_model::identity::WhoAmI;
use tokio::time::sleep;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);

/// Calls the API periodically as each of `workers`, so that their claims do not expire while the playground runs.
pub async fn keep_claims_alive(workers: Vec<Arc<dyn Api>>) {
    loop {
        sleep(HEARTBEAT_INTERVAL).await;
        for worker in &workers {
            let _ = worker.run(WhoAmI {}).await;
        }
    }
}
