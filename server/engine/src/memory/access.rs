//! Access control for memory: visibility is checked first, then the policy and the mandate for the namespace.

use std::sync::LazyLock;

use serde::Deserialize;
use teamplane_model::audit::Event;
use teamplane_model::id::PrincipalId;
use teamplane_model::memory::{Audience, Author, Reader, Visibility};
use teamplane_model::policy::Effect;
use teamplane_model::{Error, ErrorCode, RepoPath, Resource, Result};

use crate::ReadContext;
use crate::authorization::Request;

/// The default namespace of a note. Its permissions also apply to the brain's pages.
pub static TEAM_NAMESPACE: LazyLock<RepoPath> = LazyLock::new(|| "team".parse().unwrap_or_default());

pub fn build_read_request(namespace: &RepoPath) -> Request {
    Request::new("memory.read", Resource::Memory(namespace.clone()))
}

pub fn build_write_request(namespace: &RepoPath) -> Request {
    Request::new("memory.write", Resource::Memory(namespace.clone()))
}

/// The fields of a `memory.` or `brain.` event that determine who may read it.
#[derive(Deserialize)]
struct EventAccess {
    audience: Audience,
    namespace: Option<String>,
}

impl ReadContext {
    pub(super) fn to_reader(&self) -> Reader {
        let caller = &self.caller;
        let person_id = caller.person.as_ref().map(|person| &person.id);
        let is_delegated = caller.auth_context.is_delegated;
        let person = if is_delegated {
            // A delegated token represents only its mandate, so the mandate's id is the owner of its personal pages.
            PrincipalId::from(caller.get_holder_id().as_str())
        } else {
            person_id.unwrap_or(caller.get_id()).clone()
        };
        Reader {
            principal: caller.get_id().clone(),
            person,
            project: self.get_project_name().clone(),
            roles: caller.roles.iter().copied().filter(|role| Some(*role) <= caller.get_effective_role()).collect(),
            is_delegated: is_delegated || person_id == Some(caller.get_id()),
            team_owner: caller.is_team_owner(),
        }
    }

    pub(super) fn is_request_allowed(&self, request: &Request) -> bool {
        self.evaluate_request(request).is_ok_and(|decision| decision.decision == Effect::Allow)
    }

    pub(super) fn can_read_namespace(&self, namespace: &RepoPath) -> bool {
        self.is_request_allowed(&build_read_request(namespace))
    }

    /// Returns true if the caller may read a `memory.` or `brain.` event without redaction.
    pub(crate) fn can_read_memory_event(&self, event: &Event) -> bool {
        let Some(EventAccess { audience, namespace }) = event.parse_data() else { return false };
        let namespace = namespace.and_then(|namespace| namespace.parse().ok());
        let project = event.project.clone().unwrap_or_default();
        self.to_reader().can_read(&project, &audience)
            && namespace.is_none_or(|namespace| self.can_read_namespace(&namespace))
    }

    /// Returns the audience of a note that the caller writes with `visibility`.
    pub(super) fn resolve_audience(&self, visibility: Visibility) -> Result<Audience> {
        let reader = self.to_reader();
        match visibility {
            Visibility::Private | Visibility::Personal if self.caller.auth_context.is_delegated => {
                let message = format!("the token of a task that another user started cannot write a {visibility} note");
                Err(Error::invalid(ErrorCode::InvalidVisibility, message).with_hint("use team, or your own token"))
            }
            Visibility::Private if reader.is_delegated => {
                let message = "a task token cannot write its person's private notes";
                Err(Error::invalid(ErrorCode::InvalidVisibility, message).with_hint("use personal"))
            }
            Visibility::Private => Ok(Audience::Private { author: reader.principal }),
            Visibility::Personal => Ok(Audience::Personal { person: reader.person }),
            Visibility::Role(role) => Ok(Audience::Role { role, author: reader.principal }),
            Visibility::Team => Ok(Audience::Team),
            Visibility::Global if self.can_write_global_memory() => Ok(Audience::Global),
            Visibility::Global => Ok(Audience::Proposed),
        }
    }

    pub(super) fn can_write_global_memory(&self) -> bool {
        self.caller.is_team_owner() && self.caller.is_person()
    }

    /// Also returns true for a person's credential under a mandate, because that is how an agent is run.
    pub(super) fn is_acting_as_agent(&self) -> bool {
        !self.caller.is_person()
    }

    pub(super) fn build_author(&self, principal_id: &PrincipalId, is_agent: bool) -> Author {
        Author { name: self.get_display_name(principal_id).into(), agent: is_agent }
    }
}
