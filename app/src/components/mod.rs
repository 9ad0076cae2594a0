//! Views of domain objects that several pages show.

mod action_format;
pub mod diff;
pub mod enforcement;
mod event_data;
pub mod event_format;
mod event_template;
pub mod inbox_item;
pub mod obstacles;
pub mod submission;
