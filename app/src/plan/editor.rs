//! The state of the plan page, and the operations that change its draft.

use std::collections::HashMap;
use std::sync::Arc;

use leptos::prelude::*;
use serde_json::{Value, json};
use teamplane_model::approval::Approval;
use teamplane_model::id::{ApprovalId, NodeId};
use teamplane_model::plan::{Node, NodeType, Position};

use super::draft::{Draft, ROOT_ID};
use super::field::FieldName;
use super::preview::{Preview, ValidationError};
use crate::browser;
use crate::console::{Console, SavedPlan, approval_fields};
use crate::ui::Denial;

const MAX_UNDO_STEPS: usize = 200;

struct HistoryEntry {
    draft: Draft,
    /// The node that was selected while `draft` was current.
    selected_id: Option<NodeId>,
}

#[derive(PartialEq)]
struct InputTarget {
    node_id: NodeId,
    field: FieldName,
}

#[derive(Default)]
struct History {
    undo_stack: Vec<HistoryEntry>,
    redo_stack: Vec<HistoryEntry>,
    /// The field of the last text input. Consecutive inputs to one field are one undo step.
    last_input: Option<InputTarget>,
}

#[derive(Clone, Copy)]
pub enum Direction {
    Undo,
    Redo,
}

/// The shell owns the editor, so the draft and its history persist across navigation.
#[derive(Clone, Copy)]
pub struct Editor {
    pub console: Console,
    pub draft: RwSignal<Draft>,
    history: RwSignal<History>,
    pub preview: Memo<Arc<Preview>>,
    pub selected_id: Memo<Option<NodeId>>,
    /// The agent's proposal that is previewed in place of the draft.
    pub proposal: Memo<Option<Approval>>,
    /// The modules that the viewer has collapsed (true) or expanded (false).
    pub collapse_overrides: RwSignal<HashMap<NodeId, bool>>,
    /// The reason why the last change was rejected.
    pub last_error: RwSignal<Option<ValidationError>>,
    pub denial: Denial,
    pub is_saving: RwSignal<bool>,
}

impl Editor {
    pub fn new(console: Console) -> Self {
        let draft = RwSignal::new(Draft::default());
        let proposal_id = console.route.use_id_param::<ApprovalId>("proposal");
        let proposal = Memo::new(move |_| {
            let id = proposal_id.get()?;
            console.inbox.list_plan_proposals().into_iter().find(|approval| approval.id == id)
        });
        let saved_plan = Memo::new_with_compare(move |_| console.plan.get_snapshot(), has_plan_content_changed);
        let build_preview = move |_: Option<&Arc<Preview>>| {
            Arc::new(match (saved_plan.get(), &*proposal.read()) {
                (None, _) => Preview::default(),
                (Some(plan), Some(proposal)) => {
                    Preview::from_proposal(&plan, &approval_fields::get_proposed_ops(proposal))
                }
                (Some(plan), None) => Preview::from_draft(&plan, &draft.read()),
            })
        };
        let policy_denial = console.use_plan_edit_denial();
        let get_review_denial =
            move || proposal.read().as_ref().map(|_| "Close the proposal to edit the plan.".to_owned());
        Self {
            console,
            draft,
            history: RwSignal::default(),
            preview: Memo::new_with_compare(build_preview, |_, _| true),
            selected_id: console.route.use_id_param("node"),
            proposal,
            collapse_overrides: RwSignal::default(),
            last_error: RwSignal::new(None),
            denial: Signal::derive(move || policy_denial.get().or_else(get_review_denial)),
            is_saving: RwSignal::new(false),
        }
    }

    pub fn from_context() -> Self {
        expect_context()
    }

    /// Restores the draft from session storage, stores every change to it, and warns before the tab closes with one.
    pub fn persist_draft(self) {
        let key = format!("draft {} {}", self.console.get_project_name(), self.console.get_viewer_id());
        let stored_json = browser::get_session_storage().and_then(|storage| storage.get_item(&key).ok()?);
        if let Some(draft) = stored_json.and_then(|json| serde_json::from_str(&json).ok()) {
            self.draft.set(draft);
        }
        Effect::new(move || {
            let Ok(json) = serde_json::to_string(&*self.draft.read()) else { return };
            if let Some(storage) = browser::get_session_storage() {
                let _ = storage.set_item(&key, &json);
            }
        });
        browser::warn_before_unload(move || self.has_draft());
    }

    pub fn has_draft(self) -> bool {
        !self.draft.read().entries.is_empty()
    }

