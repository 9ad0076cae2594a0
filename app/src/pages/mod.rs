//! Every page except the plan.

mod approval_detail;
mod approvals;
mod brain;
mod leases;
mod mandates;
mod members;
mod memory;
mod note;
mod overview;
mod policy;
mod policy_explain;
mod policy_rules;
mod task_actions;
mod task_detail;
mod tasks;
mod team;
mod timeline;
mod tokens;

pub use self::approvals::{render_approvals_page, request_notification_permission};
pub use self::leases::render_leases_page;
pub use self::mandates::render_mandates_page;
pub use self::memory::render_memory_page;
pub use self::note::open_new_note_form;
pub use self::overview::render_overview_page;
pub use self::policy::render_policy_page;
pub use self::tasks::{open_new_task_form, render_tasks_page};
pub use self::team::render_team_page;
pub use self::timeline::render_timeline_page;
