//! People, agents, their roles and their tokens.

use macro_rules_attribute::apply;

pub use crate::id::SYSTEM;
use crate::id::{PrincipalId, ProjectName, TokenId};
use crate::mandate::Claims;
use crate::operation::{Access, Done};
use crate::{Error, ErrorCode, Result, Spec, Timestamp};

/// In ascending order of privilege.
#[apply(unit_enum)]
pub enum Role {
    #[serde(alias = "observer")]
    Viewer,
    Agent,
    #[serde(alias = "contributor")]
    Maintainer,
    #[serde(alias = "admin")]
    Owner,
}

impl Role {
    pub fn parse(text: &str) -> Result<Self> {
        text.trim().to_lowercase().parse().map_err(|_| {
            Error::invalid(ErrorCode::InvalidRole, format!("{text:?} is not a role"))
                .with_hint("use owner, maintainer, agent or viewer")
        })
    }
}

#[apply(unit_enum)]
pub enum Kind {
    User,
    Agent,
    Service,
}

impl Kind {
    /// Parses user input, ignoring case.
    pub fn parse(text: &str) -> Result<Self> {
        text.to_lowercase().parse().map_err(|_| {
            let message = format!("invalid `kind` {text:?}: expected user, agent or service");
            Error::invalid(ErrorCode::InvalidPrincipalKind, message)
        })
    }
}

#[apply(wire)]
pub struct Principal {
    pub id: PrincipalId,
    pub kind: Kind,
    pub display: String,
    pub created_at: Timestamp,
    pub disabled: bool,
    /// A removed principal's record is retained, so that history can show its name.
    #[serde(default)]
    pub removed: bool,
    /// The person for whom this agent works. It never changes.
    pub person: Option<PrincipalId>,
    #[serde(default)]
    pub team_owner: bool,
}

#[apply(wire)]
pub struct Member {
    #[serde(flatten)]
    pub principal: Principal,
    /// In the project of the request.
    pub roles: Vec<Role>,
    pub last_active_at: Option<Timestamp>,
}

#[apply(wire)]
pub struct Grant {
    pub project: ProjectName,
    pub roles: Vec<Role>,
}

/// Shows who the caller is.
#[apply(wire)]
pub struct WhoAmI {}

#[apply(wire)]
pub struct Me {
    pub principal: Principal,
    pub roles: Vec<Role>,
    pub mandate: Option<Claims>,
    /// The kind as which this credential acts: a task token is always an agent.
    pub acting_kind: Kind,
    /// Null when the caller has several and named none.
    pub project: Option<ProjectName>,
    pub projects: Vec<Grant>,
    /// The ids of a person's own agents.
    pub agents: Vec<PrincipalId>,
    pub team: String,
}

operation!(WhoAmI => Me, Spec::new_get("me", "/v1/me").access(Access::SignedIn).allow_task_tokens());

/// Adds a person or an agent to the project, with a first token.
#[apply(wire)]
#[derive(Default)]
pub struct AddPrincipal {
    pub display: String,
    /// `user`, `agent` (the default) or `service`.
    pub kind: Option<String>,
    /// `agent` by default.
    pub roles: Option<Vec<String>>,
    /// Refuse a name that somebody has already.
    #[serde(default)]
    pub unique: bool,
}

#[apply(wire)]
pub struct NewPrincipal {
    pub principal: Principal,
    pub token: String,
}

operation!(AddPrincipal => NewPrincipal, Spec::new_post("principal.create", "/v1/principals").with_created_status());

/// Makes an agent that works for the caller. It may do only what both of them may.
#[apply(wire)]
pub struct AddAgent {
    pub display: String,
}

operation!(AddAgent => NewPrincipal, Spec::new_post("agent.create", "/v1/agents").with_created_status());

/// Lists the caller's own agents.
#[apply(wire)]
pub struct ListAgents {}

operation!(ListAgents => Members, Spec::new_get("agent.list", "/v1/agents"));

