//! The OpenAPI document and the MCP tool list.

use serde_json::{Map, Value, json};

use crate::support::{TestEnvironment, get_string};

/// A value whose JSON is longer than this is split into one line for each member.
const MAX_INLINE_BYTES: usize = 90;

/// Removes the `description` and `summary` annotations below `value`, and gives equivalent schemas one form.
/// `parent_key` is the key of `value` in its parent.
fn normalize_schema(value: &mut Value, parent_key: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| normalize_schema(item, "")),
        // The keys of these objects are names, not keywords.
        Value::Object(members) if matches!(parent_key, "properties" | "schemas" | "$defs" | "responses") => {
            members.values_mut().for_each(|member| normalize_schema(member, ""));
        }
        // These hold instance data.
        Value::Object(_) if matches!(parent_key, "default" | "const") => {}
        Value::Object(members) => {
            members.remove("description");
            members.remove("summary");
            members.iter_mut().for_each(|(key, member)| normalize_schema(member, key));
            merge_string_variants(members);
            sort_set_keywords(members);
        }
        _ => {}
    }
}

/// Rewrites a `oneOf` of string constants as an `enum`. The schema generator emits one form or the other
/// depending on which variants have doc comments, so the difference is also prose.
fn merge_string_variants(schema: &mut Map<String, Value>) {
    if let Some(variants) = schema.get("oneOf").and_then(Value::as_array)
        && let Some(constants) = variants.iter().map(list_string_constants).collect::<Option<Vec<_>>>()
    {
        schema.remove("oneOf");
        schema.insert("type".into(), "string".into());
        schema.insert("enum".into(), constants.concat().into());
    }
}

/// Sorts the keywords whose arrays are sets, so that the order of fields and variants in the source is irrelevant.
fn sort_set_keywords(schema: &mut Map<String, Value>) {
    for keyword in ["enum", "required"] {
        if let Some(Value::Array(items)) = schema.get_mut(keyword) {
            items.sort_by_key(Value::to_string);
        }
    }
}

/// Returns the strings that `schema` accepts, if it has only `type` and either `const` or `enum`.
fn list_string_constants(schema: &Value) -> Option<Vec<Value>> {
    if schema["type"] != "string" || schema.as_object()?.len() != 2 {
        return None;
    }
    match schema.get("const") {
        Some(constant) => Some(vec![constant.clone()]),
        None => schema["enum"].as_array().cloned(),
    }
}

/// Formats `value` as `path = JSON` lines, so that each line of a diff identifies what changed.
fn format_lines(path: &str, value: &Value) -> String {
    let json = value.to_string();
    let is_long = json.len() > MAX_INLINE_BYTES;
    match value {
        Value::Object(members) if is_long => {
            members.iter().map(|(key, member)| format_lines(&format!("{path}.{key}"), member)).collect()
        }
        Value::Array(items) if is_long && items.iter().any(Value::is_object) => {
            items.iter().enumerate().map(|(index, item)| format_lines(&format!("{path}[{index}]"), item)).collect()
        }
        _ => format!("{path} = {json}\n"),
    }
}

/// Formats each member of `object` as one paragraph.
fn format_members(object: &Value) -> String {
    object.as_object().unwrap().iter().map(|(key, member)| format_lines(key, member) + "\n").collect()
}

#[test]
fn openapi_document_matches_snapshot() {
    let environment = TestEnvironment::new();
    let (server, _) = environment.start_team();
    let mut document: Value = server.fetch_text("/openapi.json").parse().unwrap();
    normalize_schema(&mut document, "");
    document["info"]["version"] = "<version>".into();

    insta::assert_snapshot!("openapi_paths", format_members(&document["paths"].take()));
    insta::assert_snapshot!("openapi_schemas", format_members(&document["components"]["schemas"].take()));
    insta::assert_snapshot!("openapi_root", format_members(&document));
}

#[test]
fn mcp_tool_list_matches_snapshot() {
    let environment = TestEnvironment::new();
    let (server, token) = environment.start_team();
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" });
    let mut response = server.send_request("POST", "/mcp", Some(&token), &request.to_string());
    let mut reply: Value = response.body_mut().read_to_string().unwrap().parse().unwrap();
    normalize_schema(&mut reply, "");

    let tools = reply["result"]["tools"].as_array().unwrap();
    let snapshot: String = tools.iter().map(|tool| format_lines(&get_string(&tool["name"]), tool) + "\n").collect();
    insta::assert_snapshot!("mcp_tools", snapshot);
}

#[test]
fn normalization_keeps_properties_named_like_annotations() {
    let mut schema = json!({
        "description": "Prose",
        "default": { "summary": "Data" },
        "properties": { "summary": { "type": "string", "description": "Prose" } },
    });
    normalize_schema(&mut schema, "");
    assert_eq!(schema, json!({ "default": { "summary": "Data" }, "properties": { "summary": { "type": "string" } } }));
}
