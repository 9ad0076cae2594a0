//! Proposes a set-up command, checks and lock files from the manifests at a repository's root.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use teamplane_model::Scope;
use teamplane_model::gate::GateSettings;

const LOCK_FILES: &str = "Cargo.lock package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock bun.lock bun.lockb \
    uv.lock poetry.lock Pipfile.lock go.sum Gemfile.lock composer.lock";
const REQUIREMENTS_FILES: [&str; 4] =
    ["requirements.txt", "requirements-dev.txt", "requirements-test.txt", "dev-requirements.txt"];
const MAX_PYTHON_TEST_DEPTH: u8 = 3;

#[derive(Debug, Default)]
pub struct DetectedSettings {
    pub settings: GateSettings,
    /// The lock files, which any task may change.
    pub shared_paths: Scope,
}

struct Toolchain {
    setup_command: Option<String>,
    check_command: Option<String>,
    cache_path: Option<&'static str>,
}

/// The part of `package.json` that detection reads.
#[derive(Deserialize)]
struct PackageManifest {
    scripts: Option<PackageScripts>,
}

#[derive(Deserialize)]
struct PackageScripts {
    test: Option<String>,
}

struct PackageManager {
    install_command: &'static str,
    test_command: &'static str,
}

/// Combines the settings of every toolchain that has a manifest in `root`.
pub fn detect_project_settings(root: &Path) -> DetectedSettings {
    let toolchains: Vec<_> =
        [detect_cargo(root), detect_node(root), detect_python(root), detect_go(root)].into_iter().flatten().collect();
    let setup_commands: Vec<_> = toolchains.iter().filter_map(|toolchain| toolchain.setup_command.as_deref()).collect();
    let settings = GateSettings {
        setup: if setup_commands.is_empty() { None } else { Some(setup_commands.join(" && ")) },
        checks: toolchains.iter().filter_map(|toolchain| toolchain.check_command.as_deref()).map(Into::into).collect(),
        cache_paths: toolchains.iter().filter_map(|toolchain| toolchain.cache_path?.parse().ok()).collect(),
        ..GateSettings::default()
    };
    let lock_files = LOCK_FILES.split_whitespace().filter(|name| has_file(root, name));
    DetectedSettings { settings, shared_paths: lock_files.filter_map(|name| name.parse().ok()).collect() }
}

fn detect_cargo(root: &Path) -> Option<Toolchain> {
    let is_workspace = read_manifest(root, "Cargo.toml")?.contains("[workspace");
    let check_command = if is_workspace { "cargo test --workspace" } else { "cargo test" };
    Some(Toolchain { setup_command: None, check_command: Some(check_command.into()), cache_path: Some("target") })
}

fn detect_node(root: &Path) -> Option<Toolchain> {
    let manifest: serde_json::Value = serde_json::from_str(&read_manifest(root, "package.json")?).ok()?;
    // Valid JSON with an unexpected shape is still a package, without a test script.
    let test_script = PackageManifest::deserialize(manifest).ok().and_then(|manifest| manifest.scripts?.test);
    // `npm init` writes a test script that always fails.
    let has_tests = test_script.is_some_and(|script| !script.contains("no test specified"));
    let manager = detect_package_manager(root);
    Some(Toolchain {
        setup_command: Some(manager.install_command.into()),
        check_command: has_tests.then(|| manager.test_command.into()),
        cache_path: None,
    })
}

fn detect_package_manager(root: &Path) -> PackageManager {
    if has_file(root, "pnpm-lock.yaml") {
        PackageManager { install_command: "pnpm install --frozen-lockfile", test_command: "pnpm test" }
    } else if has_file(root, "yarn.lock") {
        PackageManager { install_command: "yarn install --frozen-lockfile", test_command: "yarn test" }
    } else if has_file(root, "bun.lock") || has_file(root, "bun.lockb") {
        PackageManager { install_command: "bun install --frozen-lockfile", test_command: "bun run test" }
    } else if has_file(root, "package-lock.json") {
        PackageManager { install_command: "npm ci --no-audit --no-fund", test_command: "npm test" }
    } else {
        PackageManager {
            install_command: "npm install --no-package-lock --no-audit --no-fund",
            test_command: "npm test",
        }
    }
}

