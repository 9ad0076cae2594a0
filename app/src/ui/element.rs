//! Control flow for views, and the basic elements that other components consist of.

use std::sync::Arc;

use leptos::prelude::*;

/// Calls `render` again whenever a signal that it read changes.
pub fn render_reactive(render: impl FnMut() -> AnyView + Send + 'static) -> AnyView {
    let erased: Box<dyn FnMut() -> AnyView + Send> = Box::new(render);
    erased.into_any()
}

/// Recreates the view, with new elements and new state, whenever the key changes. Renders nothing for `None`.
pub fn render_with_key<K: ToString + Clone + Send + Sync + 'static>(
    get_key: impl Fn() -> Option<K> + Send + Sync + 'static,
    render: impl Fn(K) -> AnyView + Send + Sync + 'static,
) -> AnyView {
    render_keyed_list(move || get_key().into_iter().collect(), render)
}

/// Renders one view per key, and keeps it for as long as `list_keys` returns that key. `render` is not tracked.
pub fn render_keyed_list<K: ToString + Clone + Send + Sync + 'static>(
    list_keys: impl Fn() -> Vec<K> + Send + Sync + 'static,
    render: impl Fn(K) -> AnyView + Send + Sync + 'static,
) -> AnyView {
    let render = Arc::new(render);
    let to_item = move |key: K| {
        let render = render.clone();
        KeyedItem { key: key.to_string(), render: Box::new(move || render(key)) }
    };
    render_keyed_items(Box::new(move || list_keys().into_iter().map(&to_item).collect()))
}

/// A list item whose key type is erased, so that `For` is instantiated only once.
struct KeyedItem {
    key: String,
    render: Box<dyn FnOnce() -> AnyView + Send>,
}

fn render_keyed_items(list_items: Box<dyn Fn() -> Vec<KeyedItem> + Send + Sync>) -> AnyView {
    let get_key = |item: &KeyedItem| item.key.clone();
    view! { <For each=list_items key=get_key children=|item: KeyedItem| untrack(item.render) /> }.into_any()
}

pub fn render_nothing() -> AnyView {
    ().into_any()
}

pub fn render_optional(view: Option<AnyView>) -> AnyView {
    view.unwrap_or_else(render_nothing)
}

pub fn render_if(condition: bool, render: impl FnOnce() -> AnyView) -> AnyView {
    if condition { render() } else { render_nothing() }
}

/// Renders a `div` with the given `class`.
pub fn render_block(class: &'static str, children: Vec<AnyView>) -> AnyView {
    view! { <div class=class>{children}</div> }.into_any()
}

/// Renders a `span` with the given `class`.
pub fn render_span(class: &'static str, text: impl Into<String>) -> AnyView {
    let text: String = text.into();
    view! { <span class=class>{text}</span> }.into_any()
}

pub fn render_text(text: impl Into<String>) -> AnyView {
    render_span("text", text)
}

pub fn render_muted_text(text: impl Into<String>) -> AnyView {
    render_span("muted", text)
}

pub fn render_strong_text(text: impl Into<String>) -> AnyView {
    render_span("strong", text)
}

pub fn render_mono_text(text: impl Into<String>) -> AnyView {
    render_span("mono", text)
}

/// Renders user-written text with its line breaks preserved.
pub fn render_prose(text: impl Into<String>) -> AnyView {
    render_span("prose", text)
}

/// Lays out `children` horizontally.
pub fn render_inline_group(children: Vec<AnyView>) -> AnyView {
    render_block("inline", children)
}

/// Lays out `children` vertically.
pub fn render_stack(children: Vec<AnyView>) -> AnyView {
    render_block("stack", children)
}

/// Renders text and links as one line of text, with a space after each part.
pub fn render_sentence(parts: Vec<AnyView>) -> AnyView {
    render_block("sentence", parts.into_iter().flat_map(|part| [part, " ".into_any()]).collect())
}

/// Returns the attribute value of a boolean ARIA state.
pub fn to_aria_bool(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}
