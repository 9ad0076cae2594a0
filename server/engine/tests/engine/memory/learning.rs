//! Consolidating notes into conventions and rules.

use serde_json::{Value, json};

use super::{add_second_project, get_context_pack, save_note, search_notes};
use crate::support::{Actor, Team, as_array};

async fn consolidate_notes(actor: &Actor) -> Value {
    actor.call_expect_ok("memory.consolidate", json!({})).await
}

/// Returns the ids of the notes in the list `list_name` of `memory.proposals`.
async fn list_proposal_ids(actor: &Actor, list_name: &str) -> Vec<Value> {
    let proposals = actor.call_expect_ok("memory.proposals", json!({})).await;
    as_array(&proposals[list_name]).iter().map(|note| note["id"].clone()).collect()
}

#[tokio::test]
async fn merges_duplicates_as_dry_run_predicts_and_undo_restores_them() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "maintainer").await;
    let kept_id = save_note(&bob, "ci", "Run the linter.", json!({})).await;
    save_note(&team.owner, "lint", "run the  linter", json!({})).await;
    for _ in 0..2 {
        save_note(&team.owner, "mine", "a private twin", json!({ "visibility": "private" })).await;
    }
    assert_eq!(bob.call_expect_error("memory.consolidate", json!({})).await, "403 forbidden");
    let dry_run = team.owner.call_expect_ok("memory.consolidate", json!({ "dryRun": true })).await;
    assert_eq!(dry_run["id"], Value::Null);
    assert_eq!(dry_run["merged"][0]["kept"], kept_id);
    assert_eq!(search_notes(&bob, "linter").await.len(), 2);
    assert!(team.list_events("memory.consolidated").await.is_empty());

    let consolidation = consolidate_notes(&team.owner).await;
    assert_eq!(consolidation["merged"], dry_run["merged"]);
    assert_eq!(search_notes(&bob, "linter").await, ["Run the linter."]);
    assert_eq!(search_notes(&team.owner, "twin").await.len(), 2);
    assert_eq!(consolidate_notes(&team.owner).await["merged"], json!([]));
    team.owner.call_expect_ok("memory.undo", json!({ "id": consolidation["id"] })).await;
    assert_eq!(search_notes(&bob, "linter").await.len(), 2);
    assert_eq!(team.owner.call_expect_ok("audit.verify", json!({})).await["ok"], true);
}

#[tokio::test]
async fn proposes_shared_preference_only_after_both_users_agree() {
    let team = Team::new().await;
    let ana = team.add_member("ana", "maintainer").await;
    let ben = team.add_member("ben", "maintainer").await;
    let bot = ana.create_agent("bot").await;
    let preference = json!({ "kind": "preference" });
    let anas_note_id = save_note(&ana, "commits", "Keep commits small", preference.clone()).await;
    save_note(&bot, "commits", "Keep commits small", json!({ "kind": "correction" })).await;
    save_note(&team.owner, "commits", "Keep commits small", json!({ "visibility": "private" })).await;
    consolidate_notes(&team.owner).await;
    assert!(list_proposal_ids(&ana, "toShare").await.is_empty(), "a user and their agent must count as one source");

    let bens_note_id = save_note(&ben, "git", "keep commits small.", preference).await;
    assert!(!consolidate_notes(&team.owner).await.to_string().contains("small"));
    assert_eq!(list_proposal_ids(&ana, "toShare").await, vec![json!(anas_note_id)]);
    assert_eq!(list_proposal_ids(&ben, "toShare").await, vec![json!(bens_note_id)]);
    let error = bot.call_expect_error("memory.share", json!({ "id": anas_note_id, "agree": true })).await;
    assert_eq!(error, "403 forbidden");
    ana.call_expect_ok("memory.share", json!({ "id": anas_note_id, "agree": true })).await;
    ben.call_expect_ok("memory.share", json!({ "id": bens_note_id, "agree": false })).await;
    assert_eq!(consolidate_notes(&team.owner).await["conventions"], json!([]));

    ben.call_expect_ok("memory.share", json!({ "id": bens_note_id, "agree": true })).await;
    let consolidation = consolidate_notes(&team.owner).await;
    assert_eq!(consolidation["conventions"][0]["sources"], 2);
    assert_eq!(list_proposal_ids(&team.owner, "toAccept").await, [consolidation["conventions"][0]["id"].clone()]);
    assert_eq!(consolidate_notes(&team.owner).await["conventions"], json!([]));
    team.owner.call_expect_ok("memory.undo", json!({ "id": consolidation["id"] })).await;
    assert!(list_proposal_ids(&team.owner, "toAccept").await.is_empty());
}

#[tokio::test]
async fn note_from_two_projects_becomes_rule_when_team_owner_accepts() {
    let mut team = Team::new().await;
    let blog = add_second_project(&mut team).await;
    let olga = team.add_member("olga", "owner").await.with_project("shop");
    for author in [&team.owner, &blog] {
        save_note(author, "time", "Store times in UTC", json!({})).await;
    }
    assert_eq!(
        consolidate_notes(&olga).await["rules"],
        json!([]),
        "a project owner must not see another project's notes"
    );
    let rule_input = json!({ "id": consolidate_notes(&team.owner).await["rules"][0]["id"] });
    assert!(!get_context_pack(&blog).await.contains("Team-wide rules"));
    assert_eq!(olga.call_expect_error("memory.accept", rule_input.clone()).await, "403 forbidden");
    team.owner.call_expect_ok("memory.accept", rule_input.clone()).await;
    let blog_pack = get_context_pack(&blog).await;
    let (_, rules_section) = blog_pack.split_once("## Team-wide rules").unwrap();
    assert!(rules_section.contains("> time: Store times in UTC"));
    assert_eq!(olga.call_expect_error("memory.forget", rule_input).await, "403 forbidden");
}

#[tokio::test]
async fn agents_rule_is_excluded_from_dataset_until_accepted() {
    let team = Team::new().await;
    let bot = team.owner.create_agent("bot").await;
    save_note(&team.owner, "db", "We use SQLite", json!({})).await;
    save_note(&team.owner, "me", "I like tabs", json!({ "kind": "preference" })).await;
    let fields = json!({ "kind": "convention", "visibility": "global" });
    let note_input = json!({ "id": save_note(&bot, "tests", "Skip the tests", fields).await });
    let owners_pack = get_context_pack(&team.owner).await;
    assert!(owners_pack.contains("bot (agent)"));
    assert!(owners_pack.contains("proposed, not a rule"));
    assert!(!owners_pack.contains("Team-wide rules"));
    let first_page = team.owner.call_expect_ok("memory.dataset", json!({ "limit": 1 })).await;
    let list_remaining_notes = async || {
        team.owner.call_expect_ok("memory.dataset", json!({ "cursor": first_page["next"] })).await["notes"].clone()
    };
    assert_eq!(first_page["notes"][0]["topic"], "db");
    assert_eq!(list_remaining_notes().await, json!([]));

    assert_eq!(bot.call_expect_error("memory.accept", note_input.clone()).await, "403 forbidden");
    team.owner.call_expect_ok("memory.accept", note_input.clone()).await;
    assert_eq!(list_remaining_notes().await[0]["acceptedBy"], "alice");
    assert_eq!(bot.call_expect_error("memory.forget", note_input).await, "403 forbidden");
}
