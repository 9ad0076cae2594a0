//! The commands in the documentation run, and its relative links resolve.

use std::path::{Path, PathBuf};

use crate::support::{TestEnvironment, read_file, write_file};

fn get_repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Runs the `sh` blocks of `page` as one script in a new repository, and returns its stdout.
fn run_page(page: &str) -> String {
    let markdown = read_file(get_repository_root().join(page));
    let environment = TestEnvironment::default();
    let script: String = markdown.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    // Tests run in parallel, so the server uses an ephemeral port. `--print` prevents a browser from opening.
    let script =
        script.replace("teamplane init", "teamplane init --port 0").replace("teamplane open", "teamplane open --print");
    write_file(&environment.home.join("page.sh"), &script);
    environment.build_command("bash", "-e ../home/page.sh").expect_success().stdout
}

#[test]
fn readme_commands_print_console_sign_in_url() {
    assert!(run_page("README.md").contains("/sign-in?code="));
}

#[test]
fn getting_started_commands_land_a_task() {
    let stdout = run_page("docs/getting-started.md");
    for expected in ["Add a farewell", "# Guide", "teamplane join", "audit ok", "Verified and restored"] {
        assert!(stdout.contains(expected), "{expected}: {stdout}");
    }
}

#[test]
fn relative_links_resolve_to_existing_files() {
    let pages = [get_repository_root(), get_repository_root().join("docs")]
        .into_iter()
        .flat_map(|directory| directory.read_dir().unwrap())
        .map(|entry| entry.unwrap().path());
    let mut broken_links = Vec::new();
    for page in pages.filter(|path| path.extension().is_some_and(|extension| extension == "md")) {
        let markdown = read_file(&page);
        let targets = markdown
            .split("](")
            .skip(1)
            .map(|link| link.split([')', '#']).next().unwrap())
            .filter(|target| !target.contains("://"));
        broken_links
            .extend(targets.map(|target| page.parent().unwrap().join(target)).filter(|target| !target.exists()));
    }
    assert_eq!(broken_links, [] as [PathBuf; 0]);
}
