//! What one "always" answer covers, which is what its label says and no more.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::hosts::HostPattern;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rule {
    /// The programs of a table, each with its harmless options.
    Looks,
    /// The variables in front, a program, and all its subcommands, or its module or script. It is matched exactly.
    Command(String),
    Writes,
    /// Writes to one protected file or folder. The path is from the thread's own directory, or absolute outside it.
    Protected(String),
    Tool(String),
    /// What a thread's sandbox may reach.
    Host(HostPattern),
    /// Applying the unprotected files that a turn in the sandbox has changed.
    Apply,
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Looks => out.write_str("commands that only look, such as `ls`, `cat` and `git status`"),
            Self::Command(words) => write!(out, "`{words}`"),
            Self::Writes => out.write_str("writes to unprotected files"),
            Self::Protected(path) => write!(out, "writes to `{path}`"),
            Self::Tool(name) => write!(out, "the tool {name}"),
            Self::Host(pattern) => write!(out, "the host {pattern}"),
            Self::Apply => out.write_str("applying the sandbox's changes"),
        }
    }
}
