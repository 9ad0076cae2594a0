//! Size limits of inputs. Validation and the OpenAPI document both read them here.

use serde_json::Value;

use crate::{Error, ErrorCode, Result, Spec};

pub const MAX_WAIT_SECONDS: u64 = 300;
const MAX_DEPTH: usize = 16;
const SHORT_TEXT_BYTES: usize = 4096;
const LONG_TEXT_BYTES: usize = 128 << 10;
const FREE_FORM_BYTES: usize = 16 << 10;

/// Returns the maximum length in bytes of a string in `field`.
pub fn get_max_text_bytes(field: &str, spec: &Spec) -> usize {
    match field {
        "content" | "events" | "pack" => spec.max_body_bytes,
        "before" | "after" => crate::guard::MAX_TEXT_BYTES,
        "text" | "note" | "goal" | "summary" | "acceptance" | "evidence" | "command" => LONG_TEXT_BYTES,
        _ => SHORT_TEXT_BYTES,
    }
}

/// Returns the maximum number of items of a list in `field`.
pub fn get_max_list_items(field: &str) -> usize {
    match field {
        "ops" | "changes" | "changed" | "deps" => 100_000,
        _ => 1000,
    }
}

pub fn check_input_limits(input: &Value, spec: &Spec) -> Result<()> {
    check_field("the input", input, spec, 0)
}

fn check_field(field: &str, value: &Value, spec: &Spec, depth: usize) -> Result<()> {
    let reject = |limit: usize, unit: &str| {
        Err(Error::invalid(ErrorCode::InputTooLarge, format!("{field} may have at most {limit} {unit}"))
            .with_hint("shorten it, or send it in several requests"))
    };
    match value {
        _ if depth > MAX_DEPTH => reject(MAX_DEPTH, "levels of nesting"),
        Value::String(text) if text.len() > get_max_text_bytes(field, spec) => {
            reject(get_max_text_bytes(field, spec), "bytes")
        }
        Value::String(text) if !matches!(field, "content" | "events") && text.contains('\0') => {
            Err(Error::invalid(ErrorCode::InvalidInput, format!("{field} has a NUL character")))
        }
        Value::Array(items) if items.len() > get_max_list_items(field) => reject(get_max_list_items(field), "items"),
        Value::Array(items) => items.iter().try_for_each(|item| check_field(field, item, spec, depth + 1)),
        Value::Object(_) if field == "fields" && depth == 1 && value.to_string().len() > FREE_FORM_BYTES => {
            reject(FREE_FORM_BYTES, "bytes")
        }
        Value::Object(members) => {
            members.iter().try_for_each(|(name, member)| check_field(name, member, spec, depth + 1))
        }
        _ => Ok(()),
    }
}

pub fn build_body_too_large_error(spec: &Spec) -> Error {
    Error::too_large(ErrorCode::BodyTooLarge, format!("the request may have at most {} MiB", spec.max_body_bytes >> 20))
        .with_hint("send it in several parts")
}
