//! Terminal output. Users' text is sanitized, so that it cannot send control sequences to a terminal.

use std::io::Write;
use std::process::ExitCode;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde::Serialize;
use teamplane_model::time::format_short_duration;
use teamplane_model::{Error, ErrorCode, ErrorKind, Result, Timestamp};
use teamplane_os::clock::get_wall_time;
use teamplane_runner::agent::progress::{ProgressDisplay, StatusLine};
use unicode_width::UnicodeWidthStr;

use crate::hints::format_hint;

/// The exit code of a command, or the error that ended it.
pub type Outcome = Result<ExitCode>;

/// Replaces control characters and direction overrides with U+FFFD. Line breaks and tabs stay.
pub fn sanitize_text(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')) {
        return text.into();
    }
    let is_unsafe = |character: char| match character {
        '\n' | '\t' => false,
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => character.is_control(),
    };
    text.replace("\r\n", "\n").replace(is_unsafe, "\u{fffd}")
}

/// Writes `bytes` to standard output unchanged.
pub fn write_stdout(bytes: &[u8]) -> Outcome {
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(map_stdout_error)?;
    Ok(ExitCode::SUCCESS)
}

/// A closed pipe gets the code `output_closed`, which ends the command without a message.
pub fn map_stdout_error(cause: std::io::Error) -> Error {
    let is_closed = cause.kind() == std::io::ErrorKind::BrokenPipe;
    let code = if is_closed { ErrorCode::OutputClosed } else { ErrorCode::IoError };
    Error::new(ErrorKind::Internal, code, format!("could not write to standard output: {cause}"))
}

pub fn print_line(text: &str) -> Outcome {
    write_stdout(format!("{}\n", sanitize_text(text.trim_end())).as_bytes())
}

pub fn print_json(value: &impl Serialize) -> Outcome {
    write_stdout(format!("{}\n", serde_json::to_string_pretty(value)?).as_bytes())
}

/// Writes one line to standard error.
pub fn print_notice(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", sanitize_text(text));
}

/// Writes `error` to standard error, with its details and its hint.
pub fn print_error(error: &Error) {
    print_notice(&format!("error: {error}"));
    if !error.details.is_null() {
        print_notice(&serde_json::to_string_pretty(&error.details).unwrap_or_default());
    }
    if let Some(hint) = format_hint(error) {
        print_notice(&format!("hint: {hint}"));
    }
}

/// Formats `rows` under `headings` in aligned columns, one line per row.
pub fn format_table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = std::iter::once(headings.map(Into::into)).chain(rows);
    align_columns(&rows.map(|row| row.map(format_cell).into()).collect::<Vec<_>>())
}

fn format_cell(text: String) -> String {
    if text.is_empty() { "-".into() } else { sanitize_text(&text).replace(['\n', '\t'], " ") }
}

fn align_columns(rows: &[Vec<String>]) -> String {
    let column_count = rows.first().map_or(0, Vec::len);
    let measure_column = |index: usize| rows.iter().filter_map(|row| row.get(index)).map(|cell| cell.width()).max();
    let widths: Vec<usize> = (0..column_count).filter_map(measure_column).collect();
    let pad_cell = |(cell, width): (&String, &usize)| format!("{cell}{}", " ".repeat(width - cell.width() + 2));
    let format_row =
        |row: &Vec<String>| row.iter().zip(&widths).map(pad_cell).collect::<String>().trim_end().to_owned();
    rows.iter().map(format_row).collect::<Vec<_>>().join("\n")
}

/// Formats `time` as `in 14m` or `3h ago`.
pub fn format_relative_time(time: Timestamp) -> String {
    let now = get_wall_time();
    if time > now {
        format!("in {}", format_short_duration(time.count_seconds_since(now)))
    } else {
        format!("{} ago", format_short_duration(now.count_seconds_since(time)))
    }
}

/// Joins `items` with commas.
pub fn format_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Starts a spinner, which is drawn only on a terminal and is cleared when it is dropped.
pub fn start_spinner(label: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {prefix} {msg} ({elapsed})")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_prefix(label)
        .with_finish(indicatif::ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(std::time::Duration::from_millis(120));
    }
    spinner
}

/// Displays a worker pool's progress on standard error, with one spinner for each task.
#[derive(Default)]
pub struct TerminalProgress(MultiProgress);

impl ProgressDisplay for TerminalProgress {
    fn print_message(&self, message: &str) {
        self.0.suspend(|| print_notice(message));
    }

    fn add_status_line(&self, task_id: &str) -> Box<dyn StatusLine> {
        Box::new(TaskSpinner(self.0.add(start_spinner("").with_prefix(sanitize_text(task_id)))))
    }
}

struct TaskSpinner(ProgressBar);

impl StatusLine for TaskSpinner {
    fn set_message(&self, message: String) {
        self.0.set_message(message);
    }

    fn is_hidden(&self) -> bool {
        self.0.is_hidden()
    }
}
