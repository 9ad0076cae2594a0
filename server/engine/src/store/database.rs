//! The connection to SQLite or PostgreSQL. Every query is written once, in the SQL that both share.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, PgPool, Postgres, Sqlite, SqlitePool};
use teamplane_model::error::IoContext;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::files::write_private_file;

use super::notifications::POSTGRES_BEGIN;
use super::state::build_damaged_error;

const MAX_CONNECTIONS: u32 = 6;
const SQLITE_BEGIN: &str = "BEGIN IMMEDIATE";
const POOL_ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
const URL_HINT: &str = "check that PostgreSQL is running and that the URL has the form \
    postgres://USER:PASSWORD@HOST:PORT/NAME. Write @ and / in a password as %40 and %2F, and specify a private \
    certificate authority with ?sslrootcert=FILE";

/// A database's path or URL. It implements neither `Debug` nor `Display`, because a URL may contain a password.
#[derive(Clone)]
pub enum DatabaseLocation {
    Sqlite(PathBuf),
    Postgres(String),
}

impl FromStr for DatabaseLocation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(text.into())),
            Some(("sqlite", path)) => Ok(Self::Sqlite(path.into())),
            None => Ok(Self::Sqlite(text.trim_start_matches("sqlite:").into())),
            Some((scheme, _)) => {
                let message = format!("the database URL scheme {scheme}:// is not supported");
                Err(Error::invalid(ErrorCode::InvalidDatabase, message)
                    .with_hint("use postgres://USER@HOST/NAME, or the path of an SQLite file"))
            }
        }
    }
}

#[derive(Clone)]
pub enum Database {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

pub(super) enum Transaction<'a> {
    Sqlite(sqlx::Transaction<'a, Sqlite>),
    Postgres(sqlx::Transaction<'a, Postgres>),
}

/// The SQLite connection that the writer reuses for every commit.
#[derive(Default)]
pub(super) struct CachedConnection(Option<PoolConnection<Sqlite>>);

/// Matches `$value`, a `Database` or a `Transaction`, and expands `$body` once for each driver.
macro_rules! match_driver {
    ($kind:ident, $value:expr, |$inner:ident| $body:expr) => {
        match $value {
            $kind::Sqlite($inner) => $body,
            $kind::Postgres($inner) => $body,
        }
    };
}
pub(super) use match_driver;

impl DatabaseLocation {
    /// Locks an SQLite database against other servers until the returned file is closed. PostgreSQL needs no lock.
    pub(crate) fn acquire_lock(&self) -> Result<Option<File>> {
        let Self::Sqlite(path) = self else { return Ok(None) };
        let lock_path = path.with_added_extension("lock");
        let file = File::create(&lock_path).io_context(|| format!("create {}", lock_path.display()))?;
        file.try_lock().map_err(|_| {
            Error::conflict(ErrorCode::DatabaseInUse, format!("another Teamplane is using {}", path.display()))
                .with_hint("stop the other server; running several servers requires PostgreSQL")
        })?;
        Ok(Some(file))
    }

    /// Creates an empty SQLite file with mode 0600, unless the file exists.
    pub(crate) fn create_file_if_missing(&self) -> Result<()> {
        match self {
            Self::Sqlite(path) if !path.exists() => write_private_file(path, ""),
            _ => Ok(()),
        }
    }
}

impl Database {
    pub async fn connect(location: &DatabaseLocation) -> Result<Self> {
        match location {
            DatabaseLocation::Sqlite(path) => Self::connect_sqlite(path).await,
            DatabaseLocation::Postgres(url) => Self::connect_postgres(url).await,
        }
    }

    async fn connect_postgres(url: &str) -> Result<Self> {
        let options = PgConnectOptions::from_str(url)
            .map_err(|_| {
                Error::invalid(ErrorCode::InvalidDatabase, "cannot parse the PostgreSQL URL").with_hint(URL_HINT)
            })?
            .disable_statement_logging()
            // The timeout keeps a suspended server from holding the write lock indefinitely.
            .options([("idle_in_transaction_session_timeout", "5s"), ("synchronous_commit", "on")]);
        let pool_options = PgPoolOptions::new()
            // The commit listener holds one connection.
            .max_connections(MAX_CONNECTIONS + 1)
            .acquire_timeout(POOL_ACQUIRE_TIMEOUT)
            .test_before_acquire(false);
        pool_options.connect_with(options).await.map(Self::Postgres).map_err(map_connection_error)
    }

    async fn connect_sqlite(path: &Path) -> Result<Self> {
        if !path.exists() {
            let message = format!("there is no database at {}", path.display());
            return Err(Error::unavailable(ErrorCode::DatabaseMissing, message)
                .with_hint("restore a backup, or initialize a new team"));
        }
        let options = SqliteConnectOptions::new()
            .filename(path)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // Erased data must not remain in free pages.
            .pragma("secure_delete", "on")
            // Otherwise a multi-row statement writes its journal to a file in the temporary directory.
            .pragma("temp_store", "memory")
            // A longer WAL means fewer checkpoints, so the pages that every commit rewrites are copied less often.
            .pragma("wal_autocheckpoint", "4000")
            .statement_cache_capacity(200)
            .row_buffer_size(2048)
            .disable_statement_logging();
        let pool_options = SqlitePoolOptions::new().max_connections(MAX_CONNECTIONS).test_before_acquire(false);
        pool_options.connect_with(options).await.map(Self::Sqlite).map_err(map_sqlx_error)
    }

    /// Returns true if other servers may also write to this database.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// Starts a transaction that holds the exclusive write lock.
    pub(super) async fn begin_write(&self) -> Result<Transaction<'static>> {
        match self {
            Self::Sqlite(pool) => pool.begin_with(SQLITE_BEGIN).await.map(Transaction::Sqlite),
            Self::Postgres(pool) => pool.begin_with(POSTGRES_BEGIN).await.map(Transaction::Postgres),
        }
        .map_err(map_sqlx_error)
    }

    /// Like `begin_write`, but reuses the connection in `cache` for SQLite, which discards a connection's page cache
    /// whenever another connection commits.
    pub(super) async fn begin_write_cached<'a>(&self, cache: &'a mut CachedConnection) -> Result<Transaction<'a>> {
        let connection = match (self, &mut cache.0) {
            (Self::Postgres(_), _) => return self.begin_write().await,
            (_, Some(connection)) => connection,
            (Self::Sqlite(pool), empty_slot) => empty_slot.insert(pool.acquire().await.map_err(map_sqlx_error)?),
        };
        connection.begin_with(SQLITE_BEGIN).await.map(Transaction::Sqlite).map_err(map_sqlx_error)
    }

    /// Checkpoints and truncates SQLite's write-ahead log, which removes earlier versions of erased rows from it.
    pub async fn truncate_wal(&self) -> Result<()> {
        if let Self::Sqlite(pool) = self {
            sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)").execute(pool).await.map_err(map_sqlx_error)?;
        }
        Ok(())
    }

    pub async fn close_pool(&self) {
        match_driver!(Database, self, |pool| pool.close().await);
    }
}

