//! Evaluation of a rule's conditions against the facts of a request.

use std::mem::discriminant;

use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::{Condition, Conditions, Effect, Operator, PolicyRequest};

/// The facts that the server supplies. A caller's `fields` never replace them.
pub(super) const SERVER_FACTS: [&str; 7] =
    ["actor.id", "actor.kind", "actor.roles", "actor.hasPerson", "request.action", "request.resource", "time.hour"];

impl PolicyRequest<'_> {
    /// Returns the value of the dotted path `field`, or null if it is absent.
    pub fn get_fact(&self, field: &str) -> Value {
        match field {
            "actor.id" => json!(self.actor.id),
            "actor.kind" => json!(self.actor.kind),
            "actor.roles" => json!(self.actor.roles),
            "actor.hasPerson" => json!(self.actor.has_person),
            "request.action" => json!(self.action),
            "request.resource" => json!(self.resource),
            "time.hour" => json!(self.now.as_millis() / 3_600_000 % 24),
            _ => {
                let mut names = field.split('.');
                let first = names.next().and_then(|name| self.fields.get(name));
                let nested = names.fold(first, |value, name| value?.get(name));
                nested.or_else(|| self.fields.get(field)).cloned().unwrap_or_default()
            }
        }
    }
}

impl Conditions {
    /// Returns true if the conditions are met. The error is the first condition whose fact has the wrong type.
    pub(super) fn evaluate_request(&self, request: &PolicyRequest<'_>, effect: Effect) -> Result<bool, &Condition> {
        let mut is_all_met = true;
        let mut is_any_met = self.any.is_empty();
        for condition in &self.all {
            is_all_met &= condition.evaluate_fact(&request.get_fact(&condition.field), effect).ok_or(condition)?;
        }
        for condition in &self.any {
            is_any_met |= condition.evaluate_fact(&request.get_fact(&condition.field), effect).ok_or(condition)?;
        }
        Ok(is_all_met && is_any_met)
    }
}

impl Condition {
    /// Returns `None` if `fact` has the wrong type for the operator.
    fn evaluate_fact(&self, fact: &Value, effect: Effect) -> Option<bool> {
        if fact.is_null() {
            return Some(matches!(self.op, Operator::Ne | Operator::NotIn));
        }
        let order = || fact.as_f64()?.partial_cmp(&self.value.as_f64()?);
        match self.op {
            Operator::Exists => Some(true),
            Operator::Eq => is_member_of(fact, std::slice::from_ref(&self.value)),
            Operator::Ne => is_member_of(fact, std::slice::from_ref(&self.value)).map(|found| !found),
            Operator::In => is_member_of(fact, self.value.as_array()?),
            Operator::NotIn => is_member_of(fact, self.value.as_array()?).map(|found| !found),
            Operator::Gt => order().map(|order| order.is_gt()),
            Operator::Gte => order().map(|order| order.is_ge()),
            Operator::Lt => order().map(|order| order.is_lt()),
            Operator::Lte => order().map(|order| order.is_le()),
            Operator::Matches => {
                let glob = WildMatch::new(self.value.as_str()?);
                let items = fact.as_array().map_or(std::slice::from_ref(fact), Vec::as_slice);
                let results: Vec<bool> =
                    items.iter().map(|item| Some(glob.matches(item.as_str()?))).collect::<Option<_>>()?;
                // A deny or ask rule applies if any item matches; an allow rule requires every item to match.
                Some(if effect == Effect::Allow { !results.contains(&false) } else { results.contains(&true) })
            }
        }
    }
}

/// Returns `None` if no element of `choices` has the JSON type of `fact`.
fn is_member_of(fact: &Value, choices: &[Value]) -> Option<bool> {
    let is_comparable = choices.is_empty() || choices.iter().any(|choice| discriminant(choice) == discriminant(fact));
    let is_equal =
        |choice: &Value| choice == fact || choice.as_f64().is_some_and(|number| Some(number) == fact.as_f64());
    if is_comparable { Some(choices.iter().any(is_equal)) } else { None }
}
