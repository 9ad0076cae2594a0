//! Shows the project's state outside the page: in the tab's title, its favicon and desktop notifications.

use std::collections::HashSet;

use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use web_sys::{Notification, NotificationOptions, NotificationPermission};

use crate::browser;
use crate::components::inbox_item::{build_item_url, format_item_title};
use crate::console::{Console, InboxItem, InboxItemId};
use crate::text::to_sentence_case;

/// Creates the effects that update the title and the favicon, and that show a notification for each new inbox item.
pub fn sync_tab_status(console: Console) {
    Effect::new(move || {
        let item_count = console.inbox.list_items().len();
        let state = match console.plan.get_snapshot() {
            Some(plan) if !plan.drift.is_empty() || plan.board.has_blocked_task() => "blocked",
            Some(plan) if !plan.holders.is_empty() => "working",
            _ => "idle",
        };
        let count_prefix = if item_count > 0 { format!("({item_count}) ") } else { String::new() };
        let page_title = console.route.get_page_title();
        document().set_title(&format!("{count_prefix}{page_title} · {} · Teamplane", to_sentence_case(state)));
        set_favicon(state);
    });
    Effect::new(move |previous_ids: Option<HashSet<InboxItemId>>| {
        let items = console.inbox.list_items();
        if let Some(previous_ids) = previous_ids {
            for item in items.iter().filter(|item| !previous_ids.contains(&item.get_id())) {
                show_notification(console, item);
            }
        }
        items.iter().map(InboxItem::get_id).collect()
    });
}

/// Points the favicon at `<name>.svg`, in the directory of the current one.
fn set_favicon(name: &str) {
    let Some(link) = browser::find_element("link[rel=icon]") else { return };
    let current_url = link.get_attribute("href").unwrap_or_default();
    let Some((directory, _)) = current_url.rsplit_once('/') else { return };
    let url = format!("{directory}/{name}.svg");
    if url != current_url {
        let _ = link.set_attribute("href", &url);
    }
}

/// Shows a desktop notification for `item`, if the viewer has granted permission and the tab is not focused.
fn show_notification(console: Console, item: &InboxItem) {
    let has_permission = browser::has_property(&window(), "Notification")
        && Notification::permission() == NotificationPermission::Granted;
    if !has_permission || document().has_focus().unwrap_or(false) {
        return;
    }
    let options = NotificationOptions::new();
    options.set_body(&format_item_title(console, item));
    // The tag deduplicates the notification across tabs.
    options.set_tag(item.get_id().as_str());
    let title = format!("{} needs an answer", console.get_principal_name(item.get_requester()));
    let Ok(notification) = Notification::new_with_options(&title, &options) else { return };
    let url = build_item_url(console, item);
    let on_click = Closure::once_into_js(move || {
        let _ = window().focus();
        console.route.navigate_to_url(&url);
    });
    notification.set_onclick(Some(on_click.unchecked_ref()));
}
