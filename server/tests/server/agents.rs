//! A team with a plan and a connected host, and clients for that host's two interfaces: the guard hook and MCP.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout};

use serde_json::{Value, json};

use crate::support::{TestCommand, TestServer, assert_contains, write_file};

/// The result of the `check_*` methods when the guard does not deny the call.
pub const ALLOWED: &str = "allowed";

/// Starts a team with Claude Code connected and two tasks: `api` may write `src/api`, and `ui` may write `src/ui`
/// and `src/api/types.rs`.
pub fn start_team_with_plan() -> TestServer {
    let team = TestServer::default();
    write_file(&team.repo.join(".gitignore"), "build/\n*.log\n.claude/settings.local.json\n");
    write_file(&team.repo.join("src/api/types.rs"), "struct Order;\n");
    team.commit_all("Sources");
    let add_task = |id: &str, scope: &[&str]| {
        let node = json!({ "id": id, "parent": "m", "title": format!("Build the {id}"), "scope": scope });
        json!({ "op": "add_node", "node": node })
    };
    let add_module = json!({ "op": "add_node", "node": { "id": "m", "type": "module", "title": "Shop" } });
    let operations = [add_module, add_task("api", &["src/api"]), add_task("ui", &["src/ui", "src/api/types.rs"])];
    call_as_owner(&team, "POST /v1/plan/edit", json!({ "ops": operations }));
    team.run_cli("connect claude");
    team
}

/// Calls the API with the owner's token, asserts a success status, and returns the response body.
#[track_caller]
pub fn call_as_owner(team: &TestServer, request_line: &str, body: Value) -> Value {
    let response = team.server.call_api(&team.token, request_line, body);
    assert!(response.status < 300, "{request_line}: {response:?}");
    response.body
}

pub fn list_events(team: &TestServer, types: &str) -> Vec<Value> {
    call_as_owner(team, &format!("GET /v1/events?types={types}"), Value::Null)["events"].as_array().unwrap().clone()
}

/// Runs `guard` with `payload` on stdin, and returns its JSON response, or null if it printed nothing.
/// The guard must always exit with 0 and leave stderr empty.
#[track_caller]
pub fn run_hook(guard: TestCommand, payload: &Value) -> Value {
    let output = guard.run_with_input(&payload.to_string());
    assert_eq!(output.exit_code, 0);
    assert_eq!(output.stderr, "");
    if output.stdout.is_empty() { Value::Null } else { output.stdout.parse().unwrap() }
}

/// One Claude Code session, identified by its worker name.
pub struct AgentSession<'a> {
    team: &'a TestServer,
    worker_name: &'a str,
}

impl<'a> AgentSession<'a> {
    pub fn new(team: &'a TestServer, worker_name: &'a str) -> Self {
        Self { team, worker_name }
    }

    /// Builds `teamplane SUBCOMMAND --host claude` for this session's worker.
    pub fn build_host_cli(&self, subcommand: &str) -> TestCommand {
        self.team.build_cli(&format!("{subcommand} --host claude")).with_env("TEAMPLANE_WORKER", self.worker_name)
    }

    pub fn start_mcp(&self) -> McpClient {
        McpClient::start_process(self.build_host_cli("mcp"))
    }

    #[track_caller]
    pub fn claim_task(self, task: &str) -> Self {
        assert_eq!(self.start_mcp().call_expect_ok("plan_next", json!({ "task": task }))["issued"]["id"], task);
        self
    }

    /// Sends a `PreToolUse` event to the guard, and returns the response's `hookSpecificOutput`.
    #[track_caller]
    pub fn run_pre_tool_hook(&self, tool: &str, input: Value) -> Value {
        let payload =
            json!({ "hook_event_name": "PreToolUse", "cwd": self.team.repo, "tool_name": tool, "tool_input": input });
        run_hook(self.build_host_cli("guard"), &payload)["hookSpecificOutput"].take()
    }

    /// Returns the guard's reason for denying the call, or `ALLOWED`.
    #[track_caller]
    pub fn check_tool_call(&self, tool: &str, input: Value) -> String {
        let response = self.run_pre_tool_hook(tool, input);
        assert_ne!(response["permissionDecision"], "allow");
        response["permissionDecisionReason"].as_str().unwrap_or(ALLOWED).into()
    }

    #[track_caller]
    pub fn check_write(&self, path: &str) -> String {
        self.check_tool_call("Write", json!({ "file_path": self.team.repo.join(path), "content": "x\n" }))
    }

    #[track_caller]
    pub fn check_shell_command(&self, command: &str) -> String {
        self.check_tool_call("Bash", json!({ "command": command }))
    }
}

/// A client of a `teamplane mcp` process that has completed the handshake.
pub struct McpClient {
    process: Child,
    stdout: BufReader<ChildStdout>,
}

impl McpClient {
    pub fn start_process(command: TestCommand) -> Self {
        let mut process = command.with_piped_stdin().spawn_process();
        let mut mcp = Self { stdout: BufReader::new(process.stdout.take().unwrap()), process };
        let client_info = json!({ "name": "test", "version": "1" });
        let handshake = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client_info });
        assert_eq!(mcp.send_request("initialize", handshake)["result"]["protocolVersion"], "2025-06-18");
        mcp.send_message(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        mcp
    }

    fn send_message(&mut self, message: Value) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    pub fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.send_message(json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
        let mut response = String::new();
        self.stdout.read_line(&mut response).unwrap();
        response.parse().unwrap()
    }

    pub fn call_tool(&mut self, tool: &str, arguments: Value) -> Value {
        self.send_request("tools/call", json!({ "name": tool, "arguments": arguments }))["result"].take()
    }

    #[track_caller]
    pub fn call_expect_ok(&mut self, tool: &str, arguments: Value) -> Value {
        let mut result = self.call_tool(tool, arguments);
        assert_eq!(result["isError"], false, "{tool}: {result}");
        result["structuredContent"].take()
    }

    /// Asserts that the call fails with a `Next:` hint, and returns the error text.
    #[track_caller]
    pub fn call_expect_error(&mut self, tool: &str, arguments: Value) -> String {
        let result = self.call_tool(tool, arguments);
        assert_eq!(result["isError"], true, "{tool}: {result}");
        let text = result["content"][0]["text"].as_str().unwrap();
        assert_contains(text, "\nNext: ");
        text.into()
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}
