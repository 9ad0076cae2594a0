//! Diffs of the plan and of code.

use leptos::prelude::*;
use teamplane_model::approval::Approval;
use teamplane_model::gate::Diff;
use teamplane_model::id::NodeId;

use crate::console::{Console, approval_fields};
use crate::ui::{self, Icon, Tone};

/// This header is hidden. Any other mode, such as that of an executable or a symlink, stays visible to the reviewer.
const NEW_REGULAR_FILE_HEADER: &str = "new file mode 100644";
/// The length of the indentation and the sign before a field name in a plan diff.
const FIELD_PREFIX_LENGTH: usize = 4;

/// Renders the complete diff of `proposal`, with the title beside each node id that a field refers to.
pub fn render_plan_diff(console: Console, proposal: &Approval) -> AnyView {
    let diff = approval_fields::get_plan_diff(proposal);
    ui::render_reactive(move || {
        // Added nodes are not in the saved plan yet, so their titles come from the diff's headings.
        let added_nodes: Vec<_> = diff.lines().filter_map(parse_added_node).collect();
        let format_node = |id: &NodeId| match console.plan.find_node(id) {
            Some(node) => Some(format!("{} ({})", node.title, node.id)),
            None => added_nodes.iter().find(|(added_id, _)| added_id == id).map(|(_, title)| format!("{title} ({id})")),
        };
        let render_line = |line: &str| {
            let annotated_line =
                parse_node_reference(line).and_then(|(field, id)| Some(format!("{field}: {}", format_node(&id)?)));
            ui::render_span(get_plan_line_class(line), annotated_line.unwrap_or_else(|| line.into()))
        };
        ui::render_code_block(diff.lines().map(render_line).collect())
    })
}

/// Parses the heading `+ <type> <id>: <title>` into the id and the title.
fn parse_added_node(line: &str) -> Option<(NodeId, &str)> {
    let (_node_type, rest) = line.strip_prefix("+ ")?.split_once(' ')?;
    let (id, title) = rest.split_once(": ")?;
    Some((id.into(), title))
}

/// Splits a line whose value is a node id into the text before the colon and that id.
fn parse_node_reference(line: &str) -> Option<(&str, NodeId)> {
    let (field, id) = line.split_once(": ")?;
    matches!(field.get(FIELD_PREFIX_LENGTH..), Some("module" | "depends on")).then(|| (field, id.into()))
}

fn get_plan_line_class(line: &str) -> &'static str {
    let is_heading = !line.starts_with(' ');
    match line.trim_start().chars().next() {
        Some('+') if is_heading => "plus strong",
        Some('-') if is_heading => "minus strong",
        Some('+') => "plus",
        Some('-') => "minus",
        _ => "hunk strong",
    }
}

/// Renders a unified diff, with one block per file.
pub fn render_code_diff(diff: &Diff) -> AnyView {
    let truncation_banner = ui::render_if(diff.truncated, || {
        let message = ui::render_text("The diff is too long to show in full. Read the rest in git before you approve.");
        ui::render_banner(Tone::Warning, Icon::ALERT, message, vec![])
    });
    let patch = format!("\n{}", diff.patch);
    let files = patch.split("\ndiff --git ").skip(1).map(render_file_diff);
    ui::render_stack([truncation_banner].into_iter().chain(files).collect())
}

/// Renders the part of a unified diff that follows one `diff --git `.
fn render_file_diff(file_diff: &str) -> AnyView {
    let (paths, body) = file_diff.split_once('\n').unwrap_or((file_diff, ""));
    let mut lines = Vec::new();
    let mut is_in_hunk = false;
    let mut added_count = 0_usize;
    let mut removed_count = 0_usize;
    for line in body.lines().filter(|line| !line.starts_with("index ") && *line != NEW_REGULAR_FILE_HEADER) {
        is_in_hunk |= line.starts_with("@@");
        let class = match line.chars().next() {
            Some('+' | '-') if !is_in_hunk => continue,
            Some('+') => {
                added_count += 1;
                "plus"
            }
            Some('-') => {
                removed_count += 1;
                "minus"
            }
            Some(' ') => "same",
            _ => "hunk",
        };
        lines.push(ui::render_span(class, line));
    }
    let new_path = paths.rsplit_once(" b/").map_or(paths, |(_, path)| path);
    let header = vec![
        Icon::FILE.render_svg(),
        ui::render_mono_text(new_path),
        ui::render_if(body.starts_with("new file"), || ui::render_badge(Tone::Neutral, "New")),
        ui::render_spacer(),
        ui::render_if(added_count > 0, || ui::render_badge(Tone::Success, format!("+{added_count}"))),
        ui::render_if(removed_count > 0, || ui::render_badge(Tone::Danger, format!("−{removed_count}"))),
    ];
    ui::render_block("file", vec![ui::render_inline_group(header), ui::render_code_block(lines)])
}
