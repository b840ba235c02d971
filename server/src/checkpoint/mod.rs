//! The project's files before and after a turn, and the way back. It knows no agent and no ACP.
//!
//! The [`Watcher`] sees what changes while a call runs, and writes that into the thread's [`Ledger`].

pub mod diff;
mod ledger;
mod look;
mod net;
mod timeline;
mod version;

pub use self::ledger::{Entry, Ledger};
pub use self::look::{look, looks_like};
pub use self::net::{Net, NetChanges};
pub use self::timeline::{Began, Mark, PastTurn, Timeline, TurnId};
pub use self::version::{Change, Content, Uncopied, Version};
