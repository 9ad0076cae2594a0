//! A transaction on the writer. It reads its own changes, and they commit atomically.
//!
//! The methods that take a closure are compiled once for each call site, so their logic is in non-generic helpers.

use std::any::Any;
use std::mem;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use teamplane_model::audit::Event;
use teamplane_model::id::{GeneratedId, ProjectName, TaskId};
use teamplane_model::{Error, EventType, Result};

use super::{Caller, ReadContext, approvals};
use crate::ids;
use crate::record::{AuthContext, Counter};
use crate::store::{Batch, EventRow, PendingCommit, State, Stored};

/// The output of a closure, with its type erased.
pub(super) type AnyOutput = Box<dyn Any + Send>;
pub(super) type TxBody = Box<dyn FnOnce(&mut Tx) -> Result<AnyOutput> + Send>;

pub struct Tx {
    view: ReadContext,
    batch: Batch,
}

/// The state of a transaction at one point, with the changes that it had made until then.
struct Savepoint {
    state: Arc<State>,
    batch: Batch,
}

impl Deref for Tx {
    type Target = ReadContext;

    fn deref(&self) -> &ReadContext {
        &self.view
    }
}

impl Tx {
    /// Runs `body` as one transaction. Its changes are added to `pending` only if it succeeds.
    pub(super) fn execute_body(view: ReadContext, pending: &mut PendingCommit, body: TxBody) -> Result<AnyOutput> {
        pending.release_state();
        let mut tx = Self {
            view: ReadContext { pending_approval_uses: Some(Mutex::default()), ..view },
            batch: Batch::default(),
        };
        let unwind_result = catch_unwind(AssertUnwindSafe(|| {
            let output = body(&mut tx)?;
            tx.consume_used_approvals()?;
            Ok(output)
        }));
        let Ok(result) = unwind_result else {
            pending.rebuild_state();
            return Err(Error::internal("a transaction panicked"));
        };
        // A transaction that fails before its first change leaves the state intact, so no rebuild is needed.
        if result.is_ok() || tx.batch.is_empty() {
            pending.accept_changes(tx.view.state, tx.batch);
        } else {
            pending.rebuild_state();
        }
        result
    }

    /// Inserts `record`, or replaces the record with the same id.
    pub fn put_record<T: Stored>(&mut self, record: T) -> Arc<T> {
        let record = Arc::new(record);
        let project = &self.view.caller.auth_context.project;
        Arc::make_mut(&mut self.view.state).apply_record(project, &record);
        self.batch.put_record(project, record.clone());
        record
    }

    /// Stores a copy of `record` that `modify` has changed.
    pub fn update_record<T: Stored>(&mut self, record: &T, modify: impl FnOnce(&mut T)) -> Arc<T> {
        let mut copy = record.clone();
        modify(&mut copy);
        self.put_record(copy)
    }

    /// Appends an event with the caller as its actor. A `taskId` or `task` field in `data` becomes the event's task.
    pub fn emit_event(&mut self, event_type: EventType, data: impl Serialize) -> Result<()> {
        self.append_event(event_type, serde_json::to_value(data)?)
    }

    fn append_event(&mut self, event_type: EventType, data: Value) -> Result<()> {
        let head = &self.state.head;
        let project = self.get_project_name();
        let mut event = Event {
            seq: head.seq + 1,
            id: self.generate_id(),
            at: self.now,
            event_type,
            actor: self.caller.get_id().clone(),
            project: if project.is_empty() { None } else { Some(project.clone()) },
            task: find_event_task(&data),
            data,
            prev_hash: head.hash.clone(),
            hash: String::new(),
        };
        let mut row = EventRow::from_event(&event)?;
        row.hash = row.compute_hash()?;
        event.hash.clone_from(&row.hash);
        let event = Arc::new(event);
        Arc::make_mut(&mut self.view.state).append_event(&event);
        self.batch.append_event(event, row);
        Ok(())
    }

    pub fn generate_id<I: GeneratedId>(&self) -> I {
        ids::new_id(self.now)
    }

    /// Increments the project's counter `counter_id` and returns its new value. The first value is 1.
    pub fn increment_counter(&mut self, counter_id: &str) -> u64 {
        let value = self.get_record::<Counter>(counter_id).map_or(1, |counter| counter.value + 1);
        self.put_record(Counter { id: counter_id.into(), value }).value
    }

