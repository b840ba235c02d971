//! The project's files before and after a turn, and the way back. It knows no agent and no ACP.
//!
//! The [`Watcher`] sees what changes while a call runs, and writes that into the thread's [`Ledger`].

pub mod any_path;
mod backlog;
pub mod diff;
#[cfg(test)]
mod fixture;
mod ledger;
#[cfg(test)]
mod ledger_tests;
mod look;
mod merge;
mod net;
mod old_copies;
mod prune;
pub mod restore;
#[cfg(test)]
mod tests;
mod timeline;
mod version;
mod watch;

pub use self::ledger::{Entry, Ledger, append, read_lines};
pub use self::look::{as_saved, look, look_only, looks_like};
pub use self::merge::{merge_bytes, merge_modes};
pub use self::net::{Net, NetChanges, RefMove, Side};
pub use self::prune::prune;
pub use self::restore::{Fate, Way};
pub use self::timeline::{Began, Mark, PastTurn, Timeline, TurnId};
pub use self::version::{Change, Content, Uncopied, Version};
pub use self::watch::{GitRules, IgnoreFile, Named, OuterRules, Owner, Reach, WatchedCall, Watcher};
