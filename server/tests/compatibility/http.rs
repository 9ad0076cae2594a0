//! The endpoints that are not JSON: `/metrics` and the event stream.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::support::TestEnvironment;

/// Formats a sample line as its name, its family's type and its labels, without its value.
fn format_sample(line: &str, family_types: &BTreeMap<&str, &str>) -> String {
    let series = line.rsplit_once(' ').unwrap().0;
    let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
    // A family's name is the sample's name with or without a suffix such as `_total` or `_bucket`.
    let family_type = family_types.get(name).or_else(|| family_types.get(name.rsplit_once('_')?.0)).unwrap();
    let labels: BTreeSet<String> = labels.split(',').filter_map(format_label).collect();
    format!("{family_type} {name}{}\n", String::from_iter(labels))
}

/// Formats `name="value"`. Numbers are normalized, since `le="2"` and `le="2.0"` are the same bucket.
fn format_label(label: &str) -> Option<String> {
    let (name, quoted_value) = label.split_once('=')?;
    let value = quoted_value.trim_matches('"');
    Some(match value.parse::<f64>() {
        Ok(number) => format!(" {name}={number}"),
        Err(_) => format!(" {name}={value}"),
    })
}

#[test]
fn metric_names_and_labels_match_snapshot() {
    let environment = TestEnvironment::new();
    let (server, token) = environment.start_team();
    server.send_request("GET", "/v1/me", Some(&token), "");
    server.send_request("POST", "/v1/leases", Some(&token), r#"{"key":"file:a"}"#);

    let metrics = server.fetch_text("/metrics");
    let family_types = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
    let sample_lines = metrics.lines().filter(|line| !line.starts_with('#'));
    let samples: BTreeSet<String> = sample_lines.map(|line| format_sample(line, &family_types)).collect();
    insta::assert_snapshot!("metrics", String::from_iter(samples));
}

/// Reads one frame. Line endings are escaped, and the JSON of a `data` line is replaced by its keys.
fn read_frame(stream: &mut impl BufRead) -> String {
    let mut frame = String::new();
    loop {
        let mut line = String::new();
        assert_ne!(stream.read_line(&mut line).unwrap(), 0, "the stream ended after {frame:?}");
        if let Some(json) = line.strip_prefix("data: ").map(str::trim_end) {
            let data: Value = json.parse().unwrap();
            let keys: Vec<&str> = data.as_object().unwrap().keys().map(String::as_str).collect();
            line = line.replace(json, &format!("{{{}}}", keys.join(", ")));
        }
        frame += &format!("{}\n", line.escape_debug());
        if line.trim().is_empty() {
            return frame;
        }
    }
}

/// This takes 15 seconds, which is the ping interval.
#[test]
fn event_stream_framing_matches_snapshot() {
    let environment = TestEnvironment::new();
    let (server, token) = environment.start_team();
    environment.run_json("lease acquire --key file:a --key file:b");

    let response = server.send_request("GET", "/v1/stream?since=0&types=lease.", Some(&token), "");
    let mut snapshot = format!("{}\n", response.status());
    for name in ["content-type", "cache-control", "connection", "x-accel-buffering"] {
        snapshot += &format!("{name}: {}\n", response.headers()[name].to_str().unwrap());
    }
    let mut stream = BufReader::new(response.into_body().into_reader());
    // The frames are `hello`, one `event` for each lease, and `ping`.
    for _ in 0..4 {
        snapshot += "\n";
        snapshot += &read_frame(&mut stream);
    }
    insta::assert_snapshot!("event_stream", snapshot);
}
