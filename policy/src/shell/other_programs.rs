//! The rule of a program whose options we do not know: its name and subcommands, or a runner with what it runs.

use super::command::{Verdict, by_table};
use super::options::lists;
use super::places::Places;
use super::program_names::{
    CHANGE_FILE_KINDS, INTERPRETERS, NAME_NO_CODE, NAMES_CODE, RUN_THE_PROJECT, RUNNERS, RUNNING_MODULES,
    RUNNING_SUBCOMMANDS, SCRIPT_RUNNERS, SHELL_WORDS, SHORT_NAMES_CODE, TAKE_CODE, TAKE_TARGETS, WITHOUT_SUBCOMMANDS,
    WRAPPERS,
};
use super::word::{Word, all_known, quoted};
use crate::confinement::Files;

/// `uv run python -m pytest` has two runners.
const MOST_RUNNERS: usize = 3;

pub fn judge(words: &[Word], has_text_input: bool, places: &Places<impl Files>) -> Verdict {
    let Some(words) = all_known(words) else {
        return Verdict::NoRule;
    };
    let Some(length) = rule_length(&words, MOST_RUNNERS, places) else {
        return Verdict::NoRule;
    };
    let name = words[..length]
        .iter()
        .map(|word| quoted(word))
        .collect::<Vec<_>>()
        .join(" ");
    let is_harmless = |argument: &&str| {
        (!names_code(argument) || is_everyday_option(&name, argument)) && has_only_plain_paths(argument, places)
    };
    // Input may be code: a makefile, a patch, a script.
    let is_covered = !has_text_input && words[length..].iter().all(is_harmless);
    if is_covered {
        Verdict::Runs(name)
    } else {
        Verdict::Exceeds(name)
    }
}

fn is_everyday_option(rule: &str, argument: &str) -> bool {
    let option = argument.split_once('=').map_or(argument, |(option, _)| option);
    NAME_NO_CODE
        .iter()
        .any(|(command, options)| rule.ends_with(command) && lists(options, option))
}

/// How many of the words make up the rule.
fn rule_length(words: &[&str], runners_left: usize, places: &Places<impl Files>) -> Option<usize> {
    let (program, arguments) = words.split_first()?;
    let name = program_name(program)?;
    let name = name.as_str();
    // `/bin/rm` and `npx rm` must not get around the table.
    if gets_no_rule(name) || by_table(name, &[], places).is_some() {
        return None;
    }
    if let Some(length) = runner_length(name, arguments) {
        let runners_left = runners_left.checked_sub(1)?;
        let inner_length = rule_length(&words[length..], runners_left, places)?;
        return Some(length + inner_length);
    }
    if INTERPRETERS.contains(&name) {
        let script = arguments.first()?;
        return if is_script(script, places) { Some(2) } else { None };
    }
    if WITHOUT_SUBCOMMANDS.contains(&name) {
        return Some(1);
    }
    let runs_anything =
        |word: &&str| RUNNING_SUBCOMMANDS.contains(word) && !(*word == "run" && RUN_THE_PROJECT.contains(&name));
    let mut count = subcommand_count(arguments, places);
    if TAKE_TARGETS.contains(&name) {
        count = arguments
            .iter()
            .rposition(|word| !word.starts_with('-'))
            .map_or(0, |last| last + 1);
    }
    if SCRIPT_RUNNERS.contains(&name) {
        count = count.max(script_count(arguments, places)?);
    }
    let is_refused = arguments.iter().any(runs_anything) || arguments[..count].iter().any(|word| names_code(word));
    if is_refused { None } else { Some(1 + count) }
}

/// The name in lower case, without its folder and its version.
fn program_name(program: &str) -> Option<String> {
    let is_plain = program
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_./@+-".contains(c));
    let name = program.rsplit('/').next()?.split('@').next()?;
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if !is_plain || name.is_empty() || program.starts_with(['-', '+']) {
        return None;
    }
    Some(name.to_lowercase())
}

fn gets_no_rule(name: &str) -> bool {
    [TAKE_CODE, WRAPPERS, RUNNING_MODULES, SHELL_WORDS, CHANGE_FILE_KINDS]
        .iter()
        .any(|names| names.contains(&name))
}

