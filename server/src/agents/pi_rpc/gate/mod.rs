//! The tools of a read-only thread.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::{Confinement, Files};
use omp_acp_policy::refusal::Refusal;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::path_readings::Reading;

#[cfg(test)]
mod tests;

/// An agent's tools that only read. Any other tool, and any other argument, is refused.
pub struct Tools {
    pub list: &'static [Tool],
    /// Of a path argument, from the working directory and the home directory.
    pub readings: Readings,
    /// The commands that only the agent's terminal has, with spaces between.
    pub terminal_only: &'static str,
    /// How each of the agent's own slash commands may be used.
    pub commands: fn(&str) -> omp_acp_policy::commands::Harmless,
}

type Readings = fn(&str, &Path, &Path) -> Result<Vec<Reading>, Refusal>;

pub struct Tool {
    pub name: &'static str,
    pub reach: Reach,
    /// Those that name no path.
    pub arguments: &'static [&'static str],
}

/// Ours, for every agent that has a gate. It checks its own `path`.
pub const GIT: Tool =
    Tool { name: "git", reach: Reach::Nothing, arguments: &["i", "op", "revision", "path", "staged", "stat", "limit"] };

/// What a tool reads of the paths in its `path` or `paths`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Nothing,
    /// A file's text, or the names in a folder.
    Opens,
    /// The text of everything beneath.
    Searches,
}

/// The folder of each loaded skill, by name.
pub type Skills = BTreeMap<String, PathBuf>;

impl Tools {
    /// The one write of a thread that plans: its draft among the thread's own files, and the word that it is ready.
    pub fn is_plan_write(name: &str, input: &Value) -> bool {
        let is_draft = |file: &str| file.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let is_plans = |path: &str| {
            path == "xd://propose"
                || path.strip_prefix("local://").and_then(|file| file.strip_suffix(".md")).is_some_and(is_draft)
        };
        let is_known = |(name, value): (&String, &Value)| match &**name {
            "path" => value.as_str().is_some_and(is_plans),
            name => ["content", "i"].contains(&name),
        };
        name == "write" && input.as_object().is_some_and(|given| given.iter().all(is_known))
    }

    /// For `--tools`.
    pub fn names(&self) -> String {
        self.list.iter().map(|tool| tool.name).collect::<Vec<_>>().join(",")
    }

    pub fn admit_name(&self, name: &str) -> Result<&Tool, Refusal> {
        self.list.iter().find(|tool| tool.name == name).ok_or(match name {
            "write" | "edit" | "ast_edit" | "apply_patch" => Refusal::Write,
            "bash" | "eval" | "hub" | "wait" | "task" => Refusal::Execute,
            "web_search" | "browser" => Refusal::Url,
            _ => Refusal::Tool,
        })
    }

    pub fn admit_call(
        &self,
        name: &str,
        input: &Value,
        skills: &Skills,
        confinement: &Confinement,
        files: &impl Files,
    ) -> Result<(), Refusal> {
        let Tool { reach, arguments, .. } = self.admit_name(name)?;
        let path_names = if *reach == Reach::Nothing { &[][..] } else { &PATH_NAMES };
        let is_known = |name: &String| arguments.iter().chain(path_names).any(|known| known == name);
        if !input.as_object().is_some_and(|given| given.keys().all(is_known)) {
            return Err(Refusal::Argument);
        }
        if *reach == Reach::Nothing {
            return Ok(());
        }
        for argument in path_arguments(input)? {
            for reading in (self.readings)(argument, &confinement.cwd, &confinement.home)? {
                match reading {
                    Reading::File(path) if *reach == Reach::Searches => {
                        confinement.admit(&path, files)?;
                        confinement.admit_search(&search_start(&path, files), files)?;
                    }
                    Reading::File(path) => {
                        admit_open(&path, &Vec::from_iter(skills.values().cloned()), confinement, files)?
                    }
                    Reading::Uri { scheme, rest } => admit_uri(&scheme, &rest, skills, files)?,
                }
            }
        }
        Ok(())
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

fn path_arguments(input: &Value) -> Result<Vec<&str>, Refusal> {
    let mut arguments = Vec::new();
    for value in PATH_NAMES.iter().filter_map(|key| input.get(key)).filter(|value| !value.is_null()) {
        for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            arguments.push(item.as_str().ok_or(Refusal::OutsidePath)?);
        }
    }
    if arguments.is_empty() {
        arguments.push(".");
    }
    Ok(arguments)
}

/// The part of a pattern before its first wildcard.
fn search_start(path: &Path, files: &impl Files) -> PathBuf {
    let is_literal =
        |part: &&Path| !part.to_string_lossy().contains(['*', '?', '[', '{']) || files.canonical(part).is_some();
    path.ancestors().find(is_literal).unwrap_or(path).to_owned()
}

fn admit_uri(scheme: &str, rest: &str, skills: &Skills, files: &impl Files) -> Result<(), Refusal> {
    let rest = percent_decode_str(rest).decode_utf8_lossy();
    match scheme {
        _ if rest.split(['/', '\\']).any(|part| part == "..") => Err(Refusal::OutsidePath),
        // The thread's own long outputs, its loaded rules and OMP's built-in manual.
        "artifact" | "rule" | "omp" => Ok(()),
        "local" if rest.ends_with(".md") && !rest.contains(['/', '\\']) => Ok(()),
        "skill" => {
            let (name, inside) = rest.split_once('/').unwrap_or((&rest, ""));
            if inside.is_empty() {
                return Ok(());
            }
            let folder = files.resolve(skills.get(name).ok_or(Refusal::OutsidePath)?);
            let inside = inside.split(['?', '#']).next().unwrap_or(inside);
            if files.resolve(&folder.join(inside)).starts_with(&folder) { Ok(()) } else { Err(Refusal::OutsidePath) }
        }
        "http" | "https" | "ssh" | "issue" | "pr" | "mcp" => Err(Refusal::Url),
        _ => Err(Refusal::OutsidePath),
    }
}
