//! Team memory: notes, the brain's pages and the context pack.

mod brain;
mod context;
mod learning;
mod note;
mod visibility;

pub use brain::*;
pub use context::*;
pub use learning::*;
pub use note::*;
pub use visibility::*;
