//! The rule of a program whose options we do not know: its name and subcommands, or a runner with what it runs.

use super::command::{Verdict, by_table};
use super::options::lists;
use super::places::Places;
use super::word::{Word, all_known, quoted};
use crate::confinement::Files;

/// Each gets a rule only together with a script.
const INTERPRETERS: &[&str] = &[
    "ash", "bash", "csh", "dash", "fish", "ksh", "nu", "pwsh", "sh", "tcsh", "zsh", "julia", "lua", "luajit", "node",
    "nodejs", "perl", "php", "py", "pypy", "python", "pythonw", "rscript", "ruby", "tclsh", "ts-node", "tsx",
];
/// Each gets a rule only together with the program that it runs.
const RUNNERS: &[&[&str]] = &[
    &["npx"],
    &["pnpx"],
    &["bunx"],
    &["uvx"],
    &["uv", "run"],
    &["poetry", "run"],
    &["pipenv", "run"],
    &["pdm", "run"],
    &["bundle", "exec"],
    &["pnpm", "exec"],
];
/// Each gets a rule only together with a subcommand or a script.
const SCRIPT_RUNNERS: &[&str] = &["bun", "deno", "npm", "pnpm", "uv", "yarn"];

/// They take code or a command as an argument or as input.
const TAKE_CODE: &[&str] = &[
    "awk",
    "gawk",
    "mawk",
    "nawk",
    "gsed",
    "ed",
    "ex",
    "vi",
    "vim",
    "nvim",
    "emacs",
    "gdb",
    "lldb",
    "sqlite",
    "psql",
    "mysql",
    "ipython",
    "irb",
    "r",
    "java",
    "osascript",
    "expect",
    "busybox",
    "toybox",
    "fd",
    "fdfind",
    "gfind",
    "tar",
    "patch",
    "unzip",
    "cpio",
    "zip",
    "rsync",
    "scp",
    "ssh",
    "less",
    "man",
    "omp",
    "omp-acp",
    "pi",
];
const WRAPPERS: &[&str] = &[
    "env",
    "xargs",
    "parallel",
    "sudo",
    "doas",
    "su",
    "runuser",
    "pkexec",
    "nohup",
    "nice",
    "ionice",
    "chrt",
    "taskset",
    "setsid",
    "stdbuf",
    "time",
    "timeout",
    "gtimeout",
    "watch",
    "entr",
    "watchexec",
    "hyperfine",
    "strace",
    "ltrace",
    "valgrind",
    "perf",
    "flock",
    "script",
    "chroot",
    "unshare",
    "nsenter",
    "setpriv",
    "bwrap",
    "firejail",
    "systemd-run",
    "at",
    "batch",
    "crontab",
    "tmux",
    "screen",
    "open",
    "xdg-open",
    "xcrun",
    "arch",
    "caffeinate",
    "pipx",
    "nix-shell",
    "direnv",
    "dotenv",
    "cross-env",
    "concurrently",
    "nodemon",
    "ifne",
];
/// Python's modules that run their arguments or their input.
const RUNNING_MODULES: &[&str] = &[
    "asyncio", "code", "cprofile", "pdb", "profile", "runpy", "timeit", "trace",
];
/// The shell's keywords, and its commands that change what later words mean.
const SHELL_WORDS: &[&str] = &[
    "if",
    "then",
    "elif",
    "else",
    "fi",
    "while",
    "until",
    "for",
    "foreach",
    "repeat",
    "do",
    "done",
    "end",
    "case",
    "esac",
    "select",
    "coproc",
    "function",
    "eval",
    "exec",
    "command",
    "builtin",
    "noglob",
    "nocorrect",
    "source",
    "alias",
    "unalias",
    "export",
    "declare",
    "typeset",
    "local",
    "readonly",
    "integer",
    "float",
    "set",
    "setopt",
    "unsetopt",
    "shopt",
    "unset",
    "read",
    "mapfile",
    "readarray",
    "let",
    "trap",
    "enable",
    "hash",
    "fc",
    "getopts",
    "pushd",
    "popd",
    "chdir",
    "print",
    "autoload",
    "zmodload",
    "emulate",
    "bind",
    "compgen",
    "complete",
    "history",
    "jobs",
    "wait",
    "umask",
];
/// They make a file executable, or give it another name.
const CHANGE_FILE_KINDS: &[&str] = &[
    "chmod", "chown", "chgrp", "setfacl", "install", "ln", "link", "mkfifo", "mknod",
];

/// Subcommands that run what their arguments say.
const RUNNING_SUBCOMMANDS: &[&str] = &["exec", "x", "dlx", "eval", "repl", "shell", "develop", "explore", "run"];
/// Their `run` is not one of those: it runs the project, or takes no command.
const RUN_THE_PROJECT: &[&str] = &[
    "bun", "cargo", "deno", "dotnet", "gh", "go", "npm", "pnpm", "swift", "vitest", "yarn",
];
/// Their bare words are files and filters.
const WITHOUT_SUBCOMMANDS: &[&str] = &[
    "black", "eslint", "jest", "mypy", "prettier", "pytest", "rustfmt", "tsc",
];
/// An option with one of these in its name names a program, code or settings.
const NAMES_CODE: &[&str] = &[
    "cmd",
    "command",
    "config",
    "editor",
    "eval",
    "exec",
    "flags",
    "import",
    "loader",
    "node-options",
    "override",
    "pager",
    "plugin",
    "preload",
    "program",
    "rcfile",
    "require",
    "runner",
    "script-shell",
    "shell",
    "tool",
    "wrapper",
];
const SHORT_NAMES_CODE: [char; 4] = ['c', 'e', 'E', 'Z'];
/// `uv run python -m pytest` has two runners.
const MOST_RUNNERS: usize = 3;

/// Everyday options that only look as if they named code, by the rule that they follow.
const NAME_NO_CODE: &[(&str, &str)] = &[
    ("go test", "-count -cover -covermode -coverpkg -coverprofile -cpu"),
    ("pytest", "--co"),
    ("pip install", "-e"),
];
/// Each bare word is a target to build, wherever it stands.
const TAKE_TARGETS: &[&str] = &[
    "make", "gmake", "just", "ninja", "rake", "task", "gradle", "gradlew", "mvn", "mvnw",
];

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
        return Some(length + rule_length(&words[length..], runners_left.checked_sub(1)?, places)?);
    }
    if INTERPRETERS.contains(&name) {
        return is_script(arguments.first()?, places).then_some(2);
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
    (!is_refused).then_some(1 + count)
}

/// The name in lower case, without its folder and its version.
fn program_name(program: &str) -> Option<String> {
    let is_plain = program
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_./@+-".contains(c));
    let name = program.rsplit('/').next()?.split('@').next()?;
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    (is_plain && !name.is_empty() && !program.starts_with(['-', '+'])).then(|| name.to_lowercase())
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
    (!is_program && (is_bare(script) || is_script(script, places))).then_some(count)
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
