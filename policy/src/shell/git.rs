//! git's subcommands and their harmless options. One that is not listed gets no rule.

use super::command::Verdict;
use super::options::Options;
use super::places::Places;
use super::word::Word;
use crate::confinement::Files;

const HISTORY: Options = Options::new(
    "-b -C -i -M -p -R -s -u -U -w -z --abbrev --abbrev-commit --all --branches --cached --check --color --color-words \
     --decorate --diff-filter --exit-code --find-renames --first-parent --follow --format --graph --ignore-all-space \
     --left-right --merge-base --merges --name-only --name-status --no-color --no-decorate --no-ext-diff --no-index \
     --no-merges --no-patch --no-renames --numstat --oneline --patch --pretty --quiet --raw --relative --remotes \
     --reverse --shortstat --staged --stat --summary --tags --topo-order --unified --word-diff",
    "-G -L -n -S --after --author --before --date --grep --max-count --since --skip --until",
);
const STATUS: Options = Options::new(
    "-b -s -u -uall -uno -unormal -v -z --branch --ignored --long --porcelain --short --show-stash --untracked-files",
    "",
);
const BLAME: Options = Options::new("-C -e -l -M -p -s -w --line-porcelain --porcelain", "-L --date");
const BRANCHES: Options = Options::new(
    "-a -r -v --all --color --list --no-color --remotes --show-current --verbose",
    "--contains --format --merged --no-merged --points-at --sort",
);
const TAGS: Options = Options::new("-l -n --list", "--contains --format --merged --points-at --sort");
const REV_PARSE: Options = Options::new(
    "-q --abbrev-ref --git-common-dir --git-dir --is-inside-work-tree --quiet --short --show-prefix --show-toplevel \
     --symbolic-full-name --verify",
    "",
);
const LS_FILES: Options = Options::new(
    "-c -d -i -m -o -s -u -z --cached --deleted --error-unmatch --exclude-standard --ignored --modified --others --stage",
    "",
);
const GREP: Options = Options::new(
    "-c -E -F -h -i -I -l -L -n -o -P -q -v -w --cached --count --ignore-case --line-number --name-only --untracked",
    "-A -B -C -e",
);
const DESCRIBE: Options = Options::new("--abbrev --all --always --dirty --exact-match --long --tags", "--match");
const SHORTLOG: Options = Options::new(
    "-e -n -s --all --email --no-merges --numbered --summary",
    "--since --until",
);

const ADD: Options = Options::new("-A -n -N -u -v --all --dry-run --intent-to-add --update --verbose", "");
const COMMIT: Options = Options::new(
    "-a -q -s -v --all --allow-empty --dry-run --no-edit --no-gpg-sign --quiet --signoff",
    "-F -m --author --date --file --fixup --message",
);
const STASH: Options = Options::new(
    "-k -q -u --include-untracked --index --keep-index --quiet --staged",
    "-m --message",
);
const CHECKOUT: Options = Options::new("-q -t --detach --quiet --track", "-b");
const SWITCH: Options = Options::new("-q -t --detach --quiet --track", "-c --create");
const RESTORE: Options = Options::new("-q -S -W --quiet --staged --worktree", "-s --source");
const RESET: Options = Options::new("-q --mixed --quiet --soft", "");
const MERGE: Options = Options::new(
    "-q --abort --continue --ff-only --no-commit --no-edit --no-ff --quiet",
    "",
);
const REMOTE_WORK: Options = Options::new("-q -v --all --ff-only --quiet --rebase --tags --verbose", "");
const PUSH: Options = Options::new("-n -q -u -v --dry-run --quiet --set-upstream --verbose", "");

pub fn judge(mut arguments: &[Word], places: &Places<impl Files>) -> Verdict {
    if let [Word::Known(option), rest @ ..] = arguments
        && (option == "--no-pager" || option == "-P")
    {
        arguments = rest;
    }
    let [Word::Known(option), Word::Known(folder), rest @ ..] = arguments else {
        return subcommand(arguments, places);
    };
    if option != "-C" {
        return subcommand(arguments, places);
    }
    let rest = rest
        .strip_prefix(&[Word::Known("--no-pager".to_owned())])
        .unwrap_or(rest);
    places
        .enter(folder)
        .map_or(Verdict::NoRule, |entered| subcommand(rest, &entered))
}

fn subcommand(words: &[Word], places: &Places<impl Files>) -> Verdict {
    let Some((Word::Known(subcommand), arguments)) = words.split_first() else {
        return Verdict::NoRule;
    };
    let name = format!("git {subcommand}");
    if places.may_be_in_bare_repository() {
        return Verdict::Exceeds(name);
    }
    match only_looks(subcommand, arguments) {
        Some(true) => Verdict::Looks(name),
        Some(false) => Verdict::Exceeds(name),
        None => changing(subcommand, arguments, places).map_or(Verdict::Exceeds(name), Verdict::Runs),
    }
}

