//! Finds the paths that a shell script reads or writes, by static analysis. Paths that are known only at run time are
//! left to the gate.

use std::path::{Path, PathBuf};

use tree_sitter::{Node, Parser};

use crate::change::{Change, Target};
use crate::patch;
use crate::programs::{self, Argument};

/// Syntax nodes that are nested deeper than this are not analyzed.
const MAX_DEPTH: usize = 64;
/// A command list with at least this many syntax nodes counts towards `MAX_DEPTH`, which bounds the recursion.
const MAX_LIST_NODES: usize = 10_000;

#[derive(Default)]
pub struct Effects {
    pub targets: Vec<Target>,
    /// The arguments of each invocation of `teamplane`.
    pub teamplane_commands: Vec<Vec<String>>,
}

/// Returns the effects of running `script` in `cwd`.
pub fn analyze_script(script: &str, cwd: &Path) -> Effects {
    let mut analyzer = ScriptAnalyzer { effects: Effects::default(), cwd: Some(cwd.into()) };
    analyzer.visit_script(script, 0);
    analyzer.effects
}

struct ScriptAnalyzer {
    effects: Effects,
    /// `None` after a `cd` to a path that is known only at run time.
    cwd: Option<PathBuf>,
}

impl ScriptAnalyzer {
    fn visit_script(&mut self, script: &str, depth: usize) {
        let mut parser = Parser::new();
        if parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_ok()
            && let Some(tree) = parser.parse(script, None)
        {
            self.visit_node(tree.root_node(), script, depth);
        }
    }

    fn visit_node(&mut self, node: Node, script: &str, depth: usize) {
        if depth > MAX_DEPTH {
            return;
        }
        let outer_cwd = matches!(node.kind(), "subshell" | "command_substitution").then(|| self.cwd.clone());
        for child in node.named_children(&mut node.walk()) {
            // `a && b && c` parses as nested lists, but is treated as flat, like `a; b; c`.
            let is_chain = child.kind() == "list" && child.descendant_count() < MAX_LIST_NODES;
            self.visit_node(child, script, depth + usize::from(!is_chain));
        }
        match node.kind() {
            "command" => self.visit_command(node, script, depth),
            "file_redirect" => self.visit_redirect(node, script),
            _ => {}
        }
        if let Some(cwd) = outer_cwd {
            self.cwd = cwd;
        }
    }

    fn visit_redirect(&mut self, node: Node, script: &str) {
        let operator = node.children(&mut node.walk()).find(|child| !child.is_named()).map(|child| child.kind());
        let Some(path) = node.child_by_field_name("destination").and_then(|path| evaluate_word(path, script)) else {
            return;
        };
        match operator {
            Some(">&") if path == "-" || path.parse::<u32>().is_ok() => {}
            Some(">" | ">>" | ">|" | "&>" | "&>>" | ">&") => self.add_target(Target::new(path, Change::Opaque)),
            Some("<") => self.add_target(Target::new(path, Change::Read)),
            _ => {}
        }
    }

    fn visit_command(&mut self, node: Node, script: &str, depth: usize) {
        let mut cursor = node.walk();
        let parts =
            node.child_by_field_name("name").into_iter().chain(node.children_by_field_name("argument", &mut cursor));
        let command_line: Vec<Argument> = parts.map(|part| evaluate_word(part, script)).collect();
        let Some((program, arguments)) = programs::strip_wrappers(&command_line) else { return };
        match (program, arguments) {
            ("cd" | "pushd", [Some(directory)]) if directory != "-" => {
                self.cwd = self.to_absolute_path(Path::new(directory))
            }
            ("cd" | "pushd" | "popd", _) => self.cwd = None,
            ("sh" | "bash" | "zsh" | "dash", [.., Some(flag), Some(inner_script)])
                if flag.starts_with('-') && flag.ends_with('c') =>
            {
                let cwd = self.cwd.clone();
                self.visit_script(inner_script, depth + 1);
                self.cwd = cwd;
            }
            ("apply_patch", [Some(text)]) => self.add_targets(patch::parse_targets(text)),
            ("apply_patch", _) => {
                let text = script.get(node.end_byte()..).unwrap_or_default();
                let (text, _) = text.split_once("*** End Patch").unwrap_or_default();
                self.add_targets(patch::parse_targets(text));
            }
            ("teamplane", _) => self.effects.teamplane_commands.push(arguments.iter().flatten().cloned().collect()),
            _ => {
                let is_directory =
                    |path: &str| self.to_absolute_path(Path::new(path)).is_some_and(|path| path.is_dir());
                let targets = programs::list_targets(program, arguments, is_directory);
                self.add_targets(targets);
            }
        }
    }

    fn to_absolute_path(&self, path: &Path) -> Option<PathBuf> {
        if path.is_absolute() { Some(path.into()) } else { Some(self.cwd.as_ref()?.join(path)) }
    }

