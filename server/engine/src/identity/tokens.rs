//! Creation, lookup and revocation of tokens of every purpose. Only the hash of a secret is stored.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::canonical::compute_sha256_hex;
use teamplane_model::constants::TASK_TOKEN_PREFIX;
use teamplane_model::id::{MandateId, PrincipalId, ProjectName};
use teamplane_model::identity::{NewToken, TokenInfo};
use teamplane_model::mandate::Mandate;
use teamplane_model::{Error, ErrorCode, EventType, Result, Timestamp};
use teamplane_os::random::generate_random_bytes;

use crate::ids::{new_id, to_base64url};
use crate::record::{AuthContext, Token, TokenPurpose};
use crate::store::State;
use crate::{ReadContext, Tx};

const MAX_TOKENS_PER_PRINCIPAL: usize = 100;
/// How long after its mandate ends a task token can still query the outcome of its task.
const TASK_TOKEN_GRACE_SECONDS: u64 = 3600;

impl Token {
    /// Generates a random secret, and returns its record and the secret. The record is not stored.
    pub(crate) fn generate_with_secret(
        view: &ReadContext,
        purpose: TokenPurpose,
        principal: &PrincipalId,
        ttl_seconds: Option<u64>,
    ) -> Result<(Self, String)> {
        let prefix = if matches!(purpose, TokenPurpose::Api | TokenPurpose::Session) { "tp_" } else { "tkt_" };
        let secret = format!("{prefix}{}", to_base64url(generate_random_bytes::<32>()?));
        Ok((Self::new(view, purpose, principal, ttl_seconds, &secret), secret))
    }

    fn new(
        view: &ReadContext,
        purpose: TokenPurpose,
        principal: &PrincipalId,
        ttl_seconds: Option<u64>,
        secret: &str,
    ) -> Self {
        let info = TokenInfo {
            id: new_id(view.now),
            principal_id: principal.clone(),
            label: None,
            created_at: view.now,
            expires_at: ttl_seconds.map(|seconds| view.now.add_seconds(seconds)),
            last_used_at: None,
            revoked_at: None,
        };
        Self {
            info,
            purpose,
            hash: compute_sha256_hex(secret),
            parent: None,
            project: None,
            mandate: None,
            task: None,
            is_delegated: false,
        }
    }

    /// Returns the token for `secret` if it is valid at `now` and has one of `purposes`.
    pub(crate) fn find_by_secret(
        state: &State,
        now: Timestamp,
        secret: &str,
        purposes: &[TokenPurpose],
    ) -> Option<Arc<Self>> {
        let token = state.get_table::<Self>("").iter_by_key(&compute_sha256_hex(secret)).next();
        token.filter(|token| purposes.contains(&token.purpose) && token.is_valid(state, now)).cloned()
    }

    /// Returns the live tokens of `principal`, except task tokens, which are indexed by their mandate.
    pub(crate) fn list_for_principal(view: &ReadContext, principal: &PrincipalId) -> Vec<Arc<Self>> {
        view.get_table::<Self>().iter_by_key(principal).cloned().collect()
    }

    /// Returns the context of a request that presents this token in `project`.
    pub(crate) fn to_auth_context(&self, project: ProjectName) -> AuthContext {
        AuthContext {
            project,
            principal: self.info.principal_id.clone(),
            token: Some(self.info.id.clone()),
            mandate: self.mandate.clone(),
            task_token: self.purpose == TokenPurpose::Task,
            is_delegated: self.is_delegated,
            ..AuthContext::default()
        }
    }

    /// Returns `self.info`, with `last_used_at` updated from the activity that has not been stored yet.
    pub(crate) fn get_current_info(&self, view: &ReadContext) -> TokenInfo {
        let last_used_at = view.engine.activity.get_last_use(&self.info.id).max(self.info.last_used_at);
        TokenInfo { last_used_at, ..self.info.clone() }
    }
}

