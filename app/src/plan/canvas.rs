//! The map's canvas: one transformed layer, in which only the nodes near the viewport are mounted.

use std::collections::HashMap;
use std::time::Duration;

use leptos::prelude::*;
use teamplane_model::id::NodeId;
use teamplane_model::layout::Rect;
use teamplane_model::plan::Position;
use wasm_bindgen::prelude::*;
use web_sys::{KeyboardEvent, ResizeObserver};

use super::camera::Camera;
use super::draft::ROOT_ID;
use super::gesture::{handle_pointer_down, handle_pointer_move, handle_pointer_up, handle_wheel};
use super::keyboard::handle_map_key;
use super::map::{Gesture, GestureSource, Map};
use super::minimap::{render_minimap, render_zoom_controls};
use super::node::render_node;
use super::paths::{SvgPath, build_box_paths, build_edge_paths, build_link_preview, render_paths};
use crate::{browser, ui};

const MAX_MOUNTED_NODES: usize = 480;
const MAX_MOUNTS_PER_FRAME: usize = 12;
/// Below this zoom, text is illegible, and placeholder boxes replace the nodes.
const MIN_DETAIL_ZOOM: f64 = 0.3;
/// The camera counts as moving until it has been unchanged for this long.
const CAMERA_IDLE_DELAY: Duration = Duration::from_millis(180);

pub fn render_canvas(map: Map) -> AnyView {
    let Map { editor, scene, layout, camera, gesture, canvas, .. } = map;
    let render_region = use_render_region(camera);
    let nearby_ids = Memo::new(move |_| list_nodes_in_region(map, render_region.get()));
    let is_low_detail =
        Memo::new(move |_| camera.get().zoom < MIN_DETAIL_ZOOM || nearby_ids.read().len() > MAX_MOUNTED_NODES);
    let is_moving = use_camera_motion(camera);
    let list_target_ids = move || if is_low_detail.get() { vec![ROOT_ID.into()] } else { nearby_ids.get() };
    let mounted_ids = use_incremental_mounting(list_target_ids, editor.selected_id, is_moving);
    // After zooming in, the placeholder boxes remain until every nearby node is mounted.
    let shows_boxes = Memo::new(move |showed_boxes: Option<&bool>| {
        let is_mounting = mounted_ids.read().len() < nearby_ids.read().len();
        is_low_detail.get() || (showed_boxes == Some(&true) && is_mounting)
    });
    let edges = ui::render_reactive(move || {
        let scene = scene.get();
        let layout = layout.get();
        let selected_index = editor.selected_id.get().and_then(|id| scene.get_board().find_index(&id));
        let mut paths = build_edge_paths(&scene, &layout, render_region.get(), selected_index);
        if shows_boxes.get() {
            paths.extend(build_box_paths(&scene, &layout, render_region.get()));
        }
        render_paths("wires", None, paths)
    });
    let nodes = ui::render_keyed_list(move || mounted_ids.get(), move |id| render_node(map, id));
    let link_preview = ui::render_reactive(move || render_link_preview(map));
    let is_measured = use_canvas_measurement(map);
    sync_camera_with_content(map, is_measured);

    let format_class = move || {
        let mut class = String::from("canvas");
        if is_measured.get() {
            class.push_str(" measured");
        }
        if is_moving.get() {
            class.push_str(" moving");
        }
        if !editor.is_read_only() {
            class.push_str(" editable");
        }
        class
    };
    let format_transform = move || {
        let Camera { x, y, zoom, .. } = camera.get();
        format!("transform:translate({}px,{}px) scale({zoom})", x as i32, y as i32)
    };
    let get_active_descendant = move || {
        let selected_id = editor.selected_id.get()?;
        let is_mounted = !is_low_detail.get() && nearby_ids.read().contains(&selected_id);
        is_mounted.then_some("selected-node")
    };
    let handle_key = move |event: KeyboardEvent| {
        if handle_map_key(map, &browser::format_key_combination(&event)) {
            event.prevent_default();
        }
    };
    view! {
        <div class=format_class node_ref=canvas role="tree" aria-label="Plan map" tabindex="0"
            aria-activedescendant=get_active_descendant
            on:wheel=move |event| handle_wheel(map, event)
            on:keydown=handle_key
            on:pointerdown=move |event| handle_pointer_down(map, event)
            on:pointermove=move |event| handle_pointer_move(map, event)
            on:pointerup=move |_| handle_pointer_up(map)
            on:pointercancel=move |_| gesture.set(None)>
            <div class="world" style=format_transform>{vec![edges, nodes, link_preview]}</div>
        </div>
        {vec![render_zoom_controls(map), render_minimap(map)]}
    }
    .into_any()
}

/// Returns the region of the map that is rendered. It is larger than the viewport and is kept until the viewport leaves
/// it, so that most frames change only the transform.
fn use_render_region(camera: RwSignal<Camera>) -> Memo<Rect> {
    Memo::new(move |previous: Option<&Rect>| {
        let viewport = camera.get().get_viewport();
        let region = viewport.with_margin(viewport.height / 3.0);
        match previous {
            Some(previous) if previous.contains_rect(viewport) && previous.height < 2.0 * region.height => *previous,
            _ => region,
        }
    })
}

/// Returns the root and the visible nodes that overlap `region`, at most `MAX_MOUNTED_NODES + 1` in total.
fn list_nodes_in_region(map: Map, region: Rect) -> Vec<NodeId> {
    let layout = map.layout.get();
    let scene = map.scene.get();
    let ids = scene
        .outline
        .iter()
        .filter(|row| layout.boxes[row.index].is_some_and(|rect| rect.overlaps_rect(region)))
        .map(|row| scene.get_board().get_nodes()[row.index].id.clone());
    [ROOT_ID.into()].into_iter().chain(ids).take(MAX_MOUNTED_NODES + 1).collect()
}

