//! Data access: views call operations through one server function, and events invalidate the cached results.

mod backend;
mod cache;
mod operations;
mod query;
mod stream;
mod toast;
pub mod topics;

#[cfg(feature = "ssr")]
pub use self::backend::parse_output;
pub use self::backend::{Backend, OperationResult, Request, SIGNED_OUT, parse_json_value};
#[cfg(feature = "ssr")]
pub use self::cache::InitialState;
pub use self::cache::{ConnectionState, Store};
pub use self::query::{Query, use_fallible_query, use_query};
pub use self::stream::subscribe_to_events;
pub use self::toast::{Toast, Toasts};
