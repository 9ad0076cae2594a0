//! The SQL database, the immutable snapshot of its live records, and the single writer that changes both.

mod batch;
mod chain;
mod copy;
mod database;
mod history;
mod loading;
mod notifications;
mod rows;
mod schema;
mod select;
mod state;
mod table;
mod writer;

pub(crate) use batch::{Batch, PendingCommit};
pub(crate) use chain::compute_head_mac;
pub(crate) use copy::ProgressCallback;
pub use database::{Database, DatabaseLocation};
pub use history::{Change, ChangeCursor, EventFilter, PageQuery, Paged};
pub(crate) use loading::LoadedStore;
pub(crate) use notifications::CommitListener;
pub(crate) use rows::EventRow;
pub use state::{Head, State, Stored};
pub use table::Table;
pub(crate) use writer::{Command, CommandBody, PublishedState, Writer};
