//! A command line as the things that it does, by the parser of the shell that OMP runs it in.

use std::path::Path;

use brush_parser::ast::{
    AndOr, Command, CommandPrefixOrSuffixItem as Item, CompoundList, IoFileRedirectKind as Kind,
    IoFileRedirectTarget as Target, IoRedirect, SimpleCommand,
};
use brush_parser::word::{self, WordPiece, WordPieceWithSource};
use brush_parser::{Parser, ParserOptions};

use crate::confinement::{Confinement, Files};
use crate::permission::Needs;
use crate::plain_files::is_plain_file;
use crate::rule::Rule;

/// The parser recurses and backtracks, so a line beyond these is not given to it.
const LONGEST: usize = 16 * 1024;
const MOST_NESTING: usize = 8;
const NESTING_WORDS: &str = "if while until for case select coproc function";

/// They run what their arguments say, or change what later words mean. A version at the end of a name is ignored.
const RUN_OTHERS: &str = "sh bash zsh dash ksh csh tcsh fish ash nu pwsh busybox toybox python pythonw pypy ipython py node \
    nodejs deno tsx ts-node ruby irb perl php lua luajit tclsh julia r rscript java osascript awk gawk mawk nawk sed gsed ed ex \
    vi vim nvim emacs gdb lldb sqlite psql mysql env xargs find fd fdfind parallel sudo doas su runuser pkexec ssh scp rsync \
    tar nohup nice ionice chrt taskset setsid stdbuf timeout gtimeout time watch entr watchexec hyperfine strace ltrace valgrind perf flock script \
    expect chroot unshare nsenter setpriv bwrap firejail systemd-run at batch crontab tmux screen open xdg-open xcrun arch caffeinate npx pnpx bunx uvx \
    pipx nix-shell direnv dotenv cross-env eval exec command builtin source . alias export declare typeset local readonly set shopt unset \
    read mapfile readarray let trap enable hash fc printf test getopts pushd popd ln omp pi omp-acp";
/// They have no subcommand, so the rule is for the program.
const PLAIN: &str = "basename cat cd cmp comm cp cut date df diff dirname du echo false file grep head jq ls mkdir mv nl ps pwd \
    realpath rg rm rmdir seq sleep sort stat tail touch tr tree true uname uniq wc which";
/// Subcommands that run what their arguments say, of any program and of single ones.
const RUNNING_SUBCOMMANDS: &str = "exec x dlx eval shell develop";
const RUNNING: [&str; 6] =
    ["git bisect", "git config", "git difftool", "git filter-branch", "git rebase", "git submodule"];
/// Their `run` takes a script of the project, which is part of the rule. Any other's takes a program, except Cargo's.
const SCRIPT_RUNNERS: &str = "npm pnpm yarn bun";
/// Options that name a program to run or a file to write. Many programs take a prefix for the whole.
const OPTIONS: &str = "--output --exec --upload-pack --receive-pack --ext-diff --open-files-in-pager --config --pre \
    --hostname-bin --compress-program --script-shell --node-options -exec -toolexec --toolexec";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// A program and its subcommand.
    Runs(String),
    Reads(String),
    Writes(String),
    /// No rule covers it.
    Unknown,
}

/// The text of each command in the line whose words are all known, for the user's own patterns to judge.
pub fn commands(_line: &str) -> Vec<String> {
    Vec::new()
}

/// `allowed` are those of [`commands`] that the user's own patterns allow.
pub fn needs(line: &str, cwd: &Path, _allowed: &[String], confinement: &Confinement, files: &impl Files) -> Needs {
    let parts = parts(line);
    let stays = !parts.contains(&Part::Runs("cd".to_owned()));
    let is_covered = |part: &Part| match part {
        Part::Runs(_) => true,
        Part::Reads(path) => stays && confinement.admit(&cwd.join(path), files).is_ok(),
        Part::Writes(path) => stays && is_plain_file(&cwd.join(path), confinement, files),
        Part::Unknown => false,
    };
    let rule = |part: &Part| match part {
        Part::Runs(words) => Some(Rule::Command(words.clone())),
        Part::Writes(_) => Some(Rule::Writes),
        Part::Reads(_) | Part::Unknown => None,
    };
    let is_whole = !parts.is_empty() && parts.iter().all(is_covered) && confinement.admit(cwd, files).is_ok();
    Needs { rules: parts.iter().filter_map(rule).collect(), is_whole, ..Needs::default() }
}

pub fn parts(line: &str) -> Vec<Part> {
    let words = line.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| has(NESTING_WORDS, word));
    let is_small = line.len() <= LONGEST && words.count() + line.matches(['(', '{', '[', '`']).count() <= MOST_NESTING;
    let is_text = !line.contains(|c: char| c.is_control() && c != '\n' && c != '\t');
    match (is_small && is_text).then(|| Parser::new(line.as_bytes(), &ParserOptions::default()).parse_program()) {
        Some(Ok(program)) => program.complete_commands.iter().flat_map(list).collect(),
        _ => vec![Part::Unknown],
    }
}

fn has(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}

fn list(list: &CompoundList) -> Vec<Part> {
    let pipelines = list.0.iter().flat_map(|item| {
        let more = item.0.additional.iter().map(|(AndOr::And(pipeline) | AndOr::Or(pipeline))| pipeline);
        [&item.0.first].into_iter().chain(more)
    });
    let command =
        |command: &Command| if let Command::Simple(command) = command { simple(command) } else { vec![Part::Unknown] };
    pipelines.flat_map(|pipeline| &pipeline.seq).flat_map(command).collect()
}

