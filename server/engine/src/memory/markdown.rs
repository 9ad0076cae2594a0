//! Edits the brain's Markdown pages. Lines that an edit does not affect are preserved byte for byte.

use std::ops::Range;

use teamplane_model::memory::{ProjectState, Todo};

use super::pack;

const STATE_TITLE: &str = "# Project state";

/// A section of the state page.
pub struct StateField {
    heading: &'static str,
    teambrain_heading: &'static str,
    /// The line that TeamBrain writes when the section is empty.
    teambrain_placeholder: &'static str,
}

impl StateField {
    fn list_headings(&self) -> [&'static str; 2] {
        [self.heading, self.teambrain_heading]
    }
}

pub const STAGE: StateField =
    StateField { heading: "Stage", teambrain_heading: "当前阶段", teambrain_placeholder: "未设置" };
const ACTIVE_TASKS: StateField =
    StateField { heading: "Active tasks", teambrain_heading: "活跃任务", teambrain_placeholder: "- 暂无" };
pub const SUMMARY: StateField =
    StateField { heading: "Latest update", teambrain_heading: "最近更新", teambrain_placeholder: "暂无" };
const STATE_FIELDS: [StateField; 3] = [STAGE, ACTIVE_TASKS, SUMMARY];

/// An editable Markdown page.
pub struct MarkdownPage {
    /// Each line includes its original line ending.
    lines: Vec<String>,
    /// The line ending for inserted lines.
    line_ending: &'static str,
}

/// A list item of the form `- [tag] text`.
struct TaggedItem<'a> {
    tag: &'a str,
    text: &'a str,
}

/// Removes the byte order mark and the surrounding whitespace.
fn trim_line(line: &str) -> &str {
    line.trim_start_matches('\u{feff}').trim()
}

fn is_code_fence(trimmed_line: &str) -> bool {
    trimmed_line.starts_with("```") || trimmed_line.starts_with("~~~")
}

fn is_heading(trimmed_line: &str) -> bool {
    trimmed_line.starts_with('#') && trimmed_line.trim_start_matches('#').starts_with(' ')
}

/// Returns the text after the list marker, or `None` if `line` is not a list item.
fn parse_list_item(line: &str) -> Option<&str> {
    trim_line(line).strip_prefix(['-', '*', '+'])?.strip_prefix(' ').map(str::trim_start)
}

fn parse_tagged_item(line: &str) -> Option<TaggedItem<'_>> {
    let (tag, text) = parse_list_item(line)?.strip_prefix('[')?.split_once(']')?;
    Some(TaggedItem { tag, text: text.trim() })
}

/// Parses `- [ ] text` or `- [x] text`.
pub fn parse_todo(line: &str) -> Option<Todo> {
    let item = parse_tagged_item(line)?;
    let done = match item.tag {
        " " => false,
        "x" | "X" => true,
        _ => return None,
    };
    Some(Todo { text: item.text.into(), done })
}

/// Formats each non-blank item as a single-line list item.
fn format_list_items(items: &[String]) -> Vec<String> {
    let items = items.iter().map(|item| pack::to_single_line(item));
    items.filter(|item| !item.is_empty()).map(|item| format!("- {item}")).collect()
}

/// Removes the list items from `lines`, and appends `items` as a list.
fn replace_list_items(mut lines: Vec<String>, items: &[String]) -> Vec<String> {
    lines.retain(|line| parse_list_item(line).is_none());
    lines.extend(format_list_items(items));
    lines
}

/// Splits `text` into lines, and escapes those that would start a heading or a code block.
pub fn escape_block_syntax(text: &str) -> Vec<String> {
    let escape_line = |line: String| {
        let trimmed_line = line.trim_start();
        if trimmed_line.starts_with('#') || is_code_fence(trimmed_line) { format!("\\{trimmed_line}") } else { line }
    };
    pack::split_lines(text).map(escape_line).collect()
}

impl MarkdownPage {
    pub fn new(text: &str) -> Self {
        let line_ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
        Self { lines: text.split_inclusive('\n').map(String::from).collect(), line_ending }
    }

    /// Creates a state page with empty sections.
    pub fn new_state_page() -> Self {
        let sections = STATE_FIELDS.map(|field| format!("\n## {}\n", field.heading)).concat();
        Self::new(&format!("{STATE_TITLE}\n{sections}"))
    }

    pub fn to_text(&self) -> String {
        self.lines.concat()
    }

    /// Returns the index and the trimmed text of each line outside fenced code blocks.
    fn iter_non_code_lines(&self) -> impl Iterator<Item = (usize, &str)> {
        let mut is_in_code_block = false;
        self.lines.iter().map(|line| trim_line(line)).enumerate().filter(move |(_, line)| {
            if is_code_fence(line) {
                is_in_code_block = !is_in_code_block;
                return false;
            }
            !is_in_code_block
        })
    }

