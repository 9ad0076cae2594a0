//! The format-independent content of an imported file: its rows as nodes, before they are fitted to the plan.

pub mod json;

use teamplane_model::canonical::compute_sha256_hex;
use teamplane_model::plan::{EditOp, MAX_IMPORT_BYTES, Node, NodeType, PlanInfo, Status, build_import_too_large_error};
use teamplane_model::{Error, ErrorCode, Result};

use self::json::ParsedFile;
use super::{beads, board, github, markdown, taskmaster};

const MAX_WARNINGS: usize = 10_000;
const MAX_SLUG_CHARS: usize = 32;
const ID_HASH_CHARS: usize = 4;
/// The number of leading lines that are searched for the start of a JSON value.
const JSON_DETECTION_LINES: usize = 5;
/// Marks a priority that is not a valid number. Normalization replaces it with the default priority.
pub const INVALID_PRIORITY: u8 = u8::MAX;

/// Maps a format's normalized status names to statuses. `Status::Doing` covers every in-progress status.
pub type StatusTable = &'static [(&'static str, Status)];

/// A parsed import file.
#[derive(Default)]
pub struct Source {
    pub format: &'static str,
    /// The id of the module that receives tasks without a parent.
    pub default_module_id: String,
    pub default_module_title: String,
    /// True if another file of this format may use the same ids for different tasks.
    pub has_local_ids: bool,
    pub info: Option<PlanInfo>,
    pub version: u64,
    pub rows: Vec<Row>,
    /// The reason and the operations of each edit that was pending approval.
    pub proposals: Vec<(String, Vec<EditOp>)>,
    pub skipped_count: usize,
    pub warnings: ImportWarnings,
}

pub struct Row {
    /// The row's position in the file, such as `line 12`.
    pub location: String,
    /// True if the file specifies a status for this row.
    pub has_explicit_status: bool,
    pub node: Node,
}

/// The warnings of an import report. Those beyond `MAX_WARNINGS` are only counted.
#[derive(Default)]
pub struct ImportWarnings {
    lines: Vec<String>,
    dropped_count: usize,
}

impl ImportWarnings {
    pub fn add_warning(&mut self, location: &str, message: impl AsRef<str>) {
        if self.lines.len() < MAX_WARNINGS {
            self.lines.push(format!("{location}: {}", message.as_ref()));
        } else {
            self.dropped_count += 1;
        }
    }

    pub fn add_for_row(&mut self, row: &Row, message: impl AsRef<str>) {
        self.add_warning(&format_node_location(&row.location, &row.node.id), message);
    }

    pub fn into_lines(mut self) -> Vec<String> {
        if self.dropped_count > 0 {
            self.lines.push(format!("and {} more warnings", self.dropped_count));
        }
        self.lines
    }
}

impl Source {
    pub fn new(format: &'static str, default_module_id: &str, default_module_title: &str) -> Self {
        Self {
            format,
            default_module_id: default_module_id.into(),
            default_module_title: default_module_title.into(),
            ..Self::default()
        }
    }

    /// Parses `content`, detecting the format from its structure. `file_name` names a checklist that has no title.
    pub fn parse(content: &str, file_name: Option<&str>) -> Result<Self> {
        if content.len() > MAX_IMPORT_BYTES {
            return Err(build_import_too_large_error());
        }
        let content = content.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        match json::parse_file(&content)? {
            ParsedFile::Board(file) => Ok(board::convert_board(file)),
            ParsedFile::TaskMaster(tags) => Ok(taskmaster::convert_tags(&tags)),
            ParsedFile::Beads(rows) => Ok(beads::convert_rows(&rows)),
            ParsedFile::GitHub(issues) => Ok(github::convert_issues(&issues)),
            ParsedFile::NotJson(cause) => markdown::parse_plan(&content.replace('\u{a0}', " "), file_name)
                .ok_or_else(|| build_parse_error(&content, &cause)),
        }
    }

    /// Counts and reports a row that is not imported.
    pub fn skip_row(&mut self, location: &str, reason: impl AsRef<str>) {
        self.skipped_count += 1;
        self.warnings.add_warning(location, format!("skipped: {}", reason.as_ref()));
    }

    /// Appends `node` with the status that `statuses` gives for `raw_status`.
    /// An unknown status is imported as blocked, so that it is never mistaken for done.
    pub fn add_row(&mut self, location: String, node: Node, raw_status: &str, statuses: StatusTable) {
        let has_explicit_status = node.is_task() && !raw_status.is_empty();
        let mut row = Row { location, has_explicit_status, node };
        let status_name = raw_status.trim().to_lowercase().replace(['-', ' '], "_");
        let mapped_status = statuses.iter().find(|(name, _)| *name == status_name).map(|(_, status)| *status);
        row.node.status = match mapped_status {
            None if status_name.is_empty() => Status::Planned,
            None => {
                let message = format!("the status {raw_status:?} is unknown; imported as blocked and kept in the note");
                self.warnings.add_for_row(&row, message);
                append_note_section(&mut row.node, "Status in the imported file", raw_status);
                Status::Blocked
            }
            Some(Status::Doing) => {
                let message =
                    format!("the status {raw_status:?} is imported as planned, because the task has no claim");
                self.warnings.add_for_row(&row, message);
                Status::Planned
            }
            Some(Status::Blocked) if status_name != "blocked" => {
                self.warnings.add_for_row(&row, format!("the status {raw_status:?} is imported as blocked"));
                Status::Blocked
            }
            Some(status) => status,
        };
        self.rows.push(row);
    }

