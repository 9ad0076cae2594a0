//! MCP on standard input and output, for a host that starts `teamplane mcp`.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rmcp::service::serve_directly;
use teamplane_client::Connector;
use teamplane_client::worker::{Origin, Worker};
use teamplane_model::error::IoContext;
use teamplane_model::guard::{Host, KeepAlive};
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::run_blocking;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex, stdin, stdout};
use tokio::runtime::Builder;
use tokio::time::sleep;

use super::arguments::CallOptions;
use super::message::{add_initialize_defaults, parse_message};
use super::server::{McpServer, SessionFactory};
use super::tools::Session;
use crate::output;

/// Much shorter than a claim's lifetime, so that a claim does not expire during a long build.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const MESSAGE_BUFFER_BYTES: usize = 1 << 16;

/// Serves until standard input closes. `directory` is the default checkout and `project` the default project.
/// Unless `is_in_project`, the server offers no tools.
pub fn serve_stdio(host: Option<Host>, directory: PathBuf, project: Option<String>, is_in_project: bool) -> Result<()> {
    let mut server = McpServer { session_factory: None };
    // DeepSeek Harness serves many directories from one process, and its agents pass theirs in `project`.
    if is_in_project || host == Some(Host::Dsh) {
        let defaults = SessionDefaults { host, directory, project, conversation_id: Mutex::default() };
        server.session_factory = Some(Arc::new(move |options| defaults.open_session(options)));
    }
    let runtime = Builder::new_current_thread().enable_all().build().io_context(|| "start the runtime".into())?;
    let result = runtime.block_on(run_server(server));
    // The client is gone, so calls that are still pending are abandoned.
    runtime.shutdown_background();
    result
}

async fn run_server(server: McpServer) -> Result<()> {
    if let Some(session_factory) = server.session_factory.clone() {
        tokio::spawn(send_heartbeats(session_factory));
    }
    let (message_writer, message_reader) = duplex(MESSAGE_BUFFER_BYTES);
    tokio::spawn(forward_messages(message_writer));
    // `serve_directly` also responds to a script that skips the handshake.
    serve_directly(server, (message_reader, stdout()), None).waiting().await.map_err(Error::internal)?;
    Ok(())
}

/// Copies each valid message from standard input to `writer`, and responds to each invalid one with an error.
async fn forward_messages(mut writer: DuplexStream) -> io::Result<()> {
    let mut lines = BufReader::new(stdin()).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        if line.trim_ascii().is_empty() {
            continue;
        }
        match parse_message(&line) {
            Ok(message) => writer.write_all(format!("{}\n", add_initialize_defaults(message)).as_bytes()).await?,
            Err(error_message) => {
                let _ = output::write_stdout(format!("{error_message}\n").as_bytes());
            }
        }
    }
    Ok(())
}

/// Keeps the worker's claim alive for as long as the client is connected.
async fn send_heartbeats(session_factory: Arc<SessionFactory>) {
    loop {
        sleep(HEARTBEAT_INTERVAL).await;
        let open_session = session_factory.clone();
        let options = CallOptions { is_heartbeat: true, ..CallOptions::default() };
        if let Ok(session) = run_blocking(move || open_session(options)).await {
            let _ = session.api.run(KeepAlive {}).await;
        }
    }
}

/// The values that apply to a call whose options do not override them.
struct SessionDefaults {
    host: Option<Host>,
    directory: PathBuf,
    project: Option<String>,
    /// The id of the conversation that called last. Heartbeats are sent on its behalf.
    conversation_id: Mutex<Option<String>>,
}

impl SessionDefaults {
    /// Each call opens a new session, so that it finds a restarted server and a token that `connect` has replaced.
    fn open_session(&self, mut options: CallOptions) -> Result<Session> {
        options.project = options.project.or_else(|| self.project.clone());
        if self.host.is_some() {
            // The guard derives the worker name from the host, so the host's agent must not choose another.
            options.worker = None;
        }
        let origin = Origin { host: self.host, session: self.update_conversation_id(options.conversation_id.take()) };
        let project_directory = options.get_project_directory();
        let directory = project_directory.clone().unwrap_or_else(|| self.directory.clone());
        let mut connector = Connector::from_agent_origin(origin, directory);
        connector.starts_server = !options.is_heartbeat;
        let checkout = connector.find_workspace()?.map(|workspace| workspace.root.clone());
        if let Some(directory) = project_directory
            && checkout.is_none()
        {
            let message = format!("invalid `project`: {} is not in a Teamplane project", directory.display());
            return Err(Error::invalid(ErrorCode::BadProject, message).with_hint("omit `project`"));
        }
        let mut client = connector.get_client()?.clone();
        client.credentials.worker.get_or_insert_with(|| Worker::new(Origin::default(), &self.directory).get_name());
        client.credentials = options.override_credentials(client.credentials);
        Ok(Session { worker: client.credentials.worker.clone(), api: Arc::new(client), checkout })
    }

    /// Stores `new_id` if it is `Some`, and returns the stored id.
    fn update_conversation_id(&self, new_id: Option<String>) -> Option<String> {
        let mut stored_id = self.conversation_id.lock().unwrap_or_else(PoisonError::into_inner);
        if new_id.is_some() {
            *stored_id = new_id;
        }
        stored_id.clone()
    }
}
