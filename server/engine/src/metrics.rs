//! Request counts and durations by operation, whichever interface carried them. No label holds a user's name.

use std::fmt;
use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, prometheus_text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const BUCKET_SECONDS: [f64; 7] = [0.0001, 0.0005, 0.002, 0.01, 0.05, 0.25, 2.0];

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct OperationLabels {
    operation: &'static str,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ResponseLabels {
    operation: &'static str,
    status: u16,
}

pub(crate) struct Metrics {
    request_counts: Family<ResponseLabels, Counter>,
    request_durations: Family<OperationLabels, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            request_counts: Family::default(),
            request_durations: Family::new_with_constructor(|| Histogram::new(BUCKET_SECONDS)),
        }
    }
}

impl Metrics {
    pub fn record_request(&self, operation: &'static str, status: u16, duration: Duration) {
        self.request_counts.get_or_create(&ResponseLabels { operation, status }).inc();
        self.request_durations.get_or_create(&OperationLabels { operation }).observe(duration.as_secs_f64());
    }

    /// Encodes the recorded metrics and the given current values in Prometheus's text format.
    pub fn encode_text(&self, event_count: u64, commit_count: u64, stream_count: usize) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("teamplane");
        registry.register("events", "Events in the log", ConstCounter::new(event_count));
        registry.register("commits", "Database commits", ConstCounter::new(commit_count));
        registry.register("open_streams", "Open event streams", ConstGauge::new(stream_count as i64));
        registry.register("requests", "Requests by operation and status", self.request_counts.clone());
        registry.register("request_seconds", "Request durations by operation", self.request_durations.clone());
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }
}
