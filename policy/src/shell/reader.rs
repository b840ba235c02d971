//! Reads the small part of the shell's language that OMP's shell, bash and zsh all read alike, and stops at anything else.

use super::here_document::HereDocument;
use super::word::{Word, is_number};
use crate::limits;

/// OMP replaces an address such as `skill://a` with a path wherever it stands, also between quotes. These it leaves alone.
const PLAIN_SCHEMES: &[&str] = &["http", "https", "ws", "wss", "ftp", "git", "file", "postgres", "redis"];

pub struct Line {
    pub commands: Vec<Command>,
    /// If not, `commands` are those before the part that could not be read.
    pub is_complete: bool,
}

/// How a command is joined to the one before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Joint {
    /// `;`, a new line, or the start.
    #[default]
    Then,
    And,
    Or,
    Pipe,
}

pub enum Redirection {
    Reads(String),
    Writes(String),
}

#[derive(Default)]
pub struct Command {
    pub joint: Joint,
    /// The name and the value of each variable in front.
    pub variables: Vec<(String, String)>,
    pub words: Vec<Word>,
    pub redirections: Vec<Redirection>,
    pub feeds_pipe: bool,
    /// Its input is a text in the line, or what the command before it prints.
    pub has_text_input: bool,
    /// The variables and the words as they were written.
    sources: Vec<String>,
}

impl Command {
    pub fn text(&self) -> String {
        self.sources.join(" ")
    }

    pub fn runs(&self, program: &str) -> bool {
        self.words.first().and_then(Word::known) == Some(program)
    }
}

pub fn read(line: &str) -> Line {
    let has_control = line.contains(|c: char| c.is_control() && c != '\n' && c != '\t');
    if line.len() > limits::COMMAND_BYTES || has_control || has_address(line) {
        return Line {
            commands: Vec::new(),
            is_complete: false,
        };
    }
    let mut reader = Reader {
        rest: line,
        commands: Vec::new(),
        awaited: None,
    };
    let is_complete = reader.line().is_some();
    Line {
        commands: reader.commands,
        is_complete,
    }
}

fn has_address(line: &str) -> bool {
    let is_plain = |before: &str| PLAIN_SCHEMES.iter().any(|scheme| before.ends_with(scheme));
    line.contains("local:/") || line.match_indices("://").any(|(index, _)| !is_plain(&line[..index]))
}

/// Stops the reading, with `None`, unless the condition holds.
fn require(condition: bool) -> Option<()> {
    if condition { Some(()) } else { None }
}

/// Each method returns `None` where it meets what we do not read.
struct Reader<'a> {
    rest: &'a str,
    commands: Vec<Command>,
    /// A here-document whose text starts on the next line.
    awaited: Option<HereDocument<'a>>,
}

/// A word while it is being read.
#[derive(Default)]
struct Letters {
    text: String,
    varies: bool,
}

impl Letters {
    fn push(&mut self, letter: char) {
        if !self.varies {
            self.text.push(letter);
        }
    }
}

