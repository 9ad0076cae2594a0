//! Converts a Markdown checklist to rows. A heading or list item that contains a checklist becomes a module.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use regex::Regex;
use teamplane_model::Scope;
use teamplane_model::plan::{Node, NodeType, PlanInfo, Status};

use super::source::{ImportWarnings, Source, StatusTable, append_note_section, derive_id, to_slug};
use super::speckit;

const CHECKBOX_STATUSES: StatusTable = &[
    ("x", Status::Done),
    ("✓", Status::Done),
    ("✔", Status::Done),
    ("~", Status::Doing),
    ("/", Status::Doing),
    ("!", Status::Blocked),
];
/// Matches a list marker with an optional checkbox, and captures the content of the checkbox.
static LIST_MARKER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"^\s*(?:[-*+]|[0-9]+[.)])\s*(?:\[(\s*[xX✓✔~/!?>-]?\s*)\](?:\s+|$))?").ok());

/// A heading with its section, or a list item with its nested content.
pub struct Block {
    pub title: String,
    pub heading_level: Option<usize>,
    line_number: usize,
    /// The trimmed text between the brackets of the item's checkbox.
    checkbox: Option<String>,
    parent_index: Option<usize>,
    start_offset: usize,
    /// The byte range of the content after the title.
    body: Range<usize>,
}

pub struct Document<'a> {
    text: &'a str,
    /// The blocks in document order, so each parent precedes its children.
    pub blocks: Vec<Block>,
    /// The numbers of the lines that have a checkbox but are inside indented code or HTML.
    ignored_checkbox_lines: Vec<usize>,
}

/// Parses `text` as a spec-kit file or a plain checklist. Returns `None` if it has no checkbox.
pub fn parse_plan(text: &str, file_name: Option<&str>) -> Option<Source> {
    let document = Document::parse(text)?;
    if !document.blocks.iter().any(Block::has_checkbox) {
        return None;
    }
    let top_heading = document.blocks.iter().find(|block| block.heading_level == Some(1));
    let title = top_heading.map_or(file_name.unwrap_or("Checklist"), |heading| &heading.title);
    let plan_name = title.trim_prefix("Tasks:").trim();
    let mut source = Source::new("Markdown checklist", &to_slug(plan_name), plan_name);
    source.info = Some(PlanInfo { name: plan_name.into(), goal: String::new() });
    for line_number in &document.ignored_checkbox_lines {
        let message = "has a checkbox, but Markdown parses it as code or HTML; not imported as a task";
        source.warnings.add_warning(&format!("line {line_number}"), message);
    }
    if speckit::is_spec_kit(&document) {
        speckit::convert_document(&document, &mut source);
    } else {
        convert_checklist(&document, &mut source);
    }
    Some(source)
}

/// Adds a row for each block that has a checkbox or contains one.
fn convert_checklist(document: &Document, source: &mut Source) {
    let mut is_row: Vec<_> = document.blocks.iter().map(Block::has_checkbox).collect();
    for (index, block) in document.blocks.iter().enumerate().rev() {
        if let Some(parent_index) = block.parent_index {
            is_row[parent_index] |= is_row[index];
        }
    }
    let mut block_ids: Vec<String> = Vec::new();
    for (index, note) in document.extract_notes(&is_row).iter().enumerate() {
        let block = &document.blocks[index];
        let parent = block.parent_index.map(|parent_index| block_ids[parent_index].clone());
        let id = derive_id(parent.as_deref(), &block.title);
        if is_row[index] {
            let mut node = Node { parent: parent.map(Into::into), ..Node::new(NodeType::Task, &id, &block.title) };
            apply_scope_lines(&mut node, note, &mut source.warnings);
            apply_check_lines(&mut node, note, &mut source.warnings);
            block.add_as_row(source, node, note);
        }
        block_ids.push(id);
    }
}

/// Adds the paths in the `Scope:` lines of `body` to the node's scope.
fn apply_scope_lines(node: &mut Node, body: &str, warnings: &mut ImportWarnings) {
    for value in find_labeled_values(body, &["scope"]) {
        let paths = extract_paths(value);
        if paths.is_empty() {
            warnings.add_warning(
                &node.id,
                "the `Scope:` line names no path, so it restricts nothing; put paths in backticks",
            );
        }
        for path in paths {
            match Scope::parse(&[path.to_owned()]) {
                Ok(scope) => node.scope = node.scope.union(&scope),
                Err(error) => warnings.add_warning(&node.id, format!("omitted from the scope: {}", error.message)),
            }
        }
    }
}

