//! Fixtures shared by all tests.
//!
//! Each test has its own team, stored in SQLite or, if `TEAMPLANE_TEST_POSTGRES` holds a URL, in a new PostgreSQL
//! schema. Tests use the engine's Rust API only through this module and [`internals`].

pub mod internals;

use std::fmt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};
use teamplane_engine::project::NewTeam;
use teamplane_engine::rate::Rate;
use teamplane_engine::{Engine, Options, registry};
use teamplane_model::operation::Credentials;
use teamplane_model::project::AddProject;
use teamplane_model::{Error, Operation};
use teamplane_runner::build_executors;
use teamplane_sandbox::Sandbox;
use tempfile::TempDir;

/// The name of every team's first project.
pub const PROJECT: &str = "shop";

const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// An engine with one team, one project and one owner.
pub struct Team {
    engine: Engine,
    /// Alice, who owns the team and its project.
    pub owner: Actor,
    _directory: TempDir,
}

/// A principal, with the credentials that it presents on every call.
#[derive(Clone)]
pub struct Actor {
    pub id: String,
    engine: Engine,
    credentials: Credentials,
}

/// A mandate that was issued or derived.
pub struct IssuedMandate {
    pub id: String,
    pub task_id: String,
    pub signed_token: String,
    /// The mandate's subject, presenting `signed_token`.
    pub holder: Actor,
}

/// An engine error as a client receives it. It displays as its status and code, such as `403 forbidden`.
#[derive(Debug)]
pub struct CallError {
    pub status: u16,
    pub code: String,
    pub message: String,
    pub details: Value,
}

pub type CallResult<T = Value> = Result<T, CallError>;

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self {
            status: error.kind.to_http_status(),
            code: error.code.to_string(),
            message: error.message,
            details: *error.details,
        }
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.status, self.code)
    }
}

impl Team {
    /// Creates a team whose project has no repository.
    pub async fn new() -> Self {
        Self::with_options(None, |_| {}).await
    }

    pub async fn with_repository(repository: &Path) -> Self {
        Self::with_options(Some(repository), |_| {}).await
    }

    /// Creates a team whose checks on `repository` run without a sandbox.
    pub async fn with_unconfined_checks(repository: &Path) -> Self {
        Self::with_options(Some(repository), |options| options.executors = build_executors(Sandbox::new_unconfined()))
            .await
    }

    /// Creates a team on `repository` that may add only repositories located under it.
    pub async fn with_repository_root(repository: &Path) -> Self {
        Self::with_options(Some(repository), |options| options.repo_roots = vec![repository.into()]).await
    }

    /// Creates a team in which each principal may make `burst` calls, with no refill.
    pub async fn with_rate_limit(burst: u32) -> Self {
        Self::with_options(None, |options| options.rate = Rate { burst: burst.into(), per_second: 0.0 }).await
    }

    async fn with_options(repository: Option<&Path>, configure: impl FnOnce(&mut Options)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut options =
            Options::from_directory(directory.path().join("state"), build_executors(Sandbox::from_environment()));
        if let Ok(url) = std::env::var("TEAMPLANE_TEST_POSTGRES") {
            options.database = internals::create_postgres_schema(&url).await;
        }
        configure(&mut options);

        let repo_path = repository.map(|path| path.display().to_string());
        let project = AddProject { name: PROJECT.into(), repo_path, ..AddProject::default() };
        let new_team = NewTeam { name: "acme".into(), owner: "alice".into(), project, demo: false };
        let (engine, created) = Engine::create_team(options, new_team).await.unwrap();
        let credentials = Credentials::from_token(created.token);
        let owner = Actor { id: created.owner.id.to_string(), engine: engine.clone(), credentials };
        Self { engine, owner, _directory: directory }
    }

    /// Adds a user with `role`. The role `agent` adds an agent that belongs to no user.
    pub async fn add_member(&self, name: &str, role: &str) -> Actor {
        let kind = if role == "agent" { "agent" } else { "user" };
        let input = json!({ "display": name, "kind": kind, "roles": [role] });
        self.owner.with_created_principal(&self.owner.call_expect_ok("principal.create", input).await)
    }

    /// Advances the engine's clock. Call [`Self::run_sweep`] to run the periodic work that becomes due.
    pub fn advance_clock(&self, seconds: u64) {
        self.engine.clock.advance_to(self.engine.clock.get_time().add_seconds(seconds));
    }

