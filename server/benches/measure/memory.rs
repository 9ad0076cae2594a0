//! Search, the context pack and start-up at 100,000 notes.

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::engine::with_engine;
use crate::load::read_resident_megabytes;
use crate::support::{TestEnvironment, expect_string};
use crate::timing::{measure_median, measure_once, report_duration, report_result, scale_size};

const VOCABULARY_SIZE: f64 = 30_000.0;

/// Generates `count` synthetic words with a Zipf distribution, so the most frequent one is in nearly every note.
fn generate_words(random: &mut fastrand::Rng, count: usize) -> String {
    let generate_word = |_| {
        let rank = VOCABULARY_SIZE.powf(random.f64()) as usize;
        [1, 14, 196, 2744].map(|divisor| format!("{}o", b"bdfghklmnprtvz"[rank / divisor % 14] as char)).concat()
    };
    (0..count).map(generate_word).collect::<Vec<_>>().join(" ")
}

fn generate_note(index: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(index as u64);
    let files = [format!("src/area{}/file{}.rs", random.usize(..100), random.usize(..30))];
    let visibility = ["team", "team", "team", "personal", "private", "role:viewer"][index % 6];
    json!({
        "topic": generate_words(&mut random, 3),
        "text": generate_words(&mut random, 40),
        "visibility": visibility,
        "provenance": { "files": files },
    })
}

pub fn run_benchmark() {
    let environment = TestEnvironment::default();
    let note_count = scale_size(100_000);
    let mut random = fastrand::Rng::with_seed(u64::MAX);
    let owner_token = environment.init_team();
    let task_input = json!({ "title": generate_words(&mut random, 8), "scope": ["src/area7"] });
    let task = with_engine(&environment, async |engine| {
        let store_note = async |index| drop(engine.call_as(&owner_token, "memory.put", generate_note(index)).await);
        stream::iter(0..note_count).map(store_note).buffer_unordered(128).count().await;
        expect_string(&engine.call_as(&owner_token, "task.create", task_input).await["id"])
    });

    let (startup_duration, server) = measure_once(|| environment.start_server());
    report_duration(&format!("Start-up with {note_count} notes"), startup_duration, "does not wait for the index");
    let fetch_json = |path: &str| {
        let response = server.call_api(&owner_token, &format!("GET {}", path.replace(' ', "+")), Value::Null);
        assert_eq!(response.status, 200, "{response:?}");
        response.body
    };
    report_duration(
        "The first search after it, which does",
        measure_once(|| fetch_json("/v1/memory/search?q=bo")).0,
        "",
    );
    let search_duration = measure_median(scale_size(500), |_| {
        fetch_json(&format!("/v1/memory/search?q={}", generate_words(&mut random, 3)))
    });
    report_duration("Search for three words, 20 results", search_duration, "under 5 ms");
    report_duration(
        "Context pack for a task",
        measure_median(scale_size(300), |_| fetch_json(&format!("/v1/context?task={task}"))),
        "under 10 ms",
    );
    let write_and_search_duration = measure_median(scale_size(200), |run_index| {
        let stored = server
            .call_api(&owner_token, "POST /v1/memory", json!({ "topic": "new", "text": format!("fresh{run_index}") }))
            .body;
        assert_eq!(fetch_json(&format!("/v1/memory/search?q=fresh{run_index}"))["results"][0]["id"], stored["id"]);
    });
    report_duration("Write a note, then find it", write_and_search_duration, "found at once");
    report_result(
        "The server's memory with those notes",
        format!("{:.0} MB", read_resident_megabytes(&server.process)),
        "under 200 MB",
    );
}
