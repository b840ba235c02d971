//! What a thread's sandbox sees of the machine. Whatever is not listed here is not there.

mod maven;
mod search_path;
mod settings;
mod toolchains;
pub mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::confinement::Files;
use crate::environment::Environment;

const SYSTEM: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/gnu/store",
    "/snap",
    "/home/linuxbrew/.linuxbrew",
    // A build asks these how many processors it may use, and how large a page is.
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
    "/sys/fs/cgroup",
    "/sys/kernel/mm/transparent_hugepage",
];
/// The kernel's own folders, the sockets and data of services, and other systems' disks, such as WSL's.
const NO_TOOLCHAINS: &[&str] = &["/proc", "/sys", "/dev", "/run", "/var", "/mnt", "/media", "/etc"];
const TEMPORARY: &[&str] = &["/tmp", "/var/tmp"];
/// Hidden inside any folder that is shown.
const SYSTEM_SECRETS: &[&str] = &[
    "/run",
    "/mnt/wslg",
    "/etc/shadow",
    "/etc/gshadow",
    "/etc/environment",
    "/etc/ssh",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/apt/auth.conf",
    "/etc/apt/auth.conf.d",
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
    "/usr/local/var",
    "/opt/containerd",
    "/home/linuxbrew/.linuxbrew/var",
];
const HOME_SECRETS: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".netrc",
    ".git-credentials",
    ".pypirc",
    ".password-store",
    ".config/gh",
    ".config/gcloud",
    ".local/share/keyrings",
];
/// In the home, these hold the files of many programs.
const SHARED_IN_HOME: &[&str] = &[".config", ".cache", ".local/share", ".local/state"];
/// The sandbox's home where the user's is `/` or another folder that it cannot replace.
const SPARE_HOME: &str = "/home/sandbox";

/// What is at one path in a sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    ReadOnly(PathBuf),
    /// The thread's copy of one of its directories.
    Copy,
    /// A folder of the thread's own, which starts empty.
    Own,
    /// The real folder, with the thread's changes kept apart.
    Cache,
    /// A read-only file.
    Text(String),
    Link(PathBuf),
    Hidden,
    Processes,
    Devices,
}

impl Content {
    /// Whether files of the machine are seen in it.
    fn is_real(&self) -> bool {
        matches!(self, Self::ReadOnly(_) | Self::Copy | Self::Cache)
    }
}

/// What a view is made from. Its paths are real.
pub struct ViewSpec<'a> {
    pub environment: &'a Environment,
    /// The folders that the thread has a copy of. None holds a path that is closed.
    pub directories: &'a [PathBuf],
    /// What the operator has opened.
    pub readable: &'a [PathBuf],
    /// The agent's program and the user's instructions for it, as the agent names them. They may be inside what is closed.
    pub agents_files: &'a [PathBuf],
    pub closed: &'a [PathBuf],
    /// The sandbox's own additions.
    pub overrides: &'a [(PathBuf, Content)],
    /// Without overlays each cache starts empty.
    pub has_overlays: bool,
}

/// A sandbox's file system.
pub struct View {
    pub home: PathBuf,
    /// The user's `PATH`, with its links followed.
    pub search_path: Vec<PathBuf>,
    /// A folder comes before what is in it, which is the order in which they are mounted.
    pub mounts: BTreeMap<PathBuf, Content>,
    /// These point tools at their mounts.
    variables: BTreeMap<&'static str, String>,
}

impl View {
    pub fn of(spec: &ViewSpec, files: &impl Files) -> Self {
        let mut draft = Draft::new(spec, files);
        draft.add_system();
        toolchains::add(&mut draft);
        let search_path = search_path::add(&mut draft);
        settings::add(&mut draft);
        maven::add_settings(&mut draft);
        draft.add_requested();
        let mut view = Self {
            home: draft.home.clone(),
            search_path,
            variables: draft.variables.clone(),
            mounts: BTreeMap::new(),
        };
        for (at, content) in &draft.mounts {
            if is_needed(content, view.around(at)) {
                view.mounts.insert(at.clone(), content.clone());
            }
        }
        view
    }

    /// The nearest mount that `path` lies in.
    pub fn around(&self, path: &Path) -> Option<(&PathBuf, &Content)> {
        let mut folders = path.ancestors().skip(1);
        folders.find_map(|folder| self.mounts.get_key_value(folder))
    }

    /// Whether the path lies in anything that the sandbox has.
    fn holds(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.mounts.contains_key(folder))
    }
}

/// A view while mounts are proposed for it.
struct Draft<'a> {
    spec: &'a ViewSpec<'a>,
    files: &'a dyn Files,
    home: PathBuf,
    /// Real paths that only the spec can open.
    secrets: Vec<PathBuf>,
    variables: BTreeMap<&'static str, String>,
    mounts: BTreeMap<PathBuf, Content>,
}

impl<'a> Draft<'a> {
    fn new(spec: &'a ViewSpec<'a>, files: &'a dyn Files) -> Self {
        let home = match files.canonical(&spec.environment.home()) {
            Some(home) if !holds_system(&home) => home,
            _ => SPARE_HOME.into(),
        };
        let in_system = SYSTEM_SECRETS.iter().map(PathBuf::from);
        let in_home = HOME_SECRETS.iter().map(|name| home.join(name));
        let secrets = in_system.chain(in_home).filter_map(|path| files.canonical(&path));
        Self {
            spec,
            files,
            secrets: secrets.collect(),
            variables: BTreeMap::new(),
            home,
            mounts: BTreeMap::new(),
        }
    }

