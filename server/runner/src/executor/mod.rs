//! The implementations of the model's executor traits, which act on this machine.

mod checks;
mod repositories;
mod symbols;
#[cfg(test)]
mod tests;
mod worktrees;

use std::sync::Arc;

use teamplane_model::executor::Executors;
use teamplane_sandbox::Sandbox;

/// Returns executors that confine checks, set-up commands and git in task worktrees with `sandbox`.
pub fn build_executors(sandbox: Sandbox) -> Executors {
    let sandbox = Arc::new(sandbox);
    Executors {
        repositories: Arc::new(repositories::LocalRepositories),
        worktrees: Arc::new(worktrees::LocalWorktrees { sandbox: sandbox.clone() }),
        checks: Arc::new(checks::LocalChecks { sandbox }),
        symbols: Arc::new(symbols::LocalSymbols),
    }
}
