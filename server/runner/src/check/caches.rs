//! Build caches that only a landed change may alter.
//!
//! Checks write to the working copy. After a landing it is copied to the snapshot; after any other run the snapshot is
//! copied back. In both directions only the files that changed are copied.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use teamplane_model::RepoPath;
use teamplane_os::tree::{ChangeTime, remove_recursively, sync_tree};

pub struct BuildCaches {
    checkout: PathBuf,
    /// The cached directories, relative to `checkout`.
    cache_paths: Vec<RepoPath>,
    working_copy: PathBuf,
    snapshot: PathBuf,
    /// Written when `working_copy` and `snapshot` were last equal. If it is missing, `snapshot` is incomplete.
    sync_marker: PathBuf,
    /// Written when a snapshot was last committed.
    commit_marker: PathBuf,
    /// Exists from the start of a run until its caches are committed.
    dirty_marker: PathBuf,
}

/// The two locations of one cached directory.
struct CacheLocation {
    in_working_copy: PathBuf,
    in_checkout: PathBuf,
}

impl BuildCaches {
    /// The caches are stored in `directory`. `checkout` must be a canonical path.
    pub fn new(directory: &Path, checkout: PathBuf, cache_paths: Vec<RepoPath>) -> Self {
        Self {
            checkout,
            cache_paths,
            working_copy: directory.join("live"),
            snapshot: directory.join("kept"),
            sync_marker: directory.join("stamp"),
            commit_marker: directory.join("accepted"),
            dirty_marker: directory.join("doubt"),
        }
    }

    /// Returns the checks' home directory, where package managers keep their downloads.
    pub fn get_home_directory(&self) -> PathBuf {
        self.working_copy.join("home")
    }

    /// Reverts the writes of an uncommitted run, and moves the cached directories into the checkout.
    pub fn restore_into_checkout(&self) -> io::Result<()> {
        self.revert_working_copy()?;
        fs::create_dir_all(self.get_home_directory())?;
        fs::write(&self.dirty_marker, "")?;
        for CacheLocation { in_working_copy, in_checkout } in self.list_locations() {
            if in_working_copy.exists() && fs::symlink_metadata(&in_checkout).is_err() {
                fs::rename(in_working_copy, in_checkout)?;
            }
        }
        Ok(())
    }

    /// Makes the result of the last run the trusted snapshot.
    pub fn commit_snapshot(&self) -> io::Result<()> {
        self.move_out_of_checkout()?;
        let synced_at = self.read_sync_time().unwrap_or_default();
        remove_recursively(&self.sync_marker)?;
        sync_tree(&self.working_copy, &self.snapshot, synced_at)?;
        fs::write(&self.sync_marker, "\n")?;
        fs::write(&self.commit_marker, "\n")?;
        remove_recursively(&self.dirty_marker)
    }

    /// Moves the cached directories back to the working copy, so that cleaning the checkout does not delete them.
    pub fn move_out_of_checkout(&self) -> io::Result<()> {
        // Outside a run, a directory at a cache path is a tracked one.
        if !self.dirty_marker.exists() {
            return Ok(());
        }
        for CacheLocation { in_working_copy, in_checkout } in self.list_locations() {
            if fs::symlink_metadata(&in_checkout).is_ok_and(|metadata| metadata.is_dir()) {
                remove_recursively(&in_working_copy)?;
                fs::rename(in_checkout, in_working_copy)?;
            }
        }
        Ok(())
    }

    /// Returns the time since a snapshot was last committed.
    pub fn get_snapshot_age(&self) -> Option<Duration> {
        fs::metadata(&self.commit_marker).ok()?.modified().ok()?.elapsed().ok()
    }

    /// Makes the working copy equal to the snapshot, or deletes it if there is no usable snapshot.
    fn revert_working_copy(&self) -> io::Result<()> {
        let Some(synced_at) = self.read_sync_time() else { return remove_recursively(&self.working_copy) };
        if !self.dirty_marker.exists() {
            return Ok(());
        }
        match sync_tree(&self.snapshot, &self.working_copy, synced_at) {
            Ok(()) => fs::write(&self.sync_marker, "\n"),
            Err(_) => remove_recursively(&self.working_copy),
        }
    }

    fn read_sync_time(&self) -> Option<ChangeTime> {
        fs::metadata(&self.sync_marker).ok().as_ref().map(ChangeTime::from_metadata)
    }

    /// Omits a cache path whose parent goes through a symlink, which could lead out of the checkout.
    fn list_locations(&self) -> Vec<CacheLocation> {
        let is_canonical = |directory: &Path| directory.canonicalize().is_ok_and(|canonical| canonical == directory);
        self.cache_paths
            .iter()
            .filter(|path| !path.is_root() && !path.is_control())
            .map(|path| CacheLocation {
                in_working_copy: self.working_copy.join(format!("path-{}", hex::encode(path.as_str()))),
                in_checkout: self.checkout.join(path.as_str()),
            })
            .filter(|location| location.in_checkout.parent().is_some_and(is_canonical))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// Calls `check` in a clean checkout, with the caches restored.
    fn simulate_run(caches: &BuildCaches, check: impl FnOnce()) {
        remove_recursively(&caches.checkout).unwrap();
        fs::create_dir(&caches.checkout).unwrap();
        caches.restore_into_checkout().unwrap();
        check();
        caches.move_out_of_checkout().unwrap();
    }

    #[test]
    fn next_run_sees_only_committed_cache_writes() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let checkout = root.join("checkout");
        let caches = BuildCaches::new(&root, checkout.clone(), vec!["target".parse().unwrap()]);
        let home = caches.get_home_directory();
        let artifact = checkout.join("target/lib");
        let download = home.join("download");

        simulate_run(&caches, || fs::write(home.join("first"), "never landed").unwrap());
        simulate_run(&caches, || {
            assert!(!home.join("first").exists());
            fs::create_dir(checkout.join("target")).unwrap();
            fs::write(&artifact, "good").unwrap();
            fs::write(&download, "good").unwrap();
        });
        caches.commit_snapshot().unwrap();
        simulate_run(&caches, || {
            let modified_at = fs::metadata(&artifact).unwrap().modified().unwrap();
            fs::write(&artifact, "evil").unwrap();
            fs::File::open(&artifact).unwrap().set_modified(modified_at).unwrap();
            fs::remove_file(&download).unwrap();
            symlink(&root, &download).unwrap();
            fs::write(home.join("injected"), "").unwrap();
        });
        simulate_run(&caches, || {
            assert_eq!(fs::read_to_string(&artifact).unwrap(), "good");
            assert_eq!(fs::read_to_string(&download).unwrap(), "good");
            assert!(!home.join("injected").exists());
        });
    }
}
