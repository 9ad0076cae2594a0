//! Wrappers around browser APIs. Call them only from effects and event handlers, which never run on the server.

use std::time::Duration;

use leptos::ev::EventDescriptor;
use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use web_sys::{Element, HtmlElement, KeyboardEvent, ScrollIntoViewOptions, ScrollLogicalPosition, Storage};

pub async fn sleep(duration: Duration) {
    let timer = js_sys::Promise::new(&mut |resolve, _| {
        set_timeout(move || _ = resolve.call0(&JsValue::NULL), duration);
    });
    let _ = wasm_bindgen_futures::JsFuture::from(timer).await;
}

/// Adds a listener to the window, and removes it when the current reactive owner is cleaned up.
pub fn add_window_listener<E: EventDescriptor + 'static>(event: E, handler: impl Fn(E::EventType) + 'static)
where
    E::EventType: JsCast,
{
    let listener = window_event_listener(event, handler);
    on_cleanup(move || listener.remove());
}

/// Makes the browser ask for confirmation before it unloads the page while `has_unsaved_changes` returns true.
pub fn warn_before_unload(has_unsaved_changes: impl Fn() -> bool + 'static) {
    add_window_listener(leptos::ev::beforeunload, move |event| {
        if has_unsaved_changes() {
            event.prevent_default();
        }
    });
}

/// Calls `handler` with each key combination that is pressed outside fields and dialogs.
/// `handler` returns true if it handled the combination.
pub fn add_shortcut_handler(handler: impl Fn(&str) -> bool + 'static) {
    add_window_listener(leptos::ev::keydown, move |event| {
        // Auto-repeat is ignored, so that a held key cannot resolve one approval after another.
        if is_text_input(&event) || event.repeat() || event.default_prevented() {
            return;
        }
        if handler(&format_key_combination(&event)) {
            event.prevent_default();
        }
    });
}

/// Calls `handler` in the capture phase of every key press, for the lifetime of the page. Its arguments are the key
/// combination and whether the target is in a field or a dialog. If it returns true, no other listener gets the event.
pub fn capture_keys(handler: impl Fn(&str, bool) -> bool + 'static) {
    let listener = Closure::<dyn Fn(KeyboardEvent)>::new(move |event: KeyboardEvent| {
        if handler(&format_key_combination(&event), is_text_input(&event)) {
            event.prevent_default();
            event.stop_propagation();
        }
    });
    let listener = listener.into_js_value();
    let _ = window().add_event_listener_with_callback_and_bool("keydown", listener.unchecked_ref(), true);
}

fn is_text_input(event: &KeyboardEvent) -> bool {
    find_closest_element(event, "input, textarea, select, dialog[open]").is_some()
}

/// Formats the key of `event` with its modifiers, such as `mod+shift+z`. `mod` is Ctrl or Command.
pub fn format_key_combination(event: &KeyboardEvent) -> String {
    let key = event.key().to_ascii_lowercase();
    let mut combination = String::new();
    if event.ctrl_key() || event.meta_key() {
        combination.push_str("mod+");
    }
    if event.alt_key() {
        combination.push_str("alt+");
    }
    if event.shift_key() && key.chars().all(|character| character.is_ascii_alphabetic()) {
        combination.push_str("shift+");
    }
    combination + &key
}

/// Returns the target of `event`, or its nearest ancestor, that matches `selector`.
pub fn find_closest_element(event: &web_sys::Event, selector: &str) -> Option<Element> {
    event.target()?.dyn_into::<Element>().ok()?.closest(selector).ok()?
}

pub fn find_element(selector: &str) -> Option<HtmlElement> {
    document().query_selector(selector).ok()??.dyn_into().ok()
}

/// Calls `callback` with the element that matches `selector`, after pending DOM updates have been applied.
fn run_on_next_frame(selector: &'static str, callback: fn(HtmlElement)) {
    request_animation_frame(move || {
        if let Some(element) = find_element(selector) {
            callback(element);
        }
    });
}

/// Focuses the element that matches `selector`, and selects its content if it is a text area.
pub fn focus_element(selector: &'static str) {
    run_on_next_frame(selector, |element| {
        let _ = element.focus();
        if let Some(text_area) = element.dyn_ref::<web_sys::HtmlTextAreaElement>() {
            text_area.select();
        }
    });
}

pub fn scroll_into_view(selector: &'static str) {
    run_on_next_frame(selector, |element| {
        let options = ScrollIntoViewOptions::new();
        options.set_block(ScrollLogicalPosition::Nearest);
        element.scroll_into_view_with_scroll_into_view_options(&options);
    });
}

pub fn is_narrow_viewport() -> bool {
    matches_media_query("(max-width: 760px)")
}

fn matches_media_query(query: &str) -> bool {
    window().match_media(query).ok().flatten().is_some_and(|list| list.matches())
}

pub fn get_session_storage() -> Option<Storage> {
    window().session_storage().ok()?
}

pub fn toggle_theme() {
    let Some(root) = document().document_element() else { return };
    let is_dark = match root.get_attribute("data-theme") {
        Some(theme) => theme == "dark",
        None => matches_media_query("(prefers-color-scheme: dark)"),
    };
    let theme = if is_dark { "light" } else { "dark" };
    let _ = root.set_attribute("data-theme", theme);
    if let Ok(Some(storage)) = window().local_storage() {
        let _ = storage.set_item("theme", theme);
    }
}

/// Detects a feature. Some, such as the clipboard and notifications, exist only in secure contexts.
pub fn has_property(object: &JsValue, property: &str) -> bool {
    js_sys::Reflect::has(object, &property.into()).unwrap_or(false)
}
