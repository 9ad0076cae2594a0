//! The audit log: listing, streaming, exporting and verifying its events.

mod checkpoint;
mod query;
mod stream;
mod verify;
mod visibility;

use teamplane_model::Result;
use teamplane_model::audit::{CheckHealth, Health};

pub use self::checkpoint::{CHECKPOINT_FILE, sign_stored_log};
pub(crate) use self::checkpoint::{update_checkpoint_file, verify_log_head};
pub use self::stream::{EventStream, StreamRequest};
pub(crate) use self::verify::build_corrupt_log_error;
pub use self::verify::{TrustAnchors, export_stored_log, verify_exported_log, verify_stored_log};
use crate::{ReadContext, Registry};

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_async(query::list_events);
    registry.register_async(query::export_events);
    registry.register_async(verify::verify_running_log);
    registry.register_read(checkpoint::sign_current_head);
    registry.register_read(check_health);
}

fn check_health(view: &ReadContext, _: CheckHealth) -> Result<Health> {
    Ok(Health {
        ok: true,
        name: view.get_team_name(),
        at: view.now,
        version: env!("CARGO_PKG_VERSION").into(),
        public_url: view.engine.public_url.get().cloned(),
    })
}
