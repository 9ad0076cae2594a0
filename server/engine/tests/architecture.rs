//! Enforces the dependency rules of `docs/architecture.md` on the source of the whole workspace.

#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The engine types to which higher layers may add methods.
const KERNEL_TYPES: [&str; 4] = ["Engine", "ReadContext", "RequestContext", "Tx"];

/// From each top-level module of a crate to the other top-level modules that it uses.
type ImportGraph = BTreeMap<String, BTreeSet<String>>;

fn get_workspace_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn list_source_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| list_source_files(&entry.unwrap().path())).collect();
    }
    if path.extension().is_some_and(|extension| extension == "rs") { vec![path.into()] } else { Vec::new() }
}

/// Returns the tokens of `source` as strings, with each delimiter as a token. Comments are left out.
fn tokenize_source(source: &str) -> Vec<String> {
    fn flatten_stream(stream: TokenStream, tokens: &mut Vec<String>) {
        for tree in stream {
            let TokenTree::Group(group) = tree else {
                tokens.push(tree.to_string());
                continue;
            };
            let is_brace = group.delimiter() == Delimiter::Brace;
            tokens.push(if is_brace { "{" } else { "(" }.into());
            flatten_stream(group.stream(), tokens);
            tokens.push(if is_brace { "}" } else { ")" }.into());
        }
    }
    let lines: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let mut tokens = Vec::new();
    flatten_stream(lines.join("\n").parse().unwrap(), &mut tokens);
    tokens
}

/// Returns the tokens that are directly inside the block that `tokens` opens.
fn list_block_tokens(tokens: &[String]) -> Vec<&str> {
    let mut depth = 0;
    let mut inside = Vec::new();
    for token in tokens {
        match token.as_str() {
            "{" => depth += 1,
            "}" if depth == 1 => break,
            "}" => depth -= 1,
            token if depth == 1 => inside.push(token),
            _ => {}
        }
    }
    inside
}

/// Returns the first segment of each path in `tokens` that starts with `prefix::`.
fn list_path_segments(tokens: &[String], prefix: &str) -> Vec<String> {
    let mut segments = Vec::new();
    for (index, window) in tokens.windows(4).enumerate() {
        if window[..3] != [prefix, ":", ":"] {
            continue;
        }
        if window[3] != "{" {
            segments.push(window[3].clone());
            continue;
        }
        let group = list_block_tokens(&tokens[index + 3..]);
        segments.extend(group.split(|token| *token == ",").filter_map(|path| Some(path.first()?.to_string())));
    }
    segments
}

struct CrateSource {
    /// In the order in which the crate root declares them.
    module_names: Vec<String>,
    /// From each name that the crate root re-exports to the module that defines it.
    reexports: BTreeMap<String, String>,
    /// The tokens of all of a module's files.
    module_tokens: BTreeMap<String, Vec<String>>,
}

impl CrateSource {
    fn from_root_file(root_file: &Path) -> Self {
        let root_tokens = tokenize_source(&fs::read_to_string(root_file).unwrap());
        let declarations = root_tokens.windows(3).filter(|window| window[0] == "mod" && window[2] == ";");
        let module_names: Vec<String> = declarations.map(|window| window[1].clone()).collect();
        let mut reexports = BTreeMap::new();
        let mut module_tokens = BTreeMap::new();
        for name in &module_names {
            reexports.extend(list_path_segments(&root_tokens, name).into_iter().map(|item| (item, name.clone())));
            let directory = root_file.with_file_name(name);
            let mut files = list_source_files(&directory);
            files.extend(Some(directory.with_extension("rs")).filter(|file| file.exists()));
            let mut tokens = Vec::new();
            for file in files {
                // In a module's own file, `super` is the crate root.
                let is_module_root = file == directory.join("mod.rs") || file == directory.with_extension("rs");
                let file_tokens = tokenize_source(&fs::read_to_string(file).unwrap()).into_iter();
                tokens.extend(
                    file_tokens.map(|token| if is_module_root && token == "super" { "crate".into() } else { token }),
                );
            }
            module_tokens.insert(name.clone(), tokens);
        }
        Self { module_names, reexports, module_tokens }
    }

    fn build_import_graph(&self) -> ImportGraph {
        let mut graph = ImportGraph::new();
        for (name, tokens) in &self.module_tokens {
            let segments = list_path_segments(tokens, "crate");
            let modules = segments.iter().map(|segment| self.reexports.get(segment).unwrap_or(segment));
            let imported = modules.filter(|module| *module != name && self.module_names.contains(module));
            graph.insert(name.clone(), imported.cloned().collect());
        }
        graph
    }

    /// Returns the methods that `module` adds to kernel types. Calling one needs no import.
    fn list_kernel_methods(&self, module: &str) -> Vec<&str> {
        let tokens = &self.module_tokens[module];
        let mut methods = Vec::new();
        for (index, window) in tokens.windows(3).enumerate() {
            if window[0] == "impl" && KERNEL_TYPES.contains(&window[1].as_str()) && window[2] == "{" {
                let block = list_block_tokens(&tokens[index + 2..]);
                methods.extend(block.windows(2).filter(|pair| pair[0] == "fn").map(|pair| pair[1]));
            }
        }
        methods
    }

    fn has_token_sequence(&self, module: &str, sequence: &[&str]) -> bool {
        self.module_tokens[module].windows(sequence.len()).any(|window| window == sequence)
    }

