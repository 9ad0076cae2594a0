//! `demo`: runs the scripted scenario and writes its report.

use std::path::Path;

use teamplane_os::files::write_file;

use super::context::Context;
use super::exit::to_exit_code;
use crate::demo::{Report, run_demo};
use crate::output::Outcome;

pub fn run(context: &Context) -> Outcome {
    let report = run_demo()?;
    write_file(Path::new("demo/out/report.md"), &report.to_markdown())?;
    write_file(Path::new("demo/out/report.json"), &serde_json::to_string_pretty(&report)?)?;
    context.print_value(&report, Report::to_markdown)?;
    Ok(to_exit_code(report.failures == 0))
}
