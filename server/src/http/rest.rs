//! The REST API: one route for each operation in the registry.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::{MethodFilter, on};
use serde_json::{Map, Value, json};
use teamplane_engine::Engine;
use teamplane_engine::registry::{self, OperationHandler};
use teamplane_model::operation::{Credentials, Method};
use teamplane_model::{Error, ErrorCode, ErrorKind, Result};

use super::openapi::{JsonType, ObjectSchema, list_schema_types};
use super::request::{parse_credentials, read_json_object};
use super::response::{build_error_response, build_json_response};

/// An operation that accepts a larger body than this reads it only from a caller with a valid token.
const MAX_UNAUTHENTICATED_BODY_BYTES: usize = 1 << 20;

struct Route {
    operation: &'static OperationHandler,
    /// The type of each input field. It is computed on first use, to keep startup fast.
    field_types: OnceLock<HashMap<String, JsonType>>,
}

pub(super) fn build_routes() -> Router<Engine> {
    let mut router = Router::new();
    for operation in registry::list_operations() {
        let method = match operation.spec.method {
            Method::Get => MethodFilter::GET,
            Method::Post => MethodFilter::POST,
            Method::Put => MethodFilter::PUT,
            Method::Delete => MethodFilter::DELETE,
        };
        let route = Arc::new(Route { operation, field_types: OnceLock::new() });
        let handler = move |State(engine): State<Engine>, request| route.handle_request(engine, request);
        router = router.route(operation.spec.path, on(method, handler));
    }
    router
}

impl Route {
    async fn handle_request(self: Arc<Self>, engine: Engine, request: Request) -> Response {
        let (mut parts, body) = request.into_parts();
        let credentials = parse_credentials(&parts.headers);
        let input = match self.authenticate_large_body(&engine, &credentials).await {
            Ok(()) => self.read_input(&mut parts, body).await,
            Err(error) => Err(error),
        };
        match engine.call_operation(self.operation, &credentials, input).await {
            Ok(output) => build_json_response(self.operation.spec.status, output),
            Err(error) => build_error_response(error),
        }
    }

    /// Fails if the operation accepts a large body and `credentials` have no valid token.
    async fn authenticate_large_body(&self, engine: &Engine, credentials: &Credentials) -> Result<()> {
        if self.operation.spec.max_body_bytes <= MAX_UNAUTHENTICATED_BODY_BYTES {
            return Ok(());
        }
        match engine.require_token(credentials).await {
            Err(error) if error.kind == ErrorKind::Unauthenticated => Err(error),
            // The operation reports any other error itself.
            _ => Ok(()),
        }
    }

    /// Returns the operation's input: the query or the body, merged with the path parameters.
    async fn read_input(&self, parts: &mut Parts, body: Body) -> Result<Value> {
        let spec = self.operation.spec;
        let mut fields = if spec.has_query() {
            self.parse_query(parts.uri.query().unwrap_or_default())
        } else {
            read_json_object(body, spec).await?
        };
        if spec.path.contains('{') {
            let path_parameters = RawPathParams::from_request_parts(parts, &())
                .await
                .map_err(|_| Error::invalid(ErrorCode::InvalidInput, "the path is not valid UTF-8"))?;
            fields.extend(path_parameters.iter().map(|(name, value)| (name.into(), value.into())));
        }
        Ok(fields.into())
    }

    /// Converts each parameter of `query` from a string to the type of its input field.
    fn parse_query(&self, query: &str) -> Map<String, Value> {
        let mut fields = Map::new();
        for (name, text) in form_urlencoded::parse(query.as_bytes()) {
            match self.get_field_type(&name) {
                Some(JsonType::Array) => {
                    if let Value::Array(items) = fields.entry(name).or_insert_with(|| json!([])) {
                        items.push(text.into());
                    }
                }
                Some(JsonType::Integer | JsonType::Number | JsonType::Boolean) => {
                    if !text.is_empty() {
                        // An unparsable value stays a string, so that the engine's error names the field.
                        fields.insert(name.into(), text.parse().unwrap_or_else(|_| text.into()));
                    }
                }
                _ => {
                    fields.insert(name.into(), text.into());
                }
            }
        }
        fields
    }

    fn get_field_type(&self, field_name: &str) -> Option<JsonType> {
        let field_types = self.field_types.get_or_init(|| {
            let properties = ObjectSchema::from_operation(self.operation).properties.unwrap_or_default();
            // An optional field has the types `[T, "null"]`.
            properties
                .into_iter()
                .filter_map(|(name, schema)| Some((name, *list_schema_types(&schema).first()?)))
                .collect()
        });
        field_types.get(field_name).copied()
    }
}
