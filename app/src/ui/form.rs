//! The modal form that every create, edit and confirmation dialog uses.

use std::pin::Pin;
use std::sync::Arc;

use leptos::prelude::*;
use leptos::task::spawn_local;
use teamplane_model::{Error, Operation, Result};

use super::button::{Button, Variant};
use super::dialog::Dialogs;
use super::element::{render_muted_text, render_optional, to_aria_bool};
use super::feedback::render_error_banner;
use super::input::Field;
use super::layout::render_heading;
use crate::data::Request;
use crate::text::split_lines;

/// The submitted values of a form, by field label.
pub struct FormValues(Vec<(&'static str, String)>);

impl FormValues {
    /// Returns the trimmed value of the field `label`.
    pub fn get_text(&self, label: &str) -> String {
        let field = self.0.iter().find(|(field_label, _)| *field_label == label);
        field.map(|(_, value)| value.trim().into()).unwrap_or_default()
    }

    /// Like `get_text`, but returns `None` for a blank value.
    pub fn get_optional_text(&self, label: &str) -> Option<String> {
        Some(self.get_text(label)).filter(|value| !value.is_empty())
    }

    pub fn get_lines(&self, label: &str) -> Vec<String> {
        split_lines(&self.get_text(label))
    }
}

type SubmitHandler = Arc<dyn Fn(FormValues) -> Pin<Box<dyn Future<Output = Result<()>>>> + Send + Sync>;
type RequestBuilder = Box<dyn Fn(FormValues) -> Request + Send + Sync>;

#[derive(Clone)]
pub struct Form {
    title: String,
    submit_label: &'static str,
    submit_variant: Variant,
    description: Option<String>,
    fields: Vec<Field>,
}

impl Form {
    pub fn new(title: impl Into<String>, submit_label: &'static str) -> Self {
        Self { title: title.into(), submit_label, submit_variant: Variant::Primary, description: None, fields: vec![] }
    }

    pub fn with_description(self, description: impl Into<String>) -> Self {
        Self { description: Some(description.into()), ..self }
    }

    pub fn with_field(mut self, field: Field) -> Self {
        self.fields.push(field);
        self
    }

    /// Styles the submit button as a destructive action.
    pub fn with_danger_style(self) -> Self {
        Self { submit_variant: Variant::Danger, ..self }
    }

    /// Opens the form. It closes when `on_submit` succeeds, and otherwise stays open and shows the error.
    pub fn open_with_handler<F>(self, dialogs: Dialogs, on_submit: impl Fn(FormValues) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<()>> + 'static,
    {
        self.open_dialog(dialogs, Arc::new(move |values| Box::pin(on_submit(values))));
    }

    /// Opens the form. On submit, it calls the operation from `build_input` and then shows `success_message`.
    pub fn open_with_operation<O: Operation>(
        self,
        dialogs: Dialogs,
        success_message: &'static str,
        build_input: impl Fn(FormValues) -> O + Send + Sync + 'static,
    ) {
        let build_request = move |values| Request::from_operation(&build_input(values));
        self.open_with_request(dialogs, success_message, Box::new(build_request));
    }

    /// Like `open_with_operation`, with an optional "Reason" field whose value is passed to `build_input`.
    pub fn open_with_reason<O: Operation>(
        self,
        dialogs: Dialogs,
        success_message: &'static str,
        build_input: impl Fn(Option<String>) -> O + Send + Sync + 'static,
    ) {
        let form = self.with_field(Field::new("Reason"));
        form.open_with_operation(dialogs, success_message, move |values| {
            build_input(values.get_optional_text("Reason"))
        });
    }

    fn open_with_request(self, dialogs: Dialogs, success_message: &'static str, build_request: RequestBuilder) {
        self.open_with_handler(dialogs, move |values| {
            dialogs.store.send_mutation(build_request(values), success_message)
        });
    }

    fn open_dialog(self, dialogs: Dialogs, on_submit: SubmitHandler) {
        dialogs.open_dialog(self.title.clone(), move || render_form(self.clone(), dialogs, on_submit.clone()));
    }
}

fn render_form(form: Form, dialogs: Dialogs, on_submit: SubmitHandler) -> AnyView {
    let Form { title, submit_label, submit_variant, description, fields } = form;
    let mut inputs = Vec::new();
    let mut controls = Vec::new();
    for field in fields {
        let value = RwSignal::new(field.initial_value.clone());
        inputs.push((field.label, value));
        controls.push(field.bind_signal(value));
    }
    let is_submitting = RwSignal::new(false);
    let error = RwSignal::<Option<Error>>::new(None);
    let form_title = StoredValue::new(title.clone());
    let handle_submit = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        if is_submitting.get() {
            return;
        }
        is_submitting.set(true);
        let values = FormValues(inputs.iter().map(|(label, value)| (*label, value.get())).collect());
        let submission = on_submit(values);
        spawn_local(async move {
            let result = submission.await;
            // During the request, the form may have been closed, or replaced by a dialog that shows its result.
            let is_still_open = untrack(|| dialogs.get_title()) == form_title.try_get_value();
            if result.is_ok() && is_still_open {
                dialogs.close_dialog();
            } else {
                is_submitting.try_set(false);
                error.try_set(result.err());
            }
        });
    };
    let cancel_button =
        Button::new("Cancel").with_variant(Variant::Quiet).render_with_handler(move || dialogs.close_dialog());
    view! {
        <form class="form" on:submit=handle_submit>
            {render_heading(title)}
            {render_optional(description.map(render_muted_text))}
            {controls}
            {render_error_banner(error)}
            <div class="actions">
                {cancel_button}
                <button class=submit_variant.to_class() aria-busy=move || to_aria_bool(is_submitting.get())>
                    {submit_label}
                </button>
            </div>
        </form>
    }
    .into_any()
}
