//! Teamplane's HTTP client, workspace discovery and credentials. This crate does not depend on the engine.
//!
//! A module imports only those before it: `agent_text`, `text_file`, `http`, `hosts`, `host_process`, `home`,
//! `credentials`, `local_team`, `workspace`, `worker`, `call_log`, `identity`, `daemon`, `connector`.

pub mod agent_text;
pub mod call_log;
mod connector;
pub mod credentials;
pub mod daemon;
pub mod home;
mod host_process;
pub mod hosts;
pub mod http;
pub mod identity;
pub mod local_team;
pub mod text_file;
pub mod worker;
pub mod workspace;

pub use connector::Connector;
pub use http::Client;
