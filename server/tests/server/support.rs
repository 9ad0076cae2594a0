//! An isolated environment for each test: an empty home directory, a git repository, and the built binary.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_teamplane");

/// The usual `timeout` of `wait_until`. It is long so that a loaded machine does not fail a test.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub type HttpResponse = ureq::http::Response<ureq::Body>;

/// A simulated machine. Its files are deleted on drop.
pub struct TestEnvironment {
    pub home: PathBuf,
    /// A repository named `shop`, on branch `main`, with one commit.
    pub repo: PathBuf,
    /// The parent directory of `home` and `repo`.
    pub root: TempDir,
}

/// An environment with an initialized team and a running server.
pub struct TestServer {
    pub server: ServerProcess,
    pub environment: TestEnvironment,
    /// The token of the team's owner.
    pub token: String,
}

/// A command that has not been started.
pub struct TestCommand {
    command: Command,
}

/// The result of a finished command.
#[derive(Debug)]
pub struct CommandOutput {
    /// The exit code, or -1 if a signal terminated the process.
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A running server process, which is killed on drop.
pub struct ServerProcess {
    pub url: String,
    pub process: Child,
}

/// An HTTP response with a JSON body.
#[derive(Debug)]
pub struct ApiResponse {
    pub status: u16,
    pub body: Value,
}

impl Default for TestEnvironment {
    fn default() -> Self {
        let root = tempfile::tempdir().unwrap();
        let root_path = root.path().canonicalize().unwrap();
        let environment = Self { home: root_path.join("home"), repo: root_path.join("shop"), root };
        write_file(&environment.home.join(".gitconfig"), "[user]\nname = Tester\nemail = tester@example.com\n");
        write_file(&environment.repo.join("README.md"), "# Shop\n");
        environment.run_git("init -q -b main");
        environment.commit_all("Start");
        environment
    }
}

impl TestEnvironment {
    /// Builds a command that runs `program` in the repository with only `HOME` and `PATH` set.
    /// `arguments` is split by the shell's quoting rules.
    pub fn build_command(&self, program: &str, arguments: &str) -> TestCommand {
        let binary_directory = Path::new(BINARY).parent().unwrap();
        let mut command = Command::new(program);
        command.args(shlex::split(arguments).unwrap()).current_dir(&self.repo).stdin(Stdio::null());
        command.env_clear().env("HOME", &self.home).env("PATH", prepend_to_search_path(binary_directory));
        TestCommand { command }
    }

    /// Builds the command `teamplane ARGUMENTS`.
    pub fn build_cli(&self, arguments: &str) -> TestCommand {
        self.build_command(BINARY, arguments)
    }

    /// Runs `teamplane ARGUMENTS` and asserts that it succeeds.
    #[track_caller]
    pub fn run_cli(&self, arguments: &str) -> CommandOutput {
        self.build_cli(arguments).expect_success()
    }

    /// Runs `teamplane ARGUMENTS --json`, asserts that it succeeds, and parses its stdout.
    #[track_caller]
    pub fn run_cli_json(&self, arguments: &str) -> Value {
        self.build_cli(arguments).expect_json()
    }

    /// Runs `git ARGUMENTS` and asserts that it succeeds.
    #[track_caller]
    pub fn run_git(&self, arguments: &str) -> CommandOutput {
        self.build_command("git", arguments).expect_success()
    }

    /// Runs `script` in `directory`, asserts that it succeeds, and returns its stdout without trailing whitespace.
    #[track_caller]
    pub fn run_shell(&self, directory: &Path, script: &str) -> String {
        let output = self.build_command("sh", "-ec").with_argument(script).with_directory(directory).expect_success();
        output.stdout.trim_end().into()
    }

    #[track_caller]
    pub fn commit_all(&self, message: &str) {
        self.run_git("add -A");
        self.build_command("git", "commit -q -m").with_argument(message).expect_success();
    }

