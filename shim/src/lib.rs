//! An owner's way to the daemon, shared by the shim and the `omp-acp` commands.

pub mod bridge;
pub mod editor;
pub mod handshake;
pub mod state;
