//! A mandate as a signed token: `header.claims.signature`, each part in base64url.

use std::sync::Arc;

use quick_cache::sync::Cache;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use teamplane_model::id::KeyId;
use teamplane_model::mandate::{Claims, Mandate};
use teamplane_model::{Error, ErrorCode, Result, Spec, Timestamp, canonical};

use crate::ids::{from_base64url, to_base64url};
use crate::kernel::{
    build_mandate_error, build_mandate_expired_error, build_mandate_revoked_error, build_subject_mismatch_error,
};
use crate::keys::PublicKeys;
use crate::record::{AuthContext, Token};
use crate::store::State;
use crate::{Engine, ReadContext};

const ALGORITHM: &str = "Ed25519";
/// How far the verifier's clock may be behind the signer's.
const CLOCK_SKEW_SECONDS: u64 = 60;
const VERIFICATION_CACHE_CAPACITY: usize = 10_000;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    alg: String,
    kid: KeyId,
    v: u8,
}

/// Returns the token for `claims`. Ed25519 is deterministic, so a token can be recreated from the stored claims.
pub fn sign_claims(view: &ReadContext, claims: &Claims) -> Result<String> {
    let keys = view.engine.load_current_keys(&view.state)?;
    let header = Header { alg: ALGORITHM.into(), kid: keys.kid.clone(), v: 1 };
    let signing_input = format!("{}.{}", encode_part(&header)?, encode_part(claims)?);
    Ok(format!("{signing_input}.{}", keys.sign_message(signing_input.as_bytes())))
}

fn encode_part(part: &impl Serialize) -> Result<String> {
    Ok(to_base64url(canonical::to_json(part)?))
}

fn decode_part<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&from_base64url(part)?).ok()
}

/// Returns the claims of `token` if it is well formed, has version 1 and is signed by one of `keys`.
fn decode_signed_claims(token: &str, keys: &PublicKeys) -> Option<Claims> {
    let (signing_input, signature) = token.trim().rsplit_once('.')?;
    let (header, claims) = signing_input.split_once('.')?;
    let header: Header = decode_part(header)?;
    if header.v != 1 || header.alg != ALGORITHM {
        return None;
    }
    if !keys.iter().any(|key| key.kid == header.kid && key.is_valid_signature(signing_input.as_bytes(), signature)) {
        return None;
    }
    decode_part::<Claims>(claims).filter(|claims| claims.v == 1)
}

/// Claims whose signature has been verified. Expiry and revocation have not been checked.
pub struct VerifiedMandate {
    claims: Claims,
}

impl VerifiedMandate {
    pub fn verify_token(token: &str, keys: &PublicKeys) -> Result<Self> {
        let Some(claims) = decode_signed_claims(token, keys) else {
            let message = "the mandate is malformed or is not signed by the team's key";
            return Err(Error::forbidden(ErrorCode::InvalidMandateSignature, message)
                .with_hint("pass the complete token that was returned when the mandate was issued"));
        };
        Ok(Self { claims })
    }

    /// Returns the claims if `now` is within their signed validity period.
    pub fn check_validity_period(&self, now: Timestamp) -> Result<&Claims> {
        if now.add_seconds(CLOCK_SKEW_SECONDS) < self.claims.iat {
            return Err(build_mandate_error(
                ErrorCode::MandateNotYetValid,
                "the mandate's issue time is in the future",
            ));
        }
        if self.claims.exp <= now { Err(build_mandate_expired_error()) } else { Ok(&self.claims) }
    }
}

/// The verified mandates by token. Verifying a signature costs far more than a decision, so it is done once per token.
struct VerificationCache(Cache<String, Arc<VerifiedMandate>>);

impl Default for VerificationCache {
    fn default() -> Self {
        Self(Cache::new(VERIFICATION_CACHE_CAPACITY))
    }
}

fn verify_cached_token(engine: &Engine, state: &State, token: &str) -> Result<Arc<VerifiedMandate>> {
    engine.extensions.get_or_default::<VerificationCache>().0.get_or_insert_with(token, || {
        let keys = engine.load_current_keys(state)?;
        VerifiedMandate::verify_token(token, &keys.public).map(Arc::new)
    })
}

/// Verifies the request's mandate `token`, if any, and adds the mandate to `auth_context`.
///
/// If the mandate has ended and `spec` accepts ended mandates, `auth_context` gets `ended_task` in its place.
pub(crate) fn attach_mandate(
    engine: &Engine,
    state: &State,
    auth_context: &mut AuthContext,
    token: Option<&str>,
    spec: &Spec,
) -> Result<()> {
    let now = engine.clock.get_time();
    let verified_mandate = match token {
        Some(token) if !token.is_empty() => Some(verify_cached_token(engine, state, token)?),
        _ => None,
    };
    if let Some(mandate) = &verified_mandate {
        apply_claims(auth_context, &mandate.claims)?;
    }
    let Some(mandate_id) = &auth_context.mandate else { return Ok(()) };
    // The stored expiry is authoritative, because activity renews a claim's mandate beyond the signed expiry.
    if state.get_table::<Mandate>(&auth_context.project).get(mandate_id).is_some_and(|mandate| now < mandate.claims.exp)
    {
        return Ok(());
    }
    if spec.ended_mandates {
        auth_context.ended_task = match verified_mandate {
            Some(mandate) => Some(mandate.claims.task.clone()),
            None => auth_context.token.as_ref().and_then(|id| state.get_table::<Token>("").get(id)?.task.clone()),
        };
        auth_context.mandate = None;
        return Ok(());
    }
    if let Some(mandate) = verified_mandate
        && !auth_context.task_token
    {
        mandate.check_validity_period(now)?;
        return Err(build_mandate_revoked_error());
    }
    // `Caller::from_auth_context` rejects a task token whose mandate has ended.
    Ok(())
}

/// Sets the mandate of `auth_context`, and its project if it has none. Fails if either contradicts `claims`.
fn apply_claims(auth_context: &mut AuthContext, claims: &Claims) -> Result<()> {
    if claims.subject != auth_context.principal {
        return Err(build_subject_mismatch_error());
    }
    if auth_context.project.is_empty() {
        auth_context.project = claims.project.clone();
    }
    if claims.project != auth_context.project {
        return Err(build_mandate_error(ErrorCode::MandateUnknown, "the mandate is for another project"));
    }
    if auth_context.mandate.as_ref().is_some_and(|id| *id != claims.id) {
        let message = "a task token carries its own mandate, and cannot be combined with another";
        return Err(Error::forbidden(ErrorCode::MandateTaskMismatch, message)
            .with_hint("send the task token without a separate mandate"));
    }
    auth_context.mandate = Some(claims.id.clone());
    Ok(())
}
