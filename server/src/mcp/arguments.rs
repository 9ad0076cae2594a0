//! The arguments of a tool call.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use teamplane_engine::registry;
use teamplane_model::Result;
use teamplane_model::operation::Credentials;
use teamplane_model::plan::OWN_TASK;

/// A tool reads its arguments only through `parse`, or forwards them to the engine, which parses them.
pub struct Arguments(Map<String, Value>);

impl Arguments {
    /// Drops null values and empty strings, which models often send for an optional argument.
    pub fn new(mut fields: Map<String, Value>) -> Self {
        fields.retain(|_, value| !value.is_null() && value != "");
        Self(fields)
    }

    /// Deserializes the arguments as `T`. An error names the invalid argument.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        registry::parse_input(self.0.clone().into())
            .map_err(|error| error.with_hint("correct the arguments and call again"))
    }

    pub fn with_field(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.insert(name.into(), value.into());
        self
    }

    pub fn into_json(self) -> Value {
        self.0.into()
    }

    /// Parses the call options, and removes `project` and `worker`, because the session determines their final values.
    pub fn extract_call_options(&mut self) -> Result<CallOptions> {
        let options = self.parse()?;
        self.0.remove("project");
        self.0.remove("worker");
        Ok(options)
    }
}

/// The options that select the project and the identity of a call.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CallOptions {
    /// A project name, or the absolute path of a directory in a checkout.
    #[serde(deserialize_with = "ignore_non_string")]
    pub project: Option<String>,
    #[serde(deserialize_with = "ignore_non_string")]
    pub worker: Option<String>,
    #[serde(deserialize_with = "ignore_non_string")]
    pub approval_id: Option<String>,
    /// The host's id for the conversation, if it sends one.
    #[serde(skip)]
    pub conversation_id: Option<String>,
    #[serde(skip)]
    pub is_heartbeat: bool,
}

fn ignore_non_string<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Value::deserialize(deserializer)?.as_str().map(String::from))
}

impl CallOptions {
    /// Returns `project` if it is a directory and not a name.
    pub fn get_project_directory(&self) -> Option<PathBuf> {
        self.project.as_ref().map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// Returns `credentials`, overridden by these options. A directory in `project` is ignored, because the server
    /// cannot resolve a path on the client's machine.
    pub fn override_credentials(self, credentials: Credentials) -> Credentials {
        let project_name = if self.get_project_directory().is_some() { None } else { self.project };
        Credentials {
            project: project_name.map(Into::into).or(credentials.project),
            worker: self.worker.or(credentials.worker).or(Some(OWN_TASK.into())),
            approval: self.approval_id.or(credentials.approval),
            ..credentials
        }
    }
}
