use std::sync::Arc;

use serde_json::{Value, json};
use teamplane_model::Scope;
use teamplane_model::plan::{Graph, Node, Schedule, Status};

use super::fit::fit_to_plan;
use super::source::Source;
use crate::plan::board::{Board, compute_board_digest};

/// A plan, with the report of the last import into it.
#[derive(Default)]
struct TestPlan {
    graph: Graph,
    added_count: usize,
    skipped_count: usize,
    warnings: String,
}

impl TestPlan {
    fn from_file(content: &str) -> Self {
        Self::default().import_file(content)
    }

    /// Returns the plan after importing `content`, and asserts that it is valid.
    fn import_file(&self, content: &str) -> Self {
        let mut source = Source::parse(content, None).unwrap();
        let fitted = fit_to_plan(&mut source, &self.graph).unwrap();
        for node in &fitted.added {
            node.validate_fields().unwrap();
        }
        let added_count = fitted.added.len();
        let mut nodes = self.graph.nodes().to_vec();
        for (id, new_deps) in fitted.links {
            Arc::make_mut(&mut nodes[self.graph.find_index(&id).unwrap()]).deps.extend(new_deps);
        }
        nodes.extend(fitted.added.into_iter().map(Arc::new));
        let graph = Graph::new(nodes);
        graph.check_problems().unwrap();
        Self {
            graph,
            added_count,
            skipped_count: source.skipped_count,
            warnings: source.warnings.into_lines().join("\n"),
        }
    }

    #[track_caller]
    fn get_node(&self, id_or_title: &str) -> &Node {
        let node = self.graph.nodes().iter().find(|node| node.id == id_or_title || node.title == id_or_title);
        node.unwrap_or_else(|| panic!("no node with the id or title {id_or_title:?} in {:#?}", self.graph.nodes()))
    }

    #[track_caller]
    fn assert_warning(&self, expected: &str) {
        assert!(self.warnings.contains(expected), "expected {expected:?} in the warnings:\n{}", self.warnings);
    }
}

fn to_json_lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// Builds a Beads record. Each of `dependencies` is a dependency type and a target id.
fn build_beads_issue(id: &str, status: &str, dependencies: &[(&str, &str)]) -> Value {
    let dependencies: Vec<_> = dependencies
        .iter()
        .map(|(dependency_type, target_id)| json!({ "issue_id": id, "depends_on_id": target_id, "type": dependency_type }))
        .collect();
    json!({ "id": id, "title": format!("Work {id}"), "status": status, "priority": 0.0, "issue_type": "task",
        "description": format!("About {id}"), "dependencies": dependencies })
}

#[test]
fn reports_invalid_beads_rows_by_line_and_imports_the_rest() {
    let rows = [
        json!({ "_schema": 1 }),
        build_beads_issue("a", "closed", &[]),
        build_beads_issue("gone", "tombstone", &[]),
        build_beads_issue("b", "qa", &[("blocks", "a"), ("blocks", "gone"), ("related", "c")]),
        build_beads_issue("c", "In_Progress", &[]),
        json!({ "id": "e", "title": "Ping", "issue_type": "event" }),
    ];
    let file = format!("\u{feff}{}\n{{\"id\":\"truncated", to_json_lines(&rows)).replace('\n', "\r\n");
    let plan = TestPlan::from_file(&file);
    assert_eq!(plan.added_count, 4);
    assert_eq!(plan.skipped_count, 4);
    assert_eq!(plan.get_node("a").status, Status::Done);
    assert_eq!(plan.get_node("a").evidence[0], "imported as done");
    assert_eq!(plan.get_node("b").status, Status::Blocked);
    assert_eq!(plan.get_node("b").priority, 1);
    assert_eq!(plan.get_node("b").note.as_deref(), Some("About b\n\nStatus in the imported file: qa"));
    assert_eq!(plan.get_node("b").deps, ["a"]);
    assert_eq!(plan.get_node("c").status, Status::Planned);
    for expected in
        ["line 1: skipped", "line 3: skipped", "line 4 (b): the status", "dependency on gone", "line 8: skipped"]
    {
        plan.assert_warning(expected);
    }
    assert_eq!(plan.import_file(&file).graph.nodes(), plan.graph.nodes());
}

