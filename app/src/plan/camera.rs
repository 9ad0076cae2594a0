//! The transform between map coordinates and screen coordinates.

use teamplane_model::layout::Rect;
use teamplane_model::plan::Position;

const MIN_ZOOM: f64 = 0.08;
const MAX_ZOOM: f64 = 2.2;
/// If fitting the plan needs a lower zoom than this, the map opens at the plan's top left corner instead.
const MIN_INITIAL_ZOOM: f64 = 0.6;
const MARGIN: f64 = 24.0;

#[derive(Clone, Copy, PartialEq)]
pub struct Camera {
    /// The screen position of the map's origin.
    pub x: f64,
    pub y: f64,
    pub zoom: f64,
    /// The size of the canvas, in pixels.
    pub width: f64,
    pub height: f64,
}

impl Default for Camera {
    /// The server cannot measure the canvas, so it renders for a typical laptop screen.
    fn default() -> Self {
        Self { x: MARGIN, y: MARGIN, zoom: 0.85, width: 1200.0, height: 800.0 }
    }
}

impl Camera {
    pub fn to_map_position(self, screen_position: Position) -> Position {
        Position { x: (screen_position.x - self.x) / self.zoom, y: (screen_position.y - self.y) / self.zoom }
    }

    /// Returns the visible region, in map coordinates.
    pub fn get_viewport(self) -> Rect {
        let Position { x, y } = self.to_map_position(Position { x: 0.0, y: 0.0 });
        Rect { x, y, width: self.width / self.zoom, height: self.height / self.zoom }
    }

    /// Moves the map by a distance in screen pixels.
    pub fn pan_by(self, delta_x: f64, delta_y: f64) -> Self {
        Self { x: self.x + delta_x, y: self.y + delta_y, ..self }
    }

    /// Multiplies the zoom by `factor`. The map point under the screen position `anchor` does not move.
    pub fn zoom_at_anchor(self, factor: f64, anchor: Position) -> Self {
        let zoom = (self.zoom * factor).clamp(MIN_ZOOM, MAX_ZOOM);
        let fixed_point = self.to_map_position(anchor);
        Self { x: anchor.x - fixed_point.x * zoom, y: anchor.y - fixed_point.y * zoom, zoom, ..self }
    }

    pub fn zoom_at_centre(self, factor: f64) -> Self {
        self.zoom_at_anchor(factor, Position { x: self.width / 2.0, y: self.height / 2.0 })
    }

    /// Pans so that the map position `point` is in the centre of the canvas.
    pub fn centre_on_point(self, point: Position) -> Self {
        Self { x: self.width / 2.0 - point.x * self.zoom, y: self.height / 2.0 - point.y * self.zoom, ..self }
    }

    /// Shows all of `bounds`, or its top left part if it does not fit at `MIN_ZOOM`.
    pub fn fit_bounds(self, bounds: Rect) -> Self {
        let horizontal_zoom = compute_fitting_zoom(self.width, bounds.width);
        let vertical_zoom = compute_fitting_zoom(self.height, bounds.height);
        self.fit_to_bounds(bounds, horizontal_zoom.min(vertical_zoom).clamp(MIN_ZOOM, 1.0))
    }

    /// Returns the initial camera for a map with the given `bounds`.
    pub fn reset_to_bounds(self, bounds: Rect) -> Self {
        let fitted = self.fit_bounds(bounds);
        if fitted.zoom >= MIN_INITIAL_ZOOM {
            return fitted;
        }
        self.fit_to_bounds(bounds, compute_fitting_zoom(self.width, bounds.width).clamp(0.75, 0.9))
    }

    /// Centres `bounds` at `zoom`. Along an axis on which it overflows, its start is aligned with the margin.
    fn fit_to_bounds(self, bounds: Rect, zoom: f64) -> Self {
        let centred = Self { zoom, ..self }.centre_on_point(bounds.get_center());
        Self { x: centred.x.max(MARGIN - bounds.x * zoom), y: centred.y.max(MARGIN - bounds.y * zoom), ..centred }
    }

    /// Pans by the minimum distance that makes `rect` visible, or centres on it if it is far from the viewport.
    pub fn reveal_rect(self, rect: Rect) -> Self {
        let viewport = self.get_viewport();
        let target = rect.with_margin(MARGIN);
        if !viewport.with_margin(viewport.height / 2.0).overlaps_rect(target) {
            return self.centre_on_point(target.get_center());
        }
        let compute_shift = |start_delta: f64, end_delta: f64| {
            let distance = if start_delta > 0.0 { start_delta } else { end_delta.min(0.0) };
            distance * self.zoom
        };
        self.pan_by(
            compute_shift(viewport.x - target.x, viewport.get_right() - target.get_right()),
            compute_shift(viewport.y - target.y, viewport.get_bottom() - target.get_bottom()),
        )
    }
}

/// Returns the zoom at which `map_length` fills `screen_length` between the margins.
fn compute_fitting_zoom(screen_length: f64, map_length: f64) -> f64 {
    (screen_length - 2.0 * MARGIN) / map_length
}
