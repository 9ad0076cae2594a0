//! Detects the format of a JSON file and parses it into typed rows.
//!
//! The files come from many tool versions and from manual edits, so the parser coerces values instead of rejecting
//! them: a number or boolean is accepted as a string, a single value as a list, and any other mismatch as an absent
//! field. An absent string field is empty. The converters see only the typed rows.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use teamplane_model::plan::{DEFAULT_PRIORITY, EditOp, Node, NodeType, PlanInfo, truncate_chars};
use teamplane_model::{Error, Result};

use super::{INVALID_PRIORITY, build_unknown_format_error};
use crate::plan::board::{NODE_KEYS, compute_board_digest};

/// The tag that Task Master assigns to an untagged file.
pub const DEFAULT_TASK_MASTER_TAG: &str = "master";
const GITHUB_EXPORT_HINT: &str = "for GitHub, use `gh issue list --state all --limit 1000 \
    --json number,title,body,state,stateReason,labels,milestone,url`";
/// The number of leading non-blank lines that are sampled to detect JSON Lines.
const JSON_LINES_SAMPLE_SIZE: usize = 50;
const MAX_ROW_ERROR_CHARS: usize = 100;

pub enum ParsedFile {
    Board(BoardFile),
    TaskMaster(Vec<TaskMasterTag>),
    Beads(Vec<BeadsRow>),
    GitHub(Vec<GitHubIssue>),
    /// The content is neither JSON nor JSON Lines.
    NotJson(serde_json::Error),
}

/// Parses `content`. Fails with `unknown_format` if it is JSON or JSON Lines in no supported format.
pub fn parse_file(content: &str) -> Result<ParsedFile> {
    match serde_json::from_str(content) {
        Ok(document) => parse_document(content, document),
        Err(_) if is_json_lines(content) => parse_beads_lines(content),
        Err(cause) => Ok(ParsedFile::NotJson(cause)),
    }
}

fn parse_document(content: &str, document: Value) -> Result<ParsedFile> {
    if document["nodes"].is_array() {
        return BoardFile::from_json(&document).map(ParsedFile::Board);
    }
    if !list_task_master_tags(&document).is_empty() {
        return parse_task_master_file(content);
    }
    let has_key = |rows: &[Value], key: &str| rows.iter().any(|row| row.get(key).is_some());
    match document {
        Value::Array(rows) if has_key(&rows, "issue_type") => parse_beads_rows("row", (1..).zip(rows).collect()),
        Value::Array(rows) if rows.is_empty() || has_key(&rows, "number") => {
            Ok(ParsedFile::GitHub(rows.iter().map(GitHubIssue::from_json).collect()))
        }
        Value::Array(rows) if has_key(&rows, "title") => {
            Err(build_unknown_format_error().with_hint(GITHUB_EXPORT_HINT))
        }
        // A Beads file with a single line is also a valid JSON document.
        row if row.get("id").is_some() => parse_beads_rows("line", vec![(1, row)]),
        _ => Err(build_unknown_format_error()),
    }
}

/// Returns true if at least half of the sampled lines are complete JSON objects.
fn is_json_lines(content: &str) -> bool {
    let sample: Vec<_> = content.lines().filter(|line| !line.trim().is_empty()).take(JSON_LINES_SAMPLE_SIZE).collect();
    let is_object = |line: &str| serde_json::from_str::<Value>(line).is_ok_and(|row| row.is_object());
    let object_count = sample.iter().filter(|line| is_object(line)).count();
    !sample.is_empty() && 2 * object_count >= sample.len()
}

/// Converts a string, number or boolean to a trimmed string. Any other value gives an empty string.
fn coerce_string(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        Value::Number(number) => number.to_string().trim_end_matches(".0").into(),
        Value::Bool(flag) => flag.to_string(),
        _ => String::new(),
    }
}

/// Like `coerce_string`, but returns `None` instead of an empty string.
fn coerce_optional_string(value: &Value) -> Option<String> {
    let text = coerce_string(value);
    if text.is_empty() { None } else { Some(text) }
}

/// Returns the items of an array. Null is an empty list, and any other value is a list of one item.
fn coerce_list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        single => std::slice::from_ref(single),
    }
}

/// Returns the items of `value` as trimmed strings, omitting the empty ones.
fn coerce_string_list(value: &Value) -> Vec<String> {
    coerce_list(value).iter().filter_map(coerce_optional_string).collect()
}

