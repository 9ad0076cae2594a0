//! Latency of CLI commands, from process start to exit.

use crate::support::{TestEnvironment, TestServer};
use crate::timing::{measure_median, report_result, scale_size};

/// `{n}` is replaced by the index of the run.
const COMMANDS: [&str; 5] = [
    "whoami",
    "lease acquire --key file:command/{n}.rs",
    "policy explain --action fs.read --resource file:a",
    "task create --title T{n}",
    "plan ready",
];

pub fn run_benchmark() {
    measure_commands(&TestServer::default(), "empty team");
}

pub fn measure_commands(environment: &TestEnvironment, team_label: &str) {
    let measurements = COMMANDS.map(|template| {
        let duration = measure_median(scale_size(100), |run_index| {
            environment.run_cli(&template.replace("{n}", &run_index.to_string()))
        });
        let subcommand = template.split(" --").next().unwrap();
        format!("`{subcommand}` {duration:.1?}")
    });
    report_result(&format!("Simple commands, {team_label}"), measurements.join(", "), "under 5 ms");
}
