//! The programs that only look, and their harmless arguments. The lists hold for GNU's, a Mac's and OMP's built-in ones.

use super::options::{Options, lists};
use super::word::{Word, all_known, is_number};

/// No option of these writes or runs anything.
const ALWAYS_HARMLESS: &[&str] = &[
    "basename", "cat", "cmp", "cut", "df", "dirname", "du", "echo", "false", "head", "ls", "nl", "ps", "pwd",
    "realpath", "seq", "sleep", "stat", "tail", "tr", "true", "uname", "wc", "which",
];

const GREP: Options = Options::new(
    "-a -b -c -E -F -G -h -H -i -I -l -L -n -o -P -q -r -R -s -v -w -x -z --color --count --extended-regexp \
     --files-with-matches --files-without-match --fixed-strings --ignore-case --invert-match --line-buffered \
     --line-number --no-filename --only-matching --quiet --recursive --with-filename --word-regexp",
    "-A -B -C -e -f -m --after-context --before-context --exclude --exclude-dir --include --max-count --regexp",
);
const RG: Options = Options::new(
    "-a -c -F -H -i -I -l -L -n -N -o -P -q -s -S -u -U -v -w -x --case-sensitive --column --count --count-matches \
     --files --files-with-matches --files-without-match --fixed-strings --follow --heading --hidden --ignore-case \
     --invert-match --json --line-number --multiline --no-filename --no-heading --no-ignore --no-line-number \
     --no-messages --only-matching --pcre2 --quiet --smart-case --stats --trim --vimgrep --with-filename --word-regexp",
    "-A -B -C -d -e -f -g -m -M -r -t -T --after-context --before-context --color --context --glob --iglob \
     --max-columns --max-count --max-depth --regexp --replace --sort --type --type-not",
);
const SORT: Options = Options::new(
    "-b -c -d -f -g -h -M -n -r -s -u -V -z --human-numeric-sort --ignore-case --numeric-sort --reverse --stable \
     --unique --version-sort",
    "-k -t --field-separator --key",
);
/// A second operand is a file to write.
const UNIQ: Options = Options::new("-c -d -i -u --count --ignore-case --repeated --unique", "-f -s -w").at_most(1);
const JQ: Options = Options::new(
    "-c -C -e -j -M -n -r -R -s -S --compact-output --exit-status --join-output --null-input --raw-input --raw-output \
     --slurp --sort-keys --tab",
    "--arg --argjson --indent",
);
const DIFF: Options = Options::new(
    "-a -b -B -c -i -N -q -r -s -u -w -y --brief --color --ignore-all-space --new-file --recursive --side-by-side \
     --strip-trailing-cr --unified",
    "-U -x --exclude",
);
const FILE: Options = Options::new("-b -h -i -L --brief --mime --mime-encoding --mime-type", "");
const TREE: Options = Options::new(
    "-a -C -d -f -F -h -i -p -s --dirsfirst --gitignore --noreport --prune",
    "-I -L -P",
);
const DATE: Options = Options::new("-I -Iminutes -Iseconds -R -u --iso-8601 --rfc-3339 --utc", "-r --date").at_most(1);
const SED: Options = Options::new("-n --quiet", "");

const FIND_FLAGS: &str =
    "! ( ) -a -and -depth -empty -executable -H -L -ls -not -o -or -P -print -print0 -prune -quit -xdev";
const FIND_VALUED: &str = "-iname -ipath -iregex -maxdepth -mindepth -mmin -mtime -name -newer -path -perm -printf \
    -regex -size -type -user -wholename";
/// Not `-v` or the comparisons of numbers, whose operands a shell may evaluate.
const TEST_FLAGS: &str = "-d -e -f -h -L -n -r -s -w -x -z";

/// These print their version and do nothing else.
const VERSION_QUERIES: &[(&str, &str)] = &[
    (
        "--version",
        "bun cargo clang cmake deno docker gcc git make node npm pip pip3 python python3 ruby rustc uv",
    ),
    ("-v", "bun node npm ruby"),
    ("-V", "cargo python python3 rustc"),
];

