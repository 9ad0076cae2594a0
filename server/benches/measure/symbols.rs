//! Latency of the guard process when it must find the definition that an edit changes.

use serde_json::json;

use crate::support::{TestEnvironment, TestServer, read_file, write_file};
use crate::timing::{measure_median, report_duration, scale_size};

/// Generates 2,000 lines of TypeScript that are unique to `file_index`.
fn generate_source(file_index: usize) -> String {
    let render_function = |index: usize| {
        format!(
            "/** Totals order {index}. */\n\
             export function total{file_index}_{index}(order: Order, rate = {index}): number {{\n  \
             const lines = order.lines.filter((line) => line.count > 0);\n  if (lines.length === 0) {{\n    \
             return 0;\n  }}\n  const sum = lines.reduce((sum, line) => sum + line.price * line.count, 0);\n  \
             return round(sum * rate, \"step {index}.\");\n}}\n\n"
        )
    };
    (0..200).map(render_function).collect()
}

pub fn run_benchmark() {
    let environment = TestEnvironment::default();
    let run_count = scale_size(100);
    for file_index in 0..run_count {
        write_file(&environment.repo.join(format!("src/{file_index}.ts")), &generate_source(file_index));
    }
    environment.commit_all("Sources");
    let team = TestServer::from_environment(environment);
    team.run_cli("connect claude");

    let edit_function = |file_index: usize, function_index: usize| {
        let path = team.repo.join(format!("src/{file_index}.ts"));
        let old_text = format!("step {function_index}.");
        let input = json!({ "file_path": path, "old_string": old_text, "new_string": "changed" });
        let payload = json!({ "cwd": team.repo, "session_id": "s", "tool_name": "Edit", "tool_input": input });
        assert_eq!(team.build_cli("guard --host claude").run_with_input(&payload.to_string()).stdout, "");
        write_file(&path, &read_file(&path).replace(&old_text, "changed"));
    };
    report_duration(
        "Guard: the first edit of a 2,000-line file",
        measure_median(run_count, |run_index| edit_function(run_index, 0)),
        "under 15 ms",
    );
    report_duration(
        "Guard: a later edit, of another function",
        measure_median(run_count, |run_index| edit_function(0, run_index + 1)),
        "under 15 ms",
    );
    assert_eq!(team.run_cli_json("lease list --live").as_array().unwrap().len(), 2 * run_count);
}
