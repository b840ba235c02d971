//! What a call would do, and the rules that it therefore falls under.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::confinement::{Confinement, Files};
use crate::hosts::Destination;
use crate::plain_files::is_plain_file;
use crate::rule::Rule;
use crate::{protected_files, shell};

/// What a call would do, as far as its agent's driver can tell. Paths are absolute.
#[derive(Clone, Debug)]
pub enum Effect {
    Command {
        line: String,
        cwd: PathBuf,
        /// The line's commands that the user's own patterns allow.
        allowed: Vec<String>,
    },
    Writes(Vec<PathBuf>),
    Tool(String),
    /// A connection out of a sandbox.
    Host(Destination),
    /// The kernel keeps it inside a sandbox.
    Confined(Box<Self>),
    Unknown,
}

/// The rules that a call falls under.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub rules: BTreeSet<Rule>,
    /// A rule for each program that only looks, such as `git log`. Together they do as well as [`Rule::Looks`].
    pub instead_of_looks: BTreeSet<Rule>,
    /// Whether they cover all that it does.
    pub is_whole: bool,
    /// It is known to be a write, or a tool that a rule can name. Anything else may run a command.
    pub is_write_or_tool: bool,
    pub is_confined: bool,
}

impl Needs {
    /// Of an action that one rule names whole.
    pub fn one(rule: Rule) -> Self {
        Self {
            rules: [rule].into(),
            is_whole: true,
            is_write_or_tool: true,
            ..Self::default()
        }
    }
}

impl Effect {
    pub fn needs(&self, confinement: &Confinement, files: &impl Files) -> Needs {
        match self {
            Self::Unknown => Needs::default(),
            Self::Tool(name) => Needs::one(Rule::Tool(name.clone())),
            Self::Host(destination) => Needs::one(Rule::Host(destination.pattern())),
            Self::Confined(effect) => Needs {
                is_confined: true,
                ..effect.needs(confinement, files)
            },
            Self::Writes(paths) => needs_of_writes(paths, confinement, files),
            Self::Command { line, cwd, allowed } => shell::needs(line, cwd, allowed, confinement, files),
        }
    }
}

fn needs_of_writes(paths: &[PathBuf], confinement: &Confinement, files: &impl Files) -> Needs {
    let mut needs = Needs {
        is_whole: !paths.is_empty(),
        is_write_or_tool: true,
        ..Needs::default()
    };
    for path in paths {
        if is_plain_file(path, confinement, files) {
            needs.rules.insert(Rule::Writes);
        } else if let Some(rule) = protected_files::rule_for(path, confinement, files) {
            needs.rules.insert(rule);
        } else {
            needs.is_whole = false;
        }
    }
    // Nothing can allow such a call, but whoever has rejected writes has rejected it too.
    if !needs.is_whole {
        needs.rules.insert(Rule::Writes);
    }
    needs
}
