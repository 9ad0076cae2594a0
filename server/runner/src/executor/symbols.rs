//! `SymbolExecutor`: parses an edit, and numbers its lines at each commit that a lease on the file refers to.

use std::collections::BTreeSet;

use teamplane_git::run_concurrently;
use teamplane_model::executor::{BaseBranch, FileEdit, RepositoryExecutor, RequiredLease, SymbolExecutor};
use teamplane_model::id::CommitId;
use teamplane_model::symbol::Lines;
use teamplane_model::{RepoPath, Resource};
use teamplane_symbols::{LineMap, TouchedRegion, find_touched_regions};

use super::repositories::LocalRepositories;

pub struct LocalSymbols;

impl SymbolExecutor for LocalSymbols {
    fn is_supported(&self, file: &RepoPath) -> bool {
        teamplane_symbols::is_supported(file)
    }

    fn find_required_leases(
        &self,
        base: &BaseBranch,
        tip: &CommitId,
        other_commits: &[CommitId],
        edit: FileEdit<'_>,
    ) -> Vec<RequiredLease> {
        let read_text = |commit: &CommitId| LocalRepositories.read_text(base, commit, edit.path);
        let results = run_concurrently(
            || Ok(find_touched_regions(edit.path, Some((edit.before, edit.after)))),
            || Ok(read_text(tip)),
        );
        let Ok((regions, Some(_))) = results else { return vec![Resource::File(edit.path.clone()).into()] };

        let other_commits: BTreeSet<&CommitId> = other_commits.iter().filter(|commit| *commit != tip).collect();
        let line_maps: Vec<_> = std::iter::once(tip)
            .chain(other_commits)
            .filter_map(|commit| Some((commit, LineMap::new(edit.before, &read_text(commit)?))))
            .collect();
        regions.into_iter().map(|region| build_required_lease(region, &line_maps)).collect()
    }
}

/// `line_maps` translates the spans of `region` to each commit.
fn build_required_lease(region: TouchedRegion, line_maps: &[(&CommitId, LineMap)]) -> RequiredLease {
    if region.spans.is_empty() {
        return region.key.into();
    }
    let lines = line_maps
        .iter()
        .map(|(commit, line_map)| Lines { base: CommitId::clone(commit), spans: line_map.map_spans(&region.spans) })
        .collect();
    RequiredLease { key: region.key, lines }
}
