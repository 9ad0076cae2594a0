//! Every operation and tool, the common commands and the console's pages, on teams of four sizes.

use std::time::Duration;

use serde_json::{Value, json};
use teamplane_model::plan::truncate_chars;

use crate::engine::{build_credentials, call_operation};
use crate::fixtures::Fixtures;
use crate::load::read_resident_megabytes;
use crate::peers::measure_startup;
use crate::support::{ServerProcess, TestEnvironment, TestServer, expect_string};
use crate::team::{LargeTeam, generate_plan};
use crate::timing::{compute_percentile, measure_once, scale_size};
use teamplane_client::Client;

const MAX_RUN_COUNT: usize = 5;
/// A call is not repeated once its runs have taken this long in total.
const TIME_BUDGET_PER_CALL: Duration = Duration::from_millis(700);

/// One call to measure.
struct Row {
    /// `http`, `cli`, `mcp`, or any other value for a console page.
    interface: &'static str,
    caller: &'static str,
    call: String,
}

/// Returns the lines of `table` that are neither empty nor comments.
fn list_data_lines(table: &'static str) -> impl Iterator<Item = &'static str> {
    table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Returns a row for each operation in the engine's access table that `wide.txt` does not override, followed by the
/// rows of `wide.txt`.
fn load_rows() -> Vec<Row> {
    let mut explicit_rows = Vec::new();
    for line in list_data_lines(include_str!("wide.txt")) {
        let fields: Vec<_> = line.splitn(3, ' ').collect();
        explicit_rows.push(Row { interface: fields[0], caller: fields[1], call: fields[2].into() });
    }
    let mut rows = Vec::new();
    for line in list_data_lines(include_str!("../../engine/tests/engine/access.txt")) {
        let fields: Vec<_> = line.split_whitespace().collect();
        let operation = fields[0];
        let is_override = |row: &Row| row.interface == "http" && row.call.split(' ').next() == Some(operation);
        if explicit_rows.iter().any(is_override) {
            continue;
        }
        let is_owner_allowed = fields[1].starts_with('2');
        let is_worker_allowed = fields[5].starts_with('2');
        let caller = if is_worker_allowed && !is_owner_allowed { "worker" } else { "owner" };
        rows.push(Row { interface: "http", caller, call: format!("{operation} {}", fields[9..].join(" ")) });
    }
    rows.extend(explicit_rows);
    rows
}

/// A running team, with the owner signed in to both the API and the console.
struct BenchmarkTarget<'a> {
    environment: &'a TestEnvironment,
    server: &'a ServerProcess,
    owner_client: Client,
    cookie: String,
}

impl BenchmarkTarget<'_> {
    /// Executes `call`, and returns the response size in bytes, or the error.
    fn execute_call(&self, interface: &str, caller: &Client, call: &str) -> Result<usize, String> {
        let parse_call = || call.split_once(' ').map(|(name, input)| (name, input.parse::<Value>().unwrap())).unwrap();
        let fetch_response_size = |line: &str, headers: &[(&str, &str)], body: &str| {
            let mut response = self.server.send_request(line, headers, body);
            let body = response.body_mut().with_config().read_to_string().unwrap();
            if response.status() == 200 && !body.contains(r#""isError":true"#) { Ok(body.len()) } else { Err(body) }
        };
        match interface {
            "http" => {
                let (operation, input) = parse_call();
                call_operation(caller, operation, input).map(|body| body.len()).map_err(|error| error.code.to_string())
            }
            "cli" => {
                let output = self.environment.build_cli(call).capture_output();
                if output.exit_code == 0 { Ok(output.stdout.len()) } else { Err(output.stderr) }
            }
            "mcp" => {
                let (name, arguments) = parse_call();
                let params = json!({ "name": name, "arguments": arguments });
                let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
                let bearer = format!("Bearer {}", caller.credentials.token.as_ref().unwrap());
                fetch_response_size(
                    "POST /mcp",
                    &[("authorization", &bearer), ("x-teamplane-project", "shop")],
                    &message.to_string(),
                )
            }
            _ => {
                let separator = if call.contains('?') { '&' } else { '?' };
                fetch_response_size(&format!("GET {call}{separator}project=shop"), &[("cookie", &self.cookie)], "")
            }
        }
    }

    /// Measures `row`, and formats its table cell. The plan is modified before each run, as in an active team, so that
    /// no response comes from a cache.
    fn measure_row(&self, row: &Row) -> String {
        let mut durations = Vec::new();
        let mut result = Ok(0);
        while durations.len() < MAX_RUN_COUNT && durations.iter().sum::<Duration>() < TIME_BUDGET_PER_CALL {
            let mut fixtures = Fixtures::new(self.environment, &self.owner_client);
            fixtures.expand_template("$free");
            let caller = fixtures.build_client(row.caller);
            let call = fixtures.expand_template(&row.call);
            let duration;
            (duration, result) = measure_once(|| self.execute_call(row.interface, &caller, &call));
            durations.push(duration);
            fixtures.release_claims();
        }
        let milliseconds = compute_percentile(durations, 0.5).as_secs_f64() * 1000.0;
        match result {
            Ok(bytes) => format!("{milliseconds:.1} ms, {} KB", bytes.div_ceil(1000)),
            Err(error) => {
                format!("{milliseconds:.1} ms, failed: {}", truncate_chars(&error.replace('\n', " "), 200))
            }
        }
    }
}

/// Measures each row against one team, and returns the table cells.
fn measure_column(rows: &[Row], environment: &TestEnvironment, server: &ServerProcess, token: &str) -> Vec<String> {
    let owner_client = Client::new(&server.url, build_credentials(token)).unwrap();
    let code: Value = call_operation(&owner_client, "sign_in.code", json!({})).unwrap().parse().unwrap();
    let sign_in_response = server.send_request(&format!("GET /sign-in?code={}", expect_string(&code["code"])), &[], "");
    let cookie = sign_in_response.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().into();
    let target = BenchmarkTarget { environment, server, owner_client, cookie };
    rows.iter().map(|row| target.measure_row(row)).collect()
}

pub fn run_benchmark() {
    let rows = load_rows();
    let small_team = TestServer::default();
    let import = json!({ "content": generate_plan(0..20) });
    assert_eq!(small_team.server.call_api(&small_team.token, "POST /v1/plan/import", import).status, 200);
    let mut columns = vec![measure_column(&rows, &small_team, &small_team.server, &small_team.token)];
    drop(small_team);

    let team = LargeTeam::seed_database();
    let mut startup_cells = Vec::new();
    let mut measure_large_team = || {
        let startup_duration = measure_startup(&team);
        let server = team.start_server();
        startup_cells.push(format!("{startup_duration:.0?}, {:.0} MB", read_resident_megabytes(&server.process)));
        columns.push(measure_column(&rows, &team.environment, &server, &team.owner_token));
    };
    measure_large_team();
    team.grow_log(scale_size(10_000_000));
    measure_large_team();
    team.grow_team_tenfold();
    measure_large_team();

    println!(
        "\n| Call | 20 tasks | The large team | With ten times its log | Ten times all of it |\n|---|---|---|---|---|"
    );
    println!("| Start to first answer, and memory | | {} |", startup_cells.join(" | "));
    for (row_index, Row { interface, call, .. }) in rows.iter().enumerate() {
        let cells: Vec<&str> = columns.iter().map(|column| column[row_index].as_str()).collect();
        println!("| {interface} `{}` | {} |", truncate_chars(call, 60), cells.join(" | "));
    }
}
