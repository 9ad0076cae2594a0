//! Requesting, resolving and consuming approvals.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{Actor, Team, build_force_push, build_rule, get_string, merge_json};

/// Builds the authorization request for a force push of `commit` to `main`, which the standard policy asks about.
fn build_push_request(commit: &str) -> Value {
    let mut request = build_force_push("main");
    request["fields"]["request"]["commit"] = json!(commit);
    request
}

/// Requests approval of `action` as `requester`, approves it as the owner, and returns the approval's id.
async fn create_granted_approval(team: &Team, requester: &Actor, action: Value) -> Value {
    let id = requester.call_expect_ok("approval.request", action).await["id"].clone();
    team.owner.call_expect_ok("approval.resolve", json!({ "id": id, "approve": true })).await;
    id
}

/// Authorizes `action` with the approval `id`, and returns the decision. An `allow` consumes the approval.
async fn authorize_with_approval(actor: &Actor, action: Value, id: &Value) -> String {
    get_string(&actor.call_expect_ok("authorize", merge_json(action, json!({ "approvalId": id }))).await["decision"])
}

#[tokio::test]
async fn consumes_approval_once_for_its_requester_and_exact_action() {
    let mut team = Team::new().await;
    let holder = team.issue_mandate(&team.add_member("bob", "maintainer").await, json!({})).await.holder;
    let other_holder = team.issue_mandate(&team.add_member("carol", "agent").await, json!({})).await.holder;
    let id = create_granted_approval(&team, &holder, build_push_request("x")).await;
    let reply = team.owner.call_expect_ok("approval.show", json!({ "id": id })).await;
    assert_eq!(reply["fields"], build_push_request("x")["fields"]);
    assert_eq!(authorize_with_approval(&holder, build_push_request("y"), &id).await, "ask");
    assert_eq!(authorize_with_approval(&other_holder, build_push_request("x"), &id).await, "ask");
    let input = merge_json(build_push_request("x"), json!({ "id": id }));
    let error = other_holder.call_expect_error("approval.consume", input).await;
    assert_eq!(error, "403 approval_invalid");

    let concurrent_decisions =
        join_all((0..8).map(|_| authorize_with_approval(&holder, build_push_request("x"), &id))).await;
    assert_eq!(concurrent_decisions.iter().filter(|decision| *decision == "allow").count(), 1);
    team.restart_engine().await;
    assert_eq!(authorize_with_approval(&holder.reconnect_to(&team), build_push_request("x"), &id).await, "ask");
    let consumed_events = team.list_events("approval.consumed").await;
    assert_eq!(consumed_events.len(), 1);
    assert_eq!(consumed_events[0]["data"]["id"], id);
    assert_eq!(consumed_events[0]["data"]["action"], "git.push");
}

#[tokio::test]
async fn approval_does_not_override_deny() {
    let team = Team::new().await;
    let viewer = team.add_member("vera", "viewer").await;
    let carol = team.add_member("carol", "agent").await;
    for requester in [&viewer, &carol] {
        assert_eq!(requester.call_expect_ok("authorize", build_push_request("x")).await["decision"], "deny");
        let error = requester.call_expect_error("approval.request", build_push_request("x")).await;
        assert_eq!(error, "422 approval_not_required");
    }
    let holder = team.issue_mandate(&carol, json!({})).await.holder;
    let id = create_granted_approval(&team, &holder, build_push_request("x")).await;
    team.add_rules(json!([build_rule("deny", "role:agent", "git.push", "*")])).await;
    assert_eq!(authorize_with_approval(&holder, build_push_request("x"), &id).await, "deny");
    let input = merge_json(build_push_request("x"), json!({ "id": id }));
    let error = holder.call_expect_error("approval.consume", input).await;
    assert_eq!(error, "403 forbidden");
}

#[tokio::test]
async fn only_another_user_with_required_role_resolves_approval() {
    let team = Team::new().await;
    let maintainer = team.add_member("bob", "maintainer").await;
    let second_owner = team.add_member("olga", "owner").await;
    let input = json!({ "display": "robot", "roles": ["owner"] });
    let created = team.owner.call_expect_ok("principal.create", input).await;
    let owner_agent = team.owner.with_token(&get_string(&created["token"]));
    let error = owner_agent.call_expect_error("principal.create", json!({ "display": "puppet", "kind": "user" })).await;
    assert_eq!(error, "403 forbidden");
    let input = merge_json(build_push_request("x"), json!({ "requiredRole": "viewer" }));
    let approval = team.owner.call_expect_ok("approval.request", input).await;
    let approve_input = json!({ "id": approval["id"], "approve": true });

    assert_eq!(team.owner.call_expect_error("approval.resolve", approve_input.clone()).await, "403 self_approval");
    for unauthorized_actor in [&maintainer, &owner_agent] {
        let error = unauthorized_actor.call_expect_error("approval.resolve", approve_input.clone()).await;
        assert_eq!(error, "403 forbidden");
    }
    let input = json!({ "id": approval["id"], "approve": "false" });
    let error = second_owner.call_expect_error("approval.resolve", input).await;
    assert_eq!(error, "422 invalid_input");
    let reply = second_owner.call_expect_ok("approval.resolve", json!({ "id": approval["id"] })).await;
    assert_eq!(reply["status"], "rejected");
    assert_eq!(second_owner.call_expect_error("approval.resolve", approve_input).await, "409 approval_not_pending");
}

