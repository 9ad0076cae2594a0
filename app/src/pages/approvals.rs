//! The Approvals page: the inbox and the history of resolved approvals.

use leptos::prelude::*;
use leptos::task::spawn_local;
use teamplane_model::approval::{Approval, ApprovalStatus, ListApprovals};
use web_sys::{Notification, NotificationPermission};

use super::approval_detail::render_item_details;
use crate::browser;
use crate::components::inbox_item::{build_item_url, render_item_row};
use crate::console::{Console, InboxItem, InboxItemId, build_approval_filter};
use crate::data::{topics, use_query};
use crate::ui::{self, Button, Icon};

const HISTORY_PAGE_SIZE: u32 = 100;
const MAX_HISTORY_ROWS: u32 = 1000;

pub fn render_approvals_page(console: Console) -> AnyView {
    let notification_button = Button::from_icon(Icon::BELL, "Turn on desktop notifications")
        .render_with_handler(move || request_notification_permission(console));
    let tabs = ui::render_tabs(&[("", "Waiting"), ("history", "History")]);
    let body = ui::render_tab_panel(move |tab| match tab {
        "history" => render_history_tab(console),
        _ => render_inbox_tab(console),
    });
    ui::render_page(vec![tabs, ui::render_spacer(), notification_button], vec![body])
}

pub fn request_notification_permission(console: Console) {
    let toasts = console.store.toasts;
    let is_supported = browser::has_property(&window(), "Notification");
    let request = if is_supported { Notification::request_permission().ok() } else { None };
    spawn_local(async move {
        let Some(request) = request else { return toasts.show_warning("This browser offers no notifications here.") };
        let _ = wasm_bindgen_futures::JsFuture::from(request).await;
        match Notification::permission() {
            NotificationPermission::Granted => toasts.show_success("New approvals will raise a notification"),
            _ => toasts.show_warning("The browser's settings block notifications from this site."),
        }
    });
}

fn render_inbox_tab(console: Console) -> AnyView {
    let Console { route, inbox, .. } = console;
    let selected_id = route.use_id_param::<InboxItemId>("id");
    let select_item = move |item: &InboxItem| route.set_params(&[("id", item.get_id().as_str())]);
    // The first item's id is written to the URL, so that a new item cannot change the selection.
    // A narrow viewport starts on the list, without a selection.
    Effect::new(move || {
        if let (None, Some(first_item)) = (selected_id.get(), inbox.list_items().first())
            && !browser::is_narrow_viewport()
        {
            select_item(first_item);
        }
    });
    let move_selection = move |offset: isize| {
        let items = inbox.list_items();
        let selected_index = items.iter().position(|item| Some(item.get_id()) == selected_id.get());
        if let Some(item) = items.get(selected_index.map_or(0, |index| index.saturating_add_signed(offset))) {
            select_item(item);
        }
    };
    Effect::new(move || {
        browser::add_shortcut_handler(move |key| {
            match key {
                "j" => move_selection(1),
                "k" => move_selection(-1),
                _ => return false,
            }
            true
        });
    });
    let list = ui::render_query(inbox.pending_approvals, move |_| {
        let render_row = |item: &InboxItem| {
            render_item_row(console, item, build_item_url(console, item), selected_id.get() == Some(item.get_id()))
        };
        let description = "Actions that policy asks about, plan edits, merges and proposed rules arrive here.";
        ui::render_rows(inbox.list_items().iter().map(render_row).collect(), || {
            ui::render_empty_state(Icon::CHECK, "Nothing is waiting", description)
        })
    });
    render_list_with_details(console, list, selected_id)
}

fn render_history_tab(console: Console) -> AnyView {
    let selected_id = console.route.use_id_param::<InboxItemId>("id");
    let row_limit = RwSignal::new(HISTORY_PAGE_SIZE);
    let history = use_query(topics::APPROVALS, move || ListApprovals {
        newest_first: true,
        limit: Some(row_limit.get()),
        ..build_approval_filter(console.viewer)
    });
    let render_row = move |approval: &Approval| {
        let item = InboxItem::Approval(approval.clone());
        let url = console.route.build_updated_url(&[("id", &approval.id)]);
        render_item_row(console, &item, url, selected_id.get() == Some(item.get_id()))
    };
    let rows = ui::render_query(history, move |page| {
        let resolved = page.approvals.iter().filter(|approval| approval.status != ApprovalStatus::Pending);
        ui::render_rows(resolved.map(render_row).collect(), || {
            ui::render_empty_state(Icon::CLOCK, "No verdicts yet", "Answered requests are kept here.")
        })
    });
    let has_more = Signal::derive(move || {
        history.get_value().is_some_and(|page| page.next_cursor.is_some()) && row_limit.get() < MAX_HISTORY_ROWS
    });
    let load_more = ui::render_load_more(has_more, move || *row_limit.write() += HISTORY_PAGE_SIZE);
    render_list_with_details(console, ui::render_block("rows", vec![rows, load_more]), selected_id)
}

fn render_list_with_details(console: Console, list: AnyView, selected_id: Memo<Option<InboxItemId>>) -> AnyView {
    let details = ui::render_with_key(move || selected_id.get(), move |id| render_item_details(console, id));
    ui::render_split_view("id", list, details)
}