    /// Installs `script` as the executable `name`, and returns a `PATH` value that resolves `name` to it.
    pub fn install_stub(&self, name: &str, script: &str) -> String {
        let stub_directory = self.home.join("stubs");
        let executable = stub_directory.join(name);
        write_file(&executable, script);
        std::fs::set_permissions(&executable, PermissionsExt::from_mode(0o755)).unwrap();
        prepend_to_search_path(&stub_directory)
    }

    /// Initializes a team whose server listens on an ephemeral port, and returns the owner's token.
    pub fn init_team(&self) -> String {
        self.run_cli("init --name acme --owner alice --port 0").get_labeled_value("Token:")
    }

    pub fn start_server(&self) -> ServerProcess {
        self.build_cli("serve").spawn_server()
    }

    /// Creates a task that may write `scope`, and returns its id.
    pub fn create_task(&self, scope: &str) -> String {
        expect_string(&self.run_cli_json(&format!("task create --title Change --scope {scope}"))["id"])
    }

    /// Returns the team's data directory, which is under `home`.
    pub fn get_team_directory(&self) -> PathBuf {
        let config: Value = read_file(self.repo.join(".teamplane/config.json")).parse().unwrap();
        self.home.join(".teamplane/teams").join(expect_string(&config["team"]))
    }
}

impl Drop for TestEnvironment {
    fn drop(&mut self) {
        // Any command may have started a background server.
        let _ = self.build_cli("stop").command.output();
    }
}

impl Default for TestServer {
    fn default() -> Self {
        Self::from_environment(TestEnvironment::default())
    }
}

impl TestServer {
    pub fn from_environment(environment: TestEnvironment) -> Self {
        let token = environment.init_team();
        Self { server: environment.start_server(), environment, token }
    }

    /// Adds a principal, and returns its token.
    pub fn add_user(&self, name: &str, role: &str) -> String {
        self.run_cli(&format!("user add --name {name} --role {role}")).get_labeled_value("Token:")
    }

    /// Kills the server with SIGKILL and starts a new one.
    pub fn crash_and_restart(&mut self) {
        self.server.kill_process();
        self.server = self.environment.start_server();
    }
}

impl std::ops::Deref for TestServer {
    type Target = TestEnvironment;

    fn deref(&self) -> &TestEnvironment {
        &self.environment
    }
}

impl TestCommand {
    /// Appends `argument` without splitting it.
    pub fn with_argument(mut self, argument: &str) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn with_env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn with_token(self, token: &str) -> Self {
        self.with_env("TEAMPLANE_TOKEN", token)
    }

    pub fn with_directory(mut self, working_directory: impl AsRef<Path>) -> Self {
        self.command.current_dir(working_directory);
        self
    }

    pub fn with_piped_stdin(mut self) -> Self {
        self.command.stdin(Stdio::piped());
        self
    }

    /// Starts the command with stdout and stderr piped.
    pub fn spawn_process(mut self) -> Child {
        self.command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Runs the command to completion, whatever its exit code.
    pub fn capture_output(self) -> CommandOutput {
        CommandOutput::from_child(self.spawn_process())
    }

    pub fn run_with_input(self, input: &str) -> CommandOutput {
        let mut child = self.with_piped_stdin().spawn_process();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        CommandOutput::from_child(child)
    }

    #[track_caller]
    pub fn expect_exit_code(self, expected: i32) -> CommandOutput {
        let arguments = format!("{:?}", self.command.get_args());
        let output = self.capture_output();
        assert_eq!(output.exit_code, expected, "{arguments}\n{}{}", output.stdout, output.stderr);
        output
    }

    #[track_caller]
    pub fn expect_success(self) -> CommandOutput {
        self.expect_exit_code(0)
    }

    /// Runs the command with `--json`, asserts that it succeeds, and parses its stdout.
    #[track_caller]
    pub fn expect_json(self) -> Value {
        self.with_argument("--json").expect_success().stdout.parse().unwrap()
    }

    /// Runs the command, and asserts that it exits with `exit_code` and reports `error_code` on stderr.
    #[track_caller]
    pub fn expect_error(self, exit_code: i32, error_code: &str) -> CommandOutput {
        let output = self.expect_exit_code(exit_code);
        assert_contains(&output.stderr, &format!("error: {error_code}"));
        output
    }

    /// Starts the command as a server, and blocks until it prints its URL.
    pub fn spawn_server(mut self) -> ServerProcess {
        let mut process = self.command.env("TEAMPLANE_LOG", "error").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let url = lines.find_map(|line| line.strip_prefix("Listening on ").map(str::to_owned));
        ServerProcess { url: url.unwrap_or_else(|| panic!("the server exited before it printed its URL")), process }
    }
}

impl CommandOutput {
    /// Waits for `child` to exit, and collects its output.
    pub fn from_child(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        Self {
            exit_code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy_owned(output.stdout),
            stderr: String::from_utf8_lossy_owned(output.stderr),
        }
    }

