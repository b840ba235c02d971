//! The folders on the user's `PATH`, and what their programs need beside them.

use std::path::{Path, PathBuf};

use super::{Draft, SHARED_IN_HOME, is_plain, toolchains};

const PROGRAM_FOLDERS: &[&str] = &["bin", "sbin", "shims", ".bin"];
/// What a program in `PREFIX/bin` looks for in `PREFIX`.
const PARTS: &[&str] = &["lib", "lib64", "libexec", "include", "share"];
/// A prefix with one of these is an installation and nothing else: a language's, or a version manager's.
const MARKS: &[&str] = &[
    "pyvenv.cfg",
    "conda-meta",
    "pkg/tool",
    "lib/jvm.cfg",
    "include/node/node.h",
    "libexec/pyenv",
    "libexec/rbenv",
    "libexec/nodenv",
];
/// A folder with one of these is somebody's settings or project.
const CREDENTIALS: &[&str] = &[
    ".env",
    ".netrc",
    ".pypirc",
    ".git-credentials",
    "credentials",
    "credentials.json",
    "credentials.toml",
    "auth.json",
    "settings.xml",
];
/// Each names an installation that need not be on `PATH`.
pub(super) const INSTALLATIONS: &[&str] = &["JAVA_HOME", "GOROOT", "VIRTUAL_ENV", "CONDA_PREFIX"];

/// Returns the sandbox's `PATH`.
pub(super) fn add(draft: &mut Draft) -> Vec<PathBuf> {
    let mut search_path = Vec::new();
    for entry in draft.spec.environment.search_path() {
        let named = draft.spelled_from_real_home(&entry);
        let real = if is_plain(&named) { draft.real(&named) } else { None };
        let Some(real) = real else {
            search_path.push(entry);
            continue;
        };
        add_folder(draft, &named, &real);
        search_path.push(real);
    }
    for name in INSTALLATIONS {
        if let Some(named) = draft.variable(name)
            && let Some(real) = draft.real(&named)
        {
            draft.link(&named, &real);
            add_prefix(draft, &real);
        }
    }
    search_path
}

fn add_folder(draft: &mut Draft, named: &Path, real: &Path) {
    let Some(parent) = real.parent() else {
        return;
    };
    if holds_credentials(draft, real) {
        return;
    }
    if PROGRAM_FOLDERS.iter().any(|name| real.ends_with(name)) {
        draft.show(real);
        add_prefix(draft, parent);
        return;
    }
    // The entry may be in a project, where another thread's sandbox can replace it with a link to anywhere.
    if named == real && !is_one_programs_settings(draft, real) {
        draft.show(real);
    }
}

fn add_prefix(draft: &mut Draft, prefix: &Path) {
    toolchains::hide_credentials(draft, prefix);
    if !draft.may_show(prefix) || holds_credentials(draft, prefix) {
        return;
    }
    let is_installation = MARKS.iter().any(|mark| draft.exists(&prefix.join(mark)));
    if is_installation || prefix.ends_with("node_modules") {
        draft.show(prefix);
        return;
    }
    for part in PARTS {
        let path = prefix.join(part);
        if draft.real(&path).as_ref() == Some(&path) {
            draft.show(&path);
        }
    }
}

fn holds_credentials(draft: &Draft, folder: &Path) -> bool {
    CREDENTIALS.iter().any(|name| draft.exists(&folder.join(name)))
}

/// Such as `~/.tool` and `~/.config/tool`.
fn is_one_programs_settings(draft: &Draft, folder: &Path) -> bool {
    let Some(parent) = folder.parent() else {
        return false;
    };
    let name = folder.file_name().unwrap_or_default();
    let is_dotted = parent == draft.home && name.as_encoded_bytes().starts_with(b".");
    is_dotted || SHARED_IN_HOME.iter().any(|shared| parent == draft.home.join(shared))
}
