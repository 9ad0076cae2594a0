//! Maps each page to its view and its icon.

use leptos::prelude::*;

use crate::console::Console;
use crate::route::Page;
use crate::ui::{self, Icon};
use crate::{pages, plan};

pub fn get_page_icon(page: Page) -> Icon {
    match page {
        Page::Overview => Icon::HOME,
        Page::Plan => Icon::MAP,
        Page::Approvals => Icon::INBOX,
        Page::Tasks => Icon::TASK,
        Page::Leases => Icon::LOCK,
        Page::Mandates => Icon::KEY,
        Page::Memory => Icon::BOOK,
        Page::Timeline => Icon::CLOCK,
        Page::Policy => Icon::SHIELD,
        Page::Team => Icon::PEOPLE,
    }
}

/// Renders the page at the current path, or the error with which the viewer failed to load.
pub fn render_current_page() -> AnyView {
    let console = Console::from_context();
    let viewer_error = Memo::new(move |_| console.viewer.get_result()?.err());
    let get_key = move || Some(format!("{} {}", console.route.path.get(), viewer_error.read().is_some()));
    ui::render_with_key(get_key, move |_| match (viewer_error.get(), console.route.get_page()) {
        (Some(error), _) => ui::render_page(vec![], vec![ui::render_load_error(&error)]),
        (None, Some(page)) => render_page_content(console, page),
        (None, None) => render_not_found(),
    })
}

fn render_page_content(console: Console, page: Page) -> AnyView {
    match page {
        Page::Overview => pages::render_overview_page(console),
        Page::Plan => plan::render_plan_page(),
        Page::Approvals => pages::render_approvals_page(console),
        Page::Tasks => pages::render_tasks_page(console),
        Page::Leases => pages::render_leases_page(console),
        Page::Mandates => pages::render_mandates_page(console),
        Page::Memory => pages::render_memory_page(console),
        Page::Timeline => pages::render_timeline_page(console),
        Page::Policy => pages::render_policy_page(console),
        Page::Team => pages::render_team_page(console),
    }
}

pub fn render_not_found() -> AnyView {
    ui::render_page(vec![], vec![ui::render_empty_state(Icon::SEARCH, "There is no such page", "Check the address.")])
}
