//! Teamplane's console. The server renders it as a `Document`, and the browser continues from there with `hydrate`.
//!
//! The top-level modules form one order. Each imports only modules that are listed before it:
//!
//! 1. `browser`: wrappers around browser APIs.
//! 2. `text`: string formatting and matching.
//! 3. `route`: pages, URLs and query parameters.
//! 4. `data`: the server function, the response cache and the event stream.
//! 5. `ui`: generic components, such as buttons, fields, dialogs and layouts.
//! 6. `console`: the state that all pages share: the viewer, principal names, the saved plan and the inbox.
//! 7. `components`: views of domain objects that several pages show.
//! 8. `plan`: the plan page and its editor.
//! 9. `pages`: the other pages.
//! 10. `shell`: the sidebar, the command palette and the dispatch from a route to its page.
//! 11. `document`: server-side rendering of complete HTML documents.

#![recursion_limit = "256"]

mod browser;
mod components;
mod console;
mod data;
#[cfg(feature = "ssr")]
mod document;
mod pages;
mod plan;
mod route;
mod shell;
mod text;
mod ui;

pub use self::data::{Backend, OperationResult, Request, SIGNED_OUT};
#[cfg(feature = "ssr")]
pub use self::document::{Document, SignInFailure, list_page_paths};

/// Attaches the console to the server-rendered body, starting from the state in the `#boot` element.
#[cfg(feature = "hydrate")]
pub fn hydrate() {
    let Some(json) = browser::find_element("#boot").and_then(|script| script.text_content()) else { return };
    if let Ok(initial_state) = serde_json::from_str(&json) {
        leptos::mount::hydrate_body(move || shell::render_app(data::Store::new(initial_state)));
    }
}
