//! The inspector, a panel that edits the selected node in the draft.

use std::sync::Arc;

use leptos::prelude::*;
use serde_json::{Value, json};
use teamplane_model::id::NodeId;
use teamplane_model::plan::{Node, NodeType, ShowNode};

use super::draft::{ROOT_ID, build_root_node};
use super::editor::{Editor, focus_canvas};
use super::field::{FieldName, FieldValues};
use crate::browser;
use crate::components::obstacles::render_obstacles;
use crate::console::Board;
use crate::data::{topics, use_query};
use crate::route::Page;
use crate::text::{format_json, split_lines};
use crate::ui::{self, Button, Field, Icon, Row, SelectOption, Tone, Variant};

const MAX_SUGGESTIONS: usize = 6;
const PRIORITY_OPTIONS: [(&str, &str); 5] =
    [("1", "1 · Urgent"), ("2", "2 · High"), ("3", "3 · Usual"), ("4", "4 · Low"), ("5", "5 · Some day")];

/// Converts the text of a control to the value of its field.
type InputParser = fn(&str) -> Value;

fn parse_single_line(input: &str) -> Value {
    json!(input.trim().replace('\n', " "))
}

fn parse_text(input: &str) -> Value {
    json!(input)
}

fn parse_optional_text(input: &str) -> Value {
    if input.trim().is_empty() { Value::Null } else { json!(input) }
}

fn parse_list(input: &str) -> Value {
    json!(split_lines(input))
}

fn parse_number(input: &str) -> Value {
    json!(input.parse::<u8>().ok())
}

#[derive(Clone, Copy)]
struct Inspector {
    editor: Editor,
    /// The node as it is in the preview.
    node: Memo<Option<Arc<Node>>>,
    /// The saved fields, including the long text that plan deltas omit. It is `None` until they have loaded.
    saved_values: Memo<Option<FieldValues>>,
}

pub fn render_inspector(editor: Editor, id: NodeId) -> AnyView {
    let is_root = id == ROOT_ID;
    let inspector = Inspector::new(editor, id);
    let close_button = Button::from_icon(Icon::CLOSE, "Close").render_with_handler(move || {
        editor.set_selection(None);
        focus_canvas();
    });
    let header = ui::render_block("head", vec![inspector.render_caption(), ui::render_spacer(), close_button]);
    // The fields are created once the saved values have loaded, and again when the read-only state changes.
    let form_key = Memo::new(move |_| inspector.saved_values.read().as_ref().map(|_| editor.is_read_only()));
    let skeleton = ui::render_reactive(move || ui::render_if(form_key.read().is_none(), ui::render_skeleton));
    let fields = ui::render_with_key(
        move || form_key.get(),
        move |_| if is_root { inspector.render_plan_fields() } else { inspector.render_node_fields() },
    );
    let handle_key = move |event: web_sys::KeyboardEvent| {
        let confirms_title = event.key() == "Enter"
            && !event.is_composing()
            && browser::find_closest_element(&event, ".naming").is_some();
        if confirms_title || event.key() == "Escape" {
            event.prevent_default();
            focus_canvas();
        }
    };
    let children = vec![header, ui::render_scroll_area("form", vec![skeleton, fields])];
    view! { <section class="inspector" aria-label="Edit card" on:keydown=handle_key>{children}</section> }.into_any()
}

impl Inspector {
    fn new(editor: Editor, id: NodeId) -> Self {
        let is_root = id == ROOT_ID;
        let id = StoredValue::new(id);
        let node = Memo::new(move |_| {
            if is_root {
                Some(Arc::new(build_root_node(&editor.preview.read().info.name)))
            } else {
                editor.find_node(&id.read_value())
            }
        });
        let details = use_query(topics::PLAN, move || ShowNode { id: id.get_value().into() });
        let saved_values = Memo::new(move |_| {
            let plan = editor.console.plan.get_snapshot()?;
            if is_root {
                Some(FieldValues::from_record(&plan.info))
            } else if plan.board.find_node(&id.get_value()).is_some() {
                details.get_value().map(|details| FieldValues::from_record(&details.node))
            } else {
                node.get().map(|node| FieldValues::from_record(&*node))
            }
        });
        Self { editor, node, saved_values }
    }

    /// Calls `render` reactively with the preview's board and the node's index in it.
    fn render_from_preview(self, render: impl Fn(&Board, usize) -> AnyView + Send + 'static) -> AnyView {
        ui::render_reactive(move || {
            let board = self.editor.preview.get().board.clone();
            let index = self.node.get().and_then(|node| board.find_index(&node.id));
            ui::render_optional(index.map(|index| render(&board, index)))
        })
    }