    fn add_system(&mut self) {
        for folder in SYSTEM {
            if let Some(real) = self.files.canonical(Path::new(folder)) {
                self.link(Path::new(folder), &real);
                self.put(&real, Content::ReadOnly(real.clone()));
            }
        }
        self.put(Path::new("/proc"), Content::Processes);
        self.put(Path::new("/dev"), Content::Devices);
        for folder in TEMPORARY {
            self.put(Path::new(folder), Content::Own);
        }
        let home = self.home.clone();
        self.put(&home, Content::Own);
        let named = self.spec.environment.home();
        if home != Path::new(SPARE_HOME) {
            self.link(&named, &home);
        }
    }

    fn add_requested(&mut self) {
        let spec = self.spec;
        for secret in self.secrets.clone() {
            self.put(&secret, Content::Hidden);
        }
        for path in spec.readable {
            if !is_in_any(path, spec.closed) {
                self.put(path, Content::ReadOnly(path.clone()));
            }
        }
        for named in spec.agents_files {
            self.show_agents_file(named);
        }
        for directory in spec.directories {
            self.put(directory, Content::Copy);
        }
        for (at, content) in spec.overrides {
            self.put(at, content.clone());
        }
        for path in spec.closed {
            self.hide(path);
        }
    }

    /// A link among the user's instructions may lead anywhere.
    fn show_agents_file(&mut self, named: &Path) {
        let Some(real) = self.real(named) else {
            return;
        };
        if !self.is_broad(&real) && !is_in_any(&real, &self.secrets) {
            self.link(named, &real);
            self.put(&real, Content::ReadOnly(real.clone()));
        }
    }

    fn put(&mut self, at: &Path, content: Content) {
        self.mounts.insert(at.to_owned(), content);
    }

    fn hide(&mut self, path: &Path) {
        if let Some(real) = self.files.canonical(path) {
            self.put(&real, Content::Hidden);
        }
    }

    fn link(&mut self, named: &Path, real: &Path) {
        if named != real && is_plain(named) {
            self.put(named, Content::Link(real.to_owned()));
        }
    }

    fn exists(&self, path: &Path) -> bool {
        self.files.facts(path).is_some()
    }

    /// The absolute path in a variable, spelled from the real home if it lies there.
    fn variable(&self, name: &str) -> Option<PathBuf> {
        let path = self.spec.environment.path(name)?;
        is_plain(&path).then(|| self.spelled_from_real_home(&path))
    }

    fn spelled_from_real_home(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(self.spec.environment.home()) {
            Ok(rest) if self.home != Path::new(SPARE_HOME) => self.home.join(rest),
            _ => path.to_owned(),
        }
    }

    /// Where a toolchain's path leads, if it is there and the sandbox has no say in that.
    fn real(&self, named: &Path) -> Option<PathBuf> {
        let real = self.files.canonical(named)?;
        let directories = self.spec.directories;
        let is_the_threads = is_in_any(named, directories) || is_in_any(&real, directories);
        (!is_the_threads).then_some(real)
    }

    /// Whether a real path is narrow enough to be one toolchain's, and is no secret.
    fn may_show(&self, real: &Path) -> bool {
        let is_elsewhere = NO_TOOLCHAINS.iter().any(|folder| real.starts_with(folder)) && !real.starts_with(&self.home);
        let is_secret = is_in_any(real, &self.secrets) || is_in_any(real, self.spec.closed);
        !self.is_broad(real) && !is_elsewhere && !is_secret
    }

    fn is_broad(&self, real: &Path) -> bool {
        let is_shared = SHARED_IN_HOME.iter().any(|name| self.home.join(name).starts_with(real));
        is_shared || holds_system(real)
    }

    /// Shows a toolchain's file or folder, read-only.
    fn show(&mut self, named: &Path) {
        let Some(real) = self.real(named) else {
            return;
        };
        if self.may_show(&real) {
            self.link(named, &real);
            self.mounts.entry(real.clone()).or_insert(Content::ReadOnly(real));
        }
    }
}

/// Whether a mount changes anything, given the one that it lies in.
fn is_needed(content: &Content, around: Option<(&PathBuf, &Content)>) -> bool {
    let around = around.map(|(_, content)| content);
    let is_shown = around.is_some_and(Content::is_real);
    match content {
        Content::ReadOnly(_) => !is_shown,
        Content::Hidden => is_shown,
        Content::Link(_) => matches!(around, None | Some(Content::Own)),
        Content::Text(_) => is_shown || around == Some(&Content::Own),
        Content::Cache | Content::Own | Content::Copy | Content::Processes | Content::Devices => true,
    }
}

fn is_in_any(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

fn holds_system(folder: &Path) -> bool {
    let mut fixed = SYSTEM.iter().chain(TEMPORARY).chain(NO_TOOLCHAINS);
    fixed.any(|path| Path::new(path).starts_with(folder))
}

/// Absolute, and with no `..`.
fn is_plain(path: &Path) -> bool {
    path.is_absolute() && !path.components().any(|part| part == std::path::Component::ParentDir)
}
