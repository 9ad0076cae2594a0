//! The plan's tree and dependency graph, validated in linear time and without recursion.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use macro_rules_attribute::apply;
use serde_json::json;

use super::{Node, Status};
use crate::id::NodeId;
use crate::{Error, ErrorCode, Result};

const MAX_PROBLEMS_SHOWN: usize = 20;
const MAX_PATH_SHOWN: usize = 40;

#[apply(unit_enum)]
pub enum ProblemKind {
    DuplicateId,
    BadParent,
    UnknownDependency,
    Cycle,
}

#[apply(wire)]
pub struct Problem {
    pub kind: ProblemKind,
    pub id: NodeId,
    /// The dependency of `id` whose removal resolves the problem.
    pub dependency: Option<NodeId>,
    /// A cycle, in which each node depends on the next and the last equals the first. A long cycle is truncated with
    /// `…`.
    pub path: Vec<NodeId>,
    pub message: String,
}

/// The plan's nodes, indexed in creation order. An invalid edge is omitted and reported in `problems`.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub(super) nodes: Vec<Arc<Node>>,
    pub(super) attributes: Vec<NodeAttributes>,
    positions: HashMap<NodeId, usize>,
    pub(super) parents: Vec<Option<usize>>,
    pub(super) children: Vec<Vec<usize>>,
    pub(super) deps: Vec<Vec<usize>>,
    /// Node indices in depth-first pre-order.
    pub(super) preorder: Vec<usize>,
    /// For each node, the range of `preorder` that its subtree occupies.
    pub(super) spans: Vec<std::ops::Range<usize>>,
    /// Every vertex, in topological order.
    pub(super) sorted_vertices: Vec<Vertex>,
    problems: Vec<Problem>,
}

/// The node fields that scheduling reads in its inner loops, stored apart from the nodes for cache locality.
#[derive(Debug, Clone, Copy)]
pub(super) struct NodeAttributes {
    pub is_task: bool,
    pub is_unsorted: bool,
    pub status: Status,
    pub priority: u8,
}

impl NodeAttributes {
    pub fn from_node(node: &Node) -> Self {
        Self { is_task: node.is_task(), is_unsorted: node.is_unsorted(), status: node.status, priority: node.priority }
    }
}

/// The start or the end of a node. With two vertices per node, inherited dependencies need no edges of their own.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Vertex {
    Start(usize),
    End(usize),
}

impl Vertex {
    pub(super) fn to_node_index(self) -> usize {
        let (Self::Start(index) | Self::End(index)) = self;
        index
    }

    pub(super) fn to_slot_index(self) -> usize {
        2 * self.to_node_index() + usize::from(matches!(self, Self::End(_)))
    }
}

impl Graph {
    pub fn new(nodes: impl IntoIterator<Item = Arc<Node>>) -> Self {
        let mut nodes: Vec<_> = nodes.into_iter().collect();
        nodes.sort_by_cached_key(|node| node.rank);
        let mut graph = Self { positions: HashMap::with_capacity(nodes.len()), ..Self::default() };
        for node in nodes {
            let next_index = graph.nodes.len();
            let first_index = *graph.positions.entry(node.id.clone()).or_insert(next_index);
            if first_index == next_index {
                graph.attributes.push(NodeAttributes::from_node(&node));
                graph.nodes.push(node);
            } else {
                graph.problems.push(build_problem(
                    ProblemKind::DuplicateId,
                    &node,
                    format!("two nodes are {}", node.id),
                ));
            }
        }
        graph.link_tree();
        graph.link_dependencies();
        graph.sort_topologically();
        graph
    }

    /// Appends `task` to `module` and returns its index, or `None` unless it has no dependencies and the highest rank.
    pub(super) fn append_task(&mut self, task: Node, module: usize) -> Option<usize> {
        let is_last = self.nodes.last().is_some_and(|last| last.rank < task.rank);
        if !is_last || !task.is_task() || !task.deps.is_empty() || self.attributes[module].is_task {
            return None;
        }
        let index = self.nodes.len();
        let outline_index = self.spans[module].end;
        let module_end = self.sorted_vertices.iter().rposition(|vertex| *vertex == Vertex::End(module))?;
        self.sorted_vertices.splice(module_end..module_end, [Vertex::Start(index), Vertex::End(index)]);
        for &later in &self.preorder[outline_index..] {
            self.spans[later] = self.spans[later].start + 1..self.spans[later].end + 1;
        }
        for ancestor in self.iter_self_and_ancestors(module).collect::<Vec<_>>() {
            self.spans[ancestor].end += 1;
        }
        self.preorder.insert(outline_index, index);
        self.spans.push(outline_index..outline_index + 1);
        self.children[module].push(index);
        self.children.push(Vec::new());
        self.parents.push(Some(module));
        self.deps.push(Vec::new());
        self.attributes.push(NodeAttributes::from_node(&task));
        self.positions.insert(task.id.clone(), index);
        self.nodes.push(Arc::new(task));
        Some(index)
    }