    fn render_caption(self) -> AnyView {
        self.render_from_preview(|board, index| {
            if !board.get_nodes()[index].is_task() {
                return ui::render_inline_group(vec![Icon::DIRECTORY.render_svg(), ui::render_strong_text("Module")]);
            }
            let status = board.get_status(index);
            ui::render_inline_group(vec![
                ui::render_status_icon(status),
                ui::render_strong_text(ui::format_status(status)),
                ui::render_muted_text(board.format_order(index)),
            ])
        })
    }

    /// Renders `field` bound to the node's field `name`: its value in the draft, or else its saved value.
    fn bind_field(self, field: Field, name: FieldName, parse: InputParser) -> AnyView {
        let Self { editor, node, saved_values } = self;
        let value = Memo::new(move |_| {
            let edited = node.get().and_then(|node| editor.draft.read().get_edited_value(&node.id, name).cloned());
            edited.or_else(|| saved_values.read().as_ref()?.get_value(name).cloned()).unwrap_or_default()
        });
        // The raw input, including blank lines, is displayed for as long as it parses to the current value.
        let raw_input = RwSignal::new(None::<String>);
        let displayed_text = Signal::derive(move || match raw_input.get() {
            Some(input) if parse(&input) == value.get() => input,
            _ => format_json(&value.read()),
        });
        field.with_read_only(editor.is_read_only()).render_with_handler(displayed_text, move |input| {
            if let Some(node) = node.get() {
                editor.commit_input(&node, name, value.get(), parse(&input));
            }
            raw_input.set(Some(input));
        })
    }

    fn render_title_field(self, label: &'static str, name: FieldName) -> AnyView {
        ui::render_block("naming", vec![self.bind_field(Field::new(label).with_rows(1), name, parse_single_line)])
    }

    fn render_plan_fields(self) -> AnyView {
        ui::render_stack(vec![
            self.render_title_field("Name", FieldName::Name),
            self.bind_field(Field::new("Goal").with_rows(4), FieldName::Goal, parse_text),
        ])
    }

    fn render_node_fields(self) -> AnyView {
        let editor = self.editor;
        let is_task = self.node.get().is_some_and(|node| node.is_task());
        let denial_banner = editor
            .denial
            .get()
            .map(|reason| ui::render_banner(Tone::Neutral, Icon::LOCK, ui::render_text(reason), vec![]));
        let priority_field = ui::render_if(is_task, || {
            let field = Field::new("Priority").with_options(PRIORITY_OPTIONS.map(SelectOption::from_pair));
            self.bind_field(field, FieldName::Priority, parse_number)
        });
        let mut children = vec![
            ui::render_optional(denial_banner),
            self.render_title_field("Title", FieldName::Title),
            self.render_from_preview(move |board, index| render_obstacles(editor.console, board, index, Page::Plan)),
            ui::render_block("pair", vec![self.render_parent_field(is_task), priority_field]),
            self.bind_field(Field::new("Note").with_rows(2), FieldName::Note, parse_optional_text),
        ];
        if is_task {
            children.extend(self.render_task_fields());
        }
        children.push(self.render_dependencies());
        children.push(ui::render_reactive(move || self.render_actions()));
        ui::render_stack(children)
    }

    fn render_task_fields(self) -> [AnyView; 3] {
        let acceptance = Field::new("Acceptance").with_rows(2).with_placeholder("One criterion a line");
        let scope =
            Field::new("Scope").with_rows(2).with_monospace_font().with_placeholder("One path or pattern a line");
        let checks = Field::new("Checks").with_rows(1).with_monospace_font().with_placeholder("One command a line");
        [
            self.bind_field(acceptance, FieldName::Acceptance, parse_list),
            self.bind_field(scope, FieldName::Scope, parse_list),
            self.bind_field(checks, FieldName::Verify, parse_list),
        ]
    }

