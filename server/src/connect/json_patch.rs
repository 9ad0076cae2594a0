//! Adds and removes entries in a JSON settings file, and preserves its comments and formatting.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::Value;

/// Substrings that identify a list item which `connect` wrote, regardless of the program's path at that time.
const MANAGED_ITEM_MARKERS: [&str; 3] = [" guard --host ", "/teamplane\"", "/teamplane/index.ts\""];

/// A key path, with its keys joined by dots, and the value to store there.
pub enum JsonEntry {
    /// Replaces any existing value.
    Set(String, Value),
    /// Applies only if the key is absent.
    Default(String, Value),
    /// One item of a list that may also contain the user's items.
    ListItem(String, Value),
}

/// Parses `text` as JSON that may contain comments. Returns null if it is invalid.
pub fn parse_json_or_null(text: &str) -> Value {
    let document = parse_document(text.trim_start_matches('\u{feff}')).ok();
    document.and_then(|document| document.to_serde_value()).unwrap_or_default()
}

/// Returns `text` with `entries` added. The error describes what is wrong with `text`.
pub fn add_entries(text: &str, entries: &[JsonEntry]) -> Result<String, String> {
    let document = parse_document(text)?;
    let root = get_root_object(&document)?;
    for entry in entries {
        entry.insert_into(&root).ok_or_else(|| format!("{} has an unexpected type", entry.get_key_path()))?;
    }
    Ok(document.to_string())
}

/// Returns `text` without `entries`. A value that an entry replaced is restored from `original_text`.
pub fn remove_entries(text: &str, entries: &[JsonEntry], original_text: &str) -> Result<String, String> {
    let document = parse_document(text)?;
    let root = get_root_object(&document)?;
    let original = parse_json_or_null(original_text);
    for entry in entries {
        let keys: Vec<&str> = entry.get_key_path().split('.').collect();
        entry.remove_from(&root, &keys, &original);
    }
    Ok(document.to_string())
}

fn parse_document(text: &str) -> Result<CstRootNode, String> {
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    CstRootNode::parse(text, &options).map_err(|cause| cause.to_string())
}

fn get_root_object(document: &CstRootNode) -> Result<CstObject, String> {
    document.object_value_or_create().ok_or_else(|| "the top-level value is not a JSON object".into())
}

impl JsonEntry {
    fn get_key_path(&self) -> &str {
        let (Self::Set(key_path, _) | Self::Default(key_path, _) | Self::ListItem(key_path, _)) = self;
        key_path
    }

    /// Returns `None` if a value on the key path has the wrong type.
    fn insert_into(&self, root: &CstObject) -> Option<()> {
        let mut keys = self.get_key_path().split('.');
        let last_key = keys.next_back()?;
        let parent = keys.try_fold(root.clone(), |object, key| object.object_value_or_create(key))?;
        match (self, parent.get(last_key)) {
            (Self::ListItem(_, value), _) => {
                let list = parent.array_value_or_create(last_key)?;
                if !list.elements().iter().any(|item| has_value(item, value)) {
                    remove_managed_items(&list);
                    list.append(to_cst_value(value));
                }
            }
            (Self::Set(_, value), Some(property)) if !has_value(&property.value()?, value) => {
                property.set_value(to_cst_value(value));
            }
            (Self::Set(_, value) | Self::Default(_, value), None) => {
                parent.append(last_key, to_cst_value(value));
            }
            _ => {}
        }
        Some(())
    }

    /// Removes the entry at `keys` below `object`, and each object or list that was created for it and is now empty.
    /// `original` is the value that `object` had before the entry was added.
    fn remove_from(&self, object: &CstObject, keys: &[&str], original: &Value) {
        let [key, remaining_keys @ ..] = keys else { return };
        let Some(property) = object.get(key) else { return };
        let original_value = original.get(key);
        let is_unused = match (self, property.object_value(), property.array_value()) {
            (_, Some(child), _) if !remaining_keys.is_empty() => {
                self.remove_from(&child, remaining_keys, original_value.unwrap_or(&Value::Null));
                child.properties().is_empty()
            }
            (Self::ListItem(..), _, Some(list)) => {
                remove_managed_items(&list);
                list.elements().is_empty()
            }
            (Self::Set(..), ..) if remaining_keys.is_empty() => {
                if let Some(value) = original_value {
                    property.set_value(to_cst_value(value));
                }
                true
            }
            _ => false,
        };
        if is_unused && original_value.is_none() {
            property.remove();
        }
    }
}

fn has_value(node: &CstNode, expected: &Value) -> bool {
    node.to_serde_value().as_ref() == Some(expected)
}

fn remove_managed_items(list: &CstArray) {
    for item in list.elements() {
        let text = item.to_string();
        if MANAGED_ITEM_MARKERS.iter().any(|marker| text.contains(marker)) {
            item.remove();
        }
    }
}

fn to_cst_value(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(boolean) => CstInputValue::Bool(*boolean),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_cst_value).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, field)| (key.clone(), to_cst_value(field))).collect())
        }
    }
}
