//! HTTP load generation with `wrk` on loopback, and the peer servers that Teamplane is compared with.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::support::{read_file, send_request, wait_until, write_file};

/// A POST that `wrk` repeats. `{n}` in the body becomes 12 digits that differ in every request.
pub struct Load {
    pub url: String,
    pub headers: Vec<String>,
    pub body: String,
}

pub struct LoadResult {
    pub per_second: f64,
    pub median: Duration,
    pub p99: Duration,
}

impl Load {
    /// Runs `wrk` three times, and returns the run with the median request rate.
    pub fn measure_median_run(&self, connection_count: usize) -> LoadResult {
        // Flush dirty pages from earlier work, which would otherwise slow down this measurement.
        assert!(Command::new("sync").status().unwrap().success());
        let seconds = if cfg!(debug_assertions) { 1 } else { 3 };
        let mut runs: Vec<LoadResult> = (0..3).map(|_| self.run_wrk(connection_count, seconds)).collect();
        runs.sort_by(|a, b| a.per_second.total_cmp(&b.per_second));
        runs.swap_remove(1)
    }

    pub fn run_wrk(&self, connection_count: usize, seconds: u64) -> LoadResult {
        let directory = tempfile::tempdir().unwrap();
        let first_counter = fastrand::u64(..999_000) * 1_000_000;
        let mut request_script = format!("wrk.body = [==[{}]==]", self.body);
        if self.body.contains("{n}") {
            let body = "(wrk.body:gsub('{n}', string.format('%012.0f', n)))";
            request_script += &format!(
                "\nlocal n = {first_counter}\n\
                 request = function() n = n + 1 return wrk.format(nil, nil, nil, {body}) end"
            );
        }
        let report_script = "done = function(s, l) print('RESULT', s.requests / s.duration * 1e6, \
            l:percentile(50), l:percentile(99), s.errors.status + s.errors.connect + s.errors.timeout) end";
        let script = directory.path().join("load.lua");
        write_file(
            &script,
            &format!(
                "wrk.method = 'POST'\nwrk.headers['Content-Type'] = 'application/json'\n\
                 {request_script}\n{report_script}\n"
            ),
        );
        let mut wrk = Command::new("wrk");
        wrk.args(["-t1", &format!("-c{connection_count}"), &format!("-d{seconds}s"), "--timeout", "10s", "-s"])
            .arg(script);
        let output = wrk.args(self.headers.iter().flat_map(|header| ["-H", header])).arg(&self.url).output().unwrap();
        let output = String::from_utf8_lossy_owned(output.stdout);
        let numbers: Vec<f64> =
            output.split_once("RESULT").unwrap().1.split_whitespace().map(|number| number.parse().unwrap()).collect();
        let [per_second, median_microseconds, p99_microseconds, error_count] = numbers[..] else {
            panic!("expected four numbers after RESULT: {output}")
        };
        assert_eq!(error_count, 0.0, "requests failed: {output}");
        LoadResult {
            per_second,
            median: Duration::from_micros(median_microseconds as u64),
            p99: Duration::from_micros(p99_microseconds as u64),
        }
    }
}

/// A third-party server, which is killed on drop.
pub struct Peer {
    pub url: String,
    process: Child,
    _directory: tempfile::TempDir,
}

fn find_unused_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

impl Peer {
    /// Runs `command` in a temporary directory that contains `files`, and waits until it is healthy.
    /// `{address}` and `{other}` in `command` are replaced by unused loopback addresses.
    pub fn start_server(command: &str, files: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let address = find_unused_address();
        for (name, content) in files {
            write_file(&directory.path().join(name), content);
        }
        let arguments =
            shlex::split(&command.replace("{address}", &address).replace("{other}", &find_unused_address())).unwrap();
        let process = Command::new(&arguments[0])
            .args(&arguments[1..])
            .current_dir(&directory)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let process =
            process.unwrap_or_else(|_| panic!("{} is not installed; scripts/bench installs it", arguments[0]));
        let peer = Self { url: format!("http://{address}"), process, _directory: directory };
        wait_until(Duration::from_secs(30), &format!("`{command}` is healthy"), || {
            send_request(&peer.url, "GET /health", &[], "").is_ok_and(|response| response.status() == 200)
        });
        peer
    }

    pub fn build_load(&self, path: &str, body: &str) -> Load {
        Load { url: format!("{}{path}", self.url), headers: Vec::new(), body: body.into() }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Starts an axum server that only parses a JSON body and returns a constant, and returns its URL.
/// Its throughput is the upper bound for Teamplane's.
pub fn start_empty_handler(runtime: &tokio::runtime::Runtime) -> String {
    use axum::serve::ListenerExt;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let handler = async |_: axum::Json<serde_json::Value>| axum::Json(serde_json::json!({ "decision": "allow" }));
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    runtime.spawn(axum::serve(listener, axum::Router::new().route("/", axum::routing::post(handler))).into_future());
    url
}

pub fn read_resident_megabytes(process: &Child) -> f64 {
    let status = read_file(format!("/proc/{}/status", process.id()));
    let (_, remainder) = status.split_once("VmRSS:").unwrap();
    let kilobytes: f64 = remainder.split_whitespace().next().unwrap().parse().unwrap();
    kilobytes / 1024.0
}
