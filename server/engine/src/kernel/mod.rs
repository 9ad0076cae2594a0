//! The running engine and its transactions: the interface on which every domain builds.

pub(crate) mod approvals;
mod call;
mod caller;
mod denials;
mod engine;
mod extensions;
mod registry;
mod tx;
mod view;

pub use call::RequestContext;
pub use caller::Caller;
pub(crate) use caller::{
    build_invalid_token_error, build_mandate_error, build_mandate_expired_error, build_mandate_revoked_error,
    build_subject_mismatch_error, get_project_roles, iter_member_projects,
};
pub(crate) use denials::store_repeated_denials;
pub(crate) use engine::spawn_periodic_job;
pub use engine::{Engine, Options};
pub use registry::{OperationHandler, Registry, parse_input};
pub use tx::Tx;
pub use view::ReadContext;
