//! Principals, roles, tokens, projects and settings.

use serde_json::json;

use crate::support::{PROJECT, Team, build_rule, create_repository, get_string};

#[tokio::test]
async fn restores_team_after_restart() {
    let mut team = Team::new().await;
    let bob = team.add_member("bob", "contributor").await;
    team.restart_engine().await;
    let identity = bob.reconnect_to(&team).call_expect_ok("me", json!({})).await;
    assert_eq!(identity["roles"], json!(["maintainer"]));
    assert_eq!(identity["project"], PROJECT);
    assert_eq!(team.owner.call_expect_ok("audit.verify", json!({})).await["ok"], true);
    assert_eq!(team.list_events("principal.,role.*").await.len(), 4);
}

#[tokio::test]
async fn isolates_projects() {
    let team = Team::new().await;
    let repository = create_repository();
    let bob = team.add_member("bob", "owner").await;
    assert_eq!(bob.call_expect_error("project.add", json!({ "name": "blog" })).await, "403 forbidden");
    team.owner.call_expect_ok("project.add", json!({ "name": "Blog", "repoPath": repository.path() })).await;

    let error = team.owner.call_operation("lease.list", json!({})).await.unwrap_err();
    assert_eq!(error.code, "project_required");
    assert_eq!(error.details["projects"], json!(["blog", PROJECT]));
    for project in ["blog", PROJECT] {
        team.owner.with_project(project).call_expect_ok("lease.acquire", json!({ "key": "file:a.rs" })).await;
    }
    assert_eq!(bob.call_expect_ok("lease.list", json!({})).await["leases"].as_array().unwrap().len(), 1);
    assert_eq!(bob.with_project("blog").call_expect_error("lease.list", json!({})).await, "403 forbidden");
    assert_eq!(bob.with_project("nowhere").call_expect_error("lease.list", json!({})).await, "403 forbidden");
    assert!(!bob.call_expect_ok("event.list", json!({})).await.to_string().contains("blog"));
}

#[tokio::test]
async fn disabling_or_removing_user_also_applies_to_their_agents() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "maintainer").await;
    let agent = bob.create_agent("bob-claude").await;
    assert_eq!(agent.call_expect_error("agent.create", json!({ "display": "mine" })).await, "403 forbidden");

    team.owner.call_expect_ok("principal.disable", json!({ "id": "bob" })).await;
    assert_eq!(agent.call_expect_error("me", json!({})).await, "403 principal_disabled");
    team.owner.call_expect_ok("principal.enable", json!({ "id": "bob" })).await;
    let second_token = get_string(&agent.call_expect_ok("token.create", json!({})).await["token"]);

    team.owner.call_expect_ok("principal.remove", json!({ "id": "bob" })).await;
    assert_eq!(agent.with_token(&second_token).call_expect_error("me", json!({})).await, "401 invalid_token");
    let history = team.owner.call_expect_ok("event.list", json!({ "actor": "bob" })).await;
    assert_eq!(history["events"][0]["type"], "principal.created");
}

#[tokio::test]
async fn expires_and_revokes_tokens_individually() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "viewer").await;
    let laptop_token = bob.call_expect_ok("token.create", json!({ "label": "laptop" })).await;
    let short_lived_actor =
        bob.with_token(&get_string(&bob.call_expect_ok("token.create", json!({ "ttlSeconds": 60 })).await["token"]));
    let reply = short_lived_actor.call_expect_ok("token.create", json!({})).await;
    assert!(reply["expiresAt"].is_string(), "a token that is created with an expiring token must expire too");

    bob.call_expect_ok("token.revoke", json!({ "id": laptop_token["id"] })).await;
    let error = bob.with_token(&get_string(&laptop_token["token"])).call_expect_error("me", json!({})).await;
    assert_eq!(error, "401 invalid_token");
    team.advance_clock(61);
    assert_eq!(short_lived_actor.call_expect_error("me", json!({})).await, "401 invalid_token");

    let token_list = bob.call_expect_ok("token.list", json!({})).await;
    assert!(token_list["tokens"][0]["lastUsedAt"].is_string());
    assert!(token_list["tokens"][1]["revokedAt"].is_string());
    assert!(!token_list.to_string().contains("tp_"));
    assert!(!token_list.to_string().contains("hash"));
}

