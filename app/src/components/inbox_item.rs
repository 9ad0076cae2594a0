//! The title, list row and controls of an inbox item.

use leptos::prelude::*;
use teamplane_model::approval::{Approval, ApprovalKind, ApprovalStatus};

use super::action_format::{format_action, format_resource, format_task_title};
use crate::console::approval_fields::{self, PUSH_ACTION};
use crate::console::{Console, InboxItem};
use crate::route::Page;
use crate::text::to_sentence_case;
use crate::ui::{self, Button, Denial, Icon, Row, Tone, Variant};

/// How one kind of inbox item is presented.
pub struct ItemCategory {
    pub label: &'static str,
    pub tone: Tone,
    icon: Icon,
}

pub fn get_item_category(item: &InboxItem) -> ItemCategory {
    let InboxItem::Approval(approval) = item else {
        return ItemCategory { label: "Memory", tone: Tone::Neutral, icon: Icon::BOOK };
    };
    match approval.kind {
        ApprovalKind::PlanEdit => ItemCategory { label: "Plan edit", tone: Tone::Accent, icon: Icon::MAP },
        ApprovalKind::Action if approval_fields::is_merge(approval) => {
            ItemCategory { label: "Merge", tone: Tone::Success, icon: Icon::BRANCH }
        }
        ApprovalKind::Action => ItemCategory { label: "Action", tone: Tone::Warning, icon: Icon::SHIELD },
    }
}

pub fn build_item_url(console: Console, item: &InboxItem) -> String {
    console.route.build_url(Page::Approvals, &[("id", item.get_id().as_str())])
}

pub fn format_item_title(console: Console, item: &InboxItem) -> String {
    match item {
        InboxItem::RuleProposal(note) => format!("Make “{}” a rule", note.topic),
        InboxItem::ShareProposal(note) => format!("Share your note on “{}” with the team", note.topic),
        InboxItem::Approval(approval) => format_approval_title(console, approval),
    }
}

fn format_approval_title(console: Console, approval: &Approval) -> String {
    let format_task = || format_task_title(console, approval.task.as_ref());
    if approval.kind == ApprovalKind::PlanEdit {
        if let Some(paths) = approval_fields::get_denied_paths(approval) {
            return format!("Let {} write {}", format_task(), paths.join(", "));
        }
        if let Some(reason) = approval_fields::get_request_reason(approval) {
            return to_sentence_case(reason);
        }
    }
    let resource = approval.resource.to_string();
    if approval_fields::is_merge(approval) && approval.action == PUSH_ACTION {
        return format!("Land {} on {}", format_task(), format_resource(console, &resource));
    }
    let options = approval_fields::get_action_options(approval);
    to_sentence_case(format_action(console, &approval.action, &resource, options))
}

pub fn render_item_row(console: Console, item: &InboxItem, url: String, is_current: bool) -> AnyView {
    let category = get_item_category(item);
    let subtitle = format!("{} · {}", console.get_principal_name(item.get_requester()), category.label);
    let status = match item {
        InboxItem::Approval(approval) => render_approval_status(approval),
        _ => ui::render_elapsed_time(item.get_creation_time()),
    };
    Row::new(ui::render_tile(category.tone, category.icon), ui::render_text(format_item_title(console, item)))
        .with_subtitle(vec![ui::render_text(subtitle)])
        .with_trailing(vec![status])
        .render_link(url, is_current)
}

/// Renders the time until a pending approval expires, or the outcome of any other.
pub fn render_approval_status(approval: &Approval) -> AnyView {
    match approval.status {
        ApprovalStatus::Pending => ui::render_countdown(approval.expires_at),
        ApprovalStatus::Approved => ui::render_badge(Tone::Success, "Approved"),
        ApprovalStatus::Consumed => ui::render_badge(Tone::Success, "Approved and used"),
        ApprovalStatus::Rejected => ui::render_badge(Tone::Danger, "Rejected"),
        status => ui::render_badge(Tone::Neutral, to_sentence_case(status)),
    }
}

/// Returns the reason why the viewer may not approve or reject `item`.
pub fn predict_resolution_denial(console: Console, item: &InboxItem) -> Denial {
    let item = item.clone();
    console.predict_denial(move |viewer| match &item {
        InboxItem::Approval(approval) => viewer.to_authority().check_can_resolve(approval),
        InboxItem::RuleProposal(_) | InboxItem::ShareProposal(_) => Ok(()),
    })
}

/// Renders the Reject and Approve buttons, for use outside the Approvals page.
pub fn render_resolution_buttons(console: Console, item: &InboxItem) -> AnyView {
    let render_button = |button: Button, approve: bool| {
        let request = item.build_resolution(approve, None);
        let resolve_item = move || console.store.spawn_mutation_request(request.clone(), format_resolution(approve));
        button.with_denial(predict_resolution_denial(console, item)).render_with_handler(resolve_item)
    };
    ui::render_inline_group(vec![
        render_button(Button::new("Reject"), false),
        render_button(Button::new("Approve").with_variant(Variant::Primary), true),
    ])
}

pub fn format_resolution(approve: bool) -> &'static str {
    if approve { "Approved" } else { "Rejected" }
}
