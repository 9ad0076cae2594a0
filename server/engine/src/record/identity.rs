//! The team, its projects and principals, and their credentials.

use serde::{Deserialize, Serialize};
use teamplane_model::Timestamp;
use teamplane_model::id::{ApprovalId, KeyId, MandateId, PrincipalId, ProjectName, TaskId, TokenId};
use teamplane_model::identity::{Principal, Role, SYSTEM, TokenInfo};
use teamplane_model::project::Project;

use super::{Record, RecordScope};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Team {
    pub name: String,
    /// True for the team of the playground or the demo.
    pub demo: bool,
    /// The id of the current signing key. Other servers detect a key rotation by it.
    pub signing_kid: KeyId,
}

impl Record for Team {
    const SCOPE: RecordScope = RecordScope::Team;

    fn get_id(&self) -> &str {
        "team"
    }
}

impl Record for Project {
    const SCOPE: RecordScope = RecordScope::Team;

    fn get_id(&self) -> &str {
        &self.name
    }
}

/// Indexed by display name and, for an agent, by its person. A removed principal is not indexed.
impl Record for Principal {
    const SCOPE: RecordScope = RecordScope::Team;

    fn get_id(&self) -> &str {
        &self.id
    }

    fn list_index_keys(&self) -> Vec<String> {
        if self.removed {
            return Vec::new();
        }
        let mut keys = vec![build_name_key(&self.display)];
        keys.extend(self.person.as_ref().map(build_agents_key));
        keys
    }
}

/// Returns the index key of the principal whose display name is `name`, ignoring case.
pub(crate) fn build_name_key(name: &str) -> String {
    format!("name/{}", name.trim().to_lowercase())
}

/// Returns the index key of the agents that act for `person`.
pub(crate) fn build_agents_key(person: &PrincipalId) -> String {
    format!("agents/{person}")
}

/// A principal's roles in one project. The record remains when `roles` is empty, so that the project can still
/// resolve the principal's name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Membership {
    pub principal: PrincipalId,
    pub roles: Vec<Role>,
}

/// Indexed by role.
impl Record for Membership {
    fn get_id(&self) -> &str {
        &self.principal
    }

    fn list_index_keys(&self) -> Vec<String> {
        self.roles.iter().map(Role::to_string).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TokenPurpose {
    Api,
    Session,
    Task,
    Invite,
    SignIn,
    StreamTicket,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub(crate) info: TokenInfo,
    pub(crate) purpose: TokenPurpose,
    pub(crate) hash: String,
    /// The token from which this one was derived. This token is valid only while its parent is.
    pub(crate) parent: Option<TokenId>,
    /// For a task token or a stream ticket: the only project in which it is valid, with its mandate and task.
    pub(crate) project: Option<ProjectName>,
    pub(crate) mandate: Option<MandateId>,
    pub(crate) task: Option<TaskId>,
    /// True for a task token that was issued to someone other than its principal or their person.
    #[serde(default, rename = "lent")]
    pub(crate) is_delegated: bool,
}

/// Indexed by hash and by owner: the mandate for a task token, and otherwise the principal.
impl Record for Token {
    const SCOPE: RecordScope = RecordScope::Team;

    fn get_id(&self) -> &str {
        &self.info.id
    }

    fn is_live(&self) -> bool {
        self.info.revoked_at.is_none()
    }

    fn list_index_keys(&self) -> Vec<String> {
        let owner_key = match &self.mandate {
            Some(mandate_id) if self.purpose == TokenPurpose::Task => String::from(mandate_id),
            _ => String::from(&self.info.principal_id),
        };
        vec![self.hash.clone(), owner_key]
    }

    /// An unused invitation has no deadline, so that it can be sent again after it expires.
    fn get_deadline(&self) -> Option<Timestamp> {
        if self.purpose == TokenPurpose::Invite { None } else { self.info.expires_at }
    }

    fn get_partition_key(&self) -> Option<&str> {
        if self.purpose == TokenPurpose::Api { Some(&self.info.principal_id) } else { None }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub(crate) id: String,
    /// The encrypted session data, or `None` once the session has ended.
    #[serde(rename = "sealed")]
    pub(crate) ciphertext: Option<String>,
    pub(crate) expires_at: Timestamp,
}

impl Record for Session {
    const SCOPE: RecordScope = RecordScope::Team;

    fn get_id(&self) -> &str {
        &self.id
    }

    fn is_live(&self) -> bool {
        self.ciphertext.is_some()
    }

    fn get_deadline(&self) -> Option<Timestamp> {
        Some(self.expires_at)
    }
}

/// The ids that a request's credentials resolve to. It holds no secret, so it can be stored with deferred work.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuthContext {
    /// Empty for a request that belongs to no project.
    pub project: ProjectName,
    pub principal: PrincipalId,
    pub token: Option<TokenId>,
    pub mandate: Option<MandateId>,
    pub task_token: bool,
    /// True for a task token that was issued to someone other than its principal or their person.
    #[serde(default, rename = "lent")]
    pub is_delegated: bool,
    pub approvals: Vec<ApprovalId>,
    /// The name of the principal's worker that makes the request.
    pub worker: Option<String>,
    /// The task of a mandate that has ended. Such a caller has no role, and may only read that task's outcome.
    pub ended_task: Option<TaskId>,
}

impl AuthContext {
    pub fn new_system(project: impl Into<ProjectName>) -> Self {
        Self::from_principal(project, SYSTEM)
    }

    pub fn from_principal(project: impl Into<ProjectName>, principal: impl Into<PrincipalId>) -> Self {
        Self { project: project.into(), principal: principal.into(), ..Self::default() }
    }

    /// Returns a copy that presents `mandate_id`, which must be a mandate of the same principal.
    pub fn with_mandate(&self, mandate_id: &MandateId) -> Self {
        Self { mandate: Some(mandate_id.into()), ..self.clone() }
    }
}