/// `None` for a subcommand that is not one of those that look.
fn only_looks(subcommand: &str, arguments: &[Word]) -> Option<bool> {
    let first = arguments.first().and_then(Word::known);
    let options = match (subcommand, first) {
        ("log" | "diff" | "show", _) | ("reflog", Some("show")) => HISTORY,
        ("status", _) => STATUS,
        ("blame", _) => BLAME,
        // Without `--list`, an operand is a name to create.
        ("branch", Some("--list")) => BRANCHES,
        ("branch", Some("--merged" | "--no-merged")) if arguments.len() == 1 => return Some(true),
        ("branch", _) => BRANCHES.at_most(0),
        ("reflog", None) => return Some(true),
        ("worktree", Some("list")) => Options::new("-v --porcelain --verbose", "").at_most(1),
        ("rev-list", _) => Options::new(
            "--all --count --first-parent --left-right --no-merges",
            "-n --max-count",
        ),
        ("ls-tree", _) => Options::new("-d -l -r -t --full-tree --long --name-only", ""),
        ("check-ignore", _) => Options::new("-q -v --no-index --quiet --verbose", ""),
        ("tag", Some("-l" | "--list")) => TAGS,
        ("tag", _) => TAGS.at_most(0),
        ("remote", Some("get-url")) => Options::new("", "").at_most(2),
        ("remote", _) => Options::new("-v --verbose", "").at_most(0),
        ("stash", Some("list" | "show")) => return Some(HISTORY.at_most(1).operands(&arguments[1..]).is_some()),
        ("rev-parse", _) => REV_PARSE,
        ("merge-base", _) => Options::new("--is-ancestor", ""),
        ("ls-files", _) => LS_FILES,
        ("grep", _) => GREP,
        ("describe", _) => DESCRIBE,
        ("shortlog", _) => SHORTLOG,
        _ => return None,
    };
    Some(options.operands(arguments).is_some())
}

/// The rule of a subcommand that changes something.
fn changing(subcommand: &str, arguments: &[Word], places: &Places<impl Files>) -> Option<String> {
    let mut name = format!("git {subcommand}");
    // A pattern or a folder may take in a protected file.
    let is_one_file = |path: &str| !path.contains([':', '*', '?', '[', '\\']) && !places.may_be_folder(path);
    let is_plain = |path: &str| path == "HEAD" || (is_one_file(path) && places.is_plain(path));
    let has_plain_operands = |options: Options, arguments: &[Word]| {
        options
            .operands(arguments)
            .is_some_and(|operands| operands.iter().all(|word| word.known().is_some_and(is_plain)))
    };
    let is_covered = match (subcommand, arguments.first().and_then(Word::known)) {
        // These two write nothing but the repository.
        ("add", _) => ADD.operands(arguments).is_some(),
        ("commit", _) => COMMIT.operands(arguments).is_some(),
        ("stash", Some(action @ ("push" | "pop" | "apply" | "drop" | "clear"))) => {
            name = format!("{name} {action}");
            has_plain_operands(STASH, &arguments[1..])
        }
        ("stash", _) => STASH.at_most(0).operands(arguments).is_some(),
        // Checking out a file throws its changes away, which a rule about branches must not cover.
        ("checkout", _) => has_plain_operands(CHECKOUT, arguments) && !may_name_file(arguments, places),
        ("switch", _) => has_plain_operands(SWITCH, arguments),
        ("restore", _) => has_plain_operands(RESTORE, arguments),
        ("reset", _) => has_plain_operands(RESET, arguments),
        ("merge" | "cherry-pick" | "revert", _) => has_plain_operands(MERGE, arguments),
        ("fetch" | "pull", _) => return with_remote(name, REMOTE_WORK, arguments),
        ("push", _) => return with_remote(name, PUSH, arguments),
        _ => false,
    };
    if is_covered { Some(name) } else { None }
}

fn may_name_file(arguments: &[Word], places: &Places<impl Files>) -> bool {
    let mut words = arguments.iter().filter_map(Word::known);
    words.any(|word| word == "--" || places.exists(word))
}

/// The remote and the branches are part of the rule. An address, or a branch with `+` or `:`, gets none.
fn with_remote(mut name: String, options: Options, arguments: &[Word]) -> Option<String> {
    for operand in options.operands(arguments)? {
        let operand = operand.known()?;
        let is_name = operand.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
        if !is_name || !operand.starts_with(|c: char| c.is_ascii_alphanumeric()) || operand.contains("..") {
            return None;
        }
        name = format!("{name} {operand}");
    }
    Some(name)
}