/// Returns the items of `value` as strings, preserving whitespace and empty items.
fn coerce_verbatim_list(value: &Value) -> Vec<String> {
    coerce_list(value).iter().map(|item| item.as_str().map_or_else(|| coerce_string(item), Into::into)).collect()
}

/// A comment on a Beads or GitHub issue.
pub struct Comment {
    pub author: String,
    pub body: String,
}

/// The content of `plan.board.json`.
pub struct BoardFile {
    pub info: PlanInfo,
    pub version: u64,
    /// The id of the task that the file's drift block refers to.
    pub drift_block_task_id: Option<String>,
    /// True if the stored digest differs from the computed one.
    pub has_digest_mismatch: bool,
    pub nodes: Vec<BoardNode>,
    pub proposals: Vec<BoardProposal>,
}

pub struct BoardNode {
    /// Every field except the status and the scope, whose conversion may add warnings.
    pub node: Node,
    pub status: String,
    pub scope: Vec<String>,
}

pub struct BoardProposal {
    pub id: String,
    pub reason: String,
    pub ops: serde_json::Result<Vec<EditOp>>,
}

impl BoardFile {
    fn from_json(board: &Value) -> Result<Self> {
        let drift_block = &board["driftBlock"];
        let stored_digest = &board["digest"];
        Ok(Self {
            info: PlanInfo { name: coerce_string(&board["plan"]["name"]), goal: coerce_string(&board["plan"]["goal"]) },
            version: board["version"].as_u64().unwrap_or_default(),
            drift_block_task_id: drift_block.is_object().then(|| coerce_string(&drift_block["taskId"])),
            has_digest_mismatch: stored_digest.is_string()
                && coerce_string(stored_digest) != compute_board_digest(board)?,
            nodes: coerce_list(&board["nodes"]).iter().map(BoardNode::from_json).collect(),
            proposals: coerce_list(&board["pendingApprovals"]).iter().map(BoardProposal::from_json).collect(),
        })
    }
}

impl BoardNode {
    fn from_json(entry: &Value) -> Self {
        let node_type = coerce_string(&entry["type"]).to_lowercase().parse().unwrap_or(NodeType::Task);
        let priority = match coerce_optional_string(&entry["priority"]) {
            Some(text) => text.parse().unwrap_or(INVALID_PRIORITY),
            None => DEFAULT_PRIORITY,
        };
        let unknown_fields =
            entry.as_object().into_iter().flatten().filter(|(key, _)| !NODE_KEYS.contains(&key.as_str()));
        let node = Node {
            parent: coerce_optional_string(&entry["parent"]).map(Into::into),
            deps: coerce_string_list(&entry["deps"]).into_iter().map(Into::into).collect(),
            priority,
            acceptance: coerce_verbatim_list(&entry["acceptance"]),
            verify: coerce_verbatim_list(&entry["verify"]),
            evidence: coerce_verbatim_list(&entry["evidence"]),
            note: entry["note"].as_str().map(Into::into),
            pos: serde_json::from_value(entry["pos"].clone()).ok(),
            by: coerce_string(&entry["by"]).into(),
            base_branch: coerce_string(&entry["baseBranch"]).parse().ok(),
            landed: coerce_optional_string(&entry["landed"]).map(Into::into),
            created_at: coerce_string(&entry["createdAt"]).parse().unwrap_or_default(),
            updated_at: coerce_string(&entry["updatedAt"]).parse().unwrap_or_default(),
            started_at: coerce_string(&entry["startedAt"]).parse().ok(),
            extra: unknown_fields.map(|(key, value)| (key.clone(), value.clone())).collect(),
            ..Node::new(node_type, coerce_string(&entry["id"]), coerce_string(&entry["title"]))
        };
        Self { node, status: coerce_string(&entry["status"]), scope: coerce_string_list(&entry["scope"]) }
    }
}

impl BoardProposal {
    fn from_json(proposal: &Value) -> Self {
        Self {
            id: coerce_string(&proposal["id"]),
            reason: coerce_string(&proposal["reason"]),
            ops: serde_json::from_value(proposal["ops"].clone()),
        }
    }
}

/// A named task list in Task Master's `tasks.json`.
pub struct TaskMasterTag {
    pub name: String,
    pub project_name: Option<String>,
    pub description: String,
    pub tasks: Vec<TaskMasterTask>,
}

