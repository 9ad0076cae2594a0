//! The details of one task: its description, its submissions and its events.

use leptos::prelude::*;
use teamplane_model::audit::ListEvents;
use teamplane_model::gate::ShowQueue;
use teamplane_model::id::{NodeId, TaskId};
use teamplane_model::plan::{NodeView, ShowNode};

use super::task_actions::render_task_actions;
use super::timeline::render_event_feed;
use crate::components::obstacles::render_obstacles;
use crate::components::submission::render_submission_details;
use crate::console::Console;
use crate::data::{topics, use_query};
use crate::route::Page;
use crate::text::abbreviate_commit;
use crate::ui::{self, Tone};

const MAX_SETTLED_SUBMISSIONS: u32 = 5;

pub fn render_task_details(console: Console, id: NodeId) -> AnyView {
    let task = use_query(topics::PLAN, move || ShowNode { id: id.to_string() });
    let get_task_id = move || task.get_value().map(|task| task.node.task_id.clone().unwrap_or_default());
    let body = ui::render_with_key(get_task_id, move |task_id| {
        let description = ui::render_query(task, move |task| render_description(console, task));
        // A module has no task id, and so no actions, submissions or events.
        if task_id.is_empty() {
            return description;
        }
        let event_filter = ListEvents { task: Some(task_id.to_string()), ..ListEvents::default() };
        let children = vec![
            render_task_actions(console, task, &task_id),
            description,
            render_submissions(console, task_id),
            ui::render_section("Story", render_event_feed(console, event_filter)),
        ];
        ui::render_block("article", children)
    });
    ui::render_block("article", vec![ui::render_query(task, render_task_header), body])
}

fn render_task_header(task: &NodeView) -> AnyView {
    let status = ui::render_inline_group(vec![
        ui::render_status_icon(task.node.status),
        ui::render_text(ui::format_status(task.node.status)),
        ui::render_optional(task.order.map(|order| ui::render_muted_text(format!("#{order}")))),
    ]);
    ui::render_stack(vec![status, ui::render_heading(&task.node.title)])
}

fn render_description(console: Console, task: &NodeView) -> AnyView {
    let node = &task.node;
    let obstacles = console.plan.get_snapshot().and_then(|plan| {
        let index = plan.board.find_index(&node.id)?;
        Some(render_obstacles(console, &plan.board, index, Page::Tasks))
    });
    let render_list_section = |title, items: &[String]| {
        ui::render_if(!items.is_empty(), || ui::render_section(title, ui::render_bullet_list(items)))
    };
    let children = vec![
        render_task_properties(console, task),
        ui::render_optional(obstacles),
        ui::render_optional(node.note.as_ref().map(|note| ui::render_section("Note", ui::render_prose(note)))),
        render_list_section("Acceptance", &node.acceptance),
        render_list_section("Evidence", &node.evidence),
    ];
    ui::render_block("article", children)
}

fn render_task_properties(console: Console, NodeView { node, holder, .. }: &NodeView) -> AnyView {
    let mut properties = Vec::new();
    if let Some(holder) = holder {
        let state = if holder.reserved {
            ui::render_badge(Tone::Neutral, "Away, with changes")
        } else {
            ui::render_elapsed_time(holder.since)
        };
        properties.push(("Worker", ui::render_inline_group(vec![console.render_principal(&holder.principal), state])));
    }
    if let Some(assignee) = &node.assignee {
        properties.push(("Assignee", console.render_principal(assignee)));
    }
    if let Some(module_id) = &node.parent {
        properties.push(("Module", console.render_node_link(module_id)));
    }
    properties.push(("Priority", ui::render_text(format!("P{}", node.priority))));
    let patterns = console.plan.get_effective_scope(&node.id);
    let scope =
        if patterns.is_empty() { ui::render_badge(Tone::Warning, "Unscoped") } else { ui::render_chips(patterns) };
    properties.push(("Scope", scope));
    if !node.verify.is_empty() {
        properties.push(("Checks", ui::render_chips(&node.verify)));
    }
    if let Some(commit) = &node.landed {
        properties.push(("Landed as", ui::render_mono_text(abbreviate_commit(commit))));
    }
    ui::render_properties(properties)
}

fn render_submissions(console: Console, task_id: TaskId) -> AnyView {
    let build_input = move || ShowQueue { task: Some(task_id.to_string()), limit: Some(MAX_SETTLED_SUBMISSIONS) };
    let queue = use_query(topics::GATE, build_input);
    // Check output emits no events, so it is polled on each clock tick while a submission is in the queue.
    Effect::new(move || {
        console.store.now.track();
        let Some(queue) = untrack(|| queue.get_value()) else { return };
        if queue.waiting.iter().any(|submission| submission.state.is_in_queue()) {
            console.store.invalidate_entries(|entry_topics| entry_topics == topics::GATE);
        }
    });
    ui::render_query(queue, move |queue| {
        let submissions = queue.waiting.iter().chain(&queue.settled);
        let views: Vec<_> = submissions.map(|submission| render_submission_details(console, submission)).collect();
        ui::render_if(!views.is_empty(), || ui::render_section("At the gate", ui::render_stack(views)))
    })
}
