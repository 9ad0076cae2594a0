//! The visible part of the preview, after search, filters and collapsed modules are applied.

use std::collections::HashMap;
use std::sync::Arc;

use leptos::prelude::*;
use teamplane_model::id::NodeId;
use teamplane_model::layout::Item;
use teamplane_model::plan::Status;

use super::editor::Editor;
use super::preview::Preview;
use crate::console::Board;

/// A plan with more nodes than this shows only unfinished work by default.
const MAX_UNFILTERED_NODES: usize = 120;

#[derive(Clone, Copy)]
pub struct OutlineRow {
    pub index: usize,
    pub depth: usize,
}

/// Each `Vec` except `outline` has one element per node of the preview.
pub struct Scene {
    pub preview: Arc<Preview>,
    pub items: Vec<Item>,
    pub is_collapsed: Vec<bool>,
    /// Empty unless the critical path is shown.
    is_on_critical_path: Vec<bool>,
    /// The visible nodes, from top to bottom.
    pub outline: Vec<OutlineRow>,
    /// The `show` parameter, or its default for this plan.
    pub filter_name: String,
}

/// The viewer's choices that determine which nodes are visible.
struct ViewOptions<'a> {
    query: &'a str,
    filter_name: String,
    shows_critical_path: bool,
    selected_id: Option<NodeId>,
    collapse_overrides: &'a HashMap<NodeId, bool>,
}

/// The parsed `show` parameter.
#[derive(Clone, Copy)]
enum Filter {
    All,
    Unfinished,
    Status(Status),
    /// An unrecognized value, which matches no node.
    Invalid,
}

impl Filter {
    fn from_name(name: &str) -> Self {
        match name {
            "all" => Self::All,
            "open" => Self::Unfinished,
            _ => name.parse().map_or(Self::Invalid, Self::Status),
        }
    }

    fn matches_node(self, board: &Board, index: usize) -> bool {
        match self {
            Self::All => true,
            Self::Unfinished => !board.is_finished(index),
            Self::Status(status) => board.get_nodes()[index].is_task() && board.get_status(index) == status,
            Self::Invalid => false,
        }
    }
}

/// Returns a memo of the scene for the preview of `editor` and the URL's parameters.
pub fn use_scene(editor: Editor) -> Memo<Arc<Scene>> {
    let route = editor.console.route;
    let query_param = route.use_param("q");
    let filter_param = route.use_param("show");
    let critical_param = route.use_param("critical");
    let build_scene = move |_: Option<&Arc<Scene>>| {
        let preview = editor.preview.get();
        let query = query_param.get().unwrap_or_default();
        let filter_name = filter_param.get().unwrap_or_else(|| get_default_filter(&preview.board, &query).into());
        let shows_critical_path = critical_param.read().is_some();
        let selected_id = editor.selected_id.get();
        let collapse_overrides = &*editor.collapse_overrides.read();
        let options = ViewOptions { query: &query, filter_name, shows_critical_path, selected_id, collapse_overrides };
        Arc::new(Scene::new(preview, options))
    };
    Memo::new_with_compare(build_scene, |_, _| true)
}

fn get_default_filter(board: &Board, query: &str) -> &'static str {
    let progress = board.compute_total_progress();
    let is_complete = progress.done_count == progress.total_count;
    if board.get_nodes().len() <= MAX_UNFILTERED_NODES || !query.is_empty() || is_complete { "all" } else { "open" }
}

impl Scene {
    fn new(preview: Arc<Preview>, options: ViewOptions) -> Self {
        let ViewOptions { query, filter_name, shows_critical_path, selected_id, collapse_overrides } = options;
        let board = &preview.board;
        let nodes = board.get_nodes();
        let tree = board.schedule.graph().list_outline();
        let filter = Filter::from_name(&filter_name);

        // Selected and changed nodes are pinned: they are included whatever the filter, and expand their ancestors.
        let selected_index = selected_id.and_then(|id| board.find_index(&id));
        let changed_indexes = preview.changes.keys().filter_map(|id| board.find_index(id));
        let pinned_indexes: Vec<_> = changed_indexes.chain(selected_index).collect();
        let contains_pinned = mark_ancestors(board, &pinned_indexes);
        let contains_selected = mark_ancestors(board, selected_index.as_slice());

        let mut is_included: Vec<_> =
            (0..nodes.len()).map(|index| filter.matches_node(board, index) && board.is_match(index, query)).collect();
        for index in pinned_indexes {
            is_included[index] = true;
        }
        let mut contains_included = vec![false; nodes.len()];
        for &(index, _) in tree.iter().rev() {
            if is_included[index]
                && let Some(parent) = board.get_parent(index)
            {
                is_included[parent] = true;
                contains_included[parent] = true;
            }
        }

        let is_searching = !query.is_empty() || matches!(filter, Filter::Status(_));
        let should_collapse = |index: usize| {
            if nodes[index].is_task() || contains_selected[index] {
                return false;
            }
            let contains_search_result = is_searching && contains_included[index];
            let default = board.is_finished(index) && !contains_pinned[index] && !contains_search_result;
            collapse_overrides.get(&nodes[index].id).copied().unwrap_or(default)
        };
        let is_collapsed: Vec<_> = (0..nodes.len()).map(should_collapse).collect();

        // If a module matches but none of its children does, expanding it shows all of them.
        let shows_all_children =
            |module: usize| !contains_included[module] && collapse_overrides.get(&nodes[module].id) == Some(&false);
        let mut items = vec![Item::default(); nodes.len()];
        let mut outline = Vec::new();
        for (index, depth) in tree {
            let node = &nodes[index];
            let parent = board.get_parent(index);
            let is_visible = match parent {
                None => is_included[index],
                Some(parent) if items[parent].hidden || is_collapsed[parent] => false,
                Some(parent) => is_included[index] || shows_all_children(parent),
            };
            items[index] = Item {
                parent,
                is_module: !node.is_task(),
                title_bytes: node.title.len(),
                hidden: !is_visible,
                deps: node.deps.iter().filter_map(|id| board.find_index(id)).collect(),
                offset: node.pos,
            };
            if is_visible {
                outline.push(OutlineRow { index, depth });
            }
        }

        let is_on_critical_path = if shows_critical_path { mark_critical_path(board) } else { vec![] };
        Self { items, is_collapsed, is_on_critical_path, outline, filter_name, preview }
    }

    pub fn get_board(&self) -> &Board {
        &self.preview.board
    }

    /// Returns whether the node is on the critical path, or `None` if the critical path is not shown.
    pub fn is_critical(&self, index: usize) -> Option<bool> {
        self.is_on_critical_path.get(index).copied()
    }
}

/// Returns, for each node, whether it is an ancestor of one of `indexes`.
fn mark_ancestors(board: &Board, indexes: &[usize]) -> Vec<bool> {
    let mut is_ancestor = vec![false; board.get_nodes().len()];
    for ancestor in indexes.iter().flat_map(|index| board.list_ancestors(*index)) {
        is_ancestor[ancestor] = true;
    }
    is_ancestor
}

/// Returns, for each node, whether it is on the critical path.
fn mark_critical_path(board: &Board) -> Vec<bool> {
    let mut is_critical = vec![false; board.get_nodes().len()];
    for index in board.schedule.find_critical_path().iter().filter_map(|node| board.find_index(&node.id)) {
        is_critical[index] = true;
    }
    is_critical
}