pub fn asks_for_version(program: &str, arguments: &[Word]) -> bool {
    let [Word::Known(flag)] = arguments else { return false };
    VERSION_QUERIES
        .iter()
        .any(|(query, programs)| query == flag && lists(programs, program))
}

/// Whether these arguments are harmless. `None` for a program that is not in the table.
pub fn is_harmless(program: &str, arguments: &[Word]) -> Option<bool> {
    if ALWAYS_HARMLESS.contains(&program) {
        return Some(true);
    }
    let fits = |options: Options| options.operands(arguments).is_some();
    Some(match program {
        // Where it leads is judged as the line is followed.
        "cd" => true,
        "grep" => fits(GREP),
        "rg" => fits(RG),
        "sort" => fits(SORT),
        "uniq" => fits(UNIQ),
        // `--arg` takes two words, so a `--` after it need not end the options.
        "jq" => fits(JQ) && !arguments.iter().any(|word| word.known() == Some("--")),
        "diff" => fits(DIFF),
        "file" => fits(FILE),
        "tree" => fits(TREE) && arguments.iter().all(tree_reads_as_we_do),
        "date" => date_only_shows(arguments),
        "sed" => sed_only_prints(arguments),
        "find" => find_only_lists(arguments),
        "printf" => printf_only_prints(arguments),
        "test" => test_only_compares(arguments),
        _ => return None,
    })
}

/// tree takes an option's value from the next word, and goes on to obey the letters after the option.
fn tree_reads_as_we_do(word: &Word) -> bool {
    let Some(letters) = word.known().and_then(|text| text.strip_prefix('-')) else {
        return true;
    };
    letters
        .find(['I', 'L', 'P'])
        .is_none_or(|index| index + 1 == letters.len())
}

/// An operand that is no `+FORMAT` sets the clock.
fn date_only_shows(arguments: &[Word]) -> bool {
    let Some(operands) = DATE.operands(arguments) else {
        return false;
    };
    operands
        .iter()
        .all(|operand| operand.known().is_some_and(|format| format.starts_with('+')))
}

/// Scripts such as `1,20p` and `5p;9,$p`.
fn sed_only_prints(arguments: &[Word]) -> bool {
    let Some(operands) = SED.operands(arguments) else {
        return false;
    };
    let Some(script) = operands.first().and_then(|script| script.known()) else {
        return false;
    };
    let is_line = |line: &str| line == "$" || is_number(line.trim_start_matches('+'));
    script.split(';').all(|step| {
        step.trim()
            .strip_suffix('p')
            .is_some_and(|range| range.split(',').all(is_line))
    })
}

fn find_only_lists(arguments: &[Word]) -> bool {
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let is_harmless = match argument.known() {
            Some(option) if lists(FIND_FLAGS, option) => true,
            Some(option) if lists(FIND_VALUED, option) => arguments.next().and_then(Word::known).is_some(),
            _ => !argument.may_be_option(),
        };
        if !is_harmless {
            return false;
        }
    }
    true
}

/// `-v` and `%n` set a variable, and zsh evaluates the argument of `%d`.
fn printf_only_prints(arguments: &[Word]) -> bool {
    let Some((Word::Known(format), values)) = arguments.split_first() else {
        return false;
    };
    let are_numbers = values.iter().all(|value| value.known().is_some_and(is_number));
    let is_harmless = |conversion: &str| {
        let letter = conversion.trim_start_matches(|c: char| c.is_ascii_digit() || c == '-' || c == '.');
        letter.starts_with('s') || (letter.starts_with('d') && are_numbers)
    };
    // An escape by number could spell `%`.
    let has_plain_escapes = format.split('\\').skip(1).all(|escape| escape.starts_with(['n', 't']));
    !format.starts_with('-') && has_plain_escapes && format.replace("%%", "").split('%').skip(1).all(is_harmless)
}

fn test_only_compares(arguments: &[Word]) -> bool {
    let Some(words) = all_known(arguments) else {
        return false;
    };
    words
        .iter()
        .all(|word| !word.starts_with('-') || lists(TEST_FLAGS, word))
}