    /// Describes each use of a module by one that is declared before it.
    fn list_upward_uses(&self) -> Vec<String> {
        let graph = self.build_import_graph();
        let mut uses = Vec::new();
        for (index, higher) in self.module_names.iter().enumerate() {
            let lower_modules = &self.module_names[..index];
            let mut methods = self.list_kernel_methods(higher);
            // A lower module that defines the same name may be calling its own function.
            methods.retain(|method| !lower_modules.iter().any(|lower| self.has_token_sequence(lower, &["fn", method])));
            for lower in lower_modules {
                if graph[lower].contains(higher) {
                    uses.push(format!("{lower} imports {higher}"));
                }
                // A module that names no kernel type calls another type's method of the same name.
                if !KERNEL_TYPES.iter().any(|name| self.has_token_sequence(lower, &[name])) {
                    continue;
                }
                let called = methods.iter().filter(|method| self.has_token_sequence(lower, &[".", method, "("]));
                uses.extend(called.map(|method| format!("{lower} calls {method} of {higher}")));
            }
        }
        uses
    }
}

/// Returns the part of `graph` that lies on a cycle, or between two.
fn find_cyclic_imports(mut graph: ImportGraph) -> ImportGraph {
    loop {
        let previous = graph.clone();
        let is_imported = |name: &String| previous.values().any(|imports| imports.contains(name));
        graph.retain(|name, imports| {
            imports.retain(|import| previous.contains_key(import));
            !imports.is_empty() && is_imported(name)
        });
        if graph == previous {
            return graph;
        }
    }
}

fn write_crate(files: &[(&str, &str)]) -> CrateSource {
    let directory = tempfile::tempdir().unwrap();
    for (name, source) in files {
        fs::write(directory.path().join(name), source).unwrap();
    }
    CrateSource::from_root_file(&directory.path().join("lib.rs"))
}

/// Returns the names of the packages that `package` links, directly or not.
fn list_dependencies(package: &str) -> Vec<String> {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--edges", "normal", "--prefix", "none", "--package", package])
        .current_dir(get_workspace_root())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().filter_map(|line| Some(line.split(' ').next()?.into())).collect()
}

fn read_engine_source() -> CrateSource {
    CrateSource::from_root_file(&get_workspace_root().join("server/engine/src/lib.rs"))
}

#[test]
fn engine_modules_use_only_lower_layers() {
    assert_eq!(read_engine_source().list_upward_uses(), [""; 0]);
}

#[test]
fn detects_each_form_of_upward_use() {
    let root = ("lib.rs", "mod low; mod high; pub use high::Exported;");
    let high = ("high.rs", "use crate::low; impl ReadContext { fn get_value(&self) {} }");
    assert_eq!(write_crate(&[root, high, ("low.rs", "// crate::high\nfn run() {}")]).list_upward_uses(), [""; 0]);
    for low in [
        "use crate::high::Item;",
        "use crate::{other::{A, B}, high};",
        "use crate::Exported;",
        "use super::high;",
        "fn run() { println!(\"{}\", crate::high::VALUE); }",
    ] {
        assert_eq!(write_crate(&[root, high, ("low.rs", low)]).list_upward_uses(), ["low imports high"], "{low}");
    }
    let caller = write_crate(&[root, high, ("low.rs", "fn run(view: ReadContext) { view.get_value() }")]);
    assert_eq!(caller.list_upward_uses(), ["low calls get_value of high"]);
}

#[test]
fn no_crate_has_an_import_cycle() {
    let libraries = ["client", "engine", "git", "guard", "os", "runner", "sandbox", "symbols"];
    let library_roots = libraries.map(|name| format!("server/{name}/src/lib.rs"));
    let other_roots = ["app/model/src/lib.rs", "app/src/lib.rs", "server/src/main.rs"].map(String::from);
    let mut cycles = BTreeMap::new();
    for root_file in library_roots.into_iter().chain(other_roots) {
        let graph = CrateSource::from_root_file(&get_workspace_root().join(&root_file)).build_import_graph();
        cycles.insert(root_file, find_cyclic_imports(graph));
    }
    cycles.retain(|_, cycle| !cycle.is_empty());
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn detects_an_import_cycle() {
    let source = write_crate(&[
        ("lib.rs", "mod a; mod b; mod c;"),
        ("a.rs", "use crate::b;"),
        ("b.rs", "use crate::a;"),
        ("c.rs", "use crate::a;"),
    ]);
    assert_eq!(Vec::from_iter(find_cyclic_imports(source.build_import_graph()).into_keys()), ["a", "b"]);
}

#[test]
fn only_the_binary_links_the_engine() {
    assert!(list_dependencies("teamplane").contains(&"teamplane-engine".into()));
    for package in ["teamplane-app", "teamplane-client", "teamplane-guard", "teamplane-runner"] {
        assert!(!list_dependencies(package).contains(&"teamplane-engine".into()), "{package} links the engine");
    }
}

#[test]
fn engine_starts_no_process_and_links_no_grammar() {
    let dependencies = list_dependencies("teamplane-engine");
    for package in ["teamplane-git", "teamplane-runner", "teamplane-sandbox", "tree-sitter"] {
        assert!(!dependencies.contains(&package.into()), "the engine links {package}");
    }
    let engine = read_engine_source();
    for module in &engine.module_names {
        assert!(!engine.has_token_sequence(module, &["process", ":", ":"]), "{module} uses a process module");
    }
}

#[test]
fn engine_names_no_cli_command_or_mcp_tool() {
    let interface_names =
        regex::Regex::new(r"`teamplane |[ `]--[a-z]{2}|[^{\w](tp|plan|brain|memory)_[a-z]+\b").unwrap();
    let engine = read_engine_source();
    let literals = engine.module_tokens.values().flatten().filter(|token| token.ends_with('"') && token.contains(' '));
    let offending: Vec<_> =
        literals.filter(|literal| interface_names.is_match(literal) && !literal.contains("`gh ")).collect();
    assert!(offending.is_empty(), "{offending:#?}");
}
