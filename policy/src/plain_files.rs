//! The files that a rule for writes covers: inside the thread's directories, and run or obeyed by nothing.
//!
//! The same names are protected from a sandbox, except for those that ordinary tools must write.

use std::ffi::OsStr;
use std::path::Path;

use crate::agent_files;
use crate::confinement::{Confinement, Files, normalize};

/// Hidden files and folders are where git, agents, editors and shells keep what they run. These few hold nothing of that.
const HARMLESS: &[&str] = &[
    ".gitignore",
    ".gitkeep",
    ".keep",
    ".dockerignore",
    ".prettierignore",
    ".editorconfig",
    ".env.example",
];
/// The same kind of file or folder, under a name that is not hidden. `HEAD` makes its folder a repository.
const VISIBLE: &[&str] = &[
    "head",
    "node_modules",
    "venv",
    "lefthook.yml",
    "lefthook.yaml",
    "mise.toml",
];
/// Installed packages, virtual environments, build caches and build outputs. A sandbox may write them.
const CACHES: &[&str] = &[
    "node_modules",
    "bower_components",
    ".yarn",
    ".pnpm-store",
    ".npm",
    ".venv",
    "venv",
    "site-packages",
    "__pypackages__",
    "__pycache__",
    ".eggs",
    ".tox",
    ".nox",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".pytype",
    ".pdm-build",
    ".benchmarks",
    ".ipynb_checkpoints",
    "target",
    "build",
    "_build",
    ".build",
    "dist",
    "dist-newstyle",
    "coverage",
    ".nyc_output",
    "test-results",
    ".cache",
    ".tmp",
    ".temp",
    ".next",
    ".nuxt",
    ".output",
    ".svelte-kit",
    ".astro",
    ".angular",
    ".docusaurus",
    ".expo",
    ".nx",
    ".parcel-cache",
    ".react-router",
    ".swc",
    ".turbo",
    ".vite",
    ".vitest",
    ".sass-cache",
    ".jekyll-cache",
    ".gradle",
    ".kotlin",
    ".cxx",
    ".gocache",
    ".gomodcache",
    ".dart_tool",
    ".stack-work",
    ".zig-cache",
    ".elixir_ls",
    ".ccls-cache",
    ".deps",
    ".libs",
    ".phpunit.cache",
    ".terraform",
];
/// Copies of other projects, hidden files and all. They often hold submodules.
const VENDORED: &[&str] = &["vendor", "deps", "pods"];
/// Hidden files in which tools keep their results.
const RESULTS: &[&str] = &[
    ".coverage",
    ".testmondata",
    ".dmypy.json",
    ".eslintcache",
    ".stylelintcache",
    ".pnp.cjs",
    ".pnp.loader.mjs",
    ".pnp.data.json",
    ".phpunit.result.cache",
    ".rspec_status",
    ".ninja_deps",
    ".ninja_log",
    ".dirstamp",
    ".terraform.lock.hcl",
    ".ds_store",
];
/// How the hidden temporary files of tools, editors and file systems start.
const TEMPORARY_STARTS: &[&str] = &[
    ".coverage.",
    ".tmp",
    ".#",
    ".~lock.",
    "._",
    ".nfs",
    ".fuse_hidden",
    ".goutputstream-",
    ".watchman-cookie-",
];
/// How they end.
const TEMPORARY_ENDS: &[&str] = &[
    ".tmp",
    ".temp",
    ".swp",
    ".swo",
    ".swx",
    ".kate-swp",
    "~",
    ".bak",
    ".orig",
    ".rej",
    ".log",
    ".pid",
    ".lock",
    ".stamp",
    ".tsbuildinfo",
    ".o.cmd",
    ".o.d",
];
/// What git runs or obeys in a folder that `HEAD` makes a repository.
pub const OBEYED_BESIDE_HEAD: &[&str] = &["config", "config.worktree", "commondir", "hooks"];

/// The kind of folder that a name is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Project,
    /// At any depth in copies of other projects.
    Vendored,
    /// Directly in a cache. What lies deeper is not looked at.
    Cache,
}

/// What a sandbox may do with a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Protected,
    /// It may be written, with all that it holds.
    Free,
    /// A folder that may be written, and whose names are judged in their turn.
    Entered(Area),
}

pub fn treatment(name: &OsStr, is_folder: bool, area: Area) -> Treatment {
    let lower = name.to_string_lossy().to_lowercase();
    let lower = lower.as_str();
    let is_cache = CACHES.contains(&lower) || lower.starts_with(".tmp");
    let is_closed = match area {
        // Only a file of this name makes a repository.
        _ if lower == "head" => !is_folder,
        Area::Project if is_folder => !is_cache && is_protected(name),
        Area::Project => !is_cache && !is_left_by_tools(lower) && is_protected(name),
        Area::Vendored => lower == ".git",
        // No build puts these there, and they take effect as soon as someone enters the folder.
        Area::Cache => lower == ".git" || lower == ".envrc" || agent_files::folders().any(|folder| folder == lower),
    };
    if is_closed {
        return Treatment::Protected;
    }
    if !is_folder {
        return Treatment::Free;
    }
    match area {
        Area::Cache => Treatment::Free,
        Area::Vendored => Treatment::Entered(Area::Vendored),
        Area::Project if is_cache => Treatment::Entered(Area::Cache),
        Area::Project if VENDORED.contains(&lower) => Treatment::Entered(Area::Vendored),
        Area::Project => Treatment::Entered(Area::Project),
    }
}

fn is_left_by_tools(name: &str) -> bool {
    RESULTS.contains(&name)
        || TEMPORARY_STARTS.iter().any(|start| name.starts_with(start))
        || TEMPORARY_ENDS.iter().any(|end| name.ends_with(end))
}

pub fn is_plain_file(path: &Path, confinement: &Confinement, files: &impl Files) -> bool {
    if confinement.admit(path, files).is_err() {
        return false;
    }
    let real = files.resolve(path);
    let readings = [normalize(path), files.resolve(&normalize(path)), real.clone()];
    for directory in confinement.directories() {
        if readings
            .iter()
            .any(|reading| is_protected_in(directory, reading, files))
        {
            return false;
        }
    }
    let Some(existing) = files.facts(&real) else {
        return true;
    };
    // OMP starts a project's own language servers from there.
    let is_in_bin = real.parent().is_some_and(|folder| folder.ends_with("bin"));
    let is_started_by_omp = existing.is_executable && is_in_bin;
    !existing.is_special && !existing.has_other_names && !is_started_by_omp
}

/// Whether the path goes through a protected name below `directory`.
pub fn has_protected_name(directory: &Path, path: &Path) -> bool {
    path.strip_prefix(directory)
        .is_ok_and(|inside| inside.iter().any(is_protected))
}

fn is_protected_in(directory: &Path, path: &Path, files: &impl Files) -> bool {
    if has_protected_name(directory, path) {
        return true;
    }
    // A protected name may be a link to a plain one.
    let links = files.links_in(directory);
    links
        .iter()
        .any(|link| link.file_name().is_some_and(is_protected) && path.starts_with(files.resolve(link)))
}

fn is_protected(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_lowercase();
    if name.starts_with('.') {
        return !HARMLESS.contains(&name.as_str());
    }
    agent_files::is_code_file(&name) || VISIBLE.contains(&name.as_str()) || name.ends_with(".code-workspace")
}
