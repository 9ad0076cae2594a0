//! Determines which path arguments common command-line programs write.

use std::path::Path;

use crate::change::{Change, Target};

/// The value of one argument, or `None` if it is known only at run time.
pub type Argument = Option<String>;

/// Programs that run their remaining arguments as a command.
const WRAPPERS: [&str; 9] = ["sudo", "env", "command", "exec", "nohup", "nice", "time", "timeout", "builtin"];

/// Skips wrappers and their options. Returns the file name of the program that runs, and its arguments.
pub fn strip_wrappers(mut arguments: &[Argument]) -> Option<(&str, &[Argument])> {
    while let [Some(argument), rest @ ..] = arguments {
        let program = argument.rsplit('/').next()?;
        let is_wrapper_option =
            argument.contains('=') || argument.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        if !is_wrapper_option && !WRAPPERS.contains(&program) {
            return Some((program, rest));
        }
        arguments = rest;
    }
    None
}

/// Returns the paths that `program` writes, followed by every other operand as a read.
pub fn list_targets(program: &str, arguments: &[Argument], is_directory: impl Fn(&str) -> bool) -> Vec<Target> {
    let mut targets = list_written_targets(program, arguments, &is_directory);
    let is_written = |argument: &str| targets.iter().any(|target| target.path == Path::new(argument));
    let read_paths = arguments.iter().flatten().filter(|argument| !argument.starts_with('-') && !is_written(argument));
    let read_targets: Vec<Target> = read_paths.map(|argument| Target::new(argument, Change::Read)).collect();
    targets.extend(read_targets);
    targets
}

fn list_written_targets(program: &str, arguments: &[Argument], is_directory: &dyn Fn(&str) -> bool) -> Vec<Target> {
    let parse_arguments = |options_with_values| ParsedArguments::parse(arguments, options_with_values);
    match (program, arguments) {
        ("git", [Some(subcommand), rest @ ..]) if subcommand == "mv" || subcommand == "rm" => {
            let keeps_files = parse_arguments(&[]).has_option(&["--cached", "-n", "--dry-run"]);
            if keeps_files { Vec::new() } else { list_written_targets(subcommand, rest, is_directory) }
        }
        ("rm" | "unlink" | "shred", _) => build_targets(parse_arguments(&["-n", "-s"]).operands, || Change::Unlink),
        ("tee" | "touch" | "truncate", _) => {
            build_targets(parse_arguments(&["-s", "-r", "-t", "-d"]).operands, || Change::Opaque)
        }
        ("cp" | "mv" | "ln" | "install", _) => {
            list_transfer_targets(program, parse_arguments(&["-t", "-m", "-o", "-g", "-S"]), is_directory)
        }
        ("sed" | "perl", _) => build_targets(list_in_place_files(parse_arguments(&["-e", "-f"])), || Change::Opaque),
        ("dd", _) => {
            build_targets(arguments.iter().map(|argument| argument.as_ref()?.strip_prefix("of=")), || Change::Opaque)
        }
        ("curl" | "sort", _) => {
            build_targets([parse_arguments(&["-o", "--output"]).find_option_value()], || Change::Opaque)
        }
        ("wget", _) => build_targets([parse_arguments(&["-O"]).find_option_value()], || Change::Opaque),
        _ => Vec::new(),
    }
}

fn build_targets<'a>(
    paths: impl IntoIterator<Item = Option<&'a str>>,
    build_change: impl Fn() -> Change,
) -> Vec<Target> {
    paths
        .into_iter()
        .flatten()
        .filter(|path| !matches!(*path, "" | "-"))
        .map(|path| Target::new(path, build_change()))
        .collect()
}

/// Returns the paths that `cp`, `mv`, `ln` or `install` writes or removes.
fn list_transfer_targets(
    program: &str,
    mut parsed: ParsedArguments,
    is_directory: &dyn Fn(&str) -> bool,
) -> Vec<Target> {
    let target_directory = parsed.options.iter().find(|(name, _)| *name == "-t").map(|(_, directory)| *directory);
    let destination = target_directory.unwrap_or_else(|| parsed.operands.pop().flatten());
    let sources = parsed.operands;
    let mut targets = if program == "mv" { build_targets(sources.clone(), || Change::Unlink) } else { Vec::new() };
    let build_change = || if program == "cp" { Change::Opaque } else { Change::Unlink };
    match destination {
        Some(directory) if directory.ends_with('/') || is_directory(directory) => {
            let names = sources.into_iter().filter_map(|source| Path::new(source?).file_name());
            targets.extend(names.map(|name| Target::new(Path::new(directory).join(name), build_change())));
        }
        Some(file) if !sources.is_empty() => targets.push(Target::new(file, build_change())),
        _ => {}
    }
    targets
}

/// Returns the files that `sed` or `perl` edits in place.
fn list_in_place_files(parsed: ParsedArguments<'_>) -> Vec<Option<&str>> {
    let is_in_place = |name: &str| {
        name.starts_with("--in-place")
            || name.trim_start_matches(['-', 'p', 'n', 'l', 'E', 'r', 's', '0']).starts_with('i')
    };
    if !parsed.options.iter().any(|(name, _)| is_in_place(name)) {
        return Vec::new();
    }
    let script_operand_count = usize::from(!parsed.has_option(&["-e", "-f"]));
    // BSD `sed -i ''` takes the backup suffix as a separate argument.
    parsed.operands.into_iter().filter(|operand| *operand != Some("")).skip(script_operand_count).collect()
}

struct ParsedArguments<'a> {
    options: Vec<(&'a str, Option<&'a str>)>,
    operands: Vec<Option<&'a str>>,
}

impl<'a> ParsedArguments<'a> {
    /// `options_with_values` lists the options that consume the next argument.
    fn parse(arguments: &'a [Argument], options_with_values: &[&str]) -> Self {
        let mut parsed = Self { options: Vec::new(), operands: Vec::new() };
        let mut arguments = arguments.iter().map(Option::as_deref);
        while let Some(argument) = arguments.next() {
            match argument {
                Some("--") => parsed.operands.extend(&mut arguments),
                Some(name) if options_with_values.contains(&name) => {
                    parsed.options.push((name, arguments.next().flatten()))
                }
                Some(name) if name.starts_with('-') => parsed.options.push((name, None)),
                operand => parsed.operands.push(operand),
            }
        }
        parsed
    }

    fn has_option(&self, names: &[&str]) -> bool {
        self.options.iter().any(|(name, _)| names.contains(name))
    }

    fn find_option_value(&self) -> Option<&'a str> {
        self.options.iter().find_map(|(_, value)| *value)
    }
}
