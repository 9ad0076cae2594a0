//! The sentence template of each event type.

use teamplane_model::EventType;
use teamplane_model::audit::Event;

use super::event_data::{DisplayText, EventData};
use crate::ui::Tone;

/// One part of a sentence: literal text, or a placeholder for a value from the event.
#[derive(Clone, Copy)]
pub enum Segment {
    Text(&'static str),
    /// A link to the event's task.
    Task,
    /// The action and its resource, as a verb phrase.
    Action,
    /// The resources in the field that the function selects.
    Resources(fn(&EventData) -> &Option<DisplayText>),
    /// A link with this label to the approval in the `id` field.
    ApprovalLink(&'static str),
    /// A link with this label to the mandate in the `id` field.
    MandateLink(&'static str),
    /// A link with this label to the note in the `id` field.
    NoteLink(&'static str),
    /// The principal in the `principalId` field.
    Principal,
    /// The principal in the `id` field.
    NewPrincipal,
    LeaseHolder,
    MandateSubject,
    /// The `reason` field after a colon, or nothing if it is empty.
    Reason,
    /// The `note` field after a colon, or nothing if it is empty.
    Comment,
    ApprovalStatus,
    BrainPart,
    NewStatus,
    PlanVersion,
    PolicyVersion,
    ProjectName,
    Role,
    TaskCount,
    /// A generic phrase for an event type that this version does not know.
    UnknownType,
}

/// The part of a sentence that follows the actor's name.
pub struct Template {
    pub tone: Tone,
    pub segments: &'static [Segment],
}

pub fn get_template(event: &Event, data: &EventData) -> Template {
    use Segment::*;
    use Tone::*;

    let (tone, segments): (Tone, &'static [Segment]) = match event.event_type {
        EventType::ApprovalCanceled => (Neutral, &[Text("withdrew "), ApprovalLink("a request")]),
        EventType::ApprovalConsumed => (Success, &[Text("used "), ApprovalLink("an approval")]),
        EventType::ApprovalExpired => (Neutral, &[Text("let "), ApprovalLink("a request"), Text(" expire")]),
        EventType::ApprovalRequested => {
            (Warning, &[Text("asked for "), ApprovalLink("approval"), Text(" to "), Action])
        }
        EventType::ApprovalResolved => (Success, &[ApprovalStatus, Text(" "), ApprovalLink("a request"), Reason]),
        EventType::BrainUpdated => (Neutral, &[Text("changed the "), BrainPart, Text(" page")]),
        EventType::DecisionDenied => (Danger, &[Text("was refused permission to "), Action, Reason]),
        EventType::ExportRefused => (Warning, &[Text("did not export the plan"), Reason]),
        EventType::GuardAlert => {
            (Warning, &[Text("wrote "), Resources(|data| &data.path), Text(" while enforcement was off"), Reason])
        }
        EventType::GuardSwitchedOff => (Warning, &[Text("switched the guard off for a while"), Reason]),
        EventType::InviteCreated => (Neutral, &[Text("invited "), Principal]),
        EventType::KeyRotated => (Neutral, &[Text("rotated the signing key")]),
        EventType::LeaseAcquired => (Neutral, &[Text("took a lease on "), Resources(|data| &data.key)]),
        EventType::LeaseDenied => (
            Danger,
            &[Text("was refused a lease on "), Resources(|data| &data.key), Text(", which somebody else holds")],
        ),
        EventType::LeaseExpired => (Neutral, &[Text("ended an expired lease on "), Resources(|data| &data.key)]),
        EventType::LeaseOutdated => (
            Warning,
            &[
                Text("landed a change to "),
                Resources(|data| &data.files),
                Text(", which "),
                LeaseHolder,
                Text(" is also editing"),
            ],
        ),
        EventType::LeaseReleased => (Neutral, &[Text("released the lease on "), Resources(|data| &data.key)]),
        EventType::LeaseRenewed => (Neutral, &[Text("renewed a lease")]),
        EventType::LeaseWaitEnded => (Neutral, &[Text("stopped waiting for a lease")]),
        EventType::LeaseWaiting => (Warning, &[Text("is waiting for a lease on "), Resources(|data| &data.keys)]),
        EventType::MandateAmended => (
            Neutral,
            &[Text("changed the paths of "), MandateLink("a mandate"), Text(" to "), Resources(|data| &data.paths)],
        ),
        EventType::MandateExpired => (Neutral, &[Text("ended "), MandateLink("a mandate"), Text(" that had expired")]),
        EventType::MandateIssued if data.claims.subject == event.actor => {
            (Neutral, &[Text("received "), MandateLink("a mandate"), Text(" for "), Task])
        }
        EventType::MandateIssued => {
            (Neutral, &[Text("issued "), MandateLink("a mandate"), Text(" to "), MandateSubject, Text(" for "), Task])
        }
        EventType::MandateRevoked => (Neutral, &[Text("revoked "), MandateLink("a mandate"), Reason]),
        EventType::MemoryAccepted => (Success, &[Text("accepted "), NoteLink("a note"), Text(" as a rule")]),
        EventType::MemoryConflict => (Warning, &[Text("wrote a note that contradicts another")]),
        EventType::MemoryConsolidated => (Neutral, &[Text("consolidated the team's memory")]),
        EventType::MemoryConsolidationUndone => (Neutral, &[Text("took a consolidation of memory back")]),
        EventType::MemoryForgotten => (Neutral, &[Text("erased a note")]),
        EventType::MemoryResolved => (Success, &[Text("settled a conflict between two notes")]),
        EventType::MemoryUpdated => (Neutral, &[Text("updated "), NoteLink("a note")]),
        EventType::MemoryWritten => (Neutral, &[Text("wrote "), NoteLink("a note")]),
        EventType::PlanDrift => {
            (Danger, &[Text("changed "), Resources(|data| &data.files), Text(", outside the scope of "), Task])
        }
        EventType::PlanDriftCleared => (Success, &[Text("cleared the drift of "), Task, Reason]),
        EventType::PlanEdited => (Accent, &[Text("saved "), PlanVersion, Text(" of the plan"), Reason]),
        EventType::PlanFlagged => (Warning, &[Text("flagged "), Task, Reason]),
        EventType::PlanHistory => (Neutral, &[Text("brought over part of an imported plan's history")]),
        EventType::PlanImported => {
            (Accent, &[Text("imported "), TaskCount, Text(" tasks, making "), PlanVersion, Text(" of the plan")])
        }
        EventType::PlanPaused => (Warning, &[Text("paused enforcement"), Reason]),
        EventType::PlanRejected => (Neutral, &[Text("turned down a change to the plan"), Reason]),
        EventType::PlanResumed => (Success, &[Text("resumed enforcement")]),
        EventType::PolicyUpdated => (Accent, &[Text("applied version "), PolicyVersion, Text(" of the policy")]),
        EventType::PrincipalCreated => (Neutral, &[Text("added "), NewPrincipal, Text(" to the team")]),
        EventType::PrincipalDisabled => (Warning, &[Text("disabled "), Principal, Reason]),
        EventType::PrincipalEnabled => (Neutral, &[Text("enabled "), Principal, Text(" again")]),
        EventType::PrincipalRemoved => (Warning, &[Text("removed "), Principal]),
        EventType::ProjectCreated => (Neutral, &[Text("created the project "), ProjectName]),
        EventType::ProjectUpdated => (Neutral, &[Text("changed the project's settings")]),
        EventType::RoleGranted => (Neutral, &[Text("gave "), Principal, Text(" the role "), Role]),
        EventType::RoleRevoked => (Neutral, &[Text("took the role "), Role, Text(" from "), Principal]),
        EventType::SubmitAwaitingApproval => (Warning, &[Text("submitted "), Task, Text(", which waits for a person")]),
        EventType::SubmitChecking => (Neutral, &[Text("started the checks of "), Task]),
        EventType::SubmitInReview => (Accent, &[Text("opened a pull request for "), Task]),
        EventType::SubmitMerged => (Success, &[Text("landed "), Task]),
        EventType::SubmitQueued => (Accent, &[Text("submitted "), Task]),
        EventType::SubmitRejected => (Danger, &[Text("had "), Task, Text(" rejected at the gate"), Reason]),
        EventType::SubmitVerified => (Success, &[Text("passed the checks of "), Task]),
        EventType::TaskAssigned => (Neutral, &[Text("changed the assignee of "), Task]),
        EventType::TaskClaimed => (Accent, &[Text("claimed "), Task]),
        EventType::TaskCreated => (Neutral, &[Text("created "), Task]),
        EventType::TaskLapsed => (Warning, &[Text("ended the lapsed claim of "), Principal, Text(" on "), Task]),
        EventType::TaskLaunched => {
            (Neutral, &[Text("launched "), Resources(|data| &data.command), Text(" for "), Task])
        }
        EventType::TaskNoted => (Neutral, &[Text("changed the note of "), Task]),
        EventType::TaskReleased => (Neutral, &[Text("released "), Task, Reason]),
        EventType::TaskResumed => (Accent, &[Text("resumed "), Task]),
        EventType::TaskStarted => (Accent, &[Text("started "), Task]),
        EventType::TaskStatus => (Neutral, &[Text("moved "), Task, Text(" to "), NewStatus, Comment]),
        EventType::TaskVerify => (Neutral, &[Text("set the checks of "), Task]),
        EventType::TeamRestored => (Warning, &[Text("restored the team from a backup")]),
        EventType::TokenCreated => (Neutral, &[Text("made a token for "), Principal]),
        EventType::TokenReset => (Warning, &[Text("reset the tokens of "), Principal]),
        EventType::TokenRevoked => (Neutral, &[Text("revoked a token")]),
        EventType::WriteAuthorized => (Neutral, &[Text("was allowed to write "), Resources(|data| &data.resource)]),
        EventType::Other(_) => (Neutral, &[UnknownType]),
    };
    Template { tone, segments }
}
