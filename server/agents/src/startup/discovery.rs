//! Finding on disk the files that [`agent_files::TABLE`] names.

use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_policy::agent_files::{self, Entry, Holds, Kind};
use omp_acp_policy::instructions::Imports;
use walkdir::{DirEntry, WalkDir};

/// We look at no more entries of one folder, so that a large project cannot make a thread slow to open.
pub const MOST_ENTRIES: usize = 5000;
const DEEPEST: usize = 4;

/// The files that count directly inside an agent's folder. The rest is state that changes all the time.
const EXTENSIONS: [&str; 5] = ["md", "yml", "yaml", "json", "toml"];
const STATE_FILES: [&str; 3] = ["gpu_cache.json", "stats-cache.json", "models-cache.json"];
const SKIPPED_FOLDERS: [&str; 4] = ["node_modules", ".git", "cache", "marketplaces"];
/// These hold an editor's own extensions, which are thousands of files.
const EDITORS_EXTENSIONS: [&str; 3] = [".vscode/extensions", ".cursor/extensions", ".windsurf/extensions"];
/// Agents' folders that exist only in the home directory.
const ONLY_IN_HOME: [&str; 3] = [".config/opencode", ".codeium/windsurf", ".copilot"];

/// Where an entry of the table would be in `folder`. The paths need not exist.
pub fn paths_of(entry: &Entry, folder: &Path, disk: Disk) -> Vec<PathBuf> {
    if !entry.is_pattern() {
        return vec![folder.join(entry.name)];
    }
    let children = disk.children(folder).take(MOST_ENTRIES);
    let mut paths: Vec<PathBuf> = children.filter(|path| entry.matches(name_of(path))).collect();
    paths.sort();
    paths
}

/// `.env` and its siblings.
pub fn dotenv_files(folder: &Path, disk: Disk) -> Vec<PathBuf> {
    agent_files::entries(Kind::File)
        .filter(|entry| entry.holds == Holds::Variables)
        .flat_map(|entry| paths_of(entry, folder, disk))
        .collect()
}

/// All that any agent may read in `folder`, and in the agents' folders in it.
pub fn files_in(folder: &Path, disk: Disk) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for file in agent_files::entries(Kind::File) {
        paths.extend(paths_of(file, folder, disk));
    }
    for name in agent_files::folders() {
        paths.extend(in_agents_folder(&folder.join(name), disk).map(DirEntry::into_path));
    }
    paths
}

/// The user's own instructions, with what they import and what the links in the agent's folder lead to.
pub fn users_instructions(agent: &Path, home: &Path, disk: Disk) -> Vec<PathBuf> {
    let mut entries: Vec<DirEntry> = in_agents_folder(agent, disk).collect();
    for name in agent_files::folders().chain(ONLY_IN_HOME) {
        entries.extend(in_agents_folder(&home.join(name), disk).filter(is_not_settings));
    }

    let mut imports = Imports::new(home, &disk, |_| true);
    let mut found = Vec::new();
    for entry in entries {
        if agent_files::is_context(name_of(entry.path())) {
            imports.follow(entry.path().to_owned());
        }
        if entry.depth() == 1 || entry.path_is_symlink() {
            found.push(entry.into_path());
        }
    }
    found.extend(imports.into_files());
    found
}

/// The files directly inside another agent's folder may hold its keys, unless they are Markdown.
fn is_not_settings(entry: &DirEntry) -> bool {
    let is_markdown = entry.path().extension().is_some_and(|extension| extension == "md");
    entry.depth() > 1 || entry.file_type().is_dir() || is_markdown
}

/// What an agent reads in one of its folders, without the state that it keeps there.
pub fn in_agents_folder(folder: &Path, disk: Disk) -> impl Iterator<Item = DirEntry> + use<> {
    walk(folder, is_read_by_agents, disk)
}

/// What is inside a folder of code. Nothing for a file.
pub fn in_code_folder(folder: &Path, disk: Disk) -> impl Iterator<Item = DirEntry> + use<> {
    walk(folder, |entry| entry.depth() == 1 || !is_skipped(entry), disk)
}

fn walk(folder: &Path, counts: fn(&DirEntry) -> bool, _: Disk) -> impl Iterator<Item = DirEntry> + use<> {
    let entries = WalkDir::new(folder)
        .follow_links(true)
        .min_depth(1)
        .max_depth(DEEPEST)
        .sort_by_file_name();
    entries.into_iter().filter_entry(counts).take(MOST_ENTRIES).flatten()
}

fn is_read_by_agents(entry: &DirEntry) -> bool {
    if entry.depth() > 1 {
        return !is_skipped(entry);
    }
    if EDITORS_EXTENSIONS.iter().any(|folder| entry.path().ends_with(folder)) {
        return false;
    }
    let name = name_of(entry.path());
    if entry.file_type().is_dir() {
        return agent_files::entries(Kind::InFolder).any(|listed| listed.matches(name));
    }
    let Some((_, extension)) = name.rsplit_once('.') else {
        return false;
    };
    EXTENSIONS.contains(&extension) && !STATE_FILES.contains(&name)
}

fn is_skipped(entry: &DirEntry) -> bool {
    SKIPPED_FOLDERS.contains(&name_of(entry.path()))
}

/// The last part of a path. Empty if it is not UTF-8: then it matches no name in the table.
pub fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
