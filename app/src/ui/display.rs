//! Small components that display a value or a status.

use leptos::prelude::*;
use teamplane_model::Timestamp;
use teamplane_model::plan::Status;
use teamplane_model::time::format_short_duration;

use super::button::Button;
use super::element::{render_block, render_inline_group, render_mono_text, render_span, render_text};
use super::icon::Icon;
use crate::browser;
use crate::data::Store;
use crate::text::to_sentence_case;

/// A semantic colour.
#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Neutral,
    Accent,
    Success,
    Warning,
    Danger,
}

impl Tone {
    /// Returns the value of the `data-tone` attribute.
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Neutral => "plain",
            Self::Accent => "accent",
            Self::Success => "good",
            Self::Warning => "warn",
            Self::Danger => "bad",
        }
    }
}

pub fn render_badge(tone: Tone, label: impl Into<String>) -> AnyView {
    let label: String = label.into();
    view! { <span class="badge" data-tone=tone.as_str()>{label}</span> }.into_any()
}

/// Renders `icon` on a tinted background.
pub fn render_tile(tone: Tone, icon: Icon) -> AnyView {
    view! { <span class="tile" data-tone=tone.as_str()>{icon.render_svg()}</span> }.into_any()
}

/// Renders the first character of `name`, in a hue that is a hash of `name`.
pub fn render_avatar(name: &str) -> AnyView {
    let hue = name.bytes().rev().fold(0u32, |hash, byte| (hash * 7 + u32::from(byte) * 137) % 360);
    let initial: String = name.chars().take(1).collect();
    view! { <span class="avatar" style=format!("--hue:{hue}") data-letter=initial aria-hidden="true"></span> }
        .into_any()
}

/// Renders `name` with its avatar.
pub fn render_person(name: &str) -> AnyView {
    render_block("person", vec![render_avatar(name), render_text(name)])
}

pub fn format_status(status: Status) -> String {
    match status {
        Status::Doing => "In progress".into(),
        Status::Planned => "Waiting on others".into(),
        other => to_sentence_case(other),
    }
}

/// Renders the icon of `status`. Statuses differ in shape as well as in colour.
pub fn render_status_icon(status: Status) -> AnyView {
    view! { <span class="status" data-status=status.to_string() role="img" aria-label=format_status(status)></span> }
        .into_any()
}

pub fn render_progress_bar(done_count: usize, total_count: usize) -> AnyView {
    let style = format!("--share:{}%", done_count * 100 / total_count.max(1));
    view! { <span class="progress" style=style aria-hidden="true"></span> }.into_any()
}

/// Renders a `time` element whose text is `format_time(time, now)`, updated every second.
fn render_relative_time(time: Timestamp, format_time: fn(Timestamp, Timestamp) -> String) -> AnyView {
    let now = Store::from_context().now;
    view! { <time datetime=time.to_string() title=time.to_string()>{move || format_time(time, now.get())}</time> }
        .into_any()
}

pub fn render_elapsed_time(time: Timestamp) -> AnyView {
    render_relative_time(time, |time, now| match now.count_seconds_since(time) {
        0..60 => "just now".into(),
        seconds => format!("{} ago", format_short_duration(seconds)),
    })
}

pub fn render_countdown(deadline: Timestamp) -> AnyView {
    render_relative_time(deadline, |deadline, now| match deadline.count_seconds_since(now) {
        0 => "expired".into(),
        seconds @ 1..3600 => format!("{}:{:02} left", seconds / 60, seconds % 60),
        seconds => format!("{} left", format_short_duration(seconds)),
    })
}

pub fn render_chips(values: impl IntoIterator<Item = impl ToString>) -> AnyView {
    render_inline_group(values.into_iter().map(|value| render_span("chip", value.to_string())).collect())
}

pub fn render_bullet_list(items: &[String]) -> AnyView {
    let items: Vec<_> = items.iter().map(|item| view! { <li>{item.clone()}</li> }).collect();
    view! { <ul class="bullets">{items}</ul> }.into_any()
}

/// Renders preformatted `lines`. The block is focusable, so that the keyboard can scroll it.
pub fn render_code_block(lines: Vec<AnyView>) -> AnyView {
    view! { <pre class="code" tabindex="0">{lines}</pre> }.into_any()
}

/// Renders a command or a secret, with a button that copies it to the clipboard.
pub fn render_copyable_text(text: impl Into<String>) -> AnyView {
    let text: String = text.into();
    let toasts = Store::from_context().toasts;
    let content = render_mono_text(&text);
    let copy_button = Button::from_icon(Icon::COPY, "Copy").render_with_handler(move || {
        let navigator = window().navigator();
        if browser::has_property(&navigator, "clipboard") {
            let _ = navigator.clipboard().write_text(&text);
            toasts.show_success("Copied");
        } else {
            toasts.show_warning("This browser allows copying only over HTTPS. Select the text instead.");
        }
    });
    render_block("copyable", vec![content, copy_button])
}

/// Renders pairs of a label and a value as a description list.
pub fn render_properties<L: Into<String>>(properties: impl IntoIterator<Item = (L, AnyView)>) -> AnyView {
    let rows: Vec<_> = properties.into_iter().map(|(label, value)| render_property(label.into(), value)).collect();
    view! { <dl class="facts">{rows}</dl> }.into_any()
}

fn render_property(label: String, value: AnyView) -> AnyView {
    view! { <dt>{label}</dt><dd>{value}</dd> }.into_any()
}
