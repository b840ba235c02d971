//! A digest of what an agent reads as it starts, to tell when a waiting runtime has gone stale.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use omp_acp_policy::context;
use walkdir::WalkDir;

use super::credentials::Credentials;
use super::{Agent, Disk, Spec};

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
    let files = files.chain(own.dotenv).chain(executable);
    let folders = places.iter().flat_map(|place| FOLDERS.map(|name| place.join(name)));
    let inside = [own.agent].into_iter().chain(folders).flat_map(|folder| {
        let entries = WalkDir::new(folder).follow_links(true).min_depth(1).max_depth(4).sort_by_file_name().into_iter();
        entries.filter_entry(counts).flatten().take(MOST_ENTRIES).map(walkdir::DirEntry::into_path)
    });

    let mut digest = DefaultHasher::new();
    // A project that has been removed and made again is another directory.
    (&credentials.logins, cwd.metadata().map(|folder| folder.ino()).ok()).hash(&mut digest);
    let with_imports = |path: PathBuf| {
        let is_context = ["AGENTS.md", "CLAUDE.md", "GEMINI.md"].iter().any(|name| path.ends_with(name));
        let imported = is_context.then(|| context::reached(path.clone(), &home, &Disk, |_| true)).flatten();
        imported.into_iter().flatten().chain([path])
    };
    for path in files.chain(inside).flat_map(with_imports) {
        if let Some(file) = path.metadata().ok().filter(|metadata| metadata.is_file()) {
            (path, file.len(), file.ino(), file.ctime(), file.ctime_nsec()).hash(&mut digest);
        }
    }
    digest.finish()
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
