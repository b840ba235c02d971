//! The rules that a command line falls under.
//!
//! [`reader`] turns the line into commands, [`places`] follows `cd`, and [`command`] finds the rule of each.

mod command;
mod file_programs;
mod git;
mod here_document;
mod looking;
mod options;
mod other_programs;
mod places;
mod program_names;
mod reader;
mod word;

use std::path::Path;

use self::command::Verdict;
use self::places::Places;
use self::reader::{Command, Redirection};
use crate::confinement::{Confinement, Files};
use crate::permission::Needs;
use crate::rule::Rule;

/// After one of these, the shell may be in a folder that we do not know.
const MAY_MOVE: &[&str] = &[
    "pushd", "popd", "chdir", "eval", "source", ".", "builtin", "command", "time",
];

/// The text of each command in the line whose words are all known, for the user's own patterns to judge.
pub fn commands(line: &str) -> Vec<String> {
    reader::read(line).commands.iter().map(Command::text).collect()
}

/// The program of each command, if the whole line is known and has no variable and no redirection.
pub fn bare_programs(line: &str) -> Option<Vec<String>> {
    let line = reader::read(line);
    if !line.is_complete || line.commands.is_empty() {
        return None;
    }
    let mut programs = Vec::new();
    for command in &line.commands {
        if !command.variables.is_empty() || !command.redirections.is_empty() {
            return None;
        }
        programs.push(command.words.first()?.known()?.to_owned());
    }
    Some(programs)
}

/// `allowed` are those of [`commands`] that the user's own patterns allow.
pub fn needs(line: &str, cwd: &Path, allowed: &[String], confinement: &Confinement, files: &impl Files) -> Needs {
    let line = reader::read(line);
    let mut places = Places::new(cwd, confinement, files);
    let is_whole = line.is_complete && !line.commands.is_empty() && confinement.admit(cwd, files).is_ok();
    let mut needs = Needs {
        is_whole,
        ..Needs::default()
    };
    for command in &line.commands {
        places.begin(command.joint);
        for redirection in &command.redirections {
            add_redirection(redirection, &places, &mut needs);
        }
        if !allowed.contains(&command.text()) {
            add_verdict(command::judge(command, &places), &mut needs);
        } else if MAY_MOVE.iter().any(|program| command.runs(program)) {
            places.lose_track();
        }
        if command.runs("cd") {
            needs.is_whole &= places.change_folder(command);
        }
    }
    needs
}

fn add_redirection(redirection: &Redirection, places: &Places<impl Files>, needs: &mut Needs) {
    match redirection {
        Redirection::Reads(path) | Redirection::Writes(path) if path == "/dev/null" => {}
        Redirection::Reads(path) => needs.is_whole &= places.is_inside(path),
        Redirection::Writes(path) => {
            needs.rules.insert(Rule::Writes);
            needs.is_whole &= places.is_plain(path);
        }
    }
}

fn add_verdict(verdict: Verdict, needs: &mut Needs) {
    match verdict {
        Verdict::Looks(name) => {
            needs.rules.insert(Rule::Looks);
            needs.instead_of_looks.insert(Rule::Command(name));
        }
        Verdict::Runs(name) => {
            needs.rules.insert(Rule::Command(name));
        }
        Verdict::Exceeds(name) => {
            needs.rules.insert(Rule::Command(name));
            needs.is_whole = false;
        }
        Verdict::NoRule => needs.is_whole = false,
    }
}
