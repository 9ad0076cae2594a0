//! The editable fields of a node or of the plan, as JSON values.
//!
//! A draft stores JSON because a value can be invalid for the field's type while it is being typed.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The order of the variants is the order in which merge conflicts are presented.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FieldName {
    Acceptance,
    Deps,
    Goal,
    Name,
    Note,
    Parent,
    Pos,
    Priority,
    Scope,
    Title,
    Verify,
}

impl FieldName {
    /// Returns the field's key in the JSON of a `Node` or a `PlanInfo`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Acceptance => "acceptance",
            Self::Deps => "deps",
            Self::Goal => "goal",
            Self::Name => "name",
            Self::Note => "note",
            Self::Parent => "parent",
            Self::Pos => "pos",
            Self::Priority => "priority",
            Self::Scope => "scope",
            Self::Title => "title",
            Self::Verify => "verify",
        }
    }

    /// Returns true if concurrent edits never conflict: dependencies merge as a set, and the last position wins.
    pub fn is_merged_automatically(self) -> bool {
        matches!(self, Self::Deps | Self::Pos)
    }
}

/// The serialized fields of a node or of the plan.
#[derive(Clone, Default, PartialEq)]
pub struct FieldValues(Map<String, Value>);

impl FieldValues {
    pub fn from_record(record: &impl Serialize) -> Self {
        match serde_json::to_value(record) {
            Ok(Value::Object(fields)) => Self(fields),
            _ => Self::default(),
        }
    }

    pub fn get_value(&self, field: FieldName) -> Option<&Value> {
        self.0.get(field.as_str())
    }

    pub fn set_value(&mut self, field: FieldName, value: Value) {
        self.0.insert(field.as_str().into(), value);
    }

    pub fn into_json(self) -> Value {
        Value::Object(self.0)
    }
}
