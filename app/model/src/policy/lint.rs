//! Validation of a policy document. Each finding names its location.

use std::collections::BTreeSet;

use macro_rules_attribute::apply;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::condition::SERVER_FACTS;
use super::evaluate::MANDATE_SCOPE;
use super::{Condition, Effect, Glob, Operator, Policy, PrincipalPattern, Rule};
use crate::{Error, ErrorCode, Resource, Result};

#[apply(wire)]
#[derive(Default)]
pub struct Lint {
    /// Errors. A policy that has one is rejected.
    pub problems: Vec<String>,
    /// Warnings: rules that are always overridden, and standard rules that the policy lacks.
    pub notes: Vec<String>,
}

impl Policy {
    /// Parses `document`, or fails with `invalid_policy` and every problem in the details.
    pub fn parse(document: &Value) -> Result<Self> {
        match Self::validate_document(document) {
            (Some(policy), _) => Ok(policy),
            (None, lint) => Err(Error::invalid(
                ErrorCode::InvalidPolicy,
                format!("the policy is not valid: {}", lint.problems.join("; ")),
            )
            .with_details(&lint.problems)),
        }
    }

    /// Returns the policy if `document` is valid, and all problems and notes.
    pub fn lint_document(document: &Value) -> (Option<Self>, Lint) {
        let (policy, lint) = Self::validate_document(document);
        let notes = policy.as_ref().map(Self::collect_notes).unwrap_or_default();
        (policy, Lint { notes, ..lint })
    }

    /// Finds the problems but not the notes, which take quadratic time and so must not run in a server request.
    fn validate_document(document: &Value) -> (Option<Self>, Lint) {
        let mut lint = Lint::default();
        // Rules are parsed one at a time, so that one run reports an error in each.
        let mut header = document.clone();
        let rule_values = header.get_mut("rules").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default();
        let header: Option<Self> = lint.parse_value("policy", &header);
        let mut ids = BTreeSet::new();
        let mut rules = Vec::new();
        for (index, rule) in rule_values.iter().enumerate() {
            let location = format!("rules[{index}]");
            let Some(rule) = lint.parse_value::<Rule>(&location, rule) else { continue };
            lint.check_constraint(ids.insert(rule.id.clone()), &location, &format!(".id: {:?} is used twice", rule.id));
            lint.check_rule(&location, &rule);
            rules.push(rule);
        }
        if let Some(header) = &header {
            lint.check_constraint(header.version >= 1, "version", ": must be 1 or more");
            lint.check_constraint(header.default != Effect::Ask, "default", ": must be deny or allow");
        }
        let policy = if lint.problems.is_empty() { header.map(|header| Self { rules, ..header }) } else { None };
        (policy, lint)
    }

    fn collect_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (index, rule) in self.rules.iter().enumerate().filter(|(_, rule)| rule.effect != Effect::Deny) {
            if let Some(deny) = self.rules.iter().find(|deny| deny.shadows_rule(rule)) {
                notes.push(format!(
                    "rules[{index}]: {} never decides, as {} denies all that it names",
                    rule.id, deny.id
                ));
            }
        }
        if self.default == Effect::Allow {
            return notes;
        }
        for expected in Self::load_default().map(|standard| standard.rules).unwrap_or_default() {
            let is_present = self.rules.iter().any(|rule| rule.id == expected.id);
            if !is_present && let Some(description) = &expected.description {
                notes.push(format!("the policy lacks the standard rule {}: {description}", expected.id));
            }
        }
        notes
    }
}

impl Rule {
    fn shadows_rule(&self, other: &Self) -> bool {
        let covers = |outer: &[Glob], inner: &[Glob]| {
            inner.iter().all(|inner| outer.iter().any(|outer| outer.matches(inner.as_str())))
        };
        self.effect == Effect::Deny
            && self.conditions.is_none()
            && (self.principals.contains(&PrincipalPattern::Anyone)
                || other.principals.iter().all(|matcher| self.principals.contains(matcher)))
            && covers(&self.actions, &other.actions)
            && covers(&self.resources, &other.resources)
    }
}

impl Lint {
    fn parse_value<T: DeserializeOwned>(&mut self, location: &str, value: &Value) -> Option<T> {
        let result = serde_path_to_error::deserialize(value);
        result
            .map_err(|error| {
                let path = format!("{location}.{}", error.path());
                self.problems.push(format!("{}: {}", path.trim_end_matches('.'), error.inner()));
            })
            .ok()
    }

    fn check_constraint(&mut self, is_satisfied: bool, location: &str, problem: &str) {
        if !is_satisfied {
            self.problems.push(format!("{location}{problem}"));
        }
    }

    fn check_rule(&mut self, location: &str, rule: &Rule) {
        self.check_constraint(!rule.id.trim().is_empty(), location, ".id: must not be blank");
        self.check_constraint(!rule.principals.is_empty(), location, ".principals: must not be empty");
        self.check_constraint(!rule.actions.is_empty(), location, ".actions: must not be empty");
        self.check_constraint(!rule.resources.is_empty(), location, ".resources: must not be empty");
        for (index, pattern) in rule.resources.iter().map(Glob::as_str).enumerate() {
            // Resources in requests are normalized, so a pattern that is not normalized never matches.
            let normalized = pattern.parse::<Resource>().ok().map(|resource| resource.to_string());
            let problem = match normalized {
                _ if pattern == MANDATE_SCOPE => continue,
                _ if pattern.starts_with("symbol:") => "rules know a symbol by its file; write file:PATH".into(),
                Some(normalized) if normalized != pattern => format!("write it as {normalized}"),
                None if pattern.starts_with("file:") || pattern.starts_with("dir:") => {
                    "a path is relative to the repository's root".into()
                }
                None if pattern.starts_with("branch:refs/") => "write the branch without refs/heads/".into(),
                _ => continue,
            };
            self.problems.push(format!("{location}.resources[{index}]: {pattern:?} can never match: {problem}"));
        }
        for (list, conditions) in rule.conditions.iter().flat_map(|lists| [("all", &lists.all), ("any", &lists.any)]) {
            for (index, condition) in conditions.iter().enumerate() {
                self.check_condition(&format!("{location}.conditions.{list}[{index}]"), condition);
            }
        }
        let ttl_seconds = rule.obligations.and_then(|obligations| obligations.ttl_seconds);
        self.check_constraint(ttl_seconds != Some(0), location, ".obligations.ttlSeconds: must be 1 or more");
    }

    fn check_condition(&mut self, location: &str, Condition { field, op, value }: &Condition) {
        let is_reserved = field.starts_with("actor.") || field.starts_with("time.");
        let is_known = !field.split('.').any(str::is_empty) && (!is_reserved || SERVER_FACTS.contains(&field.as_str()));
        self.check_constraint(
            is_known,
            location,
            &format!(".field: {field:?} is not a field; the server supplies {}", SERVER_FACTS.join(", ")),
        );
        let (is_valid_value, expected) = match op {
            Operator::Eq | Operator::Ne => (!value.is_null(), "a value"),
            Operator::In | Operator::NotIn => (value.is_array(), "a list"),
            Operator::Gt | Operator::Gte | Operator::Lt | Operator::Lte => (value.is_number(), "a number"),
            Operator::Matches => (value.is_string(), "a pattern"),
            Operator::Exists => (value.is_null() || *value == true, "no value"),
        };
        self.check_constraint(is_valid_value, location, &format!(".value: {op} takes {expected}"));
    }
}
