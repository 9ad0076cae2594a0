//! The map's lines and placeholder boxes as SVG paths. All shapes of one class share a path, and so one DOM element.

use std::collections::HashSet;
use std::fmt::Write;

use leptos::prelude::*;
use teamplane_model::layout::{BRANCH_GAP, COLUMN_GAP, Layout, ROW_GAP, Rect};
use teamplane_model::plan::{Position, Status};

use super::scene::Scene;

const CORNER_RADIUS: f64 = 8.0;
/// The length of a line between a node and its first turn. The turn stays within the gap between two columns.
const STUB_LENGTH: f64 = 11.0;
/// The distance from a node to the middle of the gap between two rows.
const ROW_CLEARANCE: f64 = ROW_GAP / 2.0;
const ARROWHEAD_LENGTH: i32 = 5;

/// The coordinates `(x, y)`.
type Point = (f64, f64);

pub struct SvgPath {
    pub class: &'static str,
    /// The value of the `d` attribute.
    pub data: String,
}

impl SvgPath {
    fn new(class: &'static str) -> Self {
        Self { class, data: String::new() }
    }
}

struct Arrowhead {
    tip: Point,
    points_right: bool,
}

pub fn render_paths(class: &'static str, view_box: Option<String>, paths: Vec<SvgPath>) -> AnyView {
    let paths: Vec<_> =
        paths.into_iter().map(|SvgPath { class, data }| view! { <path class=class d=data /> }).collect();
    view! { <svg class=class viewBox=view_box preserveAspectRatio="none" aria-hidden="true">{paths}</svg> }.into_any()
}

/// Builds the lanes, tree branches and dependency arrows that intersect `region`, from back to front.
pub fn build_edge_paths(scene: &Scene, layout: &Layout, region: Rect, selected_index: Option<usize>) -> Vec<SvgPath> {
    let mut paths = vec![build_lane_path(layout, region), build_branch_path(scene, layout, region)];
    paths.extend(build_arrow_paths(scene, layout, region, selected_index));
    paths
}

fn build_lane_path(layout: &Layout, region: Rect) -> SvgPath {
    let mut path = SvgPath::new("lanes");
    for (_, lane) in &layout.lanes {
        if lane.overlaps_rect(region) {
            append_rounded_rect(&mut path.data, *lane);
        }
    }
    path
}

/// Connects the root to its modules, and each module to the tasks in the first column of its lane, or else to the lane.
fn build_branch_path(scene: &Scene, layout: &Layout, region: Rect) -> SvgPath {
    let get_parent_rect = |module: Option<usize>| module.and_then(|index| layout.boxes[index]).unwrap_or(layout.root);
    let mut path = SvgPath::new("branches");
    let mut drawn_trunks = HashSet::new();
    let mut append_branch = |module: Option<usize>, child: Rect| {
        let parent = get_parent_rect(module);
        // Branches that only pass through `region` coincide, so one per parent and side is enough.
        let is_needed = child.overlaps_rect(region)
            || (child.union(parent).overlaps_rect(region) && drawn_trunks.insert((module, child.y < region.y)));
        if is_needed {
            let start_y = parent.get_center().y;
            let end_y = child.get_center().y;
            let trunk_x = parent.get_right() + BRANCH_GAP / 2.0 + 2.0;
            let points = [(parent.get_right(), start_y), (trunk_x, start_y), (trunk_x, end_y), (child.x, end_y)];
            append_polyline(&mut path.data, &points);
        }
    };
    let mut modules_with_task_branch = HashSet::new();
    for (item, rect) in scene.items.iter().zip(&layout.boxes) {
        let Some(rect) = *rect else { continue };
        let is_in_first_column = rect.x < get_parent_rect(item.parent).get_right() + 2.0 * BRANCH_GAP;
        if item.is_module || item.offset.is_some() || is_in_first_column {
            if !item.is_module {
                modules_with_task_branch.insert(item.parent);
            }
            append_branch(item.parent, rect);
        }
    }
    for (module, lane) in &layout.lanes {
        if !modules_with_task_branch.contains(module) {
            append_branch(*module, *lane);
        }
    }
    path
}

