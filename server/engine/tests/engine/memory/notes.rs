//! Saving, searching, superseding and deleting notes.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{add_plan_tasks, claim_next_task, get_context_pack, save_note, search_notes};
use crate::support::{Team, as_array, build_rule, create_repository, get_string, run_shell};

#[tokio::test]
async fn finds_note_immediately_and_after_restart() {
    let mut team = Team::new().await;
    let chinese_text = "订单服务改用redis缓存以后延迟下降";
    let code_text = "Call refreshToken before it expires";
    save_note(&team.owner, "latency", chinese_text, json!({})).await;
    save_note(&team.owner, "auth", code_text, json!({ "kind": "pitfall" })).await;
    for _ in 0..2 {
        for query in ["缓存", "订单服务", "redis"] {
            assert_eq!(search_notes(&team.owner, query).await, [chinese_text], "{query}");
        }
        for query in ["refresh_token", "expiring", "\"refresh AND (NOT* topic:", "refre"] {
            assert_eq!(search_notes(&team.owner, query).await, [code_text], "{query}");
        }
        for query in ["кэш", "???"] {
            assert_eq!(search_notes(&team.owner, query).await, [""; 0], "{query}");
        }
        assert_eq!(search_notes(&team.owner, " ").await, [code_text, chinese_text]);
        assert_eq!(team.owner.call_expect_ok("memory.search", json!({ "kind": "pitfall" })).await["total"], 1);
        team.restart_engine().await;
    }
}

#[tokio::test]
async fn rejects_invalid_note_with_specific_error_code() {
    let team = Team::new().await;
    let secret = format!("ghp_{}", "a1".repeat(18));
    for (field, value, expected) in [
        ("kind", json!("idea"), "422 invalid_memory_kind"),
        ("topic", json!(" \n"), "422 invalid_topic"),
        ("text", json!(""), "422 invalid_text"),
        ("text", json!("é".repeat(2049)), "422 memory_too_large"),
        ("visibility", json!("role:boss"), "422 invalid_visibility"),
        ("namespace", json!("../x"), "422 invalid_namespace"),
        ("supersedes", json!("mem_0"), "404 note_not_found"),
        ("provenance", json!({ "task": "T9" }), "404 task_not_found"),
        ("provenance", json!({ "events": ["7"] }), "422 invalid_provenance"),
        ("text", json!(team.owner.get_token()), "422 secret_detected"),
        ("topic", json!(secret), "422 secret_detected"),
        ("namespace", json!(secret), "422 secret_detected"),
        ("provenance", json!({ "source": secret }), "422 secret_detected"),
        ("provenance", json!({ "files": [secret] }), "422 secret_detected"),
    ] {
        let mut note = json!({ "topic": "t", "text": "x" });
        note[field] = value;
        assert_eq!(team.owner.call_expect_error("memory.put", note).await, expected, "{field}");
    }
    save_note(&team.owner, "t", &"é".repeat(2048), json!({})).await;
    assert_eq!(search_notes(&team.owner, "").await.len(), 1);
}

#[tokio::test]
async fn filters_search_by_policy_and_mandate_before_limit() {
    let team = Team::new().await;
    let carol = team.add_member("carol", "agent").await;
    let vera = team.add_member("vera", "viewer").await;
    save_note(&team.owner, "open", "a long note that mentions the cache once", json!({ "namespace": "team/web" }))
        .await;
    for index in 0..3 {
        save_note(&team.owner, "cache", &format!("cache {index}"), json!({ "namespace": "security" })).await;
    }
    let without_mandate = carol.call_expect_ok("memory.search", json!({})).await;
    assert_eq!(without_mandate["total"], 0);
    assert_eq!(without_mandate["hint"], "memory.read needs a mandate");

    add_plan_tasks(&team, json!([{ "id": "T1", "title": "Cache" }])).await;
    let worker = claim_next_task(&carol).await;
    let reply = worker.call_expect_ok("memory.search", json!({ "q": "cache", "limit": 1 })).await;
    assert_eq!(reply["total"], 1);
    assert_eq!(reply["results"][0]["topic"], "open");
    let build_note = |namespace| json!({ "topic": "t", "text": "x", "namespace": namespace });
    assert_eq!(worker.call_expect_error("memory.put", build_note("security")).await, "403 forbidden");
    assert!(worker.call_expect_ok("memory.put", build_note("team")).await["provenance"]["task"].is_string());
    assert_eq!(vera.call_expect_error("memory.put", build_note("team")).await, "403 forbidden");

    assert_eq!(search_notes(&vera, "cache").await.len(), 4);
    team.add_rules(json!([build_rule("deny", "role:viewer", "memory.read", "memory:security")])).await;
    assert_eq!(search_notes(&vera, "cache").await.len(), 1);
}

#[tokio::test]
async fn note_is_superseded_once_and_never_by_less_visible_note() {
    let team = Team::new().await;
    let old_id = save_note(&team.owner, "db", "use MySQL", json!({})).await;
    let build_replacement =
        |visibility| json!({ "topic": "db", "text": "use Postgres", "supersedes": old_id, "visibility": visibility });
    let error = team.owner.call_expect_error("memory.put", build_replacement("private")).await;
    assert_eq!(error, "422 invalid_supersedes");
    let error = team.owner.create_agent("bot").await.call_expect_error("memory.put", build_replacement("team")).await;
    assert_eq!(error, "403 forbidden");

    let results = join_all((0..8).map(|_| team.owner.call_operation("memory.put", build_replacement("team")))).await;
    let saved_notes: Vec<_> = results.iter().flatten().collect();
    assert_eq!(saved_notes.len(), 1);
    assert_eq!(search_notes(&team.owner, "use").await, ["use Postgres"]);
    let reply = team.owner.call_expect_ok("memory.get", json!({ "id": old_id })).await;
    assert_eq!(reply["supersededBy"], saved_notes[0]["id"]);
    assert_eq!(team.owner.call_expect_ok("memory.conflicts", json!({})).await["total"], 0);
}