    fn render_parent_field(self, is_task: bool) -> AnyView {
        let Self { editor, node, .. } = self;
        let options = Memo::new(move |_| {
            let preview = editor.preview.get();
            let modules = preview.board.get_nodes().iter().filter(|node| !node.is_task());
            let mut options: Vec<_> = modules.map(|module| SelectOption::new(&module.id, &module.title)).collect();
            if !is_task {
                options.insert(0, SelectOption::new(ROOT_ID, "None"));
            }
            options
        });
        let selected_parent = Signal::derive(move || {
            // Tracking `last_error` resets the control after a rejected change.
            editor.last_error.track();
            node.get().and_then(|node| node.parent.clone()).map_or(ROOT_ID.into(), String::from)
        });
        ui::render_reactive(move || {
            let field = Field::new("Module").with_options(options.get()).with_read_only(editor.is_read_only());
            field.render_with_handler(selected_parent, move |parent_id| {
                if let Some(node) = node.get() {
                    editor.set_parent(&node.id, &parent_id.into());
                }
            })
        })
    }

    /// Renders the node's dependencies, and a search field that adds one.
    fn render_dependencies(self) -> AnyView {
        let Self { editor, node, .. } = self;
        let query = RwSignal::new(String::new());
        let build_toggle_handler = move |dependency_id: &NodeId| {
            let dependency_id = dependency_id.clone();
            move || {
                if let Some(node) = node.get() {
                    editor.toggle_dependency(&node.id, &dependency_id);
                }
                query.set(String::new());
            }
        };
        let dependencies = self.render_from_preview(move |board, index| {
            let render_dependency = |dependency_index: usize| {
                let Node { id, title, .. } = &*board.get_nodes()[dependency_index];
                let remove_button = Button::from_icon(Icon::CLOSE, format!("Stop waiting for {title}"))
                    .with_denial(editor.denial)
                    .render_with_handler(build_toggle_handler(id));
                let link = ui::render_link(editor.console.route.build_updated_url(&[("node", id)]), title);
                Row::new(ui::render_status_icon(board.get_status(dependency_index)), link)
                    .with_trailing(vec![remove_button])
                    .render_row()
            };
            let indexes = board.get_nodes()[index].deps.iter().filter_map(|id| board.find_index(id));
            ui::render_rows(indexes.map(render_dependency).collect(), ui::render_nothing)
        });
        let suggestions = self.render_from_preview(move |board, index| {
            let render_suggestion = |candidate: &Node| {
                Button::new(&candidate.title)
                    .with_variant(Variant::Quiet)
                    .with_icon(Icon::PLUS)
                    .render_with_handler(build_toggle_handler(&candidate.id))
            };
            let query = query.get();
            let candidates = search_dependency_candidates(board, index, &query);
            ui::render_block("suggestions", candidates.into_iter().map(render_suggestion).collect())
        });
        let search_field = ui::render_if(!editor.is_read_only(), || {
            Field::new("Add a dependency").with_hidden_label().with_placeholder("Add a dependency…").bind_signal(query)
        });
        ui::render_section(
            "Depends on",
            ui::render_block("dependencies", vec![dependencies, search_field, suggestions]),
        )
    }

    fn render_actions(self) -> AnyView {
        let editor = self.editor;
        let Some(node) = self.node.get() else { return ui::render_nothing() };
        let main_action = if node.is_task() {
            // A task has no task id until it is saved.
            ui::render_if(node.task_id.is_some(), || {
                let url = editor.console.route.build_url(Page::Tasks, &[("task", &node.id)]);
                ui::render_link_button(url, None, "Open task")
            })
        } else {
            Button::new("Add task")
                .with_icon(Icon::PLUS)
                .with_denial(editor.denial)
                .render_with_handler(move || editor.add_node(NodeType::Task))
        };
        let reset_button = ui::render_if(node.pos.is_some(), || {
            let node = node.clone();
            Button::new("Reset position")
                .with_denial(editor.denial)
                .render_with_handler(move || editor.reset_position(&node))
        });
        let delete_button = Button::new("Delete")
            .with_variant(Variant::Danger)
            .with_icon(Icon::TRASH)
            .with_denial(editor.denial)
            .render_with_handler(move || editor.remove_node(&node.id));
        ui::render_inline_group(vec![main_action, reset_button, ui::render_spacer(), delete_button])
    }
}

/// Returns the nodes that match `query`, excluding the node at `index` and its dependencies.
fn search_dependency_candidates<'a>(board: &'a Board, index: usize, query: &'a str) -> Vec<&'a Node> {
    if query.trim().is_empty() {
        return vec![];
    }
    let node = &board.get_nodes()[index];
    board
        .search_nodes(query)
        .filter(|candidate| candidate.id != node.id && !node.deps.contains(&candidate.id))
        .take(MAX_SUGGESTIONS)
        .map(Arc::as_ref)
        .collect()
}
