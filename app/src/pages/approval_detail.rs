//! The details of one inbox item or resolved approval, and the controls that resolve it.

use leptos::prelude::*;
use leptos::task::spawn_local;
use serde_json::Value;
use teamplane_model::approval::{Approval, ApprovalKind, ApprovalStatus, ShowApproval};
use teamplane_model::gate::{ShowDiff, ShowQueue};

use super::note::render_note_body;
use crate::browser;
use crate::components::diff::{render_code_diff, render_plan_diff};
use crate::components::inbox_item::{
    format_item_title, format_resolution, get_item_category, predict_resolution_denial, render_approval_status,
};
use crate::components::submission::render_checks;
use crate::console::approval_fields::{SUBMISSION_FIELD, is_merge};
use crate::console::{Console, InboxItem, InboxItemId};
use crate::data::{topics, use_fallible_query, use_query};
use crate::route::Page;
use crate::text::{format_json, to_sentence_case};
use crate::ui::{self, Button, Field, Icon, Variant};

pub fn render_item_details(console: Console, id: InboxItemId) -> AnyView {
    let input = ShowApproval { id: id.as_str().into(), wait_seconds: None };
    let pending_item = Memo::new(move |_| console.inbox.list_items().into_iter().find(|item| item.get_id() == id));
    let stored_approval = use_query(topics::APPROVALS, move || input.clone());
    let item = Memo::new(move |_| {
        pending_item.get().or_else(|| Some(InboxItem::Approval(Approval::clone(&*stored_approval.get_value()?))))
    });
    let summary = ui::render_reactive(move || match item.get() {
        Some(item) => render_summary(console, &item),
        None => ui::render_query(stored_approval, |_| ui::render_nothing()),
    });
    let subject = render_once_per_item(console, item, render_subject);
    let resolution_bar = render_once_per_item(console, pending_item, render_resolution_bar);
    ui::render_block("article", vec![summary, subject, resolution_bar])
}

/// Calls `render` only when the id of `item` changes, so that other updates keep the view's state.
fn render_once_per_item(
    console: Console,
    item: Memo<Option<InboxItem>>,
    render: fn(Console, InboxItem) -> AnyView,
) -> AnyView {
    ui::render_with_key(
        move || item.get().map(|item| item.get_id()),
        move |_| ui::render_optional(item.get().map(|item| render(console, item))),
    )
}

fn render_summary(console: Console, item: &InboxItem) -> AnyView {
    let category = get_item_category(item);
    let mut properties = vec![("Asked by", console.render_attribution(item.get_requester(), item.get_creation_time()))];
    if let InboxItem::Approval(approval) = item {
        properties.extend(list_approval_properties(console, approval));
    }
    ui::render_stack(vec![
        ui::render_inline_group(vec![ui::render_badge(category.tone, category.label)]),
        ui::render_heading(format_item_title(console, item)),
        ui::render_properties(properties),
    ])
}

fn list_approval_properties(console: Console, approval: &Approval) -> Vec<(&'static str, AnyView)> {
    let mut properties = Vec::new();
    if let Some(task_id) = &approval.task {
        properties.push(("Task", console.render_node_link(task_id)));
    }
    if let Some(rule_id) = &approval.rule_id {
        let url = console.route.build_url(Page::Policy, &[("rule", rule_id)]);
        properties.push(("Rule", ui::render_link(url, rule_id)));
    } else if is_merge(approval) {
        properties.push(("Why", ui::render_text("It is unplanned work, or its task has neither a scope nor a check.")));
    }
    properties.push(("Needs", ui::render_text(to_sentence_case(approval.required_role))));
    let status_label = if approval.status == ApprovalStatus::Pending { "Time" } else { "Outcome" };
    properties.push((status_label, render_approval_status(approval)));
    if let (Some(resolver), Some(resolved_at)) = (&approval.resolved_by, approval.resolved_at) {
        properties.push(("Answered by", console.render_attribution(resolver, resolved_at)));
    }
    if let Some(reason) = &approval.reason {
        properties.push(("Reason", ui::render_prose(reason)));
    }
    properties
}

/// Renders exactly what approving `item` would allow.
fn render_subject(console: Console, item: InboxItem) -> AnyView {
    match item {
        InboxItem::RuleProposal(note) | InboxItem::ShareProposal(note) => {
            ui::render_section("The note", render_note_body(console, &note))
        }
        InboxItem::Approval(approval) => match approval.kind {
            ApprovalKind::PlanEdit => render_plan_changes(console, &approval),
            ApprovalKind::Action => {
                let action = render_exact_action(console, &approval);
                let merge_review = ui::render_if(is_merge(&approval), || render_merge_review(console, approval));
                ui::render_block("article", vec![merge_review, action])
            }
        },
    }
}

fn render_plan_changes(console: Console, proposal: &Approval) -> AnyView {
    let map_link = ui::render_if(proposal.status == ApprovalStatus::Pending, || {
        let url = console.route.build_url(Page::Plan, &[("proposal", &proposal.id)]);
        ui::render_inline_group(vec![ui::render_link_button(url, Some(Icon::MAP), "See it on the map")])
    });
    ui::render_section("Changes to the plan", ui::render_stack(vec![render_plan_diff(console, proposal), map_link]))
}

