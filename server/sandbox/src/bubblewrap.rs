//! Renders a sandbox policy as a bubblewrap command line, for Linux.

use std::ffi::OsString;

use crate::{PathGrant, PathPermission, SandboxPolicy};

/// The PID namespace kills every descendant when the command exits. The network is shared with the host.
const BASE_ARGUMENTS: &str = "bwrap --unshare-user --unshare-pid --unshare-ipc --cap-drop ALL --die-with-parent \
    --proc /proc --dev /dev --tmpfs /tmp";

/// `grants` must be sorted, so that a directory precedes its descendants.
pub fn build_arguments(policy: &SandboxPolicy, grants: &[PathGrant]) -> Vec<OsString> {
    let mut arguments: Vec<OsString> = BASE_ARGUMENTS.split_whitespace().map(Into::into).collect();
    if !policy.is_agent || is_terminal_injection_possible() {
        arguments.push("--new-session".into());
    }
    if policy.is_agent
        && let Some(home) = std::env::home_dir()
    {
        arguments.extend(["--dir".into(), home.into()]);
    }
    arguments.extend(build_mount_arguments(policy, grants));
    if let Some(mount_point) = &policy.mount_point {
        arguments.extend(["--bind".into(), policy.working_directory.clone().into(), mount_point.into()]);
    }
    let start_directory = policy.mount_point.as_ref().unwrap_or(&policy.working_directory);
    arguments.extend(["--chdir".into(), start_directory.into(), "--".into()]);
    arguments
}

/// Returns one mount for each grant that differs from the permission that its path inherits.
fn build_mount_arguments(policy: &SandboxPolicy, grants: &[PathGrant]) -> Vec<OsString> {
    let mut arguments: Vec<OsString> = Vec::new();
    let mut enclosing_mounts: Vec<&PathGrant> = Vec::new();
    for grant in grants {
        let PathGrant { path, permission } = grant;
        enclosing_mounts.retain(|mount| path.starts_with(&mount.path));
        // A bind override exposes nothing of the directory that it replaces.
        let parent_mount = enclosing_mounts.last().filter(|mount| !policy.bind_overrides.contains_key(&mount.path));
        let inherited_permission = parent_mount.map_or(PathPermission::Hidden, |mount| mount.permission);
        let bind_override = policy.bind_overrides.get(path);
        // A symlink inside a mount is already visible and cannot be mounted on. Its target has its own grant.
        let is_visible_symlink =
            inherited_permission != PathPermission::Hidden && path.canonicalize().is_ok_and(|target| target != *path);
        if bind_override.is_none() && (*permission == inherited_permission || is_visible_symlink) {
            continue;
        }
        match permission {
            PathPermission::Write => arguments.extend(["--bind".into(), bind_override.unwrap_or(path).into()]),
            PathPermission::Read => arguments.extend(["--ro-bind".into(), path.into()]),
            PathPermission::Hidden if path.is_dir() => arguments.push("--tmpfs".into()),
            PathPermission::Hidden => arguments.extend(["--ro-bind".into(), "/dev/null".into()]),
        }
        arguments.push(path.into());
        enclosing_mounts.push(grant);
    }
    arguments
}

/// Older kernels let a process inject input into its controlling terminal (`TIOCSTI`), and so into the user's shell.
fn is_terminal_injection_possible() -> bool {
    !std::fs::read_to_string("/proc/sys/dev/tty/legacy_tiocsti").is_ok_and(|setting| setting.trim() == "0")
}
