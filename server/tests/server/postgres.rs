//! A PostgreSQL server that is private to one test.

use std::process::Command;

use tempfile::TempDir;

pub struct Postgres {
    pub url: String,
    data_directory: TempDir,
}

impl Default for Postgres {
    fn default() -> Self {
        let mut postgres = Self { url: String::new(), data_directory: tempfile::tempdir().unwrap() };
        postgres.start_database();
        postgres
    }
}

impl Postgres {
    fn run_script(&self, subcommand: &str) -> std::process::Output {
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/postgres"))
            .arg(subcommand)
            .arg(self.data_directory.path())
            .output()
            .unwrap()
    }

    pub fn start_database(&mut self) {
        let output = self.run_script("start");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        self.url = String::from_utf8_lossy(&output.stdout).trim().into();
    }

    /// Stops the server without a clean shutdown.
    pub fn crash_database(&self) {
        self.run_script("crash");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash_database();
    }
}
