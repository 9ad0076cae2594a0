//! Two servers that share one PostgreSQL database, and so one merge queue per base branch.

use std::process::Child;

use super::ClaimedTask;
use crate::postgres::Postgres;
use crate::support::{CommandOutput, DEFAULT_TIMEOUT, ServerProcess, TestEnvironment, wait_until};

#[test]
fn servers_land_serially_and_fail_over_when_leader_is_suspended() {
    let environment = TestEnvironment::default();
    let postgres = Postgres::default();
    environment.run_shell(&environment.repo, "git clone -q --bare . ../remote; git remote add origin ../remote");
    let token = environment.run_cli(&format!("init --port 0 --database {}", postgres.url)).get_labeled_value("Token:");
    let servers = [(); 2].map(|()| environment.build_cli("serve").with_env("TEAMPLANE_SANDBOX", "off").spawn_server());
    let home = environment.home.display();
    let remote = environment.repo.with_file_name("remote");
    environment.run_cli("project set landing push");
    let spawn_submit = |task: &ClaimedTask, server: &ServerProcess| {
        let command = environment.build_cli(&format!("submit {} --merge", task.id));
        command.with_env("TEAMPLANE_URL", &server.url).with_token(&token).spawn_process()
    };
    let assert_landed_once = |task: &ClaimedTask, process: Child| {
        let output = CommandOutput::from_child(process);
        assert_eq!(output.exit_code, 0, "{output:?}");
        assert_eq!(environment.run_shell(&remote, &format!("git rev-list --count --grep {} main", task.id)), "1");
    };

    // If two checks ran concurrently, the second `mkdir` would fail.
    environment
        .build_cli("project set checks")
        .with_argument(&format!("mkdir {home}/busy && sleep 0.3 && rmdir {home}/busy"))
        .expect_success();
    let tasks: Vec<_> = (0..6)
        .map(|index| environment.create_committed_task(&format!("f{index}"), &format!("touch f{index}")))
        .collect();
    let processes: Vec<_> =
        tasks.iter().zip(servers.iter().cycle()).map(|(task, server)| spawn_submit(task, server)).collect();
    for (task, process) in tasks.iter().zip(processes) {
        assert_landed_once(task, process);
    }

    // The first run of this check suspends the server that started it with SIGSTOP.
    let suspend_server = format!("test -e {home}/stopped || {{ echo $PPID > {home}/stopped; kill -STOP $PPID; }}");
    environment.build_cli("project set checks").with_argument(&suspend_server).expect_success();
    let task = environment.create_committed_task("g", "touch g");
    let original_base = environment.run_shell(&remote, "git rev-parse main");
    let process = spawn_submit(&task, &servers[0]);
    wait_until(DEFAULT_TIMEOUT, "the other server advances the base", || {
        environment.run_shell(&remote, "git rev-parse main") != original_base
    });
    environment.run_shell(&remote, "kill -CONT $(cat ~/stopped)");
    assert_landed_once(&task, process);
    assert_eq!(environment.run_cli_json("events --types submit.merged").as_array().unwrap().len(), 7);
    environment.run_cli("audit verify");
}