#[tokio::test]
async fn rejects_demoting_removing_or_disabling_last_owner() {
    let team = Team::new().await;
    let demotion = json!({ "principalId": "alice", "role": "viewer", "replace": true });
    assert_eq!(team.owner.call_expect_error("role.grant", demotion.clone()).await, "409 last_owner");
    assert_eq!(team.owner.call_expect_error("principal.remove", json!({ "id": "alice" })).await, "409 last_owner");
    assert_eq!(team.owner.call_expect_error("principal.disable", json!({ "id": "alice" })).await, "409 self_disable");
    team.add_member("bob", "admin").await;
    team.owner.call_expect_ok("role.grant", demotion).await;
    assert_eq!(team.owner.call_expect_ok("me", json!({})).await["roles"], json!(["viewer"]));
}

#[tokio::test]
async fn delegated_permission_does_not_reach_higher_roles() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "maintainer").await;
    team.add_member("carol", "viewer").await;
    let delegation_rules =
        ["role.grant", "principal.*"].map(|action| build_rule("allow", "role:maintainer", action, "*"));
    team.add_rules(json!(delegation_rules)).await;

    bob.call_expect_ok("role.grant", json!({ "principalId": "carol", "role": "maintainer" })).await;
    let error = bob.call_expect_error("role.grant", json!({ "principalId": "bob", "role": "owner" })).await;
    assert_eq!(error, "403 forbidden");
    let error = bob.call_expect_error("role.revoke", json!({ "principalId": "alice", "role": "owner" })).await;
    assert_eq!(error, "403 forbidden");
    let error = bob.call_expect_error("principal.create", json!({ "display": "x", "roles": ["owner"] })).await;
    assert_eq!(error, "403 forbidden");
    assert_eq!(bob.call_expect_error("principal.disable", json!({ "id": "alice" })).await, "403 forbidden");
    bob.call_expect_ok("principal.disable", json!({ "id": "carol" })).await;
}

#[tokio::test]
async fn project_owner_cannot_affect_other_project_through_shared_member() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "owner").await;
    let carol = team.add_member("carol", "maintainer").await;
    team.owner.call_expect_ok("project.add", json!({ "name": "blog" })).await;
    let input = json!({ "principalId": "carol", "role": "owner" });
    team.owner.with_project("blog").call_expect_ok("role.grant", input).await;

    assert_eq!(bob.call_expect_error("principal.disable", json!({ "id": "carol" })).await, "403 forbidden");
    let error = bob.call_expect_error("token.create", json!({ "principalId": "carol", "reset": true })).await;
    assert_eq!(error, "403 forbidden");
    bob.call_expect_ok("principal.remove", json!({ "id": "carol" })).await;
    let reply = carol.call_expect_ok("me", json!({})).await;
    assert_eq!(reply["projects"], json!([{ "project": "blog", "roles": ["owner"] }]));
}

#[tokio::test]
async fn team_owner_creates_another_users_token_only_by_reset() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "maintainer").await;
    let agent = bob.create_agent("bobs").await;
    assert_eq!(team.owner.call_expect_error("token.create", json!({ "principalId": "bob" })).await, "403 forbidden");

    let new_token = team.owner.call_expect_ok("token.create", json!({ "principalId": "bob", "reset": true })).await;
    for revoked_actor in [&bob, &agent] {
        assert_eq!(revoked_actor.call_expect_error("me", json!({})).await, "401 invalid_token");
    }
    bob.with_token(&get_string(&new_token["token"])).call_expect_ok("me", json!({})).await;
    assert_eq!(team.list_events("token.reset").await[0]["actor"], team.owner.id);
}

#[tokio::test]
async fn revoking_token_ends_its_sessions() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "viewer").await;
    let code = bob.call_expect_ok("sign_in.code", json!({})).await["code"].clone();
    assert_eq!(bob.with_token(&get_string(&code)).call_expect_error("me", json!({})).await, "401 invalid_token");
    let session = bob.with_token(&get_string(&bob.call_expect_ok("sign_in", json!({ "code": code })).await["token"]));
    assert_eq!(bob.call_expect_error("sign_in", json!({ "code": code })).await, "401 invalid_code");

    let token_id = session.call_expect_ok("token.list", json!({})).await["tokens"][0]["id"].clone();
    bob.call_expect_ok("token.revoke", json!({ "id": token_id })).await;
    assert_eq!(session.call_expect_error("me", json!({})).await, "401 invalid_token");
}

