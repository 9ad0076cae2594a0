//! `events`: lists or follows the project's events.

use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use clap::{Args, Subcommand};
use teamplane_model::audit::{self, Event, ListEvents};
use teamplane_model::{Error, ErrorKind, Result};

use super::context::Context;
use crate::output::{self, Outcome};

const LONG_POLL_SECONDS: u64 = 60;
const RECONNECT_DELAY: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Events {
    #[command(subcommand)]
    command: Option<Command>,
    /// Only events after this seq
    #[arg(long, global = true, default_value_t = 0, value_name = "SEQ")]
    since: u64,
    /// Prefixes of types, such as lease.,approval.
    #[arg(long, global = true)]
    types: Option<String>,
    /// Only events caused by this person or agent
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// Only events of this task
    #[arg(long, global = true)]
    task: Option<String>,
    /// The maximum number of events
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(Subcommand)]
enum Command {
    /// Print each event as a line of JSON as it happens. It reconnects after a restart of the server
    Tail,
}

impl Events {
    pub fn run(self, context: &Context) -> Outcome {
        let query = ListEvents {
            since: Some(self.since),
            types: self.types,
            actor: self.user,
            task: self.task,
            ..ListEvents::default()
        };
        match self.command {
            Some(Command::Tail) => follow_events(context, query),
            None => print_event_array(context, query, self.limit.unwrap_or(usize::MAX)),
        }
    }
}

/// Fetches up to `limit` events that match `query`, across pages.
pub fn fetch_events(context: &Context, query: ListEvents, limit: usize) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    visit_event_pages(context, query, limit, |page| {
        events.extend(page);
        Ok(())
    })?;
    Ok(events)
}

/// Calls `handle_page` with each page of events that match `query`, up to `limit` events in total.
fn visit_event_pages(
    context: &Context,
    mut query: ListEvents,
    limit: usize,
    mut handle_page: impl FnMut(Vec<Event>) -> Result<()>,
) -> Result<()> {
    let mut remaining_count = limit;
    while remaining_count > 0 {
        query.limit = u32::try_from(remaining_count).ok();
        let audit::Events { events, more, .. } = context.call_operation(query.clone())?;
        remaining_count = if more { remaining_count.saturating_sub(events.len()) } else { 0 };
        let cursor = if query.newest_first { &mut query.before } else { &mut query.since };
        *cursor = events.last().map(|event| event.seq);
        handle_page(events)?;
    }
    Ok(())
}

/// Prints the events as one JSON array, page by page, because the whole log may not fit in memory.
fn print_event_array(context: &Context, query: ListEvents, limit: usize) -> Outcome {
    let mut is_array_open = false;
    visit_event_pages(context, query, limit, |page| {
        let page_json = serde_json::to_string_pretty(&page)?;
        // An empty page is serialized as `[]`, which does not match.
        let Some(items) = page_json.strip_circumfix('[', "\n]") else { return Ok(()) };
        let prefix = if is_array_open { "," } else { "[" };
        is_array_open = true;
        output::write_stdout(format!("{prefix}{items}").as_bytes()).map(drop)
    })?;
    output::write_stdout(if is_array_open { b"\n]\n" } else { b"[]\n" })
}

/// Long-polls for events and prints each as a line of JSON. Returns only on an error that is not transient.
fn follow_events(context: &Context, mut query: ListEvents) -> Outcome {
    query.wait_seconds = Some(LONG_POLL_SECONDS);
    loop {
        let page = fetch_page_with_retry(context, &query)?;
        for event in &page.events {
            let line = serde_json::to_string(event)? + "\n";
            output::write_stdout(line.as_bytes()).map(drop)?;
        }
        let last_scanned_seq = if page.more { page.events.last().map(|event| event.seq) } else { Some(page.head) };
        query.since = query.since.max(last_scanned_seq);
    }
}

/// Fetches one page, and retries transient errors indefinitely. Only the first error is reported on standard error.
fn fetch_page_with_retry(context: &Context, query: &ListEvents) -> Result<audit::Events> {
    let fetch_page = || context.call_operation(query.clone());
    let mut is_reported = false;
    fetch_page
        .retry(ConstantBuilder::new().with_delay(RECONNECT_DELAY).without_max_times())
        .when(is_transient)
        .notify(|error, _delay| {
            if !is_reported {
                output::print_notice(&format!("{}; trying again", error.message));
                is_reported = true;
            }
        })
        .call()
}

fn is_transient(error: &Error) -> bool {
    error.kind.is_server_error() || error.kind == ErrorKind::RateLimited
}
