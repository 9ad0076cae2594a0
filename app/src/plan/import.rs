//! Imports another tool's plan from a file: a dry run first, then the import after confirmation.

use leptos::prelude::*;
use leptos::task::spawn_local;
use teamplane_model::plan::{ImportPlan, MAX_IMPORT_BYTES};
use teamplane_model::words::format_count;
use teamplane_model::{Error, ErrorCode, Result};
use web_sys::{DragEvent, File, HtmlInputElement};

use super::editor::Editor;
use crate::browser;
use crate::console::Console;
use crate::ui::{Button, Denial, Field, Form, Icon};

pub fn render_import_button(console: Console, denial: Denial) -> AnyView {
    let handle_change = move |event: web_sys::Event| {
        let input: HtmlInputElement = event_target(&event);
        if let Some(file) = input.files().and_then(|files| files.get(0)) {
            start_import(console, file);
        }
        input.set_value("");
    };
    let open_file_picker = || {
        if let Some(input) = browser::find_element("#plan-file") {
            input.click();
        }
    };
    view! {
        {Button::from_icon(Icon::UPLOAD, "Import a plan").with_denial(denial).render_with_handler(open_file_picker)}
        <input type="file" id="plan-file" hidden on:change=handle_change />
    }
    .into_any()
}

/// Renders a container for `children` that imports a file dropped on it.
pub fn render_drop_zone(editor: Editor, children: Vec<AnyView>) -> AnyView {
    let is_dragging_over = RwSignal::new(false);
    let handle_drag_over = move |event: DragEvent| {
        let has_files = event.data_transfer().is_some_and(|transfer| transfer.types().includes(&"Files".into(), 0));
        if has_files {
            event.prevent_default();
            is_dragging_over.set(true);
        }
    };
    let handle_drop = move |event: DragEvent| {
        is_dragging_over.set(false);
        let Some(file) = event.data_transfer().and_then(|transfer| transfer.files()?.get(0)) else { return };
        event.prevent_default();
        if editor.check_editable() {
            start_import(editor.console, file);
        }
    };
    view! {
        <div class="workbench" class:dropping=move || is_dragging_over.get() on:dragover=handle_drag_over
            on:drop=handle_drop on:dragleave=move |_| is_dragging_over.set(false)>
            {children}
        </div>
    }
    .into_any()
}

fn start_import(console: Console, file: File) {
    spawn_local(async move {
        if let Err(error) = open_import_form(console, file).await {
            console.store.toasts.show_error(&error);
        }
    });
}

async fn read_plan_file(file: &File) -> Result<String> {
    if file.size() > MAX_IMPORT_BYTES as f64 {
        let message = format!("a plan file may have {} MiB", MAX_IMPORT_BYTES >> 20);
        return Err(Error::invalid(ErrorCode::BodyTooLarge, message));
    }
    let text = wasm_bindgen_futures::JsFuture::from(file.text()).await.ok().and_then(|text| text.as_string());
    text.ok_or_else(|| Error::invalid(ErrorCode::Unreadable, format!("{} could not be read", file.name())))
}

/// Imports `file` as a dry run, and opens a confirmation form with the report.
async fn open_import_form(console: Console, file: File) -> Result<()> {
    let input = ImportPlan { content: read_plan_file(&file).await?, name: Some(file.name()), ..ImportPlan::default() };
    let report = console.store.call_operation(ImportPlan { dry_run: true, ..input.clone() }).await?;
    let mut form = Form::new(format!("Import {}", file.name()), "Import").with_description(format!(
        "This adds {} and {} to the saved plan, and skips {}.",
        format_count(report.tasks, "task"),
        format_count(report.modules, "module"),
        format_count(report.skipped, "row")
    ));
    let build_list_field = |label, lines: &[String]| {
        Field::new(label).with_rows(3).with_read_only(true).with_initial_value(lines.join("\n"))
    };
    if !report.notes.is_empty() {
        form = form.with_field(build_list_field("Oddities in the file", &report.notes));
    }
    if !report.commands.is_empty() {
        let field = build_list_field("Commands that the gate will run as checks", &report.commands);
        form = form.with_field(field.with_monospace_font());
    }
    form.open_with_operation(console.dialogs, "Plan imported", move |_| ImportPlan {
        confirm_commands: true,
        ..input.clone()
    });
    Ok(())
}
