//! The demo's steps, each with its assertions.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use teamplane_client::Client;
use teamplane_git::Git;
use teamplane_model::approval::{RequestApproval, ResolveApproval};
use teamplane_model::audit::VerifyAudit;
use teamplane_model::gate::{StartTask, Submission, Submit};
use teamplane_model::id::{ApprovalId, LeaseId, TaskId};
use teamplane_model::identity::{Role, WhoAmI};
use teamplane_model::lease::{AcquireLease, LeaseTerms, ListLeases, Mode, ReleaseLease};
use teamplane_model::mandate::IssuedMandate;
use teamplane_model::memory::SearchNotes;
use teamplane_model::operation::Credentials;
use teamplane_model::plan::{CreateTask, SetChecks, TaskStatus};
use teamplane_model::policy::{Attempt, Authorize, Effect};
use teamplane_model::{Error, ErrorCode, ErrorKind, Result};
use teamplane_os::files::write_file;
use teamplane_sandbox::Sandbox;

use super::actor::Actor;
use super::report::StepOutput;
use crate::playground::environment::DemoEnvironment;
use crate::playground::scenario::{SampleNote, build_force_push_request, build_write_authorization};
use crate::serving::ListenOptions;

pub const AUTH_FILE_KEY: &str = "file:src/auth.ts";
const ROTATION_SOURCE: &str = "export const rotateToken = (token: string): string => `${token}.next`;\n";
const NOTES: [SampleNote; 2] = [
    SampleNote {
        kind: "decision",
        topic: "token-rotation",
        visibility: "team",
        text: "Rotate a token at each refresh.",
    },
    SampleNote {
        kind: "decision",
        topic: "auth-review",
        visibility: "role:maintainer",
        text: "Two people review a token change.",
    },
];

/// Fails with `assertion_failed` unless `actual` equals `expected`. `subject` names the value in the message.
fn require_equal<A: PartialEq<E> + Debug, E: Debug>(subject: &str, actual: A, expected: E) -> Result<()> {
    if actual == expected {
        return Ok(());
    }
    Err(Error::invalid(ErrorCode::AssertionFailed, format!("{subject} is {actual:?}, expected {expected:?}")))
}

fn require_passed_check(submission: &Submission) -> Result<()> {
    require_equal("the first check's `ok`", submission.verify.first().map(|check| check.ok), Some(true))
}

fn commit_file(worktree: &Path, author: &str, path: &str, content: &str) -> Result<()> {
    write_file(&worktree.join(path), content)?;
    Git::new(worktree).with_identity(author, "demo@example.com").commit_all_changes("Rotate tokens")
}

pub async fn create_workspace() -> Result<StepOutput<(DemoEnvironment, Actor)>> {
    let listen_options = ListenOptions { host: "127.0.0.1".into(), port: 0, public_url: None };
    let environment = DemoEnvironment::start_server(&listen_options, Sandbox::new_unconfined()).await?;
    let client = Client::new(&environment.server.local_url, Credentials::from_token(&environment.team.token))?;
    let alice = Actor { id: environment.team.owner.id.clone(), client };
    let me = alice.call_api(WhoAmI {}).await?;
    require_equal("the owner's name", me.principal.display, "alice")?;
    require_equal("the owner's `roles`", me.roles, [Role::Owner])?;
    Ok(StepOutput::new("alice owns the team acme").with_value((environment, alice)))
}

pub async fn add_teammates(alice: &Actor) -> Result<StepOutput<[Actor; 2]>> {
    let bob = alice.add_teammate("bob", Role::Maintainer).await?;
    let carol = alice.add_teammate("carol", Role::Agent).await?;
    require_equal("bob's `roles`", bob.call_api(WhoAmI {}).await?.roles, [Role::Maintainer])?;
    require_equal("carol's `roles`", carol.call_api(WhoAmI {}).await?.roles, [Role::Agent])?;
    Ok(StepOutput::new("bob is a maintainer, carol an agent").with_value([bob, carol]))
}

pub async fn create_tasks(alice: &Actor, bob: &Actor, carol: &Actor) -> Result<StepOutput<[TaskId; 3]>> {
    let task_ids = [
        create_task(alice, "Rotate tokens", alice, &["grep -q rotateToken src/auth.ts"]).await?,
        create_task(alice, "Test the rotation", bob, &["test -f tests/auth/expiry.test.ts"]).await?,
        create_task(alice, "Document the rotation", carol, &[]).await?,
    ];
    Ok(StepOutput::new("A and B have a check, C has none").with_value(task_ids))
}

