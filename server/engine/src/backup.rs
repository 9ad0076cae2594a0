//! Backup and restore. A backup is one SQLite file with every record and event and, optionally, the team's keys.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use teamplane_model::error::IoContext;
use teamplane_model::id::{NoteId, ProjectName, TaskId};
use teamplane_model::project::Project;
use teamplane_model::{Error, ErrorCode, EventType, Result};
use teamplane_os::clock::get_wall_time;
use teamplane_os::files::{create_private_directory, read_optional_file, write_private_file};
use tempfile::TempDir;

use crate::audit::{self, CHECKPOINT_FILE, TrustAnchors};
use crate::gate::EarlierAttempts;
pub use crate::gate::{ReconciledTask, Reconciliation, UncheckedBase};
use crate::keys::{KEY_FILES, Keys, SECRET_FILE};
use crate::store::{Database, DatabaseLocation, ProgressCallback, State};
use crate::{Engine, Options, Tx, gate, lease, memory, team};

const LABEL_ATTACHMENT: &str = "label";

/// The contents of key files, by file name.
type KeyFiles = BTreeMap<String, String>;

/// Writes a backup to `path`, verifies it, and returns its number of events. A server may be running meanwhile.
/// `label` becomes `Backup::label`. `report_progress` receives the number of rows copied so far.
pub async fn write_backup(
    options: &Options,
    path: &Path,
    include_keys: bool,
    label: &str,
    report_progress: impl Fn(u64) + Sync,
) -> Result<u64> {
    if path.exists() {
        let message = format!("{} already exists", path.display());
        return Err(Error::conflict(ErrorCode::FileExists, message).with_hint("choose another name"));
    }
    let keys = Keys::load_from_directory(&options.keys_directory)?;
    // The checkpoint is read before the copy, so that it cannot refer to an event that the copy lacks.
    let trust = TrustAnchors::from_keys(&keys)?;
    let mut attachments = if include_keys { read_key_files(&options.keys_directory)? } else { KeyFiles::new() };
    attachments.insert(LABEL_ATTACHMENT.into(), label.into());

    let output_directory = path.parent().filter(|parent| parent.is_dir()).unwrap_or(Path::new("."));
    let temporary_directory =
        tempfile::tempdir_in(output_directory).io_context(|| format!("write in {}", output_directory.display()))?;
    let temporary_path = temporary_directory.path().join("backup");
    write_private_file(&temporary_path, "")?;
    let source = Database::connect(&options.database).await?;
    let copy = Database::connect(&DatabaseLocation::Sqlite(temporary_path.clone())).await?;
    source.copy_rows_into(&copy, &report_progress).await?;
    source.close_pool().await;
    copy.store_attachments(&attachments).await?;
    let event_count = verify_audit_log(&copy, &keys, trust).await?;
    copy.truncate_wal().await?;
    copy.close_pool().await;
    fs::rename(&temporary_path, path).io_context(|| format!("write {}", path.display()))?;
    Ok(event_count)
}

/// Reads those of `KEY_FILES` that exist in `keys_directory`.
fn read_key_files(keys_directory: &Path) -> Result<KeyFiles> {
    let mut key_files = KeyFiles::new();
    for name in KEY_FILES {
        if let Some(content) = read_optional_file(&keys_directory.join(name))? {
            key_files.insert(name.into(), content);
        }
    }
    Ok(key_files)
}

/// Verifies the audit log in `database`, and returns its number of events.
async fn verify_audit_log(database: &Database, keys: &Keys, trust: TrustAnchors) -> Result<u64> {
    let verification = audit::verify_stored_log(database, keys, trust, |_, _| {}).await?;
    match verification.reason {
        Some(reason) => Err(audit::build_corrupt_log_error(reason)),
        None => Ok(verification.events),
    }
}

/// A verified temporary copy of a backup. The backup file itself is never modified.
pub struct Backup {
    pub label: String,
    pub event_count: u64,
    /// The projects are restored with these values, so a caller can change a repository's path before the restore.
    pub projects: Vec<Project>,
    database: Database,
    key_files: KeyFiles,
    _temporary_directory: TempDir,
}

/// The contents of the database that a restore replaces. Revocations and erasures in it must survive the restore.
struct ReplacedStore {
    state: State,
    erased_notes: BTreeMap<ProjectName, Vec<NoteId>>,
    /// A task that was reopened after the backup must not be marked done for its earlier landing.
    earlier_attempts: BTreeMap<ProjectName, HashMap<TaskId, EarlierAttempts>>,
}

