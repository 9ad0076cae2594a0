//! The Team page's tab for people and agents.

use leptos::prelude::*;
use teamplane_model::identity::{
    AddAgent, DisablePrincipal, EnablePrincipal, GrantRole, Invite, Kind, ListAgents, ListPrincipals, Member,
    RemovePrincipal, Role,
};
use teamplane_model::permissions::compute_effective_role;

use super::tokens::NEW_TOKEN_NOTICE;
use crate::console::Console;
use crate::data::{topics, use_fallible_query, use_query};
use crate::text::to_sentence_case;
use crate::ui::{self, Button, Denial, Field, Form, Icon, Row, SelectOption, Tone, Variant};

const MAX_MEMBERS: u32 = 1000;
/// The first is the default.
const ROLES: [Role; 4] = [Role::Maintainer, Role::Viewer, Role::Agent, Role::Owner];

pub fn render_members_tab(console: Console) -> AnyView {
    let all_members = use_fallible_query(topics::TEAM, move || {
        console.require_access(ListPrincipals { limit: Some(MAX_MEMBERS), ..Default::default() })
    });
    let own_agents = use_query(topics::TEAM, || ListAgents {});
    let manage_denial = console.use_policy_denial("role.grant", "policy");
    let render_row = move |member: &Member| render_member_row(console, member, manage_denial);
    let people = ui::render_query(all_members, move |page| {
        let people = page.principals.iter().filter(|member| member.principal.kind == Kind::User);
        ui::render_rows(people.map(render_row).collect(), ui::render_nothing)
    });
    let agents = ui::render_reactive(move || {
        // A viewer who may not list all members still sees their own agents.
        let page = all_members.get_value().or_else(|| own_agents.get_value());
        let agents = page.iter().flat_map(|page| &page.principals).filter(|member| member.principal.kind != Kind::User);
        ui::render_rows(agents.map(render_row).collect(), || ui::render_placeholder("No agents yet."))
    });
    let invite_button = Button::new("Invite")
        .with_icon(Icon::PLUS)
        .with_denial(console.use_policy_denial("principal.create", "principal:*"))
        .render_with_handler(move || open_invite_form(console));
    let add_agent_button = Button::new("Add an agent")
        .with_icon(Icon::PLUS)
        .with_denial(console.predict_denial(|viewer| viewer.to_authority().check_role(Role::Agent)))
        .render_with_handler(move || open_new_agent_form(console));
    ui::render_stack(vec![
        ui::render_card("People", vec![invite_button], people),
        ui::render_card("Agents", vec![add_agent_button], agents),
    ])
}

fn render_member_row(console: Console, member: &Member, manage_denial: Denial) -> AnyView {
    let principal = &member.principal;
    let mut title = vec![ui::render_text(&principal.display)];
    if principal.id == console.get_viewer_id() {
        title.push(ui::render_badge(Tone::Accent, "You"));
    }
    if principal.team_owner {
        title.push(ui::render_badge(Tone::Neutral, "Team owner"));
    }
    if principal.disabled {
        title.push(ui::render_badge(Tone::Danger, "Disabled"));
    }
    let mut subtitle = Vec::new();
    if let Some(person) = &principal.person {
        subtitle.push(ui::render_text(format!("Works for {} ·", console.get_principal_name(person))));
    }
    match member.last_active_at {
        Some(time) => subtitle.extend([ui::render_text("Active"), ui::render_elapsed_time(time)]),
        None => subtitle.push(ui::render_text("Not active lately")),
    }
    Row::new(ui::render_avatar(&principal.display), ui::render_inline_group(title))
        .with_subtitle(subtitle)
        .with_trailing(render_member_actions(console, member, manage_denial))
        .render_row()
}

fn render_member_actions(console: Console, member: &Member, manage_denial: Denial) -> Vec<AnyView> {
    let principal = &member.principal;
    let render_action = |button: Button, denial: Denial, on_click: fn(Console, Member)| {
        let member = member.clone();
        button.with_denial(denial).render_with_handler(move || on_click(console, member.clone()))
    };
    // A person may always disable or remove their own agent.
    let revoke_denial = match principal.person {
        Some(_) => console.exempt_own_principal(principal.id.clone(), manage_denial),
        None => manage_denial,
    };
    let toggle_button = if principal.disabled {
        render_action(Button::new("Enable").with_variant(Variant::Quiet), manage_denial, enable_member)
    } else {
        render_action(Button::new("Disable").with_variant(Variant::Quiet), revoke_denial, open_disable_form)
    };
    let role_button = Button::new(to_sentence_case(get_highest_role(member)));
    let remove_button = Button::from_icon(Icon::TRASH, format!("Remove {}", principal.display));
    vec![
        render_action(role_button, manage_denial, open_role_form),
        toggle_button,
        render_action(remove_button, revoke_denial, open_remove_form),
    ]
}

fn get_highest_role(member: &Member) -> Role {
    compute_effective_role(&member.roles, None).unwrap_or(Role::Viewer)
}

fn build_role_field() -> Field {
    Field::new("Role").with_options(ROLES.map(SelectOption::from_value))
}

fn open_role_form(console: Console, member: Member) {
    Form::new(format!("The role of {}", member.principal.display), "Change")
        .with_field(build_role_field().with_initial_value(get_highest_role(&member).to_string()))
        .open_with_operation(console.dialogs, "Role changed", move |values| GrantRole {
            principal_id: member.principal.id.to_string(),
            role: values.get_text("Role"),
            replace: true,
        });
}

fn enable_member(console: Console, member: Member) {
    console.store.spawn_mutation(EnablePrincipal { id: member.principal.id.into() }, "Enabled");
}

fn open_disable_form(console: Console, Member { principal, .. }: Member) {
    Form::new(format!("Disable {}", principal.display), "Disable")
        .with_description("They and their agents are signed out, and their mandates and leases end.")
        .with_danger_style()
        .open_with_reason(console.dialogs, "Disabled", move |reason| DisablePrincipal {
            id: principal.id.to_string(),
            reason,
        });
}

fn open_remove_form(console: Console, Member { principal, .. }: Member) {
    Form::new(format!("Remove {}", principal.display), "Remove")
        .with_description("They leave this project. Their history stays.")
        .with_danger_style()
        .open_with_operation(console.dialogs, "Removed", move |_| RemovePrincipal {
            id: principal.id.to_string(),
            all: false,
        });
}

fn open_invite_form(console: Console) {
    Form::new("Invite a person", "Invite")
        .with_field(Field::new("Name").with_required_value())
        .with_field(build_role_field())
        .open_with_handler(console.dialogs, move |values| async move {
            let input = Invite { display: values.get_text("Name"), role: values.get_optional_text("Role") };
            let invitation = console.store.call_operation(input).await?;
            let server_url = window().location().origin().unwrap_or_default();
            let command = format!("teamplane join --server {server_url} --code {}", invitation.code);
            let description = "They run this in their clone. It works once, within a week.";
            console.dialogs.show_secret("Invitation ready", description, command);
            Ok(())
        });
}

fn open_new_agent_form(console: Console) {
    Form::new("Add an agent", "Add")
        .with_description("It works for you, and may do only what both of you may.")
        .with_field(Field::new("Name").with_required_value())
        .open_with_handler(console.dialogs, move |values| async move {
            let agent = console.store.call_operation(AddAgent { display: values.get_text("Name") }).await?;
            console.dialogs.show_secret("Agent added", NEW_TOKEN_NOTICE, agent.token);
            Ok(())
        });
}
