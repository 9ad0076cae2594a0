//! The Leases page: a file tree of the live leases, with their holders and waiters.

use std::collections::BTreeMap;

use leptos::prelude::*;
use teamplane_model::Resource;
use teamplane_model::id::TaskId;
use teamplane_model::lease::{Lease, Leases, ListLeases, Mode, ReleaseLease, Waiter};

use crate::console::Console;
use crate::data::{topics, use_query};
use crate::text::matches_query;
use crate::ui::{self, Button, Icon, Row, Tone};

const MAX_LEASES: u32 = 1000;

struct TreeNode<'a> {
    icon: Icon,
    leases: Vec<&'a Lease>,
    waiters: Vec<&'a Waiter>,
}

impl TreeNode<'_> {
    fn new(icon: Icon) -> Self {
        Self { icon, leases: vec![], waiters: vec![] }
    }
}

/// Nodes by their path segments. The map's order is the tree's depth-first order.
type LeaseTree<'a> = BTreeMap<Vec<String>, TreeNode<'a>>;

pub fn render_leases_page(console: Console) -> AnyView {
    let query = console.route.use_param("q");
    let leases = use_query(topics::LEASES, || ListLeases { live: true, limit: Some(MAX_LEASES), cursor: None });
    let card = ui::render_query(leases, move |page| render_lease_card(console, page, &query.get().unwrap_or_default()));
    ui::render_page(
        vec![ui::render_search_box("Search leases")],
        vec![ui::render_scroll_area("column tree", vec![card])],
    )
}

fn render_lease_card(console: Console, page: &Leases, query: &str) -> AnyView {
    let tree = build_tree(page, query);
    let mut rows: Vec<_> = tree.iter().flat_map(|(segments, node)| render_node_rows(console, segments, node)).collect();
    if page.next_cursor.is_some() {
        rows.push(ui::render_span("footnote", "Only the oldest 1,000 leases are shown."));
    }
    let body = if rows.is_empty() {
        let description =
            "An agent takes a lease at its first write to a file, so that nobody else writes it meanwhile.";
        ui::render_empty_state(Icon::LOCK, "No leases", description)
    } else {
        ui::render_block("files", rows)
    };
    let counts = format!("{} held, {} waiting", page.leases.len(), page.waiters.len());
    ui::render_card("Being written now", vec![ui::render_muted_text(counts)], body)
}

/// Builds the tree of the leases and waiters whose key matches `query`.
fn build_tree<'a>(page: &'a Leases, query: &str) -> LeaseTree<'a> {
    let is_match = |key: &Resource| matches_query(query, &key.to_string());
    let mut tree = LeaseTree::new();
    for lease in page.leases.iter().filter(|lease| is_match(&lease.key)) {
        insert_key(&mut tree, &lease.key).leases.push(lease);
    }
    for waiter in &page.waiters {
        for key in waiter.keys.iter().filter(|key| is_match(key)) {
            insert_key(&mut tree, key).waiters.push(waiter);
        }
    }
    tree
}

/// Inserts the node of `key` and its ancestors where they are missing, and returns the node of `key`.
fn insert_key<'tree, 'a>(tree: &'tree mut LeaseTree<'a>, key: &Resource) -> &'tree mut TreeNode<'a> {
    let segments = split_key(key);
    for length in 1..segments.len() {
        let is_file_of_symbol = matches!(key, Resource::Symbol(..)) && length + 1 == segments.len();
        let icon = if is_file_of_symbol { Icon::FILE } else { Icon::DIRECTORY };
        tree.entry(segments[..length].to_vec()).or_insert(TreeNode::new(icon));
    }
    tree.entry(segments).or_insert(TreeNode::new(get_key_icon(key)))
}

/// Returns the names of the tree nodes from the root down to `key`.
fn split_key(key: &Resource) -> Vec<String> {
    let mut segments: Vec<_> = key.get_path().iter().flat_map(|path| path.iter_segments()).map(String::from).collect();
    match key {
        Resource::Dir(path) if path.is_root() => segments.push("The whole repository".into()),
        Resource::File(_) | Resource::Dir(_) => {}
        Resource::Symbol(_, name) => segments.push(name.as_str().into()),
        _ => segments.push(key.to_string()),
    }
    segments
}

fn get_key_icon(key: &Resource) -> Icon {
    match key {
        Resource::File(_) => Icon::FILE,
        Resource::Dir(_) => Icon::DIRECTORY,
        Resource::Symbol(..) => Icon::LIST,
        Resource::Branch(_) => Icon::BRANCH,
        _ => Icon::BOOK,
    }
}

/// Renders one row for each lease and waiter of `node`, or a row with only its name if it has none.
fn render_node_rows(console: Console, segments: &[String], node: &TreeNode) -> Vec<AnyView> {
    let Some((name, ancestors)) = segments.split_last() else { return vec![] };
    let render_task_link =
        |task_id: &Option<TaskId>| ui::render_optional(task_id.as_ref().map(|id| console.render_node_link(id)));
    let render_row = |badges: Vec<AnyView>, trailing| {
        let title = ui::render_inline_group([ui::render_mono_text(name)].into_iter().chain(badges).collect());
        let row = Row::new(node.icon.render_svg(), title).with_trailing(trailing).render_row();
        ui::render_tree_item(ancestors.len(), vec![row])
    };
    let mut rows = Vec::new();
    for lease in &node.leases {
        let badges = vec![
            ui::render_if(lease.mode == Mode::Shared, || ui::render_badge(Tone::Accent, "Shared")),
            ui::render_if(lease.outdated.is_some(), || ui::render_badge(Tone::Warning, "Outdated")),
        ];
        let trailing = vec![
            render_task_link(&lease.task),
            console.render_principal(&lease.principal),
            ui::render_countdown(lease.expires_at),
            render_release_button(console, lease),
        ];
        rows.push(render_row(badges, trailing));
    }
    for waiter in &node.waiters {
        let trailing = vec![
            render_task_link(&waiter.task),
            console.render_principal(&waiter.principal),
            ui::render_countdown(waiter.expires_at),
        ];
        rows.push(render_row(vec![ui::render_badge(Tone::Warning, "Waiting")], trailing));
    }
    if rows.is_empty() {
        rows.push(render_row(vec![], vec![]));
    }
    rows
}

fn render_release_button(console: Console, lease: &Lease) -> AnyView {
    let input = ReleaseLease { id: lease.id.clone() };
    let lease = lease.clone();
    let denial = console.predict_denial(move |viewer| {
        viewer.to_authority().check_can_manage_lease(&lease, &[], |principal| viewer.is_own_agent(principal))
    });
    Button::new("Release")
        .with_denial(denial)
        .render_with_handler(move || console.store.spawn_mutation(input.clone(), "Lease released"))
}
