//! The Memory page, with its tabs for searching notes and resolving their conflicts.

use leptos::prelude::*;
use teamplane_model::id::NoteId;
use teamplane_model::memory::{Conflict, GetNote, ListConflicts, Note, ResolveConflict, SearchNotes};

use super::brain::{render_brain_tab, render_context_pack_tab};
use super::note::{NOTE_KINDS, open_new_note_form, render_kind_badge, render_note_details, use_memory_write_denial};
use crate::console::Console;
use crate::data::{topics, use_query};
use crate::text::to_sentence_case;
use crate::ui::{self, Button, Denial, Field, Icon, Row, SelectOption, Variant};

const MAX_SEARCH_RESULTS: u32 = 100;
const MAX_CONFLICTS: u32 = 20;
const TABS: &[(&str, &str)] =
    &[("", "Notes"), ("conflicts", "Conflicts"), ("brain", "Charter and rules"), ("pack", "Context pack")];

pub fn render_memory_page(console: Console) -> AnyView {
    let create_button = Button::new("New note")
        .with_variant(Variant::Primary)
        .with_icon(Icon::PLUS)
        .with_denial(use_memory_write_denial(console))
        .render_with_handler(move || open_new_note_form(console));
    let body = ui::render_tab_panel(move |tab| match tab {
        "conflicts" => render_conflicts_tab(console),
        "brain" => render_brain_tab(console),
        "pack" => render_context_pack_tab(console),
        _ => render_notes_tab(console),
    });
    ui::render_page(vec![ui::render_tabs(TABS), ui::render_spacer(), create_button], vec![body])
}

fn render_notes_tab(console: Console) -> AnyView {
    let selected_id = console.route.use_id_param::<NoteId>("id");
    let query_param = console.route.use_param("q");
    let kind_param = console.route.use_param("kind");
    let search = use_query(topics::MEMORY, move || SearchNotes {
        q: query_param.get(),
        kind: kind_param.get().and_then(|kind| kind.parse().ok()),
        limit: Some(MAX_SEARCH_RESULTS),
        ..SearchNotes::default()
    });
    // Without a selection, the best match is displayed.
    let get_current_id =
        move || selected_id.get().or_else(|| Some(search.get_value()?.results.first()?.note.id.clone()));
    let list = ui::render_query(search, move |search| {
        let render_row = |note: &Note| render_note_row(console, note, get_current_id().as_ref() == Some(&note.id));
        let mut rows: Vec<_> = search.results.iter().map(|result| render_row(&result.note)).collect();
        let omitted_count = search.total.saturating_sub(rows.len());
        if omitted_count > 0 {
            rows.push(ui::render_span("footnote", format!("{omitted_count} more. Search to narrow the list.")));
        }
        let description = search.hint.as_deref().unwrap_or("People and agents write down here what they learn.");
        ui::render_rows(rows, || ui::render_empty_state(Icon::BOOK, "No notes found", &to_sentence_case(description)))
    });
    let kind_options =
        [SelectOption::new("", "Every kind")].into_iter().chain(NOTE_KINDS.map(SelectOption::from_value));
    let kind_field = Field::new("Kind").with_hidden_label().with_options(kind_options).bind_param("kind");
    let filters = ui::render_block("filters", vec![ui::render_search_box("Search memory"), kind_field]);
    let details = ui::render_with_key(get_current_id, move |id| render_note_details(console, id));
    ui::render_split_view("id", ui::render_block("rows", vec![filters, list]), details)
}

fn render_note_row(console: Console, note: &Note, is_current: bool) -> AnyView {
    Row::new(ui::render_nothing(), ui::render_text(&note.topic))
        .with_subtitle(vec![ui::render_text(&note.text)])
        .with_trailing(vec![render_kind_badge(note.kind)])
        .render_link(console.route.build_updated_url(&[("id", &note.id)]), is_current)
}

fn render_conflicts_tab(console: Console) -> AnyView {
    let denial = use_memory_write_denial(console);
    let conflicts = use_query(topics::MEMORY, || ListConflicts { limit: Some(MAX_CONFLICTS), offset: None });
    let cards = ui::render_query(conflicts, move |page| {
        if page.conflicts.is_empty() {
            let description = "When two notes say different things on one topic, you choose here which stands.";
            return ui::render_empty_state(Icon::CHECK, "No conflicts", description);
        }
        ui::render_stack(
            page.conflicts.iter().map(|conflict| render_conflict_card(console, conflict, denial)).collect(),
        )
    });
    ui::render_scroll_area("column", vec![cards])
}

fn render_conflict_card(console: Console, conflict: &Conflict, denial: Denial) -> AnyView {
    let render_resolve_button = |label: &str, keep: Option<NoteId>| {
        let input = ResolveConflict { left: conflict.left.clone(), right: conflict.right.clone(), keep };
        Button::new(label)
            .with_denial(denial)
            .render_with_handler(move || console.store.spawn_mutation(input.clone(), "Conflict settled"))
    };
    let render_side = |id: &NoteId| {
        let keep_button = render_resolve_button("Keep this one", Some(id.clone()));
        ui::render_block("side", vec![render_conflicting_note(id.clone()), keep_button])
    };
    let sides = ui::render_block("sides", vec![render_side(&conflict.left), render_side(&conflict.right)]);
    let keep_both_button = render_resolve_button("Both are right", None);
    ui::render_card(&conflict.topic, vec![keep_both_button], ui::render_block("form", vec![sides]))
}

fn render_conflicting_note(id: NoteId) -> AnyView {
    ui::render_query(use_query(topics::MEMORY, move || GetNote { id: id.clone() }), |note| {
        let attribution = vec![ui::render_person(&note.author.name), ui::render_elapsed_time(note.created_at)];
        ui::render_stack(vec![ui::render_inline_group(attribution), ui::render_prose(&note.text)])
    })
}