pub struct RestoreReport {
    /// True if the replaced database was readable, so that its later revocations and erasures were reapplied.
    pub kept_revocations: bool,
    pub reconciliation: Reconciliation,
}

impl Backup {
    /// Copies the backup at `path` into `work_directory`, and verifies the copy. `keys_directory` is read only if the
    /// backup contains no keys.
    pub async fn open(path: &Path, keys_directory: Option<&Path>, work_directory: &Path) -> Result<Self> {
        create_private_directory(work_directory)?;
        let temporary_directory =
            tempfile::tempdir_in(work_directory).io_context(|| "create a temporary directory".into())?;
        let copy_path = temporary_directory.path().join("backup");
        write_private_file(&copy_path, "")?;
        copy_file_content(path, &copy_path).io_context(|| format!("read {}", path.display()))?;
        let build_invalid_backup_error = |_| {
            Error::invalid(ErrorCode::InvalidBackup, format!("{} is damaged, or is not a backup", path.display()))
                .with_hint("use a backup file that Teamplane wrote; nothing was changed")
        };
        let database =
            Database::connect(&DatabaseLocation::Sqlite(copy_path)).await.map_err(build_invalid_backup_error)?;
        let mut attachments = database.load_attachments().await.map_err(build_invalid_backup_error)?;
        database.migrate_schema().await?;

        let label = attachments.remove(LABEL_ATTACHMENT).unwrap_or_default();
        let key_files = select_key_files(attachments, keys_directory)?;
        for (name, content) in &key_files {
            write_private_file(&temporary_directory.path().join(name), content)?;
        }
        let keys = Keys::load_from_directory(temporary_directory.path())?;
        let event_count = verify_audit_log(&database, &keys, TrustAnchors::default()).await?;
        let state = database.load_state().await?;
        let projects = state.get_table::<Project>("").iter().map(|project| Project::clone(project)).collect();
        Ok(Self { label, event_count, projects, database, key_files, _temporary_directory: temporary_directory })
    }

    /// Restores the backup to the database and keys directory of `options`. A PostgreSQL database must be empty. An
    /// existing SQLite file and conflicting keys are renamed, never deleted. Open tasks that have landed since the
    /// backup are marked done.
    pub async fn restore_team(self, options: Options, report_progress: impl Fn(u64) + Sync) -> Result<RestoreReport> {
        create_private_directory(&options.state_directory)?;
        let lock = options.database.acquire_lock()?;
        let suffix = format!("replaced-{}", get_wall_time().as_millis());
        // An error is ignored, because a damaged database is a common reason for a restore.
        let replaced = self.load_replaced_store(&options).await.ok().flatten().map(Arc::new);
        self.replace_database(&options.database, &suffix, &report_progress).await?;
        // If the existing keys belong to the same team, they are at least as new as the backup's.
        if replaced.is_none() {
            for name in KEY_FILES {
                self.replace_key_file(&options.keys_directory, name, &suffix)?;
            }
        }
        self.replace_key_file(&options.keys_directory, CHECKPOINT_FILE, &suffix)?;
        drop(lock);

        let engine = Engine::open(options).await?;
        for project in &self.projects {
            restore_project(&engine, project.clone(), self.event_count, replaced.clone()).await?;
        }
        // This can wait for a remote, so it runs only after every revocation is stored.
        let mut reconciliation = Reconciliation::default();
        for Project { name, .. } in &self.projects {
            let newer_attempts = replaced.as_ref().and_then(|replaced| replaced.earlier_attempts.get(name));
            gate::reconcile_open_tasks(&engine.create_system_context(name), newer_attempts, &mut reconciliation)
                .await?;
        }
        engine.close().await?;
        Ok(RestoreReport { kept_revocations: replaced.is_some(), reconciliation })
    }

    /// Loads the database of `options`. Returns `None` if it belongs to another team or is older than the backup.
    async fn load_replaced_store(&self, options: &Options) -> Result<Option<ReplacedStore>> {
        let existing_key_files = read_key_files(&options.keys_directory)?;
        let backup_secret = self.key_files.get(SECRET_FILE);
        let is_same_team = backup_secret.is_some() && backup_secret == existing_key_files.get(SECRET_FILE);
        if !is_same_team {
            return Ok(None);
        }
        // The existing keys are kept after the restore, so they must be loadable.
        Keys::load_from_directory(&options.keys_directory)?;
        let database = Database::connect(&options.database).await?;
        let result = ReplacedStore::from_database(&database, &self.projects).await;
        database.close_pool().await;
        let replaced = result?;
        Ok(if replaced.state.head.seq >= self.event_count { Some(replaced) } else { None })
    }

