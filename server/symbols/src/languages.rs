//! The table of languages: which syntax nodes are definitions, and which fields hold their names.

use teamplane_model::RepoPath;

use DefinitionKind::{FromValue, Function, Namespace, Type};

#[derive(Clone, Copy, PartialEq)]
pub enum DefinitionKind {
    /// One symbol, including everything that is defined inside it.
    Function,
    /// Has lines of its own, and may have members.
    Type,
    /// Only qualifies the names of its members.
    Namespace,
    /// Depends on the value in this field: `const f = () => {}` is a function, and `const n = 1` is no definition.
    FromValue(&'static str),
}

/// Declares that syntax nodes of `node_kind` are definitions.
pub struct Rule {
    pub node_kind: &'static str,
    pub name_field: &'static str,
    pub kind: DefinitionKind,
}

impl Rule {
    const fn new(node_kind: &'static str, name_field: &'static str, kind: DefinitionKind) -> Self {
        Self { node_kind, name_field, kind }
    }
}

pub enum Language {
    TreeSitter { grammar: tree_sitter::Language, rules: &'static [Rule] },
    Markdown,
}

impl Language {
    fn new(grammar: impl Into<tree_sitter::Language>, rules: &'static [Rule]) -> Self {
        Self::TreeSitter { grammar: grammar.into(), rules }
    }
}

/// The field that names the type to which a Go method belongs.
pub const RECEIVER_FIELD: &str = "receiver";
/// A definition inside one of these nodes starts where that node starts.
pub const WRAPPER_NODES: [&str; 2] = ["decorated_definition", "export_statement"];
/// The prefixes of the comment and attribute lines above a definition.
pub const LEADING_LINE_PREFIXES: [&str; 5] = ["//", "/*", "*", "#", "@"];

/// Rust's grammar parses the 2015 edition's `try!` as a keyword. The replacement preserves byte offsets.
pub fn replace_unsupported_syntax(text: &str) -> String {
    text.replace("try!(", "tri!(")
}

/// Returns the kind of a `FromValue` definition whose value is a node of `node_kind`.
pub fn classify_value(node_kind: &str) -> Option<DefinitionKind> {
    match node_kind {
        "arrow_function" | "function_expression" | "generator_function" => Some(Function),
        "class" => Some(Type),
        "object" => Some(Namespace),
        _ => None,
    }
}

const RUST_RULES: &[Rule] = &[
    Rule::new("function_item", "name", Function),
    Rule::new("function_signature_item", "name", Function),
    Rule::new("macro_definition", "name", Function),
    Rule::new("const_item", "name", Function),
    Rule::new("static_item", "name", Function),
    Rule::new("struct_item", "name", Type),
    Rule::new("enum_item", "name", Type),
    Rule::new("union_item", "name", Type),
    Rule::new("trait_item", "name", Type),
    Rule::new("impl_item", "type", Namespace),
    Rule::new("mod_item", "name", Namespace),
];

/// These also cover TypeScript.
const JAVASCRIPT_RULES: &[Rule] = &[
    Rule::new("function_declaration", "name", Function),
    Rule::new("generator_function_declaration", "name", Function),
    Rule::new("function_signature", "name", Function),
    Rule::new("method_definition", "name", Function),
    Rule::new("class_declaration", "name", Type),
    Rule::new("abstract_class_declaration", "name", Type),
    Rule::new("interface_declaration", "name", Type),
    Rule::new("enum_declaration", "name", Type),
    Rule::new("type_alias_declaration", "name", Type),
    Rule::new("internal_module", "name", Namespace),
    Rule::new("variable_declarator", "name", FromValue("value")),
    Rule::new("assignment_expression", "left", FromValue("right")),
    Rule::new("pair", "key", FromValue("value")),
    Rule::new("field_definition", "property", FromValue("value")),
    Rule::new("public_field_definition", "name", FromValue("value")),
];

const PYTHON_RULES: &[Rule] =
    &[Rule::new("function_definition", "name", Function), Rule::new("class_definition", "name", Type)];

const GO_RULES: &[Rule] = &[
    Rule::new("function_declaration", "name", Function),
    Rule::new("method_declaration", "name", Function),
    Rule::new("type_spec", "name", Type),
];

/// Returns the language that the extension of `path` names, ignoring case.
pub fn detect_language(path: &RepoPath) -> Option<Language> {
    Some(match path.to_lowercase().rsplit_once('.')?.1 {
        "rs" => Language::new(tree_sitter_rust::LANGUAGE, RUST_RULES),
        "ts" | "mts" | "cts" => Language::new(tree_sitter_typescript::LANGUAGE_TYPESCRIPT, JAVASCRIPT_RULES),
        "tsx" => Language::new(tree_sitter_typescript::LANGUAGE_TSX, JAVASCRIPT_RULES),
        "js" | "mjs" | "cjs" | "jsx" => Language::new(tree_sitter_javascript::LANGUAGE, JAVASCRIPT_RULES),
        "py" | "pyi" => Language::new(tree_sitter_python::LANGUAGE, PYTHON_RULES),
        "go" => Language::new(tree_sitter_go::LANGUAGE, GO_RULES),
        "md" | "markdown" => Language::Markdown,
        _ => return None,
    })
}
