//! The protected files that can have a rule of their own, because no git, editor or agent runs them by itself.
//!
//! Only what is listed here can. Any other protected file is asked about each time.

use std::path::Path;

use crate::confinement::{Confinement, Files, normalize};
use crate::plain_files::{has_protected_name, is_behind_protected_link, is_new_or_ordinary, is_protected};
use crate::rule::Rule;

/// Read by a server, or by a tool that takes no program from them. Prettier's and ESLint's settings name plugins that
/// an editor loads, so they are not here.
const FILES: &[&str] = &[
    ".clang-format",
    ".clippy.toml",
    ".codecov.yml",
    ".codespellrc",
    ".drone.yml",
    ".eslintignore",
    ".git-blame-ignore-revs",
    ".gitlab-ci.yml",
    ".helmignore",
    ".mailmap",
    ".markdownlintignore",
    ".nojekyll",
    ".npmignore",
    ".nvmrc",
    ".readthedocs.yaml",
    ".readthedocs.yml",
    ".ruff.toml",
    ".rustfmt.toml",
    ".shellcheckrc",
    ".stylelintignore",
    ".travis.yml",
    ".vscodeignore",
    ".woodpecker.yml",
    ".yamllint",
    ".yamllint.yaml",
    ".yamllint.yml",
];
const FOLDERS: &[&str] = &[".buildkite", ".changeset", ".circleci", ".woodpecker"];
/// Agents keep hooks and settings in these too, so a rule covers only [`FORGE_PARTS`] and [`FORGE_FORMATS`].
const FORGE_FOLDERS: &[&str] = &[".forgejo", ".gitea", ".github", ".gitlab"];
/// Directly inside a forge's folder.
const FORGE_PARTS: &[&str] = &[
    "actions",
    "ci",
    "codeowners",
    "discussion_template",
    "issue_template",
    "issue_templates",
    "merge_request_templates",
    "pull_request_template",
    "scripts",
    "workflows",
];
/// Of the files directly inside a forge's folder.
const FORGE_FORMATS: &[&str] = &["md", "yaml", "yml"];

/// The rule that covers a write to this protected file, if it can have one.
pub fn rule_for(path: &Path, confinement: &Confinement, files: &impl Files) -> Option<Rule> {
    confinement.admit(path, files).ok()?;
    let real = files.resolve(path);
    if goes_through_link(path, &real, confinement, files) || !is_new_or_ordinary(&real, files) {
        return None;
    }
    // The nearest protected name, so there is none below it.
    let protected = real
        .ancestors()
        .find(|part| part.file_name().is_some_and(is_protected))?;
    let above = protected.parent()?;
    let is_protected_otherwise =
        |directory: &Path| has_protected_name(directory, above) || is_behind_protected_link(directory, &real, files);
    let is_inside = confinement.directories().any(|directory| above.starts_with(directory));
    if !is_inside
        || confinement
            .directories()
            .any(|directory| is_protected_otherwise(directory))
    {
        return None;
    }
    if !is_listed(protected, &real) {
        return None;
    }
    // In another of the thread's directories it keeps its whole path, so the project's own rule does not count there.
    let named = protected.strip_prefix(&confinement.cwd).unwrap_or(protected).to_str()?;
    if !named.chars().all(is_fit_for_label) {
        return None;
    }
    Some(Rule::Protected(named.to_owned()))
}

/// A link on the way to the thread's directories does not count.
fn goes_through_link(path: &Path, real: &Path, confinement: &Confinement, files: &impl Files) -> bool {
    let folded = normalize(path);
    let is_named_inside = confinement.directories().any(|directory| folded.starts_with(directory));
    files.resolve(&folded) != real || (is_named_inside && folded != real)
}

/// `file` is `protected` itself, or is below it.
fn is_listed(protected: &Path, file: &Path) -> bool {
    let mut names = Vec::new();
    for name in file.iter().skip(protected.iter().count() - 1) {
        names.push(name.to_string_lossy().to_lowercase());
    }
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    match names[..] {
        [] => false,
        [name] => FILES.contains(&name),
        [folder, name] if FORGE_FOLDERS.contains(&folder) => FORGE_PARTS.contains(&name) || has_forge_format(name),
        [folder, part, ..] if FORGE_FOLDERS.contains(&folder) => FORGE_PARTS.contains(&part),
        [folder, ..] => FOLDERS.contains(&folder),
    }
}

fn has_forge_format(name: &str) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, format)| FORGE_FORMATS.contains(&format))
}

/// The model names the folders, and must not be able to make a label say something else.
fn is_fit_for_label(letter: char) -> bool {
    letter.is_alphanumeric() || "/._-+@ ".contains(letter)
}
