//! Resolves symlinks in a path, and finds the checkout that contains it.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// The number of symlinks that Linux follows in one path.
const MAX_SYMLINKS: usize = 40;

/// Resolves every symlink in `path`, including one whose target does not exist.
pub fn resolve_symlinks(path: &Path) -> PathBuf {
    let mut remaining_symlinks = MAX_SYMLINKS;
    follow_symlinks(PathBuf::new(), path, &mut remaining_symlinks)
}

/// Resolves every symlink in `path` except the last component, as `unlink` and `rename` do.
pub fn resolve_parent_symlinks(path: &Path) -> PathBuf {
    path.parent()
        .zip(path.file_name())
        .map_or_else(|| resolve_symlinks(path), |(directory, name)| resolve_symlinks(directory).join(name))
}

fn follow_symlinks(mut resolved: PathBuf, rest: &Path, remaining_symlinks: &mut usize) -> PathBuf {
    for component in rest.components() {
        push_component(&mut resolved, component);
        if *remaining_symlinks > 0
            && let Ok(target) = fs::read_link(&resolved)
        {
            *remaining_symlinks -= 1;
            resolved.pop();
            resolved = follow_symlinks(resolved, &target, remaining_symlinks);
        }
    }
    resolved
}

/// Removes `..` components without reading the file system, as hosts written in JavaScript do. After a symlink, the
/// result differs from what the operating system resolves.
pub fn normalize_lexically(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        push_component(&mut normalized, component);
    }
    normalized
}

fn push_component(path: &mut PathBuf, component: Component) {
    match component {
        Component::ParentDir => drop(path.pop()),
        Component::CurDir => {}
        name => path.push(name),
    }
}

/// Returns the root of the innermost checkout that contains `path`. A submodule is part of its enclosing checkout.
pub fn find_checkout_root(path: &Path) -> Option<&Path> {
    path.ancestors().find(|directory| {
        let dot_git = directory.join(".git");
        match fs::read_to_string(&dot_git) {
            Ok(gitfile) => !gitfile.contains("/modules/") || gitfile.rfind("/worktrees/") > gitfile.rfind("/modules/"),
            Err(_) => dot_git.join("HEAD").exists(),
        }
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn resolves_dangling_and_cyclic_symlinks() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("short")).unwrap();
        symlink("short/new.txt", root.join("dangling")).unwrap();
        symlink("loop", root.join("loop")).unwrap();

        assert_eq!(resolve_symlinks(&root.join("dangling")), root.join("a/b/new.txt"));
        assert_eq!(resolve_parent_symlinks(&root.join("dangling")), root.join("dangling"));
        assert_eq!(resolve_symlinks(&root.join("short/../x")), root.join("a/x"));
        assert_eq!(normalize_lexically(&root.join("short/../x")), root.join("x"));
        assert_eq!(resolve_symlinks(&root.join("loop/x")), root.join("loop/x"));
    }
}
