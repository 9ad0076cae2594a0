//! Finds a file's definitions.

use tree_sitter::{Node, Tree};

use crate::definition::{Definition, MAX_NAME_CHARS};
use crate::languages::{self, DefinitionKind, LEADING_LINE_PREFIXES, Language, RECEIVER_FIELD, Rule, WRAPPER_NODES};
use crate::{markdown, parser};

/// Limits the nesting of names, so that generated data cannot make them arbitrarily long.
const MAX_DEPTH: usize = 12;

struct EnclosingDefinition {
    name: String,
    end_byte: usize,
}

struct PendingNode<'tree> {
    node: Node<'tree>,
    /// The first line of the parent, if the parent is one of `WRAPPER_NODES`.
    wrapper_line: Option<usize>,
}

/// Returns the definitions of `before` and of `after`, outermost first, or `None` if either does not parse.
pub fn build_outlines(language: &Language, before: &str, after: &str) -> Option<[Vec<Definition>; 2]> {
    match language {
        Language::Markdown => Some([before, after].map(markdown::list_sections)),
        Language::TreeSitter { grammar, rules } => {
            let [old_tree, new_tree] = parser::parse_versions(grammar, before, after)?;
            Some([list_definitions(&old_tree, before, rules), list_definitions(&new_tree, after, rules)])
        }
    }
}

fn list_definitions(tree: &Tree, text: &str, rules: &[Rule]) -> Vec<Definition> {
    let lines: Vec<&str> = text.lines().collect();
    let mut definitions = Vec::new();
    let mut cursor = tree.walk();
    let mut enclosing: Vec<EnclosingDefinition> = Vec::new();
    let mut pending_nodes = vec![PendingNode { node: tree.root_node(), wrapper_line: None }];
    while let Some(PendingNode { node, wrapper_line }) = pending_nodes.pop() {
        let first_line = wrapper_line.unwrap_or(node.start_position().row);
        if let Some((name, kind)) = identify_definition(node, text, rules) {
            enclosing.retain(|outer| outer.end_byte > node.start_byte());
            enclosing.push(EnclosingDefinition { name, end_byte: node.end_byte() });
            if kind != DefinitionKind::Namespace {
                let names: Vec<&str> = enclosing.iter().take(MAX_DEPTH).map(|outer| outer.name.as_str()).collect();
                let start = first_line - count_leading_lines(&lines, first_line);
                let end = node.end_position().row + usize::from(node.end_position().column > 0);
                definitions.push(Definition { name: names.join("."), lines: start..end });
            }
            if kind == DefinitionKind::Function || enclosing.len() >= MAX_DEPTH {
                continue;
            }
        }
        let wrapper_line = WRAPPER_NODES.contains(&node.kind()).then_some(first_line);
        let children: Vec<Node> = node.named_children(&mut cursor).collect();
        pending_nodes.extend(children.into_iter().rev().map(|child| PendingNode { node: child, wrapper_line }));
    }
    definitions
}

/// Counts the comment and attribute lines directly above `first_line`.
fn count_leading_lines(lines: &[&str], first_line: usize) -> usize {
    let lines_above = lines.get(..first_line).unwrap_or_default().iter().rev();
    lines_above
        .take_while(|line| LEADING_LINE_PREFIXES.iter().any(|prefix| line.trim_start().starts_with(prefix)))
        .count()
}

/// Returns the name and the kind of the definition that `node` is, if it is one.
fn identify_definition(node: Node, text: &str, rules: &[Rule]) -> Option<(String, DefinitionKind)> {
    let node_kind = node.kind();
    let rule = rules.iter().find(|rule| rule.node_kind == node_kind)?;
    let kind = match rule.kind {
        DefinitionKind::FromValue(field) => languages::classify_value(node.child_by_field_name(field)?.kind())?,
        kind => kind,
    };
    let read_name = |field: &str| text.get(node.child_by_field_name(field)?.byte_range()).map(extract_identifier);
    let name = read_name(rule.name_field)?;
    match read_name(RECEIVER_FIELD) {
        Some(receiver) => Some((format!("{receiver}.{name}"), kind)),
        None => Some((name, kind)),
    }
}

/// Returns `Cache` for both `&'a mut Cache<T>` and `(c *Cache[T])`.
fn extract_identifier(source: &str) -> String {
    let without_generics = source.split(['<', '[']).next().unwrap_or_default();
    let is_separator = |character: char| !character.is_alphanumeric() && !"_$#.-".contains(character);
    let identifier = without_generics.rsplit(is_separator).find(|token| !token.is_empty()).unwrap_or("_");
    identifier.chars().take(MAX_NAME_CHARS).collect()
}
