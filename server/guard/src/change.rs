//! The change that a tool call makes to one path, and the text that results from it.

use std::path::PathBuf;

#[derive(Debug, PartialEq)]
pub struct Target {
    /// The path as given in the call: absolute, or relative to the working directory.
    pub path: PathBuf,
    pub change: Change,
}

impl Target {
    pub fn new(path: impl Into<PathBuf>, change: Change) -> Self {
        Self { path: path.into(), change }
    }

    pub fn is_write(&self) -> bool {
        self.change != Change::Read
    }
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Read,
    Overwrite(String),
    Replace(Vec<Replacement>),
    Patch(Vec<Hunk>),
    /// A write whose result cannot be derived from the call.
    Opaque,
    /// Removes or replaces the directory entry, so a symlink is not followed.
    Unlink,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Replacement {
    pub old: String,
    pub new: String,
    pub replace_all: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Hunk {
    /// A line after which the search for `old` starts.
    pub anchor: Option<String>,
    pub old: Vec<String>,
    pub new: Vec<String>,
    /// Whether `old` must match the last lines of the file.
    pub at_end: bool,
}

impl Change {
    pub fn has_predictable_result(&self) -> bool {
        matches!(self, Self::Overwrite(_) | Self::Replace(_) | Self::Patch(_))
    }

    /// Returns the text that results from applying this change to `before`. Returns `None` if the result depends on the
    /// host, as with fuzzy matching; the write then counts as changing the whole file.
    pub fn apply_to_text(&self, before: &str) -> Option<String> {
        match self {
            Self::Overwrite(text) => Some(text.clone()),
            Self::Replace(replacements) => {
                replacements.iter().try_fold(before.to_owned(), |text, replacement| replacement.apply_to_text(&text))
            }
            Self::Patch(hunks) => apply_hunks(before, hunks),
            Self::Read | Self::Opaque | Self::Unlink => None,
        }
    }
}

impl Replacement {
    fn apply_to_text(&self, text: &str) -> Option<String> {
        // Models write LF, and hosts convert the edit for a CRLF file.
        let convert_line_endings = |part: &str| part.replace("\r\n", "\n").replace('\n', detect_line_ending(text));
        let old = convert_line_endings(&self.old);
        let match_count = if old.is_empty() { 0 } else { text.matches(&old).count() };
        (match_count == 1 || (match_count > 1 && self.replace_all))
            .then(|| text.replace(&old, &convert_line_endings(&self.new)))
    }
}

fn detect_line_ending(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

fn apply_hunks(before: &str, hunks: &[Hunk]) -> Option<String> {
    let lines: Vec<&str> = before.lines().collect();
    let mut after: Vec<&str> = Vec::new();
    let mut copied_line_count = 0;
    let mut search_start = 0;
    for hunk in hunks {
        if let Some(anchor) = &hunk.anchor {
            search_start += lines.get(search_start..)?.iter().position(|line| line.trim() == anchor.trim())? + 1;
        }
        if hunk.old.is_empty() && hunk.new.is_empty() {
            continue;
        }
        // Hosts disagree on where to insert lines that have an anchor but no context.
        if hunk.old.is_empty() && hunk.anchor.is_some() {
            return None;
        }
        let last_start = lines.len().checked_sub(hunk.old.len())?;
        let first_start = if hunk.at_end || hunk.old.is_empty() { last_start } else { search_start };
        let start = (first_start..=last_start)
            .find(|start| lines.iter().skip(*start).zip(&hunk.old).all(|(line, old)| line == old))?;
        after.extend(lines.get(copied_line_count..start)?);
        after.extend(hunk.new.iter().map(String::as_str));
        copied_line_count = start + hunk.old.len();
        search_start = copied_line_count;
    }
    after.extend(lines.get(copied_line_count..)?);
    Some(after.into_iter().flat_map(|line| [line, detect_line_ending(before)]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_replacement(old: &str, new: &str, replace_all: bool) -> Change {
        Change::Replace(vec![Replacement { old: old.into(), new: new.into(), replace_all }])
    }

    #[test]
    fn requires_unique_match_unless_replacing_all() {
        assert_eq!(build_replacement("b", "x", false).apply_to_text("a b c").as_deref(), Some("a x c"));
        assert_eq!(build_replacement("b", "x", true).apply_to_text("b b").as_deref(), Some("x x"));
        for text in ["b b", "a"] {
            assert_eq!(build_replacement("b", "x", false).apply_to_text(text), None, "{text}");
        }
        assert_eq!(build_replacement("", "x", true).apply_to_text("a"), None);
    }

    #[test]
    fn preserves_line_endings_of_file() {
        assert_eq!(
            build_replacement("a\nb", "a\nx\nb", false).apply_to_text("a\r\nb\r\n").as_deref(),
            Some("a\r\nx\r\nb\r\n")
        );
    }
}
