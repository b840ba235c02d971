//! What OMP, pi and gsd have in common: most of a protocol, a guard's questions, and a format of history.
//! Agents with no history of their own borrow that format.

pub mod buffers;
pub mod calls;
pub mod decoder;
mod dialogs;
mod form;
pub mod frames;
pub mod gate;
mod guard;
pub mod history;
mod link;
pub mod mentions;
pub mod messages;
mod output;
pub mod path_readings;
pub mod request_start;
pub mod stream;
mod subagents;
pub mod targets;
mod titles;
pub mod tools;

pub use self::link::Link;

/// The guard's end of its channel, for each dialect to embed with its own files.
pub const CHANNEL: (&str, &str) = ("pi_rpc/channel.ts", include_str!("channel.ts"));
pub const GIT: (&str, &str) = ("pi_rpc/git.ts", include_str!("git.ts"));
