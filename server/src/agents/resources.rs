//! Prompt files, skills and context files, for agents whose RPC leaves them to us.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::path::{Path, PathBuf};

use omp_acp_policy::commands::Harmless;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;
use serde::Deserialize;
use walkdir::WalkDir;

use crate::contract::SlashCommand;
use crate::disk::Disk;

/// A project cannot make a thread slow to open by having more.
const MOST_ENTRIES: usize = 5000;

#[derive(Default, Deserialize)]
struct Frontmatter {
    name: Option<String>,
    description: Option<String>,
}

pub struct PromptFile {
    pub command: SlashCommand,
    body: String,
}

/// Everything in a folder, links included but not followed.
pub fn entries(folder: &Path, _: Disk) -> impl Iterator<Item = PathBuf> + use<> {
    WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .take(MOST_ENTRIES)
        .map(walkdir::DirEntry::into_path)
}

pub fn context_files(cwd: &Path, _: Disk) -> impl Iterator<Item = PathBuf> {
    cwd.ancestors()
        .flat_map(|folder| {
            ["AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD"].map(|name| folder.join(name))
        })
        .filter(|path| path.exists())
}

/// The Markdown files in `folder/prompts`, and each `SKILL.md` in `folder/skills`.
pub fn prompt_files(folder: &Path, may_read: impl Fn(&Path) -> bool, disk: Disk) -> Vec<PromptFile> {
    let mut bytes_left = limits::TEXT_FILE_BYTES as usize;
    let prompts = entries(&folder.join("prompts"), disk)
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let skills = entries(&folder.join("skills"), disk).map(|path| path.join("SKILL.md"));
    let read = |path: PathBuf| {
        if bytes_left == 0 || !path.is_file() || !may_read(&path) {
            return None;
        }
        let text = disk.text(&path);
        bytes_left = text.as_ref().map_or(0, |text| bytes_left.saturating_sub(text.len()));
        let text = text?.replace("\r\n", "\n");
        let (head, body) = text
            .strip_prefix("---\n")
            .and_then(|rest| rest.split_once("\n---"))
            .unwrap_or(("", &text));
        let head: Frontmatter = serde_yaml_ng::from_str(head).unwrap_or_default();
        let name = match path.ends_with("SKILL.md") {
            true => format!(
                "skill:{}",
                head.name.as_deref().or(path.parent()?.file_name()?.to_str())?
            ),
            false => path.file_stem()?.to_str()?.to_owned(),
        };
        let description = head
            .description
            .as_deref()
            .or(body.trim().lines().next())
            .unwrap_or_default();
        Some(PromptFile {
            command: SlashCommand {
                takes_context: true,
                ..SlashCommand::new(&name, description, Harmless::Always)
            },
            body: body.trim().to_owned(),
        })
    };
    prompts.chain(skills).filter_map(read).collect()
}

impl PromptFile {
    /// `$1` to `$9`, `$@` and `$ARGUMENTS` stand for the arguments. With none of those, the arguments follow the text.
    pub fn expand(&self, arguments: &str) -> String {
        let words =
            shlex::split(arguments).unwrap_or_else(|| arguments.split_whitespace().map(str::to_owned).collect());
        let mut pieces = self.body.split('$');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        let mut is_used = arguments.is_empty();
        for piece in pieces {
            let number = piece
                .chars()
                .next()
                .and_then(|digit| digit.to_digit(10))
                .filter(|number| *number > 0);
            let numbered =
                number.map(|number| (words.get(number as usize - 1).map_or("", String::as_str), &piece[1..]));
            let all = piece
                .strip_prefix('@')
                .or(piece.strip_prefix("ARGUMENTS"))
                .map(|rest| (arguments, rest));
            is_used |= numbered.or(all).is_some();
            let (value, rest) = numbered.or(all).unwrap_or(("$", piece));
            text = text + value + rest;
        }
        if is_used {
            text
        } else {
            format!("{text}\n\n{arguments}")
        }
    }
}

/// The short block that a new thread opens with.
pub fn greeting(title: &str, context: &[PathBuf], commands: &[SlashCommand], extensions: &[String]) -> String {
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
    let lines = sections
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(name, names)| format!("- {name}: {}\n", names.join(", ")));
    format!("**{title}**\n{}\n", lines.collect::<String>())
}

/// A command's name and the rest of the prompt. Unlike OMP, these agents keep a colon in the name.
pub fn split_command(prompt: &str) -> Option<(&str, &str)> {
    let command = prompt.trim().strip_prefix('/')?;
    Some(
        command
            .split_once(char::is_whitespace)
            .map_or((command, ""), |(name, rest)| (name, rest.trim())),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::seeded())]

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
