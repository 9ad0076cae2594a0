use std::sync::Arc;

use crate::ErrorCode;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::id::NodeId;

/// Parses rows of `id parent deps…`. An id in upper case is a module; `=status` or `!priority` may follow.
fn parse_plan(rows: &[&str]) -> Vec<Arc<Node>> {
    let parse_row = |(row, rank): (&&str, u64)| {
        let mut tokens = row.split(' ');
        let id = tokens.next().unwrap();
        let node_type = if id.starts_with(char::is_uppercase) { NodeType::Module } else { NodeType::Task };
        let parent = tokens.next().filter(|parent| *parent != "-").map(NodeId::from);
        let mut node = Node { rank, parent, ..Node::new(node_type, id, id) };
        for token in tokens {
            match token.split_at(1) {
                ("=", status) => node.status = status.parse().unwrap(),
                ("!", priority) => node.priority = priority.parse().unwrap(),
                _ => node.deps.push(token.into()),
            }
        }
        Arc::new(node)
    };
    rows.iter().zip(0..).map(parse_row).collect()
}

fn list_ready_ids(schedule: &Schedule) -> Vec<NodeId> {
    schedule.iter_ready_tasks().map(|(_, node)| node.id.clone()).collect()
}

fn apply_json_ops(rows: &[&str], ops: Value) -> crate::Result<EditedPlan> {
    apply_ops(parse_plan(rows), &serde_json::from_value::<Vec<EditOp>>(ops).unwrap())
}

#[test]
fn rejects_cycle_and_reports_its_path() {
    for (rows, path) in [
        (&["M", "a M c", "b M a", "c M b"][..], "c → b → a → c"),
        (&["M - a", "a M"], "M → a → M"),
        (&["M", "a M M"], "a → M → a"),
        (&["M - b", "N", "a M", "b N a"], "b → a → M → b"),
    ] {
        let error = Graph::new(parse_plan(rows)).check_problems().unwrap_err();
        assert_eq!(error.code, ErrorCode::PlanInvalid);
        assert!(error.message.contains(path), "{error}");
    }
}

#[test]
fn reports_invalid_parents() {
    for rows in [&["M N", "N M"][..], &["M M"], &["M", "a M", "b a"], &["a"], &["M X"]] {
        assert_eq!(Graph::new(parse_plan(rows)).problems()[0].kind, ProblemKind::BadParent, "{rows:?}");
    }
}

#[test]
fn completes_module_when_all_descendants_are_finished() {
    let nested =
        |last| Schedule::new(parse_plan(&["M", "N M", "EMPTY M", "a M =done", "b N =canceled", last, "O - M", "z O"]));
    assert_eq!(list_ready_ids(&nested("c N")), ["c"]);
    assert_eq!(list_ready_ids(&nested("c N =done")), ["z"]);
}

#[test]
fn reports_dependency_on_canceled_task_as_unsatisfiable() {
    let schedule = Schedule::new(parse_plan(&["M - =canceled", "a M", "N", "b N a"]));
    assert!(list_ready_ids(&schedule).is_empty());
    assert!(schedule.list_obstacles(3)[0].dead);
    assert_eq!(
        schedule.iter_unsatisfiable_dependencies().map(|(node, dep)| (&*node.id, &*dep.id)).collect::<Vec<_>>(),
        [("b", "a")]
    );
}

#[test]
fn orders_by_priority_then_chain_length() {
    let schedule = Schedule::new(parse_plan(&["M", "lone M", "head M", "N - head", "x N", "y N x", "hot M !1"]));
    assert_eq!(list_ready_ids(&schedule), ["hot", "head", "lone"]);
    assert_eq!(schedule.find_critical_path().iter().map(|node| &node.id).collect::<Vec<_>>(), ["head", "x", "y"]);
    assert_eq!(schedule.list_obstacles(4)[0].through.as_deref(), Some("N"));
}

#[test]
fn formats_diff_of_batch_that_updates_added_node() {
    let ops = json!([
        { "op": "add_node", "node": { "id": "c", "type": "task", "title": "New", "parent": "M" } },
        { "op": "update_node", "id": "c", "fields": { "scope": ["src"], "verify": ["make"] } },
        { "op": "remove_node", "id": "a" },
    ]);
    let diff = apply_json_ops(&["M", "a M", "b M a"], ops).unwrap().format_diff().join("\n");
    let expected =
        "- task a: a\n~ task b: b\n  - depends on: a\n+ task c: New\n  + module: M\n  + scope: src\n  + check: make";
    assert_eq!(diff, expected);
}

#[test]
fn returns_error_code_for_each_invalid_op() {
    for (op, code) in [
        (json!({ "op": "add_node", "node": { "id": "a", "title": "A", "parent": "M" } }), "dup_id"),
        (json!({ "op": "add_node", "node": { "id": "b", "title": "B", "parent": "a" } }), "bad_parent"),
        (json!({ "op": "add_node", "node": { "id": "b", "title": " ", "parent": "M" } }), "invalid_title"),
        (json!({ "op": "update_node", "id": "a", "fields": { "status": "done" } }), "status_via_task_update"),
        (json!({ "op": "update_node", "id": "a", "fields": { "priority": 9 } }), "invalid_priority"),
        (json!({ "op": "update_node", "id": "M", "fields": { "parent": "M" } }), "plan_invalid"),
        (json!({ "op": "set_deps", "id": "x", "deps": [] }), "no_node"),
        (json!({ "op": "set_deps", "id": "a", "deps": ["x"] }), "plan_invalid"),
        (json!({ "op": "remove_node", "id": "M" }), "has_children"),
        (json!({ "op": "explode" }), "unknown_op"),
    ] {
        assert_eq!(apply_json_ops(&["M", "a M"], json!([op])).unwrap_err().code.as_str(), code);
    }
}

