//! Determines whether git ignores a path. Only git knows its index and configuration, so git decides; to save the
//! process start, it runs only if an ignore pattern may match.

use std::path::{Path, PathBuf};
use std::{env, fs};

use ignore::gitignore::GitignoreBuilder;
use teamplane_git::Git;
use teamplane_model::RepoPath;

/// Syntax that the `ignore` crate interprets differently from git, or whose meaning changes in lowercase.
const UNSUPPORTED_SYNTAX: [&str; 5] = ["{", "}", "[:", "[!", "[^"];

/// Returns true if `path` in `checkout` is ignored and untracked. `git_directory` is the repository's common git
/// directory. `may_be_directory` lets the pattern `build/` match a `build` that does not exist.
pub fn is_ignored(checkout: &Path, git_directory: &Path, path: &RepoPath, may_be_directory: bool) -> bool {
    if path.is_root() {
        return false;
    }
    // Git matches `build/*` against `build/`, so a directory is tested through a placeholder entry.
    let tested_path = PathBuf::from(if may_be_directory { format!("{path}/_") } else { path.to_string() });
    let tree_files = tested_path
        .ancestors()
        .skip(1)
        .map(|directory| (checkout.join(directory).join(".gitignore"), tested_path.trim_prefix(directory)));
    let global_files = list_global_ignore_files(git_directory).map(|file| (file, tested_path.as_path()));
    let has_candidate = tree_files.chain(global_files).any(|(file, relative_path)| {
        // Reading a FIFO would block.
        file.is_file()
            && fs::read_to_string(file)
                .is_ok_and(|patterns| has_candidate_pattern(&patterns, &relative_path.to_string_lossy()))
    });
    has_candidate && run_check_ignore(checkout, &format!("./{path}{}", if may_be_directory { "/" } else { "" }))
}

/// Returns the repository's exclude file, git's default `core.excludesFile`, and common values of that setting.
fn list_global_ignore_files(git_directory: &Path) -> [PathBuf; 4] {
    let home = env::home_dir().unwrap_or_default();
    let config_directory = env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    [
        git_directory.join("info/exclude"),
        config_directory.join("git/ignore"),
        home.join(".gitignore_global"),
        home.join(".gitignore"),
    ]
}

/// Returns true if a line of `patterns` may match the relative `path`. False positives are allowed, so negations are
/// skipped, and case is folded in case `core.ignoreCase` is set.
fn has_candidate_pattern(patterns: &str, path: &str) -> bool {
    let patterns = patterns.trim_start_matches('\u{feff}').to_ascii_lowercase();
    let path = path.to_ascii_lowercase();
    let mut builder = GitignoreBuilder::new(".");
    for pattern in patterns.lines() {
        // Compiling a glob can mean compiling a regular expression, so patterns that cannot match are skipped.
        if pattern.starts_with(['#', '!']) || !has_required_literals(&path, pattern) {
            continue;
        }
        if UNSUPPORTED_SYNTAX.iter().any(|syntax| pattern.contains(syntax)) || builder.add_line(None, pattern).is_err()
        {
            return true;
        }
    }
    let Ok(matcher) = builder.build() else { return true };
    matcher.matched_path_or_any_parents(&path, true).is_ignore()
}

/// Returns true if `path` contains each literal that precedes the first character class or escape of `pattern`.
fn has_required_literals(path: &str, pattern: &str) -> bool {
    let prefix = pattern.trim_end().split(['[', '\\']).next().unwrap_or_default();
    prefix.split(['*', '?', '/']).all(|literal| path.contains(literal))
}

fn run_check_ignore(checkout: &Path, path: &str) -> bool {
    Git::new(checkout).run_command(&["check-ignore", "--quiet", "--", path]).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_only_patterns_that_may_match() {
        for (pattern, path, expected) in [
            ("target/", "a/target/x", true),
            ("/build/**/*.o", "build/a.o", true),
            ("*.py[cod]", "a.pyc", true),
            ("[Bb]in/", "Bin/a", true),
            ("\\#*#", "#a#", true),
            ("{a,b}", "{a,b}", true),
            ("v[[:digit:]]", "v1", true),
            ("*.py[cod]", "a.py", false),
            ("[Bb]in/", "src/main", false),
            ("build/*", "src/a.rs", false),
            ("# *", "a", false),
        ] {
            assert_eq!(has_candidate_pattern(pattern, path), expected, "{pattern} and {path}");
        }
    }

    #[test]
    fn applies_negations_nested_files_and_the_index() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        fs::create_dir(root.join("web")).unwrap();
        fs::write(root.join(".gitignore"), "*.log\n!keep.log\nbuild/\nout/*\n").unwrap();
        fs::write(root.join("web/.gitignore"), "/dist\n").unwrap();
        fs::write(root.join("tracked.log"), "").unwrap();
        let git = Git::new(root);
        git.run_command(&["init", "--quiet"]).unwrap();
        git.run_command(&["add", "--force", "tracked.log"]).unwrap();
        for (path, may_be_directory, expected) in [
            ("a.log", false, true),
            ("keep.log", false, false),
            ("tracked.log", false, false),
            ("web/dist/a.js", false, true),
            ("dist/a.js", false, false),
            ("build", true, true),
            ("build", false, false),
            ("out", true, true),
        ] {
            assert_eq!(
                is_ignored(root, &root.join(".git"), &path.parse().unwrap(), may_be_directory),
                expected,
                "{path}"
            );
        }
    }
}
