//! The large team's server, compared with OPA, etcd, Backlog.md and an empty handler.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::load::{Load, Peer, read_resident_megabytes, start_empty_handler};
use crate::postgres::Postgres;
use crate::support::{ServerProcess, TestServer, assert_contains, write_file};
use crate::team::{LargeTeam, generate_plan};
use crate::timing::{compute_percentile, measure_median, measure_once, report_duration, report_result, scale_size};
use crate::{commands, streams};

const OPA_POLICY: &str = r#"package teamplane
default allow := false
allow if {
    input.role == "agent"
    input.action == "fs.read"
    startswith(input.resource, "file:src/")
}
"#;

fn build_agent_load(team: &LargeTeam, server: &ServerProcess, path: &str, body: Value) -> Load {
    let headers = vec![
        format!("Authorization: Bearer {}", team.agent_token),
        format!("X-Teamplane-Mandate: {}", team.agent_mandate),
    ];
    Load { url: format!("{}{path}", server.url), headers, body: body.to_string() }
}

/// Builds a load of authorization requests, and asserts that they are allowed: the benchmark must not measure denials.
pub fn build_decision_load(team: &LargeTeam, server: &ServerProcess, action: &str) -> Load {
    let load =
        build_agent_load(team, server, "/v1/authorize", json!({ "action": action, "resource": "file:src/held/a.rs" }));
    let headers: Vec<(&str, &str)> = load.headers.iter().filter_map(|header| header.split_once(": ")).collect();
    let mut response = server.send_request("POST /v1/authorize", &headers, &load.body);
    assert_contains(response.body_mut().read_to_string().unwrap(), "\"allow\"");
    load
}

fn build_acquisition_load(team: &LargeTeam, server: &ServerProcess) -> Load {
    build_agent_load(team, server, "/v1/leases", json!({ "key": "file:src/new/{n}.rs", "ttlSeconds": 30 }))
}

fn format_comparison(teamplane_rate: f64, peer_rate: f64, peer: &str) -> String {
    format!("{teamplane_rate:.0}/s; {peer} {peer_rate:.0}/s ({:.2}×)", teamplane_rate / peer_rate)
}

pub fn run_benchmark() {
    let empty_team = TestServer::default();
    report_result(
        "Memory, idle and empty",
        format!("{:.0} MB", read_resident_megabytes(&empty_team.server.process)),
        "under 30 MB",
    );
    let team = LargeTeam::seed_database();
    report_duration("Start to first answer", measure_startup(&team), "under 300 ms");
    let (verify_duration, _) = measure_once(|| team.environment.run_cli("audit verify"));
    report_result(
        "`audit verify`",
        format!("{:.0} events/s", scale_size(1_000_000) as f64 / verify_duration.as_secs_f64()),
        "300,000 events/s",
    );

    let server = team.start_server();
    measure_reads(&team, &server);
    commands::measure_commands(&team.environment, "large team");
    report_result("Memory, large team", format!("{:.0} MB", read_resident_megabytes(&server.process)), "under 200 MB");
    streams::measure_fan_out(&team, &server);
    measure_writes(&team, &server);
    measure_next_task();
}

pub fn measure_startup(team: &LargeTeam) -> Duration {
    let start_and_call = || {
        let server = team.start_server();
        assert_eq!(server.call_api(&team.owner_token, "GET /v1/me", Value::Null).status, 200);
        server
    };
    compute_percentile((0..5).map(|_| measure_once(start_and_call).0).collect(), 0.5)
}

fn measure_reads(team: &LargeTeam, server: &ServerProcess) {
    let opa = Peer::start_server(
        "opa run --server --addr {address} --log-level error --skip-version-check policy.rego",
        &[("policy.rego", OPA_POLICY)],
    );
    let opa_input = r#"{"input":{"role":"agent","action":"fs.read","resource":"file:src/held/a.rs"}}"#;
    let teamplane_load = build_decision_load(team, server, "fs.read");
    let opa_load = opa.build_load("/v1/data/teamplane/allow", opa_input);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let empty_load = Load { url: start_empty_handler(&runtime), ..build_decision_load(team, server, "fs.read") };

    let empty_rate = empty_load.measure_median_run(32).per_second;
    let teamplane_rate = teamplane_load.measure_median_run(32).per_second;
    let opa_rate = opa_load.measure_median_run(32).per_second;
    let measurement = format!(
        "{}; {:.0}% of an empty handler",
        format_comparison(teamplane_rate, opa_rate, "OPA"),
        teamplane_rate / empty_rate * 100.0
    );
    report_result(
        "`/v1/authorize` for a read, 32 connections",
        measurement,
        "4× OPA, or 75% of an empty handler if lower",
    );

    let teamplane_latency = teamplane_load.measure_median_run(1).median;
    let opa_latency = opa_load.measure_median_run(1).median;
    let empty_latency = empty_load.measure_median_run(1).median;
    let measurement = format!("{teamplane_latency:.0?}; OPA {opa_latency:.0?}; an empty handler {empty_latency:.0?}");
    report_result("The same, one connection, median", measurement, "half of OPA's");
}

