//! `invite`, `user`, `agent`, `role` and `whoami`: principals, their roles and their tokens.

use clap::{Args, Subcommand};
use serde_json::json;
use teamplane_model::audit::CheckHealth;
use teamplane_model::gate::Landing;
use teamplane_model::id::TokenId;
use teamplane_model::identity::*;
use teamplane_model::project::ShowProject;

use super::arguments::{Target, parse_optional_seconds};
use super::context::Context;
use crate::hints::add_command_hint;
use crate::output::{Outcome, format_list, format_relative_time, format_table};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Add a person, and print the command with which they join
    Invite {
        name: String,
        #[arg(long, default_value = "maintainer")]
        role: String,
    },
    /// Manage the project's people and agents, and tokens
    User {
        #[command(subcommand)]
        command: Option<UserCommand>,
    },
    /// Create and revoke agents that work for you
    Agent {
        #[command(subcommand)]
        command: Option<AgentCommand>,
    },
    /// Grant and revoke roles
    #[command(subcommand)]
    Role(RoleCommand),
    /// Show who you are signed in as
    Whoami,
}

#[derive(Subcommand)]
pub enum UserCommand {
    /// Add a person or an agent, and print their token
    Add {
        #[arg(long, default_value = "agent")]
        name: String,
        /// owner, maintainer, agent or viewer
        #[arg(long, default_value = "agent")]
        role: String,
        /// user, agent or service. By default the role agent creates an agent, and any other a user
        #[arg(long)]
        kind: Option<String>,
    },
    /// List the project's members (the default)
    List {
        /// Everybody in the team
        #[arg(long)]
        all: bool,
    },
    /// Remove a person or agent from the project. Their history is kept
    Remove {
        #[command(flatten)]
        target: Target,
        /// Remove them from every project
        #[arg(long)]
        all: bool,
    },
    /// Disable a person or agent, and their agents, immediately
    Disable {
        #[command(flatten)]
        target: Target,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Enable a disabled person or agent
    Enable(Target),
    /// Make this their only role in the project
    SetRole(RoleChange),
    /// Create, list or revoke tokens
    Token(TokenCommand),
}

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Create an agent, and print its token
    Add { name: String },
    /// List your agents (the default)
    List,
    /// Revoke an agent with its tokens, mandates and leases
    Revoke(Target),
}

#[derive(Subcommand)]
pub enum RoleCommand {
    /// Add a role
    Grant(RoleChange),
    /// Remove a role
    Revoke(RoleChange),
}

#[derive(Args)]
pub struct RoleChange {
    #[command(flatten)]
    target: Target,
    #[arg(long, default_value = "agent")]
    role: String,
}

#[derive(Args)]
pub struct TokenCommand {
    /// The token's owner: you by default, or one of your agents
    #[arg(long)]
    name: Option<String>,
    #[arg(long)]
    label: Option<String>,
    /// Its lifetime, such as 30d; by default until it is revoked
    #[arg(long, value_name = "DURATION")]
    ttl: Option<String>,
    /// Revoke their other tokens. The team's owner may do this for anybody
    #[arg(long)]
    reset: bool,
    /// List tokens instead
    #[arg(long, conflicts_with_all = ["label", "ttl", "reset", "revoke"])]
    list: bool,
    /// Revoke this token instead
    #[arg(long, value_name = "ID", conflicts_with_all = ["label", "ttl", "reset"])]
    revoke: Option<TokenId>,
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Invite { name, role } => invite_person(context, &name, role),
            Self::User { command } => command.unwrap_or(UserCommand::List { all: false }).run(context),
            Self::Agent { command } => command.unwrap_or(AgentCommand::List).run(context),
            Self::Role(RoleCommand::Grant(change)) => grant_role(context, change.into_grant_request()),
            Self::Role(RoleCommand::Revoke(change)) => revoke_role(context, change),
            Self::Whoami => context.print_result(&context.call_operation(WhoAmI {})?, format_identity),
        }
    }
}

impl UserCommand {
    fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Add { name, role, kind } => {
                let default_kind = if Role::parse(&role)? == Role::Agent { Kind::Agent } else { Kind::User };
                let kind = kind.unwrap_or_else(|| default_kind.to_string());
                let request = AddPrincipal { display: name, kind: Some(kind), roles: Some(vec![role]), unique: false };
                context.print_result(&context.call_operation(request)?, format_new_principal)
            }
            Self::List { all } => {
                let build_request = |cursor| ListPrincipals { all, cursor, limit: None };
                let members = context.fetch_all_pages(build_request, |page| (page.principals, page.next_cursor))?;
                print_members(context, &members)
            }
            Self::Remove { target, all } => remove_principal(context, RemovePrincipal { id: target.into_id(), all }),
            Self::Disable { target, reason } => {
                let reference: String = target.into_id();
                let response = context.call_operation(DisablePrincipal { id: reference.clone(), reason })?;
                context.print_json_unless_terminal(&response, |_| format!("Disabled {reference}"))
            }
            Self::Enable(target) => {
                let reference: String = target.into_id();
                let response = context.call_operation(EnablePrincipal { id: reference.clone() })?;
                context.print_result(&response, |_| format!("Enabled {reference}"))
            }
            Self::SetRole(change) => grant_role(context, GrantRole { replace: true, ..change.into_grant_request() }),
            Self::Token(command) => command.run(context),
        }
    }
}

