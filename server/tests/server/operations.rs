//! Backup and restore, multiple servers, and clock, disk and database failures.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::postgres::Postgres;
use crate::support::{
    ApiResponse, BINARY, CommandOutput, DEFAULT_TIMEOUT, ServerProcess, TestEnvironment, TestServer, assert_contains,
    collect_strings, expect_string, read_file, wait_until, write_file,
};

fn list_lease_keys(environment: &TestEnvironment, token: &str) -> Vec<String> {
    collect_strings(&environment.build_cli("lease list").with_token(token).expect_json(), "key")
}

fn acquire_lease(server: &ServerProcess, token: &str, key: &str) -> ApiResponse {
    server.call_api(token, "POST /v1/leases", json!({ "key": key }))
}

#[test]
fn online_backup_restores_on_same_and_new_machine() {
    let mut team = TestServer::default();
    team.run_cli("lease acquire --key file:kept");
    team.run_cli("memory put --topic sealed --text 'It opens only with the keys'");
    team.run_cli("backup ../full");
    team.run_cli("backup --out ../keyless --without-keys");
    team.build_cli("backup ../full").expect_error(1, "file_exists");
    team.run_cli("lease acquire --key file:later");
    team.build_cli("restore ../full").expect_error(1, "database_in_use");

    team.server.kill_process();
    team.run_cli("restore ../keyless");
    team.server = team.start_server();
    assert_eq!(list_lease_keys(&team, &team.token), ["file:kept"]);
    assert!(
        team.build_command("ls", &team.get_team_directory().display().to_string())
            .expect_success()
            .stdout
            .contains("teamplane.db.replaced-")
    );

    let new_environment = TestEnvironment::default();
    let backup_directory = team.repo.parent().unwrap().display();
    new_environment.build_cli(&format!("restore {backup_directory}/keyless")).expect_error(1, "keys_missing");
    new_environment.run_cli(&format!("restore {backup_directory}/full"));
    let _server = new_environment.start_server();
    assert_eq!(
        new_environment.build_cli("memory search --query keys").with_token(&team.token).expect_json()[0]["text"],
        "It opens only with the keys"
    );
    assert_eq!(
        new_environment.build_cli("project show").with_token(&team.token).expect_json()["repoPath"],
        json!(new_environment.repo)
    );
    new_environment.run_cli("audit verify");
}

#[test]
fn restore_preserves_later_revocations_and_erasures() {
    let mut team = TestServer::default();
    let [bob, carol, dave] = ["bob", "carol", "dave"].map(|name| team.add_user(name, "maintainer"));
    let note = expect_string(&team.run_cli_json("memory put --topic door --text 'The code is on the wall'")["id"]);
    team.build_cli("backup before").expect_error(1, "inside_checkout");
    team.run_cli("backup ../before");
    for command in
        ["user remove bob", "user set-role carol --role viewer", &format!("memory forget {note}"), "key rotate"]
    {
        team.run_cli(command);
    }
    let acquire_fencing_number =
        |team: &TestServer| acquire_lease(&team.server, &team.token, "file:a").body["fencing"].as_u64().unwrap();
    let last_fencing_number = acquire_fencing_number(&team);
    let public_keys = team.run_cli("key show").stdout;
    team.server.kill_process();
    assert_eq!(team.run_cli_json("restore ../before")["keptRevocations"], true);

    team.server = team.start_server();
    let get_roles = |token| team.server.call_api(token, "GET /v1/me", Value::Null).body["roles"].clone();
    assert_eq!(get_roles(&bob), Value::Null);
    assert_eq!(get_roles(&carol), json!(["viewer"]));
    assert_eq!(get_roles(&dave), json!(["maintainer"]));
    assert_eq!(team.run_cli_json("memory search --query wall"), json!([]));
    assert!(acquire_fencing_number(&team) > last_fencing_number);
    assert_eq!(team.run_cli("key show").stdout, public_keys);
    team.run_cli("audit verify");
}

/// Runs the task `task_id` with an agent that appends a line to `file`.
fn land_appended_line(team: &TestServer, task_id: &str, file: &str) {
    team.run_cli(&format!("run --task {task_id} -- sh -c 'echo line >> {file}'"));
}

