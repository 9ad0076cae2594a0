//! Line diffs, and the translation of line numbers between two versions of a text.

use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};
use teamplane_model::symbol::{Span, merge_spans};

/// After this timeout the remaining lines form one hunk, which can only widen the leases.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// The replacement of the lines `old` with the lines `new`.
#[derive(Clone, Copy)]
pub struct Hunk {
    pub old: Span,
    pub new: Span,
}

/// Line terminators are dropped, since a checkout may have CRLF where the repository has LF.
pub fn split_lines(text: &str) -> Vec<&str> {
    text.lines().collect()
}

pub fn compute_hunks(old_lines: &[&str], new_lines: &[&str]) -> Vec<Hunk> {
    let deadline = Instant::now() + DIFF_TIMEOUT;
    let operations = similar::capture_diff_slices_deadline(Algorithm::Myers, old_lines, new_lines, Some(deadline));
    // Only the lengths of the operations are exact: an insertion's position may be off by a few equal lines.
    let mut old_start = 0;
    let mut new_start = 0;
    let mut hunks = Vec::new();
    for operation in operations {
        let old = Span { start: old_start, end: old_start + operation.old_range().len() };
        let new = Span { start: new_start, end: new_start + operation.new_range().len() };
        if operation.tag() != DiffTag::Equal {
            hunks.push(Hunk { old, new });
        }
        old_start = old.end;
        new_start = new.end;
    }
    hunks
}

impl Hunk {
    /// Returns every old line that a diff could attribute to this hunk. Among repeated lines, an insertion or a deletion
    /// has several equivalent positions, and git may choose any of them.
    pub fn compute_affected_span(self, old_lines: &[&str], new_lines: &[&str]) -> Span {
        let is_insertion = self.old.start == self.old.end;
        let is_deletion = self.new.start == self.new.end;
        if !is_insertion && !is_deletion {
            return self.old;
        }
        let lines = if is_insertion { new_lines } else { old_lines };
        let Span { start, end } = if is_insertion { self.new } else { self.old };
        let max_shift_up = (1..=start).take_while(|shift| lines.get(start - shift) == lines.get(end - shift)).count();
        let max_shift_down = (0..lines.len().saturating_sub(end))
            .take_while(|shift| lines.get(start + shift) == lines.get(end + shift))
            .count();
        Span {
            start: self.old.start.saturating_sub(max_shift_up),
            end: (self.old.end + max_shift_down).min(old_lines.len()),
        }
    }
}

/// Translates line numbers from one version of a text to another.
pub struct LineMap {
    hunks: Vec<Hunk>,
}

impl LineMap {
    pub fn new(old_text: &str, new_text: &str) -> Self {
        Self { hunks: compute_hunks(&split_lines(old_text), &split_lines(new_text)) }
    }

    /// Returns the positions in the new text of `spans` of the old text. A span that touches a hunk covers all of it.
    pub fn map_spans(&self, spans: &[Span]) -> Vec<Span> {
        merge_spans(spans.iter().map(|span| self.map_span(*span)).collect())
    }

    fn map_span(&self, span: Span) -> Span {
        let touches_line = |hunk: &Hunk, line: usize| hunk.old.is_touching(Span { start: line, end: line });
        let first_hunk = self.hunks.iter().find(|hunk| touches_line(hunk, span.start));
        let last_hunk = self.hunks.iter().rfind(|hunk| touches_line(hunk, span.end));
        Span {
            start: first_hunk.map_or_else(|| self.map_unchanged_line(span.start), |hunk| hunk.new.start),
            end: last_hunk.map_or_else(|| self.map_unchanged_line(span.end), |hunk| hunk.new.end),
        }
    }

    fn map_unchanged_line(&self, line: usize) -> usize {
        match self.hunks.iter().rfind(|hunk| hunk.old.end <= line) {
            Some(preceding_hunk) => preceding_hunk.new.end + (line - preceding_hunk.old.end),
            None => line,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_spans_across_insertions_and_replacements() {
        let line_map = LineMap::new("a\nb\nc\nd\ne\n", "new\nnew\na\nb\nc\nx\ny\ne\n");
        assert_eq!(line_map.map_spans(&[Span { start: 1, end: 2 }]), [Span { start: 3, end: 4 }]);
        assert_eq!(line_map.map_spans(&[Span { start: 3, end: 4 }]), [Span { start: 5, end: 7 }]);
    }
}
