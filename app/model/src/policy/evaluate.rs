//! Policy evaluation: rules are matched against a request, then the matching rules are combined.

use std::cell::OnceCell;

use serde_json::{Map, Value};

use super::{Effect, Glob, Obligations, Policy, Rule};
use crate::id::{PrincipalId, RuleId};
use crate::identity::{Kind, Role};
use crate::mandate::Claims;
use crate::{Resource, Timestamp, path};

/// The resource pattern that matches every resource in the presented mandate's scope.
pub(super) const MANDATE_SCOPE: &str = "scope:mandate";

#[derive(Debug, Clone, Copy)]
pub struct Actor<'a> {
    pub id: &'a PrincipalId,
    pub kind: Kind,
    pub roles: &'a [Role],
    /// Whether the actor is a person or works for one.
    pub has_person: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct PolicyRequest<'a> {
    pub actor: Actor<'a>,
    pub action: &'a str,
    pub resource: &'a Resource,
    pub fields: &'a Map<String, Value>,
    pub mandate: Option<&'a Claims>,
    pub now: Timestamp,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PolicyResult {
    pub effect: Effect,
    /// The first rule of the winning effect; none when the default decided.
    pub rule_id: Option<RuleId>,
    pub reason: String,
    pub obligations: Obligations,
    /// Sorted, because they are written to the audit log.
    pub matched_rules: Vec<RuleId>,
}

impl Policy {
    pub fn evaluate_request(&self, request: &PolicyRequest<'_>) -> PolicyResult {
        let target = Target::from_request(request);
        let mut matched: Vec<&Rule> = Vec::new();
        for rule in self.rules.iter().filter(|rule| rule.matches_request(request, &target)) {
            match rule
                .conditions
                .as_ref()
                .map_or(Ok(true), |conditions| conditions.evaluate_request(request, rule.effect))
            {
                Ok(true) => matched.push(rule),
                Ok(false) => {}
                Err(condition) => {
                    let reason =
                        format!("rule {} cannot be evaluated: {} has the wrong type", rule.id, condition.field);
                    return build_result(Effect::Deny, Some(rule), reason, Obligations::default(), &[rule]);
                }
            }
        }
        self.combine_rules(request, &matched)
    }

    fn combine_rules(&self, request: &PolicyRequest<'_>, matched: &[&Rule]) -> PolicyResult {
        let rules_with = |effect: Effect| matched.iter().copied().filter(move |rule| rule.effect == effect);
        let deny = |rule, reason| build_result(Effect::Deny, rule, reason, Obligations::default(), matched);
        if let Some(rule) = rules_with(Effect::Deny).next() {
            return deny(Some(rule), format!("denied by rule {}", rule.id));
        }
        // An ask rule only adds an obligation: it does not allow a request that no allow rule matches.
        let allow = rules_with(Effect::Allow).next();
        if allow.is_none() && self.default != Effect::Allow {
            return deny(None, format!("no rule allows {} on {}", request.action, request.resource));
        }
        let is_owner_without_mandate = request.mandate.is_none() && request.actor.roles.contains(&Role::Owner);
        let merge = if is_owner_without_mandate { Obligations::intersection } else { Obligations::union };
        let allow_obligations = rules_with(Effect::Allow).map(Rule::get_obligations).reduce(merge).unwrap_or_default();
        let obligations =
            rules_with(Effect::Ask).map(Rule::get_obligations).fold(allow_obligations, Obligations::union);
        if obligations.require_approval {
            let rule = rules_with(Effect::Ask)
                .chain(rules_with(Effect::Allow))
                .find(|rule| rule.get_obligations().require_approval);
            let reason = format!("rule {} asks for approval", rule.map_or("", |rule| &rule.id));
            return build_result(Effect::Ask, rule, reason, obligations, matched);
        }
        let reason = allow.map_or_else(|| "allowed by default".into(), |rule| format!("allowed by rule {}", rule.id));
        build_result(Effect::Allow, allow, reason, obligations, matched)
    }
}

fn build_result(
    effect: Effect,
    rule: Option<&Rule>,
    reason: String,
    obligations: Obligations,
    matched: &[&Rule],
) -> PolicyResult {
    let mut matched_rules: Vec<RuleId> = matched.iter().map(|rule| rule.id.clone()).collect();
    matched_rules.sort_unstable();
    PolicyResult { effect, rule_id: rule.map(|rule| rule.id.clone()), reason, obligations, matched_rules }
}

impl Rule {
    fn matches_request(&self, request: &PolicyRequest<'_>, target: &Target<'_>) -> bool {
        self.principals.iter().any(|matcher| matcher.matches_actor(&request.actor))
            && self.actions.iter().any(|action| action.matches(request.action))
            && self.resources.iter().any(|pattern| match (pattern.as_str(), self.effect) {
                (MANDATE_SCOPE, _) => request.mandate.is_some_and(|claims| claims.contains_resource(request.resource)),
                (_, Effect::Allow) => target.is_within_pattern(pattern),
                (_, Effect::Ask | Effect::Deny) => target.overlaps_pattern(pattern),
            })
    }

    fn get_obligations(&self) -> Obligations {
        let declared = self.obligations.unwrap_or_default();
        let requires_approval = declared.require_approval || self.effect == Effect::Ask;
        let approval_role = if requires_approval { Some(declared.approval_role.unwrap_or(Role::Owner)) } else { None };
        Obligations { require_approval: requires_approval, approval_role, ..declared }
    }
}

/// The names by which a rule's pattern can match a resource.
struct Target<'a> {
    resource: &'a Resource,
    /// The resource as text. For a symbol, this is its file.
    name: String,
    /// For a directory, the common prefix of its files' resource names.
    file_prefix: Option<String>,
    /// `name` and the ancestor directories, in lower case.
    aliases: OnceCell<Vec<String>>,
}

impl<'a> Target<'a> {
    fn from_request(request: &PolicyRequest<'a>) -> Self {
        let resource = request.resource;
        let (name, file_prefix) = match resource {
            Resource::Symbol(file, _) => (format!("file:{file}"), None),
            Resource::Dir(directory) if directory.is_root() => (resource.to_string(), Some("file:".into())),
            Resource::Dir(directory) => (resource.to_string(), Some(format!("file:{directory}/"))),
            _ => (resource.to_string(), None),
        };
        Self { resource, name, file_prefix, aliases: OnceCell::new() }
    }

    /// Returns true if `pattern` matches the whole resource, case-sensitively. Allow rules use this.
    fn is_within_pattern(&self, pattern: &Glob) -> bool {
        pattern.matches(&self.name) || self.file_prefix.as_ref().is_some_and(|prefix| pattern.matches_all_after(prefix))
    }

    /// Returns true if `pattern` matches any part of the resource, ignoring the case of paths. Deny and ask rules use
    /// this.
    fn overlaps_pattern(&self, pattern: &Glob) -> bool {
        let Some(path) = self.resource.get_path() else {
            return pattern.matches(&self.name);
        };
        let aliases = self.aliases.get_or_init(|| {
            let folded = path.to_lowercase();
            let directories = path::iter_ancestors(&folded).skip(1).map(|directory| format!("dir:{directory}"));
            directories.chain([self.name.to_lowercase()]).collect()
        });
        aliases.iter().any(|alias| pattern.matches_lowercase(alias))
            || self.file_prefix.as_ref().map(|prefix| prefix.to_lowercase()).is_some_and(|files| {
                pattern.matches_some_after(&files) || pattern.matches_some_after(&files.replacen("file:", "dir:", 1))
            })
    }
}
