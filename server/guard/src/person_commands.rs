//! The `teamplane` subcommands that an agent must not run in its shell.

use teamplane_model::{Error, ErrorCode, Result};

/// Subcommands that use or delegate a person's authority.
const PERSON_COMMANDS: [&[&str]; 8] =
    [&["approve"], &["reject"], &["open"], &["recover"], &["backup"], &["restore"], &["connect"], &["guard", "off"]];

/// Global flags that take a value, and may precede the subcommand.
const FLAGS_WITH_VALUES: [&str; 2] = ["--project", "--approval"];

/// Fails with `person_required` if one of `commands`, each a list of `teamplane` arguments, is reserved for a person.
pub fn check_person_commands(commands: &[Vec<String>]) -> Result<()> {
    for arguments in commands {
        let positionals = list_positional_arguments(arguments);
        if let Some(command) = PERSON_COMMANDS.iter().find(|command| positionals.starts_with(command)) {
            let message = format!("only a person may run `teamplane {}`", command.join(" "));
            return Err(Error::forbidden(ErrorCode::PersonRequired, message)
                .with_hint("ask your person to run it in their own terminal"));
        }
    }
    Ok(())
}

fn list_positional_arguments(arguments: &[String]) -> Vec<&str> {
    let mut positionals = Vec::new();
    let mut is_flag_value = false;
    for argument in arguments.iter().map(String::as_str) {
        if !is_flag_value && !argument.starts_with('-') {
            positionals.push(argument);
        }
        is_flag_value = FLAGS_WITH_VALUES.contains(&argument);
    }
    positionals
}
