//! The plan page's banners: proposals, validation errors and the draft's save controls.

use leptos::prelude::*;
use teamplane_model::approval::Approval;
use teamplane_model::id::ApprovalId;
use teamplane_model::words::format_count;

use super::editor::Editor;
use super::map::Map;
use super::save::save_draft;
use crate::components::enforcement::{render_enforcement_banners, render_pause_button};
use crate::components::inbox_item::{format_item_title, render_resolution_buttons};
use crate::console::{InboxItem, approval_fields};
use crate::ui::{self, Button, Icon, Tone, Variant};

/// More banners of one kind would push the map off the screen. The overview page lists all of them.
const MAX_BANNERS_PER_KIND: usize = 2;

/// Renders the enforcement banners, then the open proposal or else the pending ones.
pub fn render_top_banners(editor: Editor) -> Vec<AnyView> {
    let proposal_banners = ui::render_reactive(move || {
        let pending_proposals = editor.console.inbox.list_plan_proposals();
        let banners = match editor.proposal.get() {
            Some(proposal) => vec![render_open_proposal(editor, &proposal)],
            None => {
                let proposals = pending_proposals.iter().take(MAX_BANNERS_PER_KIND);
                proposals.map(|proposal| render_pending_proposal(editor, proposal)).collect()
            }
        };
        ui::render_block("banners", banners)
    });
    vec![render_enforcement_banners(editor.console, MAX_BANNERS_PER_KIND), proposal_banners]
}

fn render_open_proposal(editor: Editor, proposal: &Approval) -> AnyView {
    let resolution_buttons = render_resolution_buttons(editor.console, &InboxItem::Approval(proposal.clone()));
    render_proposal_banner(editor, proposal, vec![resolution_buttons, render_proposal_link(editor, "Close", None)])
}

fn render_pending_proposal(editor: Editor, proposal: &Approval) -> AnyView {
    let actions = vec![
        ui::render_if(is_from_denied_write(proposal), || render_pause_button(editor.console, editor.denial)),
        render_proposal_link(editor, "Review on the map", Some(&proposal.id)),
    ];
    render_proposal_banner(editor, proposal, actions)
}

fn is_from_denied_write(proposal: &Approval) -> bool {
    approval_fields::get_denied_paths(proposal).is_some()
}

/// Renders a link that clears the selection and opens `proposal_id`, or closes the open proposal if it is `None`.
fn render_proposal_link(editor: Editor, label: &str, proposal_id: Option<&ApprovalId>) -> AnyView {
    let params = [("proposal", proposal_id.map_or("", ApprovalId::as_str)), ("node", "")];
    ui::render_link_button(editor.console.route.build_updated_url(&params), None, label)
}

fn render_proposal_banner(editor: Editor, proposal: &Approval, actions: Vec<AnyView>) -> AnyView {
    let (tone, icon, verb) = if is_from_denied_write(proposal) {
        (Tone::Warning, Icon::ALERT, "was refused a write, and asks")
    } else {
        (Tone::Accent, Icon::INBOX, "proposes")
    };
    let requester = editor.console.get_principal_name(&proposal.requested_by);
    let title = format_item_title(editor.console, &InboxItem::Approval(proposal.clone()));
    let message =
        ui::render_sentence(vec![ui::render_strong_text(format!("{requester} {verb}:")), ui::render_text(title)]);
    ui::render_banner(tone, icon, message, actions)
}

/// Renders the validation error above the draft's banner. Both overlay the map, so that it does not shift.
pub fn render_floating_banners(map: Map) -> AnyView {
    let editor = map.editor;
    let change_count =
        Memo::new(move |_| if editor.proposal.read().is_some() { 0 } else { editor.draft.read().entries.len() });
    let error_banner = ui::render_reactive(move || render_validation_banner(map));
    let draft_banner = ui::render_reactive(move || match change_count.get() {
        0 => ui::render_nothing(),
        change_count => render_draft_banner(editor, change_count),
    });
    ui::render_block("floating", vec![error_banner, draft_banner])
}

/// Renders the error of the current gesture or of the last rejected change, or else the preview's first error.
fn render_validation_banner(map: Map) -> AnyView {
    let editor = map.editor;
    let is_dismissible = editor.last_error.read().is_some();
    let error = map.highlights.get().error.or_else(|| editor.preview.read().errors.first().cloned());
    let Some(error) = error else { return ui::render_nothing() };
    let dismiss_button = ui::render_if(is_dismissible, || {
        Button::from_icon(Icon::CLOSE, "Dismiss").render_with_handler(move || editor.last_error.set(None))
    });
    ui::render_banner(Tone::Danger, Icon::ALERT, ui::render_text(error.message), vec![dismiss_button])
}

fn render_draft_banner(editor: Editor, change_count: usize) -> AnyView {
    let discard_button =
        Button::new("Discard").with_variant(Variant::Quiet).render_with_handler(move || editor.discard_draft());
    let save_button = Button::new(if editor.is_saving.get() { "Saving…" } else { "Save" })
        .with_variant(Variant::Primary)
        .with_shortcut("Ctrl S")
        .render_with_handler(move || save_draft(editor));
    let message = ui::render_strong_text(format_count(change_count, "unsaved change"));
    ui::render_banner(Tone::Neutral, Icon::MAP, message, vec![discard_button, save_button])
}