    /// Runs the engine's periodic maintenance once.
    pub async fn run_sweep(&self) {
        self.engine.run_sweep().await.unwrap();
    }

    pub async fn close_engine(&self) {
        self.engine.close().await.unwrap();
    }

    /// Closes and reopens the engine. Actors other than `owner` must then call [`Actor::reconnect_to`].
    pub async fn restart_engine(&mut self) {
        self.close_engine().await;
        self.open_engine(self.engine.options.clone()).await;
    }

    /// Closes the engine and opens one on the same database, as a second server with its own `state_directory`.
    pub async fn fail_over_engine(&mut self, state_directory: &Path) {
        self.close_engine().await;
        self.open_engine(Options { state_directory: state_directory.into(), ..self.engine.options.clone() }).await;
        // The engine only writes this URL into task contexts. Setting it marks the engine as a running server.
        self.engine.url.set("http://127.0.0.1:1".into()).unwrap();
    }

    async fn open_engine(&mut self, options: Options) {
        self.engine = Engine::open(options).await.unwrap();
        self.owner = self.owner.reconnect_to(self);
    }

    /// Tries to reopen the closed engine, and returns the error. Panics if the engine opens.
    pub async fn reopen_expect_error(&self) -> CallError {
        Engine::open(self.engine.options.clone()).await.err().unwrap().into()
    }

    /// Lists the project's events that match the filter `types`, as the owner sees them.
    pub async fn list_events(&self, types: &str) -> Vec<Value> {
        as_array(&self.owner.call_expect_ok("event.list", json!({ "types": types })).await["events"]).to_vec()
    }

    /// Creates a task and returns its id.
    pub async fn create_task(&self, title: &str) -> String {
        get_string(&self.owner.call_expect_ok("task.create", json!({ "title": title })).await["id"])
    }

    /// Issues a mandate from the owner to `subject` for a new task. It covers `src` unless `terms` sets `paths`.
    pub async fn issue_mandate(&self, subject: &Actor, terms: Value) -> IssuedMandate {
        let task_id = self.create_task("Some work").await;
        let defaults = json!({ "subject": subject.id, "task": task_id, "paths": ["src"] });
        let reply = self.owner.call_expect_ok("mandate.issue", merge_json(defaults, terms)).await;
        IssuedMandate::from_reply(subject, &reply)
    }

    /// Appends the array `rules` to the current policy.
    pub async fn add_rules(&self, rules: Value) {
        let mut policy = self.owner.call_expect_ok("policy.show", json!({})).await;
        policy["rules"].as_array_mut().unwrap().extend_from_slice(as_array(&rules));
        self.owner.call_expect_ok("policy.put", policy).await;
    }
}

impl Actor {
    /// Calls the operation named `operation`, with JSON input and output.
    pub async fn call_operation(&self, operation: &str, input: Value) -> CallResult {
        let reply = self
            .engine
            .call_operation(registry::find_operation(operation).unwrap(), &self.credentials, Ok(input))
            .await?;
        Ok(serde_json::from_str(&reply).unwrap())
    }

    /// Calls `operation` and returns its output. Panics if the call fails.
    pub async fn call_expect_ok(&self, operation: &str, input: Value) -> Value {
        self.call_operation(operation, input).await.unwrap_or_else(|error| panic!("{operation} failed: {error:?}"))
    }

    /// Calls `operation` and returns its error's status and code, such as `403 forbidden`. Panics if the call succeeds.
    pub async fn call_expect_error(&self, operation: &str, input: Value) -> String {
        match self.call_operation(operation, input).await {
            Ok(reply) => panic!("expected {operation} to fail, but it returned {reply}"),
            Err(error) => error.to_string(),
        }
    }

    /// Calls an operation through the typed client. Panics if the call fails.
    pub async fn run_operation<O: Operation>(&self, input: O) -> O::Output {
        self.engine.create_client(self.credentials.clone()).run(input).await.unwrap()
    }

    /// Calls `authorize`, not as a dry run, and returns `allow`, `deny` or `ask`.
    pub async fn get_decision(&self, action: &str, resource: &str) -> String {
        let input = json!({ "action": action, "resource": resource });
        get_string(&self.call_expect_ok("authorize", input).await["decision"])
    }

    /// Creates an agent that belongs to this user.
    pub async fn create_agent(&self, name: &str) -> Self {
        self.with_created_principal(&self.call_expect_ok("agent.create", json!({ "display": name })).await)
    }

