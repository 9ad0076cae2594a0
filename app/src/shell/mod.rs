//! The application shell: the layout around every page, global shortcuts and background tasks.

mod navigation;
mod palette;
mod sidebar;
mod tab_status;

use leptos::prelude::*;
use leptos_router::WildcardSegment;
use leptos_router::components::{FlatRoutes, Route, Router};

use self::navigation::{render_current_page, render_not_found};
use crate::browser;
use crate::console::{Console, provide_console};
use crate::data::{ConnectionState, Store, subscribe_to_events};
use crate::plan::Editor;
use crate::route::Page;
use crate::ui::{self, Icon, Tone};

pub fn render_app(store: Store) -> AnyView {
    view! { <Router>{render_shell(store)}</Router> }.into_any()
}

fn render_shell(store: Store) -> AnyView {
    let console = provide_console(store);
    let editor = Editor::new(console);
    provide_context(editor);
    Effect::new(move || {
        untrack(|| {
            editor.persist_draft();
            store.start_clock();
            subscribe_to_events(store);
            register_global_shortcuts(console);
            tab_status::sync_tab_status(console);
        });
    });
    Effect::new(move || {
        console.route.path.track();
        browser::scroll_into_view(".place[aria-current]");
    });
    let format_connection = move || match store.connection.get() {
        ConnectionState::Opening => "opening",
        ConnectionState::Live => "live",
        ConnectionState::Lost => "lost",
    };
    view! {
        <div class="app" data-connection=format_connection>
            {sidebar::render_sidebar(console, editor)}
            <main>
                {render_connection_banner(store)}
                <FlatRoutes fallback=render_not_found>
                    <Route path=WildcardSegment("view") view=render_current_page />
                </FlatRoutes>
            </main>
            {console.dialogs.render_container()}
            {ui::render_toasts(store.toasts)}
        </div>
    }
    .into_any()
}

fn render_connection_banner(store: Store) -> AnyView {
    ui::render_reactive(move || {
        ui::render_if(store.connection.get() == ConnectionState::Lost, || {
            let message = ui::render_text("Connection lost. Reconnecting, and catching up on what happened meanwhile…");
            ui::render_banner(Tone::Warning, Icon::ALERT, message, vec![])
        })
    })
}

fn register_global_shortcuts(console: Console) {
    // The handler runs in the capture phase, so that the key after `g` never triggers a page's own shortcut.
    let is_prefix_pending = StoredValue::new(false);
    browser::capture_keys(move |key, is_text_input| {
        let follows_prefix = is_prefix_pending.get_value();
        is_prefix_pending.set_value(!is_text_input && key == "g");
        let page = Page::ALL.into_iter().find(|page| page.get_shortcut_key() == key);
        match (key, page) {
            ("mod+k", _) => palette::open_palette(console),
            _ if is_text_input => return false,
            (_, Some(page)) if follows_prefix => console.route.navigate_to_page(page, &[]),
            ("/", _) => browser::focus_element(".search input"),
            ("?", _) => palette::show_shortcuts(console),
            _ => return false,
        }
        true
    });
}
