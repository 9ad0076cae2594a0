//! The message of a landing commit: writing it, and finding it in the base's history.

use teamplane_model::executor::{LandingDescription, TaskLanding};
use teamplane_model::id::{CommitId, GeneratedId, TaskId};
use teamplane_model::{Result, Timestamp};

use crate::Git;

const TASK_TRAILER_PREFIX: &str = "Teamplane-Task: ";
const AGENT_TRAILER_PREFIX: &str = "Teamplane-Agent: ";
/// Earlier releases wrote this prefix and the task id as the subject, and the task's title as the body.
const LEGACY_SUBJECT_PREFIX: &str = "teamplane: merge ";

/// A subject with one of these prefixes would read as a trailer, as a legacy subject, or as a divider that hides the
/// trailers from git.
const RESERVED_SUBJECT_PREFIXES: [&str; 5] =
    [TASK_TRAILER_PREFIX, AGENT_TRAILER_PREFIX, LEGACY_SUBJECT_PREFIX, "---", "# ---"];

/// Returns the title as the subject, followed by the trailers.
pub(crate) fn format_landing_message(description: LandingDescription<'_>) -> String {
    let LandingDescription { task_id, title, agent_name } = description;
    let mut message = format!("{}\n\n{TASK_TRAILER_PREFIX}{task_id}\n", format_subject(title));
    if let Some(agent_name) = agent_name {
        message += &format!("{AGENT_TRAILER_PREFIX}{}\n", to_single_line(agent_name));
    }
    message
}

/// Returns `title` on one line, in quotes if it is empty or has a reserved prefix.
fn format_subject(title: &str) -> String {
    let subject = to_single_line(title);
    // Git ignores the case of a trailer's key, and spaces around its colon.
    let normalize_text = |text: &str| text.to_lowercase().replace(' ', "");
    let normalized_subject = normalize_text(&subject);
    let is_reserved =
        RESERVED_SUBJECT_PREFIXES.iter().any(|prefix| normalized_subject.starts_with(&normalize_text(prefix)));
    if is_reserved || subject.is_empty() { format!("\"{subject}\"") } else { subject }
}

fn to_single_line(text: &str) -> String {
    text.replace(char::is_control, " ").trim().into()
}

impl Git {
    /// Returns the landings in the first-parent history of `tip`, newest first.
    pub fn find_task_landings(&self, tip: &CommitId) -> Result<Vec<TaskLanding>> {
        let command = ["rev-list", "--first-parent", "--no-commit-header", "--encoding=UTF-8", "--fixed-strings"];
        let trailer_filter = format!("--grep={TASK_TRAILER_PREFIX}");
        let subject_filter = format!("--grep={LEGACY_SUBJECT_PREFIX}");
        let options = ["--format=%H %ct %B%x00", &trailer_filter, &subject_filter, tip, "--"];
        let output = self.run_binary(&[&command[..], &options].concat())?;
        Ok(String::from_utf8_lossy(&output).split('\0').filter_map(parse_landing).collect())
    }
}

/// Parses `<commit id> <commit time in seconds> <message>`.
fn parse_landing(record: &str) -> Option<TaskLanding> {
    let (commit, rest) = record.trim().split_once(' ')?;
    let (seconds, message) = rest.split_once(' ')?;
    let committed_at = Timestamp::from_millis(0).add_seconds(seconds.parse().ok()?);
    Some(TaskLanding { task_id: find_task_id(message)?, commit: commit.into(), committed_at })
}

/// The legacy subject takes precedence, because the body below it is a title, which can imitate a trailer.
fn find_task_id(message: &str) -> Option<TaskId> {
    let subject = message.lines().next()?;
    if let Some(task_id) = subject.strip_prefix(LEGACY_SUBJECT_PREFIX).and_then(parse_task_id) {
        return Some(task_id);
    }
    let (_, trailer_block) = message.rsplit_once("\n\n")?;
    trailer_block.lines().find_map(|line| parse_task_id(line.strip_prefix(TASK_TRAILER_PREFIX)?))
}

fn parse_task_id(text: &str) -> Option<TaskId> {
    let suffix = text.strip_prefix(TaskId::PREFIX)?.strip_prefix('_')?;
    let is_valid = !suffix.is_empty() && !suffix.contains(char::is_whitespace);
    is_valid.then(|| text.into())
}
