//! Runs each tool: converts its arguments to an operation's input, and the output to a result that contains no token.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use teamplane_client::agent_text::slice_page;
use teamplane_model::approval::RequestApproval;
use teamplane_model::audit::ListEvents;
use teamplane_model::gate::Started;
use teamplane_model::id::LeaseId;
use teamplane_model::identity::WhoAmI;
use teamplane_model::lease::{AcquireLease, ReleaseLease, RenewLease};
use teamplane_model::memory::{GetContext, LinkPlan, PutNote, SearchNotes, UpdateBrain};
use teamplane_model::plan::{CheckTask, EditPlan, MapPlan, NodeView, OWN_TASK, ShowNode};
use teamplane_model::policy::{Authorize, Explain};
use teamplane_model::{Api, Error, ErrorCode, Operation, Result};
use teamplane_runner::agent::{self, reporting};

use super::arguments::Arguments;
use super::hints::build_submission_hint;
use super::tool_name::ToolName;
use super::tool_result::{PAGE_BYTES, truncate_to_fit};
use crate::compat::plan_board;

const DEFAULT_EVENT_LIMIT: u32 = 50;
const TASK_TEXT_PAGE_BYTES: usize = PAGE_BYTES * 3 / 4;

/// The arguments that name a task. `id`, the operations' name for it, is accepted too.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskArguments {
    task_id: Option<String>,
    id: Option<String>,
}

