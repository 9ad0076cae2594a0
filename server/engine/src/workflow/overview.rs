//! The project overview, with a suggested next step.

use teamplane_model::Result;
use teamplane_model::approval::Approval;
use teamplane_model::lease::Lease;
use teamplane_model::plan::{Claim, Node, Task};
use teamplane_model::state::{NextStep, NextStepKey, ProjectState, ShowState};

use crate::record::Membership;
use crate::task::find_claim;
use crate::{ReadContext, RequestContext, approval, gate, plan};

const MAX_TASKS: usize = 1000;

pub(super) async fn show_state(call: RequestContext, _: ShowState) -> Result<ProjectState> {
    let view = call.read_snapshot()?;
    let approvals: Vec<_> = approval::list_pending_approvals(&view).map(|approval| Approval::clone(approval)).collect();
    let member_count = view.get_table::<Membership>().iter().filter(|membership| !membership.roles.is_empty()).count();
    let active_leases = view.get_table::<Lease>().iter().filter(|lease| view.now < lease.expires_at);
    Ok(ProjectState {
        name: view.get_team_name(),
        project: view.get_project_name().clone(),
        policy_version: view.get_policy()?.version,
        principals: member_count,
        tasks: list_visible_tasks(&view)?,
        launches: gate::list_recent_launches(&view),
        leases: active_leases.map(|lease| Lease::clone(lease)).collect(),
        events: view.state.head.seq,
        demo: view.get_team().is_some_and(|team| team.demo),
        next: select_next_step(&view, approvals.first(), member_count),
        approvals,
    })
}

/// Returns the newest [`MAX_TASKS`] tasks, oldest first. A caller who is not a lead gets only the tasks they claimed.
fn list_visible_tasks(view: &ReadContext) -> Result<Vec<Task>> {
    let is_claimed_by_caller =
        |task: &Node| find_claim(view, task).is_some_and(|claim| claim.principal == *view.caller.get_id());
    let newest_tasks: Vec<_> = plan::list_tasks_by_age(view)
        .rev()
        .filter(|task| view.caller.is_lead() || is_claimed_by_caller(task))
        .take(MAX_TASKS)
        .collect();
    newest_tasks.into_iter().rev().map(|task| plan::describe_task(view, task)).collect()
}

fn select_next_step(view: &ReadContext, pending_approval: Option<&Approval>, member_count: usize) -> NextStep {
    if let Some(approval) = pending_approval {
        return NextStepKey::Approve.build_step(Some(&approval.id));
    }
    if member_count < 2 {
        return NextStepKey::AddTeammate.build_step(None);
    }
    if plan::list_tasks_by_age(view).next().is_none() {
        return NextStepKey::CreateTask.build_step(None);
    }
    if let Some((_, task)) = plan::get_schedule(view).iter_ready_tasks().next() {
        return NextStepKey::StartTask.build_step(task.task_id.as_deref());
    }
    match view.get_table::<Claim>().iter().next() {
        Some(claim) => NextStepKey::Submit.build_step(Some(&claim.task_id)),
        None => NextStepKey::Audit.build_step(None),
    }
}
