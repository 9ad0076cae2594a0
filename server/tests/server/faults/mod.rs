//! Concurrent clients run while servers are killed and suspended. The acknowledged writes are then checked
//! against the audit log.
//! `TEAMPLANE_FAULTS` sets how many faults a run injects.

mod clients;
mod history;

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use self::clients::Cluster;
use self::history::{Acknowledgement, History};
use crate::postgres::Postgres;
use crate::support::{ServerProcess, TestEnvironment, wait_until};

const CLIENT_COUNT: u64 = 6;
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);

struct Harness {
    environment: TestEnvironment,
    servers: Vec<ServerProcess>,
    token: String,
    random: fastrand::Rng,
}

fn get_fault_count() -> usize {
    std::env::var("TEAMPLANE_FAULTS").map_or(6, |count| count.parse().unwrap())
}

impl Harness {
    fn start_servers(database_flags: &str, server_count: usize) -> Self {
        let environment = TestEnvironment::default();
        let token = environment.run_cli(&format!("init --port 0 {database_flags}")).get_labeled_value("Token:");
        let servers = (0..server_count).map(|_| environment.start_server()).collect();
        Self { environment, servers, token, random: fastrand::Rng::with_seed(7) }
    }

    fn send_signal(&self, server_index: usize, signal: &str) {
        self.environment
            .build_command("kill", &format!("-{signal} {}", self.servers[server_index].process.id()))
            .expect_success();
    }

    fn kill_and_restart(&mut self, server_index: usize) {
        self.servers[server_index].kill_process();
        self.servers[server_index] = self.environment.start_server();
    }

    fn list_urls(&self) -> Vec<String> {
        self.servers.iter().map(|server| server.url.clone()).collect()
    }

    /// Blocks until the clients have had between 20 and 60 more writes acknowledged.
    fn wait_for_progress(&mut self, cluster: &Cluster, injected_count: usize) {
        let count_acknowledgements = || cluster.acknowledgements.lock().unwrap().len();
        let target_count = count_acknowledgements() + self.random.usize(20..60);
        let description = format!("{target_count} writes are acknowledged, after {injected_count} faults");
        wait_until(PROGRESS_TIMEOUT, &description, || count_acknowledgements() >= target_count);
    }

    /// Runs the clients, and calls `inject_fault` with each index below `fault_count`.
    /// The clients must make progress before the first fault and after each one.
    fn run_with_faults(&mut self, fault_count: usize, mut inject_fault: impl FnMut(&mut Self, usize)) -> History {
        let cluster = Cluster {
            urls: RwLock::new(self.list_urls()),
            owner_token: self.token.clone(),
            stop_flag: AtomicBool::new(false),
            acknowledgements: Default::default(),
        };
        let streamed_events = std::thread::scope(|scope| {
            let cluster = &cluster;
            let stream_client = scope.spawn(|| cluster.follow_stream());
            let clients: Vec<_> = (0..CLIENT_COUNT).map(|seed| scope.spawn(move || cluster.run_client(seed))).collect();
            // A panic is deferred until the clients have stopped, because the scope joins them.
            let injection_result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                for fault in 0..fault_count {
                    self.wait_for_progress(cluster, fault);
                    inject_fault(self, fault);
                    *cluster.urls.write().unwrap() = self.list_urls();
                }
                self.wait_for_progress(cluster, fault_count);
            }));
            cluster.stop_flag.store(true, Ordering::Relaxed);
            for client in clients {
                client.join().unwrap();
            }
            // The stream client reads `stop_flag` only when it receives an event, so this request causes one.
            self.servers[0].call_api(&self.token, "POST /v1/tokens", json!({}));
            injection_result.unwrap();
            stream_client.join().unwrap()
        });
        let exported_log = self.environment.run_cli("audit export").stdout;
        let history = History {
            acknowledgements: cluster.acknowledgements.into_inner().unwrap(),
            log: exported_log.lines().map(|line| line.parse().unwrap()).collect(),
            streamed_events,
            is_chain_valid: self.environment.build_cli("audit verify").capture_output().exit_code == 0,
        };
        println!("{fault_count} faults: {}", history.format_summary());
        history
    }
}

#[test]
fn acknowledged_writes_survive_server_kills() {
    let history =
        Harness::start_servers("", 1).run_with_faults(get_fault_count(), |harness, _| harness.kill_and_restart(0));
    assert_eq!(history.find_violations(), [""; 0]);

    // The checker must detect each kind of violation in a corrupted copy of the same history.
    assert_detects_violation(&history, "leases overlap", |copy| {
        copy.log.retain(|event| event["type"] != "lease.released");
    });
    assert_detects_violation(&history, "task claimed twice", |copy| {
        duplicate_acknowledgement(copy, Acknowledgement::is_task_claim);
    });
    assert_detects_violation(&history, "approval consumed twice", |copy| {
        duplicate_acknowledgement(copy, Acknowledgement::is_approval_use);
    });
    assert_detects_violation(&history, "fencing number did not increase", |copy| {
        let last_acquisition = copy.log.iter_mut().rfind(|event| event["type"] == "lease.acquired").unwrap();
        last_acquisition["data"]["fencing"] = json!(1);
    });
    assert_detects_violation(&history, "stream skipped or repeated an event", |copy| {
        copy.streamed_events.swap_remove(3);
    });
    assert_detects_violation(&history, "hash chain is invalid", |copy| copy.is_chain_valid = false);
}

/// Applies `corrupt_history` to a copy of `history`, and asserts that a violation starts with `expected`.
#[track_caller]
fn assert_detects_violation(history: &History, expected: &str, corrupt_history: impl FnOnce(&mut History)) {
    let mut copy = history.clone();
    corrupt_history(&mut copy);
    let violations = copy.find_violations();
    assert!(violations.iter().any(|violation| violation.starts_with(expected)), "{expected}: {violations:?}");
}

fn duplicate_acknowledgement(history: &mut History, predicate: fn(&Acknowledgement) -> bool) {
    let original = history.acknowledgements.iter().find(|acknowledgement| predicate(acknowledgement)).unwrap();
    history.acknowledgements.push(original.clone());
}

#[test]
fn harness_detects_lost_writes_after_restore() {
    let history = Harness::start_servers("", 1).run_with_faults(2, |harness, fault| {
        harness.servers[0].kill_process();
        harness.environment.run_cli(["backup ../early", "restore ../early"][fault]);
        harness.kill_and_restart(0);
    });
    assert!(history.find_violations().iter().any(|violation| violation.starts_with("acknowledged write lost")));
}

#[test]
fn three_servers_stay_consistent_under_server_and_database_faults() {
    let mut postgres = Postgres::default();
    let mut harness = Harness::start_servers(&format!("--database {}", postgres.url), 3);
    let history = harness.run_with_faults(get_fault_count(), |harness, fault| {
        let server_index = harness.random.usize(0..3);
        match fault % 3 {
            0 => harness.kill_and_restart(server_index),
            1 => {
                harness.send_signal(server_index, "STOP");
                // One pause in ten exceeds the time for which the database lets an idle server hold its lock.
                std::thread::sleep(Duration::from_millis(if fault % 30 == 28 { 6000 } else { 300 }));
                harness.send_signal(server_index, "CONT");
            }
            _ => {
                postgres.crash_database();
                postgres.start_database();
            }
        }
    });
    assert_eq!(history.find_violations(), [""; 0]);
    for server in &harness.servers {
        let verification = server.call_api(&harness.token, "GET /v1/audit/verify", Value::Null).body;
        assert_eq!(verification["ok"], true, "{verification}");
    }
}
