//! Generic components. Each returns a type-erased view, which keeps the build time and the WebAssembly binary small.

mod button;
mod dialog;
mod display;
mod element;
mod feedback;
mod form;
mod icon;
mod input;
mod layout;

pub use self::button::*;
pub use self::dialog::Dialogs;
pub use self::display::*;
pub use self::element::*;
pub use self::feedback::*;
pub use self::form::Form;
pub use self::icon::Icon;
pub use self::input::*;
pub use self::layout::*;
