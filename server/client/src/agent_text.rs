//! Text for agents that the guard and the MCP server both send.

use teamplane_model::{Error, ErrorKind};

pub const INSTRUCTIONS: &str = "Teamplane coordinates the people and agents in this repository. To work on the plan, \
    call plan_next for your task, edit only inside its scope, then call tp_submit; leave out task ids. For any other \
    request, just make the edit. Edits are checked and leased for you, and a refusal says what to do next. Save what \
    others should know with tp_memory_put.";

/// Returns the hint of `error`, or a default hint for its kind.
pub fn get_next_step(error: &Error) -> &str {
    error.hint.as_deref().unwrap_or(match error.kind {
        ErrorKind::Unauthenticated => {
            "call plan_next if your task has ended; otherwise ask your person to run `teamplane doctor`"
        }
        ErrorKind::Forbidden => "tp_policy_explain says what would allow it; otherwise ask your person",
        ErrorKind::NotFound => "check the id; plan_map lists the tasks",
        ErrorKind::Conflict | ErrorKind::Gone => {
            "read the current state with plan_map or tp_events_poll, then try again"
        }
        ErrorKind::TooLarge | ErrorKind::Invalid => "correct the arguments and call again",
        ErrorKind::ApprovalRequired => "ask with tp_approval_request, wait for the answer, then call again",
        ErrorKind::RateLimited => "wait a moment and call again",
        ErrorKind::Usage | ErrorKind::Internal | ErrorKind::Unavailable => {
            "try once more; if it fails again, ask your person to run `teamplane doctor`"
        }
    })
}

/// Returns at most `limit` bytes of `text` from `offset`, cut at character boundaries, and the offset of the remaining
/// text, if any.
pub fn slice_page(text: &str, offset: usize, limit: usize) -> (&str, Option<usize>) {
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start + limit);
    (text.get(start..end).unwrap_or_default(), (end < text.len()).then_some(end))
}
