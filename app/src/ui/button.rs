//! Buttons and links.

use leptos::prelude::*;

use super::element::{render_optional, render_text, to_aria_bool};
use super::icon::Icon;
use crate::data::Store;

/// The reason why the viewer may not use a control, or `None` if they may.
pub type Denial = Signal<Option<String>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    Default,
    Primary,
    Danger,
    Quiet,
    IconOnly,
}

impl Variant {
    pub(super) fn to_class(self) -> &'static str {
        match self {
            Self::Default => "button",
            Self::Primary => "button primary",
            Self::Danger => "button danger",
            Self::Quiet => "button quiet",
            Self::IconOnly => "button square",
        }
    }
}

pub struct Button {
    label: String,
    variant: Variant,
    icon: Option<Icon>,
    shortcut: Option<&'static str>,
    is_pressed: Option<bool>,
    denial: Option<Denial>,
}

impl Button {
    pub fn new(label: impl Into<String>) -> Self {
        let label = label.into();
        Self { label, variant: Variant::Default, icon: None, shortcut: None, is_pressed: None, denial: None }
    }

    /// Creates a button that shows only `icon`. `label` is its accessible name and its tooltip.
    pub fn from_icon(icon: Icon, label: impl Into<String>) -> Self {
        Self::new(label).with_icon(icon).with_variant(Variant::IconOnly)
    }

    pub fn with_variant(self, variant: Variant) -> Self {
        Self { variant, ..self }
    }

    pub fn with_icon(self, icon: Icon) -> Self {
        Self { icon: Some(icon), ..self }
    }

    /// Shows the keyboard shortcut of the same action. The caller registers its handler.
    pub fn with_shortcut(self, shortcut: &'static str) -> Self {
        Self { shortcut: Some(shortcut), ..self }
    }

    pub fn with_pressed_state(self, is_pressed: bool) -> Self {
        Self { is_pressed: Some(is_pressed), ..self }
    }

    /// While `denial` has a value, the button stays focusable, and a click shows that value and skips the handler.
    pub fn with_denial(self, denial: Denial) -> Self {
        Self { denial: Some(denial), ..self }
    }

    pub fn render_with_handler(self, on_click: impl Fn() + Send + 'static) -> AnyView {
        render_button(self, Box::new(on_click))
    }
}

fn render_button(button: Button, on_click: Box<dyn Fn() + Send>) -> AnyView {
    let Button { label, variant, icon, shortcut, is_pressed, denial } = button;
    let toasts = Store::from_context().toasts;
    let get_denial = move || denial?.get();
    let tooltip = (variant == Variant::IconOnly).then(|| label.clone());
    let handle_click = move |_| match get_denial() {
        Some(reason) => toasts.show_warning(reason),
        None => on_click(),
    };
    view! {
        <button
            type="button"
            class=variant.to_class()
            title=move || get_denial().or_else(|| tooltip.clone())
            aria-disabled=move || get_denial().map(|_| "true")
            aria-pressed=is_pressed.map(to_aria_bool)
            on:click=handle_click
        >
            {render_optional(icon.map(Icon::render_svg))}
            <span class="label">{label}</span>
            {render_optional(shortcut.map(render_shortcut))}
        </button>
    }
    .into_any()
}

fn render_shortcut(shortcut: &'static str) -> AnyView {
    view! { <kbd aria-hidden="true">{shortcut}</kbd> }.into_any()
}

pub fn render_anchor(class: &'static str, url: String, is_current: bool, children: Vec<AnyView>) -> AnyView {
    view! { <a class=class href=url aria-current=is_current.then_some("true")>{children}</a> }.into_any()
}

pub fn render_link(url: String, label: impl Into<String>) -> AnyView {
    render_anchor("link", url, false, vec![render_text(label)])
}

/// Renders a link that is styled as a button.
pub fn render_link_button(url: String, icon: Option<Icon>, label: &str) -> AnyView {
    let children = icon.map(Icon::render_svg).into_iter().chain([render_text(label)]).collect();
    render_anchor("button", url, false, children)
}
