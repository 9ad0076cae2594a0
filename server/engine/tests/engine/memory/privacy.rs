//! Note visibility, checked on every operation that reads memory.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{add_plan_tasks, add_second_project, claim_next_task, get_context_pack, save_note};
use crate::support::{Actor, Team, get_string};

/// The actors' names. `ana's task` presents a task token of Ana's, and `erin` is a member of another project only.
const ACTOR_NAMES: [&str; 8] = ["alice", "ana", "ana's agent", "ana's task", "ben", "lone agent", "vera", "erin"];
const VISIBILITIES: [&str; 7] =
    ["private", "personal", "role:maintainer", "role:agent", "role:viewer", "team", "global"];

/// A note to save, by its writer's index in `ACTOR_NAMES` and its visibility's index in `VISIBILITIES`.
#[derive(Debug)]
struct NoteSpec {
    writer_index: usize,
    visibility_index: usize,
    has_shared_topic: bool,
}

/// A unique string that was saved in a note or a brain page.
struct Marker {
    text: String,
    writer: &'static str,
    visibility: &'static str,
    has_shared_topic: bool,
}

/// Creates one actor for each of `ACTOR_NAMES`, in the same order.
async fn create_actors(team: &mut Team) -> [Actor; 8] {
    let blog = add_second_project(team).await;
    let input = json!({ "display": "erin", "kind": "user", "roles": ["owner"] });
    let erin = blog.call_expect_ok("principal.create", input).await;
    add_plan_tasks(
        team,
        json!([{ "id": "T1", "title": "One", "scope": ["a"] }, { "id": "T2", "title": "Two", "scope": ["b"] }]),
    )
    .await;
    let settings = json!({ "includePrivateWorkspace": true, "maxTotalChars": 99_000, "maxCharsPerSection": 9000 });
    team.owner.call_expect_ok("project.set", json!({ "settings": { "context": settings } })).await;
    let ana = team.add_member("ana", "maintainer").await;
    [
        team.owner.clone(),
        ana.clone(),
        ana.create_agent("bot").await,
        claim_next_task(&ana).await,
        team.add_member("ben", "maintainer").await,
        claim_next_task(&team.add_member("carol", "agent").await).await,
        team.add_member("vera", "viewer").await,
        blog.with_token(erin["token"].as_str().unwrap()),
    ]
}

/// The reference model of visibility, written from the user documentation.
fn can_read(reader: &str, writer: &str, visibility: &str) -> bool {
    let is_author = match reader {
        "ana's task" => false,
        "ana" => writer == "ana" || writer == "ana's task",
        _ => reader == writer,
    };
    let role = match reader {
        "ana" | "ben" => "role:maintainer",
        "vera" => "role:viewer",
        "alice" | "erin" => "role:owner",
        _ => "role:agent",
    };
    match visibility {
        "global" if writer == "alice" => true,
        _ if reader == "erin" => false,
        "private" => is_author,
        "personal" => reader == writer || (reader.starts_with("ana") && writer.starts_with("ana")),
        "team" | "global" => true,
        _ => is_author || role == visibility,
    }
}

/// Calls every operation that reads memory as `reader`, and returns all replies and errors as one string.
async fn collect_readable_output(reader: &Actor, note_ids: &[String]) -> String {
    let list_operation_names = [
        "memory.conflicts",
        "memory.proposals",
        "memory.dataset",
        "brain.show",
        "brain.export",
        "event.list",
        "audit.export",
    ];
    let mut calls: Vec<(&str, Value)> = list_operation_names.map(|name| (name, json!({}))).into();
    calls.extend([
        ("memory.search", json!({ "limit": 100 })),
        ("memory.search", json!({ "q": "marker", "limit": 100 })),
        ("memory.consolidate", json!({ "dryRun": true })),
        ("context.get", json!({ "query": "marker" })),
        ("plan.link", json!({ "action": "pull", "note": "marker" })),
    ]);
    for id in note_ids {
        calls.push(("memory.get", json!({ "id": id })));
        calls.push(("memory.resolve", json!({ "left": id, "right": note_ids[0], "keep": "neither" })));
    }
    let mut output = String::new();
    for (name, input) in calls {
        output += &format!("{:?}", reader.call_operation(name, input).await);
    }
    output
}

fn generate_note_spec() -> impl Strategy<Value = NoteSpec> {
    // Only the first six actors may write notes in the project.
    (0..6_usize, 0..VISIBILITIES.len(), any::<bool>()).prop_map(|(writer_index, visibility_index, has_shared_topic)| {
        NoteSpec { writer_index, visibility_index, has_shared_topic }
    })
}

