//! The line ranges that a symbol lease records, and the rule for conflicts between such leases.

use macro_rules_attribute::apply;

use crate::id::CommitId;
use crate::{Resource, path, resource};

/// The name under which lines outside every definition are leased.
pub const TOP_LEVEL: &str = "(top)";
/// The last name segment for the lines of a class or a section that are outside all of its members.
pub const OWN_LINES: &str = "(body)";

/// The lines after the first `start` up to the first `end` of a file. An insertion has `start == end`.
#[apply(wire)]
#[derive(Copy, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// Returns true if the spans overlap or are adjacent. Git cannot merge such changes.
    pub fn is_touching(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    pub fn union(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

/// Sorts `spans` and merges those that overlap or are adjacent.
pub fn merge_spans(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort();
    spans.dedup_by(|next, previous| {
        let is_mergeable = previous.is_touching(*next);
        if is_mergeable {
            *previous = previous.union(*next);
        }
        is_mergeable
    });
    spans
}

/// The lines that a lease changes, counted in the file as it is at the commit `base`.
#[apply(wire)]
pub struct Lines {
    pub base: CommitId,
    pub spans: Vec<Span>,
}

/// A lease's key with its changed lines. `spans` is empty for a lease that was requested by name.
#[derive(Clone, Copy)]
pub struct LeasedLines<'a> {
    pub key: &'a Resource,
    pub spans: &'a [Span],
}

impl LeasedLines<'_> {
    /// Returns true if the leases conflict. Both must be in one file, with lines counted at the same commit.
    pub fn conflicts_with(self, other: Self) -> bool {
        let own_key = resource::to_index_key(self.key);
        let other_key = resource::to_index_key(other.key);
        let are_keys_nested = path::contains_path(&own_key, &other_key) || path::contains_path(&other_key, &own_key);
        let are_both_line_ranges = self.is_line_range() && other.is_line_range();
        if are_keys_nested && !are_both_line_ranges {
            return true;
        }
        self.spans.iter().any(|span| other.spans.iter().any(|other_span| span.is_touching(*other_span)))
    }

    /// Returns true if the lease covers only its spans, and not everything under its key.
    fn is_line_range(self) -> bool {
        is_between_definitions(self.key) && !self.spans.is_empty()
    }
}

/// Returns true if `key` denotes lines between definitions. Several workers may lease it, each for different lines.
pub fn is_between_definitions(key: &Resource) -> bool {
    matches!(key, Resource::Symbol(_, name) if name.as_str() == TOP_LEVEL || name.as_str().ends_with(OWN_LINES))
}

/// The result of replaying a history's merges: how many pairs of changes leases would have blocked.
#[apply(wire)]
#[derive(Default)]
pub struct Replay {
    /// Pairs that git could not merge.
    pub conflicting: usize,
    /// Those of them that leases would have stopped.
    pub caught: usize,
    /// Pairs that git merged by itself.
    pub clean: usize,
    /// Those of them that leases would have stopped all the same.
    pub blocked: usize,
}