pub struct TaskMasterTask {
    pub id: String,
    pub title: String,
    pub status: String,
    pub priority: String,
    pub description: String,
    pub details: String,
    pub acceptance_criteria: Vec<String>,
    pub test_strategy: Vec<String>,
    pub dependencies: Vec<String>,
    pub subtasks: Vec<TaskMasterTask>,
}

/// Returns the name and content of each tag. A top-level `tasks` array belongs to the default tag.
fn list_task_master_tags(document: &Value) -> Vec<(&str, &Value)> {
    let members = document.as_object().into_iter().flatten().map(|(name, tag)| (name.as_str(), tag));
    let candidates = [(DEFAULT_TASK_MASTER_TAG, document)].into_iter().chain(members);
    candidates.filter(|(_, tag)| tag["tasks"].is_array()).collect()
}

fn parse_task_master_file(content: &str) -> Result<ParsedFile> {
    let document: Value = serde_json::from_str(&quote_decimal_numbers(content)?)?;
    let tags = list_task_master_tags(&document).into_iter().map(|(name, tag)| TaskMasterTag {
        name: name.into(),
        project_name: coerce_optional_string(&tag["metadata"]["projectName"]),
        description: coerce_string(&tag["metadata"]["description"]),
        tasks: coerce_list(&tag["tasks"]).iter().map(TaskMasterTask::from_json).collect(),
    });
    Ok(ParsedFile::TaskMaster(tags.collect()))
}

/// Rewrites each decimal number in `content` as a string, because the subtask id 92.10 differs from 92.1.
fn quote_decimal_numbers(content: &str) -> Result<String> {
    static STRING_OR_DECIMAL: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|(-?[0-9]+\.[0-9]+(?:[eE][-+]?[0-9]+)?)"#));
    let pattern = STRING_OR_DECIMAL.as_ref().map_err(Error::internal)?;
    let quote_number = |token: &Captures| match token.get(1) {
        Some(number) => format!("\"{}\"", number.as_str().trim_suffix(".0")),
        None => token[0].to_owned(),
    };
    Ok(pattern.replace_all(content, quote_number).into_owned())
}

impl TaskMasterTask {
    fn from_json(task: &Value) -> Self {
        Self {
            id: coerce_string(&task["id"]),
            // A task may be a plain string, which is then its title.
            title: coerce_string(task.get("title").unwrap_or(task)),
            status: coerce_string(&task["status"]),
            priority: coerce_string(&task["priority"]),
            description: coerce_string(&task["description"]),
            details: coerce_string(&task["details"]),
            acceptance_criteria: coerce_string_list(&task["acceptanceCriteria"]),
            test_strategy: coerce_string_list(&task["testStrategy"]),
            dependencies: coerce_string_list(&task["dependencies"]),
            subtasks: coerce_list(&task["subtasks"]).iter().map(Self::from_json).collect(),
        }
    }
}

/// A record of a Beads export. The type names are lowercased.
pub struct BeadsRow {
    pub location: String,
    /// The syntax error or the scalar value, if the row is not a JSON object.
    pub parse_error: Option<String>,
    pub is_header: bool,
    pub is_ephemeral: bool,
    pub record_type: String,
    pub issue_type: String,
    pub id: String,
    pub title: String,
    pub status: String,
    pub priority: String,
    pub updated_at: String,
    pub description: String,
    pub design: String,
    pub notes: String,
    pub close_reason: String,
    pub external_ref: String,
    pub acceptance_criteria: String,
    pub labels: Vec<String>,
    pub comments: Vec<Comment>,
    pub dependencies: Vec<BeadsDependency>,
}

pub struct BeadsDependency {
    pub dependency_type: String,
    pub target_id: String,
}

/// Parses JSON Lines. A malformed line becomes a row with a `parse_error`, so that the other lines are still imported.
fn parse_beads_lines(content: &str) -> Result<ParsedFile> {
    let parse_line = |line: &str| {
        serde_json::from_str(line.trim_start_matches('\u{feff}'))
            .unwrap_or_else(|cause| Value::String(cause.to_string()))
    };
    let lines = (1..).zip(content.lines()).filter(|(_, line)| !line.trim().is_empty());
    parse_beads_rows("line", lines.map(|(line_number, line)| (line_number, parse_line(line))).collect())
}

