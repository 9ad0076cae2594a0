//! The state that all pages share: the viewer, principal names, the saved plan and the inbox.

pub mod approval_fields;
mod board;
mod inbox;
mod saved_plan;

use leptos::prelude::*;
use teamplane_model::id::{PrincipalId, ProjectName};
use teamplane_model::identity::{ListNames, Me, Names, WhoAmI};
use teamplane_model::policy::{Attempt, Effect, Explain};
use teamplane_model::{Operation, Result, Timestamp};

pub use self::board::{Board, NodeKey, Progress};
pub use self::inbox::{Inbox, InboxItem, InboxItemId, build_approval_filter};
pub use self::saved_plan::{LivePlan, SavedPlan};
use crate::data::{Query, Store, topics, use_query};
use crate::route::{Page, Route};
use crate::text::format_error;
use crate::ui::{self, Denial, Dialogs, SelectOption};

#[derive(Clone, Copy)]
pub struct Console {
    pub store: Store,
    pub route: Route,
    pub dialogs: Dialogs,
    pub viewer: Query<Me>,
    pub names: Query<Names>,
    pub plan: LivePlan,
    pub inbox: Inbox,
}

/// Creates the console's state, and provides it, its route and `store` as context.
pub fn provide_console(store: Store) -> Console {
    provide_context(store);
    let viewer = use_query(topics::TEAM, || WhoAmI {});
    let has_several_projects = untrack(|| viewer.get_value()).is_some_and(|viewer| viewer.projects.len() > 1);
    let route = Route::new(if has_several_projects { store.project.get_value() } else { None });
    let names = use_query(topics::TEAM, || ListNames {});
    let plan = LivePlan::new();
    let inbox = Inbox::new(viewer);
    let console = Console { store, route, dialogs: Dialogs::new(store), viewer, names, plan, inbox };
    provide_context(route);
    provide_context(console);
    console
}

impl Console {
    pub fn from_context() -> Self {
        expect_context()
    }

    /// Returns an empty id if the viewer is not loaded.
    pub fn get_viewer_id(self) -> PrincipalId {
        self.viewer.get_value().map(|viewer| viewer.principal.id.clone()).unwrap_or_default()
    }

    pub fn get_project_name(self) -> ProjectName {
        self.store.project.get_value().unwrap_or_default()
    }

    pub fn get_principal_name(self, principal: &PrincipalId) -> String {
        let name = self.names.get_value().and_then(|names| names.names.get(principal).cloned());
        name.unwrap_or_else(|| if principal.is_system() { "Teamplane" } else { "Somebody" }.into())
    }

    pub fn format_viewer_roles(self) -> String {
        let viewer = self.viewer.get_value();
        let roles: Vec<_> = viewer.iter().flat_map(|viewer| &viewer.roles).map(ToString::to_string).collect();
        roles.join(" and ")
    }

    /// Returns an option with an empty value and the label `empty_label`, then the project's members sorted by name.
    pub fn list_principal_options(self, empty_label: &str) -> Vec<SelectOption> {
        let names = self.names.get_value();
        let mut options: Vec<_> =
            names.iter().flat_map(|names| &names.names).map(|(id, name)| SelectOption::new(id, name)).collect();
        options.sort_by(|left, right| left.label.cmp(&right.label));
        options.insert(0, SelectOption::new("", empty_label));
        options
    }

    pub fn render_principal(self, principal: &PrincipalId) -> AnyView {
        ui::render_person(&self.get_principal_name(principal))
    }

    /// Renders `principal` with the time that has elapsed since they acted.
    pub fn render_attribution(self, principal: &PrincipalId, time: Timestamp) -> AnyView {
        ui::render_inline_group(vec![self.render_principal(principal), ui::render_elapsed_time(time)])
    }

    /// Renders a node's title as a link: to the Tasks page for a task, and to the Plan page for a module.
    pub fn render_node_link(self, id: &impl NodeKey) -> AnyView {
        let Some(node) = self.plan.find_node(id) else { return ui::render_text("a removed task") };
        let (page, param) = if node.is_task() { (Page::Tasks, "task") } else { (Page::Plan, "node") };
        ui::render_link(self.route.build_url(page, &[(param, &node.id)]), &node.title)
    }

    /// Evaluates the server's policy for `action` on `resource`, so that a control can show a denial in advance.
    pub fn use_policy_denial(self, action: &'static str, resource: impl Into<String>) -> Denial {
        let attempt = Attempt { action: action.into(), resource: resource.into(), ..Attempt::default() };
        let build_input = move || Explain { attempt: attempt.clone(), policy: None, principal: None };
        let decision = use_query(topics::PERMISSIONS, build_input);
        Signal::derive(move || {
            let denial = decision.get_value().filter(|decision| decision.decision == Effect::Deny)?;
            Some(format!("As {} you may not do this: {}.", self.format_viewer_roles(), denial.reason))
        })
    }

    pub fn use_plan_edit_denial(self) -> Denial {
        self.use_policy_denial("plan.edit", "plan")
    }

    /// Suppresses `denial` if `principal` is the viewer or one of their agents, on whom they may always act.
    pub fn exempt_own_principal(self, principal: PrincipalId, denial: Denial) -> Denial {
        Signal::derive(move || {
            let reason = denial.get()?;
            let is_own = self.viewer.get_value().is_some_and(|viewer| viewer.is_self_or_own_agent(&principal));
            if is_own { None } else { Some(reason) }
        })
    }

    /// Returns `input`, or an error if the viewer lacks the operation's access level.
    pub fn require_access<O: Operation>(self, input: O) -> Result<O> {
        if let Some(viewer) = self.viewer.get_value() {
            viewer.to_authority().check_access(O::SPEC.access)?;
        }
        Ok(input)
    }

    /// Runs one of the model's role checks on the viewer, without a request.
    pub fn predict_denial(self, check: impl Fn(&Me) -> Result<()> + Send + Sync + 'static) -> Denial {
        Signal::derive(move || {
            let viewer = self.viewer.get_value()?;
            check(&viewer).err().map(|error| format_error(&error))
        })
    }
}
