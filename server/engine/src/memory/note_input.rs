//! Validation of the fields of a new note. No error quotes a value that has not been scanned for secrets.

use teamplane_model::id::TaskId;
use teamplane_model::memory::Provenance;
use teamplane_model::{Error, ErrorCode, RepoPath, Result};

use super::note_record::NoteContent;
use super::{pack, secrets};
use crate::{ReadContext, task};

const MAX_TEXT_BYTES: usize = 4096;
const MAX_TOPIC_BYTES: usize = 512;
const MAX_NAME_BYTES: usize = 128;
/// The limit on the number of files, and separately of events, in a note's provenance.
const MAX_REFERENCES: usize = 32;

pub fn parse_namespace(text: &str) -> Result<RepoPath> {
    secrets::reject_secrets("namespace", text)?;
    match text.trim().parse::<RepoPath>() {
        Ok(namespace) if !namespace.is_root() && text.len() <= MAX_NAME_BYTES => Ok(namespace),
        _ => {
            let message = format!("invalid `namespace`: expected a path of at most {MAX_NAME_BYTES} bytes");
            Err(Error::invalid(ErrorCode::InvalidNamespace, message)
                .with_hint("use team, or a name such as team/billing"))
        }
    }
}

/// Normalizes and validates the content of a new note. The result has no `commit`.
pub fn validate_content(view: &ReadContext, topic: &str, text: &str, provenance: Provenance) -> Result<NoteContent> {
    let topic = pack::to_single_line(topic);
    let text = text.trim_start_matches('\u{feff}').trim();
    if topic.is_empty() || topic.len() > MAX_TOPIC_BYTES {
        let message = format!("invalid `topic`: expected 1 to {MAX_TOPIC_BYTES} bytes, got {}", topic.len());
        return Err(Error::invalid(ErrorCode::InvalidTopic, message)
            .with_hint("name the subject in a few words, such as token-rotation"));
    }
    if text.is_empty() {
        return Err(
            Error::invalid(ErrorCode::InvalidText, "`text` must not be empty").with_hint("say what was learned")
        );
    }
    if text.len() > MAX_TEXT_BYTES {
        let message = format!("`text` has {} bytes, and the limit is {MAX_TEXT_BYTES}", text.len());
        return Err(
            Error::invalid(ErrorCode::MemoryTooLarge, message).with_hint("split it into notes on narrower topics")
        );
    }
    secrets::reject_secrets("topic", &topic)?;
    secrets::reject_secrets("text", text)?;
    Ok(NoteContent { topic, text: text.into(), provenance: validate_provenance(view, provenance)?, commit: None })
}

fn validate_provenance(
    view: &ReadContext,
    Provenance { task, files, events, source }: Provenance,
) -> Result<Provenance> {
    let source = source.unwrap_or_else(|| "api".into());
    let identifiers = task.as_deref().into_iter().chain(events.iter().map(|id| id.as_str())).chain([source.as_str()]);
    identifiers
        .chain(files.iter().map(RepoPath::as_str))
        .try_for_each(|text| secrets::reject_secrets("provenance", text))?;
    if files.len().max(events.len()) > MAX_REFERENCES || files.iter().any(RepoPath::is_root) {
        let message = format!(
            "invalid `provenance`: expected at most {MAX_REFERENCES} `events`, and at most {MAX_REFERENCES} `files` below the repository root"
        );
        return Err(Error::invalid(ErrorCode::InvalidProvenance, message));
    }
    if !is_identifier(&source) || !events.iter().all(|id| id.starts_with("evt_") && is_identifier(id)) {
        let message = "invalid `provenance`: `source` must be one word, such as cli, and `events` must be ids that start with evt_";
        return Err(Error::invalid(ErrorCode::InvalidProvenance, message));
    }
    Ok(Provenance { task: resolve_task_id(view, task.as_deref())?, files, events, source: Some(source) })
}

fn is_identifier(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Resolves the task `reference`, which defaults to the task of the caller's mandate and must not differ from it.
fn resolve_task_id(view: &ReadContext, reference: Option<&str>) -> Result<Option<TaskId>> {
    let requested_task_id = match reference {
        Some(reference) => task::find_task(view, reference)?.task_id.clone(),
        None => None,
    };
    match (requested_task_id, view.caller.get_task_id()) {
        (Some(requested), Some(mandated)) if requested != *mandated => {
            let message = format!("`provenance.task` is {requested}, but the mandate is for task {mandated}");
            Err(Error::forbidden(ErrorCode::MandateTaskMismatch, message)
                .with_hint("omit the task to use the mandate's"))
        }
        (requested, mandated) => Ok(requested.or_else(|| mandated.cloned())),
    }
}
