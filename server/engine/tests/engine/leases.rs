//! Acquiring, renewing, releasing and waiting for leases.

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::gate::GateFixture;
use crate::support::{Actor, IssuedMandate, Team, as_array, build_rule, merge_json, wait_until};

/// Spawns a request by `actor` that waits for `key`, and returns once the queue has `queue_length` waiters.
async fn spawn_waiter(team: &Team, actor: &Actor, key: &str, queue_length: usize) -> JoinHandle<Value> {
    let waiter = actor.clone();
    let input = json!({ "key": key, "waitSeconds": 300 });
    let request = tokio::spawn(async move { waiter.call_expect_ok("lease.acquire", input).await });
    wait_for_queue_length(team, queue_length).await;
    request
}

async fn wait_for_queue_length(team: &Team, queue_length: usize) {
    let description = format!("the lease queue has {queue_length} waiters");
    wait_until(&description, async || team.count_lease_waiters() == queue_length).await;
}

/// Issues a mandate for a new task with the scope `src` to a new agent named `name`.
async fn issue_task_mandate(team: &Team, name: &str) -> IssuedMandate {
    team.issue_mandate(&team.add_member(name, "agent").await, json!({})).await
}

/// Adds the shortest wait to `input`, so that a blocked request fails after one second.
fn add_short_wait(input: Value) -> Value {
    merge_json(input, json!({ "waitSeconds": 1 }))
}

async fn count_live_leases(team: &Team) -> usize {
    as_array(&team.owner.call_expect_ok("lease.list", json!({ "live": true })).await["leases"]).len()
}

#[tokio::test]
async fn detects_overlap_symmetrically_at_segment_boundaries() {
    let team = Team::new().await;
    for (first_key, second_key, expects_conflict) in [
        ("billing/**", "file:billing/tax.rs", true),
        ("dir:billing", "file:billing-ui/a.rs", false),
        ("dir:src", "dir:src/auth", true),
        ("memory:team", "memory:team/api", true),
        ("branch:main", "branch:refs/heads/main", true),
        ("branch:tp", "branch:tp/a", false),
        ("file:main", "branch:main", false),
        ("file:lib/café.rs", "file:./LIB//x/../Cafe\u{301}.rs", true),
        ("file:lib/a..b.txt", "file:lib\\a..b.txt", true),
    ] {
        for (held_key, requested_key) in [(first_key, second_key), (second_key, first_key)] {
            let lease = team.owner.call_expect_ok("lease.acquire", json!({ "key": held_key })).await;
            match team.owner.call_operation("lease.acquire", json!({ "key": requested_key })).await {
                Ok(granted) => {
                    assert!(!expects_conflict, "{requested_key} was granted while {held_key} was held");
                    let reply = team.owner.call_expect_ok("lease.release", granted).await;
                    assert_eq!(reply["ok"], true, "{requested_key}");
                }
                Err(error) => {
                    assert!(expects_conflict, "{requested_key} was denied while {held_key} was held");
                    assert_eq!(error.details[0]["expiresAt"], lease["expiresAt"]);
                    assert!(error.message.contains("alice"), "{error:?}");
                }
            }
            team.owner.call_expect_ok("lease.release", lease).await;
        }
    }
}

#[tokio::test]
async fn rejects_invalid_lease_key_and_mode() {
    let team = Team::new().await;
    for key in [
        "file:api/*.rs",
        "file:/etc/passwd",
        "file:../x",
        "file:.git/config",
        "dir:.teamplane",
        "src/a",
        "task:x",
        "file:",
    ] {
        let error = team.owner.call_expect_error("lease.acquire", json!({ "key": key })).await;
        assert_eq!(error, "422 invalid_lease_key", "{key}");
    }
    let error = team.owner.call_expect_error("lease.acquire", json!({ "key": "file:a", "mode": "mine" })).await;
    assert_eq!(error, "422 invalid_input");
}

#[tokio::test]
async fn write_requires_own_exclusive_lease_and_current_fencing_number() {
    let team = Team::new().await;
    let carol = team.add_member("carol", "agent").await;
    let lease_holder = team.issue_mandate(&carol, json!({})).await.holder;
    let other_holder = team.issue_mandate(&carol, json!({})).await.holder;
    for holder in [&lease_holder, &other_holder] {
        holder.call_expect_ok("lease.acquire", json!({ "key": "dir:src/shared", "mode": "shared" })).await;
    }
    let lease = lease_holder.call_expect_ok("lease.acquire", json!({ "key": "file:src/a" })).await;
    for (holder, resource, expected) in [
        (&lease_holder, "file:src/a", "allow"),
        (&other_holder, "file:src/a", "deny"),
        (&lease_holder, "file:src/shared/b", "deny"),
        (&lease_holder, "dir:src", "deny"),
    ] {
        assert_eq!(holder.get_decision("fs.write", resource).await, expected, "{resource}");
    }
    for (fencing, expected) in [(lease["fencing"].clone(), "allow"), (json!(1), "deny")] {
        let write_request = json!({ "action": "fs.write", "resource": "file:src/a", "fencing": fencing });
        assert_eq!(lease_holder.call_expect_ok("authorize", write_request).await["decision"], expected);
    }
}

