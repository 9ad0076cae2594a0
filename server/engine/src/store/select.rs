//! A builder for `SELECT` statements that run on both SQLite and PostgreSQL.

use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, FromRow};
use teamplane_model::Result;
use teamplane_model::operation::BoxFuture;

use super::database::{Database, map_sqlx_error, match_driver, to_sql_integer};

/// A query whose SQL text contains no user input: every value is a bound parameter.
pub(super) struct Select {
    sql: String,
    parameters: Vec<String>,
}

impl Select {
    pub fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), parameters: Vec::new() }
    }

    /// Binds `value` as the next parameter, and returns its placeholder.
    pub fn bind_parameter(&mut self, value: &str) -> String {
        self.parameters.push(value.into());
        format!("${}", self.parameters.len())
    }

    pub fn with_clause(mut self, clause: &str) -> Self {
        self.sql.push(' ');
        self.sql.push_str(clause);
        self
    }

    /// Appends `AND <comparison> <value>`, unless `value` is `None`.
    pub fn with_text_filter(mut self, comparison: &'static str, value: Option<&str>) -> Self {
        let Some(value) = value else { return self };
        let placeholder = self.bind_parameter(value);
        self.with_clause(&format!("AND {comparison} {placeholder}"))
    }

    /// Appends `AND <comparison> <value>`.
    pub fn with_number_filter(mut self, comparison: &'static str, value: u64) -> Self {
        let placeholder = self.bind_parameter(&to_sql_integer(value).to_string());
        self.with_clause(&format!("AND {comparison} CAST({placeholder} AS BIGINT)"))
    }

    /// Appends `AND <column> IN (<values>)`, unless `values` is empty.
    pub fn with_list_filter(mut self, column: &'static str, values: &[&str]) -> Self {
        if values.is_empty() {
            return self;
        }
        let placeholders: Vec<String> = values.iter().map(|value| self.bind_parameter(value)).collect();
        self.with_clause(&format!("AND {column} IN ({})", placeholders.join(",")))
    }

    pub fn with_order_and_limit(self, columns: &'static str, is_descending: bool, limit: usize) -> Self {
        let direction = if is_descending { "DESC" } else { "ASC" };
        self.with_clause(&format!("ORDER BY {columns} {direction} LIMIT {limit}"))
    }

    /// Runs the query. The future is boxed, so that the drivers' futures do not become part of each caller's.
    pub fn fetch_rows<R>(self, database: &Database) -> BoxFuture<'_, Result<Vec<R>>>
    where
        R: Send + Unpin + for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + 'static,
    {
        Box::pin(async move {
            match_driver!(Database, database, |pool| {
                let mut query = sqlx::query_as(AssertSqlSafe(self.sql));
                for parameter in &self.parameters {
                    query = query.bind(parameter);
                }
                query.fetch_all(pool).await
            })
            .map_err(map_sqlx_error)
        })
    }

    /// Runs a query that selects one text column.
    pub async fn fetch_strings(self, database: &Database) -> Result<Vec<String>> {
        let rows: Vec<(String,)> = self.fetch_rows(database).await?;
        Ok(rows.into_iter().map(|(text,)| text).collect())
    }
}