/// Builds the dependency arrows, from the faintest class to the most prominent.
fn build_arrow_paths(scene: &Scene, layout: &Layout, region: Rect, selected_index: Option<usize>) -> [SvgPath; 4] {
    let mut satisfied = SvgPath::new("arrows met");
    let mut across_lanes = SvgPath::new("arrows across");
    let mut within_lane = SvgPath::new("arrows");
    let mut highlighted = SvgPath::new("arrows lit");
    let board = scene.get_board();
    let obstacles: Vec<_> = layout.boxes.iter().flatten().copied().filter(|rect| rect.overlaps_rect(region)).collect();
    for (target, target_rect) in layout.boxes.iter().enumerate() {
        let Some(target_rect) = *target_rect else { continue };
        for &dependency in &scene.items[target].deps {
            let Some((source, source_rect)) = find_arrow_source(scene, layout, dependency) else { continue };
            if !source_rect.overlaps_rect(region) && !target_rect.overlaps_rect(region) {
                continue;
            }
            let is_critical = [target, dependency].iter().all(|index| scene.is_critical(*index) == Some(true));
            let path = if is_critical || selected_index == Some(target) || selected_index == Some(source) {
                &mut highlighted
            } else if board.is_finished(dependency) {
                if source != dependency {
                    continue;
                }
                &mut satisfied
            } else if scene.items[source].parent != scene.items[target].parent {
                &mut across_lanes
            } else {
                &mut within_lane
            };
            let arrowhead = if target_rect.x - source_rect.get_right() >= BRANCH_GAP {
                append_forward_arrow(&mut path.data, source_rect, target_rect, &obstacles)
            } else {
                append_backward_arrow(&mut path.data, source_rect, target_rect, scene.items[target].is_module)
            };
            append_arrowhead(&mut path.data, arrowhead);
        }
    }
    [satisfied, across_lanes, within_lane, highlighted]
}

/// Returns the index and rectangle of the node at which an arrow from `dependency` starts: the dependency itself, or
/// the collapsed module that hides it. Returns `None` if a filter hides it.
fn find_arrow_source(scene: &Scene, layout: &Layout, dependency: usize) -> Option<(usize, Rect)> {
    let mut lineage = scene.get_board().schedule.graph().iter_self_and_ancestors(dependency);
    let (source, rect) = lineage.find_map(|index| Some((index, layout.boxes[index]?)))?;
    (source == dependency || scene.is_collapsed[source]).then_some((source, rect))
}

/// Builds a box in the status colour for each visible node in `region`, for the minimap and for low zoom levels.
pub fn build_box_paths(scene: &Scene, layout: &Layout, region: Rect) -> Vec<SvgPath> {
    let mut paths = ["box", "box ready", "box doing", "box blocked", "box done"].map(SvgPath::new);
    let [inactive, ready, doing, blocked, done] = &mut paths;
    for row in &scene.outline {
        let Some(rect) = layout.boxes[row.index].filter(|rect| rect.overlaps_rect(region)) else { continue };
        let data = match scene.get_board().get_status(row.index) {
            Status::Planned | Status::Canceled => &mut inactive.data,
            Status::Ready => &mut ready.data,
            Status::Doing => &mut doing.data,
            Status::Blocked => &mut blocked.data,
            Status::Done => &mut done.data,
        };
        let [x, y, width, height] = truncate_rect(rect);
        let _ = write!(data, "M{x} {y}h{width}v{height}h-{width}z");
    }
    paths.into()
}

/// Returns `[x, y, width, height]` as whole pixels.
pub fn truncate_rect(rect: Rect) -> [i32; 4] {
    [rect.x, rect.y, rect.width, rect.height].map(|value| value as i32)
}

/// Builds the path data of the curve from `source` to `end` that is shown while a new dependency is dragged.
pub fn build_link_preview(source: Rect, end: Position) -> String {
    let start = Position { x: source.get_right(), y: source.get_center().y };
    // A curve to the left passes below the nodes in between.
    let offset_y = if end.x < start.x { 1.5 * source.height } else { 0.0 };
    let points =
        [(start.x, start.y), (start.x + 60.0, start.y + offset_y), (end.x - 60.0, end.y + offset_y), (end.x, end.y)];
    let [start, first_control, second_control, end] = points.map(|(x, y)| format!("{} {}", x as i32, y as i32));
    format!("M{start}C{first_control} {second_control} {end}")
}

