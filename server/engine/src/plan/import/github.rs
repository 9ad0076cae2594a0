//! Converts the output of `gh issue list --json` to rows.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use teamplane_model::id::NodeId;
use teamplane_model::plan::{Node, NodeType, Status};

use super::source::json::GitHubIssue;
use super::source::{Source, StatusTable};
use super::source::{append_comments, append_labels, append_note_section, derive_id, parse_priority};

const STATUSES: StatusTable = &[
    ("open", Status::Planned),
    ("closed", Status::Done),
    ("not_planned", Status::Canceled),
    ("duplicate", Status::Canceled),
];

/// Matches `blocked by #1 and #2` or `depends on #3`, and captures the list of references.
static DEPENDENCY_PHRASE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?i)\b(?:blocked\sby|depends\son):?((?:[\s,]*(?:and\s)?#[0-9]+)+)").ok());

/// Converts `issues` in ascending order of their numbers. Each milestone becomes a module.
pub fn convert_issues(issues: &[GitHubIssue]) -> Source {
    let mut source = Source { has_local_ids: true, ..Source::new("GitHub issues", "issues", "GitHub issues") };
    let mut milestone_ids = HashSet::new();
    let mut sorted_issues: Vec<_> = issues.iter().zip(1..).collect();
    sorted_issues.sort_by_key(|(issue, _)| issue.number.as_ref().and_then(|number| number.parse::<u64>().ok()));
    for (issue, row_number) in sorted_issues {
        let location = format!("row {row_number}");
        if issue.number.is_none() && issue.title.is_empty() {
            source.skip_row(&location, "the issue has no number and no title");
            continue;
        }
        let mut node = build_node(issue);
        if node.parent.is_none()
            && let Some(milestone_title) = &issue.milestone_title
        {
            let milestone_id = derive_id(None, milestone_title);
            if milestone_ids.insert(milestone_id.clone()) {
                source.add_module(&location, &milestone_id, milestone_title, &issue.milestone_description);
            }
            node.parent = Some(milestone_id.into());
        }
        source.add_row(location, node, &get_status_name(issue), STATUSES);
    }
    source
}

/// Returns the issue's state, or its state reason if it was closed without being completed.
fn get_status_name(issue: &GitHubIssue) -> String {
    let reason = issue.state_reason.to_lowercase();
    if issue.state.eq_ignore_ascii_case("closed") && !matches!(reason.as_str(), "" | "completed") {
        reason
    } else if issue.state.is_empty() && issue.is_closed {
        "closed".into()
    } else {
        issue.state.clone()
    }
}

fn format_node_id(issue_number: &str) -> NodeId {
    format!("gh-{issue_number}").into()
}

fn build_node(issue: &GitHubIssue) -> Node {
    let id = issue.number.as_deref().map(format_node_id).unwrap_or_default();
    let mut node = Node::new(NodeType::Task, id, &issue.title);
    node.priority = issue.labels.iter().find_map(|label| parse_priority_label(label)).unwrap_or(node.priority);
    node.parent = issue.parent_number.as_deref().map(format_node_id);
    node.deps = issue.blocker_numbers.iter().map(|number| format_node_id(number)).collect();
    node.deps.extend(parse_body_dependencies(&issue.body));
    append_note_section(&mut node, "", &issue.body);
    append_labels(&mut node, &issue.labels);
    append_note_section(&mut node, "Reference", &issue.url);
    append_comments(&mut node, &issue.comments);
    node
}

/// Parses a label such as `P1` or `priority: high`.
fn parse_priority_label(label: &str) -> Option<u8> {
    let label = label.to_lowercase();
    if !label.starts_with('p') {
        return None;
    }
    parse_priority(label.trim_start_matches("priority").trim_start_matches([':', '/', '-']))
}

/// Returns the node ids of the issues that `body` names in a dependency phrase.
fn parse_body_dependencies(body: &str) -> Vec<NodeId> {
    let mut node_ids = Vec::new();
    for captures in DEPENDENCY_PHRASE.iter().flat_map(|pattern| pattern.captures_iter(body)) {
        let numbers = captures[1].split(|character: char| !character.is_ascii_digit());
        node_ids.extend(numbers.filter(|number| !number.is_empty()).map(format_node_id));
    }
    node_ids
}
