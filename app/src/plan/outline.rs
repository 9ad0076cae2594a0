//! The plan as an indented list, for screen readers and narrow viewports.

use leptos::prelude::*;
use teamplane_model::id::NodeId;

use super::map::Map;
use super::node::render_progress;
use super::scene::{OutlineRow, Scene};
use crate::console::SavedPlan;
use crate::text::to_sentence_case;
use crate::ui::{self, Button, Icon, Row, Tone};

const PAGE_SIZE: usize = 200;

pub fn render_outline(map: Map) -> AnyView {
    let row_limit = RwSignal::new(PAGE_SIZE);
    let rows = ui::render_reactive(move || {
        let scene = map.scene.get();
        let plan = map.editor.console.plan.get_snapshot();
        let selected_id = map.editor.selected_id.get();
        let render_row = |row: &OutlineRow| {
            let children = render_outline_node(map, &scene, plan.as_deref(), row.index, selected_id.as_ref());
            ui::render_tree_item(row.depth, children)
        };
        ui::render_rows(scene.outline.iter().take(row_limit.get()).map(render_row).collect(), ui::render_nothing)
    });
    let has_more = Signal::derive(move || map.scene.read().outline.len() > row_limit.get());
    let load_more = ui::render_load_more(has_more, move || *row_limit.write() += PAGE_SIZE);
    ui::render_scroll_area("outline", vec![rows, load_more])
}

fn render_outline_node(
    map: Map,
    scene: &Scene,
    plan: Option<&SavedPlan>,
    index: usize,
    selected_id: Option<&NodeId>,
) -> Vec<AnyView> {
    let board = scene.get_board();
    let node = &board.get_nodes()[index];
    let url = map.editor.console.route.build_updated_url(&[("node", &node.id)]);
    let is_selected = selected_id == Some(&node.id);
    let change = scene.preview.changes.get(&node.id);
    let change_badge =
        ui::render_optional(change.map(|change| ui::render_badge(Tone::Accent, to_sentence_case(change.as_str()))));
    if node.is_task() {
        let holder = plan.and_then(|plan| plan.find_holder(&node.id));
        let trailing = vec![
            change_badge,
            ui::render_if(scene.is_critical(index) == Some(true), || ui::render_badge(Tone::Warning, "Critical")),
            ui::render_optional(holder.map(|holder| ui::render_person(&holder.display))),
            ui::render_muted_text(board.format_order(index)),
        ];
        let row = Row::new(ui::render_status_icon(board.get_status(index)), ui::render_text(&node.title));
        return vec![row.with_trailing(trailing).render_link(url, is_selected)];
    }
    let id = node.id.clone();
    let expand_button = Button::from_icon(Icon::CHEVRON, format!("Show what is in {}", node.title))
        .with_pressed_state(!scene.is_collapsed[index])
        .render_with_handler(move || map.toggle_collapsed(&id));
    let row = Row::new(ui::render_nothing(), ui::render_strong_text(&node.title))
        .with_trailing([change_badge].into_iter().chain(render_progress(board.progress[index])).collect())
        .render_link(url, is_selected);
    vec![expand_button, row]
}