/// Lists the project's members with their roles.
#[apply(wire)]
#[derive(Default)]
pub struct ListPrincipals {
    /// Everybody in the team. For the team's owner.
    #[serde(default)]
    pub all: bool,
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[apply(wire)]
pub struct Members {
    pub principals: Vec<Member>,
    pub next_cursor: Option<String>,
}

operation!(ListPrincipals => Members, Spec::new_get("principal.list", "/v1/principals").access(Access::Lead));

/// Gives the names behind the ids of the project's members, past and present.
#[apply(wire)]
pub struct ListNames {}

#[apply(wire)]
pub struct Names {
    pub names: std::collections::BTreeMap<PrincipalId, String>,
}

operation!(ListNames => Names, Spec::new_get("principal.names", "/v1/names").allow_task_tokens());

/// Stops a principal and its agents, and ends their mandates, leases, requests and streams.
#[apply(wire)]
pub struct DisablePrincipal {
    /// An id or a name.
    pub id: String,
    pub reason: Option<String>,
}

operation!(DisablePrincipal => Done, Spec::new_post("principal.disable", "/v1/principals/{id}/disable"));

/// Lets a disabled principal sign in again.
#[apply(wire)]
pub struct EnablePrincipal {
    pub id: String,
}

operation!(EnablePrincipal => Done, Spec::new_post("principal.enable", "/v1/principals/{id}/enable"));

/// Takes a principal out of the project, and out of the team if that was its last. Its history stays.
#[apply(wire)]
pub struct RemovePrincipal {
    pub id: String,
    /// Out of every project. For the team's owner.
    #[serde(default)]
    pub all: bool,
}

operation!(RemovePrincipal => Done, Spec::new_delete("principal.remove", "/v1/principals/{id}"));

/// Gives a principal a role in the project.
#[apply(wire)]
pub struct GrantRole {
    /// An id or a name.
    pub principal_id: String,
    pub role: String,
    /// Take away its other roles in the project.
    #[serde(default)]
    pub replace: bool,
}

operation!(GrantRole => Done, Spec::new_post("role.grant", "/v1/roles/grant"));

/// Revokes a role.
#[apply(wire)]
pub struct RevokeRole {
    pub principal_id: String,
    pub role: String,
}

operation!(RevokeRole => Done, Spec::new_post("role.revoke", "/v1/roles/revoke"));

/// A token's metadata, without its secret.
#[apply(wire)]
pub struct TokenInfo {
    pub id: TokenId,
    pub principal_id: PrincipalId,
    pub label: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub last_used_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

/// Makes another token, for the caller or for one of the caller's agents.
#[apply(wire)]
#[derive(Default)]
pub struct CreateToken {
    pub principal_id: Option<String>,
    pub label: Option<String>,
    pub ttl_seconds: Option<u64>,
    /// Revoke the principal's other tokens. The team's owner may do this for anybody.
    #[serde(default)]
    pub reset: bool,
}

#[apply(wire)]
pub struct NewToken {
    #[serde(flatten)]
    pub info: TokenInfo,
    /// Shown this once.
    pub token: String,
}

operation!(CreateToken => NewToken, Spec::new_post("token.create", "/v1/tokens").with_created_status().access(Access::SignedIn));

/// Lists a principal's tokens, without their secrets.
#[apply(wire)]
#[derive(Default)]
pub struct ListTokens {
    pub principal_id: Option<String>,
}

#[apply(wire)]
pub struct Tokens {
    pub tokens: Vec<TokenInfo>,
}

operation!(ListTokens => Tokens, Spec::new_get("token.list", "/v1/tokens").access(Access::SignedIn));

/// Revokes a token, with the console sessions and streams that came from it.
#[apply(wire)]
pub struct RevokeToken {
    pub id: TokenId,
    /// Answer 404 unless the token is this principal's.
    pub principal_id: Option<String>,
}

operation!(RevokeToken => Done, Spec::new_delete("token.revoke", "/v1/tokens/{id}").access(Access::SignedIn));

/// A single-use secret.
#[apply(wire)]
pub struct OneTimeCode {
    pub code: String,
    pub expires_at: Timestamp,
}

/// Adds a person to the project and gives the code with which they join.
#[apply(wire)]
pub struct Invite {
    pub display: String,
    /// `maintainer` by default.
    pub role: Option<String>,
}

operation!(Invite => OneTimeCode, Spec::new_post("invite.create", "/v1/invites").with_created_status());

/// Exchanges an invitation code for the person's first token.
#[apply(wire)]
pub struct Join {
    pub code: String,
}

#[apply(wire)]
pub struct Joined {
    pub principal: Principal,
    pub token: String,
    pub team: String,
    pub project: Option<ProjectName>,
}

operation!(Join => Joined, Spec::new_post("invite.accept", "/v1/join").access(Access::Public));

/// Makes a code that signs the caller in to the console, at `/sign-in?code=`.
#[apply(wire)]
pub struct CreateSignInCode {}

operation!(CreateSignInCode => OneTimeCode, Spec::new_post("sign_in.code", "/v1/sign-in-codes").with_created_status().access(Access::SignedIn));

/// Exchanges a sign-in code for a console session's token, which ends with the token that created the code.
#[apply(wire)]
pub struct SignIn {
    pub code: String,
}

operation!(SignIn => Joined, Spec::new_post("sign_in", "/v1/sign-in").access(Access::Public));

/// Makes a ticket that opens the event stream once, within 30 seconds.
#[apply(wire)]
pub struct CreateStreamTicket {}

#[apply(wire)]
pub struct StreamTicket {
    pub ticket: String,
    pub expires_at: Timestamp,
}

operation!(CreateStreamTicket => StreamTicket, Spec::new_post("stream.ticket", "/v1/stream-ticket").with_created_status().allow_task_tokens());
