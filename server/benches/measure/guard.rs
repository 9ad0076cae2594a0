//! Latency of the guard process from start to exit, invoked as a host's hook invokes it.

use serde_json::{Value, json};

use crate::support::{TestServer, write_file};
use crate::timing::{measure_median, report_duration, scale_size};

pub fn run_benchmark() {
    let team = TestServer::default();
    let ignore_patterns: String = (0..150).map(|line| format!("*.ext{line}\ndirectory{line}/\n")).collect();
    write_file(&team.repo.join(".gitignore"), &ignore_patterns);
    write_file(&team.repo.join("src/notes.txt"), &(0..300).map(|line| format!("line {line}.\n")).collect::<String>());
    team.run_cli("connect claude");

    let measure_tool_call = |label: &str, tool: &str, build_input: &dyn Fn(usize) -> Value| {
        let duration = measure_median(scale_size(300), |run_index| {
            let payload =
                json!({ "cwd": team.repo, "session_id": "s", "tool_name": tool, "tool_input": build_input(run_index) });
            assert_eq!(team.build_cli("guard --host claude").run_with_input(&payload.to_string()).stdout, "");
        });
        report_duration(&format!("Guard: {label}"), duration, "under 5 ms");
    };
    measure_tool_call(
        "a write that takes a lease",
        "Write",
        &|run_index| json!({ "file_path": format!("src/{run_index}.txt"), "content": "x\n" }),
    );
    measure_tool_call(
        "an edit of 300 lines, lease held",
        "Edit",
        &|_| json!({ "file_path": "src/notes.txt", "old_string": "line 7.", "new_string": "x" }),
    );
    measure_tool_call("a read", "Read", &|_| json!({ "file_path": "src/notes.txt" }));
    measure_tool_call(
        "a shell command that writes nothing",
        "Bash",
        &|_| json!({ "command": "cargo test 2>&1 | tail -n 20" }),
    );
    measure_tool_call(
        "a write to an ignored file, which asks git",
        "Write",
        &|_| json!({ "file_path": "directory1/a", "content": "" }),
    );
}