/// Appends an arrow from left to right. It curves only between columns, and crosses intermediate columns at a height
/// that is free of `obstacles`.
fn append_forward_arrow(path: &mut String, source: Rect, target: Rect, obstacles: &[Rect]) -> Arrowhead {
    let start_y = source.get_center().y;
    let target_y = target.get_center().y;
    // Arrows from above and from below end slightly apart, each with a horizontal segment for its head.
    let tip_y = target_y + ((start_y - target_y) / 8.0).clamp(-14.0, 14.0);
    let crossing_left = source.get_right() + COLUMN_GAP;
    let crossing_right = target.x - COLUMN_GAP;
    let mut waypoints = Vec::new();
    if crossing_left < crossing_right {
        let is_unobstructed = |y: &f64| {
            let crossing = Rect { x: crossing_left, y: *y, width: crossing_right - crossing_left, height: 1.0 };
            !obstacles.iter().any(|obstacle| obstacle.overlaps_rect(crossing))
        };
        let row_gap_y =
            if start_y <= target_y { target.y - ROW_CLEARANCE } else { target.get_bottom() + ROW_CLEARANCE };
        let crossing_y = [start_y, tip_y].into_iter().find(is_unobstructed).unwrap_or(row_gap_y);
        waypoints.extend([(crossing_left, crossing_y), (crossing_right, crossing_y)]);
    }
    waypoints.extend([(target.x - 7.0, tip_y), (target.x, tip_y)]);

    let mut previous_x = source.get_right() as i32;
    let mut previous_y = start_y as i32;
    let _ = write!(path, "M{previous_x} {previous_y}");
    for (x, y) in waypoints.into_iter().map(|(x, y)| (x as i32, y as i32)) {
        let control_x = previous_x.midpoint(x);
        let _ = write!(path, "C{control_x} {previous_y} {control_x} {y} {x} {y}");
        previous_x = x;
        previous_y = y;
    }
    Arrowhead { tip: (target.x, tip_y), points_right: true }
}

/// Appends an arrow to a `target` that is not to the right of `source`. It stays in the gaps between columns and rows.
fn append_backward_arrow(path: &mut String, source: Rect, target: Rect, is_target_module: bool) -> Arrowhead {
    let is_downward = source.get_center().y < target.get_center().y;
    let offset_y = if is_downward { 16.0 } else { -16.0 };
    let start_y = source.get_center().y + offset_y;
    let end_y = target.get_center().y - offset_y;
    let exit_x = source.get_right() + STUB_LENGTH;
    let entry_x = target.x - STUB_LENGTH;
    let is_same_column = (source.x - target.x).abs() < 1.0;
    if is_same_column {
        let (edge_x, turn_x) = if is_target_module { (target.x, entry_x) } else { (target.get_right(), exit_x + 6.0) };
        append_polyline(path, &[(edge_x, start_y), (turn_x, start_y), (turn_x, end_y), (edge_x, end_y)]);
        return Arrowhead { tip: (edge_x, end_y), points_right: is_target_module };
    }
    let row_gap_y = if is_downward { target.y - ROW_CLEARANCE } else { target.get_bottom() + ROW_CLEARANCE };
    let points = [
        (source.get_right(), start_y),
        (exit_x, start_y),
        (exit_x, row_gap_y),
        (entry_x, row_gap_y),
        (entry_x, end_y),
        (target.x, end_y),
    ];
    append_polyline(path, &points);
    Arrowhead { tip: (target.x, end_y), points_right: true }
}

fn append_arrowhead(path: &mut String, Arrowhead { tip: (x, y), points_right }: Arrowhead) {
    let length = if points_right { ARROWHEAD_LENGTH } else { -ARROWHEAD_LENGTH };
    let _ = write!(path, "M{} {}l{length} 4l{} 4", x as i32 - length, y as i32 - 4, -length);
}

/// Appends horizontal and vertical segments through `points`, with rounded corners.
fn append_polyline(path: &mut String, points: &[Point]) {
    let mut append_command = |command: char, (x, y): Point| {
        let _ = write!(path, "{command}{} {}", x as i32, y as i32);
    };
    let [first, .., last] = points else { return };
    append_command('M', *first);
    for [previous, corner, next] in points.array_windows() {
        append_command('L', compute_curve_endpoint(*corner, *previous));
        append_command('Q', *corner);
        append_command(' ', compute_curve_endpoint(*corner, *next));
    }
    append_command('L', *last);
}

/// Returns the point at which the curve around `corner` meets the segment to `neighbour`.
fn compute_curve_endpoint(corner: Point, neighbour: Point) -> Point {
    let move_towards = |from: f64, to: f64| from + ((to - from) / 2.0).clamp(-CORNER_RADIUS, CORNER_RADIUS);
    (move_towards(corner.0, neighbour.0), move_towards(corner.1, neighbour.1))
}

fn append_rounded_rect(path: &mut String, rect: Rect) {
    let top_centre = (rect.get_center().x, rect.y);
    let points = [
        top_centre,
        (rect.get_right(), rect.y),
        (rect.get_right(), rect.get_bottom()),
        (rect.x, rect.get_bottom()),
        (rect.x, rect.y),
        top_centre,
    ];
    append_polyline(path, &points);
}
