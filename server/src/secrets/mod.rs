//! Finding and holding the values that are masked.

pub mod credentials;
mod vault;

pub use self::credentials::Credentials;
pub use self::vault::Vault;
