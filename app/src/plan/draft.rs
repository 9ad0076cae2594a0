//! Unsaved edits. Each edit stores the value that it replaced, for a three-way merge with concurrent saves.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use teamplane_model::id::NodeId;
use teamplane_model::plan::{EditOp, Node, NodeType};
use teamplane_model::{Error, ErrorCode, Result};

use super::field::{FieldName, FieldValues};
use crate::console::{Board, SavedPlan};
use crate::data::parse_json_value;

/// The id under which the plan's own name and goal are edited. It is not a valid id for a node.
pub const ROOT_ID: &str = ".";

/// Returns a node that represents the plan itself in a draft.
pub fn build_root_node(plan_name: &str) -> Node {
    Node::new(NodeType::Module, ROOT_ID, plan_name)
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ChangeKind {
    Added,
    Changed,
    Removed,
}

impl ChangeKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Changed => "changed",
            Self::Removed => "removed",
        }
    }
}

/// The fields that are required to add a node.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeStub {
    id: NodeId,
    #[serde(rename = "type")]
    node_type: NodeType,
    pub title: String,
    parent: Option<NodeId>,
}

impl NodeStub {
    /// Returns the op that adds the node without any edited field.
    pub fn to_add_op(&self) -> serde_json::Result<EditOp> {
        parse_json_value(&json!(self)).map(|node| EditOp::AddNode { node })
    }
}

/// The edits to one node. Drafts are persisted in session storage under the serialized names.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DraftEntry {
    pub id: NodeId,
    #[serde(rename = "mark")]
    pub kind: ChangeKind,
    /// The node's version at the time of the first edit.
    pub version: u64,
    /// Used to add the node, or to restore it if a concurrent save deletes it.
    #[serde(rename = "outline")]
    pub stub: NodeStub,
    /// The values that the edited fields had before the edit.
    #[serde(rename = "seen")]
    base_values: BTreeMap<FieldName, Value>,
    #[serde(rename = "mine")]
    local_values: BTreeMap<FieldName, Value>,
}

/// A field that the draft and a concurrent save set to different values.
#[derive(Clone)]
pub struct MergeConflict {
    pub node_id: NodeId,
    pub title: String,
    /// `None` if one side deleted the node. The values are then descriptions of the two outcomes.
    pub field: Option<FieldName>,
    pub local_value: Value,
    pub remote_value: Value,
}

#[derive(Clone, Copy)]
pub enum Resolution {
    KeepLocal,
    KeepRemote,
}

impl DraftEntry {
    fn new(node: &Node, kind: ChangeKind) -> Self {
        let stub = NodeStub {
            id: node.id.clone(),
            node_type: node.node_type,
            title: node.title.clone(),
            parent: node.parent.clone(),
        };
        Self {
            id: node.id.clone(),
            kind,
            version: node.version,
            stub,
            base_values: BTreeMap::new(),
            local_values: BTreeMap::new(),
        }
    }

    fn get_parent(&self) -> Option<NodeId> {
        match self.local_values.get(&FieldName::Parent) {
            Some(parent) => parse_json_value(parent).ok(),
            None => self.stub.parent.clone(),
        }
    }

    fn revert_field(&mut self, field: FieldName) {
        self.base_values.remove(&field);
        self.local_values.remove(&field);
    }

    /// `remote` holds the node's currently saved fields, and is `None` if the node has been deleted.
    pub fn find_conflicts(&self, remote: Option<&FieldValues>) -> Vec<MergeConflict> {
        let build_conflict = |field, local_value: Value, remote_value: Value| MergeConflict {
            node_id: self.id.clone(),
            title: self.stub.title.clone(),
            field,
            local_value,
            remote_value,
        };
        match (self.kind, remote) {
            (ChangeKind::Added, _) | (ChangeKind::Removed, None) => vec![],
            (ChangeKind::Removed, Some(_)) => {
                vec![build_conflict(None, "Delete it".into(), "Keep it with their changes".into())]
            }
            (ChangeKind::Changed, None) => vec![build_conflict(None, "Add it again".into(), "Leave it deleted".into())],
            (ChangeKind::Changed, Some(remote)) => {
                let mut conflicts = Vec::new();
                for (&field, local_value) in &self.local_values {
                    let Some(remote_value) = remote.get_value(field) else { continue };
                    let is_changed_remotely = Some(remote_value) != self.base_values.get(&field);
                    if is_changed_remotely && remote_value != local_value && !field.is_merged_automatically() {
                        conflicts.push(build_conflict(Some(field), local_value.clone(), remote_value.clone()));
                    }
                }
                conflicts
            }
        }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    pub entries: Vec<DraftEntry>,
}

impl Draft {
    fn find_entry(&self, id: &NodeId) -> Option<&DraftEntry> {
        self.entries.iter().find(|entry| entry.id == *id)
    }

