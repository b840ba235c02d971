//! Holding the values that are masked.

pub mod credentials;
mod vault;

pub use self::vault::Vault;