fn measure_writes(team: &LargeTeam, server: &ServerProcess) {
    let command = "etcd --data-dir data --listen-client-urls http://{address} \
                   --advertise-client-urls http://{address} --listen-peer-urls http://{other}";
    // Twelve digits are valid base64, which is how the gateway takes a key.
    let create_transaction = r#"{"compare":[{"key":"{n}","target":"CREATE","createRevision":"0"}],"success":[{"requestPut":{"key":"{n}","value":"aGVsZA=="}}]}"#;
    let etcd = Peer::start_server(command, &[]);
    let etcd_rate = etcd.build_load("/v3/kv/txn", create_transaction).measure_median_run(32).per_second;
    drop(etcd);
    let write_decision_rate = build_decision_load(team, server, "fs.write").measure_median_run(32).per_second;
    report_result(
        "Counted `fs.write` decisions, 32 connections",
        format_comparison(write_decision_rate, etcd_rate, "etcd"),
        "3× etcd",
    );
    report_result(
        "Durable lease acquisitions, 32 connections",
        format_comparison(build_acquisition_load(team, server).measure_median_run(32).per_second, etcd_rate, "etcd"),
        "3× etcd",
    );
}

/// Writes the tasks of the plan file `board` to `repository` in the format of Backlog.md.
fn write_backlog_project(repository: &Path, board: &str) {
    write_file(
        &repository.join("backlog/config.yml"),
        "project_name: Large\ndefault_status: To Do\nstatuses: [To Do, In Progress, Done]\n\
         check_active_branches: false\nremote_operations: false\n",
    );
    let to_backlog_id = |id: &Value| id.as_str().unwrap().trim_start_matches('t').parse::<usize>().unwrap() + 1;
    let board: Value = board.parse().unwrap();
    for node in board["nodes"].as_array().unwrap().iter().filter(|node| node["type"] == "task") {
        let id = to_backlog_id(&node["id"]);
        let dependencies: Vec<_> =
            node["deps"].as_array().unwrap().iter().map(|id| format!("TASK-{}", to_backlog_id(id))).collect();
        let page = format!(
            "---\nid: TASK-{id}\ntitle: Task {id}\nstatus: To Do\nassignee: []\ncreated_date: '2027-01-01'\n\
             labels: []\ndependencies: [{}]\n---\n",
            dependencies.join(", ")
        );
        write_file(&repository.join(format!("backlog/tasks/task-{id} - Task-{id}.md")), &page);
    }
}

fn measure_next_task() {
    let team = TestServer::default();
    let task_count = scale_size(2000);
    let board = generate_plan(0..task_count);
    write_file(&team.repo.join("../plan.board.json"), &board);
    team.run_cli("plan import ../plan.board.json");
    let teamplane_duration = measure_median(task_count.min(150) / 10, |worker_index| {
        team.run_cli(&format!("plan next --worker w{worker_index}"))
    });

    write_backlog_project(&team.repo, &board);
    let backlog_duration = measure_median(3, |_| {
        assert!(team.build_command("backlog", "task list --ready --plain").expect_success().stdout.contains("TASK-1 "))
    });
    report_result(
        "`plan next`, whole command, 2,000 tasks",
        format!(
            "{teamplane_duration:.1?}; Backlog.md {backlog_duration:.2?} ({:.0}×)",
            backlog_duration.div_duration_f64(teamplane_duration)
        ),
        "100× faster",
    );
}

/// Measures the same loads spread over three servers that share one PostgreSQL database.
pub fn run_cluster_benchmark() {
    let team = LargeTeam::seed_database();
    let postgres = Postgres::default();
    team.environment.run_cli("backup ../large");
    team.environment.run_cli(&format!("restore ../large --database {}", postgres.url));
    let servers = [team.start_server(), team.start_server(), team.start_server()];
    let measure_total_rate = |build_load: &(dyn Fn(&ServerProcess) -> Load + Sync)| {
        let rates = std::thread::scope(|scope| {
            servers
                .each_ref()
                .map(|server| scope.spawn(move || build_load(server).measure_median_run(11).per_second))
                .map(|thread| thread.join().unwrap())
        });
        format!("{:.0}/s", rates.iter().sum::<f64>())
    };
    report_result(
        "Three servers on PostgreSQL: reads, 33 connections",
        measure_total_rate(&|server| build_decision_load(&team, server, "fs.read")),
        "reported",
    );
    report_result(
        "The same: counted writes",
        measure_total_rate(&|server| build_decision_load(&team, server, "fs.write")),
        "reported",
    );
    report_result(
        "The same: lease acquisitions",
        measure_total_rate(&|server| build_acquisition_load(&team, server)),
        "reported",
    );
}
