//! The preprocessing that both transports apply to a JSON-RPC message before the MCP library receives it.

use serde::Deserialize;
use serde_json::{Value, json};

const JSON_RPC_VERSION: &str = "2.0";
const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;

/// The fields that identify a request or a notification.
#[derive(Deserialize)]
struct RequestHeader {
    jsonrpc: Option<String>,
    method: String,
}

impl RequestHeader {
    fn from_message(message: &Value) -> Option<Self> {
        Self::deserialize(message.as_object()?).ok()
    }
}

/// Parses `bytes` as JSON. The error is the JSON-RPC response to send.
pub fn parse_message(bytes: &[u8]) -> Result<Value, Value> {
    let json = bytes.trim_prefix("\u{feff}".as_bytes());
    serde_json::from_slice(json)
        .map_err(|cause| build_error_message(PARSE_ERROR, &format!("the message is not valid JSON: {cause}")))
}

pub fn build_error_message(code: i32, text: &str) -> Value {
    json!({ "jsonrpc": JSON_RPC_VERSION, "id": null, "error": { "code": code, "message": text } })
}

/// Returns true if `message` is a JSON-RPC 2.0 request or notification.
pub fn is_request(message: &Value) -> bool {
    RequestHeader::from_message(message).is_some_and(|header| header.jsonrpc.as_deref() == Some(JSON_RPC_VERSION))
}

/// Adds the parameters that a script may omit from an `initialize` request. Any other message is returned unchanged.
pub fn add_initialize_defaults(mut message: Value) -> Value {
    if RequestHeader::from_message(&message).is_none_or(|header| header.method != "initialize") {
        return message;
    }
    let mut params = match message["params"].take() {
        Value::Object(params) => params,
        _ => Default::default(),
    };
    params.entry("protocolVersion").or_insert_with(|| json!("2025-11-25"));
    params.entry("capabilities").or_insert_with(|| json!({}));
    params.entry("clientInfo").or_insert_with(|| json!({ "name": "", "version": "" }));
    message["params"] = params.into();
    message
}