#[test]
fn converts_parent_to_module_and_drops_dependencies_on_its_children() {
    let plan = TestPlan::from_file(&to_json_lines(&[
        build_beads_issue("shop", "closed", &[("blocks", "b")]),
        build_beads_issue("shop.1", "open", &[]),
        build_beads_issue("b", "open", &[("parent-child", "gone"), ("parent-child", "shop"), ("blocks", "shop.1")]),
    ]));
    assert!(!plan.get_node("shop").is_task());
    assert!(plan.get_node("shop").deps.is_empty());
    assert_eq!(plan.get_node("shop").status, Status::Planned);
    assert_eq!(plan.get_node("b").parent.as_deref(), Some("shop"));
    assert_eq!(plan.get_node("b").deps[0], "shop.1");
    assert_eq!(plan.get_node("shop.1").parent.as_deref(), Some("shop"));
    plan.assert_warning("dropped its dependency on b");
    TestPlan::from_file(&to_json_lines(&[
        build_beads_issue("e", "open", &[]),
        build_beads_issue("e.1", "closed", &[]),
    ]))
    .assert_warning("line 1 (e): is open, but");
}

#[test]
fn reimport_adds_only_new_nodes() {
    let first = TestPlan::from_file(&to_json_lines(&[
        build_beads_issue("a", "open", &[]),
        build_beads_issue("b", "open", &[]),
    ]));
    let second = first
        .import_file(&to_json_lines(&[build_beads_issue("a", "closed", &[]), build_beads_issue("c", "open", &[])]));
    assert_eq!(second.added_count, 1);
    assert_eq!(second.get_node("a").status, Status::Planned);
    assert_eq!(second.get_node("b").status, Status::Planned);
    second.assert_warning("is done in the file but planned in the plan");
    let third = second.import_file(&to_json_lines(&[
        build_beads_issue("b", "open", &[("blocks", "d"), ("blocks", "a")]),
        build_beads_issue("d", "open", &[]),
    ]));
    assert_eq!(third.get_node("b").deps, ["d"]);
}

#[test]
fn parses_every_task_master_subtask_id_format() {
    let plan = TestPlan::from_file(
        r#"{"tasks":[{"id":"6","title":"Six","priority":"high","subtasks":[{"id":1,"title":"A"},
            {"id":"6.2","title":"B","dependencies":[1,5]},{"id":6.10,"title":"C \"1.50\"","dependencies":["6.2"]}]},
            {"id":7,"title":"Seven","dependencies":[6],"details":"How"},{"id":5,"title":"Five"},{"id":5,"title":"Other five"}]}"#,
    );
    assert_eq!(plan.get_node("6.2").deps, ["6.1", "5"]);
    assert_eq!(plan.get_node("6.10").title, "C \"1.50\"");
    assert_eq!(plan.get_node("6.10").priority, 2);
    assert_eq!(plan.get_node("7").deps[0], "6");
    assert_eq!(plan.get_node("7").note.as_deref(), Some("Details: How"));
    assert_eq!(plan.get_node("Other five").id, "5~2");
}

