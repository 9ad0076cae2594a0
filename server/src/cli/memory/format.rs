//! Formats the responses of memory operations as text.

use teamplane_model::memory::{Conflict, Conflicts, Consolidation, Found, Note, Proposals};
use teamplane_model::plan::truncate_chars;

use crate::output::{format_list, format_relative_time, format_table};

const MAX_EXCERPT_CHARS: usize = 60;

fn to_excerpt(text: &str) -> String {
    truncate_chars(text, MAX_EXCERPT_CHARS)
}

pub fn format_note(note: &Note) -> String {
    let proposed_suffix = if note.proposed { ", proposed" } else { "" };
    let agent_suffix = if note.author.agent { " (agent)" } else { "" };
    let paths = format_list(&note.provenance.files);
    let fields = [
        ("Topic", Some(note.topic.clone())),
        ("Kind", Some(format!("{}{proposed_suffix}", note.kind))),
        ("Visibility", Some(format!("{} in {}", note.visibility, note.namespace))),
        ("Author", Some(format!("{}{agent_suffix}, {}", note.author.name, format_relative_time(note.created_at)))),
        ("Accepted by", note.accepted_by.clone()),
        ("Task", note.provenance.task.as_ref().map(String::from)),
        ("Paths", if paths.is_empty() { None } else { Some(paths) }),
        ("Possibly stale", if note.possibly_stale { Some("its paths have changed a lot since".into()) } else { None }),
        ("Replaces", note.supersedes.as_ref().map(String::from)),
        ("Replaced by", note.superseded_by.as_ref().map(String::from)),
    ];
    let field_lines: String =
        fields.into_iter().filter_map(|(label, value)| Some(format!("{label}: {}\n", value?))).collect();
    format!("{}\n{field_lines}\n{}", note.id, note.text)
}

pub fn format_search_results(results: &[Found]) -> String {
    format_table(["SCORE", "KIND", "TOPIC", "VISIBILITY", "ID", "TEXT"], results.iter().map(format_search_row))
}

fn format_search_row(Found { note, score, .. }: &Found) -> [String; 6] {
    let stale_prefix = if note.possibly_stale { "[possibly stale] " } else { "" };
    [
        format!("{score:.2}"),
        note.kind.to_string(),
        to_excerpt(&note.topic),
        note.visibility.to_string(),
        note.id.to_string(),
        format!("{stale_prefix}{}", to_excerpt(&note.text)),
    ]
}

pub fn format_conflicts(Conflicts { conflicts, total }: &Conflicts) -> String {
    if *total == 0 {
        return "No notes contradict each other.".into();
    }
    let rows = format_table(["TOPIC", "OLDER", "NEWER", "SINCE"], conflicts.iter().map(format_conflict_row));
    format!("{rows}\n{total} in all. Settle one with `teamplane memory resolve OLDER NEWER --keep ID`.")
}

fn format_conflict_row(conflict: &Conflict) -> [String; 4] {
    [
        to_excerpt(&conflict.topic),
        conflict.left.to_string(),
        conflict.right.to_string(),
        format_relative_time(conflict.at),
    ]
}

pub fn format_proposals(proposals: &Proposals) -> String {
    let accept_rows = proposals.to_accept.iter().map(|note| format_proposal_row("accept", note));
    let share_rows = proposals.to_share.iter().map(|note| format_proposal_row("share", note));
    format_table(["TO", "ID", "VISIBILITY", "AUTHOR", "TOPIC", "TEXT"], accept_rows.chain(share_rows))
}

/// Formats `note` together with the `subcommand` that resolves its proposal.
fn format_proposal_row(subcommand: &str, note: &Note) -> [String; 6] {
    [
        subcommand.into(),
        note.id.to_string(),
        note.visibility.to_string(),
        note.author.name.clone(),
        to_excerpt(&note.topic),
        to_excerpt(&note.text),
    ]
}

pub fn format_consolidation(report: &Consolidation) -> String {
    let mut text = String::new();
    for merge in &report.merged {
        text += &format!("merge {} into {} ({})\n", format_list(&merge.duplicates), merge.kept, merge.topic);
    }
    for convention in &report.conventions {
        text += &format!("propose a convention from {} people: {}\n", convention.sources, to_excerpt(&convention.text));
    }
    for rule in &report.rules {
        text += &format!("propose a team-wide rule from {} projects: {}\n", rule.sources, to_excerpt(&rule.text));
    }
    if text.is_empty() {
        text += "Nothing to merge or propose among the notes that you may read.\n";
    }
    match &report.id {
        None => format!("{text}This was a dry run: nothing changed."),
        Some(id) => format!(
            "{text}People whose personal notes agree are asked to share them.\n\
             Undo with `teamplane memory consolidate --undo {id}`."
        ),
    }
}
