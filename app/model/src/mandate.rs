//! A mandate: a signed, expiring statement of what one subject may do for one task.

use macro_rules_attribute::apply;

use crate::id::{KeyId, MandateId, PrincipalId, ProjectName, TaskId};
use crate::operation::{Access, Done};
use crate::resource::BranchName;
use crate::time::TtlBounds;
use crate::{RepoPath, Resource, Scope, Spec, Timestamp, path};

pub const TTL_BOUNDS: TtlBounds = TtlBounds { min_seconds: 60, default_seconds: 3600, max_seconds: 604_800 };
pub const DEFAULT_MAX_WRITES: u64 = 1000;
pub const DEFAULT_ACTIONS: [&str; 7] =
    ["fs.read", "fs.write", "lease.acquire", "memory.read", "memory.write", "task.submit", "git.push"];

/// Actions that every mandate allows without listing them, because they do not change the plan.
const IMPLIED_ANYWHERE: [&str; 3] = ["plan.read", "plan.propose", "plan.claim"];
/// Actions that every mandate allows on its own task without listing them.
const IMPLIED_FOR_OWN_TASK: [&str; 3] = ["task.start", "task.update", "plan.propose"];

#[apply(wire)]
pub struct MandateScope {
    pub paths: Scope,
    pub actions: Vec<String>,
    pub branches: Vec<BranchName>,
    pub memory: Vec<RepoPath>,
}

impl MandateScope {
    pub fn contains_action(&self, action: &str) -> bool {
        self.actions.iter().any(|listed| listed == action || listed == "*")
    }

    fn contains_namespace(&self, namespace: &RepoPath) -> bool {
        self.memory.iter().any(|listed| !listed.is_root() && path::contains_path(listed.as_str(), namespace.as_str()))
    }
}

#[apply(wire)]
pub struct Limits {
    pub max_writes: u64,
    pub expires_at: Timestamp,
}

/// The signed payload of a mandate.
#[apply(wire)]
pub struct Claims {
    pub v: u8,
    pub id: MandateId,
    pub project: ProjectName,
    pub issuer: PrincipalId,
    pub subject: PrincipalId,
    pub task: TaskId,
    pub scope: MandateScope,
    pub limits: Limits,
    pub policy_version: u64,
    pub iat: Timestamp,
    pub exp: Timestamp,
    pub nonce: String,
}

impl Claims {
    pub fn contains_resource(&self, resource: &Resource) -> bool {
        match resource {
            Resource::File(file) | Resource::Symbol(file, _) => self.scope.paths.contains_file(file),
            Resource::Dir(directory) => self.scope.paths.contains_directory(directory),
            Resource::Branch(branch) => self.scope.branches.contains(branch),
            Resource::Memory(namespace) => self.scope.contains_namespace(namespace),
            Resource::Task(task) => task.as_str() == self.task,
            Resource::Other(_) => false,
        }
    }

    /// Returns the reason why the mandate does not allow `action` on `resource`, or `None` if it does.
    pub fn find_denial_reason(&self, action: &str, resource: &Resource) -> Option<String> {
        if IMPLIED_ANYWHERE.contains(&action) {
            return None;
        }
        if !self.scope.contains_action(action) && !IMPLIED_FOR_OWN_TASK.contains(&action) {
            return Some(format!("the mandate does not list the action {action}"));
        }
        if self.contains_resource(resource) {
            return None;
        }
        Some(match resource.get_path() {
            Some(_) => format!("{resource} is outside the mandate's paths ({})", self.scope.paths),
            None => format!("{resource} is outside the mandate's scope"),
        })
    }

    /// Describes the first permission that `child` has and `self` lacks, or returns `None` if there is none.
    pub fn find_expansion(&self, child: &Self) -> Option<String> {
        let scope = &self.scope;
        if let Some(path) =
            child.scope.paths.as_patterns().iter().find(|pattern| !scope.paths.contains_pattern(pattern))
        {
            return Some(format!("the path {path}"));
        }
        if let Some(action) = child.scope.actions.iter().find(|action| !scope.contains_action(action)) {
            return Some(format!("the action {action}"));
        }
        if let Some(branch) = child.scope.branches.iter().find(|branch| !scope.branches.contains(branch)) {
            return Some(format!("the branch {branch}"));
        }
        if let Some(namespace) = child.scope.memory.iter().find(|namespace| !scope.contains_namespace(namespace)) {
            return Some(format!("the memory namespace {namespace}"));
        }
        if child.exp > self.exp {
            return Some(format!("an expiry after {}", self.exp));
        }
        if child.limits.max_writes > self.limits.max_writes {
            return Some("a higher maxWrites".into());
        }
        None
    }
}

