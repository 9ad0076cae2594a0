//! The Timeline page: the audit log as sentences, newest first, with infinite scrolling.

use leptos::prelude::*;
use leptos::task::spawn_local;
use teamplane_model::audit::{Event, Events, ListEvents, Verdict, VerifyAudit};
use teamplane_model::id::TaskId;
use teamplane_model::words::format_count;

use crate::components::event_format::{EVENT_GROUPS, render_event_row};
use crate::console::Console;
use crate::data::{topics, use_query};
use crate::ui::{self, Button, Field, Icon, SelectOption, Tone};

const PAGE_SIZE: u32 = 50;
/// A longer log is verified only on request.
const MAX_AUTO_VERIFY_EVENTS: u64 = 300_000;
const MAX_TASK_OPTIONS: usize = 300;

pub fn render_timeline_page(console: Console) -> AnyView {
    let actor_param = console.route.use_param("person");
    let task_param = console.route.use_id_param::<TaskId>("task");
    let type_param = console.route.use_param("type");
    let principal_options = Memo::new(move |_| console.list_principal_options("Everybody"));
    let task_options = Memo::new(move |_| list_task_options(console, task_param));
    let group_options = EVENT_GROUPS.iter().map(|group| SelectOption::new(group.to_type_filter(), group.label));
    let type_options = [SelectOption::new("", "Every type")].into_iter().chain(group_options).collect();
    let toolbar = vec![
        ui::render_reactive(move || render_filter_select("Person", "person", principal_options.get())),
        ui::render_reactive(move || render_filter_select("Task", "task", task_options.get())),
        render_filter_select("Type", "type", type_options),
        ui::render_spacer(),
        render_chain_verification(console),
    ];
    let build_filter = move || ListEvents {
        actor: actor_param.get(),
        task: task_param.get().map(String::from),
        types: type_param.get(),
        ..ListEvents::default()
    };
    let get_filter_key = move || serde_json::to_string(&build_filter()).ok();
    let feed = ui::render_with_key(get_filter_key, move |_| render_event_feed(console, build_filter()));
    ui::render_page(toolbar, vec![ui::render_scroll_area("column", vec![feed])])
}

fn render_filter_select(label: &'static str, param: &'static str, options: Vec<SelectOption>) -> AnyView {
    Field::new(label).with_hidden_label().with_options(options).bind_param(param)
}

/// Lists tasks newest first. Started tasks and the selected one precede the others, so that the limit keeps them.
fn list_task_options(console: Console, selected_id: Memo<Option<TaskId>>) -> Vec<SelectOption> {
    let plan = console.plan.get_snapshot();
    let nodes = plan.iter().flat_map(|plan| plan.board.get_nodes().iter().rev());
    let (preferred, others): (Vec<_>, Vec<_>) =
        nodes.partition(|node| node.started_at.is_some() || node.task_id == selected_id.get());
    let options = preferred
        .into_iter()
        .chain(others)
        .filter_map(|node| Some(SelectOption::new(node.task_id.as_ref()?, &node.title)))
        .take(MAX_TASK_OPTIONS);
    [SelectOption::new("", "Every task")].into_iter().chain(options).collect()
}

/// Renders the result of verifying the audit log's hash chain, and a button that verifies it again.
fn render_chain_verification(console: Console) -> AnyView {
    // Verification reads the whole log, so it is not a query, which rendering would wait for and events would repeat.
    let verifies_automatically = console.store.cursor.get_value() <= MAX_AUTO_VERIFY_EVENTS;
    let result = RwSignal::new(None);
    let is_requested = RwSignal::new(verifies_automatically);
    let verify_chain = move || {
        result.set(None);
        is_requested.set(true);
        spawn_local(async move {
            result.try_set(Some(console.store.call_operation(VerifyAudit {}).await));
        });
    };
    if verifies_automatically {
        Effect::new(verify_chain);
    }
    let badge = ui::render_reactive(move || match result.get() {
        None if !is_requested.get() => ui::render_badge(Tone::Neutral, "A long chain is checked when you ask"),
        None => ui::render_badge(Tone::Neutral, "Checking the chain…"),
        Some(Err(_)) => ui::render_badge(Tone::Warning, "Chain not checked"),
        Some(Ok(verdict)) => render_verdict_badge(verdict),
    });
    let verify_button = Button::from_icon(Icon::SHIELD, "Verify the chain again").render_with_handler(verify_chain);
    ui::render_inline_group(vec![badge, verify_button])
}