fn revert_and_reopen(team: &TestServer, task_id: &str) {
    team.run_git("revert --no-edit -m 1 HEAD");
    for status in ["doing", "planned"] {
        team.run_cli(&format!("task update {task_id} --status {status}"));
    }
}

/// Creates the bare repository `../remote` as `origin` with its clone `../teammate`, and sets `landing` to push.
fn configure_push_landing(team: &TestServer) {
    let script =
        "git clone -q --bare . ../remote; git clone -q ../remote ../teammate; git remote add origin $PWD/../remote";
    team.run_shell(&team.repo, &format!("{script}; git fetch -q origin"));
    team.run_cli("project set landing push");
}

#[test]
fn restore_marks_done_tasks_that_landed_after_backup() {
    let mut team = TestServer::default();
    let landed_task = team.create_task("a");
    let claimed_task = team.create_committed_task("b", "echo line >> b");
    team.create_task("c");
    team.run_cli("backup ../before");
    land_appended_line(&team, &landed_task, "a");
    claimed_task.submit_for_merge(&team, 0);
    let tip = team.run_shell(&team.repo, "git rev-parse main");
    team.server.kill_process();

    assert_contains(team.run_cli("restore ../before").stdout, &format!("which landed on main as {tip}"));
    let reconciliation = team.run_cli_json("restore ../before")["reconciliation"].take();
    assert_eq!(collect_strings(&reconciliation["markedDone"], "taskId"), [claimed_task.id.as_str(), &landed_task]);
    assert_eq!(reconciliation["unchecked"], json!([]));
    team.server = team.start_server();
    assert_eq!(team.get_task_status(&landed_task), "merged");
    let events = team.server.call_api(&team.token, "GET /v1/events?types=task.status", Value::Null).body;
    assert_contains(events.to_string(), &format!("landed on main as {tip} (found by a restore)"));
    assert!(team.run_cli("run -- sh -c 'echo line >> c'").stdout.starts_with("1 landed."));
    assert_eq!(team.run_shell(&team.repo, "cat a b c"), "line\nline\nline");
    team.run_cli("audit verify");
}

#[test]
fn restore_ignores_landings_from_before_reopening() {
    let mut team = TestServer::default();
    let [reopened_before_backup, landed_again, reopened_after_backup] =
        ["a", "b", "c"].map(|file| team.create_task(file));
    for (task_id, file) in [(&reopened_before_backup, "a"), (&landed_again, "b")] {
        land_appended_line(&team, task_id, file);
        revert_and_reopen(&team, task_id);
    }
    team.run_cli("backup ../before");
    land_appended_line(&team, &landed_again, "b");
    land_appended_line(&team, &reopened_after_backup, "c");
    revert_and_reopen(&team, &reopened_after_backup);
    team.server.kill_process();
    let reconciliation = team.run_cli_json("restore ../before")["reconciliation"].take();
    assert_eq!(collect_strings(&reconciliation["markedDone"], "taskId"), [landed_again]);
}

#[test]
fn restore_reports_bases_that_it_could_not_check() {
    let mut team = TestServer::default();
    configure_push_landing(&team);
    let task_id = team.create_task("a");
    team.run_cli("backup ../before");
    land_appended_line(&team, &task_id, "a");
    team.server.kill_process();

    team.run_shell(&team.repo, "mv ../remote ../unreachable");
    let reconciliation = team.run_cli_json("restore ../before")["reconciliation"].take();
    assert_eq!(collect_strings(&reconciliation["unchecked"], "baseBranch"), ["main"]);
    // The history that was last fetched still shows the landing.
    assert_eq!(collect_strings(&reconciliation["markedDone"], "taskId"), [task_id]);

    team.run_shell(&team.repo, "mv ../shop ../moved");
    let new_environment = TestEnvironment::default();
    let restore_command = format!("restore {}", team.repo.with_file_name("before").display());
    let stdout =
        new_environment.build_cli(&restore_command).with_directory(&new_environment.home).expect_success().stdout;
    assert_contains(&stdout, "Could not check main of shop");
    assert_contains(&stdout, "is not on this machine");
}

