//! Policy evaluation, linting and updates.

use insta::assert_snapshot;
use serde_json::{Value, json};
use teamplane_model::policy::Policy;

use crate::support::{Team, as_array, build_force_push, build_rule, get_string, merge_json};

/// Returns `rule` with one condition, which compares `field` with `value` using the operator `op`.
fn with_condition(rule: Value, field: &str, op: &str, value: Value) -> Value {
    merge_json(rule, json!({ "conditions": { "all": [{ "field": field, "op": op, "value": value }] } }))
}

#[tokio::test]
async fn deny_rule_matches_every_spelling_of_resource() {
    let team = Team::new().await;
    team.add_rules(json!([
        build_rule("deny", "*", "fs.*", "file:secrets/**"),
        build_rule("deny", "*", "git.push", "branch:main")
    ]))
    .await;
    let equivalent_resources = [
        "file:./secrets/k",
        "file:a/../secrets/k",
        "file:secrets\\k",
        "FILE:Secrets/k",
        "dir:secrets",
        "dir:.",
        "symbol:secrets/k.rs#f",
    ];
    for resource in equivalent_resources {
        assert_eq!(team.owner.get_decision("fs.read", resource).await, "deny", "{resource}");
    }
    assert_eq!(team.owner.get_decision("git.push", "branch:refs/heads/main").await, "deny");
    for resource in ["file:secrets.md", "dir:secrets-ui", "dir:src"] {
        assert_eq!(team.owner.get_decision("fs.read", resource).await, "allow", "{resource}");
    }
    let outside_request = json!({ "action": "fs.read", "resource": "file:../secrets/k" });
    assert_eq!(team.owner.call_expect_error("authorize", outside_request).await, "422 invalid_resource");
}

#[tokio::test]
async fn evaluates_every_condition_operator_to_true_and_false() {
    let team = Team::new().await;
    let cases = [
        ("eq", json!(2), json!(2.0), json!(3)),
        ("ne", json!("a"), json!("b"), json!("a")),
        ("in", json!(["a", "b"]), json!("b"), json!("c")),
        ("not_in", json!(["a"]), Value::Null, json!("a")),
        ("gt", json!(2), json!(3), json!(2)),
        ("gte", json!(2), json!(2), json!(1)),
        ("lt", json!(2), json!(1), json!(2)),
        ("lte", json!(2), json!(2), Value::Null),
        ("exists", Value::Null, json!(false), Value::Null),
        ("matches", json!("v?.*"), json!(["x", "v1.2"]), json!("v12.0")),
    ];
    for (op, value, matching_value, other_value) in cases {
        team.add_rules(json!([with_condition(build_rule("deny", "*", op, "*"), "build.size", op, value)])).await;
        for (field_value, expected) in [(matching_value, "deny"), (other_value, "allow")] {
            let request = json!({ "action": op, "resource": "x", "fields": { "build": { "size": field_value } } });
            let reply = team.owner.call_expect_ok("authorize", request).await;
            assert_eq!(reply["decision"], expected, "{op} on {field_value}");
        }
    }
}

#[tokio::test]
async fn server_fields_override_caller_fields_and_type_mismatch_denies() {
    let team = Team::new().await;
    let action_rule =
        with_condition(build_rule("deny", "*", "*", "branch:live"), "request.action", "eq", json!("git.push"));
    team.add_rules(json!([
        action_rule,
        with_condition(build_rule("deny", "*", "night", "*"), "time.hour", "lt", json!(24))
    ]))
    .await;
    let get_decision = async |action, resource, fields| {
        let request = json!({ "action": action, "resource": resource, "fields": fields });
        get_string(&team.owner.call_expect_ok("authorize", request).await["decision"])
    };
    assert_eq!(get_decision("git.push", "branch:live", json!({ "request": { "action": "fs.read" } })).await, "deny");
    assert_eq!(get_decision("night", "x", json!({ "time": { "hour": 99 } })).await, "deny");
    assert_eq!(get_decision("git.push", "branch:main", json!({ "request": { "force": "true" } })).await, "deny");
    assert_eq!(get_decision("git.push", "branch:main", json!({ "request": { "force": true } })).await, "ask");
    assert_eq!(get_decision("git.push", "branch:main", json!({ "request": { "force": false } })).await, "allow");
}

