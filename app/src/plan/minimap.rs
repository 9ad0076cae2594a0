//! The minimap and the zoom controls.

use leptos::prelude::*;
use teamplane_model::layout::Rect;
use teamplane_model::plan::Position;
use web_sys::PointerEvent;

use super::map::Map;
use super::paths::{build_box_paths, render_paths, truncate_rect};
use crate::ui::{self, Button, Icon};

const MINIMAP_WIDTH: f64 = 148.0;
const MINIMAP_HEIGHT: f64 = 96.0;
/// The margin around the plan, in map coordinates.
const MINIMAP_MARGIN: f64 = 40.0;

pub fn render_zoom_controls(map: Map) -> AnyView {
    let zoom_percent = Memo::new(move |_| (map.camera.get().zoom * 100.0).round() as u32);
    let controls = vec![
        Button::from_icon(Icon::MINUS, "Zoom out").render_with_handler(move || map.zoom_out()),
        ui::render_reactive(move || ui::render_muted_text(format!("{}%", zoom_percent.get()))),
        Button::from_icon(Icon::PLUS, "Zoom in").render_with_handler(move || map.zoom_in()),
        Button::from_icon(Icon::FIT, "Fit to screen").render_with_handler(move || map.fit_to_screen()),
    ];
    ui::render_block("zoom", controls)
}

pub fn render_minimap(map: Map) -> AnyView {
    let bounds = Memo::new(move |_| map.layout.read().bounds.with_margin(MINIMAP_MARGIN));
    let boxes = ui::render_reactive(move || {
        let bounds = bounds.get();
        let [x, y, width, height] = truncate_rect(bounds);
        let paths = build_box_paths(&map.scene.get(), &map.layout.get(), bounds);
        render_paths("boxes", Some(format!("{x} {y} {width} {height}")), paths)
    });
    let format_viewport_style = move || {
        let bounds = bounds.get();
        let viewport = map.camera.get().get_viewport();
        let scale_x = MINIMAP_WIDTH / bounds.width;
        let scale_y = MINIMAP_HEIGHT / bounds.height;
        let [x, y, width, height] = truncate_rect(Rect {
            x: (viewport.x - bounds.x) * scale_x,
            y: (viewport.y - bounds.y) * scale_y,
            width: viewport.width * scale_x,
            height: viewport.height * scale_y,
        });
        format!("translate:{x}px {y}px;width:{width}px;height:{height}px")
    };
    let centre_on_pointer = move |event: PointerEvent| {
        let is_primary_button_pressed = event.buttons() == 1;
        if is_primary_button_pressed {
            let bounds = bounds.get();
            let x = bounds.x + bounds.width * f64::from(event.offset_x()) / MINIMAP_WIDTH;
            let y = bounds.y + bounds.height * f64::from(event.offset_y()) / MINIMAP_HEIGHT;
            map.update_camera(|camera| camera.centre_on_point(Position { x, y }));
        }
    };
    view! {
        <div class="minimap" aria-hidden="true" style=format!("width:{MINIMAP_WIDTH}px;height:{MINIMAP_HEIGHT}px")
            on:pointerdown=centre_on_pointer on:pointermove=centre_on_pointer>
            {boxes}
            <div class="frame" style=format_viewport_style></div>
        </div>
    }
    .into_any()
}
