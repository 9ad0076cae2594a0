//! The user's git settings that decide how files are checked out and committed.
//!
//! They are resolved in the user's repository, and copied to a directory that sandboxed commands can only read. Only
//! the keys that this module lists are copied, so credentials, remote URLs and commands stay outside the sandbox.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, mkdirat, openat, renameat, unlinkat};
use rustix::io::Errno;
use teamplane_model::Result;
use teamplane_model::error::IoContext;
use teamplane_os::random::generate_random_hex;

use crate::Git;

/// The keys that map stored content to files, with git's defaults. A default is written too, so that no other
/// configuration file supplies a value.
const CONVERSION_DEFAULTS: [(&str, &str); 7] = [
    ("core.autocrlf", "false"),
    ("core.eol", "native"),
    ("core.safecrlf", "warn"),
    ("core.symlinks", "true"),
    ("core.filemode", "true"),
    ("core.ignorecase", "false"),
    ("core.precomposeunicode", "false"),
];
const IDENTITY_KEYS: [&str; 6] =
    ["user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email"];
const ATTRIBUTES_FILE_KEY: &str = "core.attributesfile";
const EXCLUDES_FILE_KEY: &str = "core.excludesfile";

/// The files of a `SettingsDirectory`. `CONFIG_FILE` includes `CONVERSION_FILE`, and is written last.
const CONFIG_FILE: &str = "config";
const CONVERSION_FILE: &str = "conversion";
const GLOBAL_ATTRIBUTES_FILE: &str = "global-attributes";
const INFO_ATTRIBUTES_FILE: &str = "info-attributes";
const EXCLUDES_FILE: &str = "excludes";

/// These lines enclose the user's patterns in a checkout's `info/exclude`.
const EXCLUDES_START_MARKER: &[u8] = b"# Start of the user's patterns, which Teamplane restores.\n";
const EXCLUDES_END_MARKER: &[u8] = b"# End of the user's patterns.\n";

/// The limit on a file that is read from a git directory that a task controls.
const MAX_FILE_BYTES: u64 = 16 << 20;
const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

/// Maps a lowercase configuration key to its value.
type ConfigValues = BTreeMap<String, Vec<u8>>;

/// The settings that the user's own git has in their repository.
pub struct GitSettings {
    conversion: ConversionSettings,
    /// The patterns of `core.excludesFile`, then those of `info/exclude`. The last match wins, as it does in git.
    excludes: Vec<u8>,
    identity: ConfigValues,
}

/// The settings that determine a file's content on disk. Files must be committed with the values that they were
/// checked out with, so these never change in an existing checkout.
struct ConversionSettings {
    config: ConfigValues,
    /// The content of `core.attributesFile`, which `.gitattributes` overrides.
    global_attributes: Vec<u8>,
    /// The content of `info/attributes`, which overrides `.gitattributes`.
    info_attributes: Vec<u8>,
}

impl GitSettings {
    /// Reads the system, global and local configuration of `repository`, which must not be a task's worktree.
    /// `common_directory` is its git directory.
    pub fn resolve(repository: &Git, common_directory: &Path) -> Result<Self> {
        let path_keys = [ATTRIBUTES_FILE_KEY, EXCLUDES_FILE_KEY];
        let conversion_keys = CONVERSION_DEFAULTS.map(|(key, _)| key);
        let all_keys = [&conversion_keys[..], &IDENTITY_KEYS, &path_keys].concat();
        let mut config = read_config_values(repository, "--no-type", &all_keys)?;
        let mut paths: ConfigValues = path_keys.iter().filter_map(|key| config.remove_entry(*key)).collect();
        if !paths.is_empty() {
            // Only with this type does git expand `~` and `%(prefix)`.
            paths = read_config_values(repository, "--type=path", &path_keys)?;
        }
        let identity = IDENTITY_KEYS.iter().filter_map(|key| config.remove_entry(*key)).collect();
        for (key, default_value) in CONVERSION_DEFAULTS {
            config.entry(key.into()).or_insert_with(|| default_value.into());
        }
        let read_global_patterns = |key: &str, default_name: &str| match paths.get(key) {
            Some(path) => read_patterns(&repository.directory().join(OsStr::from_bytes(path))),
            None => find_xdg_file(default_name).map_or(Ok(Vec::new()), |path| read_patterns(&path)),
        };
        let conversion = ConversionSettings {
            config,
            global_attributes: read_global_patterns(ATTRIBUTES_FILE_KEY, "attributes")?,
            info_attributes: read_patterns(&common_directory.join("info/attributes"))?,
        };
        let mut excludes = read_global_patterns(EXCLUDES_FILE_KEY, "ignore")?;
        excludes.extend(read_patterns(&common_directory.join("info/exclude"))?);
        Ok(Self { conversion, excludes, identity })
    }
}

