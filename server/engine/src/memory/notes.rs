//! Operations on a single note: write, read, supersede, accept, share and erase.

use serde::Deserialize;
use serde_json::json;
use teamplane_model::id::{NoteId, ProjectName};
use teamplane_model::memory::*;
use teamplane_model::operation::{DONE, Done};
use teamplane_model::{Error, ErrorCode, EventType, Result};
use teamplane_os::run_blocking;

use super::access::{TEAM_NAMESPACE, build_write_request};
use super::conflicts::find_conflicting_note;
use super::note_input::{parse_namespace, validate_content};
use super::note_record::{NoteContent, build_not_found_error};
use super::note_store::{LoadedNotes, read_notes, update_notes};
use crate::base::find_project_base;
use crate::record::{NotePartition, NoteRecord};
use crate::store::{Database, EventFilter};
use crate::{ReadContext, RequestContext, Tx};

pub async fn put_note(call: RequestContext, input: PutNote) -> Result<Note> {
    let view = call.read_snapshot()?;
    let kind = input.kind.as_deref().map_or(Ok(NoteKind::default()), NoteKind::parse)?;
    let visibility =
        input.visibility.map_or(Ok(kind.get_default_visibility()), |text| text.trim().to_lowercase().parse())?;
    let namespace = input.namespace.as_deref().map_or(Ok(TEAM_NAMESPACE.clone()), parse_namespace)?;
    let mut content = validate_content(&view, &input.topic, &input.text, input.provenance.unwrap_or_default())?;
    if let Some(base) = find_project_base(&view)?
        && !content.provenance.files.is_empty()
    {
        let repositories = call.engine.get_executors().repositories.clone();
        content.commit = run_blocking(move || Ok(repositories.read_known_tip(&base))).await?;
    }
    let audience = view.resolve_audience(visibility)?;
    let partition = NotePartition { project: view.get_project_name().clone(), audience, namespace };
    let conflicting_id = find_conflicting_note(&call, &partition, kind, &content, input.supersedes.as_ref()).await?;

    update_notes(&call, Vec::from_iter(input.supersedes.clone()), move |tx, loaded| {
        let request =
            build_write_request(&partition.namespace).with_fact("visibility", visibility).with_fact("kind", kind);
        tx.authorize_request(&request.with_fact("bytes", content.text.len()))?;
        let mut record = NoteRecord::new(tx, tx.generate_id(), kind, partition.clone(), &content)?;
        if let Some(old_id) = &input.supersedes {
            let old_note = loaded.get_readable_record(tx, old_id)?;
            record.supersedes = Some(old_note.id.clone());
            supersede_note(tx, old_note, &record)?;
        }
        store_new_note(tx, &record, &content)?;
        if let Some(conflicting_id) = &conflicting_id {
            let data = record.build_event_data(json!({ "left": conflicting_id, "right": record.id, "at": tx.now }));
            tx.emit_event(EventType::MemoryConflict, data)?;
        }
        Ok(record.to_note(tx, content.clone()))
    })
    .await
}

pub fn store_new_note(tx: &mut Tx, record: &NoteRecord, content: &NoteContent) -> Result<()> {
    // The input includes the note id, so that equal texts have different digests.
    let digest = tx.engine.load_keys().compute_mac("note", format!("{}\0{}", record.id, content.text).as_bytes());
    let task_id = if record.partition.audience.is_shared() { content.provenance.task.as_ref() } else { None };
    tx.put_record(record.clone());
    tx.emit_event(EventType::MemoryWritten, record.build_event_data(json!({ "textHash": digest, "task": task_id })))
}

/// Marks `old_note` as superseded by `new_note`, whose audience must include every reader of `old_note`.
pub fn supersede_note(tx: &mut Tx, mut old_note: NoteRecord, new_note: &NoteRecord) -> Result<()> {
    if let Some(successor_id) = &old_note.superseded_by {
        return Err(Error::conflict(
            ErrorCode::AlreadySuperseded,
            format!("note {} is already superseded", old_note.id),
        )
        .with_hint(format!("supersede {successor_id} instead")));
    }
    if !new_note.partition.audience.includes_audience(&old_note.partition.audience) {
        let message = format!(
            "a {} note cannot supersede the {} note {}: some of its readers would lose access",
            new_note.partition.audience.to_visibility(),
            old_note.partition.audience.to_visibility(),
            old_note.id
        );
        return Err(Error::invalid(ErrorCode::InvalidSupersedes, message)
            .with_hint("give the new note the old one's visibility, or do not supersede the old one"));
    }
    if old_note.partition.namespace != new_note.partition.namespace {
        tx.authorize_request(&build_write_request(&old_note.partition.namespace))?;
    }
    require_authority_over_note(tx, &old_note)?;
    old_note.superseded_by = Some(new_note.id.clone());
    tx.put_record(old_note);
    Ok(())
}

/// Checks that the caller may override `note`. A global note or another project's note requires the team owner, and a
/// shared note that a person wrote or accepted requires a person.
pub fn require_authority_over_note(view: &ReadContext, note: &NoteRecord) -> Result<()> {
    if note.partition.audience == Audience::Global || note.partition.project != *view.get_project_name() {
        return view.caller.check_allowed(view.can_write_global_memory(), "the team's owner");
    }
    let is_from_person = !note.by_agent || note.accepted_by.is_some();
    let requires_person = is_from_person && note.partition.audience.is_shared();
    view.caller.check_allowed(view.caller.is_person() || !requires_person, "a person")
}

