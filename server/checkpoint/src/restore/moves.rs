//! A move is recorded as two changes. If its old place cannot be filled again, its new place has the only copy.

use std::collections::HashSet;
use std::path::Path;

use omp_acp_policy::limits;

use super::decide::{AreSimilar, Cases, Verdict, Verdicts};
use crate::{Content, Version};

/// What a move leaves the same.
#[derive(PartialEq, Eq, Hash)]
enum Body<'a> {
    Content(&'a Content),
    Target(&'a Path),
}

fn body(version: &Version) -> Option<Body<'_>> {
    match version {
        Version::File { content, .. } => Some(Body::Content(content)),
        Version::Link { target } => Some(Body::Target(target)),
        _ => None,
    }
}

/// The paths that may hold what a kept path should have got back.
pub fn other_halves<'a>(cases: &'a Cases, verdicts: &Verdicts, are_similar: AreSimilar) -> Vec<&'a Path> {
    let mut stranded_bodies = HashSet::new();
    // The files that should have come back, and those that should go.
    let mut missing = Vec::new();
    let mut going = Vec::new();
    // The earlier contents of kept files that were there all along. Most were only edited.
    let mut overwritten = Vec::new();
    for (path, case) in cases {
        if case.from.is_file() && !case.goal.is_file() {
            going.push((path.as_path(), &case.from));
        }
        let is_kept = matches!(verdicts[path.as_path()], Verdict::Keep(_));
        let has_its_body = body(&case.goal).is_some() && body(&case.goal) == body(&case.on_disk.now);
        if is_kept && case.goal.is_file() && !has_its_body {
            stranded_bodies.extend(body(&case.goal));
            if !case.from.is_file() {
                missing.push((path.as_path(), &case.goal));
            } else if case.goal.content().is_some() {
                overwritten.push(&case.goal);
            }
        }
    }

    // A move may also have replaced a file, or been followed by a new file in its old place.
    let mut halves = Vec::new();
    let mut found_bodies = HashSet::new();
    for (path, case) in cases {
        if let Some(present) = body(&case.from)
            && stranded_bodies.contains(&present)
            && body(&case.goal).as_ref() != Some(&present)
        {
            halves.push(path.as_path());
            found_bodies.insert(present);
        }
    }
    let names: HashSet<_> = missing.iter().map(|(path, _)| path.file_name()).collect();
    for (path, _) in &going {
        if names.contains(&path.file_name()) {
            halves.push(path);
        }
    }

    missing.retain(|(_, goal)| !body(goal).is_some_and(|lost| found_bodies.contains(&lost)));
    match edited_copies(&missing, &going, are_similar) {
        Some(copies) => halves.extend(copies),
        None => halves.extend(going.iter().map(|(path, _)| *path)),
    }

    overwritten.retain(|goal| !body(goal).is_some_and(|lost| found_bodies.contains(&lost)));
    let are_too_many = overwritten.len().saturating_mul(going.len()) > limits::COMPARED_PAIRS;
    for (path, new) in going {
        if are_too_many || overwritten.iter().any(|old| are_similar(old, new)) {
            halves.push(path);
        }
    }
    halves
}

/// `None` if any of the going files could be one of the missing.
fn edited_copies<'a>(
    missing: &[(&Path, &Version)],
    going: &[(&'a Path, &Version)],
    are_similar: AreSimilar,
) -> Option<Vec<&'a Path>> {
    if missing.len().saturating_mul(going.len()) > limits::COMPARED_PAIRS {
        return None;
    }
    let mut copies = Vec::new();
    for (old_path, old) in missing {
        let count_before = copies.len();
        for (new_path, new) in going {
            if old_path.file_name() == new_path.file_name() || are_similar(old, new) {
                copies.push(*new_path);
            }
        }
        if copies.len() == count_before {
            return None;
        }
    }
    Some(copies)
}
