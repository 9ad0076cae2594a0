//! The explanation of why a node is blocked.

use leptos::prelude::*;
use teamplane_model::plan::{Obstacle, Status};

use crate::console::{Board, Console};
use crate::route::Page;
use crate::ui::{self, Icon, Row, Tone};

/// Renders the unfinished dependencies of the node at `index`, as links. A task links to the Tasks page if that is
/// `current_page`, and every other link opens the Plan page.
pub fn render_obstacles(console: Console, board: &Board, index: usize, current_page: Page) -> AnyView {
    let obstacles = board.schedule.list_obstacles(index);
    if board.is_finished(index) || obstacles.is_empty() {
        return ui::render_if(board.get_status(index) == Status::Blocked, || {
            let message = ui::render_text("It was marked as blocked. Its note says why.");
            ui::render_banner(Tone::Danger, Icon::ALERT, message, vec![])
        });
    }
    let rows = obstacles.iter().map(|obstacle| render_obstacle(console, board, obstacle, current_page)).collect();
    let section = ui::render_section("Why is this blocked?", ui::render_rows(rows, ui::render_nothing));
    ui::render_block("why", vec![section])
}

fn render_obstacle(console: Console, board: &Board, obstacle: &Obstacle, current_page: Page) -> AnyView {
    let is_task = board.find_node(&obstacle.id).is_some_and(|node| node.is_task());
    let url = if current_page == Page::Tasks && is_task {
        console.route.build_url(Page::Tasks, &[("task", &obstacle.id)])
    } else {
        console.route.build_url(Page::Plan, &[("node", &obstacle.id)])
    };
    let subtitle =
        obstacle.through.iter().map(|module| ui::render_text(format!("Through {}", board.get_title(module))));
    Row::new(ui::render_status_icon(obstacle.status), ui::render_link(url, &obstacle.title))
        .with_subtitle(subtitle.collect())
        .with_trailing(vec![ui::render_if(obstacle.dead, || ui::render_badge(Tone::Danger, "Can never finish"))])
        .render_row()
}
