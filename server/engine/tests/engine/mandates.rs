//! Issuing, deriving, verifying and revoking mandates.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{Actor, IssuedMandate, Team, build_force_push, build_rule, get_string, merge_json};

/// Derives a mandate for `subject` from `parent`, with the same terms, by a call from `caller`.
async fn derive_mandate(caller: &Actor, parent: &IssuedMandate, subject: &Actor) -> IssuedMandate {
    let reply = caller.call_expect_ok("mandate.derive", json!({ "id": parent.id, "subject": subject.id })).await;
    IssuedMandate::from_reply(subject, &reply)
}

/// Derives a mandate with `terms` from `parent`, and returns an actor that presents its task token.
async fn derive_task_token(parent: &IssuedMandate, terms: Value) -> Actor {
    let derived = parent.holder.call_expect_ok("mandate.derive", merge_json(json!({ "id": parent.id }), terms)).await;
    parent.holder.with_token(&get_string(&derived["taskToken"]))
}

#[tokio::test]
async fn rejects_malformed_mandate_terms() {
    let team = Team::new().await;
    let carol = team.add_member("carol", "agent").await;
    let valid_terms = json!({ "subject": "carol", "task": team.create_task("Work").await, "paths": ["src"] });
    for (overrides, expected) in [
        (json!({ "paths": [] }), "422 invalid_mandate"),
        (json!({ "paths": ["."] }), "422 invalid_mandate_path"),
        (json!({ "paths": ["../x"] }), "422 invalid_mandate_path"),
        (json!({ "paths": ["/etc"] }), "422 invalid_mandate_path"),
        (json!({ "paths": [".git/hooks"] }), "422 invalid_mandate_path"),
        (json!({ "paths": "src" }), "422 invalid_input"),
        (json!({ "memory": [""] }), "422 invalid_mandate"),
        (json!({ "branches": ["-x"] }), "422 invalid_branch"),
        (json!({ "maxWrites": -1 }), "422 invalid_max_writes"),
        (json!({ "subject": "nobody" }), "404 principal_not_found"),
        (json!({ "task": "tsk_none" }), "404 task_not_found"),
    ] {
        let input = merge_json(valid_terms.clone(), overrides.clone());
        let error = team.owner.call_expect_error("mandate.issue", input).await;
        assert_eq!(error, expected, "{overrides}");
    }
    let claims = team.owner.call_expect_ok("mandate.issue", valid_terms.clone()).await["mandate"]["claims"].clone();
    assert_eq!(claims["scope"]["branches"], json!([format!("tp/{}", get_string(&valid_terms["task"])), "main"]));
    team.owner.call_expect_ok("principal.disable", json!({ "id": carol.id })).await;
    assert_eq!(team.owner.call_expect_error("mandate.issue", valid_terms).await, "403 principal_disabled");
}

#[tokio::test]
async fn policy_restricts_mandate_issuance() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "maintainer").await;
    let conditions =
        json!({ "conditions": { "any": [{ "field": "request.paths", "op": "matches", "value": "infra*" }] } });
    team.add_rules(json!([merge_json(build_rule("deny", "role:maintainer", "mandate.issue", "*"), conditions)])).await;
    let terms = json!({ "subject": "bob", "task": team.create_task("Work").await, "paths": ["src", "infra/db"] });
    assert_eq!(bob.call_expect_error("mandate.issue", terms.clone()).await, "403 forbidden");
    bob.call_expect_ok("mandate.issue", merge_json(terms, json!({ "paths": ["src"] }))).await;
}