/// Parses rows that are paired with their one-based numbers. `unit` names what the numbers count: `line` or `row`.
fn parse_beads_rows(unit: &str, rows: Vec<(usize, Value)>) -> Result<ParsedFile> {
    let is_beads_row =
        |row: &Value| row.get("_schema").is_some() || (row.get("id").is_some() && row.get("title").is_some());
    if !rows.iter().any(|(_, row)| is_beads_row(row)) {
        return Err(build_unknown_format_error());
    }
    let rows = rows.into_iter().map(|(number, row)| BeadsRow::from_json(format!("{unit} {number}"), &row));
    Ok(ParsedFile::Beads(rows.collect()))
}

impl BeadsRow {
    fn from_json(location: String, row: &Value) -> Self {
        let parse_error = match row {
            Value::Object(_) => None,
            // Each line is parsed separately, so the line number in a syntax error is always 1.
            other => Some(truncate_chars(&coerce_string(other).replace("line 1 ", ""), MAX_ROW_ERROR_CHARS)),
        };
        let comments = coerce_list(&row["comments"]).iter().map(|comment| Comment {
            author: coerce_string(&comment["author"]),
            body: coerce_string(&comment["text"]),
        });
        let dependencies = coerce_list(&row["dependencies"]).iter().map(|dependency| BeadsDependency {
            dependency_type: coerce_string(&dependency["type"]).to_lowercase(),
            target_id: coerce_string(&dependency["depends_on_id"]),
        });
        Self {
            location,
            parse_error,
            is_header: row.get("_schema").is_some() && row.get("title").is_none(),
            is_ephemeral: coerce_string(&row["ephemeral"]).eq_ignore_ascii_case("true"),
            record_type: coerce_string(&row["_type"]).to_lowercase(),
            issue_type: coerce_string(&row["issue_type"]).to_lowercase(),
            id: coerce_string(&row["id"]),
            title: coerce_string(&row["title"]),
            status: coerce_string(&row["status"]),
            priority: coerce_string(&row["priority"]),
            updated_at: coerce_string(&row["updated_at"]),
            description: coerce_string(&row["description"]),
            design: coerce_string(&row["design"]),
            notes: coerce_string(&row["notes"]),
            close_reason: coerce_string(&row["close_reason"]),
            external_ref: coerce_string(&row["external_ref"]),
            acceptance_criteria: coerce_string(&row["acceptance_criteria"]),
            labels: coerce_string_list(&row["labels"]),
            comments: comments.collect(),
            dependencies: dependencies.collect(),
        }
    }
}

/// An element of the output of `gh issue list --json`.
pub struct GitHubIssue {
    pub number: Option<String>,
    pub title: String,
    pub body: String,
    pub url: String,
    pub state: String,
    pub state_reason: String,
    pub is_closed: bool,
    pub milestone_title: Option<String>,
    pub milestone_description: String,
    pub parent_number: Option<String>,
    pub blocker_numbers: Vec<String>,
    pub labels: Vec<String>,
    pub comments: Vec<Comment>,
}

impl GitHubIssue {
    fn from_json(issue: &Value) -> Self {
        let get_number = |issue: &Value| coerce_optional_string(&issue["number"]);
        // The blockers are either a list or a GraphQL connection with a `nodes` list.
        let blockers = issue["blockedBy"].get("nodes").unwrap_or(&issue["blockedBy"]);
        let labels =
            coerce_list(&issue["labels"]).iter().map(|label| coerce_string(label.get("name").unwrap_or(label)));
        let comments = coerce_list(&issue["comments"]).iter().map(|comment| Comment {
            author: coerce_string(&comment["author"]["login"]),
            body: coerce_string(&comment["body"]),
        });
        Self {
            number: get_number(issue),
            title: coerce_string(&issue["title"]),
            body: coerce_string(&issue["body"]).replace("\r\n", "\n"),
            url: coerce_string(&issue["url"]),
            state: coerce_string(&issue["state"]),
            state_reason: coerce_string(&issue["stateReason"]),
            is_closed: issue["closed"] == true,
            milestone_title: coerce_optional_string(&issue["milestone"]["title"]),
            milestone_description: coerce_string(&issue["milestone"]["description"]),
            parent_number: get_number(&issue["parent"]),
            blocker_numbers: coerce_list(blockers).iter().filter_map(get_number).collect(),
            labels: labels.collect(),
            comments: comments.collect(),
        }
    }
}
