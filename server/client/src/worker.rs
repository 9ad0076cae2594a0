//! Names workers. One host window is one worker, and its guard and MCP processes compute the same name independently.
//! The state files are optional: if they cannot be written, as in a sandbox, the name is still stable.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use teamplane_model::canonical::compute_sha256_hex;
use teamplane_model::guard::{FileNote, Host};
use teamplane_os::files::write_private_file;

use crate::home::{self, read_variable};
use crate::host_process::compute_window_key;

const STATE_RETENTION: Duration = Duration::from_secs(30 * 86_400);

/// The host and session that a hook or an MCP call reports.
#[derive(Clone, Default)]
pub struct Origin {
    pub host: Option<Host>,
    pub session: Option<String>,
}

pub struct Worker {
    /// The name derived from the host window. It is also the key of the worker's state files.
    default_name: String,
}

impl Worker {
    pub fn new(Origin { host, session }: Origin, checkout: &Path) -> Self {
        let window_key = match host {
            // These hosts start hooks and MCP servers from different processes, or run all their agents in one.
            Some(Host::Cursor | Host::Openclaw) => checkout.display().to_string(),
            Some(Host::Codex) => compute_window_key(session.or_else(|| read_variable("CODEX_SESSION_ID")).as_deref()),
            _ => compute_window_key(None),
        };
        let prefix = host.map_or_else(|| "mcp".into(), |host| host.to_string());
        Self { default_name: format!("{prefix}-{}", compute_short_hash(&window_key)) }
    }

    /// Returns `TEAMPLANE_WORKER`, else the name recorded at the start of the session, else the default name.
    pub fn get_name(&self) -> String {
        read_variable("TEAMPLANE_WORKER")
            .or_else(|| read_state(&self.default_name, "name"))
            .unwrap_or_else(|| self.default_name.clone())
    }

    /// Records that `session` runs in `checkout`. A session that resumes in a new process keeps its previous worker
    /// name, and therefore its claim.
    pub fn begin_session(&self, session: &str, checkout: &Path) {
        let session_key = compute_short_hash(session);
        let name = read_state(&session_key, "name").unwrap_or_else(|| self.get_name());
        write_state(&session_key, "name", &name);
        write_state(&session_key, "checkout", &checkout.to_string_lossy());
        write_state(&self.default_name, "name", &name);
        remove_expired_state();
    }

    pub fn has_session(&self) -> bool {
        read_state(&self.default_name, "name").is_some()
    }

    /// Returns the `notes` that this worker has not been shown, and records them as shown.
    pub fn take_unseen_notes(&self, mut notes: Vec<FileNote>) -> Vec<FileNote> {
        let seen_ids = read_state(&self.default_name, "seen").unwrap_or_default();
        notes.retain(|note| !seen_ids.lines().any(|id| id == note.id));
        if !notes.is_empty() {
            let ids: Vec<&str> = seen_ids.lines().chain(notes.iter().map(|note| note.id.as_str())).collect();
            write_state(&self.default_name, "seen", &ids.join("\n"));
        }
        notes
    }

    pub fn clear_seen_notes(&self) {
        remove_state(&self.default_name, "seen");
    }

    pub fn mark_compacted(&self) {
        write_state(&self.default_name, "compacted", "yes");
    }

    /// Clears the compaction flag. Returns true if it was set.
    pub fn take_compacted_flag(&self) -> bool {
        remove_state(&self.default_name, "compacted")
    }
}

/// Returns the checkout in which `session` started.
pub fn find_session_checkout(session: &str) -> Option<PathBuf> {
    read_state(&compute_short_hash(session), "checkout").map(PathBuf::from)
}

pub fn compute_short_hash(text: &str) -> String {
    compute_sha256_hex(text).chars().take(10).collect()
}

fn get_state_directory() -> Option<PathBuf> {
    Some(home::get_directory().ok()?.join("workers"))
}

pub(crate) fn get_state_path(key: &str, extension: &str) -> Option<PathBuf> {
    Some(get_state_directory()?.join(format!("{key}.{extension}")))
}

fn read_state(key: &str, extension: &str) -> Option<String> {
    fs::read_to_string(get_state_path(key, extension)?).ok()
}

fn write_state(key: &str, extension: &str, text: &str) {
    if let Some(path) = get_state_path(key, extension) {
        write_private_file(&path, text).ok();
    }
}

/// Returns true if the state file existed and was removed.
fn remove_state(key: &str, extension: &str) -> bool {
    get_state_path(key, extension).is_some_and(|path| fs::remove_file(path).is_ok())
}

fn remove_expired_state() {
    let Some(Ok(entries)) = get_state_directory().map(fs::read_dir) else { return };
    for entry in entries.flatten() {
        let age = entry.metadata().ok().and_then(|metadata| metadata.modified().ok()?.elapsed().ok());
        if age.is_some_and(|age| age > STATE_RETENTION) {
            fs::remove_file(entry.path()).ok();
        }
    }
}
