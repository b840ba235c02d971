//! What a thread and an agent say to each other, in our own terms.

mod agent;
mod command;
mod context;
mod error;
mod event;
mod feature;
mod findings;
mod history;
mod launcher;
mod listener;
mod promise;
mod watching;

pub use self::agent::*;
pub use self::command::*;
pub use self::context::RuntimeContext;
pub use self::error::RuntimeError;
pub use self::event::*;
pub use self::feature::Feature;
pub use self::findings::{Executable, Findings, TrialModel, Trials};
pub use self::history::*;
pub use self::launcher::Launcher;
pub use self::listener::*;
pub use self::promise::Promise;
pub use self::watching::Watching;