#[tokio::test]
async fn sole_user_approves_own_agents_request() {
    let team = Team::new().await;
    let holder = team.issue_mandate(&team.owner.create_agent("mine").await, json!({})).await.holder;
    let id = create_granted_approval(&team, &holder, build_push_request("x")).await;
    holder.call_expect_ok("approval.consume", merge_json(build_push_request("x"), json!({ "id": id }))).await;
    assert_eq!(authorize_with_approval(&holder, build_push_request("x"), &id).await, "ask");
}

#[tokio::test]
async fn every_guarded_operation_accepts_approval() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "owner").await;
    let allow_with_approval =
        merge_json(build_rule("allow", &bob.id, "fs.read", "*"), json!({ "obligations": { "requireApproval": true } }));
    let ask_rules = ["lease.acquire", "principal.create", "plan.read", "memory.write"]
        .map(|action| build_rule("ask", &bob.id, action, "*"));
    team.add_rules(json!(ask_rules)).await;
    for (operation, input) in [
        ("lease.acquire", json!({ "key": "file:a" })),
        ("principal.create", json!({ "display": "x" })),
        ("plan.show", json!({})),
    ] {
        let error = bob.call_operation(operation, input.clone()).await.unwrap_err();
        assert_eq!(error.status, 428, "{operation}");
        assert_eq!(error.code, "approval_required", "{operation}");
        let input =
            merge_json(input, json!({ "approvalId": create_granted_approval(&team, &bob, error.details).await }));
        bob.call_expect_ok(operation, input.clone()).await;
        assert_eq!(bob.call_expect_error(operation, input).await, "428 approval_required", "{operation}");
    }
    team.add_rules(json!([allow_with_approval])).await;
    let holder = team.issue_mandate(&bob, json!({})).await.holder;
    holder.call_expect_ok("approval.request", json!({ "action": "fs.read", "resource": "file:src/a" })).await;
}

#[tokio::test]
async fn failed_operation_does_not_consume_approval() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "owner").await;
    team.add_rules(json!([build_rule("ask", &bob.id, "lease.acquire", "*")])).await;
    let conflicting_lease = team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:a" })).await;
    let error = bob.call_operation("lease.acquire", json!({ "key": "file:a" })).await.unwrap_err();
    let input = json!({ "key": "file:a", "approvalId": create_granted_approval(&team, &bob, error.details).await });
    assert_eq!(bob.call_expect_error("lease.acquire", input.clone()).await, "409 lease_conflict");
    team.owner.call_expect_ok("lease.release", conflicting_lease).await;
    bob.call_expect_ok("lease.acquire", input).await;
}

#[tokio::test]
async fn approval_requests_can_be_awaited_canceled_and_expire() {
    let team = Team::new().await;
    let carol = team.add_member("carol", "agent").await;
    let dave = team.add_member("dave", "agent").await;
    let holder = team.issue_mandate(&carol, json!({})).await.holder;
    let request_approval = async |commit| {
        let input = merge_json(build_push_request(commit), json!({ "ttlSeconds": 60 }));
        json!({ "id": holder.call_expect_ok("approval.request", input).await["id"] })
    };
    let awaited = request_approval("a").await;
    let canceled = request_approval("b").await;
    let unresolved = request_approval("c").await;
    assert_eq!(dave.call_expect_ok("approval.list", json!({ "mine": true })).await["approvals"], json!([]));
    for operation in ["approval.show", "approval.cancel"] {
        assert_eq!(dave.call_expect_error(operation, canceled.clone()).await, "403 forbidden");
    }
    assert_eq!(carol.call_expect_ok("approval.cancel", canceled).await["status"], "canceled");
    let long_poll = carol.call_expect_ok("approval.show", merge_json(awaited.clone(), json!({ "waitSeconds": 300 })));
    let (approval, _) = tokio::join!(
        long_poll,
        team.owner.call_expect_ok("approval.resolve", merge_json(awaited.clone(), json!({ "approve": true })))
    );
    assert_eq!(approval["status"], "approved");

    team.advance_clock(61);
    assert_eq!(authorize_with_approval(&holder, build_push_request("a"), &awaited["id"]).await, "ask");
    assert_eq!(team.owner.call_expect_ok("approval.list", json!({ "pending": true })).await["approvals"], json!([]));
    assert_eq!(team.owner.call_expect_error("approval.resolve", unresolved).await, "410 approval_expired");
    let reply = carol.call_expect_ok("approval.list", json!({ "mine": true })).await;
    assert_eq!(reply["approvals"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn ignores_approval_after_policy_raises_required_role() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "owner").await;
    let deploy_request = json!({ "action": "deploy", "resource": "live" });
    let ask_rule =
        merge_json(build_rule("ask", "*", "deploy", "*"), json!({ "obligations": { "approvalRole": "maintainer" } }));
    team.add_rules(json!([ask_rule])).await;
    let first_approval_id = create_granted_approval(&team, &bob, deploy_request.clone()).await;
    let second_approval_id = create_granted_approval(&team, &bob, deploy_request.clone()).await;
    assert_eq!(authorize_with_approval(&bob, deploy_request.clone(), &first_approval_id).await, "allow");
    team.add_rules(json!([build_rule("ask", "*", "deploy", "live")])).await;
    assert_eq!(authorize_with_approval(&bob, deploy_request, &second_approval_id).await, "ask");
}