impl Transaction<'_> {
    pub async fn commit(self) -> Result<()> {
        match_driver!(Transaction, self, |transaction| transaction.commit().await).map_err(map_sqlx_error)
    }
}

/// Returns the database's own error message if there is one, without the driver's prefix.
fn format_sqlx_error(cause: &sqlx::Error) -> String {
    match cause {
        sqlx::Error::Database(error) => error.message().into(),
        sqlx::Error::Io(cause) => cause.to_string(),
        sqlx::Error::PoolTimedOut => format!("no connection within {} seconds", POOL_ACQUIRE_TIMEOUT.as_secs()),
        other => other.to_string(),
    }
}

fn map_connection_error(cause: sqlx::Error) -> Error {
    Error::unavailable(
        ErrorCode::DatabaseUnreachable,
        format!("cannot connect to PostgreSQL: {}", format_sqlx_error(&cause)),
    )
    .with_hint(URL_HINT)
}

pub(super) fn map_sqlx_error(cause: sqlx::Error) -> Error {
    const SQLITE_CORRUPT: &str = "11";
    const SQLITE_FULL: &str = "13";
    const SQLITE_NOT_A_DATABASE: &str = "26";
    const POSTGRES_DISK_FULL: &str = "53100";
    const POSTGRES_INSUFFICIENT_PRIVILEGE: &str = "42501";
    match cause.as_database_error().and_then(|error| error.code()).as_deref() {
        Some(SQLITE_CORRUPT | SQLITE_NOT_A_DATABASE) => build_damaged_error(&cause.to_string()),
        Some(SQLITE_FULL | POSTGRES_DISK_FULL) => {
            Error::unavailable(ErrorCode::DiskFull, "the database's disk is full")
                .with_hint("free some space and try again; nothing was changed")
        }
        Some(POSTGRES_INSUFFICIENT_PRIVILEGE) => Error::unavailable(
            ErrorCode::DatabaseRefused,
            format!("PostgreSQL denied access: {}", format_sqlx_error(&cause)),
        )
        .with_hint("make Teamplane's user the owner of its database"),
        _ => {
            let message = format!("the database is unavailable: {}", format_sqlx_error(&cause));
            Error::unavailable(ErrorCode::StorageUnavailable, message)
                .with_hint("try again; the server recovers automatically once the database is available")
        }
    }
}

/// Converts `number` to the signed 64-bit integer that both databases store, saturating at `i64::MAX`.
pub(super) fn to_sql_integer(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}
