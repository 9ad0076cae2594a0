//! Runs the checks that a task needs in order to become done without a landing.

use std::time::Duration;

use teamplane_model::id::TaskId;
use teamplane_model::{Error, ErrorCode, Result};

use crate::plan::{ChecksRequiredDetails, PassedChecks};
use crate::{RequestContext, gate, plan};

const CLAIM_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// Calls `attempt` with `None`. If that fails with `checks_required`, runs the task's checks and calls `attempt` again
/// with their result. So a check runs only for a request that is authorized and otherwise valid, and off the writer.
pub(super) async fn run_with_required_checks<T, F: Future<Output = Result<T>>>(
    call: &RequestContext,
    attempt: impl Fn(Option<PassedChecks>) -> F,
) -> Result<T> {
    let error = match attempt(None).await {
        Err(error) if error.has_code(ErrorCode::ChecksRequired) => error,
        result => return result,
    };
    let ChecksRequiredDetails { task_id } = error.parse_details().ok_or(error)?;
    let is_person = call.read_snapshot()?.caller.is_person();
    let check_result = tokio::select! {
        result = gate::run_checks_on_base(call, &task_id) => result,
        never = keep_claim_alive(call, &task_id) => never,
    };
    let passed_checks = check_result.map_err(|error| if is_person { add_person_hint(error) } else { error })?;
    attempt(Some(passed_checks)).await
}

/// Renews the claim of `task_id`, whose worker is idle while the checks run. Never returns.
async fn keep_claim_alive<T>(call: &RequestContext, task_id: &TaskId) -> T {
    let system = call.engine.create_system_context(&call.auth_context.project);
    loop {
        let task_id = task_id.clone();
        // An error is ignored: if the claim ends, the status change reports it.
        system.run_transaction(move |tx| Ok(plan::renew_claim(tx, &task_id))).await.ok();
        tokio::time::sleep(CLAIM_RENEWAL_INTERVAL).await;
    }
}

fn add_person_hint(error: Error) -> Error {
    const ALTERNATIVES: &str = "you can also change the task's checks, or cancel the task";
    let hint = error.hint.as_ref().map_or(ALTERNATIVES.into(), |hint| format!("{hint}; {ALTERNATIVES}"));
    error.with_hint(hint)
}