fn simple(command: &SimpleCommand) -> Vec<Part> {
    let mut parts = Vec::from_iter(command.prefix.as_ref().map(|_| Part::Unknown));
    let mut words: Vec<Option<String>> =
        command.word_or_name.iter().map(|name| literal(&name.value, &mut parts)).collect();
    for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
        match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => words.push(literal(&word.value, &mut parts)),
            Item::ProcessSubstitution(_, inner) => {
                words.push(None);
                parts.extend(list(&inner.list));
            }
            Item::IoRedirect(redirection) => {
                let part = redirected(redirection, &mut parts);
                parts.extend(part);
            }
        }
    }
    parts.push(rule(&words).map_or(Part::Unknown, Part::Runs));
    parts
}

/// `None` for one that touches no file.
fn redirected(redirection: &IoRedirect, parts: &mut Vec<Part>) -> Option<Part> {
    let (part, file): (fn(String) -> Part, _) = match redirection {
        IoRedirect::File(_, Kind::Read, Target::Filename(file)) => (Part::Reads, file),
        IoRedirect::File(_, _, Target::Filename(file)) | IoRedirect::OutputAndError(file, _) => (Part::Writes, file),
        IoRedirect::File(_, _, Target::Duplicate(to)) if ["1", "2"].contains(&&*to.value) => return None,
        IoRedirect::HereDocument(_, here) if !here.requires_expansion || !here.doc.value.contains(['$', '`']) => {
            return None;
        }
        IoRedirect::HereString(_, text) => return literal(&text.value, parts).and(None),
        _ => return Some(Part::Unknown),
    };
    match literal(&file.value, parts) {
        Some(file) if file == "/dev/null" => None,
        file => Some(file.map_or(Part::Unknown, part)),
    }
}

/// The word without its quotes, unless the shell would make something else of it. What it runs goes to `parts`.
fn literal(word: &str, parts: &mut Vec<Part>) -> Option<String> {
    let parsed = word::parse(word, &ParserOptions::default()).inspect_err(|_| parts.push(Part::Unknown)).ok()?;
    joined(&parsed, word, false, parts)
}

fn joined(pieces: &[WordPieceWithSource], word: &str, is_quoted: bool, found: &mut Vec<Part>) -> Option<String> {
    let is_variable = |source: &str| {
        source.trim_matches(['$', '{', '}']).chars().all(|c| c.is_ascii_alphanumeric() || "_?".contains(c))
    };
    let mut text = |piece: &WordPieceWithSource| {
        match &piece.piece {
            // Braces can spell an option, and in an editor's zsh parentheses can hold code.
            WordPiece::Text(text) if !is_quoted && text.contains(['(', ',']) && word.contains(['(', '{']) => {
                found.push(Part::Unknown)
            }
            WordPiece::Text(text) if !is_quoted && text.contains(['*', '?', '[']) => {}
            WordPiece::Text(text) | WordPiece::SingleQuotedText(text) => return Some(text.clone()),
            WordPiece::EscapeSequence(escaped) => return escaped.get(1..).map(str::to_owned),
            WordPiece::DoubleQuotedSequence(inner) => return joined(inner, word, true, found),
            WordPiece::TildeExpansion(_) => {}
            WordPiece::ParameterExpansion(_)
                if word.get(piece.start_index..piece.end_index).is_some_and(is_variable) => {}
            WordPiece::CommandSubstitution(line) => found.extend(parts(line)),
            WordPiece::BackquotedCommandSubstitution(line) if !line.contains('\\') => found.extend(parts(line)),
            _ => found.push(Part::Unknown),
        }
        None
    };
    let texts: Vec<Option<String>> = pieces.iter().map(&mut text).collect();
    let whole: Option<String> = texts.iter().cloned().collect();
    // An option whose value is not known yet is still that option.
    let start = texts.first().cloned().flatten().unwrap_or(word.to_owned());
    if whole.is_none() && start.starts_with('-') && (is_risky(&start) || !start.contains('=')) {
        found.push(Part::Unknown);
    }
    whole
}

fn is_risky(argument: &str) -> bool {
    let name = argument.split('=').next().unwrap_or_default();
    name.len() > 3 && OPTIONS.split_whitespace().any(|option| option.starts_with(name))
}

fn rule(words: &[Option<String>]) -> Option<String> {
    let is_bare = |word: &&str| {
        !word.starts_with(['-', '+']) && word.chars().all(|c| c.is_ascii_alphanumeric() || "_./:@+-".contains(c))
    };
    let word = |index: usize| words.get(index)?.as_deref().filter(is_bare).filter(|word| !word.is_empty());
    let lower = word(0)?.rsplit('/').next()?.to_lowercase();
    let name = lower.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let has_short = |letter: char| {
        words.iter().flatten().any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letter))
    };
    let is_risky_short = match (name, word(1)) {
        ("sort" | "tree", _) => has_short('o'),
        ("git", Some("grep")) => has_short('O'),
        ("git", Some("clone")) => has_short('u') || has_short('c'),
        _ => false,
    };
    if name.is_empty() || has(RUN_OTHERS, name) || is_risky_short || words.iter().flatten().any(|word| is_risky(word)) {
        return None;
    }
    let length = match if has(PLAIN, name) || words.len() == 1 { "" } else { word(1)? } {
        "" => 1,
        subcommand if has(RUNNING_SUBCOMMANDS, subcommand) || RUNNING.contains(&&*format!("{name} {subcommand}")) => {
            return None;
        }
        "run" if has(SCRIPT_RUNNERS, name) => 3,
        "run" if name != "cargo" => return None,
        _ => 2,
    };
    Some((0..length).map(word).collect::<Option<Vec<_>>>()?.join(" "))
}
