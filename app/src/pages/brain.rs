//! The Memory page's tabs for the brain pages and for a preview of the context pack that is built from them.

use leptos::prelude::*;
use teamplane_model::identity::ListAgents;
use teamplane_model::memory::{GetBrain, GetContext, Page, Part, PutPage};
use teamplane_model::operation::Access;

use super::note::use_memory_write_denial;
use crate::console::Console;
use crate::data::{topics, use_query};
use crate::ui::{self, Button, Denial, Field, Form, Icon, SelectOption, Tone};

const MAX_TASK_OPTIONS: usize = 300;
const BUDGET_OPTIONS: [(&str, &str); 3] =
    [("", "The project's limit"), ("500", "500 tokens"), ("1500", "1,500 tokens")];

#[derive(Clone, Copy)]
struct PartInfo {
    part: Part,
    title: &'static str,
    description: &'static str,
}

const PARTS: [PartInfo; 5] = [
    PartInfo {
        part: Part::Charter,
        title: "Charter",
        description: "What this team is for, and how it works. Every agent reads it first.",
    },
    PartInfo { part: Part::Rules, title: "Rules", description: "What holds in every project, one rule a line." },
    PartInfo { part: Part::State, title: "Project state", description: "Where the project stands." },
    PartInfo { part: Part::Todo, title: "To do", description: "Small things that are not in the plan." },
    PartInfo {
        part: Part::Anchor,
        title: "For my own agents",
        description: "What each of your agents should know first, in every project.",
    },
];

pub fn render_brain_tab(console: Console) -> AnyView {
    let write_denial = use_memory_write_denial(console);
    let team_owner_denial = console.predict_denial(|viewer| viewer.to_authority().check_access(Access::TeamOwner));
    let cards = ui::render_query(use_query(topics::MEMORY, GetBrain::default), move |brain| {
        let render_card = |info: PartInfo| {
            let denial =
                if matches!(info.part, Part::Charter | Part::Rules) { team_owner_denial } else { write_denial };
            render_page_card(console, info, brain.pages.iter().find(|page| page.part == info.part), denial)
        };
        ui::render_stack(PARTS.map(render_card).into())
    });
    ui::render_scroll_area("column", vec![cards])
}

/// `page` is `None` if the part has not been written yet.
fn render_page_card(console: Console, info: PartInfo, page: Option<&Page>, denial: Denial) -> AnyView {
    let body = match page {
        Some(page) => ui::render_block("form", vec![ui::render_prose(page.text.trim())]),
        None => ui::render_placeholder(info.description),
    };
    let last_edit = page.map(|page| {
        let author = ui::render_muted_text(format!("{} ·", page.author.name));
        ui::render_inline_group(vec![author, ui::render_elapsed_time(page.updated_at)])
    });
    let text = page.map(|page| page.text.clone()).unwrap_or_default();
    let version = page.map_or(0, |page| page.version);
    let edit_button = Button::new(if page.is_some() { "Edit" } else { "Write" })
        .with_denial(denial)
        .render_with_handler(move || open_page_form(console, info, &text, version));
    ui::render_card(info.title, vec![ui::render_optional(last_edit), edit_button], body)
}

fn open_page_form(console: Console, info: PartInfo, text: &str, version: u64) {
    Form::new(info.title, "Save")
        .with_description(info.description)
        .with_field(Field::new("Markdown").with_rows(12).with_monospace_font().with_initial_value(text))
        .open_with_operation(console.dialogs, "Page saved", move |values| PutPage {
            part: info.part,
            name: None,
            text: values.get_text("Markdown"),
            version: Some(version),
        });
}

pub fn render_context_pack_tab(console: Console) -> AnyView {
    let agent_param = console.route.use_param("agent");
    let task_param = console.route.use_param("task");
    let budget_param = console.route.use_param("budget");
    let agents = use_query(topics::TEAM, || ListAgents {});
    let agent_names = Memo::new(move |_| {
        let agents = agents.get_value();
        agents.iter().flat_map(|page| &page.principals).map(|agent| agent.principal.display.clone()).collect::<Vec<_>>()
    });
    let fields = ui::render_reactive(move || render_pack_fields(console, &agent_names.get()));
    let pack = use_query(topics::CONTEXT_PACK, move || GetContext {
        agent: agent_param.get().or_else(|| agent_names.read().first().cloned()),
        task: task_param.get(),
        budget: budget_param.get().and_then(|budget| budget.parse().ok()),
        ..GetContext::default()
    });
    let preview = ui::render_query(pack, |pack| {
        let mut header = vec![
            Icon::FILE.render_svg(),
            ui::render_text(format!("About {} tokens", pack.tokens)),
            ui::render_spacer(),
        ];
        header.extend(pack.omitted.iter().map(|part| ui::render_badge(Tone::Warning, format!("Left out: {part}"))));
        let text = ui::render_code_block(vec![ui::render_span("same", &pack.text)]);
        ui::render_block("file whole", vec![ui::render_inline_group(header), text])
    });
    let description = ui::render_muted_text("What an agent is told when it starts a run.");
    ui::render_scroll_area("column", vec![ui::render_stack(vec![description, fields, preview])])
}

/// Renders the controls that select the agent, the task and the token budget of the previewed pack.
fn render_pack_fields(console: Console, agent_names: &[String]) -> AnyView {
    let mut agent_options: Vec<_> = agent_names.iter().map(|name| SelectOption::new(name, name)).collect();
    if agent_options.is_empty() {
        agent_options.push(SelectOption::new("", "Myself: I have no agent yet"));
    }
    let plan = console.plan.get_snapshot();
    let open_tasks =
        plan.iter().flat_map(|plan| plan.board.get_nodes()).filter(|node| node.is_task() && !node.is_finished());
    let mut task_options = vec![SelectOption::new("", "Its current task")];
    task_options.extend(open_tasks.take(MAX_TASK_OPTIONS).map(|node| SelectOption::new(&node.id, &node.title)));
    let fields = vec![
        Field::new("Agent").with_options(agent_options).bind_param("agent"),
        Field::new("Task").with_options(task_options).bind_param("task"),
        Field::new("Budget").with_options(BUDGET_OPTIONS.map(SelectOption::from_pair)).bind_param("budget"),
    ];
    ui::render_block("pair", fields)
}
