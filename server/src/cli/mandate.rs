//! `mandate` and `key`: mandates, and the team's keys that sign them.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde_json::json;
use teamplane_client::text_file::read_text;
use teamplane_engine::keys::{PUBLIC_KEYS_FILE, PublicKeys};
use teamplane_engine::mandate::VerifiedMandate;
use teamplane_model::Result;
use teamplane_model::id::MandateId;
use teamplane_model::mandate::{
    self, DeriveMandate, DerivedMandate, IssueMandate, IssuedMandate, ListKeys, ListMandates, RevokeMandate, RotateKey,
    Terms,
};
use teamplane_os::clock::get_wall_time;

use super::arguments::{Target, parse_optional_seconds, to_optional_list};
use super::context::Context;
use crate::output::{self, Outcome};

#[derive(Args)]
pub struct Mandate {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Issue a mandate for a task, and print its signed token
    Issue {
        /// Who may use it, by id or name
        #[arg(long)]
        subject: String,
        #[arg(long)]
        task: String,
        #[command(flatten)]
        terms: TermFlags,
    },
    /// Derive a narrower mandate. Omitted terms are inherited
    Derive {
        #[command(flatten)]
        parent: Target,
        /// A sub-agent to delegate to
        #[arg(long)]
        subject: Option<String>,
        #[command(flatten)]
        terms: TermFlags,
    },
    /// Check a token's signature and validity period with the public key alone, and print its claims
    Verify {
        #[arg(long)]
        token: String,
        /// A public key in PEM form; by default the team's
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
    },
    /// Revoke a mandate with everything derived from it
    Revoke {
        #[command(flatten)]
        target: Target,
        #[arg(long)]
        reason: Option<String>,
    },
    /// List mandates as JSON (the default)
    List {
        /// Only active mandates
        #[arg(long)]
        live: bool,
    },
}

#[derive(Args)]
struct TermFlags {
    /// A path prefix or pattern. Repeat each of these flags for more
    #[arg(long, value_name = "PATH")]
    paths: Vec<String>,
    #[arg(long, value_name = "ACTION")]
    actions: Vec<String>,
    #[arg(long, value_name = "BRANCH")]
    branches: Vec<String>,
    #[arg(long, value_name = "NAMESPACE")]
    memory: Vec<String>,
    /// From 1m to 7d; 1h by default
    #[arg(long, value_name = "DURATION")]
    ttl: Option<String>,
    /// 1000 by default
    #[arg(long, value_name = "N")]
    max_writes: Option<i64>,
}

impl TermFlags {
    fn into_terms(self) -> Result<Terms> {
        Ok(Terms {
            paths: to_optional_list(self.paths),
            actions: to_optional_list(self.actions),
            branches: to_optional_list(self.branches),
            memory: to_optional_list(self.memory),
            ttl_seconds: parse_optional_seconds(self.ttl.as_deref())?,
            max_writes: self.max_writes,
        })
    }
}

impl Mandate {
    pub fn run(self, context: &Context) -> Outcome {
        match self.command.unwrap_or(Command::List { live: false }) {
            Command::Issue { subject, task, terms } => {
                let request = IssueMandate { subject, task, terms: terms.into_terms()? };
                context.print_result(&context.call_operation(request)?, format_issued_mandate)
            }
            Command::Derive { parent, subject, terms } => {
                let request = DeriveMandate { id: parent.into_id(), subject, terms: terms.into_terms()? };
                context.print_result(&context.call_operation(request)?, format_derived_mandate)
            }
            Command::Verify { token, key } => {
                let verified = VerifiedMandate::verify_token(&token, &load_public_keys(context, key)?)?;
                let claims = verified.check_validity_period(get_wall_time())?;
                output::print_notice(
                    "The signature and the time are good. Revocation was not checked: only the server knows of it.",
                );
                output::print_json(claims)
            }
            Command::Revoke { target, reason } => {
                let id: MandateId = target.into_id();
                let response = context.call_operation(RevokeMandate { id: id.clone(), reason })?;
                context.print_result(&response, |_| format!("Revoked {id}"))
            }
            Command::List { live } => {
                let build_request = |cursor| ListMandates { live, cursor, limit: None };
                let mandates = context.fetch_all_pages(build_request, |page| (page.mandates, page.next_cursor))?;
                output::print_json(&json!({ "mandates": mandates }))
            }
        }
    }
}

fn format_issued_mandate(issued: &IssuedMandate) -> String {
    format!("Issued mandate {}\nToken: {}", issued.mandate.record.id, issued.token)
}

fn format_derived_mandate(DerivedMandate { issued, task_token }: &DerivedMandate) -> String {
    let mut text = format!("Derived mandate {}\nToken: {}", issued.mandate.record.id, issued.token);
    if let Some(task_token) = task_token {
        text += &format!("\nFor a sub-agent: TEAMPLANE_TOKEN={task_token}");
    }
    text
}

/// Loads public keys from `key_file`, else from the team's key directory on this machine, else from the server.
pub fn load_public_keys(context: &Context, key_file: Option<PathBuf>) -> Result<PublicKeys> {
    let pem = if let Some(key_file) = key_file {
        read_text(&key_file)?
    } else if let Some(team) = context.find_local_team()? {
        read_text(&team.keys_directory.join(PUBLIC_KEYS_FILE))?
    } else {
        format_pem(&context.call_operation(ListKeys {})?)
    };
    PublicKeys::parse(&pem)
}

fn format_pem(response: &mandate::PublicKeys) -> String {
    response.keys.iter().map(|key| key.pem.as_str()).collect()
}

#[derive(Args)]
pub struct Key {
    #[command(subcommand)]
    command: Option<KeyCommand>,
}

#[derive(Subcommand)]
enum KeyCommand {
    /// Print the public keys that verify mandates and checkpoints (the default)
    Show,
    /// Start signing with a new key. What the old one signed stays valid
    Rotate,
}

impl Key {
    pub fn run(self, context: &Context) -> Outcome {
        match self.command.unwrap_or(KeyCommand::Show) {
            KeyCommand::Show => context.print_result(&context.call_operation(ListKeys {})?, format_pem),
            KeyCommand::Rotate => context.print_result(&context.call_operation(RotateKey {})?, |response| {
                let key_id = output::format_list(response.keys.iter().filter(|key| key.current).map(|key| &key.kid));
                format!("Now signing with the key {key_id}. Update pinned copies from `teamplane key show`.")
            }),
        }
    }
}
