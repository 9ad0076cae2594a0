//! The records that a timed call uses. Each `$name` placeholder in its input is created through the API just before
//! the call, and that setup is not timed.

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::{Value, json};
use teamplane_model::operation::Credentials;

use crate::engine::call_operation;
use crate::support::{TestEnvironment, expect_string, write_file};
use teamplane_client::Client;

const FORCE_PUSH: &str = r#"{"action":"git.push","resource":"branch:main","fields":{"request":{"force":true}}}"#;

/// An API call that creates the values of some placeholders.
struct SetupCall {
    caller: &'static str,
    operation: &'static str,
    /// A JSON template, which may itself contain placeholders.
    input: &'static str,
    /// Each placeholder's name, and the JSON pointer to its value in the response.
    outputs: &'static [(&'static str, &'static str)],
}

const SETUP_CALLS: &[SetupCall] = &[
    SetupCall {
        caller: "owner",
        operation: "principal.create",
        input: r#"{"display":"$other"}"#,
        outputs: &[("dave", "/principal/id"), ("secret", "/token")],
    },
    SetupCall {
        caller: "owner",
        operation: "task.create",
        input: r#"{"title":"Free","scope":["src"]}"#,
        outputs: &[("free", "/id")],
    },
    SetupCall {
        caller: "owner",
        operation: "task.create",
        input: r#"{"title":"Claimed","scope":["src"]}"#,
        outputs: &[("open", "/id")],
    },
    SetupCall {
        caller: "owner",
        operation: "plan.next",
        input: r#"{"task":"$open"}"#,
        outputs: &[("task", "/issued/taskId"), ("worker", "/token")],
    },
    SetupCall {
        caller: "owner",
        operation: "mandate.issue",
        input: r#"{"subject":"$dave","task":"$free","paths":["src"]}"#,
        outputs: &[("mandate", "/mandate/id"), ("signed", "/token")],
    },
    SetupCall {
        caller: "worker",
        operation: "lease.acquire",
        input: r#"{"key":"file:src/$other"}"#,
        outputs: &[("lease", "/id")],
    },
    SetupCall { caller: "dave", operation: "approval.request", input: FORCE_PUSH, outputs: &[("approval", "/id")] },
    SetupCall {
        caller: "owner",
        operation: "approval.resolve",
        input: r#"{"id":"$approval","approve":true}"#,
        outputs: &[("approved", "/id")],
    },
    SetupCall { caller: "owner", operation: "token.create", input: "{}", outputs: &[("token", "/id")] },
    SetupCall {
        caller: "owner",
        operation: "memory.put",
        input: r#"{"topic":"$other","text":"About $other"}"#,
        outputs: &[("note", "/id")],
    },
    SetupCall {
        caller: "owner",
        operation: "invite.create",
        input: r#"{"display":"$other"}"#,
        outputs: &[("invite", "/code")],
    },
    SetupCall { caller: "owner", operation: "sign_in.code", input: "{}", outputs: &[("code", "/code")] },
    SetupCall {
        caller: "owner",
        operation: "task.submit",
        input: r#"{"id":"$committed","merge":true}"#,
        outputs: &[("submission", "/id")],
    },
];

/// The placeholder values for one timed call. Each is created on first use.
pub struct Fixtures<'a> {
    environment: &'a TestEnvironment,
    owner_client: &'a Client,
    values: HashMap<String, String>,
}

impl<'a> Fixtures<'a> {
    pub fn new(environment: &'a TestEnvironment, owner_client: &'a Client) -> Self {
        Self { environment, owner_client, values: HashMap::new() }
    }

    /// Replaces each `$name` in `template` with its value.
    pub fn expand_template(&mut self, template: &str) -> String {
        let mut segments = template.split('$');
        let mut expanded = segments.next().unwrap().to_owned();
        for segment in segments {
            let name_length = segment.find(|character: char| !character.is_ascii_lowercase()).unwrap_or(segment.len());
            let (name, remainder) = segment.split_at(name_length);
            expanded += &self.get_or_create_value(name);
            expanded += remainder;
        }
        expanded
    }

    /// Builds a client for `caller`: `owner`, `worker` with the token of `$task`, or `dave` under `$mandate`.
    pub fn build_client(&mut self, caller: &str) -> Client {
        let (token, mandate) = match caller {
            "owner" => return self.owner_client.clone(),
            "worker" => (self.get_or_create_value("worker"), None),
            _ => (self.get_or_create_value("secret"), Some(self.get_or_create_value("signed"))),
        };
        self.owner_client.with_credentials(Credentials {
            token: Some(token),
            mandate,
            ..self.owner_client.credentials.clone()
        })
    }

    /// Releases the owner's claims, because a principal has a claim quota.
    pub fn release_claims(mut self) {
        for claim in self.call_as("owner", "plan.claims", "{}")["claims"].as_array().unwrap() {
            call_operation(self.owner_client, "plan.release", json!({ "id": claim["taskId"] })).unwrap();
        }
    }

    fn call_as(&mut self, caller: &str, operation: &str, input_template: &str) -> Value {
        let input = self.expand_template(input_template).parse().unwrap();
        let result = call_operation(&self.build_client(caller), operation, input);
        result.unwrap_or_else(|error| panic!("{operation}: {error}")).parse().unwrap()
    }

    fn get_or_create_value(&mut self, name: &str) -> String {
        if let Some(value) = self.values.get(name) {
            return value.clone();
        }
        let value = match name {
            "new" | "other" => format!("n{:x}", fastrand::u64(..)),
            "committed" => self.create_committed_task(),
            "policy" => self.call_as("owner", "policy.show", "{}").to_string(),
            _ => self.run_setup_call(name),
        };
        self.values.insert(name.into(), value.clone());
        value
    }

    /// Runs the setup call that creates the placeholder `name`, stores all its outputs, and returns that of `name`.
    fn run_setup_call(&mut self, name: &str) -> String {
        let Some(setup) = SETUP_CALLS.iter().find(|setup| setup.outputs.iter().any(|(output, _)| *output == name))
        else {
            panic!("unknown placeholder ${name}")
        };
        let response = self.call_as(setup.caller, setup.operation, setup.input);
        for (output, pointer) in setup.outputs {
            let value = response.pointer(pointer).unwrap_or_else(|| panic!("{pointer} not found in {response}"));
            self.values.insert(output.to_string(), expect_string(value));
        }
        self.values[name].clone()
    }

    /// Claims `$open`, commits a file in its worktree, and returns the task's id.
    fn create_committed_task(&mut self) -> String {
        let claim = self.call_as("owner", "plan.next", r#"{"task":"$open","worktree":true}"#);
        let worktree = PathBuf::from(expect_string(&claim["worktree"]));
        write_file(&worktree.join(self.expand_template("src/$other")), "Work\n");
        self.environment.run_shell(&worktree, "git add src; git commit -qm Work");
        self.get_or_create_value("open")
    }
}
