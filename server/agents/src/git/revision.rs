//! Turns the model's revisions into ids. Only ids reach a command that shows something, so none is an option or a path.

use std::path::Path;

use omp_acp_policy::confinement::normalize;
use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;

use super::Failure;
use super::reader::GitReader;

/// `None` if there is no such object.
pub fn find(reader: &GitReader, revision: &str) -> Result<Option<String>, Failure> {
    if revision.starts_with(['-', '^']) || revision.contains(char::is_control) {
        return Err("A revision cannot start with - or ^, or hold a control character.".into());
    }
    let output = reader.run(&["rev-parse", "--verify", "--quiet", revision], limits::GIT_FILE_BYTES)?;
    if !output.succeeded && output.complaint.contains("fatal:") {
        return Err(output.complaint.into());
    }
    let id = String::from_utf8_lossy(&output.bytes).trim().to_owned();
    let is_id = output.succeeded && !id.is_empty() && id.chars().all(|digit| digit.is_ascii_hexdigit());
    Ok(is_id.then_some(id))
}

pub fn commit(reader: &GitReader, revision: &str) -> Result<String, Failure> {
    let revision = if revision.is_empty() { "HEAD" } else { revision };
    if let Some(object) = find(reader, revision)?
        && let Some(commit) = find(reader, &format!("{object}^{{commit}}"))?
    {
        return Ok(commit);
    }
    if revision == "HEAD" {
        return Err("This branch does not have any commits yet.".into());
    }
    Err(format!("The commit {revision} was not found.").into())
}

/// One commit, `A..B` or `A...B`.
pub fn range(reader: &GitReader, revision: &str) -> Result<String, Failure> {
    for dots in ["...", ".."] {
        if let Some((from, to)) = revision.split_once(dots) {
            return Ok(format!("{}{dots}{}", commit(reader, from)?, commit(reader, to)?));
        }
    }
    commit(reader, revision)
}

/// Splits `REVISION:FILE`. A colon in braces, as in a time, is part of the revision, and `:/TEXT` is a search.
pub fn split_file(revision: &str) -> Option<(&str, &str)> {
    if revision.starts_with(":/") {
        return None;
    }
    let mut depth = 0_usize;
    for (at, letter) in revision.char_indices() {
        match letter {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            ':' if depth == 0 => return Some((&revision[..at], &revision[at + 1..])),
            _ => {}
        }
    }
    None
}

/// A file or a folder in a commit, or in the index if `revision` is empty.
pub fn file(reader: &GitReader, revision: &str, name: &str) -> Result<String, Failure> {
    let mut name = name;
    let source = if revision.is_empty() {
        let mut stage = "0";
        if let Some((number @ ("0" | "1" | "2" | "3"), rest)) = name.split_once(':') {
            stage = number;
            name = rest;
        }
        format!(":{stage}")
    } else {
        commit(reader, revision)?
    };
    let top = &reader.repository.top;
    let cwd = &reader.context.confinement.cwd;
    let is_relative = Path::new(name).starts_with(".") || Path::new(name).starts_with("..");
    let base = if is_relative && cwd.starts_with(top) { cwd } else { top };
    let path = normalize(&base.join(name));
    let Some(from_top) = path.strip_prefix(top).ok().filter(|from_top| reader.shows(from_top)) else {
        let refusal = Refusal::OutsidePath.explained();
        return Err(format!(
            "{refusal} FILE starts at the top of the repository, and ./FILE at the working directory."
        )
        .into());
    };
    let found = find(reader, &format!("{source}:{}", from_top.display()))?;
    found.ok_or_else(|| format!("{revision}:{name} was not found.").into())
}
