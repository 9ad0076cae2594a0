//! The table of operation handlers, which each domain fills.
//!
//! The generic functions here are compiled once for each operation, so they only parse, box and serialize.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use teamplane_model::operation::BoxFuture;
use teamplane_model::{Error, ErrorCode, Operation, Result, Spec};

use super::{ReadContext, RequestContext, Tx};

/// Resolves to an operation's output as JSON text.
type ResponseFuture = BoxFuture<'static, Result<String>>;

/// Parses an operation's input and returns the future that executes it.
type Handler = Box<dyn Fn(RequestContext, Value) -> Result<ResponseFuture> + Send + Sync>;

type SchemaFunction = fn(&mut SchemaGenerator) -> Schema;

/// An operation's specification, schemas and handler.
pub struct OperationHandler {
    pub spec: &'static Spec,
    /// Generates the input's full schema, whose description is the operation's summary.
    pub input_schema: SchemaFunction,
    pub output_schema: SchemaFunction,
    pub(crate) handler: Handler,
}

/// The registered operations, by name.
#[derive(Default)]
pub struct Registry(pub(crate) BTreeMap<&'static str, OperationHandler>);

/// An operation whose input and output have JSON schemas.
pub trait OperationWithSchema: Operation<Output: JsonSchema> + JsonSchema {}
impl<O: Operation<Output: JsonSchema> + JsonSchema> OperationWithSchema for O {}

impl Registry {
    /// Registers an operation that reads one snapshot.
    pub fn register_read<O: OperationWithSchema>(&mut self, handler: fn(&ReadContext, O) -> Result<O::Output>) {
        self.register_handler::<O>(Box::new(move |call, input| {
            let input = parse_input(input)?;
            Ok(execute_read(call, Box::new(move |view| box_output(handler(view, input)))))
        }));
    }

    /// Registers an operation that is one transaction on the writer.
    pub fn register_write<O: OperationWithSchema>(&mut self, handler: fn(&mut Tx, O) -> Result<O::Output>) {
        self.register_handler::<O>(Box::new(move |call, input| {
            let input = parse_input(input)?;
            Ok(execute_write(call, Box::new(move |tx| box_output(handler(tx, input)))))
        }));
    }

    /// Registers an asynchronous operation of several steps.
    pub fn register_async<O, F>(&mut self, handler: impl Fn(RequestContext, O) -> F + Send + Sync + 'static)
    where
        O: OperationWithSchema,
        F: Future<Output = Result<O::Output>> + Send + 'static,
    {
        self.register_handler::<O>(Box::new(move |call, input| {
            Ok(serialize_when_ready(Box::pin(handler(call, parse_input(input)?))))
        }));
    }

    fn register_handler<O: OperationWithSchema>(&mut self, handler: Handler) {
        let output_schema = SchemaGenerator::subschema_for::<O::Output>;
        self.insert_entry(OperationHandler { spec: O::SPEC, input_schema: O::json_schema, output_schema, handler });
    }

    fn insert_entry(&mut self, entry: OperationHandler) {
        self.0.insert(entry.spec.name, entry);
    }
}

/// An operation's output with its type erased. It is serialized after the commit, so that the writer does not wait.
trait JsonOutput: Send {
    fn to_json(&self) -> Result<String>;
}

impl<T: Serialize + Send> JsonOutput for T {
    fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }
}

type HandlerResult = Result<Box<dyn JsonOutput>>;

fn box_output<T: JsonOutput + 'static>(result: Result<T>) -> HandlerResult {
    Ok(Box::new(result?))
}

fn execute_read(call: RequestContext, body: Box<dyn FnOnce(&ReadContext) -> HandlerResult + Send>) -> ResponseFuture {
    Box::pin(async move { call.run_read(body).await?.to_json() })
}

fn execute_write(call: RequestContext, body: Box<dyn FnOnce(&mut Tx) -> HandlerResult + Send>) -> ResponseFuture {
    Box::pin(async move { call.run_transaction(body).await?.to_json() })
}

fn serialize_when_ready<T: JsonOutput + 'static>(output: BoxFuture<'static, Result<T>>) -> ResponseFuture {
    Box::pin(async move { output.await?.to_json() })
}

/// Deserializes an operation's `input`. It fails with `invalid_input`, naming the path of the invalid field.
pub fn parse_input<T: DeserializeOwned>(input: Value) -> Result<T> {
    serde_path_to_error::deserialize(input).map_err(build_invalid_input_error)
}

fn build_invalid_input_error(error: serde_path_to_error::Error<serde_json::Error>) -> Error {
    let field_path = error.path().to_string();
    let cause = error.inner();
    let message = if field_path == "." { cause.to_string() } else { format!("{field_path}: {cause}") };
    Error::invalid(ErrorCode::InvalidInput, message).with_hint("/openapi.json describes each operation's input")
}
