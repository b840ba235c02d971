//! What an "always" answer covers, which is what its label says and no more.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::approval::Always;
use crate::authority::Authority;
use crate::confinement::{Confinement, Files, normalize};
use crate::limits;
use crate::shell::{self, Part};

/// Hidden files and folders are where git, agents, editors and shells keep what they run. These few hold nothing of that.
const HARMLESS: [&str; 7] =
    [".gitignore", ".gitkeep", ".keep", ".dockerignore", ".prettierignore", ".editorconfig", ".env.example"];
/// The same kind of file, under a name that is not hidden. `HEAD` makes its folder a repository.
const VISIBLE: [&str; 12] = [
    "bunfig.toml",
    "mcp.json",
    "lsp.json",
    "lsp.yml",
    "lsp.yaml",
    "ssh.json",
    "opencode.json",
    "opencode.jsonc",
    "mise.toml",
    "lefthook.yml",
    "node_modules",
    "head",
];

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

/// What a call would do, as far as its agent's driver can tell. Paths are absolute.
#[derive(Clone, Debug)]
pub enum Effect {
    Command { line: String, cwd: PathBuf },
    Writes(Vec<PathBuf>),
    Tool(String),
    Unknown,
}

/// The rules that a call falls under.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub rules: BTreeSet<Rule>,
    /// Whether they cover all that it does.
    pub is_whole: bool,
}

impl Effect {
    pub fn needs(&self, confinement: &Confinement, files: &impl Files) -> Needs {
        let is_plain = |path: &PathBuf| is_plain_file(path, confinement, files);
        match self {
            Self::Unknown => Needs::default(),
            Self::Tool(name) => Needs { rules: [Rule::Tool(name.clone())].into(), is_whole: true },
            Self::Writes(paths) => {
                Needs { rules: [Rule::Writes].into(), is_whole: !paths.is_empty() && paths.iter().all(is_plain) }
            }
            Self::Command { line, cwd } => {
                let parts = shell::parts(line);
                let stays = !parts.contains(&Part::Runs("cd".to_owned()));
                let is_covered = |part: &Part| match part {
                    Part::Runs(_) => true,
                    Part::Reads(path) => stays && confinement.admit(&cwd.join(path), files).is_ok(),
                    Part::Writes(path) => stays && is_plain(&cwd.join(path)),
                    Part::Unknown => false,
                };
                let rule = |part: &Part| match part {
                    Part::Runs(words) => Some(Rule::Command(words.clone())),
                    Part::Writes(_) => Some(Rule::Writes),
                    Part::Reads(_) | Part::Unknown => None,
                };
                let is_whole =
                    !parts.is_empty() && parts.iter().all(is_covered) && confinement.admit(cwd, files).is_ok();
                Needs { rules: parts.iter().filter_map(rule).collect(), is_whole }
            }
        }
    }
}

/// Inside the thread's directories, and not a file that would make code run or widen a permission.
fn is_plain_file(path: &Path, confinement: &Confinement, files: &impl Files) -> bool {
    let readings = [normalize(path), files.resolve(path), files.resolve(&normalize(path))];
    let is_protected = |name: &std::ffi::OsStr| {
        let name = name.to_string_lossy().to_lowercase();
        (name.starts_with('.') && !HARMLESS.contains(&&*name))
            || VISIBLE.contains(&&*name)
            || name.ends_with(".code-workspace")
    };
    let is_guarded_by = |directory: &PathBuf| {
        // A protected name may be a link to a plain one.
        let linked = files.links_in(directory).into_iter().filter(|link| link.file_name().is_some_and(is_protected));
        readings.iter().filter_map(|reading| reading.strip_prefix(directory).ok()).flatten().any(is_protected)
            || linked
                .map(|link| files.resolve(&link))
                .any(|target| readings.iter().any(|reading| reading.starts_with(&target)))
    };
    confinement.admit(path, files).is_ok() && !confinement.directories().any(is_guarded_by)
}

/// A thread's "always" answers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub allowed: BTreeSet<Rule>,
    pub rejected: BTreeSet<Rule>,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.allowed.is_empty() && self.rejected.is_empty()
    }

    pub fn verdict(&self, mode: Authority, needs: &Needs) -> Option<Always> {
        if !self.rejected.is_disjoint(&needs.rules) {
            return Some(Always::Reject);
        }
        (needs.is_whole && self.missing(mode, needs).is_empty()).then_some(Always::Allow)
    }

    /// What "always" would add. With nothing here, it is not offered.
    pub fn to_offer(&self, mode: Authority, needs: &Needs) -> Vec<Rule> {
        let has_room = self.allowed.len() + self.rejected.len() + needs.rules.len() <= limits::RULES;
        if needs.is_whole && has_room { self.missing(mode, needs) } else { Vec::new() }
    }

    pub fn add(&mut self, always: Always, rules: &[Rule]) {
        if always == Always::Allow { &mut self.allowed } else { &mut self.rejected }.extend(rules.iter().cloned());
    }

    fn missing(&self, mode: Authority, needs: &Needs) -> Vec<Rule> {
        let is_given = |rule: &&Rule| **rule == Rule::Writes && mode == Authority::Edits;
        needs.rules.difference(&self.allowed).filter(|rule| !is_given(rule)).cloned().collect()
    }
}
