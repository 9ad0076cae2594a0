//! Copying a whole store into an empty one. Source and target may each be SQLite or PostgreSQL.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use futures_util::stream::TryChunksError;
use sqlx::AssertSqlSafe;
use teamplane_model::{Error, ErrorCode, Result};

use super::database::{Database, Transaction, map_sqlx_error, match_driver};
use super::rows::{EVENT_COLUMNS, EventColumns, EventRow, RecordRow};

const ROWS_PER_CHUNK: usize = 512;

const SELECT_RECORDS: &str = "SELECT project, kind, id, residence, revision, shelf, body FROM records";

/// The columns of [`SELECT_RECORDS`].
type RecordColumns = (String, String, String, i64, i64, Option<String>, String);

/// Receives the total number of rows copied so far.
pub(crate) type ProgressCallback<'a> = &'a (dyn Fn(u64) + Sync);

impl Database {
    /// Starts a transaction that reads a consistent snapshot while a server continues to write.
    async fn begin_read(&self) -> Result<Transaction<'static>> {
        match self {
            Self::Sqlite(pool) => pool.begin().await.map(Transaction::Sqlite),
            Self::Postgres(pool) => {
                pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await.map(Transaction::Postgres)
            }
        }
        .map_err(map_sqlx_error)
    }

    /// Copies every record and event into `target`, atomically. `target` must contain no team.
    pub(crate) async fn copy_rows_into(&self, target: &Self, report_progress: ProgressCallback<'_>) -> Result<()> {
        target.migrate_schema().await?;
        let mut reader = self.begin_read().await?;
        let mut writer = target.begin_write().await?;
        if target.load_head().await?.is_some() {
            return Err(Error::conflict(ErrorCode::DatabaseNotEmpty, "the target database already contains a team")
                .with_hint("use an empty database"));
        }
        let mut row_count = 0;

        let records = match_driver!(Transaction, &mut reader, |transaction| {
            sqlx::query_as::<_, RecordColumns>(SELECT_RECORDS).fetch(&mut **transaction)
        });
        let mut record_chunks = records.try_chunks(ROWS_PER_CHUNK);
        while let Some(chunk) = record_chunks.try_next().await.map_err(map_chunk_error)? {
            let rows: Vec<RecordRow<'_>> = chunk.iter().map(to_record_row).collect();
            writer.upsert_records(&rows).await?;
            row_count += rows.len() as u64;
            report_progress(row_count);
        }
        drop(record_chunks);

        let select_events = AssertSqlSafe(format!("SELECT {EVENT_COLUMNS} FROM events ORDER BY seq"));
        let events = match_driver!(Transaction, &mut reader, |transaction| {
            sqlx::query_as::<_, EventColumns>(select_events).fetch(&mut **transaction)
        });
        let mut event_chunks = events.map_ok(EventRow::from).try_chunks(ROWS_PER_CHUNK);
        while let Some(rows) = event_chunks.try_next().await.map_err(map_chunk_error)? {
            writer.insert_events(&rows).await?;
            row_count += rows.len() as u64;
            report_progress(row_count);
        }
        writer.commit().await
    }

    /// Stores `attachments`, a map from name to text, in a new table. Only a backup has that table.
    pub(crate) async fn store_attachments(&self, attachments: &BTreeMap<String, String>) -> Result<()> {
        const INSERT: &str = "INSERT INTO attachments VALUES ($1, $2)";
        let mut transaction = self.begin_write().await?;
        transaction.execute_sql("CREATE TABLE attachments (name TEXT PRIMARY KEY, content TEXT NOT NULL)").await?;
        for (name, content) in attachments {
            match_driver!(Transaction, &mut transaction, |transaction| {
                sqlx::query(INSERT).bind(name).bind(content).execute(&mut **transaction).await.map(drop)
            })
            .map_err(map_sqlx_error)?;
        }
        transaction.commit().await
    }

    pub(crate) async fn load_attachments(&self) -> Result<BTreeMap<String, String>> {
        const QUERY: &str = "SELECT name, content FROM attachments";
        let rows: Vec<(String, String)> =
            match_driver!(Database, self, |pool| sqlx::query_as(QUERY).fetch_all(pool).await)
                .map_err(map_sqlx_error)?;
        Ok(rows.into_iter().collect())
    }
}

fn map_chunk_error<T>(TryChunksError(_, cause): TryChunksError<T, sqlx::Error>) -> Error {
    map_sqlx_error(cause)
}

fn to_record_row((project, kind, id, tier, revision, partition_key, body): &RecordColumns) -> RecordRow<'_> {
    RecordRow {
        project,
        kind,
        id,
        tier: *tier,
        revision: revision.unsigned_abs(),
        partition_key: partition_key.as_deref(),
        body: body.clone(),
    }
}
