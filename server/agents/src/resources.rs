//! Prompt files, skills and context files, for agents whose RPC leaves them to us.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_policy::commands::Harmless;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;
use serde::Deserialize;
use walkdir::WalkDir;

use crate::contract::SlashCommand;

/// How many entries of a folder are looked at, so that a project cannot make a thread slow to open.
const MOST_ENTRIES: usize = 5000;

#[derive(Default, Deserialize)]
struct Frontmatter {
    name: Option<String>,
    description: Option<String>,
}

pub(crate) struct PromptFile {
    pub command: SlashCommand,
    body: String,
}

/// Everything in a folder, links included but not followed.
pub(crate) fn entries(folder: &Path, _: Disk) -> impl Iterator<Item = PathBuf> + use<> {
    WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .take(MOST_ENTRIES)
        .map(walkdir::DirEntry::into_path)
}

pub(crate) fn context_files(cwd: &Path, _: Disk) -> impl Iterator<Item = PathBuf> {
    const NAMES: [&str; 5] = ["AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD"];
    let candidates = cwd.ancestors().flat_map(|folder| NAMES.map(|name| folder.join(name)));
    candidates.filter(|path| path.exists())
}

/// The Markdown files in `folder/prompts`, and each `SKILL.md` in `folder/skills`.
pub(crate) fn prompt_files(folder: &Path, may_read: impl Fn(&Path) -> bool, disk: Disk) -> Vec<PromptFile> {
    let prompts = entries(&folder.join("prompts"), disk)
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let skills = entries(&folder.join("skills"), disk).map(|path| path.join("SKILL.md"));
    let mut files = Vec::new();
    let mut bytes_read = 0;
    for path in prompts.chain(skills) {
        if bytes_read >= limits::TEXT_FILE_BYTES {
            break;
        }
        if !path.is_file() || !may_read(&path) {
            continue;
        }
        // A file that gives no text may have been over the limit by itself.
        let Some(text) = disk.text(&path) else { break };
        bytes_read += text.len() as u64;
        files.extend(PromptFile::parse(&path, &text));
    }
    files
}

/// Returns the YAML between the `---` lines at the start, which may be empty, and the rest.
fn split_frontmatter(text: &str) -> (&str, &str) {
    let parts = text.strip_prefix("---\n").and_then(|rest| rest.split_once("\n---"));
    parts.unwrap_or(("", text))
}

impl PromptFile {
    fn parse(path: &Path, text: &str) -> Option<Self> {
        let text = text.replace("\r\n", "\n");
        let (head, body) = split_frontmatter(&text);
        let head: Frontmatter = serde_yaml_ng::from_str(head).unwrap_or_default();
        let body = body.trim();
        let name = if path.ends_with("SKILL.md") {
            let folder_name = path.parent()?.file_name()?.to_str();
            format!("skill:{}", head.name.as_deref().or(folder_name)?)
        } else {
            path.file_stem()?.to_str()?.to_owned()
        };
        let first_line = body.lines().next().unwrap_or_default();
        let description = head.description.as_deref().unwrap_or(first_line);
        Some(Self {
            command: SlashCommand {
                takes_context: true,
                ..SlashCommand::new(&name, description, Harmless::Always)
            },
            body: body.to_owned(),
        })
    }

    /// `$1` to `$9`, `$@` and `$ARGUMENTS` stand for the arguments. With none of those, the arguments follow the text.
    pub fn expand(&self, arguments: &str) -> String {
        let words =
            shlex::split(arguments).unwrap_or_else(|| arguments.split_whitespace().map(str::to_owned).collect());
        let mut pieces = self.body.split('$');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        let mut has_placeholder = false;
        for piece in pieces {
            if let Some(digit @ b'1'..=b'9') = piece.bytes().next() {
                let word = words.get(usize::from(digit - b'1'));
                text.push_str(word.map_or("", String::as_str));
                text.push_str(&piece[1..]);
                has_placeholder = true;
            } else if let Some(rest) = piece.strip_prefix('@').or(piece.strip_prefix("ARGUMENTS")) {
                text.push_str(arguments);
                text.push_str(rest);
                has_placeholder = true;
            } else {
                text.push('$');
                text.push_str(piece);
            }
        }
        if has_placeholder || arguments.is_empty() {
            text
        } else {
            format!("{text}\n\n{arguments}")
        }
    }
}

/// The short block that a new thread opens with.
pub(crate) fn greeting(title: &str, context: &[PathBuf], commands: &[SlashCommand], extensions: &[String]) -> String {
    let (skills, prompts): (Vec<_>, Vec<_>) = commands
        .iter()
        .filter(|command| command.harmless != Harmless::Never)
        .map(|command| command.name.clone())
        .partition(|name| name.starts_with("skill:"));
    let context = context.iter().map(|path| path.display().to_string()).collect();
    let sections = [
        ("Context", context),
        ("Skills", skills),
        ("Prompts", prompts),
        ("Extensions", extensions.to_vec()),
    ];
    let mut lines = vec![format!("**{title}**")];
    for (heading, names) in sections {
        if !names.is_empty() {
            lines.push(format!("- {heading}: {}", names.join(", ")));
        }
    }
    lines.join("\n") + "\n\n"
}

/// A command's name and the rest of the prompt. Unlike OMP, these agents keep a colon in the name.
pub fn split_command(prompt: &str) -> Option<(&str, &str)> {
    let command = prompt.trim().strip_prefix('/')?;
    let (name, rest) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
    Some((name, rest.trim()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn arguments_go_in_once_and_are_not_expanded_again(word in "[a$@1é]{1,6}", newline in "\n|\r\n", mark in "\u{feff}?") {
            let folder = tempfile::tempdir()?;
            std::fs::create_dir(folder.path().join("prompts"))?;
            let text = "---\ndescription: Says\n---\n$1 $2 costs $0 $é: $@".replace('\n', &newline);
            std::fs::write(folder.path().join("prompts/say.md"), mark + &text)?;
            let file = prompt_files(folder.path(), |_| true, Disk::here()).remove(0);
            prop_assert_eq!((&*file.command.name, &*file.command.description), ("say", "Says"));
            prop_assert_eq!(file.expand(&word), format!("{word}  costs $0 $é: {word}"));
        }
    }
}