#[tokio::test]
async fn broad_allow_rule_keeps_obligations_except_for_owner() {
    let team = Team::new().await;
    let carol = team.add_member("carol", "agent").await;
    let mut policy = team.owner.call_expect_ok("policy.show", json!({})).await;
    let rules = policy["rules"].as_array_mut().unwrap();
    rules.insert(0, build_rule("allow", "*", "fs.write", "*"));
    rules.push(merge_json(build_rule("allow", "*", "fs.*", "*"), json!({ "obligations": { "requireMandate": true } })));
    team.owner.call_expect_ok("policy.put", policy).await;

    let decision = carol.call_expect_ok("authorize", json!({ "action": "fs.write", "resource": "file:a" })).await;
    assert_eq!(decision["decision"], "deny");
    assert_eq!(decision["mandateOk"], false);
    assert_eq!(decision["matchedRules"].as_array().unwrap().len(), 3);
    assert_eq!(team.owner.get_decision("fs.write", "file:a").await, "allow");
}

#[tokio::test]
async fn limits_agent_to_permissions_of_its_user() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "maintainer").await;
    let vera = team.add_member("vera", "viewer").await;
    let bobs_agent = bob.create_agent("b").await;
    let veras_agent = vera.create_agent("v").await;
    assert_eq!(bobs_agent.get_decision("plan.claim", "plan").await, "allow");
    assert_eq!(veras_agent.get_decision("plan.claim", "plan").await, "deny");
    assert_eq!(bobs_agent.get_decision("task.create", "task:*").await, "deny");
    assert_eq!(bobs_agent.get_decision("memory.write", "memory:team").await, "allow");
    assert_eq!(team.add_member("stray", "agent").await.get_decision("memory.write", "memory:team").await, "deny");

    team.add_rules(json!([build_rule("deny", &format!("user:{}", bob.id), "plan.claim", "*")])).await;
    assert_eq!(bobs_agent.get_decision("plan.claim", "plan").await, "deny");
}

#[tokio::test]
async fn enforces_size_ttl_and_mandate_scope_obligations() {
    let team = Team::new().await;
    let carol = team.add_member("carol", "agent").await;
    let build_allow_rule = |action, obligations| {
        merge_json(build_rule("allow", "role:agent", action, "scope:mandate"), json!({ "obligations": obligations }))
    };
    team.add_rules(json!([
        build_allow_rule("upload", json!({ "maxBytes": 10 })),
        build_allow_rule("lease.acquire", json!({ "ttlSeconds": 45 }))
    ]))
    .await;
    let holder = team.issue_mandate(&carol, json!({ "actions": ["*"] })).await.holder;
    for (resource, bytes, expected) in
        [("file:src/a", 10, "allow"), ("file:src/a", 11, "deny"), ("file:lib/a", 1, "deny")]
    {
        let request = json!({ "action": "upload", "resource": resource, "fields": { "request": { "bytes": bytes } } });
        assert_eq!(holder.call_expect_ok("authorize", request).await["decision"], expected, "{resource} {bytes}");
    }
    holder.call_expect_ok("lease.acquire", json!({ "key": "file:src/a", "ttlSeconds": 7000 })).await;
    team.advance_clock(46);
    holder.call_expect_ok("lease.acquire", json!({ "key": "file:src/a" })).await;
}

#[test]
fn lint_reports_path_of_each_problem() {
    let build_deny_rule = || build_rule("deny", "*", "fs.write", "file:a");
    let invalid_rules = [
        (merge_json(build_deny_rule(), json!({ "condtions": {} })), "unknown field `condtions`"),
        (with_condition(build_deny_rule(), "x", "equals", json!(1)), "rules[0].conditions.all[0].op"),
        (
            with_condition(build_deny_rule(), "x", "gt", json!("1")),
            "rules[0].conditions.all[0].value: gt takes a number",
        ),
        (with_condition(build_deny_rule(), "actor.role", "eq", json!("owner")), "rules[0].conditions.all[0].field"),
        (merge_json(build_deny_rule(), json!({ "principals": ["role:onwer"] })), "rules[0].principals[0]"),
        (merge_json(build_deny_rule(), json!({ "actions": [7] })), "rules[0].actions[0]"),
        (merge_json(build_deny_rule(), json!({ "actions": [] })), "rules[0].actions: must not be empty"),
        (merge_json(build_deny_rule(), json!({ "resources": ["file:./secrets/**"] })), "write it as file:secrets/**"),
        (merge_json(build_deny_rule(), json!({ "obligations": { "requireLeese": true } })), "rules[0].obligations"),
    ];
    for (rule, expected) in invalid_rules {
        let (policy, lint) = Policy::lint_document(&json!({ "version": 1, "default": "deny", "rules": [rule] }));
        assert!(policy.is_none(), "{expected}: {:?}", lint.problems);
        assert!(lint.problems.join("\n").contains(expected), "{expected}: {:?}", lint.problems);
    }
    let (_, lint) = Policy::lint_document(&json!({ "version": 1, "default": "deny" }));
    assert!(lint.problems[0].contains("rules"));
    let (_, lint) = Policy::lint_document(
        &json!({ "version": 1, "default": "ask", "rules": [build_deny_rule(), build_deny_rule()] }),
    );
    assert_eq!(lint.problems.len(), 2);
}

