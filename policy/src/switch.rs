//! The switch that the socket is behind.

use std::ffi::OsStr;

pub const VARIABLE: &str = "OMP_ACP_SERVER";

/// `EX_CONFIG`. Service managers are told not to restart on it.
pub const EXIT_CONFIG: u8 = 78;

/// Whoever holds one knows that the switch is on. Only [`check`] makes one.
#[derive(Debug)]
pub struct ServerEnabled(());

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SwitchOff {
    #[error("the socket is off: {VARIABLE} is not set. Run `{VARIABLE}=1 omp-acp serve`")]
    Unset,
    #[error("the socket is off: {VARIABLE} is {0:?}, and only exactly \"1\" turns it on")]
    NotOne(String),
}

pub fn check(value: Option<&OsStr>) -> Result<ServerEnabled, SwitchOff> {
    match value {
        Some(value) if value == "1" => Ok(ServerEnabled(())),
        Some(value) => Err(SwitchOff::NotOne(value.to_string_lossy().into_owned())),
        None => Err(SwitchOff::Unset),
    }
}
