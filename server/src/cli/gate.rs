//! `submit`, `task wait` and `queue`: submissions to the gate, and their verdicts.

use clap::Args;
use teamplane_model::gate::{self, ShowQueue, ShowSubmission, Submission};
use teamplane_runner::agent;

use super::arguments::{WorktreeTask, parse_optional_seconds};
use super::context::Context;
use super::exit::to_exit_code;
use crate::output::{self, Outcome, format_relative_time, format_table, start_spinner};
use crate::serving::build_runtime;

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    task: WorktreeTask,
    /// Land the change if it passes. Without this it is only checked
    #[arg(long)]
    merge: bool,
    /// Return once it is queued. `task wait` gives the verdict
    #[arg(long)]
    no_wait: bool,
    /// A shorter timeout for each check than the project's
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
}

impl Submit {
    pub fn run(self, context: &Context) -> Outcome {
        let task_reference = self.task.resolve_reference(context)?;
        let timeout_seconds = parse_optional_seconds(self.timeout.as_deref())?;
        let request = gate::Submit {
            id: task_reference,
            merge: self.merge,
            wait_seconds: if self.no_wait { Some(0) } else { None },
            timeout_ms: timeout_seconds.map(|seconds| seconds.saturating_mul(1000)),
            ..gate::Submit::default()
        };
        let directory = context.get_current_directory()?;
        let spinner = start_spinner("At the gate");
        let submission =
            build_runtime()?.block_on(agent::submit_task(context.get_client()?, Some(&directory), request))?;
        drop(spinner);
        print_submission(&submission)
    }
}

pub fn wait_for_verdict(context: &Context, task: WorktreeTask) -> Outcome {
    let spinner = start_spinner("Waiting for the gate");
    let request = ShowSubmission { id: task.resolve_reference(context)?, wait_seconds: Some(u32::MAX.into()) };
    let submission = context.call_operation(request)?;
    drop(spinner);
    print_submission(&submission)
}

/// Prints `submission` as JSON, with or without `--json`, and a text description on standard error. Exits with 0 if
/// the submission passed or is still in the queue.
fn print_submission(submission: &Submission) -> Outcome {
    output::print_json(submission).map(drop)?;
    output::print_notice(&agent::format_submission(submission));
    Ok(to_exit_code(submission.ok || submission.state.is_in_queue()))
}

pub fn print_queue(context: &Context) -> Outcome {
    context.print_result(&context.call_operation(ShowQueue::default())?, |queue| {
        let submissions = queue.waiting.iter().chain(&queue.settled);
        format_table(["TASK", "STATE", "SINCE", "TITLE", "NOTE"], submissions.map(format_submission_row))
    })
}

fn format_submission_row(submission: &Submission) -> [String; 5] {
    let error_code = submission.code.as_ref().map(ToString::to_string);
    [
        submission.task_id.to_string(),
        submission.state.to_string(),
        format_relative_time(submission.updated_at),
        submission.title.clone(),
        submission.pull_request.clone().or(error_code).unwrap_or_default(),
    ]
}
