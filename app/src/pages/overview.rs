//! The Overview page: progress, the inbox, active workers, the merge queue and the critical path.

use leptos::prelude::*;
use teamplane_model::audit::ListEvents;
use teamplane_model::gate::ShowQueue;
use teamplane_model::plan::{Holder, Status, truncate_chars};
use teamplane_model::words::{format_count, format_thousands};

use super::tasks::render_task_row;
use crate::components::enforcement::render_enforcement_banners;
use crate::components::event_format::render_event_row;
use crate::components::inbox_item::{build_item_url, render_item_row};
use crate::components::submission::render_submission_row;
use crate::console::{Board, Console, Progress, SavedPlan};
use crate::data::{topics, use_query};
use crate::route::{Page, Params};
use crate::ui::{self, Row, Tone};

const MAX_ROWS_PER_CARD: usize = 6;
const MAX_SETTLED_SUBMISSIONS: u32 = 3;
const MAX_GOAL_LENGTH: usize = 300;

/// An onboarding step, with a command and a link that each accomplish it.
struct SetupStep {
    title: &'static str,
    description: &'static str,
    command: &'static str,
    link_label: &'static str,
    link_page: Page,
    link_params: Params<'static>,
}

const WRITE_PLAN_STEP: SetupStep = SetupStep {
    title: "Write the plan",
    description: "Agents take their tasks from a plan that a person approved. \
                  Draw one, or import the one that you have.",
    command: "teamplane plan import .beads/issues.jsonl",
    link_label: "Open the plan",
    link_page: Page::Plan,
    link_params: &[],
};

const CONNECT_AGENT_STEP: SetupStep = SetupStep {
    title: "Connect an agent",
    description: "It then takes its next task from the plan, and every write passes the guard.",
    command: "teamplane connect claude",
    link_label: "See every host",
    link_page: Page::Team,
    link_params: &[("tab", "connect")],
};

pub fn render_overview_page(console: Console) -> AnyView {
    let render_view_all =
        |page: Page, params: Params| vec![ui::render_link(console.route.build_url(page, params), "View all")];
    let workers = console.plan.render_snapshot(move |plan| render_workers(console, plan));
    let critical_path = console.plan.render_snapshot(move |plan| render_critical_path(console, plan));
    let left_column = ui::render_stack(vec![
        ui::render_card("Needs you", render_view_all(Page::Approvals, &[]), render_inbox_preview(console)),
        ui::render_card("Working now", render_view_all(Page::Tasks, &[]), workers),
        ui::render_card("Merge queue", vec![], render_merge_queue(console)),
    ]);
    let right_column = ui::render_stack(vec![
        ui::render_card("Critical path", render_view_all(Page::Plan, &[("critical", "on")]), critical_path),
        ui::render_card("Latest activity", render_view_all(Page::Timeline, &[]), render_latest_events(console)),
    ]);
    let body = vec![
        console.plan.render_snapshot(move |plan| render_plan_summary(console, plan)),
        render_enforcement_banners(console, usize::MAX),
        ui::render_block("columns", vec![left_column, right_column]),
    ];
    ui::render_page(vec![], vec![ui::render_scroll_area("dashboard", body)])
}

fn render_inbox_preview(console: Console) -> AnyView {
    ui::render_query(console.inbox.pending_approvals, move |_| {
        let items = console.inbox.list_items().into_iter().take(MAX_ROWS_PER_CARD);
        let rows = items.map(|item| render_item_row(console, &item, build_item_url(console, &item), false)).collect();
        ui::render_rows(rows, || ui::render_placeholder("Nothing is waiting for you."))
    })
}

fn render_merge_queue(console: Console) -> AnyView {
    let queue = use_query(topics::GATE, || ShowQueue { task: None, limit: Some(MAX_SETTLED_SUBMISSIONS) });
    ui::render_query(queue, move |queue| {
        let submissions = queue.waiting.iter().chain(&queue.settled);
        let rows = submissions.map(|submission| render_submission_row(console, submission)).collect();
        ui::render_rows(rows, || ui::render_placeholder("Nothing has been submitted yet."))
    })
}

fn render_latest_events(console: Console) -> AnyView {
    let build_input =
        || ListEvents { newest_first: true, limit: Some(MAX_ROWS_PER_CARD as u32), ..ListEvents::default() };
    ui::render_query(use_query(topics::ALL, build_input), move |page| {
        ui::render_block("feed", page.events.iter().map(|event| render_event_row(console, event)).collect())
    })
}

