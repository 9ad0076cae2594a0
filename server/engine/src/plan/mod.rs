//! The plan, its tasks and their claims.

mod board;
mod cache;
mod claim;
mod drift;
mod edit;
mod export;
mod export_history;
mod import;
mod next;
mod outline;
mod oversight;
mod proposal;
mod read;
mod records;
mod reopening;
mod requests;
mod status;
mod tasks;
mod unplanned;
mod watchdog;

pub use cache::get_schedule;
pub use claim::{
    find_live_mandate, renew_claim, start_manual_claim, sync_mandate_scopes, take_end_notice, update_claim,
};
pub use drift::{count_denial, get_claim_scope, record_writes};
pub(crate) use export::export_changed_plans;
pub use export::{BOARD_FILE, EVENTS_FILE, write_plan_files};
pub(crate) use next::claim_next_task;
pub(crate) use outline::render_plan_map;
pub use oversight::get_enforcement;
pub(crate) use proposal::apply_resolution;
pub use proposal::propose_wider_scope;
pub(crate) use read::{format_truncated_list, may_read_plan};
pub use records::{get_plan_info, get_plan_version};
pub(crate) use reopening::find_last_reopening;
pub(crate) use status::{
    ChecksRequiredDetails, PassedChecks, format_landing_evidence, is_landing_evidence, update_status,
};
pub use status::{mark_landed, require_finishable};
pub use tasks::{describe_task, list_tasks_by_age};
pub use unplanned::claim_unplanned_work;
pub(crate) use watchdog::sweep_plan;

use crate::Registry;

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_async(|call, input| read::run_blocking_read(call, input, read::show_plan));
    registry.register_async(|call, input| read::run_blocking_read(call, input, read::summarize_plan));
    registry.register_async(|call, input| read::run_blocking_read(call, input, outline::render_plan_map));
    registry.register_read(read::show_node);
    registry.register_read(read::list_ready_tasks);
    registry.register_read(read::list_critical_path);
    registry.register_read(read::explain_task);
    registry.register_read(read::list_claims);
    registry.register_write(edit::edit_plan);
    registry.register_async(import::import_plan);
    registry.register_async(export::export_plan);
    registry.register_write(drift::check_task);
    registry.register_write(drift::clear_drift);
    registry.register_write(oversight::assign_task);
    registry.register_write(oversight::release_task);
    registry.register_write(oversight::pause_enforcement);
    registry.register_write(oversight::resume_enforcement);
    registry.register_write(tasks::create_task);
    registry.register_read(tasks::list_tasks);
    registry.register_read(tasks::show_task);
    registry.register_write(tasks::set_checks);
    registry.register_write(tasks::close_task);
}
