//! Scheduling: which tasks are ready, in which order, and what blocks the others.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::{Arc, OnceLock};

use macro_rules_attribute::apply;

use super::graph::{NodeAttributes, Vertex};
use super::{Graph, Node, Status};
use crate::id::NodeId;

/// A plan with its progress. Indices are those of `graph().nodes()`.
#[derive(Debug, Clone, Default)]
pub struct Schedule {
    graph: Graph,
    dependents: Vec<Vec<usize>>,
    /// Whether each node or one of its ancestors is canceled.
    canceled: Vec<bool>,
    /// Whether each node's subtree contains a task.
    has_tasks: Vec<bool>,
    /// For each vertex, the number of unfinished tasks on the longest path that starts at it.
    chain_lengths: Vec<u32>,
    progress: Progress,
    ready_keys: BTreeSet<SortKey>,
    started_count: u32,
    badges: OnceLock<Vec<Option<u32>>>,
}

/// The order of ready tasks: priority, then the longest dependent chain, then the node index.
type SortKey = (u8, Reverse<u32>, usize);

#[derive(Debug, Clone, Default)]
struct Progress {
    /// For a task, 1 until it is finished. For a module, the number of its children that have unfinished tasks.
    unfinished: Vec<u32>,
    /// For each node, the number of its unmet dependencies, plus 1 while its parent has any.
    unmet: Vec<u32>,
}

/// An unmet dependency of a node.
#[apply(wire)]
pub struct Obstacle {
    pub id: NodeId,
    pub title: String,
    pub status: Status,
    /// The module from which the dependency is inherited.
    pub through: Option<NodeId>,
    /// Whether the dependency can never be met: it is canceled, or a module without tasks.
    pub dead: bool,
}

