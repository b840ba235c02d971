//! What a thread and an agent say to each other, in our own terms.

mod agent;
mod command;
mod context;
mod error;
mod event;
mod feature;
mod history;
mod launcher;
mod listener;
mod promise;
mod trial_result;
mod watching;

pub use self::agent::*;
pub use self::command::*;
pub use self::context::RuntimeContext;
pub use self::error::RuntimeError;
pub use self::event::*;
pub use self::feature::Feature;
pub use self::history::*;
pub(crate) use self::launcher::Executable;
pub use self::launcher::Launcher;
pub use self::listener::*;
pub use self::promise::Promise;
pub use self::trial_result::{TrialResult, Trials};
pub use self::watching::Watching;
