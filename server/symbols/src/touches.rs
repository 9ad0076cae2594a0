//! Maps a change to the leases that it requires. The guard, the gate and the replay all use this one rule.

use std::collections::{BTreeMap, BTreeSet};

use teamplane_model::symbol::{LeasedLines, OWN_LINES, Span, TOP_LEVEL, merge_spans};
use teamplane_model::{RepoPath, Resource};

use crate::definition::Definition;
use crate::diff::{self, Hunk};
use crate::languages::detect_language;
use crate::outline;

/// A larger file is assumed to be generated, and would be slow to parse.
pub const MAX_SOURCE_BYTES: usize = 1 << 20;
/// A change to more definitions is treated as a rewrite of the file.
const MAX_SYMBOLS: usize = 200;

/// A definition, or a whole file, that a change touches.
#[derive(Debug, Clone, PartialEq)]
pub struct TouchedRegion {
    pub key: Resource,
    /// Numbered in the text before the change. Empty for a whole file.
    pub spans: Vec<Span>,
}

impl TouchedRegion {
    /// Returns true if leases on the two regions would conflict.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.as_hold().conflicts_with(other.as_hold())
    }

    fn as_hold(&self) -> LeasedLines<'_> {
        LeasedLines { key: &self.key, spans: &self.spans }
    }
}

/// Returns true if changes to `path` can be mapped to definitions.
pub fn is_supported(path: &RepoPath) -> bool {
    // In a resource key, the first `#` ends the path.
    detect_language(path).is_some() && !path.as_str().contains('#')
}

/// Returns the definitions that a change touches. `texts` is the file before and after it. Returns the whole file if
/// `texts` is `None` or cannot be parsed.
pub fn find_touched_regions(path: &RepoPath, texts: Option<(&str, &str)>) -> Vec<TouchedRegion> {
    if let Some((before, after)) = texts
        && is_supported(path)
        && let Some(symbols) = find_touched_symbols(path, before, after)
    {
        return symbols;
    }
    vec![TouchedRegion { key: Resource::File(path.clone()), spans: Vec::new() }]
}

fn find_touched_symbols(path: &RepoPath, before: &str, after: &str) -> Option<Vec<TouchedRegion>> {
    let converts_line_endings = before.contains("\r\n") != after.contains("\r\n");
    if before.len().max(after.len()) > MAX_SOURCE_BYTES || converts_line_endings {
        return None;
    }
    let [old_outline, new_outline] = outline::build_outlines(&detect_language(path)?, before, after)?;
    let old = AnnotatedText::new(before, &old_outline);
    let new = AnnotatedText::new(after, &new_outline);
    let mut hunks = diff::compute_hunks(&old.lines, &new.lines);
    // The line diff does not see a change to the final newline.
    if before.ends_with('\n') != after.ends_with('\n') || hunks.is_empty() {
        hunks.push(Hunk { old: old.get_last_line_span(), new: new.get_last_line_span() });
    }
    let spans_by_name = attribute_hunks(&hunks, &old, &new);
    if spans_by_name.len() > MAX_SYMBOLS {
        return None;
    }

    let mut regions = Vec::new();
    for (name, spans) in spans_by_name {
        let is_container = has_members(&old_outline, name) || has_members(&new_outline, name);
        let symbol_name = if is_container { format!("{name}.{OWN_LINES}") } else { name.into() };
        let key = Resource::Symbol(path.clone(), symbol_name.parse().ok()?);
        regions.push(TouchedRegion { key, spans: merge_spans(spans) });
    }
    Some(regions)
}

/// Returns the affected old lines, grouped by the name of the definition that each hunk changes.
fn attribute_hunks<'a>(
    hunks: &[Hunk],
    old: &AnnotatedText<'a>,
    new: &AnnotatedText<'a>,
) -> BTreeMap<&'a str, Vec<Span>> {
    let old_bodies = old.group_lines_by_definition();
    let new_bodies = new.group_lines_by_definition();
    let mut spans_by_name: BTreeMap<&str, Vec<Span>> = BTreeMap::new();
    for hunk in hunks {
        // A diff may pair one function's last line with another's, so only a definition whose text differs counts.
        let names = old.list_definition_names(hunk.old).chain(new.list_definition_names(hunk.new));
        let mut changed_names: BTreeSet<&str> =
            names.filter(|name| old_bodies.get(name) != new_bodies.get(name)).collect();
        if changed_names.is_empty() {
            changed_names.insert(TOP_LEVEL);
        }
        let affected_span = hunk.compute_affected_span(&old.lines, &new.lines);
        for name in changed_names {
            spans_by_name.entry(name).or_default().push(affected_span);
        }
    }
    spans_by_name
}

fn has_members(outline: &[Definition], name: &str) -> bool {
    outline.iter().any(|definition| definition.name.strip_prefix(name).is_some_and(|suffix| suffix.starts_with('.')))
}

/// A text's lines, each with the name of the innermost definition that contains it.
struct AnnotatedText<'a> {
    lines: Vec<&'a str>,
    definition_names: Vec<Option<&'a str>>,
}

impl<'a> AnnotatedText<'a> {
    /// `outline` must list outer definitions first.
    fn new(text: &'a str, outline: &'a [Definition]) -> Self {
        let lines = diff::split_lines(text);
        let mut definition_names = vec![None; lines.len()];
        for definition in outline {
            for name in definition_names.iter_mut().take(definition.lines.end).skip(definition.lines.start) {
                *name = Some(definition.name.as_str());
            }
        }
        Self { lines, definition_names }
    }

