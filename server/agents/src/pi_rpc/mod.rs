//! What OMP, pi and gsd have in common: most of a protocol, a guard's questions, and a format of history.
//! Agents with no history of their own borrow that format.

pub(crate) mod buffers;
pub(crate) mod calls;
pub mod decoder;
mod dialogs;
mod form;
pub(crate) mod frames;
pub(crate) mod gate;
mod guard;
pub(crate) mod history;
mod judge;
pub(crate) mod mentions;
pub(crate) mod messages;
mod notices;
mod output;
pub(crate) mod path_readings;
mod pursuits;
pub(crate) mod request_start;
mod runtime;
pub mod stream;
mod subagents;
pub(crate) mod targets;
mod titles;
pub(crate) mod tools;

pub(crate) use self::frames::SideAnswer;
pub(crate) use self::judge::Judge;
pub(crate) use self::pursuits::Pursuits;
pub(crate) use self::runtime::RpcRuntime;

/// The guard's end of its channel, for each dialect to embed with its own files.
pub(crate) const CHANNEL: (&str, &str) = ("pi_rpc/channel.ts", include_str!("channel.ts"));
pub(crate) const GIT: (&str, &str) = ("pi_rpc/git.ts", include_str!("git.ts"));
