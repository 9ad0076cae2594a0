//! The plan page: a map or an outline of the plan, edited through a draft.

mod banners;
mod camera;
mod canvas;
mod draft;
mod editor;
mod field;
mod gesture;
mod import;
mod inspector;
mod keyboard;
mod map;
mod minimap;
mod node;
mod outline;
mod page;
mod paths;
mod preview;
mod save;
mod scene;

pub use self::editor::Editor;
pub use self::page::render_plan_page;
