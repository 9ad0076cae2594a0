//! The handlers of pointer and wheel events on the map.

use leptos::prelude::*;
use teamplane_model::id::NodeId;
use teamplane_model::layout::Rect;
use teamplane_model::plan::Position;
use web_sys::{MouseEvent, PointerEvent, WheelEvent};

use super::draft::ROOT_ID;
use super::map::{Gesture, GestureSource, Map};
use crate::browser;

/// A gesture is a click until the pointer has moved this many pixels.
const DRAG_THRESHOLD: f64 = 4.0;
/// A dragged dependency arrow snaps to a node within this distance.
const LINK_SNAP_DISTANCE: f64 = 20.0;
/// The maximum number of pixels by which one pointer event outside the canvas pans the map.
const MAX_AUTO_PAN_DISTANCE: f64 = 16.0;
const PIXELS_PER_WHEEL_LINE: f64 = 24.0;

pub fn handle_wheel(map: Map, event: WheelEvent) {
    event.prevent_default();
    let unit = if event.delta_mode() == WheelEvent::DOM_DELTA_PIXEL { 1.0 } else { PIXELS_PER_WHEEL_LINE };
    let delta_x = event.delta_x() * unit;
    let delta_y = event.delta_y() * unit;
    map.update_camera(|camera| {
        if event.shift_key() {
            camera.pan_by(0.0, -delta_x - delta_y)
        } else if delta_x.abs() > delta_y.abs() {
            camera.pan_by(-delta_x, 0.0)
        } else {
            // Browsers report a pinch as small wheel deltas with Ctrl held.
            let sensitivity = if event.ctrl_key() { 0.01 } else { 0.0015 };
            let factor = (-delta_y * sensitivity).clamp(-0.3, 0.3).exp();
            camera.zoom_at_anchor(factor, get_pointer_position(map, &event))
        }
    });
}

pub fn handle_pointer_down(map: Map, event: PointerEvent) {
    if event.button() != 0 || !event.is_primary() {
        return;
    }
    let Some(canvas) = map.canvas.get() else { return };
    let _ = canvas.set_pointer_capture(event.pointer_id());
    let is_inside = |selector| browser::find_closest_element(&event, selector).is_some();
    let node_element = browser::find_closest_element(&event, "[data-node]");
    let source = match node_element.and_then(|element| element.get_attribute("data-node")).map(NodeId::from) {
        Some(id) if is_inside(".handle") => GestureSource::LinkHandle(id),
        Some(id) if is_inside(".fold") => GestureSource::CollapseToggle(id),
        Some(id) => GestureSource::Node(id),
        None => GestureSource::Background,
    };
    let start = map.camera.get().to_map_position(get_pointer_position(map, &event));
    map.gesture.set(Some(Gesture { source, start, current: start, is_drag: false, drop_target: None, error: None }));
}

pub fn handle_pointer_move(map: Map, event: PointerEvent) {
    if !event.is_primary() {
        return;
    }
    let Some(mut gesture) = map.gesture.get() else { return };
    let camera = map.camera.get();
    let pointer = get_pointer_position(map, &event);
    gesture.current = camera.to_map_position(pointer);
    let delta = gesture.get_delta();
    if !gesture.is_drag && delta.x.hypot(delta.y) * camera.zoom < DRAG_THRESHOLD {
        return;
    }
    gesture.is_drag = true;
    match &gesture.source {
        GestureSource::Node(id) if !map.editor.is_read_only() && id != ROOT_ID => {
            gesture.drop_target = find_new_parent(map, id, gesture.current);
        }
        GestureSource::LinkHandle(id) => {
            let target = find_node_near(map, gesture.current).filter(|target| target != id);
            if target != gesture.drop_target {
                gesture.error = target.as_ref().and_then(|target| map.editor.validate_dependency_toggle(target, id));
            }
            gesture.drop_target = target;
        }
        _ => {
            gesture.source = GestureSource::Background;
            map.camera.set(camera.pan_by(delta.x * camera.zoom, delta.y * camera.zoom));
        }
    }
    if gesture.source != GestureSource::Background {
        let pan_x = compute_auto_pan(pointer.x, camera.width);
        let pan_y = compute_auto_pan(pointer.y, camera.height);
        map.camera.set(camera.pan_by(pan_x, pan_y));
    }
    map.gesture.set(Some(gesture));
}

