//! The fields of `Event::data` that the console displays.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use teamplane_model::approval::ApprovalStatus;
use teamplane_model::audit::Event;
use teamplane_model::id::PrincipalId;

use crate::console::approval_fields::ActionOptions;
use crate::data::parse_json_value;
use crate::text::format_json;

/// The union of the fields of all event types. One name can have different shapes in different types, so a field that
/// is missing or has an unexpected shape gets its default value and does not affect the others.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EventData {
    /// The id of the record that the event concerns. Its kind depends on the event type.
    pub id: DisplayText,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub principal_id: PrincipalId,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub principal: PrincipalId,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub claims: MandateClaims,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub fields: DecisionFields,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub status: Option<ApprovalStatus>,
    /// True if the viewer may not see all of the data.
    #[serde(deserialize_with = "deserialize_or_default")]
    pub redacted: bool,
    /// The number of further identical events that this one represents.
    #[serde(deserialize_with = "deserialize_or_default")]
    pub repeats: Option<usize>,

    pub action: DisplayText,
    pub name: DisplayText,
    pub note: DisplayText,
    pub part: DisplayText,
    pub reason: DisplayText,
    pub role: DisplayText,
    pub tasks: DisplayText,
    pub to: DisplayText,
    pub version: DisplayText,

    pub command: Option<DisplayText>,
    pub files: Option<DisplayText>,
    pub key: Option<DisplayText>,
    pub keys: Option<DisplayText>,
    pub path: Option<DisplayText>,
    pub paths: Option<DisplayText>,
    pub resource: Option<DisplayText>,
}

impl EventData {
    pub fn from_event(event: &Event) -> Self {
        parse_json_value(&event.data).unwrap_or_default()
    }

    /// Returns `field`, or else `paths`: the guard's denials list paths where other events name one resource.
    pub fn get_resources<'a>(&'a self, field: &'a Option<DisplayText>) -> &'a str {
        field.as_ref().or(self.paths.as_ref()).map_or("", DisplayText::as_str)
    }
}

#[derive(Default, Deserialize)]
pub struct MandateClaims {
    pub subject: PrincipalId,
}

#[derive(Default, Deserialize)]
pub struct DecisionFields {
    pub request: ActionOptions,
}

/// Any JSON value, formatted for display with one array item per line.
#[derive(Default, Deserialize)]
#[serde(from = "Value")]
pub struct DisplayText(String);

impl DisplayText {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<Value> for DisplayText {
    fn from(value: Value) -> Self {
        Self(format_json(&value))
    }
}

fn deserialize_or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(parse_json_value(&Value::deserialize(deserializer)?).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ignores_only_the_field_with_unexpected_shape() {
        let value = json!({ "status": "doing", "claims": 1, "fields": { "request": { "force": true } }, "tasks": 3 });
        let data: EventData = parse_json_value(&value).unwrap();
        assert_eq!(data.status, None);
        assert_eq!(data.tasks.as_str(), "3");
        assert!(data.fields.request.is_force_push("git.push"));
    }

    #[test]
    fn falls_back_to_paths_if_resource_is_null() {
        let data: EventData = parse_json_value(&json!({ "resource": null, "paths": ["a", "b"] })).unwrap();
        assert_eq!(data.get_resources(&data.resource), "a\nb");
    }
}
