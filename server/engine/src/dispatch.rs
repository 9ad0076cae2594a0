//! The request pipeline: authenticate, rate-limit, check access, run the handler, and log a denial.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use serde_json::{Value, json};
use teamplane_model::audit::ListEvents;
use teamplane_model::error_details::DenialDetails;
use teamplane_model::id::ApprovalId;
use teamplane_model::operation::{Access, BoxFuture, Credentials};
use teamplane_model::{Api, Error, ErrorCode, ErrorKind, EventType, Operation, Result, Spec, limits};

use crate::audit::{EventStream, StreamRequest};
use crate::identity::authenticate_credentials;
use crate::record::AuthContext;
use crate::registry::{OperationHandler, find_operation};
use crate::{Engine, RequestContext, guard, mandate, team};

/// An API client that calls the engine directly, without HTTP.
struct InProcessClient {
    engine: Engine,
    credentials: Credentials,
}

impl Api for InProcessClient {
    fn call(&self, spec: &'static Spec, input: Value) -> BoxFuture<'_, Result<String>> {
        Box::pin(
            async move { self.engine.call_operation(find_operation(spec.name)?, &self.credentials, Ok(input)).await },
        )
    }
}

impl Engine {
    /// Returns an in-process client that authenticates with `credentials`.
    pub fn create_client(&self, credentials: Credentials) -> Arc<dyn Api> {
        Arc::new(InProcessClient { engine: self.clone(), credentials })
    }

    /// Authenticates with the request's ticket if it has one, else with `credentials`, and opens an event stream.
    pub async fn open_event_stream(
        &self,
        credentials: &Credentials,
        mut request: StreamRequest,
    ) -> Result<EventStream> {
        let call = match request.ticket.take() {
            Some(ticket) => {
                let system = self.create_system_context("");
                self.create_context(system.run_transaction(move |tx| team::redeem_ticket(tx, &ticket)).await?)
            }
            None => self.admit_request(ListEvents::SPEC, credentials, None).await?,
        };
        self.open_admitted_stream(call, request)
    }

    /// Runs the operation `entry` and returns its output as JSON text. If `input` is an error, that error is reported
    /// only to a caller who has access to the operation.
    pub async fn call_operation(
        &self,
        entry: &OperationHandler,
        credentials: &Credentials,
        input: Result<Value>,
    ) -> Result<String> {
        let started_at = Instant::now();
        let result = self.execute_request(entry, credentials, input).await;
        let result = result.map_err(|error| redact_internal_error(entry.spec, error));
        let status = match &result {
            Ok(_) => entry.spec.status,
            Err(error) => error.kind.to_http_status(),
        };
        self.metrics.record_request(entry.spec.name, status, started_at.elapsed());
        result
    }

