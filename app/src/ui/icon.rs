//! Line icons on a 16-unit grid.

use leptos::prelude::*;

/// The data of an SVG path.
#[derive(Clone, Copy, PartialEq)]
pub struct Icon(&'static str);

impl Icon {
    pub const ALERT: Self = Self("M8 2.2 14.3 13.3H1.7zM8 6.5v3M8 11.4v.1");
    pub const BELL: Self = Self("M4 6.5a4 4 0 0 1 8 0c0 3 1.3 4.5 1.3 4.5H2.7S4 9.5 4 6.5M6.7 13.5h2.6");
    pub const BOOK: Self =
        Self("M8 4C6.5 2.8 4.5 2.6 2 3v9.5c2.5-.4 4.5-.2 6 1 1.5-1.2 3.5-1.4 6-1V3c-2.5-.4-4.5-.2-6 1v9.5");
    pub const BRANCH: Self =
        Self("M4.5 5.3v8.2M4.5 2a1.6 1.6 0 1 0 .01 0M12 8.4a1.6 1.6 0 1 0 .01 0M4.5 5.5c0 3 2.5 4.5 5.8 4.5");
    pub const CHECK: Self = Self("M3 8.5 6.5 12 13 4.5");
    pub const CHEVRON: Self = Self("M6 3.5 10.5 8 6 12.5");
    pub const CLOCK: Self = Self("M8 2a6 6 0 1 0 .01 0M8 4.8V8l2.2 1.4");
    pub const CLOSE: Self = Self("M4 4l8 8M12 4l-8 8");
    pub const COPY: Self = Self("M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3");
    pub const EXIT: Self = Self("M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3");
    pub const FILE: Self = Self("M3.5 2h6l3 3v9h-9zM9.3 2v3.2h3.2");
    pub const FIT: Self = Self("M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10");
    pub const DIRECTORY: Self = Self("M2 3.5h4L7.5 5H14v7.5H2z");
    pub const HOME: Self = Self("M2.5 7 8 2.5 13.5 7v6.5H10V10H6v3.5H2.5z");
    pub const INBOX: Self = Self("M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.5h3l1-1.5H14");
    pub const KEY: Self = Self("M5 8a3 3 0 1 0 .01 0M7.2 8.8 13.5 2.5M11.3 4.7l2 2");
    pub const LIST: Self = Self("M2.5 4h11M5.5 8h8M5.5 12h8");
    pub const LOCK: Self = Self("M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2");
    pub const MAP: Self = Self("M1.5 6.3h3.7v3.4H1.5zM10.5 2h4v3.4h-4zM10.5 10.6h4V14h-4zM5.2 8H8M10.5 3.7H8v8.6h2.5");
    pub const MINUS: Self = Self("M3.5 8h9");
    pub const MOON: Self = Self("M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a4.95 4.95 0 0 0 7 7");
    pub const PEOPLE: Self = Self(
        "M6 2.7a2.4 2.4 0 1 0 .01 0M1.5 13.3c.3-2.3 2-3.5 4.5-3.5s4.2 1.2 4.5 3.5M10.7 3a2.4 2.4 0 0 1 0 4.2M12.3 10.1c1.3.5 2 1.6 2.2 3.2",
    );
    pub const PLUS: Self = Self("M8 3.5v9M3.5 8h9");
    pub const REDO: Self = Self("M10.5 3l3 3-3 3M13.5 6H6a3.5 3.5 0 0 0 0 7h3");
    pub const ROUTE: Self = Self("M2 12l4-4.5 3 2.5 5-6M10.5 4H14v3.5");
    pub const SEARCH: Self = Self("M7 2.5a4.5 4.5 0 1 0 .01 0M10.3 10.3 13.5 13.5");
    pub const SHIELD: Self =
        Self("M8 1.8 13.3 3.6v4c0 3.2-2.1 5.4-5.3 6.6C4.8 13 2.7 10.8 2.7 7.6v-4zM5.8 7.9l1.6 1.6 2.9-3.2");
    pub const TASK: Self = Self("M8 2a6 6 0 1 0 .01 0M5.5 8.2l1.8 1.8 3.2-3.7");
    pub const TRASH: Self = Self("M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9");
    pub const UNDO: Self = Self("M5.5 3l-3 3 3 3M2.5 6H10a3.5 3.5 0 0 1 0 7H7");
    pub const UPLOAD: Self = Self("M8 10.5v-8M5 5.5l3-3 3 3M2.5 10.5v3h11v-3");

    pub fn render_svg(self) -> AnyView {
        view! { <svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=self.0 /></svg> }.into_any()
    }
}
