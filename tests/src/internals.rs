//! The guard's table of OMP's internals, and the daemon's sentence for each thing that an entry carries.

use std::path::PathBuf;

use crate::repository;

pub struct Entry {
    pub member: String,
    pub carries: Carries,
}

/// By the names in the table, such as `rules-stay`.
pub enum Carries {
    Promise(String),
    Features(Vec<String>),
    SpeedUp(String),
}

pub fn guard_folder() -> PathBuf {
    repository().join("server/src/agents/omp/guard")
}

pub fn entries() -> Vec<Entry> {
    let source = std::fs::read_to_string(guard_folder().join("internals.ts")).unwrap();
    let (_, table) = source
        .split_once("export const INTERNALS = {\n")
        .expect("the table begins");
    let (table, _) = table.split_once("\n} satisfies").expect("the table ends");
    table.lines().map(entry).collect()
}

fn entry(line: &str) -> Entry {
    let (member, fields) = line
        .split_once(": { ")
        .unwrap_or_else(|| panic!("this is no entry: {line}"));
    let (kind, names) = fields.split_once(':').unwrap();
    let names: Vec<String> = names.split('"').skip(1).step_by(2).map(str::to_owned).collect();
    let carries = match (kind, names.as_slice()) {
        ("promise", [name]) => Carries::Promise(name.clone()),
        ("speedUp", [name]) => Carries::SpeedUp(name.clone()),
        ("features", [_, ..]) => Carries::Features(names),
        _ => panic!("this entry does not say what it carries: {line}"),
    };
    Entry {
        member: member.trim().trim_matches('"').to_owned(),
        carries,
    }
}

/// Why a release that breaks this promise is refused.
pub fn cause_of(promise: &str) -> String {
    sentence("server/src/contract/promise.rs", promise)
}

/// What the user is told when this feature or speed-up is lost.
pub fn loss_of(feature: &str) -> String {
    sentence("server/src/contract/feature.rs", feature)
}

/// The text in the `#[error]` above the variant of this name.
fn sentence(file: &str, name: &str) -> String {
    let variant: String = name
        .split('-')
        .map(|word| word[..1].to_uppercase() + &word[1..])
        .collect();
    let source = std::fs::read_to_string(repository().join(file)).unwrap();
    let (above, _) = source
        .split_once(&format!("]\n    {variant},\n"))
        .unwrap_or_else(|| panic!("{file} has no {variant}"));
    above.rsplit('"').nth(1).unwrap().to_owned()
}
