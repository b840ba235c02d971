//! Shows that this machine can make a sandbox that holds, before one is offered.

/// Why the mode `sandbox` cannot be had.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Unavailable {
    /// A clause, such as "bubblewrap is not installed".
    pub cause: String,
    /// Whole sentences that say what to do.
    pub fix: String,
}
