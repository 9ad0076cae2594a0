//! The shape of JSON values: their keys and value types, without the values.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

/// Maps each leaf's path, such as `.nodes[].id`, to the types found there. All items of an array share one path.
#[derive(Default)]
pub struct Shape(BTreeMap<String, BTreeSet<&'static str>>);

impl Shape {
    pub fn from_values<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut shape = Self::default();
        for value in values {
            shape.add_value("", value);
        }
        shape
    }

    pub fn add_value(&mut self, path: &str, value: &Value) {
        match value {
            Value::Null => self.add_type(path, "null"),
            Value::Bool(_) => self.add_type(path, "boolean"),
            Value::Number(number) if number.is_f64() => self.add_type(path, "float"),
            Value::Number(_) => self.add_type(path, "integer"),
            Value::String(_) => self.add_type(path, "string"),
            Value::Array(items) if items.is_empty() => self.add_type(path, "[]"),
            Value::Array(items) => items.iter().for_each(|item| self.add_value(&format!("{path}[]"), item)),
            Value::Object(members) if members.is_empty() => self.add_type(path, "{}"),
            Value::Object(members) => {
                for (key, member) in members {
                    self.add_value(&format!("{path}.{}", mask_generated_id(key)), member);
                }
            }
        }
    }

    fn add_type(&mut self, path: &str, type_name: &'static str) {
        self.0.entry(path.into()).or_default().insert(type_name);
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for (path, type_names) in &self.0 {
            let path = if path.is_empty() { "." } else { path };
            writeln!(formatter, "  {path}: {}", Vec::from_iter(type_names.iter().copied()).join(" | "))?;
        }
        Ok(())
    }
}

/// Returns `<id>` if `key` is a generated id such as `usr_01k…`, which differs in every run.
fn mask_generated_id(key: &str) -> &str {
    let is_id = key.split_once('_').is_some_and(|(_, suffix)| suffix.contains(|c: char| c.is_ascii_digit()));
    if is_id { "<id>" } else { key }
}
