//! Teamplane's source parsers, behind one interface: which definitions and lines a change touches.

mod definition;
mod diff;
mod languages;
mod markdown;
mod outline;
mod parser;
mod touches;

pub use diff::LineMap;
pub use touches::{MAX_SOURCE_BYTES, TouchedRegion, find_touched_regions, is_supported};