    fn add_targets(&mut self, targets: Vec<Target>) {
        for target in targets {
            self.add_target(target);
        }
    }

    fn add_target(&mut self, target: Target) {
        // Paths such as `/dev/stdout` resolve differently in the guard's process and in the command's.
        if let Some(path) = self.to_absolute_path(&target.path).filter(|path| !path.starts_with("/dev")) {
            self.effects.targets.push(Target { path, ..target });
        }
    }
}

/// Returns the value of the shell word `node`, or `None` if it has an expansion other than the home directory.
fn evaluate_word(node: Node, script: &str) -> Argument {
    let text = script.get(node.byte_range())?;
    let unquoted = text.trim_start_matches('"');
    let home = ["~", "$HOME", "${HOME}"].into_iter().find(|home| {
        let rest = if *home == "~" { text } else { unquoted }.strip_prefix(home);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '"']))
    });
    let literal = home.map_or_else(|| text.to_owned(), |home| text.replacen(home, "", 1));
    if has_expansion(&literal) {
        return None;
    }
    let value = shlex::split(&literal)?.concat();
    match home {
        Some(_) => Some(format!("{}{value}", std::env::home_dir()?.to_str()?)),
        None => Some(value),
    }
}

/// Returns true if `text` contains a substitution, a glob or a brace expansion that is not quoted or escaped.
fn has_expansion(text: &str) -> bool {
    let mut quote = None;
    let mut escaped = false;
    text.chars().any(|character| {
        match (quote, character) {
            _ if escaped => escaped = false,
            (Some(open), _) if character == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => escaped = true,
            (_, '$' | '`') | (None, '*' | '?' | '{' | '(') => return true,
            (None, '\'' | '"') => quote = Some(character),
            _ => {}
        }
        false
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_written_paths(script: &str, cwd: &Path) -> Vec<String> {
        let writes = analyze_script(script, cwd).targets.into_iter().filter(Target::is_write);
        writes.map(|target| target.path.trim_prefix(cwd).display().to_string()).collect()
    }

    #[test]
    fn finds_literal_write_targets() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join("docs")).unwrap();
        for (script, expected) in [
            ("echo x > a.txt 2>&1", &["a.txt"][..]),
            ("make >>'my log' 2> err | tee -a one two", &["my log", "err", "one", "two"]),
            ("cat > a.py <<'EOF'\nif a > b: rm c\nEOF", &["a.py"]),
            ("cat <<EOF > a.py\nx\nEOF", &["a.py"]),
            ("sed -i.bak -e s/a/b/ a b; sed -i '' 's/a/b/' c; perl -pi -e 's/a/b/' d", &["a", "b", "c", "d"]),
            ("cp a b; cp -r a docs; mv c d; cp -t docs e", &["b", "docs/a", "c", "d", "docs/e"]),
            ("cd src && rm -rf -- -a b; (cd x; touch c); touch d", &["src/-a", "src/b", "src/x/c", "src/d"]),
            ("sudo env A=1 /bin/rm a; bash -lc 'echo > b'; x=$(dd if=c of=d)", &["a", "b", "d"]),
            ("git mv a b; git rm -q c; truncate -s 0 d; ln -s /x e", &["a", "b", "c", "d", "e"]),
            ("curl -o a http://example.test; sort -o b c; rm app/[id]/page.tsx", &["a", "b", "app/[id]/page.tsx"]),
            ("apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: a\n+x\n*** End Patch\nEOF", &["a"]),
        ] {
            assert_eq!(list_written_paths(script, directory.path()), expected, "{script}");
        }
    }

    #[test]
    fn ignores_non_writes_and_dynamic_paths() {
        for script in [
            "cargo test 2>&1 >/dev/null",
            "echo 'a > b' \"rm c\" # > d",
            "[[ a > b ]] && echo $((1 > 2)) >&2",
            "sed -n 1,5p a; sed s/i/j/ a; perl -Mstrict -e 1 a; git rm --cached a",
            "rm $FILE *.o \"$(which x)\"; cp a $TO",
            "cd $ELSEWHERE && touch a",
        ] {
            assert_eq!(list_written_paths(script, Path::new("/repo")), [""; 0], "{script}");
        }
    }

    #[test]
    fn expands_home_directory_and_records_teamplane_commands() {
        let home = std::env::home_dir().unwrap();
        let effects = analyze_script("cat ~/a \"$HOME/b\"; teamplane approve x", Path::new("/repo"));
        assert_eq!(
            effects.targets,
            [Target::new(home.join("a"), Change::Read), Target::new(home.join("b"), Change::Read)]
        );
        assert_eq!(effects.teamplane_commands, [["approve", "x"]]);
    }
}
