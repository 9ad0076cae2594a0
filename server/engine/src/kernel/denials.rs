//! Logging of denied requests. Repeats within a minute are counted, and stored as one event with a `repeats` field.

use std::collections::HashMap;
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use teamplane_model::id::{PrincipalId, ProjectName};
use teamplane_model::plan::truncate_chars;
use teamplane_model::project::Project;
use teamplane_model::{EventType, Result};

use super::{RequestContext, Tx};
use crate::record::AuthContext;

/// After this many distinct denials within a minute, an actor's further denials are only counted.
const MAX_DISTINCT_DENIALS_PER_ACTOR: usize = 200;
const MAX_STRING_CHARS: usize = 1100;
const MAX_ARRAY_ITEMS: usize = 20;

#[derive(Clone, PartialEq, Eq, Hash)]
struct DeniedActor {
    project: ProjectName,
    principal: PrincipalId,
}

/// Two denials of one actor are repeats if their keys are equal.
#[derive(PartialEq, Eq, Hash)]
struct DenialKey {
    event_type: EventType,
    data_json: String,
}

struct Denial {
    data: Value,
    repeat_count: u64,
}

type DenialsByActor = HashMap<DeniedActor, HashMap<DenialKey, Denial>>;

/// The denials since the last call of [`store_repeated_denials`].
#[derive(Default)]
pub(super) struct DenialCounter(Mutex<DenialsByActor>);

impl DenialCounter {
    fn lock_denials(&self) -> MutexGuard<'_, DenialsByActor> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a denial. Returns true if it is a first occurrence, which the caller must store as an event.
    fn count_denial(&self, actor: &DeniedActor, event_type: &EventType, data: &Value) -> bool {
        let key = DenialKey { event_type: event_type.clone(), data_json: data.to_string() };
        let mut denials_by_actor = self.lock_denials();
        let denials = denials_by_actor.entry(actor.clone()).or_default();
        if let Some(denial) = denials.get_mut(&key) {
            denial.repeat_count += 1;
            return false;
        }
        if denials.len() < MAX_DISTINCT_DENIALS_PER_ACTOR {
            denials.insert(key, Denial { data: data.clone(), repeat_count: 0 });
            return true;
        }
        let overflow_key = DenialKey { event_type: EventType::DecisionDenied, data_json: String::new() };
        let overflow = denials.entry(overflow_key).or_insert_with(|| Denial {
            data: json!({ "reason": "too many distinct denials to store individually" }),
            repeat_count: 0,
        });
        overflow.repeat_count += 1;
        false
    }
}

/// Truncates the strings and arrays in `data`. A denial quotes its request, which may be large, and the audit log is
/// never pruned.
fn truncate_json(data: &mut Value) {
    match data {
        Value::String(text) => *text = truncate_chars(text, MAX_STRING_CHARS),
        Value::Array(items) => {
            items.truncate(MAX_ARRAY_ITEMS);
            items.iter_mut().for_each(truncate_json);
        }
        Value::Object(members) => members.values_mut().for_each(truncate_json),
        _ => {}
    }
}

/// Emits `denial` as an event by `actor`, even if that principal no longer has access.
fn emit_denial(tx: &mut Tx, actor: &DeniedActor, event_type: EventType, denial: Denial) -> Result<()> {
    let Denial { mut data, repeat_count } = denial;
    if let Some(members) = data.as_object_mut() {
        members.insert("at".into(), json!(tx.now));
        if repeat_count > 0 {
            members.insert("repeats".into(), repeat_count.into());
        }
    }
    tx.with_audit_actor(AuthContext::from_principal(&actor.project, &actor.principal), |tx| {
        tx.emit_event(event_type, data)
    })
}

impl RequestContext {
    /// Logs a denial as an event of `event_type`. The dispatcher already does this for an operation that fails as
    /// `Forbidden` or `ApprovalRequired`. `data` must contain no timestamp, or repeats are not recognized.
    pub async fn log_denial(&self, event_type: EventType, mut data: Value) -> Result<()> {
        // The caller chooses the project name, so an unknown one gets neither events nor a denial quota of its own.
        let is_known_project =
            self.engine.load_state().get_table::<Project>("").get(&self.auth_context.project).is_some();
        let project = if is_known_project { self.auth_context.project.clone() } else { ProjectName::default() };
        let actor = DeniedActor { project, principal: self.auth_context.principal.clone() };
        truncate_json(&mut data);
        let is_first_occurrence = self.engine.denial_counter.count_denial(&actor, &event_type, &data);
        if !is_first_occurrence {
            return Ok(());
        }
        let denial = Denial { data, repeat_count: 0 };
        self.engine
            .create_system_context("")
            .run_transaction(move |tx| emit_denial(tx, &actor, event_type, denial))
            .await
    }
}

/// Emits one event for each denial that was repeated, and resets the counter.
pub(crate) fn store_repeated_denials(tx: &mut Tx) -> Result<()> {
    let denials_by_actor = mem::take(&mut *tx.engine.denial_counter.lock_denials());
    for (actor, denials) in denials_by_actor {
        for (key, denial) in denials {
            if denial.repeat_count > 0 {
                emit_denial(tx, &actor, key.event_type, denial)?;
            }
        }
    }
    Ok(())
}
