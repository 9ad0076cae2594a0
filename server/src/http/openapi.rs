//! The OpenAPI document, derived from the operation registry and the model's types.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use axum::response::Response;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use teamplane_engine::registry::{self, OperationHandler};
use teamplane_model::audit::STREAM_PATH;
use teamplane_model::error::ErrorEnvelope;
use teamplane_model::operation::{APPROVAL_HEADER, Access, MANDATE_HEADER, PROJECT_HEADER};
use teamplane_model::{Spec, limits};

use super::response::build_json_response;

/// A request header that every authenticated operation accepts.
struct HeaderParameter {
    /// The key under `components.parameters`.
    component: &'static str,
    header: &'static str,
    description: &'static str,
}

const HEADER_PARAMETERS: [HeaderParameter; 3] = [
    HeaderParameter {
        component: "project",
        header: PROJECT_HEADER,
        description: "The project, for a caller who has several.",
    },
    HeaderParameter {
        component: "mandate",
        header: MANDATE_HEADER,
        description: "A signed mandate. It limits the request, on every route.",
    },
    HeaderParameter {
        component: "approval",
        header: APPROVAL_HEADER,
        description: "The ids of approvals to spend, separated by commas.",
    },
];

/// The JSON Schema of an object, with typed access to the keywords that this adapter reads.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct ObjectSchema {
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub properties: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    required: Option<Vec<String>>,
    #[serde(flatten)]
    other_keywords: Map<String, Value>,
}

impl ObjectSchema {
    pub fn from_operation(operation: &OperationHandler) -> Self {
        serde_json::from_value(build_input_schema(operation)).unwrap_or_default()
    }

    /// Removes the properties that `spec` sends in the path or the query, and returns them as OpenAPI parameters.
    fn extract_parameters(&mut self, spec: &Spec) -> Vec<Value> {
        let is_in_path = |name: &str| spec.iter_path_fields().any(|field| field == name);
        let mut parameters = Vec::new();
        if let Some(properties) = &mut self.properties {
            properties.retain(|name, schema| {
                if !is_in_path(name) && !spec.has_query() {
                    return true;
                }
                let location = if is_in_path(name) { "path" } else { "query" };
                let is_required = is_in_path(name) || self.required.as_ref().is_some_and(|names| names.contains(name));
                parameters.push(json!({ "name": name, "in": location, "required": is_required, "schema": schema }));
                false
            });
        }
        if let Some(required) = &mut self.required {
            required.retain(|name| !is_in_path(name));
        }
        parameters
    }
}

/// The `type` keyword of a JSON Schema.
#[derive(Deserialize)]
#[serde(untagged)]
enum TypeKeyword {
    Single(JsonType),
    Union(Vec<JsonType>),
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum JsonType {
    Array,
    Boolean,
    Integer,
    Null,
    Number,
    Object,
    String,
}

/// Returns the types that the `type` keyword of `schema` lists, or none if it has no such keyword.
pub(super) fn list_schema_types(schema: &Value) -> Vec<JsonType> {
    #[derive(Deserialize)]
    struct TypedSchema {
        r#type: TypeKeyword,
    }
    match TypedSchema::deserialize(schema).map(|schema| schema.r#type) {
        Ok(TypeKeyword::Single(json_type)) => vec![json_type],
        Ok(TypeKeyword::Union(json_types)) => json_types,
        Err(_) => Vec::new(),
    }
}

pub(super) async fn serve_document() -> Response {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| build_document().to_string());
    build_json_response(200, DOCUMENT.clone())
}

/// Returns the JSON Schema of the input of `operation`, with every reference inlined and every size limit stated.
pub fn build_input_schema(operation: &OperationHandler) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut schema = (operation.input_schema)(&mut settings.into_generator()).to_value();
    add_size_limits(&mut schema, "", operation.spec);
    schema
}