    /// The future is boxed, so that the pipeline is compiled only in this crate.
    fn execute_request<'a>(
        &'a self,
        entry: &'a OperationHandler,
        credentials: &'a Credentials,
        input: Result<Value>,
    ) -> BoxFuture<'a, Result<String>> {
        Box::pin(async move {
            let input_approvals = input.as_ref().ok().and_then(find_input_approvals);
            let call = self.admit_request(entry.spec, credentials, input_approvals).await?;
            let input = input?;
            limits::check_input_limits(&input, entry.spec)?;
            let result = (entry.handler)(call.clone(), input)?.await;
            if let Err(error) = &result {
                log_if_denial(&call, entry.spec, error).await?;
            }
            result
        })
    }

    /// Fails unless `credentials` contain a valid token. It does not count against the caller's rate limit.
    pub async fn require_token(&self, credentials: &Credentials) -> Result<()> {
        self.refresh_snapshot().await?;
        authenticate_credentials(&self.load_state(), self.clock.get_time(), credentials, Access::SignedIn).map(drop)
    }

    /// Resolves `credentials` to a principal, a project and a mandate, and checks access to the operation `spec`.
    /// `input_approvals` is a comma-separated list of approval ids, in addition to those in `credentials`.
    pub(crate) async fn admit_request(
        &self,
        spec: &Spec,
        credentials: &Credentials,
        input_approvals: Option<&str>,
    ) -> Result<RequestContext> {
        if spec.access == Access::Public {
            return Ok(self.create_system_context(""));
        }
        self.refresh_snapshot().await?;
        let state = self.load_state();
        let now = self.clock.get_time();
        let mut presented = authenticate_credentials(&state, now, credentials, spec.access)?;
        self.limiter.charge_request(&presented.principal)?;
        let approval_lists = credentials.approval.as_deref().into_iter().chain(input_approvals);
        presented.approvals = approval_lists.flat_map(parse_approval_ids).collect();
        // An invalid mandate is reported below, where the denial can be logged with the caller as its actor.
        let mandate_result =
            mandate::attach_mandate(self, &state, &mut presented, credentials.mandate.as_deref(), spec);
        presented.worker.clone_from(&credentials.worker);
        let call = self.apply_worker_mandate(presented, spec);
        if let Err(error) = mandate_result.and_then(|()| call.read_snapshot()?.caller.check_access(spec)) {
            log_if_denial(&call, spec, &error).await?;
            return Err(error);
        }
        if let Some(token_id) = &call.auth_context.token {
            self.activity.record_use(token_id, now);
        }
        if let Some(mandate_id) = &call.auth_context.mandate {
            self.activity.record_use(mandate_id, now);
        }
        Ok(call)
    }

    /// Returns the request context for `presented`, under the mandate of its worker's claim if one applies to `spec`.
    fn apply_worker_mandate(&self, presented: AuthContext, spec: &Spec) -> RequestContext {
        let call = self.create_context(presented);
        if call.auth_context.worker.is_some()
            && let Ok(view) = call.read_snapshot()
            && let Some(presented_with_mandate) = guard::find_worker_auth_context(&view, spec)
        {
            return self.create_context(presented_with_mandate);
        }
        call
    }

    /// Returns the engine's metrics in Prometheus's text format.
    pub fn encode_metrics(&self) -> Result<String, fmt::Error> {
        let head = &self.load_state().head;
        self.metrics.encode_text(head.seq, head.revision, self.count_open_streams())
    }
}

/// The field through which the input of any operation can present approvals.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ApprovalField<'a> {
    #[serde(borrow)]
    approval_id: Option<&'a str>,
}

fn find_input_approvals(input: &Value) -> Option<&str> {
    ApprovalField::deserialize(input.as_object()?).ok()?.approval_id
}

fn parse_approval_ids(list: &str) -> impl Iterator<Item = ApprovalId> {
    list.split(',').map(|id| id.trim().into())
}

/// Logs `error` as a `decision.denied` event if its kind is `Forbidden` or `ApprovalRequired`.
async fn log_if_denial(call: &RequestContext, spec: &Spec, error: &Error) -> Result<()> {
    if !matches!(error.kind, ErrorKind::Forbidden | ErrorKind::ApprovalRequired) {
        return Ok(());
    }
    let details: DenialDetails = error.parse_details().unwrap_or_default();
    let data = json!({
        "action": details.action.as_deref().unwrap_or(spec.name),
        "resource": details.resource,
        "ruleId": details.rule_id,
        "taskId": details.task_id,
        "code": error.code,
        "reason": error.message,
        "mandateId": call.auth_context.mandate,
    });
    call.log_denial(EventType::DecisionDenied, data).await
}

/// Logs an internal or I/O error and replaces it with a generic one, so that its cause does not reach the client.
fn redact_internal_error(spec: &Spec, error: Error) -> Error {
    if !error.has_code(ErrorCode::InternalError) && !error.has_code(ErrorCode::IoError) {
        return error;
    }
    tracing::error!(operation = spec.name, %error, "an operation failed");
    Error::internal("internal server error").with_hint("the server's log has the cause")
}
