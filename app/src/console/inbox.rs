//! The approvals and note proposals that wait for a person's decision.

use std::fmt;

use teamplane_model::Timestamp;
use teamplane_model::approval::{Approval, ApprovalKind, Approvals, ListApprovals, ResolveApproval};
use teamplane_model::id::PrincipalId;
use teamplane_model::identity::Me;
use teamplane_model::memory::{AcceptNote, ForgetNote, ListProposals, Note, Proposals, ShareNote};

use crate::data::{Query, Request, topics, use_query};

const MAX_PENDING_APPROVALS: u32 = 1000;

/// The id of an approval or of a note. A URL holds it without its kind.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct InboxItemId(String);

impl InboxItemId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for InboxItemId {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Display for InboxItemId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Clone, PartialEq)]
pub enum InboxItem {
    Approval(Approval),
    /// A note that becomes a rule if it is approved.
    RuleProposal(Note),
    /// The viewer's own note, which is shared with the team if it is approved.
    ShareProposal(Note),
}

impl InboxItem {
    pub fn get_id(&self) -> InboxItemId {
        InboxItemId(match self {
            Self::Approval(approval) => approval.id.to_string(),
            Self::RuleProposal(note) | Self::ShareProposal(note) => note.id.to_string(),
        })
    }

    pub fn get_requester(&self) -> &PrincipalId {
        match self {
            Self::Approval(approval) => &approval.requested_by,
            Self::RuleProposal(note) | Self::ShareProposal(note) => &note.owner,
        }
    }

    pub fn get_creation_time(&self) -> Timestamp {
        match self {
            Self::Approval(approval) => approval.created_at,
            Self::RuleProposal(note) | Self::ShareProposal(note) => note.created_at,
        }
    }

    /// Builds the request that approves or rejects this item. Only an approval records `reason`.
    pub fn build_resolution(&self, approve: bool, reason: Option<String>) -> Request {
        match self {
            Self::Approval(approval) => {
                Request::from_operation(&ResolveApproval { id: approval.id.clone(), approve, reason })
            }
            Self::ShareProposal(note) => Request::from_operation(&ShareNote { id: note.id.clone(), agree: approve }),
            Self::RuleProposal(note) if approve => Request::from_operation(&AcceptNote { id: note.id.clone() }),
            Self::RuleProposal(note) => Request::from_operation(&ForgetNote { id: note.id.clone() }),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Inbox {
    pub pending_approvals: Query<Approvals>,
    note_proposals: Query<Proposals>,
}

impl Inbox {
    pub(super) fn new(viewer: Query<Me>) -> Self {
        let build_input = move || ListApprovals {
            pending: true,
            limit: Some(MAX_PENDING_APPROVALS),
            ..build_approval_filter(viewer)
        };
        Self {
            pending_approvals: use_query(topics::APPROVALS, build_input),
            note_proposals: use_query(topics::NOTE_PROPOSALS, || ListProposals {}),
        }
    }

    /// Returns the items from oldest to newest, so that a new item does not move the others.
    pub fn list_items(self) -> Vec<InboxItem> {
        let mut items: Vec<_> = self.list_approvals().into_iter().map(InboxItem::Approval).collect();
        if let Some(proposals) = self.note_proposals.get_value() {
            items.extend(proposals.to_accept.iter().cloned().map(InboxItem::RuleProposal));
            items.extend(proposals.to_share.iter().cloned().map(InboxItem::ShareProposal));
        }
        items.sort_by_cached_key(|item| item.get_creation_time().as_millis());
        items
    }

    pub fn list_plan_proposals(self) -> Vec<Approval> {
        self.list_approvals().into_iter().filter(|approval| approval.kind == ApprovalKind::PlanEdit).collect()
    }

    fn list_approvals(self) -> Vec<Approval> {
        self.pending_approvals.get_value().map(|page| page.approvals.clone()).unwrap_or_default()
    }
}

/// Selects the approvals that `viewer` may list: all for an owner or a maintainer, and otherwise their own requests.
pub fn build_approval_filter(viewer: Query<Me>) -> ListApprovals {
    let is_lead = viewer.get_value().is_some_and(|viewer| viewer.to_authority().is_lead());
    ListApprovals { mine: !is_lead, ..ListApprovals::default() }
}
