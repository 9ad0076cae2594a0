//! Detects notes whose files have changed substantially on the base branch since the note was written.

use quick_cache::sync::Cache;
use teamplane_model::executor::{BaseBranch, RepositoryExecutor};
use teamplane_model::id::CommitId;
use teamplane_model::memory::Note;
use teamplane_model::{RepoPath, Result};
use teamplane_os::run_blocking;

use crate::ReadContext;
use crate::base::find_project_base;

/// A change is substantial if it affects at least one line in this many.
const LINES_PER_CHANGE: usize = 3;
const CACHE_CAPACITY: usize = 10_000;

pub struct NoteAtCommit {
    pub note: Note,
    /// The tip of the base branch when the note was written. `None` skips the staleness check.
    pub commit: Option<CommitId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct PathComparison {
    note_commit: CommitId,
    tip: CommitId,
    path: RepoPath,
}

/// Caches the results of `is_substantial_change`.
struct StalenessCache(Cache<PathComparison, bool>);

impl Default for StalenessCache {
    fn default() -> Self {
        Self(Cache::new(CACHE_CAPACITY))
    }
}

/// Sets `possibly_stale` on each note. A note stays unmarked if git cannot compare its files.
pub async fn mark_stale_notes(view: &ReadContext, mut notes: Vec<NoteAtCommit>) -> Result<Vec<Note>> {
    if let Some(base) = find_project_base(view)?
        && notes.iter().any(|note| note.commit.is_some())
    {
        let cache = view.engine.extensions.get_or_default::<StalenessCache>();
        let repositories = view.engine.get_executors().repositories.clone();
        notes = run_blocking(move || {
            let Some(tip) = repositories.read_known_tip(&base) else { return Ok(notes) };
            for NoteAtCommit { note, commit } in &mut notes {
                let Some(note_commit) = commit.as_ref().filter(|commit| **commit != tip) else { continue };
                note.possibly_stale = note.provenance.files.iter().any(|path| {
                    let key = PathComparison { note_commit: note_commit.clone(), tip: tip.clone(), path: path.clone() };
                    cache
                        .0
                        .get_or_insert_with(&key, || is_substantial_change(&*repositories, &base, &key))
                        .unwrap_or(false)
                });
            }
            Ok(notes)
        })
        .await?;
    }
    Ok(notes.into_iter().map(|entry| entry.note).collect())
}

fn is_substantial_change(
    repositories: &dyn RepositoryExecutor,
    base: &BaseBranch,
    comparison: &PathComparison,
) -> Result<bool> {
    let PathComparison { note_commit, tip, path } = comparison;
    let changed_line_count = repositories.count_changed_lines(base, note_commit, tip, path)?;
    if changed_line_count == 0 {
        return Ok(false);
    }
    // A file that had not landed at `note_commit` has no baseline, so its note is not stale.
    let line_count = repositories.count_lines(base, note_commit, path)?;
    Ok(line_count.is_some_and(|line_count| changed_line_count * LINES_PER_CHANGE >= line_count))
}
