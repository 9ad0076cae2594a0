//! Verifies the hash chain from its first event, in constant memory, from the database or from an exported file.

use std::io;

use futures_util::{StreamExt, stream};
use teamplane_model::audit::{Checkpoint, Event, Verdict, VerifyAudit};
use teamplane_model::error::IoContext;
use teamplane_model::{Error, ErrorCode, Result, canonical};
use tokio::sync::Mutex;

use super::checkpoint::{is_signed_by, read_latest_checkpoint};
use crate::RequestContext;
use crate::keys::{Keys, PublicKeys};
use crate::store::{Database, EventRow, Head, compute_head_mac};

const EVENTS_PER_READ: u64 = 2000;
const CONCURRENT_READS: usize = 3;

pub(crate) fn build_corrupt_log_error(reason: String) -> Error {
    Error::unavailable(ErrorCode::CorruptEventLog, format!("audit log verification failed: {reason}"))
        .with_hint("verify the audit log to find the first invalid event, or restore a backup")
}

/// The trusted data that a chain is verified against. The hashes alone cannot reveal a truncation or a full rewrite.
#[derive(Clone, Default)]
pub struct TrustAnchors {
    pub keys: Option<PublicKeys>,
    pub checkpoints: Vec<Checkpoint>,
}

impl TrustAnchors {
    /// Returns the team's public keys and the latest checkpoint in their directory.
    pub fn from_keys(keys: &Keys) -> Result<Self> {
        Ok(Self { keys: Some(keys.public.clone()), checkpoints: read_latest_checkpoint(keys)?.into_iter().collect() })
    }
}

/// The first event at which verification failed.
struct ChainError {
    seq: u64,
    reason: String,
}

impl ChainError {
    /// Returns an error whose reason is `event <seq> <problem>`.
    fn from_event_problem(seq: u64, problem: &str) -> Self {
        Self { seq, reason: format!("event {seq} {problem}") }
    }
}

/// A trusted statement that the event `seq` has `hash`.
struct Anchor {
    seq: u64,
    hash: String,
    /// Where the statement comes from, for error messages.
    source: &'static str,
}

/// An event row whose hash has been recomputed.
struct HashedRow {
    row: EventRow,
    has_valid_hash: bool,
}

impl HashedRow {
    fn new(row: EventRow) -> Self {
        Self { has_valid_hash: row.compute_hash().is_ok_and(|hash| hash == row.hash), row }
    }
}

/// Verifies events one at a time, in order.
struct ChainVerifier {
    last_seq: u64,
    last_hash: String,
    anchors: Vec<Anchor>,
}

impl ChainVerifier {
    fn new(anchors: Vec<Anchor>) -> Self {
        Self { last_seq: 0, last_hash: Head::default().hash, anchors }
    }

    /// Adds an anchor for each checkpoint of `trust`. Fails at the first one that its keys did not sign.
    fn add_checkpoints(&mut self, trust: TrustAnchors) -> Result<(), ChainError> {
        for checkpoint in trust.checkpoints {
            let seq = checkpoint.seq;
            if !trust.keys.as_ref().is_some_and(|keys| is_signed_by(&checkpoint, keys)) {
                let reason = format!("the checkpoint for event {seq} is not signed by the key");
                return Err(ChainError { seq, reason });
            }
            self.anchors.push(Anchor { seq, hash: checkpoint.hash, source: "a signed checkpoint" });
        }
        Ok(())
    }

    /// Returns an error for the event that follows the last verified one.
    fn build_next_event_error(&self, problem: &str) -> ChainError {
        ChainError::from_event_problem(self.last_seq + 1, problem)
    }

    fn verify_next_row(&mut self, HashedRow { row, has_valid_hash }: HashedRow) -> Result<(), ChainError> {
        if row.seq != self.last_seq + 1 {
            return Err(self.build_next_event_error(&format!("is missing or out of order: found event {}", row.seq)));
        }
        if !has_valid_hash {
            return Err(self.build_next_event_error("was changed: it does not match its hash"));
        }
        if row.prev_hash != self.last_hash {
            return Err(self.build_next_event_error("has a `prevHash` that is not the hash of the previous event"));
        }
        if let Some(anchor) = self.anchors.iter().find(|anchor| anchor.seq == row.seq && anchor.hash != row.hash) {
            let problem = format!("does not match {}: the chain was rewritten", anchor.source);
            return Err(self.build_next_event_error(&problem));
        }
        self.last_seq = row.seq;
        self.last_hash = row.hash;
        Ok(())
    }

    /// Fails if an anchor names an event after the last verified one.
    fn require_anchors_reached(&self) -> Result<(), ChainError> {
        let Some(Anchor { seq, source, .. }) = self.anchors.iter().find(|anchor| anchor.seq > self.last_seq) else {
            return Ok(());
        };
        Err(self.build_next_event_error(&format!("is missing: the log was truncated, and {source} names event {seq}")))
    }

    /// Returns the verdict for `result`, which is the outcome of verifying all available events.
    fn into_verdict(self, result: Result<(), ChainError>) -> Verdict {
        let events = self.last_seq;
        match result.and_then(|()| self.require_anchors_reached()) {
            Ok(()) => Verdict { ok: true, events, broken_at: None, reason: None },
            Err(error) => Verdict { ok: false, events, broken_at: Some(error.seq), reason: Some(error.reason) },
        }
    }
}