    fn get_last_line_span(&self) -> Span {
        Span { start: self.lines.len().saturating_sub(1), end: self.lines.len() }
    }

    fn list_definition_names(&self, span: Span) -> impl Iterator<Item = &'a str> {
        self.definition_names.get(span.start..span.end).unwrap_or_default().iter().flatten().copied()
    }

    /// Blank lines are omitted, so that those around a new method do not count as a change to its class.
    fn group_lines_by_definition(&self) -> BTreeMap<&'a str, Vec<&'a str>> {
        let mut bodies: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (line, name) in self.lines.iter().zip(&self.definition_names) {
            if let Some(name) = name
                && !line.trim().is_empty()
            {
                bodies.entry(*name).or_default().push(*line);
            }
        }
        bodies
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the regions touched by replacing the first `from` in `text` with `to`.
    fn analyze_replacement(path: &str, text: &str, from: &str, to: &str) -> Vec<TouchedRegion> {
        assert!(text.contains(from), "{from}");
        find_touched_regions(&path.parse().unwrap(), Some((text, &text.replacen(from, to, 1))))
    }

    fn format_touched_keys(path: &str, text: &str, from: &str, to: &str) -> String {
        let regions = analyze_replacement(path, text, from, to);
        let keys: Vec<_> = regions.iter().map(|region| region.key.to_string()).collect();
        keys.join(" ").replace(&format!("symbol:{path}#"), "")
    }

    const PYTHON: &str = "import os\nimport re\n\nimport sys\n\n\nclass Session:\n    ttl = 1\n\n    # Why.\n    @cached(\n        2)\n    \
        def refresh(self):\n        def inner():\n            return 3\n        x = 0\n        return 4\n\n    def close(self):\n        return 5\n";

    #[test]
    fn edit_touches_enclosing_definition() {
        let rust = "struct A<T> {\n    x: T,\n}\nimpl<T> Show for &A<T> {\n    /// Doc.\n    fn show() {\n        1;\n    }\n}\n";
        let script = "export class S {\n  run() {\n    1;\n  }\n}\nexport const go = async () => {\n  2;\n};\n\
            app.use = function () {\n  3;\n};\nconst api = {\n  get() {\n    4;\n  },\n};\n";
        let go = "package a\n\nfunc (s *Server[T]) Run() {\n\tf(1)\n}\n";
        let markdown =
            "\u{feff}# Guide\r\nintro\r\n## v1.2\r\none\r\n```\r\n# no\r\ntwo\r\n```\r\n\r\nUse\r\n---\r\nthree\r\n";
        for (path, text, from, expected) in [
            ("a.py", PYTHON, "ttl", "Session.(body)"),
            ("a.py", PYTHON, "Why", "Session.refresh"),
            ("a.py", PYTHON, "2", "Session.refresh"),
            ("a.py", PYTHON, "3", "Session.refresh"),
            ("a.py", PYTHON, "sys", "(top)"),
            ("a.rs", rust, "x", "A.(body)"),
            ("a.rs", rust, "Doc", "A.show"),
            ("a.rs", "fn old() {\n    try!(f(1));\n}\n", "1", "old"),
            ("a.ts", script, "1", "S.run"),
            ("a.tsx", script, "2", "go"),
            ("a.js", script, "3", "app.use"),
            ("a.js", script, "4", "api.get"),
            ("a.go", go, "1", "Server.Run"),
            ("a.md", markdown, "intro", "Guide.(body)"),
            ("a.md", markdown, "two", "Guide.v1_2"),
            ("A.MD", markdown, "three", "Guide.Use"),
        ] {
            assert_eq!(format_touched_keys(path, text, from, "changed"), expected, "{path}: {from}");
        }
    }

    #[test]
    fn added_or_renamed_definition_touches_only_its_own_names() {
        let added = "    def open(self):\n        return 4\n\n    def close";
        assert_eq!(format_touched_keys("a.py", PYTHON, "    def close", added), "Session.open");
        assert_eq!(format_touched_keys("a.py", PYTHON, "close", "end"), "Session.close Session.end");
    }

    #[test]
    fn unparsable_or_unsupported_change_touches_whole_file() {
        assert_eq!(format_touched_keys("a.py", PYTHON, "return 5", "return (("), "file:a.py");
        assert_eq!(format_touched_keys("a.py", PYTHON, "\n", "\r\n"), "file:a.py");
        assert_eq!(format_touched_keys("a.c", "int a;\n", "a", "b"), "file:a.c");
        assert_eq!(find_touched_regions(&"a.py".parse().unwrap(), None)[0].key.to_string(), "file:a.py");
    }

    #[test]
    fn changes_conflict_in_same_definition_or_on_adjacent_lines() {
        for (our_target, their_target, expected) in
            [("3", "4", true), ("4", "5", false), ("ttl", "5", false), ("os", "sys", false), ("os", "re", true)]
        {
            let ours = analyze_replacement("a.py", PYTHON, our_target, "x");
            let theirs = analyze_replacement("a.py", PYTHON, their_target, "y");
            assert_eq!(ours[0].conflicts_with(&theirs[0]), expected, "{ours:?} {theirs:?}");
        }
    }
}