#[test]
fn schedules_deep_plan_without_stack_overflow() {
    let depth = 100_000;
    let mut rows = vec![format!("t0 M0 t{}", depth - 1), "M0".into()];
    rows.extend((1..depth).flat_map(|n| [format!("M{n} M{}", n - 1), format!("t{n} M{n} t{}", n - 1)]));
    let schedule = Schedule::new(parse_plan(&rows.iter().map(String::as_str).collect::<Vec<_>>()));
    assert_eq!(schedule.graph().problems().len(), 1);
    assert_eq!(schedule.find_critical_path().len(), depth);
    assert_eq!(schedule.get_order().iter().flatten().count(), depth);
}

/// Generates five nested modules and twenty tasks with random dependencies, then removes the invalid dependencies.
fn generate_plan() -> impl Strategy<Value = Vec<Arc<Node>>> {
    let row = (0..5usize, prop::collection::vec(0..25usize, 0..3), 1..=3u8, 0..12u8);
    prop::collection::vec(row, 25).prop_map(|rows| {
        let build = |(index, (parent, deps, priority, status_index)): (usize, (usize, Vec<usize>, u8, u8))| Node {
            parent: (parent < index).then(|| parent.to_string().into()),
            deps: deduplicate_items(deps.iter().map(|index| index.to_string().into())),
            status: *[Status::Done, Status::Canceled, Status::Blocked]
                .get(status_index as usize)
                .unwrap_or(&Status::Planned),
            rank: index as u64,
            priority,
            ..Node::new(if index < 5 { NodeType::Module } else { NodeType::Task }, index.to_string(), "Work")
        };
        let mut nodes: Vec<_> = rows.into_iter().enumerate().map(build).map(Arc::new).collect();
        for problem in Graph::new(nodes.clone()).problems() {
            let node = Arc::make_mut(&mut nodes[problem.id.parse::<usize>().unwrap()]);
            node.deps.retain(|dep| Some(dep) != problem.dependency.as_ref());
        }
        nodes
    })
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn issues_tasks_in_badge_order(mut nodes in generate_plan()) {
        let mut schedule = Schedule::new(nodes.clone());
        prop_assert_eq!(schedule.graph().problems(), []);
        let badges = schedule.get_order().to_vec();
        let mut last = nodes.iter().filter(|node| node.is_task() && node.status == Status::Done).count() as u32;
        loop {
            let Some((index, _)) = schedule.iter_ready_tasks().next() else { break };
            last += 1;
            prop_assert_eq!(badges[index], Some(last));
            Arc::make_mut(&mut nodes[index]).status = Status::Done;
            prop_assert!(schedule.try_update_node(&nodes[index]));
            prop_assert_eq!(list_ready_ids(&schedule), list_ready_ids(&Schedule::new(nodes.clone())));
        }
    }

    #[test]
    fn incremental_update_matches_full_rebuild(
        mut nodes in generate_plan(),
        steps in prop::collection::vec((0..3usize, 0..4usize, 0..8usize), 1..20),
    ) {
        let modules = [("A", None), ("B", Some("A")), ("C", None)].into_iter().zip(25..);
        nodes.extend(modules.map(|((id, parent), rank)| {
            Arc::new(Node { rank, parent: parent.map(Into::into), ..Node::new(NodeType::Module, id, id) })
        }));
        let mut schedule = Schedule::new(nodes.clone());
        for (module, status, earlier) in steps {
            let status = [Status::Planned, Status::Doing, Status::Done, Status::Canceled][status];
            let index = Some(28 + earlier).filter(|index| nodes.get(*index).is_some_and(|task| !task.is_finished()));
            let index = index.unwrap_or(nodes.len());
            if index == nodes.len() {
                let parent = Some(nodes[25 + module].id.clone());
                nodes.push(Arc::new(Node { rank: index as u64, parent, ..Node::new(NodeType::Task, index.to_string(), "New") }));
            }
            Arc::make_mut(&mut nodes[index]).status = status;
            prop_assert!(schedule.try_update_node(&nodes[index]));
            let snapshot = |schedule: &Schedule| {
                let all = || 0..nodes.len();
                let within: Vec<Vec<_>> = all().map(|index| schedule.graph().iter_subtree(index).collect()).collect();
                let statuses: Vec<_> = all().map(|index| schedule.get_status(index)).collect();
                (list_ready_ids(schedule), schedule.get_order().to_vec(), schedule.get_started_count(), schedule.graph().list_outline(), within, statuses)
            };
            prop_assert_eq!(snapshot(&schedule), snapshot(&Schedule::new(nodes.clone())));
        }
    }
}
