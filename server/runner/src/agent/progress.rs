//! The interface through which a worker pool reports progress. The caller decides how to display it.

pub trait ProgressDisplay: Send + Sync {
    /// Prints a permanent `message`.
    fn print_message(&self, message: &str);

    /// Adds a status line for the task `node_id`. Dropping the result removes the line.
    fn add_status_line(&self, node_id: &str) -> Box<dyn StatusLine>;
}

pub trait StatusLine: Send + Sync {
    /// Replaces the text of the line with `message`.
    fn set_message(&self, message: String);

    /// Returns true if the line is not displayed, as when the output is not a terminal.
    fn is_hidden(&self) -> bool;
}

/// The status line of a task whose agent has the terminal.
pub(super) struct HiddenStatusLine;

impl StatusLine for HiddenStatusLine {
    fn set_message(&self, _message: String) {}

    fn is_hidden(&self) -> bool {
        true
    }
}
