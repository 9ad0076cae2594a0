//! Read access to notes. Every read path checks it through `Reader`.

use std::fmt;
use std::str::FromStr;

use macro_rules_attribute::apply;

use crate::id::{PrincipalId, ProjectName};
use crate::identity::Role;
use crate::{Error, ErrorCode, Result};

/// Written `private`, `personal`, `role:<role>`, `team` or `global`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Visibility {
    Private,
    Personal,
    Role(Role),
    Team,
    Global,
}

impl_serde_from_text!(Visibility);

impl FromStr for Visibility {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse_role = |text: &str| text.strip_prefix("role:")?.parse().ok().map(Self::Role);
        match text {
            "private" => Ok(Self::Private),
            "personal" => Ok(Self::Personal),
            "team" => Ok(Self::Team),
            "global" => Ok(Self::Global),
            _ => parse_role(text).ok_or_else(|| {
                Error::invalid(ErrorCode::InvalidVisibility, "invalid `visibility`: not a known value")
                    .with_hint("use private, personal, team, global or a role, such as role:maintainer")
            }),
        }
    }
}

impl fmt::Display for Visibility {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Private => formatter.write_str("private"),
            Self::Personal => formatter.write_str("personal"),
            Self::Role(role) => write!(formatter, "role:{role}"),
            Self::Team => formatter.write_str("team"),
            Self::Global => formatter.write_str("global"),
        }
    }
}

/// A visibility together with the principals that it refers to.
#[apply(wire)]
#[derive(Eq, Hash)]
pub enum Audience {
    Private {
        author: PrincipalId,
    },
    /// A person and their agents. An agent that works for nobody stands for itself.
    Personal {
        person: PrincipalId,
    },
    Role {
        role: Role,
        author: PrincipalId,
    },
    Team,
    /// Meant for every project. Until it is accepted, only its own project and the team owner read it.
    Proposed,
    Global,
}

impl Audience {
    /// Returns true if the audience is larger than one person and their agents.
    pub fn is_shared(&self) -> bool {
        !matches!(self, Self::Private { .. } | Self::Personal { .. })
    }

    /// Returns true if `self` includes every member of `other`, given that one caller is in both.
    pub fn includes_audience(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Global, _) | (_, Self::Private { .. }) => true,
            (_, Self::Global) => false,
            (Self::Team | Self::Proposed, _) => true,
            _ => self.to_visibility() == other.to_visibility(),
        }
    }

    pub fn to_visibility(&self) -> Visibility {
        match self {
            Self::Private { .. } => Visibility::Private,
            Self::Personal { .. } => Visibility::Personal,
            Self::Role { role, .. } => Visibility::Role(*role),
            Self::Team => Visibility::Team,
            Self::Proposed | Self::Global => Visibility::Global,
        }
    }
}

/// The facts about a caller that visibility depends on.
#[derive(Debug, Clone)]
pub struct Reader {
    pub principal: PrincipalId,
    /// The person for whom `principal` works, or else `principal` itself.
    pub person: PrincipalId,
    pub project: ProjectName,
    pub roles: Vec<Role>,
    /// Whether the caller uses a task token of `principal` but is someone else: an agent, or whoever started the task.
    pub is_delegated: bool,
    pub team_owner: bool,
}

impl Reader {
    /// Returns true if the reader may read a note written in `project` for `audience`. No role overrides this.
    pub fn can_read(&self, project: &ProjectName, audience: &Audience) -> bool {
        let is_same_project = *project == self.project;
        let is_author = |author: &PrincipalId| *author == self.principal && !self.is_delegated;
        match audience {
            Audience::Private { author } => is_same_project && is_author(author),
            Audience::Personal { person } => is_same_project && *person == self.person,
            Audience::Role { role, author } => is_same_project && (self.roles.contains(role) || is_author(author)),
            Audience::Team => is_same_project,
            Audience::Proposed => is_same_project || self.team_owner,
            Audience::Global => true,
        }
    }
}