impl ConversionSettings {
    /// Returns each file's name and content.
    fn render_files(&self) -> [(&'static str, Vec<u8>); 3] {
        [
            (GLOBAL_ATTRIBUTES_FILE, self.global_attributes.clone()),
            (INFO_ATTRIBUTES_FILE, self.info_attributes.clone()),
            (CONVERSION_FILE, render_config(&self.config)),
        ]
    }
}

/// The trusted copy of one checkout's `GitSettings`. A sandbox policy must grant only read access to it.
pub struct SettingsDirectory {
    path: PathBuf,
}

impl SettingsDirectory {
    /// `path` must be absolute.
    pub fn new(path: PathBuf) -> Self {
        Self { path }
    }

    /// Returns the directory whose settings `git` applies, if any.
    pub(crate) fn from_git(git: &Git) -> Option<Self> {
        Some(Self::new(git.config_file()?.parent()?.into()))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn get_excludes_path(&self) -> PathBuf {
        self.path.join(EXCLUDES_FILE)
    }

    pub(crate) fn has_settings(&self) -> bool {
        self.path.join(CONFIG_FILE).exists()
    }

    /// Returns true if files that were checked out with the stored settings are as `settings` would write them.
    pub fn has_same_conversion(&self, settings: &GitSettings) -> bool {
        let files = settings.conversion.render_files();
        files.iter().all(|(name, content)| fs::read(self.path.join(name)).is_ok_and(|stored| stored == *content))
    }

    /// Stores all of `settings`. Call it before the checkout's files are written.
    pub fn write_settings(&self, settings: &GitSettings) -> Result<()> {
        self.write_files(&settings.conversion.render_files())?;
        self.write_excludes_and_identity(settings)
    }

    /// Stores `settings` for an existing checkout, which keeps the conversion settings that it already has.
    pub fn refresh_settings(&self, settings: &GitSettings) -> Result<()> {
        if self.has_settings() { self.write_excludes_and_identity(settings) } else { self.write_settings(settings) }
    }

    /// Returns `git` with the stored configuration overriding the checkout's own.
    pub fn configure_git(&self, git: Git) -> Git {
        git.with_config_file(self.path.join(CONFIG_FILE))
    }

    /// Makes every git that uses `git_directory` apply the stored settings.
    pub fn install_settings(&self, git_directory: &Path) -> Result<()> {
        let include_section = render_entry("include.path", self.path.join(CONFIG_FILE).as_os_str().as_bytes());
        let append_include = || {
            let directory = Directory::open(git_directory)?;
            let config = directory.read_file("config")?.unwrap_or_default();
            if config.windows(include_section.len()).any(|window| window == include_section) {
                return Ok(());
            }
            directory.replace_file("config", &[&config[..], b"\n", &include_section].concat())
        };
        append_include().io_context(|| format!("write the git configuration in {git_directory:?}"))?;
        self.restore_info_files(git_directory)
    }

    /// Writes `info/attributes` and `info/exclude` in `git_directory`, since no configuration overrides these files.
    /// The checkout's own ignore patterns are kept before the user's, so that they cannot negate one.
    pub(crate) fn restore_info_files(&self, git_directory: &Path) -> Result<()> {
        let restore_files = || {
            let info_directory = Directory::open(git_directory)?.ensure_subdirectory("info")?;
            info_directory.replace_file("attributes", &fs::read(self.path.join(INFO_ATTRIBUTES_FILE))?)?;
            let own_patterns = remove_user_patterns(&info_directory.read_file("exclude")?.unwrap_or_default());
            let user_patterns = fs::read(self.get_excludes_path())?;
            let excludes = [&own_patterns, EXCLUDES_START_MARKER, &user_patterns, EXCLUDES_END_MARKER].concat();
            info_directory.replace_file("exclude", &excludes)
        };
        restore_files().io_context(|| format!("write the attributes and ignore patterns in {git_directory:?}"))
    }

    fn write_excludes_and_identity(&self, settings: &GitSettings) -> Result<()> {
        let mut config = settings.identity.clone();
        for (key, name) in [
            ("include.path", CONVERSION_FILE),
            (ATTRIBUTES_FILE_KEY, GLOBAL_ATTRIBUTES_FILE),
            (EXCLUDES_FILE_KEY, EXCLUDES_FILE),
        ] {
            config.insert(key.into(), self.path.join(name).into_os_string().into_encoded_bytes());
        }
        self.write_files(&[(EXCLUDES_FILE, settings.excludes.clone()), (CONFIG_FILE, render_config(&config))])
    }

    fn write_files(&self, files: &[(&str, Vec<u8>)]) -> Result<()> {
        let write_all_files = || {
            fs::create_dir_all(&self.path)?;
            let directory = Directory::open(&self.path)?;
            files.iter().try_for_each(|(name, content)| directory.replace_file(name, content))
        };
        write_all_files().io_context(|| format!("write the git settings to {:?}", self.path))
    }
}

/// Returns the last value of each of `keys` that is set. `type_option` is an option of `git config`.
fn read_config_values(repository: &Git, type_option: &str, keys: &[&str]) -> Result<ConfigValues> {
    let key_pattern = format!("^({})$", keys.join("|").replace('.', "\\."));
    let output = repository.run_with_status(&["config", "-z", type_option, "--get-regexp", &key_pattern])?;
    let mut values = ConfigValues::new();
    for entry in output.stdout.split(|byte| *byte == 0).filter(|entry| !entry.is_empty()) {
        let mut fields = entry.splitn(2, |byte| *byte == b'\n');
        let key = String::from_utf8_lossy(fields.next().unwrap_or_default());
        // A key without a value is a boolean that is true.
        values.insert(key.into(), fields.next().unwrap_or(b"true").into());
    }
    Ok(values)
}

/// Returns the path of `name` in git's XDG configuration directory.
fn find_xdg_file(name: &str) -> Option<PathBuf> {
    let config_home = std::env::var_os("XDG_CONFIG_HOME").filter(|value| !value.is_empty()).map(PathBuf::from);
    let config_home = config_home.or_else(|| Some(std::env::home_dir()?.join(".config")))?;
    Some(config_home.join("git").join(name))
}

/// Returns the newline-terminated lines of an ignore or attributes file, without comments. A missing file has none.
fn read_patterns(path: &Path) -> Result<Vec<u8>> {
    if !path.is_file() {
        return Ok(Vec::new());
    }
    let content = fs::read(path).io_context(|| format!("read {path:?}"))?;
    let lines = content.strip_prefix(UTF8_BOM).unwrap_or(&content).split(|byte| *byte == b'\n');
    let patterns = lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"));
    Ok(patterns.flat_map(|line| [line, b"\n"].concat()).collect())
}

/// Returns the newline-terminated lines of `excludes` that are outside the markers.
fn remove_user_patterns(excludes: &[u8]) -> Vec<u8> {
    let mut own_patterns = Vec::new();
    let mut is_inside_markers = false;
    for line in excludes.split_inclusive(|byte| *byte == b'\n') {
        if line == EXCLUDES_START_MARKER || line == EXCLUDES_END_MARKER {
            is_inside_markers = line == EXCLUDES_START_MARKER;
        } else if !is_inside_markers {
            own_patterns.extend(line.strip_suffix(b"\n").unwrap_or(line));
            own_patterns.push(b'\n');
        }
    }
    own_patterns
}

fn render_config(values: &ConfigValues) -> Vec<u8> {
    values.iter().flat_map(|(key, value)| render_entry(key, value)).collect()
}

/// Renders a section of a configuration file that sets `key`, which has the form `section.name`.
fn render_entry(key: &str, value: &[u8]) -> Vec<u8> {
    let (section, name) = key.split_once('.').unwrap_or_default();
    let mut entry = format!("[{section}]\n\t{name} = \"").into_bytes();
    for byte in value {
        match byte {
            b'\n' => entry.extend(b"\\n"),
            b'"' | b'\\' => entry.extend([b'\\', *byte]),
            _ => entry.push(*byte),
        }
    }
    entry.extend(b"\"\n");
    entry
}

/// An open directory whose entries a running task may replace. No method follows a symlink or blocks on a FIFO.
struct Directory(OwnedFd);

impl Directory {
    const OPEN_FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

    fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(openat(CWD, path, Self::OPEN_FLAGS, Mode::empty())?))
    }

    /// Opens the subdirectory `name`, creating it in place of any other file.
    fn ensure_subdirectory(&self, name: &str) -> io::Result<Self> {
        let open_subdirectory = || openat(&self.0, name, Self::OPEN_FLAGS, Mode::empty()).map(Self);
        if let Ok(subdirectory) = open_subdirectory() {
            return Ok(subdirectory);
        }
        // These calls fail if `name` is missing or a concurrent call created it. Opening it reports any other cause.
        unlinkat(&self.0, name, AtFlags::empty()).ok();
        mkdirat(&self.0, name, Mode::from_raw_mode(0o777)).ok();
        Ok(open_subdirectory()?)
    }

    /// Returns `None` if `name` is missing or is not a regular file.
    fn read_file(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = match openat(&self.0, name, flags, Mode::empty()) {
            Err(Errno::NOENT | Errno::LOOP | Errno::NXIO) => return Ok(None),
            result => File::from(result?),
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(None);
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut content = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut content)?;
        Ok(Some(content))
    }

    /// Replaces `name` atomically, unless it already has `content`.
    fn replace_file(&self, name: &str, content: &[u8]) -> io::Result<()> {
        if self.read_file(name).is_ok_and(|current| current.as_deref() == Some(content)) {
            return Ok(());
        }
        let suffix = generate_random_hex::<8>().map_err(|error| io::Error::other(error.message))?;
        let temporary_name = format!("{name}.{suffix}");
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&self.0, &temporary_name, flags, Mode::from_raw_mode(0o666))?);
        let result = file.write_all(content).and_then(|()| Ok(renameat(&self.0, &temporary_name, &self.0, name)?));
        if result.is_err() {
            unlinkat(&self.0, &temporary_name, AtFlags::empty()).ok();
        }
        result
    }
}
