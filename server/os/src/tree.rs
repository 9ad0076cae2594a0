//! Copies and deletes directory trees that an untrusted command has written. Symlinks are never followed.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

/// An inode's ctime. Unlike the modification time, a command cannot set it. The default is the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangeTime {
    seconds: i64,
    nanoseconds: i64,
}

impl ChangeTime {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self { seconds: metadata.ctime(), nanoseconds: metadata.ctime_nsec() }
    }
}

/// Deletes whatever is at `path`, including read-only directories. A missing `path` is not an error.
pub fn remove_recursively(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(metadata) if metadata.is_dir() => {
            grant_owner_access(path, &metadata)?;
            for entry in fs::read_dir(path)? {
                remove_recursively(&entry?.path())?;
            }
            fs::remove_dir(path)
        }
        _ => fs::remove_file(path),
    }
}

/// Makes `target` equal to `source`, given that they were equal at `synced_at`. Modification times are preserved,
/// because build tools compare them.
pub fn sync_tree(source: &Path, target: &Path, synced_at: ChangeTime) -> io::Result<()> {
    let source_metadata = fs::symlink_metadata(source)?;
    let target_metadata =
        fs::symlink_metadata(target).ok().filter(|metadata| metadata.file_type() == source_metadata.file_type());
    if source_metadata.is_dir() {
        grant_owner_access(source, &source_metadata)?;
        if let Some(metadata) = &target_metadata {
            grant_owner_access(target, metadata)?;
        } else {
            remove_recursively(target)?;
            fs::create_dir(target)?;
        }
        return sync_directory_entries(source, target, synced_at);
    }
    if target_metadata.is_some_and(|metadata| is_unchanged_copy(&source_metadata, &metadata, synced_at)) {
        return Ok(());
    }
    remove_recursively(target)?;
    if source_metadata.is_symlink() {
        symlink(fs::read_link(source)?, target)?;
    } else if source_metadata.is_file() {
        fs::copy(source, target)?;
        fs::File::open(target)?.set_modified(source_metadata.modified()?)?;
    }
    Ok(())
}

fn sync_directory_entries(source: &Path, target: &Path, synced_at: ChangeTime) -> io::Result<()> {
    for entry in fs::read_dir(target)? {
        let name = entry?.file_name();
        if fs::symlink_metadata(source.join(&name)).is_err() {
            remove_recursively(&target.join(name))?;
        }
    }
    for entry in fs::read_dir(source)? {
        let name = entry?.file_name();
        sync_tree(&source.join(&name), &target.join(&name), synced_at)?;
    }
    Ok(())
}

/// Returns true if neither inode has changed since `synced_at`, and files agree in size and modification time.
fn is_unchanged_copy(source: &Metadata, target: &Metadata, synced_at: ChangeTime) -> bool {
    let last_change = ChangeTime::from_metadata(source).max(ChangeTime::from_metadata(target));
    let has_same_size = source.len() == target.len();
    let has_same_mtime = source.mtime() == target.mtime() && source.mtime_nsec() == target.mtime_nsec();
    last_change < synced_at && (source.is_symlink() || (has_same_size && has_same_mtime))
}

fn grant_owner_access(directory: &Path, metadata: &Metadata) -> io::Result<()> {
    if metadata.mode() & 0o700 == 0o700 {
        return Ok(());
    }
    fs::set_permissions(directory, Permissions::from_mode(0o700))
}
