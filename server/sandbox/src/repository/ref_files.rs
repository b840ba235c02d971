//! Refs and reflogs, as git keeps them in files.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};

use omp_acp_base::folder::Folder;
use omp_acp_policy::limits;
use omp_acp_policy::repository::{is_id, refs};

use super::files::{names_in, text_of, too_many};

pub const HEAD: &str = "HEAD";
const PACKED: &str = "packed-refs";
const PACKED_HEADING: &str = "# pack-refs with:";

#[derive(Clone, PartialEq, Eq)]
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
}

pub fn head(folder: &Folder) -> RefValue {
    RefValue::read(folder, HEAD).unwrap_or(RefValue::Broken)
}

/// The refs that have a file of their own.
pub fn loose(folder: &Folder) -> io::Result<Refs> {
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

/// What the last entry in a ref's reflog says, such as `commit: Add a test`.
pub fn last_message(folder: &Folder, name: &str) -> Option<String> {
    const TAIL_BYTES: u64 = 4096;
    let (mut file, stamp) = folder.file(format!("logs/{name}")).ok()?;
    file.seek(SeekFrom::Start(stamp.size.saturating_sub(TAIL_BYTES))).ok()?;
    let mut tail = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
    let tail = String::from_utf8_lossy(&tail);
    let (_, message) = tail.lines().last()?.split_once('\t')?;
    let message = message.replace(char::is_control, " ");
    (!message.trim().is_empty()).then_some(message)
}
