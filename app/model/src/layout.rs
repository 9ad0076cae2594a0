//! The layout of the plan's map. Sizes are fixed, so the server and the browser compute the same layout.
//!
//! The plan and its modules form a tree from left to right. A module's direct tasks share a lane. A task is to
//! the right of its dependencies, in any lane, so that all edges point in one direction.

use crate::plan::Position;

const ROOT_SIZE: Size = Size { width: 132.0, height: 74.0 };
const COMPACT_SIZES: Sizes =
    Sizes { module: Size { width: 156.0, height: 66.0 }, task: Size { width: 196.0, height: 72.0 }, grid_columns: 4 };
const WIDE_SIZES: Sizes =
    Sizes { module: Size { width: 236.0, height: 70.0 }, task: Size { width: 288.0, height: 72.0 }, grid_columns: 3 };
/// A plan whose average title length exceeds this uses `WIDE_SIZES`.
const MAX_COMPACT_TITLE_BYTES: usize = 34;
pub const BRANCH_GAP: f64 = 36.0;
pub const COLUMN_GAP: f64 = 48.0;
pub const ROW_GAP: f64 = 12.0;
const LANE_PADDING: f64 = 10.0;
/// The column count of a lane. A longer dependency chain continues downwards in the last column.
const LANE_COLUMNS: usize = 7;
/// The maximum column of a lane's first task, regardless of its dependency depth.
const MAX_START_COLUMN: usize = 3;
/// A lane with more independent tasks than this arranges them in a grid.
const MAX_LIST_LENGTH: usize = 6;
/// The maximum vertical offset of a parent from the top of its subtree, so that it is visible without scrolling.
const MAX_ROOT_OFFSET: f64 = 400.0;
const MAX_MODULE_OFFSET: f64 = 139.0;

#[derive(Clone, Copy)]
struct Size {
    width: f64,
    height: f64,
}

