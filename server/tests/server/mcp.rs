//! The MCP server, over stdio and over HTTP.

use serde_json::{Value, json};

use crate::agents::{ALLOWED, AgentSession, McpClient, call_as_owner, start_team_with_plan};
use crate::support::{ApiResponse, TestServer, assert_contains, expect_string, write_file};

/// Sends `body` to `POST /mcp`. A response body that is not JSON becomes null.
fn post_mcp_message(team: &TestServer, headers: &[(&str, &str)], body: &str) -> ApiResponse {
    let mut response = team.server.send_request("POST /mcp", headers, body);
    let body = response.body_mut().read_to_string().unwrap().parse().unwrap_or_default();
    ApiResponse { status: response.status().as_u16(), body }
}

fn call_over_http(team: &TestServer, token: &str, tool: &str, arguments: Value) -> Value {
    let params = json!({ "name": tool, "arguments": arguments });
    let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    team.server.call_api(token, "POST /mcp", message).body["result"]["structuredContent"].take()
}

#[test]
fn tools_need_no_task_id_or_token_after_plan_next() {
    let team = start_team_with_plan();
    let mut mcp = AgentSession::new(&team, "a").start_mcp();
    let issued =
        mcp.call_expect_ok("plan_next", json!({ "wait_for_previous": true, "task": null, "project": team.repo }));
    assert_eq!(issued["ok"], true);
    assert_eq!(issued["issued"]["id"], "api");
    assert!(!issued.to_string().contains("tp_task_"));

    assert_eq!(mcp.call_expect_ok("tp_whoami", json!({}))["mandate"]["task"], issued["issued"]["taskId"]);
    assert_eq!(mcp.call_expect_ok("plan_map", json!({}))["station"], "api");
    let lease = mcp.call_expect_ok("tp_lease_acquire", json!({ "key": "dir:src/api" }));
    let write_request = json!({ "action": "fs.write", "resource": "file:src/api/a.rs" });
    assert_eq!(mcp.call_expect_ok("tp_policy_explain", write_request.clone())["decision"], "allow");
    mcp.call_expect_ok("tp_lease_renew", json!({ "leaseId": lease["id"] }));
    mcp.call_expect_ok("tp_lease_release", json!({ "leaseId": lease["id"] }));
    assert_eq!(mcp.call_expect_ok("tp_authorize", write_request)["decision"], "deny");
    let force_push =
        json!({ "action": "git.push", "resource": "branch:main", "fields": { "request": { "force": true } } });
    assert_eq!(mcp.call_expect_ok("tp_approval_request", force_push)["status"], "pending");
    let edit =
        json!({ "reason": "It is urgent", "ops": [{ "op": "update_node", "id": "ui", "fields": { "priority": 1 } }] });
    assert_eq!(mcp.call_expect_ok("plan_edit", edit)["status"], "submitted_for_approval");

    assert_contains(mcp.call_expect_error("task_update", json!({ "status": "done" })), "EVIDENCE_REQUIRED");
    assert_eq!(
        mcp.call_expect_ok("task_update", json!({ "status": "done", "evidence": ["It was there already"] }))["status"],
        "done"
    );
    assert_eq!(mcp.call_expect_ok("plan_next", json!({}))["issued"]["id"], "ui");
}

#[test]
fn submit_lands_work_from_checkout_and_from_worktree() {
    let team = start_team_with_plan();
    let session = AgentSession::new(&team, "a").claim_task("api");
    let mut mcp = session.start_mcp();
    assert_eq!(session.check_write("src/api/new.txt"), ALLOWED);
    write_file(&team.repo.join("src/api/new.txt"), "x\n");
    let submission = mcp.call_expect_ok("tp_submit", json!({ "merge": true }));
    assert_eq!(submission["merged"], true, "{submission}");
    assert_eq!(submission["changedFiles"], json!(["src/api/new.txt"]), "{submission}");

    mcp.call_expect_ok("plan_next", json!({}));
    let started = mcp.call_expect_ok("tp_task_start", json!({}));
    assert!(!started.to_string().contains("tp_task_"));
    let worktree = std::path::PathBuf::from(expect_string(&started["worktree"]));
    write_file(&worktree.join("src/ui/page.txt"), "x\n");
    for arguments in ["add -A", "commit -q -m Page"] {
        team.build_command("git", arguments).with_directory(&worktree).expect_success();
    }
    assert_eq!(mcp.call_expect_ok("tp_submit", json!({ "merge": true }))["merged"], true);
    assert_eq!(team.run_git("show main:src/ui/page.txt").stdout, "x\n");
}

