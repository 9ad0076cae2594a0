//! The Team page, with its tabs for projects and for connecting agent hosts.

use leptos::prelude::*;
use teamplane_model::Operation;
use teamplane_model::guard::Host;
use teamplane_model::project::{AddProject, ListProjects, Project};

use super::members::render_members_tab;
use super::tokens::render_tokens_tab;
use crate::console::Console;
use crate::data::{topics, use_query};
use crate::ui::{self, Button, Field, Form, Icon, Row, Tone};

const TABS: &[(&str, &str)] =
    &[("", "Members"), ("projects", "Projects"), ("tokens", "Tokens"), ("connect", "Connect")];

pub fn render_team_page(console: Console) -> AnyView {
    let body = ui::render_tab_panel(move |tab| {
        let content = match tab {
            "projects" => render_projects_tab(console),
            "tokens" => render_tokens_tab(console),
            "connect" => render_connect_tab(),
            _ => render_members_tab(console),
        };
        ui::render_scroll_area("column", vec![content])
    });
    ui::render_page(vec![ui::render_tabs(TABS)], vec![body])
}

fn render_projects_tab(console: Console) -> AnyView {
    let list = ui::render_query(use_query(topics::TEAM, || ListProjects {}), move |page| {
        let rows = page.projects.iter().map(|project| render_project_row(console, project)).collect();
        ui::render_rows(rows, ui::render_nothing)
    });
    let add_button = Button::new("Add a project")
        .with_icon(Icon::PLUS)
        .with_denial(console.predict_denial(|viewer| viewer.to_authority().check_access(AddProject::SPEC.access)))
        .render_with_handler(move || open_new_project_form(console));
    ui::render_card("Projects", vec![add_button], list)
}

fn render_project_row(console: Console, project: &Project) -> AnyView {
    let path_suffix = project.repo_path.as_ref().map(|path| format!(" · {path}")).unwrap_or_default();
    let trailing = if project.name == console.get_project_name() {
        ui::render_badge(Tone::Accent, "Current")
    } else {
        // Each project has its own event stream and cache, so switching projects needs a full page load.
        let url = format!("/?project={}", project.name);
        Button::new("Open").render_with_handler(move || _ = window().location().assign(&url))
    };
    Row::new(ui::render_tile(Tone::Neutral, Icon::DIRECTORY), ui::render_text(&project.name))
        .with_subtitle(vec![ui::render_text(format!("Lands on {}{path_suffix}", project.base_branch))])
        .with_trailing(vec![trailing])
        .render_row()
}

fn open_new_project_form(console: Console) {
    Form::new("Add a project", "Add")
        .with_field(Field::new("Name").with_required_value().with_placeholder("billing"))
        .with_field(Field::new("Repository").with_monospace_font().with_help("Its directory on the server's machine."))
        .with_field(Field::new("Base branch").with_monospace_font().with_placeholder("main"))
        .open_with_operation(console.dialogs, "Project added", |values| AddProject {
            name: values.get_text("Name").into(),
            repo_path: values.get_optional_text("Repository"),
            base_branch: values.get_optional_text("Base branch"),
            ..AddProject::default()
        });
}

fn render_connect_tab() -> AnyView {
    let description = "Run the command in your checkout. It makes an agent that works for you, \
                       and gives the host Teamplane's tools and its write guard.";
    let hosts = ui::render_rows(Host::ALL.map(render_host_row).into(), ui::render_nothing);
    ui::render_stack(vec![ui::render_muted_text(description), ui::render_card("Hosts", vec![], hosts)])
}

fn render_host_row(host: Host) -> AnyView {
    Row::new(ui::render_nothing(), ui::render_text(host.get_display_name()))
        .with_trailing(vec![ui::render_copyable_text(format!("teamplane connect {host}"))])
        .render_row()
}