#[tokio::test]
async fn accepts_mandate_only_from_subject_unmodified_and_unexpired() {
    let team = Team::new().await;
    let carol = team.add_member("carol", "agent").await;
    let mandate = team.issue_mandate(&carol, json!({ "ttlSeconds": 1 })).await;
    for (action, resource, expected) in [
        ("fs.read", "file:src/a", "allow"),
        ("fs.read", "file:srcx", "deny"),
        ("fs.read", "disk:c", "deny"),
        ("task.submit", "task:other", "deny"),
    ] {
        assert_eq!(mandate.holder.get_decision(action, resource).await, expected, "{resource}");
    }
    let error = team.owner.with_mandate(&mandate.signed_token).call_expect_error("me", json!({})).await;
    assert_eq!(error, "403 mandate_subject_mismatch");

    let parts: Vec<&str> = mandate.signed_token.split('.').collect();
    let payload = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(parts[1]).unwrap()).unwrap();
    let widened_payload = BASE64_URL_SAFE_NO_PAD.encode(payload.replace("\"src\"", "\"**\""));
    for forged_token in [format!("{}.{widened_payload}.{}", parts[0], parts[2]), "nonsense".into()] {
        let error = carol.with_mandate(&forged_token).call_expect_error("me", json!({})).await;
        assert_eq!(error, "403 invalid_mandate_signature");
    }
    team.advance_clock(55);
    mandate.holder.call_expect_ok("me", json!({})).await;
    team.advance_clock(6);
    assert_eq!(mandate.holder.call_expect_error("me", json!({})).await, "403 mandate_expired");
}

#[tokio::test]
async fn mandate_restricts_holder_on_every_operation() {
    let team = Team::new().await;
    let holder = team.issue_mandate(&team.owner, json!({})).await.holder;
    for (operation, input) in [
        ("principal.create", json!({ "display": "x" })),
        ("token.create", json!({})),
        ("sign_in.code", json!({})),
        ("agent.create", json!({ "display": "x" })),
        ("project.set", json!({})),
        ("mandate.list", json!({})),
    ] {
        assert_eq!(holder.call_expect_error(operation, input.clone()).await, "403 forbidden", "{operation}");
        team.owner.call_expect_ok(operation, input).await;
    }
    assert_eq!(holder.get_decision("fs.read", "file:docs/a").await, "deny");
}

#[tokio::test]
async fn derived_mandate_is_separate_record_and_cannot_exceed_parent() {
    let team = Team::new().await;
    let carol = team.add_member("carol", "agent").await;
    let bob = team.add_member("bob", "maintainer").await;
    let parent = team.issue_mandate(&carol, json!({ "maxWrites": 5 })).await;
    let wider_terms = [
        json!({ "paths": ["**"] }),
        json!({ "actions": ["*"] }),
        json!({ "branches": ["release"] }),
        json!({ "memory": ["ops"] }),
        json!({ "ttlSeconds": 7200 }),
        json!({ "maxWrites": 6 }),
    ];
    for terms in wider_terms {
        let input = merge_json(json!({ "id": parent.id }), terms);
        let error = parent.holder.call_expect_error("mandate.derive", input).await;
        assert_eq!(error, "403 mandate_expansion");
    }
    let error = bob.call_expect_error("mandate.derive", json!({ "id": parent.id, "subject": "bob" })).await;
    assert_eq!(error, "403 forbidden");

    let child = parent.holder.call_expect_ok("mandate.derive", json!({ "id": parent.id, "paths": ["src/ui"] })).await;
    assert_ne!(child["mandate"]["id"], parent.id);
    assert_eq!(child["mandate"]["parentId"], parent.id);
    let child_holder = carol.with_token(&get_string(&child["taskToken"]));
    assert_eq!(child_holder.get_decision("fs.read", "file:src/ui/a").await, "allow");
    assert_eq!(child_holder.get_decision("fs.read", "file:src/a").await, "deny");
    assert_eq!(child_holder.call_expect_error("mandate.derive", json!({ "id": parent.id })).await, "403 forbidden");

    parent.holder.call_expect_ok("mandate.revoke", json!({ "id": child["mandate"]["id"] })).await;
    assert_eq!(child_holder.call_expect_error("me", json!({})).await, "401 invalid_token");
    parent.holder.call_expect_ok("me", json!({})).await;
}

