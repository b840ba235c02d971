//! The contract between a thread and any agent, in our own terms.

mod command;
mod context;
mod contract;
mod error;
mod event;
mod feature;
mod listener;
mod project_files;
pub mod proof;
pub mod startup;
mod user_files;

pub use self::command::*;
pub use self::context::RuntimeContext;
pub use self::contract::*;
pub use self::error::RuntimeError;
pub use self::event::*;
pub use self::feature::Feature;
pub use self::listener::*;
pub use self::project_files::ProjectFiles;
pub use self::startup::Startup;
pub use self::user_files::{UserFiles, with_dotenv};