    /// Returns the index of the first line outside code blocks that satisfies `predicate`.
    fn find_line(&self, predicate: impl Fn(&str) -> bool) -> Option<usize> {
        self.iter_non_code_lines().find(|(_, line)| predicate(line)).map(|(index, _)| index)
    }

    /// Replaces the lines in `range` with `lines`, which have no line endings. Terminates the preceding line if needed.
    fn replace_lines(&mut self, range: Range<usize>, lines: Vec<String>) {
        let previous_line = range.start.checked_sub(1).and_then(|index| self.lines.get_mut(index));
        if let Some(previous_line) = previous_line
            && !previous_line.ends_with('\n')
        {
            *previous_line += self.line_ending;
        }
        self.lines.splice(range, lines.into_iter().map(|line| line + self.line_ending));
    }

    fn replace_line(&mut self, index: usize, line: String) {
        self.replace_lines(index..index + 1, vec![line]);
    }

    fn append_lines(&mut self, lines: Vec<String>) {
        self.replace_lines(self.lines.len()..self.lines.len(), lines);
    }

    /// Returns the index of the first level 2 heading that equals one of `titles`, ignoring ASCII case.
    fn find_heading(&self, titles: &[&str]) -> Option<usize> {
        let has_title = |heading: &str| titles.iter().any(|title| heading.trim().eq_ignore_ascii_case(title));
        self.find_line(|line| line.strip_prefix("## ").is_some_and(has_title))
    }

    /// Returns the range of lines between a heading and the next heading of any level, without trailing blank lines.
    fn find_section_range(&self, titles: &[&str]) -> Option<Range<usize>> {
        let start = self.find_heading(titles)? + 1;
        let next_heading = self.iter_non_code_lines().find(|(index, line)| *index >= start && is_heading(line));
        let end = next_heading.map_or(self.lines.len(), |(index, _)| index);
        let last_content_offset = self.lines.get(start..end)?.iter().rposition(|line| !line.trim().is_empty());
        let line_count = last_content_offset.map_or(0, |offset| offset + 1);
        Some(start..start + line_count)
    }

    fn get_section(&self, titles: &[&str]) -> Vec<String> {
        let lines = self.find_section_range(titles).and_then(|range| self.lines.get(range)).unwrap_or_default();
        lines.iter().map(|line| line.trim_end().to_owned()).collect()
    }

    /// Replaces the body of the section that has one of `titles`, or appends a section with the first title.
    fn set_section(&mut self, titles: &[&str], lines: Vec<String>) {
        if let Some(range) = self.find_section_range(titles) {
            self.replace_lines(range, lines);
        } else if let Some(title) = titles.first() {
            if !self.lines.is_empty() {
                self.append_lines(vec![String::new()]);
            }
            self.append_lines(vec![format!("## {title}")]);
            self.append_lines(lines);
        }
    }