/// Adds the commands in the `Check:` and `Verify:` lines of `body` to the node's checks.
fn apply_check_lines(node: &mut Node, body: &str, warnings: &mut ImportWarnings) {
    for value in find_labeled_values(body, &["check", "verify"]) {
        match value.trim_suffix('.').strip_circumfix('`', '`') {
            Some(command) if !command.trim().is_empty() && !command.contains('`') => node.verify.push(command.into()),
            _ => warnings
                .add_warning(&node.id, "the check is not a single command in backticks, so the gate will not run it"),
        }
    }
}

/// Returns the text after any of `labels`, in lines such as `Scope: src`, `**Scope:** src` or `- Check: make`.
fn find_labeled_values<'a>(body: &'a str, labels: &'a [&str]) -> impl Iterator<Item = &'a str> {
    body.lines()
        .filter_map(|line| line.trim_start_matches(['-', '*', ' ', '\t']).split_once(':'))
        .filter(|(label, _)| labels.contains(&label.trim_end_matches(['*', ' ']).to_lowercase().as_str()))
        .map(|(_, value)| value.trim_prefix("** ").trim())
}

/// Returns the paths in the `value` of a `Scope:` line: the code spans, and the list items that look like paths.
/// Bare names count only if the whole value is a list, because the label may also introduce a sentence.
fn extract_paths(value: &str) -> Vec<&str> {
    let value = value.strip_suffix('.').filter(|rest| rest.ends_with(char::is_alphanumeric)).unwrap_or(value);
    let code_spans = value.split('`').skip(1).step_by(2);
    let plain_spans = value.split('`').step_by(2);
    let items: Vec<Vec<&str>> = plain_spans
        .flat_map(|span| span.split([',', ';']))
        .flat_map(|item| item.split(" and "))
        .map(|item| item.split_whitespace().collect())
        .collect();
    let has_only_paths = |tokens: &[&str]| tokens.iter().all(|token| token.trim_end_matches('.').contains(['/', '.']));
    let is_list = !value.contains('`') && items.iter().all(|tokens| tokens.len() <= 1 || has_only_paths(tokens));
    let plain_paths = items.into_iter().filter(|tokens| is_list || has_only_paths(tokens)).flatten();
    code_spans.chain(plain_paths).collect()
}

impl Block {
    pub fn has_checkbox(&self) -> bool {
        self.checkbox.is_some()
    }

    pub fn format_location(&self) -> String {
        format!("line {}", self.line_number)
    }

    /// Adds `node` to `source` with `note` and the status of this block's checkbox.
    pub fn add_as_row(&self, source: &mut Source, mut node: Node, note: &str) {
        append_note_section(&mut node, "", note);
        let raw_status = self.checkbox.as_deref().unwrap_or_default();
        source.add_row(self.format_location(), node, raw_status, CHECKBOX_STATUSES);
    }
}

impl<'a> Document<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut builder = DocumentBuilder {
            document: Self { text, blocks: Vec::new(), ignored_checkbox_lines: Vec::new() },
            list_marker: LIST_MARKER.as_ref()?,
            newline_offsets: text.match_indices('\n').map(|(offset, _)| offset).collect(),
            open_indices: Vec::new(),
        };
        let mut item_depth = 0;
        for (event, range) in Parser::new_ext(text, Options::ENABLE_YAML_STYLE_METADATA_BLOCKS).into_offset_iter() {
            match event {
                Event::Start(Tag::Heading { level, .. }) if item_depth == 0 => {
                    builder.start_section(level as usize, range);
                }
                Event::Start(Tag::Item) => {
                    item_depth += 1;
                    builder.start_item(range);
                }
                Event::End(TagEnd::Item) => {
                    item_depth -= 1;
                    builder.open_indices.pop();
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Indented) | Tag::HtmlBlock) => {
                    builder.record_ignored_checkboxes(range);
                }
                _ => {}
            }
        }
        Some(builder.document)
    }

    fn get_text(&self, range: Range<usize>) -> &'a str {
        self.text.get(range).unwrap_or_default()
    }

    /// Returns the indices of the blocks that contain the block at `index`, innermost first.
    pub fn iter_ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.blocks[index].parent_index, |&ancestor| self.blocks[ancestor].parent_index)
    }

    /// Returns a note for each block: its body without the nested rows if `is_row` is set for it, and otherwise empty.
    pub fn extract_notes(&self, is_row: &[bool]) -> Vec<String> {
        let row_indices = (0..self.blocks.len()).filter(|&index| is_row[index]);
        let mut notes = vec![String::new(); self.blocks.len()];
        let mut read_offsets: Vec<_> = self.blocks.iter().map(|block| block.body.start).collect();
        for index in row_indices.clone() {
            let block = &self.blocks[index];
            if let Some(ancestor) = self.iter_ancestors(index).find(|&ancestor| is_row[ancestor]) {
                notes[ancestor].push_str(self.get_text(read_offsets[ancestor]..block.start_offset));
                read_offsets[ancestor] = block.body.end;
            }
        }
        for index in row_indices {
            notes[index].push_str(self.get_text(read_offsets[index]..self.blocks[index].body.end));
            notes[index] = normalize_note(&notes[index]);
        }
        notes
    }
}