    pub fn get_token(&self) -> String {
        self.credentials.token.clone().unwrap()
    }

    /// Returns an actor for the principal and the token in `reply`.
    fn with_created_principal(&self, reply: &Value) -> Self {
        Self { id: get_string(&reply["principal"]["id"]), ..self.with_token(&get_string(&reply["token"])) }
    }

    /// Returns a copy that presents only `token`, with no mandate, project or worker.
    pub fn with_token(&self, token: &str) -> Self {
        Self { credentials: Credentials::from_token(token), ..self.clone() }
    }

    pub fn with_mandate(&self, signed_token: &str) -> Self {
        self.with_credentials(|credentials| credentials.mandate = Some(signed_token.into()))
    }

    pub fn with_project(&self, project: &str) -> Self {
        self.with_credentials(|credentials| credentials.project = Some(project.into()))
    }

    pub fn with_worker(&self, worker: &str) -> Self {
        self.with_credentials(|credentials| credentials.worker = Some(worker.into()))
    }

    fn with_credentials(&self, update: impl FnOnce(&mut Credentials)) -> Self {
        let mut actor = self.clone();
        update(&mut actor.credentials);
        actor
    }

    /// Returns a copy that calls the current engine of `team`, for use after a restart.
    pub fn reconnect_to(&self, team: &Team) -> Self {
        Self { engine: team.engine.clone(), ..self.clone() }
    }
}

impl IssuedMandate {
    /// Reads the `reply` of `mandate.issue` or `mandate.derive`.
    pub fn from_reply(subject: &Actor, reply: &Value) -> Self {
        let signed_token = get_string(&reply["token"]);
        Self {
            id: get_string(&reply["mandate"]["id"]),
            task_id: get_string(&reply["mandate"]["claims"]["task"]),
            holder: subject.with_mandate(&signed_token),
            signed_token,
        }
    }
}

/// Polls `condition` until it returns true. Panics with `description` after `WAIT_TIMEOUT`.
pub async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    let result = tokio::time::timeout(WAIT_TIMEOUT, polling).await;
    assert!(result.is_ok(), "timed out after {WAIT_TIMEOUT:?} waiting until {description}");
}

/// Returns the string in `value`. Panics if `value` has another type.
#[track_caller]
pub fn get_string(value: &Value) -> String {
    let Some(string) = value.as_str() else { panic!("expected a JSON string, got {value}") };
    string.into()
}

/// Returns the elements of `value`. Panics if `value` is not an array.
#[track_caller]
pub fn as_array(value: &Value) -> &[Value] {
    let Some(elements) = value.as_array() else { panic!("expected a JSON array, got {value}") };
    elements
}

/// Returns the object `base` with the members of the object `overrides` added or replaced.
pub fn merge_json(mut base: Value, overrides: Value) -> Value {
    base.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    base
}

/// Builds a policy rule for one principal pattern, one action and one resource.
pub fn build_rule(effect: &str, principal: &str, action: &str, resource: &str) -> Value {
    let id = format!("{effect} {principal} {action} {resource}");
    json!({ "id": id, "effect": effect, "principals": [principal], "actions": [action], "resources": [resource] })
}

/// Builds the authorization request for a force push to `branch`.
pub fn build_force_push(branch: &str) -> Value {
    json!({ "action": "git.push", "resource": format!("branch:{branch}"), "fields": { "request": { "force": true } } })
}

/// Runs `script` with `sh -e` in `directory`, and returns its standard output. Panics if the script fails.
#[track_caller]
pub fn run_shell(directory: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(directory).env("GIT_CONFIG_GLOBAL", "/dev/null");
    for role in ["AUTHOR", "COMMITTER"] {
        shell.env(format!("GIT_{role}_NAME"), "Tester").env(format!("GIT_{role}_EMAIL"), "tester@example.com");
    }
    let output = shell.output().unwrap();
    assert!(output.status.success(), "script `{script}` failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

/// Creates a git repository with one empty commit on `main`.
pub fn create_repository() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    run_shell(directory.path(), "git init -q -b main; git commit -q --allow-empty -m Start");
    directory
}

/// Creates a property test runner with a fixed seed.
pub fn create_seeded_runner(case_count: u32) -> TestRunner {
    let config = Config { cases: case_count, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}
