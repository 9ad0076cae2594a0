//! Wrappers for the parts of the engine that no operation exposes: storage, keys, streams and transaction functions.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use teamplane_engine::audit::{self, CHECKPOINT_FILE, StreamRequest, TrustAnchors, verify_exported_log};
use teamplane_engine::identity::AuthContext;
use teamplane_engine::keys::PublicKeys;
use teamplane_engine::mandate::VerifiedMandate;
use teamplane_engine::store::{Database, DatabaseLocation};
use teamplane_engine::{Tx, plan, registry};
use teamplane_model::audit::Checkpoint;
use teamplane_model::lease::Waiter;
use teamplane_model::operation::{Credentials, Method};
use teamplane_model::plan::{ExportPlan, Node};
use teamplane_model::{Result, Timestamp};
use teamplane_os::random::generate_random_hex;

use super::{Actor, CallResult, PROJECT, Team};

/// A registered operation.
pub struct OperationSummary {
    pub name: &'static str,
    pub success_status: u16,
    pub is_read_only: bool,
}

/// An open event stream.
pub struct EventStream(audit::EventStream);

/// The task that the engine opens for a worker's unplanned changes.
#[derive(Debug)]
pub struct UnplannedTask {
    pub node_id: String,
    pub task_id: String,
}

pub fn list_operations() -> Vec<OperationSummary> {
    registry::list_operations()
        .map(|handler| OperationSummary {
            name: handler.spec.name,
            success_status: handler.spec.status,
            is_read_only: handler.spec.method == Method::Get,
        })
        .collect()
}

/// Creates an empty schema in the PostgreSQL database at `url`, and returns its location.
pub(super) async fn create_postgres_schema(url: &str) -> DatabaseLocation {
    let schema = format!("test_{}", generate_random_hex::<8>().unwrap());
    execute_statement(&url.parse().unwrap(), &format!("CREATE SCHEMA {schema}")).await;
    DatabaseLocation::Postgres(format!("{url}?options=-csearch_path%3D{schema}"))
}

async fn execute_statement(location: &DatabaseLocation, statement: &str) {
    let database = Database::connect(location).await.unwrap();
    let statement = sqlx::raw_sql(sqlx::AssertSqlSafe(statement));
    match &database {
        Database::Sqlite(pool) => drop(statement.execute(pool).await.unwrap()),
        Database::Postgres(pool) => drop(statement.execute(pool).await.unwrap()),
    }
    database.close_pool().await;
}

impl EventStream {
    /// Returns the next events, or an empty list if none arrives within a second.
    pub async fn read_events(&mut self) -> CallResult<Vec<Value>> {
        Ok(self.0.read_next_events(1).await?.iter().map(|event| json!(event)).collect())
    }
}

impl Team {
    /// Executes `statement` directly on the database, bypassing the engine.
    pub async fn execute_sql(&self, statement: &str) {
        execute_statement(&self.engine.options.database, statement).await;
    }

    pub fn get_state_directory(&self) -> PathBuf {
        self.engine.options.state_directory.clone()
    }

    pub fn delete_checkpoint_file(&self) {
        std::fs::remove_file(self.engine.options.keys_directory.join(CHECKPOINT_FILE)).unwrap();
    }

    /// Returns the audit log's head record as it is stored.
    pub fn get_log_head(&self) -> Value {
        json!(self.engine.load_state().head)
    }

    /// Verifies exported `events` using only the public keys and `checkpoint`. Returns the first invalid `seq`.
    pub fn find_invalid_seq(&self, events: &[Value], checkpoint: &Checkpoint) -> Option<u64> {
        let trust =
            TrustAnchors { keys: Some(self.engine.load_keys().public.clone()), checkpoints: vec![checkpoint.clone()] };
        verify_exported_log(events.iter().map(|event| Ok(event.to_string())), trust).unwrap().broken_at
    }

    /// Opens an event stream with `ticket` and no credentials.
    pub async fn open_ticket_stream(&self, ticket: &str) -> CallResult<EventStream> {
        let request = StreamRequest { ticket: Some(ticket.into()), ..StreamRequest::default() };
        Ok(EventStream(self.engine.open_event_stream(&Credentials::default(), request).await?))
    }

    pub fn get_signing_key_id(&self) -> String {
        self.engine.load_keys().kid.to_string()
    }

    pub fn sign_message(&self, message: &str) -> String {
        self.engine.load_keys().sign_message(message.as_bytes())
    }

