//! Cookie sessions. Each session holds its own token, so the engine authorizes the console like any other caller.

use std::fmt;

use async_trait::async_trait;
use serde_json::Value;
use serde_json::value::RawValue;
use teamplane_app::{Backend, OperationResult, Request};
use teamplane_engine::{Engine, registry};
use teamplane_model::id::ProjectName;
use teamplane_model::operation::{BoxFuture, Credentials};
use teamplane_model::{Error, ErrorCode, ErrorKind, Result, Spec, Timestamp, limits};
use tower_sessions::cookie::SameSite;
use tower_sessions::cookie::time::Duration;
use tower_sessions::session::{Id, Record};
use tower_sessions::{Expiry, Session, SessionManagerLayer, SessionStore, session_store};

/// The key of the token in a session's data.
pub const TOKEN_KEY: &str = "token";
const INACTIVITY_TIMEOUT: Duration = Duration::days(30);

pub fn build_session_layer(engine: &Engine) -> SessionManagerLayer<EngineSessionStore> {
    // Browsers share cookies among the ports of a host, so each team's cookie has a different name.
    let team_digest: String = engine.load_keys().compute_mac("console cookie", b"").chars().take(8).collect();
    SessionManagerLayer::new(EngineSessionStore(engine.clone()))
        .with_name(format!("teamplane-{team_digest}"))
        .with_same_site(SameSite::Lax)
        .with_secure(engine.public_url.get().is_some_and(|url| url.starts_with("https:")))
        .with_expiry(Expiry::OnInactivity(INACTIVITY_TIMEOUT))
}

/// Stores sessions in the engine's database.
#[derive(Clone)]
pub struct EngineSessionStore(Engine);

impl fmt::Debug for EngineSessionStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("EngineSessionStore")
    }
}

fn to_session_error(cause: impl ToString) -> session_store::Error {
    session_store::Error::Backend(cause.to_string())
}

#[async_trait]
impl SessionStore for EngineSessionStore {
    /// A session id is 128 random bits, so no collision check is needed.
    async fn create(&self, record: &mut Record) -> session_store::Result<()> {
        self.save(record).await
    }

    async fn save(&self, record: &Record) -> session_store::Result<()> {
        let expires_at = Timestamp::default().add_seconds(record.expiry_date.unix_timestamp().unsigned_abs());
        let json = serde_json::to_string(record).map_err(to_session_error)?;
        self.0.save_session(&record.id.to_string(), &json, expires_at).await.map_err(to_session_error)
    }

    async fn load(&self, id: &Id) -> session_store::Result<Option<Record>> {
        let json = self.0.load_session(&id.to_string()).await.map_err(to_session_error)?;
        json.map(|json| serde_json::from_str(&json)).transpose().map_err(to_session_error)
    }

    async fn delete(&self, id: &Id) -> session_store::Result<()> {
        self.0.delete_session(&id.to_string()).await.map_err(to_session_error)
    }
}

/// The signed-in user of a session.
pub struct SessionUser {
    engine: Engine,
    token: String,
}

impl SessionUser {
    /// Returns `None` if `session` has no token or cannot be loaded.
    pub async fn from_session(engine: &Engine, session: &Session) -> Option<Self> {
        let token = session.get(TOKEN_KEY).await.ok().flatten()?;
        Some(Self { engine: engine.clone(), token })
    }
}

impl Backend for SessionUser {
    fn execute_request<'a>(
        &'a self,
        project: Option<ProjectName>,
        request: &'a Request,
    ) -> BoxFuture<'a, OperationResult> {
        Box::pin(async move {
            let operation = registry::find_operation(&request.operation)?;
            let input = parse_input(&request.input, operation.spec);
            let credentials = Credentials { project, ..Credentials::from_token(&self.token) };
            match self.engine.call_operation(operation, &credentials, input).await {
                Ok(output) => Ok(RawValue::from_string(output)?.into()),
                Err(error) if is_session_invalid(&error) => Err(error.with_code(ErrorCode::SignedOut)),
                Err(error) => Err(error),
            }
        })
    }
}

fn parse_input(json: &str, spec: &Spec) -> Result<Value> {
    if json.len() > spec.max_body_bytes {
        return Err(limits::build_body_too_large_error(spec));
    }
    serde_json::from_str(json).map_err(|cause| Error::invalid(ErrorCode::InvalidJson, cause.to_string()))
}

fn is_session_invalid(error: &Error) -> bool {
    error.kind == ErrorKind::Unauthenticated || error.has_code(ErrorCode::PrincipalDisabled)
}
