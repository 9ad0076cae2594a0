//! `CheckExecutor` and `CheckWorkspace`, which run checks in the sandbox.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use teamplane_git::Base;
use teamplane_model::executor::{BaseBranch, CheckExecutor, CheckWorkspace};
use teamplane_model::gate::{Check, CheckRun};
use teamplane_model::id::CommitId;
use teamplane_model::operation::BoxFuture;
use teamplane_model::{Error, RepoPath, Result};
use teamplane_sandbox::{OutputBuffer, Sandbox, SandboxPolicy};
use tokio::sync::watch::Sender;

use crate::check::{self, GateCheckout};

pub struct LocalChecks {
    pub sandbox: Arc<Sandbox>,
}

impl CheckExecutor for LocalChecks {
    fn require_ready(&self) -> Result<()> {
        self.sandbox.require_ready_for_checks()
    }

    fn open_workspace(
        &self,
        directory: &Path,
        base: &BaseBranch,
        cache_paths: Vec<RepoPath>,
    ) -> Result<Arc<dyn CheckWorkspace>> {
        Ok(Arc::new(LocalCheckWorkspace {
            sandbox: self.sandbox.clone(),
            checkout: GateCheckout::open(directory, Base::from(base).git, cache_paths)?,
            policy: OnceLock::new(),
            output: Sender::default(),
        }))
    }
}

struct LocalCheckWorkspace {
    sandbox: Arc<Sandbox>,
    checkout: GateCheckout,
    /// Set by the first `prepare_commit`. It is the same for every commit.
    policy: OnceLock<SandboxPolicy>,
    /// The output of the running check.
    output: Sender<OutputBuffer>,
}

impl CheckWorkspace for LocalCheckWorkspace {
    fn prepare_commit(&self, commit: &CommitId) -> Result<()> {
        let policy = self.checkout.prepare_commit(commit)?;
        self.policy.get_or_init(|| policy);
        Ok(())
    }

    fn run_check<'a>(&'a self, check: &'a Check) -> BoxFuture<'a, Result<CheckRun>> {
        Box::pin(async move {
            let policy =
                self.policy.get().ok_or_else(|| Error::internal("run_check was called before prepare_commit"))?;
            let result =
                check::run_check(&self.sandbox, policy, &self.checkout.get_home_directory(), check, &self.output).await;
            self.output.send_replace(OutputBuffer::default());
            result
        })
    }

    fn get_running_output(&self) -> String {
        self.output.borrow().get_complete_lines()
    }

    fn has_cold_caches(&self) -> bool {
        self.checkout.has_cold_caches()
    }

    fn save_caches(&self) -> Result<()> {
        self.checkout.save_caches()
    }
}