    /// Returns the first whitespace-delimited value after `label`, such as `Token:`, in stdout.
    #[track_caller]
    pub fn get_labeled_value(&self, label: &str) -> String {
        let Some((_, remainder)) = self.stdout.split_once(label) else {
            panic!("label {label:?} not found in stdout: {}", self.stdout)
        };
        remainder.split_whitespace().next().unwrap().into()
    }

    /// Returns stdout followed by `[EOF]`, so that a snapshot also compares trailing whitespace.
    pub fn to_stdout_snapshot(&self) -> String {
        format!("{}[EOF]", self.stdout)
    }
}

impl ServerProcess {
    /// Sends SIGKILL and reaps the process.
    pub fn kill_process(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Sends one request. `request_line` is a method and a path, such as `POST /v1/leases`.
    pub fn send_request(&self, request_line: &str, headers: &[(&str, &str)], body: &str) -> HttpResponse {
        send_request(&self.url, request_line, headers, body).unwrap()
    }

    /// Sends a JSON request with `token` as the bearer token. A null `body` sends an empty body.
    pub fn call_api(&self, token: &str, request_line: &str, body: Value) -> ApiResponse {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let mut response = self.send_request(request_line, &[("authorization", &format!("Bearer {token}"))], &body);
        let response_text = response.body_mut().with_config().read_to_string().unwrap();
        ApiResponse { status: response.status().as_u16(), body: response_text.parse().unwrap() }
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.kill_process();
    }
}

/// Sends one request to `base_url` on a new connection. It follows no redirect and uses no proxy.
pub fn send_request(
    base_url: &str,
    request_line: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Result<HttpResponse, ureq::Error> {
    let (method, path) = request_line.split_once(' ').unwrap();
    let mut request = ureq::http::Request::builder().method(method).uri(format!("{base_url}{path}"));
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let config = ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
    config.build().new_agent().run(request.body(body).unwrap())
}

/// Polls `condition` with exponential backoff until it returns true.
/// Panics with `description` if `timeout` elapses first.
#[track_caller]
pub fn wait_until(timeout: Duration, description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + timeout;
    let mut interval = MIN_POLL_INTERVAL;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out after {timeout:?} waiting until {description}");
        std::thread::sleep(interval);
        interval = (interval * 2).min(MAX_POLL_INTERVAL);
    }
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, expected: &str) {
    let text = text.as_ref();
    assert!(text.contains(expected), "{text:?} does not contain {expected:?}");
}

#[track_caller]
pub fn expect_string(value: &Value) -> String {
    let Some(string) = value.as_str() else { panic!("expected a JSON string, found {value}") };
    string.into()
}

/// Returns the string `field` of each object in `array`.
pub fn collect_strings(array: &Value, field: &str) -> Vec<String> {
    array.as_array().unwrap().iter().map(|object| expect_string(&object[field])).collect()
}

#[track_caller]
pub fn read_file(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

/// Writes `content` to `path`, and creates missing parent directories.
pub fn write_file(path: &Path, content: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

fn prepend_to_search_path(directory: &Path) -> String {
    format!("{}:{}", directory.display(), std::env::var("PATH").unwrap())
}
