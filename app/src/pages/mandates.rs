//! The Mandates page: the live mandates as a delegation tree.

use leptos::prelude::*;
use teamplane_model::id::MandateId;
use teamplane_model::mandate::{ListMandates, Mandate, RevokeMandate};
use teamplane_model::words::format_thousands;

use crate::console::Console;
use crate::data::{topics, use_fallible_query};
use crate::ui::{self, Button, Form, Icon, Row, Variant};

const MAX_MANDATES: u32 = 1000;

pub fn build_live_mandate_filter() -> ListMandates {
    ListMandates { live: true, limit: Some(MAX_MANDATES), cursor: None }
}

pub fn render_mandates_page(console: Console) -> AnyView {
    let selected_id = console.route.use_id_param::<MandateId>("id");
    let mandates = use_fallible_query(topics::MANDATES, move || console.require_access(build_live_mandate_filter()));
    let tree = ui::render_query(mandates, move |page| render_mandate_tree(console, &page.mandates, selected_id.get()));
    let details = ui::render_reactive(move || {
        let Some(page) = mandates.get_value().filter(|page| !page.mandates.is_empty()) else {
            return ui::render_nothing();
        };
        let Some(selected_id) = selected_id.get() else {
            return ui::render_empty_state(Icon::KEY, "Choose a mandate", "See what it allows, or revoke it.");
        };
        match page.mandates.iter().find(|mandate| mandate.id == selected_id) {
            Some(mandate) => render_mandate_details(console, mandate),
            None => ui::render_empty_state(Icon::KEY, "That mandate has ended", "The timeline says how."),
        }
    });
    ui::render_page(vec![], vec![ui::render_split_view("id", tree, details)])
}

/// Renders `mandates` depth-first, with each derived mandate indented below its parent.
fn render_mandate_tree(console: Console, mandates: &[Mandate], selected_id: Option<MandateId>) -> AnyView {
    let is_child_of = |child: &Mandate, parent: &Mandate| child.parent_id.as_ref() == Some(&parent.id);
    let roots = mandates.iter().filter(|mandate| !mandates.iter().any(|parent| is_child_of(mandate, parent)));
    let mut stack: Vec<_> = roots.rev().map(|mandate| (mandate, 0)).collect();
    let mut rows = Vec::new();
    while let Some((mandate, depth)) = stack.pop() {
        let row = render_mandate_row(console, mandate, selected_id.as_ref() == Some(&mandate.id));
        rows.push(ui::render_tree_item(depth, vec![row]));
        let children = mandates.iter().filter(|child| is_child_of(child, mandate));
        stack.extend(children.rev().map(|child| (child, depth + 1)));
    }
    let description = "A claim comes with one, and you can issue one from a task.";
    let list = ui::render_rows(rows, || ui::render_empty_state(Icon::KEY, "No mandate is in force", description));
    ui::render_block("tree", vec![list])
}

fn render_mandate_row(console: Console, Mandate { id, claims, .. }: &Mandate, is_current: bool) -> AnyView {
    let subject = console.get_principal_name(&claims.subject);
    let task_title = console.plan.find_node(&claims.task).map_or("A removed task".into(), |task| task.title.clone());
    Row::new(ui::render_avatar(&subject), ui::render_text(task_title))
        .with_subtitle(vec![ui::render_text(format!("{subject} · {}", claims.scope.paths))])
        .with_trailing(vec![ui::render_countdown(claims.exp)])
        .render_link(console.route.build_updated_url(&[("id", id)]), is_current)
}

fn render_mandate_details(console: Console, Mandate { id, claims, writes, parent_id, .. }: &Mandate) -> AnyView {
    let mut properties = vec![
        ("Task", console.render_node_link(&claims.task)),
        ("Issued by", console.render_attribution(&claims.issuer, claims.iat)),
        ("Time", ui::render_countdown(claims.exp)),
        (
            "Writes",
            ui::render_text(format!(
                "{} of {} used",
                format_thousands(*writes),
                format_thousands(claims.limits.max_writes)
            )),
        ),
        ("Paths", ui::render_chips(claims.scope.paths.as_patterns())),
        ("Actions", ui::render_chips(&claims.scope.actions)),
        ("Branches", ui::render_chips(&claims.scope.branches)),
        ("Memory", ui::render_chips(&claims.scope.memory)),
    ];
    if let Some(parent_id) = parent_id {
        let url = console.route.build_updated_url(&[("id", parent_id)]);
        properties.push(("Derived from", ui::render_link(url, "The mandate above")));
    }
    let id = id.clone();
    let issuer = claims.issuer.clone();
    let revoke_button = Button::new("Revoke")
        .with_variant(Variant::Danger)
        .with_denial(console.predict_denial(move |viewer| viewer.check_can_revoke(&issuer)))
        .render_with_handler(move || open_revoke_form(console, id.clone()));
    let children = vec![
        ui::render_heading(format!("Mandate for {}", console.get_principal_name(&claims.subject))),
        ui::render_properties(properties),
        ui::render_inline_group(vec![revoke_button]),
    ];
    ui::render_block("article", children)
}

fn open_revoke_form(console: Console, id: MandateId) {
    Form::new("Revoke the mandate", "Revoke")
        .with_description("Whatever was derived from it ends too, with its leases and open requests.")
        .with_danger_style()
        .open_with_reason(console.dialogs, "Mandate revoked", move |reason| RevokeMandate { id: id.clone(), reason });
}
