//! `context`: prints the context pack.

use clap::Args;
use teamplane_model::memory::GetContext;

use super::context::Context;
use crate::output::Outcome;

#[derive(Args)]
pub struct ContextPack {
    /// The maximum number of tokens. The project's setting applies if that is lower
    #[arg(long, value_name = "TOKENS")]
    budget: Option<u32>,
    /// By default the task that you have claimed
    #[arg(long)]
    task: Option<String>,
    /// Which of your workers holds the claim
    #[arg(long)]
    worker: Option<String>,
    /// Whose profile, drafts and write-back protocol to include; by default your own
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Additional terms by which to rank the notes
    #[arg(long)]
    query: Option<String>,
    /// No effect: the pack is always Markdown. The-brain documents this flag
    #[arg(long, hide = true)]
    markdown: bool,
}

impl ContextPack {
    pub fn run(self, context: &Context) -> Outcome {
        let Self { budget, task, worker, agent, query, .. } = self;
        let pack = context.call_operation(GetContext { budget, task, worker, agent, query, max_bytes: None })?;
        context.print_result(&pack, |pack| pack.text.clone())
    }
}
