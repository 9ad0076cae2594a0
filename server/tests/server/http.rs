//! The HTTP API: concurrency, input validation, origin checks, rate limits, streams and the OpenAPI document.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::{ApiResponse, TestEnvironment, TestServer, expect_string};

/// Formats `response` as its status and error code, such as `404 not_found`.
fn format_status_and_code(response: ApiResponse) -> String {
    format!("{} {}", response.status, response.body["error"]["code"].as_str().unwrap_or_default())
}

#[test]
fn concurrent_acquisitions_conflict_only_on_the_same_key() {
    let team = TestServer::default();
    let acquire_concurrently = |build_key: fn(usize) -> String| {
        let mut statuses: Vec<u16> = std::thread::scope(|scope| {
            let team = &team;
            let spawn_request = |index| {
                scope.spawn(move || {
                    team.server.call_api(&team.token, "POST /v1/leases", json!({ "key": build_key(index) })).status
                })
            };
            let threads: Vec<_> = (0..50).map(spawn_request).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        statuses.sort_unstable();
        statuses
    };
    assert_eq!(acquire_concurrently(|_| "file:one".into()), [vec![201], vec![409; 49]].concat());
    assert_eq!(acquire_concurrently(|index| format!("file:{index}")), [201; 50]);
}

#[test]
fn validates_request_bodies_and_enforces_size_limits() {
    let team = TestServer::default();
    let bearer = format!("bearer {}", team.token);
    let deeply_nested_body = format!(r#"{{"key":"file:a","x":{}{}}}"#, "[".repeat(40), "]".repeat(40));
    let build_body_with_key_length = |key_length: usize| json!({ "key": "a".repeat(key_length) }).to_string();
    for (body, expected) in [
        ("null", "422 invalid_json"),
        ("{\"key\":", "422 invalid_json"),
        ("", "422 invalid_input"),
        (r#"{"key":7}"#, "422 invalid_input"),
        (r#"{"key":"file:a\u0000"}"#, "422 invalid_input"),
        (&deeply_nested_body, "422 input_too_large"),
        (&build_body_with_key_length(5000), "422 input_too_large"),
        (&build_body_with_key_length((1 << 20) + 1), "413 body_too_large"),
        ("\u{feff}{\"key\":\"file:a\",\"unknown\":1}\r\n", "201 "),
    ] {
        let mut response = team.server.send_request("POST /v1/leases", &[("authorization", &bearer)], body);
        assert_eq!(response.headers()["cache-control"], "no-store");
        let response_text = response.body_mut().read_to_string().unwrap();
        assert!(response_text.ends_with("}\n"));
        let response = ApiResponse { status: response.status().as_u16(), body: response_text.parse().unwrap() };
        assert_eq!(format_status_and_code(response), expected);
    }
    for (token, line, expected) in [
        ("", "POST /v1/leases", "401 missing_token"),
        ("tp_wrong", "GET /v1/me", "401 invalid_token"),
        (&team.token, "PUT /v1/leases", "404 not_found"),
        (&team.token, "GET /v1/nothing", "404 not_found"),
        (&team.token, "GET /v1/events?since=soon", "422 invalid_input"),
        (&team.token, "DELETE /v1/leases/les_none", "404 lease_not_found"),
    ] {
        assert_eq!(format_status_and_code(team.server.call_api(token, line, Value::Null)), expected, "{line}");
    }
}

#[test]
fn rejects_unknown_host_and_origin_headers() {
    let environment = TestEnvironment::default();
    environment.init_team();
    let server = environment.build_cli("serve --public-url https://plane.example").spawn_server();
    for (header, value, expected) in [
        ("host", "rebound.example", 403),
        ("host", "localhost:1", 200),
        ("host", "plane.example", 200),
        ("origin", "https://other.example", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "null", 403),
        ("origin", "https://plane.example", 200),
        ("origin", &server.url, 200),
    ] {
        assert_eq!(server.send_request("GET /healthz", &[(header, value)], "").status(), expected, "{value}");
    }
    assert!(environment.run_cli("invite bob").stdout.contains("--server https://plane.example"));
}

#[test]
fn rate_limit_charges_only_failed_authentication_to_client_address() {
    let environment = TestEnvironment::default();
    let token = environment.init_team();
    let server = environment
        .build_cli("serve")
        .with_env("TEAMPLANE_RATE_BURST", "2")
        .with_env("TEAMPLANE_RATE_PER_SECOND", "0")
        .spawn_server();
    let statuses =
        ["x", "x", "x", &token, &token, &token].map(|token| server.call_api(token, "GET /v1/me", Value::Null).status);
    assert_eq!(statuses, [401, 401, 429, 200, 200, 429]);
    assert!(
        server.send_request("GET /v1/me", &[("authorization", "Bearer x")], "").headers().contains_key("retry-after")
    );
}

#[test]
fn stream_resumes_from_last_event_id_and_rejects_token_in_url() {
    let team = TestServer::default();
    assert_eq!(team.server.send_request(&format!("GET /v1/stream?token={}", team.token), &[], "").status(), 401);
    let ticket =
        expect_string(&team.server.call_api(&team.token, "POST /v1/stream-ticket", Value::Null).body["ticket"]);
    let response =
        team.server.send_request(&format!("GET /v1/stream?ticket={ticket}&since=1"), &[("last-event-id", "4")], "");
    team.run_cli("lease acquire --key file:a");
    let lines = BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap);
    let framing: Vec<String> =
        lines.filter(|line| line.starts_with("id") || line.starts_with("event")).take(5).collect();
    assert_eq!(framing, ["event: hello", "id: 5", "event: event", "id: 6", "event: event"]);
}

/// Asserts recursively that each free-form string in `schema` has `maxLength`, and each array has `maxItems`.
fn assert_schema_is_bounded(schema: &Value, path: &str) {
    // If `type` is an object, it is the schema of a property named `type`, not a type declaration.
    if !schema["type"].is_object() {
        let types = schema["type"].to_string();
        if types.contains("\"string\"") && schema["enum"].is_null() && schema["const"].is_null() {
            assert!(schema["maxLength"].is_number(), "{path}: {schema}");
        }
        if types.contains("\"array\"") {
            assert!(schema["maxItems"].is_number(), "{path}: {schema}");
        }
    }
    let members = schema.as_object().into_iter().flat_map(|object| object.values());
    let elements = schema.as_array().into_iter().flatten();
    for child in members.chain(elements) {
        assert_schema_is_bounded(child, path);
    }
}

#[test]
fn openapi_declares_limit_for_every_input_string_and_array() {
    let document = TestServer::default().server.call_api("", "GET /openapi.json", Value::Null).body;
    assert_eq!(
        document["paths"]["/v1/leases"]["post"]["responses"]["201"]["content"]["application/json"]["schema"]["$ref"],
        "#/components/schemas/Lease"
    );
    for (path, methods) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/v1/stream") {
        for operation in methods.as_object().unwrap().values() {
            assert_ne!(operation["summary"], operation["operationId"], "{path} has no summary");
            assert_schema_is_bounded(&json!([operation["requestBody"], operation["parameters"]]), path);
        }
    }
}

#[test]
fn metrics_count_requests_without_principal_names() {
    let team = TestServer::default();
    team.run_cli("whoami");
    let metrics = team.server.send_request("GET /metrics", &[], "").body_mut().read_to_string().unwrap();
    assert!(metrics.contains("teamplane_requests_total{operation=\"me\",status=\"200\"} 1"));
    assert!(!metrics.contains("alice"));
    assert_eq!(team.server.send_request("GET /readyz", &[], "").status(), 200);
}

#[test]
fn legacy_user_routes_keep_their_response_shapes() {
    let team = TestServer::default();
    let call_with_owner_token = |line: &str, body| team.server.call_api(&team.token, line, body);
    let bob = json!({ "name": "bob", "permissions": [{ "project": "shop", "role": "observer" }] });
    let response = call_with_owner_token("POST /api/users", bob.clone());
    let created = response.body;
    assert_eq!(response.status, 200);
    assert_eq!(created["status"], "ok");
    assert_eq!(created["user"]["permissions"], bob["permissions"]);
    assert_eq!(call_with_owner_token("POST /api/users", bob).status, 409);
    assert_eq!(call_with_owner_token("POST /api/users", json!({})).status, 400);

    let user_path = format!("/api/users/{}", expect_string(&created["user"]["id"]));
    let token =
        call_with_owner_token(&format!("POST {user_path}/tokens"), json!({ "label": "laptop" })).body["token"].clone();
    let secret = expect_string(&token["token"]);
    assert_eq!(team.server.call_api(&secret, "GET /api/users", Value::Null).status, 403);
    assert!(!call_with_owner_token(&format!("GET {user_path}/tokens"), Value::Null).body.to_string().contains(&secret));
    assert_eq!(
        call_with_owner_token(&format!("DELETE /api/users/alice/tokens/{}", expect_string(&token["id"])), Value::Null)
            .status,
        404
    );
    assert_eq!(
        call_with_owner_token(&format!("DELETE {user_path}/tokens/{}", expect_string(&token["id"])), Value::Null).body
            ["revoked"],
        true
    );
    assert_eq!(team.server.call_api(&secret, "GET /api/users", Value::Null).status, 401);

    assert_eq!(call_with_owner_token(&format!("DELETE {user_path}"), Value::Null).body["removed"], true);
    assert_eq!(call_with_owner_token(&format!("DELETE {user_path}"), Value::Null).status, 404);
    let log = call_with_owner_token(
        &format!("GET /api/audit-log?userId={}", expect_string(&created["user"]["id"])),
        Value::Null,
    )
    .body;
    assert_eq!(log["count"], 1);
    assert_eq!(log["entries"][0]["action"], "decision.denied");
}
