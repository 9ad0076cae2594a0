//! The `teamplane` program: thin adapters around the engine.
//!
//! A module imports only those before it:
//!
//! 1. `hints`, then `output`: terminal output.
//! 2. `http`: the REST API and the event stream.
//! 3. `connect`: edits to hosts' settings.
//! 4. `compat`: adapters for the interfaces of earlier tools.
//! 5. `mcp` and `console`: the MCP server and the console's routes.
//! 6. `serving`: the combined router, behind a listening socket.
//! 7. `playground`, then `demo`: scenarios on a temporary server.
//! 8. `cli`: the command line.

mod cli;
mod compat;
mod connect;
#[cfg(feature = "console")]
mod console;
mod demo;
mod hints;
mod http;
mod mcp;
mod output;
mod playground;
mod serving;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
