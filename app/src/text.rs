//! String formatting and matching.

use serde_json::Value;
use teamplane_model::Error;
use teamplane_model::id::CommitId;

/// The number of characters of a commit hash that the console shows.
const SHORT_HASH_LENGTH: usize = 8;

/// Capitalizes the first character. In an identifier such as `awaiting_approval`, underscores become spaces.
pub fn to_sentence_case(value: impl ToString) -> String {
    let value = value.to_string();
    let mut sentence = if value.contains(' ') { value } else { value.replace('_', " ") };
    if let Some(first_character) = sentence.get_mut(..1) {
        first_character.make_ascii_uppercase();
    }
    sentence
}

/// Formats the message of `error` and its hint, if any, as one sentence each.
pub fn format_error(error: &Error) -> String {
    let format_sentence = |text: &str| format!("{}.", to_sentence_case(text.trim_end_matches('.')));
    match &error.hint {
        Some(hint) => format!("{} {}", format_sentence(&error.message), format_sentence(hint)),
        None => format_sentence(&error.message),
    }
}

/// Formats `value` for display: `null` is empty, a string has no quotes, and an array has one item per line.
pub fn format_json(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(format_json).collect::<Vec<_>>().join("\n"),
        other => other.to_string(),
    }
}

/// Like `format_json`, with commas in place of line breaks.
pub fn format_json_inline(value: &Value) -> String {
    format_json(value).replace('\n', ", ")
}

pub fn abbreviate_commit(commit: &CommitId) -> String {
    commit.chars().take(SHORT_HASH_LENGTH).collect()
}

/// Returns true if `text` contains every whitespace-separated term of `query`, ignoring case.
pub fn matches_query(query: &str, text: &str) -> bool {
    let text = text.to_lowercase();
    query.to_lowercase().split_whitespace().all(|term| text.contains(term))
}

/// Returns the trimmed lines of `text`, without the blank ones.
pub fn split_lines(text: &str) -> Vec<String> {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect()
}
