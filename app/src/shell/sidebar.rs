//! The sidebar: the team, the page links and the viewer's controls.

use leptos::prelude::*;

use super::navigation::get_page_icon;
use super::palette::open_palette;
use crate::browser;
use crate::console::Console;
use crate::plan::Editor;
use crate::route::Page;
use crate::text::to_sentence_case;
use crate::ui::{self, Button, Icon, Row, Tone};

pub fn render_sidebar(console: Console, editor: Editor) -> AnyView {
    let team_link = ui::render_reactive(move || render_team_link(console));
    let search_button = Button::new("Search…")
        .with_icon(Icon::SEARCH)
        .with_shortcut("Ctrl K")
        .render_with_handler(move || open_palette(console));
    let page_links: Vec<_> =
        Page::ALL.map(|page| ui::render_reactive(move || render_page_link(console, editor, page))).into();
    let viewer = ui::render_reactive(move || render_viewer(console));
    view! {
        <aside class="sidebar" aria-label="Sidebar">
            {team_link}
            {ui::render_block("launcher", vec![search_button])}
            <nav aria-label="Views">{page_links}</nav>
            <form class="viewer" method="post" action="/sign-out">
                {viewer}
                {Button::from_icon(Icon::MOON, "Switch theme").render_with_handler(browser::toggle_theme)}
                <button class="button square" title="Sign out" aria-label="Sign out">{Icon::EXIT.render_svg()}</button>
            </form>
        </aside>
    }
    .into_any()
}

/// Renders the team's name, and the project's name if it differs, as a link to the project list.
fn render_team_link(console: Console) -> AnyView {
    let team = console.viewer.get_value().map(|viewer| viewer.team.clone()).unwrap_or_default();
    let project = console.get_project_name();
    let project_label = ui::render_if(project != team, || ui::render_muted_text(project));
    let children = vec![ui::render_span("logo", ""), ui::render_strong_text(team), project_label];
    ui::render_anchor("team", console.route.build_url(Page::Team, &[("tab", "projects")]), false, children)
}

fn render_page_link(console: Console, editor: Editor, page: Page) -> AnyView {
    let indicator = match page {
        Page::Approvals => {
            let item_count = console.inbox.list_items().len();
            ui::render_if(item_count > 0, || ui::render_span("count", item_count.to_string()))
        }
        Page::Plan => ui::render_if(editor.has_draft(), || ui::render_badge(Tone::Accent, "Draft")),
        _ => ui::render_nothing(),
    };
    let is_current = console.route.get_page() == Some(page);
    let children = vec![get_page_icon(page).render_svg(), ui::render_text(page.get_title()), indicator];
    ui::render_anchor("place", console.route.build_url(page, &[]), is_current, children)
}

fn render_viewer(console: Console) -> AnyView {
    let Some(viewer) = console.viewer.get_value() else { return ui::render_nothing() };
    let name = &viewer.principal.display;
    Row::new(ui::render_avatar(name), ui::render_text(name))
        .with_subtitle(vec![ui::render_text(to_sentence_case(console.format_viewer_roles()))])
        .render_row()
}