/// Verifies the log in `database`. `report_progress` receives the number of verified events and the total.
pub async fn verify_stored_log(
    database: &Database,
    keys: &Keys,
    trust: TrustAnchors,
    report_progress: impl Fn(u64, u64),
) -> Result<Verdict> {
    verify_with_anchors(database, keys, trust, Vec::new(), report_progress).await
}

async fn verify_with_anchors(
    database: &Database,
    keys: &Keys,
    trust: TrustAnchors,
    mut anchors: Vec<Anchor>,
    report_progress: impl Fn(u64, u64),
) -> Result<Verdict> {
    // The head is read second, so that a concurrent commit cannot look like an event beyond the head.
    let last_stored_seq = database.load_last_seq().await?;
    let authenticated_head = database.load_head().await?.filter(|head| head.mac == compute_head_mac(keys, head));
    let head_result = check_head_coverage(authenticated_head.as_ref(), last_stored_seq);
    let event_count = authenticated_head.as_ref().map_or(last_stored_seq, |head| head.seq);
    if let Some(head) = authenticated_head {
        anchors.push(Anchor { seq: head.seq, hash: head.hash, source: "the authenticated head" });
    }
    let mut verifier = ChainVerifier::new(anchors);
    let mut result = verifier.add_checkpoints(trust);
    let mut pages = stream::iter((0..event_count).step_by(EVENTS_PER_READ as usize))
        .map(|since| tokio::spawn(read_hashed_page(database.clone(), since, event_count)))
        .buffered(CONCURRENT_READS);
    while result.is_ok()
        && let Some(page) = pages.next().await
    {
        let rows = page.map_err(Error::internal)??;
        if rows.is_empty() {
            result = Err(verifier.build_next_event_error("is missing: the log was truncated"));
            break;
        }
        result = rows.into_iter().try_for_each(|row| verifier.verify_next_row(row));
        report_progress(verifier.last_seq, event_count);
    }
    Ok(verifier.into_verdict(result.and(head_result)))
}

/// Reads and hashes up to [`EVENTS_PER_READ`] events after `since`, and none after `last_seq`.
async fn read_hashed_page(database: Database, since: u64, last_seq: u64) -> Result<Vec<HashedRow>> {
    let rows = database.load_event_rows(since, last_seq.min(since.saturating_add(EVENTS_PER_READ))).await?;
    Ok(rows.into_iter().map(HashedRow::new).collect())
}

/// Fails unless there is a head with a valid MAC and no stored event follows it.
fn check_head_coverage(authenticated_head: Option<&Head>, last_stored_seq: u64) -> Result<(), ChainError> {
    let Some(head) = authenticated_head else {
        let seq = last_stored_seq;
        let reason = format!("the head at event {seq} is not authenticated by the team's key: the chain was rewritten");
        return Err(ChainError { seq, reason });
    };
    if last_stored_seq > head.seq {
        return Err(ChainError::from_event_problem(head.seq + 1, "was added without the keys"));
    }
    Ok(())
}

/// Calls `write_line` with each stored event as canonical JSON, in order.
pub async fn export_stored_log(database: &Database, mut write_line: impl FnMut(String) -> Result<()>) -> Result<()> {
    for since in (0..database.load_last_seq().await?).step_by(EVENTS_PER_READ as usize) {
        for row in database.load_event_rows(since, since + EVENTS_PER_READ).await? {
            write_line(canonical::to_json(&row.parse()?)?)?;
        }
    }
    Ok(())
}

/// Verifies an exported log, which has one event per line. Blank lines and byte order marks are ignored.
pub fn verify_exported_log(lines: impl Iterator<Item = io::Result<String>>, trust: TrustAnchors) -> Result<Verdict> {
    let mut verifier = ChainVerifier::new(Vec::new());
    let mut result = verifier.add_checkpoints(trust);
    for line in lines {
        let line = line.io_context(|| "read the exported log".into())?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if result.is_err() {
            break;
        }
        if line.is_empty() {
            continue;
        }
        result = match serde_json::from_str::<Event>(line) {
            Ok(event) => verifier.verify_next_row(HashedRow::new(EventRow::from_event(&event)?)),
            Err(cause) => Err(verifier.build_next_event_error(&format!("cannot be parsed: {cause}"))),
        };
    }
    if result.is_ok() && verifier.last_seq == 0 {
        result = Err(ChainError { seq: 1, reason: "the file contains no event".into() });
    }
    Ok(verifier.into_verdict(result))
}

/// Verifies the stored log, with the running engine's head as an additional anchor.
pub(super) async fn verify_running_log(call: RequestContext, _: VerifyAudit) -> Result<Verdict> {
    // Each verification reads the whole log, so they are serialized to keep the database available to other requests.
    static VERIFICATION_LOCK: Mutex<()> = Mutex::const_new(());
    let _guard = VERIFICATION_LOCK.lock().await;
    let state = call.engine.load_state();
    let keys = call.engine.load_current_keys(&state)?;
    let anchor = Anchor { seq: state.head.seq, hash: state.head.hash.clone(), source: "the running server's head" };
    verify_with_anchors(&call.engine.database, &keys, TrustAnchors::from_keys(&keys)?, vec![anchor], |_, _| {}).await
}
