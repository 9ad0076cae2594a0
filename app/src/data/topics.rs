//! The sets of events that invalidate cached query results.

use teamplane_model::EventCategory::{
    Approval, Brain, Decision, Guard, Invite, Lease, Mandate, Memory, Plan, Policy, Principal, Project, Role, Submit,
    Task, Token, Write,
};
use teamplane_model::{EventCategory, EventType};

use self::Topic::Category;

#[derive(PartialEq)]
pub enum Topic {
    Any,
    Category(EventCategory),
    Type(EventType),
}

impl Topic {
    pub fn matches_event(&self, event_type: &EventType) -> bool {
        match self {
            Self::Any => true,
            Self::Category(category) => event_type.get_category() == *category,
            Self::Type(expected) => event_type == expected,
        }
    }
}

/// A cached result becomes stale when an event matches one of its topics.
pub type Topics = &'static [Topic];

pub const ALL: Topics = &[Topic::Any];
pub const NONE: Topics = &[];
pub const APPROVALS: Topics = &[Category(Approval)];
pub const CONTEXT_PACK: Topics = &[Category(Memory), Category(Brain), Category(Plan), Category(Task)];
pub const GATE: Topics = &[Category(Submit), Category(Task), Category(Approval)];
pub const LEASES: Topics = &[Category(Lease), Category(Task)];
pub const MANDATES: Topics = &[Category(Mandate), Category(Write), Category(Task)];
pub const MEMORY: Topics = &[Category(Memory), Category(Brain)];
pub const NOTE_PROPOSALS: Topics = &[Category(Memory)];
pub const PERMISSIONS: Topics = &[Category(Policy), Category(Role)];
pub const PLAN: Topics = &[
    Category(Plan),
    Category(Task),
    Category(Submit),
    Category(Guard),
    Category(Decision),
    Topic::Type(EventType::LeaseAcquired),
];
pub const POLICY: Topics = &[Category(Policy)];
pub const POLICY_EXPLANATION: Topics = &[Category(Policy), Category(Role), Category(Lease)];
pub const TEAM: Topics = &[Category(Principal), Category(Role), Category(Token), Category(Project), Category(Invite)];