fn detect_python(root: &Path) -> Option<Toolchain> {
    let manifest = read_manifest(root, "pyproject.toml").unwrap_or_default();
    let requirements_files: Vec<_> = REQUIREMENTS_FILES.into_iter().filter(|name| has_file(root, name)).collect();
    let is_installable =
        manifest.contains("[project]") || manifest.contains("[tool.poetry]") || has_file(root, "setup.py");
    let has_pytest_config =
        manifest.contains("pytest") || has_file(root, "pytest.ini") || has_file(root, "conftest.py");
    if !is_installable && !has_pytest_config && requirements_files.is_empty() {
        return None;
    }
    // pytest fails if it finds no test, which would reject every submission.
    let has_tests = has_pytest_config || has_python_tests(root, MAX_PYTHON_TEST_DEPTH);
    let uses_uv = has_file(root, "uv.lock");
    let setup_command =
        if uses_uv { "uv sync --locked".into() } else { build_pip_setup_command(&requirements_files, is_installable) };
    let check_command = if uses_uv { "uv run --with pytest python -m pytest" } else { ".venv/bin/python -m pytest" };
    Some(Toolchain {
        setup_command: Some(setup_command),
        check_command: has_tests.then(|| check_command.into()),
        cache_path: Some(".venv"),
    })
}

fn build_pip_setup_command(requirements_files: &[&str], is_installable: bool) -> String {
    let mut command =
        String::from("python3 -m venv .venv && echo '*' > .venv/.gitignore && .venv/bin/pip install -q pytest");
    command.extend(requirements_files.iter().map(|name| format!(" -r {name}")));
    if is_installable {
        // pip ignores the extras that a project does not define.
        command += " -e '.[test,tests,dev]'";
    }
    command
}

/// Searches `directory` and up to `max_depth` levels of subdirectories for a file that pytest would collect.
fn has_python_tests(directory: &Path, max_depth: u8) -> bool {
    let Ok(entries) = fs::read_dir(directory) else { return false };
    entries.flatten().any(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        if let Some(stem) = name.strip_suffix(".py") {
            return stem.starts_with("test_") || stem.ends_with("_test");
        }
        let is_excluded = name.starts_with('.') || name == "node_modules" || name == "venv";
        max_depth > 0 && !is_excluded && has_python_tests(&entry.path(), max_depth - 1)
    })
}

fn detect_go(root: &Path) -> Option<Toolchain> {
    if !has_file(root, "go.mod") {
        return None;
    }
    Some(Toolchain { setup_command: None, check_command: Some("go test ./...".into()), cache_path: None })
}

fn has_file(root: &Path, name: &str) -> bool {
    root.join(name).exists()
}

/// Returns the file's text without a byte order mark, or `None` if it cannot be read.
fn read_manifest(root: &Path, name: &str) -> Option<String> {
    let bytes = fs::read(root.join(name)).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect_in_files(files: &[(&str, &str)]) -> DetectedSettings {
        let directory = tempfile::tempdir().unwrap();
        for (name, content) in files {
            fs::write(directory.path().join(name), content).unwrap();
        }
        detect_project_settings(directory.path())
    }

    fn list_check_commands(proposal: &DetectedSettings) -> Vec<&str> {
        proposal.settings.checks.iter().map(|check| check.command.as_str()).collect()
    }

    #[test]
    fn combines_commands_and_lock_files_of_all_manifests() {
        let package = "\u{feff}{\"scripts\": {\"test\": \"node --test\"}}\r\n";
        let proposal = detect_in_files(&[
            ("Cargo.toml", "[package]"),
            ("Cargo.lock", ""),
            ("package.json", package),
            ("yarn.lock", ""),
        ]);
        assert_eq!(proposal.settings.setup.as_deref(), Some("yarn install --frozen-lockfile"));
        assert_eq!(list_check_commands(&proposal), ["cargo test", "yarn test"]);
        assert_eq!(proposal.shared_paths.to_string(), "Cargo.lock, yarn.lock");
    }

    #[test]
    fn omits_checks_for_projects_without_tests() {
        let package = r#"{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}"#;
        let proposal = detect_in_files(&[("package.json", package), ("requirements.txt", "six")]);
        assert!(proposal.settings.checks.is_empty());
    }

    #[test]
    fn proposes_pytest_if_test_file_exists() {
        let proposal = detect_in_files(&[("requirements.txt", "six"), ("test_a.py", "")]);
        assert_eq!(list_check_commands(&proposal), [".venv/bin/python -m pytest"]);
    }

    #[test]
    fn proposes_nothing_without_manifests() {
        let proposal = detect_in_files(&[]);
        assert_eq!(proposal.settings.setup, None);
        assert!(proposal.settings.checks.is_empty());
        assert_eq!(proposal.shared_paths.to_string(), "");
    }
}