    pub fn get_edited_value(&self, id: &NodeId, field: FieldName) -> Option<&Value> {
        self.find_entry(id)?.local_values.get(&field)
    }

    pub fn add_node(&mut self, node: &Node) {
        self.entries.push(DraftEntry::new(node, ChangeKind::Added));
    }

    /// Changes `field` from `old_value` to `new_value`. Restoring the saved value removes the edit from the draft.
    pub fn set_field(&mut self, node: &Node, field: FieldName, old_value: Value, new_value: Value) {
        if self.find_entry(&node.id).is_none() {
            self.entries.push(DraftEntry::new(node, ChangeKind::Changed));
        }
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.id == node.id) {
            let base_value = entry.base_values.entry(field).or_insert(old_value);
            if *base_value == new_value {
                entry.revert_field(field);
            } else {
                entry.local_values.insert(field, new_value);
            }
        }
        self.remove_empty_entries();
    }

    /// Like `set_field`, with the old value taken from `node`.
    pub fn replace_field(&mut self, node: &Node, field: FieldName, new_value: Value) {
        let old_value = FieldValues::from_record(node).get_value(field).cloned().unwrap_or_default();
        self.set_field(node, field, old_value, new_value);
    }

    pub fn remove_node(&mut self, node: &Node) {
        let is_unsaved = self.find_entry(&node.id).is_some_and(|entry| entry.kind == ChangeKind::Added);
        self.entries.retain(|entry| entry.id != node.id);
        if !is_unsaved {
            self.entries.push(DraftEntry::new(node, ChangeKind::Removed));
        }
    }