pub fn handle_pointer_up(map: Map) {
    let Some(gesture) = map.gesture.get() else { return };
    map.gesture.set(None);
    let editor = map.editor;
    if gesture.is_drag {
        match (&gesture.source, &gesture.drop_target) {
            (GestureSource::Node(id), Some(parent_id)) => editor.set_parent(id, parent_id),
            (GestureSource::Node(id), None) => editor.move_node(id, gesture.get_delta()),
            (GestureSource::LinkHandle(id), Some(dependent_id)) => editor.toggle_dependency(dependent_id, id),
            _ => {}
        }
    } else {
        match &gesture.source {
            GestureSource::Background => editor.set_selection(None),
            GestureSource::CollapseToggle(id) => map.toggle_collapsed(id),
            GestureSource::Node(id) | GestureSource::LinkHandle(id) => editor.set_selection(Some(id)),
        }
    }
}

/// Returns the position of `event` relative to the canvas, in pixels.
fn get_pointer_position(map: Map, event: &MouseEvent) -> Position {
    let bounds = map.canvas.get().map(|canvas| canvas.get_bounding_client_rect());
    let origin = bounds.map_or(Position { x: 0.0, y: 0.0 }, |bounds| Position { x: bounds.left(), y: bounds.top() });
    Position { x: f64::from(event.client_x()) - origin.x, y: f64::from(event.client_y()) - origin.y }
}

/// Returns the distance to pan along one axis during a drag. It is zero while `coordinate` is inside the canvas.
fn compute_auto_pan(coordinate: f64, canvas_length: f64) -> f64 {
    (coordinate.clamp(0.0, canvas_length) - coordinate).clamp(-MAX_AUTO_PAN_DISTANCE, MAX_AUTO_PAN_DISTANCE)
}

/// Returns the node that contains `point`, or else one within `LINK_SNAP_DISTANCE` of it.
fn find_node_near(map: Map, point: Position) -> Option<NodeId> {
    let scene = map.scene.get();
    let layout = map.layout.get();
    let find_within = |margin: f64| {
        layout.boxes.iter().position(|rect| rect.is_some_and(|rect| contains_point(rect.with_margin(margin), point)))
    };
    let index = find_within(0.0).or_else(|| find_within(LINK_SNAP_DISTANCE))?;
    Some(scene.get_board().get_nodes().get(index)?.id.clone())
}

/// Returns the module at `point`, or the root, if it is a valid new parent for the node `dragged_id`.
fn find_new_parent(map: Map, dragged_id: &NodeId, point: Position) -> Option<NodeId> {
    let scene = map.scene.get();
    let layout = map.layout.get();
    let board = scene.get_board();
    let dragged_index = board.find_index(dragged_id)?;
    let dragged_item = &scene.items[dragged_index];
    let is_valid_target = |index: &usize| {
        let is_other_module = scene.items[*index].is_module && dragged_item.parent != Some(*index);
        let is_under_pointer = layout.boxes[*index].is_some_and(|rect| contains_point(rect, point));
        is_other_module && is_under_pointer && !board.is_in_subtree(*index, dragged_index)
    };
    if let Some(index) = (0..scene.items.len()).find(is_valid_target) {
        return Some(board.get_nodes()[index].id.clone());
    }
    let is_nested_module = dragged_item.is_module && dragged_item.parent.is_some();
    if is_nested_module && contains_point(layout.root, point) { Some(ROOT_ID.into()) } else { None }
}

fn contains_point(rect: Rect, Position { x, y }: Position) -> bool {
    rect.contains_rect(Rect { x, y, width: 0.0, height: 0.0 })
}
