//! The project's files before and after a turn, and the way back. It knows no agent and no ACP.
//!
//! The [`Watcher`] sees what changes while a call runs, and writes that into the thread's [`Ledger`].

pub mod any_path;
mod backlog;
pub mod diff;
mod entry;
#[cfg(test)]
mod fixture;
mod fork;
mod ledger;
#[cfg(test)]
mod ledger_tests;
mod lines;
mod look;
mod merge;
mod net;
mod old_copies;
mod prune;
mod replaced;
pub mod restore;
#[cfg(test)]
mod shared_tests;
#[cfg(test)]
mod tests;
mod timeline;
mod version;
mod watch;

pub use self::entry::Entry;
pub use self::ledger::Ledger;
pub use self::lines::{append, read_lines};
pub use self::look::{as_saved, look, look_only, looks_like};
pub use self::merge::{Merged, merge};
pub use self::net::{Checkout, HeadPlace, HeldBecause, Net, NetChanges, RefMove, Side};
pub use self::prune::prune;
pub use self::restore::{Fate, Way};
pub use self::timeline::{Began, Mark, PastTurn, Timeline, TurnId, Undo};
pub use self::version::{Change, Content, Uncopied, Version};
pub use self::watch::{
    GitRules, IgnoreFile, Named, OuterRules, Owner, Reach, WatchedCall, Watcher, has_open_call, recover,
};
