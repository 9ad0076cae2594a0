//! Rejects a merge that adds conflict markers.

use std::collections::HashMap;
use std::hash::Hash;

use teamplane_model::gate::RefusedPath;
use teamplane_model::id::CommitId;
use teamplane_model::{ErrorCode, Result};

use crate::Git;
use crate::history::TreeChange;
use crate::merge::build_content_error;

const DEFAULT_MARKER_SIZE: usize = 7;
/// Git treats a blob as binary if this many leading bytes contain a NUL.
const BINARY_PROBE_BYTES: usize = 8000;
const MAX_LISTED_LINES: usize = 12;

/// Selects the files in which a changed line may open or close a conflict. A short run of `>` is too common to select.
/// `--text` overrides the `-diff` attribute, which lock files often have.
const CANDIDATE_OPTIONS: [&str; 4] = ["-G^(<+|>{7,})([[:space:]]|$)", "--text", "--find-renames", "--diff-filter=d"];

struct Marker<'a> {
    line_number: usize,
    text: &'a str,
    /// The marker's line with the adjacent lines that are inside its conflict.
    context: &'a [&'a str],
}

impl Git {
    /// Returns the files that may have more conflict markers in `tree` than at `onto`.
    pub(crate) fn list_marker_candidates(&self, onto: &CommitId, tree: &str) -> Result<Vec<TreeChange>> {
        let mut candidates = self.list_tree_changes(onto, tree, &CANDIDATE_OPTIONS)?;
        candidates.retain(|change| change.new.is_regular_file());
        Ok(candidates)
    }

    /// Fails if one of `candidates` has a conflict marker at `merge_commit` that it lacks at `onto`.
    pub(crate) fn require_no_added_markers(
        &self,
        onto: &CommitId,
        merge_commit: &CommitId,
        candidates: &[TreeChange],
    ) -> Result<()> {
        if candidates.is_empty() {
            return Ok(());
        }
        let mut marker_sizes = self.read_marker_sizes(onto, candidates)?;
        marker_sizes.extend(self.read_marker_sizes(merge_commit, candidates)?);
        let mut refused = Vec::new();
        for change in candidates {
            let marker_size = marker_sizes.get(&change.path).copied().unwrap_or(DEFAULT_MARKER_SIZE);
            let new_text = self.read_text_blob(&change.new.object_id)?;
            let old_text =
                if change.old.is_regular_file() { self.read_text_blob(&change.old.object_id)? } else { String::new() };
            let line_numbers = find_added_markers(&old_text, &new_text, marker_size);
            if !line_numbers.is_empty() {
                let reason = format_line_numbers(&line_numbers);
                refused.push(RefusedPath { path: change.path.clone(), code: ErrorCode::ConflictMarkers, reason });
            }
        }
        if refused.is_empty() {
            return Ok(());
        }
        Err(build_content_error(ErrorCode::ConflictMarkers, "the commit adds conflict markers", refused).with_hint(
            "resolve each conflict, remove its markers, commit and submit again; a file that needs such lines \
             requires the line `PATH conflict-marker-size=32` in .gitattributes",
        ))
    }

    /// Returns the `conflict-marker-size` attribute at `commit` of each path in `changes` that has one.
    fn read_marker_sizes(&self, commit: &CommitId, changes: &[TreeChange]) -> Result<HashMap<String, usize>> {
        let input: String = changes.iter().map(|change| format!("{}\0", change.path)).collect();
        // `check-attr --source` would need no index, but requires git 2.40.
        let arguments = ["check-attr", "--cached", "-z", "--stdin", "conflict-marker-size"];
        let output = self.with_temporary_index(commit, |git| git.run_with_stdin(&arguments, input.as_bytes()))?;
        let output = String::from_utf8_lossy(&output);
        let fields: Vec<_> = output.split('\0').collect();
        let mut sizes = HashMap::new();
        for [path, _, value] in fields.as_chunks().0 {
            if let Ok(size @ 1..) = value.parse() {
                sizes.insert((*path).to_owned(), size);
            }
        }
        Ok(sizes)
    }

