//! Runs commands and records each one's exit code, error code and JSON shape.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use crate::shape::Shape;
use crate::support::{Process, TestEnvironment, get_binary_path, get_string};

/// In the `arguments` of every method, `$name` stands for the value given to `set_variable`. The transcript keeps the
/// name, so that it contains no generated id.
pub struct Recorder {
    pub environment: TestEnvironment,
    variables: BTreeMap<String, String>,
    transcript: String,
}

impl Recorder {
    pub fn new() -> Self {
        Self { environment: TestEnvironment::new(), variables: BTreeMap::new(), transcript: String::new() }
    }

    #[track_caller]
    pub fn set_variable(&mut self, name: &str, value: &Value) {
        self.variables.insert(format!("${name}"), get_string(value));
    }

    /// Runs a command that must succeed, as the owner. Returns the first JSON value that it prints.
    #[track_caller]
    pub fn record_success(&mut self, arguments: &str) -> Value {
        self.record_command(arguments, self.build_command(arguments), 0)
    }

    /// Like `record_success`, with `token` as the credential.
    #[track_caller]
    pub fn record_success_as(&mut self, token: &str, arguments: &str) -> Value {
        self.record_exit_as(token, arguments, 0)
    }

    /// Runs a command that must exit with `expected_code`, as the owner.
    #[track_caller]
    pub fn record_exit(&mut self, arguments: &str, expected_code: i32) -> Value {
        self.record_command(arguments, self.build_command(arguments), expected_code)
    }

    /// Like `record_exit`, with `token` as the credential.
    #[track_caller]
    pub fn record_exit_as(&mut self, token: &str, arguments: &str, expected_code: i32) -> Value {
        let mut command = self.build_command(arguments);
        command.env("TEAMPLANE_TOKEN", self.expand_variables(token));
        self.record_command(&format!("{arguments}  # as {token}"), command, expected_code)
    }

    /// Like `record_success`, for a command that requires a terminal.
    #[track_caller]
    pub fn record_in_terminal(&mut self, arguments: &str) {
        let mut command = self.environment.build_program_command("script", "--quiet --return /dev/null --command");
        command.arg(format!("'{}' {arguments} --json", get_binary_path().display()));
        self.record_command(arguments, command, 0);
    }

    /// Records the first JSON value of a command that runs until it is stopped, and kills the command.
    pub fn record_first_value(&mut self, arguments: &str) {
        let value = Process::spawn(&mut self.build_command(arguments)).wait_for_json();
        self.transcript += &format!("$ teamplane {arguments}\n{}\n", Shape::from_values([&value]));
    }

    /// Runs `command`, and records it under `label`.
    #[track_caller]
    pub fn record_command(&mut self, label: &str, mut command: Command, expected_code: i32) -> Value {
        let output = Process::spawn(&mut command).wait_for_exit();
        assert_eq!(output.exit_code, expected_code, "teamplane {label}\n{}{}", output.stdout, output.stderr);
        let values: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(&output.stdout).into_iter().collect();
        let values = values.unwrap_or_else(|error| panic!("teamplane {label}: {error} in {}", output.stdout));

        self.transcript += &format!("$ teamplane {label}\n");
        if expected_code != 0 {
            self.transcript += &format!("exit code: {expected_code}\n");
        }
        if let Some(error_code) = find_error_code(&output.stderr) {
            self.transcript += &format!("error code: {error_code}\n");
        }
        self.transcript += &format!("{}\n", Shape::from_values(&values));
        values.into_iter().next().unwrap_or_default()
    }

    /// Compares what was recorded since the previous call with the snapshot `name`.
    pub fn assert_transcript(&mut self, name: &str) {
        let transcript = std::mem::take(&mut self.transcript);
        insta::with_settings!({ snapshot_path => "../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(format!("compatibility__cli_json__{name}"), transcript);
        });
    }

    /// Builds `teamplane ARGUMENTS` with `--json`, which goes before a `--` separator.
    pub fn build_command(&self, arguments: &str) -> Command {
        let arguments = self.expand_variables(arguments);
        self.environment.build_command(&match arguments.split_once(" -- ") {
            Some((options, trailing)) => format!("{options} --json -- {trailing}"),
            None => format!("{arguments} --json"),
        })
    }

    fn expand_variables(&self, arguments: &str) -> String {
        let expanded =
            arguments.split(' ').map(|argument| self.variables.get(argument).map_or(argument, String::as_str));
        expanded.collect::<Vec<_>>().join(" ")
    }
}

/// Finds the code in `error: <code>: <message>`. The argument parser's errors have no code.
fn find_error_code(stderr: &str) -> Option<&str> {
    let error = stderr.lines().find_map(|line| line.strip_prefix("error: "))?;
    error.split_once(": ").map(|(code, _)| code).filter(|code| !code.contains(' '))
}
