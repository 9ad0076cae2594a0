//! The Policy page: the rules, a JSON editor with lint, and a way to test a draft before it is applied.

use leptos::prelude::*;
use leptos::task::spawn_local;
use serde_json::Value;
use teamplane_model::Result;
use teamplane_model::id::RuleId;
use teamplane_model::policy::{Lint, Policy, PutPolicy, ShowPolicy};

use super::policy_explain::{JsonObject, parse_json_object, render_explain_card};
use super::policy_rules::render_rules_card;
use crate::browser;
use crate::console::Console;
use crate::data::{Query, Request, topics, use_query};
use crate::ui::{self, Button, Denial, Field, Icon, Row, Tone, Variant};

#[derive(Clone)]
struct PolicyDraft {
    text: String,
    /// The version that was active when editing began.
    base_version: u64,
}

#[derive(PartialEq)]
struct LintResult {
    /// `None` if `lint` has problems.
    policy: Option<Policy>,
    lint: Lint,
}

#[derive(Clone, Copy)]
struct PolicyEditor {
    console: Console,
    active_policy: Query<Policy>,
    draft: RwSignal<Option<PolicyDraft>>,
    /// The text of the draft, or else that of the active policy.
    text: Signal<String>,
    document: Memo<Result<JsonObject>>,
    lint_result: Memo<LintResult>,
    denial: Denial,
}

pub fn render_policy_page(console: Console) -> AnyView {
    let editor = PolicyEditor::new(console);
    Effect::new(move || {
        browser::scroll_into_view(".rule.chosen");
        browser::warn_before_unload(move || editor.has_draft());
    });
    let apply_button = Button::new("Apply")
        .with_variant(Variant::Primary)
        .with_denial(Signal::derive(move || editor.get_apply_denial()))
        .render_with_handler(move || editor.apply_draft());
    let toolbar = vec![
        ui::render_tabs(&[("", "Rules"), ("edit", "Editor")]),
        ui::render_spacer(),
        ui::render_reactive(move || editor.render_version_status()),
        apply_button,
    ];
    let draft_document =
        Signal::derive(move || if editor.has_draft() { editor.document.get().map(Some) } else { Ok(None) });
    let findings = ui::render_reactive(move || render_lint_findings(&editor.lint_result.read().lint));
    let side_column =
        ui::render_stack(vec![ui::render_card("Lint", vec![], findings), render_explain_card(console, draft_document)]);
    let body = vec![
        ui::render_query(editor.active_policy, |_| ui::render_nothing()),
        ui::render_block("columns aside", vec![editor.render_main_column(), side_column]),
    ];
    ui::render_page(toolbar, vec![ui::render_scroll_area("dashboard", body)])
}

impl PolicyEditor {
    fn new(console: Console) -> Self {
        let active_policy = use_query(topics::POLICY, || ShowPolicy {});
        let draft = RwSignal::new(None::<PolicyDraft>);
        let text = Signal::derive(move || match draft.get() {
            Some(draft) => draft.text,
            None => active_policy.get_value().map(|policy| format_policy(&policy)).unwrap_or_default(),
        });
        let document = Memo::new(move |_| parse_json_object(&text.read()));
        let lint_result = Memo::new(move |_| lint_document(document.get()));
        let denial = console.use_policy_denial("policy.write", "policy");
        Self { console, active_policy, draft, text, document, lint_result, denial }
    }

    fn has_draft(self) -> bool {
        self.draft.read().is_some()
    }

    fn set_draft_text(self, text: String) {
        let draft_version = self.draft.get().map(|draft| draft.base_version);
        let base_version = draft_version.or_else(|| Some(self.active_policy.get_value()?.version));
        self.draft.set(base_version.map(|base_version| PolicyDraft { text, base_version }));
    }

    /// Returns the reason why the draft cannot be applied.
    fn get_apply_denial(self) -> Option<String> {
        if let Some(reason) = self.denial.get() {
            Some(reason)
        } else if !self.has_draft() {
            Some("Nothing has been changed.".into())
        } else if self.lint_result.read().policy.is_none() {
            Some("Fix the problems first.".into())
        } else {
            None
        }
    }

    fn apply_draft(self) {
        let Some(draft) = self.draft.get() else { return };
        let Ok(policy) = self.document.get() else { return };
        let request = Request::from_operation(&PutPolicy { if_version: Some(draft.base_version), policy });
        let store = self.console.store;
        spawn_local(async move {
            match store.send_mutation(request, "Policy applied").await {
                Ok(()) => _ = self.draft.try_set(None),
                Err(error) => store.toasts.show_error(&error),
            }
        });
    }

    fn render_version_status(self) -> AnyView {
        if self.has_draft() {
            let discard_button =
                Button::new("Discard").with_variant(Variant::Quiet).render_with_handler(move || self.draft.set(None));
            return ui::render_inline_group(vec![ui::render_badge(Tone::Warning, "Draft"), discard_button]);
        }
        let label = self.active_policy.get_value().map(|policy| format!("Version {} in force", policy.version));
        ui::render_optional(label.map(ui::render_muted_text))
    }

    /// Renders the rules or the editor, depending on the tab, once the active policy has loaded.
    fn render_main_column(self) -> AnyView {
        let tab_param = self.console.route.use_param("tab");
        let selected_rule_id = self.console.route.use_id_param::<RuleId>("rule");
        let is_editor_tab = move || tab_param.read().is_some();
        let is_read_only = move || self.denial.read().is_some();
        let get_key = move || self.active_policy.get_value().map(|_| format!("{} {}", is_editor_tab(), is_read_only()));
        ui::render_with_key(get_key, move |_| {
            if is_editor_tab() {
                let field = Field::new("Policy as JSON")
                    .with_rows(24)
                    .with_hidden_label()
                    .with_read_only(is_read_only())
                    .render_with_handler(self.text, move |text| self.set_draft_text(text));
                return ui::render_block("source", vec![field]);
            }
            ui::render_reactive(move || match &self.lint_result.read().policy {
                Some(policy) => render_rules_card(policy, selected_rule_id.get()),
                None => ui::render_empty_state(
                    Icon::ALERT,
                    "The draft has problems",
                    "Fix them in the editor, or discard it.",
                ),
            })
        })
    }
}

/// Formats `policy` as JSON, without the metadata that the server sets.
fn format_policy(policy: &Policy) -> String {
    serde_json::to_string_pretty(&Policy { updated_at: None, updated_by: None, ..policy.clone() }).unwrap_or_default()
}

fn lint_document(document: Result<JsonObject>) -> LintResult {
    match document {
        Ok(document) => {
            let (policy, lint) = Policy::lint_document(&Value::Object(document));
            LintResult { policy, lint }
        }
        Err(error) => LintResult { policy: None, lint: Lint { problems: vec![error.message], notes: vec![] } },
    }
}

fn render_lint_findings(lint: &Lint) -> AnyView {
    let render_finding =
        |tone, message: &String| Row::new(ui::render_tile(tone, Icon::ALERT), ui::render_prose(message)).render_row();
    let problems = lint.problems.iter().map(|message| render_finding(Tone::Danger, message));
    let notes = lint.notes.iter().map(|message| render_finding(Tone::Warning, message));
    ui::render_rows(problems.chain(notes).collect(), || {
        Row::new(ui::render_tile(Tone::Success, Icon::CHECK), ui::render_text("No problems")).render_row()
    })
}
