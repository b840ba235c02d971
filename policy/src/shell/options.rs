//! Checks a command's arguments against a list of harmless options.

use super::word::{Word, is_number};

/// The harmless arguments of a program. Lists of options are separated by spaces, as on a command line.
#[derive(Clone, Copy)]
pub struct Options {
    /// They take no word after them. A long one may have `=value`, and short ones may be joined, also with digits.
    flags: &'static str,
    /// They take a value, joined or as the next word.
    valued: &'static str,
    most_operands: Option<usize>,
}

/// Their value is text for people, so it may start with a dash or be garbled.
const MESSAGES: &[&str] = &["-m", "--message"];

/// What an option's word leaves to be read.
enum Next {
    Nothing,
    Value,
    Message,
}

impl Options {
    pub const fn new(flags: &'static str, valued: &'static str) -> Self {
        Self {
            flags,
            valued,
            most_operands: None,
        }
    }

    pub const fn at_most(self, operands: usize) -> Self {
        Self {
            most_operands: Some(operands),
            ..self
        }
    }

    /// The operands, if every option is harmless and there are not too many.
    pub fn operands<'a>(&self, arguments: &'a [Word]) -> Option<Vec<&'a Word>> {
        let mut operands = Vec::new();
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            if argument.known() == Some("--") {
                operands.extend(arguments.by_ref());
            } else if !argument.may_be_option() {
                operands.push(argument);
            } else if self.most_operands.is_some() && !operands.is_empty() {
                // On a Mac it would be one more operand.
                return None;
            } else {
                match self.option(argument)? {
                    Next::Nothing => {}
                    Next::Value if is_value(arguments.next()?) => {}
                    Next::Message if !matches!(arguments.next()?, Word::Varies { .. }) => {}
                    Next::Value | Next::Message => return None,
                }
            }
        }
        let Some(most) = self.most_operands else {
            return Some(operands);
        };
        let are_single = operands
            .iter()
            .all(|operand| operand.known().is_some() && !operand.may_be_option());
        if !are_single || operands.len() > most {
            return None;
        }
        Some(operands)
    }

    fn option(&self, word: &Word) -> Option<Next> {
        let text = match word {
            Word::Known(text) => text,
            Word::Varies { prefix } if prefix.starts_with("--") && prefix.contains('=') => prefix,
            Word::Varies { .. } | Word::Prose => return None,
        };
        if lists(self.flags, text) {
            return Some(Next::Nothing);
        }
        if !text.starts_with("--") {
            return self.short_options(&text[1..]);
        }
        match text.split_once('=') {
            Some((name, _)) if lists(self.flags, name) || lists(self.valued, name) => Some(Next::Nothing),
            None if lists(self.valued, text) => Some(self.value_of(text)),
            _ => None,
        }
    }

    fn short_options(&self, letters: &str) -> Option<Next> {
        for (index, letter) in letters.char_indices() {
            let name = format!("-{letter}");
            if lists(self.valued, &name) {
                return Some(if index + 1 == letters.len() {
                    self.value_of(&name)
                } else {
                    Next::Nothing
                });
            }
            if !lists(self.flags, &name) && !letter.is_ascii_digit() {
                return None;
            }
        }
        Some(Next::Nothing)
    }

    fn value_of(&self, option: &str) -> Next {
        if MESSAGES.contains(&option) && lists(self.valued, "--message") {
            Next::Message
        } else {
            Next::Value
        }
    }
}

/// It must not look like an option, in case some build of the program takes no value there.
fn is_value(word: &Word) -> bool {
    word.known()
        .is_some_and(|text| !word.may_be_option() || is_number(&text[1..]))
}

/// Whether `name` is in a list whose items are separated by spaces.
pub fn lists(options: &str, name: &str) -> bool {
    options.split(' ').any(|option| !option.is_empty() && option == name)
}