/// Saves the notes in `specs` and three brain pages, and asserts that each actor reads exactly what `can_read` allows.
async fn assert_marker_visibility(specs: Vec<NoteSpec>) {
    let mut team = Team::new().await;
    let actors = create_actors(&mut team).await;
    let mut note_ids = Vec::new();
    let mut note_markers = Vec::new();
    for (index, NoteSpec { writer_index, visibility_index, has_shared_topic }) in specs.into_iter().enumerate() {
        let text = format!("marker{index}zq");
        let writer = ACTOR_NAMES[writer_index];
        let visibility = VISIBILITIES[visibility_index];
        let topic = if has_shared_topic { "style" } else { &text };
        let input =
            json!({ "topic": topic, "text": text, "visibility": visibility, "provenance": { "files": [text] } });
        match actors[writer_index].call_operation("memory.put", input).await {
            Ok(note) => note_ids.push(get_string(&note["id"])),
            Err(_) if writer == "ana's task" && visibility == "private" => continue,
            Err(error) => panic!("{writer} failed to save a {visibility} note: {error:?}"),
        }
        note_markers.push(Marker { text, writer, visibility, has_shared_topic });
    }
    let mut page_markers = Vec::new();
    for (writer_index, part, visibility) in
        [(1, "anchor", "personal"), (2, "draft", "private"), (4, "draft", "private")]
    {
        let text = format!("marker{part}{writer_index}zq");
        actors[writer_index].call_expect_ok("brain.put", json!({ "part": part, "text": text })).await;
        page_markers.push(Marker { text, writer: ACTOR_NAMES[writer_index], visibility, has_shared_topic: false });
    }

    for (reader, actor) in ACTOR_NAMES.into_iter().zip(&actors) {
        let output = collect_readable_output(actor, &note_ids).await;
        for Marker { text, writer, visibility, .. } in note_markers.iter().chain(&page_markers) {
            let expected = can_read(reader, writer, visibility);
            assert_eq!(output.contains(text), expected, "{reader} reading {visibility} {text} by {writer}");
        }
        let visible_notes: Vec<_> =
            note_markers.iter().filter(|marker| can_read(reader, marker.writer, marker.visibility)).collect();
        let search_reply = actor.call_expect_ok("memory.search", json!({ "q": "marker" })).await;
        assert_eq!(search_reply["total"], visible_notes.len(), "{reader}");
        let shared_topic_count = visible_notes.iter().filter(|marker| marker.has_shared_topic).count();
        let conflicts = actor.call_expect_ok("memory.conflicts", json!({})).await;
        assert_eq!(conflicts["total"], shared_topic_count.saturating_sub(1), "{reader}");
    }
    assert_markers_are_encrypted(&team);
}

fn assert_markers_are_encrypted(team: &Team) {
    let paths = std::fs::read_dir(team.get_state_directory()).unwrap().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.is_file()) {
        let content = std::fs::read(&path).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains("marker"), "{path:?} contains a marker in plaintext");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(7), ..Default::default()
    })]

    #[test]
    fn no_operation_exposes_note_outside_its_visibility(specs in prop::collection::vec(generate_note_spec(), 24)) {
        tokio::runtime::Runtime::new().unwrap().block_on(assert_marker_visibility(specs));
    }
}

#[tokio::test]
async fn preference_is_personal_and_convention_is_project_wide() {
    let mut team = Team::new().await;
    let actors = create_actors(&mut team).await;
    save_note(&actors[1], "indent", "I like tabs", json!({ "kind": "preference" })).await;
    save_note(&actors[4], "indent", "Commit spaces", json!({ "kind": "convention" })).await;
    for (name, actor) in ACTOR_NAMES.into_iter().zip(&actors) {
        let pack = get_context_pack(actor).await;
        assert_eq!(pack.contains("tabs"), name.starts_with("ana"), "{name}");
        assert_eq!(pack.contains("spaces"), name != "erin", "{name}");
    }
}

#[tokio::test]
async fn hidden_note_does_not_affect_scores_and_its_event_is_redacted() {
    let team = Team::new().await;
    let bob = team.add_member("bob", "maintainer").await;
    save_note(&bob, "plans", "the merger is public", json!({})).await;
    let search_merger = async || team.owner.call_expect_ok("memory.search", json!({ "q": "merger" })).await;
    let results_before = search_merger().await;
    save_note(&bob, "plans", "merger merger", json!({ "visibility": "private" })).await;
    assert_eq!(search_merger().await, results_before);
    let redacted_flags: Vec<Value> =
        team.list_events("memory.").await.iter().map(|event| event["data"]["redacted"].clone()).collect();
    assert_eq!(redacted_flags, [Value::Null, true.into()]);
}