#[tokio::test]
async fn denies_push_and_memory_write_under_another_principals_lease() {
    let team = Team::new().await;
    let holder = team.issue_mandate(&team.add_member("carol", "agent").await, json!({})).await.holder;
    for (action, key) in [("git.push", "branch:main"), ("memory.write", "memory:team")] {
        assert_eq!(team.owner.get_decision(action, key).await, "allow");
        holder.call_expect_ok("lease.acquire", json!({ "key": key })).await;
        assert_eq!(team.owner.get_decision(action, key).await, "deny");
        assert_eq!(holder.get_decision(action, key).await, "allow");
    }
}

#[tokio::test]
async fn restricts_lease_to_open_task_of_mandate() {
    let team = Team::new().await;
    let mandate = team.issue_mandate(&team.add_member("carol", "agent").await, json!({})).await;
    let other_task_input = json!({ "key": "file:src/a", "task": team.create_task("Other").await });
    let error = mandate.holder.call_expect_error("lease.acquire", other_task_input.clone()).await;
    assert_eq!(error, "403 mandate_task_mismatch");
    let error = mandate.holder.call_expect_error("lease.acquire", json!({ "key": "file:docs/a" })).await;
    assert_eq!(error, "403 forbidden");
    let reply = mandate.holder.call_expect_ok("lease.acquire", json!({ "key": "file:src/b" })).await;
    assert_eq!(reply["task"], mandate.task_id);
    team.owner.call_expect_ok("task.close", json!({ "id": other_task_input["task"] })).await;
    assert!(team.owner.call_expect_error("lease.acquire", other_task_input).await.starts_with("409"));
}

#[tokio::test]
async fn reauthorizes_renewal_and_caps_it_at_mandate_expiry() {
    let team = Team::new().await;
    let carol = team.add_member("carol", "agent").await;
    let bob = team.add_member("bob", "maintainer").await;
    let holder = team.issue_mandate(&carol, json!({ "ttlSeconds": 600 })).await.holder;
    let acquired = holder.call_expect_ok("lease.acquire", json!({ "key": "file:src/a", "ttlSeconds": 30 })).await;
    let lease_input = json!({ "id": acquired["id"], "ttlSeconds": 7200 });
    let reply = holder.call_expect_ok("lease.renew", lease_input.clone()).await;
    assert_eq!(reply["expiresAt"], holder.call_expect_ok("me", json!({})).await["mandate"]["exp"]);
    for operation in ["lease.renew", "lease.release"] {
        assert_eq!(bob.call_expect_error(operation, lease_input.clone()).await, "403 forbidden");
    }
    team.add_rules(json!([build_rule("deny", "*", "lease.acquire", "file:src/a")])).await;
    assert_eq!(holder.call_expect_error("lease.renew", lease_input.clone()).await, "403 forbidden");
    for _ in 0..2 {
        carol.call_expect_ok("lease.release", lease_input.clone()).await;
    }
    assert_eq!(carol.call_expect_error("lease.renew", lease_input).await, "409 lease_ended");
}

#[tokio::test]
async fn expired_lease_frees_key_and_remains_in_history() {
    let team = Team::new().await;
    let holder = team.issue_mandate(&team.add_member("carol", "agent").await, json!({})).await.holder;
    holder.call_expect_ok("lease.acquire", json!({ "key": "file:src/a", "ttlSeconds": 1 })).await;
    team.advance_clock(31);
    assert_eq!(holder.get_decision("fs.write", "file:src/a").await, "deny");
    assert_eq!(team.owner.call_expect_ok("lease.acquire", json!({ "key": "dir:src" })).await["fencing"], 2);

    let first_page = team.owner.call_expect_ok("lease.list", json!({ "limit": 1 })).await;
    let second_page = team.owner.call_expect_ok("lease.list", json!({ "cursor": first_page["nextCursor"] })).await;
    assert_eq!(first_page["leases"][0]["endedReason"], "expired");
    assert_eq!(second_page["leases"][0]["key"], "dir:src");
    assert_eq!(team.owner.call_expect_ok("lease.list", json!({ "live": true })).await["leases"], second_page["leases"]);
}

