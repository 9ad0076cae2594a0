//! Importing any text succeeds or fails with a client error, never with a server error.
#![no_main]

mod team;

use teamplane_model::operation::Credentials;
use teamplane_model::plan::ImportPlan;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (engine, token) = &*team::TEAM;
    let import = ImportPlan { content: text.into(), dry_run: true, ..ImportPlan::default() };
    if let Err(error) = team::RUNTIME.block_on(engine.create_client(Credentials::from_token(token)).run(import)) {
        assert!(!error.kind.is_server_error(), "{error}");
    }
});
