//! The order of the demo's steps.

use std::path::Path;

use teamplane_model::Result;

use super::actor::Actor;
use super::report::Report;
use super::steps::{self, AUTH_FILE_KEY};

/// Runs the steps until one fails, and records each in `report`.
pub async fn run_scenario(report: &mut Report) -> Result<()> {
    let (environment, alice) = report.run_step("Make a workspace", steps::create_workspace()).await?;
    let result = run_team_steps(&environment.repository, &alice, report).await;
    environment.server.shut_down().await?;
    result
}

async fn run_team_steps(repository: &Path, alice: &Actor, report: &mut Report) -> Result<()> {
    let [bob, carol] = report.run_step("Add teammates", steps::add_teammates(alice)).await?;
    let tasks = report.run_step("Create three tasks", steps::create_tasks(alice, &bob, &carol)).await?;
    let mandates = report.run_step("Issue mandates", steps::issue_mandates(alice, &bob, &carol, &tasks)).await?;
    let [task_a, task_b, _] = &tasks;
    let [_, bob_mandate, carol_mandate] = &mandates;
    let bob = bob.with_mandate(bob_mandate);
    let carol = carol.with_mandate(carol_mandate);
    let [worktree_a, worktree_b, _] =
        report.run_step("Make three worktrees", steps::create_worktrees(alice, &mandates)).await?;

    let file_lease = report.run_step("Alice leases a file", steps::acquire_lease(alice, AUTH_FILE_KEY, task_a)).await?;
    report.run_step("Bob is denied that file", steps::verify_lease_conflict(&bob, task_b)).await?;
    let directory_lease =
        report.run_step("Bob leases a directory", steps::acquire_lease(&bob, "dir:tests/auth", task_b)).await?;

    report.run_step("Carol may not write outside her mandate", steps::verify_mandate_scope(&carol)).await?;
    report.run_step("Memory reaches only its readers", steps::verify_note_visibility(alice, &bob, &carol)).await?;
    report.run_step("A forced push needs one approval each time", steps::verify_approval_use(alice, &bob)).await?;

    report.run_step("Alice lands A", steps::land_task(alice, task_a, &worktree_a, repository)).await?;
    report.run_step("The gate rejects B", steps::verify_check_failure(&bob, task_b, &worktree_b)).await?;
    report.run_step("Alice changes B's check", steps::replace_check(alice, &bob, task_b)).await?;

    report.run_step("The log verifies", steps::verify_audit_log(alice)).await?;
    report.run_step("Release both leases", steps::release_leases(alice, file_lease, &bob, directory_lease)).await
}
