//! `init`, `join` and `recover`: creating a team, joining one, and replacing a lost owner token.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use teamplane_client::credentials::StoredToken;
use teamplane_client::http::parse_url;
use teamplane_client::workspace::{
    Config, JoinConfig, Workspace, WorkspaceLink, build_not_initialized_error, format_local_url,
};
use teamplane_client::{Client, daemon};
use teamplane_engine::Engine;
use teamplane_engine::project::{CreatedTeam, NewTeam};
use teamplane_model::error::IoContext;
use teamplane_model::identity::{Join as AcceptInvitation, Principal, WhoAmI};
use teamplane_model::operation::Credentials;
use teamplane_model::policy::Policy;
use teamplane_model::{Error, ErrorCode};
use teamplane_os::clock::get_wall_time;
use teamplane_os::random::generate_random_hex;

use super::arguments::DatabaseFlag;
use super::context::Context;
use super::engine_options::build_engine_options;
use super::local_team::choose_team_directories;
use super::policy::write_initial_policy_file;
use super::project::{describe_gate, detect_project, find_checkout_root};
use crate::output::Outcome;
use crate::serving::build_runtime;

#[derive(Args)]
pub struct Init {
    /// The team's name
    #[arg(long, default_value = "team")]
    name: String,
    /// Your name
    #[arg(long, default_value = "owner")]
    owner: String,
    /// The repository
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The address on which the server will listen
    #[arg(long, default_value = Config::DEFAULT_HOST)]
    host: String,
    #[arg(long, default_value_t = Config::DEFAULT_PORT)]
    port: u16,
    #[command(flatten)]
    database: DatabaseFlag,
    /// Create a new team although this directory has one. The old one's data and keys are kept
    #[arg(long)]
    force: bool,
}

impl Init {
    pub fn run(self, context: &Context) -> Outcome {
        std::fs::create_dir_all(&self.dir).io_context(|| format!("create {}", self.dir.display()))?;
        let root = find_checkout_root(&self.dir)?;
        if !self.force && Workspace::find_enclosing(&root)?.is_some_and(|workspace| workspace.root == root) {
            let message = format!("{} already belongs to a team", root.display());
            return Err(Error::conflict(ErrorCode::AlreadyInitialized, message)
                .with_hint("pass --force for a new team; the old one's data and keys are kept"));
        }

        let team_id = generate_random_hex::<8>()?;
        let team = choose_team_directories(&team_id)?;
        let database_url = self.database.get_url();
        let mut project = detect_project(&root);
        if let Some(name) = &context.globals.project {
            project.name = name.clone();
        }
        let new_team = NewTeam { name: self.name.clone(), owner: self.owner, project, demo: false };
        let CreatedTeam { owner, token, project } = build_runtime()?.block_on(async {
            let (engine, created) = Engine::create_team(build_engine_options(&team, database_url)?, new_team).await?;
            engine.close().await.map(|()| created)
        })?;
        if let Some(database_url) = database_url {
            team.write_database_url(database_url)?;
        }

        let url = format_local_url(&self.host, self.port);
        let default_config = Config::new(team_id, &project.name, &root, &team.keys_directory);
        let config = Config { name: self.name, host: self.host, port: self.port, ..default_config };
        let workspace = Workspace { root, link: WorkspaceLink::Local(config) };
        workspace.locate_token(StoredToken::PERSON)?.write_token(&token)?;
        workspace.save_link()?;
        write_initial_policy_file(&workspace, &Policy::from_base_branch(&project.base_branch)?)?;

        let result =
            json!({ "owner": owner, "token": token, "project": project, "keysDir": team.keys_directory, "url": url });
        context.print_result(&result, |_| {
            format!(
                "Made the project {} in {}\nOwner:   {} ({})\nToken:   {token}\nKeys:    {}\nConsole: {url}\n{}\n\
                 You are signed in on this machine. Elsewhere, or in scripts:\n  export TEAMPLANE_TOKEN=\"{token}\"\n\n\
                 Next: `teamplane connect claude` guards an agent, and `teamplane open` shows the console.",
                project.name,
                workspace.root.display(),
                owner.display,
                owner.id,
                team.keys_directory.display(),
                describe_gate(&project)
            )
        })
    }
}

#[derive(Args)]
pub struct Join {
    /// The server's URL
    #[arg(long, value_name = "URL")]
    server: String,
    /// The code from an invitation, which signs you in
    #[arg(long)]
    code: Option<String>,
    /// A label for this team
    #[arg(long)]
    name: Option<String>,
}

impl Join {
    pub fn run(self, context: &Context) -> Outcome {
        let server = parse_url(&self.server)?;
        let root = find_checkout_root(&context.get_current_directory()?)?;
        let mut joined = JoinConfig {
            version: 1,
            server,
            name: self.name,
            project: context.globals.project.clone(),
            joined_at: Some(get_wall_time()),
        };
        let stored_token = StoredToken::new(&joined.server, StoredToken::PERSON)?;
        let principal = match self.code {
            Some(code) => {
                let anonymous_client = Client::new(&joined.server, Credentials::default())?;
                let membership = anonymous_client.call_operation(AcceptInvitation { code })?;
                stored_token.write_token(&membership.token)?;
                joined.name = joined.name.or(Some(membership.team));
                joined.project = joined.project.or(membership.project);
                Some(membership.principal)
            }
            None => stored_token.read_token()?.and_then(|token| fetch_principal(&joined.server, token)),
        };
        Workspace { root, link: WorkspaceLink::Joined(joined.clone()) }.save_link()?;

        let JoinConfig { server, project, .. } = joined;
        let result = json!({ "server": server, "project": project, "principal": principal });
        context.print_result(&result, |_| match &principal {
            Some(principal) => format!(
                "Joined {server}, signed in as {}.\n\
                 Next: `teamplane connect claude`, or another host, guards your agent.",
                principal.display
            ),
            None => format!("Joined {server}. To sign in, set TEAMPLANE_TOKEN, or join with an invitation's --code."),
        })
    }
}

/// Returns the principal that `token` authenticates, or `None` if the server is unreachable or rejects the token.
fn fetch_principal(server_url: &str, token: String) -> Option<Principal> {
    let client = Client::new(server_url, Credentials::from_token(token)).ok()?;
    Some(client.call_operation(WhoAmI {}).ok()?.principal)
}

#[derive(Args)]
pub struct Recover {
    /// Whose tokens to replace; the team's owner by default
    #[arg(long)]
    name: Option<String>,
}

impl Recover {
    pub fn run(self, context: &Context) -> Outcome {
        let workspace = context.find_workspace()?.ok_or_else(build_not_initialized_error)?;
        let team = context.find_local_team()?.ok_or_else(build_not_initialized_error)?;
        if !std::io::stdin().is_terminal() {
            let message = "standard input is not a terminal: recovery is for a person, not for a script or an agent";
            return Err(Error::forbidden(ErrorCode::TerminalRequired, message));
        }
        let _startup_lock = daemon::lock_stopped_server(&team)?;
        let recovered = build_runtime()?.block_on(async {
            let engine = Engine::open(build_engine_options(&team, None)?).await?;
            let result = engine.recover_access(self.name).await;
            engine.close().await.and(result)
        })?;
        if recovered.principal.team_owner {
            workspace.locate_token(StoredToken::PERSON)?.write_token(&recovered.token)?;
        }
        context.print_result(&recovered, |recovered| {
            let name = &recovered.principal.display;
            format!("Revoked the tokens of {name} and made a new one.\nToken: {}", recovered.token)
        })
    }
}