    /// Applies `resolution`, so that `conflict` does not recur against the plan at `remote_version`.
    pub fn resolve_conflict(&mut self, conflict: &MergeConflict, resolution: Resolution, remote_version: u64) {
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.id == conflict.node_id) else { return };
        match (conflict.field, resolution) {
            (Some(field), Resolution::KeepLocal) => {
                entry.base_values.insert(field, conflict.remote_value.clone());
            }
            (Some(field), Resolution::KeepRemote) => entry.revert_field(field),
            (None, Resolution::KeepLocal) if entry.kind == ChangeKind::Changed => entry.kind = ChangeKind::Added,
            (None, Resolution::KeepLocal) => entry.version = remote_version,
            (None, Resolution::KeepRemote) => {
                entry.kind = ChangeKind::Changed;
                entry.local_values.clear();
            }
        }
        self.remove_empty_entries();
    }

    fn remove_empty_entries(&mut self) {
        self.entries.retain(|entry| entry.kind != ChangeKind::Changed || !entry.local_values.is_empty());
    }

    /// Builds one op per entry against `plan`: additions with parents first, then changes, then removals.
    pub fn build_ops(&self, plan: &SavedPlan) -> Vec<(&DraftEntry, Result<EditOp>)> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|entry| match entry.kind {
            ChangeKind::Added => (0, self.count_added_ancestors(entry)),
            ChangeKind::Changed => (1, 0),
            ChangeKind::Removed => (2, 0),
        });
        entries.into_iter().map(|entry| (entry, self.build_op(entry, plan))).collect()
    }

    /// The count is capped at the number of entries, because a draft can contain a cycle of parents.
    fn count_added_ancestors(&self, entry: &DraftEntry) -> usize {
        let find_added_parent = |entry: &DraftEntry| {
            self.find_entry(&entry.get_parent()?).filter(|parent| parent.kind == ChangeKind::Added)
        };
        let ancestors = std::iter::successors(find_added_parent(entry), |parent| find_added_parent(parent));
        ancestors.take(self.entries.len()).count()
    }

    fn build_op(&self, entry: &DraftEntry, plan: &SavedPlan) -> Result<EditOp> {
        let apply_edits = |mut values: FieldValues| {
            for (&field, value) in &entry.local_values {
                let is_deps = field == FieldName::Deps;
                values
                    .set_value(field, if is_deps { json!(self.merge_deps(entry, &plan.board)) } else { value.clone() });
            }
            values.into_json()
        };
        let op = match entry.kind {
            _ if entry.id == ROOT_ID => {
                parse_json_value(&apply_edits(FieldValues::from_record(&plan.info))).map(EditOp::InitBoard)
            }
            ChangeKind::Added => parse_json_value(&apply_edits(FieldValues::from_record(&entry.stub)))
                .map(|node| EditOp::AddNode { node }),
            ChangeKind::Changed => parse_json_value(&apply_edits(FieldValues::default()))
                .map(|fields| EditOp::UpdateNode { id: entry.id.to_string(), fields }),
            ChangeKind::Removed => Ok(EditOp::RemoveNode { id: entry.id.to_string() }),
        };
        op.map_err(|cause| Error::invalid(ErrorCode::InvalidEdit, cause.to_string()))
    }

    /// Returns the dependencies in `saved_board`, plus those that `entry` added and minus those that it removed.
    fn merge_deps(&self, entry: &DraftEntry, saved_board: &Board) -> Vec<NodeId> {
        let parse_deps = |values: &BTreeMap<FieldName, Value>| -> Vec<NodeId> {
            values.get(&FieldName::Deps).and_then(|deps| parse_json_value(deps).ok()).unwrap_or_default()
        };
        let base_deps = parse_deps(&entry.base_values);
        let local_deps = parse_deps(&entry.local_values);
        let remote_deps = saved_board.find_node(&entry.id).into_iter().flat_map(|node| &node.deps);
        let retained = remote_deps.filter(|id| local_deps.contains(id) || !base_deps.contains(id));
        let added = local_deps.iter().filter(|id| !base_deps.contains(id));
        let is_known = |id: &&NodeId| saved_board.find_node(*id).is_some() || self.find_entry(id).is_some();
        retained.chain(added).filter(is_known).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use teamplane_model::plan::Schedule;

    use super::*;

    fn build_task(id: &str, deps: &[&str]) -> Node {
        let deps = deps.iter().copied().map(NodeId::from).collect();
        Node { parent: Some("m".into()), deps, ..Node::new(NodeType::Task, id, id) }
    }

    fn list_conflicts(draft: &Draft, remote: &Node) -> Vec<MergeConflict> {
        draft.entries[0].find_conflicts(Some(&FieldValues::from_record(remote)))
    }

    #[test]
    fn reports_conflict_only_for_field_with_different_concurrent_value() {
        let node = build_task("a", &[]);
        let mut draft = Draft::default();
        draft.set_field(&node, FieldName::Title, json!("a"), json!("local"));
        assert!(list_conflicts(&draft, &Node { priority: 1, ..node.clone() }).is_empty());
        assert!(list_conflicts(&draft, &Node { title: "local".into(), ..node.clone() }).is_empty());

        let remote = Node { title: "remote".into(), ..node };
        let conflict = list_conflicts(&draft, &remote).remove(0);
        let mut reverted_draft = draft.clone();
        reverted_draft.resolve_conflict(&conflict, Resolution::KeepRemote, 2);
        assert!(reverted_draft.entries.is_empty());
        draft.resolve_conflict(&conflict, Resolution::KeepLocal, 2);
        assert!(list_conflicts(&draft, &remote).is_empty());
    }

    #[test]
    fn merges_dependencies_as_a_set() {
        let mut draft = Draft::default();
        draft.set_field(&build_task("a", &["b"]), FieldName::Deps, json!(["b"]), json!(["c"]));
        let nodes = [Node::new(NodeType::Module, "m", "m"), build_task("a", &["b", "d"])];
        let nodes = nodes.into_iter().chain(["b", "c", "d"].map(|id| build_task(id, &[]))).map(Arc::new);
        assert_eq!(draft.merge_deps(&draft.entries[0], &Board::new(Schedule::new(nodes))), ["d", "c"]);
    }

    #[test]
    fn removes_entry_when_saved_value_is_restored() {
        let node = build_task("a", &[]);
        let mut draft = Draft::default();
        draft.set_field(&node, FieldName::Title, json!("a"), json!("b"));
        draft.set_field(&node, FieldName::Title, json!("b"), json!("a"));
        assert!(draft.entries.is_empty());
    }

    #[test]
    fn round_trips_session_storage_format() {
        let stored = json!({ "entries": [{
            "id": "a",
            "mark": "Changed",
            "version": 3,
            "outline": { "id": "a", "type": "task", "title": "a", "parent": "m" },
            "seen": { "title": "a" },
            "mine": { "title": "b" },
        }] });
        let draft: Draft = parse_json_value(&stored).unwrap();
        assert_eq!(json!(draft), stored);
    }
}