/// Revokes `token`. Only the revocation of an API token emits an event.
pub(crate) fn revoke_token(tx: &mut Tx, token: &Token) -> Result<()> {
    let info = TokenInfo { revoked_at: Some(tx.now), ..token.get_current_info(tx) };
    tx.update_record(token, |token| token.info = info);
    if token.purpose == TokenPurpose::Api {
        let data = json!({ "id": token.info.id, "principalId": token.info.principal_id, "at": tx.now });
        tx.emit_event(EventType::TokenRevoked, data)?;
    }
    Ok(())
}

pub(crate) fn create_api_token(
    tx: &mut Tx,
    principal: &PrincipalId,
    label: Option<String>,
    ttl_seconds: Option<u64>,
) -> Result<NewToken> {
    let tokens = Token::list_for_principal(tx, principal);
    let api_token_count = tokens.iter().filter(|token| token.purpose == TokenPurpose::Api).count();
    if api_token_count >= MAX_TOKENS_PER_PRINCIPAL {
        let message = format!("a principal may have at most {MAX_TOKENS_PER_PRINCIPAL} tokens");
        return Err(Error::conflict(ErrorCode::TooManyTokens, message).with_hint("revoke a token first"));
    }
    let (mut token, secret) = Token::generate_with_secret(tx, TokenPurpose::Api, principal, ttl_seconds)?;
    token.info.label = label;
    tx.emit_event(EventType::TokenCreated, &token.info)?;
    Ok(NewToken { info: tx.put_record(token).info.clone(), token: secret })
}

/// Returns the secret of the task token that carries `mandate` and no other rights, and stores its record if needed.
///
/// The secret is derived from the mandate's id, so a repeated call returns the same one. A caller who starts or
/// launches a task for another principal gets a delegated token, which cannot read that principal's private memory.
pub fn derive_task_token(tx: &mut Tx, mandate: &Mandate) -> String {
    let claims = &mandate.claims;
    let is_delegated = tx.caller.auth_context.is_delegated || !tx.is_self_or_own_agent(&claims.subject);
    // These strings are HMAC inputs: changing one invalidates every token that was derived with it.
    let hmac_purpose = if is_delegated { "lent task token" } else { "task token" };
    let secret =
        format!("{TASK_TOKEN_PREFIX}{}", tx.engine.load_keys().compute_mac(hmac_purpose, mandate.id.as_bytes()));
    let is_stored = tx.get_table::<Token>().iter_by_key(&mandate.id).any(|token| token.is_delegated == is_delegated);
    if !is_stored {
        let token = Token {
            project: Some(claims.project.clone()),
            task: Some(claims.task.clone()),
            mandate: Some(mandate.id.clone()),
            is_delegated,
            ..Token::new(tx, TokenPurpose::Task, &claims.subject, None, &secret)
        };
        tx.put_record(token);
    }
    secret
}

/// Sets the task tokens of an ended mandate to expire after the grace period. Their rights ended with the mandate.
pub(crate) fn schedule_task_token_expiry(tx: &mut Tx, mandate_id: &MandateId) {
    let expires_at = tx.now.add_seconds(TASK_TOKEN_GRACE_SECONDS);
    let tokens: Vec<_> = tx.get_table::<Token>().iter_by_key(mandate_id).cloned().collect();
    for token in tokens {
        tx.update_record(&*token, |token| token.info.expires_at = Some(expires_at));
    }
}

pub(super) fn expire_tokens(tx: &mut Tx) {
    for token in tx.get_table::<Token>().list_due_records(tx.now) {
        tx.update_record(&*token, |token| token.info.revoked_at = token.info.expires_at);
    }
}

/// Stores `last_used_at` for each API token that has been used since the previous call.
pub(crate) fn store_token_activity(tx: &mut Tx) -> Result<()> {
    let api_tokens: Vec<_> =
        tx.get_table::<Token>().iter().filter(|token| token.purpose == TokenPurpose::Api).cloned().collect();
    for token in api_tokens {
        let current_info = token.get_current_info(tx);
        if current_info != token.info {
            tx.update_record(&*token, |token| token.info = current_info);
        }
    }
    Ok(())
}
