//! The reactive state of the map: its layout, its camera and the pointer gesture in progress.

use std::sync::Arc;

use leptos::prelude::*;
use teamplane_model::id::NodeId;
use teamplane_model::layout::{Layout, Rect};
use teamplane_model::plan::Position;

use super::camera::Camera;
use super::draft::ROOT_ID;
use super::editor::Editor;
use super::preview::ValidationError;
use super::scene::{Scene, use_scene};

const ZOOM_STEP: f64 = 1.25;

/// The element on which a gesture started.
#[derive(Clone, PartialEq)]
pub enum GestureSource {
    Background,
    Node(NodeId),
    /// The handle from which a dependency arrow is dragged.
    LinkHandle(NodeId),
    CollapseToggle(NodeId),
}

#[derive(Clone, PartialEq)]
pub struct Gesture {
    pub source: GestureSource,
    /// The pointer's position at the start of the gesture, in map coordinates.
    pub start: Position,
    /// The pointer's current position, in map coordinates.
    pub current: Position,
    /// False while the gesture is still a click.
    pub is_drag: bool,
    pub drop_target: Option<NodeId>,
    /// The error that a drop on `drop_target` would cause.
    pub error: Option<ValidationError>,
}

impl Gesture {
    pub fn get_delta(&self) -> Position {
        Position { x: self.current.x - self.start.x, y: self.current.y - self.start.y }
    }
}

#[derive(Clone, PartialEq)]
struct DraggedNode {
    id: NodeId,
    delta: Position,
}

/// The nodes that are highlighted because of a gesture or a rejected change.
#[derive(Clone, PartialEq)]
pub struct Highlights {
    dragged_id: Option<NodeId>,
    drop_target: Option<NodeId>,
    pub error: Option<ValidationError>,
}

impl Highlights {
    /// Returns the CSS class of the node `id`, if it is highlighted.
    pub fn get_class(&self, id: &NodeId) -> Option<&'static str> {
        if self.error.as_ref().is_some_and(|error| error.node_ids.contains(id)) {
            Some("refused")
        } else if self.dragged_id.as_ref() == Some(id) {
            Some("carried")
        } else if self.drop_target.as_ref() == Some(id) {
            Some("target")
        } else {
            None
        }
    }
}

#[derive(Clone, Copy)]
pub struct Map {
    pub editor: Editor,
    pub scene: Memo<Arc<Scene>>,
    pub layout: Memo<Arc<Layout>>,
    pub camera: RwSignal<Camera>,
    pub gesture: RwSignal<Option<Gesture>>,
    pub highlights: Memo<Highlights>,
    pub canvas: NodeRef<leptos::html::Div>,
}

impl Map {
    pub fn new(editor: Editor) -> Self {
        let scene = use_scene(editor);
        let gesture = RwSignal::new(None::<Gesture>);
        let dragged_node = Memo::new(move |_| match gesture.read().as_ref()? {
            drag @ Gesture { source: GestureSource::Node(id), is_drag: true, .. } => {
                Some(DraggedNode { id: id.clone(), delta: drag.get_delta() })
            }
            _ => None,
        });
        let layout = Memo::new(move |_| Arc::new(compute_layout(&scene.get(), dragged_node.get())));
        let highlights = Memo::new(move |_| {
            let gesture = gesture.get();
            Highlights {
                dragged_id: dragged_node.get().map(|node| node.id),
                drop_target: gesture.as_ref().and_then(|gesture| gesture.drop_target.clone()),
                error: gesture.and_then(|gesture| gesture.error).or(editor.last_error.get()),
            }
        });
        Self { editor, scene, layout, camera: RwSignal::default(), gesture, highlights, canvas: NodeRef::new() }
    }

    /// Returns the rectangle of the node `id` in map coordinates, or `None` if it is not visible.
    pub fn get_node_rect(self, id: &NodeId) -> Option<Rect> {
        let layout = self.layout.get();
        if id == ROOT_ID {
            return Some(layout.root);
        }
        let index = self.scene.read().get_board().find_index(id)?;
        *layout.boxes.get(index)?
    }

    pub fn update_camera(self, update: impl FnOnce(Camera) -> Camera) {
        self.camera.set(update(self.camera.get_untracked()));
    }

    pub fn zoom_in(self) {
        self.update_camera(|camera| camera.zoom_at_centre(ZOOM_STEP));
    }

    pub fn zoom_out(self) {
        self.update_camera(|camera| camera.zoom_at_centre(1.0 / ZOOM_STEP));
    }

    pub fn fit_to_screen(self) {
        self.update_camera(|camera| camera.fit_bounds(self.layout.read().bounds));
    }

    /// Collapses or expands the module `id`. If the selected node is inside it, the module becomes the selection.
    pub fn toggle_collapsed(self, id: &NodeId) {
        let scene = self.scene.get();
        let board = scene.get_board();
        let Some(index) = board.find_index(id) else { return };
        let selected_index = self.editor.selected_id.get().and_then(|selected_id| board.find_index(&selected_id));
        if selected_index.is_some_and(|selected_index| board.is_in_subtree(selected_index, index)) {
            self.editor.set_selection(Some(id));
        }
        let old_rect = self.get_node_rect(id);
        self.editor.set_collapsed(id, !scene.is_collapsed[index]);
        // The camera compensates for the new layout, so that the module stays under the pointer.
        if let (Some(old_rect), Some(new_rect)) = (old_rect, self.get_node_rect(id)) {
            self.update_camera(|camera| camera.pan_by(0.0, (old_rect.y - new_rect.y) * camera.zoom));
        }
    }
}

/// Lays out `scene`, with `dragged_node` displaced by its delta.
fn compute_layout(scene: &Scene, dragged_node: Option<DraggedNode>) -> Layout {
    if let Some(DraggedNode { id, delta }) = dragged_node
        && let Some(index) = scene.get_board().find_index(&id)
    {
        let mut items = scene.items.clone();
        let offset = items[index].offset.unwrap_or(Position { x: 0.0, y: 0.0 });
        items[index].offset = Some(Position { x: offset.x + delta.x, y: offset.y + delta.y });
        return Layout::from_items(&items);
    }
    Layout::from_items(&scene.items)
}