#[tokio::test]
async fn acquires_multiple_keys_atomically() {
    let team = Team::new().await;
    team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:b" })).await;
    let error = team.owner.call_expect_error("lease.acquire_all", json!({ "keys": ["file:a", "file:b"] })).await;
    assert_eq!(error, "409 lease_conflict");
    let error = team.owner.call_expect_error("lease.acquire_all", json!({ "keys": ["dir:a", "file:a/x"] })).await;
    assert_eq!(error, "422 invalid_lease_key");
    let reply = team.owner.call_expect_ok("lease.acquire_all", json!({ "keys": ["file:a", "file:c"] })).await;
    assert_eq!(reply["leases"][1]["fencing"], 3);
}

#[tokio::test]
async fn grants_leases_to_waiters_in_fifo_order() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "owner").await;
    let carol = team.add_member("carol", "owner").await;
    let dave = team.add_member("dave", "owner").await;
    let blocking_lease = team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:src/a" })).await;
    let first_waiter = spawn_waiter(&team, &bob, "dir:src", 1).await;
    let second_waiter = spawn_waiter(&team, &carol, "file:src/a", 2).await;
    assert_eq!(dave.call_expect_error("lease.acquire", json!({ "key": "file:src/free" })).await, "409 lease_conflict");
    let second_blocking_lease = team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:src/b" })).await;

    for lease in [blocking_lease, second_blocking_lease] {
        team.owner.call_expect_ok("lease.release", lease).await;
    }
    let granted = first_waiter.await.unwrap();
    assert!(!second_waiter.is_finished());
    bob.call_expect_ok("lease.release", granted).await;
    assert_eq!(second_waiter.await.unwrap()["principal"], carol.id);
}

#[tokio::test]
async fn removes_waiter_on_timeout_or_disconnect() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "owner").await;
    team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:a" })).await;
    let error = bob.call_expect_error("lease.acquire", json!({ "key": "file:a", "waitSeconds": 1 })).await;
    assert_eq!(error, "409 lease_conflict");
    wait_for_queue_length(&team, 0).await;
    spawn_waiter(&team, &bob, "file:a", 1).await.abort();
    wait_for_queue_length(&team, 0).await;
    assert_eq!(team.list_events("lease.denied").await[0]["data"]["key"], "file:a");
}

#[tokio::test]
async fn task_conflicts_with_own_lease_without_wait() {
    let team = Team::new().await;
    let worker = issue_task_mandate(&team, "carol").await.holder;
    worker.call_expect_ok("lease.acquire", json!({ "key": "file:src/a" })).await;
    for input in [json!({ "key": "file:src/a" }), json!({ "key": "file:src/a", "waitSeconds": 0 })] {
        assert_eq!(worker.call_expect_error("lease.acquire", input).await, "409 lease_conflict");
    }
}

#[tokio::test]
async fn caller_without_task_queues_behind_own_lease() {
    let team = Team::new().await;
    let first_lease = team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:a" })).await;
    let waiter = spawn_waiter(&team, &team.owner, "file:a", 1).await;
    team.owner.call_expect_ok("lease.release", first_lease.clone()).await;
    assert_ne!(waiter.await.unwrap()["id"], first_lease["id"]);
}

#[tokio::test]
async fn waiting_task_reuses_own_covering_lease() {
    for (held_key, held_mode, requested_mode) in [
        ("file:src/a", "exclusive", "exclusive"),
        ("dir:src", "exclusive", "exclusive"),
        ("file:src/a", "exclusive", "shared"),
        ("file:src/a", "shared", "shared"),
    ] {
        let team = Team::new().await;
        let worker = issue_task_mandate(&team, "carol").await.holder;
        let held = worker.call_expect_ok("lease.acquire", json!({ "key": held_key, "mode": held_mode })).await;
        let input = add_short_wait(json!({ "key": "file:src/a", "mode": requested_mode }));
        let reply = worker.call_expect_ok("lease.acquire", input).await;
        let case = format!("{held_mode} {held_key}, requested {requested_mode}");
        assert_eq!(reply["id"], held["id"], "{case}");
        assert_eq!(reply["fencing"], held["fencing"], "{case}");
        assert_eq!(count_live_leases(&team).await, 1, "{case}");
    }
}