    /// Returns an empty string for a binary blob.
    fn read_text_blob(&self, object_id: &str) -> Result<String> {
        let bytes = self.read_blob(object_id)?;
        let is_binary = bytes.iter().take(BINARY_PROBE_BYTES).any(|byte| *byte == 0);
        Ok(if is_binary { String::new() } else { String::from_utf8_lossy(&bytes).into_owned() })
    }
}

/// Returns the line numbers of the markers in `new_text` that have no counterpart in `old_text`.
fn find_added_markers(old_text: &str, new_text: &str, marker_size: usize) -> Vec<usize> {
    let old_lines: Vec<_> = old_text.lines().collect();
    let new_lines: Vec<_> = new_text.lines().collect();
    let mut old_markers = find_markers(&old_lines, marker_size);
    let mut new_markers = find_markers(&new_lines, marker_size);
    // Pairing by context first attributes equal markers, such as two `=======`, to the right lines.
    remove_pairs(&mut old_markers, &mut new_markers, |marker| marker.context);
    remove_pairs(&mut old_markers, &mut new_markers, |marker| marker.text);
    new_markers.iter().map(|marker| marker.line_number).collect()
}

/// Removes from both lists each pair of an old and a new marker with an equal key.
fn remove_pairs<'a, Key: Eq + Hash>(
    old_markers: &mut Vec<Marker<'a>>,
    new_markers: &mut Vec<Marker<'a>>,
    get_key: impl Fn(&Marker<'a>) -> Key,
) {
    let mut unpaired: HashMap<Key, Vec<Marker<'a>>> = HashMap::new();
    for marker in old_markers.drain(..) {
        unpaired.entry(get_key(&marker)).or_default().push(marker);
    }
    new_markers.retain(|marker| unpaired.get_mut(&get_key(marker)).and_then(Vec::pop).is_none());
    old_markers.extend(unpaired.into_values().flatten());
}

/// A run of `=` or `|` is a marker only inside a conflict. Elsewhere it is an underline or a table row.
fn find_markers<'a>(lines: &'a [&'a str], marker_size: usize) -> Vec<Marker<'a>> {
    let mut markers = Vec::new();
    let mut is_inside_conflict = false;
    for (index, text) in lines.iter().enumerate() {
        let character = parse_marker_character(text, marker_size);
        match character {
            Some(b'<') => is_inside_conflict = true,
            Some(b'>') => is_inside_conflict = false,
            Some(b'=' | b'|') if is_inside_conflict => {}
            _ => continue,
        }
        let first_index = if character == Some(b'<') { index } else { index.saturating_sub(1) };
        let last_index = if is_inside_conflict { index + 1 } else { index };
        let context = &lines[first_index..lines.len().min(last_index + 1)];
        markers.push(Marker { line_number: index + 1, text, context });
    }
    markers
}

/// Returns the first byte of `line` if it occurs exactly `marker_size` times, followed by whitespace or nothing.
fn parse_marker_character(line: &str, marker_size: usize) -> Option<u8> {
    let (run, label) = line.as_bytes().split_at_checked(marker_size)?;
    let character = *run.first()?;
    let is_marker = run.iter().all(|byte| *byte == character) && label.first().is_none_or(u8::is_ascii_whitespace);
    is_marker.then_some(character)
}

fn format_line_numbers(line_numbers: &[usize]) -> String {
    let mut listed: Vec<_> = line_numbers.iter().take(MAX_LISTED_LINES).map(usize::to_string).collect();
    if line_numbers.len() > MAX_LISTED_LINES {
        listed.push(format!("and {} more", line_numbers.len() - MAX_LISTED_LINES));
    }
    let noun = if line_numbers.len() == 1 { "line" } else { "lines" };
    format!("{noun} {}", listed.join(", "))
}
