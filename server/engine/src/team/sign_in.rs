//! Single-use secrets: invitations, sign-in codes and stream tickets.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::id::{PrincipalId, TokenId};
use teamplane_model::identity::{
    CreateSignInCode, CreateStreamTicket, Invite, Join, Joined, Kind, OneTimeCode, Principal, Role, SignIn,
    StreamTicket,
};
use teamplane_model::{Error, ErrorCode, EventType, Result};

use super::members::{NewMember, create_member};
use super::permissions::{build_create_request, require_authority_over, require_highest_role};
use super::tokens::get_presented_token;
use crate::identity::{create_api_token, revoke_token, set_roles};
use crate::kernel::build_invalid_token_error;
use crate::record::{AuthContext, Token, TokenPurpose};
use crate::{ReadContext, Tx};

const INVITATION_TTL_SECONDS: u64 = 7 * 86_400;
const SIGN_IN_CODE_TTL_SECONDS: u64 = 600;
const SESSION_TTL_SECONDS: u64 = 30 * 86_400;
const TICKET_TTL_SECONDS: u64 = 30;
const DEFAULT_INVITED_ROLE: Role = Role::Maintainer;

/// Stores a code for `principal` that carries the caller's project and mandate. It is valid only while `parent` is.
fn create_one_time_code(
    tx: &mut Tx,
    purpose: TokenPurpose,
    principal: &PrincipalId,
    ttl_seconds: u64,
    parent: Option<TokenId>,
) -> Result<OneTimeCode> {
    let (mut token, code) = Token::generate_with_secret(tx, purpose, principal, Some(ttl_seconds))?;
    token.parent = parent;
    if !tx.get_project_name().is_empty() {
        token.project = Some(tx.get_project_name().clone());
    }
    token.mandate = tx.caller.auth_context.mandate.clone();
    tx.put_record(token);
    Ok(OneTimeCode { code, expires_at: tx.now.add_seconds(ttl_seconds) })
}

/// Revokes the valid token for `code` and returns it, or returns `None` if there is none.
fn consume_code(tx: &mut Tx, purpose: TokenPurpose, code: &str) -> Option<Arc<Token>> {
    let token = Token::find_by_secret(&tx.state, tx.now, code.trim(), &[purpose])?;
    revoke_token(tx, &token).ok()?;
    Some(token)
}

/// Consumes `code`, then acts as its principal to call `create_secret` with the code's record.
fn exchange_code(
    tx: &mut Tx,
    purpose: TokenPurpose,
    code: &str,
    create_secret: fn(&mut Tx, &Token) -> Result<String>,
) -> Result<Joined> {
    let Some(code_record) = consume_code(tx, purpose, code) else {
        let hint =
            if purpose == TokenPurpose::Invite { "ask for a new invitation" } else { "create a new sign-in link" };
        let message = "this code is unknown, expired or already used";
        return Err(Error::unauthenticated(ErrorCode::InvalidCode, message).with_hint(hint));
    };
    let project = code_record.project.clone();
    let auth_context = AuthContext::from_principal(project.clone().unwrap_or_default(), &code_record.info.principal_id);
    tx.with_auth_context(auth_context, |tx| {
        let principal = Arc::unwrap_or_clone(tx.find_principal(tx.caller.get_id())?);
        Ok(Joined { principal, token: create_secret(tx, &code_record)?, team: tx.get_team_name(), project })
    })
}

/// Invites a new person, or replaces the unused invitation of the person with the same name.
pub(super) fn create_invitation(tx: &mut Tx, input: Invite) -> Result<OneTimeCode> {
    let principal = match find_unused_invitation(tx, &input.display) {
        Some(invitation) => prepare_reinvitation(tx, &invitation, input.role.as_deref())?,
        None => {
            let role = input.role.as_deref().map_or(Ok(DEFAULT_INVITED_ROLE), Role::parse)?;
            let member =
                NewMember { display: input.display, kind: Kind::User, roles: vec![role], requires_unique_name: true };
            create_member(tx, member)?
        }
    };
    tx.emit_event(EventType::InviteCreated, json!({ "principalId": principal.id, "at": tx.now }))?;
    create_one_time_code(tx, TokenPurpose::Invite, &principal.id, INVITATION_TTL_SECONDS, None)
}

