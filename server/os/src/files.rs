//! Reading and writing single files, including files that only their owner may read.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use teamplane_model::Result;
use teamplane_model::error::IoContext;
use tempfile::NamedTempFile;

/// Creates `directory` and its missing ancestors with mode 0700.
pub fn create_private_directory(directory: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)
        .io_context(|| format!("create {}", directory.display()))
}

/// Replaces the file atomically and durably, with mode 0600. A symlink at `path` is replaced, not followed.
pub fn write_private_file(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create_private_directory(directory)?;
    let replace_file = || {
        let mut file = NamedTempFile::new_in(directory)?;
        file.write_all(content.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(directory)?.sync_all()
    };
    replace_file().io_context(|| format!("write {}", path.display()))
}

/// Writes a file with default permissions, creating its missing parent directories.
pub fn write_file(path: &Path, content: &str) -> Result<()> {
    let describe_action = || format!("write {}", path.display());
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory).io_context(describe_action)?;
    }
    fs::write(path, content).io_context(describe_action)
}

/// Returns the file's text, or `None` if `path` does not exist.
pub fn read_optional_file(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).io_context(|| format!("read {}", path.display())),
    }
}
