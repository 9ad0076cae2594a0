//! Reads and edits the brain. Each edit applies to the latest text within its transaction, so no update is lost.

use teamplane_model::memory::*;
use teamplane_model::plan::{Claim, Node, Status};
use teamplane_model::{Error, ErrorCode, Resource, Result};

use super::access::{TEAM_NAMESPACE, build_read_request, build_write_request};
use super::brain_directory::get_export_path;
use super::markdown::{MarkdownPage, STAGE, SUMMARY, escape_block_syntax};
use super::pack;
use crate::authorization::Request;
use crate::record::PageKey;
use crate::{ReadContext, Tx};

pub fn can_read_plan(view: &ReadContext) -> bool {
    view.is_request_allowed(&Request::new("plan.read", Resource::from_static("plan")))
}

/// Returns the id and title of each claimed task in progress, or nothing if the caller may not read the plan.
pub fn list_active_tasks(view: &ReadContext) -> Vec<String> {
    if !can_read_plan(view) {
        return Vec::new();
    }
    let claimed_tasks = view.get_table::<Claim>().iter().filter_map(|claim| view.get_record::<Node>(&claim.node_id));
    let active_tasks = claimed_tasks.filter(|task| task.status == Status::Doing);
    active_tasks.map(|task| pack::to_single_line(&format!("{} {}", task.id, task.title))).collect()
}

pub fn get_brain(view: &ReadContext, GetBrain { part: requested_part }: GetBrain) -> Result<Brain> {
    view.require_allowed(&build_read_request(&TEAM_NAMESPACE))?;
    let is_requested = |part: &Part| requested_part.map_or(*part != Part::Other, |requested| requested == *part);
    let records = Part::ALL.into_iter().filter(is_requested).flat_map(|part| view.list_readable_pages(part));
    let pages = records.map(|page| page.to_page(view)).collect::<Result<_>>()?;
    Ok(Brain { pages, active_tasks: list_active_tasks(view) })
}

pub fn put_page(tx: &mut Tx, PutPage { part, name, text, version }: PutPage) -> Result<Page> {
    tx.authorize_request(&build_write_request(&TEAM_NAMESPACE).with_fact("part", part).with_fact("bytes", text.len()))?;
    let key = PageKey::from_name(tx, part, name.as_deref())?;
    let current_version = key.get_version(tx)?;
    if let Some(expected_version) = version
        && expected_version != current_version
    {
        let message = format!("the page is at version {current_version}, expected {expected_version}");
        return Err(Error::conflict(ErrorCode::VersionConflict, message)
            .with_hint("read it again, and make the change to the new text"));
    }
    key.store_text(tx, Some(text.as_str()).filter(|text| !text.trim().is_empty()))?.to_page(tx)
}

pub fn update_brain(tx: &mut Tx, input: UpdateBrain) -> Result<BrainUpdate> {
    let part = match input.action {
        BrainAction::SetProjectState => Part::State,
        BrainAction::UpsertTodo | BrainAction::RemoveTodo => Part::Todo,
        BrainAction::UpsertRule | BrainAction::RemoveRule => Part::Rules,
        BrainAction::UpsertSection => Part::Profile,
    };
    let name = if part == Part::Profile { input.agent_id.as_deref() } else { None };
    let byte_count = serde_json::to_string(&input)?.len();
    tx.authorize_request(&build_write_request(&TEAM_NAMESPACE).with_fact("part", part).with_fact("bytes", byte_count))?;
    let key = PageKey::from_name(tx, part, name)?;
    key.require_write_access(tx)?;
    let old_text = key.read_text_unchecked(tx)?;
    let mut page = match (&old_text, part) {
        (Some(text), _) => MarkdownPage::new(text),
        (None, Part::State) => MarkdownPage::new_state_page(),
        (None, Part::Todo) => MarkdownPage::new("# TODO\n\n"),
        (None, _) => MarkdownPage::new(""),
    };
    apply_edit(&mut page, &input)?;
    let file_path = get_export_path(&key, tx.get_project_name()).unwrap_or_default();
    let new_text = page.to_text();
    if old_text.as_ref() != Some(&new_text) {
        key.store_text(tx, Some(new_text.as_str()).filter(|text| !text.is_empty()))?;
    }

    let mut output = BrainUpdate { action: input.action, file_path, snapshot: None, items: None };
    // A caller may have write access without read access.
    match part {
        Part::Todo if tx.can_read_namespace(&TEAM_NAMESPACE) => output.items = Some(page.list_todos()),
        Part::State if tx.can_read_namespace(&TEAM_NAMESPACE) => {
            page.add_active_tasks(&list_active_tasks(tx));
            output.snapshot = Some(page.parse_state());
        }
        _ => {}
    }
    Ok(output)
}

fn apply_edit(page: &mut MarkdownPage, input: &UpdateBrain) -> Result<()> {
    let require_field = |field: &str, value: &Option<String>| {
        let line = value.as_deref().map(pack::to_single_line).filter(|line| !line.is_empty());
        line.ok_or_else(|| Error::invalid(ErrorCode::InvalidInput, format!("{} requires `{field}`", input.action)))
    };
    let require_text = || require_field("text", &input.text);
    let require_rule_id = || require_field("ruleId", &input.rule_id).map(|id| id.replace(['[', ']'], "_"));
    match input.action {
        BrainAction::SetProjectState => {
            for (field, text) in [(&STAGE, &input.stage), (&SUMMARY, &input.summary)] {
                let lines = escape_block_syntax(text.as_deref().unwrap_or_default());
                if !lines.is_empty() || input.clear == Some(true) {
                    page.set_field(field, lines);
                }
            }
            if let Some(tasks) = &input.active_tasks {
                page.set_active_tasks(tasks);
            }
        }
        BrainAction::UpsertTodo => page.upsert_todo(&require_text()?, input.done),
        BrainAction::RemoveTodo => page.remove_todo(&require_text()?),
        BrainAction::UpsertRule => page.set_rule(&require_rule_id()?, Some(&require_text()?)),
        BrainAction::RemoveRule => page.set_rule(&require_rule_id()?, None),
        BrainAction::UpsertSection => {
            let section = require_field("section", &input.section)?;
            let items = input.items.as_deref().unwrap_or_default();
            match input.mode {
                Some(SectionMode::Append) => page.extend_list(&[&section], items),
                Some(SectionMode::Replace) | None => page.set_list(&[&section], items),
            }
        }
    }
    Ok(())
}
