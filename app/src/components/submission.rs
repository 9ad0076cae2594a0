//! Submissions to the gate, and the results of their checks.

use leptos::prelude::*;
use teamplane_model::gate::{CheckRun, Submission, SubmissionState};
use teamplane_model::words::format_count;

use crate::console::Console;
use crate::route::Page;
use crate::text::{abbreviate_commit, to_sentence_case};
use crate::ui::{self, Icon, Row, Tone};

const MAX_VISIBLE_FILES: usize = 30;

pub fn render_checks(submission: &Submission) -> Vec<AnyView> {
    submission.verify.iter().map(|run| render_check(run, submission.state)).collect()
}

fn render_check(run: &CheckRun, state: SubmissionState) -> AnyView {
    let is_running = state.is_in_queue() && !run.ok && run.code.is_none();
    let result_badge = match run.code {
        _ if is_running => ui::render_badge(Tone::Accent, "Running"),
        _ if run.ok => ui::render_badge(Tone::Success, "Passed"),
        Some(code) => ui::render_badge(Tone::Danger, format!("Failed with code {code}")),
        None => ui::render_badge(Tone::Danger, "Stopped"),
    };
    let duration = format!("{}.{} s", run.duration_ms / 1000, run.duration_ms % 1000 / 100);
    let header = vec![
        ui::render_mono_text(&run.command),
        ui::render_spacer(),
        ui::render_if(!is_running, || ui::render_muted_text(duration)),
        result_badge,
    ];
    let has_output = !run.output.trim().is_empty();
    let output = ui::render_if(has_output, || ui::render_code_block(vec![ui::render_span("same", &run.output)]));
    ui::render_block("file output", vec![ui::render_inline_group(header), output])
}

fn get_state_tone(state: SubmissionState) -> Tone {
    match state {
        SubmissionState::Merged | SubmissionState::Verified => Tone::Success,
        SubmissionState::Rejected => Tone::Danger,
        SubmissionState::AwaitingApproval | SubmissionState::InReview => Tone::Warning,
        SubmissionState::Queued | SubmissionState::Checking | SubmissionState::Landing => Tone::Accent,
    }
}

fn render_state_badge(state: SubmissionState) -> AnyView {
    ui::render_badge(get_state_tone(state), to_sentence_case(state))
}

/// Renders a one-line summary of `submission` that links to its task.
pub fn render_submission_row(console: Console, submission: &Submission) -> AnyView {
    let submitter = console.get_principal_name(&submission.submitted_by);
    let summary = format!("{submitter} · {} ·", format_count(submission.changed_files.len(), "file"));
    let node_id = console.plan.find_node(&submission.task_id).map(|node| node.id.clone()).unwrap_or_default();
    Row::new(ui::render_tile(get_state_tone(submission.state), Icon::BRANCH), ui::render_text(&submission.title))
        .with_subtitle(vec![ui::render_text(summary), ui::render_elapsed_time(submission.updated_at)])
        .with_trailing(vec![render_state_badge(submission.state)])
        .render_link(console.route.build_url(Page::Tasks, &[("task", &node_id)]), false)
}

pub fn render_submission_details(console: Console, submission: &Submission) -> AnyView {
    let submitter = console.get_principal_name(&submission.submitted_by);
    let approval_url =
        submission.approval_id.as_ref().map(|id| console.route.build_url(Page::Approvals, &[("id", id)]));
    let header = vec![
        render_state_badge(submission.state),
        ui::render_mono_text(abbreviate_commit(&submission.commit)),
        ui::render_text(format!("onto {}, from {submitter}", submission.base_branch)),
        ui::render_optional(approval_url.map(|url| ui::render_link(url, "See the approval"))),
        ui::render_spacer(),
        ui::render_elapsed_time(submission.updated_at),
    ];
    let changed_files = ui::render_chips(submission.changed_files.iter().take(MAX_VISIBLE_FILES));
    let mut children = vec![ui::render_inline_group(header), changed_files];
    for text in [&submission.reason, &submission.pull_request].into_iter().flatten() {
        children.push(ui::render_prose(to_sentence_case(text)));
    }
    for denial in &submission.refused {
        children.push(ui::render_sentence(vec![ui::render_mono_text(&denial.path), ui::render_text(&denial.reason)]));
    }
    children.extend(render_checks(submission));
    ui::render_block("well stack", children)
}
