//! Banners, toasts, and the loading, empty and error states.

use leptos::prelude::*;
use teamplane_model::{Error, ErrorCode};

use super::display::{Tone, render_tile};
use super::element::{
    render_block, render_inline_group, render_muted_text, render_optional, render_prose, render_reactive, render_span,
    render_strong_text, render_text,
};
use super::icon::Icon;
use crate::data::{Query, Toast, Toasts};
use crate::text::format_error;

pub fn render_banner(tone: Tone, icon: Icon, message: AnyView, actions: Vec<AnyView>) -> AnyView {
    view! {
        <div class="banner" data-tone=tone.as_str() role="status">
            {icon.render_svg()} {render_block("message", vec![message])} {render_inline_group(actions)}
        </div>
    }
    .into_any()
}

/// Renders a banner for as long as `error` has a value.
pub fn render_error_banner(error: RwSignal<Option<Error>>) -> AnyView {
    let render_error =
        |error: &Error| render_banner(Tone::Danger, Icon::ALERT, render_prose(format_error(error)), vec![]);
    render_reactive(move || render_optional(error.read().as_ref().map(render_error)))
}

pub fn render_empty_state(icon: Icon, title: &str, description: &str) -> AnyView {
    render_empty_state_with_action(icon, title, description, None)
}

pub fn render_empty_state_with_action(icon: Icon, title: &str, description: &str, action: Option<AnyView>) -> AnyView {
    let children = vec![
        render_tile(Tone::Neutral, icon),
        render_strong_text(title),
        render_muted_text(description),
        render_optional(action),
    ];
    render_block("empty", children)
}

/// Renders the one-line empty state of a card.
pub fn render_placeholder(text: &'static str) -> AnyView {
    render_span("blank", text)
}

pub fn render_skeleton() -> AnyView {
    view! { <div class="skeleton" role="status" aria-label="Loading"><i></i><i></i><i></i></div> }.into_any()
}

/// Renders `error` in place of the content that failed to load.
pub fn render_load_error(error: &Error) -> AnyView {
    let description = format_error(error);
    match &error.code {
        ErrorCode::Forbidden => render_empty_state(Icon::LOCK, "Your role does not show this", &description),
        code if code.is_not_found() => render_empty_state(Icon::SEARCH, "Not found", &description),
        _ => render_empty_state(Icon::ALERT, "This could not be loaded", &description),
    }
}

/// Renders the value of `query` with `render`, a skeleton while it loads, or its error.
pub fn render_query<T: Send + Sync>(query: Query<T>, render: impl Fn(&T) -> AnyView + Send + 'static) -> AnyView {
    render_reactive(move || match query.get_result() {
        None => render_skeleton(),
        Some(Err(error)) => render_load_error(&error),
        Some(Ok(value)) => render(&value),
    })
}

/// Renders the live region in which the current toast is shown.
pub fn render_toasts(toasts: Toasts) -> AnyView {
    let toast = render_reactive(move || render_optional(toasts.get_current_toast().map(render_toast)));
    view! { <div class="toasts" role="status">{toast}</div> }.into_any()
}

fn render_toast(toast: Toast) -> AnyView {
    let (class, icon) = if toast.is_warning { ("toast trouble", Icon::ALERT) } else { ("toast", Icon::CHECK) };
    render_block(class, vec![icon.render_svg(), render_text(toast.message)])
}
