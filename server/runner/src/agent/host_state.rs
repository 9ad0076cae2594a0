//! Gives a launched agent access to its host's state. The person's own sessions trust those directories, so the agent
//! gets private copies that have the person's settings and credentials but not their history.

use std::path::Path;
use std::{fs, io};

use teamplane_client::hosts;
use teamplane_git::worktree::Worktree;
use teamplane_model::Result;
use teamplane_model::error::IoContext;
use teamplane_model::guard::Host;
use teamplane_os::files::create_private_directory;
use teamplane_sandbox::{PathPermission, SandboxPolicy};

/// These files are shared and writable, because a host refreshes its credentials, which invalidates the old ones.
const CREDENTIAL_FILES: [&str; 3] = [".credentials.json", "auth.json", "oauth_creds.json"];
const SHARED_DIRECTORIES: &str =
    "agent agents bin command commands credentials extensions hooks node_modules plugin plugins prompts rules skills";
const SETTINGS_SUFFIXES: [&str; 8] = [".json", ".jsonc", ".toml", ".yml", ".yaml", ".md", ".env", ".sh"];

/// Extends `policy` with private copies of the state directories of `host`.
pub fn grant_host_state(mut policy: SandboxPolicy, host: Host, worktree: &Worktree) -> Result<SandboxPolicy> {
    let protected_settings = hosts::list_protected_settings(host)?;
    for (index, state_directory) in
        hosts::list_state_paths(host)?.into_iter().filter(|path| !protected_settings.contains(path)).enumerate()
    {
        let private_copy = worktree.get_host_state_directory().join(format!("{host}-{index}"));
        create_private_directory(&private_copy)?;
        fs::create_dir_all(&state_directory)
            .and_then(|()| copy_settings(&state_directory, &private_copy))
            .io_context(|| format!("copy {}", state_directory.display()))?;
        policy = policy
            .with_permission(PathPermission::Write, CREDENTIAL_FILES.map(|name| state_directory.join(name)))
            .with_permission(PathPermission::Read, SHARED_DIRECTORIES.split(' ').map(|name| state_directory.join(name)))
            .with_permission(PathPermission::Write, [&state_directory]);
        policy.bind_overrides.insert(state_directory, private_copy);
    }
    Ok(policy.with_permission(PathPermission::Read, protected_settings))
}

/// Copies the settings files of `from` into `to`. Each copy is renamed into position, because an earlier launch may
/// have left a symlink that a direct copy would follow.
fn copy_settings(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let name = entry.file_name();
        let source = entry.path();
        let is_setting = |name: &str| {
            SETTINGS_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) && !CREDENTIAL_FILES.contains(&name)
        };
        if source.is_file() && name.to_str().is_some_and(is_setting) {
            let copy = tempfile::NamedTempFile::new_in(to.parent().unwrap_or(to))?;
            fs::copy(source, &copy)?;
            copy.persist(to.join(name))?;
        }
    }
    Ok(())
}
