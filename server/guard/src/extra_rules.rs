//! Rules from `.teamplane/guard.json` and `TEAMPLANE_GUARD`. They can only add denials, so their author need not be
//! trusted.

use std::path::Path;

use serde::Deserialize;
use teamplane_client::home::read_variable;
use teamplane_client::text_file::read_text;
use teamplane_client::workspace::WORKSPACE_DIRECTORY;
use teamplane_model::{Error, ErrorCode, Result};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ExtraRules {
    /// Whether every write requires a claimed task.
    pub strict: bool,
    deny_commands: Vec<String>,
}

impl ExtraRules {
    pub fn from_checkout(checkout: &Path) -> Result<Self> {
        let path = checkout.join(WORKSPACE_DIRECTORY).join("guard.json");
        let mut rules = Self::default();
        if path.is_file() {
            rules = serde_json::from_str(&read_text(&path)?).map_err(|cause| {
                Error::invalid(ErrorCode::InvalidWorkspace, format!("{} cannot be parsed: {cause}", path.display()))
                    .with_hint("ask your person to fix it")
            })?;
        }
        rules.strict |= read_variable("TEAMPLANE_GUARD").is_some_and(|mode| mode == "strict");
        Ok(rules)
    }

    /// Fails with `command_denied` if the shell `command` contains an entry of `deny_commands`.
    pub fn check_command(&self, command: &str) -> Result<()> {
        let denied_text = self.deny_commands.iter().find(|text| !text.is_empty() && command.contains(text.as_str()));
        let Some(denied_text) = denied_text else { return Ok(()) };
        let message = format!("guard.json denies commands that contain {denied_text:?}");
        Err(Error::forbidden(ErrorCode::CommandDenied, message)
            .with_hint("do without it, or ask your person to run it"))
    }

    /// Fails in strict mode, because no task can be claimed outside a project.
    pub fn check_write_outside_project(&self) -> Result<()> {
        if self.strict {
            let message = "the guard is strict, and this directory is not in a Teamplane project";
            return Err(
                Error::conflict(ErrorCode::NoClaim, message).with_hint("start the agent in a project's checkout")
            );
        }
        Ok(())
    }
}
