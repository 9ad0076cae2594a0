//! The audit log: tamper detection, redaction, pagination and streams.

use serde_json::{Value, json};
use teamplane_model::audit::{Checkpoint, SignCheckpoint};
use teamplane_model::canonical;

use crate::support::internals::list_operations;
use crate::support::{Team, create_repository, get_string, merge_json, wait_until};

/// Creates a team whose log has the five initial events, followed by `lease_count` lease events.
async fn create_team_with_leases(lease_count: usize) -> Team {
    let team = Team::new().await;
    let keys: Vec<_> = (0..lease_count).map(|index| format!("file:é\"{index}")).collect();
    for batch in keys.chunks(500) {
        team.owner.call_expect_ok("lease.acquire_all", json!({ "keys": batch })).await;
    }
    team
}

async fn export_events(team: &Team) -> Vec<Value> {
    team.owner.call_expect_ok("audit.export", json!({})).await["events"].as_array().unwrap().clone()
}

/// Hashes `event` as the documentation specifies, independently of the engine's implementation.
fn compute_event_hash(event: &Value) -> String {
    let mut members = event.as_object().unwrap().clone();
    members.remove("hash");
    canonical::compute_digest(&members).unwrap()
}

/// Changes the actor of event 7, and recomputes the hash chain from there on.
fn forge_chain(mut events: Vec<Value>) -> Vec<Value> {
    events[6]["actor"] = json!("mallory");
    for index in 6..events.len() {
        events[index]["prevHash"] = events[index - 1]["hash"].clone();
        events[index]["hash"] = json!(compute_event_hash(&events[index]));
    }
    events
}

/// Replaces the stored events with a forged chain, and returns the hash of its last event.
async fn store_forged_chain(team: &Team) -> String {
    let events = forge_chain(export_events(team).await);
    for event in &events[6..] {
        let actor = get_string(&event["actor"]);
        let previous_hash = get_string(&event["prevHash"]);
        let hash = get_string(&event["hash"]);
        team.execute_sql(&format!(
            "UPDATE events SET actor = '{actor}', prev_hash = '{previous_hash}', hash = '{hash}' WHERE seq = {}",
            event["seq"]
        ))
        .await;
    }
    get_string(&events.last().unwrap()["hash"])
}

#[tokio::test]
async fn verification_reports_first_tampered_event() {
    for (statement, expected_seq) in [
        ("UPDATE events SET data = '{}' WHERE seq = 7", 7),
        ("UPDATE events SET project = 'other' WHERE seq = 3", 3),
        (
            "UPDATE events SET seq = 99 WHERE seq = 6; UPDATE events SET seq = 6 WHERE seq = 7; \
             UPDATE events SET seq = 7 WHERE seq = 99",
            6,
        ),
        ("DELETE FROM events WHERE seq = 4", 4),
        ("DELETE FROM events WHERE seq > 8", 9),
        (
            "INSERT INTO events SELECT 11, id, at, type, actor, project, task, data, prev_hash, hash \
             FROM events WHERE seq = 10",
            11,
        ),
    ] {
        let team = create_team_with_leases(5).await;
        let reply = team.owner.call_expect_ok("audit.verify", json!({})).await;
        assert_eq!(reply, json!({ "ok": true, "events": 10, "brokenAt": null, "reason": null }));
        team.execute_sql(statement).await;
        let verification = team.owner.call_expect_ok("audit.verify", json!({})).await;
        assert_eq!(verification["ok"], false, "{statement}");
        assert_eq!(verification["brokenAt"], expected_seq, "{statement}");
    }
}

#[tokio::test]
async fn detects_rewritten_chain_even_with_rewritten_head() {
    let team = create_team_with_leases(5).await;
    let original_hash = get_string(&team.get_log_head()["hash"]);
    let forged_hash = store_forged_chain(&team).await;
    assert!(get_string(&team.owner.call_expect_ok("audit.verify", json!({})).await["reason"]).contains("rewritten"));
    team.close_engine().await;

    team.execute_sql(&format!(
        "UPDATE records SET body = replace(body, '{original_hash}', '{forged_hash}') WHERE kind = 'head'"
    ))
    .await;
    team.delete_checkpoint_file();
    assert_eq!(team.reopen_expect_error().await.code, "corrupt_event_log");
}

