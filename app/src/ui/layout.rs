//! Layout components: pages, cards, lists and tabs.

use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use web_sys::{IntersectionObserver, IntersectionObserverEntry};

use super::button::{Button, Variant, render_anchor};
use super::element::{
    render_block, render_if, render_inline_group, render_muted_text, render_reactive, render_text, render_with_key,
};
use super::icon::Icon;
use crate::browser;
use crate::route::Route;

/// Renders the current page's title and `toolbar` above `body`.
pub fn render_page(toolbar: Vec<AnyView>, body: Vec<AnyView>) -> AnyView {
    let title = untrack(|| Route::from_context().get_page_title());
    view! { <header class="topbar"><h1>{title}</h1>{toolbar}</header> {body} }.into_any()
}

/// Renders a flexible gap, which aligns the following siblings to the end of their row.
pub fn render_spacer() -> AnyView {
    render_block("spacer", vec![])
}

/// Renders a scroll container around a block of the given `class`. It is focusable, so that the keyboard can scroll it.
pub fn render_scroll_area(class: &'static str, children: Vec<AnyView>) -> AnyView {
    view! { <div class="scroller" tabindex="0">{render_block(class, children)}</div> }.into_any()
}

pub fn render_heading(title: impl Into<String>) -> AnyView {
    let title: String = title.into();
    view! { <h2>{title}</h2> }.into_any()
}

fn render_titled_region(class: &'static str, title: &str, toolbar: Vec<AnyView>, body: AnyView) -> AnyView {
    view! {
        <section class=class aria-label=title.to_owned()>
            <header>{render_heading(title)} {render_inline_group(toolbar)}</header>
            {body}
        </section>
    }
    .into_any()
}

pub fn render_card(title: &str, toolbar: Vec<AnyView>, body: AnyView) -> AnyView {
    render_titled_region("card", title, toolbar, body)
}

pub fn render_section(title: &str, body: AnyView) -> AnyView {
    render_titled_region("section", title, vec![], body)
}

/// Renders `list` beside `details`. A narrow viewport shows `details` if `selection_param` is set, and else `list`.
pub fn render_split_view(selection_param: &'static str, list: AnyView, details: AnyView) -> AnyView {
    let route = Route::from_context();
    let selection = route.use_param(selection_param);
    Effect::new(move || {
        selection.track();
        browser::scroll_into_view(".list [aria-current]");
    });
    let back_button = Button::from_icon(Icon::CLOSE, "Back to the list")
        .render_with_handler(move || route.set_params(&[(selection_param, "")]));
    view! {
        <div class="split" class:open=move || selection.read().is_some()>
            {render_scroll_area("list", vec![list])}
            <section class="details" aria-label="Details">
                {vec![render_block("back", vec![back_button]), render_scroll_area("reading", vec![details])]}
            </section>
        </div>
    }
    .into_any()
}

/// A list item: a leading icon, a title with an optional subtitle, and trailing content.
pub struct Row {
    leading: AnyView,
    lines: Vec<AnyView>,
    trailing: Vec<AnyView>,
}

impl Row {
    pub fn new(leading: AnyView, title: AnyView) -> Self {
        Self { leading, lines: vec![render_block("title", vec![title])], trailing: vec![] }
    }

    pub fn with_subtitle(mut self, parts: Vec<AnyView>) -> Self {
        self.lines.push(render_block("subtitle", parts));
        self
    }

    pub fn with_trailing(self, trailing: Vec<AnyView>) -> Self {
        Self { trailing, ..self }
    }

    fn into_children(self) -> Vec<AnyView> {
        vec![self.leading, render_block("lines", self.lines), render_block("trail", self.trailing)]
    }

    pub fn render_row(self) -> AnyView {
        render_block("row", self.into_children())
    }

    /// Renders the row as a link to `url`.
    pub fn render_link(self, url: String, is_current: bool) -> AnyView {
        render_anchor("row", url, is_current, self.into_children())
    }
}

/// Renders `rows`, or calls `render_empty` if there are none.
pub fn render_rows(rows: Vec<AnyView>, render_empty: impl FnOnce() -> AnyView) -> AnyView {
    if rows.is_empty() { render_empty() } else { render_block("rows", rows) }
}

pub fn render_group_label(label: impl Into<String>, row_count: usize) -> AnyView {
    render_block("group-label", vec![render_text(label), render_muted_text(row_count.to_string())])
}

/// Renders `children` indented by `depth` levels.
pub fn render_tree_item(depth: usize, children: Vec<AnyView>) -> AnyView {
    view! { <div class="indented" style=format!("--depth:{depth}")>{children}</div> }.into_any()
}

/// Renders links that set the `tab` parameter. `tabs` holds values with their labels; the default tab's value is empty.
pub fn render_tabs(tabs: &'static [(&'static str, &'static str)]) -> AnyView {
    let route = Route::from_context();
    let selected_tab = route.use_param("tab");
    render_reactive(move || {
        let render_tab = |(value, label): &(&str, &str)| {
            let is_current = selected_tab.read().as_deref().unwrap_or_default() == *value;
            let url = route.build_current_page_url(&[("tab", value)]);
            render_anchor("tab", url, is_current, vec![render_text(*label)])
        };
        render_block("tabs", tabs.iter().map(render_tab).collect())
    })
}

/// Calls `render` with the value of the `tab` parameter, and again whenever it changes.
pub fn render_tab_panel(render: impl Fn(&str) -> AnyView + Send + Sync + 'static) -> AnyView {
    let selected_tab = Route::from_context().use_param("tab");
    render_with_key(move || Some(selected_tab.get().unwrap_or_default()), move |tab| render(&tab))
}

/// Renders a button while `has_more` is true. It calls `load_more` when it is clicked or scrolls into view.
pub fn render_load_more(has_more: Signal<bool>, load_more: impl Fn() + Copy + Send + Sync + 'static) -> AnyView {
    let sentinel = NodeRef::<leptos::html::Div>::new();
    Effect::new(move || {
        let Some(element) = sentinel.get() else { return };
        let handle_intersection = move |entries: Vec<IntersectionObserverEntry>| {
            let is_visible = entries.iter().any(IntersectionObserverEntry::is_intersecting);
            if is_visible && has_more.try_get_untracked() == Some(true) {
                load_more();
            }
        };
        let callback = Closure::<dyn Fn(Vec<IntersectionObserverEntry>)>::new(handle_intersection).into_js_value();
        if let Ok(observer) = IntersectionObserver::new(callback.unchecked_ref()) {
            observer.observe(&element);
        }
    });
    let render_button = move || Button::new("Show more").with_variant(Variant::Quiet).render_with_handler(load_more);
    let button = render_reactive(move || render_if(has_more.get(), render_button));
    view! { <div class="more" node_ref=sentinel>{button}</div> }.into_any()
}