impl AgentCommand {
    fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Add { name } => {
                context.print_result(&context.call_operation(AddAgent { display: name })?, format_new_principal)
            }
            Self::List => print_members(context, &context.call_operation(ListAgents {})?.principals),
            Self::Revoke(target) => remove_principal(context, RemovePrincipal { id: target.into_id(), all: false }),
        }
    }
}

impl TokenCommand {
    fn run(self, context: &Context) -> Outcome {
        let principal_id = self.name;
        if let Some(id) = self.revoke {
            let response = context.call_operation(RevokeToken { id: id.clone(), principal_id })?;
            return context.print_result(&response, |_| format!("Revoked {id}"));
        }
        if self.list {
            let tokens = context.call_operation(ListTokens { principal_id })?.tokens;
            return context.print_result(&tokens, |tokens| {
                format_table(["ID", "LABEL", "CREATED", "LAST USED", "EXPIRES"], tokens.iter().map(format_token_row))
            });
        }
        let ttl_seconds = parse_optional_seconds(self.ttl.as_deref())?;
        let created = context
            .call_operation(CreateToken { principal_id, label: self.label, ttl_seconds, reset: self.reset })
            .map_err(|error| add_command_hint(error, "user token --reset"))?;
        context.print_result(&created, |created| format!("Created {}\nToken: {}", created.info.id, created.token))
    }
}

impl RoleChange {
    fn into_grant_request(self) -> GrantRole {
        GrantRole { principal_id: self.target.into_id(), role: self.role, replace: false }
    }
}

fn invite_person(context: &Context, name: &str, role: String) -> Outcome {
    let invitation = context.call_operation(Invite { display: name.into(), role: Some(role) })?;
    let public_url = context.call_operation(CheckHealth {})?.public_url;
    let server_url = public_url.as_ref().unwrap_or(&context.get_client()?.url);
    let command = format!("teamplane join --server {server_url} --code {}", invitation.code);
    let landing = context.call_operation(ShowProject {})?.settings.gate.landing;
    let result = json!({ "command": command, "code": invitation.code, "expiresAt": invitation.expires_at });
    context.print_result(&result, |_| {
        let mut text =
            format!("Send this to {name}, to run in their clone. It works once, within 7 days.\n\n  {command}");
        if landing == Landing::Local {
            text += "\n\nWork lands in the server's repository alone. For others to pull it, push it yourself, \
                     or run `teamplane project set landing push`.";
        }
        text
    })
}

fn grant_role(context: &Context, request: GrantRole) -> Outcome {
    let message = format!("{} is now {}", request.principal_id, request.role);
    context.print_result(&context.call_operation(request)?, |_| message)
}

fn revoke_role(context: &Context, change: RoleChange) -> Outcome {
    let request = RevokeRole { principal_id: change.target.into_id(), role: change.role };
    let message = format!("{} is no longer {}", request.principal_id, request.role);
    context.print_result(&context.call_operation(request)?, |_| message)
}

fn remove_principal(context: &Context, request: RemovePrincipal) -> Outcome {
    let message = format!("Removed {}", request.id);
    context.print_result(&context.call_operation(request)?, |_| message)
}

fn print_members(context: &Context, members: &[Member]) -> Outcome {
    context.print_result(&members, |_| {
        format_table(["ID", "KIND", "DISPLAY", "ROLES"], members.iter().map(format_member_row))
    })
}

fn format_member_row(Member { principal, roles, .. }: &Member) -> [String; 4] {
    let mut roles = format_list(roles);
    if principal.disabled {
        roles += " (disabled)";
    }
    [principal.id.to_string(), principal.kind.to_string(), principal.display.clone(), roles]
}

fn format_new_principal(NewPrincipal { principal, token }: &NewPrincipal) -> String {
    format!("Created {} ({})\nToken: {token}", principal.display, principal.id)
}

fn format_identity(me: &Me) -> String {
    let mut text =
        format!("{} ({}), {} in the team {:?}", me.principal.display, me.principal.id, me.acting_kind, me.team);
    for grant in &me.projects {
        text += &format!("\n  {}: {}", grant.project, format_list(&grant.roles));
    }
    if let Some(claims) = &me.mandate {
        text += &format!("\n  under a mandate for {}: {}", claims.task, claims.scope.paths);
    }
    text
}

fn format_token_row(token: &TokenInfo) -> [String; 5] {
    let format_time = |time: Option<_>| time.map_or_else(|| "never".into(), format_relative_time);
    let expiry = if token.revoked_at.is_some() { "ended".into() } else { format_time(token.expires_at) };
    [
        token.id.to_string(),
        token.label.clone().unwrap_or_default(),
        format_relative_time(token.created_at),
        format_time(token.last_used_at),
        expiry,
    ]
}