#[tokio::test]
async fn fails_to_open_log_truncated_to_earlier_valid_head() {
    let team = create_team_with_leases(2).await;
    let earlier_head = team.get_log_head();
    team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:later" })).await;
    team.close_engine().await;
    team.execute_sql(&format!("DELETE FROM events WHERE seq > {}", earlier_head["seq"])).await;
    team.execute_sql(&format!("UPDATE records SET body = '{earlier_head}' WHERE kind = 'head'")).await;
    assert!(team.reopen_expect_error().await.message.contains("event 8"));
}

#[tokio::test]
async fn verifies_export_against_checkpoint_with_only_public_key() {
    let team = create_team_with_leases(5).await;
    let checkpoint = team.owner.run_operation(SignCheckpoint {}).await;
    team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:later" })).await;
    let events = export_events(&team).await;
    assert!(events.iter().all(|event| event["hash"] == compute_event_hash(event)));

    assert_eq!(team.find_invalid_seq(&events, &checkpoint), None);
    assert_eq!(team.find_invalid_seq(&events[..8], &checkpoint), Some(9));
    assert_eq!(team.find_invalid_seq(&events[1..], &checkpoint), Some(1));
    let forged_events = forge_chain(events);
    assert_eq!(team.find_invalid_seq(&forged_events, &checkpoint), Some(10));
    assert_eq!(
        team.find_invalid_seq(
            &forged_events,
            &Checkpoint { hash: get_string(&forged_events[9]["hash"]), ..checkpoint }
        ),
        Some(10)
    );
}

#[tokio::test]
async fn aggregates_repeated_denials_into_counted_event() {
    let mut team = Team::new().await;
    let viewer = team.add_member("vera", "viewer").await;
    for _ in 0..50 {
        assert_eq!(viewer.get_decision("fs.write", "file:a").await, "deny");
    }
    viewer.call_expect_error("principal.list", json!({})).await;
    assert_eq!(team.list_events("decision.denied").await.len(), 2);
    team.restart_engine().await;
    let events = team.list_events("decision.denied").await;
    assert_eq!(events.len(), 3);
    assert_eq!(events[2]["data"]["repeats"], 49);
    assert_eq!(events[2]["actor"], viewer.id);
}

#[tokio::test]
async fn redacts_events_about_records_that_viewer_cannot_list() {
    let repository = create_repository();
    let team = Team::with_repository(repository.path()).await;
    let viewer = team.add_member("vera", "viewer").await;
    let carol = team.add_member("carol", "agent").await;
    let holder = team.issue_mandate(&carol, json!({ "paths": ["marker-path"] })).await.holder;
    let fields = json!({ "request": { "force": true, "commit": "marker-commit" } });
    let input = json!({ "action": "git.push", "resource": "branch:main", "fields": fields });
    holder.call_expect_ok("approval.request", input).await;

    let streamed_events = viewer.open_stream().await.unwrap().read_events().await.unwrap();
    let mut viewer_output = json!(streamed_events).to_string();
    for operation in list_operations().iter().filter(|operation| operation.is_read_only) {
        viewer_output += &viewer.call_operation(operation.name, json!({})).await.unwrap_or_default().to_string();
    }
    let owner_output = json!(team.list_events("").await).to_string();
    for marker in ["marker-path", "marker-commit", repository.path().file_name().unwrap().to_str().unwrap()] {
        assert!(owner_output.contains(marker), "{marker}");
        assert!(!viewer_output.contains(marker), "{marker}");
    }
    assert!(holder.call_expect_ok("event.list", json!({})).await.to_string().contains("marker-commit"));
    assert!(!owner_output.contains(&canonical::compute_sha256_hex(viewer.get_token())));
}

