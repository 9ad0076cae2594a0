//! Computes the leases that each write of a tool call requires. This reads git, so it runs outside the writer.

use teamplane_model::Resource;
use teamplane_model::Result;
use teamplane_model::executor::{BaseBranch, FileEdit, RequiredLease};
use teamplane_model::guard::FileWrite;
use teamplane_model::id::CommitId;

use super::writes::{build_resource, is_out_of_scope};
use crate::ReadContext;
use crate::authorization::leases::{find_overlapping_leases, is_caller_lease};
use crate::base::find_caller_base;
use crate::lease::{self, LeaseOwner};

#[derive(Default)]
pub(super) struct WriteAnalysis {
    /// One list for each write, in the order of the writes.
    pub required_leases: Vec<Vec<RequiredLease>>,
    /// One message for each file that the agent starts to edit from content that differs from the base's.
    pub warnings: Vec<String>,
}

/// Also removes the file contents from `writes`, because the writer does not need them.
pub(super) fn analyze_writes(view: &ReadContext, writes: &mut [FileWrite]) -> Result<WriteAnalysis> {
    let base = find_caller_base(view)?;
    let repositories = &view.engine.get_executors().repositories;
    let mut analysis = WriteAnalysis::default();
    for write in writes {
        if let Some(revision) = write.text.take()
            && !write.folder
            && !is_out_of_scope(view, write)
            && lease::is_worth_parsing(view, &write.path, LeaseOwner::Caller)
            && let Some(base) = &base
            && let Some(tip) = repositories.read_known_tip(base)
        {
            let edit = FileEdit { path: &write.path, before: &revision.before, after: &revision.after };
            analysis.warnings.extend(find_stale_content_warning(view, base, &tip, &edit));
            analysis.required_leases.push(lease::find_required_leases(view, base, &tip, edit));
        } else {
            analysis.required_leases.push(vec![build_resource(write).into()]);
        }
    }
    Ok(analysis)
}

/// Returns a warning if `edit` is the caller's first in its file, and `edit.before` differs from the file at `tip`.
fn find_stale_content_warning(
    view: &ReadContext,
    base: &BaseBranch,
    tip: &CommitId,
    edit: &FileEdit<'_>,
) -> Option<String> {
    let file_leases = find_overlapping_leases(view, &Resource::File(edit.path.clone()));
    if file_leases.iter().any(|lease| is_caller_lease(view, lease)) {
        return None;
    }
    let base_text = view.engine.get_executors().repositories.read_text(base, tip, edit.path)?;
    if base_text.lines().eq(edit.before.lines()) {
        return None;
    }
    Some(format!("{} differs from the file on {}. If that is not your own work, update first.", edit.path, base.branch))
}