#[tokio::test]
async fn lists_conflicts_until_resolved() {
    let team = Team::new().await;
    let first_id = save_note(&team.owner, "Retry", "three times", json!({})).await;
    let second_id = save_note(&team.owner, "retry", "five times", json!({})).await;
    let third_id = save_note(&team.owner, "retry", "with a pause", json!({})).await;
    let other_namespace_id = save_note(&team.owner, "retry", "never", json!({ "namespace": "billing" })).await;
    let list_conflicts = async || {
        let reply = team.owner.call_expect_ok("memory.conflicts", json!({})).await;
        let get_note_ids = |conflict: &Value| [get_string(&conflict["left"]), get_string(&conflict["right"])];
        as_array(&reply["conflicts"]).iter().map(get_note_ids).collect::<Vec<_>>()
    };
    assert_eq!(list_conflicts().await, [[&*second_id, &third_id], [&first_id, &third_id]]);
    assert_eq!(team.list_events("memory.conflict").await.len(), 2);
    let unrelated_pair = json!({ "left": first_id, "right": other_namespace_id });
    assert_eq!(team.owner.call_expect_error("memory.resolve", unrelated_pair).await, "409 no_conflict");

    for other_id in [&first_id, &second_id] {
        team.owner.call_expect_ok("memory.resolve", json!({ "left": other_id, "right": third_id })).await;
    }
    assert_eq!(list_conflicts().await, [[&*first_id, &second_id]]);
    let keep_first = json!({ "left": first_id, "right": second_id, "keep": first_id });
    let error = team.owner.create_agent("bot").await.call_expect_error("memory.resolve", keep_first.clone()).await;
    assert_eq!(error, "403 forbidden");
    team.owner.call_expect_ok("memory.resolve", keep_first).await;
    assert!(list_conflicts().await.is_empty());
    assert_eq!(search_notes(&team.owner, "times").await, ["three times"]);
}

#[tokio::test]
async fn forget_deletes_note_and_keeps_audit_log_valid() {
    let mut team = Team::new().await;
    let bob = team.add_member("bob", "maintainer").await;
    let dana = team.add_member("dana", "maintainer").await;
    for deleting_actor in [&bob, &team.owner] {
        let note_input = json!({ "id": save_note(&bob, "leak", "the wrong paste", json!({})).await });
        assert_eq!(dana.call_expect_error("memory.forget", note_input.clone()).await, "403 forbidden");
        deleting_actor.call_expect_ok("memory.forget", note_input.clone()).await;
        assert_eq!(bob.call_expect_error("memory.get", note_input).await, "404 note_not_found");
        assert!(search_notes(&bob, "paste").await.is_empty());
    }
    team.restart_engine().await;
    assert!(search_notes(&team.owner, "").await.is_empty());
    assert_eq!(team.owner.call_expect_ok("audit.verify", json!({})).await["ok"], true);
}

#[tokio::test]
async fn note_with_tampered_visibility_is_unreadable_and_others_are_unaffected() {
    let mut team = Team::new().await;
    let bob = team.add_member("bob", "maintainer").await;
    let note_input = json!({ "id": save_note(&bob, "mine", "hidden", json!({ "visibility": "private" })).await });
    save_note(&bob, "ours", "sound", json!({})).await;
    let private_partition = json!({ "private": { "author": bob.id } });
    team.execute_sql(&format!(
        "UPDATE records SET body = replace(body, '{private_partition}', '\"team\"') WHERE kind = 'note'"
    ))
    .await;
    team.restart_engine().await;
    assert_eq!(search_notes(&team.owner, "").await, ["sound"]);
    assert_eq!(team.owner.call_expect_error("memory.get", note_input.clone()).await, "409 memory_corrupt");
    team.owner.call_expect_ok("memory.forget", note_input).await;
}

#[tokio::test]
async fn marks_note_possibly_stale_after_large_file_change() {
    let repository = create_repository();

    let commit_file = |changed_line_count: usize| {
        let lines: String = (0..30).map(|line| format!("{line} {}\n", line < changed_line_count)).collect();
        std::fs::write(repository.path().join("auth.ts"), lines).unwrap();
        run_shell(repository.path(), "git add .; git commit -qm Change");
    };
    commit_file(0);
    let team = Team::with_repository(repository.path()).await;
    let id = save_note(&team.owner, "auth", "it retries", json!({ "provenance": { "files": ["auth.ts"] } })).await;
    for (changed_line_count, expected) in [(2, false), (20, true)] {
        commit_file(changed_line_count);
        assert_eq!(team.owner.call_expect_ok("memory.get", json!({ "id": id })).await["possiblyStale"], expected);
    }
    run_shell(repository.path(), "git pack-refs --all");
    assert!(get_context_pack(&team.owner).await.contains("possibly stale"));
}
