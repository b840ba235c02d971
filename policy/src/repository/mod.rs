//! What may pass between the user's git directory and the one that a sandbox has in its place.

pub mod refs;
pub mod settings;

use std::collections::BTreeSet;
use std::ops::Bound;

/// What git says of an object that is damaged, incomplete or against its rules.
const REFUSALS: &[&str] = &[
    "error: object ",
    "fsck",
    "bad ",
    "missing",
    "corrupt",
    "mismatch",
    "inflate",
    "unable to read",
    "Could not read",
    "unexpected type",
    "expected object",
    ", not a ",
];

/// Which side has changed something since the sandbox started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Changed {
    /// They agree.
    Neither,
    User,
    Sandbox,
    Both,
}

pub fn who_changed<T: PartialEq + ?Sized>(base: Option<&T>, users: Option<&T>, sandboxes: Option<&T>) -> Changed {
    if users == sandboxes {
        Changed::Neither
    } else if sandboxes == base {
        Changed::User
    } else if users == base {
        Changed::Sandbox
    } else {
        Changed::Both
    }
}

/// The whole name of an object, by SHA-1 or SHA-256. Git takes zeros to mean that there is none.
pub fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && is_hex(text) && text.bytes().any(|digit| digit != b'0')
}

pub fn is_hex(text: &str) -> bool {
    text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether git's complaint is about the objects themselves. Any other trouble, such as a full disk, may pass.
pub fn is_refusal(complaint: &str) -> bool {
    REFUSALS.iter().any(|words| complaint.contains(words))
}

/// Whether `name` is a folder of one of `others`, or one of them a folder of it. Git cannot hold both.
pub fn nests_with(name: &[u8], others: &BTreeSet<&[u8]>) -> bool {
    let mut slashes = (0..name.len()).filter(|position| name[*position] == b'/');
    if slashes.any(|slash| others.contains(&name[..slash])) {
        return true;
    }
    let folder = [name, b"/"].concat();
    let mut from_folder = others.range::<[u8], _>((Bound::Included(folder.as_slice()), Bound::Unbounded));
    from_folder.next().is_some_and(|other| other.starts_with(&folder))
}
