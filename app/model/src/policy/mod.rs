//! The policy language. Deny wins over ask, ask over allow, and the order of rules never matters.

mod condition;
mod evaluate;
mod glob;
mod lint;
mod ops;

use macro_rules_attribute::apply;
use serde_json::Value;

pub use self::evaluate::{Actor, PolicyRequest, PolicyResult};
pub use self::glob::{Glob, PrincipalPattern};
pub use self::lint::Lint;
pub use self::ops::*;
use crate::id::{PrincipalId, RuleId};
use crate::identity::Role;
use crate::resource::BranchName;
use crate::{Result, Timestamp};

/// In ascending order of precedence.
#[apply(unit_enum)]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

#[apply(wire)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub version: u64,
    pub default: Effect,
    pub rules: Vec<Rule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_by: Option<PrincipalId>,
}

impl Policy {
    /// Returns the default policy of a new project.
    pub fn load_default() -> Result<Self> {
        Ok(serde_json::from_str(include_str!("default.json"))?)
    }

    /// Returns the default policy, with every rule for `branch:main` extended to `base`.
    pub fn from_base_branch(base: &BranchName) -> Result<Self> {
        let mut policy = Self::load_default()?;
        let base_pattern: Glob = format!("branch:{base}").parse()?;
        for rule in &mut policy.rules {
            let applies_to_main = rule.resources.iter().any(|pattern| pattern.as_str() == "branch:main");
            if applies_to_main && !rule.resources.contains(&base_pattern) {
                rule.resources.push(base_pattern.clone());
            }
        }
        Ok(policy)
    }
}

#[apply(wire)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub id: RuleId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub effect: Effect,
    pub principals: Vec<PrincipalPattern>,
    pub actions: Vec<Glob>,
    pub resources: Vec<Glob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Conditions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obligations: Option<Obligations>,
}

#[apply(wire)]
#[serde(deny_unknown_fields)]
pub struct Conditions {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub all: Vec<Condition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub any: Vec<Condition>,
}

#[apply(wire)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    pub field: String,
    pub op: Operator,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub value: Value,
}

#[apply(unit_enum)]
pub enum Operator {
    Eq,
    Ne,
    In,
    NotIn,
    Gt,
    Gte,
    Lt,
    Lte,
    Exists,
    Matches,
}

#[apply(wire)]
#[derive(Copy, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Obligations {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub require_mandate: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub require_lease: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub require_approval: bool,
    /// Who may approve: `owner` unless said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_role: Option<Role>,
    /// The maximum TTL of the approval, lease or mandate that the action creates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u64>,
    /// The maximum of `request.bytes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u64>,
}

impl Obligations {
    /// Returns the obligations that `self` or `other` imposes.
    pub fn union(self, other: Self) -> Self {
        let min_limit = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).min();
        Self {
            require_mandate: self.require_mandate || other.require_mandate,
            require_lease: self.require_lease || other.require_lease,
            require_approval: self.require_approval || other.require_approval,
            approval_role: self.approval_role.max(other.approval_role),
            ttl_seconds: min_limit(self.ttl_seconds, other.ttl_seconds),
            max_bytes: min_limit(self.max_bytes, other.max_bytes),
        }
    }

    /// Returns the obligations that both `self` and `other` impose.
    fn intersection(self, other: Self) -> Self {
        let max_limit = |a: Option<u64>, b: Option<u64>| a.zip(b).map(|(a, b)| a.max(b));
        Self {
            require_mandate: self.require_mandate && other.require_mandate,
            require_lease: self.require_lease && other.require_lease,
            require_approval: self.require_approval && other.require_approval,
            approval_role: self.approval_role.min(other.approval_role),
            ttl_seconds: max_limit(self.ttl_seconds, other.ttl_seconds),
            max_bytes: max_limit(self.max_bytes, other.max_bytes),
        }
    }

    /// Returns `seconds`, capped at `ttl_seconds`.
    pub fn cap_seconds(&self, seconds: u64) -> u64 {
        seconds.min(self.ttl_seconds.unwrap_or(u64::MAX))
    }
}
