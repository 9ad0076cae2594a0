//! The buttons and forms that start, delegate, release and close a task.

use leptos::prelude::*;
use leptos::task::spawn_local;
use teamplane_model::gate::StartTask;
use teamplane_model::id::TaskId;
use teamplane_model::mandate::{IssueMandate, Mandate, Terms};
use teamplane_model::plan::{CloseTask, Node, NodeView, ReleaseTask, Status};

use super::mandates::build_live_mandate_filter;
use crate::console::Console;
use crate::data::Query;
use crate::route::Page;
use crate::ui::{self, Button, Denial, Field, Form, Icon, SelectOption};

const MANDATE_DURATIONS_SECONDS: [u64; 4] = [3600, 14_400, 86_400, 604_800];

pub fn render_task_actions(console: Console, task: Query<NodeView>, task_id: &TaskId) -> AnyView {
    let resource = format!("task:{task_id}");
    let issue_denial = console.use_policy_denial("mandate.issue", &resource);
    let start_denial = console.use_policy_denial("task.start", &resource);
    let close_denial = console.use_policy_denial("task.close", &resource);
    let plan_edit_denial = console.use_plan_edit_denial();
    ui::render_query(task, move |NodeView { node, holder, .. }| {
        let render_action = |button: Button, denial: Denial, open_form: fn(Console, &Node)| {
            let node = node.clone();
            button.with_denial(denial).render_with_handler(move || open_form(console, &node))
        };
        let is_open = !node.is_finished();
        let start_button = ui::render_if(is_open && node.status != Status::Doing, || {
            render_action(Button::new("Start"), start_denial, open_start_form)
        });
        let issue_button = ui::render_if(is_open, || {
            render_action(Button::new("Issue a mandate").with_icon(Icon::KEY), issue_denial, open_mandate_form)
        });
        let release_button = ui::render_optional(holder.as_ref().map(|holder| {
            let denial = console.exempt_own_principal(holder.principal.clone(), plan_edit_denial);
            render_action(Button::new("Release"), denial, open_release_form)
        }));
        let close_button =
            ui::render_if(is_open, || render_action(Button::new("Close"), close_denial, open_close_form));
        let map_url = console.route.build_url(Page::Plan, &[("node", &node.id)]);
        let map_link = ui::render_link_button(map_url, Some(Icon::MAP), "Show on the map");
        ui::render_inline_group(vec![start_button, issue_button, release_button, close_button, map_link])
    })
}

fn open_mandate_form(console: Console, node: &Node) {
    let task_id = node.task_id.clone().unwrap_or_default();
    let paths_field = Field::new("Paths")
        .with_rows(2)
        .with_monospace_font()
        .with_required_value()
        .with_initial_value(console.plan.get_effective_scope(&node.id).join("\n"))
        .with_help("One path or pattern a line.");
    Form::new("Issue a mandate", "Issue")
        .with_description(format!("It lets one person or agent work on “{}”.", node.title))
        .with_field(Field::new("For").with_options(console.list_principal_options("Choose…")).with_required_value())
        .with_field(paths_field)
        .with_field(Field::new("Valid for").with_options(MANDATE_DURATIONS_SECONDS.map(SelectOption::from_seconds)))
        .open_with_handler(console.dialogs, move |values| {
            let terms = Terms {
                paths: Some(values.get_lines("Paths")),
                ttl_seconds: values.get_text("Valid for").parse().ok(),
                ..Terms::default()
            };
            let input = IssueMandate { subject: values.get_text("For"), task: task_id.to_string(), terms };
            async move {
                let mandate = console.store.call_operation(input).await?;
                let description = "Its holder presents it as TEAMPLANE_MANDATE. It is shown only now.";
                console.dialogs.show_secret("Mandate issued", description, mandate.token);
                Ok(())
            }
        });
}

/// Fetches the task's live mandates, then opens a form that starts the task under one of them or under none.
fn open_start_form(console: Console, node: &Node) {
    let task_id = node.task_id.clone().unwrap_or_default();
    spawn_local(async move {
        let response = console.store.call_operation(build_live_mandate_filter()).await;
        let mandates = response.map(|page| page.mandates).unwrap_or_default();
        let build_option = |Mandate { id, claims, .. }: &Mandate| {
            let subject = untrack(|| console.get_principal_name(&claims.subject));
            SelectOption::new(id, format!("{subject}: {}", claims.scope.paths))
        };
        let mut options: Vec<_> =
            mandates.iter().rev().filter(|mandate| mandate.claims.task == task_id).map(build_option).collect();
        options.push(SelectOption::new("", "None: I work on it myself"));
        Form::new("Start the task", "Start")
            .with_description("It gets a branch and a worktree. The mandate's holder becomes its worker.")
            .with_field(Field::new("Mandate").with_options(options))
            .open_with_operation(console.dialogs, "Task started", move |values| StartTask {
                id: task_id.to_string(),
                mandate_id: values.get_optional_text("Mandate").map(Into::into),
                clone: None,
            });
    });
}

fn open_release_form(console: Console, node: &Node) {
    let id = node.id.clone();
    Form::new("Release the task", "Release")
        .with_description("Its worker's claim, mandate and leases end, and somebody else can take it.")
        .open_with_reason(console.dialogs, "Task released", move |reason| ReleaseTask {
            id: id.to_string(),
            reason,
            worker: None,
        });
}

fn open_close_form(console: Console, node: &Node) {
    let id = node.id.clone();
    Form::new("Close the task", "Close it")
        .with_description("It ends without landing. Its claim, mandates and leases end too.")
        .with_danger_style()
        .open_with_reason(console.dialogs, "Task closed", move |reason| CloseTask { id: id.to_string(), reason });
}