#[tokio::test]
async fn counts_writes_against_ancestor_mandates() {
    let team = Team::new().await;
    let carol = team.add_member("carol", "agent").await;
    let helper = team.add_member("helper", "agent").await;
    let parent = team.issue_mandate(&carol, json!({ "maxWrites": 3 })).await;
    let child = derive_mandate(&parent.holder, &parent, &helper).await;
    parent.holder.call_expect_ok("lease.acquire", json!({ "key": "dir:src" })).await;
    let dry_run = json!({ "action": "fs.write", "resource": "file:src/a", "consume": false });
    assert_eq!(child.holder.call_expect_ok("authorize", dry_run).await["dryRun"], true);

    for (mandate, expected) in
        [(&child, "allow"), (&parent, "allow"), (&child, "allow"), (&child, "deny"), (&parent, "deny")]
    {
        assert_eq!(mandate.holder.get_decision("fs.write", "file:src/a").await, expected);
    }
    assert_eq!(team.list_events("write.").await.len(), 3);
    assert_eq!(team.list_events("decision.").await.len(), 2);
}

#[tokio::test]
async fn revocation_ends_child_mandates_leases_approvals_and_streams() {
    let team = Team::new().await;
    let carol = team.add_member("carol", "agent").await;
    let helper = team.add_member("helper", "agent").await;
    let parent = team.issue_mandate(&carol, json!({})).await;
    let child = derive_mandate(&team.owner, &parent, &helper).await;
    let old_lease = child.holder.call_expect_ok("lease.acquire", json!({ "key": "file:src/a" })).await;
    let approval = child.holder.call_expect_ok("approval.request", build_force_push("main")).await;
    let mut stream = child.holder.open_stream().await.unwrap();
    stream.read_events().await.unwrap();

    for _ in 0..2 {
        team.owner.call_expect_ok("mandate.revoke", json!({ "id": parent.id })).await;
    }
    assert_eq!(child.holder.call_expect_error("me", json!({})).await, "403 mandate_revoked");
    assert_eq!(team.owner.call_expect_ok("approval.show", json!({ "id": approval["id"] })).await["status"], "canceled");
    assert_eq!(stream.read_events().await.unwrap_err().code, "mandate_revoked");
    let new_lease = team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:src/a" })).await;
    assert!(new_lease["fencing"].as_u64() > old_lease["fencing"].as_u64());
    assert_eq!(team.list_events("mandate.revoked").await.len(), 2);
}

#[tokio::test]
async fn maintainer_revokes_only_mandates_they_issued() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "maintainer").await;
    let carol = team.add_member("carol", "agent").await;
    let owners_mandate = team.issue_mandate(&carol, json!({})).await;
    let input = json!({ "subject": "carol", "task": owners_mandate.task_id, "paths": ["docs"] });
    let bobs_mandate = bob.call_expect_ok("mandate.issue", input).await;
    assert_eq!(bob.call_expect_error("mandate.revoke", json!({ "id": owners_mandate.id })).await, "403 forbidden");
    bob.call_expect_ok("mandate.revoke", json!({ "id": bobs_mandate["mandate"]["id"] })).await;
}

#[tokio::test]
async fn verifies_mandates_with_only_public_keys_across_rotation() {
    let mut team = Team::new().await;
    let carol = team.add_member("carol", "agent").await;
    let old_mandate = team.issue_mandate(&carol, json!({})).await;
    let keys = team.owner.call_expect_ok("key.rotate", json!({})).await["keys"].clone();
    let new_mandate = team.issue_mandate(&carol, json!({})).await;
    let new_key = get_string(&keys[0]["pem"]);
    let old_key = get_string(&keys[1]["pem"]);

    assert_eq!(team.verify_mandate(&old_mandate.signed_token, &old_key).unwrap(), old_mandate.id);
    assert!(team.verify_mandate(&new_mandate.signed_token, &new_key).is_ok());
    assert!(team.verify_mandate(&new_mandate.signed_token, &old_key).is_err());
    team.restart_engine().await;
    for mandate in [&old_mandate, &new_mandate] {
        mandate.holder.reconnect_to(&team).call_expect_ok("me", json!({})).await;
    }
    let listed_output =
        json!([team.owner.call_expect_ok("mandate.list", json!({})).await, team.list_events("").await]).to_string();
    assert!(listed_output.contains(&new_mandate.id));
    assert!(!listed_output.contains(&new_mandate.signed_token));
}

