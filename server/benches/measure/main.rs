//! The benchmarks: `cargo bench -p teamplane [-- NAME...]`. A debug build runs each at a reduced size, as a smoke test.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a benchmark that cannot run should stop")]

#[path = "../../tests/server/support.rs"]
pub mod support;

#[path = "../../tests/server/postgres.rs"]
pub mod postgres;

pub mod load;
pub mod team;
pub mod timing;

mod commands;
mod engine;
mod fixtures;
mod gate;
mod guard;
mod memory;
mod peers;
mod plan;
mod streams;
mod symbols;
mod wide;

/// Code that is timed in this process must use the same allocator as the server.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BENCHMARKS: &[(&str, fn())] = &[
    // Each function prints its rows with `timing::report_result`.
    ("commands", commands::run_benchmark),
    ("gate", gate::run_benchmark),
    ("plan", plan::run_benchmark),
    ("guard", guard::run_benchmark),
    ("symbols", symbols::run_benchmark),
    ("memory", memory::run_benchmark),
    ("peers", peers::run_benchmark),
    ("cluster", peers::run_cluster_benchmark),
];

/// These take many minutes, so they run only when they are named.
const LONG_BENCHMARKS: &[(&str, fn())] = &[("wide", wide::run_benchmark), ("soak", streams::run_soak_benchmark)];

fn main() {
    let requested_names: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_requested = |name: &str| requested_names.iter().any(|requested| requested == name);
    println!("| Work | Measured | Target |\n|---|---|---|");
    for (name, run_benchmark) in BENCHMARKS {
        if requested_names.is_empty() || is_requested(name) {
            run_benchmark();
        }
    }
    for (name, run_benchmark) in LONG_BENCHMARKS {
        if is_requested(name) {
            run_benchmark();
        }
    }
}
