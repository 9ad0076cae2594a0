//! Paged SQL queries for data that the snapshot lacks: ended records, externally indexed records and old events.
//!
//! A function that is generic over the record type only deserializes. A non-generic function runs its query.

use teamplane_model::audit::Event;
use teamplane_model::id::{PrincipalId, ProjectName, TaskId};
use teamplane_model::operation::clamp_page_size;
use teamplane_model::{Error, Result};

use super::rows::{EVENT_COLUMNS, EventColumns};
use super::select::Select;
use super::state::{build_damaged_error, get_namespace};
use super::{Database, EventRow, Head, Stored};
use crate::record::Record;

const IDS_PER_QUERY: usize = 500;

/// Selects one page of the records of one type, in id order.
#[derive(Default)]
pub struct PageQuery {
    /// Selects only the records with this partition key.
    pub partition_key: Option<String>,
    /// The last id of the previous page.
    pub cursor: Option<String>,
    pub newest_first: bool,
    pub limit: Option<u32>,
}

pub struct Paged<T> {
    pub items: Vec<T>,
    pub next_cursor: Option<String>,
}

impl<T: Record> Paged<T> {
    /// Returns the first page of `records`, which must already be sorted.
    pub fn from_sorted(mut records: impl Iterator<Item = T>, limit: Option<u32>) -> Self {
        let items: Vec<T> = records.by_ref().take(clamp_page_size(limit)).collect();
        let has_more = records.next().is_some();
        let next_cursor = if has_more { items.last().map(|last| last.get_id().to_owned()) } else { None };
        Self { items, next_cursor }
    }
}

/// A position in the change feed of externally indexed records.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ChangeCursor {
    pub revision: u64,
    /// Empty for a record with team scope.
    pub project: ProjectName,
    pub id: String,
}

pub struct Change<T> {
    pub cursor: ChangeCursor,
    /// An error means that only this record is damaged.
    pub record: Result<T>,
}

#[derive(Default)]
pub struct EventFilter {
    /// `None` selects the whole team's log.
    pub project: Option<ProjectName>,
    /// The exclusive lower bound of `seq`.
    pub since: u64,
    /// The exclusive upper bound of `seq`.
    pub before: u64,
    /// An empty list selects every event type.
    pub type_prefixes: Vec<String>,
    pub actor: Option<PrincipalId>,
    pub task: Option<TaskId>,
    pub newest_first: bool,
    pub limit: usize,
}

impl EventFilter {
    pub fn matches_event(&self, event: &Event) -> bool {
        (self.since < event.seq && event.seq < self.before)
            && (self.project.is_none() || self.project == event.project)
            && (self.task.is_none() || self.task == event.task)
            && self.actor.as_ref().is_none_or(|actor| *actor == event.actor)
            && self.matches_type(event.event_type.as_str())
    }

    fn matches_type(&self, event_type: &str) -> bool {
        self.type_prefixes.is_empty() || self.type_prefixes.iter().any(|prefix| event_type.starts_with(prefix))
    }

    /// Returns the most selective SQL index for this filter. Every index starts with the column `project`.
    fn choose_index(&self) -> Option<&'static str> {
        match self {
            Self { project: None, .. } => None,
            Self { task: Some(_), .. } => Some("events_by_task"),
            Self { actor: Some(_), .. } => Some("events_by_actor"),
            _ if self.type_prefixes.is_empty() => Some("events_by_project"),
            _ => Some(EVENT_TYPE_INDEX),
        }
    }
}

const EVENT_TYPE_INDEX: &str = "events_by_type";

fn deserialize_record<T: Stored>(body: &str) -> Result<T> {
    serde_json::from_str(body).map_err(|cause| build_invalid_record_error(T::KIND, &cause))
}

fn deserialize_records<T: Stored>(bodies: &[String]) -> Result<Vec<T>> {
    let mut records = Vec::with_capacity(bodies.len());
    for body in bodies {
        records.push(deserialize_record(body)?);
    }
    Ok(records)
}