/// Removes the common indentation, trailing whitespace and `---` lines from `note`.
fn normalize_note(note: &str) -> String {
    let measure_indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let common_indent = note.lines().filter(|line| !line.trim().is_empty()).map(measure_indent).min().unwrap_or(0);
    let lines = note.lines().map(|line| line.get(common_indent..).unwrap_or_default().trim_end());
    lines.filter(|line| *line != "---").collect::<Vec<_>>().join("\n")
}

/// Builds a `Document` from parser events. Each `range` parameter is the byte range of an event's element.
struct DocumentBuilder<'a> {
    document: Document<'a>,
    list_marker: &'static Regex,
    newline_offsets: Vec<usize>,
    /// The indices of the blocks that contain the current position, outermost first.
    open_indices: Vec<usize>,
}

/// The first non-blank line of an element, without its indentation.
struct TitleLine<'a> {
    text: &'a str,
    end_offset: usize,
}

impl<'a> DocumentBuilder<'a> {
    fn get_line_number(&self, offset: usize) -> usize {
        self.newline_offsets.partition_point(|&newline_offset| newline_offset < offset) + 1
    }

    fn get_title_line(&self, range: &Range<usize>) -> TitleLine<'a> {
        let element = self.document.get_text(range.clone()).trim_start();
        let text = element.lines().next().unwrap_or_default();
        TitleLine { text, end_offset: range.end - element.len() + text.len() }
    }

    fn open_block(&mut self, block: Block) {
        self.open_indices.push(self.document.blocks.len());
        self.document.blocks.push(block);
    }

    /// Closes the sections at `level` or deeper, and opens one that extends to the end of the text until it is closed.
    fn start_section(&mut self, level: usize, range: Range<usize>) {
        let blocks = &mut self.document.blocks;
        while let Some(closed_index) = self.open_indices.pop_if(|index| blocks[*index].heading_level >= Some(level)) {
            blocks[closed_index].body.end = range.start;
        }
        let title_line = self.get_title_line(&range);
        self.open_block(Block {
            title: title_line.text.trim_start_matches('#').trim().into(),
            heading_level: Some(level),
            line_number: self.get_line_number(title_line.end_offset),
            checkbox: None,
            parent_index: self.open_indices.last().copied(),
            start_offset: range.start,
            body: range.end..self.document.text.len(),
        });
    }

    fn start_item(&mut self, range: Range<usize>) {
        let title_line = self.get_title_line(&range);
        let marker = self.list_marker.captures(title_line.text);
        let marker_length = marker.as_ref().map_or(0, |marker| marker[0].len());
        let checkbox = marker.and_then(|marker| marker.get(1));
        self.open_block(Block {
            title: title_line.text.get(marker_length..).unwrap_or_default().trim().into(),
            heading_level: None,
            line_number: self.get_line_number(title_line.end_offset),
            checkbox: checkbox.map(|content| content.as_str().trim().to_owned()),
            parent_index: self.open_indices.last().copied(),
            start_offset: range.start,
            body: title_line.end_offset..range.end,
        });
    }

    /// Records the lines with a checkbox in an indented code block or an HTML block. HTML comments are excluded.
    fn record_ignored_checkboxes(&mut self, range: Range<usize>) {
        let first_line_number = self.get_line_number(range.start + 1);
        let element = self.document.get_text(range);
        if element.starts_with("<!--") {
            return;
        }
        for (line, line_number) in element.lines().zip(first_line_number..) {
            if self.list_marker.captures(line).is_some_and(|marker| marker.get(1).is_some()) {
                self.document.ignored_checkbox_lines.push(line_number);
            }
        }
    }
}
