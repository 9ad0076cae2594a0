//! The benchmarks' only direct use of the engine: seeding a stopped team in process, and looking up operations.

use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::{Value, json};
use teamplane_engine::rate::Rate;
use teamplane_engine::{Engine, Options, registry};
use teamplane_model::operation::Credentials;
use teamplane_model::{Api, EventType, Result};
use teamplane_runner::build_executors;
use teamplane_sandbox::Sandbox;

use crate::support::TestEnvironment;
use teamplane_client::Client;

const PROJECT: &str = "shop";
const MAX_EVENTS_PER_TRANSACTION: usize = 5000;

/// An engine that is open in this process. Seeding through it is faster than seeding over HTTP.
pub struct SeedEngine {
    engine: Engine,
}

/// Opens the team of `environment`, whose server must be stopped, runs `operation`, and closes the team.
pub fn with_engine<T>(environment: &TestEnvironment, operation: impl AsyncFnOnce(&SeedEngine) -> T) -> T {
    let team_directory = environment.get_team_directory();
    let options = Options {
        keys_directory: environment.home.join(".teamplane/keys").join(team_directory.file_name().unwrap()),
        rate: Rate { burst: 1e9, per_second: 1e9 },
        ..Options::from_directory(team_directory, build_executors(Sandbox::from_environment()))
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let seed_engine = SeedEngine { engine: Engine::open(options).await.unwrap() };
        let output = operation(&seed_engine).await;
        seed_engine.engine.close().await.unwrap();
        output
    })
}

impl SeedEngine {
    /// Calls `operation` with `token`, and panics if it fails.
    pub async fn call_as(&self, token: &str, operation: &str, input: Value) -> Value {
        self.call_with_credentials(&build_credentials(token), operation, input).await
    }

    pub async fn call_with_credentials(&self, credentials: &Credentials, operation: &str, input: Value) -> Value {
        let result =
            Engine::call_operation(&self.engine, registry::find_operation(operation).unwrap(), credentials, Ok(input))
                .await;
        result.unwrap_or_else(|error| panic!("{operation}: {error}")).parse().unwrap()
    }

    /// Appends events until the log has `event_count`. They are `write.authorized` events, which are the most
    /// common type in a busy team's log.
    pub async fn grow_log(&self, event_count: usize) {
        let data = Arc::new(json!({
            "mandateId": "mnd_mjx0000000000a1b2c3d",
            "taskId": "tsk_mjx0000000000a1b2c3d",
            "resource": "file:src/held/module/file.rs",
            "at": self.engine.clock.get_time(),
        }));
        while let missing_count @ 1.. = event_count.saturating_sub(self.engine.load_state().head.seq as usize) {
            let data = data.clone();
            let batch_size = missing_count.min(MAX_EVENTS_PER_TRANSACTION);
            self.engine
                .create_system_context(PROJECT)
                .run_transaction(move |tx| {
                    (0..batch_size).try_for_each(|_| tx.emit_event(EventType::WriteAuthorized, &*data))
                })
                .await
                .unwrap();
        }
    }
}

/// Returns credentials with `token` for the benchmark's project.
pub fn build_credentials(token: &str) -> Credentials {
    Credentials { project: Some(PROJECT.into()), ..Credentials::from_token(token) }
}

/// Calls `operation` over HTTP, and returns the response body.
pub fn call_operation(client: &Client, operation: &str, input: Value) -> Result<String> {
    Api::call(client, registry::find_operation(operation)?.spec, input).now_or_never().unwrap()
}
