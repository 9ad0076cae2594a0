//! The Policy page's card that evaluates a sample request and explains the decision.

use leptos::prelude::*;
use serde_json::{Map, Value};
use teamplane_model::operation::Access;
use teamplane_model::policy::{Attempt, Decision, Explain};
use teamplane_model::{Error, ErrorCode, Result};

use super::policy_rules::render_effect_badge;
use crate::console::Console;
use crate::data::{topics, use_fallible_query};
use crate::text::{format_error, to_sentence_case};
use crate::ui::{self, Field, Icon, Row, Tone};

pub type JsonObject = Map<String, Value>;

pub fn parse_json_object(text: &str) -> Result<JsonObject> {
    serde_json::from_str(text)
        .map_err(|cause| Error::invalid(ErrorCode::InvalidJson, format!("not valid JSON: {cause}")))
}

/// The request is evaluated against `draft_document`, or against the active policy while that is `Ok(None)`.
pub fn render_explain_card(console: Console, draft_document: Signal<Result<Option<JsonObject>>>) -> AnyView {
    let principal = RwSignal::new(String::new());
    let action = RwSignal::new("git.push".to_owned());
    let resource = RwSignal::new("branch:main".to_owned());
    let fields_json = RwSignal::new(r#"{"request": {"force": true}}"#.to_owned());
    let decision = use_fallible_query(topics::POLICY_EXPLANATION, move || {
        let fields_json = fields_json.get();
        let fields = if fields_json.trim().is_empty() { None } else { Some(parse_json_object(&fields_json)?) };
        Ok(Explain {
            attempt: Attempt { action: action.get(), resource: resource.get(), fields, ..Attempt::default() },
            policy: draft_document.get()?.map(Value::Object),
            principal: Some(principal.get()).filter(|id| !id.is_empty()),
        })
    });
    let other_principal_denial = console.predict_denial(|viewer| viewer.to_authority().check_access(Access::Lead));
    let principal_field = ui::render_reactive(move || {
        Field::new("Who")
            .with_options(console.list_principal_options("Me"))
            .with_read_only(other_principal_denial.read().is_some())
            .bind_signal(principal)
    });
    let render_code_field = |label, value| Field::new(label).with_monospace_font().bind_signal(value);
    let result = ui::render_reactive(move || match decision.get_result() {
        Some(Ok(decision)) => render_decision(&decision),
        Some(Err(error)) => ui::render_muted_text(format_error(&error)),
        None => ui::render_skeleton(),
    });
    let children = vec![
        principal_field,
        ui::render_block("pair", vec![render_code_field("Action", action), render_code_field("Resource", resource)]),
        render_code_field("Fields", fields_json),
        ui::render_block("well", vec![result]),
    ];
    let policy_label = ui::render_reactive(move || {
        let has_draft = draft_document.get() != Ok(None);
        ui::render_muted_text(if has_draft { "Against the draft" } else { "Against the policy in force" })
    });
    ui::render_card("Explain", vec![policy_label], ui::render_block("form", children))
}

fn render_decision(decision: &Decision) -> AnyView {
    let source = decision.rule_id.as_ref().map_or("by default".into(), |rule_id| format!("by the rule {rule_id}"));
    let gates = decision.gates.iter().map(|gate| {
        let (tone, icon) = if gate.passed { (Tone::Success, Icon::CHECK) } else { (Tone::Danger, Icon::CLOSE) };
        let title = ui::render_prose(format!("{}: {}", to_sentence_case(gate.gate), gate.detail));
        let subtitle = gate.fix.iter().map(|fix| render_text_with_code(&to_sentence_case(fix))).collect();
        Row::new(ui::render_tile(tone, icon), title).with_subtitle(subtitle).render_row()
    });
    ui::render_stack(vec![
        ui::render_inline_group(vec![render_effect_badge(decision.decision), ui::render_text(source)]),
        ui::render_block("gates", gates.collect()),
    ])
}

/// Renders `text`, with the parts between backticks in a monospace font.
fn render_text_with_code(text: &str) -> AnyView {
    let classes = ["text", "mono"].into_iter().cycle();
    ui::render_block("prose", text.split('`').zip(classes).map(|(part, class)| ui::render_span(class, part)).collect())
}
