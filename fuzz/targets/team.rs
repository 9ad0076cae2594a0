//! The team that all iterations of a fuzz target share.

use std::sync::LazyLock;

use teamplane_engine::project::NewTeam;
use teamplane_engine::rate::Rate;
use teamplane_engine::{Engine, Options};
use teamplane_model::project::AddProject;
use teamplane_runner::build_executors;
use teamplane_sandbox::Sandbox;
use tokio::runtime::Runtime;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// The engine and its owner's token.
pub static TEAM: LazyLock<(Engine, String)> = LazyLock::new(|| {
    let rate = Rate { burst: f64::MAX, per_second: 0.0 };
    let directory = tempfile::tempdir().unwrap().keep();
    let options = Options { rate, ..Options::from_directory(directory, build_executors(Sandbox::from_environment())) };
    let project = AddProject { name: "fuzz".into(), ..AddProject::default() };
    let team = NewTeam { name: "fuzz".into(), owner: "owner".into(), project, demo: false };
    let (engine, created) = RUNTIME.block_on(Engine::create_team(options, team)).unwrap();
    (engine, created.token)
});
