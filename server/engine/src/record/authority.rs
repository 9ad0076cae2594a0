//! Policies, mandates, leases and approvals as records.

use teamplane_model::Timestamp;
use teamplane_model::approval::{Approval, ApprovalKind};
use teamplane_model::lease::{Lease, Waiter, to_index_key};
use teamplane_model::mandate::Mandate;
use teamplane_model::policy::Policy;

use super::Record;

impl Record for Policy {
    fn get_id(&self) -> &str {
        "policy"
    }
}

/// Indexed by subject, task and parent mandate.
impl Record for Mandate {
    fn get_id(&self) -> &str {
        &self.id
    }

    fn is_live(&self) -> bool {
        self.ended_at.is_none()
    }

    fn list_index_keys(&self) -> Vec<String> {
        let mut keys = vec![String::from(&self.claims.subject), String::from(&self.claims.task)];
        keys.extend(self.parent_id.as_ref().map(String::from));
        keys
    }

    fn get_deadline(&self) -> Option<Timestamp> {
        Some(self.claims.exp)
    }
}

/// Indexed by resource, holder and task.
impl Record for Lease {
    fn get_id(&self) -> &str {
        &self.id
    }

    fn is_live(&self) -> bool {
        self.ended_at.is_none()
    }

    fn list_index_keys(&self) -> Vec<String> {
        let mut keys = vec![to_index_key(&self.key), String::from(&self.holder)];
        keys.extend(self.task.as_ref().map(String::from));
        keys
    }

    fn get_deadline(&self) -> Option<Timestamp> {
        Some(self.expires_at)
    }
}

/// Indexed by principal.
impl Record for Waiter {
    fn get_id(&self) -> &str {
        &self.id
    }

    fn is_live(&self) -> bool {
        !self.left
    }

    fn list_index_keys(&self) -> Vec<String> {
        vec![String::from(&self.principal)]
    }

    fn get_deadline(&self) -> Option<Timestamp> {
        Some(self.expires_at)
    }
}

/// Indexed by requester, action hash and mandate.
impl Record for Approval {
    fn get_id(&self) -> &str {
        &self.id
    }

    fn is_live(&self) -> bool {
        self.is_open()
    }

    fn list_index_keys(&self) -> Vec<String> {
        let mut keys = vec![String::from(&self.requested_by), self.action_hash.clone()];
        // A proposal is not indexed by mandate, because it outlives the claim under which it was made.
        if self.kind == ApprovalKind::Action {
            keys.extend(self.mandate_id.as_ref().map(String::from));
        }
        keys
    }

    fn get_deadline(&self) -> Option<Timestamp> {
        Some(self.expires_at)
    }

    fn get_partition_key(&self) -> Option<&str> {
        Some(&self.requested_by)
    }
}
