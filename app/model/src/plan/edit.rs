//! Edits to the plan, applied as an atomic batch.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use macro_rules_attribute::apply;
use serde::{Deserialize, Deserializer};

use super::{
    Change, Graph, MAX_NODES, MAX_TEXT_BYTES, MAX_TITLE_CHARS, Node, NodeType, PlanInfo, Position, deduplicate_items,
    is_single_line,
};
use crate::id::{ApprovalId, NodeId, TaskId};
use crate::{Error, ErrorCode, ErrorKind, Result, Scope, Spec};

/// Edit the plan with a batch of ops. A person's edit applies at once; an agent's waits for a person.
#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct EditPlan {
    pub ops: Vec<EditOp>,
    /// Required of a proposal.
    #[serde(alias = "note")]
    pub reason: String,
    /// Refuse if the plan was edited after this version. Claims and changes of status are not edits.
    pub version: Option<u64>,
}

operation!(EditPlan => EditOutcome, Spec::new_post("plan.edit", "/v1/plan/edit").allow_workers());

#[apply(unit_enum)]
pub enum EditStatus {
    Applied,
    SubmittedForApproval,
}

#[apply(wire)]
pub struct EditOutcome {
    pub status: EditStatus,
    pub approval_id: Option<ApprovalId>,
    pub version: u64,
    /// What changed or would change, a line each.
    pub diff: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, serde::Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum EditOp {
    InitBoard(PlanInfo),
    AddNode {
        node: NewNode,
    },
    UpdateNode {
        id: String,
        fields: NodeFields,
    },
    SetDeps {
        id: String,
        deps: Vec<String>,
    },
    /// Also drops the dependencies on it.
    RemoveNode {
        id: String,
    },
    #[serde(other)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unknown,
}

#[apply(wire)]
#[derive(Default)]
#[serde(default)]
pub struct NewNode {
    pub id: NodeId,
    #[serde(rename = "type")]
    pub node_type: NodeType,
    pub title: String,
    pub parent: Option<NodeId>,
    pub deps: Vec<String>,
    pub priority: Option<u8>,
    pub acceptance: Vec<String>,
    pub scope: Scope,
    pub verify: Vec<String>,
    pub note: Option<String>,
    pub pos: Option<Position>,
}

/// The fields to replace. An absent one stays; `null` clears `note`, `parent` or `pos`.
#[apply(wire)]
#[derive(Default)]
#[serde(default, deny_unknown_fields)]
pub struct NodeFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_present")]
    pub note: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acceptance: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_present")]
    pub parent: Option<Option<NodeId>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deps: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_present")]
    pub pos: Option<Option<Position>>,
    /// Always rejected: a status changes only through a task update.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
}

/// Deserializes a present field as `Some`, to distinguish `null` from an absent field.
fn deserialize_present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// A plan after a batch of ops.
#[derive(Debug, Clone)]
pub struct EditedPlan {
    pub graph: Graph,
    /// The new name and goal, if the batch set them.
    pub info: Option<PlanInfo>,
    pub changes: Vec<Change>,
}

/// Applies a batch and lints the result.
pub fn apply_ops(nodes: impl IntoIterator<Item = Arc<Node>>, ops: &[EditOp]) -> Result<EditedPlan> {
    let edited = Draft::new(nodes).apply_batch(ops)?;
    edited.graph.check_problems()?;
    Ok(edited)
}

impl EditOp {
    /// Returns the ids that the op references, or `None` if it could create a cycle or a dangling dependency.
    pub fn list_ids_if_link_free(&self) -> Option<Vec<&str>> {
        match self {
            Self::InitBoard(_) => Some(Vec::new()),
            Self::AddNode { node } if node.deps.is_empty() => {
                Some(node.parent.iter().chain([&node.id]).map(NodeId::as_str).collect())
            }
            Self::UpdateNode { id, fields: NodeFields { deps: None, parent: None, .. } } => Some(vec![id]),
            _ => None,
        }
    }
}

pub fn build_no_node_error(id: &str) -> Error {
    Error::new(ErrorKind::NotFound, ErrorCode::NoNode, format!("the plan has no node {id:?}"))
        .with_hint("list the plan's nodes to find the id")
}

