//! All that is read from disk for one start of a runtime, read once.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

mod credentials;
mod project_files;
mod spec;
mod user_files;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use omp_acp_policy::confinement::{Confinement, Files};
use omp_acp_policy::instructions::Imports;
use omp_acp_policy::profile::Loads;
use walkdir::WalkDir;

pub use self::credentials::Credentials;
pub use self::project_files::ProjectFiles;
pub use self::spec::{Place, Services, Spec};
pub use self::user_files::{UserFiles, with_dotenv};
use crate::disk::Disk;
use crate::store::Store;

/// Folders in which agents look for instructions and code. Most read each other's too.
const FOLDERS: [&str; 14] = [
    ".omp",
    ".pi",
    ".gsd",
    ".zot",
    ".agent",
    ".agents",
    ".claude",
    ".codex",
    ".gemini",
    ".cursor",
    ".windsurf",
    ".opencode",
    ".github",
    ".vscode",
];
const FILES: [&str; 12] = [
    "AGENTS.override.md",
    "AGENTS.md",
    "CLAUDE.md",
    "GEMINI.md",
    ".cursorrules",
    ".windsurfrules",
    ".clinerules",
    ".env",
    ".mcp.json",
    "mcp.json",
    "opencode.json",
    "bunfig.toml",
];
/// What counts inside such a folder. The rest is state that changes all the time.
const SUBFOLDERS: [&str; 10] = [
    "agents",
    "commands",
    "extensions",
    "hooks",
    "instructions",
    "plugins",
    "prompts",
    "rules",
    "skills",
    "tools",
];
const EXTENSIONS: [&str; 5] = ["md", "yml", "yaml", "json", "toml"];
const STATE_FILES: [&str; 3] = ["gpu_cache.json", "stats-cache.json", "models-cache.json"];
/// A project cannot make a thread slow to open by having more.
const MOST_ENTRIES: usize = 5000;

pub struct Startup {
    pub spec: Arc<Spec>,
    pub digest: Digest,
    pub executable: PathBuf,
    pub files: UserFiles,
    pub credentials: Credentials,
    /// Where it may read if it is confined.
    pub confinement: Confinement,
    /// A directory in which nothing can be loaded.
    pub empty: PathBuf,
}

/// Of the files that the agent reads as it starts. A waiting runtime with another digest has gone stale.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest {
    pub user: u64,
    pub project: u64,
}

impl Startup {
    pub fn read(spec: Arc<Spec>, executable: PathBuf, files: UserFiles, store: &Store, disk: Disk) -> io::Result<Self> {
        let cwd = &spec.place.cwd;
        let home = spec.environment.home();
        let credentials = Credentials::read(
            &files,
            &spec.environment,
            (spec.profile.loads == Loads::Project).then_some(cwd),
            disk,
        );
        let confinement = files.confinement(&spec, store, disk);

        let own = walk(&files.agent)
            .map(walkdir::DirEntry::into_path)
            .chain(files.dotenv.clone());
        let users = agent_files(&home).chain(own).chain([executable.clone()]);
        let user = digest(users, Imports::new(&home, &disk, |_| true), &credentials.logins, disk);
        // A link may be under a name that an agent reads and we do not know.
        let links = disk.children(cwd).take(MOST_ENTRIES).filter(|path| path.is_symlink());
        let links: Vec<_> = links.map(|link| (disk.resolve(&link), link)).collect();
        // A project's imports are read only inside it. Of any other, only the time is looked at.
        let imports = Imports::new(&home, &disk, |path| confinement.admit(path, &disk).is_ok());
        let projects = cwd.ancestors().filter(|folder| *folder != home).flat_map(agent_files);
        let digest = Digest {
            user,
            project: digest(projects, imports, &links, disk),
        };
        let empty = store.folder("empty", disk)?;
        Ok(Self {
            spec,
            digest,
            executable,
            files,
            credentials,
            confinement,
            empty,
        })
    }
}

fn agent_files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let inside = FOLDERS
        .map(|name| folder.join(name))
        .into_iter()
        .flat_map(|folder| walk(&folder));
    FILES
        .map(|name| folder.join(name))
        .into_iter()
        .chain(inside.map(walkdir::DirEntry::into_path))
}

fn digest(
    files: impl Iterator<Item = PathBuf>,
    mut imports: Imports<Disk, impl Fn(&Path) -> bool>,
    more: &impl Hash,
    disk: Disk,
) -> u64 {
    let files: Vec<PathBuf> = files.collect();
    for path in files.iter().filter(|path| is_context(path)) {
        imports.follow(path.clone());
    }
    let mut digest = DefaultHasher::new();
    more.hash(&mut digest);
    let stamped = files
        .into_iter()
        .chain(imports.into_files())
        .filter_map(|path| disk.stamp(&path).zip(Some(path)));
    stamped.for_each(|file| file.hash(&mut digest));
    digest.finish()
}

/// The user's own instructions, with what they import and what the links in the agent's folder lead to.
pub fn users_instructions(agent: &Path, home: &Path, disk: Disk) -> Vec<PathBuf> {
    let shared = FOLDERS
        .iter()
        .chain(&[".config/opencode", ".codeium/windsurf", ".copilot"]);
    let is_text = |entry: &walkdir::DirEntry| {
        entry.depth() > 1 || entry.file_type().is_dir() || entry.path().extension().is_some_and(|kind| kind == "md")
    };
    let others = shared.flat_map(|name| walk(&home.join(name))).filter(is_text);
    let (mut imports, mut found) = (Imports::new(home, &disk, |_| true), Vec::new());
    for entry in walk(agent).chain(others) {
        if is_context(entry.path()) {
            imports.follow(entry.path().to_owned());
        }
        found.extend((entry.depth() == 1 || entry.path_is_symlink()).then(|| entry.into_path()));
    }
    found.into_iter().chain(imports.into_files()).collect()
}

fn is_context(path: &Path) -> bool {
    ["AGENTS.md", "CLAUDE.md", "GEMINI.md"]
        .iter()
        .any(|name| path.ends_with(name))
}

fn walk(folder: &Path) -> impl Iterator<Item = walkdir::DirEntry> + use<> {
    let entries = WalkDir::new(folder)
        .follow_links(true)
        .min_depth(1)
        .max_depth(4)
        .sort_by_file_name()
        .into_iter();
    entries.filter_entry(counts).take(MOST_ENTRIES).flatten()
}

fn counts(entry: &walkdir::DirEntry) -> bool {
    let name = entry.file_name().to_str().unwrap_or_default();
    match entry.depth() {
        // An editor's own, and thousands of files.
        1 if [".vscode", ".cursor", ".windsurf"]
            .iter()
            .any(|editor| entry.path().ends_with(Path::new(editor).join("extensions"))) =>
        {
            false
        }
        1 if entry.file_type().is_dir() => SUBFOLDERS.contains(&name),
        1 => {
            !STATE_FILES.contains(&name)
                && name
                    .rsplit_once('.')
                    .is_some_and(|(_, extension)| EXTENSIONS.contains(&extension))
        }
        _ => !["node_modules", ".git", "cache", "marketplaces"].contains(&name),
    }
}