    /// Appends to a section the `items` that it does not already list.
    pub fn extend_list(&mut self, titles: &[&str], items: &[String]) {
        let mut lines = self.get_section(titles);
        for line in format_list_items(items) {
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
        self.set_section(titles, lines);
    }

    /// Replaces a section's list items with `items`, and keeps its other lines.
    pub fn set_list(&mut self, titles: &[&str], items: &[String]) {
        self.set_section(titles, replace_list_items(self.get_section(titles), items));
    }

    /// Replaces the body of `field`. Under a TeamBrain heading, an empty body is written as TeamBrain's placeholder.
    pub fn set_field(&mut self, field: &StateField, mut lines: Vec<String>) {
        if lines.is_empty() && self.find_heading(&[field.teambrain_heading]).is_some() {
            lines.push(field.teambrain_placeholder.into());
        }
        self.set_section(&field.list_headings(), lines);
    }

    /// Returns the body of `field` without TeamBrain's placeholder.
    fn get_field(&self, field: &StateField) -> Vec<String> {
        let mut lines = self.get_section(&field.list_headings());
        lines.retain(|line| line.trim() != field.teambrain_placeholder);
        lines
    }

    pub fn set_active_tasks(&mut self, tasks: &[String]) {
        self.set_field(&ACTIVE_TASKS, replace_list_items(self.get_field(&ACTIVE_TASKS), tasks));
    }

    /// Appends `tasks` to the active tasks that the page already lists.
    pub fn add_active_tasks(&mut self, tasks: &[String]) {
        if tasks.is_empty() {
            return;
        }
        let headings = ACTIVE_TASKS.list_headings();
        let lines_without_placeholder = self.get_field(&ACTIVE_TASKS);
        self.set_section(&headings, lines_without_placeholder);
        self.extend_list(&headings, tasks);
    }

    /// Parses the page as a state page.
    pub fn parse_state(&self) -> ProjectState {
        let get_text = |field| self.get_field(field).join("\n").trim().to_owned();
        let task_lines = self.get_field(&ACTIVE_TASKS);
        let active_tasks = task_lines.iter().filter_map(|line| parse_list_item(line)).map(String::from).collect();
        ProjectState { stage: get_text(&STAGE), active_tasks, summary: get_text(&SUMMARY) }
    }

    /// Replaces the English headings of a state page with those that TeamBrain parses.
    /// A page that was imported from TeamBrain already has them, and is not changed.
    pub fn translate_state(&mut self, project_name: &str) {
        let Some(title_index) = self.find_line(|line| line == STATE_TITLE) else { return };
        self.replace_line(title_index, format!("# 项目状态：{project_name}"));
        for field in &STATE_FIELDS {
            if let Some(heading_index) = self.find_heading(&[field.heading]) {
                self.replace_line(heading_index, format!("## {}", field.teambrain_heading));
                // Rewriting the body adds the placeholder to an empty section.
                self.set_field(field, self.get_field(field));
            }
        }
    }

    pub fn list_todos(&self) -> Vec<Todo> {
        self.iter_non_code_lines().filter_map(|(_, line)| parse_todo(line)).collect()
    }

    fn find_todo(&self, text: &str) -> Option<usize> {
        self.find_line(|line| parse_todo(line).is_some_and(|item| item.text == text))
    }

    /// Adds the to-do `text`, or updates its checkbox. If `done` is `None`, an existing item keeps its state.
    pub fn upsert_todo(&mut self, text: &str, done: Option<bool>) {
        let checkbox = if done == Some(true) { "[x]" } else { "[ ]" };
        let Some(line) = self.find_todo(text).and_then(|index| self.lines.get_mut(index)) else {
            self.append_lines(vec![format!("- {checkbox} {text}")]);
            return;
        };
        let is_state_change = parse_todo(line).is_some_and(|item| done == Some(!item.done));
        if is_state_change && let Some(start) = line.find('[') {
            line.replace_range(start..start + checkbox.len(), checkbox);
        }
    }

    pub fn remove_todo(&mut self, text: &str) {
        if let Some(index) = self.find_todo(text) {
            self.lines.remove(index);
        }
    }

    /// Adds or replaces the rule `id`. Removes it if `text` is `None`.
    pub fn set_rule(&mut self, id: &str, text: Option<&str>) {
        let existing_index = self.find_line(|line| parse_tagged_item(line).is_some_and(|item| item.tag == id));
        let new_line = text.map(|text| format!("- [{id}] {text}"));
        match (existing_index, new_line) {
            (Some(index), Some(line)) => self.replace_line(index, line),
            (Some(index), None) => self.replace_lines(index..index + 1, Vec::new()),
            (None, Some(line)) => self.append_lines(vec![line]),
            (None, None) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEAMBRAIN_STATE_PAGE: &str = "\u{feff}# 项目状态：shop\r\n\r\n## 当前阶段\r\n未设置\r\n\r\n## 活跃任务\r\n- cart\r\n- tax\r\n\r\n\
        ## 最近更新\r\nfirst\r\n```\r\n## 当前阶段\r\n```\r\n\r\n## Risks\r\nnone";

    #[test]
    fn set_field_preserves_other_lines() {
        let mut page = MarkdownPage::new(TEAMBRAIN_STATE_PAGE);
        assert_eq!(page.parse_state().stage, "");
        page.set_field(&STAGE, escape_block_syntax("beta\n## 活跃任务"));
        assert_eq!(page.to_text(), TEAMBRAIN_STATE_PAGE.replace("未设置", "beta\r\n\\## 活跃任务"));
        assert_eq!(page.parse_state().active_tasks, ["cart", "tax"]);
    }

    #[test]
    fn translates_new_state_page_to_teambrain_format() {
        let mut page = MarkdownPage::new_state_page();
        page.set_field(&STAGE, escape_block_syntax("beta"));
        page.translate_state("shop");
        assert_eq!(
            page.to_text(),
            "# 项目状态：shop\n\n## 当前阶段\nbeta\n\n## 活跃任务\n- 暂无\n\n## 最近更新\n暂无\n"
        );
        assert_eq!(page.parse_state(), ProjectState { stage: "beta".into(), ..ProjectState::default() });
    }

    #[test]
    fn upsert_todo_preserves_done_state_and_indentation() {
        let mut page = MarkdownPage::new("# TODO\nSome prose.\n- [X] ship\n  * [ ] test\n- [ ] drop");
        page.upsert_todo("ship", None);
        page.upsert_todo("test", Some(true));
        page.upsert_todo("new", None);
        page.remove_todo("drop");
        page.remove_todo("absent");
        assert_eq!(page.to_text(), "# TODO\nSome prose.\n- [X] ship\n  * [x] test\n- [ ] new\n");
    }

    #[test]
    fn set_rule_preserves_rules_without_id() {
        let mut page = MarkdownPage::new("- be kind\n- [a] old\n- [b] gone\n");
        page.set_rule("a", Some("new"));
        page.set_rule("b", None);
        page.set_rule("c", Some("added"));
        assert_eq!(page.to_text(), "- be kind\n- [a] new\n- [c] added\n");
    }
}