fn build_invalid_record_error(kind: &str, cause: &serde_json::Error) -> Error {
    build_damaged_error(&format!("cannot deserialize a {kind} record: {cause}"))
}

impl Database {
    /// Returns the `INDEXED BY` clause for SQLite, and an empty string for PostgreSQL. SQLite has no statistics for
    /// these tables, so without the clause it may scan a whole history to find a few rows.
    fn format_index_hint(&self, index: Option<&'static str>) -> String {
        match (self, index) {
            (Self::Sqlite(_), Some(index)) => format!("INDEXED BY {index}"),
            _ => String::new(),
        }
    }

    fn select_record_bodies(&self, namespace: &str, kind: &str, partition_key: Option<&str>) -> Select {
        let index = if partition_key.is_some() { Some("records_by_shelf") } else { None };
        Select::new(format!("SELECT body FROM records {} WHERE TRUE", self.format_index_hint(index)))
            .with_text_filter("project =", Some(namespace))
            .with_text_filter("kind =", Some(kind))
            .with_text_filter("shelf =", partition_key)
    }

    /// Both bounds are exclusive.
    fn select_events(&self, after_seq: u64, before_seq: u64, index: Option<&'static str>) -> Select {
        Select::new(format!("SELECT {EVENT_COLUMNS} FROM events {} WHERE TRUE", self.format_index_hint(index)))
            .with_number_filter("seq >", after_seq)
            .with_number_filter("seq <", before_seq)
    }

    /// Loads the stored head. The head of a running server's snapshot may be ahead of it or behind it.
    pub(crate) async fn load_head(&self) -> Result<Option<Head>> {
        let bodies = self.select_record_bodies("", Head::KIND, None).fetch_strings(self).await?;
        Ok(bodies.first().and_then(|body| serde_json::from_str(body).ok()))
    }

    /// Loads the records with `ids`, in no particular order.
    pub(crate) async fn load_records<T: Stored>(&self, project: &ProjectName, ids: &[&str]) -> Result<Vec<T>> {
        deserialize_records(&self.fetch_bodies_by_id(get_namespace::<T>(project), T::KIND, ids).await?)
    }

    async fn fetch_bodies_by_id(&self, namespace: &str, kind: &str, ids: &[&str]) -> Result<Vec<String>> {
        let mut bodies = Vec::new();
        for chunk in ids.chunks(IDS_PER_QUERY) {
            let select = self.select_record_bodies(namespace, kind, None).with_list_filter("id", chunk);
            bodies.extend(select.fetch_strings(self).await?);
        }
        Ok(bodies)
    }

    pub(crate) async fn load_record_page<T: Stored>(
        &self,
        project: &ProjectName,
        query: PageQuery,
    ) -> Result<Paged<T>> {
        let bodies = self.select_page(get_namespace::<T>(project), T::KIND, &query).fetch_strings(self).await?;
        Ok(Paged::from_sorted(deserialize_records(&bodies)?.into_iter(), query.limit))
    }

    /// Selects one row more than the page size, which shows whether another page follows.
    fn select_page(&self, namespace: &str, kind: &str, query: &PageQuery) -> Select {
        let cursor_comparison = if query.newest_first { "id <" } else { "id >" };
        self.select_record_bodies(namespace, kind, query.partition_key.as_deref())
            .with_text_filter(cursor_comparison, query.cursor.as_deref())
            .with_order_and_limit("id", query.newest_first, clamp_page_size(query.limit) + 1)
    }

    /// Loads up to `limit` externally indexed records of all projects that changed after `cursor`, in change order.
    pub async fn load_changes<T: Stored>(&self, cursor: &ChangeCursor, limit: usize) -> Result<Vec<Change<T>>> {
        let rows = self.fetch_changed_bodies(T::KIND, cursor, limit).await?;
        Ok(rows.into_iter().map(|(cursor, body)| Change { cursor, record: deserialize_record(&body) }).collect())
    }

