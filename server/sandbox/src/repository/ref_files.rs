//! Refs and reflogs, as git keeps them in files.

use std::collections::BTreeMap;
use std::io::{
    Read, Seek, SeekFrom, {self},
};

use omp_acp_policy::limits;
use omp_acp_policy::repository::{is_id, refs};
use serde::{Deserialize, Serialize};

use super::folder::{Folder, busy, split, too_many};

const PACKED: &str = "packed-refs";
const PACKED_HEADING: &str = "# pack-refs with:";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Value {
    Id(String),
    Symbolic(String),
    Broken,
}

/// By their full names. `HEAD` is among them.
pub type Refs = BTreeMap<String, Value>;

impl Value {
    fn read(folder: &Folder, name: &str) -> Option<Self> {
        let Some(text) = folder.text(name) else {
            return folder.has(name).then_some(Self::Broken);
        };
        Some(match text.strip_prefix("ref: ") {
            Some(target) if refs::is_valid(target) => Self::Symbolic(target.to_owned()),
            None if is_id(&text) => Self::Id(text),
            _ => Self::Broken,
        })
    }

    pub fn id(&self) -> Option<&str> {
        match self {
            Self::Id(id) => Some(id),
            _ => None,
        }
    }

    pub fn line(&self) -> String {
        match self {
            Self::Id(id) => format!("{id}\n"),
            Self::Symbolic(target) => format!("ref: {target}\n"),
            Self::Broken => String::new(),
        }
    }
}

pub fn head(folder: &Folder) -> Value {
    Value::read(folder, "HEAD").unwrap_or(Value::Broken)
}

/// The branch that `HEAD` is on.
pub fn branch(refs: &Refs) -> Option<&str> {
    match refs.get("HEAD")? {
        Value::Symbolic(target) => Some(target),
        _ => None,
    }
}

/// The folders below `refs`, and all else that is there.
pub fn walk(folder: &Folder) -> io::Result<(Vec<String>, Vec<String>)> {
    let mut folders = Vec::new();
    let mut files = Vec::new();
    let mut unexplored = vec!["refs".to_owned()];
    while let Some(parent) = unexplored.pop() {
        for name in folder.names(&parent)? {
            let path = format!("{parent}/{name}");
            if !refs::is_valid(&path) || path.split('/').count() > limits::GIT_DEPTH {
                continue;
            }
            if folder.has_folder(&path) {
                unexplored.push(path);
            } else {
                files.push(path);
            }
        }
        folders.push(parent);
        if files.len() + folders.len() + unexplored.len() > limits::GIT_ENTRIES {
            return Err(too_many("refs", limits::GIT_ENTRIES));
        }
    }
    Ok((folders, files))
}

/// The refs that have a file of their own. Read them before the packed ones: git packs a ref, and then removes its file.
pub fn loose(folder: &Folder) -> io::Result<Refs> {
    let mut found = Refs::new();
    for name in walk(folder)?.1 {
        if let Some(value) = Value::read(folder, &name) {
            found.insert(name, value);
        }
    }
    Ok(found)
}

/// `None` if there is no such file.
pub fn packed(folder: &Folder) -> io::Result<Option<Refs>> {
    let Some(bytes) = folder.read(PACKED, limits::GIT_LIST_BYTES)? else {
        return Ok(None);
    };
    if bytes.is_empty() {
        return Ok(None);
    }
    let damaged = || io::Error::other("packed-refs is damaged");
    let text = String::from_utf8_lossy(&bytes);
    let mut found = Refs::new();
    for line in text.strip_suffix('\n').ok_or_else(damaged)?.split('\n') {
        if line.starts_with(PACKED_HEADING) || line.starts_with('^') {
            continue;
        }
        let (id, name) = line.split_once(' ').filter(|(id, _)| is_id(id)).ok_or_else(damaged)?;
        if refs::is_valid(name) && !name.contains(char::REPLACEMENT_CHARACTER) {
            found.insert(name.to_owned(), Value::Id(id.to_owned()));
        }
        if found.len() > limits::GIT_ENTRIES {
            return Err(too_many(PACKED, limits::GIT_ENTRIES));
        }
    }
    Ok(Some(found))
}

/// A ref that is to change in the sandbox's git directory.
pub struct Change {
    pub name: String,
    pub seen: Option<Value>,
    pub wanted: Option<Value>,
}

/// Changes all or none. The refs go into `packed-refs`, so that the loss of a ref's own file deletes nothing.
pub fn put(private: &Folder, changes: &[Change]) -> io::Result<()> {
    let packed_lock = private.lock(PACKED)?;
    let mut packed = packed(private).unwrap_or_default().unwrap_or_default();
    let mut locks = Vec::new();
    let mut overruled = Vec::new();
    for Change { name, seen, wanted } in changes {
        if name == "HEAD" || seen.is_some() {
            private.make_anyway(split(name).0)?;
            locks.push(private.lock(name)?);
        }
        let loose = if private.has_folder(name) && name != "HEAD" {
            None
        } else {
            Value::read(private, name)
        };
        if loose.as_ref().or(packed.get(name)) != seen.as_ref() {
            return Err(busy(name));
        }
        match wanted {
            Some(value @ Value::Id(_)) if name != "HEAD" => {
                packed.insert(name.clone(), value.clone());
                if loose.is_some() {
                    overruled.push((name, None));
                }
            }
            _ => {
                packed.remove(name);
                overruled.push((name, wanted.as_ref().map(Value::line)));
            }
        }
    }
    let mut lines = vec![format!("{PACKED_HEADING} sorted \n")];
    for (name, value) in &packed {
        lines.push(format!("{} {name}\n", value.id().unwrap_or_default()));
    }
    packed_lock.commit(lines.concat().as_bytes(), None)?;
    for (name, line) in overruled {
        private.set(name, line.as_ref().map(String::as_bytes))?;
        if line.is_none() && !packed.contains_key(name) {
            // The log of `a/b` would be in the way of a branch `a`.
            private.remove(&format!("logs/{name}"))?;
        }
    }
    Ok(())
}

/// What the last entry in a ref's reflog says, such as `commit: Add a test`.
pub fn last_message(folder: &Folder, name: &str) -> Option<String> {
    const TAIL_BYTES: u64 = 4096;
    let mut file = folder.file(&format!("logs/{name}")).ok()?;
    let length = file.metadata().ok()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES))).ok()?;
    let mut tail = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
    let tail = String::from_utf8_lossy(&tail);
    let (_, message) = tail.lines().last()?.split_once('\t')?;
    Some(message.replace(char::is_control, " "))
}

/// The worktrees that share the refs, other than the one of `git_directory`: each one's name, and its branch.
pub fn other_worktrees(common: &Folder, git_directory: &Folder, is_bare: bool) -> io::Result<Vec<(String, String)>> {
    let mut folders = Vec::new();
    if !is_bare {
        folders.push(("main-worktree".to_owned(), String::new()));
    }
    for name in common.names("worktrees")? {
        let prefix = format!("worktrees/{name}/");
        folders.push((name, prefix));
    }
    let mut found = Vec::new();
    for (name, prefix) in folders {
        if common.path().join(&prefix) == git_directory.path() {
            continue;
        }
        for file in ["HEAD", "rebase-merge/head-name", "rebase-apply/head-name"] {
            let text = common.text(&format!("{prefix}{file}")).unwrap_or_default();
            let branch = text.trim_start_matches("ref: ");
            if refs::is_valid(branch) {
                found.push((name.clone(), branch.to_owned()));
            }
        }
    }
    Ok(found)
}
