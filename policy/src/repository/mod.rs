//! What may pass between the user's git directory and the one that a sandbox has in its place.

pub mod refs;
pub mod settings;

/// Which side has changed something since the two last agreed.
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
