//! Runs an engine behind a listening socket, from startup to graceful shutdown.

mod router;

use std::net::SocketAddr;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use teamplane_client::http::{is_loopback, parse_url};
use teamplane_client::workspace::format_local_url;
use teamplane_engine::Engine;
use teamplane_model::error::IoContext;
use teamplane_model::{Error, ErrorCode, Result};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use self::router::build_router;
use crate::http::{AllowedHosts, serve_connections};

/// The time that requests in progress have to finish during shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// Each event stream holds a file descriptor, and the default soft limit is 1,024 or less.
const TARGET_OPEN_FILE_LIMIT: u64 = 24_000;

/// Builds a multi-threaded runtime.
pub fn build_runtime() -> Result<Runtime> {
    Builder::new_multi_thread().enable_all().build().io_context(|| "start the runtime".into())
}

#[derive(Debug, Clone)]
pub struct ListenOptions {
    pub host: String,
    /// Port 0 selects any free port.
    pub port: u16,
    /// The URL that other machines use, if they reach the server through a proxy or by a DNS name.
    pub public_url: Option<String>,
}

pub struct Server {
    pub engine: Engine,
    pub address: SocketAddr,
    /// The URL for clients on this machine.
    pub local_url: String,
    /// The public URL, or `local_url` if there is none.
    pub url: String,
    accept_loop: JoinHandle<()>,
}

impl Server {
    pub async fn start_listening(engine: Engine, options: &ListenOptions) -> Result<Self> {
        let ListenOptions { host, port, public_url } = options;
        raise_open_file_limit();
        let public_url = public_url.as_deref().map(parse_url).transpose()?;
        let listener = bind_listener(host, *port).await?;
        let address = listener.local_addr().io_context(|| "read the listening address".into())?;
        let local_url = format_local_url(host, address.port());
        let url = engine.url.get_or_init(|| public_url.clone().unwrap_or_else(|| local_url.clone())).clone();
        if let Some(public_url) = &public_url {
            engine.public_url.get_or_init(|| public_url.clone());
        }
        let allowed_hosts = AllowedHosts { allows_any_host: public_url.is_none() && !is_loopback(host), public_url };
        let router = build_router(&engine);
        let accept_loop = tokio::spawn(serve_connections(listener, engine.clone(), allowed_hosts, router)?);
        Ok(Self { engine, address, local_url, url, accept_loop })
    }

    /// Waits up to `DRAIN_TIMEOUT` for requests in progress, then closes the engine.
    pub async fn shut_down(self) -> Result<()> {
        self.engine.begin_shutdown();
        let _ = timeout(DRAIN_TIMEOUT, self.accept_loop).await;
        self.engine.close().await
    }
}

/// Raises the soft limit on open files to `TARGET_OPEN_FILE_LIMIT`, as far as the hard limit allows.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let target = limit.maximum.unwrap_or(u64::MAX).min(TARGET_OPEN_FILE_LIMIT);
    let current = limit.current.map(|current| current.max(target));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
}

async fn bind_listener(host: &str, port: u16) -> Result<TcpListener> {
    TcpListener::bind((host.trim_matches(['[', ']']), port)).await.map_err(|cause| {
        Error::unavailable(ErrorCode::ListenFailed, format!("cannot listen on {host}:{port}: {cause}"))
            .with_hint("stop the process that uses the port, or choose another port with --port")
    })
}

/// Installs handlers for SIGINT, SIGTERM and SIGHUP immediately. The returned future completes on the first signal.
pub fn listen_for_stop_signal() -> Result<impl Future<Output = ()>> {
    let install_handler = |kind| signal(kind).io_context(|| "install a signal handler".into());
    let mut interrupt = install_handler(SignalKind::interrupt())?;
    let mut terminate = install_handler(SignalKind::terminate())?;
    let mut hangup = install_handler(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}
