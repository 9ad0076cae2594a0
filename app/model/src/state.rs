//! The project overview.

use macro_rules_attribute::apply;

use crate::Spec;
use crate::approval::Approval;
use crate::gate::Launch;
use crate::id::ProjectName;
use crate::lease::Lease;
use crate::plan::Task;

/// Sums up the project, as far as the caller may see it, and names the next step.
#[apply(wire)]
pub struct ShowState {}

operation!(ShowState => ProjectState, Spec::new_get("state", "/v1/state"));

#[apply(wire)]
pub struct ProjectState {
    /// The team's name.
    pub name: String,
    pub project: ProjectName,
    pub policy_version: u64,
    /// How many members the project has.
    pub principals: usize,
    /// The newest 1,000. Whoever is no owner or maintainer sees only those that they hold.
    pub tasks: Vec<Task>,
    /// The last 20, for owners and maintainers.
    pub launches: Vec<Launch>,
    /// The active leases.
    pub leases: Vec<Lease>,
    /// The pending approvals.
    pub approvals: Vec<Approval>,
    /// The newest `seq` in the log.
    pub events: u64,
    pub demo: bool,
    pub next: NextStep,
}

#[apply(wire)]
pub struct NextStep {
    /// `approve`, `add-teammate`, `create-task`, `start-task`, `submit` or `audit`.
    pub key: NextStepKey,
    pub title: String,
    pub hint: String,
    pub command: String,
}

#[apply(string_enum)]
pub enum NextStepKey {
    Approve,
    AddTeammate,
    CreateTask,
    StartTask,
    Submit,
    Audit,
}

impl NextStepKey {
    /// Returns the step's text and command line. `target_id` is the id of the approval for `Approve`, and of the task
    /// for `StartTask` and `Submit`. The other keys ignore it.
    pub fn build_step(self, target_id: Option<&str>) -> NextStep {
        let id = target_id.unwrap_or_default();
        let (title, hint, arguments) = match self {
            Self::Approve => ("Answer a request", "Somebody is waiting for a person.", format!("approve {id}")),
            Self::AddTeammate => {
                ("Add a teammate", "Each person and agent gets a token of their own.", "user add --name bob".into())
            }
            Self::CreateTask => {
                ("Create a task", "Or bring a whole plan with `plan import`.", "task create --title TITLE".into())
            }
            Self::StartTask => {
                ("Start a task", "A claim comes with a mandate for the task's scope.", format!("plan next --task {id}"))
            }
            Self::Submit => ("Land the work", "The gate checks it first.", format!("submit {id} --merge")),
            Self::Audit => ("Check the log", "Every event is chained to the one before.", "audit verify".into()),
        };
        NextStep { key: self, title: title.into(), hint: hint.into(), command: format!("teamplane {arguments}") }
    }
}
