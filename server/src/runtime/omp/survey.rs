//! A digest of what OMP reads as it starts, to tell when a waiting runtime has gone stale.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::WalkDir;

use super::credentials::Credentials;
use super::layout::Layout;

/// Folders in which OMP looks for instructions and code: its own, and other agents' that it imports.
const FOLDERS: [&str; 12] = [
    ".omp",
    ".pi",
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
const FILES: [&str; 11] = [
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
const STATE_FILES: [&str; 3] = ["gpu_cache.json", "stats-cache.json", "models_cache.json"];
/// A project cannot make a thread slow to open by having more.
const MOST_ENTRIES: usize = 5000;

pub fn digest(layout: &Layout, cwd: &Path, executable: Option<&Path>, credentials: &Credentials) -> u64 {
    let places: Vec<&Path> = cwd.ancestors().chain([layout.home.as_path()]).collect();
    let files = places.iter().flat_map(|place| FILES.map(|name| place.join(name)));
    let files = files.chain(layout.dotenv_files()).chain(executable.map(Path::to_owned));
    let folders = places.iter().flat_map(|place| FOLDERS.map(|name| place.join(name)));
    let inside = [layout.agent.clone()].into_iter().chain(folders).flat_map(|folder| {
        let entries = WalkDir::new(folder).follow_links(true).min_depth(1).max_depth(4).sort_by_file_name().into_iter();
        entries.filter_entry(counts).flatten().take(MOST_ENTRIES).map(walkdir::DirEntry::into_path)
    });

    let mut digest = DefaultHasher::new();
    // A project that has been removed and made again is another directory.
    (&credentials.logins, cwd.metadata().map(|folder| folder.ino()).ok()).hash(&mut digest);
    for path in files.chain(inside) {
        if let Some(file) = path.metadata().ok().filter(|metadata| metadata.is_file()) {
            (path, file.len(), file.ino(), file.ctime(), file.ctime_nsec()).hash(&mut digest);
        }
    }
    digest.finish()
}

fn counts(entry: &walkdir::DirEntry) -> bool {
    let name = entry.file_name().to_str().unwrap_or_default();
    match entry.depth() {
        1 if entry.file_type().is_dir() => SUBFOLDERS.contains(&name),
        1 => {
            !STATE_FILES.contains(&name)
                && name.rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension))
        }
        _ => !["node_modules", ".git", "cache", "marketplaces"].contains(&name),
    }
}
