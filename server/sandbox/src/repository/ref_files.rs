//! Refs and reflogs, as git keeps them in files.

use std::collections::BTreeMap;
use std::io;

use omp_acp_base::folder::Folder;
use omp_acp_policy::limits;
use omp_acp_policy::repository::{is_id, refs};
use serde::{Deserialize, Serialize};

use super::files::{names_in, text_of, too_many};

pub const HEAD: &str = "HEAD";
pub const STASH_WORD: &str = "stash";
const PACKED: &str = "packed-refs";
const PACKED_HEADING: &str = "# pack-refs with:";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RefValue {
    Id(String),
    Symbolic(String),
    Broken,
}

/// By their full names. `HEAD` is among them.
pub type Refs = BTreeMap<String, RefValue>;

impl RefValue {
    fn read(folder: &Folder, name: &str) -> Option<Self> {
        let Some(text) = text_of(folder, name) else {
            return folder.has(name).then_some(Self::Broken);
        };
        Some(Self::parse(&text))
    }

    pub fn parse(text: &str) -> Self {
        match text.strip_prefix("ref: ") {
            Some(target) if refs::is_valid(target) => Self::Symbolic(target.to_owned()),
            None if is_id(text) => Self::Id(text.to_owned()),
            _ => Self::Broken,
        }
    }

    /// As its file has it.
    pub fn text(&self) -> String {
        match self {
            Self::Id(id) => id.clone(),
            Self::Symbolic(target) => format!("ref: {target}"),
            Self::Broken => String::new(),
        }
    }

    pub fn id(&self) -> Option<&str> {
        match self {
            Self::Id(id) => Some(id),
            _ => None,
        }
    }
}

/// The refs that pass between two repositories. `own` has `HEAD`, and `common` the others.
pub fn read(own: &Folder, common: &Folder) -> io::Result<Refs> {
    // Git packs a ref and then removes its file, so the files are read first.
    let loose = loose(common)?;
    let mut all = packed(common)?.unwrap_or_default();
    all.extend(loose);
    all.retain(|name, _| refs::is_shown(name));
    all.extend(RefValue::read(own, HEAD).map(|head| (HEAD.to_owned(), head)));
    Ok(all)
}

/// The commits that only a stash or a detached `HEAD` holds, each with a word for that.
pub fn unnamed(folder: &Folder) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for line in text_of(folder, &format!("logs/{}", refs::STASH))
        .unwrap_or_default()
        .lines()
    {
        if let Some(id) = line.split(' ').nth(1).filter(|id| is_id(id)) {
            found.insert(id.to_owned(), STASH_WORD.to_owned());
        }
    }
    // A commit that was made here has a file of its own.
    if let Some(RefValue::Id(id)) = RefValue::read(folder, HEAD)
        && folder.has(format!("objects/{}/{}", &id[..2], &id[2..]))
    {
        found.insert(id, "detached".to_owned());
    }
    found
}

/// The refs that have a file of their own.
fn loose(folder: &Folder) -> io::Result<Refs> {
    let mut found = Refs::new();
    let mut entries = 0;
    let mut unexplored = vec!["refs".to_owned()];
    while let Some(parent) = unexplored.pop() {
        for name in names_in(folder, &parent)? {
            let path = format!("{parent}/{name}");
            if !refs::is_valid(&path) || path.split('/').count() > limits::GIT_DEPTH {
                continue;
            }
            entries += 1;
            if entries > limits::GIT_ENTRIES {
                return Err(too_many("refs"));
            }
            if folder.has_folder(&path) {
                unexplored.push(path);
            } else if let Some(value) = RefValue::read(folder, &path) {
                found.insert(path, value);
            }
        }
    }
    Ok(found)
}

/// `None` if there is no such file.
fn packed(folder: &Folder) -> io::Result<Option<Refs>> {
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
            found.insert(name.to_owned(), RefValue::Id(id.to_owned()));
        }
        if found.len() > limits::GIT_ENTRIES {
            return Err(too_many(PACKED));
        }
    }
    Ok(Some(found))
}

/// Into a new git directory. The ids go into `packed-refs`, so that the loss of a ref's own file deletes nothing.
pub fn write(folder: &Folder, refs: &Refs) -> io::Result<()> {
    let mut packed = vec![format!("{PACKED_HEADING} sorted \n")];
    for (name, value) in refs {
        match value {
            RefValue::Id(id) if name == HEAD => folder.write(HEAD, format!("{id}\n"))?,
            RefValue::Id(id) => packed.push(format!("{id} {name}\n")),
            RefValue::Symbolic(target) => folder.write(name, format!("ref: {target}\n"))?,
            RefValue::Broken => {}
        }
    }
    folder.write(PACKED, packed.concat())
}
