//! The tools of a read-only thread.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::confinement::{Confinement, Files};
use crate::path_readings::{Reading, readings};
use crate::refusal::Refusal;

pub const READ_ONLY: [&str; 4] = ["read", "grep", "glob", "todo"];

/// The same for pi, whose `find` and `ls` only list names, as `glob` does.
pub const PI_READ_ONLY: [&str; 4] = ["read", "grep", "find", "ls"];

/// Added to the system prompt, so that the model does not waste a turn finding out.
pub const READ_ONLY_NOTE: &str = "This thread is read-only. You can read and search the files of this project. \
    You cannot change files, run commands, open URLs or read outside the project. \
    When a change is wanted, show it in your answer.";

/// The folder of each loaded skill, by name.
pub type Skills = BTreeMap<String, PathBuf>;

pub fn admit_name(tool: &str) -> Result<(), Refusal> {
    match tool {
        _ if READ_ONLY.contains(&tool) || PI_READ_ONLY.contains(&tool) => Ok(()),
        "write" | "edit" | "ast_edit" | "apply_patch" => Err(Refusal::Write),
        "bash" | "eval" | "hub" | "task" => Err(Refusal::Execute),
        "web_search" | "browser" => Err(Refusal::Url),
        _ => Err(Refusal::Tool),
    }
}

pub fn admit_call(
    tool: &str,
    input: &Value,
    skills: &Skills,
    confinement: &Confinement,
    files: &impl Files,
) -> Result<(), Refusal> {
    admit_name(tool)?;
    if tool == "todo" {
        return Ok(());
    }
    for argument in path_arguments(input)? {
        for reading in readings(argument, &confinement.cwd, &confinement.home)? {
            match reading {
                Reading::File(path) if tool == "grep" => {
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
    for value in ["path", "paths"].iter().filter_map(|key| input.get(key)).filter(|value| !value.is_null()) {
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
