//! What becomes of a path that both the user and someone else may have changed.

use std::io::{self, Read};

use git2::MergeFileInput;
use omp_acp_base::disk::Disk;
use omp_acp_policy::limits;

use super::{Ledger, Version, as_saved, looks_like};

pub enum Merged {
    Users,
    Others,
    Both { bytes: Vec<u8>, mode: u32 },
    Conflict,
}

/// `open` gives the bytes of one of the three.
pub fn merge<R: Read>(
    base: &Version,
    users: &Version,
    others: &Version,
    open: impl Fn(&Version) -> Option<R>,
) -> Merged {
    let is_same = |one: &Version, other: &Version| one == other || (one.is_folder() && other.is_folder());
    if [base, users, others]
        .iter()
        .any(|version| matches!(version, Version::Uncopied(_)))
    {
        return Merged::Conflict;
    }
    if is_same(others, base) || is_same(others, users) {
        return Merged::Users;
    }
    if is_same(users, base) {
        return Merged::Others;
    }
    // A folder that one side has removed has become a file on the other.
    match (base, users, others) {
        (Version::Folder { .. }, _, Version::Absent) => return Merged::Users,
        (Version::Folder { .. }, Version::Absent, _) => return Merged::Others,
        _ => {}
    }
    let read = |version: &Version| {
        let Version::File { content, mode } = version else {
            return None;
        };
        let mut bytes = Vec::new();
        open(version)?
            .take(limits::TEXT_FILE_BYTES)
            .read_to_end(&mut bytes)
            .ok()?;
        (bytes.len() as u64 == content.size).then_some((bytes, *mode))
    };
    let (Some(base), Some(users), Some(others)) = (read(base), read(users), read(others)) else {
        return Merged::Conflict;
    };
    match merge_bytes(&base.0, &users.0, &others.0) {
        Some(bytes) => Merged::Both {
            bytes,
            mode: merge_modes(base.1, users.1, others.1),
        },
        None => Merged::Conflict,
    }
}

impl Ledger {
    /// [`merge`] of three of its versions. `None` on a conflict.
    pub fn merged(&self, base: &Version, users: &Version, others: &Version, disk: Disk) -> io::Result<Option<Version>> {
        let open = |version: &Version| self.open(version.content()?, disk).ok();
        Ok(match merge(base, users, others, open) {
            Merged::Users => Some(users.clone()),
            Merged::Others => Some(others.clone()),
            Merged::Both { bytes, mode } => {
                let content = self.keep(&bytes[..], disk)?;
                Some(Version::File { content, mode })
            }
            Merged::Conflict => None,
        })
    }

    /// An editor's buffer, if it has all that was saved since the base. Otherwise it may lag behind its file, and
    /// this is `None`.
    pub fn with_unsaved(
        &self,
        base: &Version,
        saved: &Version,
        buffer: &str,
        disk: Disk,
    ) -> io::Result<Option<Version>> {
        let (Version::File { mode, .. }, Some(text)) = (saved, self.text(saved, disk)) else {
            return Ok(Some(saved.clone()));
        };
        if looks_like(&text, buffer) {
            return Ok(Some(saved.clone()));
        }
        let unsaved = Version::File {
            content: self.keep(as_saved(buffer, &text).as_bytes(), disk)?,
            mode: *mode,
        };
        let both = self.merged(base, saved, &unsaved, disk)?;
        Ok(both.filter(|both| *both == unsaved))
    }
}

/// `None` if the changes overlap, or the file is no text. No markers are ever made.
fn merge_bytes(base: &[u8], one: &[u8], other: &[u8]) -> Option<Vec<u8>> {
    if one == other || other == base {
        return Some(one.to_vec());
    }
    if one == base {
        return Some(other.to_vec());
    }
    if [base, one, other].iter().any(|bytes| bytes.contains(&0)) {
        return None;
    }
    let merged = git2::merge_file(&input(base), &input(one), &input(other), None).ok()?;
    merged.is_automergeable().then(|| merged.content().to_vec())
}

/// Each permission bit as the side has it that has changed it.
fn merge_modes(base: u32, one: u32, other: u32) -> u32 {
    base ^ ((base ^ one) | (base ^ other))
}

fn input(bytes: &[u8]) -> MergeFileInput<'_> {
    let mut input = MergeFileInput::new();
    input.content(bytes);
    input
}
