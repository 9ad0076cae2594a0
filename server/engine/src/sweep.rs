//! Periodic background jobs. No decision depends on their timing: each decision checks expiry times itself.

use std::time::Duration;

use futures_util::future::join_all;
use teamplane_model::project::Project;
use teamplane_model::{Result, Timestamp};
use teamplane_os::run_blocking;

use crate::kernel::{spawn_periodic_job, store_repeated_denials};
use crate::store::CommitListener;
use crate::{Engine, RequestContext, Tx, approval, audit, gate, identity, lease, plan, revocation};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);
const COUNTER_FLUSH_INTERVAL: Duration = Duration::from_secs(60);
const PLAN_EXPORT_INTERVAL: Duration = Duration::from_secs(1);
const LISTENER_RETRY_DELAY: Duration = Duration::from_millis(100);
/// Limits the queries that a burst of commits causes on each server.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(20);
const ACTIVITY_RETENTION_MILLIS: u64 = 6 * 3600 * 1000;

type SweepStep = fn(&mut Tx) -> Result<()>;

/// Each step runs in each project, as a separate transaction.
const PROJECT_SWEEP_STEPS: &[SweepStep] = &[
    // These two renew mandates, so they run before the step that expires mandates.
    gate::renew_submitted_claims,
    plan::sweep_plan,
    revocation::expire_mandates,
    lease::expire_leases_and_waiters,
    approval::expire_approvals,
];

pub(crate) fn start_periodic_jobs(engine: &Engine) {
    spawn_periodic_job(engine, SWEEP_INTERVAL, |engine| async move { engine.run_sweep().await });
    spawn_periodic_job(engine, CHECKPOINT_INTERVAL, |engine| {
        run_blocking(move || audit::update_checkpoint_file(&engine))
    });
    spawn_periodic_job(engine, COUNTER_FLUSH_INTERVAL, |engine| async move { flush_counters(&engine).await });
    spawn_periodic_job(engine, PLAN_EXPORT_INTERVAL, plan::export_changed_plans);
    gate::start_background_work(engine);
    if engine.database.is_shared() {
        spawn_periodic_job(engine, LISTENER_RETRY_DELAY, listen_for_commits);
    }
}

/// Loads other servers' commits, so that streams and waits see them. It returns only if the database fails.
/// Each sweep also refreshes the snapshot, which covers a lost notification.
async fn listen_for_commits(engine: Engine) -> Result<()> {
    let Some(mut listener) = CommitListener::connect(&engine.database).await? else { return Ok(()) };
    loop {
        engine.refresh_snapshot().await?;
        tokio::time::sleep(MIN_REFRESH_INTERVAL).await;
        listener.wait_for_commit().await?;
    }
}

impl Engine {
    /// Processes every record whose deadline has passed. The engine calls this every `SWEEP_INTERVAL`.
    pub async fn run_sweep(&self) -> Result<()> {
        let mut steps: Vec<(RequestContext, SweepStep)> = Vec::new();
        for project in self.load_state().get_table::<Project>("").iter() {
            for step in PROJECT_SWEEP_STEPS {
                steps.push((self.create_system_context(&project.name), *step));
            }
        }
        steps.push((self.create_system_context(""), identity::expire_credentials));
        let results = join_all(steps.iter().map(|(call, step)| call.run_transaction(*step))).await;
        results.into_iter().collect()
    }
}

/// Stores the data that is accumulated in memory: each token's last use, and the counts of repeated denials.
pub(crate) async fn flush_counters(engine: &Engine) -> Result<()> {
    let cutoff_millis = engine.clock.get_time().as_millis().saturating_sub(ACTIVITY_RETENTION_MILLIS);
    engine.activity.evict_before(Timestamp::from_millis(cutoff_millis));
    let store_counters = |tx: &mut Tx| {
        identity::store_token_activity(tx)?;
        store_repeated_denials(tx)
    };
    engine.create_system_context("").run_transaction(store_counters).await
}
