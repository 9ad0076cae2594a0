//! The MCP request handler that both transports share.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use teamplane_client::agent_text::INSTRUCTIONS;
use teamplane_model::Result;
use teamplane_os::run_blocking;

use super::arguments::{Arguments, CallOptions};
use super::catalog::TOOLS;
use super::tool_name::ToolName;
use super::tool_result::build_tool_result;
use super::tools::Session;

/// The key in a request's `_meta` under which a host identifies the conversation.
const CONVERSATION_ID_KEY: &str = "sessionId";

/// Opens the session for one tool call. It may block.
pub type SessionFactory = dyn Fn(CallOptions) -> Result<Session> + Send + Sync;

#[derive(Clone)]
pub struct McpServer {
    /// A host starts the server in every directory. Outside a project this is `None`, and the server has no tools.
    pub session_factory: Option<Arc<SessionFactory>>,
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().enable_resources().enable_prompts().build();
        let mut info = ServerConfig::new(capabilities);
        info.server_info = Implementation::new("teamplane", env!("CARGO_PKG_VERSION"));
        info.instructions = if self.session_factory.is_some() { Some(INSTRUCTIONS.into()) } else { None };
        info
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = if self.session_factory.is_some() { TOOLS.clone() } else { Vec::new() };
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (Some(open_session), Ok(tool)) = (self.session_factory.clone(), call.name.parse::<ToolName>()) else {
            let message = format!("there is no tool {:?}; tools/list returns the tools", call.name);
            return Err(ErrorData::invalid_params(message, None));
        };
        let mut arguments = Arguments::new(call.arguments.unwrap_or_default());
        let conversation_id = context.meta.get(CONVERSATION_ID_KEY).and_then(Value::as_str).map(String::from);
        let execution = async {
            let options = CallOptions { conversation_id, ..arguments.extract_call_options()? };
            let session = run_blocking(move || open_session(options)).await?;
            session.call_tool(tool, arguments).await
        };
        tokio::select! {
            result = execution => Ok(build_tool_result(tool, result).into()),
            () = context.ct.cancelled() => Err(ErrorData::internal_error("the call was cancelled", None)),
        }
    }
}
