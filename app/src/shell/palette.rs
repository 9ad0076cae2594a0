//! The command palette, and the dialog that lists the keyboard shortcuts.

use leptos::prelude::*;

use super::navigation::get_page_icon;
use crate::console::Console;
use crate::route::Page;
use crate::text::{matches_query, to_sentence_case};
use crate::ui::{self, Button, Icon};
use crate::{browser, pages};

const MAX_VISIBLE_COMMANDS: usize = 14;

/// Each shortcut with its description.
const SHORTCUTS: [(&str, &str); 14] = [
    ("Ctrl K", "Search, jump or run a command"),
    ("G, then a letter", "Go to a view; the palette shows the letters"),
    ("/", "Search this view"),
    ("J and K", "Next and previous approval"),
    ("A and R", "Approve and reject"),
    ("Arrows", "Walk the plan"),
    ("Alt and arrows", "Move the selected node"),
    ("Space", "Fold or unfold a module"),
    ("Enter or F2", "Edit the selected node"),
    ("N and M", "Add a task or a module"),
    ("Delete", "Delete the selected node"),
    ("Ctrl Z, Ctrl Shift Z", "Undo and redo in the draft"),
    ("Ctrl S", "Save the draft"),
    ("+, - and F", "Zoom in, zoom out and fit"),
];

#[derive(Clone)]
enum Action {
    Navigate { url: String },
    Call(fn(Console)),
}

#[derive(Clone)]
struct Command {
    icon: Icon,
    label: String,
    hint: String,
    action: Action,
}

impl Command {
    fn from_function(icon: Icon, label: &str, function: fn(Console)) -> Self {
        Self { icon, label: label.into(), hint: String::new(), action: Action::Call(function) }
    }
}

/// Returns the pages and functions that match `query`, then the matching plan nodes unless `query` is empty.
fn search_commands(console: Console, query: &str) -> Vec<Command> {
    let page_commands = Page::ALL.map(|page| Command {
        icon: get_page_icon(page),
        label: page.get_title().into(),
        hint: format!("G {}", page.get_shortcut_key().to_ascii_uppercase()),
        action: Action::Navigate { url: console.route.build_url(page, &[]) },
    });
    let function_commands = [
        Command::from_function(Icon::PLUS, "New task", pages::open_new_task_form),
        Command::from_function(Icon::PLUS, "New note", pages::open_new_note_form),
        Command::from_function(Icon::MOON, "Switch theme", |_| browser::toggle_theme()),
        Command::from_function(Icon::BELL, "Turn on desktop notifications", pages::request_notification_permission),
        Command::from_function(Icon::LIST, "Keyboard shortcuts", show_shortcuts),
    ];
    let plan = if query.is_empty() { None } else { console.plan.get_snapshot() };
    let node_commands = plan.iter().flat_map(|plan| plan.board.search_nodes(query)).map(|node| Command {
        icon: if node.is_task() { Icon::TASK } else { Icon::DIRECTORY },
        label: node.title.clone(),
        hint: to_sentence_case(node.node_type),
        action: Action::Navigate { url: console.route.build_url(Page::Plan, &[("node", &node.id)]) },
    });
    page_commands
        .into_iter()
        .chain(function_commands)
        .filter(|command| matches_query(query, &command.label))
        .chain(node_commands)
        .take(MAX_VISIBLE_COMMANDS)
        .collect()
}

pub fn open_palette(console: Console) {
    console.dialogs.open_dialog("Command palette", move || render_palette(console));
}

fn render_palette(console: Console) -> AnyView {
    let query = RwSignal::new(String::new());
    let active_index = RwSignal::new(0);
    let commands = Signal::derive(move || search_commands(console, &query.read()));
    let run_command = move |index: usize| {
        let Some(command) = commands.get().into_iter().nth(index) else { return };
        console.dialogs.close_dialog();
        match command.action {
            Action::Navigate { url } => console.route.navigate_to_url(&url),
            Action::Call(function) => function(console),
        }
    };
    let handle_input = move |event: web_sys::Event| {
        query.set(event_target_value(&event));
        active_index.set(0);
    };
    let handle_key = move |event: web_sys::KeyboardEvent| {
        let count = commands.read().len().max(1);
        match event.key().as_str() {
            "ArrowDown" => active_index.update(|index| *index = (*index + 1) % count),
            "ArrowUp" => active_index.update(|index| *index = (*index + count - 1) % count),
            "Enter" if !event.is_composing() => run_command(active_index.get()),
            _ => return,
        }
        event.prevent_default();
    };
    let render_option = move |(index, Command { icon, label, hint, .. }): (usize, Command)| {
        view! {
            <div id=format!("command-{index}") role="option" aria-selected=ui::to_aria_bool(active_index.get() == index)
                on:click=move |_| run_command(index)>
                {vec![icon.render_svg(), ui::render_text(label), ui::render_muted_text(hint)]}
            </div>
        }
        .into_any()
    };
    let options = ui::render_reactive(move || {
        let rows = commands.get().into_iter().enumerate().map(render_option).collect();
        ui::render_rows(rows, || ui::render_placeholder("Nothing matches."))
    });
    view! {
        <div class="palette">
            <input role="combobox" aria-label="Command" aria-expanded="true" aria-controls="commands"
                aria-activedescendant=move || format!("command-{}", active_index.get())
                placeholder="Search the plan, jump to a view or run a command" autocomplete="off"
                on:input=handle_input on:keydown=handle_key />
            <div id="commands" role="listbox" aria-label="Commands">{options}</div>
        </div>
    }
    .into_any()
}

pub fn show_shortcuts(console: Console) {
    console.dialogs.open_dialog("Keyboard shortcuts", move || {
        let shortcuts = SHORTCUTS.map(|(keys, description)| (keys, ui::render_text(description)));
        let close_button = Button::new("Close").render_with_handler(move || console.dialogs.close_dialog());
        let children = vec![
            ui::render_heading("Keyboard shortcuts"),
            ui::render_properties(shortcuts),
            ui::render_block("actions", vec![close_button]),
        ];
        ui::render_block("form", children)
    });
}
