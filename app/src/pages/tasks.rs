//! The Tasks page: every task grouped by status, beside the details of the selected one.

use leptos::prelude::*;
use teamplane_model::Scope;
use teamplane_model::id::NodeId;
use teamplane_model::plan::{CreateTask, Status};

use super::task_detail::render_task_details;
use crate::console::{Console, SavedPlan};
use crate::route::Page;
use crate::ui::{self, Button, Field, Form, Icon, Row, Variant};

const PAGE_SIZE: usize = 100;
const STATUS_ORDER: [Status; 6] =
    [Status::Doing, Status::Blocked, Status::Ready, Status::Planned, Status::Done, Status::Canceled];

pub fn render_tasks_page(console: Console) -> AnyView {
    let selected_id = console.route.use_id_param::<NodeId>("task");
    let query = console.route.use_param("q");
    let row_limit = RwSignal::new(PAGE_SIZE);
    let list = console.plan.render_snapshot(move |plan| {
        let selected_index = selected_id.get().and_then(|id| plan.board.find_index(&id));
        render_task_list(console, plan, &query.get().unwrap_or_default(), selected_index, row_limit.get())
    });
    let count_tasks = move || console.plan.get_snapshot().map_or(0, |plan| plan.board.list_task_indexes().count());
    let has_more = Signal::derive(move || count_tasks() > row_limit.get());
    let load_more = ui::render_load_more(has_more, move || *row_limit.write() += PAGE_SIZE);
    let create_button = Button::new("New task")
        .with_variant(Variant::Primary)
        .with_icon(Icon::PLUS)
        .with_denial(console.use_policy_denial("task.create", "task:*"))
        .render_with_handler(move || open_new_task_form(console));
    let empty_state = ui::render_reactive(move || {
        let description = "See who has it, what they changed, and how it landed.";
        ui::render_if(selected_id.read().is_none(), || ui::render_empty_state(Icon::TASK, "Choose a task", description))
    });
    let details = ui::render_with_key(move || selected_id.get(), move |id| render_task_details(console, id));
    let body = ui::render_split_view(
        "task",
        ui::render_block("rows", vec![list, load_more]),
        ui::render_block("article", vec![empty_state, details]),
    );
    ui::render_page(vec![ui::render_search_box("Search tasks"), ui::render_spacer(), create_button], vec![body])
}

/// Renders about `row_limit` of the tasks that match `query`, grouped by status and in execution order.
fn render_task_list(
    console: Console,
    plan: &SavedPlan,
    query: &str,
    selected_index: Option<usize>,
    row_limit: usize,
) -> AnyView {
    let board = &plan.board;
    let mut matches: Vec<_> = board.list_task_indexes().filter(|index| board.is_match(*index, query)).collect();
    matches.sort_by_cached_key(|index| u64::from(board.order[*index].unwrap_or(u32::MAX)));
    let mut rows = Vec::new();
    for status in STATUS_ORDER {
        let group: Vec<_> = matches.iter().copied().filter(|index| board.get_status(*index) == status).collect();
        let remaining_count = row_limit.saturating_sub(rows.len());
        if remaining_count == 0 || group.is_empty() {
            continue;
        }
        rows.push(ui::render_group_label(ui::format_status(status), group.len()));
        for index in group.into_iter().take(remaining_count) {
            rows.push(render_task_row(console, plan, index, selected_index == Some(index)));
        }
    }
    ui::render_rows(rows, || {
        ui::render_empty_state(Icon::TASK, "No tasks", "Create one here, or draw them in the plan.")
    })
}

pub fn render_task_row(console: Console, plan: &SavedPlan, index: usize, is_current: bool) -> AnyView {
    let node = &plan.board.get_nodes()[index];
    let holder = plan.find_holder(&node.id).map(|holder| ui::render_person(&holder.display));
    let query = console.route.get_param_untracked("q").unwrap_or_default();
    Row::new(ui::render_status_icon(plan.board.get_status(index)), ui::render_text(&node.title))
        .with_trailing(vec![ui::render_optional(holder), ui::render_muted_text(plan.board.format_order(index))])
        .render_link(console.route.build_url(Page::Tasks, &[("q", &query), ("task", &node.id)]), is_current)
}

pub fn open_new_task_form(console: Console) {
    let scope_field = Field::new("Scope")
        .with_rows(2)
        .with_monospace_font()
        .with_placeholder("src/auth")
        .with_help("Where it may write: one path or pattern a line.");
    let checks_field = Field::new("Checks")
        .with_rows(1)
        .with_monospace_font()
        .with_placeholder("npm test")
        .with_help("They must pass before it lands.");
    Form::new("New task", "Create")
        .with_description("It goes into the plan's inbox.")
        .with_field(Field::new("Title").with_required_value())
        .with_field(scope_field)
        .with_field(checks_field)
        .with_field(Field::new("Assignee").with_options(console.list_principal_options("Anybody")))
        .open_with_handler(console.dialogs, move |values| async move {
            let input = CreateTask {
                title: values.get_text("Title"),
                assignee: values.get_optional_text("Assignee"),
                verify: values.get_lines("Checks"),
                scope: Scope::parse(&values.get_lines("Scope"))?,
                ..CreateTask::default()
            };
            let task = console.store.call_operation(input).await?;
            console.route.navigate_to_page(Page::Tasks, &[("task", &task.plan_id)]);
            Ok(())
        });
}
