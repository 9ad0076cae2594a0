//! The layout and the toolbar of the plan page.

use leptos::prelude::*;
use teamplane_model::id::NodeId;
use teamplane_model::plan::{NodeType, Status};

use super::draft::ROOT_ID;
use super::editor::{Direction, Editor};
use super::map::Map;
use super::{banners, canvas, import, inspector, keyboard, outline};
use crate::browser;
use crate::components::diff::render_plan_diff;
use crate::route::Route;
use crate::ui::{self, Button, Field, Icon, SelectOption, Variant};

const FILTER_STATUSES: [Status; 4] = [Status::Ready, Status::Doing, Status::Blocked, Status::Done];

pub fn render_plan_page() -> AnyView {
    let editor = Editor::from_context();
    let console = editor.console;
    let map = Map::new(editor);
    let view_param = console.route.use_param("view");
    Effect::new(move || {
        keyboard::register_page_shortcuts(editor);
        if view_param.read_untracked().is_none() && browser::is_narrow_viewport() {
            console.route.set_params(&[("view", "outline")]);
        }
    });
    let get_view_name = move || match console.plan.get_snapshot() {
        Some(_) => Some(view_param.get().unwrap_or_default()),
        None => Some("loading".into()),
    };
    let plan_view = ui::render_with_key(get_view_name, move |view_name| match view_name.as_str() {
        "loading" => console.plan.render_fallback(),
        "outline" => outline::render_outline(map),
        _ => canvas::render_canvas(map),
    });
    let is_inspectable =
        move |id: &NodeId| editor.proposal.read().is_none() && (id == ROOT_ID || editor.find_node(id).is_some());
    let inspector = ui::render_with_key(
        move || editor.selected_id.get().filter(is_inspectable),
        move |id| inspector::render_inspector(editor, id),
    );
    let review = ui::render_reactive(move || render_proposal_review(editor));
    let empty_state = ui::render_reactive(move || render_empty_state(map));
    let stage = ui::render_block("stage", vec![plan_view, empty_state, banners::render_floating_banners(map)]);
    let mut body = banners::render_top_banners(editor);
    body.push(import::render_drop_zone(editor, vec![stage, inspector, review]));
    ui::render_page(render_toolbar(map), body)
}

/// Renders the complete diff of the open proposal. The map shows only which nodes it changes.
fn render_proposal_review(editor: Editor) -> AnyView {
    let diff = editor.proposal.read().as_ref().map(|proposal| render_plan_diff(editor.console, proposal));
    ui::render_optional(
        diff.map(|diff| ui::render_block("review", vec![ui::render_section("Changes to the plan", diff)])),
    )
}

fn render_toolbar(map: Map) -> Vec<AnyView> {
    let editor = map.editor;
    let route = editor.console.route;
    let render_add_button = move |label: &'static str, node_type| {
        Button::new(label)
            .with_icon(Icon::PLUS)
            .with_denial(editor.denial)
            .render_with_handler(move || editor.add_node(node_type))
    };
    vec![
        ui::render_search_box("Search the plan"),
        render_filter_select(map),
        render_toggle_button(route, Icon::ROUTE, "Critical path", ParamToggle { name: "critical", on: "on", off: "" }),
        render_toggle_button(route, Icon::LIST, "Outline", ParamToggle { name: "view", on: "outline", off: "map" }),
        ui::render_spacer(),
        render_history_button(editor, Direction::Undo),
        render_history_button(editor, Direction::Redo),
        import::render_import_button(editor.console, editor.denial),
        render_add_button("Module", NodeType::Module),
        render_add_button("Task", NodeType::Task),
    ]
}

fn render_filter_select(map: Map) -> AnyView {
    let general_options = [("all", "Everything"), ("open", "Unfinished")].map(SelectOption::from_pair);
    let status_options = FILTER_STATUSES.map(|status| SelectOption::new(status, ui::format_status(status)));
    let value = Signal::derive(move || map.scene.read().filter_name.clone());
    Field::new("Show")
        .with_hidden_label()
        .with_options(general_options.into_iter().chain(status_options))
        .render_with_handler(value, move |filter| map.editor.console.route.set_params(&[("show", &filter)]))
}

/// A query parameter, with its values in the two states of a toggle button.
#[derive(Clone, Copy)]
struct ParamToggle {
    name: &'static str,
    on: &'static str,
    off: &'static str,
}

fn render_toggle_button(route: Route, icon: Icon, label: &'static str, toggle: ParamToggle) -> AnyView {
    let value = route.use_param(toggle.name);
    ui::render_reactive(move || {
        let is_on = value.read().as_deref() == Some(toggle.on);
        let next_value = if is_on { toggle.off } else { toggle.on };
        Button::from_icon(icon, label)
            .with_pressed_state(is_on)
            .render_with_handler(move || route.set_params(&[(toggle.name, next_value)]))
    })
}

fn render_history_button(editor: Editor, direction: Direction) -> AnyView {
    let (button, reason) = match direction {
        Direction::Undo => (Button::from_icon(Icon::UNDO, "Undo"), "Nothing to undo."),
        Direction::Redo => (Button::from_icon(Icon::REDO, "Redo"), "Nothing to redo."),
    };
    let denial = Signal::derive(move || if editor.has_history(direction) { None } else { Some(reason.to_owned()) });
    button.with_denial(denial).render_with_handler(move || editor.step_history(direction))
}

/// Renders an empty state if the plan has loaded and no node is visible.
fn render_empty_state(map: Map) -> AnyView {
    let editor = map.editor;
    let scene = map.scene.get();
    if !scene.outline.is_empty() || editor.console.plan.get_snapshot().is_none() {
        return ui::render_nothing();
    }
    if !scene.get_board().get_nodes().is_empty() {
        return ui::render_empty_state(Icon::SEARCH, "Nothing matches", "Try other words, or show everything.");
    }
    let add_button = Button::new("Add a task")
        .with_variant(Variant::Primary)
        .with_denial(editor.denial)
        .render_with_handler(move || editor.add_node(NodeType::Task));
    let description = "Add a first task, or drop a Beads, Task Master, spec-kit or plan.board.json file here.";
    ui::render_empty_state_with_action(Icon::MAP, "The plan is empty", description, Some(add_button))
}