#[tokio::test]
async fn pages_and_streams_events_without_gaps_or_duplicates() {
    let team = create_team_with_leases(1500).await;
    let mut stream = team.owner.open_filtered_stream(2, "lease.*").await;
    let mut streamed_seqs: Vec<u64> = Vec::new();
    wait_until("the stream delivers 1500 events", async || {
        let events = stream.read_events().await.unwrap();
        streamed_seqs.extend(events.iter().map(|event| event["seq"].as_u64().unwrap()));
        streamed_seqs.len() >= 1500
    })
    .await;
    assert_eq!(streamed_seqs, (6..=1505).collect::<Vec<_>>());
    for (query, expected) in [
        (json!({ "since": 3 }), [4, 5]),
        (json!({ "since": 1503 }), [1504, 1505]),
        (json!({ "newestFirst": true }), [1505, 1504]),
        (json!({ "newestFirst": true, "before": 100 }), [99, 98]),
        (json!({ "newestFirst": true, "types": "role.,policy." }), [3, 1]),
    ] {
        let page = team.owner.call_expect_ok("event.list", merge_json(query.clone(), json!({ "limit": 2 }))).await;
        assert_eq!(page["events"][0]["seq"], expected[0], "{query}");
        assert_eq!(page["events"][1]["seq"], expected[1], "{query}");
    }
    let long_poll = team.owner.call_expect_ok("event.list", json!({ "since": 1505, "waitSeconds": 300 }));
    let (page, _) = tokio::join!(long_poll, team.owner.call_expect_ok("lease.acquire", json!({ "key": "file:new" })));
    assert_eq!(page["events"][0]["seq"], 1506);
}

#[tokio::test]
async fn rejects_stream_ticket_after_use_expiry_or_disabling_its_creator() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "viewer").await;
    let create_ticket = async || get_string(&bob.call_expect_ok("stream.ticket", json!({})).await["ticket"]);

    let used_ticket = create_ticket().await;
    let expired_ticket = create_ticket().await;
    let mut stream = team.open_ticket_stream(&used_ticket).await.unwrap();
    team.advance_clock(31);
    for invalid_ticket in [used_ticket, expired_ticket] {
        assert_eq!(team.open_ticket_stream(&invalid_ticket).await.err().unwrap().code, "invalid_stream_ticket");
    }
    let unused_ticket = create_ticket().await;
    team.owner.call_expect_ok("principal.disable", json!({ "id": "bob" })).await;
    assert!(team.open_ticket_stream(&unused_ticket).await.is_err());
    assert!(stream.read_events().await.is_err());
}

#[tokio::test]
async fn bounds_log_growth_from_unknown_projects_and_large_proposals() {
    let team = Team::new().await;
    let bot = team.add_member("bot", "agent").await;
    for index in 0..250 {
        bot.with_project(&format!("{index}{}", "x".repeat(20_000))).call_expect_error("me", json!({})).await;
    }
    let checklist: String = (0..1000).map(|index| format!("- [ ] Task {index}\n")).collect();
    bot.call_expect_ok("plan.import", json!({ "content": checklist })).await;
    let events = export_events(&team).await;
    let count_events = |event_type: &str| events.iter().filter(|event| event["type"] == event_type).count();
    assert_eq!(count_events("decision.denied"), 200);
    assert_eq!(count_events("approval.requested"), 1);
    assert!(events.iter().all(|event| event.to_string().len() < 10_000));
}

#[tokio::test]
async fn limits_open_streams_per_principal() {
    let team = Team::new().await;
    let vera = team.add_member("vera", "viewer").await;
    let mut streams = Vec::new();
    for _ in 0..1000 {
        streams.push(vera.open_stream().await.unwrap());
    }
    assert_eq!(vera.open_stream().await.err().unwrap().code, "too_many_streams");
    team.owner.open_stream().await.unwrap();
    streams.pop();
    vera.open_stream().await.unwrap();
}
