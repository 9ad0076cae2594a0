//! Rejects a merge with a gitlink that no clone could resolve: a nested repository that is not a submodule.

use std::collections::HashMap;

use teamplane_model::gate::RefusedPath;
use teamplane_model::{ErrorCode, Result};

use crate::Git;
use crate::history::TreeChange;
use crate::merge::build_content_error;

impl Git {
    /// Fails if one of `changes` adds or moves a gitlink that `.gitmodules` in `tree` does not register.
    pub(crate) fn require_registered_gitlinks(&self, tree: &str, changes: &[TreeChange]) -> Result<()> {
        let mut gitlinks: Vec<_> = changes.iter().filter(|change| change.new.is_gitlink()).collect();
        if !gitlinks.is_empty() {
            let submodule_paths = self.list_submodule_paths(tree)?;
            gitlinks.retain(|change| !submodule_paths.contains(&change.path));
        }
        if gitlinks.is_empty() {
            return Ok(());
        }
        let build_refusal = |change: &TreeChange| RefusedPath {
            path: change.path.clone(),
            code: ErrorCode::NestedRepository,
            reason: "no path and url in .gitmodules".into(),
        };
        let refused = gitlinks.into_iter().map(build_refusal).collect();
        let summary = "the commit records only a commit id, and no files, for a nested git repository";
        Err(build_content_error(ErrorCode::NestedRepository, summary, refused).with_hint(
            "to land the files, move DIRECTORY/.git out of the checkout and run `git rm --cached DIRECTORY && \
             git add DIRECTORY`; for a submodule, push it and add its path and url to .gitmodules; then commit and \
             submit again",
        ))
    }

    /// Returns the path of each submodule that has a URL. A missing or malformed `.gitmodules` registers none.
    fn list_submodule_paths(&self, tree: &str) -> Result<Vec<String>> {
        let blob_option = format!("--blob={tree}:.gitmodules");
        let pattern = r"^submodule\..*\.(path|url)$";
        let output = self.run_optional(&["config", "--no-includes", "-z", &blob_option, "--get-regexp", pattern])?;
        let output = output.unwrap_or_default();
        let settings: HashMap<_, _> = output.split('\0').filter_map(|entry| entry.split_once('\n')).collect();
        let mut paths = Vec::new();
        for (key, path) in &settings {
            if let Some(section) = key.strip_suffix(".path")
                && settings.get(format!("{section}.url").as_str()).is_some_and(|url| !url.is_empty())
            {
                paths.push((*path).to_owned());
            }
        }
        Ok(paths)
    }
}
