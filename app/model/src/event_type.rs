//! The types of audit log events. The strings are stored and hashed, so they never change.

open_enum! {
    /// An event's type, written `<category>.<name>`.
    pub enum EventType {
        ApprovalCanceled = "approval.canceled",
        ApprovalConsumed = "approval.consumed",
        ApprovalExpired = "approval.expired",
        ApprovalRequested = "approval.requested",
        ApprovalResolved = "approval.resolved",
        BrainUpdated = "brain.updated",
        DecisionDenied = "decision.denied",
        ExportRefused = "export.refused",
        GuardAlert = "guard.alert",
        GuardSwitchedOff = "guard.switched_off",
        InviteCreated = "invite.created",
        KeyRotated = "key.rotated",
        LeaseAcquired = "lease.acquired",
        LeaseDenied = "lease.denied",
        LeaseExpired = "lease.expired",
        LeaseOutdated = "lease.outdated",
        LeaseReleased = "lease.released",
        LeaseRenewed = "lease.renewed",
        LeaseWaitEnded = "lease.wait_ended",
        LeaseWaiting = "lease.waiting",
        MandateAmended = "mandate.amended",
        MandateExpired = "mandate.expired",
        MandateIssued = "mandate.issued",
        MandateRevoked = "mandate.revoked",
        MemoryAccepted = "memory.accepted",
        MemoryConflict = "memory.conflict",
        MemoryConsolidated = "memory.consolidated",
        MemoryConsolidationUndone = "memory.consolidation_undone",
        MemoryForgotten = "memory.forgotten",
        MemoryResolved = "memory.resolved",
        MemoryUpdated = "memory.updated",
        MemoryWritten = "memory.written",
        PlanDrift = "plan.drift",
        PlanDriftCleared = "plan.drift_cleared",
        PlanEdited = "plan.edited",
        PlanFlagged = "plan.flagged",
        PlanHistory = "plan.history",
        PlanImported = "plan.imported",
        PlanPaused = "plan.paused",
        PlanRejected = "plan.rejected",
        PlanResumed = "plan.resumed",
        PolicyUpdated = "policy.updated",
        PrincipalCreated = "principal.created",
        PrincipalDisabled = "principal.disabled",
        PrincipalEnabled = "principal.enabled",
        PrincipalRemoved = "principal.removed",
        ProjectCreated = "project.created",
        ProjectUpdated = "project.updated",
        RoleGranted = "role.granted",
        RoleRevoked = "role.revoked",
        SubmitAwaitingApproval = "submit.awaiting_approval",
        SubmitChecking = "submit.checking",
        SubmitInReview = "submit.in_review",
        SubmitMerged = "submit.merged",
        SubmitQueued = "submit.queued",
        SubmitRejected = "submit.rejected",
        SubmitVerified = "submit.verified",
        TaskAssigned = "task.assigned",
        TaskClaimed = "task.claimed",
        TaskCreated = "task.created",
        TaskLapsed = "task.lapsed",
        TaskLaunched = "task.launched",
        TaskNoted = "task.noted",
        TaskReleased = "task.released",
        TaskResumed = "task.resumed",
        TaskStarted = "task.started",
        TaskStatus = "task.status",
        TaskVerify = "task.verify",
        TeamRestored = "team.restored",
        TokenCreated = "token.created",
        TokenReset = "token.reset",
        TokenRevoked = "token.revoked",
        WriteAuthorized = "write.authorized",
    }
}

open_enum! {
    /// The part of an event type before the dot.
    pub enum EventCategory {
        Approval = "approval",
        Brain = "brain",
        Decision = "decision",
        Export = "export",
        Guard = "guard",
        Invite = "invite",
        Key = "key",
        Lease = "lease",
        Mandate = "mandate",
        Memory = "memory",
        Plan = "plan",
        Policy = "policy",
        Principal = "principal",
        Project = "project",
        Role = "role",
        Submit = "submit",
        Task = "task",
        Team = "team",
        Token = "token",
        Write = "write",
    }
}

impl EventType {
    /// Returns the category from the type's prefix, so that an unknown type in a known category is classified too.
    pub fn get_category(&self) -> EventCategory {
        let text = self.as_str();
        text.split_once('.').map_or(text, |(prefix, _)| prefix).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn assigns_known_category_to_every_known_type() {
        for event_type in EventType::KNOWN {
            assert!(EventCategory::KNOWN.contains(&event_type.get_category()), "{event_type}");
        }
    }

    #[test]
    fn classifies_unknown_type_by_prefix() {
        assert_eq!(EventType::from("memory.newer").get_category(), EventCategory::Memory);
    }
}
