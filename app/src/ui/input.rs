//! Input controls.

use leptos::prelude::*;
use teamplane_model::time::format_short_duration;

use super::element::{render_block, render_optional, render_span};
use super::icon::Icon;
use crate::route::Route;
use crate::text::to_sentence_case;

/// One option of a `select` element.
#[derive(Clone, PartialEq)]
pub struct SelectOption {
    pub value: String,
    pub label: String,
}

impl SelectOption {
    pub fn new(value: impl ToString, label: impl Into<String>) -> Self {
        Self { value: value.to_string(), label: label.into() }
    }

    /// Creates an option whose label is `value` in sentence case.
    pub fn from_value(value: impl ToString) -> Self {
        Self::new(value.to_string(), to_sentence_case(value))
    }

    /// Creates an option from a value and a label.
    pub fn from_pair((value, label): (&str, &str)) -> Self {
        Self::new(value, label)
    }

    /// Creates an option for a duration, whose value is in seconds.
    pub fn from_seconds(seconds: u64) -> Self {
        Self::new(seconds, format_short_duration(seconds))
    }
}

#[derive(Clone)]
enum Control {
    Input,
    TextArea { row_count: u8 },
    Select(Vec<SelectOption>),
}

/// A labelled control. It is a single-line input unless `with_rows` or `with_options` is called.
#[derive(Clone)]
pub struct Field {
    pub(super) label: &'static str,
    pub(super) initial_value: String,
    control: Control,
    placeholder: &'static str,
    help: Option<&'static str>,
    class: &'static str,
    is_required: bool,
    is_read_only: bool,
}

impl Field {
    pub fn new(label: &'static str) -> Self {
        Self {
            label,
            initial_value: String::new(),
            control: Control::Input,
            placeholder: "",
            help: None,
            class: "field",
            is_required: false,
            is_read_only: false,
        }
    }

    /// Makes the control a text area.
    pub fn with_rows(self, row_count: u8) -> Self {
        Self { control: Control::TextArea { row_count }, ..self }
    }

    /// Makes the control a `select`, and sets the initial value to that of the first option.
    pub fn with_options(self, options: impl IntoIterator<Item = SelectOption>) -> Self {
        let options: Vec<_> = options.into_iter().collect();
        let initial_value = options.first().map(|option| option.value.clone()).unwrap_or_default();
        Self { control: Control::Select(options), initial_value, ..self }
    }

    /// Sets the value that the field has when its `Form` opens.
    pub fn with_initial_value(self, initial_value: impl Into<String>) -> Self {
        Self { initial_value: initial_value.into(), ..self }
    }

    pub fn with_placeholder(self, placeholder: &'static str) -> Self {
        Self { placeholder, ..self }
    }

    pub fn with_help(self, help: &'static str) -> Self {
        Self { help: Some(help), ..self }
    }

    pub fn with_monospace_font(self) -> Self {
        Self { class: "field monospaced", ..self }
    }

    /// Shows the label to screen readers only, as in a toolbar.
    pub fn with_hidden_label(self) -> Self {
        Self { class: "field bare", ..self }
    }

    pub fn with_required_value(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub fn with_read_only(self, is_read_only: bool) -> Self {
        Self { is_read_only, ..self }
    }

    /// Renders the field with a two-way binding to `value`.
    pub fn bind_signal(self, value: RwSignal<String>) -> AnyView {
        self.render_with_handler(value.into(), move |input| value.set(input))
    }

    /// Renders the field with a two-way binding to the query parameter `name`.
    pub fn bind_param(self, name: &'static str) -> AnyView {
        let route = Route::from_context();
        let param = route.use_param(name);
        let value = Signal::derive(move || param.get().unwrap_or_default());
        self.render_with_handler(value, move |input| route.set_params(&[(name, &input)]))
    }

    /// Renders the field showing `value`, and calls `on_change` with each new input.
    pub fn render_with_handler(self, value: Signal<String>, on_change: impl Fn(String) + Send + 'static) -> AnyView {
        render_field(self, value, Box::new(on_change))
    }
}

fn render_field(field: Field, value: Signal<String>, on_change: Box<dyn Fn(String) + Send>) -> AnyView {
    let Field { label, control, placeholder, help, class, is_required, is_read_only, .. } = field;
    let handle_input = move |event: web_sys::Event| on_change(event_target_value(&event));
    let control = match control {
        Control::Input => view! {
            <input aria-label=label placeholder=placeholder required=is_required readonly=is_read_only
                autocomplete="off" prop:value=value on:input=handle_input />
        }
        .into_any(),
        Control::TextArea { row_count } => view! {
            <textarea aria-label=label placeholder=placeholder required=is_required readonly=is_read_only
                style=format!("--rows:{row_count}") prop:value=value on:input=handle_input></textarea>
        }
        .into_any(),
        Control::Select(options) => {
            let render_option = |option: SelectOption| {
                let option_value = option.value.clone();
                let is_selected = move || *value.read() == option_value;
                view! { <option value=option.value prop:selected=is_selected>{option.label}</option> }
            };
            let options: Vec<_> = options.into_iter().map(render_option).collect();
            view! {
                <select aria-label=label disabled=is_read_only required=is_required on:change=handle_input>
                    {options}
                </select>
            }
            .into_any()
        }
    };
    let help = render_optional(help.map(|help| render_span("help", help)));
    view! { <label class=class>{render_span("label", label)} {control} {help}</label> }.into_any()
}

/// Renders a search box that is bound to the `q` parameter. The `/` key focuses it.
pub fn render_search_box(label: &'static str) -> AnyView {
    let input = Field::new(label).with_placeholder(label).with_hidden_label().bind_param("q");
    render_block("search", vec![Icon::SEARCH.render_svg(), input])
}
