//! Opens a copy of the format 1 data directory in `fixtures/format-1`, without `restore`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{TestEnvironment, TestServer, get_string, read_file, write_file};

const FIXTURE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");
/// The directory in which `generate` created the fixture. It occurs in `config.json`.
const ORIGINAL_ROOT: &str = "/tmp/teamplane-format-1";
/// One minute after the fixture's first event, so that its lease, claim and approval have not expired.
const SERVER_START_TIME: &str = "@2027-01-01 12:01:00";

struct Fixture {
    _server: TestServer,
    environment: TestEnvironment,
    /// The ids and tokens that the released binary returned.
    expected: Value,
}

impl Fixture {
    fn open() -> Self {
        let environment = TestEnvironment::new();
        let source = Path::new(FIXTURE_DIRECTORY);
        copy_private_directory(&source.join("home"), &environment.home.join(".teamplane"));
        let config = read_file(&source.join("config.json")).replace(ORIGINAL_ROOT, environment.root.to_str().unwrap());
        write_file(&environment.repository.join(".teamplane/.gitignore"), "*\n");
        write_private_file(&environment.repository.join(".teamplane/config.json"), config.as_bytes());

        let mut command = environment.build_command("serve --json");
        command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1").env("TZ", "UTC");
        command.env("FAKETIME", SERVER_START_TIME).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        let server = TestServer::start(&mut command);
        // The stored project refers to a repository under `ORIGINAL_ROOT`.
        environment.run_json(&format!("project set repoPath '{}'", environment.repository.display()));
        Self { _server: server, environment, expected: read_file(&source.join("expected.json")).parse().unwrap() }
    }

    #[track_caller]
    fn get_expected(&self, key: &str) -> String {
        get_string(&self.expected[key])
    }

    #[track_caller]
    fn run_json(&self, arguments: &str) -> Value {
        self.environment.run_json(arguments)
    }
}

/// Git does not store the mode 0600, which the binary requires.
fn write_private_file(path: &Path, content: &[u8]) {
    write_file(path, content);
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
}

fn copy_private_directory(source: &Path, destination: &Path) {
    for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
        let target = destination.join(entry.file_name());
        if entry.path().is_dir() {
            copy_private_directory(&entry.path(), &target);
        } else {
            write_private_file(&target, &fs::read(entry.path()).unwrap());
        }
    }
}

/// Returns the string field `key` of each item in `array`, sorted.
fn collect_field(array: &Value, key: &str) -> Vec<String> {
    let mut values: Vec<String> = array.as_array().unwrap().iter().map(|item| get_string(&item[key])).collect();
    values.sort();
    values
}

#[test]
fn decrypts_notes_of_every_visibility() {
    let fixture = Fixture::open();
    assert_eq!(
        collect_field(&fixture.run_json("memory search note"), "text"),
        ["A global note", "A personal note", "A private note", "A role:owner note", "A team note"]
    );
    let bob_notes = fixture.environment.run_json_with_token(&fixture.get_expected("bobToken"), "memory search note");
    assert_eq!(collect_field(&bob_notes, "text"), ["A global note", "A team note"]);
}

#[test]
fn finds_brain_pages_by_their_stored_ids() {
    let fixture = Fixture::open();
    let pages = fixture.run_json("brain show")["pages"].take();
    assert_eq!(collect_field(&pages, "part"), ["anchor", "charter", "draft", "profile", "rules", "state", "todo"]);
    for page in pages.as_array().unwrap() {
        let part = get_string(&page["part"]);
        assert_eq!(page["text"], format!("The {part} page"));
        // A write computes the page's id, so it reaches version 2 only if that id equals the stored one.
        let name = get_string(&page["name"]);
        let name_option = if name.is_empty() { name } else { format!("--name {name}") };
        let updated = fixture.run_json(&format!("brain set {part} {name_option} --text Updated --if-version 1"));
        assert_eq!(updated["version"], 2, "{part}");
    }
}

#[test]
fn verifies_log_against_stored_checkpoint() {
    let fixture = Fixture::open();
    let verification = fixture.run_json(&format!("audit verify --checkpoint '{FIXTURE_DIRECTORY}/checkpoint.json'"));
    assert_eq!(verification["ok"], true);
}

#[test]
fn loads_plan_lease_and_approval() {
    let fixture = Fixture::open();
    assert_eq!(fixture.run_json("plan show cart")["status"], "doing");
    assert_eq!(collect_field(&fixture.run_json("plan critical-path")["tasks"], "id"), ["cart", "checkout"]);
    assert!(collect_field(&fixture.run_json("lease list --live"), "id").contains(&fixture.get_expected("leaseId")));
    let approval_id = fixture.get_expected("approvalId");
    assert_eq!(collect_field(&fixture.run_json("approval list"), "id"), [approval_id.as_str()]);
    assert_eq!(fixture.run_json(&format!("approve {approval_id}"))["status"], "approved");
}

#[test]
fn derives_identical_task_tokens() {
    let fixture = Fixture::open();
    let claim = fixture.environment.run_json_with_token(&fixture.get_expected("bobToken"), "plan next --worker first");
    assert_eq!(claim["token"], fixture.get_expected("taskToken"));
    assert_eq!(claim["mandate"], fixture.get_expected("signedMandate"));
    // The owner starts bob's task, so this token is derived with the purpose string of delegated tokens.
    let started = fixture.run_json("task start cart");
    assert_eq!(started["context"]["taskToken"], fixture.get_expected("delegatedTaskToken"));
}

#[test]
fn lands_task_with_stored_task_token() {
    let fixture = Fixture::open();
    let environment = &fixture.environment;
    let task_token = fixture.get_expected("taskToken");
    assert_eq!(environment.run_json_with_token(&task_token, "whoami")["principal"]["display"], "bob");

    let started = environment.run_json_with_token(&task_token, "task start cart");
    environment.commit_file(&PathBuf::from(get_string(&started["worktree"])), "cart/ok", "ok\n");
    assert_eq!(environment.run_json_with_token(&task_token, "submit cart --merge")["merged"], true);
    assert_eq!(environment.run_git(&environment.repository, "show main:cart/ok"), "ok\n");
    assert_eq!(fixture.run_json("audit verify")["ok"], true);
}
