//! The rule of one command.

use super::places::Places;
use super::reader::Command;
use super::word::{Word, is_number, quoted};
use super::{file_programs, git, looking, other_programs};
use crate::confinement::Files;

/// Each text is a program with its subcommands, such as `git log`.
pub enum Verdict {
    Looks(String),
    Runs(String),
    /// It does more than its rule allows. A rule that rejects it still counts.
    Exceeds(String),
    NoRule,
}

pub fn judge(command: &Command, places: &Places<impl Files>) -> Verdict {
    let words = without_timers(&command.words);
    let Some((Word::Known(program), arguments)) = words.split_first() else {
        return Verdict::NoRule;
    };
    // Whether `cd` moves the shell behind a timer depends on the timer.
    if program == "cd" && !command.runs("cd") {
        return Verdict::NoRule;
    }
    let verdict = match by_table(program, arguments, places) {
        Some(verdict) => verdict,
        None => other_programs::judge(words, command.has_text_input, places),
    };
    if command.variables.is_empty() {
        return verdict;
    }
    let mut variables = String::new();
    for (name, value) in &command.variables {
        variables.extend([name, "=", &quoted(value), " "]);
    }
    match verdict {
        Verdict::Looks(name) | Verdict::Runs(name) => Verdict::Runs(variables + &name),
        Verdict::Exceeds(_) | Verdict::NoRule => verdict,
    }
}

/// `None` for a program that is in none of our tables.
pub fn by_table(program: &str, arguments: &[Word], places: &Places<impl Files>) -> Option<Verdict> {
    // It does not only look: a version manager may run the project's own copy.
    if looking::asks_for_version(program, arguments) {
        return Some(Verdict::Runs(format!("{program} --version")));
    }
    if program == "git" {
        return Some(git::judge(arguments, places));
    }
    let name = program.to_owned();
    if let Some(is_harmless) = looking::is_harmless(program, arguments) {
        return Some(if is_harmless {
            Verdict::Looks(name)
        } else {
            Verdict::Exceeds(name)
        });
    }
    let is_covered = file_programs::is_covered(program, arguments, places)?;
    Some(if is_covered {
        Verdict::Runs(name)
    } else {
        Verdict::Exceeds(name)
    })
}

/// Drops `time` and `timeout 60`.
fn without_timers(mut words: &[Word]) -> &[Word] {
    let is_duration = |text: &str| is_number(text.strip_suffix(['s', 'm', 'h']).unwrap_or(text));
    loop {
        words = match words {
            [Word::Known(timer), rest @ ..] if timer == "time" => rest,
            [Word::Known(timer), Word::Known(limit), rest @ ..] if timer == "timeout" && is_duration(limit) => rest,
            _ => return words,
        };
    }
}
