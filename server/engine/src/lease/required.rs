//! Computes the leases that an edit requires. This reads git and parses source, so it runs outside the writer.

use std::collections::BTreeSet;
use std::sync::Arc;

use teamplane_model::executor::{BaseBranch, FileEdit, RequiredLease};
use teamplane_model::id::CommitId;
use teamplane_model::lease::{Lease, Mode};
use teamplane_model::{RepoPath, Resource};

use super::LeaseOwner;
use crate::ReadContext;
use crate::authorization::leases::{find_overlapping_leases, is_shared_path};

/// Returns false if `file` has no grammar, needs no lease, or is already leased whole to `owner`.
pub fn is_worth_parsing(view: &ReadContext, file: &RepoPath, owner: LeaseOwner<'_>) -> bool {
    let file_key = Resource::File(file.clone());
    let covers_whole_file = |lease: &Arc<Lease>| {
        owner.has_lease(view, lease) && lease.mode == Mode::Exclusive && !matches!(lease.key, Resource::Symbol(..))
    };
    view.engine.get_executors().symbols.is_supported(file)
        && !is_shared_path(view, &file_key)
        && !find_overlapping_leases(view, &file_key).iter().any(covers_whole_file)
}

/// Returns the leases that `edit` requires, with lines numbered at `tip` and at every commit that the file's existing
/// leases are numbered at.
pub fn find_required_leases(
    view: &ReadContext,
    base: &BaseBranch,
    tip: &CommitId,
    edit: FileEdit<'_>,
) -> Vec<RequiredLease> {
    let leases = find_overlapping_leases(view, &Resource::File(edit.path.clone()));
    let commits: BTreeSet<_> = leases.iter().filter_map(|lease| Some(lease.lines.as_ref()?.base.clone())).collect();
    let other_commits: Vec<_> = commits.into_iter().filter(|commit| commit != tip).collect();
    view.engine.get_executors().symbols.find_required_leases(base, tip, &other_commits, edit)
}
