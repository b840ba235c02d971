//! The long-lived process: its socket, who is let in, and how it stops.

mod admission;
mod early_trial;
mod lifetime;
pub mod service;
mod supervisor;

pub use self::lifetime::{Configuration, Serving, run_server, stop_signal};
pub use self::supervisor::{BindError, DaemonSocket, close_waiting_connections};