#[apply(wire)]
pub struct Mandate {
    pub id: MandateId,
    pub claims: Claims,
    pub parent_id: Option<MandateId>,
    pub created_at: Timestamp,
    /// Set when it is revoked or has expired.
    pub ended_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
    /// Writes authorized under it and under everything derived from it.
    pub writes: u64,
}

/// The parts of a mandate that its issuer chooses.
#[apply(wire)]
#[derive(Default)]
pub struct Terms {
    pub paths: Option<Vec<String>>,
    pub actions: Option<Vec<String>>,
    pub branches: Option<Vec<String>>,
    pub memory: Option<Vec<String>>,
    pub ttl_seconds: Option<u64>,
    pub max_writes: Option<i64>,
}

/// Issues a mandate for a task. `paths` is required.
#[apply(wire)]
pub struct IssueMandate {
    /// An id or a name.
    pub subject: String,
    pub task: String,
    #[serde(flatten)]
    pub terms: Terms,
}

#[apply(wire)]
pub struct SignedMandate {
    #[serde(flatten)]
    pub record: Mandate,
    pub token: String,
}

#[apply(wire)]
pub struct IssuedMandate {
    pub mandate: SignedMandate,
    pub token: String,
}

operation!(IssueMandate => IssuedMandate, Spec::new_post("mandate.issue", "/v1/mandates").with_created_status());

/// Derives a narrower mandate. What is left out is inherited. A holder may delegate to a sub-agent.
#[apply(wire)]
pub struct DeriveMandate {
    pub id: MandateId,
    pub subject: Option<String>,
    #[serde(flatten)]
    pub terms: Terms,
}

#[apply(wire)]
pub struct DerivedMandate {
    #[serde(flatten)]
    pub issued: IssuedMandate,
    /// For a holder who narrows their own: a credential that carries the new mandate and nothing more.
    pub task_token: Option<String>,
}

operation!(DeriveMandate => DerivedMandate, Spec::new_post("mandate.derive", "/v1/mandates/{id}/derive").with_created_status().allow_task_tokens());

/// Revokes a mandate with all that was derived from it, and their leases, requests and streams.
#[apply(wire)]
pub struct RevokeMandate {
    pub id: MandateId,
    pub reason: Option<String>,
}

operation!(RevokeMandate => Done, Spec::new_post("mandate.revoke", "/v1/mandates/{id}/revoke").allow_task_tokens());

/// Lists mandates, oldest first, without their tokens.
#[apply(wire)]
#[derive(Default)]
pub struct ListMandates {
    /// Only those in force.
    #[serde(default)]
    pub live: bool,
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[apply(wire)]
pub struct Mandates {
    pub mandates: Vec<Mandate>,
    pub next_cursor: Option<String>,
}

operation!(ListMandates => Mandates, Spec::new_get("mandate.list", "/v1/mandates").access(Access::Lead));

#[apply(wire)]
pub struct PublicKey {
    pub kid: KeyId,
    pub pem: String,
    pub current: bool,
}

#[apply(wire)]
pub struct PublicKeys {
    pub keys: Vec<PublicKey>,
}

/// Gives the public keys that verify mandates and checkpoints, the current one first.
#[apply(wire)]
pub struct ListKeys {}

operation!(ListKeys => PublicKeys, Spec::new_get("key.list", "/v1/keys").access(Access::SignedIn).allow_task_tokens());

/// Starts signing with a new key. What the old one signed stays valid.
#[apply(wire)]
pub struct RotateKey {}

operation!(RotateKey => PublicKeys, Spec::new_post("key.rotate", "/v1/keys/rotate").access(Access::TeamOwner));