#[tokio::test]
async fn extends_reused_lease_and_never_shortens_it() {
    let team = Team::new().await;
    let worker = issue_task_mandate(&team, "carol").await.holder;
    let build_input = |ttl_seconds: u64| add_short_wait(json!({ "key": "file:src/a", "ttlSeconds": ttl_seconds }));
    worker.call_expect_ok("lease.acquire", build_input(30)).await;
    let extended = worker.call_expect_ok("lease.acquire", build_input(600)).await;
    let unchanged = worker.call_expect_ok("lease.acquire", build_input(30)).await;
    assert_eq!(unchanged["expiresAt"], extended["expiresAt"]);
    assert_eq!(team.list_events("lease.renewed").await.len(), 1);
    team.advance_clock(500);
    assert_eq!(worker.get_decision("fs.write", "file:src/a").await, "allow");
}

#[tokio::test]
async fn reused_wider_lease_keeps_its_expiry() {
    let team = Team::new().await;
    let worker = issue_task_mandate(&team, "carol").await.holder;
    let held = worker.call_expect_ok("lease.acquire", json!({ "key": "dir:src", "ttlSeconds": 30 })).await;
    let input = add_short_wait(json!({ "key": "file:src/a", "ttlSeconds": 600 }));
    assert_eq!(worker.call_expect_ok("lease.acquire", input).await["expiresAt"], held["expiresAt"]);
}

#[tokio::test]
async fn accepts_fencing_number_of_each_covering_lease() {
    let team = Team::new().await;
    let worker = issue_task_mandate(&team, "carol").await.holder;
    let narrow = worker.call_expect_ok("lease.acquire", json!({ "key": "file:src/a" })).await;
    let wide = worker.call_expect_ok("lease.acquire", add_short_wait(json!({ "key": "dir:src" }))).await;
    for (fencing, expected) in [(&narrow["fencing"], "allow"), (&wide["fencing"], "allow"), (&json!(999), "deny")] {
        let input = json!({ "action": "fs.write", "resource": "file:src/a", "fencing": fencing });
        assert_eq!(worker.call_expect_ok("authorize", input).await["decision"], expected, "fencing {fencing}");
    }
}

#[tokio::test]
async fn lists_reused_lease_once_beside_new_leases() {
    let team = Team::new().await;
    let worker = issue_task_mandate(&team, "carol").await.holder;
    let held = worker.call_expect_ok("lease.acquire", json!({ "key": "dir:src/api" })).await;
    let input = add_short_wait(json!({ "keys": ["file:src/api/a", "file:src/api/b", "file:src/c"] }));
    let reply = worker.call_expect_ok("lease.acquire_all", input).await;
    let keys: Vec<_> = as_array(&reply["leases"]).iter().map(|lease| &lease["key"]).collect();
    assert_eq!(keys, ["dir:src/api", "file:src/c"]);
    assert_eq!(reply["leases"][0]["id"], held["id"]);
}

#[tokio::test]
async fn grants_waiting_task_new_lease_beside_narrower_or_shared_one() {
    for (held_mode, requested_key) in [("exclusive", "dir:src"), ("shared", "file:src/a")] {
        let team = Team::new().await;
        let worker = issue_task_mandate(&team, "carol").await.holder;
        worker.call_expect_ok("lease.acquire", json!({ "key": "file:src/a", "mode": held_mode })).await;
        let granted = worker.call_expect_ok("lease.acquire", add_short_wait(json!({ "key": requested_key }))).await;
        assert_eq!(granted["key"], requested_key);
        assert_eq!(granted["mode"], "exclusive", "{requested_key}");
        assert_eq!(count_live_leases(&team).await, 2, "{requested_key}");
    }
}

#[tokio::test]
async fn grants_waiting_task_new_lease_beside_line_lease() {
    let gate = GateFixture::new(json!({})).await;
    let before = "def one():\n    return 1\n";
    let setup_task = gate.claim_new_task(&["src"]).await;
    std::fs::write(setup_task.worktree.join("src/app.py"), before).unwrap();
    assert_eq!(setup_task.commit_changes("true").submit_for_outcome().await, "merged");

    let task = gate.claim_new_task(&["src"]).await;
    let revision = json!({ "before": before, "after": before.replace('1', "2") });
    let write = json!({ "checkout": task.worktree, "path": "src/app.py", "text": revision });
    let guard_input = json!({ "checkout": task.worktree, "checkoutTask": task.id, "writes": [write] });
    task.worker.call_expect_ok("guard.check", guard_input).await;
    let line_lease = gate.team.owner.call_expect_ok("lease.list", json!({ "live": true })).await["leases"][0].take();
    assert!(line_lease["lines"].is_object(), "{line_lease}");

    let granted =
        task.worker.call_expect_ok("lease.acquire", add_short_wait(json!({ "key": line_lease["key"] }))).await;
    assert_eq!(granted["lines"], Value::Null);
    assert_eq!(count_live_leases(&gate.team).await, 2);
}