    pub fn set_selection(self, id: Option<&NodeId>) {
        self.console.route.set_params(&[("node", id.map_or("", NodeId::as_str))]);
    }

    /// Returns the node `id` as it is in the preview.
    pub fn find_node(self, id: &NodeId) -> Option<Arc<Node>> {
        self.preview.read().board.find_node(id).cloned()
    }

    pub fn is_read_only(self) -> bool {
        self.denial.read().is_some()
    }

    /// Returns true if the viewer may edit and no save is in progress. Shows a denial as a toast.
    pub fn check_editable(self) -> bool {
        if let Some(reason) = self.denial.get() {
            self.console.store.toasts.show_warning(reason);
            return false;
        }
        !self.is_saving.get()
    }

    fn capture_history_entry(self) -> HistoryEntry {
        HistoryEntry { draft: self.draft.get(), selected_id: self.selected_id.get() }
    }

    /// Replaces the draft and records an undo step, unless `input` continues the previous text input.
    fn commit_draft(self, draft: Draft, input: Option<InputTarget>) {
        self.history.update(|history| {
            if input.is_none() || input != history.last_input {
                history.undo_stack.push(self.capture_history_entry());
            }
            let excess_count = history.undo_stack.len().saturating_sub(MAX_UNDO_STEPS);
            history.undo_stack.drain(..excess_count);
            history.redo_stack.clear();
            history.last_input = input;
        });
        self.last_error.set(None);
        self.draft.set(draft);
    }

    /// Returns the draft with `change` applied, or the first error that the current draft does not already have.
    fn validate_change(self, change: &dyn Fn(&mut Draft)) -> Result<Draft, ValidationError> {
        let mut draft = self.draft.get();
        change(&mut draft);
        let errors = self.console.plan.get_snapshot().map(|plan| Preview::from_draft(&plan, &draft).errors);
        let current_preview = self.preview.get();
        match errors.into_iter().flatten().find(|error| !current_preview.errors.contains(error)) {
            Some(error) => Err(error),
            None => Ok(draft),
        }
    }

    /// Commits `change` if the viewer may edit and it is valid. Returns true if it was committed.
    fn try_commit_change(self, change: &dyn Fn(&mut Draft)) -> bool {
        if !self.check_editable() {
            return false;
        }
        match self.validate_change(change) {
            Ok(draft) => {
                self.commit_draft(draft, None);
                true
            }
            Err(error) => {
                self.last_error.set(Some(error));
                false
            }
        }
    }

    /// Commits text input without validation. An invalid value blocks saving, not further input.
    pub fn commit_input(self, node: &Node, field: FieldName, old_value: Value, new_value: Value) {
        if self.check_editable() {
            let mut draft = self.draft.get();
            draft.set_field(node, field, old_value, new_value);
            self.commit_draft(draft, Some(InputTarget { node_id: node.id.clone(), field }));
        }
    }

    /// Adds `delta` to the node's offset from its automatic position.
    pub fn move_node(self, id: &NodeId, delta: Position) {
        let Some(node) = self.find_node(id) else { return };
        let offset = node.pos.unwrap_or(Position { x: 0.0, y: 0.0 });
        let new_offset = Position { x: (offset.x + delta.x).round(), y: (offset.y + delta.y).round() };
        self.try_commit_change(&|draft| draft.replace_field(&node, FieldName::Pos, json!(new_offset)));
    }

    pub fn reset_position(self, node: &Node) {
        self.try_commit_change(&|draft| draft.replace_field(node, FieldName::Pos, Value::Null));
    }

    /// Moves the node `id` into `parent_id`, or to the top level if that is `ROOT_ID`, and expands the new parent.
    pub fn set_parent(self, id: &NodeId, parent_id: &NodeId) {
        let Some(node) = self.find_node(id) else { return };
        let parent = if parent_id == ROOT_ID { Value::Null } else { json!(parent_id) };
        self.try_commit_change(&|draft| {
            draft.replace_field(&node, FieldName::Parent, parent.clone());
            draft.replace_field(&node, FieldName::Pos, Value::Null);
        });
        self.set_collapsed(parent_id, false);
    }

    /// Returns a change that adds `dependency_id` to the dependencies of `id`, or removes it if it is present.
    fn build_dependency_toggle(self, id: &NodeId, dependency_id: &NodeId) -> impl Fn(&mut Draft) {
        let node = self.find_node(id);
        move |draft| {
            let Some(node) = &node else { return };
            let mut deps = node.deps.clone();
            if deps.contains(dependency_id) {
                deps.retain(|id| id != dependency_id);
            } else {
                deps.push(dependency_id.clone());
            }
            draft.replace_field(node, FieldName::Deps, json!(deps));
        }
    }

