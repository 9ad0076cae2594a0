//! Team memory: encrypted notes with an in-memory index, the brain's pages, and the context pack.

mod access;
mod brain;
mod brain_directory;
mod catalog;
mod conflicts;
mod consolidate;
mod context;
mod context_items;
mod context_selection;
mod index;
mod markdown;
mod note_input;
mod note_record;
mod note_store;
mod notes;
mod pack;
mod pages;
mod plan_link;
mod search;
mod secrets;
mod staleness;
mod terms;

pub use context::{attach_context_pack, find_file_notes};
pub(crate) use note_store::spawn_catalog_loader;
pub(crate) use notes::{erase_restored_notes, list_erased_note_ids};

use crate::Registry;

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_async(notes::put_note);
    registry.register_async(notes::get_note);
    registry.register_async(notes::forget_note);
    registry.register_async(notes::accept_note);
    registry.register_async(notes::share_note);
    registry.register_async(search::search_notes);
    registry.register_async(search::list_proposals);
    registry.register_async(search::export_dataset);
    registry.register_async(conflicts::list_conflicts);
    registry.register_async(conflicts::resolve_conflict);
    registry.register_async(consolidate::consolidate_notes);
    registry.register_async(consolidate::undo_consolidation);
    registry.register_read(brain::get_brain);
    registry.register_write(brain::put_page);
    registry.register_write(brain::update_brain);
    registry.register_write(brain_directory::import_brain);
    registry.register_read(brain_directory::export_brain);
    registry.register_async(context::build_context_pack);
    registry.register_async(plan_link::link_plan);
}
