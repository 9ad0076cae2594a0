//! The demo's report.

use std::time::{Duration, Instant};

use serde::Serialize;
use teamplane_model::Result;

const STEP_COUNT: usize = 16;

/// The output of a successful step.
pub struct StepOutput<T = ()> {
    /// What the step observed, for the report.
    detail: String,
    /// The value that later steps need.
    value: T,
}

impl StepOutput {
    pub fn new(detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), value: () }
    }

    pub fn with_value<T>(self, value: T) -> StepOutput<T> {
        StepOutput { detail: self.detail, value }
    }
}

#[derive(Serialize)]
struct StepResult {
    name: &'static str,
    ok: bool,
    detail: String,
    #[serde(rename = "ms")]
    duration_ms: u128,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    steps: Vec<StepResult>,
    /// The number of steps that failed or did not run.
    pub failures: usize,
    duration_ms: u128,
}

impl Report {
    /// Runs `step`, records its result under `name`, and returns its value or its error.
    pub(super) async fn run_step<T>(
        &mut self,
        name: &'static str,
        step: impl Future<Output = Result<StepOutput<T>>>,
    ) -> Result<T> {
        let start_time = Instant::now();
        let result = step.await;
        let detail = match &result {
            Ok(output) => output.detail.clone(),
            Err(error) => error.to_string(),
        };
        self.steps.push(StepResult { name, ok: result.is_ok(), detail, duration_ms: start_time.elapsed().as_millis() });
        result.map(|output| output.value)
    }

    pub(super) fn record_totals(&mut self, duration: Duration) {
        self.failures = STEP_COUNT - self.steps.iter().filter(|step| step.ok).count();
        self.duration_ms = duration.as_millis();
    }

    pub fn to_markdown(&self) -> String {
        let status = format_status(self.failures == 0);
        let passed_count = STEP_COUNT - self.failures;
        let duration_ms = self.duration_ms;
        let rows: String = self.steps.iter().map(format_table_row).collect();
        format!(
            "# Teamplane demo\n\n\
             **{status}**: {passed_count}/{STEP_COUNT} steps passed in {duration_ms} ms.\n\n\
             | Status | Step | Time | Detail |\n|---|---|---|---|\n{rows}"
        )
    }
}

fn format_status(has_passed: bool) -> &'static str {
    if has_passed { "PASS" } else { "FAIL" }
}

fn format_table_row(step: &StepResult) -> String {
    let detail = step.detail.replace(['|', '\n'], " ");
    format!("| {} | {} | {} ms | {detail} |\n", format_status(step.ok), step.name, step.duration_ms)
}
