//! Typed access to `Approval::fields`.
//!
//! The requester chooses these fields. Each is parsed separately, so that a malformed one cannot hide another.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use teamplane_model::approval::Approval;
use teamplane_model::plan::EditOp;

use crate::data::parse_json_value;

pub const PUSH_ACTION: &str = "git.push";
const SUBMIT_ACTION: &str = "task.submit";
/// The field in which the gate stores the id of the submission that waits for the approval.
pub const SUBMISSION_FIELD: &str = "submission";

/// The `request` field of an approval or a policy decision.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct ActionOptions {
    force: bool,
}

impl ActionOptions {
    pub fn is_force_push(self, action: &str) -> bool {
        action == PUSH_ACTION && self.force
    }
}

/// The `widen` field of a proposal that the guard created for a denied write.
#[derive(Deserialize)]
struct ScopeExtension {
    paths: Vec<String>,
}

fn parse_field<T: DeserializeOwned>(approval: &Approval, name: &str) -> Option<T> {
    parse_json_value(approval.fields.get(name)?).ok()
}

pub fn get_action_options(approval: &Approval) -> ActionOptions {
    parse_field(approval, "request").unwrap_or_default()
}

/// Returns the reason that the requester gave.
pub fn get_request_reason(approval: &Approval) -> Option<String> {
    parse_field(approval, "reason")
}

/// Returns the paths of the denied write that created `approval`, or `None` if it has another origin.
pub fn get_denied_paths(approval: &Approval) -> Option<Vec<String>> {
    parse_field(approval, "widen").map(|extension: ScopeExtension| extension.paths)
}

pub fn get_plan_diff(proposal: &Approval) -> String {
    parse_field::<Vec<String>>(proposal, "diff").unwrap_or_default().join("\n")
}

pub fn get_proposed_ops(proposal: &Approval) -> Vec<EditOp> {
    parse_field(proposal, "ops").unwrap_or_default()
}

/// Returns true if `approval` lets a submission land. The action is checked as well as the `submission` field, so that
/// a requester cannot make another action appear as a merge.
pub fn is_merge(approval: &Approval) -> bool {
    matches!(approval.action.as_str(), PUSH_ACTION | SUBMIT_ACTION)
        && !get_action_options(approval).is_force_push(&approval.action)
        && approval.fields.contains_key(SUBMISSION_FIELD)
}