#[tokio::test]
async fn rate_limits_each_principal_separately() {
    let team = Team::with_rate_limit(3).await;
    let bob = team.add_member("bob", "viewer").await;
    for _ in 0..3 {
        bob.call_expect_ok("me", json!({})).await;
    }
    assert_eq!(bob.call_expect_error("me", json!({})).await, "429 rate_limited");
    team.owner.call_expect_ok("me", json!({})).await;
}

#[tokio::test]
async fn validates_setting_names_and_types() {
    let team = Team::new().await;
    let set_settings = async |settings| team.owner.call_operation("project.set", json!({ "settings": settings })).await;
    assert_eq!(
        set_settings(json!({ "sharedPaths": ["./a.lock"] })).await.unwrap()["settings"]["sharedPaths"],
        json!(["a.lock"])
    );
    assert!(set_settings(json!({ "sharedPath": [] })).await.unwrap_err().message.contains("sharedPath"));
    assert_eq!(set_settings(json!({ "sharedPaths": ["../x"] })).await.unwrap_err().code, "invalid_setting");
    assert_eq!(set_settings(json!({ "sharedPaths": null })).await.unwrap()["settings"]["sharedPaths"], json!([]));

    let input = json!({ "display": "robot", "roles": ["owner"] });
    let owner_agent = team.owner.call_expect_ok("principal.create", input).await;
    let checks = json!({ "settings": { "checks": ["true"] } });
    let error =
        team.owner.with_token(&get_string(&owner_agent["token"])).call_expect_error("project.set", checks).await;
    assert_eq!(error, "403 forbidden");
}

#[tokio::test]
async fn rejects_repository_symlinked_outside_allowed_roots() {
    let inside = create_repository();
    let outside = create_repository();
    std::os::unix::fs::symlink(outside.path(), inside.path().join("link")).unwrap();
    let team = Team::with_repository_root(inside.path()).await;
    let input = json!({ "name": "blog", "repoPath": inside.path().join("link") });
    assert_eq!(team.owner.call_expect_error("project.add", input).await, "403 repo_not_allowed");
}

#[tokio::test]
async fn rejects_agent_named_like_user() {
    let team = Team::new().await;
    let vera = team.add_member("vera", "viewer").await;
    assert_eq!(vera.call_expect_error("agent.create", json!({ "display": " Alice" })).await, "409 name_taken");
    team.owner.create_agent("helper").await;
    vera.create_agent("helper").await;
}

#[tokio::test]
async fn only_team_owner_grants_secrets_to_project() {
    let team = Team::new().await;
    let olga = team.add_member("olga", "owner").await;
    let build_check_settings =
        |command| json!({ "settings": { "checks": [{ "command": command, "secrets": ["NPM_TOKEN"] }] } });
    assert_eq!(olga.call_expect_error("project.set", build_check_settings("npm test")).await, "403 forbidden");
    team.owner.call_expect_ok("project.set", build_check_settings("npm test")).await;
    olga.call_expect_ok("project.set", build_check_settings("npm run all")).await;
    let error = olga.call_expect_error("project.set", json!({ "settings": { "setupSecrets": ["DEPLOY"] } })).await;
    assert_eq!(error, "403 forbidden");
}

#[tokio::test]
async fn latest_invitation_determines_role() {
    let team = Team::new().await;
    team.owner.call_expect_ok("invite.create", json!({ "display": "bob", "role": "owner" })).await;
    team.owner.call_expect_ok("invite.create", json!({ "display": "bob", "role": "viewer" })).await;
    let code = team.owner.call_expect_ok("invite.create", json!({ "display": "bob" })).await["code"].clone();
    let bob = team
        .owner
        .with_token(&get_string(&team.owner.call_expect_ok("invite.accept", json!({ "code": code })).await["token"]));
    assert_eq!(bob.call_expect_ok("me", json!({})).await["roles"], json!(["viewer"]));
}

#[tokio::test]
async fn recovery_revokes_tokens_of_owners_agents() {
    let team = Team::new().await;
    let owners_agent = team.owner.create_agent("mine").await;
    let unrelated_agent = team.add_member("bot", "agent").await;
    team.recover_owner().await;
    assert_eq!(owners_agent.call_expect_error("me", json!({})).await, "401 invalid_token");
    unrelated_agent.call_expect_ok("me", json!({})).await;
}
