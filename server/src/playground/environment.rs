//! A temporary repository with its own team and server. It uses none of the user's files.

use std::path::{Path, PathBuf};

use teamplane_client::workspace::{Config, Workspace, WorkspaceLink};
use teamplane_engine::project::{CreatedTeam, NewTeam};
use teamplane_engine::{Engine, Options};
use teamplane_git::Git;
use teamplane_model::Result;
use teamplane_model::error::IoContext;
use teamplane_model::project::AddProject;
use teamplane_os::files::write_file;
use teamplane_runner::build_executors;
use teamplane_sandbox::Sandbox;
use tempfile::TempDir;

use crate::serving::{ListenOptions, Server};

/// The name of the team, of its project and of the repository's directory.
const TEAM_NAME: &str = "acme";
/// The path and the content of each file in the first commit.
const INITIAL_FILES: [(&str, &str); 4] = [
    ("src/auth.ts", "export function rotate(token: string): string {\n  return `${token}.next`;\n}\n"),
    ("src/api.ts", "export function health(): string {\n  return \"ok\";\n}\n"),
    ("tests/auth.test.ts", "import { rotate } from \"../src/auth\";\n\nconsole.assert(rotate(\"a\") !== \"a\");\n"),
    ("docs/README.md", "# Acme accounts\n"),
];

pub struct DemoEnvironment {
    pub server: Server,
    /// The team's owner, alice, and her token.
    pub team: CreatedTeam,
    pub repository: PathBuf,
    /// The directory that replaces `~/.teamplane`.
    pub home: PathBuf,
    /// Contains `repository` and `home`, and deletes them when dropped.
    pub temporary_directory: TempDir,
}

impl DemoEnvironment {
    /// Creates the repository and the team, and starts their server.
    pub async fn start_server(listen_options: &ListenOptions, sandbox: Sandbox) -> Result<Self> {
        let temporary_directory =
            TempDir::with_prefix("teamplane-").io_context(|| "create a temporary directory".into())?;
        let root = temporary_directory.path().canonicalize().io_context(|| "resolve the temporary directory".into())?;
        let repository = root.join(TEAM_NAME);
        let home = root.join("home");
        create_repository(&repository)?;

        let options = Options::from_directory(home.join("teams").join(TEAM_NAME), build_executors(sandbox));
        let keys_directory = options.keys_directory.clone();
        let project = AddProject {
            name: TEAM_NAME.into(),
            repo_path: Some(repository.display().to_string()),
            ..AddProject::default()
        };
        let new_team = NewTeam { name: TEAM_NAME.into(), owner: "alice".into(), project, demo: true };
        let (engine, team) = Engine::create_team(options, new_team).await?;
        let server = Server::start_listening(engine, listen_options).await?;

        let default_config = Config::new(TEAM_NAME.into(), &TEAM_NAME.into(), &repository, &keys_directory);
        let config = Config { host: listen_options.host.clone(), port: server.address.port(), ..default_config };
        Workspace { root: repository.clone(), link: WorkspaceLink::Local(config) }.save_link()?;
        Ok(Self { server, team, repository, home, temporary_directory })
    }
}

fn create_repository(directory: &Path) -> Result<()> {
    for (path, content) in INITIAL_FILES {
        write_file(&directory.join(path), content)?;
    }
    let git = Git::new(directory);
    git.run_command(&["init", "--quiet", "--template=", "--initial-branch=main"])?;
    git.run_command(&["add", "--force", "."])?;
    let author_options = ["-c", "user.name=alice", "-c", "user.email=alice@example.com"];
    let commit_arguments = ["commit", "--quiet", "--no-gpg-sign", "--message=Start the accounts service"];
    git.run_command(&[author_options, commit_arguments].concat())?;
    Ok(())
}
