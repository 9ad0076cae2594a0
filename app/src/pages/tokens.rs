//! The Team page's tab for the tokens of the viewer and of their agents.

use leptos::prelude::*;
use teamplane_model::id::{PrincipalId, TokenId};
use teamplane_model::identity::{CreateToken, ListAgents, ListTokens, RevokeToken, TokenInfo};

use crate::console::Console;
use crate::data::{topics, use_query};
use crate::ui::{self, Button, Field, Form, Icon, Row, SelectOption, Tone, Variant};

pub const NEW_TOKEN_NOTICE: &str = "Copy its token now. It is not shown again.";
const SECONDS_PER_DAY: u64 = 86_400;
/// The first is the default.
const TOKEN_DURATIONS_DAYS: [u64; 4] = [90, 30, 7, 365];

pub fn render_tokens_tab(console: Console) -> AnyView {
    let agents = use_query(topics::TEAM, || ListAgents {});
    let list_owner_ids = move || {
        let agents = agents.get_value();
        let agent_ids = agents.iter().flat_map(|page| &page.principals).map(|agent| agent.principal.id.clone());
        [console.get_viewer_id()].into_iter().chain(agent_ids).collect()
    };
    ui::render_stack(vec![ui::render_keyed_list(list_owner_ids, move |id| render_token_card(console, id))])
}

fn render_token_card(console: Console, owner_id: PrincipalId) -> AnyView {
    let title = if owner_id == console.get_viewer_id() {
        "Your tokens".into()
    } else {
        format!("Tokens of {}", console.get_principal_name(&owner_id))
    };
    let input = ListTokens { principal_id: Some(owner_id.to_string()) };
    let list = ui::render_query(use_query(topics::TEAM, move || input.clone()), move |page| {
        let active_tokens = page.tokens.iter().filter(|token| token.revoked_at.is_none());
        let rows = active_tokens.map(|token| render_token_row(console, token)).collect();
        ui::render_rows(rows, || ui::render_placeholder("No tokens."))
    });
    let create_button = Button::new("New token")
        .with_icon(Icon::PLUS)
        .render_with_handler(move || open_new_token_form(console, owner_id.clone()));
    ui::render_card(&title, vec![create_button], list)
}

fn render_token_row(console: Console, token: &TokenInfo) -> AnyView {
    let mut subtitle = vec![ui::render_text("Made"), ui::render_elapsed_time(token.created_at)];
    if let Some(last_used_at) = token.last_used_at {
        subtitle.extend([ui::render_text("· used"), ui::render_elapsed_time(last_used_at)]);
    }
    let id = token.id.clone();
    let revoke_button = Button::new("Revoke")
        .with_variant(Variant::Danger)
        .render_with_handler(move || open_revoke_form(console, id.clone()));
    let label = ui::render_text(token.label.as_deref().unwrap_or("First token"));
    Row::new(ui::render_tile(Tone::Neutral, Icon::KEY), label)
        .with_subtitle(subtitle)
        .with_trailing(vec![ui::render_optional(token.expires_at.map(ui::render_countdown)), revoke_button])
        .render_row()
}

fn open_new_token_form(console: Console, owner_id: PrincipalId) {
    let durations = TOKEN_DURATIONS_DAYS.map(|days| SelectOption::from_seconds(days * SECONDS_PER_DAY));
    Form::new("New token", "Create")
        .with_field(Field::new("Label").with_required_value().with_placeholder("laptop"))
        .with_field(Field::new("Valid for").with_options(durations))
        .open_with_handler(console.dialogs, move |values| {
            let input = CreateToken {
                principal_id: Some(owner_id.to_string()),
                label: values.get_optional_text("Label"),
                ttl_seconds: values.get_text("Valid for").parse().ok(),
                reset: false,
            };
            async move {
                let output = console.store.call_operation(input).await?;
                console.dialogs.show_secret("Token created", NEW_TOKEN_NOTICE, output.token);
                Ok(())
            }
        });
}

fn open_revoke_form(console: Console, id: TokenId) {
    Form::new("Revoke the token", "Revoke")
        .with_description("Whatever uses it stops working, and so do the console sessions that were opened with it.")
        .with_danger_style()
        .open_with_operation(console.dialogs, "Token revoked", move |_| RevokeToken {
            id: id.clone(),
            principal_id: None,
        });
}