fn find_unused_invitation(view: &ReadContext, display: &str) -> Option<Arc<Token>> {
    view.iter_principals_named(display)
        .flat_map(|principal| Token::list_for_principal(view, &principal.id))
        .find(|token| token.purpose == TokenPurpose::Invite)
}

/// Authorizes the caller, revokes `old_invitation` and returns its principal. The principal gets `requested_role`, or
/// else keeps its highest role.
fn prepare_reinvitation(tx: &mut Tx, old_invitation: &Token, requested_role: Option<&str>) -> Result<Arc<Principal>> {
    let principal = tx.find_principal(&old_invitation.info.principal_id)?;
    tx.authorize_request(&build_create_request())?;
    tx.caller.check_allowed(tx.caller.is_person(), "a person")?;
    require_highest_role(tx, tx.get_member_roles(&principal.id))?;
    require_authority_over(tx, &principal)?;
    revoke_token(tx, old_invitation)?;
    let role = match requested_role {
        Some(role) => Role::parse(role)?,
        None => tx.get_member_roles(&principal.id).iter().max().copied().unwrap_or(DEFAULT_INVITED_ROLE),
    };
    require_highest_role(tx, &[role])?;
    set_roles(tx, &principal.id, vec![role])?;
    Ok(principal)
}

pub(super) fn accept_invitation(tx: &mut Tx, input: Join) -> Result<Joined> {
    exchange_code(tx, TokenPurpose::Invite, &input.code, |tx, invitation| {
        Ok(create_api_token(tx, &invitation.info.principal_id, Some("joined".into()), None)?.token)
    })
}

pub(super) fn create_sign_in_code(tx: &mut Tx, _: CreateSignInCode) -> Result<OneTimeCode> {
    tx.caller.check_allowed(tx.caller.mandate.is_none(), "a caller without a mandate")?;
    let token = get_presented_token(tx).cloned().ok_or_else(build_invalid_token_error)?;
    let root_token_id = token.parent.as_ref().unwrap_or(&token.info.id).clone();
    create_one_time_code(
        tx,
        TokenPurpose::SignIn,
        &token.info.principal_id,
        SIGN_IN_CODE_TTL_SECONDS,
        Some(root_token_id),
    )
}

pub(super) fn redeem_sign_in_code(tx: &mut Tx, input: SignIn) -> Result<Joined> {
    exchange_code(tx, TokenPurpose::SignIn, &input.code, |tx, code_record| {
        let principal = &code_record.info.principal_id;
        let (token, secret) =
            Token::generate_with_secret(tx, TokenPurpose::Session, principal, Some(SESSION_TTL_SECONDS))?;
        tx.put_record(Token { parent: code_record.parent.clone(), ..token });
        Ok(secret)
    })
}

pub(super) fn create_ticket(tx: &mut Tx, _: CreateStreamTicket) -> Result<StreamTicket> {
    let principal = tx.caller.get_id().clone();
    let parent = tx.caller.auth_context.token.clone();
    let code = create_one_time_code(tx, TokenPurpose::StreamTicket, &principal, TICKET_TTL_SECONDS, parent)?;
    Ok(StreamTicket { ticket: code.code, expires_at: code.expires_at })
}

/// Consumes `ticket`, and returns the context of the request that created it: the same token, project and mandate.
pub(crate) fn redeem_ticket(tx: &mut Tx, ticket: &str) -> Result<AuthContext> {
    let auth_context = consume_code(tx, TokenPurpose::StreamTicket, ticket).and_then(|ticket| {
        let parent_token = tx.get_record::<Token>(ticket.parent.as_ref()?)?;
        Some(AuthContext { mandate: ticket.mandate.clone(), ..parent_token.to_auth_context(ticket.project.clone()?) })
    });
    auth_context.ok_or_else(|| {
        Error::unauthenticated(ErrorCode::InvalidStreamTicket, "this ticket is unknown, expired or already used")
            .with_hint("get another from POST /v1/stream-ticket")
    })
}
