//! The MCP adapter, over stdio or HTTP. Each tool calls one or two operations.

mod arguments;
mod catalog;
mod hints;
mod http;
mod message;
mod server;
mod stdio;
mod tool_name;
mod tool_result;
mod tools;

pub use self::http::handle_http_request;
pub use self::stdio::serve_stdio;
