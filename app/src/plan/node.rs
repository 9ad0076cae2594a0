//! One node on the map. It has no event listeners: the canvas handles pointer events for all nodes.

use leptos::prelude::*;
use teamplane_model::id::NodeId;
use teamplane_model::layout::Rect;
use teamplane_model::plan::{DEFAULT_PRIORITY, Status};

use super::draft::ROOT_ID;
use super::map::Map;
use super::paths::truncate_rect;
use crate::console::Progress;
use crate::ui::{self, Icon};

/// Everything that a node displays. It is memoized, so that the node renders again only when one of these changes.
#[derive(Clone, Default, PartialEq)]
struct NodeProps {
    rect: Rect,
    classes: Vec<&'static str>,
    title: String,
    /// The value of `aria-level`. The root has level 1.
    level: usize,
    status: Option<Status>,
    order_label: String,
    priority: Option<u8>,
    progress: Option<Progress>,
    /// `None` unless the node is a module.
    is_collapsed: Option<bool>,
    worker_name: Option<String>,
    is_selected: bool,
}

/// Returns `None` if the node `id` is not visible.
fn compute_node_props(map: Map, id: &NodeId) -> Option<NodeProps> {
    let scene = map.scene.get();
    let board = scene.get_board();
    let is_selected = map.editor.selected_id.read().as_ref() == Some(id);
    let mut classes = vec!["node"];
    classes.extend(scene.preview.changes.get(id).map(|change| change.as_str()));
    classes.extend(map.highlights.read().get_class(id));
    let mut props = NodeProps { rect: map.get_node_rect(id)?, classes, is_selected, level: 1, ..NodeProps::default() };
    if id == ROOT_ID {
        let plan_name = &scene.preview.info.name;
        props.classes.push("root");
        props.title = if plan_name.is_empty() { "Plan".into() } else { plan_name.clone() };
        props.progress = Some(board.compute_total_progress());
        return Some(props);
    }
    let index = board.find_index(id)?;
    let node = &board.get_nodes()[index];
    props.title = node.title.clone();
    props.level = board.list_ancestors(index).count() + 2;
    if node.is_task() {
        let plan = map.editor.console.plan.get_snapshot();
        if let Some(is_critical) = scene.is_critical(index) {
            props.classes.push(if is_critical { "critical" } else { "aside" });
        }
        props.status = Some(board.get_status(index));
        props.order_label = board.format_order(index);
        props.priority = (node.priority != DEFAULT_PRIORITY).then_some(node.priority);
        props.worker_name = plan.and_then(|plan| Some(plan.find_holder(id)?.display.clone()));
    } else {
        props.classes.push("module");
        props.progress = Some(board.progress[index]);
        props.is_collapsed = Some(scene.is_collapsed[index]);
    }
    Some(props)
}

pub fn render_node(map: Map, id: NodeId) -> AnyView {
    let props = Memo::new({
        let id = id.clone();
        move |_| compute_node_props(map, &id).unwrap_or_default()
    });
    ui::render_reactive(move || render_node_element(&id, props.get()))
}

fn render_node_element(id: &NodeId, props: NodeProps) -> AnyView {
    let mut children = vec![ui::render_span("name", &props.title), render_detail_line(&props)];
    let NodeProps { rect, classes, title, level, status, is_collapsed, is_selected, .. } = props;
    if is_collapsed.is_some() {
        children.push(ui::render_block("fold", vec![Icon::CHEVRON.render_svg()]));
    }
    if id != ROOT_ID {
        children.push(ui::render_block("handle", vec![]));
    }
    let [x, y, width, height] = truncate_rect(rect);
    view! {
        <div role="treeitem" id=is_selected.then_some("selected-node") class=classes.join(" ") title=title
            data-node=id.to_string() data-status=status.map(|status| status.to_string())
            aria-selected=ui::to_aria_bool(is_selected)
            aria-expanded=is_collapsed.map(|is_collapsed| ui::to_aria_bool(!is_collapsed))
            style=format!("translate:{x}px {y}px;width:{width}px;height:{height}px")>
            {children}
        </div>
    }
    .attr("aria-level", level.to_string())
    .into_any()
}

fn render_detail_line(props: &NodeProps) -> AnyView {
    let mut parts = Vec::new();
    if let Some(status) = props.status {
        parts.push(ui::render_status_icon(status));
        parts.push(ui::render_span("order", &props.order_label));
    }
    if let Some(priority) = props.priority {
        parts.push(ui::render_span("priority", format!("P{priority}")));
    }
    if let Some(name) = &props.worker_name {
        parts.push(ui::render_block("worker", vec![ui::render_avatar(name), ui::render_text(name)]));
    }
    if let Some(progress) = props.progress {
        parts.extend(render_progress(progress));
    }
    ui::render_block("line", parts)
}

/// Renders a progress bar and its counts.
pub fn render_progress(Progress { done_count, total_count }: Progress) -> [AnyView; 2] {
    [ui::render_progress_bar(done_count, total_count), ui::render_muted_text(format!("{done_count}/{total_count}"))]
}