    pub fn nodes(&self) -> &[Arc<Node>] {
        &self.nodes
    }

    pub fn get_node(&self, id: &str) -> Option<&Arc<Node>> {
        self.find_index(id).map(|index| &self.nodes[index])
    }

    /// Returns the index of the node `id` in `nodes()`.
    pub fn find_index(&self, id: &str) -> Option<usize> {
        self.positions.get(id).copied()
    }

    /// Returns each node's index and depth, in depth-first pre-order.
    pub fn list_outline(&self) -> Vec<(usize, usize)> {
        let mut depths = vec![0; self.nodes.len()];
        let with_depth = |&index: &usize| {
            depths[index] = self.parents[index].map_or(0, |parent| depths[parent] + 1);
            (index, depths[index])
        };
        self.preorder.iter().map(with_depth).collect()
    }

    /// Returns true if `inner` is `outer` or a descendant of it.
    pub fn is_ancestor_or_self(&self, outer: usize, inner: usize) -> bool {
        self.spans[outer].contains(&self.spans[inner].start)
    }

    /// Returns `index` and the indices of its descendants.
    pub fn iter_subtree(&self, index: usize) -> impl Iterator<Item = usize> {
        self.preorder[self.spans[index].clone()].iter().copied()
    }

    /// Returns `index`, then its ancestors from the nearest to the root.
    pub fn iter_self_and_ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |&descendant| self.parents[descendant])
    }

    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// Fails with `plan_invalid` if the plan has problems. The message is that of the first problem.
    pub fn check_problems(&self) -> Result<()> {
        let Some(first) = self.problems.first() else { return Ok(()) };
        let shown = &self.problems[..self.problems.len().min(MAX_PROBLEMS_SHOWN)];
        let error = Error::invalid(ErrorCode::PlanInvalid, &first.message).with_details(json!({ "problems": shown }));
        Err(match &first.dependency {
            Some(dependency) => error.with_hint(format!("drop the dependency of {} on {dependency}", first.id)),
            None => error,
        })
    }

    fn link_tree(&mut self) {
        self.children = vec![Vec::new(); self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            let parent = node
                .parent
                .as_ref()
                .and_then(|id| self.find_index(id))
                .filter(|&parent_index| !self.attributes[parent_index].is_task);
            match parent {
                Some(parent) => self.children[parent].push(index),
                None if node.is_task() || node.parent.is_some() => {
                    let message = format!("the parent of {} must be a module of the plan", node.id);
                    self.problems.push(build_problem(ProblemKind::BadParent, node, message));
                }
                None => {}
            }
            self.parents.push(parent);
        }
        self.break_parent_cycles();

        let mut pending: Vec<_> = (0..self.nodes.len()).rev().filter(|&index| self.parents[index].is_none()).collect();
        self.spans = vec![0..0; self.nodes.len()];
        while let Some(index) = pending.pop() {
            self.spans[index] = self.preorder.len()..self.preorder.len() + 1;
            self.preorder.push(index);
            pending.extend(self.children[index].iter().rev());
        }
        for &index in self.preorder.iter().rev() {
            if let Some(parent) = self.parents[index] {
                self.spans[parent].end = self.spans[parent].end.max(self.spans[index].end);
            }
        }
    }

    fn break_parent_cycles(&mut self) {
        let mut reached_from = vec![None; self.nodes.len()];
        for origin in 0..self.nodes.len() {
            let mut index = origin;
            while let (None, Some(parent)) = (reached_from[index], self.parents[index]) {
                reached_from[index] = Some(origin);
                if reached_from[parent] == Some(origin) {
                    self.parents[index] = None;
                    self.children[parent].retain(|&child| child != index);
                    let message = format!("the module {} would lie inside itself", self.nodes[index].id);
                    self.problems.push(build_problem(ProblemKind::BadParent, &self.nodes[index], message));
                }
                index = parent;
            }
        }
    }

    fn link_dependencies(&mut self) {
        for (index, node) in self.nodes.iter().enumerate() {
            let mut deps = Vec::with_capacity(node.deps.len());
            for id in &node.deps {
                let (kind, reason) = match self.find_index(id) {
                    None => (ProblemKind::UnknownDependency, "which is not in the plan"),
                    Some(dep) if dep == index => (ProblemKind::Cycle, "which is itself"),
                    Some(dep) if self.is_ancestor_or_self(index, dep) => (ProblemKind::Cycle, "which lies inside it"),
                    Some(dep) if self.is_ancestor_or_self(dep, index) => (ProblemKind::Cycle, "which holds it"),
                    Some(dep) => {
                        deps.push(dep);
                        continue;
                    }
                };
                let mut base_problem = build_problem(kind, node, format!("{} depends on {id}, {reason}", node.id));
                if kind == ProblemKind::Cycle {
                    base_problem.path = vec![node.id.clone(), id.clone(), node.id.clone()];
                    base_problem.message =
                        format!("cycle: {} ({})", base_problem.path.join(" → "), base_problem.message);
                }
                self.problems.push(Problem { dependency: Some(id.clone()), ..base_problem });
            }
            self.deps.push(deps);
        }
    }

    /// Returns the `nth` direct predecessor of `vertex`.
    pub(super) fn get_predecessor(&self, vertex: Vertex, nth: usize) -> Option<Vertex> {
        match (vertex, nth) {
            (Vertex::Start(index), _) if nth == self.deps[index].len() => self.parents[index].map(Vertex::Start),
            (Vertex::Start(index), _) => self.deps[index].get(nth).copied().map(Vertex::End),
            (Vertex::End(index), _) if nth == self.children[index].len() => Some(Vertex::Start(index)),
            (Vertex::End(index), _) => self.children[index].get(nth).copied().map(Vertex::End),
        }
    }

    /// Fills `sorted_vertices` by an iterative depth-first search that breaks each cycle it finds.
    fn sort_topologically(&mut self) {
        let mut sorted = vec![false; 2 * self.nodes.len()];
        let mut depths = vec![None; sorted.len()];
        let mut stack: Vec<(Vertex, usize)> = Vec::new();
        for root in (0..self.nodes.len()).flat_map(|index| [Vertex::Start(index), Vertex::End(index)]) {
            if !sorted[root.to_slot_index()] {
                depths[root.to_slot_index()] = Some(0);
                stack.push((root, 0));
            }
            while let Some((vertex, visited_count)) = stack.last_mut() {
                let vertex = *vertex;
                let next = self.get_predecessor(vertex, *visited_count);
                *visited_count += 1;
                let Some(next) = next else {
                    sorted[vertex.to_slot_index()] = true;
                    self.sorted_vertices.push(vertex);
                    stack.pop();
                    continue;
                };
                if sorted[next.to_slot_index()] {
                    continue;
                }
                let Some(depth) = depths[next.to_slot_index()] else {
                    depths[next.to_slot_index()] = Some(stack.len());
                    stack.push((next, 0));
                    continue;
                };
                let retained_depth = depth + self.break_cycle(&mut stack[depth..]);
                for (popped, _) in stack.drain(retained_depth..) {
                    depths[popped.to_slot_index()] = None;
                }
            }
        }
    }

    /// Removes the dependency edge of the newest node in `cycle`. Returns how many of its stack entries remain valid.
    fn break_cycle(&mut self, cycle: &mut [(Vertex, usize)]) -> usize {
        let is_dependency_edge = |&step: &usize| matches!(cycle[step], (Vertex::Start(index), visited_count) if visited_count <= self.deps[index].len());
        let Some(step) = (0..cycle.len()).filter(is_dependency_edge).max_by_key(|&step| cycle[step].0.to_node_index())
        else {
            return cycle.len();
        };
        cycle[step].1 -= 1;
        let index = cycle[step].0.to_node_index();
        let dependency = self.deps[index].remove(cycle[step].1);

        let mut members: Vec<_> =
            cycle[step..].iter().chain(&cycle[..=step]).map(|(vertex, _)| vertex.to_node_index()).collect();
        members.dedup();
        let mut path: Vec<_> =
            members.iter().take(MAX_PATH_SHOWN).map(|&member| self.nodes[member].id.clone()).collect();
        if members.len() > MAX_PATH_SHOWN {
            path.extend(["…".into(), self.nodes[index].id.clone()]);
        }
        let base_problem =
            build_problem(ProblemKind::Cycle, &self.nodes[index], format!("cycle: {}", path.join(" → ")));
        self.problems.push(Problem { dependency: Some(self.nodes[dependency].id.clone()), path, ..base_problem });
        step + 1
    }
}

fn build_problem(kind: ProblemKind, node: &Node, message: String) -> Problem {
    Problem { kind, id: node.id.clone(), dependency: None, path: Vec::new(), message }
}

/// Removes duplicates from `items`, preserving their order.
pub fn deduplicate_items<T: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}
