//! The operator's own wrapper for checks: a shell template with the placeholders `{worktree}` and `{command}`.

pub const WORKTREE_VARIABLE: &str = "TEAMPLANE_CHECK_WORKTREE";
pub const COMMAND_VARIABLE: &str = "TEAMPLANE_CHECK_COMMAND";

/// Each placeholder, with the variable that holds its value.
const PLACEHOLDERS: [(&str, &str); 2] = [("{worktree}", WORKTREE_VARIABLE), ("{command}", COMMAND_VARIABLE)];

/// Returns true for the variables with which a container engine finds its daemon.
pub fn is_forwarded_variable(name: &str) -> bool {
    name.starts_with("DOCKER_") || name.starts_with("CONTAINER_") || name == "XDG_RUNTIME_DIR"
}

/// Replaces each placeholder with a quoted variable reference, so that the shell never parses a value as syntax.
pub fn expand_template(template: &str) -> String {
    let mut script = String::new();
    let mut remainder = template;
    let mut open_quote = None;
    loop {
        let placeholder =
            PLACEHOLDERS.iter().find_map(|(text, variable)| Some((remainder.strip_prefix(text)?, variable)));
        if let Some((after_placeholder, variable)) = placeholder {
            script += &format_variable_reference(variable, open_quote, &script);
            remainder = after_placeholder;
            continue;
        }
        let mut characters = remainder.chars();
        let Some(character) = characters.next() else { return script };
        script.push(character);
        match (character, open_quote) {
            ('\\', None | Some('"')) => script.extend(characters.next()),
            ('"' | '\'', None) => open_quote = Some(character),
            _ if open_quote == Some(character) => open_quote = None,
            _ => {}
        }
        remainder = characters.as_str();
    }
}

/// Quotes `variable` for the position after `preceding_script`. An unquoted command is wrapped in `sh -c`, unless it
/// already is the argument of a shell.
fn format_variable_reference(variable: &str, open_quote: Option<char>, preceding_script: &str) -> String {
    let previous_argument = preceding_script.split_whitespace().last();
    let is_shell_argument = matches!(previous_argument, Some("-c" | "-lc" | "-ec"));
    match open_quote {
        Some('"') => format!("${{{variable}}}"),
        Some(_) => format!("'\"${variable}\"'"),
        None if variable == COMMAND_VARIABLE && !is_shell_argument => format!("sh -c \"${variable}\""),
        None => format!("\"${variable}\""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evaluates_quoted_command_only_inside_runner() {
        let command = r#"printf '%s' "it's $INSIDE"; printf " \"$INSIDE\"""#;
        for template in ["{command}", "sh -c {command}", "sh -c '{command}'", "sh -c \"cd '{worktree}' && {command}\""]
        {
            let mut shell = std::process::Command::new("sh");
            shell.arg("-c").arg(expand_template(&format!("env INSIDE=in {template}")));
            shell.env(COMMAND_VARIABLE, command).env(WORKTREE_VARIABLE, "/");
            assert_eq!(String::from_utf8(shell.output().unwrap().stdout).unwrap(), "it's in \"in\"", "{template}");
        }
    }
}
