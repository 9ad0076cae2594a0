//! Reactive, cached calls of read-only operations.

use std::sync::Arc;

use leptos::prelude::*;
use teamplane_model::{Operation, Result};

use super::backend::{Request, parse_output};
use super::cache::Store;
use super::topics::Topics;

/// The reactive result of a read-only operation.
pub struct Query<T: Send + Sync + 'static>(Memo<Option<Result<Arc<T>>>>);

impl<T: Send + Sync> Clone for Query<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Send + Sync> Copy for Query<T> {}

impl<T: Send + Sync> Query<T> {
    /// Returns `None` until the first response arrives.
    pub fn get_result(self) -> Option<Result<Arc<T>>> {
        self.0.get()
    }

    /// Like `get_result`, but also returns `None` if the operation failed.
    pub fn get_value(self) -> Option<Arc<T>> {
        self.get_result()?.ok()
    }
}

/// Calls the operation from `build_input`, and again whenever its input changes or an event matches `topics`.
pub fn use_query<O>(topics: Topics, build_input: impl Fn() -> O + Send + Sync + 'static) -> Query<O::Output>
where
    O: Operation<Output: Sync>,
{
    use_fallible_query(topics, move || Ok(build_input()))
}

/// Like `use_query`, but an error from `build_input` becomes the result, and no request is sent. The server logs every
/// denial, so use this for a request that is known to be denied for some viewers.
pub fn use_fallible_query<O>(
    topics: Topics,
    build_input: impl Fn() -> Result<O> + Send + Sync + 'static,
) -> Query<O::Output>
where
    O: Operation<Output: Sync>,
{
    let build_request = move || Ok(Request::from_operation(&build_input()?));
    let response = Store::from_context().subscribe_to_request(topics, Box::new(build_request));
    Query(Memo::new_with_compare(move |_| Some(parse_output::<O>(response.get()?).map(Arc::new)), |_, _| true))
}
