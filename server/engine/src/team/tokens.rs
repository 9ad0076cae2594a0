//! The operations that create, list, revoke and recover API tokens.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::id::PrincipalId;
use teamplane_model::identity::{CreateToken, ListTokens, NewPrincipal, NewToken, Principal, RevokeToken, Tokens};
use teamplane_model::mandate::Mandate;
use teamplane_model::operation::{DONE, Done};
use teamplane_model::{Error, ErrorCode, EventType, Result};

use super::run_in_each_project;
use crate::identity::{create_api_token, revoke_token};
use crate::kernel::iter_member_projects;
use crate::record::Token;
use crate::store::PageQuery;
use crate::{Engine, ReadContext, RequestContext, Tx, revocation};

/// Returns the record of the token with which the caller authenticated.
pub(super) fn get_presented_token(view: &ReadContext) -> Option<&Arc<Token>> {
    view.get_record(view.caller.auth_context.token.as_ref()?)
}

/// Revokes every token of `principal`, except task tokens.
pub(super) fn revoke_all_tokens(tx: &mut Tx, principal: &PrincipalId) -> Result<()> {
    Token::list_for_principal(tx, principal).iter().try_for_each(|token| revoke_token(tx, token))
}

fn reset_tokens(tx: &mut Tx, principal: &PrincipalId) -> Result<()> {
    tx.emit_event(EventType::TokenReset, json!({ "principalId": principal, "at": tx.now }))?;
    revoke_all_tokens(tx, principal)
}

/// Revokes each mandate of `principal` that has a task token, because a task token ends only with its mandate.
fn revoke_task_tokens(tx: &mut Tx, principal: &PrincipalId) -> Result<()> {
    run_in_each_project(tx, principal, |tx| {
        let has_token = |mandate: &&Arc<Mandate>| tx.get_table::<Token>().iter_by_key(&mandate.id).next().is_some();
        let mandates: Vec<_> = tx.get_table::<Mandate>().iter_by_key(principal).filter(has_token).cloned().collect();
        for mandate in mandates {
            revocation::revoke_mandate(tx, &mandate.id, Some("its subject's tokens were reset"))?;
        }
        Ok(())
    })
}

/// Revokes what a leaked token of `principal` could have obtained: its task tokens, and all tokens of its agents.
fn revoke_derived_tokens(tx: &mut Tx, principal: &PrincipalId) -> Result<()> {
    revoke_task_tokens(tx, principal)?;
    for agent in tx.list_agents(principal) {
        revoke_all_tokens(tx, &agent.id)?;
        revoke_task_tokens(tx, &agent.id)?;
    }
    Ok(())
}

/// Returns the principal `id_or_name`, by default the caller, if the caller may manage its tokens. Only the team's
/// owner may manage tokens other than their own and their agents'.
fn authorize_token_access(view: &ReadContext, id_or_name: Option<&str>) -> Result<Arc<Principal>> {
    view.caller.check_allowed(view.caller.mandate.is_none(), "a caller without a mandate")?;
    let lookup_result = view.find_principal(id_or_name.unwrap_or(view.caller.get_id()));
    let is_own = lookup_result.as_ref().is_ok_and(|principal| view.is_self_or_own_agent(&principal.id));
    view.caller.check_allowed(is_own || view.caller.is_team_owner(), "the token's own user or the team's owner")?;
    lookup_result
}

/// Returns the seconds until the caller's token, or its parent if it has one, expires. `None` means no expiry.
fn get_remaining_ttl_seconds(view: &ReadContext) -> Option<u64> {
    let token = get_presented_token(view)?;
    let root_token = match &token.parent {
        Some(parent_id) => view.get_record::<Token>(parent_id)?,
        None => token,
    };
    Some(root_token.info.expires_at?.count_seconds_since(view.now))
}

pub(super) fn create_token(tx: &mut Tx, input: CreateToken) -> Result<NewToken> {
    let principal = authorize_token_access(tx, input.principal_id.as_deref())?;
    let is_own = tx.is_self_or_own_agent(&principal.id);
    // Replacing tokens that were never used locks nobody out, so it does not require `reset`.
    let tokens = Token::list_for_principal(tx, &principal.id);
    let has_used_token = tokens.iter().any(|token| token.get_current_info(tx).last_used_at.is_some());
    if !input.reset && !is_own && has_used_token {
        let message = format!("only {} can create additional tokens of their own", principal.display);
        return Err(Error::forbidden(ErrorCode::Forbidden, message)
            .with_hint("if they lost their token, set `reset`, which revokes the old ones"));
    }
    // A token that expires must not be able to create one that outlives it.
    let ttl_seconds = input.ttl_seconds.into_iter().chain(get_remaining_ttl_seconds(tx)).min();
    if input.reset {
        revoke_derived_tokens(tx, &principal.id)?;
    }
    if input.reset || !is_own {
        reset_tokens(tx, &principal.id)?;
    }
    create_api_token(tx, &principal.id, input.label, ttl_seconds)
}

pub(super) async fn list_tokens(call: RequestContext, input: ListTokens) -> Result<Tokens> {
    let view = call.read_snapshot()?;
    let principal = authorize_token_access(&view, input.principal_id.as_deref())?;
    let page = PageQuery { partition_key: Some(principal.id.to_string()), newest_first: true, ..PageQuery::default() };
    let newest_tokens = call.load_record_page::<Token>(page).await?.items;
    Ok(Tokens { tokens: newest_tokens.iter().rev().map(|token| token.get_current_info(&view)).collect() })
}

pub(super) async fn handle_revoke_request(call: RequestContext, input: RevokeToken) -> Result<Done> {
    let stored_token = call.require_record::<Token>(&input.id).await?;
    call.run_transaction(move |tx| {
        let owner_id = &stored_token.info.principal_id;
        let principal = authorize_token_access(tx, Some(input.principal_id.as_deref().unwrap_or(owner_id)))?;
        if principal.id != *owner_id {
            return Err(Error::not_found(ErrorCode::TokenNotFound, &input.id));
        }
        if let Some(live_token) = tx.get_record::<Token>(&input.id).cloned() {
            revoke_token(tx, &live_token)?;
        }
        Ok(DONE)
    })
    .await
}

impl Engine {
    /// Replaces all tokens of the principal `id_or_name`, by default the team's owner, with one new token.
    /// It requires no credentials, because whoever can open the engine already has its keys.
    pub async fn recover_access(&self, id_or_name: Option<String>) -> Result<NewPrincipal> {
        self.create_system_context("").run_transaction(move |tx| replace_all_tokens(tx, id_or_name.as_deref())).await
    }
}

fn replace_all_tokens(tx: &mut Tx, id_or_name: Option<&str>) -> Result<NewPrincipal> {
    let team_owner = tx.get_table::<Principal>().iter().find(|principal| principal.team_owner);
    let reference = id_or_name.or(team_owner.map(|owner| owner.id.as_str())).unwrap_or_default();
    let principal = Arc::unwrap_or_clone(tx.find_principal(reference)?);
    let project = iter_member_projects(&tx.state, &principal.id).next().cloned().unwrap_or_default();
    let new_token = tx.with_project(&project, |tx| {
        revoke_derived_tokens(tx, &principal.id)?;
        reset_tokens(tx, &principal.id)?;
        create_api_token(tx, &principal.id, Some("recovered".into()), None)
    })?;
    Ok(NewPrincipal { principal, token: new_token.token })
}
