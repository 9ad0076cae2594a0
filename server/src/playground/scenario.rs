//! Seeds the playground with a team whose work is in progress, using only the regular operations.

use std::sync::Arc;

use serde_json::{Map, json};
use teamplane_engine::Engine;
use teamplane_model::approval::RequestApproval;
use teamplane_model::identity::{AddAgent, AddPrincipal, Kind, Role};
use teamplane_model::lease::AcquireLease;
use teamplane_model::memory::PutNote;
use teamplane_model::operation::Credentials;
use teamplane_model::plan::{EditPlan, ImportPlan, NextTask};
use teamplane_model::policy::{Attempt, Authorize};
use teamplane_model::{Api, Error, Result};

/// The content of a note that a scenario stores.
pub struct SampleNote {
    pub kind: &'static str,
    pub topic: &'static str,
    pub visibility: &'static str,
    pub text: &'static str,
}

impl SampleNote {
    pub fn to_request(&self) -> PutNote {
        PutNote {
            kind: Some(self.kind.into()),
            topic: self.topic.into(),
            visibility: Some(self.visibility.into()),
            text: self.text.into(),
            ..PutNote::default()
        }
    }
}

const NOTES: [SampleNote; 3] = [
    SampleNote {
        kind: "decision",
        topic: "token-rotation",
        visibility: "team",
        text: "Refresh tokens rotate on every use. Reusing an old one ends the whole session.",
    },
    SampleNote {
        kind: "convention",
        topic: "auth-review",
        visibility: "role:maintainer",
        text: "A second maintainer reads every change to src/auth.ts before it lands.",
    },
    SampleNote {
        kind: "pitfall",
        topic: "clock-skew",
        visibility: "team",
        text: "Phones' clocks run up to a minute off, so allow 60 seconds when checking an expiry.",
    },
];

/// Creates the plan, the members, the notes and the work in progress. Returns a client for each of the three claims.
pub async fn seed_project(engine: &Engine, owner_token: &str) -> Result<Vec<Arc<dyn Api>>> {
    let alice = engine.create_client(Credentials::from_token(owner_token));
    let plan = ImportPlan {
        content: include_str!("plan.json").into(),
        name: Some("plan.board.json".into()),
        ..ImportPlan::default()
    };
    alice.run(plan).await?;
    let bob = alice.run(build_principal_request("bob", Kind::User, Role::Maintainer)).await?;
    let carol = alice.run(AddAgent { display: "carol".into() }).await?;
    for note in NOTES {
        alice.run(note.to_request()).await?;
    }

    let rotation_worker = claim_task(engine, owner_token, "rotation", "claude").await?;
    let tests_worker = claim_task(engine, &bob.token, "rotation-tests", "codex").await?;
    let docs_worker = claim_task(engine, &carol.token, "rotation-docs", "gemini").await?;
    rotation_worker.run(AcquireLease { key: "file:src/auth.ts".into(), ..AcquireLease::default() }).await?;
    tests_worker.run(AcquireLease { key: "dir:tests/auth".into(), ..AcquireLease::default() }).await?;
    // This file is outside the task's scope, so the write is denied and logged.
    docs_worker.run(build_write_authorization("file:src/auth.ts")).await?;
    tests_worker.run(build_force_push_request()).await?;
    docs_worker.run(build_upgrade_guide_edit()?).await?;
    Ok(vec![rotation_worker, tests_worker, docs_worker])
}

/// Claims `task` as the holder of `token`, and returns a client that uses the claim's task token.
async fn claim_task(engine: &Engine, token: &str, task: &str, worker: &str) -> Result<Arc<dyn Api>> {
    let request = NextTask { task: Some(task.into()), worker: Some(worker.into()), ..NextTask::default() };
    let issued = engine.create_client(Credentials::from_token(token)).run(request).await?;
    let task_token = issued.token.ok_or_else(|| Error::internal(issued.reason.unwrap_or_default()))?;
    Ok(engine.create_client(Credentials::from_token(task_token)))
}

pub fn build_principal_request(name: &str, kind: Kind, role: Role) -> AddPrincipal {
    AddPrincipal {
        display: name.into(),
        kind: Some(kind.to_string()),
        roles: Some(vec![role.to_string()]),
        unique: false,
    }
}

pub fn build_write_authorization(resource: &str) -> Authorize {
    let attempt = Attempt { action: "fs.write".into(), resource: resource.into(), ..Attempt::default() };
    Authorize { attempt, consume: None }
}

/// Returns an approval request for a force push to `main`.
pub fn build_force_push_request() -> RequestApproval {
    RequestApproval {
        action: "git.push".into(),
        resource: "branch:main".into(),
        fields: Some(Map::from_iter([("request".into(), json!({ "force": true }))])),
        ttl_seconds: None,
    }
}

fn build_upgrade_guide_edit() -> Result<EditPlan> {
    let node = json!({
        "id": "upgrade-guide",
        "type": "task",
        "parent": "launch",
        "title": "Upgrade guide for API clients",
        "scope": ["docs/upgrade.md"],
        "deps": ["rotation-docs"],
        "acceptance": ["It shows how to store the new token after each refresh"],
    });
    let ops = json!([
        { "op": "add_node", "node": node },
        { "op": "set_deps", "id": "rollout", "deps": ["review", "load-test", "a11y", "upgrade-guide"] },
    ]);
    let reason = "Rotation breaks clients that keep one refresh token. They need a guide before the rollout.";
    Ok(EditPlan { ops: serde_json::from_value(ops)?, reason: reason.into(), version: None })
}
