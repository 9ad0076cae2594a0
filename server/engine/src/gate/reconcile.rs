//! After a restore, marks as done the open tasks whose landings are in their base's history.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;
use teamplane_model::executor::{BaseBranch, RepositoryExecutor, TaskLanding};
use teamplane_model::id::{CommitId, NodeId, ProjectName, TaskId};
use teamplane_model::plan::Node;
use teamplane_model::resource::BranchName;
use teamplane_model::{Error, ErrorCode, Result, Timestamp};
use teamplane_os::run_blocking;

use crate::base::get_base;
use crate::record::SubmissionRecord;
use crate::store::{Database, State};
use crate::{RequestContext, Tx, plan};

/// The result of comparing the open tasks with the history of their bases.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reconciliation {
    pub marked_done: Vec<ReconciledTask>,
    pub unchecked: Vec<UncheckedBase>,
}

/// A task that was open in the backup, and has landed since.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReconciledTask {
    pub project: ProjectName,
    pub id: NodeId,
    pub task_id: TaskId,
    pub title: String,
    pub base_branch: BranchName,
    pub commit: CommitId,
}

/// A base with open tasks whose current history could not be read.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UncheckedBase {
    pub project: ProjectName,
    pub base_branch: BranchName,
    pub reason: String,
}

/// What one database knows about the earlier attempts of a task that was reopened.
pub(crate) struct EarlierAttempts {
    reopened_at: Option<Timestamp>,
    /// The task's evidence, which names the commit of each recorded landing.
    evidence: Vec<String>,
}

impl EarlierAttempts {
    async fn from_task(database: &Database, project: &ProjectName, task: &Node) -> Result<Self> {
        let task_id = task.task_id.clone().unwrap_or_default();
        let reopening = plan::find_last_reopening(database, project, &task_id).await?;
        Ok(Self { reopened_at: reopening.map(|event| event.at), evidence: task.evidence.clone() })
    }

    /// A commit's time has a resolution of one second, so within the second of the reopening the evidence decides.
    fn has_landing(&self, landing: &TaskLanding) -> bool {
        self.reopened_at.is_some_and(|reopened_at| landing.committed_at.add_seconds(1) <= reopened_at)
            || self.evidence.iter().any(|line| plan::is_landing_evidence(line, &landing.commit))
    }
}

/// Returns the earlier attempts of each task that is open in `state` and has been done before.
pub(crate) async fn load_earlier_attempts(
    database: &Database,
    state: &State,
    project: &ProjectName,
) -> Result<HashMap<TaskId, EarlierAttempts>> {
    let mut attempts = HashMap::new();
    for task in state.get_table::<Node>(project).iter() {
        // A task that has been done always has evidence.
        if let Some(task_id) = &task.task_id
            && !task.is_finished()
            && !task.evidence.is_empty()
        {
            attempts.insert(task_id.clone(), EarlierAttempts::from_task(database, project, task).await?);
        }
    }
    Ok(attempts)
}

/// Marks as done each open task of the project of `system` that has landed since it was last reopened, and adds the
/// result to `report`. `newer_attempts` come from the database that the restore replaced.
pub(crate) async fn reconcile_open_tasks(
    system: &RequestContext,
    newer_attempts: Option<&HashMap<TaskId, EarlierAttempts>>,
    report: &mut Reconciliation,
) -> Result<()> {
    let view = system.read_snapshot()?;
    let project = view.require_project()?;
    if project.repo_path.is_none() {
        return Ok(());
    }
    let mut tasks_by_base: BTreeMap<BranchName, HashMap<TaskId, Arc<Node>>> = BTreeMap::new();
    for task in plan::list_tasks_by_age(&view).filter(|task| !task.is_finished()) {
        let branch = task.base_branch.as_ref().unwrap_or(&project.base_branch).clone();
        tasks_by_base.entry(branch).or_default().insert(task.task_id.clone().unwrap_or_default(), task.clone());
    }
    for (branch, mut open_tasks) in tasks_by_base {
        let base = get_base(&view, &branch)?;
        let repositories = system.engine.get_executors().repositories.clone();
        let history = run_blocking(move || Ok(read_base_history(&*repositories, &base))).await?;
        if let Some(reason) = history.failure {
            report.unchecked.push(UncheckedBase { project: project.name.clone(), base_branch: branch.clone(), reason });
        }
        for landing in history.landings {
            // The removal leaves a task's older landings without a match.
            let Some(task) = open_tasks.remove(&landing.task_id) else { continue };
            let restored_attempts = EarlierAttempts::from_task(system.engine.database(), &project.name, &task).await?;
            let newer_attempts = newer_attempts.and_then(|attempts| attempts.get(&landing.task_id));
            if restored_attempts.has_landing(&landing)
                || newer_attempts.is_some_and(|attempts| attempts.has_landing(&landing))
            {
                continue;
            }
            let reconciled = ReconciledTask {
                project: project.name.clone(),
                id: task.id.clone(),
                task_id: landing.task_id,
                title: task.title.clone(),
                base_branch: branch.clone(),
                commit: landing.commit,
            };
            report.marked_done.push(system.run_transaction(|tx| record_found_landing(tx, reconciled)).await?);
        }
    }
    Ok(())
}

struct BaseHistory {
    /// Newest first.
    landings: Vec<TaskLanding>,
    /// The reason why `landings` may be incomplete.
    failure: Option<String>,
}

/// If the remote is unreachable, reads the history that was last fetched.
fn read_base_history(repositories: &dyn RepositoryExecutor, base: &BaseBranch) -> BaseHistory {
    if !base.repository.exists() {
        let failure = format!("the repository {} is not on this machine", base.repository.display());
        return BaseHistory { landings: Vec::new(), failure: Some(failure) };
    }
    let fetch_result = repositories.fetch_tip(base);
    let tip = fetch_result.clone().ok().or_else(|| repositories.read_known_tip(base));
    let search_result = tip.map_or(Ok(Vec::new()), |tip| repositories.find_task_landings(base, &tip));
    let error = fetch_result.err().or_else(|| search_result.as_ref().err().cloned());
    BaseHistory { landings: search_result.unwrap_or_default(), failure: error.map(|error| error.message) }
}

/// Marks `task` as done, and rejects its open submissions so that the queue does not land it again.
fn record_found_landing(tx: &mut Tx, task: ReconciledTask) -> Result<ReconciledTask> {
    let ReconciledTask { task_id, base_branch, commit, .. } = &task;
    let open_records: Vec<_> = tx.get_table::<SubmissionRecord>().iter_by_key(task_id).cloned().collect();
    for record in open_records {
        let message = format!("the task landed on {base_branch} as {commit} after the restored backup was made");
        let error = Error::conflict(ErrorCode::TaskAlreadyMerged, message).with_hint("nothing is left to do");
        SubmissionRecord { pending_ref_update: None, ..SubmissionRecord::clone(&record) }
            .with_rejection(error)
            .store_record(tx)?;
    }
    let evidence = plan::format_landing_evidence(base_branch, commit, "found by a restore");
    plan::mark_landed(tx, task_id, commit, vec![evidence])?;
    Ok(task)
}
