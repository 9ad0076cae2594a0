//! Saves the draft as one batch, merged with concurrent saves.

use leptos::prelude::*;
use leptos::task::spawn_local;
use serde_json::Value;
use teamplane_model::plan::{EditPlan, EditStatus, ShowNode, SummarizePlan};
use teamplane_model::{Error, ErrorCode, Result};

use super::draft::{ChangeKind, Draft, MergeConflict, ROOT_ID, Resolution};
use super::editor::Editor;
use super::field::{FieldName, FieldValues};
use super::preview::{Preview, ValidationError};
use crate::console::{Console, SavedPlan};
use crate::data::Store;
use crate::text::{format_error, format_json, to_sentence_case};
use crate::ui::{self, Button, Tone, Variant};

/// The number of attempts after which a version conflict with concurrent saves is reported.
const MAX_SAVE_ATTEMPTS: usize = 4;
const CONFLICT_DIALOG_TITLE: &str = "Choose what to keep";

enum SaveOutcome {
    Saved(EditStatus),
    Conflicted { conflicts: Vec<MergeConflict>, remote_version: u64 },
}

pub fn save_draft(editor: Editor) {
    let console = editor.console;
    let Some(known_plan) = console.plan.get_snapshot() else { return };
    if !editor.has_draft() || !editor.check_editable() {
        return;
    }
    let draft = editor.draft.get();
    editor.is_saving.set(true);
    spawn_local(async move {
        let mut result = attempt_save(console, &known_plan, &draft).await;
        for _ in 1..MAX_SAVE_ATTEMPTS {
            if result.as_ref().is_err_and(|error| error.has_code(ErrorCode::VersionConflict)) {
                result = attempt_save(console, &known_plan, &draft).await;
            }
        }
        editor.is_saving.set(false);
        match result {
            Ok(SaveOutcome::Saved(status)) => {
                editor.reset_draft();
                let message = if status == EditStatus::Applied { "Plan saved" } else { "Sent for approval" };
                console.store.toasts.show_success(message);
            }
            Ok(SaveOutcome::Conflicted { conflicts, remote_version }) => {
                open_conflict_dialog(editor, conflicts, remote_version);
            }
            Err(error) => {
                editor.last_error.set(Some(ValidationError { message: format_error(&error), node_ids: vec![] }));
            }
        }
    });
}

/// Fetches the changes since `known_plan`, and saves `draft` on top of them unless the two conflict.
async fn attempt_save(console: Console, known_plan: &SavedPlan, draft: &Draft) -> Result<SaveOutcome> {
    let store = console.store;
    let delta = store.call_operation(SummarizePlan { since: Some(known_plan.version), claims_only: false }).await?;
    let remote_plan = SavedPlan::from_delta(Some(known_plan), &delta);
    let conflicts = collect_conflicts(store, &remote_plan, draft).await?;
    if !conflicts.is_empty() {
        return Ok(SaveOutcome::Conflicted { conflicts, remote_version: remote_plan.version });
    }
    if let Some(error) = Preview::from_draft(&remote_plan, draft).errors.into_iter().next() {
        return Err(Error::invalid(ErrorCode::PlanInvalid, error.message));
    }
    let ops = draft.build_ops(&remote_plan).into_iter().map(|(_, op)| op).collect::<Result<_>>()?;
    let input = EditPlan { ops, reason: "Edited on the board".into(), version: Some(remote_plan.version) };
    let outcome = store.call_operation(input).await?;
    // The draft stays on the map until the saved plan includes its changes.
    console.plan.wait_for_version(outcome.version).await;
    Ok(SaveOutcome::Saved(outcome.status))
}

/// Compares each entry of `draft` with its node in `remote_plan`, if that node changed after the entry was created.
async fn collect_conflicts(store: Store, remote_plan: &SavedPlan, draft: &Draft) -> Result<Vec<MergeConflict>> {
    let mut conflicts = Vec::new();
    for entry in draft.entries.iter().filter(|entry| entry.kind != ChangeKind::Added) {
        let remote_values = match remote_plan.board.find_node(&entry.id) {
            _ if entry.id == ROOT_ID => Some(FieldValues::from_record(&remote_plan.info)),
            Some(node) if node.version <= entry.version => continue,
            Some(_) => {
                let details = store.call_operation(ShowNode { id: entry.id.to_string() }).await?;
                Some(FieldValues::from_record(&details.node))
            }
            None => None,
        };
        conflicts.extend(entry.find_conflicts(remote_values.as_ref()));
    }
    Ok(conflicts)
}

/// Opens a dialog that presents `conflicts` one at a time, and saves again after the last is resolved.
fn open_conflict_dialog(editor: Editor, conflicts: Vec<MergeConflict>, remote_version: u64) {
    let dialogs = editor.console.dialogs;
    let conflict_count = conflicts.len();
    let conflicts = StoredValue::new(conflicts);
    dialogs.open_dialog(CONFLICT_DIALOG_TITLE, move || {
        let current_index = RwSignal::new(0);
        let current_conflict = ui::render_reactive(move || {
            let index = current_index.get();
            let Some(conflict) = conflicts.read_value().get(index).cloned() else { return ui::render_nothing() };
            let position_label = format!("{} of {conflict_count}", index + 1);
            render_conflict(editor, &conflict, position_label, move |conflict, resolution| {
                editor.draft.update(|draft| draft.resolve_conflict(conflict, resolution, remote_version));
                current_index.set(index + 1);
                if index + 1 == conflict_count {
                    dialogs.close_dialog();
                    save_draft(editor);
                }
            })
        });
        let cancel_button =
            Button::new("Not now").with_variant(Variant::Quiet).render_with_handler(move || dialogs.close_dialog());
        let children = vec![
            ui::render_heading(CONFLICT_DIALOG_TITLE),
            ui::render_muted_text("Somebody else saved while you were editing. Everything else merges by itself."),
            current_conflict,
            ui::render_block("actions", vec![cancel_button]),
        ];
        ui::render_block("form", children)
    });
}

fn render_conflict(
    editor: Editor,
    conflict: &MergeConflict,
    position_label: String,
    on_resolve: impl Fn(&MergeConflict, Resolution) + Copy + Send + 'static,
) -> AnyView {
    let render_side = |label: &'static str, value: &Value, resolution: Resolution| {
        let text = format_conflict_value(editor, conflict.field, value);
        let conflict = conflict.clone();
        let button = Button::new(label).render_with_handler(move || on_resolve(&conflict, resolution));
        ui::render_block("side", vec![ui::render_prose(text), button])
    };
    let subject = conflict.field.map_or("Deleted by one of you".into(), |field| to_sentence_case(field.as_str()));
    let header = vec![
        ui::render_badge(Tone::Warning, subject),
        ui::render_strong_text(&conflict.title),
        ui::render_spacer(),
        ui::render_muted_text(position_label),
    ];
    let sides = vec![
        render_side("Keep mine", &conflict.local_value, Resolution::KeepLocal),
        render_side("Keep theirs", &conflict.remote_value, Resolution::KeepRemote),
    ];
    ui::render_stack(vec![ui::render_inline_group(header), ui::render_block("sides", sides)])
}

fn format_conflict_value(editor: Editor, field: Option<FieldName>, value: &Value) -> String {
    let text = format_json(value);
    if text.is_empty() {
        "(empty)".into()
    } else if field == Some(FieldName::Parent) {
        editor.preview.read().board.get_title(&text.into()).into()
    } else {
        text
    }
}
