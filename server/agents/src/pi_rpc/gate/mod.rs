//! The tools of a read-only thread.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::{Confinement, Files};
use omp_acp_policy::profile::Profile;
use omp_acp_policy::refusal::Refusal;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::calls::CallClass;
use super::path_readings::Reading;
use super::targets::PathSyntax;

pub mod planning;
pub mod queries;
#[cfg(test)]
mod tests;

/// The check of each call in `read-only` and `plan`.
#[derive(Clone, Copy)]
pub struct Gate {
    pub tools: &'static Tools,
    /// The main agent also has [`planning::TOOLS`].
    pub plans: bool,
}

impl Gate {
    /// Why a call is refused, if the runtime does not have its tool.
    pub fn refusal_of_missing(self, tool: &str, input: &Value) -> Option<Refusal> {
        let refusal = self.tools.admit_name(tool).err()?;
        if !self.plans {
            return Some(refusal);
        }
        if planning::TOOLS.contains(&tool) || planning::is_plan_call(tool, input) {
            return None;
        }
        Some(Profile::Plan.reword(refusal))
    }
}

/// Why a thread that only reads does not have this tool.
pub fn refusal_of(tool: &str) -> Refusal {
    match tool {
        "write" | "edit" | "ast_edit" | "apply_patch" => Refusal::Write,
        "bash" | "eval" | "wait" | "task" => Refusal::Execute,
        "web_search" | "browser" => Refusal::Url,
        _ => Refusal::Tool,
    }
}

/// An agent's tools that only read. Any other tool, and any other argument, is refused.
pub struct Tools {
    pub list: &'static [Tool],
    /// Every way in which the agent might read a path argument, given the working and the home directory.
    pub readings: Readings,
    pub path_syntax: PathSyntax,
    /// What a call of this tool does, above read-only.
    pub class: fn(&str, &Value) -> CallClass,
    /// The commands that only the agent's terminal has.
    pub terminal_only: &'static [&'static str],
    /// The slash commands that our driver carries out.
    pub more_commands: fn() -> Vec<crate::contract::SlashCommand>,
    /// How each of the agent's own slash commands may be used.
    pub commands: fn(&str) -> omp_acp_policy::commands::Harmless,
}

type Readings = fn(&str, &Path, &Path) -> Result<Vec<Reading>, Refusal>;

pub struct Tool {
    pub name: &'static str,
    pub scope: ReadScope,
    /// Its known arguments, apart from `path` and `paths`.
    pub arguments: &'static [&'static str],
}

/// The tool that we add to every agent that has a gate. It checks its own `path`.
pub const GIT: Tool = Tool {
    name: "git",
    scope: ReadScope::Nothing,
    arguments: &["i", "op", "revision", "path", "staged", "stat", "limit"],
};

/// What a tool reads of the paths in its `path` or `paths`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadScope {
    Nothing,
    /// A file's text, or the names in a folder.
    Opens,
    /// As `Opens`, and the text of each file that a pattern matches, or that has the name of a missing one.
    OpensMatches,
    /// The text of everything beneath.
    Searches,
}

/// The folder of each loaded skill, by name.
pub type Skills = BTreeMap<String, PathBuf>;

impl Tools {
    /// For `--tools`.
    pub fn names(&self) -> String {
        self.list.iter().map(|tool| tool.name).collect::<Vec<_>>().join(",")
    }

    pub fn admit_name(&self, name: &str) -> Result<&Tool, Refusal> {
        self.list.iter().find(|tool| tool.name == name).ok_or(refusal_of(name))
    }

    pub fn knows_arguments(&self, name: &str, input: &Value) -> bool {
        let Ok(Tool { scope, arguments, .. }) = self.admit_name(name) else {
            return false;
        };
        let path_names = if *scope == ReadScope::Nothing {
            &[][..]
        } else {
            &PATH_NAMES
        };
        has_only(input, &[arguments, path_names].concat())
    }

    pub fn admit_call(
        &self,
        name: &str,
        input: &Value,
        skills: &Skills,
        confinement: &Confinement,
        files: &impl Files,
    ) -> Result<(), Refusal> {
        let Tool { scope, .. } = self.admit_name(name)?;
        if !self.knows_arguments(name, input) {
            return Err(Refusal::Argument);
        }
        if *scope == ReadScope::Nothing {
            return Ok(());
        }
        for argument in path_arguments(input)? {
            for reading in (self.readings)(argument, &confinement.cwd, &confinement.home)? {
                admit_reading(&reading, *scope, skills, confinement, files)?;
            }
        }
        Ok(())
    }
}

fn admit_reading(
    reading: &Reading,
    scope: ReadScope,
    skills: &Skills,
    confinement: &Confinement,
    files: &impl Files,
) -> Result<(), Refusal> {
    match reading {
        Reading::File(path) if scope.searches(path, files) => {
            confinement.admit(path, files)?;
            confinement.admit_search(&search_start(path, files), files)
        }
        Reading::File(path) => {
            let skill_folders: Vec<PathBuf> = skills.values().cloned().collect();
            admit_open(path, &skill_folders, confinement, files)
        }
        Reading::Uri { scheme, rest } => admit_uri(scheme, rest, skills, files),
    }
}