#[tokio::test]
async fn rejects_signed_header_with_unknown_version_algorithm_or_key() {
    let team = Team::new().await;
    let mandate = team.issue_mandate(&team.owner, json!({})).await;
    let payload = mandate.signed_token.split('.').nth(1).unwrap();
    for (overrides, expects_valid) in [
        (json!({}), true),
        (json!({ "v": 2 }), false),
        (json!({ "alg": "none" }), false),
        (json!({ "kid": "0" }), false),
    ] {
        let header = merge_json(json!({ "alg": "Ed25519", "kid": team.get_signing_key_id(), "v": 1 }), overrides);
        let message = format!("{}.{payload}", BASE64_URL_SAFE_NO_PAD.encode(header.to_string()));
        let token = format!("{message}.{}", team.sign_message(&message));
        assert_eq!(team.is_valid_mandate(&token), expects_valid, "{header}");
    }
}

#[tokio::test]
async fn task_token_follows_current_role_of_principal() {
    let team = Team::new().await;
    let bot = team.add_member("bot", "agent").await;
    let worker = derive_task_token(&team.issue_mandate(&bot, json!({})).await, json!({})).await;
    assert_eq!(worker.get_decision("lease.acquire", "file:src/a").await, "allow");
    team.owner.call_expect_ok("role.grant", json!({ "principalId": "bot", "role": "viewer", "replace": true })).await;
    assert_eq!(worker.get_decision("lease.acquire", "file:src/a").await, "deny");
}

#[tokio::test]
async fn narrowed_token_cannot_release_lease_outside_its_paths() {
    let team = Team::new().await;
    let parent = team.issue_mandate(&team.add_member("bot", "agent").await, json!({})).await;
    let narrowed_worker = derive_task_token(&parent, json!({ "paths": ["src/a"] })).await;
    let input = json!({ "keys": ["file:src/a", "file:src/b"] });
    let leases = parent.holder.call_expect_ok("lease.acquire_all", input).await;
    narrowed_worker.call_expect_ok("lease.release", json!({ "id": leases["leases"][0]["id"] })).await;
    let error = narrowed_worker.call_expect_error("lease.release", json!({ "id": leases["leases"][1]["id"] })).await;
    assert_eq!(error, "403 forbidden");
}

#[tokio::test]
async fn token_reset_revokes_task_tokens() {
    let team = Team::new().await;
    let bot = team.add_member("bot", "agent").await;
    let mandate = team.issue_mandate(&bot, json!({})).await;
    let worker = derive_task_token(&mandate, json!({})).await;
    let new_token = team.owner.call_expect_ok("token.create", json!({ "principalId": "bot", "reset": true })).await;
    assert_eq!(worker.call_expect_error("me", json!({})).await, "401 invalid_token");
    bot.with_token(&get_string(&new_token["token"]))
        .with_mandate(&mandate.signed_token)
        .call_expect_ok("me", json!({}))
        .await;
}

#[tokio::test]
async fn concurrent_rotations_keep_every_key() {
    let mut team = Team::new().await;
    join_all((0..8).map(|_| team.owner.call_expect_ok("key.rotate", json!({})))).await;
    team.restart_engine().await;
    assert_eq!(team.owner.call_expect_ok("key.list", json!({})).await["keys"].as_array().unwrap().len(), 9);
}
