//! Converts an operation's result to a tool result that is small enough for every host to show in full.

use std::iter::successors;

use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::{Value, json};
use teamplane_client::agent_text::slice_page;
use teamplane_model::{Error, Result};

use super::hints::build_error_hint;
use super::tool_name::ToolName;
use crate::compat::plan_board;

/// The smallest result size limit of any host.
const MAX_RESULT_BYTES: usize = 16_000;
/// The size of a page of text, which leaves space for escapes and for the other fields of a result.
pub const PAGE_BYTES: usize = 10_000;
/// The size of a list, which leaves space for the other fields of a result.
const MAX_LIST_BYTES: usize = MAX_RESULT_BYTES - 500;
/// The size of an error message, or of a result that can be returned only as raw text.
const MAX_MESSAGE_BYTES: usize = MAX_RESULT_BYTES / 4;
/// Truncation stops lowering the limit for each string at this size.
const MIN_STRING_BYTES: usize = 50;
/// Converts a limit in bytes to a limit on the number of list items.
const ESTIMATED_ITEM_BYTES: usize = 30;

pub fn build_tool_result(tool: ToolName, result: Result<Value>) -> CallToolResult {
    match result {
        Ok(output) => build_success_result(tool, output),
        Err(error) => build_error_result(tool, &error),
    }
}

fn build_success_result(tool: ToolName, mut output: Value) -> CallToolResult {
    if tool.is_plan_board_tool() {
        plan_board::mark_success(&mut output);
    }
    let output = limit_result_size(output);
    let mut result = CallToolResult::success(vec![ContentBlock::text(format!("{output:#}"))]);
    result.structured_content = Some(output);
    result
}

fn build_error_result(tool: ToolName, error: &Error) -> CallToolResult {
    let hint = build_error_hint(error);
    let message = truncate_text(&error.message, MAX_MESSAGE_BYTES);
    let code = if tool.is_plan_board_tool() { plan_board::format_error_code(error) } else { error.code.to_string() };
    let content = if tool.is_plan_board_tool() {
        plan_board::format_error(error, &message, &hint)
    } else {
        json!({ "error": { "code": code, "message": message, "details": error.details, "hint": hint } })
    };
    let mut result = CallToolResult::error(vec![ContentBlock::text(format!("{code}: {message}\nNext: {hint}"))]);
    result.structured_content = Some(limit_result_size(content));
    result
}

/// Returns the size of `value` as pretty-printed JSON.
fn measure_bytes(value: &Value) -> usize {
    format!("{value:#}").len()
}

/// Removes items from the end of `items` until they fit in a result, but keeps at least one.
pub fn truncate_to_fit(items: &mut Vec<impl Serialize>) {
    let mut total_bytes = 0;
    let first_excess_index = items.iter().position(|item| {
        // The nesting accounts for the item's indentation in a list inside an object.
        total_bytes += measure_bytes(&json!([[item]]));
        total_bytes > MAX_LIST_BYTES
    });
    if let Some(index) = first_excess_index {
        items.truncate(index.max(1));
    }
}

/// Truncates the longest strings and lists in `value` until it fits in `MAX_RESULT_BYTES`, and marks each truncation.
fn limit_result_size(value: Value) -> Value {
    if measure_bytes(&value) <= MAX_RESULT_BYTES {
        return value;
    }
    successors(Some(MAX_RESULT_BYTES), |max_bytes| Some(max_bytes * 3 / 4))
        .take_while(|max_bytes| *max_bytes > MIN_STRING_BYTES)
        .map(|max_bytes| truncate_value(&value, max_bytes))
        .find(|truncated| measure_bytes(truncated) <= MAX_RESULT_BYTES)
        .unwrap_or_else(|| json!({ "text": truncate_text(&value.to_string(), MAX_MESSAGE_BYTES) }))
}

/// Truncates each string and each list in `value` to about `max_bytes`.
fn truncate_value(value: &Value, max_bytes: usize) -> Value {
    match value {
        Value::String(text) => truncate_text(text, max_bytes).into(),
        Value::Array(items) => {
            let max_items = max_bytes / ESTIMATED_ITEM_BYTES;
            let mut kept_items: Vec<Value> =
                items.iter().take(max_items).map(|item| truncate_value(item, max_bytes)).collect();
            if items.len() > max_items {
                kept_items.push(format!("… [{} more cut]", items.len() - max_items).into());
            }
            kept_items.into()
        }
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.as_str(), truncate_value(field, max_bytes))).collect()
        }
        _ => value.clone(),
    }
}

fn truncate_text(text: &str, max_bytes: usize) -> String {
    match slice_page(text, 0, max_bytes) {
        (full_text, None) => full_text.into(),
        (prefix, Some(_)) => format!("{prefix}… [cut; {} gives a task's whole text]", ToolName::TaskShow),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncates_and_marks_long_strings_and_lists() {
        let oversized = json!({ "id": "T1", "note": "漢".repeat(15_000), "files": vec!["src/a.rs"; 5000] });
        let result = limit_result_size(oversized);
        assert!(measure_bytes(&result) <= MAX_RESULT_BYTES);
        assert_eq!(result["id"], "T1");
        assert!(result["note"].as_str().unwrap().ends_with("… [cut; tp_task_show gives a task's whole text]"));
        assert!(result["files"].as_array().unwrap().last().unwrap().as_str().unwrap().contains("more cut"));
    }

    #[test]
    fn truncates_list_to_fit_result_limit() {
        let mut events = vec![json!({ "data": { "list": [1, 2, 3], "text": "x".repeat(90) } }); 200];
        truncate_to_fit(&mut events);
        assert!((50..200).contains(&events.len()));
        let result = json!({ "events": events });
        assert_eq!(limit_result_size(result.clone()), result);
    }
}