/// A plan that is being edited. A rejected op leaves it unchanged.
#[derive(Debug, Clone, Default)]
pub struct Draft {
    nodes: HashMap<NodeId, Arc<Node>>,
    ids_by_task_id: HashMap<TaskId, NodeId>,
    child_counts: HashMap<NodeId, usize>,
    /// Each changed node's value before the first op.
    originals: BTreeMap<NodeId, Option<Arc<Node>>>,
    info: Option<PlanInfo>,
    next_rank: u64,
}

impl Draft {
    pub fn new(nodes: impl IntoIterator<Item = Arc<Node>>) -> Self {
        let mut draft = Self::default();
        for node in nodes {
            if let Some(task_id) = &node.task_id {
                draft.ids_by_task_id.insert(task_id.clone(), node.id.clone());
            }
            draft.replace_node(&node.id.clone(), Some(node));
        }
        draft
    }

    /// Builds a draft from part of a plan. Ops that change no links need only the nodes that they reference and those
    /// nodes' ancestors.
    pub fn from_partial_plan(nodes: impl IntoIterator<Item = Arc<Node>>, next_rank: u64) -> Self {
        Self { next_rank, ..Self::new(nodes) }
    }

    /// Applies `ops` and returns the result without linting it.
    pub fn apply_batch(mut self, ops: &[EditOp]) -> Result<EditedPlan> {
        for (op, number) in ops.iter().zip(1..) {
            self.apply_op(op).map_err(|error| Error { message: format!("op {number}: {}", error.message), ..error })?;
        }
        Ok(self.into_edited())
    }

    pub fn apply_op(&mut self, op: &EditOp) -> Result<()> {
        match op {
            EditOp::InitBoard(info) => self.set_plan_info(info),
            EditOp::AddNode { node } => self.add_node(node.clone()),
            EditOp::UpdateNode { id, fields } => self.update_node(id, fields.clone()),
            EditOp::SetDeps { id, deps } => {
                self.update_node(id, NodeFields { deps: Some(deps.clone()), ..Default::default() })
            }
            EditOp::RemoveNode { id } => self.remove_node(&self.resolve_node_id(id)),
            EditOp::Unknown => Err(Error::invalid(ErrorCode::UnknownOp, "there is no such op")
                .with_hint("use init_board, add_node, update_node, set_deps or remove_node")),
        }
    }

    /// Returns the edited plan without linting it.
    pub fn into_edited(mut self) -> EditedPlan {
        self.remove_dangling_dependencies();
        let to_change = |(id, before)| Change { before, after: self.nodes.get(&id).cloned() };
        let mut changes: Vec<_> = self.originals.into_iter().map(to_change).collect();
        changes.retain(|change| change.before != change.after);
        changes.sort_by_key(|change| change.get_node().map(|node| node.rank));
        EditedPlan { graph: Graph::new(self.nodes.into_values()), info: self.info, changes }
    }

    /// Removes every dependency on a node that this draft removed.
    fn remove_dangling_dependencies(&mut self) {
        let removed: HashSet<_> = self.originals.keys().filter(|id| !self.nodes.contains_key(*id)).cloned().collect();
        let dependents = self.nodes.values().filter(|node| node.deps.iter().any(|dep| removed.contains(dep)));
        for mut node in dependents.map(|node| Node::clone(node)).collect::<Vec<_>>() {
            node.deps.retain(|dep| !removed.contains(dep));
            self.record_change(&node.id.clone(), Some(node));
        }
    }

    fn set_plan_info(&mut self, info: &PlanInfo) -> Result<()> {
        if !is_single_line(&info.name, MAX_TITLE_CHARS) || info.goal.len() > MAX_TEXT_BYTES {
            let limits =
                format!("a name of one line, 1 to {MAX_TITLE_CHARS} characters, and a goal of {MAX_TEXT_BYTES} bytes");
            return Err(Error::invalid(ErrorCode::InvalidTitle, format!("a plan has {limits} at most")));
        }
        self.info = Some(info.clone());
        Ok(())
    }

