//! Renders a sandbox policy as a `sandbox-exec` command line, for macOS.

use std::ffi::OsString;

use crate::{PathGrant, PathPermission, SandboxPolicy};

const BASE_PROFILE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork sysctl-read ipc-posix* pseudo-tty system-socket file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow network-bind network-inbound (local ip))
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name-prefix "com.apple.system.") (global-name-prefix "com.apple.trustd")
  (global-name-prefix "com.apple.SystemConfiguration.") (global-name "com.apple.bsd.dirhelper"))
(allow file-read* (literal "/") (subpath "/dev"))
(allow file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"#;

const AGENT_RULES: &str = r#"(allow mach-lookup (global-name "com.apple.SecurityServer") (global-name "com.apple.FSEvents"))
(allow file-write-data file-ioctl (literal "/dev/ptmx") (regex #"^/dev/tty"))
"#;

/// `grants` must be sorted, so that a directory precedes its descendants: the last matching rule wins.
/// Paths are passed as parameters, so that none can be parsed as a rule.
pub fn build_arguments(policy: &SandboxPolicy, grants: &[PathGrant]) -> Vec<OsString> {
    let mut arguments = vec![OsString::from("/usr/bin/sandbox-exec")];
    let mut profile = String::from(BASE_PROFILE);
    if policy.is_agent {
        profile += AGENT_RULES;
    }
    for (index, grant) in grants.iter().enumerate() {
        let read_action = if grant.permission == PathPermission::Hidden { "deny" } else { "allow" };
        let write_action = if grant.permission == PathPermission::Write { "allow" } else { "deny" };
        let path_filter = format!("(subpath (param \"P{index}\"))");
        profile += &format!("({read_action} file-read-data file-read-xattr {path_filter})\n");
        profile += &format!("({write_action} file-write* {path_filter})\n");
        let mut parameter = OsString::from(format!("P{index}="));
        parameter.push(&grant.path);
        arguments.extend(["-D".into(), parameter]);
    }
    arguments.extend(["-p".into(), profile.into()]);
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_paths_as_parameters_and_orders_deeper_rules_last() {
        let grants = [
            PathGrant { path: "/w\") (allow default".into(), permission: PathPermission::Write },
            PathGrant { path: "/w/keys".into(), permission: PathPermission::Hidden },
        ];
        let arguments = build_arguments(&SandboxPolicy::default(), &grants);
        let profile = arguments.last().unwrap().to_str().unwrap();
        assert!(arguments.contains(&"P0=/w\") (allow default".into()));
        assert!(!profile.contains("allow default"));
        assert!(!profile.contains("SecurityServer"));
        assert!(profile.ends_with("(deny file-write* (subpath (param \"P1\")))\n"));
    }
}
