//! Calls every operation as every kind of caller, and compares the statuses with `access.txt`.
//! An operation without a row in that file fails the test.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::internals::list_operations;
use crate::support::{Actor, PROJECT, Team, build_force_push, create_repository, get_string};

const CALLER_COUNT: usize = 8;

/// A team with one caller for each column of `access.txt`, and one record for each placeholder in its inputs.
struct AccessFixture {
    /// The callers, in column order.
    callers: [Actor; CALLER_COUNT],
    ids_by_placeholder: BTreeMap<&'static str, String>,
    team: Team,
    _repository: TempDir,
}

/// A row of `access.txt`, without the operation's name.
struct AccessRow {
    expected_statuses: Vec<u16>,
    input_template: &'static str,
}

impl AccessFixture {
    async fn new() -> Self {
        let repository = create_repository();
        let team = Team::with_repository(repository.path()).await;
        let owner = team.owner.with_project(PROJECT);
        let dave = team.add_member("dave", "agent").await;
        let outsider = team.add_member("olga", "viewer").await;

        let task = owner.call_expect_ok("task.create", json!({ "title": "Claimed", "scope": ["src"] })).await;
        let claim = owner.call_expect_ok("plan.next", json!({ "task": task["id"] })).await;
        let worker = owner.with_token(&get_string(&claim["token"]));
        let mandate = team.issue_mandate(&dave, json!({})).await;
        let lease = worker.call_expect_ok("lease.acquire", json!({ "key": "file:src/a" })).await;
        let approval = mandate.holder.call_expect_ok("approval.request", build_force_push("main")).await;
        let token = dave.call_expect_ok("token.create", json!({})).await;
        let note_input = json!({ "topic": "a", "text": "For all", "visibility": "global" });
        let note = owner.call_expect_ok("memory.put", note_input).await;
        let ids_by_placeholder = BTreeMap::from([
            ("$new", "new".into()),
            ("$dave", "dave".into()),
            ("$task", get_string(&task["id"])),
            ("$free", mandate.task_id),
            ("$mandate", mandate.id),
            ("$lease", get_string(&lease["id"])),
            ("$approval", get_string(&approval["id"])),
            ("$token", get_string(&token["id"])),
            ("$note", get_string(&note["id"])),
        ]);

        let revoked_token = owner.call_expect_ok("token.create", json!({})).await;
        owner.call_expect_ok("token.revoke", json!({ "id": revoked_token["id"] })).await;
        let callers = [
            owner.clone(),
            team.add_member("bob", "maintainer").await,
            team.add_member("carol", "agent").await,
            team.add_member("vera", "viewer").await,
            worker,
            owner.with_token(""),
            owner.with_token(&get_string(&revoked_token["token"])),
            outsider.with_project(PROJECT),
        ];

        // The outsider ends up as the owner of a second project, with no role in the first.
        owner.call_expect_ok("project.add", json!({ "name": "blog" })).await;
        let grant = json!({ "principalId": "olga", "role": "owner" });
        owner.with_project("blog").call_expect_ok("role.grant", grant).await;
        owner.call_expect_ok("principal.remove", json!({ "id": "olga" })).await;
        Self { callers, ids_by_placeholder, team, _repository: repository }
    }

    /// Replaces each placeholder in `template` with its id, and parses the result.
    fn build_input(&self, template: &str) -> Value {
        let mut input = template.to_owned();
        for (placeholder, id) in &self.ids_by_placeholder {
            input = input.replace(placeholder, id);
        }
        input.parse().unwrap()
    }
}

/// Parses `access.txt` into rows by operation name.
fn parse_access_table() -> BTreeMap<&'static str, AccessRow> {
    let mut rows = BTreeMap::new();
    for line in include_str!("access.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (operation, columns) = line.split_once(' ').unwrap();
        let (statuses, input_template) = columns.split_at(columns.find('{').unwrap());
        let expected_statuses: Vec<u16> = statuses.split_whitespace().map(|status| status.parse().unwrap()).collect();
        assert_eq!(expected_statuses.len(), CALLER_COUNT, "{operation}");
        rows.insert(operation, AccessRow { expected_statuses, input_template });
    }
    rows
}

#[tokio::test]
async fn returns_status_from_access_table_for_every_operation_and_caller() {
    let mut rows = parse_access_table();
    let mut fixture = AccessFixture::new().await;
    let mut failures = Vec::new();
    for operation in list_operations() {
        let name = operation.name;
        let Some(row) = rows.remove(name) else {
            failures.push(format!("operation {name} has no row in access.txt"));
            continue;
        };
        for (index, expected_status) in row.expected_statuses.into_iter().enumerate() {
            let result = fixture.callers[index].call_operation(name, fixture.build_input(row.input_template)).await;
            let status = result.as_ref().map_or_else(|error| error.status, |_| operation.success_status);
            if status != expected_status {
                let message = result.as_ref().err().map_or("", |error| &error.message);
                failures
                    .push(format!("{name}, column {}: expected {expected_status}, got {status} {message}", index + 1));
            }
            // A successful write changes the state that the next call would see.
            if result.is_ok() && !operation.is_read_only {
                fixture.team.close_engine().await;
                fixture = AccessFixture::new().await;
            }
        }
    }
    failures.extend(rows.keys().map(|name| format!("access.txt has a row for the unknown operation {name}")));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
