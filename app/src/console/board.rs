//! A plan's nodes, with the order and progress that views derive from them.

use std::collections::HashMap;
use std::ops::{Add, Deref};
use std::sync::Arc;

use teamplane_model::id::{NodeId, TaskId};
use teamplane_model::plan::{Node, Schedule, Status};

use crate::text::matches_query;

/// An id by which a node can be looked up: its `NodeId`, or the `TaskId` of a task.
pub trait NodeKey: Deref<Target = str> {}

impl NodeKey for NodeId {}
impl NodeKey for TaskId {}

/// Task counts. Canceled tasks are excluded from both.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Progress {
    pub done_count: usize,
    pub total_count: usize,
}

impl Add for Progress {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { done_count: self.done_count + other.done_count, total_count: self.total_count + other.total_count }
    }
}

/// Every `index` refers to the slice that `get_nodes` returns.
#[derive(Default)]
pub struct Board {
    pub schedule: Schedule,
    /// Each node's number in the execution order, if it has one.
    pub order: Vec<Option<u32>>,
    /// The progress of each node's subtree.
    pub progress: Vec<Progress>,
    index_by_task_id: HashMap<TaskId, usize>,
}

impl Board {
    pub fn new(schedule: Schedule) -> Self {
        let graph = schedule.graph();
        let mut progress = vec![Progress::default(); graph.nodes().len()];
        for (index, _) in graph.list_outline().into_iter().rev() {
            let status = schedule.get_status(index);
            if graph.nodes()[index].is_task() && status != Status::Canceled {
                progress[index] = Progress { done_count: usize::from(status == Status::Done), total_count: 1 };
            }
            if let Some(parent) = graph.iter_self_and_ancestors(index).nth(1) {
                progress[parent] = progress[parent] + progress[index];
            }
        }
        let index_by_task_id =
            graph.nodes().iter().enumerate().filter_map(|(index, node)| Some((node.task_id.clone()?, index))).collect();
        Self { order: schedule.get_order().to_vec(), progress, index_by_task_id, schedule }
    }

    pub fn get_nodes(&self) -> &[Arc<Node>] {
        self.schedule.graph().nodes()
    }

    /// Tries `id` as a node id and then as a task id, whatever its type, because a URL parameter can hold either.
    pub fn find_index(&self, id: &impl NodeKey) -> Option<usize> {
        let id: &str = id;
        self.schedule.graph().find_index(id).or_else(|| self.index_by_task_id.get(id).copied())
    }

    pub fn find_node(&self, id: &impl NodeKey) -> Option<&Arc<Node>> {
        self.get_nodes().get(self.find_index(id)?)
    }

    /// Returns the title of the node `id`, or `id` itself if there is no such node.
    pub fn get_title<'a>(&'a self, id: &'a NodeId) -> &'a str {
        self.find_node(id).map_or(id.as_str(), |node| &node.title)
    }

    /// Returns the indexes of the modules that contain the node, from the innermost.
    pub fn list_ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        self.schedule.graph().iter_self_and_ancestors(index).skip(1)
    }

    pub fn get_parent(&self, index: usize) -> Option<usize> {
        self.list_ancestors(index).next()
    }

    /// Returns true if `index` is `root_index` or one of its descendants.
    pub fn is_in_subtree(&self, index: usize, root_index: usize) -> bool {
        self.schedule.graph().is_ancestor_or_self(root_index, index)
    }

    pub fn get_status(&self, index: usize) -> Status {
        self.schedule.get_status(index)
    }

    pub fn is_finished(&self, index: usize) -> bool {
        matches!(self.get_status(index), Status::Done | Status::Canceled)
    }

    /// Formats the node's number in the execution order, such as `#3`. The result is empty if it has none.
    pub fn format_order(&self, index: usize) -> String {
        self.order.get(index).copied().flatten().map(|order| format!("#{order}")).unwrap_or_default()
    }

    pub fn list_task_indexes(&self) -> impl Iterator<Item = usize> {
        (0..self.get_nodes().len()).filter(|index| self.get_nodes()[*index].is_task())
    }

    pub fn compute_total_progress(&self) -> Progress {
        self.list_task_indexes().map(|index| self.progress[index]).fold(Progress::default(), Add::add)
    }

    pub fn has_blocked_task(&self) -> bool {
        self.list_task_indexes().any(|index| self.get_status(index) == Status::Blocked)
    }

    /// Returns true if the node's order number, title and id together contain every term of `query`.
    pub fn is_match(&self, index: usize, query: &str) -> bool {
        let node = &self.get_nodes()[index];
        query.is_empty() || matches_query(query, &format!("{} {} {}", self.format_order(index), node.title, node.id))
    }

    pub fn search_nodes(&self, query: &str) -> impl Iterator<Item = &Arc<Node>> {
        self.get_nodes().iter().enumerate().filter(move |(index, _)| self.is_match(*index, query)).map(|(_, node)| node)
    }
}
