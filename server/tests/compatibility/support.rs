//! Runs the binary under test in a temporary home directory and git repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

const WAIT_TIMEOUT: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct TestEnvironment {
    pub home: PathBuf,
    /// A repository named `shop`, with one commit on `main`.
    pub repository: PathBuf,
    pub root: PathBuf,
    _directory: TempDir,
}

/// A child process whose output goes to temporary files. It is killed on drop.
pub struct Process {
    child: Child,
    stdout_file: NamedTempFile,
    stderr_file: NamedTempFile,
}

pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub struct TestServer {
    pub url: String,
    _process: Process,
}

impl TestEnvironment {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let environment = Self { home: root.join("home"), repository: root.join("shop"), root, _directory: directory };
        write_file(&environment.home.join(".gitconfig"), "[user]\nname = Tester\nemail = tester@example.com\n");
        fs::create_dir(&environment.repository).unwrap();
        environment.run_git(&environment.repository, "init --quiet --initial-branch main");
        environment.commit_file(&environment.repository, "README.md", "# Shop\n");
        environment
    }

    /// Builds a command that runs in the repository with a cleared environment. `arguments` is split as in a shell.
    pub fn build_program_command(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let binary = get_binary_path();
        let search_path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program.as_ref());
        command.args(shlex::split(arguments).unwrap()).current_dir(&self.repository).stdin(Stdio::null());
        command.env_clear().env("HOME", &self.home).env("TMPDIR", &self.root).env("PATH", search_path);
        command
    }

    /// Builds `teamplane ARGUMENTS`.
    pub fn build_command(&self, arguments: &str) -> Command {
        self.build_program_command(get_binary_path(), arguments)
    }

    /// Runs `teamplane --json ARGUMENTS`, which must succeed, and returns its output.
    #[track_caller]
    pub fn run_json(&self, arguments: &str) -> Value {
        self.run_json_with_token("", arguments)
    }

    /// Like `run_json`, with `token` as the credential. An empty `token` selects the stored one.
    #[track_caller]
    pub fn run_json_with_token(&self, token: &str, arguments: &str) -> Value {
        let mut command = self.build_command(arguments);
        command.arg("--json").env("TEAMPLANE_TOKEN", token);
        run_expect_success(&mut command).parse().unwrap()
    }

    #[track_caller]
    pub fn run_git(&self, checkout: &Path, arguments: &str) -> String {
        run_expect_success(self.build_program_command("git", arguments).current_dir(checkout))
    }

    pub fn commit_file(&self, checkout: &Path, relative_path: &str, content: &str) {
        write_file(&checkout.join(relative_path), content);
        self.run_git(checkout, &format!("add {relative_path}"));
        self.run_git(checkout, &format!("commit --quiet --message 'Write {relative_path}'"));
    }

    /// Creates a team and starts its server. Returns the server and the owner's token.
    pub fn start_team(&self) -> (TestServer, String) {
        let team = self.run_json("init --name acme --owner alice --port 0");
        (TestServer::start(&mut self.build_command("serve --json")), get_string(&team["token"]))
    }
}

/// Any command may have started a background server.
impl Drop for TestEnvironment {
    fn drop(&mut self) {
        let _ = self.build_command("stop").output();
    }
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let stdout_file = NamedTempFile::new().unwrap();
        let stderr_file = NamedTempFile::new().unwrap();
        command.stdout(stdout_file.reopen().unwrap()).stderr(stderr_file.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout_file, stderr_file }
    }

    pub fn wait_for_exit(mut self) -> CommandOutput {
        let status = wait_until("the process to exit", || self.child.try_wait().unwrap());
        CommandOutput {
            exit_code: status.code().unwrap_or(-1),
            stdout: read_file(self.stdout_file.path()),
            stderr: read_file(self.stderr_file.path()),
        }
    }

    /// Returns the first JSON value that a long-running process prints.
    pub fn wait_for_json(&mut self) -> Value {
        wait_until("JSON on standard output", || {
            let exit_status = self.child.try_wait().unwrap();
            assert_eq!(exit_status, None, "the process exited: {}", read_file(self.stderr_file.path()));
            let stdout = fs::read(self.stdout_file.path()).unwrap();
            serde_json::Deserializer::from_slice(&stdout).into_iter().next()?.ok()
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl TestServer {
    /// Spawns `command`, which must be `serve --json`, and waits until it listens.
    pub fn start(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        Self { url: get_string(&process.wait_for_json()["url"]), _process: process }
    }

    pub fn send_request(
        &self,
        method: &str,
        path: &str,
        token: Option<&str>,
        body: &str,
    ) -> ureq::http::Response<ureq::Body> {
        let mut request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(WAIT_TIMEOUT));
        config.build().new_agent().run(request.body(body).unwrap()).unwrap()
    }

    pub fn fetch_text(&self, path: &str) -> String {
        self.send_request("GET", path, None, "").body_mut().read_to_string().unwrap()
    }
}

pub fn get_binary_path() -> PathBuf {
    let path = std::env::var_os("TEAMPLANE_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_teamplane").into());
    std::path::absolute(path).unwrap()
}

/// Runs `command`, which must exit with 0, and returns its standard output.
#[track_caller]
pub fn run_expect_success(command: &mut Command) -> String {
    let output = Process::spawn(command).wait_for_exit();
    assert_eq!(output.exit_code, 0, "{:?}\n{}{}", command.get_args(), output.stdout, output.stderr);
    output.stdout
}

/// Calls `poll` until it returns `Some`. Panics after `WAIT_TIMEOUT`.
fn wait_until<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out after {WAIT_TIMEOUT:?} waiting for {description}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

#[track_caller]
pub fn get_string(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("expected a string, found {value}")).into()
}

pub fn read_file(path: &Path) -> String {
    String::from_utf8_lossy_owned(fs::read(path).unwrap())
}

/// Writes a file, creating its parent directories.
pub fn write_file(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}