    async fn fetch_changed_bodies(
        &self,
        kind: &str,
        cursor: &ChangeCursor,
        limit: usize,
    ) -> Result<Vec<(ChangeCursor, String)>> {
        const QUERY: &str = "SELECT revision, project, id, body FROM records WHERE residence > 0 AND residence = 2";
        let mut select = Select::new(QUERY).with_text_filter("kind =", Some(kind));
        let revision = select.bind_parameter(&cursor.revision.to_string());
        let project = select.bind_parameter(&cursor.project);
        let id = select.bind_parameter(&cursor.id);
        let select = select
            .with_clause(&format!("AND (revision, project, id) > (CAST({revision} AS BIGINT), {project}, {id})"))
            .with_order_and_limit("revision, project, id", false, limit);
        let rows: Vec<(i64, String, String, String)> = select.fetch_rows(self).await?;
        let changes = rows.into_iter().map(|(revision, project, id, body)| {
            (ChangeCursor { revision: revision.unsigned_abs(), project: project.into(), id }, body)
        });
        Ok(changes.collect())
    }

    /// Loads the events after `after_seq`, up to and including `last_seq`.
    pub(crate) async fn load_event_rows(&self, after_seq: u64, last_seq: u64) -> Result<Vec<EventRow>> {
        let select = self.select_events(after_seq, last_seq.saturating_add(1), None);
        self.fetch_event_rows(select.with_clause("ORDER BY seq")).await
    }

    async fn fetch_event_rows(&self, select: Select) -> Result<Vec<EventRow>> {
        let rows: Vec<EventColumns> = select.fetch_rows(self).await?;
        Ok(rows.into_iter().map(EventRow::from).collect())
    }

    /// Returns the highest stored `seq`, or 0 if the log is empty.
    pub(crate) async fn load_last_seq(&self) -> Result<u64> {
        let rows: Vec<(Option<i64>,)> = Select::new("SELECT MAX(seq) FROM events").fetch_rows(self).await?;
        Ok(rows.first().and_then(|(seq,)| *seq).unwrap_or(0).unsigned_abs())
    }

    /// Loads the events that match `filter`. With a task or an actor, it scans only their events. Otherwise it queries
    /// each matching type through the type index and merges the results, so that a rare type causes no table scan.
    pub(crate) async fn load_events(&self, filter: &EventFilter) -> Result<Vec<Event>> {
        let mut event_types = Vec::new();
        if let Some(project) = &filter.project
            && !filter.type_prefixes.is_empty()
        {
            event_types = self.list_event_types(project).await?;
            event_types.retain(|event_type| filter.matches_type(event_type));
            if event_types.is_empty() {
                return Ok(Vec::new());
            }
        }
        let event_types: Vec<&str> = event_types.iter().map(String::as_str).collect();
        let index = filter.choose_index();
        let types_by_query: Vec<&[&str]> =
            if index == Some(EVENT_TYPE_INDEX) { event_types.chunks(1).collect() } else { vec![&event_types] };
        let mut rows = Vec::new();
        for query_types in types_by_query {
            let select = self
                .select_events(filter.since, filter.before, index)
                .with_text_filter("project =", filter.project.as_deref())
                .with_list_filter("type", query_types)
                .with_text_filter("actor =", filter.actor.as_deref())
                .with_text_filter("task =", filter.task.as_deref())
                .with_order_and_limit("seq", filter.newest_first, filter.limit);
            rows.extend(self.fetch_event_rows(select).await?);
        }
        rows.sort_unstable_by_key(|row| row.seq);
        if filter.newest_first {
            rows.reverse();
        }
        rows.into_iter().take(filter.limit).map(EventRow::parse).collect()
    }

    /// Returns the distinct event types of `project`, by a skip scan of the type index.
    async fn list_event_types(&self, project: &ProjectName) -> Result<Vec<String>> {
        let mut select = Select::new(
            "WITH RECURSIVE found (name) AS (SELECT MIN(type) FROM events WHERE project = $1 UNION ALL \
             SELECT (SELECT MIN(type) FROM events WHERE project = $1 AND type > name) \
             FROM found WHERE name IS NOT NULL) \
             SELECT name FROM found WHERE name IS NOT NULL",
        );
        select.bind_parameter(project);
        select.fetch_strings(self).await
    }
}
