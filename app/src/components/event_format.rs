//! Renders an audit log event as a sentence.

use leptos::prelude::*;
use teamplane_model::EventCategory;
use teamplane_model::approval::ApprovalStatus;
use teamplane_model::audit::Event;
use teamplane_model::id::PrincipalId;
use teamplane_model::plan::truncate_chars;
use teamplane_model::words::format_count;

use super::action_format::{format_action, format_resource};
use super::event_data::{DisplayText, EventData};
use super::event_template::{Segment, get_template};
use crate::console::Console;
use crate::route::Page;
use crate::ui::{self, Icon, Row, Tone};

const MAX_COMMENT_LENGTH: usize = 240;

/// Event categories that share an icon and an option in the timeline's type filter.
pub struct EventGroup {
    pub label: &'static str,
    icon: Icon,
    categories: &'static [EventCategory],
}

impl EventGroup {
    /// Returns the value of `ListEvents::types` that selects this group.
    pub fn to_type_filter(&self) -> String {
        let prefixes: Vec<_> = self.categories.iter().map(|category| format!("{category}.")).collect();
        prefixes.join(",")
    }
}

pub const EVENT_GROUPS: &[EventGroup] = {
    use EventCategory::*;
    &[
        EventGroup { label: "Plan", icon: Icon::MAP, categories: &[Plan, Export] },
        EventGroup { label: "Tasks", icon: Icon::TASK, categories: &[Task] },
        EventGroup { label: "Approvals", icon: Icon::INBOX, categories: &[Approval] },
        EventGroup { label: "Merges", icon: Icon::BRANCH, categories: &[Submit] },
        EventGroup { label: "Leases and writes", icon: Icon::LOCK, categories: &[Lease, Write] },
        EventGroup { label: "Refusals", icon: Icon::ALERT, categories: &[Decision, Guard] },
        EventGroup { label: "Mandates", icon: Icon::KEY, categories: &[Mandate] },
        EventGroup { label: "Memory", icon: Icon::BOOK, categories: &[Memory, Brain] },
        EventGroup { label: "Policy", icon: Icon::SHIELD, categories: &[Policy] },
        EventGroup {
            label: "Team",
            icon: Icon::PEOPLE,
            categories: &[Principal, Role, Token, Invite, Project, Key, Team],
        },
    ]
};

pub fn render_event_row(console: Console, event: &Event) -> AnyView {
    let data = EventData::from_event(event);
    let template = get_template(event, &data);
    let tone = if data.status == Some(ApprovalStatus::Rejected) { Tone::Danger } else { template.tone };
    let mut sentence = vec![render_principal_link(console, "link strong", &event.actor), ui::render_text(" ")];
    sentence.extend(template.segments.iter().map(|segment| render_segment(console, event, &data, *segment)));
    let repeat_badge = data.repeats.map(|count| ui::render_badge(tone, format_count(count, "more time")));
    let category = event.event_type.get_category();
    let group = EVENT_GROUPS.iter().find(|group| group.categories.contains(&category));
    let icon = group.map_or(Icon::CLOCK, |group| group.icon);
    Row::new(ui::render_tile(tone, icon), ui::render_block("sentence", sentence))
        .with_trailing(vec![ui::render_optional(repeat_badge), ui::render_elapsed_time(event.at)])
        .render_row()
}

fn render_segment(console: Console, event: &Event, data: &EventData, segment: Segment) -> AnyView {
    let route = console.route;
    let render_record_link = |page, label| ui::render_link(route.build_url(page, &[("id", data.id.as_str())]), label);
    let render_value = |value: &DisplayText| ui::render_text(value.as_str().replace('\n', ", "));
    match segment {
        Segment::Text(text) => ui::render_text(text),
        Segment::Task => match &event.task {
            Some(task_id) => console.render_node_link(task_id),
            None => ui::render_text("a task"),
        },
        Segment::Action => {
            let resource = data.get_resources(&data.resource).replace('\n', ", ");
            ui::render_text(format_action(console, data.action.as_str(), &resource, data.fields.request))
        }
        Segment::Resources(select_field) => render_resources(console, data.get_resources(select_field(data))),
        Segment::ApprovalLink(label) => render_record_link(Page::Approvals, label),
        Segment::MandateLink(label) => render_record_link(Page::Mandates, label),
        Segment::NoteLink(label) if data.redacted => ui::render_text(label),
        Segment::NoteLink(label) => render_record_link(Page::Memory, label),
        Segment::Principal => render_principal_link(console, "link", &data.principal_id),
        Segment::NewPrincipal => render_principal_link(console, "link", &data.id.as_str().into()),
        Segment::LeaseHolder => render_principal_link(console, "link", &data.principal),
        Segment::MandateSubject => render_principal_link(console, "link", &data.claims.subject),
        Segment::Reason => render_comment(console, data, data.reason.as_str()),
        Segment::Comment => render_comment(console, data, data.note.as_str()),
        Segment::ApprovalStatus => ui::render_text(data.status.map(|status| status.to_string()).unwrap_or_default()),
        Segment::BrainPart => render_value(&data.part),
        Segment::NewStatus => render_value(&data.to),
        Segment::PlanVersion => {
            ui::render_link(route.build_url(Page::Plan, &[]), format!("version {}", data.version.as_str()))
        }
        Segment::PolicyVersion => render_value(&data.version),
        Segment::ProjectName => render_value(&data.name),
        Segment::Role => render_value(&data.role),
        Segment::TaskCount => render_value(&data.tasks),
        Segment::UnknownType => {
            ui::render_text(format!("recorded “{}”", event.event_type.as_str().replace(['.', '_'], " ")))
        }
    }
}

/// Renders the name of `principal` as a link to the timeline of their events.
fn render_principal_link(console: Console, class: &'static str, principal: &PrincipalId) -> AnyView {
    let url = console.route.build_url(Page::Timeline, &[("person", principal)]);
    ui::render_anchor(class, url, false, vec![ui::render_text(console.get_principal_name(principal))])
}

/// Renders `resources`, which has one resource per line, as a link to the Leases page.
fn render_resources(console: Console, resources: &str) -> AnyView {
    let names: Vec<_> = resources.lines().map(|resource| format_resource(console, resource)).collect();
    let names = names.join(", ");
    let label = ui::render_mono_text(if names.is_empty() { "a file" } else { &names });
    ui::render_anchor("link", console.route.build_url(Page::Leases, &[]), false, vec![label])
}

/// Renders `comment` after a colon, with each mention of the event's resource replaced by its display name.
fn render_comment(console: Console, data: &EventData, comment: &str) -> AnyView {
    let resource = data.resource.as_ref().map_or("", DisplayText::as_str);
    let comment = comment.replace(resource, &format_resource(console, resource));
    ui::render_if(!comment.is_empty(), || {
        ui::render_muted_text(format!(": {}", truncate_chars(&comment, MAX_COMMENT_LENGTH)))
    })
}
