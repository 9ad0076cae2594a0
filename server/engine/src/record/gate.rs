//! Submissions, their packfiles, queue leadership and launches as records.

use serde::{Deserialize, Serialize};
use teamplane_model::executor::RequiredLease;
use teamplane_model::gate::{Launch, Submission, SubmissionState};
use teamplane_model::id::{CommitId, ServerId, SubmissionId};
use teamplane_model::lease::to_index_key;
use teamplane_model::resource::BranchName;
use teamplane_model::{Resource, Timestamp};

use super::{AuthContext, Record};

/// A submission, with the state that only the gate reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubmissionRecord {
    pub submission: Submission,
    /// The submitter is authorized again before the base branch is updated.
    pub submitter: AuthContext,
    pub timeout_ms: Option<u64>,
    /// The highest fencing number among the leases held at submission.
    #[serde(rename = "fencing")]
    pub max_fencing_number: u64,
    /// The leases that the change requires in files for which it has no whole-file lease.
    #[serde(default, rename = "symbols")]
    pub required_leases: Vec<RequiredLease>,
    /// Whether a person approved this commit.
    pub approved: bool,
    /// The old and the new tip of the base branch. It is stored before the ref update, for crash recovery.
    #[serde(rename = "moving")]
    pub pending_ref_update: Option<(CommitId, CommitId)>,
    /// The number of times that the base branch advanced during this submission's checks.
    #[serde(rename = "overtaken")]
    pub base_advance_count: u32,
}

/// Indexed by task and, while the submission is in review, by the resource of each changed file.
impl Record for SubmissionRecord {
    fn get_id(&self) -> &str {
        &self.submission.id
    }

    fn is_live(&self) -> bool {
        self.submission.state.is_in_queue() || self.submission.state == SubmissionState::InReview
    }

    fn list_index_keys(&self) -> Vec<String> {
        let Submission { task_id, state, changed_files, .. } = &self.submission;
        let mut keys = Vec::new();
        if *state == SubmissionState::InReview {
            let paths = changed_files.iter().filter_map(|path| path.parse().ok());
            keys.extend(paths.map(|path| to_index_key(&Resource::File(path))));
        }
        keys.push(task_id.into());
        keys
    }

    fn get_partition_key(&self) -> Option<&str> {
        Some(&self.submission.task_id)
    }
}

/// The packfile of a queued submission. It is stored in a shared database so that any server can land it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PackfileRecord {
    pub id: SubmissionId,
    pub pack: String,
}

impl Record for PackfileRecord {
    fn get_id(&self) -> &str {
        &self.id
    }

    fn is_live(&self) -> bool {
        false
    }
}

/// The lease of the one server that processes the merge queue of `base`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueLeaderLease {
    pub(crate) base: BranchName,
    pub(crate) server: ServerId,
    pub(crate) expires_at: Timestamp,
}

impl Record for QueueLeaderLease {
    fn get_id(&self) -> &str {
        self.base.as_str()
    }
}

/// A project's latest launches, oldest first. The audit log has all launches.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launches(pub(crate) Vec<Launch>);

impl Record for Launches {
    fn get_id(&self) -> &str {
        "latest"
    }
}
