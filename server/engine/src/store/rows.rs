//! The rows of the SQL tables `records` and `events`, and the statements that write them.

use sqlx::AssertSqlSafe;
use teamplane_model::audit::Event;
use teamplane_model::{Result, canonical};

use super::Head;
use super::database::{Transaction, map_sqlx_error, match_driver, to_sql_integer};
use super::state::build_damaged_error;

const ROWS_PER_STATEMENT: usize = 32;
const RECORD_COLUMN_COUNT: usize = 7;
const EVENT_COLUMN_COUNT: usize = 10;

/// The values of the SQL column `residence`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StorageTier {
    History = 0,
    Snapshot = 1,
    ExternallyIndexed = 2,
}

pub(super) struct RecordRow<'a> {
    pub project: &'a str,
    pub kind: &'a str,
    pub id: &'a str,
    /// The column `residence`: a [`StorageTier`].
    pub tier: i64,
    pub revision: u64,
    /// The column `shelf`.
    pub partition_key: Option<&'a str>,
    pub body: String,
}

impl RecordRow<'_> {
    pub fn from_head(head: &Head) -> Result<Self> {
        Ok(Self {
            project: "",
            kind: Head::KIND,
            id: Head::KIND,
            tier: StorageTier::Snapshot as i64,
            revision: head.revision,
            partition_key: None,
            body: serde_json::to_string(head)?,
        })
    }
}

/// An event exactly as it is stored and hashed.
#[derive(Debug, Clone)]
pub struct EventRow {
    pub seq: u64,
    pub id: String,
    pub at: String,
    pub event_type: String,
    pub actor: String,
    pub project: Option<String>,
    pub task: Option<String>,
    /// Canonical JSON.
    pub data: String,
    pub prev_hash: String,
    pub hash: String,
}

pub(super) const EVENT_COLUMNS: &str = "seq, id, at, type, actor, project, task, data, prev_hash, hash";

/// The values of [`EVENT_COLUMNS`].
pub(super) type EventColumns =
    (i64, String, String, String, String, Option<String>, Option<String>, String, String, String);

impl From<EventColumns> for EventRow {
    fn from((seq, id, at, event_type, actor, project, task, data, prev_hash, hash): EventColumns) -> Self {
        Self { seq: seq.unsigned_abs(), id, at, event_type, actor, project, task, data, prev_hash, hash }
    }
}

impl EventRow {
    pub(crate) fn from_event(event: &Event) -> Result<Self> {
        Ok(Self {
            seq: event.seq,
            id: String::from(&event.id),
            at: event.at.to_string(),
            event_type: event.event_type.as_str().into(),
            actor: String::from(&event.actor),
            project: event.project.as_ref().map(String::from),
            task: event.task.as_ref().map(String::from),
            data: canonical::serialize_value(&event.data)?,
            prev_hash: event.prev_hash.clone(),
            hash: event.hash.clone(),
        })
    }

    pub fn parse(self) -> Result<Event> {
        let seq = self.seq;
        let build_error = |column: &str| build_damaged_error(&format!("cannot parse `{column}` of event {seq}"));
        Ok(Event {
            seq,
            id: self.id.into(),
            at: self.at.parse().map_err(|_| build_error("at"))?,
            event_type: self.event_type.as_str().into(),
            actor: self.actor.into(),
            project: self.project.map(Into::into),
            task: self.task.map(Into::into),
            data: serde_json::from_str(&self.data).map_err(|_| build_error("data"))?,
            prev_hash: self.prev_hash,
            hash: self.hash,
        })
    }
}

impl Transaction<'_> {
    /// Returns an `INSERT` statement with placeholders for `row_count` rows of `column_count` values.
    fn format_insert(&self, table: &str, row_count: usize, column_count: usize) -> String {
        let format_placeholder = |number: usize| match self {
            // SQLite looks up a numbered parameter by a linear search.
            Self::Sqlite(_) => "?".to_owned(),
            Self::Postgres(_) => format!("${number}"),
        };
        let format_row = |row_index: usize| {
            let numbers = (1..=column_count).map(|column| row_index * column_count + column);
            numbers.map(format_placeholder).collect::<Vec<_>>().join(",")
        };
        let values = (0..row_count).map(format_row).collect::<Vec<_>>().join("),(");
        format!("INSERT INTO {table} VALUES ({values})")
    }

    pub(super) async fn upsert_records(&mut self, rows: &[RecordRow<'_>]) -> Result<()> {
        const ON_CONFLICT: &str = " ON CONFLICT (project, kind, id) DO UPDATE SET residence = excluded.residence, \
            revision = excluded.revision, shelf = excluded.shelf, body = excluded.body";
        for chunk in rows.chunks(ROWS_PER_STATEMENT) {
            let statement = self.format_insert("records", chunk.len(), RECORD_COLUMN_COUNT) + ON_CONFLICT;
            match_driver!(Transaction, self, |transaction| {
                let mut query = sqlx::query(AssertSqlSafe(statement));
                for row in chunk {
                    query = query.bind(row.project).bind(row.kind).bind(row.id).bind(row.tier);
                    query = query.bind(to_sql_integer(row.revision)).bind(row.partition_key).bind(&row.body);
                }
                query.execute(&mut **transaction).await.map(drop)
            })
            .map_err(map_sqlx_error)?;
        }
        Ok(())
    }

    pub(super) async fn insert_events(&mut self, rows: &[EventRow]) -> Result<()> {
        for chunk in rows.chunks(ROWS_PER_STATEMENT) {
            let statement = self.format_insert("events", chunk.len(), EVENT_COLUMN_COUNT);
            match_driver!(Transaction, self, |transaction| {
                let mut query = sqlx::query(AssertSqlSafe(statement));
                for row in chunk {
                    query = query.bind(to_sql_integer(row.seq)).bind(&row.id).bind(&row.at).bind(&row.event_type);
                    query = query.bind(&row.actor).bind(&row.project).bind(&row.task).bind(&row.data);
                    query = query.bind(&row.prev_hash).bind(&row.hash);
                }
                query.execute(&mut **transaction).await.map(drop)
            })
            .map_err(map_sqlx_error)?;
        }
        Ok(())
    }
}