/// Renders the action, the resource and every requester-defined field. Nested objects are flattened to dotted names.
fn render_exact_action(console: Console, approval: &Approval) -> AnyView {
    let mut properties = vec![
        ("Action".into(), ui::render_mono_text(&approval.action)),
        ("On".into(), ui::render_mono_text(approval.resource.to_string())),
    ];
    let mut stack: Vec<_> = approval.fields.iter().rev().map(|(name, value)| (name.clone(), value)).collect();
    while let Some((name, value)) = stack.pop() {
        match (value, &approval.task) {
            (Value::Object(fields), _) => {
                stack.extend(fields.iter().rev().map(|(key, value)| (format!("{name}.{key}"), value)));
            }
            // The merge review shows the submission.
            _ if name == SUBMISSION_FIELD && is_merge(approval) => {}
            (Value::String(text), Some(task_id)) if text == task_id => {
                let task_id = task_id.clone();
                properties.push((name, ui::render_reactive(move || console.render_node_link(&task_id))));
            }
            _ => properties.push((name, ui::render_span("mono prose", format_json(value)))),
        }
    }
    ui::render_section("The exact action", ui::render_block("well", vec![ui::render_properties(properties)]))
}

/// Renders the diff and the checks of the submission that waits for `approval`.
fn render_merge_review(console: Console, approval: Approval) -> AnyView {
    let Approval { id: approval_id, task: task_id, .. } = approval;
    let queue = use_query(topics::GATE, move || ShowQueue { task: task_id.clone().map(String::from), limit: None });
    let submission = Memo::new(move |_| {
        let queue = queue.get_value()?;
        let mut submissions = queue.waiting.iter().chain(&queue.settled);
        submissions.find(|submission| submission.approval_id.as_ref() == Some(&approval_id)).cloned()
    });
    let render_check_list = move || {
        let checks = submission.read().as_ref().map(render_checks).unwrap_or_default();
        if checks.is_empty() {
            ui::render_muted_text("The gate runs them once this is approved and submitted again.")
        } else {
            ui::render_stack(checks)
        }
    };
    let get_submission_id = move || submission.get().map(|submission| submission.id);
    ui::render_with_key(get_submission_id, move |id| {
        let diff = use_fallible_query(topics::NONE, move || console.require_access(ShowDiff { id: id.clone() }));
        let sections = vec![
            ui::render_section("Code", ui::render_query(diff, render_code_diff)),
            ui::render_section("Checks", ui::render_reactive(render_check_list)),
        ];
        ui::render_block("article", sections)
    })
}

/// Returns the item after `id` in the inbox. It wraps around to the first, and is never `id` itself.
fn find_next_item_id(console: Console, id: &InboxItemId) -> Option<InboxItemId> {
    let ids: Vec<_> = console.inbox.list_items().iter().map(InboxItem::get_id).collect();
    let from_current = ids.iter().skip_while(|other_id| *other_id != id);
    from_current.chain(&ids).find(|other_id| *other_id != id).cloned()
}

fn render_resolution_bar(console: Console, item: InboxItem) -> AnyView {
    let reason = RwSignal::new(String::new());
    let error = RwSignal::new(None);
    let is_submitting = StoredValue::new(false);
    let denial = predict_resolution_denial(console, &item);
    let accepts_reason = matches!(item, InboxItem::Approval(_));
    let item = StoredValue::new(item);
    let resolve_item = move |approve: bool| {
        if let Some(denial) = denial.get() {
            return console.store.toasts.show_warning(denial);
        }
        if is_submitting.get_value() {
            return;
        }
        is_submitting.set_value(true);
        let item = item.get_value();
        let id = item.get_id();
        let next_id = find_next_item_id(console, &id);
        let request = item.build_resolution(approve, Some(reason.get()).filter(|reason| !reason.trim().is_empty()));
        spawn_local(async move {
            if let Err(cause) = console.store.send_mutation(request, format_resolution(approve)).await {
                error.try_set(Some(cause));
                is_submitting.try_set_value(false);
                return;
            }
            let is_still_selected = console.route.get_param_untracked("id").as_deref() == Some(id.as_str());
            if is_still_selected && let Some(next_id) = next_id {
                console.route.set_params(&[("id", next_id.as_str())]);
            }
        });
    };
    Effect::new(move || {
        browser::add_shortcut_handler(move |key| {
            match key {
                "a" => resolve_item(true),
                "r" => resolve_item(false),
                _ => return false,
            }
            true
        });
    });
    let reason_field = ui::render_if(accepts_reason, || {
        Field::new("Reason").with_hidden_label().with_placeholder("Add a reason (optional)").bind_signal(reason)
    });
    let reject_button =
        Button::new("Reject").with_shortcut("R").with_denial(denial).render_with_handler(move || resolve_item(false));
    let approve_button = Button::new("Approve")
        .with_variant(Variant::Primary)
        .with_shortcut("A")
        .with_denial(denial)
        .render_with_handler(move || resolve_item(true));
    let children = vec![
        ui::render_error_banner(error),
        ui::render_reactive(move || ui::render_optional(denial.get().map(ui::render_muted_text))),
        ui::render_inline_group(vec![reason_field, reject_button, approve_button]),
    ];
    ui::render_block("verdict", children)
}