#[test]
fn tool_errors_name_their_cause() {
    let team = start_team_with_plan();
    let mut mcp = AgentSession::new(&team, "a").start_mcp();
    assert_contains(mcp.call_expect_error("tp_lease_acquire", json!({ "key": "file:a" })), "needs a mandate");
    assert_contains(mcp.call_expect_error("tp_lease_release", json!({})), "leaseId");
    assert_contains(mcp.call_expect_error("tp_events_poll", json!({ "since": "soon" })), "since");
    assert_contains(mcp.call_expect_error("plan_edit", json!({ "ops": 1 })), "BAD_OPS");
    assert_contains(mcp.call_expect_error("plan_map", json!({ "project": team.home })), "BAD_PROJECT");
    assert_contains(mcp.call_expect_error("tp_submit", json!({})), "no_claim");
    assert_eq!(mcp.send_request("tools/call", json!({ "name": "nothing" }))["error"]["code"], -32602);
    assert_eq!(mcp.send_request("nothing/list", json!({}))["error"]["code"], -32601);
}

/// Calls `tool`, asserts that its text is within the page size limit, and returns its structured content.
fn fetch_page(mcp: &mut McpClient, tool: &str, arguments: Value) -> Value {
    let mut result = mcp.call_tool(tool, arguments);
    assert!(expect_string(&result["content"][0]["text"]).len() <= 16_000);
    result["structuredContent"].take()
}

/// Calls `tool` until the last page, and passes each page's `next_field` as the next call's `cursor_argument`.
fn fetch_all_pages(
    mcp: &mut McpClient,
    tool: &str,
    mut arguments: Value,
    cursor_argument: &str,
    next_field: &str,
) -> Vec<Value> {
    let mut pages = Vec::new();
    loop {
        let page = fetch_page(mcp, tool, arguments.clone());
        let is_last = page[next_field].is_null() || page["more"] == false;
        arguments[cursor_argument] = page[next_field].clone();
        pages.push(page);
        if is_last {
            return pages;
        }
    }
}

fn collect_text(pages: &[Value]) -> String {
    pages.iter().map(|page| expect_string(&page["text"])).collect()
}

#[test]
fn paginates_long_responses_without_loss() {
    let team = start_team_with_plan();
    let note = "漢字 ".repeat(7000);
    let add_task = |index| {
        let node = json!({ "id": format!("t{index}"), "parent": "m", "title": "One of many tasks" });
        json!({ "op": "add_node", "node": node })
    };
    let mut operations: Vec<Value> = (0..1000).map(add_task).collect();
    operations.push(json!({ "op": "update_node", "id": "api", "fields": { "note": note } }));
    call_as_owner(&team, "POST /v1/plan/edit", json!({ "ops": operations }));
    let keys: Vec<String> = (0..80).map(|index| format!("file:{index}")).collect();
    call_as_owner(&team, "POST /v1/leases/batch", json!({ "keys": keys }));
    let mut mcp = AgentSession::new(&team, "a").start_mcp();

    let map_pages = fetch_all_pages(&mut mcp, "plan_map", json!({}), "cursor", "nextCursor");
    assert_eq!(collect_text(&map_pages).matches("One of many").count(), 1000);
    let claim = fetch_page(&mut mcp, "plan_next", json!({ "task": "api" }));
    assert_contains(expect_string(&claim["issued"]["note"]), "[cut");
    let task_pages = fetch_all_pages(&mut mcp, "tp_task_show", json!({}), "offset", "nextOffset");
    assert_contains(collect_text(&task_pages), note.trim_end());
    let polled = fetch_all_pages(&mut mcp, "tp_events_poll", json!({ "types": "lease." }), "since", "nextSince");
    assert_eq!(polled.iter().map(|page| page["events"].as_array().unwrap().len()).sum::<usize>(), 80);
}

#[test]
fn events_poll_blocks_until_next_event() {
    let team = start_team_with_plan();
    let mut mcp = AgentSession::new(&team, "a").start_mcp();
    std::thread::scope(|scope| {
        let polled =
            scope.spawn(|| mcp.call_expect_ok("tp_events_poll", json!({ "types": "lease.", "waitSeconds": 200 })));
        team.run_cli("lease acquire --key file:a");
        assert_eq!(polled.join().unwrap()["events"][0]["type"], "lease.acquired");
    });
}

#[test]
fn host_gets_no_tools_outside_project_and_plain_mcp_requires_token() {
    let team = start_team_with_plan();
    let mut host_client = McpClient::start_process(team.build_cli("mcp --host claude").with_directory(&team.home));
    assert_eq!(host_client.send_request("tools/list", json!({}))["result"]["tools"], json!([]));
    team.build_cli("mcp").expect_exit_code(2);
    let mut plain_client = McpClient::start_process(
        team.build_cli("mcp")
            .with_directory(&team.home)
            .with_env("TEAMPLANE_URL", &team.server.url)
            .with_token(&team.token),
    );
    assert_eq!(plain_client.call_expect_ok("tp_whoami", json!({}))["principal"]["display"], "alice");
}

