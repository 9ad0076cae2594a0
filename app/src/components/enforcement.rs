//! Banners for drift, flagged tasks and paused enforcement, each with the action that resolves it.

use leptos::prelude::*;
use teamplane_model::plan::{ClearDrift, Drift, Flag, FlagKind, Pause, PauseEnforcement, ResumeEnforcement};

use crate::console::Console;
use crate::ui::{self, Button, Denial, Field, Form, Icon, SelectOption, Tone};

const MAX_VISIBLE_DRIFT_PATHS: usize = 5;
const PAUSE_DURATIONS_SECONDS: [u64; 3] = [900, 3600, 14_400];

/// Renders at most `max_per_kind` drift banners and as many flag banners, then the pause banner.
pub fn render_enforcement_banners(console: Console, max_per_kind: usize) -> AnyView {
    let denial = console.use_plan_edit_denial();
    ui::render_reactive(move || {
        let Some(plan) = console.plan.get_snapshot() else { return ui::render_nothing() };
        let drift = plan.drift.iter().take(max_per_kind).map(|drift| render_drift_banner(console, drift, denial));
        let flags = plan.flags.iter().take(max_per_kind).map(|flag| render_flag_banner(console, flag, denial));
        let pause = plan.enforcement.pause.iter().map(|pause| render_pause_banner(console, pause, denial));
        ui::render_block("banners", drift.chain(flags).chain(pause).collect())
    })
}

fn render_drift_banner(console: Console, drift: &Drift, denial: Denial) -> AnyView {
    let worker = console.get_principal_name(&drift.principal);
    let message = ui::render_sentence(vec![
        ui::render_text(format!("Drift: {worker} changed files outside the scope of")),
        console.render_node_link(&drift.node_id),
        ui::render_chips(drift.paths.iter().take(MAX_VISIBLE_DRIFT_PATHS)),
    ]);
    let input = ClearDrift { id: drift.node_id.to_string(), reason: None };
    let clear_button = Button::new("Clear")
        .with_denial(denial)
        .render_with_handler(move || console.store.spawn_mutation(input.clone(), "Drift cleared"));
    ui::render_banner(Tone::Danger, Icon::ALERT, message, vec![clear_button, render_pause_button(console, denial)])
}

fn render_flag_banner(console: Console, flag: &Flag, denial: Denial) -> AnyView {
    let message = ui::render_sentence(vec![
        console.render_node_link(&flag.node_id),
        ui::render_text(flag.message.trim_start_matches(flag.node_id.as_str())),
    ]);
    let pause_button = ui::render_if(flag.kind == FlagKind::Refused, || render_pause_button(console, denial));
    ui::render_banner(Tone::Warning, Icon::ALERT, message, vec![pause_button])
}

fn render_pause_banner(console: Console, pause: &Pause, denial: Denial) -> AnyView {
    let name = console.get_principal_name(&pause.by);
    let message = ui::render_text(format!("{name} paused enforcement: stray writes are logged, not refused."));
    let resume_button = Button::new("Resume")
        .with_denial(denial)
        .render_with_handler(move || console.store.spawn_mutation(ResumeEnforcement {}, "Enforcement resumed"));
    ui::render_banner(Tone::Warning, Icon::SHIELD, message, vec![ui::render_countdown(pause.until), resume_button])
}

/// Renders the Pause button, or nothing if enforcement is already off.
pub fn render_pause_button(console: Console, denial: Denial) -> AnyView {
    let is_enforced = console.plan.get_snapshot().is_some_and(|plan| plan.enforcement.is_enabled());
    ui::render_if(is_enforced, || {
        Button::new("Pause").with_denial(denial).render_with_handler(move || open_pause_form(console))
    })
}

fn open_pause_form(console: Console) {
    Form::new("Pause enforcement", "Pause")
        .with_description("Writes outside a task's scope are then logged, not refused, in this whole project.")
        .with_field(Field::new("For").with_options(PAUSE_DURATIONS_SECONDS.map(SelectOption::from_seconds)))
        .with_field(Field::new("Reason"))
        .open_with_operation(console.dialogs, "Enforcement paused", |values| PauseEnforcement {
            ttl_seconds: values.get_text("For").parse().ok(),
            reason: values.get_optional_text("Reason"),
        });
}