#[test]
fn doctor_checks_fetched_remote_base() {
    let team = TestServer::default();
    configure_push_landing(&team);
    team.run_cli("project set checks '! test -e broken'");
    let push_as_teammate = |script: &str| {
        let script = format!("{script}; git add -A; git commit -qm Change; git push -q; git rev-parse HEAD");
        team.run_shell(&team.repo.with_file_name("teammate"), &script)
    };
    let broken_commit = push_as_teammate("touch broken");
    for landing in ["push", "pull_request"] {
        team.run_cli(&format!("project set landing {landing}"));
        let stdout = team.build_cli("doctor --checks").expect_exit_code(1).stdout;
        assert_contains(stdout, &format!("fails on origin/main at {broken_commit}"));
    }

    team.run_cli("project set landing push");
    let fixed_commit = push_as_teammate("rm broken");
    team.run_shell(&team.repo, "touch broken; git add broken; git commit -qm Local");
    let expected = format!("origin/main passes `! test -e broken` at {fixed_commit}");
    assert_contains(team.run_cli("doctor --checks").stdout, &expected);

    team.run_shell(&team.repo, "mv ../remote ../unreachable");
    assert_contains(team.build_cli("doctor --checks").expect_exit_code(1).stdout, "FAIL  checks");
}

#[test]
fn clock_rollback_does_not_revalidate_expired_token() {
    let environment = TestEnvironment::default();
    let token = environment.init_team();
    let clock_offset_file = environment.home.join("offset");
    let start_with_fake_clock = |environment: &TestEnvironment| {
        environment
            .build_cli("serve")
            .with_env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
            .with_env("FAKETIME_TIMESTAMP_FILE", &clock_offset_file)
            .with_env("FAKETIME_NO_CACHE", "1")
            .with_env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .spawn_server()
    };
    write_file(&clock_offset_file, "+0");
    let mut server = start_with_fake_clock(&environment);
    let short_lived_token =
        expect_string(&server.call_api(&token, "POST /v1/tokens", json!({ "ttlSeconds": 600 })).body["token"]);
    let is_token_valid =
        |server: &ServerProcess| server.call_api(&short_lived_token, "GET /v1/me", Value::Null).status == 200;
    assert!(is_token_valid(&server));
    write_file(&clock_offset_file, "+1h");
    assert!(!is_token_valid(&server));
    let future_timestamp = expect_string(&acquire_lease(&server, &token, "file:a").body["acquiredAt"]);
    write_file(&clock_offset_file, "-1d");
    for key in ["file:b", "file:c"] {
        assert!(!is_token_valid(&server));
        assert!(expect_string(&acquire_lease(&server, &token, key).body["acquiredAt"]) >= future_timestamp);
        server.kill_process();
        server = start_with_fake_clock(&environment);
    }
    assert_eq!(server.call_api(&token, "GET /v1/audit/verify", Value::Null).body["ok"], true);
}

#[test]
fn restore_rejects_corrupt_backup_without_changing_data() {
    let mut team = TestServer::default();
    team.run_cli("lease acquire --key file:marker");
    team.run_cli("backup ../good");
    team.server.kill_process();
    let valid_backup = std::fs::read(team.repo.join("../good")).unwrap();
    let mut tampered_backup = valid_backup.clone();
    for position in (0..valid_backup.len()).filter(|position| valid_backup[*position..].starts_with(b"file:marker")) {
        tampered_backup[position + 5] = b'b';
    }
    for (content, code) in [
        (tampered_backup, "corrupt_event_log"),
        (valid_backup[..valid_backup.len() / 2].to_vec(), "invalid_backup"),
        (b"notes".to_vec(), "invalid_backup"),
    ] {
        std::fs::write(team.repo.join("../bad"), content).unwrap();
        team.build_cli("restore ../bad").expect_error(1, code);
    }
    team.server = team.start_server();
    assert_eq!(list_lease_keys(&team, &team.token), ["file:marker"]);
}

