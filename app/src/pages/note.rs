//! The details of one note, and the forms that write, supersede and forget notes.

use leptos::prelude::*;
use teamplane_model::id::NoteId;
use teamplane_model::memory::{ForgetNote, GetNote, Note, NoteKind, PutNote, Visibility};

use crate::console::Console;
use crate::data::{Request, topics, use_query};
use crate::route::Page;
use crate::text::to_sentence_case;
use crate::ui::{self, Button, Denial, Field, Form, SelectOption, Tone, Variant};

pub const NOTE_KINDS: [NoteKind; 7] = [
    NoteKind::Decision,
    NoteKind::Convention,
    NoteKind::Pitfall,
    NoteKind::Spec,
    NoteKind::Handoff,
    NoteKind::Preference,
    NoteKind::Correction,
];
const VISIBILITY_OPTIONS: [(&str, &str); 7] = [
    ("", "The usual for its kind"),
    ("team", "This project"),
    ("role:maintainer", "Maintainers"),
    ("role:owner", "Owners"),
    ("personal", "Me and my agents"),
    ("private", "Only me"),
    ("global", "Every project, once accepted"),
];

pub fn use_memory_write_denial(console: Console) -> Denial {
    console.use_policy_denial("memory.write", "memory:team")
}

pub fn render_kind_badge(kind: NoteKind) -> AnyView {
    let tone = match kind {
        NoteKind::Decision => Tone::Accent,
        NoteKind::Convention => Tone::Success,
        NoteKind::Pitfall | NoteKind::Correction => Tone::Warning,
        _ => Tone::Neutral,
    };
    ui::render_badge(tone, to_sentence_case(kind))
}

fn format_visibility(visibility: &Visibility) -> String {
    match visibility {
        Visibility::Private => "Its author alone".into(),
        Visibility::Personal => "Its author and their agents".into(),
        Visibility::Role(role) => format!("{}s", to_sentence_case(role)),
        Visibility::Team => "This project".into(),
        Visibility::Global => "Every project".into(),
    }
}

/// Renders the text of `note` and its properties.
pub fn render_note_body(console: Console, note: &Note) -> AnyView {
    let render_note_link =
        |id: &NoteId, label| ui::render_link(console.route.build_url(Page::Memory, &[("id", id)]), label);
    let author = ui::render_inline_group(vec![
        ui::render_person(&note.author.name),
        ui::render_if(note.author.agent, || ui::render_badge(Tone::Neutral, "Agent")),
        ui::render_elapsed_time(note.created_at),
    ]);
    let mut properties =
        vec![("Written by", author), ("Read by", ui::render_text(format_visibility(&note.visibility)))];
    if let Some(task_id) = &note.provenance.task {
        properties.push(("Learned in", console.render_node_link(task_id)));
    }
    if !note.provenance.files.is_empty() {
        properties.push(("About", ui::render_chips(&note.provenance.files)));
    }
    if let Some(name) = &note.accepted_by {
        properties.push(("Accepted by", ui::render_person(name)));
    }
    if let Some(id) = &note.supersedes {
        properties.push(("Replaces", render_note_link(id, "An earlier note")));
    }
    if let Some(id) = &note.superseded_by {
        properties.push(("Replaced by", render_note_link(id, "A later note")));
    }
    if note.possibly_stale {
        properties.push(("Warning", ui::render_text("Its files have changed a lot since.")));
    }
    let text = ui::render_block("well", vec![ui::render_prose(&note.text)]);
    ui::render_stack(vec![text, ui::render_properties(properties)])
}

pub fn render_note_details(console: Console, id: NoteId) -> AnyView {
    let denial = use_memory_write_denial(console);
    ui::render_query(use_query(topics::MEMORY, move || GetNote { id: id.clone() }), move |note| {
        let supersede_button = ui::render_if(note.superseded_by.is_none(), || {
            let note = note.clone();
            Button::new("Supersede")
                .with_denial(denial)
                .render_with_handler(move || open_note_form(console, Some(note.clone())))
        });
        let id = note.id.clone();
        let forget_button = Button::new("Forget")
            .with_variant(Variant::Danger)
            .with_denial(denial)
            .render_with_handler(move || open_forget_form(console, id.clone()));
        let badge = ui::render_inline_group(vec![render_kind_badge(note.kind)]);
        let children = vec![
            ui::render_stack(vec![badge, ui::render_heading(&note.topic)]),
            render_note_body(console, note),
            ui::render_inline_group(vec![supersede_button, forget_button]),
        ];
        ui::render_block("article", children)
    })
}

fn open_forget_form(console: Console, id: NoteId) {
    Form::new("Forget the note", "Forget")
        .with_description("Its text is erased for good. The log stays valid.")
        .with_danger_style()
        .open_with_handler(console.dialogs, move |_| {
            let request = Request::from_operation(&ForgetNote { id: id.clone() });
            async move {
                console.store.send_mutation(request, "Note forgotten").await?;
                console.route.set_params(&[("id", "")]);
                Ok(())
            }
        });
}

pub fn open_new_note_form(console: Console) {
    open_note_form(console, None);
}

/// Opens a form for a new note. If it supersedes `previous_note`, the fields start with that note's values.
fn open_note_form(console: Console, previous_note: Option<Note>) {
    let previous = previous_note.as_ref();
    let topic = previous.map(|note| note.topic.clone()).unwrap_or_default();
    let text = previous.map(|note| note.text.clone()).unwrap_or_default();
    let kind = previous.map(|note| note.kind).unwrap_or_default().to_string();
    let visibility = previous.map(|note| note.visibility.to_string()).unwrap_or_default();
    let mut visibility_options = Vec::from(VISIBILITY_OPTIONS.map(SelectOption::from_pair));
    if visibility_options.iter().all(|option| option.value != visibility) {
        visibility_options.push(SelectOption::new(&visibility, "As before"));
    }
    Form::new(if previous.is_some() { "Supersede the note" } else { "New note" }, "Save note")
        .with_field(
            Field::new("Topic").with_required_value().with_placeholder("token-rotation").with_initial_value(topic),
        )
        .with_field(Field::new("Text").with_rows(4).with_required_value().with_initial_value(text))
        .with_field(Field::new("Kind").with_options(NOTE_KINDS.map(SelectOption::from_value)).with_initial_value(kind))
        .with_field(Field::new("Read by").with_options(visibility_options).with_initial_value(visibility))
        .open_with_handler(console.dialogs, move |values| {
            let previous = previous_note.as_ref();
            let input = PutNote {
                kind: values.get_optional_text("Kind"),
                topic: values.get_text("Topic"),
                text: values.get_text("Text"),
                visibility: values.get_optional_text("Read by"),
                namespace: previous.map(|note| note.namespace.clone()),
                provenance: previous.map(|note| note.provenance.clone()),
                supersedes: previous.map(|note| note.id.clone()),
            };
            async move {
                let note = console.store.call_operation(input).await?;
                console.route.navigate_to_page(Page::Memory, &[("id", &note.id)]);
                Ok(())
            }
        });
}