#[tokio::test]
async fn reuses_lease_only_for_same_task_and_authorized_caller() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "owner").await;
    let input = add_short_wait(json!({ "key": "file:a", "task": team.create_task("First").await }));
    let held = team.owner.call_expect_ok("lease.acquire", input.clone()).await;
    assert_eq!(team.owner.call_expect_ok("lease.acquire", input.clone()).await["id"], held["id"]);
    assert_eq!(bob.call_expect_error("lease.acquire", input).await, "409 lease_conflict");
    let other_task_input = add_short_wait(json!({ "key": "file:a", "task": team.create_task("Second").await }));
    assert_eq!(team.owner.call_expect_error("lease.acquire", other_task_input).await, "409 lease_conflict");
}

#[tokio::test]
async fn task_with_own_lease_still_waits_for_other_holder() {
    let team = Team::new().await;
    let worker = issue_task_mandate(&team, "carol").await.holder;
    worker.call_expect_ok("lease.acquire", json!({ "key": "file:src/a" })).await;
    let blocking_lease = team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:src/b" })).await;
    let waiter = spawn_waiter(&team, &worker, "dir:src", 1).await;
    team.owner.call_expect_ok("lease.release", blocking_lease).await;
    assert_eq!(waiter.await.unwrap()["key"], "dir:src");
}

#[tokio::test]
async fn task_with_own_lease_does_not_overtake_earlier_waiter() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "owner").await;
    let worker = issue_task_mandate(&team, "carol").await.holder;
    worker.call_expect_ok("lease.acquire", json!({ "key": "file:src/a" })).await;
    team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:src/api/held" })).await;
    let earlier_waiter = spawn_waiter(&team, &bob, "dir:src/api", 1).await;
    let input = add_short_wait(json!({ "keys": ["file:src/a", "file:src/api/free"] }));
    assert_eq!(worker.call_expect_error("lease.acquire_all", input).await, "409 lease_conflict");
    earlier_waiter.abort();
}

#[tokio::test]
async fn task_does_not_queue_behind_waiter_that_its_lease_blocks() {
    let team = Team::new().await;
    let mandate = team.issue_mandate(&team.owner, json!({})).await;
    let held =
        team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:src/a", "task": mandate.task_id })).await;
    let blocked_waiter = spawn_waiter(&team, &team.add_member("bob", "owner").await, "file:src/a", 1).await;
    let reply = mandate.holder.call_expect_ok("lease.acquire", add_short_wait(json!({ "key": "file:src/a" }))).await;
    assert_eq!(reply["id"], held["id"]);
    blocked_waiter.abort();
}

#[tokio::test]
async fn rejects_overlapping_keys_from_waiting_task() {
    let team = Team::new().await;
    let worker = issue_task_mandate(&team, "carol").await.holder;
    worker.call_expect_ok("lease.acquire", json!({ "key": "dir:src/held" })).await;
    for keys in [
        json!(["file:src/api/a", "file:src/api-docs", "dir:src/api"]),
        json!(["file:src/a", "file:src/A"]),
        json!(["dir:src/held", "file:src/held/a"]),
    ] {
        let error = worker.call_expect_error("lease.acquire_all", add_short_wait(json!({ "keys": keys }))).await;
        assert_eq!(error, "422 invalid_lease_key", "{keys}");
    }
}

#[tokio::test]
async fn rolls_back_failed_operation_without_affecting_concurrent_ones() {
    let team = Team::new().await;
    let acquire_keys = |index: usize| {
        let keys = if index % 3 == 1 {
            json!([format!("dir:{index}"), format!("file:{index}/a")])
        } else {
            json!([format!("dir:{index}")])
        };
        team.owner.call_operation("lease.acquire_all", json!({ "keys": keys }))
    };
    let granted = join_all((0..30).map(acquire_keys)).await.into_iter().flatten();
    let mut fencing_numbers: Vec<u64> = granted.map(|reply| reply["leases"][0]["fencing"].as_u64().unwrap()).collect();
    fencing_numbers.sort_unstable();
    assert_eq!(fencing_numbers, (1..=20).collect::<Vec<_>>());
    let live_leases = team.owner.call_expect_ok("lease.list", json!({ "live": true })).await;
    assert_eq!(live_leases["leases"].as_array().unwrap().len(), 20);
    assert_eq!(team.list_events("lease.").await.len(), 20);
    assert_eq!(live_leases, team.owner.call_expect_ok("lease.list", json!({})).await);
    assert_eq!(team.owner.call_expect_ok("audit.verify", json!({})).await["ok"], true);
}