/// Adds `maxLength` and `maxItems` to `schema` and its subschemas. `field_name` is the nearest enclosing property.
fn add_size_limits(schema: &mut Value, field_name: &str, spec: &Spec) {
    let types = list_schema_types(schema);
    let Some(keywords) = schema.as_object_mut() else { return };
    let has_fixed_values = keywords.contains_key("enum") || keywords.contains_key("const");
    if types.contains(&JsonType::String) && !has_fixed_values {
        keywords.insert("maxLength".into(), limits::get_max_text_bytes(field_name, spec).into());
    }
    if types.contains(&JsonType::Array) {
        keywords.insert("maxItems".into(), limits::get_max_list_items(field_name).into());
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                for (name, property) in properties {
                    add_size_limits(property, name, spec);
                }
            }
            ("anyOf" | "oneOf" | "allOf", Value::Array(subschemas)) => {
                for subschema in subschemas {
                    add_size_limits(subschema, field_name, spec);
                }
            }
            ("items" | "additionalProperties", subschema) => add_size_limits(subschema, field_name, spec),
            _ => {}
        }
    }
}

fn build_document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut generator = settings.for_serialize().into_generator();
    let error_schema = generator.subschema_for::<ErrorEnvelope>();
    let error_response = describe_json_body("An error, with its cause and what to do next.", &error_schema);

    let mut paths: BTreeMap<&str, Map<String, Value>> = BTreeMap::new();
    for operation in registry::list_operations() {
        let spec = operation.spec;
        let success_response = describe_json_body("Success.", &(operation.output_schema)(&mut generator));
        let responses = json!({ spec.status.to_string(): success_response, "default": error_response });
        paths.entry(spec.path).or_default().insert(spec.method.to_string(), describe_operation(operation, responses));
    }
    paths.entry(STREAM_PATH).or_default().insert("get".into(), describe_event_stream(&error_response));

    let header_parameters: Value =
        HEADER_PARAMETERS.iter().map(|parameter| (parameter.component, describe_header(parameter))).collect();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Teamplane",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "A text's maxLength counts bytes of UTF-8.",
        },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "parameters": header_parameters,
        },
    })
}

fn describe_json_body(description: &str, schema: &impl Serialize) -> Value {
    json!({ "description": description, "content": { "application/json": { "schema": schema } } })
}

fn describe_header(parameter: &HeaderParameter) -> Value {
    json!({
        "name": parameter.header,
        "in": "header",
        "description": parameter.description,
        "schema": { "type": "string" },
    })
}

fn describe_operation(operation: &OperationHandler, responses: Value) -> Value {
    let spec = operation.spec;
    let mut input = ObjectSchema::from_operation(operation);
    let mut parameters = input.extract_parameters(spec);
    let mut fields = Map::new();
    if spec.access == Access::Public {
        fields.insert("security".into(), json!([]));
    } else {
        for HeaderParameter { component, .. } in HEADER_PARAMETERS {
            parameters.push(json!({ "$ref": format!("#/components/parameters/{component}") }));
        }
    }
    if !spec.has_query() {
        let size_limit = format!("At most {} MiB.", spec.max_body_bytes >> 20);
        fields.insert("requestBody".into(), describe_json_body(&size_limit, &input));
    }
    fields.insert("operationId".into(), spec.name.into());
    fields.insert("summary".into(), input.description.as_deref().unwrap_or(spec.name).into());
    fields.insert("parameters".into(), parameters.into());
    fields.insert("responses".into(), responses);
    fields.into()
}

fn describe_event_stream(error_response: &Value) -> Value {
    let parameters = [("ticket", "string"), ("since", "integer"), ("types", "string")]
        .map(|(name, json_type)| json!({ "name": name, "in": "query", "schema": { "type": json_type } }));
    json!({
        "operationId": "event.stream",
        "summary": "Streams the project's events. It takes a token or a ticket, and resumes from `since` or Last-Event-ID.",
        "parameters": parameters,
        "responses": {
            "200": { "description": "Server-sent events.", "content": { "text/event-stream": {} } },
            "default": error_response,
        },
    })
}