impl Reader<'_> {
    fn line(&mut self) -> Option<()> {
        let mut joint = Joint::Then;
        loop {
            self.skip_empty_lines()?;
            if self.rest.is_empty() {
                return require(joint == Joint::Then && self.awaited.is_none());
            }
            let mut command = self.command(joint)?;
            joint = self.joint();
            command.feeds_pipe = joint == Joint::Pipe;
            self.commands.push(command);
        }
    }

    fn joint(&mut self) -> Joint {
        for (sign, joint) in [
            ("&&", Joint::And),
            ("||", Joint::Or),
            ("|", Joint::Pipe),
            (";", Joint::Then),
        ] {
            if self.take(sign) {
                return joint;
            }
        }
        Joint::Then
    }

    fn skip_empty_lines(&mut self) -> Option<()> {
        loop {
            self.skip_blanks();
            if self.rest.starts_with("# ") {
                // An interactive zsh has no comments, so one must be harmless as a command too.
                let comment = self.rest.lines().next()?;
                if comment.contains(|c: char| !c.is_alphanumeric() && !"# .,:-_/".contains(c)) {
                    return None;
                }
                self.rest = &self.rest[comment.len()..];
            }
            if !self.take("\n") {
                return Some(());
            }
            if let Some(document) = self.awaited.take() {
                self.rest = document.split(self.rest)?.after;
            }
        }
    }

    fn command(&mut self, joint: Joint) -> Option<Command> {
        let mut command = Command {
            joint,
            has_text_input: joint == Joint::Pipe,
            ..Command::default()
        };
        loop {
            self.skip_blanks();
            if self.rest.is_empty() || self.rest.starts_with(['\n', ';', '|']) || self.rest.starts_with("&&") {
                require(!command.words.is_empty())?;
                return Some(command);
            }
            let operator = self.rest.strip_prefix(['0', '1', '2']).unwrap_or(self.rest);
            if operator.starts_with(['<', '>']) || self.rest.starts_with("&>") {
                self.rest = operator;
                self.redirection(&mut command)?;
            } else {
                self.argument(&mut command)?;
            }
        }
    }

    fn argument(&mut self, command: &mut Command) -> Option<()> {
        let start = self.rest;
        let word = self.word()?;
        let source = &start[..start.len() - self.rest.len()];
        command.sources.push(source.to_owned());
        let is_name = |name: &str| {
            let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
            starts_well && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if command.words.is_empty() && source.split_once('=').is_some_and(|(name, _)| is_name(name)) {
            let (name, value) = word.known()?.split_once('=')?;
            command.variables.push((name.to_owned(), value.to_owned()));
        } else {
            command.words.push(word);
        }
        Some(())
    }

    fn redirection(&mut self, command: &mut Command) -> Option<()> {
        if self.take(">&1") || self.take(">&2") {
            return require(self.is_at_end_of_word());
        }
        command.has_text_input |= self.rest.starts_with("<<");
        if self.take("<<<") {
            self.target()?;
        } else if self.rest.starts_with("<<") {
            let (document, rest) = HereDocument::open(self.rest)?;
            self.rest = rest;
            if self.awaited.is_some() || !self.is_at_end_of_word() {
                return None;
            }
            self.awaited = Some(document);
        } else if self.take("<") {
            command.redirections.push(Redirection::Reads(self.target()?));
        } else if self.take("&>>") || self.take("&>") || self.take(">>") || self.take(">") {
            command.redirections.push(Redirection::Writes(self.target()?));
        } else {
            return None;
        }
        Some(())
    }

    fn target(&mut self) -> Option<String> {
        self.skip_blanks();
        // To zsh, `>!` is one operator.
        if self.rest.starts_with('!') {
            return None;
        }
        self.word()?.known().map(str::to_owned)
    }

    fn word(&mut self) -> Option<Word> {
        // zsh expands `=name` to the path of a program.
        if self.is_at_end_of_word() || self.rest.starts_with(['#', '=', '~']) {
            return None;
        }
        if self.rest.starts_with("\"$(") && self.awaited.is_none() {
            let (word, rest) = HereDocument::substituted(self.rest)?;
            self.rest = rest;
            require(self.is_at_end_of_word())?;
            return Some(word);
        }
        let mut letters = Letters::default();
        while !self.is_at_end_of_word() {
            self.unquoted(&mut letters)?;
        }
        Some(if letters.varies {
            Word::Varies { prefix: letters.text }
        } else {
            Word::Known(letters.text)
        })
    }

    fn unquoted(&mut self, letters: &mut Letters) -> Option<()> {
        match self.next()? {
            '\'' => self.single_quoted(letters)?,
            '"' => self.double_quoted(letters)?,
            '$' => self.exit_status(letters)?,
            '\\' => letters.push(self.next()?),
            '*' | '?' | '[' => letters.varies = true,
            '=' | ':' if self.rest.starts_with(['~', '=']) => return None,
            '@' if self.rest.starts_with('{') => {
                // As in `stash@{0}`. Braces around one number are not expanded.
                let (number, rest) = self.rest[1..].split_once('}')?;
                if !is_number(number) {
                    return None;
                }
                for letter in format!("@{{{number}}}").chars() {
                    letters.push(letter);
                }
                self.rest = rest;
            }
            letter if letter.is_alphanumeric() || "_-+=.,/:@%^~!]".contains(letter) => letters.push(letter),
            _ => return None,
        }
        Some(())
    }

    fn single_quoted(&mut self, letters: &mut Letters) -> Option<()> {
        loop {
            match self.next()? {
                // zsh can be set to read two quotes in a row as an apostrophe.
                '\'' => return require(!self.rest.starts_with('\'')),
                letter => letters.push(letter),
            }
        }
    }

    fn double_quoted(&mut self, letters: &mut Letters) -> Option<()> {
        loop {
            match self.next()? {
                '"' => return Some(()),
                '`' => return None,
                '$' if self.rest.starts_with(['"', ' ']) => letters.push('$'),
                '$' => self.exit_status(letters)?,
                '\\' if self.rest.starts_with(['\n', '!']) => return None,
                '\\' if self.rest.starts_with(['$', '`', '"', '\\']) => letters.push(self.next()?),
                letter => letters.push(letter),
            }
        }
    }

    fn exit_status(&mut self, letters: &mut Letters) -> Option<()> {
        // zsh would evaluate a subscript or a modifier after it.
        if !self.take("?") || self.rest.starts_with(['[', ':']) {
            return None;
        }
        letters.varies = true;
        Some(())
    }

    fn is_at_end_of_word(&self) -> bool {
        self.rest.is_empty() || self.rest.starts_with([' ', '\t', '\n', ';', '|']) || self.rest.starts_with("&&")
    }

    fn skip_blanks(&mut self) {
        while self.take(" ") || self.take("\t") || (self.awaited.is_none() && self.take("\\\n")) {}
    }

    /// The next letter of a word. A word does not go on into the line where a here-document starts, nor over `\` and a new line.
    fn next(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        if (letter == '\n' && self.awaited.is_some()) || self.rest.starts_with("\\\n") {
            return None;
        }
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    fn take(&mut self, text: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(text) else {
            return false;
        };
        self.rest = rest;
        true
    }
}