    /// Appends a module row and returns its node.
    pub fn add_module(&mut self, location: &str, id: &str, title: &str, note: &str) -> &mut Node {
        let mut node = Node::new(NodeType::Module, id, title);
        append_note_section(&mut node, "", note);
        let row = Row { location: location.into(), has_explicit_status: false, node };
        &mut self.rows.push_mut(row).node
    }

    /// Parses `raw_priority`, and adds a warning if it is neither empty nor valid.
    pub fn parse_priority_or_warn(&mut self, location: &str, raw_priority: &str) -> Option<u8> {
        let priority = parse_priority(raw_priority);
        if priority.is_none() && !raw_priority.is_empty() {
            self.warnings.add_warning(location, format!("the priority {raw_priority:?} is unknown; ignored"));
        }
        priority
    }
}

/// Builds the error for `content` that is neither valid JSON nor a Markdown checklist.
fn build_parse_error(content: &str, cause: &serde_json::Error) -> Error {
    let resembles_json =
        content.lines().take(JSON_DETECTION_LINES).any(|line| line.trim_start().starts_with(['{', '[']));
    if resembles_json {
        Error::invalid(ErrorCode::InvalidJson, format!("the file is not valid JSON: {cause}"))
            .with_hint("fix the syntax error, or export the file again")
    } else {
        build_unknown_format_error()
    }
}

fn build_unknown_format_error() -> Error {
    Error::invalid(ErrorCode::UnknownFormat, "the file contains no plan in a supported format").with_hint(
        "the supported formats are plan.board.json, Beads, Task Master, spec-kit, Markdown checklists and \
         `gh issue list --json`",
    )
}

/// Formats the prefix of a warning about a node, such as `line 12 (api)`.
pub fn format_node_location(location: &str, node_id: &str) -> String {
    format!("{location} ({node_id})")
}

/// Appends `body` to the node's note as a paragraph, prefixed with `label` if that is not empty.
/// A blank `body` is ignored.
pub fn append_note_section(node: &mut Node, label: &str, body: &str) {
    let body = body.trim();
    if body.is_empty() {
        return;
    }
    let section = if label.is_empty() { body.to_owned() } else { format!("{label}: {body}") };
    node.note = Some(match node.note.take() {
        Some(note) => format!("{note}\n\n{section}"),
        None => section,
    });
}

/// Appends an issue's labels to the node's note.
pub fn append_labels(node: &mut Node, labels: &[String]) {
    append_note_section(node, "Labels", &labels.join(", "));
}

/// Appends an issue's comments to the node's note.
pub fn append_comments(node: &mut Node, comments: &[json::Comment]) {
    for comment in comments {
        append_note_section(node, &format!("Comment by {}", comment.author), &comment.body);
    }
}

/// Parses a name such as `high`, or a zero-based level such as `P1` or `1`, into a priority from 1 (highest) to 5.
pub fn parse_priority(text: &str) -> Option<u8> {
    match text.trim().to_lowercase().as_str() {
        "critical" | "urgent" | "highest" => Some(1),
        "high" => Some(2),
        "medium" | "normal" => Some(3),
        "low" => Some(4),
        "lowest" => Some(5),
        other => match other.trim_start_matches('p').parse::<u8>() {
            Ok(level @ 0..=4) => Some(level + 1),
            _ => None,
        },
    }
}

/// Converts `title` to lowercase words joined by hyphens. Returns `item` if it has no alphanumeric character.
pub fn to_slug(title: &str) -> String {
    let words: Vec<_> =
        title.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let truncated: String = words.join("-").to_lowercase().chars().take(MAX_SLUG_CHARS).collect();
    match truncated.trim_end_matches('-') {
        "" => "item".into(),
        slug => slug.into(),
    }
}

/// Derives an id for a row that has none. It depends only on `parent_id` and `title`, so it is stable across imports.
pub fn derive_id(parent_id: Option<&str>, title: &str) -> String {
    let normalized_title = title.split_whitespace().collect::<Vec<_>>().join(" ");
    let hash = compute_sha256_hex(format!("{}\n{normalized_title}", parent_id.unwrap_or_default()));
    let hash_prefix: String = hash.chars().take(ID_HASH_CHARS).collect();
    format!("{}-{hash_prefix}", to_slug(title))
}