#[test]
fn serve_reports_missing_or_corrupt_files_without_modifying_them() {
    let environment = TestEnvironment::default();
    let keys_directory = std::path::PathBuf::from(environment.run_cli("init --port 0").get_labeled_value("Keys:"));
    for (file, replacement, code) in [
        (keys_directory.join("secret.key"), None, "keys_missing"),
        (keys_directory.join("root.key"), Some("nonsense"), "keys_missing"),
        (environment.get_team_directory().join("teamplane.db"), None, "database_missing"),
        (
            environment.get_team_directory().join("teamplane.db"),
            Some("These bytes are no database at all."),
            "database_damaged",
        ),
    ] {
        let saved_original = file.with_extension("original");
        std::fs::rename(&file, &saved_original).unwrap();
        if let Some(content) = replacement {
            write_file(&file, content);
        }
        assert!(environment.build_cli("serve").expect_error(1, code).stderr.contains("hint:"));
        assert_eq!(std::fs::read_to_string(&file).ok().as_deref(), replacement);
        std::fs::rename(&saved_original, &file).unwrap();
    }
    let _server = environment.start_server();
    environment.run_cli("whoami");
}

#[test]
fn full_disk_rejects_writes_and_keeps_acknowledged_ones() {
    let environment = TestEnvironment::default();
    let token = environment.init_team();
    // The team directory becomes a 1 MiB tmpfs that is mounted only in the server's namespace.
    let team_directory = environment.get_team_directory().display().to_string();
    let seed_directory = environment.home.join("seed").display().to_string();
    std::fs::rename(&team_directory, &seed_directory).unwrap();
    std::fs::create_dir(&team_directory).unwrap();
    let script = format!(
        "cp {seed_directory}/* {team_directory} && head -c 400000 /dev/zero > {team_directory}/filler \
         && exec {BINARY} serve"
    );
    let sandbox = format!("--dev-bind / / --size 1048576 --tmpfs {team_directory} --die-with-parent sh -c '{script}'");
    let server = environment.build_command("bwrap", &sandbox).spawn_server();

    let responses = (0..1000).map(|index| acquire_lease(&server, &token, &format!("file:{index}")));
    let (acknowledged_count, first_failure) =
        responses.enumerate().find(|(_, response)| response.status != 201).unwrap();
    assert_eq!(first_failure.status, 503);
    assert_eq!(first_failure.body["error"]["code"], "disk_full");
    assert_eq!(
        server.call_api(&token, "GET /v1/leases", Value::Null).body["leases"].as_array().unwrap().len(),
        acknowledged_count
    );

    let server_pid = read_file(format!("/proc/{0}/task/{0}/children", server.process.id()));
    std::fs::remove_file(format!("/proc/{}/root{team_directory}/filler", server_pid.trim())).unwrap();
    assert_eq!(acquire_lease(&server, &token, "file:again").body["fencing"], acknowledged_count + 1);
    assert_eq!(server.call_api(&token, "GET /v1/audit/verify", Value::Null).body["ok"], true);
}

