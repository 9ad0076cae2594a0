//! The only server function. It forwards operations to the engine, so no page implements a business rule.

use std::sync::Arc;

use leptos::prelude::*;
use leptos::server_fn::codec::Json;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use teamplane_model::id::ProjectName;
use teamplane_model::operation::BoxFuture;
use teamplane_model::{ErrorCode, Operation, Result};

/// The error code that redirects the browser to the sign-in page.
pub const SIGNED_OUT: ErrorCode = ErrorCode::SignedOut;

/// An operation's name, with its input as JSON text.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Request {
    pub operation: String,
    pub input: String,
}

impl Request {
    pub fn from_operation<O: Operation>(input: &O) -> Self {
        Self { operation: O::SPEC.name.into(), input: serde_json::to_string(input).unwrap_or_default() }
    }
}

/// An operation's output as JSON, or its error.
pub type OperationResult = Result<Arc<RawValue>>;

/// Executes operations on behalf of the signed-in user.
pub trait Backend: Send + Sync {
    fn execute_request<'a>(
        &'a self,
        project: Option<ProjectName>,
        request: &'a Request,
    ) -> BoxFuture<'a, OperationResult>;
}

#[server(prefix = "/console", endpoint = "call", input = Json)]
pub async fn call_backend(project: Option<ProjectName>, request: Request) -> Result<OperationResult, ServerFnError> {
    let backend = use_context::<Arc<dyn Backend>>().ok_or_else(|| ServerFnError::new(SIGNED_OUT))?;
    Ok(backend.execute_request(project, &request).await)
}

pub fn parse_output<O: Operation>(response: OperationResult) -> Result<O::Output> {
    Ok(serde_json::from_str(response?.get())?)
}

/// Deserializes `value` through its text. Responses are parsed from text too, so the WebAssembly binary contains only
/// one deserializer per type.
pub fn parse_json_value<T: DeserializeOwned>(value: &Value) -> serde_json::Result<T> {
    serde_json::from_str(&value.to_string())
}