async fn create_task(creator: &Actor, title: &str, assignee: &Actor, checks: &[&str]) -> Result<TaskId> {
    let request = CreateTask {
        title: title.into(),
        assignee: Some(assignee.id.to_string()),
        verify: checks.iter().map(ToString::to_string).collect(),
        ..CreateTask::default()
    };
    let task = creator.call_api(request).await?;
    require_equal("the task's `status`", task.status, TaskStatus::Open)?;
    require_equal("the task's `verify`", task.verify, checks)?;
    Ok(task.id)
}

pub async fn issue_mandates(
    alice: &Actor,
    bob: &Actor,
    carol: &Actor,
    [task_a, task_b, task_c]: &[TaskId; 3],
) -> Result<StepOutput<[IssuedMandate; 3]>> {
    let mandate_a = alice.issue_mandate(alice, task_a, &["src/auth.ts"], None).await?;
    let mandate_b = alice.issue_mandate(bob, task_b, &["tests/auth", "src/auth.ts"], Some("main")).await?;
    let mandate_c = alice.issue_mandate(carol, task_c, &["docs"], None).await?;
    let claims = carol.with_mandate(&mandate_c).call_api(WhoAmI {}).await?.mandate;
    require_equal("the task of carol's mandate", claims.as_ref().map(|claims| &claims.task), Some(task_c))?;
    let paths = claims.map(|claims| claims.scope.paths.to_string());
    require_equal("the scope of carol's mandate", paths.as_deref(), Some("docs"))?;
    Ok(StepOutput::new("each is signed, and lasts an hour").with_value([mandate_a, mandate_b, mandate_c]))
}

pub async fn create_worktrees(
    alice: &Actor,
    [mandate_a, mandate_b, mandate_c]: &[IssuedMandate; 3],
) -> Result<StepOutput<[PathBuf; 3]>> {
    let worktrees =
        tokio::try_join!(start_task(alice, mandate_a), start_task(alice, mandate_b), start_task(alice, mandate_c))?;
    Ok(StepOutput::new("each is on its own branch").with_value(worktrees.into()))
}

/// Starts the task of `issued`, and returns its worktree.
async fn start_task(actor: &Actor, issued: &IssuedMandate) -> Result<PathBuf> {
    let mandate = &issued.mandate.record;
    let task_id = &mandate.claims.task;
    let request = StartTask { id: task_id.into(), mandate_id: Some(mandate.id.clone()), clone: None };
    let Some(worktree) = actor.call_api(request).await?.task.worktree else {
        return Err(Error::invalid(ErrorCode::AssertionFailed, format!("task {task_id} has no worktree")));
    };
    let worktree = PathBuf::from(worktree);
    let branch = Git::new(&worktree).get_current_branch()?.map(|branch| branch.to_string());
    require_equal("the worktree's branch", branch, Some(format!("tp/{task_id}")))?;
    Ok(worktree)
}

pub async fn acquire_lease(actor: &Actor, key: &str, task_id: &TaskId) -> Result<StepOutput<LeaseId>> {
    let terms = LeaseTerms { task: Some(task_id.into()), ..LeaseTerms::default() };
    let lease = actor.call_api(AcquireLease { key: key.into(), terms }).await?;
    require_equal("the lease's `key`", lease.key.to_string(), key)?;
    require_equal("the lease's `mode`", lease.mode, Mode::Exclusive)?;
    Ok(StepOutput::new(format!("{key}, fencing number {}", lease.fencing)).with_value(lease.id))
}

pub async fn verify_lease_conflict(bob: &Actor, task_id: &TaskId) -> Result<StepOutput> {
    let error = acquire_lease(bob, AUTH_FILE_KEY, task_id).await.err();
    require_equal("the error's kind", error.as_ref().map(|error| error.kind), Some(ErrorKind::Conflict))?;
    require_equal("the error's `code`", error.map(|error| error.code), Some(ErrorCode::LeaseConflict))?;
    Ok(StepOutput::new("409 lease_conflict"))
}

pub async fn verify_mandate_scope(carol: &Actor) -> Result<StepOutput> {
    let decision = carol.call_api(build_write_authorization(AUTH_FILE_KEY)).await?;
    require_equal("`decision`", decision.decision, Effect::Deny)?;
    require_equal("`mandateOk`", decision.mandate_ok, false)?;
    Ok(StepOutput::new(decision.reason))
}