    /// Runs `body` with `presented` as the caller: another principal, or a mandate that the request did not present.
    pub fn with_auth_context<T>(
        &mut self,
        presented: AuthContext,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let caller = Caller::from_auth_context(&self.state, self.now, Arc::new(presented))?;
        self.with_caller(caller, body)
    }

    /// Runs `body` in `project`. Its events have the caller as their actor, but it has none of the caller's roles.
    pub fn with_project<T>(&mut self, project: &ProjectName, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.with_audit_actor(AuthContext::from_principal(project, self.caller.get_id()), body)
    }

    /// Runs `body` with `presented` as the actor of its events. `presented` is not validated, and grants no role.
    pub fn with_audit_actor<T>(
        &mut self,
        presented: AuthContext,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.with_caller(Caller::new_unprivileged(Arc::new(presented)), body)
    }

    fn with_caller<T>(&mut self, caller: Caller, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let original_caller = self.replace_caller(caller)?;
        let result = body(self);
        self.restore_caller(original_caller, result.is_ok())?;
        result
    }

    /// Consumes the approvals that the current caller has used, installs `caller`, and returns the previous caller.
    fn replace_caller(&mut self, caller: Caller) -> Result<Caller> {
        self.consume_used_approvals()?;
        Ok(mem::replace(&mut self.view.caller, caller))
    }

    /// Installs `original_caller` again. If `has_succeeded`, it first consumes the temporary caller's used approvals.
    fn restore_caller(&mut self, original_caller: Caller, has_succeeded: bool) -> Result<()> {
        let result = if has_succeeded { self.consume_used_approvals() } else { Ok(()) };
        self.view.caller = original_caller;
        result
    }

    /// Runs `body` as a nested transaction: if it fails, only its own changes are rolled back.
    pub fn with_savepoint<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.consume_used_approvals()?;
        let savepoint = self.create_savepoint();
        let result = body(self);
        self.finish_savepoint(savepoint, result.is_ok());
        result
    }

    /// Runs `body` for its result only: its changes are always rolled back.
    pub fn dry_run<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let savepoint = self.create_savepoint();
        let result = body(self);
        self.restore_savepoint(savepoint);
        result
    }

    /// Moves the changes so far into the savepoint, so that `self.batch` collects only later changes.
    fn create_savepoint(&mut self) -> Savepoint {
        Savepoint { state: self.view.state.clone(), batch: mem::take(&mut self.batch) }
    }

    /// Keeps the changes since `savepoint` if `has_succeeded`. Otherwise discards them and their approval uses.
    fn finish_savepoint(&mut self, savepoint: Savepoint, has_succeeded: bool) {
        if has_succeeded {
            let later_changes = mem::replace(&mut self.batch, savepoint.batch);
            self.batch.append_batch(later_changes);
        } else {
            self.restore_savepoint(savepoint);
            self.view.pending_approval_uses = Some(Mutex::default());
        }
    }

    fn restore_savepoint(&mut self, savepoint: Savepoint) {
        self.view.state = savepoint.state;
        self.batch = savepoint.batch;
    }

    fn consume_used_approvals(&mut self) -> Result<()> {
        let used_approvals = self.view.pending_approval_uses.replace(Mutex::default()).unwrap_or_default();
        for approval in used_approvals.into_inner().unwrap_or_else(PoisonError::into_inner) {
            approvals::mark_approval_consumed(self, &approval.id)?;
        }
        Ok(())
    }
}

/// The fields of an event's data that can name its task.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskFields {
    #[serde(default, deserialize_with = "deserialize_if_string")]
    task_id: Option<TaskId>,
    #[serde(default, deserialize_with = "deserialize_if_string")]
    task: Option<TaskId>,
}

/// Treats a field of another type as absent, so that it does not hide the other field.
fn deserialize_if_string<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<TaskId>, D::Error> {
    Ok(Option::deserialize(deserializer).unwrap_or_default())
}

fn find_event_task(data: &Value) -> Option<TaskId> {
    let fields = TaskFields::deserialize(data.as_object()?).ok()?;
    fields.task_id.or(fields.task)
}
