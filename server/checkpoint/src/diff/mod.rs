//! What turns have changed, for a person to read or for `git apply`.

mod hunks;
mod notes;
mod patch;
mod review;
#[cfg(test)]
mod tests;

use std::io::{self, Read};

use omp_acp_base::disk::Disk;

pub use self::hunks::{Hunk, Sign, hunks};
pub use self::notes::{held, name};
pub use self::patch::{Extent, FilePatch, patch};
pub use self::review::{FileDiff, Review, review};
use super::{Content, Ledger, NetChanges, Uncopied};

/// Turns that have been taken back are in neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    LastTurn,
    Thread,
}

pub fn changes(ledger: &Ledger, scope: Scope, disk: Disk) -> io::Result<NetChanges> {
    let standing = ledger.timeline(disk)?.standing;
    let first = match scope {
        Scope::LastTurn => standing.len().saturating_sub(1),
        Scope::Thread => 0,
    };
    let mut turns: Vec<_> = standing[first..].iter().map(|turn| turn.began.turn).collect();
    // Of what was done in a sandbox, only what was applied has changed the project.
    turns.retain(|turn| scope == Scope::LastTurn || !ledger.is_on_copy(*turn, disk));
    ledger.changes(&turns, disk)
}

/// Why a change has no diff. Each reads as the end of a sentence about its file.
#[derive(Debug, thiserror::Error)]
enum Omitted {
    #[error(transparent)]
    Uncopied(#[from] Uncopied),
    #[error("it is too large for a diff")]
    TooLarge,
    #[error("the review has reached its limit, so use `omp-acp diff`")]
    NoRoom,
    #[error("it is not text")]
    NotText,
    #[error("its name is not UTF-8")]
    OddName,
    #[error("it is outside the thread's directory")]
    Outside,
    #[error("git applies no patch to `.git`")]
    InGit,
    #[error("a patch cannot hold this change of permissions")]
    Permissions,
    #[error("{}", .0.message())]
    Failed(#[from] git2::Error),
}

/// A whole copy. The caller has compared its size with a limit.
fn read(ledger: &Ledger, content: &Content, disk: Disk) -> Result<Vec<u8>, Uncopied> {
    let copy = ledger.open(content, disk).map_err(|_| Uncopied::Lost)?;
    let mut bytes = Vec::new();
    let outcome = copy.take(content.size + 1).read_to_end(&mut bytes);
    if outcome.is_err() || bytes.len() as u64 != content.size {
        return Err(Uncopied::Lost);
    }
    Ok(bytes)
}
