//! A digest of what an agent reads as it starts, to tell when a waiting runtime has gone stale.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::Files;
use omp_acp_policy::instructions::Imports;
use walkdir::WalkDir;

use super::{Agent, Spec};
use crate::secrets::Credentials;
use crate::store::Disk;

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
const SUBFOLDERS: [&str; 10] =
    ["agents", "commands", "extensions", "hooks", "instructions", "plugins", "prompts", "rules", "skills", "tools"];
const EXTENSIONS: [&str; 5] = ["md", "yml", "yaml", "json", "toml"];
const STATE_FILES: [&str; 3] = ["gpu_cache.json", "stats-cache.json", "models-cache.json"];
/// A project cannot make a thread slow to open by having more.
const MOST_ENTRIES: usize = 5000;

/// It also puts the secrets that it comes across in the vault. Blocks.
pub fn digest(agent: &dyn Agent, spec: &Spec) -> u64 {
    let (own, cwd, home) = (agent.user_files(&spec.environment), &spec.place.cwd, spec.environment.home());
    let mut credentials = Credentials::read(&own, &spec.environment, (!spec.confined).then_some(cwd));
    agent.host().vault.learn(std::mem::take(&mut credentials.secrets));
    let executable = agent.executable(&spec.environment).ok();
    let places: Vec<&Path> = cwd.ancestors().filter(|place| *place != home).chain([home.as_path()]).collect();
    let files = places.iter().flat_map(|place| FILES.map(|name| place.join(name)));
    // A link may be under a name that an agent reads and we do not know.
    let links = std::fs::read_dir(cwd).into_iter().flatten().flatten().take(MOST_ENTRIES);
    let links = links.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path());
    let files = files.chain(own.dotenv.clone()).chain(executable);
    let confinement = own.confinement(spec, agent.host());
    let folders = places.iter().flat_map(|place| FOLDERS.map(|name| place.join(name)));
    let inside = [own.agent.clone()].into_iter().chain(folders).flat_map(|folder| walk(&folder));
    let files: Vec<PathBuf> = files.chain(inside.map(walkdir::DirEntry::into_path)).collect();
    // A project's imports are read only inside it. Of any other, only the time is looked at.
    let (mut projects, mut users) = (
        Imports::new(&home, &Disk, |path| confinement.admit(path, &Disk).is_ok()),
        Imports::new(&home, &Disk, |_| true),
    );
    for path in files.iter().filter(|path| is_context(path)) {
        let is_users = path.starts_with(&own.agent) || FOLDERS.iter().any(|name| path.starts_with(home.join(name)));
        _ = if is_users { users.follow(path.clone()) } else { projects.follow(path.clone()) };
    }

    let mut digest = DefaultHasher::new();
    // A project that has been removed and made again is another directory.
    (&credentials.logins, cwd.metadata().map(|folder| folder.ino()).ok()).hash(&mut digest);
    links.for_each(|link| (Disk.resolve(&link), link).hash(&mut digest));
    for path in files.into_iter().chain(projects.into_files()).chain(users.into_files()) {
        if let Some(file) = path.metadata().ok().filter(|metadata| metadata.is_file()) {
            (path, file.len(), file.ino(), file.ctime(), file.ctime_nsec()).hash(&mut digest);
        }
    }
    digest.finish()
}

/// The user's own instructions, with what they import and what the links in the agent's folder lead to.
pub fn users_instructions(agent: &Path, home: &Path) -> Vec<PathBuf> {
    let shared = FOLDERS.iter().chain(&[".config/opencode", ".codeium/windsurf", ".copilot"]);
    let is_text = |entry: &walkdir::DirEntry| {
        entry.depth() > 1 || entry.file_type().is_dir() || entry.path().extension().is_some_and(|kind| kind == "md")
    };
    let others = shared.flat_map(|name| walk(&home.join(name))).filter(is_text);
    let (mut imports, mut found) = (Imports::new(home, &Disk, |_| true), Vec::new());
    for entry in walk(agent).chain(others) {
        if is_context(entry.path()) {
            imports.follow(entry.path().to_owned());
        }
        found.extend((entry.depth() == 1 || entry.path_is_symlink()).then(|| entry.into_path()));
    }
    found.into_iter().chain(imports.into_files()).collect()
}

fn is_context(path: &Path) -> bool {
    ["AGENTS.md", "CLAUDE.md", "GEMINI.md"].iter().any(|name| path.ends_with(name))
}

fn walk(folder: &Path) -> impl Iterator<Item = walkdir::DirEntry> + use<> {
    let entries = WalkDir::new(folder).follow_links(true).min_depth(1).max_depth(4).sort_by_file_name().into_iter();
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
                && name.rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension))
        }
        _ => !["node_modules", ".git", "cache", "marketplaces"].contains(&name),
    }
}
