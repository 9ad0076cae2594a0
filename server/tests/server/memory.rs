//! The `memory`, `brain` and `context` commands.

use serde_json::{Value, json};

use crate::support::{TestServer, assert_contains, expect_string, read_file, write_file};

#[test]
fn notes_are_stored_superseded_and_erased_and_survive_crash() {
    let mut team = TestServer::default();
    let task = team.create_task("src");
    let put_command =
        format!("memory put --topic cache --text '订单服务改用redis缓存' --path src/cache.rs --task {task}");
    let old_note = team.run_cli_json(&put_command);
    assert_contains(
        team.run_cli("memory put --topic cache --text '- no cache \u{1b}[2J'").stdout,
        "Stored memory mem_",
    );
    assert_eq!(team.run_cli_json("memory conflicts")["conflicts"][0]["left"], old_note["id"]);
    assert!(!team.run_cli("memory").stdout.contains('\u{1b}'));
    let new_note =
        team.run_cli_json(&format!("memory supersede {} --text '改用内存缓存'", expect_string(&old_note["id"])));
    assert_eq!(new_note["topic"], old_note["topic"]);
    assert_eq!(new_note["provenance"]["files"], json!(["src/cache.rs"]));
    assert_eq!(new_note["provenance"]["task"], task);

    team.crash_and_restart();
    for search_command in ["memory search 缓存", "memory --query 缓存", "memory search --query 缓存 --kind decision"]
    {
        let results = team.run_cli_json(search_command);
        assert_eq!(results.as_array().unwrap().len(), 1, "{search_command}");
        assert_eq!(results[0]["id"], new_note["id"], "{search_command}");
    }
    assert_contains(team.run_cli("context --budget 500").stdout, "改用内存缓存");
    team.run_cli(&format!("memory forget {}", expect_string(&new_note["id"])));
    let dataset = team.run_cli("memory export --dataset").stdout;
    let topics: Vec<_> = dataset.lines().map(|line| line.parse::<Value>().unwrap()["topic"].take()).collect();
    assert_eq!(topics, ["cache"]);
    team.build_cli("memory put --topic t").expect_error(1, "invalid_text");
    team.run_cli("audit verify");
}

#[test]
fn imports_edits_and_exports_teambrain_directory_without_overwriting() {
    let team = TestServer::default();
    let todo_path = "projects/shop/state/TODO.md";
    let original = "\u{feff}# TODO\r\nprose\r\n- [ ] ship\r\n";
    let root = team.root.path();
    write_file(&root.join("brain").join(todo_path), original);
    write_file(&root.join("brain/logo.png"), "\0");
    team.build_cli("brain import ../home").expect_error(1, "not_a_brain");
    assert_contains(team.run_cli("brain import ../brain").stdout, "logo.png was not read");
    team.run_cli("brain todo ship --done");
    team.run_cli("brain state --stage beta");
    assert_contains(team.run_cli("brain").stdout, "beta");

    team.build_cli("brain export ../brain").expect_error(1, "file_differs");
    team.run_cli("brain export ../copy");
    assert_eq!(read_file(root.join("copy").join(todo_path)), original.replace("[ ]", "[x]"));
    assert_eq!(team.run_cli_json("brain import ../copy")["unchanged"], 2);
    assert!(!team.run_git("status --porcelain").stdout.contains(".md"));
}
