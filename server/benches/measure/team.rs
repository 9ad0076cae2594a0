//! The large team: 1,000 principals, 10,000 live leases, 100 rules, 10,000 tasks and a million events.

use std::ops::Range;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use teamplane_model::operation::Credentials;

use crate::engine::{SeedEngine, build_credentials, with_engine};
use crate::support::{ServerProcess, TestEnvironment, expect_string};
use crate::timing::scale_size;

/// With the default policy's rules, these make 100.
const ADDED_RULE_COUNT: usize = 86;

pub struct LargeTeam {
    pub environment: TestEnvironment,
    pub owner_token: String,
    /// The token of every principal except the owner.
    pub member_tokens: Vec<String>,
    /// The token of an agent that holds the lease `dir:src/held`.
    pub agent_token: String,
    /// The signed mandate that lets that agent write in `src`.
    pub agent_mandate: String,
}

impl LargeTeam {
    pub fn seed_database() -> Self {
        let environment = TestEnvironment::default();
        let owner_token = environment.init_team();
        let (member_tokens, agent_mandate) = with_engine(&environment, async |engine| {
            add_policy_rules(engine, &owner_token).await;
            let member_tokens = add_batches(engine, &owner_token, 0..1).await;
            let agent_mandate = grant_mandate_and_lease(engine, &owner_token, &member_tokens[0]).await;
            engine.grow_log(scale_size(1_000_000)).await;
            (member_tokens, agent_mandate)
        });
        let agent_token = member_tokens[0].clone();
        Self { environment, owner_token, member_tokens, agent_token, agent_mandate }
    }

    /// Multiplies the number of principals, leases and tasks by ten. The server must be stopped.
    pub fn grow_team_tenfold(&self) {
        with_engine(&self.environment, async |engine| add_batches(engine, &self.owner_token, 1..10).await);
    }

    /// Appends events until the log has `event_count`. The server must be stopped.
    pub fn grow_log(&self, event_count: usize) {
        with_engine(&self.environment, async |engine| engine.grow_log(event_count).await);
    }

    /// Starts the server with its default configuration, except for a higher rate limit.
    pub fn start_server(&self) -> ServerProcess {
        self.environment
            .build_cli("serve")
            .with_env("TEAMPLANE_RATE_BURST", "1e9")
            .with_env("TEAMPLANE_RATE_PER_SECOND", "1e9")
            .spawn_server()
    }
}

/// Generates a plan file. Each task, except every tenth, depends on two of the 200 tasks before it.
pub fn generate_plan(task_indexes: Range<usize>) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut nodes: Vec<Value> = (task_indexes.start / 100..task_indexes.end.div_ceil(100))
        .map(|index| json!({ "id": format!("m{index}"), "type": "module", "title": "Module" }))
        .collect();
    for index in task_indexes.clone() {
        let dependency_count = if index.is_multiple_of(10) { 0 } else { 2 };
        let candidates = index.saturating_sub(200).max(task_indexes.start)..index;
        let dependencies: Vec<String> =
            (0..dependency_count).map(|_| format!("t{}", random.usize(candidates.clone()))).collect();
        nodes.push(json!({
            "id": format!("t{index}"),
            "type": "task",
            "parent": format!("m{}", index / 100),
            "title": format!("Task {index}"),
            "status": "planned",
            "deps": dependencies,
            "scope": [format!("work/{index}")],
        }));
    }
    json!({ "version": 1, "plan": { "name": "Large", "goal": "" }, "nodes": nodes }).to_string()
}

async fn add_policy_rules(engine: &SeedEngine, owner_token: &str) {
    let build_rule = |index: usize| {
        let effect = ["deny", "allow"][index % 2];
        let role = ["agent", "maintainer", "viewer"][index % 3];
        let action = ["fs.read", "fs.*", "git.push", "fs.write"][index % 4];
        json!({
            "id": format!("area-{index}"),
            "effect": effect,
            "principals": [format!("role:{role}")],
            "actions": [action],
            "resources": [format!("file:area{index}/**")],
        })
    };
    let mut policy = engine.call_as(owner_token, "policy.show", json!({})).await;
    policy["rules"].as_array_mut().unwrap().extend((0..ADDED_RULE_COUNT).map(build_rule));
    engine.call_as(owner_token, "policy.put", policy).await;
}

/// Issues `agent-0` a mandate on `src`, acquires `dir:src/held` under it, and returns the signed mandate.
async fn grant_mandate_and_lease(engine: &SeedEngine, owner_token: &str, agent_token: &str) -> String {
    let mandate_request =
        json!({ "subject": "agent-0", "task": "t0", "paths": ["src"], "ttlSeconds": 86_400, "maxWrites": u32::MAX });
    let mandate = expect_string(&engine.call_as(owner_token, "mandate.issue", mandate_request).await["token"]);
    let credentials = Credentials { mandate: Some(mandate.clone()), ..build_credentials(agent_token) };
    let lease_request = json!({ "key": "dir:src/held", "ttlSeconds": 7200 });
    engine.call_with_credentials(&credentials, "lease.acquire", lease_request).await;
    mandate
}

/// Adds 1,000 principals, 10,000 leases and 10,000 tasks for each index in `batches`.
/// Returns the tokens of the new principals.
async fn add_batches(engine: &SeedEngine, owner_token: &str, batches: Range<usize>) -> Vec<String> {
    let get_indexes = |batch_size: usize| batches.start * scale_size(batch_size)..batches.end * scale_size(batch_size);
    engine.call_as(owner_token, "plan.import", json!({ "content": generate_plan(get_indexes(10_000)) })).await;

    let acquire_lease = async |index: usize| {
        let input = json!({ "key": format!("file:lib/{}/{index}.rs", index % 100), "ttlSeconds": 7200 });
        engine.call_as(owner_token, "lease.acquire", input).await
    };
    stream::iter(get_indexes(10_000)).map(acquire_lease).buffered(256).count().await;

    let create_principal = async |index: usize| {
        let input = json!({ "display": format!("agent-{index}") });
        expect_string(&engine.call_as(owner_token, "principal.create", input).await["token"])
    };
    stream::iter(get_indexes(1000)).map(create_principal).buffered(64).collect().await
}
