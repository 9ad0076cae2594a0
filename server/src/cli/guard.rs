//! `guard`: the hook that a host calls, and the subcommands that disable the guard temporarily.

use std::io::{IsTerminal, Read};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use serde_json::json;
use teamplane_client::hosts;
use teamplane_client::workspace::build_not_initialized_error;
use teamplane_guard::{handle_hook, off_periods};
use teamplane_model::guard::{Host, OffPeriod};
use teamplane_model::plan::truncate_chars;
use teamplane_model::time::parse_seconds;
use teamplane_model::{Error, ErrorCode, Result, Timestamp};
use teamplane_os::clock::get_wall_time;

use super::arguments::build_host_parser;
use super::context::Context;
use super::exit::build_usage_error;
use crate::output::{self, Outcome};

const MAX_OFF_SECONDS: u64 = 8 * 3600;
const MAX_REASON_CHARS: usize = 500;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Guard {
    /// Read this host's hook payload on standard input, and respond in the host's format
    #[arg(long, value_parser = build_host_parser())]
    host: Option<Host>,
    #[command(subcommand)]
    switch: Option<Switch>,
}

#[derive(Subcommand)]
enum Switch {
    /// Let agents write in this checkout unchecked, as when the server is down. It requires a terminal, and is logged
    Off {
        /// At most 8h
        #[arg(long = "for", value_name = "DURATION", default_value = "15m")]
        duration: String,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Enable the guard again early
    On,
}

impl Guard {
    pub fn run(self, context: &Context) -> Outcome {
        match (self.host, self.switch) {
            (Some(host), _) => run_hook(host),
            (None, Some(switch)) => switch.run(context),
            (None, None) => Err(build_usage_error("expected --host HOST, or the subcommand `off` or `on`")),
        }
    }
}

/// Reads the hook payload of `host` from standard input, and prints the guard's response.
fn run_hook(host: Host) -> Outcome {
    let mut payload = Vec::new();
    std::io::stdin().read_to_end(&mut payload).ok();
    match handle_hook(host, &payload) {
        Some(response) => output::write_stdout(format!("{response}\n").as_bytes()),
        None => Ok(ExitCode::SUCCESS),
    }
}

impl Switch {
    fn run(self, context: &Context) -> Outcome {
        let checkout = &context.find_workspace()?.ok_or_else(build_not_initialized_error)?.root;
        let now = get_wall_time();
        let mut periods = off_periods::read_unlogged_periods(checkout)?;
        // Both subcommands end the current period.
        for period in &mut periods {
            period.until = period.until.min(now);
        }
        if let Self::Off { duration, reason } = self {
            require_person_at_terminal()?;
            periods.push(build_off_period(now, &duration, reason.as_deref())?);
        }
        off_periods::save_periods(checkout, &periods)?;
        let result = json!({ "off": off_periods::find_active_period(checkout)? });
        context.print_result(&result, |_| match periods.last() {
            Some(period) if period.until > now => {
                let end = output::format_relative_time(period.until);
                format!("The guard is off in {}, and comes back on {end}.", checkout.display())
            }
            _ => "The guard is on.".into(),
        })
    }
}

/// Fails unless standard input is a terminal and no agent host encloses this process.
fn require_person_at_terminal() -> Result<()> {
    if !std::io::stdin().is_terminal() || hosts::detect_enclosing_host().is_some() {
        return Err(Error::forbidden(ErrorCode::PersonRequired, "only a person at a terminal can disable the guard")
            .with_hint("run this yourself, in a terminal of your own"));
    }
    Ok(())
}

fn build_off_period(start: Timestamp, duration: &str, reason: Option<&str>) -> Result<OffPeriod> {
    let seconds = parse_seconds(duration)?;
    if seconds > MAX_OFF_SECONDS {
        let message = format!("invalid --for {duration:?}: the guard can be off for at most 8h");
        return Err(Error::invalid(ErrorCode::InvalidDuration, message));
    }
    let reason = reason.map(|reason| truncate_chars(reason, MAX_REASON_CHARS));
    Ok(OffPeriod { from: start, until: start.add_seconds(seconds), reason })
}
