//! What one "always" answer covers, which is what its label says and no more.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rule {
    /// A program and its subcommand.
    Command(String),
    Writes,
    Tool(String),
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(words) => write!(out, "`{words}`"),
            Self::Writes => out.write_str("writes inside the project"),
            Self::Tool(name) => write!(out, "the tool {name}"),
        }
    }
}
