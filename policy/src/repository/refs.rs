//! The names of refs, and which way each may pass.

const BRANCHES: &str = "refs/heads/";
pub const STASH: &str = "refs/stash";

/// These only name objects. Others change what git does, or claim to tell what a remote has.
const CARRIED_BACK: &[&str] = &[BRANCHES, "refs/tags/", "refs/notes/"];
/// Each work tree has its own.
const PER_WORK_TREE: &[&str] = &["refs/bisect/", "refs/worktree/", "refs/rewritten/"];

/// By git's rules, which also make it a relative path that stays below `refs`.
pub fn is_valid(name: &str) -> bool {
    let is_forbidden = |letter: char| letter.is_ascii_control() || " ~^:?*[\\".contains(letter);
    let is_valid_part = |part: &str| !part.is_empty() && !part.starts_with('.') && part.strip_suffix(".lock").is_none();
    name.starts_with("refs/")
        && !name.contains(is_forbidden)
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
        && name.split('/').all(is_valid_part)
}

/// Whether the sandbox starts with this ref. It has a stash of its own.
pub fn is_shown(name: &str) -> bool {
    name != STASH && !PER_WORK_TREE.iter().any(|folder| name.starts_with(folder))
}

pub fn is_carried_back(name: &str) -> bool {
    let Some(short) = CARRIED_BACK.iter().find_map(|folder| name.strip_prefix(folder)) else {
        return false;
    };
    // A command would take it for something else.
    let is_misleading = short == "HEAD" || short.starts_with('-') || super::is_id(short);
    is_valid(name) && !is_misleading
}

pub fn is_branch(name: &str) -> bool {
    name.starts_with(BRANCHES) && is_carried_back(name)
}

/// Where the sandbox's `id` is kept when the ref `name` cannot have it.
pub fn keeping_name(name: &str, id: &str) -> String {
    let last_part = name.rsplit('/').next().unwrap_or(name);
    let short_name: String = last_part.chars().take(40).collect();
    let short_id: String = id.chars().take(10).collect();
    let is_tag = name.starts_with("refs/tags/");
    let folder = if is_tag { "refs/tags/" } else { BRANCHES };
    format!("{folder}sandbox-{short_name}-{short_id}")
}