impl ReadScope {
    fn searches(self, path: &Path, files: &impl Files) -> bool {
        match self {
            Self::Nothing | Self::Opens => false,
            Self::OpensMatches => is_pattern(path, files),
            Self::Searches => true,
        }
    }
}

const PATH_NAMES: [&str; 2] = ["path", "paths"];

/// May the runtime open this file, for a tool or for an `@path` mention? `own` are the folders of
/// the thread's long outputs and of its loaded skills.
pub fn admit_open(path: &Path, own: &[PathBuf], confinement: &Confinement, files: &impl Files) -> Result<(), Refusal> {
    let path = confinement.cwd.join(path);
    let real = files.resolve(&path);
    if own.iter().any(|folder| real.starts_with(files.resolve(folder))) {
        Ok(())
    } else {
        confinement.admit(&path, files)
    }
}

pub fn path_arguments(input: &Value) -> Result<Vec<&str>, Refusal> {
    let mut arguments = Vec::new();
    for name in PATH_NAMES {
        let items = match &input[name] {
            Value::Null => continue,
            Value::Array(items) => items.as_slice(),
            single => std::slice::from_ref(single),
        };
        for item in items {
            arguments.push(item.as_str().ok_or(Refusal::OutsidePath)?);
        }
    }
    if arguments.is_empty() {
        arguments.push(".");
    }
    Ok(arguments)
}

/// A name such as `app/[id]` is no pattern if it exists.
fn is_pattern(path: &Path, files: &impl Files) -> bool {
    path.to_string_lossy().contains(['*', '?', '[', '{']) && files.canonical(path).is_none()
}

/// The part of a pattern before its first wildcard.
fn search_start(path: &Path, files: &impl Files) -> PathBuf {
    path.ancestors()
        .find(|part| !is_pattern(part, files))
        .unwrap_or(path)
        .to_owned()
}

fn admit_uri(scheme: &str, rest: &str, skills: &Skills, files: &impl Files) -> Result<(), Refusal> {
    let rest = percent_decode_str(rest).decode_utf8_lossy();
    if rest.split(['/', '\\']).any(|part| part == "..") {
        return Err(Refusal::OutsidePath);
    }
    match scheme {
        // The thread's loaded rules, and the manuals of OMP and of its tools.
        "rule" | "omp" | "help" => Ok(()),
        "local" if is_draft_or_output(&rest) => Ok(()),
        "skill" => admit_skill(&rest, skills, files),
        "http" | "https" | "ssh" | "issue" | "pr" | "mr" | "mcp" => Err(Refusal::Url),
        _ => Err(Refusal::OutsidePath),
    }
}

/// Whether the text after `local://` names a plan, or a long output such as `3.log`, with any range of lines.
fn is_draft_or_output(rest: &str) -> bool {
    let file = rest.split([':', '?']).next().unwrap_or(rest);
    let is_output = file
        .strip_suffix(".log")
        .is_some_and(|number| number.parse::<u64>().is_ok());
    let is_markdown = matches!(file.rsplit_once('.'), Some((_, "md")));
    !rest.contains(['/', '\\']) && (is_output || is_markdown)
}

/// A skill's name may be `namespace/name`, so more than one loaded skill can be meant.
fn admit_skill(rest: &str, skills: &Skills, files: &impl Files) -> Result<(), Refusal> {
    let rest = rest.split(['?', '#']).next().unwrap_or(rest);
    // With no path after the name, OMP reads the file that it loaded, or finds no such skill.
    let mut is_known = !rest.trim_end_matches('/').contains('/');
    for (name, folder) in skills {
        let Some(after) = rest.strip_prefix(name) else { continue };
        if let Some(inside) = after.strip_prefix('/') {
            let folder = files.resolve(folder);
            if !files.resolve(&folder.join(inside)).starts_with(&folder) {
                return Err(Refusal::OutsidePath);
            }
            is_known = true;
        }
        let is_line_range = after.starts_with(':') && !after.contains('/');
        is_known |= after.is_empty() || is_line_range;
    }
    if is_known { Ok(()) } else { Err(Refusal::OutsidePath) }
}

/// Whether a call has no argument but these.
pub fn has_only(input: &Value, known: &[&str]) -> bool {
    let given = input.as_object();
    given.is_some_and(|given| given.keys().all(|name| known.contains(&name.as_str())))
}

/// A model may give `null` for each argument that it does not use.
pub fn without_nulls(input: &Value) -> Value {
    let mut input = input.clone();
    if let Some(given) = input.as_object_mut() {
        given.retain(|_, value| !value.is_null());
    }
    input
}

/// The agent may take an address for a path, if the project has a folder such as `http:`.
pub fn may_take_for_path(scheme: &str, cwd: &Path, files: &impl Files) -> bool {
    files.canonical(&cwd.join(format!("{scheme}:"))).is_some()
}
