//! The command line. A command parses its flags, calls operations and prints the result. It contains no domain rule.

mod arguments;
mod context;
mod engine_options;
mod exit;
mod local_team;

mod approval;
mod audit;
mod backup;
mod brain;
mod connect;
mod context_pack;
mod demo;
mod doctor;
mod dsh;
mod events;
mod gate;
mod guard;
mod init;
mod lease;
mod mandate;
mod mcp;
mod memory;
mod plan;
mod playground;
mod policy;
mod project;
#[cfg(test)]
mod reference;
mod run;
mod serve;
mod server;
mod task;
mod team;
mod worktree;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use serde_json::json;
use teamplane_model::ErrorCode;

use self::context::{Context, GlobalFlags};
use self::exit::to_local_failure;
use crate::output::{self, Outcome};

/// A control plane for people and coding agents that share one repository.
#[derive(Parser)]
#[command(name = "teamplane", version, after_help = "New here? Run `teamplane playground --open`.")]
struct Cli {
    #[command(flatten)]
    globals: GlobalFlags,
    #[command(subcommand)]
    command: Option<Command>,
}

// Subcommands are built lazily, because building the flags of all of them would slow down every invocation.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Try everything on a temporary repository, with nothing to set up
    Playground(playground::Playground),
    /// Create a team and its first project for the current repository
    Init(init::Init),
    /// Link this checkout to a team on a server
    Join(init::Join),
    /// Run the server: the API, the console and MCP
    Serve(serve::Serve),
    /// Open the console in a browser, signed in
    Open(serve::Open),

    #[command(flatten)]
    Server(server::Command),
    /// Configure an agent's host with MCP, the write guard and the context pack
    Connect(connect::Connect),
    /// Serve MCP on standard input and output
    Mcp(mcp::Mcp),
    /// Decide a host's tool call, or disable the write guard temporarily
    Guard(guard::Guard),
    /// Configure DeepSeek Harness manually
    Dsh(dsh::Dsh),
    /// Save, search and maintain the team's notes
    Memory(memory::Memory),
    /// Show and edit the charter, the rules, the project's state, to-dos and profiles
    Brain(brain::Brain),
    /// Print what an agent should know before it starts, within a budget
    Context(context_pack::ContextPack),

    /// Show, edit, import and export the plan, and claim its tasks
    Plan(plan::Plan),
    /// Create, list, update and close tasks
    Task(task::Task),
    /// Send a task's work through the gate: check it, and with --merge land it
    Submit(gate::Submit),
    /// List the submissions in the gate's queue, and its latest verdicts
    Queue,
    /// Let agents work through the plan, each in a worktree and a sandbox of its own
    Run(run::Run),
    /// Run a scripted team scenario in a temporary directory, and check each of its 16 steps
    Demo {
        /// No effect. The original Teamplane documents this flag
        #[arg(long, hide = true)]
        ci: bool,
    },
    /// Acquire, renew, release and list leases
    Lease(lease::Lease),
    /// Issue, narrow, verify, revoke and list mandates
    Mandate(mandate::Mandate),
    #[command(flatten)]
    Approvals(approval::Command),
    #[command(flatten)]
    Policy(policy::Command),
    /// List the project's events, or follow them
    Events(events::Events),
    /// Verify, sign, export or read the log
    Audit(audit::Audit),

    #[command(flatten)]
    Team(team::Command),
    /// Add projects, list them and change their settings
    Project(project::Project),
    /// Show or rotate the team's signing key
    Key(mandate::Key),
    /// Write the whole team to one verified file, also while the server runs
    Backup(backup::CreateBackup),
    /// Restore a team from a backup, onto SQLite or PostgreSQL
    Restore(backup::Restore),
    /// Issue a new token to an owner who lost theirs. It requires a terminal and a stopped server
    Recover(init::Recover),
    /// Check the setup, and report each problem
    Doctor(doctor::Doctor),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the version
    Version,
}

impl Command {
    fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Playground(command) => command.run(context).map_err(to_local_failure),
            Self::Init(command) => command.run(context).map_err(to_local_failure),
            Self::Join(command) => command.run(context),
            Self::Serve(command) => command.run(context).map_err(to_local_failure),
            Self::Open(command) => command.run(context),

            Self::Server(command) => command.run(context),
            Self::Connect(command) => command.run(context),
            Self::Mcp(command) => command.run(context),
            Self::Guard(command) => command.run(context),
            Self::Dsh(command) => command.run(context),
            Self::Memory(command) => command.run(context),
            Self::Brain(command) => command.run(context),
            Self::Context(command) => command.run(context),

            Self::Plan(command) => command.run(context),
            Self::Task(command) => command.run(context),
            Self::Submit(command) => command.run(context),
            Self::Queue => gate::print_queue(context),
            Self::Run(command) => command.run(context),
            Self::Demo { .. } => demo::run(context),
            Self::Lease(command) => command.run(context),
            Self::Mandate(command) => command.run(context),
            Self::Approvals(command) => command.run(context),
            Self::Policy(command) => command.run(context),
            Self::Events(command) => command.run(context),
            Self::Audit(command) => command.run(context),

            Self::Team(command) => command.run(context),
            Self::Project(command) => command.run(context),
            Self::Key(command) => command.run(context),
            Self::Backup(command) => command.run(context).map_err(to_local_failure),
            Self::Restore(command) => command.run(context).map_err(to_local_failure),
            Self::Recover(command) => command.run(context).map_err(to_local_failure),
            Self::Doctor(command) => command.run(context),
            Self::Completions { shell } => print_completions(shell),
            Self::Version => print_version(context),
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "teamplane", &mut script);
    output::write_stdout(&script)
}

fn print_version(context: &Context) -> Outcome {
    let version = env!("CARGO_PKG_VERSION");
    context.print_result(&json!({ "version": version }), |_| format!("teamplane {version}"))
}

pub fn main() -> ExitCode {
    let Cli { globals, command } = Cli::parse();
    let outcome = match command {
        Some(command) => command.run(&Context::new(globals)),
        None => output::print_line(&Cli::command().render_help().to_string()),
    };
    match outcome {
        Ok(exit_code) => exit_code,
        // A reader that closes the pipe early, such as `head`, is not a failure.
        Err(error) if error.has_code(ErrorCode::OutputClosed) => ExitCode::SUCCESS,
        Err(error) => {
            output::print_error(&error);
            ExitCode::from(error.kind.to_exit_code())
        }
    }
}
