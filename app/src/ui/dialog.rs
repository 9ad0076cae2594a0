//! Modal dialogs.

use std::sync::Arc;

use leptos::prelude::*;

use super::button::{Button, Variant};
use super::display::render_copyable_text;
use super::element::{render_block, render_muted_text, render_optional, render_with_key};
use super::layout::render_heading;
use crate::browser;
use crate::data::Store;

#[derive(Clone)]
struct Dialog {
    title: String,
    render: Arc<dyn Fn() -> AnyView + Send + Sync>,
}

/// Shows one modal dialog at a time. The browser traps the focus in it, and restores the focus when it closes.
#[derive(Clone, Copy)]
pub struct Dialogs {
    /// The store through which forms send their operations.
    pub(super) store: Store,
    current: RwSignal<Option<Dialog>>,
}

impl Dialogs {
    pub fn new(store: Store) -> Self {
        Self { store, current: RwSignal::new(None) }
    }

    /// Opens a dialog in place of the current one. `title` is its accessible name.
    pub fn open_dialog(self, title: impl Into<String>, render: impl Fn() -> AnyView + Send + Sync + 'static) {
        self.current.set(Some(Dialog { title: title.into(), render: Arc::new(render) }));
    }

    pub fn close_dialog(self) {
        self.current.set(None);
    }

    /// Opens a dialog with a `secret` that the server returns only once.
    pub fn show_secret(self, title: &'static str, description: &'static str, secret: String) {
        self.open_dialog(title, move || {
            let done_button =
                Button::new("Done").with_variant(Variant::Primary).render_with_handler(move || self.close_dialog());
            let children = vec![
                render_heading(title),
                render_muted_text(description),
                render_copyable_text(secret.clone()),
                render_block("actions", vec![done_button]),
            ];
            render_block("form", children)
        });
    }

    /// Returns the title of the open dialog.
    pub(super) fn get_title(self) -> Option<String> {
        self.current.read().as_ref().map(|dialog| dialog.title.clone())
    }

    /// Renders the `dialog` element in which every dialog is shown.
    pub fn render_container(self) -> AnyView {
        let element = NodeRef::<leptos::html::Dialog>::new();
        let get_title = move || self.get_title();
        Effect::new(move || match (element.get(), get_title()) {
            (Some(dialog), Some(_)) => queue_microtask(move || {
                dialog.close();
                let _ = dialog.show_modal();
            }),
            (Some(dialog), None) => dialog.close(),
            (None, _) => {}
        });
        let content =
            render_with_key(get_title, move |_| render_optional(self.current.get().map(|dialog| (dialog.render)())));
        let handle_cancel = move |_: web_sys::Event| self.close_dialog();
        // A click on the backdrop closes the dialog, except for a form, where it would discard input or a secret.
        let handle_click = move |event: web_sys::MouseEvent| {
            let is_on_backdrop = browser::find_closest_element(&event, "dialog > *").is_none();
            if is_on_backdrop && browser::find_element("dialog > .form").is_none() {
                self.close_dialog();
            }
        };
        view! {
            <dialog node_ref=element aria-label=get_title on:cancel=handle_cancel on:click=handle_click>
                {content}
            </dialog>
        }
        .into_any()
    }
}