#[test]
fn lint_notes_shadowed_rules_and_missing_standard_rules() {
    let rules =
        [build_rule("allow", "role:agent", "fs.write", "file:a/b"), build_rule("deny", "*", "fs.*", "file:a/*")];
    let (policy, lint) = Policy::lint_document(&json!({ "version": 1, "default": "deny", "rules": rules }));
    assert!(policy.is_some());
    assert!(lint.notes[0].contains("never decides"));
    assert!(lint.notes[1].contains("plan-read"));

    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/policies")).unwrap();
    let examples = examples.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap().parse().unwrap());
    for document in examples.chain([json!(Policy::load_default().unwrap())]) {
        let (_, lint) = Policy::lint_document(&document);
        assert_eq!(lint, Default::default());
    }
}

#[tokio::test]
async fn rejects_policy_update_that_locks_out_owners_or_has_stale_version() {
    let team = Team::new().await;
    let policy = team.owner.call_expect_ok("policy.show", json!({})).await;
    for effect in ["deny", "ask"] {
        let rules = json!({ "rules": [build_rule("allow", "*", "*", "*"), build_rule(effect, "*", "policy.*", "*")] });
        let error = team.owner.call_expect_error("policy.put", merge_json(policy.clone(), rules)).await;
        assert_eq!(error, "422 invalid_policy");
    }
    let versioned_policy = merge_json(policy, json!({ "ifVersion": 1 }));
    assert_eq!(team.owner.call_expect_ok("policy.put", versioned_policy.clone()).await["version"], 2);
    assert_eq!(team.owner.call_expect_error("policy.put", versioned_policy).await, "409 version_conflict");
}

#[tokio::test]
async fn explain_lists_each_gate_with_fix_and_appends_no_event() {
    let team = Team::new().await;
    let holder = team.issue_mandate(&team.add_member("carol", "agent").await, json!({})).await.holder;
    let request = json!({ "action": "fs.write", "resource": "file:docs/a" });
    let seq_before = team.get_log_head()["seq"].take();
    let explanation = holder.call_expect_ok("policy.explain", request.clone()).await;
    let format_gate = |gate: &Value| format!("{}: has_fix={}\n", get_string(&gate["gate"]), gate["fix"].is_string());
    let gates: String = as_array(&explanation["gates"]).iter().map(format_gate).collect();
    assert_snapshot!(gates, @r"
    policy: has_fix=false
    mandate: has_fix=true
    lease: has_fix=true
    write_limit: has_fix=false
    ");

    let draft = json!({ "policy": { "version": 1, "default": "allow", "rules": [] }, "principal": "carol" });
    assert_eq!(team.owner.call_expect_ok("policy.explain", merge_json(request, draft)).await["decision"], "allow");
    assert_eq!(team.get_log_head()["seq"].take(), seq_before);
}

#[tokio::test]
async fn force_push_to_base_branch_requires_approval_for_any_base_name() {
    let team = Team::new().await;
    team.owner.call_expect_ok("project.add", json!({ "name": "old", "baseBranch": "master" })).await;
    for (branch, expected) in [("master", "ask"), ("main", "ask"), ("side", "allow")] {
        let push = build_force_push(branch);
        let reply = team.owner.with_project("old").call_expect_ok("policy.explain", push).await;
        assert_eq!(reply["decision"], expected, "{branch}");
    }
}

#[tokio::test]
async fn redacts_plan_events_for_principal_denied_plan_read() {
    let team = Team::new().await;
    let viewer = team.add_member("vera", "viewer").await;
    let add_op = json!({ "op": "add_node", "node": { "id": "m", "type": "module", "title": "Buy the rival" } });
    team.owner.call_expect_ok("plan.edit", json!({ "ops": [add_op] })).await;
    let can_read_title =
        async || viewer.call_expect_ok("event.list", json!({})).await.to_string().contains("Buy the rival");
    assert!(can_read_title().await);
    team.add_rules(json!([build_rule("deny", "role:viewer", "plan.read", "*")])).await;
    assert!(!can_read_title().await);
}
