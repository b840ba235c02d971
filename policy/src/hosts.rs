//! The hosts that a thread's sandbox may reach.

use std::fmt;
use std::str::FromStr;

/// A host and a port that something wants to reach.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    host: String,
    port: u16,
}

impl Destination {
    /// What "always" allows of it.
    pub fn pattern(&self) -> HostPattern {
        HostPattern(self.to_string())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

/// `HOST[:PORT]`, as `--allow-host` and a stored rule have it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct HostPattern(String);

impl HostPattern {
    pub fn covers(&self, destination: &Destination) -> bool {
        self.0 == destination.to_string()
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no host")]
pub struct NotAHost(String);

impl FromStr for HostPattern {
    type Err = NotAHost;

    fn from_str(text: &str) -> Result<Self, NotAHost> {
        Ok(Self(text.to_owned()))
    }
}
