//! The long-lived process: its socket, who is let in, and how it stops.

mod admission;
mod ahead;
mod lifetime;
pub mod service;
mod supervisor;

pub use self::lifetime::{Configuration, run_server, stop_signal};
pub use self::supervisor::{BindError, Listener, close_waiting_connections};
