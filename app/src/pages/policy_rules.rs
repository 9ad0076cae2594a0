//! A policy's rules, in readable form.

use leptos::prelude::*;
use teamplane_model::id::RuleId;
use teamplane_model::policy::{Condition, Effect, Operator, Policy, Rule};

use crate::text::{format_json_inline, to_sentence_case};
use crate::ui::{self, Tone};

pub fn render_effect_badge(effect: Effect) -> AnyView {
    let tone = match effect {
        Effect::Allow => Tone::Success,
        Effect::Ask => Tone::Warning,
        Effect::Deny => Tone::Danger,
    };
    ui::render_badge(tone, to_sentence_case(effect))
}

pub fn render_rules_card(policy: &Policy, selected_id: Option<RuleId>) -> AnyView {
    let precedence = format!("Deny wins over ask, and ask over allow. Otherwise: {}.", policy.default);
    let rules = policy.rules.iter().map(|rule| render_rule(rule, selected_id.as_ref() == Some(&rule.id))).collect();
    ui::render_card("Rules", vec![ui::render_muted_text(precedence)], ui::render_block("rules", rules))
}

fn render_rule(rule: &Rule, is_selected: bool) -> AnyView {
    let header = ui::render_inline_group(vec![
        render_effect_badge(rule.effect),
        ui::render_strong_text(&rule.id),
        ui::render_optional(rule.description.as_ref().map(ui::render_muted_text)),
    ]);
    ui::render_block(if is_selected { "rule chosen" } else { "rule" }, vec![header, render_rule_terms(rule)])
}

/// Renders the principals, actions, resources, conditions and obligations of `rule`.
fn render_rule_terms(rule: &Rule) -> AnyView {
    let mut terms =
        vec![ui::render_chips(&rule.principals), ui::render_muted_text("doing"), ui::render_chips(&rule.actions)];
    if rule.resources.iter().any(|resource| resource.as_str() != "*") {
        terms.extend([ui::render_muted_text("on"), ui::render_chips(&rule.resources)]);
    }
    if let Some(conditions) = &rule.conditions {
        for (label, group) in [("if", &conditions.all), ("if any of", &conditions.any)] {
            if !group.is_empty() {
                terms.extend([ui::render_muted_text(label), ui::render_chips(group.iter().map(format_condition))]);
            }
        }
    }
    let obligations = rule.obligations.unwrap_or_default();
    for (is_required, label) in [
        (obligations.require_mandate, "Needs a mandate"),
        (obligations.require_lease, "Needs a lease"),
        (obligations.require_approval, "Needs an approval"),
    ] {
        if is_required {
            terms.push(ui::render_badge(Tone::Neutral, label));
        }
    }
    ui::render_block("terms", terms)
}

fn format_condition(condition: &Condition) -> String {
    format!("{} {} {}", condition.field, format_operator(&condition.op), format_json_inline(&condition.value))
}

fn format_operator(operator: &Operator) -> &'static str {
    match operator {
        Operator::Eq => "=",
        Operator::Ne => "≠",
        Operator::In => "in",
        Operator::NotIn => "not in",
        Operator::Gt => ">",
        Operator::Gte => "≥",
        Operator::Lt => "<",
        Operator::Lte => "≤",
        Operator::Exists => "exists",
        Operator::Matches => "matches",
    }
}
