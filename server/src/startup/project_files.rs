//! What in a project would run in an agent or configure it. This only decides whether to ask: an untrusted
//! project's files stay closed whether or not they are named here.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::disk::Disk;

/// A question names no more.
const MOST: usize = 40;
/// In an agent's own folder, these are instructions.
const TEXT: [&str; 7] = [
    "AGENTS.md",
    "RULES.md",
    "rules",
    "skills",
    "instructions",
    ".gitignore",
    ".DS_Store",
];
/// What agents load from each other's folders.
const SHARED: [&str; 14] = [
    "agents",
    "commands",
    "extensions",
    "hooks",
    "plugins",
    "prompts",
    "tools",
    "workflows",
    "config.toml",
    "settings.json",
    "mcp.json",
    ".mcp.json",
    "mcp_config.json",
    "lsp.json",
];

pub struct ProjectFiles {
    /// Folders in which all but instructions counts.
    pub own_folders: &'static [&'static str],
    pub shared_folders: &'static [&'static str],
    /// In the working directory.
    pub files: &'static [&'static str],
}

impl ProjectFiles {
    /// For an agent whose discovery we do not know.
    pub const ANY: Self = Self {
        own_folders: &[".omp", ".pi", ".gsd", ".zot", ".otto"],
        shared_folders: &[
            ".claude",
            ".codex",
            ".gemini",
            ".opencode",
            ".cursor",
            ".windsurf",
            ".agent",
            ".agents",
        ],
        files: &[
            ".env",
            ".env.local",
            ".env.development",
            ".env.production",
            "bunfig.toml",
            ".mcp.json",
            "mcp.json",
            ".vscode/mcp.json",
            "opencode.json",
            "opencode.jsonc",
            "ssh.json",
            ".ssh.json",
            "lsp.json",
            ".lsp.json",
        ],
    };

    /// As the user would name them from `cwd`. The folders in the home directory are the user's own.
    pub fn found(&self, cwd: &Path, home: &Path, disk: Disk) -> Vec<String> {
        let mut found: Vec<PathBuf> = self
            .files
            .iter()
            .filter(|_| cwd != home)
            .map(|name| cwd.join(name))
            .collect();
        for folder in cwd.ancestors().filter(|folder| *folder != home) {
            let own = self
                .own_folders
                .iter()
                .flat_map(|name| disk.children(&folder.join(name)).take(MOST));
            found.extend(own.filter(|path| !TEXT.iter().any(|text| path.ends_with(text))));
            found.extend(
                self.shared_folders
                    .iter()
                    .flat_map(|name| SHARED.map(|entry| folder.join(name).join(entry))),
            );
        }
        let each = |path: PathBuf| match disk.folder_inode(&path) {
            Some(_) => disk.children(&path).take(MOST).collect(),
            None => Vec::from_iter(disk.exists(&path).then_some(path)),
        };
        let names: BTreeSet<String> = found
            .into_iter()
            .flat_map(each)
            .map(|path| path.strip_prefix(cwd).unwrap_or(&path).display().to_string())
            .collect();
        names.into_iter().take(MOST).collect()
    }
}