#[test]
fn accepts_requests_before_handshake_and_initialize_without_params() {
    let team = TestServer::default();
    let script = [
        "{",
        r#"{"jsonrpc":"2.0","id":1,"method":"prompts/list"}"#,
        "",
        r#"{"jsonrpc":"2.0","id":2,"method":"initialize"}"#,
    ];
    let responses = team.build_cli("mcp").with_token(&team.token).run_with_input(&script.join("\r\n")).stdout;
    assert_eq!(responses.lines().count(), 3, "{responses}");
    for expected in ["-32700", r#""prompts":[]"#, r#""name":"teamplane""#] {
        assert_contains(&responses, expected);
    }
}

#[test]
fn memory_tools_store_search_and_build_context() {
    let team = start_team_with_plan();
    let mut mcp = AgentSession::new(&team, "a").claim_task("api").start_mcp();
    for index in 0..6 {
        let note =
            json!({ "topic": format!("orders {index}"), "text": "Sorted by hand. ".repeat(240), "files": ["src/api"] });
        assert_eq!(mcp.call_expect_ok("tp_memory_put", note)["provenance"]["source"], "mcp");
    }
    let first_page = mcp.call_expect_ok("tp_memory_search", json!({ "query": "sorting" }));
    let second_page =
        mcp.call_expect_ok("tp_memory_search", json!({ "query": "sorting", "offset": first_page["nextOffset"] }));
    assert_eq!(first_page["results"].as_array().unwrap().len(), 3);
    assert_eq!(second_page["results"].as_array().unwrap().len(), 3);
    assert_eq!(second_page["nextOffset"], Value::Null);

    let todos = mcp.call_expect_ok("teambrain-state", json!({ "action": "upsert_todo", "text": "Ship it" }));
    assert_eq!(todos["items"][0]["done"], false);
    assert_eq!(mcp.call_expect_ok("plan_link", json!({ "action": "push" }))["ok"], true);
    let context_pack = expect_string(&mcp.call_expect_ok("tp_context", json!({}))["text"]);
    assert_contains(&context_pack, "Build the api");
    assert_contains(&context_pack, "Ship it");
}

#[test]
fn http_identifies_worker_by_token_and_worker_name() {
    let team = start_team_with_plan();
    let robot = team.add_user("robot", "agent");
    let call_as_robot = |tool, arguments| call_over_http(&team, &robot, tool, arguments);
    assert_eq!(call_as_robot("plan_next", json!({}))["issued"]["id"], "api");
    assert_eq!(call_as_robot("plan_next", json!({ "worker": "second" }))["issued"]["id"], "ui");

    assert_eq!(call_as_robot("tp_lease_acquire", json!({ "key": "dir:src/api" }))["key"], "dir:src/api");
    assert_eq!(call_as_robot("tp_lease_acquire", json!({ "key": "dir:src/ui" }))["error"]["code"], "forbidden");
    assert_eq!(
        call_as_robot("tp_lease_acquire", json!({ "key": "dir:src/ui", "worker": "second" }))["key"],
        "dir:src/ui"
    );
    let other = team.add_user("other", "agent");
    assert_eq!(call_over_http(&team, &other, "tp_whoami", json!({ "worker": "second" }))["mandate"], Value::Null);
}

#[test]
fn http_transport_returns_specified_statuses_and_error_codes() {
    let team = TestServer::default();
    let bearer = format!("Bearer {}", team.token);
    let auth_headers = [("authorization", bearer.as_str())];
    let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
    let notification = r#"{"jsonrpc":"2.0","method":"notifications/unheard-of"}"#;

    assert_eq!(post_mcp_message(&team, &[], ping).status, 401);
    assert_eq!(post_mcp_message(&team, &[auth_headers[0], ("origin", "http://elsewhere.example")], ping).status, 403);
    assert_eq!(post_mcp_message(&team, &[auth_headers[0], ("x-teamplane-mandate", "stale")], ping).status, 200);
    assert_eq!(post_mcp_message(&team, &auth_headers, notification).status, 202);
    assert_eq!(
        post_mcp_message(&team, &auth_headers, &format!("[{ping},{notification},{ping}]"))
            .body
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(team.server.send_request("GET /mcp", &auth_headers, "").status(), 405);
    for (body, code) in [("", -32700), ("{", -32700), ("[]", -32600), ("{}", -32600)] {
        let response = post_mcp_message(&team, &auth_headers, body);
        assert_eq!(response.status, 400, "{body}");
        assert_eq!(response.body["error"]["code"], code, "{body}");
    }
    for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let params =
            json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
        let initialize = json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params });
        assert_eq!(
            post_mcp_message(&team, &auth_headers, &initialize.to_string()).body["result"]["protocolVersion"],
            version
        );
    }
}