    /// Returns true if `signed_token` verifies against the team's public keys.
    pub fn is_valid_mandate(&self, signed_token: &str) -> bool {
        VerifiedMandate::verify_token(signed_token, &self.engine.load_keys().public).is_ok()
    }

    /// Verifies `signed_token` using only `public_key_pem`, and returns the mandate's id.
    /// Panics if the signature is valid but the mandate has expired.
    pub fn verify_mandate(&self, signed_token: &str, public_key_pem: &str) -> CallResult<String> {
        let mandate = VerifiedMandate::verify_token(signed_token, &PublicKeys::parse(public_key_pem).unwrap())?;
        Ok(mandate.check_validity_period(self.engine.clock.get_time()).unwrap().id.to_string())
    }

    /// Returns the time of the last call made under the mandate `mandate_id`.
    pub fn get_last_activity(&self, mandate_id: &str) -> Timestamp {
        self.engine.activity.get_last_use(mandate_id).unwrap()
    }

    pub fn count_lease_waiters(&self) -> usize {
        self.engine.create_system_context(PROJECT).read_snapshot().unwrap().get_table::<Waiter>().len()
    }

    /// Runs the offline recovery of the team owner's access.
    pub async fn recover_owner(&self) {
        self.engine.recover_access(None).await.unwrap();
    }

    /// Records that `task_id` landed, as the gate does after a merge.
    pub async fn mark_landed(&self, task_id: &'static str) {
        let mark_landed =
            move |tx: &mut Tx| plan::mark_landed(tx, &task_id.into(), &"abc".into(), vec!["checks passed".into()]);
        self.engine.create_system_context(PROJECT).run_transaction(mark_landed).await.unwrap();
    }

    /// Exports the plan to `directory`, without forcing an overwrite.
    pub async fn export_plan(&self, directory: &Path) -> CallResult<()> {
        let files = self.owner.run_operation(ExportPlan {}).await;
        Ok(plan::write_plan_files(directory, &files, false)?)
    }
}

impl Actor {
    /// Opens an unfiltered event stream.
    pub async fn open_stream(&self) -> CallResult<EventStream> {
        Ok(EventStream(self.engine.open_event_stream(&self.credentials, StreamRequest::default()).await?))
    }

    /// Opens a stream of the events after `since_seq` that match the filter `types`.
    pub async fn open_filtered_stream(&self, since_seq: u64, types: &str) -> EventStream {
        let request = StreamRequest { since: Some(since_seq), types: Some(types.into()), ticket: None };
        EventStream(self.engine.open_event_stream(&self.credentials, request).await.unwrap())
    }

    /// Requests that `path` be added to the scope of `task_id`. Returns the approval's id, if there is one.
    pub async fn request_wider_scope(&self, task_id: &'static str, path: &'static str) -> Option<String> {
        let request = move |tx: &mut Tx| plan::propose_wider_scope(tx, &task_id.into(), &[path.parse().unwrap()]);
        self.run_transaction(request).await.unwrap().map(String::from)
    }

    /// Removes and returns the notice that explains why the claim of `worker` ended.
    pub async fn take_claim_end_notice(&self, worker: &'static str) -> Option<String> {
        self.run_transaction(move |tx| Ok(plan::take_end_notice(tx, worker))).await.unwrap()
    }

    /// Records one denied write for the task of `node_id`, as the guard does.
    pub async fn record_denial(&self, node_id: &'static str) {
        let record_denial = move |tx: &mut Tx| {
            let node = tx.get_record::<Node>(node_id).cloned().unwrap();
            plan::count_denial(tx, node.task_id.as_ref().unwrap());
            Ok(())
        };
        self.run_transaction(record_denial).await.unwrap();
    }

    /// Opens a task for the unplanned changes of `worker`, as the guard does.
    pub async fn open_unplanned_task(&self, worker: &'static str) -> CallResult<UnplannedTask> {
        let claim = self.run_transaction(move |tx| plan::claim_unplanned_work(tx, Some(worker), "/shop")).await?;
        Ok(UnplannedTask { node_id: claim.node_id.to_string(), task_id: claim.task_id.to_string() })
    }

    /// Runs `transaction` as this actor's principal.
    async fn run_transaction<T: Send + 'static>(
        &self,
        transaction: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    ) -> CallResult<T> {
        Ok(self
            .engine
            .create_context(AuthContext::from_principal(PROJECT, &self.id))
            .run_transaction(transaction)
            .await?)
    }
}
