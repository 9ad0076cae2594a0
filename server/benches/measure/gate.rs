//! The gate's overhead per submission, and the duration of `demo`.
//!
//! `TEAMPLANE_BENCH_FILES` names a directory of real sources to commit and land on. Without it, files are generated.

use std::path::PathBuf;

use crate::support::{TestEnvironment, TestServer, expect_string, write_file};
use crate::timing::{compute_percentile, measure_median, measure_once, report_duration, scale_size};

pub fn run_benchmark() {
    let environment = TestEnvironment::default();
    if let Ok(source_directory) = std::env::var("TEAMPLANE_BENCH_FILES") {
        environment.build_command("cp", &format!("-R '{source_directory}' sources")).expect_success();
    } else {
        for index in 0..scale_size(5000) {
            let path = environment.repo.join(format!("sources/{}/{index}.rs", index % 100));
            write_file(&path, &format!("// {index}\n").repeat(1000));
        }
    }
    environment.run_shell(
        &environment.repo,
        "rm -rf sources/.git; git add --force .; git -c gc.auto=0 commit -qm Sources; git gc -q",
    );
    let file_count = environment.run_git("ls-files sources").stdout.lines().count();
    let team = TestServer::from_environment(environment);
    team.run_cli("project set checks true");

    let measure_submission = |run_index: usize| {
        let task = team.create_task("sources");
        let worktree = PathBuf::from(expect_string(
            &team.run_cli_json(&format!("plan next --task {task} --worktree"))["worktree"],
        ));
        let edit_script = format!(
            "git ls-files -z sources | tail -zn +{} | head -zn 5 | xargs -0 truncate -s +1; git commit -qam Change",
            run_index * 5 + 1
        );
        team.run_shell(&worktree, &edit_script);
        measure_once(|| team.build_cli("submit --merge").with_directory(&worktree).expect_success()).0
    };
    // The median excludes two runs: the first creates the gate's checkout, and git reads new files twice until
    // they are one second old.
    let durations: Vec<_> = (0..scale_size(15) + 2).map(measure_submission).collect();
    report_duration(&format!("First `teamplane submit --merge`, {file_count} files"), durations[0], "");
    report_duration(
        &format!("`teamplane submit --merge` of 5 files among {file_count}"),
        compute_percentile(durations[2..].into(), 0.5),
        "under 300 ms",
    );
    report_duration("`teamplane demo`", measure_median(scale_size(9), |_| team.run_cli("demo")), "under 1.3 s");
}
