//! The `playground` command.

use std::path::PathBuf;

use serde_json::Value;

use crate::support::{ServerProcess, TestEnvironment, collect_strings, expect_string, write_file};

struct Playground {
    server: ServerProcess,
    token: String,
    repository: PathBuf,
}

impl Playground {
    fn start_in(environment: &TestEnvironment, flags: &str) -> Self {
        let mut process = environment.build_cli(&format!("playground --json {flags}")).spawn_process();
        let stdout = serde_json::Deserializer::from_reader(process.stdout.as_mut().unwrap());
        let details: Value = stdout.into_iter().next().unwrap().unwrap();
        Self {
            server: ServerProcess { url: expect_string(&details["url"]), process },
            token: expect_string(&details["token"]),
            repository: expect_string(&details["repository"]).into(),
        }
    }

    /// Sends SIGINT, and asserts that the process exits successfully.
    fn interrupt_process(&mut self, environment: &TestEnvironment) {
        environment.build_command("kill", &format!("-INT {}", self.server.process.id())).expect_success();
        assert!(self.server.process.wait().unwrap().success());
    }
}

#[test]
fn playground_seeds_scenario_and_deletes_its_files_on_exit() {
    let environment = TestEnvironment::default();
    let mut playground = Playground::start_in(&environment, "");
    let fetch_json =
        |path: &str| playground.server.call_api(&playground.token, &format!("GET {path}"), Value::Null).body;

    let nodes = fetch_json("/v1/plan")["nodes"].clone();
    let count_nodes =
        |field, expected| collect_strings(&nodes, field).iter().filter(|actual| *actual == expected).count();
    assert_eq!(count_nodes("type", "module"), 5);
    assert_eq!(count_nodes("type", "task"), 20);
    assert_eq!(count_nodes("status", "doing"), 3);
    assert_eq!(collect_strings(&fetch_json("/v1/leases")["leases"], "key"), ["file:src/auth.ts", "dir:tests/auth"]);
    assert_eq!(
        collect_strings(&fetch_json("/v1/approvals?pending=true")["approvals"], "kind"),
        ["action", "plan_edit"]
    );
    assert_eq!(collect_strings(&fetch_json("/v1/memory/search")["results"], "topic").len(), 3);
    assert_eq!(fetch_json("/v1/events?types=decision.")["events"][0]["data"]["resource"], "file:src/auth.ts");
    assert_eq!(fetch_json("/v1/audit/verify")["ok"], true);
    assert_eq!(fetch_json("/v1/state")["demo"], true);

    playground.interrupt_process(&environment);
    assert!(!playground.repository.exists());
    assert!(!environment.home.join(".teamplane").exists());
}

#[test]
fn playground_imports_given_plan_and_keeps_files_with_keep_flag() {
    let environment = TestEnvironment::default();
    write_file(&environment.repo.join("todo.md"), "# Garden\n\n- [ ] Dig\n- [ ] Plant\n");
    let mut playground = Playground::start_in(&environment, "--plan todo.md --keep");
    playground.interrupt_process(&environment);

    let repository = playground.repository;
    let restarted_server = environment
        .build_cli("serve --port 0")
        .with_directory(&repository)
        .with_env("TEAMPLANE_HOME", repository.with_file_name("home"))
        .spawn_server();
    assert!(
        restarted_server.call_api(&playground.token, "GET /v1/plan", Value::Null).body.to_string().contains("Plant")
    );
    std::fs::remove_dir_all(repository.parent().unwrap()).unwrap();
    environment.build_cli("playground --plan missing.md").expect_error(1, "io_error");
}