    /// Copies the backup's rows to `location`, after renaming existing SQLite files with `suffix`.
    async fn replace_database(
        &self,
        location: &DatabaseLocation,
        suffix: &str,
        report_progress: ProgressCallback<'_>,
    ) -> Result<()> {
        if let DatabaseLocation::Sqlite(path) = location {
            for sqlite_suffix in ["", "-wal", "-shm"] {
                let old_path = format!("{}{sqlite_suffix}", path.display());
                let new_path = format!("{}.{suffix}{sqlite_suffix}", path.display());
                rename_if_present(Path::new(&old_path), Path::new(&new_path))?;
            }
        }
        location.create_file_if_missing()?;
        let target = Database::connect(location).await?;
        self.database.copy_rows_into(&target, report_progress).await?;
        target.close_pool().await;
        self.database.close_pool().await;
        Ok(())
    }

    /// Makes the file `name` in `keys_directory` equal to the backup's, or absent if the backup has none. An existing
    /// file that differs is renamed with `suffix`.
    fn replace_key_file(&self, keys_directory: &Path, name: &str, suffix: &str) -> Result<()> {
        let path = keys_directory.join(name);
        let expected_content = self.key_files.get(name);
        if read_optional_file(&path)?.as_ref() == expected_content {
            return Ok(());
        }
        rename_if_present(&path, &path.with_added_extension(suffix))?;
        if let Some(content) = expected_content {
            write_private_file(&path, content)?;
        }
        Ok(())
    }
}

impl ReplacedStore {
    async fn from_database(database: &Database, projects: &[Project]) -> Result<Self> {
        let state = database.load_state().await?;
        let mut erased_notes = BTreeMap::new();
        let mut earlier_attempts = BTreeMap::new();
        for Project { name, .. } in projects {
            erased_notes.insert(name.clone(), memory::list_erased_note_ids(database, name).await?);
            earlier_attempts.insert(name.clone(), gate::load_earlier_attempts(database, &state, name).await?);
        }
        Ok(Self { state, erased_notes, earlier_attempts })
    }
}

/// Returns the key files among a backup's `attachments` or, if there are none, those in `keys_directory`.
fn select_key_files(mut attachments: BTreeMap<String, String>, keys_directory: Option<&Path>) -> Result<KeyFiles> {
    attachments.retain(|name, _| KEY_FILES.contains(&name.as_str()));
    if !attachments.is_empty() {
        return Ok(attachments);
    }
    match keys_directory {
        Some(keys_directory) if Keys::has_key_files(keys_directory) => read_key_files(keys_directory),
        _ => Err(Error::invalid(ErrorCode::KeysMissing, "this backup was made without the keys")
            .with_hint("specify the directory that contains the team's keys")),
    }
}

/// Stores `project`, logs the restore, and reapplies the erasures and revocations of the `replaced` store.
async fn restore_project(
    engine: &Engine,
    project: Project,
    event_count: u64,
    replaced: Option<Arc<ReplacedStore>>,
) -> Result<()> {
    let call = engine.create_system_context(&project.name);
    let erased_notes = replaced.as_ref().and_then(|replaced| replaced.erased_notes.get(&project.name));
    memory::erase_restored_notes(&call, erased_notes.cloned().unwrap_or_default()).await?;
    let record_restore = move |tx: &mut Tx| {
        tx.emit_event(EventType::TeamRestored, json!({ "events": event_count }))?;
        tx.put_record(project);
        lease::skip_fencing_numbers(tx);
        match replaced {
            Some(replaced) => team::reapply_revocations(tx, &replaced.state),
            None => Ok(()),
        }
    };
    call.run_transaction(record_restore).await
}

/// Unlike `fs::copy`, this leaves the permissions of `target_path` unchanged.
fn copy_file_content(source_path: &Path, target_path: &Path) -> io::Result<()> {
    let mut source = File::open(source_path)?;
    io::copy(&mut source, &mut File::create(target_path)?)?;
    Ok(())
}

fn rename_if_present(old_path: &Path, new_path: &Path) -> Result<()> {
    if !old_path.exists() {
        return Ok(());
    }
    fs::rename(old_path, new_path).io_context(|| format!("rename {} to {}", old_path.display(), new_path.display()))
}
