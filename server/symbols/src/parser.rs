//! Parses two versions of a file with tree-sitter, incrementally and through a small cache.

use std::ops::ControlFlow;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;
use teamplane_model::canonical::compute_sha256_hex;
use tree_sitter::{InputEdit, Language, ParseOptions, ParseState, Parser, Point, Tree};

use crate::languages::replace_unsupported_syntax;

/// Error recovery can take a parser very long, and a file with errors is leased whole anyway.
const PARSE_TIMEOUT: Duration = Duration::from_secs(3);
/// A tree uses many times the memory of its text.
const MAX_CACHED_TEXT_BYTES: usize = 128 << 10;

/// Keyed by grammar and text hash. An agent edits one file repeatedly, and each edit starts from the previous result.
static TREE_CACHE: LazyLock<Cache<(Language, String), Tree>> = LazyLock::new(|| Cache::new(8));

/// Returns the trees of `before` and `after`, or `None` if either has a syntax error or exceeds `PARSE_TIMEOUT`.
pub fn parse_versions(grammar: &Language, before: &str, after: &str) -> Option<[Tree; 2]> {
    let old_text = replace_unsupported_syntax(before);
    let new_text = replace_unsupported_syntax(after);
    let old_tree = parse_text(grammar, &old_text, None)?;
    let mut edited_tree = old_tree.clone();
    edited_tree.edit(&compute_input_edit(old_text.as_bytes(), new_text.as_bytes()));
    let new_tree = parse_text(grammar, &new_text, Some(&edited_tree))?;
    Some([old_tree, new_tree])
}

/// Given `edited_tree`, the tree of a previous version, only the edited range is parsed.
fn parse_text(grammar: &Language, text: &str, edited_tree: Option<&Tree>) -> Option<Tree> {
    let cache_key = (grammar.clone(), compute_sha256_hex(text));
    if let Some(cached_tree) = TREE_CACHE.get(&cache_key) {
        return Some(cached_tree);
    }
    let mut parser = Parser::new();
    parser.set_language(grammar).ok()?;
    let deadline = Instant::now() + PARSE_TIMEOUT;
    let mut check_deadline =
        |_: &ParseState| if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let mut read_input = |offset: usize, _| text.as_bytes().get(offset..).unwrap_or_default();
    let options = ParseOptions::new().progress_callback(&mut check_deadline);
    let tree = parser.parse_with_options(&mut read_input, edited_tree, Some(options))?;
    if tree.root_node().has_error() {
        return None;
    }
    if text.len() <= MAX_CACHED_TEXT_BYTES {
        // Freeing an evicted tree takes a third of its parse time, so the insertion runs on another thread.
        let cached_tree = tree.clone();
        std::thread::Builder::new().spawn(move || TREE_CACHE.insert(cache_key, cached_tree)).ok();
    }
    Some(tree)
}

/// Returns one edit that spans everything between the common prefix and the common suffix of `old` and `new`.
fn compute_input_edit(old: &[u8], new: &[u8]) -> InputEdit {
    let is_equal = |(old_byte, new_byte): &(&u8, &u8)| old_byte == new_byte;
    let prefix_length = old.iter().zip(new).take_while(is_equal).count();
    let max_suffix_length = old.len().min(new.len()) - prefix_length;
    let suffix_length = old.iter().rev().zip(new.iter().rev()).take(max_suffix_length).take_while(is_equal).count();
    let old_end_byte = old.len() - suffix_length;
    let new_end_byte = new.len() - suffix_length;
    InputEdit {
        start_byte: prefix_length,
        old_end_byte,
        new_end_byte,
        start_position: compute_position(old, prefix_length),
        old_end_position: compute_position(old, old_end_byte),
        new_end_position: compute_position(new, new_end_byte),
    }
}

/// Returns the row and the column of the byte at `offset`.
fn compute_position(text: &[u8], offset: usize) -> Point {
    let lines = text.get(..offset).unwrap_or_default().split(|byte| *byte == b'\n');
    lines.enumerate().last().map_or(Point::new(0, 0), |(row, line)| Point::new(row, line.len()))
}