impl TaskArguments {
    fn into_reference(self) -> Option<String> {
        self.task_id.or(self.id)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaseArguments {
    lease_id: LeaseId,
}

#[derive(Deserialize)]
struct EditArguments {
    ops: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct NoteArguments {
    #[serde(default)]
    files: Vec<String>,
}

#[derive(Deserialize)]
struct PageArguments {
    #[serde(default)]
    offset: usize,
}

/// The client and the identity with which one tool call runs.
pub struct Session {
    pub api: Arc<dyn Api>,
    pub worker: Option<String>,
    /// The root of the agent's checkout. It is `None` over HTTP.
    pub checkout: Option<PathBuf>,
}

impl Session {
    pub async fn call_tool(&self, tool: ToolName, mut arguments: Arguments) -> Result<Value> {
        if let Some(worker) = self.get_worker_name() {
            arguments = arguments.with_field("worker", worker);
        }
        match tool {
            ToolName::PlanNext => self.claim_task(arguments).await,
            ToolName::PlanMap => self.forward_call::<MapPlan>(limit_to_one_page(arguments)).await,
            ToolName::PlanEdit => self.edit_plan(arguments).await,
            ToolName::TaskUpdate => self.update_task(arguments).await,
            ToolName::PlanLink => self.forward_call::<LinkPlan>(arguments).await,
            ToolName::Submit => self.submit_task(arguments).await,
            ToolName::Context => self.forward_call::<GetContext>(limit_to_one_page(arguments)).await,
            ToolName::TaskShow => self.show_task(arguments).await,
            ToolName::TaskStart => self.start_task(arguments).await,
            ToolName::WhoAmI => self.forward_call::<WhoAmI>(arguments).await,
            ToolName::LeaseAcquire => self.forward_call::<AcquireLease>(arguments).await,
            ToolName::LeaseRenew => self.forward_call::<RenewLease>(add_lease_id(arguments)?).await,
            ToolName::LeaseRelease => self.forward_call::<ReleaseLease>(add_lease_id(arguments)?).await,
            ToolName::MemoryPut => self.forward_call::<PutNote>(add_provenance(arguments)?).await,
            ToolName::MemorySearch => self.search_notes(arguments).await,
            ToolName::BrainState => self.forward_call::<UpdateBrain>(arguments).await,
            ToolName::PolicyExplain => self.forward_call::<Explain>(arguments).await,
            ToolName::ApprovalRequest => self.forward_call::<RequestApproval>(arguments).await,
            ToolName::Authorize => self.forward_call::<Authorize>(arguments).await,
            ToolName::EventsPoll => self.poll_events(arguments).await,
        }
    }

    /// Returns `worker`, unless it is the placeholder for a caller that has no worker name.
    fn get_worker_name(&self) -> Option<&str> {
        self.worker.as_deref().filter(|worker| *worker != OWN_TASK)
    }

    /// Calls the operation `O` with `arguments` as its input. The engine validates them, and names an invalid one.
    async fn forward_call<O: Operation>(&self, arguments: Arguments) -> Result<Value> {
        let output = self.api.call(O::SPEC, arguments.into_json()).await?;
        Ok(serde_json::from_str(&output)?)
    }

    /// Sets `id` to the task that `arguments` name, or else to the task that the worker has claimed.
    async fn add_task_id(&self, arguments: Arguments) -> Result<Arguments> {
        if let Some(reference) = arguments.parse::<TaskArguments>()?.into_reference() {
            return Ok(arguments.with_field("id", reference));
        }
        let request = CheckTask { id: OWN_TASK.into(), worker: self.get_worker_name().map(Into::into), changed: None };
        let own_task = self.api.run(request).await?;
        Ok(arguments.with_field("id", own_task.id.as_str()))
    }

    async fn claim_task(&self, arguments: Arguments) -> Result<Value> {
        let issued = reporting::claim_next_task(&*self.api, self.checkout.as_deref(), arguments.parse()?).await?;
        Ok(plan_board::format_issued_task(issued, ToolName::Submit))
    }

    async fn edit_plan(&self, arguments: Arguments) -> Result<Value> {
        let EditArguments { ops } =
            arguments.parse().map_err(|_| Error::invalid(ErrorCode::BadOps, "`ops` must be a list of edits"))?;
        let outcome = serde_json::from_value(self.forward_call::<EditPlan>(arguments).await?)?;
        Ok(plan_board::format_edit_outcome(outcome, ops.len()))
    }

    async fn update_task(&self, arguments: Arguments) -> Result<Value> {
        let reference = arguments.parse::<TaskArguments>()?.into_reference();
        let input = arguments.with_field("id", reference.as_deref().unwrap_or(OWN_TASK)).parse()?;
        let update = reporting::update_task(&*self.api, self.checkout.as_deref(), input).await?;
        Ok(plan_board::format_task_update(update))
    }

    /// The result omits the task's context, which contains its token.
    async fn start_task(&self, arguments: Arguments) -> Result<Value> {
        let input = self.add_task_id(arguments).await?.parse()?;
        let Started { task, setup, .. } = agent::start_task(&*self.api, self.checkout.as_deref(), input).await?;
        let mut result = json!(task);
        result["setup"] = json!(setup);
        Ok(result)
    }

    async fn submit_task(&self, arguments: Arguments) -> Result<Value> {
        let input = self.add_task_id(arguments).await?.parse()?;
        let mut submission = agent::submit_task(&*self.api, self.checkout.as_deref(), input).await?;
        if let Some(hint) = build_submission_hint(&submission) {
            submission.next = Some(submission.next.map_or(hint.clone(), |next| format!("{next}\n{hint}")));
        }
        Ok(json!(submission))
    }

    async fn show_task(&self, arguments: Arguments) -> Result<Value> {
        let PageArguments { offset } = arguments.parse()?;
        let input: ShowNode = self.add_task_id(arguments).await?.parse()?;
        let view = self.api.run(input).await?;
        let full_text = format_task_text(&view);
        let (text, next_offset) = slice_page(&full_text, offset, TASK_TEXT_PAGE_BYTES);
        let node = view.node;
        Ok(json!({ "id": node.id, "status": node.status, "deps": node.deps, "text": text, "nextOffset": next_offset }))
    }

    async fn search_notes(&self, arguments: Arguments) -> Result<Value> {
        let input: SearchNotes = arguments.parse()?;
        let offset = input.offset.unwrap_or(0) as usize;
        let mut output = self.api.run(input).await?;
        truncate_to_fit(&mut output.results);
        let next_offset = offset + output.results.len();
        let mut result = json!(output);
        result["nextOffset"] = if next_offset < output.total { next_offset.into() } else { Value::Null };
        Ok(result)
    }

    async fn poll_events(&self, arguments: Arguments) -> Result<Value> {
        let mut input: ListEvents = arguments.parse()?;
        input.limit.get_or_insert(DEFAULT_EVENT_LIMIT);
        let since = input.since.unwrap_or(0);
        let mut output = self.api.run(input).await?;
        let event_count = output.events.len();
        truncate_to_fit(&mut output.events);
        output.more |= output.events.len() < event_count;
        let mut result = json!(output);
        result["nextSince"] = output.events.last().map_or(since, |event| event.seq).into();
        Ok(result)
    }
}

fn limit_to_one_page(arguments: Arguments) -> Arguments {
    arguments.with_field("maxBytes", PAGE_BYTES)
}

/// Copies the required argument `leaseId` to `id`, the operations' name for it.
fn add_lease_id(arguments: Arguments) -> Result<Arguments> {
    let LeaseArguments { lease_id } = arguments.parse()?;
    Ok(arguments.with_field("id", lease_id.as_str()))
}

fn add_provenance(arguments: Arguments) -> Result<Arguments> {
    let NoteArguments { files } = arguments.parse()?;
    Ok(arguments.with_field("provenance", json!({ "source": "mcp", "files": files })))
}

fn format_task_text(view: &NodeView) -> String {
    let node = &view.node;
    let mut text = format!("{}\nScope: {}\n", node.title, view.effective_scope);
    for (label, items) in [("Acceptance", &node.acceptance), ("Check", &node.verify), ("Evidence", &node.evidence)] {
        text.extend(items.iter().map(|item| format!("{label}: {item}\n")));
    }
    text + node.note.as_deref().unwrap_or_default()
}