/// Renders the curve that follows the pointer while a dependency is dragged from a node's handle.
fn render_link_preview(map: Map) -> AnyView {
    let Some(Gesture { source: GestureSource::LinkHandle(id), is_drag: true, current, drop_target, error, .. }) =
        map.gesture.get()
    else {
        return ui::render_nothing();
    };
    let target_rect = drop_target.and_then(|target_id| map.get_node_rect(&target_id));
    let end = target_rect.map_or(current, |rect| Position { x: rect.x, y: rect.get_center().y });
    let data = map.get_node_rect(&id).map(|source_rect| build_link_preview(source_rect, end)).unwrap_or_default();
    let class = if error.is_some() { "tether refused" } else { "tether" };
    render_paths("wires above", None, vec![SvgPath { class, data }])
}

/// Returns the ids to mount. After the first render, each frame adds at most `MAX_MOUNTS_PER_FRAME` of the ids from
/// `list_target_ids`. `selected_id` is exempt from that limit.
fn use_incremental_mounting(
    list_target_ids: impl Fn() -> Vec<NodeId> + Send + Sync + 'static,
    selected_id: Memo<Option<NodeId>>,
    is_moving: Memo<bool>,
) -> Memo<Vec<NodeId>> {
    let next_frame = Trigger::new();
    let is_frame_requested = StoredValue::new(false);
    Memo::new(move |mounted_ids: Option<&Vec<NodeId>>| {
        next_frame.track();
        let mut ids = list_target_ids();
        let is_moving = is_moving.get();
        let Some(mounted_ids) = mounted_ids else { return ids };
        let mounted_indexes: HashMap<&NodeId, usize> = mounted_ids.iter().zip(0..).collect();
        let selected_id = selected_id.get_untracked();
        let mut unmounted_count = 0;
        ids.retain(|id| {
            if mounted_indexes.contains_key(id) || Some(id) == selected_id.as_ref() {
                return true;
            }
            unmounted_count += 1;
            unmounted_count <= MAX_MOUNTS_PER_FRAME
        });
        if is_moving {
            // Inserting at the front makes the keyed list move every other element, so new nodes are appended until
            // the camera stops.
            ids.sort_by_cached_key(|id| mounted_indexes.get(id).map_or(u64::MAX, |index| *index as u64));
        }
        if unmounted_count > MAX_MOUNTS_PER_FRAME && !is_frame_requested.get_value() {
            is_frame_requested.set_value(true);
            request_animation_frame(move || {
                let is_still_mounted = is_frame_requested.try_update_value(|value| *value = false).is_some();
                if is_still_mounted {
                    next_frame.notify();
                }
            });
        }
        ids
    })
}

/// Keeps the camera's size equal to the canvas's. The returned signal becomes true after the first measurement.
fn use_canvas_measurement(map: Map) -> RwSignal<bool> {
    let is_measured = RwSignal::new(false);
    Effect::new(move || {
        let Some(canvas) = map.canvas.get() else { return };
        let observed_element = canvas.clone();
        let handle_resize = move || {
            let width = f64::from(canvas.client_width());
            let height = f64::from(canvas.client_height());
            // The width is zero while the canvas is hidden, and the update fails after the page is unmounted.
            if width <= 0.0 || map.camera.try_update(|camera| *camera = Camera { width, height, ..*camera }).is_none() {
                return;
            }
            if is_measured.get_untracked() {
                untrack(|| reveal_focused_node(map));
            } else {
                is_measured.set(true);
            }
        };
        let callback = Closure::<dyn Fn()>::new(handle_resize).into_js_value();
        if let Ok(observer) = ResizeObserver::new(callback.unchecked_ref()) {
            observer.observe(&observed_element);
        }
    });
    is_measured
}

/// Resets the camera when the search or the filter changes, and pans it when the selection or the proposal changes.
fn sync_camera_with_content(map: Map, is_measured: RwSignal<bool>) {
    let query_param = map.editor.console.route.use_param("q");
    let filter_param = map.editor.console.route.use_param("show");
    let is_empty = Memo::new(move |_| map.scene.read().outline.is_empty());
    Effect::new(move || {
        query_param.track();
        filter_param.track();
        is_empty.track();
        if is_measured.get() {
            map.update_camera(|camera| camera.reset_to_bounds(map.layout.get_untracked().bounds));
            untrack(|| reveal_focused_node(map));
        }
    });
    Effect::new(move || {
        map.editor.proposal.track();
        reveal_focused_node(map);
    });
}

/// Pans to the selected node, or else to the first node that the open proposal changes. Tracks only the selection.
fn reveal_focused_node(map: Map) {
    let editor = map.editor;
    let selected_id = editor.selected_id.get();
    let find_proposed_id = || editor.proposal.get().and_then(|_| editor.preview.get().changes.keys().min().cloned());
    if let Some(rect) = untrack(|| map.get_node_rect(&selected_id.or_else(find_proposed_id)?)) {
        map.update_camera(|camera| camera.reveal_rect(rect));
    }
}

/// Returns whether the camera is moving. During motion, the map is a compositor layer, which is cheap to transform.
/// Afterwards, the browser rasterizes it again at full resolution.
fn use_camera_motion(camera: RwSignal<Camera>) -> Memo<bool> {
    let is_moving = RwSignal::new(false);
    Effect::new(move |previous_timer: Option<Option<TimeoutHandle>>| {
        camera.track();
        if let Some(timer) = previous_timer.flatten() {
            timer.clear();
        }
        is_moving.set(true);
        set_timeout_with_handle(move || _ = is_moving.try_set(false), CAMERA_IDLE_DELAY).ok()
    });
    Memo::new(move |_| is_moving.get())
}
