//! The storage format and its migrations.

use sqlx::AssertSqlSafe;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::files::write_private_file;

use super::database::{Database, Transaction, map_sqlx_error, match_driver};

/// The SQL of one migration, for each driver.
#[derive(Clone, Copy)]
struct Migration {
    sqlite: &'static str,
    postgres: &'static str,
}

/// A database's format version is the number of these migrations that have been applied to it.
const MIGRATIONS: &[Migration] = &[Migration {
    sqlite: include_str!("../../../../migrations/sqlite/0001_init.sql"),
    postgres: include_str!("../../../../migrations/postgres/0001_init.sql"),
}];

impl Database {
    /// Migrates to the current format in one transaction, after copying any existing data.
    pub(crate) async fn migrate_schema(&self) -> Result<()> {
        self.apply_migrations(MIGRATIONS).await
    }

    async fn apply_migrations(&self, migrations: &[Migration]) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        transaction.execute_sql("CREATE TABLE IF NOT EXISTS format (version BIGINT NOT NULL)").await?;
        let stored_version = transaction.read_format_version().await?;
        let latest_version = migrations.len() as u64;
        if stored_version > latest_version {
            let message =
                format!("the database has format {stored_version}, and this version reads up to {latest_version}");
            return Err(
                Error::conflict(ErrorCode::FormatTooNew, message).with_hint("upgrade Teamplane; nothing was changed")
            );
        }
        if 0 < stored_version && stored_version < latest_version {
            self.copy_before_migration(&mut transaction, stored_version).await?;
        }
        for (migration, version) in migrations.iter().zip(1..) {
            if version <= stored_version {
                continue;
            }
            let statements = match self {
                Self::Sqlite(_) => migration.sqlite,
                Self::Postgres(_) => migration.postgres,
            };
            transaction.execute_sql(statements).await?;
            transaction.execute_sql(&format!("INSERT INTO format VALUES ({version})")).await?;
        }
        transaction.commit().await
    }

    /// Copies the data of format `version`: for SQLite to a file beside the database, for PostgreSQL to new tables.
    async fn copy_before_migration(&self, transaction: &mut Transaction<'_>, version: u64) -> Result<()> {
        if let Self::Sqlite(pool) = self {
            let copy_path = pool.connect_options().get_filename().with_added_extension(format!("format-{version}"));
            write_private_file(&copy_path, "")?;
            let query = sqlx::query("VACUUM INTO $1").bind(copy_path.to_string_lossy());
            query.execute(pool).await.map_err(map_sqlx_error)?;
            return Ok(());
        }
        for table in ["records", "events"] {
            transaction.execute_sql(&format!("CREATE TABLE {table}_format_{version} AS SELECT * FROM {table}")).await?;
        }
        Ok(())
    }
}

impl Transaction<'_> {
    /// Returns 0 for a new database.
    async fn read_format_version(&mut self) -> Result<u64> {
        let version: Option<i64> = match_driver!(Transaction, self, |transaction| {
            sqlx::query_scalar("SELECT MAX(version) FROM format").fetch_one(&mut **transaction).await
        })
        .map_err(map_sqlx_error)?;
        Ok(version.unwrap_or(0).unsigned_abs())
    }

    /// Executes `statements`, which must contain no user input.
    pub(super) async fn execute_sql(&mut self, statements: &str) -> Result<()> {
        let statements = sqlx::raw_sql(AssertSqlSafe(statements));
        match_driver!(Transaction, self, |transaction| statements.execute(&mut **transaction).await.map(drop))
            .map_err(map_sqlx_error)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::store::DatabaseLocation;

    async fn create_database(directory: &Path) -> Database {
        let location = DatabaseLocation::Sqlite(directory.join("team.db"));
        location.create_file_if_missing().unwrap();
        let database = Database::connect(&location).await.unwrap();
        database.migrate_schema().await.unwrap();
        database
    }

    fn extend_migrations(statements: &'static str) -> Vec<Migration> {
        [MIGRATIONS, &[Migration { sqlite: statements, postgres: statements }]].concat()
    }

    #[tokio::test]
    async fn failed_migration_rolls_back_and_can_be_retried() {
        let directory = tempfile::tempdir().unwrap();
        let database = create_database(directory.path()).await;

        assert!(database.apply_migrations(&extend_migrations("DROP TABLE events; NONSENSE")).await.is_err());
        assert_eq!(database.load_last_seq().await.unwrap(), 0);
        database.apply_migrations(&extend_migrations("DROP TABLE events")).await.unwrap();
    }

    #[tokio::test]
    async fn migration_copies_database_first() {
        let directory = tempfile::tempdir().unwrap();
        let database = create_database(directory.path()).await;
        database.apply_migrations(&extend_migrations("DROP TABLE events")).await.unwrap();

        let copy_location =
            DatabaseLocation::Sqlite(directory.path().join(format!("team.db.format-{}", MIGRATIONS.len())));
        let copy = Database::connect(&copy_location).await.unwrap();
        assert_eq!(copy.load_last_seq().await.unwrap(), 0);
    }

    #[tokio::test]
    async fn rejects_newer_format() {
        let directory = tempfile::tempdir().unwrap();
        let database = create_database(directory.path()).await;
        database.apply_migrations(&extend_migrations("DROP TABLE events")).await.unwrap();

        assert_eq!(database.migrate_schema().await.unwrap_err().code, ErrorCode::FormatTooNew);
    }

    /// Earlier versions can corrupt a database in WAL mode that has several connections.
    #[tokio::test]
    async fn links_sqlite_3_51_3_or_newer() {
        let pool = sqlx::SqlitePool::connect(":memory:").await.unwrap();
        let version: String = sqlx::query_scalar("SELECT sqlite_version()").fetch_one(&pool).await.unwrap();
        assert!(version.split('.').map(|part| part.parse::<u32>().unwrap()).ge([3, 51, 3]), "{version}");
    }
}