#[test]
fn prefixes_ids_that_collide_with_other_tasks() {
    let build_file = |titles: [&str; 2]| {
        let tasks =
            json!({ "tasks": [{ "id": 1, "title": titles[0] }, { "id": 2, "title": titles[1], "dependencies": [1] }] });
        json!({ "master": tasks }).to_string()
    };
    let combined = TestPlan::from_file(&build_file(["Plough", "Sow"])).import_file(&build_file(["Mix", "Bake"]));
    assert_eq!(combined.get_node("Bake").deps, [combined.get_node("Mix").id.clone()]);
    assert_eq!(combined.import_file(&build_file(["Mix", "Bake well"])).added_count, 0);
    let tagged =
        TestPlan::from_file(r#"{"master":{"tasks":[{"id":1,"title":"A"}]},"ui":{"tasks":[{"id":1,"title":"B"}]}}"#);
    assert_eq!(tagged.get_node("A").id, "1");
    assert_eq!(tagged.get_node("B").id, "ui:1");
}

#[test]
fn derives_dependencies_from_spec_kit_order() {
    let plan = TestPlan::from_file(
        "# Tasks: Shop\n## Format\n- [P] means parallel\n## Phase 1: Setup\n- [X] T001 Create `web/` and `.gitignore`\n\
         - [ ] T002 [P] Add web/a.ts, as on example.org/a.html\n- [ ] T002a [P] Use Node.js and/or Bun\n- [ ] T003 Wire up\n  in full\n\
         ## Phase 2: User Story 1 (Priority: P1)\n### Parts\n- [ ] T004 [US1] Cart\n\
         ## Phase 3: User Story 2\n- [ ] T005 [P] [US2] Pay (depends on T002-T003, T004)\n\
         ## Phase 4: Polish\n- [ ] T006 Docs\n## Notes\nDo T001-T003 first.\n```\n- [ ] T009 Example\n```\n",
    );
    assert_eq!(plan.graph.nodes().iter().filter(|node| node.is_task()).count(), 7);
    assert_eq!(plan.get_node("T002").deps, ["T001"]);
    assert_eq!(plan.get_node("T002a").deps, ["T001"]);
    assert_eq!(plan.get_node("T003").deps, ["T001", "T002", "T002a"]);
    assert_eq!(plan.get_node("T005").deps, ["T002", "T002a", "T003", "T004"]);
    assert_eq!(plan.get_node("phase-2").deps, ["phase-1"]);
    assert_eq!(plan.get_node("phase-3").deps, ["phase-1"]);
    assert_eq!(plan.get_node("phase-4").deps, ["phase-1", "phase-2", "phase-3"]);
    assert_eq!(plan.get_node("T001").scope.to_string(), "web, **/.gitignore");
    assert_eq!(plan.get_node("T002").scope.to_string(), "web/a.ts");
    assert_eq!(plan.get_node("T002a").scope.to_string(), "");
    assert_eq!(plan.get_node("T001").status, Status::Done);
    assert_eq!(plan.get_node("T004").priority, 1);
    assert_eq!(plan.get_node("T003").note.as_deref(), Some("in full"));
}

#[test]
fn preserves_checklist_nesting_and_notes() {
    let file = "# Launch\n\nShip by May.\n\n## Web\n\n* [ ] Pages\n\t* [x] Home\n\t* [ ] Write tests\n\t  - cover 404\n\n\
                ## API\n\n1. [~] Write tests\n2. [?] Rate limits\n3. See [x](link)\n";
    let plan = TestPlan::from_file(file);
    assert_eq!(plan.get_node("Home").parent, Some(plan.get_node("Pages").id.clone()));
    assert_eq!(plan.get_node("Home").status, Status::Done);
    assert_eq!(plan.get_node("Rate limits").status, Status::Blocked);
    assert_eq!(plan.get_node("Launch").note.clone().unwrap(), "Ship by May.");
    assert_eq!(plan.get_node("Write tests").note.clone().unwrap(), "- cover 404");
    assert_eq!(plan.added_count, 8);
    assert_eq!(
        TestPlan::from_file(&file.replace(' ', "\u{a0}").replace('\n', "\r\n")).graph.nodes(),
        plan.graph.nodes()
    );
    TestPlan::from_file("- [ ] Seen\n\n# More\n\n    - [ ] Indented\n").assert_warning("line 5: has a checkbox");
    assert_eq!(plan.import_file(&file.replace("1. [~]", "1. [ ] New\n1. [x]")).added_count, 1);
}

#[test]
fn imports_github_milestones_and_blockers() {
    let issues = json!([
        { "number": 3, "title": "C", "state": "OPEN", "body": "Blocked by #1 and #2", "labels": [{ "name": "priority: high" }],
          "milestone": { "title": "v1" } },
        { "number": 2, "title": "B", "state": "CLOSED", "stateReason": "NOT_PLANNED", "milestone": null },
        { "number": 1, "title": "A", "state": "CLOSED", "stateReason": "COMPLETED" },
    ]);
    let plan = TestPlan::from_file(&issues.to_string());
    assert_eq!(plan.get_node("A").status, Status::Done);
    assert_eq!(plan.get_node("B").status, Status::Canceled);
    assert_eq!(plan.get_node("C").status, Status::Planned);
    assert_eq!(plan.get_node("C").deps.join(" "), "gh-1 gh-2");
    assert_eq!(plan.get_node("C").priority, 2);
    assert_eq!(plan.get_node("C").parent, Some(plan.get_node("v1").id.clone()));
}

#[test]
fn computes_same_digest_as_plan_board() {
    let board = json!({ "apSeq": 0, "driftBlock": null, "nodes": [], "pendingApprovals": [],
        "plan": { "goal": "ship", "name": "demo" }, "version": 1, "digest": "stale" });
    assert_eq!(
        compute_board_digest(&board).unwrap(),
        "0731b9d06be97b39e9a18af6a41a347d6e8e5f62e675dd95850ed7992693ca42"
    );
    TestPlan::from_file(&board.to_string()).assert_warning("edited manually");
}

#[test]
fn repairs_invalid_board_without_widening_scope() {
    let plan = TestPlan::from_file(
        &json!({ "nodes": [
            { "id": "m", "type": "module", "parent": "n", "title": "M" }, { "id": "n", "type": "module", "parent": "m", "title": "N" },
            { "id": "a", "type": "task", "parent": "m", "title": "A", "status": "done", "evidence": [""], "scope": ["."] },
            { "id": "b", "type": "task", "parent": null, "title": "B", "priority": 9, "scope": ["/home/ana/src"] },
        ] })
        .to_string(),
    );
    assert_eq!(plan.get_node("a").scope.to_string(), "**");
    assert_eq!(plan.get_node("a").evidence[0], "imported as done");
    assert!(!plan.get_node("b").get_writable_scope().contains_file(&"src/a".parse().unwrap()));
    plan.assert_warning("would lie inside itself");
}

#[test]
fn escapes_markup_in_roadmap_and_mermaid() {
    let plan = TestPlan::from_file("# Plan\n- [ ] <b>\"Hi\"</b> [x](y) --> end\n");
    let info = Default::default();
    let schedule = Schedule::from(plan.graph);
    let board = Board::new(1, &info, &schedule, &[], &mut Default::default()).unwrap();
    assert!(
        board.render_roadmap().contains("- [ ] #1 \\<b>\"Hi\"\\</b> \\[x\\](y) --> end (ready)"),
        "{}",
        board.render_roadmap()
    );
    assert!(board.render_mermaid().contains("n1[\"#60;b#62;#34;Hi#34;#60;/b#62; [x](y) --#62; end\"]:::ready"));
}

#[test]
fn rejects_unsupported_files_with_specific_error_codes() {
    for (content, code) in [
        ("", "unknown_format"),
        ("# Notes\n- a\n", "unknown_format"),
        (r#"{"name":"x"}"#, "unknown_format"),
        ("{\n\"tasks\": [\n{\"id\":1,\"title\":\"A\"}\n,]\n}", "invalid_json"),
    ] {
        assert_eq!(Source::parse(content, None).err().unwrap().code.as_str(), code, "{content}");
    }
}

#[test]
fn parses_labeled_paths_and_commands_and_ignores_prose() {
    let plan = TestPlan::from_file(
        "- [ ] Exact\n  Scope: lib/a.js, `README.md`, ../up\n  - Verify: `npm test`\n\
         - [ ] Loose\n  Scope: the whole site\n  Check: that it looks right\n",
    );
    let exact = plan.get_node("Exact");
    let loose = plan.get_node("Loose");
    assert_eq!(exact.scope.as_patterns().len(), 2);
    assert_eq!(exact.verify, ["npm test"]);
    assert!(loose.scope.is_empty());
    assert!(loose.verify.is_empty());
    for expected in ["omitted from the scope", "names no path", "the gate will not run it"] {
        plan.assert_warning(expected);
    }
}

#[test]
fn parses_scope_list_syntax_variants() {
    for (line, expected) in [
        ("Scope: test", "test"),
        ("scope: README.md.", "README.md"),
        ("Scope: lib, test", "lib test"),
        ("Scope: lib and test", "lib test"),
        ("Scope: lib/a.js test/a.js", "lib/a.js test/a.js"),
        ("**Scope:** **/*.md", "**/*.md"),
        ("- **Scope**: `lib`; `test`.", "lib test"),
        ("Scope: `lib` only", "lib"),
        ("Scope: lib/a.js, and whatever it needs", "lib/a.js"),
        ("Scope: keep it small, please", ""),
    ] {
        let plan = TestPlan::from_file(&format!("- [ ] Task\n  {line}\n"));
        let expected_patterns: Vec<String> = expected.split_whitespace().map(Into::into).collect();
        assert_eq!(plan.get_node("Task").scope, Scope::parse(&expected_patterns).unwrap(), "{line}");
    }
}