fn render_verdict_badge(verdict: Verdict) -> AnyView {
    if verdict.ok {
        return ui::render_badge(
            Tone::Success,
            format!("Chain verified: {}", format_count(verdict.events as usize, "event")),
        );
    }
    let seq = verdict.broken_at.unwrap_or(verdict.events + 1);
    let reason = verdict.reason.unwrap_or_default();
    ui::render_badge(Tone::Danger, format!("Chain broken at event {seq}: {reason}"))
}

/// The events that a feed displays, newest first and without gaps.
#[derive(Clone, Default, PartialEq)]
struct Feed {
    events: Vec<Event>,
    has_more: bool,
}

/// The most recently loaded page of older events.
struct OlderPage {
    before_seq: u64,
    page: Events,
}

impl Feed {
    /// Starts from `newest_page`, and appends the rest of `previous` and then `older_page` if they are contiguous.
    fn from_pages(newest_page: &Events, previous: Option<&Self>, older_page: Option<&OlderPage>) -> Self {
        let mut feed = Self { events: newest_page.events.clone(), has_more: newest_page.more };
        let Some(oldest_seq) = feed.get_oldest_seq() else { return feed };
        // After a burst of more than one page, `previous` does not overlap the newest page and would leave a gap.
        let Some(previous) = previous.filter(|previous| previous.find_event(oldest_seq).is_some()) else { return feed };
        feed.events.extend(previous.events.iter().filter(|event| event.seq < oldest_seq).cloned());
        feed.has_more = previous.has_more;
        if let Some(OlderPage { before_seq, page }) = older_page
            && feed.get_oldest_seq() == Some(*before_seq)
        {
            feed.events.extend(page.events.iter().cloned());
            feed.has_more = page.more;
        }
        feed
    }

    fn get_oldest_seq(&self) -> Option<u64> {
        self.events.last().map(|event| event.seq)
    }

    fn find_event(&self, seq: u64) -> Option<&Event> {
        self.events.iter().find(|event| event.seq == seq)
    }
}

/// Renders the events that match `filter`. New events appear at the top, and older ones load on scrolling.
pub fn render_event_feed(console: Console, filter: ListEvents) -> AnyView {
    let page_request = StoredValue::new(ListEvents { newest_first: true, limit: Some(PAGE_SIZE), ..filter });
    let newest_page = use_query(topics::ALL, move || page_request.get_value());
    let older_page = RwSignal::new(None::<OlderPage>);
    let is_loading = RwSignal::new(false);
    let feed = Memo::new(move |previous: Option<&Feed>| match newest_page.get_value() {
        Some(newest_page) => Feed::from_pages(&newest_page, previous, older_page.read().as_ref()),
        None => previous.cloned().unwrap_or_default(),
    });
    let load_older_page = move || {
        let Some(before_seq) = feed.read_untracked().get_oldest_seq() else { return };
        is_loading.set(true);
        let request = ListEvents { before: Some(before_seq), ..page_request.get_value() };
        spawn_local(async move {
            match console.store.call_operation(request).await {
                Ok(page) => _ = older_page.try_set(Some(OlderPage { before_seq, page })),
                Err(error) => console.store.toasts.show_error(&error),
            }
            is_loading.try_set(false);
        });
    };
    let empty_state = ui::render_query(newest_page, |page| {
        ui::render_if(page.events.is_empty(), || {
            ui::render_empty_state(Icon::CLOCK, "No events", "Whatever happens here is recorded at once.")
        })
    });
    let list_seqs = move || feed.read().events.iter().map(|event| event.seq).collect();
    let rows = ui::render_keyed_list(list_seqs, move |seq: u64| {
        let event = feed.read().find_event(seq).cloned();
        ui::render_reactive(move || ui::render_optional(event.as_ref().map(|event| render_event_row(console, event))))
    });
    let has_more = Signal::derive(move || feed.read().has_more && !is_loading.get());
    ui::render_block("feed", vec![empty_state, rows, ui::render_load_more(has_more, load_older_page)])
}
