//! The accept loop. It moves each event stream to a dedicated thread, so that streams do not delay other requests.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::thread;

use axum::Router;
use axum::http::StatusCode;
use axum::response::Response;
use axum::serve::Listener;
use futures_util::FutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use teamplane_engine::Engine;
use teamplane_engine::rate::Limiter;
use teamplane_model::Result;
use teamplane_model::error::IoContext;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Handle};
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use super::origin::AllowedHosts;
use super::response::build_error_response;
use super::stream::StreamMarker;

/// The number of connections that the stream thread polls between two yields to the OS scheduler.
const POLLS_PER_YIELD: u8 = 8;

/// The state that all connections share.
struct ServerState {
    engine: Engine,
    allowed_hosts: AllowedHosts,
    /// Only failed authentication is charged to an IP address, so that a team behind one proxy is not throttled.
    auth_failure_limiter: Limiter,
    router: TowerToHyperService<Router>,
    /// One event wakes every stream. Streams have their own runtime, so that no request queues behind them.
    stream_runtime: Handle,
    /// The open connections, on both runtimes.
    connections: TaskTracker,
}

/// Returns a future that accepts connections until `engine` starts closing, and then waits for the open ones to end.
pub fn serve_connections(
    mut listener: TcpListener,
    engine: Engine,
    allowed_hosts: AllowedHosts,
    router: Router,
) -> Result<impl Future<Output = ()>> {
    let state = Arc::new(ServerState {
        auth_failure_limiter: Limiter::new(engine.options.rate),
        engine,
        allowed_hosts,
        router: TowerToHyperService::new(router.with_state(())),
        stream_runtime: start_stream_thread()?,
        connections: TaskTracker::new(),
    });
    Ok(async move {
        loop {
            tokio::select! {
                (socket, peer) = Listener::accept(&mut listener) => {
                    state.connections.spawn(state.clone().handle_connection(socket, peer));
                }
                () = state.engine.wait_for_shutdown() => break,
            }
        }
        drop(listener);
        state.connections.close();
        state.connections.wait().await;
    })
}

/// Starts the thread that runs event streams. It never exits, because a database connection that a stream has opened
/// stays in the pool and depends on this runtime.
fn start_stream_thread() -> Result<Handle> {
    let describe_action = || "start the event stream thread".into();
    let runtime = runtime::Builder::new_current_thread().enable_all().build().io_context(describe_action)?;
    let handle = runtime.handle().clone();
    thread::Builder::new()
        .name("streams".into())
        .spawn(move || runtime.block_on(pending::<()>()))
        .io_context(describe_action)?;
    Ok(handle)
}

/// Drives `connection`, and yields the thread to the OS scheduler once in every `POLLS_PER_YIELD` polls on this thread.
///
/// Without the yield, writing one event to every stream occupies a core for a whole time slice, while a request may be
/// waiting for that core. Lowering the thread's priority is no alternative: a SQLite worker thread that a stream starts
/// would inherit the priority, and then serve other requests from the pool.
async fn poll_with_yield(mut connection: impl Future<Output = ()> + Unpin) {
    thread_local!(static POLL_COUNT: Cell<u8> = const { Cell::new(0) });
    poll_fn(|context| {
        let poll_count = (POLL_COUNT.get() + 1) % POLLS_PER_YIELD;
        POLL_COUNT.set(poll_count);
        if poll_count == 0 {
            thread::yield_now();
        }
        connection.poll_unpin(context)
    })
    .await;
}

impl ServerState {
    /// Serves `socket` on the current runtime until it closes or opens an event stream, which moves it to the stream
    /// thread.
    async fn handle_connection(self: Arc<Self>, socket: TcpStream, peer: SocketAddr) {
        let _ = socket.set_nodelay(true);
        let stream_opened = Arc::new(Notify::new());
        let mut connection = Box::pin(self.clone().serve_requests(socket, peer, stream_opened.clone()));
        tokio::select! {
            biased;
            () = &mut connection => {}
            () = stream_opened.notified() => {
                self.connections.spawn_on(poll_with_yield(connection), &self.stream_runtime);
            }
        }
    }

    /// Serves the requests on `socket`, and notifies `stream_opened` if a response is an event stream. Once the engine
    /// is closing, the connection ends after its current request.
    async fn serve_requests(self: Arc<Self>, socket: TcpStream, peer: SocketAddr, stream_opened: Arc<Notify>) {
        let service = service_fn(|request| async {
            let response = self.handle_request(request, peer).await;
            if response.extensions().get::<StreamMarker>().is_some() {
                stream_opened.notify_one();
            }
            Ok::<_, !>(response)
        });
        let mut connection = pin!(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = self.engine.wait_for_shutdown() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }

    async fn handle_request(&self, request: Request<Incoming>, peer: SocketAddr) -> Response {
        if let Err(error) = self.allowed_hosts.check_request(&request) {
            return build_error_response(error);
        }
        let Ok(response) = self.router.call(request).await;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Err(error) = self.auth_failure_limiter.charge_request(&peer.ip().to_string())
        {
            return build_error_response(error);
        }
        response
    }
}