#[derive(Clone, Copy)]
struct Sizes {
    module: Size,
    task: Size,
    grid_columns: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Rect {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

impl Rect {
    fn new(x: f64, y: f64, Size { width, height }: Size) -> Self {
        Self { x, y, width, height }
    }

    pub fn get_right(self) -> f64 {
        self.x + self.width
    }

    pub fn get_bottom(self) -> f64 {
        self.y + self.height
    }

    pub fn get_center(self) -> Position {
        Position { x: self.x + self.width / 2.0, y: self.y + self.height / 2.0 }
    }

    pub fn with_offset(self, offset: Position) -> Self {
        Self { x: self.x + offset.x, y: self.y + offset.y, ..self }
    }

    pub fn with_margin(self, margin: f64) -> Self {
        Self::new(
            self.x - margin,
            self.y - margin,
            Size { width: self.width + 2.0 * margin, height: self.height + 2.0 * margin },
        )
    }

    pub fn union(self, other: Self) -> Self {
        let x = self.x.min(other.x);
        let y = self.y.min(other.y);
        Self::new(
            x,
            y,
            Size {
                width: self.get_right().max(other.get_right()) - x,
                height: self.get_bottom().max(other.get_bottom()) - y,
            },
        )
    }

    pub fn overlaps_rect(self, other: Self) -> bool {
        self.x < other.get_right()
            && other.x < self.get_right()
            && self.y < other.get_bottom()
            && other.y < self.get_bottom()
    }

    pub fn contains_rect(self, other: Self) -> bool {
        self.x <= other.x
            && self.y <= other.y
            && other.get_right() <= self.get_right()
            && other.get_bottom() <= self.get_bottom()
    }
}

/// The layout's input for one node. `parent` and `deps` are indices into the same list.
#[derive(Debug, Clone, Default)]
pub struct Item {
    pub parent: Option<usize>,
    pub is_module: bool,
    pub title_bytes: usize,
    /// Must be true for every descendant of a hidden module.
    pub hidden: bool,
    pub deps: Vec<usize>,
    /// The manual offset from the computed position. A module's offset also moves its subtree.
    pub offset: Option<Position>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Layout {
    pub root: Rect,
    /// One for each item; `None` if it is not drawn.
    pub boxes: Vec<Option<Rect>>,
    /// The background rectangle of each module's direct tasks, with that module's index.
    pub lanes: Vec<(Option<usize>, Rect)>,
    pub bounds: Rect,
}

enum Step {
    Enter { module: Option<usize>, x: f64, shift: Position },
    Leave { module: Option<usize>, x: f64, shift: Position, top: f64 },
}

impl Layout {
    /// Computes the layout in time linear in `items` and their dependencies, without recursion.
    pub fn from_items(items: &[Item]) -> Self {
        let slot = |module: Option<usize>| module.map_or(0, |index| index + 1);
        let mut children = vec![Vec::new(); items.len() + 1];
        for (index, item) in items.iter().enumerate().filter(|(_, item)| !item.hidden) {
            if let Some(siblings) = children.get_mut(slot(item.parent)) {
                siblings.push(index);
            }
        }
        let mut layout = Self { boxes: vec![None; items.len()], ..Self::default() };
        let depths = Depths::from_items(items);
        let mut y = 0.0;
        let mut steps = vec![Step::Enter { module: None, x: 0.0, shift: Position { x: 0.0, y: 0.0 } }];
        let has_long_titles =
            items.iter().map(|item| item.title_bytes).sum::<usize>() > MAX_COMPACT_TITLE_BYTES * items.len();
        let sizes = if has_long_titles { WIDE_SIZES } else { COMPACT_SIZES };
        let size = |module: Option<usize>| if module.is_some() { sizes.module } else { ROOT_SIZE };
        while let Some(step) = steps.pop() {
            match step {
                Step::Enter { module, x, shift } => {
                    steps.push(Step::Leave { module, x, shift, top: y });
                    let x = x + size(module).width + BRANCH_GAP;
                    let (modules, tasks): (Vec<_>, Vec<_>) =
                        children[slot(module)].iter().partition(|index| items[**index].is_module);
                    let cells = depths.assign_cells(items, &tasks, sizes.grid_columns);
                    y += layout.lay_out_lane(
                        items,
                        module,
                        cells,
                        Rect::new(x + LANE_PADDING, y + LANE_PADDING, sizes.task).with_offset(shift),
                    );
                    steps.extend(modules.into_iter().rev().map(|index| {
                        let own = items[index].offset.unwrap_or(Position { x: 0.0, y: 0.0 });
                        let shift = Position { x: shift.x + own.x, y: shift.y + own.y };
                        Step::Enter { module: Some(index), x, shift }
                    }));
                }
                Step::Leave { module, x, shift, top } => {
                    let height = size(module).height;
                    y = y.max(top + height + ROW_GAP);
                    let below_top =
                        ((y - ROW_GAP - top - height) / 2.0).min(module.map_or(MAX_ROOT_OFFSET, |_| MAX_MODULE_OFFSET));
                    let rect = Rect::new(x, top + below_top, size(module)).with_offset(shift);
                    match module {
                        Some(index) => layout.boxes[index] = Some(rect),
                        None => layout.root = rect,
                    }
                }
            }
        }
        let drawn = layout.boxes.iter().flatten().chain(layout.lanes.iter().map(|(_, lane)| lane));
        layout.bounds = drawn.fold(layout.root, |bounds, rect| bounds.union(*rect));
        layout
    }

    /// Positions `cells`, with `first` as the rectangle of the first cell. Returns the lane's height.
    fn lay_out_lane(&mut self, items: &[Item], module: Option<usize>, cells: Vec<Cell>, first: Rect) -> f64 {
        let mut lane: Option<Rect> = None;
        for Cell { index, column, row } in cells {
            let x = column as f64 * (first.width + COLUMN_GAP);
            let y = row as f64 * (first.height + ROW_GAP);
            let rect = first.with_offset(Position { x, y });
            lane = Some(lane.unwrap_or(rect).union(rect));
            self.boxes[index] = Some(items[index].offset.map_or(rect, |offset| rect.with_offset(offset)));
        }
        let Some(lane) = lane.map(|lane| lane.with_margin(LANE_PADDING)) else { return 0.0 };
        self.lanes.push((module, lane));
        lane.height + ROW_GAP
    }
}

struct Cell {
    index: usize,
    column: usize,
    row: usize,
}

/// The dependency depths of the visible tasks.
struct Depths {
    /// For each task, the length of its longest dependency chain.
    depths: Vec<usize>,
    dependents: Vec<Vec<usize>>,
}

impl Depths {
    fn from_items(items: &[Item]) -> Self {
        let is_task = |index: &usize| items.get(*index).is_some_and(|item| !item.is_module && !item.hidden);
        let mut dependents = vec![Vec::new(); items.len()];
        let mut in_degrees = vec![0; items.len()];
        for index in (0..items.len()).filter(is_task) {
            for dependency in items[index].deps.iter().copied().filter(is_task) {
                dependents[dependency].push(index);
                in_degrees[index] += 1;
            }
        }
        let mut depths = vec![0; items.len()];
        let mut ready: Vec<_> = (0..items.len()).filter(|index| in_degrees[*index] == 0).collect();
        while let Some(index) = ready.pop() {
            for &dependent in &dependents[index] {
                depths[dependent] = depths[dependent].max(depths[index] + 1);
                in_degrees[dependent] -= 1;
                if in_degrees[dependent] == 0 {
                    ready.push(dependent);
                }
            }
        }
        Self { depths, dependents }
    }

    /// Assigns a cell to each of a lane's `tasks`, which must be sorted, in the row of a dependency where possible.
    fn assign_cells(&self, items: &[Item], tasks: &[usize], grid_columns: usize) -> Vec<Cell> {
        let is_independent = |index: &usize| self.depths[*index] == 0 && self.dependents[*index].is_empty();
        let has_grid = tasks.iter().filter(|index| is_independent(index)).count() > MAX_LIST_LENGTH;
        let (grid, mut flow): (Vec<usize>, Vec<usize>) =
            tasks.iter().partition(|index| has_grid && is_independent(index));
        flow.sort_by_key(|index| self.depths[*index]);
        let column_shift = flow.first().map_or(0, |first| self.depths[*first].saturating_sub(MAX_START_COLUMN));

        let mut cells = Vec::new();
        let mut rows = vec![0; tasks.len()];
        let mut next_free_rows = [0; LANE_COLUMNS];
        for layer in flow.chunk_by(|left, right| self.depths[*left] == self.depths[*right]) {
            let dependency_positions =
                |index: usize| items[index].deps.iter().filter_map(|dep| tasks.binary_search(dep).ok());
            let preferred_row =
                |index: usize| dependency_positions(index).map(|position| rows[position]).min().unwrap_or(0);
            let mut layer: Vec<_> =
                layer.iter().map(|index| (preferred_row(*index), is_independent(index), *index)).collect();
            layer.sort_unstable();
            for (preferred_row, _, index) in layer {
                let column = (self.depths[index] - column_shift).min(LANE_COLUMNS - 1);
                let row = next_free_rows[column].max(preferred_row);
                next_free_rows[column] = row + 1;
                if let Ok(position) = tasks.binary_search(&index) {
                    rows[position] = row;
                }
                cells.push(Cell { index, column, row });
            }
        }
        let top = next_free_rows.into_iter().max().unwrap_or(0);
        let in_grid = |(nth, index)| Cell { index, column: nth % grid_columns, row: top + nth / grid_columns };
        cells.extend(grid.into_iter().enumerate().map(in_grid));
        cells
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn build_module(parent: Option<usize>) -> Item {
        Item { parent, is_module: true, ..Item::default() }
    }

    fn build_task(parent: usize, deps: &[usize]) -> Item {
        Item { parent: Some(parent), deps: deps.into(), ..Item::default() }
    }

    #[test]
    fn positions_task_right_of_its_dependency() {
        let boxes = Layout::from_items(&[build_module(None), build_task(0, &[2]), build_task(0, &[])]).boxes;
        let later = boxes[1].unwrap();
        let first = boxes[2].unwrap();
        assert!(first.get_right() < later.x);
        assert_eq!(first.y, later.y);

        let boxes =
            Layout::from_items(&[build_module(None), build_task(0, &[3]), build_module(None), build_task(2, &[])])
                .boxes;
        assert!(boxes[3].unwrap().get_right() < boxes[1].unwrap().x, "also in another lane");
    }

    #[test]
    fn moves_and_hides_subtree_with_its_module() {
        let mut items = [build_module(None), build_module(Some(0)), build_task(1, &[])];
        let before = Layout::from_items(&items).boxes[2].unwrap();
        let offset = Position { x: 30.0, y: -8.0 };
        items[0].offset = Some(offset);
        assert_eq!(Layout::from_items(&items).boxes[2], Some(before.with_offset(offset)));
        items[1].hidden = true;
        items[2].hidden = true;
        assert_eq!(Layout::from_items(&items).boxes[2], None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn produces_no_overlapping_boxes(
            tasks in prop::collection::vec((0..4usize, prop::collection::vec(0..44usize, 0..3)), 0..40),
        ) {
            let modules = [build_module(None), build_module(Some(0)), build_module(None), build_module(Some(1))];
            let items: Vec<_> = modules.into_iter().chain(tasks.iter().map(|(position, deps)| build_task(*position, deps))).collect();
            let layout = Layout::from_items(&items);
            let boxes: Vec<_> = layout.boxes.iter().map(|rect| rect.unwrap()).chain([layout.root]).collect();
            for (position, rect) in boxes.iter().enumerate() {
                prop_assert!(layout.bounds.contains_rect(*rect));
                prop_assert!(boxes[..position].iter().all(|earlier| !earlier.overlaps_rect(*rect)));
            }
        }
    }
}