    fn add_node(&mut self, new: NewNode) -> Result<()> {
        if self.nodes.contains_key(&self.resolve_node_id(&new.id)) {
            return Err(Error::invalid(ErrorCode::DupId, format!("the plan already has {:?}", new.id))
                .with_hint("choose another id"));
        }
        if self.nodes.len() >= MAX_NODES {
            return Err(Error::invalid(ErrorCode::PlanTooLarge, format!("a plan may have {MAX_NODES} nodes")));
        }
        let fields = NodeFields {
            note: Some(new.note),
            acceptance: Some(new.acceptance),
            scope: Some(new.scope),
            verify: Some(new.verify),
            priority: new.priority,
            parent: Some(new.parent),
            deps: Some(new.deps),
            pos: Some(new.pos),
            ..NodeFields::default()
        };
        self.store_node(Node { rank: self.next_rank, ..Node::new(new.node_type, new.id, new.title.trim()) }, fields)
    }

    fn update_node(&mut self, id: &str, fields: NodeFields) -> Result<()> {
        let node = self.nodes.get(&self.resolve_node_id(id)).ok_or_else(|| build_no_node_error(id))?;
        if fields.status.is_some() {
            return Err(Error::invalid(ErrorCode::StatusViaTaskUpdate, "an edit cannot change a status")
                .with_hint("change the status with a task update"));
        }
        self.store_node(Node::clone(node), fields)
    }

    fn store_node(&mut self, old: Node, fields: NodeFields) -> Result<()> {
        let is_not_blank = |text: &String| !text.trim().is_empty();
        let node = Node {
            title: fields.title.map_or(old.title, |title| title.trim().into()),
            note: fields.note.unwrap_or(old.note).filter(is_not_blank),
            acceptance: fields.acceptance.unwrap_or(old.acceptance).into_iter().filter(is_not_blank).collect(),
            scope: fields.scope.unwrap_or(old.scope),
            verify: fields.verify.unwrap_or(old.verify),
            priority: fields.priority.unwrap_or(old.priority),
            parent: fields.parent.unwrap_or(old.parent),
            deps: fields
                .deps
                .map_or(old.deps, |deps| deduplicate_items(deps.iter().map(|id| self.resolve_node_id(id)))),
            pos: fields.pos.unwrap_or(old.pos),
            ..old
        };
        node.validate_fields()?;
        let is_module = |id: &NodeId| self.nodes.get(id).is_some_and(|parent| !parent.is_task());
        if !node.parent.as_ref().map_or(!node.is_task(), is_module) {
            return Err(Error::invalid(
                ErrorCode::BadParent,
                format!("the parent of {} must be a module of the plan", node.id),
            )
            .with_hint("add the module first, in the same batch if you like"));
        }
        self.record_change(&node.id.clone(), Some(node));
        Ok(())
    }

    fn remove_node(&mut self, id: &NodeId) -> Result<()> {
        if self.child_counts.get(id).is_some_and(|&count| count > 0) {
            return Err(Error::invalid(ErrorCode::HasChildren, format!("{id} is not empty"))
                .with_hint("move or remove what it holds first"));
        }
        if self.nodes.contains_key(id) {
            self.record_change(id, None);
        }
        Ok(())
    }

    /// Returns the node id for `id`, which is a node id or a task id.
    fn resolve_node_id(&self, id: &str) -> NodeId {
        self.ids_by_task_id.get(id).map_or(id, NodeId::as_str).into()
    }

    fn record_change(&mut self, id: &NodeId, node: Option<Node>) {
        let before = self.replace_node(id, node.map(Arc::new));
        self.originals.entry(id.into()).or_insert(before);
    }

    fn replace_node(&mut self, id: &NodeId, node: Option<Arc<Node>>) -> Option<Arc<Node>> {
        let before = self.nodes.remove(id);
        if let Some(count) = before.as_ref().and_then(|old| self.child_counts.get_mut(old.parent.as_ref()?)) {
            *count -= 1;
        }
        if let Some(node) = node {
            if let Some(parent) = &node.parent {
                *self.child_counts.entry(parent.clone()).or_default() += 1;
            }
            self.next_rank = self.next_rank.max(node.rank + 1);
            self.nodes.insert(id.into(), node);
        }
        before
    }
}
