//! Finds a Markdown file's sections, which serve as its definitions.

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag};

use crate::definition::{Definition, MAX_NAME_CHARS};

struct OpenSection {
    level: HeadingLevel,
    /// The section's index in the result.
    index: usize,
}

/// A section extends to the next heading of the same or a higher level.
pub fn list_sections(text: &str) -> Vec<Definition> {
    let text = text.trim_start_matches('\u{feff}');
    let newline_offsets: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let mut sections: Vec<Definition> = Vec::new();
    let mut open_sections: Vec<OpenSection> = Vec::new();
    for (event, byte_range) in Parser::new_ext(text, Options::ENABLE_YAML_STYLE_METADATA_BLOCKS).into_offset_iter() {
        let Event::Start(Tag::Heading { level, .. }) = event else { continue };
        let line = newline_offsets.partition_point(|offset| *offset < byte_range.start);
        while let Some(closed) = open_sections.pop_if(|open| open.level >= level) {
            if let Some(section) = sections.get_mut(closed.index) {
                section.lines.end = line;
            }
        }
        let title = normalize_title(text.get(byte_range).unwrap_or_default());
        let name = match open_sections.last().and_then(|parent| sections.get(parent.index)) {
            Some(parent) => format!("{}.{title}", parent.name),
            None => title,
        };
        open_sections.push(OpenSection { level, index: sections.len() });
        sections.push(Definition { name, lines: line..newline_offsets.len() + 1 });
    }
    sections
}

/// Converts the source text of a heading to one component of a symbol name.
fn normalize_title(heading: &str) -> String {
    let first_line = heading.lines().next().unwrap_or_default();
    // A dot or a slash would be parsed as a separator.
    let is_reserved = |character: char| "./".contains(character) || character.is_control();
    let title: String =
        first_line.trim_matches(['#', ' ', '\t']).replace(is_reserved, "_").chars().take(MAX_NAME_CHARS).collect();
    if title.trim().is_empty() { "_".into() } else { title.trim().into() }
}