pub async fn get_note(call: RequestContext, GetNote { id }: GetNote) -> Result<Note> {
    let ids = std::slice::from_ref(&id);
    if let Some(note) = read_notes(&call, ids).await?.pop() {
        return Ok(note);
    }
    // `read_notes` also omits a corrupt note. Decrypting it again reports the corruption to a permitted reader.
    let record = LoadedNotes::load_by_ids(&call, ids).await?.get_readable_record(&call.read_snapshot()?, &id)?;
    record.decrypt_content(&call.engine.load_keys())?;
    Err(build_not_found_error(&id))
}

pub async fn forget_note(call: RequestContext, ForgetNote { id }: ForgetNote) -> Result<Done> {
    update_notes(&call, vec![id.clone()], move |tx, loaded| {
        let note = loaded.get_readable_record(tx, &id)?;
        tx.authorize_request(&build_write_request(&note.partition.namespace))?;
        require_authority_over_note(tx, &note)?;
        let is_moderator = tx.caller.is_person() && (tx.caller.is_owner() || (note.proposed && tx.caller.is_lead()));
        tx.caller
            .check_allowed(is_moderator || tx.is_self_or_own_agent(&note.owner), "the note's author or an owner")?;
        erase_content(tx, &note)
    })
    .await?;
    call.engine.database().truncate_wal().await?;
    Ok(DONE)
}

fn erase_content(tx: &mut Tx, note: &NoteRecord) -> Result<()> {
    let erased_note = tx.update_record(note, |note| note.ciphertext = None);
    tx.emit_event(EventType::MemoryForgotten, erased_note.build_event_data(json!({})))
}

/// Returns the ids of the notes that the audit log of `project` records as erased.
pub(crate) async fn list_erased_note_ids(database: &Database, project: &ProjectName) -> Result<Vec<NoteId>> {
    #[derive(Deserialize)]
    struct ErasedNote {
        id: NoteId,
    }

    let filter = EventFilter {
        project: Some(project.clone()),
        type_prefixes: vec![EventType::MemoryForgotten.as_str().into()],
        before: u64::MAX,
        limit: i32::MAX as usize,
        ..EventFilter::default()
    };
    let events = database.load_events(&filter).await?;
    Ok(events.iter().filter_map(|event| event.parse_data::<ErasedNote>()).map(|note| note.id).collect())
}

/// Erases each note in `ids` that has content again because a backup was restored.
pub(crate) async fn erase_restored_notes(system_call: &RequestContext, ids: Vec<NoteId>) -> Result<()> {
    let mut notes = system_call.load_records::<NoteRecord>(&ids).await?;
    notes.retain(|note| note.ciphertext.is_some());
    system_call.run_transaction(move |tx| notes.iter().try_for_each(|note| erase_content(tx, note))).await
}

/// Applies `update` to the metadata of note `id`, and re-encrypts the unchanged content for its resulting partition.
async fn update_note_metadata(
    call: RequestContext,
    id: NoteId,
    event_type: EventType,
    update: impl Fn(&ReadContext, &mut NoteRecord) -> Result<()> + Send + Sync + 'static,
) -> Result<Note> {
    update_notes(&call, vec![id.clone()], move |tx, loaded| {
        let mut note = loaded.get_readable_record(tx, &id)?;
        let keys = tx.engine.load_keys();
        let content = note.decrypt_content(&keys)?;
        tx.authorize_request(&build_write_request(&note.partition.namespace))?;
        update(tx, &mut note)?;
        note.encrypt_content(&keys, &content)?;
        tx.emit_event(event_type.clone(), note.build_event_data(json!({})))?;
        Ok(tx.put_record(note).to_note(tx, content))
    })
    .await
}

pub fn can_accept_proposal(view: &ReadContext, audience: &Audience) -> bool {
    match audience {
        Audience::Proposed | Audience::Global => view.can_write_global_memory(),
        _ => view.caller.is_person() && view.caller.is_lead(),
    }
}

pub async fn accept_note(call: RequestContext, AcceptNote { id }: AcceptNote) -> Result<Note> {
    update_note_metadata(call, id, EventType::MemoryAccepted, |view, note| {
        let is_global = note.partition.audience.to_visibility() == Visibility::Global;
        let required_caller = if is_global { "the team's owner" } else { "a person who is an owner or maintainer" };
        view.caller.check_allowed(can_accept_proposal(view, &note.partition.audience), required_caller)?;
        if !note.proposed || !note.is_current() {
            return Err(Error::conflict(ErrorCode::NotProposed, format!("note {} is not a pending proposal", note.id))
                .with_hint("list the proposals to see which notes are pending"));
        }
        note.proposed = false;
        note.accepted_by = Some(view.caller.get_id().clone());
        if is_global {
            note.partition.audience = Audience::Global;
        }
        Ok(())
    })
    .await
}

pub async fn share_note(call: RequestContext, ShareNote { id, agree }: ShareNote) -> Result<Note> {
    update_note_metadata(call, id, EventType::MemoryUpdated, move |view, note| {
        view.caller.check_allowed(view.caller.is_person(), "the person whose note it is")?;
        let visibility = note.partition.audience.to_visibility();
        if visibility != Visibility::Personal {
            let message = format!("only a personal note can be shared, and note {} is {visibility}", note.id);
            return Err(
                Error::conflict(ErrorCode::NotPersonal, message).with_hint("write it again with team visibility")
            );
        }
        note.sharing = Some(if agree { Sharing::Agreed } else { Sharing::Declined });
        Ok(())
    })
    .await
}
