//! The context of a read: one caller, one snapshot and one timestamp.

use std::sync::{Arc, Mutex};

use teamplane_model::approval::Approval;
use teamplane_model::id::ProjectName;
use teamplane_model::project::Project;
use teamplane_model::{Error, ErrorCode, Result, Timestamp};

use super::{Caller, Engine};
use crate::record::AuthContext;
use crate::store::{State, Stored, Table};

/// A snapshot with the caller resolved against it. A transaction dereferences to one.
pub struct ReadContext {
    pub engine: Engine,
    pub state: Arc<State>,
    pub now: Timestamp,
    pub caller: Caller,
    /// In a transaction, the approvals that it has used so far, which it consumes as it commits. Otherwise `None`.
    pub(crate) pending_approval_uses: Option<Mutex<Vec<Arc<Approval>>>>,
}

impl ReadContext {
    pub(crate) fn new(engine: Engine, state: Arc<State>, presented: Arc<AuthContext>) -> Result<Self> {
        let now = engine.clock.get_time().max(state.head.at);
        let caller = Caller::from_auth_context(&state, now, presented)?;
        Ok(Self { engine, state, now, caller, pending_approval_uses: None })
    }

    /// Returns the same snapshot with `presented` as the caller.
    pub fn to_context_for(&self, presented: AuthContext) -> Result<Self> {
        Self::new(self.engine.clone(), self.state.clone(), Arc::new(presented))
    }

    /// Returns the name of the request's project, which is empty if the request belongs to no project.
    pub fn get_project_name(&self) -> &ProjectName {
        &self.caller.auth_context.project
    }

    /// Returns the request's project, or fails with `project_not_found`.
    pub fn require_project(&self) -> Result<&Arc<Project>> {
        let name = self.get_project_name();
        self.get_record(name).ok_or_else(|| Error::not_found(ErrorCode::ProjectNotFound, name))
    }

    /// Returns the live records of type `T`: the request's project's or the team's, according to `T::SCOPE`.
    pub fn get_table<T: Stored>(&self) -> &Table<T> {
        self.state.get_table(self.get_project_name())
    }

    /// Returns the live record `id`.
    pub fn get_record<T: Stored>(&self, id: &str) -> Option<&Arc<T>> {
        self.get_table().get(id)
    }
}
