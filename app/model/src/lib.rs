//! Types, operations and pure rules. This crate performs no I/O, reads no clock and generates no random numbers.

#[macro_use]
mod wire;

pub mod approval;
pub mod audit;
pub mod canonical;
pub mod constants;
pub mod error;
pub mod error_details;
pub mod event_type;
pub mod executor;
pub mod gate;
pub mod guard;
pub mod id;
pub mod identity;
pub mod layout;
pub mod lease;
pub mod limits;
pub mod mandate;
pub mod memory;
pub mod operation;
pub mod path;
pub mod permissions;
pub mod plan;
pub mod policy;
pub mod project;
pub mod resource;
pub mod scope;
pub mod state;
pub mod symbol;
pub mod time;
pub mod words;

pub use error::{Error, ErrorCode, ErrorKind, Result};
pub use event_type::{EventCategory, EventType};
pub use operation::{Api, Operation, Spec};
pub use path::RepoPath;
pub use resource::Resource;
pub use scope::Scope;
pub use time::Timestamp;