pub async fn verify_note_visibility(alice: &Actor, bob: &Actor, carol: &Actor) -> Result<StepOutput> {
    for note in NOTES {
        alice.call_api(note.to_request()).await?;
    }
    // Both notes match the query, so only their visibility can make the results differ.
    let search = SearchNotes { q: Some("token".into()), ..SearchNotes::default() };
    require_equal("bob's result count", bob.call_api(search.clone()).await?.total, 2)?;
    let carol_results = carol.call_api(search).await?;
    require_equal("carol's result count", carol_results.total, 1)?;
    let topic = carol_results.results.first().map(|result| result.note.topic.as_str());
    require_equal("the topic of carol's result", topic, Some("token-rotation"))?;
    Ok(StepOutput::new("bob finds both notes, carol only the team's"))
}

/// Verifies that an approval allows exactly one force push.
pub async fn verify_approval_use(alice: &Actor, bob: &Actor) -> Result<StepOutput> {
    require_equal("the decision without an approval", authorize_force_push(bob, None).await?, Effect::Ask)?;
    let approval_id = bob.call_api(build_force_push_request()).await?.id;
    alice.call_api(ResolveApproval { id: approval_id.clone(), approve: true, reason: None }).await?;
    require_equal("the decision on first use", authorize_force_push(bob, Some(&approval_id)).await?, Effect::Allow)?;
    require_equal("the decision on reuse", authorize_force_push(bob, Some(&approval_id)).await?, Effect::Ask)?;
    Ok(StepOutput::new("ask, approved by alice, allow, ask again"))
}

async fn authorize_force_push(actor: &Actor, approval_id: Option<&ApprovalId>) -> Result<Effect> {
    let RequestApproval { action, resource, fields, .. } = build_force_push_request();
    let attempt = Attempt { action, resource, fields, approval_id: approval_id.cloned(), fencing: None };
    Ok(actor.call_api(Authorize { attempt, consume: None }).await?.decision)
}

pub async fn land_task(alice: &Actor, task_id: &TaskId, worktree: &Path, repository: &Path) -> Result<StepOutput> {
    commit_file(worktree, "alice", "src/auth.ts", ROTATION_SOURCE)?;
    let submission = alice.call_api(Submit { id: task_id.into(), merge: true, ..Submit::default() }).await?;
    require_equal("`merged`", submission.merged, true)?;
    require_passed_check(&submission)?;
    require_equal("`changedFiles`", submission.changed_files, ["src/auth.ts"])?;
    let landed_source = Git::new(repository).run_command(&["show", "refs/heads/main:src/auth.ts"])?;
    require_equal("src/auth.ts on main", landed_source, ROTATION_SOURCE.trim_end())?;
    Ok(StepOutput::new("the check passed, and main has the change"))
}

pub async fn verify_check_failure(bob: &Actor, task_id: &TaskId, worktree: &Path) -> Result<StepOutput> {
    commit_file(worktree, "bob", "tests/auth/rotation.test.ts", "import { rotateToken } from '../../src/auth';\n")?;
    let submission = bob.submit_for_checks(task_id).await?;
    require_equal("`ok`", submission.ok, false)?;
    require_equal("`merged`", submission.merged, false)?;
    require_equal("`code`", submission.code, Some(ErrorCode::CheckFailed))?;
    Ok(StepOutput::new(submission.reason.unwrap_or_default()))
}

pub async fn replace_check(alice: &Actor, bob: &Actor, task_id: &TaskId) -> Result<StepOutput> {
    let verify = vec!["grep -q rotateToken tests/auth/rotation.test.ts".into()];
    alice.call_api(SetChecks { id: task_id.into(), verify }).await?;
    let submission = bob.submit_for_checks(task_id).await?;
    require_equal("`ok`", submission.ok, true)?;
    require_equal("`merged`", submission.merged, false)?;
    require_passed_check(&submission)?;
    Ok(StepOutput::new("it passes, and is not merged"))
}

pub async fn verify_audit_log(alice: &Actor) -> Result<StepOutput> {
    let verdict = alice.call_api(VerifyAudit {}).await?;
    require_equal("the verdict's `ok`", verdict.ok, true)?;
    Ok(StepOutput::new(format!("{} events", verdict.events)))
}

pub async fn release_leases(
    alice: &Actor,
    alice_lease_id: LeaseId,
    bob: &Actor,
    bob_lease_id: LeaseId,
) -> Result<StepOutput> {
    alice.call_api(ReleaseLease { id: alice_lease_id }).await?;
    bob.call_api(ReleaseLease { id: bob_lease_id }).await?;
    let live_leases = alice.call_api(ListLeases { live: true, ..ListLeases::default() }).await?.leases;
    require_equal("the live lease count", live_leases.len(), 0)?;
    Ok(StepOutput::new("none is left"))
}
