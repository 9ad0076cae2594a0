//! Teamplane's access to files, the wall clock and randomness.

pub mod clock;
pub mod files;
pub mod random;
pub mod tree;

use teamplane_model::{Error, Result};
use tokio::sync::oneshot;

/// Runs `work` on the blocking thread pool, so that git or other slow calls do not stall request handlers.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    run_boxed_work(Box::new(move || drop(sender.send(work())))).await?;
    receiver.await.map_err(Error::internal)?
}

/// This is not generic, so that tokio's task code is compiled once rather than for each closure.
async fn run_boxed_work(work: Box<dyn FnOnce() + Send>) -> Result<()> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)
}