/// Renders the plan's name, goal and task counts, and the next setup step if one remains.
fn render_plan_summary(console: Console, plan: &SavedPlan) -> AnyView {
    let Progress { done_count, total_count } = plan.board.compute_total_progress();
    if total_count == 0 {
        return render_setup_step(console, &WRITE_PLAN_STEP);
    }
    let name = if plan.info.name.is_empty() { console.get_project_name().into() } else { plan.info.name.clone() };
    let intro =
        vec![ui::render_span("lead", name), ui::render_muted_text(truncate_chars(&plan.info.goal, MAX_GOAL_LENGTH))];
    let progress = vec![
        ui::render_muted_text(format!(
            "{} of {} done",
            format_thousands(done_count as u64),
            format_count(total_count, "task")
        )),
        ui::render_progress_bar(done_count, total_count),
    ];
    let figures = vec![
        ui::render_block("figure wide", progress),
        render_status_count(console, &plan.board, Status::Doing),
        render_status_count(console, &plan.board, Status::Ready),
        render_status_count(console, &plan.board, Status::Blocked),
    ];
    let is_only_member = console.names.get_value().is_some_and(|names| names.names.len() < 2);
    ui::render_stack(vec![
        ui::render_block("intro", intro),
        ui::render_block("figures", figures),
        ui::render_if(is_only_member, || render_setup_step(console, &CONNECT_AGENT_STEP)),
    ])
}

fn render_setup_step(console: Console, step: &SetupStep) -> AnyView {
    let url = console.route.build_url(step.link_page, step.link_params);
    let link = ui::render_anchor("button primary", url, false, vec![ui::render_text(step.link_label)]);
    let children = vec![
        ui::render_span("lead", step.title),
        ui::render_muted_text(step.description),
        ui::render_copyable_text(step.command),
        ui::render_inline_group(vec![link]),
    ];
    ui::render_card("Next step", vec![], ui::render_block("form", children))
}

/// Renders the number of tasks with `status`, as a link to the plan with that filter.
fn render_status_count(console: Console, board: &Board, status: Status) -> AnyView {
    let task_count = board.list_task_indexes().filter(|index| board.get_status(*index) == status).count();
    let label = vec![ui::render_status_icon(status), ui::render_muted_text(ui::format_status(status))];
    let children = vec![ui::render_inline_group(label), ui::render_span("lead", task_count.to_string())];
    ui::render_anchor("figure", console.route.build_url(Page::Plan, &[("show", &status.to_string())]), false, children)
}

fn render_workers(console: Console, plan: &SavedPlan) -> AnyView {
    let rows = plan.holders.iter().map(|holder| render_worker_row(console, &plan.board, holder)).collect();
    ui::render_rows(rows, || ui::render_placeholder("Nobody has claimed a task."))
}

fn render_worker_row(console: Console, board: &Board, holder: &Holder) -> AnyView {
    let state_badge = match holder {
        Holder { reserved: true, .. } => ui::render_badge(Tone::Neutral, "Away"),
        Holder { guarded: true, .. } => ui::render_badge(Tone::Success, "Guarded"),
        _ => ui::render_badge(Tone::Warning, "Not guarded"),
    };
    let subtitle =
        vec![ui::render_text(format!("{} · started", holder.display)), ui::render_elapsed_time(holder.since)];
    Row::new(ui::render_avatar(&holder.display), ui::render_text(board.get_title(&holder.node_id)))
        .with_subtitle(subtitle)
        .with_trailing(vec![state_badge])
        .render_link(console.route.build_url(Page::Tasks, &[("task", &holder.node_id)]), false)
}

fn render_critical_path(console: Console, plan: &SavedPlan) -> AnyView {
    let path = plan.board.schedule.find_critical_path();
    let indexes = path.iter().take(MAX_ROWS_PER_CARD).filter_map(|node| plan.board.find_index(&node.id));
    let mut rows: Vec<_> = indexes.map(|index| render_task_row(console, plan, index, false)).collect();
    if path.len() > 1 {
        let footnote = format!("{} must still be done one after another.", format_count(path.len(), "task"));
        rows.push(ui::render_span("footnote", footnote));
    }
    ui::render_rows(rows, || ui::render_placeholder("No work is left."))
}
