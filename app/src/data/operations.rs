//! Uncached calls of operations, including all mutations.

use leptos::task::spawn_local;
use teamplane_model::{Operation, Result};

use super::backend::{Request, parse_output};
use super::cache::Store;

impl Store {
    /// Calls an operation once and returns its output.
    pub async fn call_operation<O: Operation>(self, input: O) -> Result<O::Output> {
        parse_output::<O>(self.send_request(Request::from_operation(&input)).await)
    }

    /// Sends a mutation in the background, and shows `success_message` or the error as a toast.
    /// There is no optimistic update: the page changes only after the server responds.
    pub fn spawn_mutation(self, input: impl Operation, success_message: &'static str) {
        self.spawn_mutation_request(Request::from_operation(&input), success_message);
    }

    /// Like `spawn_mutation`, for an operation that is already serialized.
    pub fn spawn_mutation_request(self, request: Request, success_message: &'static str) {
        spawn_local(async move {
            if let Err(error) = self.send_mutation(request, success_message).await {
                self.toasts.show_error(&error);
            }
        });
    }

    /// Sends `request`. On success, shows `success_message` and invalidates the cache.
    pub async fn send_mutation(self, request: Request, success_message: &'static str) -> Result<()> {
        self.send_request(request).await?;
        self.toasts.show_success(success_message);
        // The mutation's events also invalidate the cache, but the event stream may be disconnected.
        self.invalidate_entries(|topics| !topics.is_empty());
        Ok(())
    }
}
