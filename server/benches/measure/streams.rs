//! Many open event streams: fan-out latency, and their memory and latency cost over a long run.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::load::read_resident_megabytes;
use crate::peers::build_decision_load;
use crate::support::{ServerProcess, expect_string, write_file};
use crate::team::LargeTeam;
use crate::timing::{compute_percentile, report_duration, report_result, scale_size};

/// Opens a stream for each token. If `has_stalled_readers` is set, every tenth stream is never read.
/// Otherwise the returned channel receives the time at which each stream reads `file:ping`.
fn open_streams(
    runtime: &Runtime,
    server: &ServerProcess,
    tokens: &[String],
    has_stalled_readers: bool,
) -> mpsc::UnboundedReceiver<Instant> {
    let (arrival_sender, arrivals) = mpsc::unbounded_channel();
    for (index, token) in tokens.iter().enumerate() {
        let request = format!("GET /v1/stream HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n\r\n");
        let mut stream = runtime.block_on(TcpStream::connect(server.url.trim_start_matches("http://"))).unwrap();
        let arrival_sender = arrival_sender.clone();
        runtime.spawn(async move {
            stream.write_all(request.as_bytes()).await.unwrap();
            if has_stalled_readers && index % 10 == 0 {
                std::future::pending::<()>().await;
            }
            let mut buffer = vec![0; 16 << 10];
            while let Ok(byte_count @ 1..) = stream.read(&mut buffer).await {
                if !has_stalled_readers && buffer[..byte_count].windows(9).any(|window| window == b"file:ping") {
                    let _ = arrival_sender.send(Instant::now());
                }
            }
        });
    }
    std::thread::sleep(Duration::from_secs(1));
    arrivals
}

pub fn measure_fan_out(team: &LargeTeam, server: &ServerProcess) {
    let runtime = Runtime::new().unwrap();
    let mut arrivals = open_streams(&runtime, server, &team.member_tokens, false);
    let mut delays = Vec::new();
    for index in 0..20 {
        let send_time = Instant::now();
        server.call_api(&team.owner_token, "POST /v1/leases", json!({ "key": format!("file:ping{index}") }));
        delays.extend(team.member_tokens.iter().map(|_| arrivals.blocking_recv().unwrap() - send_time));
        std::thread::sleep(Duration::from_millis(100));
    }
    report_duration(
        "An event reaching 1,000 subscribers, 99th percentile",
        compute_percentile(delays, 0.99),
        "under 50 ms",
    );
}

/// The measurements of one minute of the soak benchmark.
struct SoakSample {
    decision_p99: Duration,
    resident_size_megabytes: f64,
}

/// Runs thirty minutes of decisions, and 20 events a second, with 1,000 streams open and a check running.
pub fn run_soak_benchmark() {
    let team = LargeTeam::seed_database();
    // The readers simulate clients on other machines, so they run at idle scheduling priority.
    let mut runtime_builder = tokio::runtime::Builder::new_multi_thread();
    runtime_builder.worker_threads(1).enable_all().on_thread_start(|| {
        let thread = std::fs::read_link("/proc/thread-self").unwrap();
        let chrt_status = Command::new("chrt").args(["--idle", "--pid", "0"]).arg(thread.file_name().unwrap()).status();
        assert!(chrt_status.unwrap().success());
    });
    let server = team.start_server();
    let runtime = runtime_builder.build().unwrap();
    let minute = Duration::from_secs(scale_size(60) as u64);
    let run_minute = || {
        std::thread::scope(|scope| {
            let start_time = Instant::now();
            let load_thread =
                scope.spawn(|| build_decision_load(&team, &server, "fs.read").run_wrk(1, minute.as_secs()).p99);
            while start_time.elapsed() < minute {
                let lease = server.call_api(&team.owner_token, "POST /v1/leases", json!({ "key": "file:soak" })).body;
                server.call_api(
                    &team.owner_token,
                    &format!("DELETE /v1/leases/{}", expect_string(&lease["id"])),
                    json!(null),
                );
                std::thread::sleep(Duration::from_millis(100));
            }
            let sample = SoakSample {
                decision_p99: load_thread.join().unwrap(),
                resident_size_megabytes: read_resident_megabytes(&server.process),
            };
            eprintln!("one minute: p99 {:.0?}, {:.1} MB", sample.decision_p99, sample.resident_size_megabytes);
            sample
        })
    };
    let p99_without_streams = run_minute().decision_p99;
    let _streams = open_streams(&runtime, &server, &team.member_tokens, true);
    start_long_check(&team, &server);
    let samples: Vec<SoakSample> = (0..30).map(|_| run_minute()).collect();
    let early_megabytes = samples[4].resident_size_megabytes;
    let late_megabytes = samples[29].resident_size_megabytes;
    report_result(
        "Memory from minute 5 to 30, with 1,000 streams",
        format!("{early_megabytes:.0} MB to {late_megabytes:.0} MB"),
        "grows under 10%",
    );
    let p99_with_streams = compute_percentile(samples.iter().map(|sample| sample.decision_p99).collect(), 0.5);
    report_result(
        "A decision's 99th percentile, without and with them",
        format!("{p99_without_streams:.0?}, {p99_with_streams:.0?}"),
        "at most double",
    );
}

fn start_long_check(team: &LargeTeam, server: &ServerProcess) {
    let create_command = "task create --title Slow --verify 'for n in $(seq 175); do echo; sleep 10; done'";
    let task = expect_string(&team.environment.run_cli_json(create_command)["id"]);
    let worktree =
        PathBuf::from(team.environment.run_cli(&format!("task start {task}")).get_labeled_value("Worktree:"));
    write_file(&worktree.join("slow.txt"), "slow\n");
    team.environment.run_shell(&worktree, "git add slow.txt; git commit -qm Slow");
    server.call_api(
        &team.owner_token,
        "POST /v1/leases",
        json!({ "key": "file:slow.txt", "task": task, "ttlSeconds": 7200 }),
    );
    let response = server.call_api(
        &team.owner_token,
        &format!("POST /v1/tasks/{task}/submit"),
        json!({ "merge": true, "waitSeconds": 0 }),
    );
    assert_eq!(response.status, 200, "{response:?}");
}