    pub fn toggle_dependency(self, id: &NodeId, dependency_id: &NodeId) {
        self.try_commit_change(&self.build_dependency_toggle(id, dependency_id));
    }

    /// Returns the error that `toggle_dependency` would cause, without changing the draft.
    pub fn validate_dependency_toggle(self, id: &NodeId, dependency_id: &NodeId) -> Option<ValidationError> {
        self.validate_change(&self.build_dependency_toggle(id, dependency_id)).err()
    }

    /// Adds a node to the selected module, or beside the selected task, and selects it. Without a selection, a task
    /// goes into the first module, which is created if the plan has none.
    pub fn add_node(self, node_type: NodeType) {
        let selected_node = self.selected_id.get().and_then(|id| self.find_node(&id));
        let mut parent_id =
            selected_node.and_then(|node| if node.is_task() { node.parent.clone() } else { Some(node.id.clone()) });
        let mut new_module = None;
        if parent_id.is_none() && node_type == NodeType::Task {
            let preview = self.preview.get();
            let module: &Node = match preview.board.get_nodes().iter().find(|node| !node.is_task()) {
                Some(first_module) => first_module,
                None => new_module.insert(generate_node(NodeType::Module, None)),
            };
            parent_id = Some(module.id.clone());
        }
        let node = generate_node(node_type, parent_id);
        let is_added = self.try_commit_change(&|draft| {
            if let Some(module) = &new_module {
                draft.add_node(module);
            }
            draft.add_node(&node);
        });
        if is_added {
            self.set_selection(Some(&node.id));
            focus_title_field();
        }
    }

    pub fn remove_node(self, id: &NodeId) {
        let Some(node) = self.find_node(id) else { return };
        if self.try_commit_change(&|draft| draft.remove_node(&node)) {
            self.set_selection(None);
            focus_canvas();
        }
    }

    pub fn set_collapsed(self, module_id: &NodeId, is_collapsed: bool) {
        self.collapse_overrides.write().insert(module_id.clone(), is_collapsed);
    }

    /// Empties the draft, as a step that can be undone.
    pub fn discard_draft(self) {
        self.commit_draft(Draft::default(), None);
    }

    /// Empties the draft and its history, after a successful save.
    pub fn reset_draft(self) {
        self.draft.set(Draft::default());
        self.history.set(History::default());
        self.last_error.set(None);
    }

    pub fn has_history(self, direction: Direction) -> bool {
        let history = self.history.read();
        match direction {
            Direction::Undo => !history.undo_stack.is_empty(),
            Direction::Redo => !history.redo_stack.is_empty(),
        }
    }

    /// Undoes or redoes one step, and restores the selection of that step.
    pub fn step_history(self, direction: Direction) {
        let mut history = self.history.write();
        let History { undo_stack, redo_stack, last_input } = &mut *history;
        *last_input = None;
        let (source, destination) = match direction {
            Direction::Undo => (undo_stack, redo_stack),
            Direction::Redo => (redo_stack, undo_stack),
        };
        let Some(entry) = source.pop() else { return };
        destination.push(self.capture_history_entry());
        self.draft.set(entry.draft);
        self.last_error.set(None);
        self.set_selection(entry.selected_id.as_ref());
    }
}

pub fn focus_canvas() {
    browser::focus_element(".canvas");
}

pub fn focus_title_field() {
    browser::focus_element(".naming textarea");
}

/// Ignores holders and flags, which change far more often than nodes do and do not affect the preview.
fn has_plan_content_changed(previous: Option<&Option<Arc<SavedPlan>>>, next: Option<&Option<Arc<SavedPlan>>>) -> bool {
    match (previous, next) {
        (Some(Some(previous)), Some(Some(next))) => {
            !Arc::ptr_eq(&previous.board, &next.board) || previous.info != next.info
        }
        _ => true,
    }
}

/// Creates a node with a random id and a default title.
fn generate_node(node_type: NodeType, parent: Option<NodeId>) -> Node {
    let suffix = (js_sys::Math::random() * f64::from(u32::MAX)) as u32;
    Node { parent, ..Node::new(node_type, format!("{node_type}-{suffix:08x}"), format!("New {node_type}")) }
}
