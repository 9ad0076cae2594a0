//! The part of the host that every confined command gets: system directories, toolchains and their variables.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::policy::build_grants;
use crate::{PathGrant, PathPermission};

const SYSTEM_PATHS: &str = "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /sys /snap /nix /gnu /run/current-system \
    /etc/resolv.conf /home/linuxbrew /System /Library /Applications/Xcode.app /private/var/db /private/var/select";

/// A server that runs as root could read these through `/etc`.
const SYSTEM_SECRET_PATHS: &str = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private \
    /etc/letsencrypt /etc/teamplane /Library/Keychains";

/// Variables that name a toolchain directory or a certificate file. The variable is forwarded and its path is readable.
const PATH_VARIABLES: &str = "RUSTUP_HOME PYENV_ROOT NVM_DIR VOLTA_HOME ASDF_DATA_DIR GOROOT JAVA_HOME DOTNET_ROOT \
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS CURL_CA_BUNDLE REQUESTS_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT \
    CARGO_HTTP_CAINFO";

/// Variables that are forwarded, unless their value contains credentials.
const SETTING_VARIABLES: &str = "LANG LC_ALL TZ USER LOGNAME RUSTUP_TOOLCHAIN PYENV_VERSION HTTP_PROXY HTTPS_PROXY NO_PROXY \
    http_proxy https_proxy no_proxy PIP_INDEX_URL UV_DEFAULT_INDEX NPM_CONFIG_REGISTRY npm_config_registry GOPROXY";

/// Siblings of a `bin` directory that its programs need at run time.
const BIN_SIBLINGS: [&str; 5] = ["lib", "lib64", "libexec", "include", "pyvenv.cfg"];

#[derive(Debug, Clone, Default)]
pub struct HostEnvironment {
    pub grants: Vec<PathGrant>,
    pub variables: Vec<(OsString, OsString)>,
}

impl HostEnvironment {
    pub fn from_environment() -> Self {
        let mut search_path = read_path_list("PATH");
        search_path.retain(|directory| directory.is_absolute());

        let mut variables: Vec<_> = read_variables(PATH_VARIABLES).collect();
        // A confined command has a different `HOME`, below which rustup would find no toolchain.
        if env::var_os("RUSTUP_HOME").is_none()
            && let Some(rustup_home) = find_rustup_home(&search_path)
        {
            variables.push(("RUSTUP_HOME".into(), rustup_home.into()));
        }

        let mut readable_paths: Vec<PathBuf> = variables.iter().map(|(_, path)| path.into()).collect();
        readable_paths.extend(search_path.iter().flat_map(|directory| list_toolchain_paths(directory)));
        if let Some(home) = env::home_dir() {
            readable_paths.retain(|path| !home.starts_with(path));
        }
        readable_paths.extend(SYSTEM_PATHS.split_whitespace().map(PathBuf::from));
        readable_paths.extend(read_path_list("TEAMPLANE_SANDBOX_READ"));
        let mut grants: Vec<_> = build_grants(PathPermission::Read, readable_paths).collect();
        grants.extend(build_grants(PathPermission::Hidden, SYSTEM_SECRET_PATHS.split_whitespace()));

        // In a URL, `@` follows the credentials.
        variables
            .extend(read_variables(SETTING_VARIABLES).filter(|(_, value)| !value.as_encoded_bytes().contains(&b'@')));
        variables.push(("PATH".into(), env::join_paths(search_path).unwrap_or_default()));
        Self { grants, variables }
    }
}

/// Returns the name and value of each variable in the whitespace-separated `names` that is set.
fn read_variables(names: &'static str) -> impl Iterator<Item = (OsString, OsString)> {
    names.split_whitespace().filter_map(|name| Some((name.into(), env::var_os(name)?)))
}

fn read_path_list(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(variable).unwrap_or_default()).collect()
}

/// Returns `.rustup` beside the `.cargo` directory on `search_path`, or else in the home directory.
fn find_rustup_home(search_path: &[PathBuf]) -> Option<PathBuf> {
    let cargo_bin = search_path.iter().find(|directory| directory.ends_with(".cargo/bin"));
    let cargo_parent = cargo_bin.and_then(|directory| directory.ancestors().nth(2));
    Some(cargo_parent.map(Path::to_owned).or_else(env::home_dir)?.join(".rustup"))
}

/// Returns the paths that must be readable for the programs in `directory`, an entry of `PATH`, to run.
fn list_toolchain_paths(directory: &Path) -> Vec<PathBuf> {
    match directory.parent() {
        Some(root) if directory.ends_with("shims") => vec![root.into()],
        Some(root) if directory.ends_with("bin") => {
            BIN_SIBLINGS.iter().map(|name| root.join(name)).chain([directory.into()]).collect()
        }
        _ => vec![directory.into()],
    }
}
