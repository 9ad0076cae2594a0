//! Changes a host's settings files, and records what is needed to restore them exactly.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use teamplane_client::home;
use teamplane_guard::paths;
use teamplane_model::canonical::compute_sha256_hex;
use teamplane_model::error::IoContext;
use teamplane_model::guard::Host;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::files::{read_optional_file, write_private_file};

use super::patch::Patch;

/// The files and directories that `connect` has changed or created for one host.
#[derive(Default, Serialize, Deserialize)]
pub struct InstallManifest {
    files: BTreeMap<PathBuf, OriginalFile>,
    #[serde(rename = "made_folders")]
    created_directories: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct OriginalFile {
    /// The content before `connect` changed it, or `None` if the file did not exist.
    #[serde(rename = "original")]
    content: Option<String>,
    /// The SHA-256 of the content that `connect` wrote.
    #[serde(rename = "written")]
    patched_hash: String,
}

/// The content of a file before and after a change. `None` means that the file does not exist.
pub struct FileChange {
    pub path: PathBuf,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl FileChange {
    pub fn describe_action(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "create",
            (_, None) => "delete",
            _ => "edit",
        }
    }

    /// Returns the removed lines and the added lines, or nothing for a plugin's source file.
    pub fn format_diff(&self) -> String {
        if self.path.extension().is_some_and(|extension| extension == "ts") {
            return String::new();
        }
        let before = self.before.as_deref().unwrap_or_default();
        let after = self.after.as_deref().unwrap_or_default();
        format_unique_lines(before, after, '-') + &format_unique_lines(after, before, '+')
    }

    pub fn write_to_disk(&self) -> Result<()> {
        match &self.after {
            Some(content) => replace_file(&self.path, content),
            None => fs::remove_file(&self.path).io_context(|| format!("remove {}", self.path.display())),
        }
    }
}

/// Returns the lines of `text` that `other_text` lacks, each prefixed with `marker`. The comparison ignores a trailing
/// comma, because a user's line that only gains one may contain a secret.
fn format_unique_lines(text: &str, other_text: &str, marker: char) -> String {
    fn normalize_line(line: &str) -> &str {
        line.trim().trim_end_matches(',')
    }
    let other_lines: HashSet<&str> = other_text.lines().map(normalize_line).collect();
    let unique_lines = text.lines().filter(|line| !other_lines.contains(normalize_line(line)));
    unique_lines.map(|line| format!("  {marker} {line}\n")).collect()
}

impl InstallManifest {
    /// Reads the manifest at `path`. A missing or invalid file gives an empty manifest.
    pub fn from_file(path: &Path) -> Result<Self> {
        Ok(read_optional_file(path)?.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
    }

    /// Returns the changes that apply `patches`, and records them in the manifest. It writes nothing, so one invalid
    /// file prevents all changes.
    pub fn plan_installation(&mut self, patches: &[(PathBuf, Patch)]) -> Result<Vec<FileChange>> {
        let mut changes = Vec::new();
        for (path, patch) in patches {
            let before = read_optional_file(path)?;
            let after = patch
                .apply_to_text(before.as_deref().unwrap_or_default())
                .map_err(|reason| build_settings_error(path, &reason))?;
            if before.as_ref() == Some(&after) {
                continue;
            }
            let original_content = if self.files.contains_key(path) {
                self.compute_unpatched_content(path, patch, before.as_deref())?
            } else {
                before.clone()
            };
            let original = OriginalFile { content: original_content, patched_hash: compute_sha256_hex(&after) };
            self.files.insert(path.clone(), original);
            let missing_directories = path.ancestors().skip(1).take_while(|directory| !directory.exists());
            self.created_directories.extend(missing_directories.map(PathBuf::from));
            changes.push(FileChange { path: path.clone(), before, after: Some(after) });
        }
        Ok(changes)
    }

    /// Returns the changes that remove `patches`, in reverse order, so that a setting is removed before the files that
    /// it refers to.
    pub fn plan_removal(&self, patches: &[(PathBuf, Patch)]) -> Result<Vec<FileChange>> {
        let mut changes = Vec::new();
        for (path, patch) in patches.iter().rev() {
            let before = read_optional_file(path)?;
            let after = self.compute_unpatched_content(path, patch, before.as_deref())?;
            if before != after {
                changes.push(FileChange { path: path.clone(), before, after });
            }
        }
        Ok(changes)
    }

    /// Returns `content` without `patch`: exactly the original content if the file is unchanged since `connect`.
    fn compute_unpatched_content(&self, path: &Path, patch: &Patch, content: Option<&str>) -> Result<Option<String>> {
        let Some(content) = content else { return Ok(None) };
        let original = self.files.get(path);
        let original_content = original.and_then(|original| original.content.clone());
        let is_unchanged = original.is_some_and(|original| original.patched_hash == compute_sha256_hex(content));
        if is_unchanged || matches!(patch, Patch::WholeFile(_)) {
            return Ok(original_content);
        }
        let unpatched = patch
            .remove_from_text(content, &original_content.unwrap_or_default())
            .map_err(|reason| build_settings_error(path, &reason))?;
        Ok(Some(unpatched))
    }

    /// Removes the directories that `connect` created, children first, and skips those that are not empty.
    pub fn remove_empty_directories(mut self) {
        self.created_directories.sort();
        for directory in self.created_directories.iter().rev() {
            let _ = fs::remove_dir(directory);
        }
    }
}

fn build_settings_error(path: &Path, reason: &str) -> Error {
    Error::invalid(ErrorCode::InvalidSettings, format!("cannot edit {}: {reason}", path.display()))
        .with_hint("repair the file and run this command again; nothing was changed")
}

/// Replaces the file at `path` atomically. It preserves the permissions, and writes through a symbolic link.
/// A new file is accessible only to its owner.
fn replace_file(path: &Path, content: &str) -> Result<()> {
    let path = paths::resolve_symlinks(path);
    let previous_metadata = fs::metadata(&path);
    write_private_file(&path, content)?;
    if let Ok(metadata) = previous_metadata {
        fs::set_permissions(&path, metadata.permissions()).io_context(|| format!("write {}", path.display()))?;
    }
    Ok(())
}

pub fn get_manifest_path(host: Host) -> Result<PathBuf> {
    Ok(home::get_directory()?.join("hosts").join(format!("{host}.json")))
}
