//! A named part of a file, such as a function or a section.

use std::ops::Range;

pub const MAX_NAME_CHARS: usize = 120;

pub struct Definition {
    /// Qualified with the names of the enclosing definitions, as in `Session.refresh`.
    pub name: String,
    /// Zero-based, including the comments and attributes above the definition.
    pub lines: Range<usize>,
}