impl Schedule {
    pub fn new(nodes: impl IntoIterator<Item = Arc<Node>>) -> Self {
        Graph::new(nodes).into()
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Returns the displayed status. `ready`, a module's `done` and inherited cancellation are derived.
    pub fn get_status(&self, index: usize) -> Status {
        let node = self.graph.attributes[index];
        match node.status {
            Status::Done if node.is_task => Status::Done,
            _ if self.canceled[index] => Status::Canceled,
            _ if !node.is_task && self.is_dependency_met(index, &self.progress) => Status::Done,
            _ if !node.is_task => Status::Planned,
            Status::Planned | Status::Ready if self.progress.unmet[index] == 0 => Status::Ready,
            Status::Ready => Status::Planned,
            stored => stored,
        }
    }

    /// Returns the ready tasks with their indices, the most urgent first.
    pub fn iter_ready_tasks(&self) -> impl Iterator<Item = (usize, &Arc<Node>)> {
        self.ready_keys.iter().map(|&(.., index)| (index, &self.graph.nodes[index]))
    }

    /// Returns the number of tasks that are done or in progress, which is the badge of the task claimed last.
    pub fn get_started_count(&self) -> u32 {
        self.started_count
    }

    fn is_task_started(&self, index: usize) -> bool {
        self.graph.attributes[index].is_task && matches!(self.get_status(index), Status::Done | Status::Doing)
    }

    /// Returns the unmet dependencies of the node at `index` and of its ancestors.
    pub fn list_obstacles(&self, index: usize) -> Vec<Obstacle> {
        let nodes = &self.graph.nodes;
        let waiting = self.graph.iter_self_and_ancestors(index).take_while(|&owner| self.progress.unmet[owner] > 0);
        let deps = waiting.flat_map(|owner| self.graph.deps[owner].iter().map(move |&dep| (owner, dep)));
        let obstacle = |(owner, dep): (usize, usize)| Obstacle {
            id: nodes[dep].id.clone(),
            title: nodes[dep].title.clone(),
            status: self.get_status(dep),
            through: if owner == index { None } else { Some(nodes[owner].id.clone()) },
            dead: self.progress.unfinished[dep] == 0,
        };
        deps.filter(|&(_, dep)| !self.is_dependency_met(dep, &self.progress)).map(obstacle).collect()
    }

    /// Returns each pair of an unfinished node and a direct dependency of it that can never be met.
    pub fn iter_unsatisfiable_dependencies(&self) -> impl Iterator<Item = (&Arc<Node>, &Arc<Node>)> {
        let nodes = &self.graph.nodes;
        let progress = &self.progress;
        let dead = (0..nodes.len())
            .filter(|&index| progress.unfinished[index] == 0 && !self.is_dependency_met(index, progress));
        let pairs = dead.flat_map(|dep| self.dependents[dep].iter().map(move |&index| (index, dep)));
        pairs.filter(|&(index, _)| progress.unfinished[index] > 0).map(|(index, dep)| (&nodes[index], &nodes[dep]))
    }

    /// The `#N` badge at each position: done tasks, those in progress, then the order in which one worker
    /// would get the rest. Modules and canceled tasks have none.
    pub fn get_order(&self) -> &[Option<u32>] {
        self.badges.get_or_init(|| self.compute_order())
    }

    fn compute_order(&self) -> Vec<Option<u32>> {
        let Graph { nodes, attributes, .. } = &self.graph;
        let tasks = || self.graph.sorted_vertices.iter().filter_map(|vertex| self.get_completed_task(*vertex));
        let mut sequence: Vec<_> = tasks().filter(|&index| self.is_task_started(index)).collect();
        sequence.sort_by_cached_key(|&index| (nodes[index].status != Status::Done, nodes[index].started_at));

        let mut progress = self.progress.clone();
        for &index in &sequence {
            self.mark_task_done(index, &mut progress, |_| {});
        }
        let entry = |index: usize| {
            Reverse((
                attributes[index].status == Status::Blocked || attributes[index].is_unsorted,
                self.build_sort_key(index),
            ))
        };
        let is_free = |&index: &usize| progress.unfinished[index] > 0 && progress.unmet[index] == 0;
        let mut free: BinaryHeap<_> = tasks().filter(is_free).map(entry).collect();
        while let Some(Reverse((_, (.., index)))) = free.pop() {
            sequence.push(index);
            self.mark_task_done(index, &mut progress, |unblocked| free.push(entry(unblocked)));
        }
        // Tasks with a dependency that can never be met come last.
        sequence.extend(tasks().filter(|&index| progress.unfinished[index] > 0));

        let mut badges = vec![None; nodes.len()];
        for (index, badge) in sequence.into_iter().zip(1..) {
            badges[index] = Some(badge);
        }
        badges
    }

    /// Returns the longest chain of unfinished tasks, first to last.
    pub fn find_critical_path(&self) -> Vec<&Arc<Node>> {
        let is_open = |&index: &usize| self.graph.attributes[index].is_task && self.progress.unfinished[index] > 0;
        let chain_key = |vertex: &Vertex| (self.chain_lengths[vertex.to_slot_index()], Reverse(vertex.to_node_index()));
        let mut current = (0..self.graph.nodes.len()).filter(is_open).map(Vertex::Start).max_by_key(chain_key);
        let mut path = Vec::new();
        while let Some(vertex) = current.filter(|vertex| self.chain_lengths[vertex.to_slot_index()] > 0) {
            if let Vertex::Start(index) = vertex
                && is_open(&index)
            {
                path.push(&self.graph.nodes[index]);
            }
            current = self.list_successors(vertex).max_by_key(chain_key);
        }
        path
    }

    /// Applies a new or changed `node` incrementally. Returns false if the schedule must be rebuilt instead.
    pub fn try_update_node(&mut self, node: &Arc<Node>) -> bool {
        self.badges.take();
        let Some(index) = self.graph.find_index(&node.id).or_else(|| self.append_task(node)) else { return false };
        let old = &self.graph.nodes[index];
        let shape = |node: &Node| (node.node_type, node.priority, node.rank);
        let is_same_shape = shape(old) == shape(node) && old.parent == node.parent && old.deps == node.deps;
        let is_transition_incremental = match node.status {
            Status::Done => self.progress.unmet[index] == 0,
            Status::Canceled => self.is_independent(index),
            _ => true,
        };
        let is_incremental = node.is_task() && !old.is_finished() && is_transition_incremental;
        if !(is_same_shape && (is_incremental || old.status == node.status)) {
            return false;
        }
        self.started_count -= u32::from(self.is_task_started(index));
        self.graph.nodes[index] = node.clone();
        self.graph.attributes[index] = NodeAttributes::from_node(node);
        self.canceled[index] |= node.status == Status::Canceled;
        self.started_count += u32::from(self.is_task_started(index));
        let mut affected = vec![index];
        if node.is_finished() && node.is_task() {
            let mut progress = std::mem::take(&mut self.progress);
            self.mark_task_done(index, &mut progress, |unblocked| affected.push(unblocked));
            self.progress = progress;
        }
        for index in affected {
            match self.get_status(index) {
                Status::Ready => self.ready_keys.insert(self.build_sort_key(index)),
                _ => self.ready_keys.remove(&self.build_sort_key(index)),
            };
        }
        true
    }

    /// Returns true if neither the node nor an ancestor has a dependency or a dependent, as is typical in the inbox.
    fn is_independent(&self, index: usize) -> bool {
        self.graph
            .iter_self_and_ancestors(index)
            .all(|index| self.graph.deps[index].is_empty() && self.dependents[index].is_empty())
    }

    /// Appends `task` as planned and returns its index, or `None` unless its module is independent and not canceled.
    fn append_task(&mut self, task: &Node) -> Option<usize> {
        let module = self
            .graph
            .find_index(task.parent.as_ref()?)
            .filter(|&parent_index| self.is_independent(parent_index) && !self.canceled[parent_index])?;
        let index = self.graph.append_task(Node { status: Status::Planned, ..task.clone() }, module)?;
        self.dependents.push(Vec::new());
        self.canceled.push(false);
        self.has_tasks.push(false);
        self.chain_lengths.extend([1, 0]);
        self.progress.unmet.push(0);
        self.progress.unfinished.push(0);
        let mut was_finished = true;
        for ancestor in self.graph.iter_self_and_ancestors(index) {
            self.has_tasks[ancestor] = true;
            self.progress.unfinished[ancestor] += u32::from(was_finished);
            was_finished &= self.progress.unfinished[ancestor] == 1;
        }
        Some(index)
    }

    fn build_sort_key(&self, index: usize) -> SortKey {
        (
            self.graph.attributes[index].priority,
            Reverse(self.chain_lengths[Vertex::Start(index).to_slot_index()]),
            index,
        )
    }

    fn get_completed_task(&self, vertex: Vertex) -> Option<usize> {
        match vertex {
            Vertex::End(index) if self.graph.attributes[index].is_task => Some(index),
            _ => None,
        }
    }

    /// Returns true if a dependency on the node at `index` is met.
    fn is_dependency_met(&self, index: usize, progress: &Progress) -> bool {
        let node = self.graph.attributes[index];
        let is_marked_done = node.status == Status::Done;
        progress.unfinished[index] == 0 && (is_marked_done || (self.has_tasks[index] && !self.canceled[index]))
    }

    /// Returns the direct successors of `vertex` that have unfinished tasks.
    fn list_successors(&self, vertex: Vertex) -> impl Iterator<Item = Vertex> {
        let (starting, ending) = match vertex {
            Vertex::Start(index) => {
                (&self.graph.children[index], Some(index).filter(|&index| self.graph.attributes[index].is_task))
            }
            Vertex::End(index) => (&self.dependents[index], self.graph.parents[index]),
        };
        let all = starting.iter().copied().map(Vertex::Start).chain(ending.map(Vertex::End));
        all.filter(|next| self.progress.unfinished[next.to_node_index()] > 0)
    }

    /// Marks `task` as done in `progress`, and calls `on_unblocked` for each unfinished task that has no unmet
    /// dependency left.
    fn mark_task_done(&self, task: usize, progress: &mut Progress, mut on_unblocked: impl FnMut(usize)) {
        if progress.unfinished[task] == 0 {
            return;
        }
        let mut pending: Vec<usize> = Vec::new();
        for index in self.graph.iter_self_and_ancestors(task) {
            progress.unfinished[index] -= 1;
            if progress.unfinished[index] > 0 {
                break;
            }
            pending.extend(&self.dependents[index]);
        }
        while let Some(index) = pending.pop() {
            progress.unmet[index] -= 1;
            if progress.unmet[index] == 0 {
                pending.extend(&self.graph.children[index]);
                if progress.unfinished[index] > 0 && self.graph.attributes[index].is_task {
                    on_unblocked(index);
                }
            }
        }
    }

    fn count_progress(&mut self) {
        let Graph { attributes, parents, preorder, deps, .. } = &self.graph;
        for &index in preorder {
            self.canceled[index] = attributes[index].status == Status::Canceled
                || parents[index].is_some_and(|parent_index| self.canceled[parent_index]);
        }
        for &index in preorder.iter().rev() {
            if attributes[index].is_task {
                self.has_tasks[index] = true;
                self.progress.unfinished[index] =
                    u32::from(!self.canceled[index] && attributes[index].status != Status::Done);
            }
            if let Some(parent) = parents[index] {
                self.has_tasks[parent] |= self.has_tasks[index];
                self.progress.unfinished[parent] += self.progress.unfinished[index].min(1);
            }
        }
        for &index in preorder {
            self.progress.unmet[index] =
                parents[index].map_or(0, |parent_index| self.progress.unmet[parent_index].min(1));
            for &dep in &deps[index] {
                self.dependents[dep].push(index);
                self.progress.unmet[index] += u32::from(!self.is_dependency_met(dep, &self.progress));
            }
        }
    }
}

impl From<Graph> for Schedule {
    fn from(graph: Graph) -> Self {
        let size = graph.nodes.len();
        let mut schedule = Self {
            graph,
            dependents: vec![Vec::new(); size],
            canceled: vec![false; size],
            has_tasks: vec![false; size],
            chain_lengths: vec![0; 2 * size],
            progress: Progress { unfinished: vec![0; size], unmet: vec![0; size] },
            ready_keys: BTreeSet::new(),
            started_count: 0,
            badges: OnceLock::new(),
        };
        schedule.count_progress();
        for &vertex in schedule.graph.sorted_vertices.iter().rev() {
            let is_task_start = matches!(vertex, Vertex::Start(index) if schedule.graph.attributes[index].is_task);
            let successor_length =
                schedule.list_successors(vertex).map(|next| schedule.chain_lengths[next.to_slot_index()]).max();
            schedule.chain_lengths[vertex.to_slot_index()] = u32::from(is_task_start) + successor_length.unwrap_or(0);
        }
        let ready = (0..size).filter(|&index| schedule.get_status(index) == Status::Ready);
        schedule.ready_keys = ready.map(|index| schedule.build_sort_key(index)).collect();
        schedule.started_count = (0..size).map(|index| u32::from(schedule.is_task_started(index))).sum();
        schedule
    }
}
