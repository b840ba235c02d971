//! What becomes of a path that both sides may have changed. Nothing here touches the disk.

use std::io::Read;

use omp_acp_checkpoint::{Version, merge_bytes, merge_modes};
use omp_acp_policy::limits;

pub enum Merged {
    Users,
    Copys,
    Both { bytes: Vec<u8>, mode: u32 },
    Conflict,
}

/// `open` gives the bytes of one of the three.
pub fn merge<R: Read>(
    base: &Version,
    users: &Version,
    copys: &Version,
    open: impl Fn(&Version) -> Option<R>,
) -> Merged {
    let is_same = |one: &Version, other: &Version| one == other || (one.is_folder() && other.is_folder());
    if [base, users, copys]
        .iter()
        .any(|version| matches!(version, Version::Uncopied(_)))
    {
        return Merged::Conflict;
    }
    if is_same(copys, base) || is_same(copys, users) {
        return Merged::Users;
    }
    if is_same(users, base) {
        return Merged::Copys;
    }
    // A folder that one side has removed has become a file on the other.
    match (base, users, copys) {
        (Version::Folder { .. }, _, Version::Absent) => return Merged::Users,
        (Version::Folder { .. }, Version::Absent, _) => return Merged::Copys,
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
    let (Some(base), Some(users), Some(copys)) = (read(base), read(users), read(copys)) else {
        return Merged::Conflict;
    };
    match merge_bytes(&base.0, &users.0, &copys.0) {
        Some(bytes) => Merged::Both {
            bytes,
            mode: merge_modes(base.1, users.1, copys.1),
        },
        None => Merged::Conflict,
    }
}