/// How many words name a runner, if the command starts with one.
fn runner_length(name: &str, arguments: &[&str]) -> Option<usize> {
    if ["python", "pypy", "py"].contains(&name) && arguments.first() == Some(&"-m") {
        return Some(2);
    }
    RUNNERS
        .iter()
        .find(|runner| runner[0] == name && arguments.starts_with(&runner[1..]))
        .map(|runner| runner.len())
}

fn is_script(word: &str, places: &Places<impl Files>) -> bool {
    let is_file = word.contains('.') || places.exists(word);
    is_file && !word.starts_with(['-', '+']) && !word.contains(':') && places.is_inside(word)
}

/// The fewest arguments that the rule of a script runner has: `test`, or `run build`.
fn script_count(arguments: &[&str], places: &Places<impl Files>) -> Option<usize> {
    let count = if ["run", "run-script"].contains(arguments.first()?) {
        2
    } else {
        1
    };
    let script = arguments.get(count - 1)?;
    // Most of them run a program if no script has its name.
    let name = program_name(script).unwrap_or_default();
    let is_program = INTERPRETERS.contains(&&*name) || ["env", "sudo", "xargs", "npx"].contains(&&*name);
    let names_script = is_bare(script) || is_script(script, places);
    if names_script && !is_program { Some(count) } else { None }
}

/// How many arguments belong to the rule: all up to the last subcommand.
fn subcommand_count(arguments: &[&str], places: &Places<impl Files>) -> usize {
    let mut count = 0;
    let mut takes_subcommands = true;
    for (index, argument) in arguments.iter().enumerate() {
        if argument.starts_with('-') {
            // Options may stand before the first subcommand, as in `docker --debug rm`, and after `compose`.
            takes_subcommands &=
                count == 0 || arguments[0].starts_with(['-', '+']) || arguments[count - 1] == "compose";
            continue;
        }
        // The first counts even if a file has its name, as `test` and `build` often have.
        let is_subcommand = takes_subcommands && is_bare(argument) && (count == 0 || !places.exists(argument));
        // `make CC=x` sets a variable, and `cargo +nightly` picks a program.
        let is_variable = argument.contains('=');
        if is_subcommand || is_variable || argument.starts_with('+') {
            count = index + 1;
        }
    }
    count
}

fn is_bare(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "_:-".contains(c))
}

fn names_code(argument: &str) -> bool {
    let Some(option) = argument.strip_prefix('-') else {
        return false;
    };
    let name = option
        .trim_start_matches('-')
        .split('=')
        .next()
        .unwrap_or_default()
        .to_lowercase();
    // Many programs take the start of an option for the whole.
    let is_listed = NAMES_CODE
        .iter()
        .any(|part| name.contains(part) || (name.len() > 1 && part.starts_with(&name)));
    let is_short = !option.starts_with('-');
    let letters = option
        .split(|c: char| !c.is_ascii_alphabetic())
        .next()
        .unwrap_or_default();
    // A longer run of small letters is a word, as Go's `-race` is.
    let is_cluster = is_short && (letters.contains(['E', 'Z']) || (letters.len() <= 3 && letters.contains(['c', 'e'])));
    // A dash for a file is the input, which may hold a script.
    let names_input = argument.ends_with('-') && argument != "--";
    names_input || is_listed || is_cluster || (is_short && option.starts_with(SHORT_NAMES_CODE))
}

/// Any part of an argument may be a path: `--out=../a`, `-o../a`, `html:/a`.
fn has_only_plain_paths(argument: &str, places: &Places<impl Files>) -> bool {
    let mut paths = vec![argument];
    paths.extend(argument.split(['=', ',', ':', '@', ' ']));
    if let Some(letters) = argument.strip_prefix('-') {
        paths.extend(letters.get(1..));
        paths.push(letters.trim_start_matches(|c: char| c.is_ascii_alphanumeric()));
    }
    paths.sort_unstable();
    paths.dedup();
    // Go's `./...` is every package below.
    paths
        .iter()
        .all(|path| !path.starts_with('~') && places.is_plain(path.strip_suffix("/...").unwrap_or(path)))
}
