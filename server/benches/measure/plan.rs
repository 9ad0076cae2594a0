//! A large plan with module dependencies: ordering it, importing it and claiming from it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use teamplane_model::plan::{Node, NodeType, Schedule};

use crate::support::{TestServer, expect_string};
use crate::timing::{compute_percentile, measure_median, measure_once, report_duration, report_result, scale_size};

const TASKS_PER_MODULE: usize = 50;

/// Generates a plan in which each module depends on one of the twenty before it, and each task on two in its module.
fn generate_nodes(task_count: usize) -> Vec<Node> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut nodes = Vec::new();
    for index in 0..task_count {
        let module = index / TASKS_PER_MODULE;
        let index_in_module = index % TASKS_PER_MODULE;
        if index_in_module == 0 {
            let deps =
                if module >= 20 { vec![format!("m{}", module - random.usize(1..=20)).into()] } else { Vec::new() };
            nodes.push(Node {
                deps,
                rank: nodes.len() as u64,
                ..Node::new(NodeType::Module, format!("m{module}"), "A module")
            });
        }
        nodes.push(Node {
            parent: Some(format!("m{module}").into()),
            deps: (0..index_in_module.min(2))
                .map(|_| format!("t{}", index - random.usize(1..=index_in_module)).into())
                .collect(),
            scope: format!("src/m{module}/t{index}").parse().into_iter().collect(),
            priority: random.u8(1..=5),
            rank: nodes.len() as u64,
            ..Node::new(NodeType::Task, format!("t{index}"), format!("Task number {index}"))
        });
    }
    nodes
}

fn measure_ordering(nodes: &[Node]) -> Duration {
    let shared: Vec<_> = nodes.iter().cloned().map(Arc::new).collect();
    measure_median(9, |_| {
        let schedule = Schedule::new(shared.iter().cloned());
        schedule.graph().check_problems().unwrap();
        schedule.get_order().len()
    })
}

/// Both durations include HTTP and the durable commit.
struct ServerDurations {
    import: Duration,
    /// The median of the claims made while sixteen others are held.
    claim: Duration,
}

fn measure_import_and_claims(nodes: &[Node]) -> ServerDurations {
    let team = TestServer::default();
    let to_board_node = |node: &Node| {
        json!({ "id": node.id, "type": node.node_type, "parent": node.parent, "title": node.title, "deps": node.deps,
            "scope": node.scope, "priority": node.priority })
    };
    let board = json!({ "nodes": nodes.iter().map(to_board_node).collect::<Vec<_>>() });
    let body = json!({ "content": board.to_string() }).to_string();
    let bearer = format!("Bearer {}", team.token);
    let (import, response) =
        measure_once(|| team.server.send_request("POST /v1/plan/import", &[("authorization", &bearer)], &body));
    assert_eq!(response.status(), 200);

    let mut held_task_ids = std::collections::VecDeque::new();
    let mut claim_durations = Vec::new();
    for worker_index in 0..scale_size(2000) {
        let (duration, response) = measure_once(|| {
            team.server.call_api(&team.token, "POST /v1/plan/next", json!({ "worker": worker_index.to_string() }))
        });
        if !response.body["issued"].is_null() {
            claim_durations.push(duration);
            held_task_ids.push_back(expect_string(&response.body["issued"]["id"]));
        }
        if held_task_ids.len() > 16
            && let Some(id) = held_task_ids.pop_front()
        {
            let update = json!({ "status": "done", "evidence": ["measured"] });
            assert_eq!(
                team.server.call_api(&team.token, &format!("POST /v1/plan/tasks/{id}/status"), update).status,
                200
            );
        }
    }
    ServerDurations { import, claim: compute_percentile(claim_durations, 0.5) }
}

pub fn run_benchmark() {
    let sizes = [scale_size(10_000), scale_size(100_000)];
    let [small_durations, large_durations] = sizes.map(|task_count| {
        let nodes = generate_nodes(task_count);
        let ServerDurations { import, claim } = measure_import_and_claims(&nodes);
        [measure_ordering(&nodes), claim, import]
    });
    let rows = [("Lint and order", "under 20 ms"), ("A claim over HTTP", "under 2 ms"), ("Import", "under 1 s")];
    for (row_index, (label, target)) in rows.into_iter().enumerate() {
        let small = small_durations[row_index];
        let large = large_durations[row_index];
        report_duration(&format!("{label}, {} tasks", sizes[0]), small, target);
        let measured = format!("{large:.1?}, {:.1} times", large.div_duration_f64(small));
        report_result(&format!("{label}, {} tasks", sizes[1]), measured, "at most 15 times");
    }
}
