//! The guard's operations over time: keep-alive, claim expiry and restarts.

use serde_json::{Value, json};

use crate::support::{Actor, Team, get_string};

/// Builds the input of `guard.check` for a write to `path`.
fn build_write_check(path: &str) -> Value {
    json!({ "checkout": "/shop", "writes": [{ "checkout": "/shop", "path": path }] })
}

/// Two sessions of one agent.
struct AgentSessions {
    /// The session that has claimed the task `api`.
    planned: Actor,
    /// The session that writes without a planned task.
    unplanned: Actor,
}

async fn start_sessions(team: &Team) -> AgentSessions {
    let nodes = [
        json!({ "id": "m", "type": "module", "title": "Shop" }),
        json!({ "id": "api", "parent": "m", "title": "API", "scope": ["api"] }),
    ];
    let input = json!({ "ops": nodes.map(|node| json!({ "op": "add_node", "node": node })) });
    team.owner.call_expect_ok("plan.edit", input).await;
    let agent = team.owner.create_agent("helper").await;
    let planned = agent.with_worker("one");
    let unplanned = agent.with_worker("two");
    planned.call_expect_ok("plan.next", json!({ "worker": "one" })).await;
    planned.call_expect_ok("guard.check", build_write_check("api/a.txt")).await;
    unplanned.call_expect_ok("guard.check", build_write_check("README.md")).await;
    AgentSessions { planned, unplanned }
}

#[tokio::test]
async fn keep_alive_renews_planned_claim_but_not_unplanned_leases() {
    let team = Team::new().await;
    let sessions = start_sessions(&team).await;
    for _ in 0..12 {
        team.advance_clock(300);
        for session in [&sessions.planned, &sessions.unplanned] {
            session.call_expect_ok("guard.keep_alive", json!({})).await;
        }
        team.run_sweep().await;
    }
    let leases = team.owner.call_expect_ok("lease.list", json!({ "live": true })).await["leases"].take();
    assert_eq!(leases[0]["key"], "file:api/a.txt");
    assert_eq!(leases.get(1), None);
}

#[tokio::test]
async fn rejects_worker_with_expired_claim_until_it_reclaims_task() {
    let team = Team::new().await;
    let AgentSessions { planned, .. } = start_sessions(&team).await;
    team.advance_clock(3600);
    team.run_sweep().await;
    for _ in 0..2 {
        assert_eq!(planned.call_expect_error("guard.check", build_write_check("api/a.txt")).await, "409 claim_ended");
    }
    planned.call_expect_ok("plan.next", json!({ "worker": "one" })).await;
    planned.call_expect_ok("guard.check", build_write_check("api/a.txt")).await;
}

#[tokio::test]
async fn restarts_after_agent_submits_unusual_paths() {
    let mut team = Team::new().await;
    let AgentSessions { unplanned, .. } = start_sessions(&team).await;
    assert_eq!(unplanned.call_expect_error("guard.check", build_write_check("./c:/x")).await, "422 invalid_input");
    assert_eq!(unplanned.call_expect_error("guard.check", build_write_check(".")).await, "422 invalid_path");
    unplanned.call_expect_ok("guard.check", build_write_check(" ")).await;
    let leases_before = team.owner.call_expect_ok("lease.list", json!({ "live": true })).await;
    team.restart_engine().await;
    assert_eq!(team.owner.call_expect_ok("lease.list", json!({ "live": true })).await, leases_before);
}

#[tokio::test]
async fn ended_task_token_records_no_activity_for_another_worker() {
    let team = Team::new().await;
    let AgentSessions { planned, unplanned } = start_sessions(&team).await;
    let token = planned.call_expect_ok("plan.next", json!({})).await["token"].take();
    let other_mandate_id = unplanned.call_expect_ok("me", json!({})).await["mandate"]["id"].take();
    team.owner.call_expect_ok("plan.release", json!({ "id": "api" })).await;
    let last_activity = team.get_last_activity(&get_string(&other_mandate_id));
    team.advance_clock(60);
    let ended_worker = unplanned.with_token(&get_string(&token)).with_worker("two");
    let error = ended_worker.call_expect_error("task.submission", json!({ "id": "api" })).await;
    assert_eq!(error, "404 submission_not_found");
    assert_eq!(team.get_last_activity(&get_string(&other_mandate_id)), last_activity);
}
