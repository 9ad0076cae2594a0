//! The directories of a team on this machine, and the record of its running server.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use teamplane_model::Result;
use teamplane_model::error::IoContext;
use teamplane_os::files::{create_private_directory, read_optional_file, write_private_file};

use crate::home;

/// The directories of a team whose data is on this machine.
#[derive(Debug, Clone)]
pub struct LocalTeam {
    pub directory: PathBuf,
    pub keys_directory: PathBuf,
}

/// The content of `server.json`, which a running server writes and locks.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunningServer {
    pub pid: u32,
    pub url: String,
    /// Whether the server was started on demand. `teamplane serve` stops and replaces such a server.
    pub background: bool,
}

impl LocalTeam {
    pub fn from_id(id: &str, keys_directory: Option<PathBuf>) -> Result<Self> {
        let home = home::get_directory()?;
        Ok(Self {
            directory: home.join("teams").join(id),
            keys_directory: keys_directory.unwrap_or_else(|| home.join("keys").join(id)),
        })
    }

    /// Stores the database `url` in the team directory. It is not stored in the repository, because it may contain a
    /// password.
    pub fn write_database_url(&self, url: &str) -> Result<()> {
        write_private_file(&self.directory.join("database"), url)
    }

    /// Returns the stored database URL, if any.
    pub fn read_database_url(&self) -> Result<Option<String>> {
        read_optional_file(&self.directory.join("database"))
    }

    /// Publishes `url` to clients. The record is valid while the returned file remains open.
    pub fn register_server(&self, url: &str, background: bool) -> Result<File> {
        create_private_directory(&self.directory)?;
        let path = self.directory.join("server.json");
        let server = RunningServer { pid: std::process::id(), url: url.into(), background };
        write_private_file(&path, serde_json::to_string(&server)?)?;
        File::open(&path).and_then(|file| file.lock().map(|()| file)).io_context(|| format!("lock {}", path.display()))
    }

    /// Returns the running server, if any. The file lock is released when the process exits, so a crash leaves no stale
    /// record.
    pub fn find_running_server(&self) -> Option<RunningServer> {
        let file = File::open(self.directory.join("server.json")).ok()?;
        if file.try_lock_shared().is_ok() {
            return None;
        }
        serde_json::from_reader(BufReader::new(&file)).ok()
    }
}
