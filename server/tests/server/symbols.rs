//! Symbol leases through the real guard and gate, and `lease replay` on a git history.

use std::path::PathBuf;

use insta::assert_json_snapshot;
use serde_json::{Value, json};

use crate::agents::{ALLOWED, call_as_owner, run_hook};
use crate::support::{TestEnvironment, TestServer, assert_contains, expect_string, read_file, write_file};

/// A template for source files in one language.
struct Language {
    extension: &'static str,
    header: &'static str,
    /// A four-line definition, with the placeholders `N` for its name and `B` for its body.
    definition: &'static str,
}

const LANGUAGES: [Language; 5] = [
    Language { extension: "ts", header: "", definition: "export function N() {\n  return B;\n}\n\n" },
    Language { extension: "py", header: "", definition: "def N():\n    return B\n\n\n" },
    Language { extension: "rs", header: "", definition: "fn N() -> u8 {\n    B\n}\n\n" },
    Language { extension: "go", header: "package a\n", definition: "func N() int {\n\treturn B\n}\n\n" },
    Language { extension: "md", header: "", definition: "# N\n\nB\n\n" },
];

/// An agent with a task and a worktree.
struct Worker<'a> {
    team: &'a TestServer,
    task: String,
    token: String,
    worktree: PathBuf,
}

impl<'a> Worker<'a> {
    fn claim_new_task(team: &'a TestServer, agent_token: &str, title: &str) -> Self {
        let task =
            expect_string(&call_as_owner(team, "POST /v1/tasks", json!({ "title": title, "scope": ["src"] }))["id"]);
        let issued =
            team.server.call_api(agent_token, "POST /v1/plan/next", json!({ "task": task, "worktree": true })).body;
        Self { team, task, token: expect_string(&issued["token"]), worktree: expect_string(&issued["worktree"]).into() }
    }

    /// Sends an `Edit` call to the guard, and applies the edit if it is allowed.
    /// Returns the denial reason, or `ALLOWED`.
    fn edit_file(&self, file: &str, old_text: &str, new_text: &str) -> String {
        let path = self.worktree.join(file);
        let input = json!({ "file_path": path, "old_string": old_text, "new_string": new_text });
        let payload =
            json!({ "hook_event_name": "PreToolUse", "cwd": self.worktree, "tool_name": "Edit", "tool_input": input });
        let response = run_hook(
            self.team.build_cli("guard --host claude").with_token(&self.token).with_directory(&self.worktree),
            &payload,
        );
        if let Some(reason) = response["hookSpecificOutput"]["permissionDecisionReason"].as_str() {
            return reason.into();
        }
        write_file(&path, &read_file(&path).replacen(old_text, new_text, 1));
        ALLOWED.into()
    }

    /// Commits and submits the worktree, and returns the response's `merged` field.
    fn commit_and_submit(&self) -> Value {
        self.team.build_command("git", "commit -qam Work").with_directory(&self.worktree).expect_success();
        let request_line = format!("POST /v1/tasks/{}/submit", self.task);
        self.team.server.call_api(&self.token, &request_line, json!({ "merge": true })).body["merged"].take()
    }
}

#[test]
fn two_agents_edit_same_file_but_not_same_function() {
    let environment = TestEnvironment::default();
    let mut files = Vec::new();
    for (file_index, language) in LANGUAGES.iter().cycle().take(10).enumerate() {
        let file = format!("src/f{file_index}.{}", language.extension);
        let render_definition =
            |index| language.definition.replace('N', &format!("f{index}")).replace('B', &format!("old{index}"));
        let definitions: String = (0..10).map(render_definition).collect();
        write_file(&environment.repo.join(&file), &format!("{}{definitions}", language.header));
        files.push(file);
    }
    environment.commit_all("Sources");
    let team = TestServer::from_environment(environment);
    let agent_tokens = [team.add_user("ana", "agent"), team.add_user("ben", "agent")];

    // Each round edits two adjacent functions in each of the ten files.
    for function_index in [0, 3, 8] {
        let ana = Worker::claim_new_task(&team, &agent_tokens[0], "Speed up");
        let ben = Worker::claim_new_task(&team, &agent_tokens[1], "Tidy");
        let ana_target = format!("old{function_index}");
        let ben_target = format!("old{}", function_index + 1);
        for file in &files {
            assert_eq!(ana.edit_file(file, &ana_target, &format!("ana{function_index}")), ALLOWED);
            assert_contains(
                ben.edit_file(file, &ana_target, "clash"),
                &format!("symbol:{file}#f{function_index} is leased to ana for \"Speed up\""),
            );
            assert_eq!(ben.edit_file(file, &ben_target, &format!("ben{function_index}")), ALLOWED);
        }
        assert_eq!(ana.commit_and_submit(), true);
        assert_eq!(ben.commit_and_submit(), true);
        for file in &files {
            let merged_source = team.run_git(&format!("show main:{file}")).stdout;
            assert!(merged_source.contains(&format!("ana{function_index}")), "{merged_source}");
            assert!(merged_source.contains(&format!("ben{function_index}")), "{merged_source}");
        }
    }
}

#[test]
fn lease_replay_compares_lease_conflicts_with_git_conflicts() {
    let environment = TestEnvironment::default();
    let source = "def a():\n    one\n    x\n    two\n\n\ndef b():\n    three\n";
    let commit_replacements = |replacements: [(&str, &str, &str); 4]| {
        for (file, old_text, new_text) in replacements {
            write_file(&environment.repo.join(file), &source.replace(old_text, new_text));
        }
        environment.commit_all("Change");
    };
    let files = ["same_line.py", "lib/same_function.py", "lib/apart.py", "other.txt"];
    commit_replacements(files.map(|file| (file, "one", "one")));
    environment.run_git("branch side");
    commit_replacements(files.map(|file| (file, "one", "ours")));
    environment.run_git("checkout -q side");
    commit_replacements([
        (files[0], "one", "theirs"),
        (files[1], "two", "theirs"),
        (files[2], "three", "theirs"),
        (files[3], "one", "theirs"),
    ]);
    environment.run_git("merge -q -s ours main");

    let build_replay = |flags: &str| environment.build_cli(&format!("lease replay --repo ../shop {flags}"));
    insta::with_settings!({ sort_maps => true }, {
        assert_json_snapshot!(build_replay("").expect_json(), @r#"
        {
          "blocked": 1,
          "caught": 1,
          "clean": 2,
          "conflicting": 1
        }
        "#);
        assert_json_snapshot!(build_replay("--only '*apart.py'").expect_json(), @r#"
        {
          "blocked": 0,
          "caught": 0,
          "clean": 1,
          "conflicting": 0
        }
        "#);
    });
    assert_contains(build_replay("--only lib").expect_success().stdout, "blocked: 1 of 2 (50.0%)");
    environment.build_cli("lease replay --repo ../home").expect_error(1, "git_failed");
}
