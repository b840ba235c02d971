//! A test that the folders of this crate use each other in one direction only.

#![expect(clippy::disallowed_methods, reason = "a test serves no editor")]

use std::path::Path;

/// No folder may use one in a later row.
const ORDER: &[&[&str]] = &[
    &["disk", "util", "lines"],
    &["platform", "git_program"],
    &["store"],
    &["checkpoint", "sandbox", "secrets"],
    &["startup"],
    &["contract"],
    &["process"],
    &["trial"],
    &["git"],
    &["agents"],
    &["pool"],
    &["thread"],
    &["acp"],
    &["daemon"],
    &["cli"],
];

fn row(folder: &str) -> Option<usize> {
    ORDER.iter().position(|folders| folders.contains(&folder))
}

fn first_word(text: &str) -> &str {
    let mut words = text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_');
    words.next().unwrap_or_default()
}

/// The modules that a text names after `root`, as in `crate::a` and `crate::{a, b::{c, d}}`.
fn modules_after<'a>(root: &str, code: &'a str) -> Vec<&'a str> {
    let mut modules = Vec::new();
    for path in code.split(root).skip(1) {
        if !path.starts_with('{') {
            modules.push(first_word(path));
            continue;
        }
        let mut depth = 0;
        for (at, letter) in path.char_indices() {
            match letter {
                '{' => depth += 1,
                '}' => depth -= 1,
                _ => {}
            }
            if depth == 0 {
                break;
            }
            if depth == 1 && matches!(letter, '{' | ',') {
                modules.push(first_word(&path[at + 1..]));
            }
        }
    }
    modules
}

#[test]
fn both_forms_of_a_path_are_read() {
    let code = "use crate::{cli, pool::{a, b},\n acp}; crate::git::run();";
    assert_eq!(modules_after("crate::", code), ["cli", "pool", "acp", "git"]);
}

#[test]
fn no_folder_uses_a_later_one() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut faults = Vec::new();
    for entry in walkdir::WalkDir::new(&sources) {
        let path = entry.unwrap().into_path();
        let name = path.strip_prefix(&sources).unwrap().to_str().unwrap();
        let folder = first_word(name);
        let is_rust = path.extension().is_some_and(|extension| extension == "rs");
        if !is_rust || ["main", "folder_order"].contains(&folder) {
            continue;
        }
        let own_row = row(folder).unwrap_or_else(|| panic!("{folder} has no place in ORDER"));
        let text = std::fs::read_to_string(&path).unwrap();
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let code = lines.collect::<Vec<_>>().join("\n");
        for used in modules_after("crate::", &code) {
            if row(used).is_some_and(|used_row| used_row > own_row) {
                faults.push(format!("{name} uses {used}"));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
