//! The keyboard shortcuts of the plan page and of its map.

use leptos::prelude::*;
use teamplane_model::id::NodeId;
use teamplane_model::plan::{NodeType, Position};

use super::draft::ROOT_ID;
use super::editor::{Direction, Editor, focus_title_field};
use super::map::Map;
use super::save::save_draft;
use crate::browser;

/// The distance by which Alt with an arrow key moves a node.
const MOVE_STEP: f64 = 12.0;
/// A neighbour's centre must be further than this in the direction of the arrow key.
const MIN_NEIGHBOUR_DISTANCE: f64 = 12.0;

pub fn register_page_shortcuts(editor: Editor) {
    // Unlike the other shortcuts, this one also applies while a field has the focus.
    browser::add_window_listener(leptos::ev::keydown, move |event| {
        if browser::format_key_combination(&event) == "mod+s" {
            event.prevent_default();
            save_draft(editor);
        }
    });
    browser::add_shortcut_handler(move |key| {
        match key {
            "mod+z" => editor.step_history(Direction::Undo),
            "mod+shift+z" | "mod+y" => editor.step_history(Direction::Redo),
            "n" => editor.add_node(NodeType::Task),
            "m" => editor.add_node(NodeType::Module),
            "escape" => editor.set_selection(None),
            _ => return false,
        }
        true
    });
}

/// Handles a key combination while the map has the focus. Returns false if `key` is not one of its shortcuts.
pub fn handle_map_key(map: Map, key: &str) -> bool {
    let editor = map.editor;
    // Without a selection, the id is empty and matches no node.
    let selected_id = editor.selected_id.get().unwrap_or_default();
    if let Some(direction) = key.strip_prefix("alt+").and_then(parse_arrow_key) {
        editor.move_node(&selected_id, Position { x: direction.x * MOVE_STEP, y: direction.y * MOVE_STEP });
        return true;
    }
    if let Some(direction) = parse_arrow_key(key) {
        editor.set_selection(Some(&find_neighbour(map, &selected_id, direction).unwrap_or(selected_id)));
        return true;
    }
    match key {
        " " => map.toggle_collapsed(&selected_id),
        "enter" | "f2" => focus_title_field(),
        "delete" | "backspace" => editor.remove_node(&selected_id),
        "+" | "=" => map.zoom_in(),
        "-" => map.zoom_out(),
        "f" => map.fit_to_screen(),
        _ => return false,
    }
    true
}

/// Returns the unit vector of an arrow key.
fn parse_arrow_key(key: &str) -> Option<Position> {
    match key {
        "arrowleft" => Some(Position { x: -1.0, y: 0.0 }),
        "arrowright" => Some(Position { x: 1.0, y: 0.0 }),
        "arrowup" => Some(Position { x: 0.0, y: -1.0 }),
        "arrowdown" => Some(Position { x: 0.0, y: 1.0 }),
        _ => None,
    }
}

/// Returns the nearest node from the node `id` in `direction`, or the root if `id` is not visible.
fn find_neighbour(map: Map, id: &NodeId, direction: Position) -> Option<NodeId> {
    let root_id = NodeId::from(ROOT_ID);
    let Some(origin) = map.get_node_rect(id).map(|rect| rect.get_center()) else { return Some(root_id) };
    let scene = map.scene.get();
    let layout = map.layout.get();
    let nodes = scene.get_board().get_nodes().iter().zip(&layout.boxes);
    let visible_nodes = nodes.filter_map(|(node, rect)| Some((&node.id, (*rect)?))).chain([(&root_id, layout.root)]);
    // Vertical navigation prefers a node in the same column.
    let lateral_weight = if direction.x == 0.0 { 4.0 } else { 1.0 };
    let candidates = visible_nodes.filter_map(|(id, rect)| {
        let delta_x = rect.get_center().x - origin.x;
        let delta_y = rect.get_center().y - origin.y;
        let forward_distance = delta_x * direction.x + delta_y * direction.y;
        let lateral_distance = (delta_x * direction.y - delta_y * direction.x).abs();
        let cost = forward_distance + lateral_weight * lateral_distance;
        (forward_distance > MIN_NEIGHBOUR_DISTANCE).then_some((id, cost))
    });
    candidates.min_by(|(_, left_cost), (_, right_cost)| left_cost.total_cmp(right_cost)).map(|(id, _)| id.clone())
}