#[test]
fn team_migrated_to_postgres_is_consistent_across_servers() {
    let mut team = TestServer::default();
    let mut postgres = Postgres::default();
    let bob = team.add_user("bob", "maintainer");
    let token = team.token.clone();
    team.run_cli("backup ../move");
    team.server.kill_process();
    let restore = format!("restore ../move --database {}", postgres.url);
    team.run_cli(&restore);
    team.build_cli(&restore).expect_error(1, "database_not_empty");
    let first = team.start_server();
    let second = team.start_server();
    let build_cli_for = |server: &ServerProcess, command: &str| {
        team.build_cli(command).with_env("TEAMPLANE_URL", &server.url).with_token(&token)
    };

    let ticket = expect_string(&first.call_api(&token, "POST /v1/stream-ticket", Value::Null).body["ticket"]);
    let stream = second.send_request(&format!("GET /v1/stream?ticket={ticket}&types=lease.acquired"), &[], "");
    let lease_id = expect_string(&acquire_lease(&first, &token, "file:a").body["id"]);
    assert_eq!(acquire_lease(&second, &token, "file:a").status, 409);
    assert!(BufReader::new(stream.into_body().into_reader()).lines().any(|line| line.unwrap().contains(&lease_id)));
    let waiter = build_cli_for(&second, "lease acquire --key file:a --wait").spawn_process();
    build_cli_for(&first, &format!("lease release {lease_id}")).expect_success();
    assert_eq!(CommandOutput::from_child(waiter).exit_code, 0);

    build_cli_for(&first, "memory put --topic shared --text 'Found through any server'").expect_success();
    assert_eq!(build_cli_for(&second, "memory search --query server").expect_json()[0]["topic"], "shared");
    let code = first.call_api(&bob, "POST /v1/sign-in-codes", Value::Null).body;
    assert_eq!(second.call_api("", "POST /v1/sign-in", code.clone()).status, 200);
    assert_eq!(first.call_api("", "POST /v1/sign-in", code).status, 401);
    build_cli_for(&first, "key rotate").expect_success();
    assert_eq!(
        build_cli_for(&second, "key show").expect_success().stdout,
        build_cli_for(&first, "key show").expect_success().stdout
    );
    build_cli_for(&first, "user disable bob").expect_success();
    assert_eq!(second.call_api(&bob, "GET /v1/me", Value::Null).status, 403);

    postgres.crash_database();
    assert_eq!(second.call_api(&token, "GET /v1/me", Value::Null).status, 503);
    assert_eq!(second.send_request("GET /readyz", &[], "").status().as_u16(), 503);
    postgres.start_database();
    let mut attempt_count = 0;
    wait_until(DEFAULT_TIMEOUT, "the server reconnects to PostgreSQL", || {
        attempt_count += 1;
        assert!(attempt_count <= 100, "100 requests failed after PostgreSQL restarted");
        acquire_lease(&second, &token, "file:b").status == 201
    });
    team.run_cli("backup ../from-postgres");
    team.run_cli("audit verify");
}

#[test]
fn init_reports_unusable_database_and_creates_no_team_directory() {
    let environment = TestEnvironment::default();
    let postgres = Postgres::default();
    environment.build_command("psql", &format!("{} -c 'CREATE ROLE guest LOGIN'", postgres.url)).expect_success();
    let build_init = |url: &str| environment.build_cli(&format!("init --port 0 --database {url}"));
    for (url, code, cause) in [
        (format!("{}x", postgres.url), "database_unreachable", r#"database "postgresx" does not exist"#),
        (postgres.url.replace("teamplane@", "nobody:hush@"), "database_unreachable", r#"role "nobody""#),
        (format!("{}?sslmode=require", postgres.url), "database_unreachable", "TLS"),
        (postgres.url.replace("teamplane@", "guest@"), "database_refused", "owner of its database"),
    ] {
        let stderr = build_init(&url).expect_error(1, code).stderr;
        assert!(stderr.contains(cause), "{stderr}");
        assert!(!stderr.contains("hush"), "{stderr}");
    }
    assert!(!environment.home.join(".teamplane/teams").exists());
    build_init(&postgres.url).expect_success();
}

/// Each fixture is a backup of a playground team, written by the release with that storage format.
/// The keys in a fixture are test data and protect nothing.
#[test]
fn restores_fixture_of_every_earlier_storage_format() {
    let fixtures = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).unwrap();
    let backups: Vec<_> = fixtures.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    assert!(!backups.is_empty());
    for fixture in backups {
        let environment = TestEnvironment::default();
        environment.run_cli(&format!("restore {}", fixture.display()));
        environment
            .build_command("script", "--quiet --return --command 'teamplane recover' /dev/null")
            .expect_success();
        let _server = environment.build_cli("serve --port 0").spawn_server();
        let count_matches =
            |command: &str, pattern: &str| environment.run_cli_json(command).to_string().matches(pattern).count();
        assert_eq!(count_matches("task list", r#""planId""#), 20);
        assert_eq!(count_matches("lease list", r#""fencing""#), 2);
        assert_eq!(count_matches("mandate list", r#""nonce""#), 3);
        assert_eq!(count_matches("approval list --all", r#""actionHash""#), 2);
        assert_eq!(count_matches("user list", r#""display""#), 3);
        assert_eq!(count_matches("memory search --query clocks", "up to a minute off"), 1);
        environment.run_cli("audit verify");
    }
}
